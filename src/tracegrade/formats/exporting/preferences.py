"""Preference pairs: the step at which a failure broke, against its verified repair."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..._util.values import scalars
from ...app.conversations import NotWhole, shown_at
from ...store.run import Run, offered_tools
from ...trace import Attempt, Call, Step, Trace
from .chat import CONTAMINATED, UNANSWERED, Json, assistant_message, has_unanswered, messages_of, tools_field

_WITHOUT_REPAIR = {
    "said": "the failure is in what was said",
    "ending": "the state is right, but the attempt did not finish",
    "not_replayable": "it cannot be replayed",
}


class _NoPair(Exception):
    """With the reason."""


def preference_lines(run: Run, explanations: Iterable[Json], left_out: Counter[str]) -> Iterator[Json]:
    """`explanations` are the attempts of `explain`'s document."""
    tools_in = offered_tools(run)
    for explanation in explanations:
        try:
            attempt = run.attempt(explanation["task"], explanation["trial"])
            yield _pair(attempt, explanation, tools_in(attempt.trace))
        except (_NoPair, NotWhole) as reason:
            left_out[str(reason)] += 1


def _pair(attempt: Attempt, explanation: Json, schemas: list[Json]) -> Json:
    trace = attempt.trace
    if attempt.grade.contamination:
        raise _NoPair(CONTAMINATED)
    if not explanation["edits"]:
        raise _NoPair(_WITHOUT_REPAIR.get(explanation["failure"], "no repair was found"))
    step = next((step for step in trace.steps if step.index == explanation["broke_at"]), None)
    if step is None or not (step.calls or (step.exchange or step).text.strip()):
        raise _NoPair("the agent said and did nothing where it broke")
    before = trace.events[: trace.events.index(step)]
    if has_unanswered(before):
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
        "input": {"messages": context, **tools_field(schemas)},
        "preferred_output": [assistant_message(step.index, "", repaired)],
        # Words beside a call are left out of both sides: the repair has none, and their absence is not the lesson.
        "non_preferred_output": [assistant_message(step.index, "" if step.calls else text, step.calls)],
    }


def _repaired(trace: Trace, step: Step, edits: Sequence[Json]) -> list[Call]:
    """What the repaired attempt does in the place of this step."""
    first = sum(len(earlier.calls) for earlier in trace.steps if earlier.index < step.index)
    end = first + len(step.calls)
    elsewhere = _NoPair("the repair was verified at another step than the one that broke")
    if any(edit.get(key, first) < first for edit in edits for key in ("position", "before_position")):
        raise elsewhere
    if arriving := [edit for edit in edits if edit.get("before_position") == first]:
        return [_call_of(arriving[0])]
    calls: list[Call] = []
    for position, call in enumerate(step.calls, first):
        calls += [_call_of(edit) for edit in edits if edit.get("before_position") == position]
        edit = next((edit for edit in edits if edit.get("position") == position), None)
        if edit is None or edit["kind"] in ("change_arguments", "replace"):
            calls.append(_call_of(edit) if edit else call)
    if not any(edit.get(key, end) < end for edit in edits for key in ("position", "before_position")):
        raise elsewhere
    if not calls:
        raise _NoPair("the repair takes the call away, and what to say in its place is not known")
    return calls


def _call_of(edit: Json) -> Call:
    return Call(edit["tool"], edit["arguments"])


def _guesses(repaired: Sequence[Call], made: Sequence[Call], context: Sequence[Json]) -> bool:
    """Whether it has an id that only the reference knows. Training on that would teach making ids up."""
    shown = json.dumps([context, [call.arguments for call in made]], ensure_ascii=False).casefold()
    texts = [value for call in repaired for value in scalars(call.arguments) if isinstance(value, str)]
    ids = [text for text in texts if " " not in text and any(map(str.isdigit, text))]
    return any(each.casefold().lstrip("#") not in shown for each in ids)
