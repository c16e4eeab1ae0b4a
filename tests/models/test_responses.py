from functools import partial

import pytest
from models import talk as talking
from models.replies import NAMES, response, streamed
from models.talk import LOOK_UP, PROMPT, TOOLS, client_of, error

from tracegrade.errors import InfrastructureError, InputError
from tracegrade.models.base import Price
from tracegrade.testing import Response
from tracegrade.trace import Message, Usage

NAME = NAMES["openai-responses"]
DONE = response("Done.")
SUMMARY = [{"type": "summary_text", "text": "Look it up."}]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "gAAAA"}

talk = partial(talking.talk, name=NAME)


def test_a_request_stores_nothing_and_sets_strictness():
    settings = {"temperature": 0, "max_tokens": 50, "reasoning_effort": "low", "parallel_calls": False}
    extra = {"reasoning": {"summary": "auto"}, "include": ["message.output_text.logprobs"]}
    run = talk(DONE, history=[Message("system", "Be kind."), PROMPT], extra_body=extra, **settings)
    assert run.requests[0] == {
        "model": "mock",
        "temperature": 0,
        "max_output_tokens": 50,
        "reasoning": {"effort": "low", "summary": "auto"},
        "store": False,
        "include": ["message.output_text.logprobs", "reasoning.encrypted_content"],
        "tools": [{"type": "function", **TOOLS[0]["function"], "strict": False}],
        "parallel_tool_calls": False,
        "input": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": PROMPT.text}],
    }
    assert run.client.config["strict_tools"] is False


@pytest.mark.parametrize("send", [dict, streamed])
def test_items_go_back_whole_and_in_order(send):
    first = response("Looking.", [LOOK_UP, LOOK_UP], [REASONING])
    first["output"][1]["phase"] = "commentary"
    run = talk(send(first), DONE)
    results = [{"type": "function_call_output", "call_id": c["call_id"], "output": "ok"} for c in first["output"][2:]]
    assert run.requests[1]["input"][1:] == first["output"] + results
    assert (run.steps[0].reasoning, run.steps[0].text, len(run.steps[0].calls)) == ("Look it up.", "Looking.", 2)


def test_reasoning_that_is_only_an_id_stays_out_and_nothing_points_to_it():
    first = response("Looking.", [LOOK_UP], [{**REASONING, "encrypted_content": None}])
    sent = talk(first, DONE).requests[1]["input"][1:]
    assert [item["type"] for item in sent] == ["message", "function_call", "function_call_output"]
    assert not any("id" in item for item in sent)


def test_reasoning_in_plain_text_goes_back():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    run = talk(response(calls=[LOOK_UP], before=[thought]), DONE)
    assert (run.requests[1]["input"][1], run.steps[0].reasoning) == (thought, "Hm.")


def test_a_model_without_encrypted_reasoning_is_asked_for_it_once():
    run = talk(error(400, "Encrypted content is not supported with this model.", param="include"), DONE, steps=2)
    assert ["include" in request for request in run.requests] == [True, False, False]
    assert len(run.client.notes) == 1


def test_encrypted_reasoning_that_is_refused_is_not_dropped_in_silence():
    with pytest.raises(InfrastructureError, match="could not be verified"):
        talk(error(400, "The encrypted content for item rs_1 could not be verified."), DONE, steps=1)


@pytest.mark.parametrize("send", [dict, streamed])
def test_an_incomplete_reply_is_truncated_and_billed(send):
    cut = response(before=[REASONING], status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    run = talk(send(cut), DONE, price=Price(1e6, 1e6))
    assert (run.steps[0].stop_reason, run.steps[0].usage.cost) == ("truncated", 110)
    assert [item["role"] for item in run.requests[1]["input"]] == ["user"]


def test_refusals_are_flagged():
    refused = response("")
    refused["output"][0]["content"] = [{"type": "refusal", "refusal": "No."}]
    filtered = response(status="incomplete", incomplete_details={"reason": "content_filter"})
    assert [(step.text, step.flags) for step in talk(refused, filtered).steps] == [
        ("No.", ["refusal"]),
        ("", ["refusal"]),
    ]


@pytest.mark.parametrize("send", [dict, streamed])
def test_a_failed_response_is_judged_by_its_error_and_not_by_the_models_words(send):
    failed = response("Your spend limit is reached.", status="failed", error={"code": "server_error", "message": "Oh"})
    assert talk(send(failed), DONE, steps=1).steps[0].text == "Done."
    with pytest.raises(InfrastructureError, match=r"Not allowed$"):
        talk(send(failed | {"error": {"code": "invalid_prompt", "message": "Not allowed"}}), DONE, steps=1)


@pytest.mark.parametrize("body", [{"output": None}, {"output": [1]}, {"output": [], "status": "queued"}, [1]])
def test_rubbish_is_retried(body):
    assert talk(Response(200, body), DONE, steps=1).steps[0].text == "Done."


def test_cached_and_reasoning_tokens_are_taken_out_of_their_totals():
    details = {"input_tokens_details": {"cached_tokens": 400}, "output_tokens_details": {"reasoning_tokens": 30}}
    usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050, **details}
    assert talk(response("Done.", usage=usage)).steps[0].usage == Usage(600, 20, 400, reasoning=30)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"extra_body": {"previous_response_id": "resp_1"}}, "previous_response_id"),
        ({"extra_body": {"include": "all"}}, "list"),
        ({"extra_body": {"reasoning": {"effort": "low"}}, "reasoning_effort": "high"}, r"reasoning\.effort"),
        ({"max_tokens_field": "max_tokens"}, "max_output_tokens"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(InputError, match=words):
        client_of("http://127.0.0.1/v1", NAME, **settings)
