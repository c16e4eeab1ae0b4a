"""Servers on loopback that enforce the rules of OpenAI and Anthropic, in those providers' own words."""

import re
import sys
from dataclasses import fields, replace

import jsonschema_rs
import pytest
from models.replies import message, response, streamed
from models.sdk_types import validate
from models.talk import LOOK_UP, PROMPT, ask, client_of, error, talk

from tracegrade import Environment, SimulatedUser, Suite, Task
from tracegrade.errors import InfrastructureError, InputError, RunPaused
from tracegrade.models.base import Model, Rejected
from tracegrade.models.connect import connect
from tracegrade.models.failures import classify
from tracegrade.models.schemas import PlainTools
from tracegrade.runner.config import RunConfig
from tracegrade.runner.resolve import resolve, same_provider
from tracegrade.testing import MockServer, completion, in_order
from tracegrade.trace import Call, Step
from tracegrade.users import UserTool

TEXT = {"type": "string"}


def openai(request):
    validate(request)
    model, effort = request["model"], request.get("reasoning_effort")
    if "input" in request:
        return response(calls=[LOOK_UP] if "tools" in request else (), text="Hello.")
    if model.endswith("-pro"):
        return error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
    reasons = effort != "none" and (model.startswith("gpt-5.6") or (model == "gpt-5.4" and effort))
    if "tools" in request and reasons:
        said = f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
        return error(400, said + "To use function tools, use /v1/responses or set reasoning_effort to 'none'.")
    return completion("Hello.", [LOOK_UP] if "tools" in request else ())


@pytest.fixture
def as_openai(monkeypatch):
    """The mock is the HTTP proxy, so it gets the requests for OpenAI's host, whose name is never looked up."""
    with MockServer(openai) as server:
        monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")

        def client(name, **settings):
            made = client_of("http://api.openai.com/v1", f"openai/{name}", **settings)
            assert made._endpoint.proxy.startswith("http://127.0.0.1:")
            return made

        yield server, client


@pytest.mark.parametrize(
    ("name", "effort", "protocols"),
    [
        ("gpt-5.6", None, "completions responses responses"),
        ("gpt-5.6", "none", "completions completions"),
        ("gpt-5.4", "high", "completions responses responses"),
        ("gpt-5.4", None, "completions completions"),
        ("gpt-5.5-pro", None, "completions responses responses"),
    ],
)
def test_openai_itself_is_asked_in_the_protocol_that_works(as_openai, name, effort, protocols):
    server, client = as_openai
    record = ask(client(name, reasoning_effort=effort), steps=2)
    assert [path.rpartition("/")[2] for path in server.paths] == protocols.split()
    assert [step.calls[0].tool for step in record.steps] == ["get_order"] * 2
    assert all(step.usage.cost for step in record.steps)
    assert any("use Responses" in note for note in record.client.notes) == ("responses" in protocols)


def test_settings_and_history_follow_to_responses_and_requests_without_tools_stay(as_openai):
    server, client = as_openai
    extra = {"reasoning_effort": "low", "verbosity": "low"}
    made = client("gpt-5.6", max_tokens=99, max_tokens_field="max_completion_tokens", extra_body=extra)
    ask(made, history=[PROMPT, Step(1, 1, calls=[Call(*LOOK_UP, id="a", result="found")])])
    sent = server.requests[-1]
    assert (sent["reasoning"], sent["text"], sent["max_output_tokens"]) == ({"effort": "low"}, {"verbosity": "low"}, 99)
    assert sent["input"][-1] == {"type": "function_call_output", "call_id": "a", "output": "found"}
    ask(made, tools=[])
    assert server.requests[-1].items() >= {**extra, "max_completion_tokens": 99}.items()


def test_another_server_stops_the_run_at_once_and_the_message_names_the_fix():
    with MockServer(openai) as server:
        with pytest.raises(InputError, match=r"openai-responses/gpt-5\.6 .*--reasoning-effort none"):
            ask(client_of(server.url, "openai/gpt-5.6"))
        assert len(server.requests) == 1
        assert ask(client_of(server.url, "openai-responses/gpt-5.6")).steps[0].calls


@pytest.mark.parametrize("has_tools", [True, False])
def test_a_simulated_user_with_tools_keeps_the_effort_that_lets_it_call_them(has_tools):
    environment = Environment({"on": False})

    @environment.tool
    def restart(state):
        """Restart the phone."""

    if has_tools:
        made = environment.tools["restart"]
        environment.tools["restart"] = UserTool(**{each.name: getattr(made, each.name) for each in fields(made)})

    suite = Suite("s", environment, [Task("t", user=SimulatedUser("Complain."), expect={"/on": False})])
    model = Model("openai/gpt-5.6", base_url="http://127.0.0.1:9/v1", reasoning_effort="none", temperature=1)
    user = resolve(RunConfig(suite=suite, model=model)).user_client.config
    assert (user.get("reasoning_effort"), user.get("temperature")) == ("none" if has_tools else None, None)


def tool(parameters):
    return [{"type": "function", "function": {"name": "search", "description": "Search.", "parameters": parameters}}]


def enforcing(*replies):
    answer = in_order(*replies)

    def handler(request):
        for each in request["tools"]:
            schema = each.get("input_schema") or each.get("function", each)["parameters"]
            if schema.keys() & {"anyOf", "oneOf", "allOf"}:
                if "input_schema" in each:
                    return error(400, "input_schema does not support oneOf, allOf, or anyOf at the top level")
                return error(400, "schema must not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.")
            if "input_schema" in each and not all(re.fullmatch(r"[\w.-]{1,64}", n, re.A) for n in schema["properties"]):
                return error(400, "input_schema.properties: Property keys should match pattern")
        return answer(request)

    return MockServer(handler)


@pytest.mark.parametrize("form", [dict, streamed])
def test_property_names_are_translated_both_ways_and_in_the_history(form):
    own = {"filter[status]": "a", "filter_status": "b", "$top": {"top": "c"}, "名前": "d", "x" * 70: "e"}
    sent = dict(zip(["filter_status_2", "filter_status", "top", "argument", "x" * 64], own.values(), strict=True))
    tools = tool({"type": "object", "properties": {name: {} for name in own}, "required": ["filter[status]"]})
    earlier = Step(1, 1, calls=[Call("search", own, "a", result="none")])  # as a fork from another protocol has it
    with enforcing(form(message(calls=[("search", sent)])), form(message("Done."))) as server:
        record = ask(client_of(server.url, "anthropic/mock"), 2, [PROMPT, earlier], tools)
    assert record.steps[0].calls[0].arguments == own == earlier.calls[0].arguments
    last = server.requests[-1]
    assert [each["content"][0]["input"] for each in last["messages"] if each["role"] == "assistant"] == [sent, sent]
    schema = last["tools"][0]["input_schema"]
    assert schema["required"] == ["filter_status_2"]
    assert "filter[status]" in schema["properties"]["filter_status_2"]["description"]
    assert (len(server.requests), record.waits) == (2, [])


CARD = {"properties": {"kind": {"const": "card"}, "number": TEXT}, "required": ["kind", "number"]}
BANK = {
    "properties": {"kind": {"const": "bank"}, "iban": {"$ref": "#/oneOf/0/properties/number"}},
    "required": ["kind"],
}


@pytest.mark.parametrize(
    ("schema", "required", "valid", "invalid"),
    [
        ({"oneOf": [CARD, BANK]}, ["kind"], {"kind": "bank", "iban": "x"}, {"kind": "bank", "iban": 1}),
        (
            {"allOf": [{"$ref": "#/$defs/c"}], "$defs": {"c": CARD}},
            CARD["required"],
            {"kind": "card", "number": ""},
            {},
        ),
        ({"$ref": "#/$defs/c", "$defs": {"c": {"anyOf": [CARD, {"$ref": "#/$defs/c"}]}}}, None, None, {"number": 1}),
        (
            {
                "properties": {"a": TEXT, "b": TEXT},
                "anyOf": [{"required": ["a"]}, {"properties": {"a": {"const": ""}}}],
            },
            None,
            {"a": "x"},
            {"a": 1},
        ),
    ],
)
def test_a_top_level_combination_becomes_one_object_that_allows_every_valid_call(schema, required, valid, invalid):
    plain = PlainTools(tool(schema)).tools[0]["function"]
    parameters = plain["parameters"]
    assert not parameters.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    assert (parameters["type"], parameters.get("required")) == ("object", required)
    assert ("must match" in plain["description"]) == ("allOf" not in schema)
    assert not jsonschema_rs.is_valid(parameters, invalid)
    assert valid is None or (jsonschema_rs.is_valid(schema, valid) and jsonschema_rs.is_valid(parameters, valid))


@pytest.mark.parametrize(("prefix", "reply"), [("openai", completion), ("openai-responses", response)])
def test_other_protocols_get_plain_schemas_once_the_server_refuses_one(prefix, reply):
    with enforcing(reply(calls=[("search", {"kind": "bank"})])) as server:
        record = ask(client_of(server.url, f"{prefix}/mock"), 2, tools=tool({"oneOf": [CARD, BANK]}))
    assert len(server.requests) == 3
    assert record.steps[1].calls[0].arguments == {"kind": "bank"}


def test_a_schema_that_is_still_refused_is_not_sent_for_ever():
    with pytest.raises(Rejected):
        talk(error(400, "Property keys should match pattern"))


TOO_LARGE = "Request too large for gpt-4o in organization o on tokens per min (TPM): Limit 30000, Requested 31538."


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (429, TOO_LARGE, "over_rate_limit"),
        (413, "Request too large for model `m` on tokens per day (TPD): Limit 6000, Requested 7591", "over_rate_limit"),
        (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 1500.", "transient"),
        (429, "Rate limit reached on requests per day (RPD): Limit 200, Used 200, Requested 1.", "quota"),
        (429, "Number of request tokens has exceeded your daily rate limit", "quota"),
        (429, "Too many tokens per day, please wait before trying again.", "quota"),
        (429, "Your key is limited to 1000 API calls / month.", "quota"),
        (429, "Your key is limited to 10 API calls / minute. Upgrade for no monthly limit.", "transient"),
        (429, "Rate limit reached for ft:gpt-4o:acme:daily-report:x on requests per min (RPM)", "transient"),
        (429, "Too many concurrent requests. A monthly plan has much higher limits.", "transient"),
        (429, "Your prepayment credits are depleted.", "quota"),
        (429, "usage_limit_reached", "quota"),
        (429, "Too many tokens, please wait before trying again.", "transient"),
        (429, "Rate limit exceeded: free-models-per-day.", "quota"),
        (429, "Rate limit exceeded: free-models-per-min. Add credits for 1000 requests per day.", "transient"),
        (429, "Quota exceeded for metric: googleapis.com/free_tier_requests, limit: 0, model: m", "quota"),
        (429, "Quota exceeded for metric: googleapis.com/free_tier_requests, limit: 10, model: m", "transient"),
    ],
)
def test_a_rate_limit_is_waited_for_only_if_it_will_soon_clear(status, said, kind):
    assert classify(status, {}, said.encode(), {"error": said}).kind == kind


@pytest.mark.parametrize(
    ("said", "raised"),
    [
        (TOO_LARGE, InfrastructureError),
        ("Rate limit reached on tokens per day (TPD)", RunPaused),
    ],
)
def test_a_limit_that_will_not_clear_is_met_once(said, raised):
    with MockServer(in_order(error(429, said, wait="1"))) as server, pytest.raises(raised):
        ask(client_of(server.url))
    assert len(server.requests) == 1


def test_a_long_wait_that_is_stated_only_in_words_pauses_the_run():
    said = "Requests have exceeded the token rate limit. Please retry after 86400 seconds."
    with MockServer(in_order(error(429, said))) as server, pytest.raises(RunPaused, match="86,400"):
        ask(client_of(server.url))


@pytest.mark.parametrize("form", [dict, streamed])
@pytest.mark.parametrize(("speed", "cost"), [("fast", 0.015), ("standard", 0.0075)])
def test_fast_mode_is_priced_by_the_speed_that_the_reply_reports(form, speed, cost):
    reply = message("Hi.", usage={"input_tokens": 1000, "output_tokens": 100, "speed": speed})
    record = talk(form(reply), name="anthropic/claude-opus-5", extra_body={"speed": "fast"})
    assert record.steps[0].usage.cost == pytest.approx(cost)
    assert record.client.reprice(record.steps[0].usage).cost == pytest.approx(0.015)


def test_litellm_without_its_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    monkeypatch.setattr("tracegrade.models.litellm._OFFLINE", {})
    model = Model("litellm/gemini/gemini-2.5-pro")
    with pytest.raises(InputError, match=r"\[litellm\]"):
        connect(model)
    with pytest.raises(InputError, match="not streamed"):
        connect(replace(model, stream=True))


def test_litellms_providers_share_no_key():
    assert same_provider("litellm/gemini/a", "litellm/gemini/b")
    assert not same_provider("litellm/gemini/a", "litellm/bedrock/a")


def test_anthropic_is_told_that_arguments_are_an_object_whatever_else_they_may_be():
    tools = [{"type": "function", "function": {"name": "ping", "parameters": {"type": ["object", "null"]}}}]
    with MockServer(in_order(message(text="Hello."))) as server:
        ask(client_of(server.url, "anthropic/claude-haiku-4-5"), tools=tools)
    assert server.requests[0]["tools"][0]["input_schema"] == {"type": "object"}
