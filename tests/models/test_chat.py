import asyncio
import json
import re

import msgspec
import pytest
from models.talk import LOOK_UP, PROMPT, TOOLS, client_of, error, message_of, talk, tokens, validate, with_fields
from pydantic import ValidationError

from tracegrade.errors import InfrastructureError
from tracegrade.models.base import Price
from tracegrade.testing import MockServer, Response, completion
from tracegrade.trace import Call, Event, Message, Step, Usage

DONE = completion("Done.")


def with_ids(*ids):
    reply = completion(calls=[LOOK_UP] * len(ids))
    for call, given in zip(message_of(reply)["tool_calls"], ids, strict=True):
        call["id"] = given
    return reply


def test_a_call_and_its_result_go_back_in_the_history():
    run = talk(with_ids("abc"), DONE, history=[Message("system", "Be kind."), PROMPT], price=Price(2, 10))
    call = Call("get_order", {"order_id": "A1"}, id="abc", result="ok")
    assert run.steps[0] == Step(0, 0, calls=[call], usage=Usage(100, 10, cost=0.0003), stop_reason="tool_calls")
    function = {"name": "get_order", "arguments": '{"order_id":"A1"}'}
    assert run.requests[1] == {
        "model": "mock",
        "tools": TOOLS,
        "messages": [
            {"role": "system", "content": "Be kind."},
            {"role": "user", "content": PROMPT.text},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "abc", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "abc", "content": "ok"},
        ],
    }
    assert (run.steps[1].text, run.waits, run.client.notes) == ("Done.", [], ())


def test_the_sdk_check_reaches_nested_fields():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": {}}}
    with pytest.raises(ValidationError):
        validate({"model": "m", "messages": [{"role": "assistant", "tool_calls": [call]}]})


def test_settings_are_sent_even_when_zero_or_false():
    run = talk(DONE, temperature=0, max_tokens=50, reasoning_effort="low", parallel_calls=False, extra_body={"seed": 1})
    sent = {"temperature": 0, "max_tokens": 50, "reasoning_effort": "low", "parallel_tool_calls": False, "seed": 1}
    assert sent.items() <= run.requests[0].items()


def test_without_tools_no_tool_fields_are_sent():
    assert talk(DONE, tools=[], parallel_calls=True).requests[0].keys() == {"model", "messages"}


@pytest.mark.parametrize(
    "raw",
    [
        '{"order_id": "A',
        '{"n": NaN}',
        '{"n": 1e999}',
        "[1]",
        "null",
        '"{}"',
        "{}{}",
        pytest.param('{"a":' * 150 + "1" + "}" * 150, id="deep"),
        pytest.param("[" * 100_000, id="bottomless"),
    ],
)
def test_broken_arguments_are_kept_but_not_sent_back(raw):
    run = talk(completion(calls=[("get_order", raw)]), DONE)
    call = run.steps[0].calls[0]
    assert (call.arguments, call.raw_arguments) == ({}, raw)
    assert run.messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("given", "read"), [("", {}), (" ", {}), (None, {}), ({"a": 1}, {"a": 1}), ({"a": [[]] * 200}, {"a": [[]] * 200})]
)
def test_arguments_may_be_empty_or_an_object(given, read):
    reply = completion(calls=[LOOK_UP])
    message_of(reply)["tool_calls"][0]["function"]["arguments"] = given
    run = talk(reply, DONE)
    assert (run.steps[0].calls[0].arguments, run.steps[0].calls[0].raw_arguments) == (read, None)
    assert json.loads(run.messages[1]["tool_calls"][0]["function"]["arguments"]) == read


def test_a_malformed_tool_name_is_recorded_but_not_sent_back():
    run = talk(completion(calls=[("get order<|x|>", {}), ("", {})]), DONE)
    assert [call.tool for call in run.steps[0].calls] == ["get order<|x|>", ""]
    assert [call["function"]["name"] for call in run.messages[1]["tool_calls"]] == ["get_order__x__", "_"]


def test_missing_and_repeated_ids_are_replaced_on_call_and_result():
    run = talk(with_ids("", None, "x", "x"), with_ids("x", "call00001", "y"), DONE)
    ids = [call["id"] for message in run.messages for call in message.get("tool_calls", ())]
    assert ids == [message["tool_call_id"] for message in run.messages if message["role"] == "tool"]
    assert len(set(ids)) == 7
    assert (ids[2], ids[6]) == ("x", "y")
    assert all(re.fullmatch("[A-Za-z0-9]{9}", minted) for minted in set(ids) - {"x", "y"})


def test_calls_count_whatever_the_finish_reason():
    run = talk(completion(calls=[LOOK_UP], finish_reason="stop"), completion("Hi", finish_reason="tool_calls"))
    assert [(len(step.calls), step.stop_reason) for step in run.steps] == [(1, "tool_calls"), (0, "stop")]


def test_a_reply_at_the_cap_is_truncated_and_its_last_call_refused():
    step = talk(completion(calls=[LOOK_UP, ("get_order", "{}")], usage=tokens(100, 32)), max_tokens=32).steps[0]
    assert (step.stop_reason, step.flags) == ("truncated", ["truncated"])
    whole, cut = step.calls
    assert (whole.error, cut.error, cut.changes) == (None, "invalid_arguments", [])
    assert cut.result.startswith("Error: ")


def test_a_cap_in_the_extra_body_counts_too():
    assert talk(completion("Th"), extra_body={"max_completion_tokens": 10}).steps[0].flags == ["truncated"]


def test_thinking_that_spends_the_cap_is_truncated_and_billed():
    usage = {**tokens(100, 500), "completion_tokens_details": {"reasoning_tokens": 500}}
    step = talk(completion(None, usage=usage, finish_reason="length"), price=Price(0, 10)).steps[0]
    assert (step.stop_reason, step.text, step.usage.reasoning, step.usage.cost) == ("truncated", "", 500, 0.005)


def test_an_ignored_cap_is_one_note_and_no_truncation():
    run = talk(*(completion("Hi", usage=tokens(100, count)) for count in (40, 41, 32)), max_tokens=32)
    assert [step.flags for step in run.steps] == [[], [], []]
    [note] = run.client.notes
    assert "ignored the cap of 32" in note


WRONG_FIELD = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")


def test_a_rejected_cap_field_is_switched_for_all_requests_in_flight():
    async def together(client):
        threads = [client.thread(TOOLS) for _ in range(8)]
        for thread in threads:
            thread.add(PROMPT)
        steps = await asyncio.gather(*(thread.next_step(lambda seconds: None) for thread in threads))
        await client.close()
        return steps

    with MockServer(lambda body: WRONG_FIELD if "max_tokens" in body else DONE) as server:
        client = client_of(server.url, max_tokens=50, max_retries=0)
        assert [step.text for step in asyncio.run(together(client))] == ["Done."] * 8
    assert server.requests[-1]["max_completion_tokens"] == 50
    assert len(client.notes) == 1
    assert "max_tokens_field" not in client.config


@pytest.mark.parametrize(
    ("replies", "field"),
    [
        ((WRONG_FIELD, WRONG_FIELD, DONE), None),
        ((WRONG_FIELD, DONE), "max_tokens"),
        ((error(400, "max_tokens is too large"), DONE), None),
    ],
)
def test_the_cap_field_is_not_switched_twice_or_against_the_user_or_for_its_value(replies, field):
    with pytest.raises(InfrastructureError, match="max_tokens"):
        talk(*replies, steps=1, max_tokens=50, max_tokens_field=field)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_goes_back_under_the_name_it_came_with(field):
    run = talk(with_fields(completion(calls=[LOOK_UP]), **{field: "Look it up."}), DONE)
    assert run.steps[0].reasoning == run.messages[1][field] == "Look it up."
    assert run.messages[1].keys() == {"role", "content", "tool_calls", field}
    assert "Look it up." not in json.dumps(run.steps[0].wire)


@pytest.mark.parametrize("empty", ["", None])
def test_empty_reasoning_keeps_its_key_on_every_step_with_calls(empty):
    run = talk(with_fields(completion(calls=[LOOK_UP]), reasoning_content=empty), completion(calls=[LOOK_UP]), DONE)
    assert run.messages[1]["reasoning_content"] == run.messages[3]["reasoning_content"] == ""


def test_empty_standard_fields_are_not_stored():
    reply = with_fields(completion(calls=[LOOK_UP]), refusal=None, annotations=[], reasoning=None, prefix=False)
    assert talk(reply).steps[0].wire is None


def test_signatures_go_back_and_stored_events_give_the_same_request():
    signature = {"google": {"thought_signature": "c2ln"}}
    first = with_fields(with_ids("", ""), reasoning="Hm.", reasoning_details=[{"data": "xyz"}])
    message_of(first)["tool_calls"][0]["extra_content"] = signature
    live = talk(first, with_ids(""), DONE)
    assert [call.get("extra_content") for call in live.messages[1]["tool_calls"]] == [signature, None]
    assert live.messages[1]["reasoning_details"] == [{"data": "xyz"}]
    stored = msgspec.json.decode(msgspec.json.encode([PROMPT, *live.steps[:2]]), type=list[Event])
    assert talk(DONE, history=stored).messages == live.messages


def test_empty_steps_and_the_users_own_calls_are_left_out():
    own = [Call("restart_phone", {}, actor="user", result="ok")]
    history = [PROMPT, Step(1, 1, " \n", reasoning="Hm."), Message("user", "", calls=own), Message("user", "Hello?")]
    assert talk(DONE, history=history).messages == [{"role": "user", "content": f"{PROMPT.text}\n\nHello?"}]


@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("<think>Hm.</think>\n\nHi", "Hm.", "Hi"),
        ("Hm.\n</think>\nHi", "Hm.", "Hi"),
        ("<think>Hm, and so", "Hm, and so", ""),
        ("<think>\n</think>Hi", None, "Hi"),
        ("[THINK]Hm.[/THINK]Hi", "Hm.", "Hi"),
        ("Write <think> and </think>.", None, "Write <think> and </think>."),
        (
            [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Hi"}],
            "Hm.",
            "Hi",
        ),
    ],
)
def test_reasoning_is_taken_out_of_the_text(content, reasoning, text):
    step = talk(with_fields(completion(), content=content)).steps[0]
    assert (step.reasoning, step.text) == (reasoning, text)


def test_refusals_are_flagged():
    run = talk(with_fields(completion(), refusal="I cannot."), completion(finish_reason="content_filter"))
    assert [(step.text, step.flags) for step in run.steps] == [("I cannot.", ["refusal"]), ("", ["refusal"])]


def test_broken_unicode_is_no_outage():
    cut_character = Response(200, json.dumps(completion("a@")).encode().replace(b"@", b"\xf0"))
    run = talk(completion("a\ud83d"), cut_character, history=[Message("user", "b\udc00")])
    assert [step.text for step in run.steps] == ["a?", "a\ufffd"]
    assert run.messages[0]["content"] == "b?"


def test_a_prompt_count_that_stops_growing_is_flagged():
    run = talk(*(completion(calls=[LOOK_UP], usage=tokens(count, 5)) for count in (1900, 2048, 2048, 2001)))
    assert [step.flags for step in run.steps] == [[], [], ["prompt_cut"], ["prompt_cut"]]
    assert len(run.client.notes) == 1


@pytest.mark.parametrize(("count", "flags"), [(2051, ["prompt_cut"]), (14_000, [])])
def test_a_first_prompt_far_longer_than_its_count_is_flagged(count, flags):
    run = talk(completion("Hi", usage=tokens(count, 5)), history=[Message("user", "word " * 14_000)])
    assert run.steps[0].flags == flags


def test_a_prompt_may_shrink_when_a_new_turn_drops_old_reasoning():
    run = talk(
        with_fields(completion(calls=[LOOK_UP], usage=tokens(1000, 900)), reasoning="Hm."),
        completion("Found it.", usage=tokens(1950, 5)),
        completion("Bye.", usage=tokens(1100, 5)),
    )
    assert [step.flags for step in run.steps] == [[], [], []]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "get_order", "argum',
        'Sure. <tool_call>{"name": "other"}</tool_call>',
        'I will check.\n```json\n{"name": "get_order", "parameters": {"order_id": "A1"}}\n```',
        '{"name": "made_up", "arguments": {}}',
        "[TOOL_CALLS]get_order{}",
        "<function=get_order>{}</function>",
        '[get_order(order_id="A1")]',
        'One moment.\nget_order("A1")',
    ],
)
def test_a_call_written_as_text_is_flagged_and_not_made(text):
    run = talk(completion(text))
    assert (run.steps[0].calls, run.steps[0].flags, len(run.client.notes)) == ([], ["call_in_prose"], 1)


@pytest.mark.parametrize(
    "text",
    [
        "I used get_order (the look-up tool) to check.",
        "I can call get_order(order_id) once you give me the id.",
        'Your record: {"name": "Ada", "parameters": {"size": 3}}',
        'My tool is {"name": "get_order", "parameters": {"type": "object"}}',
        "Some models write a `<tool_call>` tag, or [TOOL_CALLS] as a prefix.",
        'print("hello")',
    ],
)
def test_talk_about_tools_is_not_a_call(text):
    assert talk(completion(text)).steps[0].flags == []
