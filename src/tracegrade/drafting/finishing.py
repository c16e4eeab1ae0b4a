"""Finishes drafts: puts stand-ins in place of personal data, in the state too, and finds the outcomes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from .._util.json_text import parse_json
from .._util.values import digest, scalars
from ..environments.state import State
from ..suite.loading import LoadedEnvironment
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import Call, Trace
from .drafts import Draft, LeftOut, merge_duplicates, plain_turns
from .outcomes import OutcomeFinder, Replay, calls_of, detours, reference_call, replies_of
from .redaction import Redactor, SensitiveIndex

_TEXTS = ("turns", "origin", "policy", "context", "state", "resolution", "needs")
_TEXTS_LISTS = ("says", "rubric", "tags", "notes", "duplicates")


def task_of(draft: Draft) -> Task:
    """The draft's request as a task that can be run, and is not scored."""
    given = {name: getattr(draft, name) for name in ("context", "ignore", "unordered")}
    return Task(draft.id, draft.turns[0], replies=draft.turns[1:], state=draft.state or None, needs="a goal", **given)


class Finisher:
    """Finishes the drafts of one source. `left_out` counts those that cannot become tasks, by reason."""

    def __init__(self, loaded: LoadedEnvironment | None, redactor: Redactor, left_out: Counter[str]) -> None:
        self._loaded, self._redactor, self._left_out = loaded, redactor, left_out
        self._places: SensitiveIndex | None = None
        self.free_text: list[str] = []

    async def learn(self, drafts: Sequence[Draft]) -> None:
        """Find the personal data in the drafts and in the state. Call it first."""
        for draft in drafts:
            self._redactor.finder.learn(_contents(draft))
        base = await self._loaded.environment.start_state(None) if self._loaded else State.of({})
        self._redactor.finder.learn(base.get())
        self._places = SensitiveIndex(base, self._redactor)

    def new_among(self, drafts: Sequence[Draft], existing: Sequence[Mapping[str, Any]]) -> list[Draft]:
        """Those whose request no existing task makes.

        Stand-ins are numbered afresh each time, so a customer is known by the places in the state that hold them.
        """
        assert self._places
        mask, known = self._redactor.masked, dict[str, list[Mapping[str, Any]]]()
        for task in existing:
            known.setdefault(digest(mask([plain_turns(task["turns"]), task["context"]])), []).append(task)

        def is_known(draft: Draft) -> bool:
            assert self._places
            request = [plain_turns(draft.turns), draft.context]
            tasks = known.get(digest(mask(request)), [])
            values = self._redactor.values_in([draft.turns, draft.context]) if tasks else set()
            own, stand_ins = mask(draft.state), mask(self._places.overrides(values))
            for task in tasks:
                is_verbatim, state = [plain_turns(task["turns"]), task["context"]] == request, mask(task["state"])
                if all(state.get(key) == value for key, value in (own if is_verbatim else stand_ins | own).items()):
                    return True
            return False

        return [draft for draft in drafts if not is_known(draft)] if existing else list(drafts)

    async def finish(self, drafts: Sequence[Draft], free_text: set[tuple[str, str]]) -> list[Draft]:
        """One draft for each request, with stand-ins and outcomes. `free_text` is what earlier drafts found."""
        alternatives: dict[str | int, list[Draft]] = {}  # the passed trials of a task, though its user's words differ
        for number, draft in enumerate(merge_duplicates(drafts)):
            alternatives.setdefault(draft.id if draft.passed else number, []).append(draft)
        groups = [
            sorted(group, key=lambda draft: min(map(detours, draft.traces), default=(0, 0)))
            for group in alternatives.values()
        ]
        recorded = [group[0] for group in groups if group[0].traces]
        finder = OutcomeFinder(self._suite(recorded), self._redactor)
        await finder.learn([[trace for draft in group for trace in draft.traces] for group in groups], free_text)
        used = {(call.tool, name) for each in recorded for call in each.traces[0].calls for name in call.arguments}
        self.free_text = sorted(map(".".join, finder.free & used))
        done: list[Draft] = []
        for group in groups:
            for at, draft in enumerate(group):
                try:
                    done.append(await self._finished(draft, finder))
                except LeftOut as reason:
                    self._left_out[str(reason)] += 1 + len(draft.duplicates)
                else:
                    others = [each for other in group[at + 1 :] for each in (other.origin, *other.duplicates)]
                    done[-1].duplicates += self._redactor.replace(others)
                    break
        return done

    def _suite(self, drafts: Sequence[Draft]) -> Suite | None:
        """The drafts as they were recorded, which show an app's survey its tools."""
        if not (self._loaded and drafts):
            return None
        tasks = [task_of(replace(draft, id=f"{draft.id} ({number})")) for number, draft in enumerate(drafts, 1)]
        for task, draft in zip(tasks, drafts, strict=True):
            task.reference = tuple(map(reference_call, calls_of(draft.traces[0], is_app=True)))
        return Suite("draft", self._loaded.environment, tasks, **self._loaded.settings)

    async def _finished(self, original: Draft, finder: OutcomeFinder) -> Draft:
        assert self._places
        redactor, traces = self._redactor, original.traces
        if original.passed:  # they reached one goal
            traces = [min(traces, key=detours)]
        values, real_task = redactor.values_in(_contents(original)), task_of(original)
        real: dict[int, Replay] = {}
        problem = None
        for at, trace in enumerate(traces):
            try:
                real[at] = await finder.replay(real_task, trace)
            except LeftOut as reason:
                problem = reason
            else:
                # A tool may copy a value from the state that no message or argument holds.
                values |= redactor.values_in(_written(real[at].calls))
        if problem and not real:
            raise problem
        texts = {name: redactor.replace(getattr(original, name)) for name in (*_TEXTS, *_TEXTS_LISTS)}
        draft = replace(original, id=redactor.replace(original.id, "id"), traces=[], **texts)
        draft.state = self._places.overrides(values) | draft.state
        for name in ("ignore", "unordered"):
            inherited = self._loaded.settings.get(name, ()) if self._loaded else ()
            setattr(draft, name, [redactor.pointer(at) for at in getattr(draft, name) if at not in inherited])
        if not real:
            return draft
        if len(real) < len(traces):
            draft.notes.append(f"{len(traces) - len(real)} of {len(traces)} attempts are left out: {problem}.")
        task, kept = task_of(draft) if values else real_task, []
        for at, before in real.items():
            kept.append(self._with_stand_ins(traces[at]) if values else traces[at])
            try:
                is_same = _shape(before) == _shape(await finder.replay(task, kept[-1]))
            except LeftOut:
                is_same = False
            if not is_same:
                raise LeftOut("its tools answer otherwise once personal data is replaced (see --keep-personal-data)")
        draft.outcomes = redactor.replace(await finder.outcomes(task, kept))
        if original.passed:
            draft.outcomes[0]["trials"] = len(original.traces)
        return draft

    def _with_stand_ins(self, trace: Trace) -> Trace:
        redactor, changed = self._redactor, msgspec.structs.replace

        def call(old: Call) -> Call:
            changes = old.changes and [
                changed(each, path=redactor.pointer(each.path), after=redactor.replace(each.after, _field(each.path)))
                for each in old.changes
            ]
            return changed(
                old, arguments=redactor.replace(old.arguments), result=redactor.replace(old.result), changes=changes
            )

        events = [
            changed(event, text=redactor.replace(event.text), calls=list(map(call, event.calls)))
            for event in trace.events
        ]
        return changed(trace, events=events)


def _contents(draft: Draft) -> list[Any]:
    """Every part of a draft that came from its source and may reach the file."""
    attempts = [
        [replies_of(trace), [[call.arguments, call.result if call.error else None] for call in trace.calls]]
        for trace in draft.traces
    ]
    return [{"id": draft.id}, attempts, *(getattr(draft, name) for name in (*_TEXTS, *_TEXTS_LISTS))]


def _field(pointer: str) -> str:
    return pointer.rpartition("/")[2]


def _written(calls: Sequence[Call]) -> list[Any]:
    changes = (change for call in calls for change in call.changes or ())
    return [{_field(change.path): change.after, "path": change.path.split("/")} for change in changes]


def _shape(replay: Replay) -> list[Any]:
    """What a stand-in must not alter: whether each call fails or writes, and how many values it finds."""

    def found(call: Call) -> int:
        try:
            return len(list(scalars(parse_json(call.result or ""))))
        except ValueError:
            return 1

    return [replay.was_run, *((bool(call.error), bool(call.changes), found(call)) for call in replay.calls)]
