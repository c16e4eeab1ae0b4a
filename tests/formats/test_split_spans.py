import json

import pytest

from tracegrade import import_traces


def tool_span(trace, number):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_order",
        "gen_ai.tool.call.arguments": json.dumps({"id": number}),
    }
    times = {"startTimeUnixNano": number * 10**9, "endTimeUnixNano": number * 10**9 + 1000}
    return {"traceId": trace * 32, "spanId": f"{number:016x}", "name": "tool", "attributes": attributes, **times}


@pytest.mark.parametrize("files", [["12345"], ["1", "23", "45"], ["24", "5", "13"], ["123", "345"]])
def test_a_trace_is_one_attempt_however_its_spans_are_split_over_files(tmp_path, files):
    spans = {str(number): tool_span(trace, number) for number, trace in enumerate("aabbc", 1)}
    (folder := tmp_path / "spans").mkdir()
    for index, numbers in enumerate(files):
        (folder / f"{index}.json").write_text(json.dumps([spans[number] for number in numbers]))
    run = import_traces([folder], tmp_path / "run.db")
    found = [(each.trace.task[0], [call.arguments["id"] for call in each.trace.calls]) for each in run.attempts()]
    assert sorted(found) == [("a", [1, 2]), ("b", [3, 4]), ("c", [5])]


def chat_span(number, said):
    messages = [
        {"role": "assistant" if at % 2 else "user", "parts": [{"type": "text", "content": text}]}
        for at, text in enumerate(said)
    ]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "talk",
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Ok."}]}]),
    }
    return tool_span(str(number), number) | {"name": "chat", "attributes": attributes}


@pytest.mark.parametrize(
    ("first", "second", "steps"),
    [(["Hi."], ["Hi.", "Ok.", "Refund."], [2]), (["Hi."], ["Refund."], [2]), ([], [], [2]), (["Hi."], ["Hi."], [1, 1])],
)
def test_a_conversation_in_two_files_is_one_attempt_unless_it_starts_over(tmp_path, first, second, steps):
    (folder := tmp_path / "spans").mkdir()
    for number, said in enumerate((first, second), 1):
        (folder / f"{number}.json").write_text(json.dumps([chat_span(number, said)]))
    assert [len(each.trace.steps) for each in import_traces([folder], tmp_path / "run.db").attempts()] == steps
