"""Putting redacted secrets back into stored attempts, in memory, so that they can be graded and replayed."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec

from .._util.json_text import encode
from .._util.secrets import MARKER, Restored, remember, restore_json, scrub_json
from ..environments.state import State
from ..errors import InputError
from ..grading.answer_key import AnswerKey, run_calls
from ..grading.attempt import grade_without_blocking
from ..grading.judge.outcome_labels import remove_outcome_labels
from ..store.differences import task_differences
from ..store.ownership import Ownership
from ..store.run import Run, decode, read_state, rows
from ..store.schema import TaskRecord
from ..suite.suite import Suite, suite_for
from ..trace import Attempt, Call, Grade, Trace

UNAVAILABLE = "has changed, is not set now, or is not read for a run that was made elsewhere"

_KEPT = "Some attempts keep their earlier outcome, since it rests on a secret that has changed or is not set."
_HAS_MARKERS = " OR ".join(
    f"EXISTS (SELECT 1 FROM {table} WHERE instr({column}, '[redacted:'))"
    for table, column in (("tasks", "record"), ("meta", "value"), ("traces", "trace"))
)


class Restorer:
    """Restores one run's secrets. If a secret has changed or is not set, the stored outcome is kept."""

    def __init__(self, run: Run, suite: Suite) -> None:
        remember(suite.environment.secrets)
        self._run, self._suite = run, suite
        self.is_needed = bool(next(rows(run, f"SELECT {_HAS_MARKERS}"))[0])
        # Anyone can write a marker, so those of another's run, or of an imported file, name no variable.
        self._trusted = self.is_needed and (owner := Ownership(run)).is_own and not owner.info.imported
        self._state = Restored("")
        self._tasks: dict[str, Restored] = {}  # those whose own secrets have changed
        self._edited: set[str] = set()
        self._unset: frozenset[str] = frozenset()
        self._kept = 0

    def base(self, present: State | None) -> State:
        """The state that the tasks start from: `present`, or the stored one if that is None."""
        if self.is_needed:
            for (text,) in rows(self._run, "SELECT value FROM meta WHERE key = 'state'"):
                self._state = self._restore(text, present.get if present else dict)
                present = present or State.of(decode(self._run, self._state.text, object))
        return present or read_state(self._run)

    def task(self, stored: TaskRecord, now: TaskRecord | None = None) -> TaskRecord:
        """The task record to use: `now`, unless it may differ from the stored one only in a secret."""
        if not self.is_needed:
            return now or stored
        restored = self._restore(encode(stored).decode(), lambda: msgspec.to_builtins(now))
        if now and restored.changed:
            self._tasks[stored.id] = restored
        if now and any(task_differences([stored], [now])):
            missing = restored.missing | (self._state.missing if stored.parts["state"] != now.parts["state"] else set())
            if unset := {found[0] for found in MARKER.finditer("".join(missing)) if found[1]}:
                self._unset |= unset
            elif not restored.changed or encode(decode(self._run, restored.text, TaskRecord).spec) != encode(now.spec):
                self._edited.add(stored.id)
        if now and (stored.id in self._edited or not restored.changed):
            former = {*stored.former_secrets, *(marker[len("[redacted:") : -1] for marker in restored.changed)}
            return msgspec.structs.replace(now, former_secrets=sorted(former))
        return stored if now else decode(self._run, restored.text, TaskRecord)

    async def regraded(self, stored: Trace, grade_of: Callable[[Trace], Awaitable[Grade]]) -> tuple[Trace, Grade]:
        """The restored trace, and its grade before any judge's review."""
        if not self.is_needed:
            return stored, await grade_of(stored)
        trace, restored = self._trace(stored)
        grade = await grade_of(trace)
        sources = (restored, self._state, self._tasks.get(trace.task, Restored("")))
        if not any(each.changed for each in sources):
            return trace, grade
        slot = trace.task, trace.trial
        found = list(rows(self._run, "SELECT grade FROM grades WHERE task = ? AND trial = ?", *slot))
        old = decode(self._run, found[0][0], Grade) if found else None
        if old:
            remove_outcome_labels(old)
        if old is None or (old.status == "errored" and not old.judgements):
            if missing := frozenset().union(*(each.missing for each in sources)):
                grade = old or Grade("errored", error=f"it cannot be graded without {_names(missing)}")
            return trace, grade
        checks = [check for check in old.checks if check.kind != "rubric"]
        has_failed = not all(check.passed for check in checks)
        if (is_edited := trace.task in self._edited) and has_failed == (grade.status == "failed"):
            return trace, grade
        if is_edited and not (
            any(each.missing for each in sources) and _may_rest_on_secret(old if has_failed else grade)
        ):
            return trace, grade
        self._kept += has_failed != (grade.status == "failed")
        kept = msgspec.structs.replace(old, status="failed" if has_failed else "passed", checks=checks, error=None)
        kept.unchecked, kept.judgements = grade.unchecked, []
        kept.settle()
        return trace, kept

    def grader(self, keys: Mapping[str, AnswerKey]) -> Callable[[Trace], Awaitable[tuple[Trace, Grade]]]:
        """`regraded` for the traces of a live run with these answer keys."""
        return partial(self.regraded, grade_of=lambda trace: grade_without_blocking(trace, keys[trace.task]))

    def updated_notes(self, notes: list[str]) -> list[str]:
        """A run's notes after it has been graded again."""
        return [note for note in notes if note != _KEPT] + [_KEPT] * bool(self._kept)

    async def restore(self, attempt: Attempt, key: AnswerKey | None, timeout: float | None) -> str:
        """Restore an attempt in place, and name the secrets still missing. A token from a tool is found by replay."""
        if not self.is_needed:
            return ""
        trace, restored = self._trace(attempt.trace)
        if restored.missing and key and (suite := suite_for(self._suite, key.task)).environment.replayable:
            made = [call for event in trace.events for call in event.calls if call.reached_the_tool]
            calls = [Call(call.tool, call.arguments, call.id, call.actor) for call in made]
            await run_calls(suite, key.task, key.start, calls, timeout)
            scrub_json(encode(calls).decode())
            trace, restored = self._trace(attempt.trace)
        grade = restore_json(encode(attempt.grade).decode(), trusted=self._trusted, genuine=self._genuine)
        attempt.trace, attempt.grade = trace, decode(self._run, grade.text, Grade)
        return _names(restored.missing)

    def require_secrets_of_tasks(self) -> None:
        """Raises if a task is not as it was, and an unset variable would explain that."""
        if self._unset:
            raise InputError(f"the tasks of {self._run.path} were made with {_names(self._unset)}, which {UNAVAILABLE}")

    @cached_property
    def _genuine(self) -> set[str]:
        """The markers in the suite's own records. In a trace, the agent may have written one to be handed a secret."""
        query = "SELECT record FROM tasks UNION ALL SELECT value FROM meta WHERE key = 'state'"
        former = rows(self._run, "SELECT value FROM tasks, json_each(record, '$.former_secrets')")
        markers = {found[0] for (text,) in rows(self._run, query) for found in MARKER.finditer(text)}
        return markers | {f"[redacted:{secret}]" for (secret,) in former}

    def _trace(self, stored: Trace) -> tuple[Trace, Restored]:
        restored = restore_json(encode(stored).decode(), trusted=self._trusted, genuine=self._genuine)
        return decode(self._run, restored.text, Trace), restored

    def _restore(self, text: str, present: Callable[[], Any]) -> Restored:
        def nearby() -> Iterator[str]:
            yield from _in_place_of_markers(msgspec.json.decode(text), present())

        return restore_json(text, trusted=self._trusted, nearby=nearby())


def _in_place_of_markers(stored: Any, present: Any) -> Iterator[str]:
    """The values that the suite now has where the stored record has a redaction marker."""
    if isinstance(stored, dict) and isinstance(present, dict):
        yield from _in_place_of_markers(list(stored), list(present))
        for name in stored.keys() & present.keys():
            yield from _in_place_of_markers(stored[name], present[name])
    elif isinstance(stored, list) and isinstance(present, list):
        for pair in zip(stored, present, strict=False):
            yield from _in_place_of_markers(*pair)
    elif isinstance(stored, str) and isinstance(present, str) and MARKER.search(stored):
        texts = MARKER.split(stored)
        yield present.removeprefix(texts[0]).removesuffix(texts[-1])


def _may_rest_on_secret(grade: Grade) -> bool:
    failed = [check for check in grade.checks if not check.passed]
    return any(check.kind == "python" for check in failed) or b"[redacted:" in encode(failed)


def _names(markers: frozenset[str]) -> str:
    names = {(found[1] or "").partition(".")[0] for found in MARKER.finditer("".join(markers))}
    return " and ".join(sorted(name or "a redacted secret" for name in names))
