"""Logs of requests: which records are one attempt, and which shapes are read."""

import json

import pytest
from chats import written

from tracegrade import InputError, import_traces, summarize

ASK, HELLO = {"role": "user", "content": "Refund."}, {"role": "assistant", "content": "Hello."}
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "refund", "arguments": "{}"}}]}
SO_FAR = [ASK, CALL, {"role": "tool", "tool_call_id": "c", "content": "ok"}]
DONE = {**HELLO, "content": "Done."}
ERROR = {"error": {"message": "slow down"}}


def pair(messages, reply, **labels):
    response = {"choices": [{"message": reply}], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
    return {"request": {"messages": messages}, "response": response, **labels}


@pytest.fixture
def log(tmp_path, out):
    """Each attempt's task, status, calls and tokens, and the report as text."""

    def imported(*records):
        run = import_traces(written(tmp_path / "log.jsonl", *records), out)
        rows = [
            (each.trace.task, each.status, len(each.trace.calls), each.trace.usage.tokens) for each in run.attempts()
        ]
        return rows, json.dumps(summarize(run))

    return imported


@pytest.mark.parametrize("key", ["task_id", "session_id", "conversation_id"])
def test_different_ids_are_never_joined(log, key):
    rows, _ = log(pair([ASK], HELLO, **{key: "a"}), pair([ASK, HELLO, ASK], HELLO, **{key: "b"}, passed=True))
    assert [row[:2] for row in rows] == [("a", "unscored"), ("b", "passed")]


@pytest.mark.parametrize(
    ("first", "second", "task"),
    [({"id": "a"}, {"id": "b"}, "a"), ({"custom_id": "a"}, {"custom_id": "b"}, "a"), ({}, {"task_id": "b"}, "b")],
)
def test_a_request_id_parts_nothing_and_a_late_task_id_names_the_attempt(log, first, second, task):
    assert log(pair([ASK], CALL, **first), pair(SO_FAR, HELLO, **second))[0] == [(task, "unscored", 1, 22)]


@pytest.mark.parametrize(("change", "attempts"), [({}, 1), ({"passed": False}, 2), ({"trial": 1}, 2)])
def test_an_outcome_repeated_on_each_request_counts_once(log, change, attempts):
    labels = {"task_id": "a", "passed": True}
    assert len(log(pair([ASK], CALL, **labels), pair(SO_FAR, HELLO, **labels | change))[0]) == attempts


def test_a_clock_in_the_system_prompt_parts_nothing(log):
    early, late = ({"role": "system", "content": time} for time in ("10:00", "10:01"))
    assert log(pair([early, ASK], CALL), pair([late, *SO_FAR], HELLO))[0] == [("log-1", "unscored", 1, 22)]


@pytest.mark.parametrize("error", [{"response": ERROR}, {"response": None, **ERROR}])
def test_a_retried_error_is_left_out(log, error):
    failed = {"request": {"messages": SO_FAR}, **error}
    rows, report = log(pair([ASK], CALL), failed, failed, pair(SO_FAR, HELLO))
    assert rows == [("log-1", "unscored", 1, 22)]
    assert "sent again (2) are left out" in report


def test_a_retried_error_of_the_responses_api_is_left_out(log):
    request, call = {"input": "Refund."}, {"type": "function_call", "call_id": "c", "name": "refund"}
    rows, report = log({"request": request, "response": ERROR}, {"request": request, "response": {"output": [call]}})
    assert rows == [("log-1", "unscored", 1, None)]
    assert "sent again (1)" in report


def test_an_error_that_is_not_retried_keeps_its_attempt_and_outcome(log):
    rows, report = log(pair([ASK], CALL), {"request": {"messages": SO_FAR}, "response": ERROR, "passed": False})
    assert rows == [("log-1", "failed", 1, 11)]
    assert "end in a request that got only an error" in report


@pytest.mark.parametrize("kept", [None, HELLO, DONE])
def test_a_regenerated_reply_replaces_the_first_whose_tokens_still_count(log, kept):
    later = [pair([*SO_FAR, kept, ASK], HELLO)] if kept else []
    rows, report = log(pair([ASK], CALL), pair(SO_FAR, HELLO), pair(SO_FAR, HELLO), pair(SO_FAR, DONE), *later)
    assert rows == [("log-1", "unscored", 1, 55 if kept else 44)]
    assert "regenerated (2)" in report


@pytest.mark.parametrize("order", [(0, 1, 0, 2), (0, 0, 1, 2)])
def test_two_attempts_with_the_same_call_id_stay_two(log, order):
    records = [pair([ASK], CALL), pair(SO_FAR, HELLO), pair(SO_FAR, DONE)]
    assert [row[2:] for row in log(*(records[at] for at in order))[0]] == [(1, 22)] * 2


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("toolUse", {"content": [{"toolUse": {"name": "refund"}}]}),
        ("functionCall", {"parts": [{"functionCall": {"name": "refund"}}]}),
        ("parts", {"parts": [{"text": "Hello."}]}),
        ("toolInvocations", {"content": "Done.", "toolInvocations": [{"toolName": "refund"}]}),
    ],
)
def test_messages_of_other_apis_among_chat_messages_are_refused_by_field(read, field, message):
    with pytest.raises(InputError, match=f"message 3: it holds the field {field},"):
        read([ASK, CALL, {"role": "assistant", **message}])


def test_a_reply_is_read_from_json_text_and_from_beside_the_messages(read):
    record = pair([ASK], CALL)
    response = record["response"]
    flat = [{"messages": messages, **response} for messages in ([ASK], [ASK, CALL])]
    for each in ({**record, "response": json.dumps(response)}, *flat):
        (trace,) = read(each).traces
        assert (len(trace.calls), trace.usage.tokens) == (1, 11)
    with pytest.raises(InputError, match="not a JSON object"):
        read({**record, "response": json.dumps(response)[:-5]})
