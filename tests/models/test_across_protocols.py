import json

import msgspec
import pytest
from models.replies import NAMES, REPLY, message, response
from models.sdk_types import validate
from models.talk import LOOK_UP, PROMPT, ask, client_of, error, talk, with_fields

from tracegrade.errors import InfrastructureError, InputError
from tracegrade.testing import MockServer, completion, in_order
from tracegrade.trace import Event

each_protocol = pytest.mark.parametrize("protocol", NAMES)

WITH_SIGNATURE = {
    "openai": with_fields(completion("Looking.", [LOOK_UP]), thought_signature="SIGNED"),
    "openai-responses": response(
        "Looking.", [LOOK_UP], [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED"}]
    ),
    "anthropic": message("Looking.", [LOOK_UP], [{"type": "thinking", "thinking": "", "signature": "SIGNED"}]),
}


@each_protocol
@pytest.mark.parametrize("writer", NAMES)
def test_stored_steps_of_any_protocol_rebuild_a_conversation(writer, protocol):
    original = talk(WITH_SIGNATURE[writer], REPLY[writer]("Done."), name=NAMES[writer])
    stored = msgspec.json.decode(msgspec.json.encode([PROMPT, original.steps[0]]), type=list[Event])
    (request,) = talk(REPLY[protocol]("Done."), history=stored, name=NAMES[protocol]).requests
    sent = json.dumps(request)
    assert (sent.count(original.steps[0].calls[0].id), "Looking." in sent) == (2, True)
    assert sent == json.dumps(original.requests[1]) if writer == protocol else "SIGNED" not in sent


@each_protocol
def test_malformed_calls_are_recorded_and_not_sent_back(protocol):
    reply = REPLY[protocol](calls=[("get order!", '{"broken')])
    run = talk(reply, reply, reply, name=NAMES[protocol])
    (call,) = run.steps[0].calls
    assert (call.tool, call.raw_arguments) == ("get order!", '{"broken')
    sent = json.dumps(run.requests[-1])
    assert ("broken" in sent, "get order!" in sent, sent.count(f'"{call.id}"')) == (False, False, 2)


@each_protocol
def test_a_reply_that_reaches_the_cap_is_truncated_whatever_its_label(protocol):
    (step,) = talk(REPLY[protocol](calls=[LOOK_UP]), name=NAMES[protocol], max_tokens=10).steps
    assert (step.stop_reason, step.calls[0].error) == ("truncated", "invalid_arguments")


@each_protocol
def test_broken_unicode_is_no_outage(protocol):
    history = [msgspec.structs.replace(PROMPT, role=role, text="Half \ud83d") for role in ("system", "user")]
    assert "Half ?" in str(talk(REPLY[protocol]("Done."), history=history, name=NAMES[protocol]).requests)


@pytest.mark.parametrize(
    "request_",
    [
        {"model": "mock", "input": [{"type": "function_call_output", "call_id": "1"}]},
        {"model": "mock", "input": [], "max_tokens": 1},
        {"model": "claude", "max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "tool_result"}]}]},
    ],
)
def test_the_sdk_checks_reach_nested_and_unknown_fields(request_):
    with pytest.raises((ValueError, AssertionError)):
        validate(request_)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (error(400, "Invalid model: mok"), "Check the model name"),
        (error(400, "mok is not a valid model ID"), "Check the model name"),
        (error(400, "The model `mok` does not exist"), "Check the model name"),
        (error(500, "tools param requires --jinja flag"), "--jinja"),
        (error(400, '"auto" tool choice requires --enable-auto-tool-choice'), "--tool-call-parser"),
        (error(400, "library/gemma:2b does not support tools"), "a model that can call tools"),
        (error(404, "No endpoints found that support tool use."), "a model that can call tools"),
    ],
)
def test_an_unknown_model_or_one_without_tools_is_bad_input_until_it_has_replied(failure, words):
    with pytest.raises(InputError, match=words):
        talk(error(503, "Loading"), failure)
    with pytest.raises(InfrastructureError):
        talk(completion("Done."), failure)


@pytest.mark.parametrize("words", ["Invalid schema in tools[0]: 'oneOf' is not supported", "Unknown parameter: 'x'"])
def test_other_refusals_are_not_taken_for_those(words):
    with pytest.raises(InfrastructureError):
        talk(error(400, words))


@pytest.mark.parametrize(
    ("protocol", "given", "path"),
    [
        ("openai", "/openai/deployments/prod?api-version=1", "/openai/deployments/prod/chat/completions"),
        ("openai", "/openai/deployments/prod", "/openai/deployments/prod/chat/completions"),
        ("openai", "/?api-version=1", "/openai/deployments/mock/chat/completions"),
        ("openai", "/openai/v1?api-version=1", "/openai/v1/chat/completions"),
        ("openai-responses", "/openai/deployments/prod?api-version=1", "/openai/responses"),
        ("openai-responses", "/openai/responses?api-version=1", "/openai/responses"),
    ],
)
def test_azure_is_known_by_the_shape_of_its_url(monkeypatch, protocol, given, path):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure's")
    monkeypatch.setenv("OPENAI_API_KEY", "another's")
    monkeypatch.setenv("OPENAI_API_VERSION", "1")
    with MockServer(in_order(REPLY[protocol]("Done."))) as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
        client = ask(client_of(server.url.removesuffix("/v1") + given, NAMES[protocol], max_tokens=50)).client
        monkeypatch.delenv("OPENAI_API_VERSION")
        ask(client_of(client.config["base_url"], NAMES[protocol]))
    assert server.paths == [f"{path}?api-version=1"] * 2
    assert (server.headers[0]["api-key"], server.headers[0]["authorization"]) == ("azure's", None)
    assert ("max_tokens" in server.requests[0], client.secrets) == (False, ("azure's",))


def test_azure_names_what_is_missing():
    with MockServer(in_order(error(401, "Access denied"))) as server:
        url = server.url.replace("/v1", "/openai/deployments/prod")
        with pytest.raises(InputError, match="api-version"):
            client_of(url)
        with pytest.raises(InputError, match="AZURE_OPENAI_API_KEY is not set"):
            ask(client_of(f"{url}?api-version=1"))


def test_azures_key_goes_to_no_other_server(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure's")
    with MockServer(in_order(completion("Done."))) as server:
        ask(client_of(server.url.replace("/v1", "/openai/v1?api-version=1")))
    assert "azure's" not in str(dict(server.headers[0]))
