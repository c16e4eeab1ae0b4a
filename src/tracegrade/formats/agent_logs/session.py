"""One agent's conversation in a log, and the trace that it makes with its sub-agents."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ..._util.values import shorten
from ...errors import InputError
from ...trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from ..atif.payloads import listed, unix_time
from ..base import Imported, crash_ending
from ..conversation import counted, listing_of, priced
from ..otel.operations import amount
from ..transcript import Transcript

_MAX_DEPTH = 32


class Session(Transcript):
    """A transcript with what a log says about it. A sub-agent has a session of its own."""

    def __init__(self, id: str = "") -> None:
        super().__init__()
        self.id = id
        self.former_ids: set[str] = set()  # from before it was resumed
        self.parent: str | None = None  # of a sub-agent: the id of the session that it works for
        self.name = "sub-agent"
        self.is_fork = False  # it says that it branched off another session, which goes on by itself
        self.is_warm_up = False  # the harness's own request: it adds its tokens to its parent, and is no attempt
        self.children: list[Session] = []
        self.launches: dict[str, str] = {}  # by a sub-agent's id, the id of the call that started it
        self.keys: dict[int, str] = {}  # by step, what identifies the reply in any file that copies it
        self.models: Counter[str] = Counter()
        self.overhead: list[tuple[int, Usage]] = []  # requests that made no step, each after so many steps
        self.total: Usage | None = None  # the log's own, with its sub-agents; it overrules the steps' sum
        self.recorded = Recorded()
        self.notes: list[str] = []
        self.first_time: float | None = None
        self.last_time: float | None = None
        self.step_times: dict[int, float] = {}
        self._call_ids: set[str] = set()
        self._unmatched = 0

    def clock(self, time: Any) -> None:
        """Note the time of the record being read: ISO 8601, or Unix seconds or milliseconds."""
        if type(time) in (int, float) and 0 < time < 1e14:
            time = time / 1000 if time > 1e11 else time
        elif (time := unix_time(time) if isinstance(time, str) else None) is None:
            return
        self.first_time, self.last_time = min(self.first_time or time, time), max(self.last_time or time, time)

    def reply(self, model: str, text: str = "", reasoning: str = "", key: str = "") -> Step:
        """Begin a step for a reply of the model."""
        step = self.step(text, reasoning)
        self.step_times[step.index] = self.last_time or 0
        if key:
            self.keys[step.index] = key
        if model:
            self.models[model] += 1
        return step

    def call(self, tool: str | None, arguments: Any, id: str | None) -> Call:
        self._call_ids.add(id or "")
        return super().call(tool, arguments, id)

    def has_call(self, id: str) -> bool:
        return bool(id) and id in self._call_ids

    def result(self, id: str, text: str, failed: bool | None) -> Call | None:
        """Answer a call. A log may repeat a result, or begin after its call."""
        try:
            return self.answer(id or None, text, failed)
        except InputError:
            self._unmatched += not self.has_call(id)
            return None

    @property
    def prompt(self) -> str:
        """The first thing that the user said, or that a sub-agent was asked."""
        return next((each.text for each in self.events if isinstance(each, Message) and each.role == "user"), "")

    def family(self) -> Iterator["Session"]:
        """This session and its sub-agents' at any depth."""
        waiting = [self]
        while waiting:
            yield (session := waiting.pop())
            waiting += reversed(session.children)

    def imported(self, format: str, file: str) -> "SessionLog":
        """The session as one attempt, or as none if the agent never replied."""
        family = list(self.family())
        notes = [note for each in family for note in each.notes + each.notes_on_skipped()]
        model = next((name for each in family for name, _ in each.models.most_common(1)), None)
        events = _Timeline(family).events()
        if not any(isinstance(event, Step) for event in events):
            skipped = [f"{file}: {note}" for note in self.notes_on_skipped()]
            return SessionLog(format, format, model, [], notes=skipped, session=self)
        known = [step.usage for each in family for step in each.steps if step.usage]
        if self.total is None and known and (missing := sum(len(each.steps) for each in family) - len(known)):
            notes.append(f"Some replies ({missing:,}) have no token count of their own, so the totals may be too low.")
        known += [usage for each in family for _, usage in each.overhead]
        if unmatched := sum(each._unmatched for each in family):
            notes.append(f"Results whose calls are not in the log ({unmatched:,}) are left out.")
        if absent := {id for each in family for id in each.launches} - {each.id for each in family}:
            notes.append(
                f"The logs of some sub-agents ({len(absent):,}) were not found, so their steps are left out"
                f"{'' if self.total else ', and their tokens too'}. Import the folder that holds them all."
            )
        if self.parent:
            notes.append("It is a sub-agent's log. Its session was not imported, so it is an attempt of its own.")
        usage = self.total or (total_usage(known) if known else Usage())
        trace = Trace(self.id, 0, events, usage=usage, recorded=self.recorded, started_at=self.first_time)
        if self.first_time and self.last_time:
            trace.seconds = self.last_time - self.first_time or None
        place = file if self.id[:8] in file else f"{file} ({shorten(self.id, 40)})"  # many agents use one file name
        return SessionLog(format, format, model, [trace], notes=[f"{place}: {note}" for note in notes], session=self)

    def standalone(self, format: str, file: str, trial: int = 0) -> Imported:
        """The session of a file that holds all of it. A crash before the first reply is an errored attempt."""
        log = self.imported(format, file)
        if not log.traces and self.recorded.termination:
            ending, error = crash_ending(self.recorded.termination)
            log.traces = [Trace(self.id, 0, self.events, ending, error, recorded=self.recorded)]
        elif not log.traces:
            log.notes += [f"{file}: A conversation in which the agent never replied is left out."]
        for trace in log.traces:
            trace.trial = trial
        return Imported(format, format, log.agent, log.traces, notes=log.notes)


@dataclass
class SessionLog(Imported):
    """A log's attempt, and the session that it was made from, which other files may add to."""

    session: Session | None = None


class _Timeline:
    """Puts each sub-agent's steps after the step that started it, and numbers the steps and turns."""

    def __init__(self, family: list[Session]) -> None:
        self._root, *children = family
        launches = {id: call for each in family for id, call in each.launches.items()}
        asked: dict[str, list[str]] = {}  # by the text of an argument, the calls that may have started a sub-agent
        for call in (call for each in family for step in each.steps for call in step.calls) if children else ():
            for value in call.arguments.values():
                if isinstance(value, str) and value and call.id:
                    asked.setdefault(value.strip(), []).append(call.id)
        self._started: dict[str, list[Session]] = {}
        self._left = dict.fromkeys(sorted(children, key=lambda each: each.first_time or 0))
        named = set(launches.values())
        for child in self._left:
            free = (id for id in asked.get(child.prompt.strip(), ()) if id not in named and id not in self._started)
            if call_id := launches.get(child.id) or next(free, None):
                self._started.setdefault(call_id, []).append(child)

    def events(self) -> list[Event]:
        events: list[Event] = []
        linked = {child for children in self._started.values() for child in children}
        unlinked = [child for child in reversed(self._left) if child not in linked]
        for event in self._root.events:
            time = self._root.step_times.get(event.index, 0) if isinstance(event, Step) else 0
            while unlinked and (unlinked[-1].first_time or 0) < time:
                events += self._sub_agent(unlinked.pop(), None, 1)
            events.append(replace(event))
            events += self._below(event, 1)
        for child in list(self._left):
            events += self._sub_agent(child, None, 1)
        turn = answered = index = 0
        for event in events:
            if isinstance(event, Message):
                turn += event.role == "user" and answered == turn
            else:
                answered, index = turn, index + 1
                event.index = index
            event.turn = turn
        return events

    def _below(self, event: Event, depth: int) -> Iterator[Step]:
        for call in event.calls if depth <= _MAX_DEPTH else ():
            for child in self._started.get(call.id, ()):
                yield from self._sub_agent(child, call, depth)

    def _sub_agent(self, child: Session, call: Call | None, depth: int) -> Iterator[Step]:
        if child not in self._left:
            return
        del self._left[child]
        if call is None and not any(step.calls for step in child.steps):
            return  # the harness's own request, such as a warm-up: only its tokens count
        name = call and call.arguments.get("subagent_type")
        for step in child.steps:
            # Its words go to its caller. A step's text is what the user was told.
            thoughts = joined(step.reasoning, step.text) or None
            agent = name if isinstance(name, str) else child.name
            yield replace(step, text="", reasoning=thoughts, agent=agent, started_by=call.id if call else None)
            yield from self._below(step, depth + 1)


def joined(*texts: str | None) -> str:
    """The texts that are not empty, a line apart."""
    return "\n".join(filter(None, texts))


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in a JSON list."""
    return [each for each in listed(value) if isinstance(each, dict)]


def count(value: Any) -> int:
    """A token count, or 0 if the value is none."""
    return int(amount(value) or 0)


def tokens(prompt: Any, completion: Any, read: Any = 0, written: Any = 0, reasoning: Any = 0) -> Usage | None:
    """Usage from counts in which the prompt includes the cached tokens, and the completion the reasoning."""
    usage = counted(prompt, completion, read=read, written=written, thought=reasoning)
    return usage if usage and usage.tokens else None


def dollars(value: Any) -> float | None:
    """A recorded cost. Agents write 0 where they do not know the price."""
    return amount(value) or None


def with_cost(usage: Usage | None, model: str, cost: Any = None, tier: str | None = None) -> Usage | None:
    """One request's usage with its recorded cost, or else its list price."""
    return usage and priced(replace(usage, cost=dollars(cost)), model, tier)


def total_with_cost(usage: Usage, model: str, requests: int) -> Usage:
    """Several requests' usage at list price. Rates depend on the size of a request, and only the mean is known."""
    listing = listing_of(model)
    rates = listing.rates((usage.prompt_tokens or 0) // (requests or 1)) if listing else None
    return replace(usage, cost=rates.cost(usage) if rates else None)


def by_session(records: list[Any], ids: Iterable[str]) -> list[list[Any]]:
    """The records of each session in a file. A record whose id is empty goes with the one before it."""
    current: list[Any] = []
    sessions: dict[str, list[Any]] = {}
    for record, id in zip(records, ids, strict=True):
        if id:
            current = sessions.setdefault(id, [] if sessions else current)
        current.append(record)
    return list(sessions.values()) or [current]


def is_failure(exit_code: Any) -> bool:
    """Whether a command's exit code, as a number or as text, is known and not 0."""
    digits = str(exit_code).removeprefix("-").removesuffix(".0")
    return digits.isdecimal() and bool(digits.strip("0"))
