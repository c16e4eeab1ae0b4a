"""A run as training data: passed attempts for chat fine-tuning, and repaired failures as preference pairs."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ..._util.values import scalars
from ...app.conversations import IncompleteHistory, conversations_of, shown_at
from ...app.tracker import SIDE
from ...diagnosis.explain.attempt import AttemptExplanation, RepairEdit
from ...metrics.tally import tally
from ...store.run import Run, offered_tools
from ...trace import PASSING, Attempt, Call, Event, Message, Step, Trace

Json = dict[str, Any]

CONTAMINATED = "may have seen the answers"
UNANSWERED = "a call has no recorded result"
SIDE_REQUESTS = "side requests"  # a key of `left_out` that counts requests, not attempts

_WITHOUT_REPAIR = {
    "said": "the failure is in what was said",
    "ending": "the state is right, but the attempt did not finish",
    "not_replayable": "it cannot be replayed",
}


def chat_lines(run: Run, left_out: Counter[str], *, judge_is_provisional: bool) -> Iterator[Json]:
    """A chat fine-tuning line for each passed attempt.

    The reasons for skipping the others are counted in `left_out`.
    """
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
        yield {"messages": messages[: len(messages) - len(last.calls)], **_tools_field(tools_in(trace))}


def _app_lines(attempt: Attempt, left_out: Counter[str]) -> Iterator[Json]:
    """A line for each conversation of each agent. What another agent or the app's code wrote in it has no weight."""
    try:
        conversations, failed = conversations_of(attempt.trace), _not_to_learn(attempt)
    except IncompleteHistory as reason:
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
            yield {"messages": messages, **_tools_field(each.agent.tools)}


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
    return UNANSWERED if _has_unanswered(_until_last_step(trace)[:-1]) else None


def _is_empty(step: Step) -> bool:
    return not (step.calls or step.text.strip())


def _until_last_step(trace: Trace) -> list[Event]:
    """The events up to the agent's last step, since a training example ends with the assistant."""
    last = max(at for at, event in enumerate(trace.events) if isinstance(event, Step) and not _is_empty(event))
    return trace.events[: last + 1]


def _not_to_learn(attempt: Attempt) -> set[int]:
    """The steps to give zero weight: those that failed their grade, and a greeting that the suite wrote."""
    steps = attempt.trace.steps
    graded = zip(steps, attempt.grade.steps, strict=False)
    failed = {step.index for step, grade in graded if grade.verdict not in (*PASSING, None, "ungraded")}
    has_greeting = bool(steps) and steps[0].turn == 0 < steps[-1].turn and not steps[0].calls
    return failed | {steps[0].index} if has_greeting else failed


def _has_unanswered(events: Sequence[Event]) -> bool:
    """Whether any of the agent's calls lacks a result."""
    return any(call.result is None for event in events if isinstance(event, Step) for call in event.calls)


def _tools_field(schemas: list[Json]) -> Json:
    """A line's `tools` field, which is left out if there are no tools."""
    return {"tools": schemas} if schemas else {}


def messages_of(events: Sequence[Event], unweighted: Collection[int] = ()) -> list[Json]:
    """Events as Chat Completions messages. The steps in `unweighted` get a weight of 0."""
    messages: list[Json] = []
    for event in events:
        if isinstance(event, Message):
            messages += [{"role": event.role, "content": event.text}] * bool(event.text)
        elif not _is_empty(event):
            message = _assistant_message(event.index, event.text, event.calls)
            messages.append(message | {"weight": 0} if event.index in unweighted else message)
            for call, sent in zip(event.calls, message.get("tool_calls", ()), strict=True):
                messages.append({"role": "tool", "tool_call_id": sent["id"], "content": call.result})
    return messages


def _assistant_message(step: int, text: str, calls: Sequence[Call]) -> Json:
    """One step as an assistant message, with generated call ids."""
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


class _NoPair(Exception):
    """A failure gives no preference pair. The message is the reason."""


def preference_lines(run: Run, explanations: Iterable[AttemptExplanation], left_out: Counter[str]) -> Iterator[Json]:
    """A preference pair for each failure that has a verified repair. `explanations` are the attempts from `explain`."""
    tools_in = offered_tools(run)
    for explanation in explanations:
        try:
            attempt = run.attempt(explanation["task"], explanation["trial"])
            yield _pair(attempt, explanation, tools_in(attempt.trace))
        except (_NoPair, IncompleteHistory) as reason:
            left_out[str(reason)] += 1


def _pair(attempt: Attempt, explanation: AttemptExplanation, schemas: list[Json]) -> Json:
    trace = attempt.trace
    if attempt.grade.contamination:
        raise _NoPair(CONTAMINATED)
    if not explanation["edits"]:
        raise _NoPair(_WITHOUT_REPAIR.get(explanation["failure"], "no repair was found"))
    step = next((step for step in trace.steps if step.index == explanation["broke_at"]), None)
    if step is None or not (step.calls or (step.exchange or step).text.strip()):
        raise _NoPair("the agent said and did nothing where it broke")
    before = trace.events[: trace.events.index(step)]
    if _has_unanswered(before):
        raise _NoPair(UNANSWERED)
    context = shown_at(trace, step) if trace.agents else messages_of(before)
    repaired, text = _repaired(trace, step, explanation["edits"]), step.text
    if step.exchange:
        schemas, text = trace.agents[step.exchange.agent].tools, step.exchange.text
        if not {call.tool for call in repaired} <= {schema["function"]["name"] for schema in schemas}:
            raise _NoPair("the repair calls a tool that belongs to another of the app's agents")
    if _guesses(repaired, step.calls, context):
        raise _NoPair("the repair uses a value that the agent had not been shown")
    return {
        "input": {"messages": context, **_tools_field(schemas)},
        "preferred_output": [_assistant_message(step.index, "", repaired)],
        # Text beside a call is dropped from both sides: the repair has none, and a model must not learn to omit it.
        "non_preferred_output": [_assistant_message(step.index, "" if step.calls else text, step.calls)],
    }


def _repaired(trace: Trace, step: Step, edits: Sequence[RepairEdit]) -> list[Call]:
    """What the repaired attempt does in the place of this step."""
    first = sum(len(earlier.calls) for earlier in trace.steps if earlier.index < step.index)
    end = first + len(step.calls)
    elsewhere = _NoPair("the repair was verified at another step than the one that broke")
    places = [at for edit in edits for at in (edit.get("position"), edit.get("before_position")) if at is not None]
    if any(at < first for at in places):
        raise elsewhere
    if arriving := [edit for edit in edits if edit.get("before_position") == first]:
        return [_call_of(arriving[0])]
    calls: list[Call] = []
    for position, call in enumerate(step.calls, first):
        calls += [_call_of(edit) for edit in edits if edit.get("before_position") == position]
        edit = next((edit for edit in edits if edit.get("position") == position), None)
        if edit is None or edit["kind"] in ("change_arguments", "replace"):
            calls.append(_call_of(edit) if edit else call)
    if not any(at < end for at in places):
        raise elsewhere
    if not calls:
        raise _NoPair("the repair takes the call away, and what to say in its place is not known")
    return calls


def _call_of(edit: RepairEdit) -> Call:
    return Call(edit["tool"], edit["arguments"])


def _guesses(repaired: Sequence[Call], made: Sequence[Call], context: Sequence[Json]) -> bool:
    """Whether the repair uses an id that the agent was never shown. Training on that would teach it to invent ids."""
    shown = json.dumps([context, [call.arguments for call in made]], ensure_ascii=False).casefold()
    texts = [value for call in repaired for value in scalars(call.arguments) if isinstance(value, str)]
    ids = [text for text in texts if " " not in text and any(map(str.isdigit, text))]
    return any(each.casefold().lstrip("#") not in shown for each in ids)
