"""A verdict and a reason for each call, with no model. The rules are in docs/reference/verdicts.md."""

import re
from bisect import bisect_left
from collections.abc import Sequence

import msgspec

from .._util.values import MISSING, brief, first_difference, scalars, shorten
from ..suite.matchers import in_words, spec_of
from ..trace import (
    PASSING,
    Call,
    CallGrade,
    Change,
    CheckResult,
    Step,
    ToolKind,
    Trace,
    Verdict,
    VerdictSource,
    Violation,
)
from .answer_key import GradingConfig
from .evidence import Evidence
from .lazy import lazy
from .matching import NO_INFO, call_key, differing_arguments, match_calls, pair_near_misses
from .solutions import Expected, indexed
from .writes import UndoIndex, WriteEffects, paths_of, touch

_MATCHES = "matches the reference"
_NOT_FOUND = re.compile(
    r"Error: (\w*(Key|Index|Lookup|Value|NotFound|DoesNotExist|NoResult|NoSuch|Unknown|StopIteration)"
    r"|.*('NoneType'|StopIteration|not found|no such|unknown))",
    re.IGNORECASE,
)


def _grade(verdict: Verdict, reason: str, source: VerdictSource = "rule") -> CallGrade:
    right_arguments = True if verdict in PASSING else False if verdict == "wrong_arguments" else None
    return CallGrade(verdict, reason, source, right_arguments)


def _error_of(call: Call) -> str:
    return shorten((call.result or "no reply").removeprefix("Error: ").removeprefix("Invalid arguments: "), 200)


class CallGrader:
    """Grades the agent's calls in one trace. A `position` counts those calls; an `index` counts the reference's."""

    def __init__(
        self, trace: Trace, grading: GradingConfig, checks: Sequence[CheckResult], state_passed: bool | None
    ) -> None:
        self.grading, self.state_passed = grading, state_passed
        self._trace, self._checks = trace, checks
        self.calls: list[Call] = []
        self.step_of: list[int] = []
        self.versions: list[tuple[int, int]] = []  # of the state, before and after each call
        version = 0
        for event in trace.events:
            for call in event.calls:
                before = version
                if call.changes or (call.changes is None and self._changed_state(call)):
                    version += 1
                if isinstance(event, Step):
                    # A write whose reply was lost went through, whatever the agent was told.
                    self.calls.append(
                        msgspec.structs.replace(call, error=None) if call.injected == "lost_reply" else call
                    )
                    self.step_of.append(event.index)
                    self.versions.append((before, version))
        self.reference = indexed(grading.reference).of_agent
        self.matched = match_calls(self.calls, self.reference, grading) if self.reference else {}
        self.grades: list[CallGrade] = []
        self.violations: list[Violation] | None = None  # set by `grade_all`
        self._wrong_writes = UndoIndex()
        self._achieved: dict[int, bool] = {}

    @lazy
    def written(self) -> set[str]:
        tools: set[str] = set()
        for call in self.calls:
            if call.changes and call.tool not in tools and self._wrote(call.tool, call.changes):
                tools.add(call.tool)
        return tools

    @lazy
    def answered(self) -> set[str]:
        return {call.tool for call in self.calls if call.changes == [] and not call.error}

    @lazy
    def evidence(self) -> Evidence:
        return Evidence(self._trace)

    @lazy
    def effects(self) -> WriteEffects:
        return WriteEffects(self.calls, self._checks, self.grading.comparison)

    def grade_all(self) -> list[CallGrade]:
        """A grade for each call, in order."""
        grades, matched, failed = self.grades, self.matched, []
        broken: dict[int, Violation] = {}
        if self.grading.rules:
            self.violations = self.grading.violations(self._trace)
            for each in sorted(self.violations or (), key=lambda each: each.crashed):
                broken.setdefault(each.position, each)
        for position, call in enumerate(self.calls):
            if call.error:
                failed.append(position)
            elif position in matched and position not in broken:
                grades.append(CallGrade("useful", _MATCHES, "reference", True))
                continue
            if call.error == "unknown_tool":
                grade = _grade("wrong_tool", f"there is no tool named {shorten(call.tool, 60)}")
            elif call.error == "invalid_arguments":
                grade = _grade("wrong_arguments", _error_of(call))
            else:
                grade = self._grade_ignoring_rules(position, call)
                if position in broken and broken[position].crashed:
                    if grade.verdict in (*PASSING, "ungraded"):
                        grade = CallGrade("ungraded", broken[position].reason)
                elif position in broken:
                    right = call.error is None if grade.right_arguments is None else grade.right_arguments
                    besides = "" if grade.verdict in (*PASSING, "ungraded") else f"; besides, {grade.reason}"
                    grade = CallGrade("policy", f"breaks {broken[position].reason}{besides}", "rule", right)
            grades.append(grade)
            if grade.verdict not in PASSING:
                self._wrong_writes.add(position, call)
        for position in failed:
            # A fault is not the agent's doing, but it does not excuse a call that is wrong when it goes through.
            retry = self._retry_of(position, self.calls[position])
            if retry is not None and grades[retry].verdict not in PASSING:
                grades[position] = grades[retry]
        return grades

    def kind_of(self, call: Call) -> ToolKind | None:
        kind = self.grading.tools.get(call.tool, NO_INFO).kind
        if kind == "generic":  # such as a terminal: each call is what it did
            return "write" if self._wrote(call.tool, call.changes) else kind
        if call.tool in self.written:
            return "write"
        return kind or ("read" if call.tool in self.answered else None)

    @lazy
    def missing_writes(self) -> list[int]:
        """The reference's writes that no call matches."""
        made = set(self.matched.values())
        return [index for index, expected in enumerate(self.reference) if index not in made and self._writes(expected)]

    @lazy
    def failed_writes(self) -> list[int]:
        """The reference's writes whose matching call did not go through."""
        failed = [
            index
            for position, index in self.matched.items()
            if not self.calls[position].changes and self.calls[position].error
        ]
        return sorted(index for index in failed if self._writes(self.reference[index]))

    def is_achieved(self, index: int) -> bool:
        """Whether the effect of a reference write was achieved, by any calls."""
        paths = paths_of(self.reference[index].changes)
        if self.state_passed or not paths or self.effects.failure_at(paths):
            return bool(self.state_passed)
        if index not in self._achieved:
            self._achieved[index] = any(
                touch(paths, self.effects.net_changes(call)) for call in self.calls if call.changes
            )
        return self._achieved[index]

    @lazy
    def meant_as(self) -> dict[int, int]:
        """Maps each unmatched write to the missing reference write that it was probably meant to be."""
        wanted = [index for index in self.missing_writes if self.state_passed or not self.is_achieved(index)]
        if not wanted:
            return {}
        stray = [
            position
            for position, call in enumerate(self.calls)
            if position not in self.matched
            and call.error != "unknown_tool"
            and self.kind_of(call) in ("write", None)
            and not self._is_other_route(position, call)
            and self._repeated(position, call) is None
        ]
        pairs = pair_near_misses(self.calls, stray, self.reference, wanted, self.grading)
        done = {index for position, index in pairs.items() if self.calls[position].error is None}
        free = [index for index in wanted if index not in done and not self.reference[index].meets_error]
        for position in stray:
            call = self.calls[position]
            others = [index for index in free if self.reference[index].call.tool != call.tool]
            if position in pairs or not others or self.kind_of(call) != "write":
                continue
            # A write to a record that the reference also handles stands in for no write to another record.
            if any(self._shared_values(call, self.reference[index]) for index in self.matched.values()):
                others = [index for index in others if self._shared_values(call, self.reference[index])]
            if others:
                pairs[position] = max(others, key=lambda index: self._shared_values(call, self.reference[index]))
                if call.error is None:
                    free.remove(pairs[position])
        return pairs

    def _grade_ignoring_rules(self, position: int, call: Call) -> CallGrade:
        if position in self.matched:
            return self._matching(call, self.reference[self.matched[position]])
        kind = self.kind_of(call)
        if kind == "write" and self._is_other_route(position, call):
            return _grade("useful", "a write on another route to the goal", "reference" if self.reference else "rule")
        if self._retry_of(position, call) is not None:
            return _grade("valid", f"met a transient fault of the environment: {_error_of(call)}")
        if (earlier := self._repeated(position, call)) is not None:
            if self.calls[earlier].injected:
                lost = f"step {self.step_of[earlier]}, whose reply was lost"
                if call.changes:
                    return _grade("unneeded", f"does again what was done at {lost}")
                return _grade("recovered", f"safely repeats {lost}")
            wrote = self._wrote(call.tool, call.changes)
            again = ", and changes the state again" if wrote else " with nothing changed between"
            right = self.grades[earlier].right_arguments
            right = call.error is None if right is None else right
            return CallGrade("redundant", f"repeats step {self.step_of[earlier]}{again}", "rule", right)
        if self.grading.no_tool:
            return _grade("unneeded", "the task calls for no tool", "reference")
        if kind in ("write", None) and position in self.meant_as:
            return self._in_place_of(call, self.reference[self.meant_as[position]])
        return self._stray_write(position, call) if kind == "write" else self._lookup(position, call, kind)

    def _matching(self, call: Call, expected: Expected) -> CallGrade:
        reason = _MATCHES
        if call.error:
            reason += ", which meets an error too" if expected.meets_error else f", but failed: {_error_of(call)}"
        return _grade("useful", reason, "reference")

    def _in_place_of(self, call: Call, expected: Expected) -> CallGrade:
        if call.tool != expected.call.tool:
            return _grade("wrong_tool", f"a write in the place of {expected.call.tool}", "reference")
        reasons = []
        for name in differing_arguments(call, expected, self.grading):
            pair = call.arguments.get(name, MISSING), expected.call.arguments.get(name, MISSING)
            path, given, wanted = first_difference(*pair)
            place = "/".join((name, *path))
            reasons.append(f"{place} is {brief(given, 100)}, the reference has {in_words(wanted, 100)}")
        more = f"; and {len(reasons) - 3} more" if len(reasons) > 3 else ""
        return _grade("wrong_arguments", "; ".join(reasons[:3]) + more, "reference")

    def _stray_write(self, position: int, call: Call) -> CallGrade:
        if (earlier := self._wrong_writes.undone_by(call)) is not None:
            return _grade("recovered", f"undoes the write of step {self.step_of[earlier]}")
        if (later := self._corrected_by(position, call)) is not None:
            expected = self.reference[self.matched[later]]
            if differing_arguments(call, expected, self.grading):
                return self._in_place_of(call, expected)
            reason = f"made too early ({_error_of(call)}); it works at step {self.step_of[later]}"
            return _grade("unneeded", reason, "reference")
        if self.grading.reference is not None:
            failed = f" (it failed: {_error_of(call)})" if call.error else ""
            return _grade("unneeded", f"a write that nothing asked for{failed}", "reference")
        if failure := self.effects.failure_at(self.effects.net_changes(call)):
            if not self.grading.blames_writes:
                return _grade("ungraded", "a write in an attempt that failed, with no sign of whether it is the cause")
            return _grade(
                "unneeded" if failure.kind == "side_effect" else "wrong_arguments", failure.message.partition("\n")[0]
            )
        if call.error and (made_up := self._made_up(position, call)):
            return made_up
        if call.changes:
            return _grade("unneeded", "a write that nothing asked for, and that left nothing behind")
        return _grade("ungraded", "a write, with no reference to compare it with")

    def _lookup(self, position: int, call: Call, kind: ToolKind | None) -> CallGrade:
        # A tool may crash on a value that it does not know, as `orders[id]` does.
        is_not_found = call.error == "exception" and _NOT_FOUND.match(call.result or "")
        if is_not_found and kind != "generic" and (made_up := self._made_up(position, call)):
            return made_up
        if (call.injected or call.error in ("exception", "timeout")) and kind is not None:
            return _grade("valid", f"the tool itself failed: {_error_of(call)}")
        if call.error and kind != "generic" and (made_up := self._made_up(position, call)):
            return made_up
        if kind is None:
            return _grade("ungraded", "matches no reference call, and it is unknown whether this tool writes")
        if call.error:
            return _grade("valid", f"a fair try, which failed: {_error_of(call)}")
        if (step := self.evidence.first_use_of(call, self.step_of[position])) is not None:
            return _grade("useful", f"its result is used at step {step}")
        return _grade("valid", "a harmless look-up" if kind == "read" else "changes nothing that is checked")

    def _made_up(self, position: int, call: Call) -> CallGrade | None:
        free_text = self.grading.tools.get(call.tool, NO_INFO).free_text
        for name, argument in call.arguments.items():
            for value in () if name in free_text else scalars(argument):
                if self.evidence.source_of(value, self.step_of[position]) is None:
                    reason = f"{name} {brief(value, 60)} came from neither the user nor a tool: {_error_of(call)}"
                    return _grade("wrong_arguments", reason)
        return None

    def _is_other_route(self, position: int, call: Call) -> bool:
        if call.error or call.result is None or self.grading.no_tool:
            return False
        if call.changes is None:
            return bool(self.state_passed and self.missing_writes) and self._repeated(position, call) is None
        changed = self.effects.net_changes(call)
        if not changed or self.effects.failure_at(changed):
            return False
        if self.grading.reference is None:
            return True
        if not self.state_passed:
            achieved = [paths_of(self.reference[at].changes) for at in self.missing_writes if self.is_achieved(at)]
            return any(touch(paths, changed) for paths in achieved)
        # With every reference write made as well, a write to the same places only made work for them.
        redone = any(touch(paths_of(self.calls[other].changes), changed) for other in self.matched)
        return bool(self.missing_writes) or not redone

    def _repeated(self, position: int, call: Call) -> int | None:
        """The earlier call that this one repeats, with nothing changed between and nothing new learnt."""
        identical = self._identical[position]
        for at in range(bisect_left(identical, position) - 1, -1, -1):
            earlier = identical[at]
            if self.versions[earlier][1] != self.versions[position][0]:
                return None
            other = self.calls[earlier]
            if other.result is not None and other.error != "timeout" and other.injected in (None, "lost_reply"):
                wrote = self._wrote(other.tool, other.changes) if other.changes else self._changed_state(other)
                return earlier if wrote or other.result == call.result else None
        return None

    def _retry_of(self, position: int, call: Call) -> int | None:
        """The later call that shows this one's error to have been a transient fault."""
        if not call.error:
            return None
        answered, reached = self._next_identical[position]
        if call.injected:
            return reached
        return answered if answered is not None and self.versions[answered][0] == self.versions[position][1] else None

    @lazy
    def _identical(self) -> list[list[int]]:
        """For each call, the positions of all that are the same call."""
        groups: dict[bytes, list[int]] = {}
        identical = []
        for position, call in enumerate(self.calls):
            identical.append(groups.setdefault(call_key(call, self.grading), []))
            identical[-1].append(position)
        return identical

    @lazy
    def _next_identical(self) -> dict[int, tuple[int | None, int | None]]:
        """For each call, the next same call that was answered, and the next that met no injected fault."""
        found: dict[int, tuple[int | None, int | None]] = {}
        for identical in {id(each): each for each in self._identical}.values():
            answered = reached = None
            for position in reversed(identical):
                found[position] = answered, reached
                answered = position if self.calls[position].error is None else answered
                reached = position if self.calls[position].injected in (None, "lost_reply") else reached
        return found

    def _corrected_by(self, position: int, call: Call) -> int | None:
        """The later, matching call of which this one was a failed or overwritten try."""

        def distance(later: int) -> tuple[int, int]:
            return len(differing_arguments(call, self.reference[self.matched[later]], self.grading)), later

        def overwrites(later: int) -> bool:
            if call.changes is None:
                return distance(later)[0] < len(call.arguments)
            return touch(paths_of(call.changes), paths_of(self.calls[later].changes))

        candidates = [
            later
            for later in self.matched
            if later > position
            and self.calls[later].tool == call.tool
            and (call.error or (self.state_passed and overwrites(later)))
        ]
        return min(candidates, key=distance, default=None)

    def _shared_values(self, call: Call, expected: Expected) -> int:
        return len(set(scalars(call.arguments)) & set(scalars(spec_of(dict(expected.call.arguments)))))

    def _writes(self, expected: Expected) -> bool:
        tool = expected.call.tool
        kind = self.grading.tools.get(tool, NO_INFO).kind
        return self._wrote(tool, expected.changes) or kind == "write" or (kind != "generic" and tool in self.written)

    def _wrote(self, tool: str, changes: Sequence[Change] | None) -> bool:
        """Changes to ignored paths, such as mail that came meanwhile, make no write of a read or a generic call."""
        if changes and self.grading.tools.get(tool, NO_INFO).kind in ("read", "generic"):
            return not all(map(self.grading.comparison.ignores, paths_of(changes)))
        return bool(changes)

    def _changed_state(self, call: Call) -> bool:
        if call.changes is not None:
            return bool(call.changes)
        return call.error is None and self.grading.tools.get(call.tool, NO_INFO).kind in ("write", None)
