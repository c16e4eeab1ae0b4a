"""Passed attempts as lines for chat fine-tuning."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...app.conversations import NotWhole, conversations_of
from ...app.tracker import SIDE
from ...metrics.tally import tally
from ...store.run import Run, offered_tools
from ...trace import PASSING, Attempt, Call, Event, Message, Step, Trace

Json = dict[str, Any]

CONTAMINATED = "may have seen the answers"
UNANSWERED = "a call has no recorded result"
SIDE_REQUESTS = "side requests"  # a key of `left_out` that counts requests, not attempts


def chat_lines(run: Run, left_out: Counter[str], *, judge_is_provisional: bool) -> Iterator[Json]:
    tools_in = offered_tools(run)
    for attempt in run.attempts():
        if reason := _why_unfit(attempt, judge_is_provisional):
            left_out[reason] += 1
            continue
        trace = attempt.trace
        if trace.agents:
            yield from _app_lines(attempt, left_out)
            continue
        *before, last = _until_last_step(trace)
        assert isinstance(last, Step)
        messages = messages_of([*before, last], _not_to_learn(attempt))
        yield {"messages": messages[: len(messages) - len(last.calls)], **tools_field(tools_in(trace))}


def _app_lines(attempt: Attempt, left_out: Counter[str]) -> Iterator[Json]:
    """A line for each conversation of each agent. What another agent or the app's code wrote in it has no weight."""
    try:
        conversations, failed = conversations_of(attempt.trace), _not_to_learn(attempt)
    except NotWhole as reason:
        left_out[str(reason)] += 1
        return
    left_out.update(SIDE_REQUESTS for step in attempt.trace.steps if step.agent == SIDE)
    for each in conversations:
        written = [at for at in each.steps if each.messages[at]["content"] or "tool_calls" in each.messages[at]]
        if learnt := [at for at in written if each.steps[at].index not in failed]:
            messages = [
                message | {"weight": 0} if message["role"] == "assistant" and at not in learnt else message
                for at, message in enumerate(each.messages[: learnt[-1] + 1])
            ]
            yield {"messages": messages, **tools_field(each.agent.tools)}


def _why_unfit(attempt: Attempt, judge_is_provisional: bool) -> str | None:
    trace, grade = attempt.trace, attempt.grade
    if grade.status != "passed":
        return grade.status
    if grade.contamination:
        return CONTAMINATED
    if judge_is_provisional and tally(trace, grade).judge_decided:
        return "rests on a provisional judge"
    if {step.index for step in trace.steps if not _is_empty(step)} <= _not_to_learn(attempt):
        return "has no step to learn from"
    return UNANSWERED if has_unanswered(_until_last_step(trace)[:-1]) else None


def _is_empty(step: Step) -> bool:
    return not (step.calls or step.text.strip())


def _until_last_step(trace: Trace) -> list[Event]:
    """A training example ends with the assistant."""
    last = max(at for at, event in enumerate(trace.events) if isinstance(event, Step) and not _is_empty(event))
    return trace.events[: last + 1]


def _not_to_learn(attempt: Attempt) -> set[int]:
    """The steps that failed their grade, and a greeting, which the suite wrote."""
    steps = attempt.trace.steps
    graded = zip(steps, attempt.grade.steps, strict=False)
    failed = {step.index for step, grade in graded if grade.verdict not in (*PASSING, None, "ungraded")}
    has_greeting = bool(steps) and steps[0].turn == 0 < steps[-1].turn and not steps[0].calls
    return failed | {steps[0].index} if has_greeting else failed


def has_unanswered(events: Sequence[Event]) -> bool:
    return any(call.result is None for event in events if isinstance(event, Step) for call in event.calls)


def tools_field(schemas: list[Json]) -> Json:
    return {"tools": schemas} if schemas else {}


def messages_of(events: Sequence[Event], unweighted: Collection[int] = ()) -> list[Json]:
    messages: list[Json] = []
    for event in events:
        if isinstance(event, Message):
            messages += [{"role": event.role, "content": event.text}] * bool(event.text)
        elif not _is_empty(event):
            message = assistant_message(event.index, event.text, event.calls)
            messages.append(message | {"weight": 0} if event.index in unweighted else message)
            for call, sent in zip(event.calls, message.get("tool_calls", ()), strict=True):
                messages.append({"role": "tool", "tool_call_id": sent["id"], "content": call.result})
    return messages


def assistant_message(step: int, text: str, calls: Sequence[Call]) -> Json:
    message: Json = {"role": "assistant", "content": text if text.strip() else None}
    if calls:
        # Recorded ids may be missing or repeated. Some chat templates take nine letters or digits and nothing else.
        message["tool_calls"] = [
            {"id": f"c{step:05d}{number:03d}", "type": "function", "function": _function(call)}
            for number, call in enumerate(calls, 1)
        ]
    return message


def _function(call: Call) -> Json:
    arguments = json.dumps(call.arguments, ensure_ascii=False) if call.raw_arguments is None else call.raw_arguments
    return {"name": call.tool, "arguments": arguments}
