"""Joining the parts of a conversation whose spans came in different imports."""

from msgspec.structs import replace

from .._util.json_text import encode
from .._util.secrets import MARKER, scrub_json
from ..trace import Call, Event, Message, Recorded, Step, Trace
from .spool import dialogue_of
from .transcript import usage_of_steps


def continued(earlier: Trace, later: Trace, *, overlaps: bool) -> Trace:
    """A conversation with the part that a later file holds. If their times overlap, they may share steps."""
    shared = later.steps[: _shared(earlier, later.steps)] if overlaps else []
    events = dialogue_of(later)
    if shared:
        events = events[next(at for at, event in enumerate(events) if event is shared[-1]) + 1 :]
    # A file may end between a model's request for a call and the tool's own span.
    waiting = [call for call in earlier.calls if call.result is None]
    answering = {id(step) for step in later.steps if _answer(waiting, step)}
    events = [event for event in events if id(event) not in answering]
    # The rest of a turn opens with that turn's request again.
    asked = [event for event in dialogue_of(earlier) if isinstance(event, Message)][-1:]
    if events and earlier.events[-1].calls and list(map(_comparable, asked)) == [_comparable(events[0])]:
        del events[0]
    added: list[Event] = []
    turn, index, was_step = earlier.events[-1].turn, len(earlier.steps), isinstance(earlier.events[-1], Step)
    for event in events:
        turn += was_step and isinstance(event, Message)
        index += (was_step := isinstance(event, Step))
        added.append(replace(event, turn=turn, index=index) if was_step else replace(event, turn=turn))
    steps = [event for event in added if isinstance(event, Step)]
    usage = earlier.usage + (usage_of_steps(steps) if shared else later.usage) if steps else earlier.usage
    is_timed = not overlaps and earlier.seconds is not None and later.seconds is not None
    seconds = (earlier.seconds or 0) + (later.seconds or 0) if is_timed else None
    recorded = replace(earlier.recorded or Recorded())
    schemas = later.recorded.schemas if later.recorded else []
    # With no list for one part, the other's would make its tools seem made up.
    more = [each for each in schemas if each not in recorded.schemas]
    recorded.schemas = [*recorded.schemas, *more] if schemas and recorded.schemas else []
    return replace(earlier, events=[*earlier.events, *added], usage=usage, seconds=seconds, recorded=recorded)


def _shared(earlier: Trace, steps: list[Step]) -> int:
    """How many of a later file's steps the earlier part has: by their calls' ids, or else as its last steps."""
    old, new = list(map(_comparable, earlier.steps)), list(map(_comparable, steps))
    ids, tools = {(call.tool, call.id) for call in earlier.calls if call.id}, {call.tool for call in earlier.calls}
    # The file may begin with a tool's span, without the model's request that names the call's id.
    first = 0
    while first < len(steps) and _is_only_calls(steps[first]):
        if not all(call.tool in tools and not call.id for call in steps[first].calls):
            break
        first += 1
    for end in range(len(new), first, -1):
        calls = steps[end - 1].calls
        is_known = calls and all((call.tool, call.id) in ids for call in calls)
        if is_known and (new[end - 1] in old or _is_only_calls(steps[end - 1])):
            return end
        length = min(len(old), end - first, 1 if end > 1 and _is_only_calls(steps[end - 2]) else end)
        if old[-length:] == new[end - length : end]:
            return end
    return first


def _is_only_calls(step: Step) -> bool:
    """Whether the step was made from tools' spans, with no model's."""
    return bool(step.calls) and not (step.text or step.usage or step.seconds)


def _answer(waiting: list[Call], step: Step) -> bool:
    """Give a step's results to the calls that wait for them. Returns whether the step is nothing but those."""
    answered = 0
    for call in step.calls:
        for old in waiting:
            if old.tool == call.tool and (old.id == call.id if old.id and call.id else old.arguments == call.arguments):
                old.result, old.error, old.seconds = call.result, call.error, call.seconds
                waiting.remove(old)
                answered += 1
                break
    return answered == len(step.calls) and _is_only_calls(step)


def _comparable(event: Event) -> str:
    """As the run file would hold it."""
    calls = [(call.tool, call.id, call.arguments) for call in event.calls]
    return MARKER.sub("", scrub_json(encode([isinstance(event, Step), event.text.strip(), calls]).decode()))
