"""Finishes drafts: redacts them, replays their calls to find the expected state, and merges duplicates."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from .._util.values import scalars
from ..environments.state import State
from ..grading.answer_key import AnswerKey, answer_keys, looks_like_error
from ..suite.calls import ReferenceCall
from ..suite.loading import LoadedEnvironment
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import Call
from .drafts import Draft, LeftOut, make_ids_unique, merge_duplicates
from .expectations import Expectations
from .redaction import Redactor, SensitiveIndex

_SOUNDS_LIKE_ERROR = re.compile(r"error|not found|no such|invalid|fail|cannot|denied", re.IGNORECASE)
_TEXTS = ("turns", "origin", "policy", "state", "says", "rubric", "tags", "notes", "duplicates")


async def finish_drafts(
    drafts: Sequence[Draft],
    loaded: LoadedEnvironment | None,
    redactor: Redactor,
    left_out: Counter[str],
    timeout: float | None,
) -> list[Draft]:
    """Redact the drafts, replay them if there is an environment, merge duplicates and make the ids unique."""
    for draft in drafts:
        redactor.finder.learn(_contents(draft))
    replayer = None
    if loaded:
        base = await loaded.environment.start_state(None)
        redactor.finder.learn(base.get())
        replayer = _DraftReplayer(loaded, base, redactor, timeout)
    done: list[Draft] = []
    for group in _alternatives(drafts):
        for at, draft in enumerate(group):
            try:
                done.append(await replayer.completed(draft) if replayer else _redacted(draft, redactor))
            except LeftOut as reason:
                left_out[str(reason)] += 1
            else:
                done[-1].duplicates += [redactor.replace(other.origin) for other in group[at + 1 :]]
                break
    done = merge_duplicates(done)
    make_ids_unique(done)
    return done


def _alternatives(drafts: Sequence[Draft]) -> list[list[Draft]]:
    """Group the passed trials of each task, which are duplicates. The one with the fewest errors and calls is first."""
    groups: dict[str | int, list[Draft]] = {}
    for number, draft in enumerate(drafts):
        groups.setdefault(draft.id if draft.passed else number, []).append(draft)
    return [sorted(group, key=_detours) for group in groups.values()]


def _detours(draft: Draft) -> tuple[int, int]:
    calls = draft.calls or []
    return sum(bool(call.error) for call in calls), len(calls)


def _contents(draft: Draft) -> list[Any]:
    """Every part of a draft that came from its source, and so may be sensitive."""
    arguments = [call.arguments for call in draft.calls or ()]
    return [{"id": draft.id}, arguments, *(getattr(draft, name) for name in _TEXTS)]


def _redacted(draft: Draft, redactor: Redactor) -> Draft:
    """A copy of the draft with its sensitive values replaced."""
    texts = {name: redactor.replace(getattr(draft, name)) for name in _TEXTS}
    calls = [msgspec.structs.replace(call, arguments=redactor.replace(call.arguments)) for call in draft.calls or ()]
    return replace(draft, id=redactor.replace(draft.id, "id"), calls=None if draft.calls is None else calls, **texts)


class _DraftReplayer:
    """Replays a draft's calls in an environment, to find the state that its task should expect."""

    def __init__(self, loaded: LoadedEnvironment, base: State, redactor: Redactor, timeout: float | None) -> None:
        self._loaded, self._redactor, self._timeout = loaded, redactor, timeout
        self._places = SensitiveIndex(base, redactor)

    async def completed(self, original: Draft) -> Draft:
        """The draft with placeholders, the state overrides that those need, and its expectations. Raises LeftOut."""
        if original.calls:
            asides = original.generic - self._loaded.environment.tools.keys()
            original = replace(original, calls=[call for call in original.calls if call.tool not in asides])
        values = self._redactor.values_in(_contents(original))
        draft = _redacted(original, self._redactor)
        for name in ("ignore", "unordered"):
            inherited = self._loaded.settings.get(name, ())
            setattr(draft, name, [self._redactor.pointer(at) for at in getattr(draft, name) if at not in inherited])
        if original.calls is None:
            draft.state = self._places.overrides(values)
            return draft
        for call in original.calls:
            if call.tool not in self._loaded.environment.tools:
                raise LeftOut(f"the environment has no tool {call.tool}")
        key = await self._key(original)
        if not self._loaded.environment.replayable:
            return self._from_record(draft, original.calls, key, values)
        as_recorded = _ran(key)
        _require_same_answers(original.calls, as_recorded)
        # A tool may copy a value from the state that no message or argument holds.
        values |= self._redactor.values_in(_written(as_recorded))
        draft.state = self._places.overrides(values) | draft.state
        key, again = await self._key(draft), await self._key(draft)
        draft.calls = _ran(key)
        for old, new in zip(as_recorded, draft.calls, strict=True):
            if bool(old.changes) != bool(new.changes) or (new.error and not old.error):
                raise LeftOut(f"{old.tool} answers otherwise once sensitive values are replaced")
        assert key.goal is not None and again.goal is not None
        found = self._expectations(draft.calls, key, key.goal, again.goal)
        draft.expect, draft.ignore = found.expect, draft.ignore + found.ignore
        return draft

    def _from_record(self, draft: Draft, calls: Sequence[Call], key: AnswerKey, values: set[str]) -> Draft:
        """Take the goal from the changes that a live run recorded, for an environment that cannot be replayed."""
        try:
            goal = key.start.apply(change for call in calls for change in call.changes or ())
        except LookupError:
            raise LeftOut("its recorded changes do not fit the environment's state") from None
        expect = self._expectations(calls, key, goal, goal).expect
        if calls and not expect:
            raise LeftOut("the environment is not replayable, and no change was recorded")
        draft.state = self._places.overrides(values | self._redactor.values_in(_written(calls))) | draft.state
        draft.expect = self._redactor.replace(expect)
        return draft

    async def _key(self, draft: Draft) -> AnswerKey:
        environment = self._loaded.environment
        reference = [ReferenceCall(call.tool, call.arguments, actor=call.actor) for call in draft.calls or ()]
        task = Task(draft.id, draft.turns[0], reference=reference, ignore=draft.ignore, unordered=draft.unordered)
        try:
            start = await environment.start_state(draft.state or None)
        except ValueError:
            raise LeftOut("its start state does not fit the environment") from None
        suite = Suite("draft", environment, [task], **self._loaded.settings)
        return (await answer_keys(suite, [task], self._timeout, strict=False, starts={task.id: start}))[task.id]

    def _expectations(self, calls: Sequence[Call], key: AnswerKey, goal: State, again: State) -> Expectations:
        given = {str(value) for call in calls for value in scalars(call.arguments)}
        free = [call.arguments.get(name) for call in calls for name in key.guide.tools[call.tool].free_text]
        was_replayed = key.goal is not None

        def is_loose(pointer: str, text: str) -> bool:
            # A sensitive value left after the replay comes from the tool's own code, which no override can change.
            is_real = was_replayed and bool(self._redactor.values_in(text, pointer.rpartition("/")[2]))
            return pointer in key.free_text or text in free or is_real

        return Expectations(key.start, goal, again, key.guide.comparison, given, is_loose)


def _ran(key: AnswerKey) -> list[Call]:
    calls = [expected.ran for expected in key.guide.reference or () if expected.ran]
    for call in calls:
        call.error = call.error or ("tool_error" if looks_like_error(call.result or "") else None)
        call.result = None
    return calls


def _written(calls: Sequence[Call]) -> list[Any]:
    return [
        {change.path.rpartition("/")[2]: change.after, "path": change.path.split("/")}
        for call in calls
        for change in call.changes or ()
    ]


def _require_same_answers(recorded: Sequence[Call], replayed: Sequence[Call]) -> None:
    for old, new in zip(recorded, replayed, strict=True):
        # Many formats do not mark errors, so the reply's text is checked too.
        if new.error and not (old.error or _SOUNDS_LIKE_ERROR.search(old.result or "")):
            raise LeftOut(f"{old.tool} was answered, but meets an error on replay")
        if old.error and new.changes and not old.changes:
            raise LeftOut(f"{old.tool} met an error, but changes the state on replay")
