"""Checks the final state: that it is the goal, that nothing else changed, and that writes to stubs were made."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import Any

from .._util.patterns import PatternTimeout
from .._util.values import (
    MARKERS,
    MISSING,
    Tokens,
    assign,
    brief,
    covers,
    is_typed,
    join_pointer,
    normalise_numbers,
    overlap,
    same,
    split_pointer,
)
from ..environments.diff import Comparison
from ..environments.nodes import ARRAYS, child, child_tokens, is_container, thaw
from ..environments.state import State
from ..suite.matchers import PLAIN, Absent, Added, example_of, in_words, matches, matches_in_any_order, spec_of
from ..suite.task import Outcome, added_rows
from ..trace import Call, Change, CheckResult, Trace
from .alignment import aligned
from .answer_key import AnswerKey, looks_like_error
from .lazy import lazy
from .lineage import Lineage, lineage
from .matching import match_calls, same_call
from .row_names import row_name
from .solutions import Expected, Reference, ReferenceCache, Solution
from .writes import value_after, value_before

_ONLY_ORDER = "only the order differs; declare the list unordered if that does not matter"
_SCALARS = PLAIN | {float}


class FinalState:
    """The state that an attempt left. It is built only if a check cannot be answered from the changes alone."""

    def __init__(self, start: State, changes: Sequence[Change]) -> None:
        self.start, self.changes = start, changes
        # The last value at each pointer, provided that the state kept its shape: one scalar for another, each time.
        self.overwritten: dict[str, Any] | None = {}
        for change in changes:
            if change.op != "replace" or type(change.after) not in _SCALARS or type(change.before) not in _SCALARS:
                self.overwritten = None
                break
            self.overwritten[change.path] = change.after

    @lazy
    def state(self) -> State:
        return self.start.apply(self.changes)

    def expand(self, pattern: Tokens) -> list[Tokens]:
        return (self.state if self.overwritten is None else self.start).expand(pattern)

    def node(self, path: Tokens, pointer: str) -> Any:
        """The value at a path, which is given in both forms."""
        if self.overwritten is not None:
            if pointer in self.overwritten:
                return self.overwritten[pointer]
            # A list's index may be spelt in several ways, as 1 and 01.
            if "/0" not in pointer and type(value := self.start.node(path)) in _SCALARS:
                return value
        return self.state.node(path)


def check_state(key: AnswerKey, final: FinalState, trace: Trace) -> Iterator[CheckResult]:
    """Compare the final state with the task's `expect`, or else with the state that the reference left."""
    key = aligned(key, trace)
    crashes: list[Exception] = []
    if key.task.expect is None and key.goal is not None:
        results = _against_goal(key, key.goal, final.state)
    else:
        results = _Expectations(key, final, trace).results(crashes)
    for result in results:
        if not result.passed and result.paths and (name := row_name(result.paths[0], key.start, final.state)):
            result.message = f"{name}: {result.message}"
    yield from results
    if key.declared_writes or key.aligned:
        yield from check_stub_calls(key, trace)
    if crashes:
        raise crashes[0]


def check_expected(outcome: Outcome, key: AnswerKey, final: FinalState, trace: Trace) -> list[CheckResult]:
    """Compare the final state with an outcome's `expect`, in place of the task's own goal."""
    task, own = copy.copy(key.task), key.grading.comparison
    task.expect, task.checks, task.reference = outcome.expect, (), None
    comparison = Comparison((*own.ignore, *map(split_pointer, outcome.ignore)), own.unordered, own.exact)
    solution = Solution(task, key.start, None, None, ReferenceCache(None))
    key = replace(key, task=task, grading=replace(key.grading, comparison=comparison), solution=solution, aligned=None)
    crashes: list[Exception] = []
    results = _Expectations(key, final, trace).results(crashes)
    if crashes:
        raise crashes[0]
    return results


def _off_goal(key: AnswerKey, goal: State, final: State) -> list[Change]:
    def is_rewording(change: Change) -> bool:
        written = isinstance(change.after, str) and change.after != key.start.node(split_pointer(change.path))
        return change.path in key.free_text and written

    return [change for change in goal.diff(final, key.grading.comparison) if not is_rewording(change)]


def _against_goal(key: AnswerKey, goal: State, final: State) -> list[CheckResult]:
    comparison = key.grading.comparison
    wanted = key.wanted
    wanted_paths = [split_pointer(change.path) for change in wanted]
    near_wanted, reordered_list = _Paths(wanted_paths), cache(partial(_is_reordered, comparison, goal, final))
    failures: dict[Tokens, CheckResult] = {}
    for change in _off_goal(key, goal, final):
        path = split_pointer(change.path)
        expected, actual = value_before(change), value_after(change)
        reordered = next(filter(reordered_list, (path[:end] for end in range(len(path)))), None)
        if reordered is not None:
            if reordered in failures:
                continue
            failures[reordered] = _compared(reordered, goal.get(reordered), final.get(reordered), False, _ONLY_ORDER)
        elif near_wanted.overlap(path):
            failures[path] = _compared(path, expected, actual, False)
        else:
            failures[path] = _side_effect(path, expected, actual)
    failed = _Paths(failures)
    met = [
        _compared(path, value_after(change), value_after(change), True)
        for path, change in zip(wanted_paths, wanted, strict=True)
        if not (failures and failed.overlap(path))
    ]
    return [*failures.values(), *met] or [CheckResult("state", True, "the state is unchanged, as expected")]


def _is_reordered(comparison: Comparison, goal: State, final: State, path: Tokens) -> bool:
    old, new = goal.node(path), final.node(path)
    if not (isinstance(old, ARRAYS) and isinstance(new, ARRAYS) and len(old) == len(new) <= 200):
        return False
    return Comparison(comparison.ignore, (*comparison.unordered, path), comparison.exact).equal(old, new, path)


class _Paths:
    def __init__(self, paths: Iterable[Tokens]) -> None:
        self._paths = set(paths)

    @lazy
    def _above(self) -> set[Tokens]:
        return {path[:end] for path in self._paths for end in range(len(path))}

    def overlap(self, path: Tokens) -> bool:
        """Whether one of them is at, above or below the path."""
        return any(path[:end] in self._paths for end in range(len(path) + 1)) or path in self._above


class _Expectations:
    """Checks a task's `expect`, and reports other changes as side effects."""

    def __init__(self, key: AnswerKey, final: FinalState, trace: Trace) -> None:
        self.key, self.start, self.final, self.trace = key, final.start, final, trace
        self.comparison = key.grading.comparison
        self.covered = [pattern for check in key.task.checks for pattern in check.covers]
        self.compared: set[str] = set()  # pointers that lie within `covered`
        self.row_holders: list[Tokens] = []
        self.counted_rows: set[Tokens] = set()
        self.followed: dict[Tokens, list[Lineage]] = {}  # lists whose rows cannot be told by their indexes

    @lazy
    def changes(self) -> list[tuple[Tokens, Change]]:
        return [(split_pointer(each.path), each) for each in self.start.diff(self.final.state, self.comparison)]

    @lazy
    def lineage(self) -> Lineage:
        return lineage(self.start, (call for event in self.trace.events for call in event.calls))

    @lazy
    def may_create(self) -> list[Tokens]:
        """Patterns that speak of records which need not exist at the start."""
        patterns = [pattern for check in self.key.task.checks for pattern in check.covers]
        for pointer, expected in (self.key.task.expect or {}).items():
            pattern = split_pointer(pointer)
            is_value = not (added_rows(expected) or isinstance(expected, Absent))
            if is_value and all(self.start.node(at) is MISSING for at in self.start.expand(pattern)):
                patterns.append(pattern)
        return patterns

    def results(self, crashes: list[Exception]) -> list[CheckResult]:
        results: list[CheckResult] = []
        for pointer, expected in (self.key.task.expect or {}).items():
            try:
                results += self._expectation(pointer, expected, crashes)
            except Exception as error:
                crashes.append(error)
                self.covered.append(split_pointer(pointer))
        if not self._are_all_covered():
            results += self._side_effects()
        results.sort(key=attrgetter("passed"))
        return results

    def _expectation(self, pointer: str, expected: Any, crashes: list[Exception]) -> list[CheckResult]:
        pattern = split_pointer(pointer)
        if type(expected) not in PLAIN and (rows := added_rows(expected)):
            return self._new_rows(pattern[:-1] if pattern[-1:] == ("*",) else pattern, rows)
        self.covered.append(pattern)
        if "*" in pattern or "~" in pointer:
            results = []
            for path in self.final.expand(pattern) or [pattern]:
                try:
                    results.append(self._value(path, join_pointer(path), expected))
                except PatternTimeout:
                    raise  # every further row could cost as much
                except Exception as error:
                    crashes.append(error)
            return results
        return [self._value(pattern, pointer, expected)]

    def _are_all_covered(self) -> bool:
        """Whether only checked values were replaced, so that the states need not be compared for side effects.

        Adding or removing can move other rows, and so can pairing up those of an unordered list.
        """
        if self.comparison.unordered:
            return False
        for change in self.final.changes:
            if change.op != "replace":
                return False
            if change.path not in self.compared:
                path = split_pointer(change.path)
                if not any(covers(pattern, path) for pattern in self.covered):
                    return False
        return True

    def _value(self, path: Tokens, pointer: str, expected: Any) -> CheckResult:
        self.compared.add(pointer)
        actual = self.final.node(path, pointer)
        if type(actual) in PLAIN and type(actual) is type(expected) and actual == expected:
            return CheckResult("state", True, f"{pointer or 'the state'} is {brief(actual)}", [pointer], actual, actual)
        actual = thaw(actual)
        passed = self._accepts(expected, actual, path)
        note = _ONLY_ORDER if not passed and matches_in_any_order(expected, actual) else None
        return _compared(path, expected, actual, passed, note)

    def _accepts(self, expected: Any, actual: Any, path: Tokens) -> bool:
        """`matches`, but with ignored paths and unordered lists inside the value honoured."""
        if is_typed(expected) or is_typed(actual):
            return matches(expected, actual)
        if isinstance(expected, dict) and isinstance(actual, dict):
            return all(
                self._accepts(expected[name], actual.get(name, MISSING), (*path, name))
                if name in expected
                else self.comparison.ignores((*path, name)) and not self.comparison.ignores(path)
                for name in {*expected, *actual}.difference(MARKERS)
            )
        if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
            places = range(len(actual))
            anywhere = self.comparison.is_unordered(path)
            options = [
                [at for at in (places if anywhere else [index]) if self._accepts(item, actual[at], (*path, str(at)))]
                for index, item in enumerate(expected)
            ]
            return len(assign(places, options.__getitem__)) == len(actual)
        return matches(expected, actual)

    def _new_rows(self, holder: Tokens, wanted: list[Added]) -> list[CheckResult]:
        self.row_holders.append(holder)
        paths = [row for path in self.final.expand(holder) for row in self._rows_added_to(path)]
        rows = [self.final.state.get(path) for path in paths]
        fitting = [[index for index, row in enumerate(rows) if matcher.accepts(row)] for matcher in wanted]
        slots = [number for number, matcher in enumerate(wanted) for _ in range(matcher.count)]
        placed = assign(range(len(slots)), lambda slot: fitting[slots[slot]])
        results = []
        for number, matcher in enumerate(wanted):
            own = [row for slot, row in placed.items() if slots[slot] == number]
            found = len(own) + len(set(fitting[number]) - set(placed.values()))
            message = (
                f"{join_pointer(holder)} gained {found} row{'s' * (found != 1)} with {brief(spec_of(matcher.fields))}"
            )
            passed = found == matcher.count
            near_misses = [index for index in range(len(rows)) if index not in placed.values()]
            if not passed:
                message += f", expected {matcher.count}"
                if found < matcher.count and near_misses:
                    message += f"; it gained {brief(rows[near_misses[0]], 160)}"
            # A failed count already speaks of the rows that missed; they need not be side effects too.
            self.counted_rows.update(paths[index] for index in (own if passed else own + near_misses))
            results.append(CheckResult("state", passed, message, [join_pointer(holder)], matcher.spec(), rows))
        return results

    def _rows_added_to(self, holder: Tokens) -> list[Tokens]:
        old, new = self.start.node(holder), self.final.state.node(holder)
        if self.comparison.ignores(holder):
            changes = [(split_pointer(change.path), change.op) for change in Comparison().diff(old, new, holder)]
        else:
            changes = [(path, change.op) for path, change in self.changes]
        # Where rows were only added, comparing the two lists finds them. Else an edit may pass for a new row.
        if any(isinstance(self.final.state.node(holder[:end]), ARRAYS) for end in range(len(holder) + 1)) and any(
            _nested(path, holder[:1]) and not (op == "add" and path[:-1] == holder) for path, op in changes
        ):
            node = self.lineage.at(holder) if isinstance(new, ARRAYS) else None
            if node is not None:
                rows = node.rows_of(new)
                if isinstance(old, ARRAYS) and not node.is_arranged and not any(map(str.isdigit, holder)):
                    self.followed[holder] = rows
                return [(*holder, str(at)) for at, row in enumerate(rows) if row.added_by is not None]
        if not is_container(old):
            return [(*holder, token) for token in child_tokens(new)]
        return [path for path, op in changes if op == "add" and path[:-1] == holder]

    def _row_by_row(self) -> Iterator[Change]:
        """The changes, with each row of a followed list compared with what it was."""
        for path, change in self.changes:
            if not any(path[:end] in self.followed for end in range(len(path))):
                yield change
        for holder, rows in self.followed.items():
            old, new = self.start.node(holder), self.final.state.node(holder)
            for at, row in enumerate(rows):
                before = old[row.start_index] if row.added_by is None else MISSING
                yield from self.comparison.diff(before, new[at], (*holder, str(at)))
            for at in sorted(set(range(len(old))) - {row.start_index for row in rows if row.added_by is None}):
                yield from self.comparison.diff(old[at], MISSING, (*holder, str(at)))

    def _side_effects(self) -> Iterator[CheckResult]:
        stray = [
            found
            for change in self._row_by_row()
            for found in self._uncovered(split_pointer(change.path), value_before(change), value_after(change))
        ]
        off_goal = None
        if stray and self.key.goal is not None:
            differences = _off_goal(self.key, self.key.goal, self.final.state)
            off_goal = _Paths(self._whole(split_pointer(each.path)) for each in differences)
        for path, old, new in stray:
            is_removed_row = new is MISSING and path[:-1] in self.followed  # its index is that of the start
            if off_goal is None or off_goal.overlap(path[:-1] if is_removed_row else path):
                yield _side_effect(path, old, new)

    def _whole(self, path: Tokens) -> Tokens:
        """Positions in an unordered list mean nothing, so a difference inside one is a difference of the list."""
        return next((path[:end] for end in range(len(path)) if self.comparison.is_unordered(path[:end])), path)

    def _uncovered(self, path: Tokens, old: Any, new: Any) -> Iterator[tuple[Tokens, Any, Any]]:
        if (old is MISSING and path in self.counted_rows) or any(covers(pattern, path) for pattern in self.covered):
            return
        holders = [holder for holder in self.row_holders if len(holder) >= len(path) and overlap(holder, path)]
        is_created = (old is MISSING or old is None) and is_container(new)
        if not (is_created and (holders or any(overlap(pattern, path) for pattern in self.may_create))):
            yield path, old, new
            return
        # A new record is vouched for by a check on one of its fields. A new table is not, by one of its rows.
        inside = {token: child(new, token) for token in child_tokens(new)}
        is_table = all(is_container(value) for value in inside.values())
        if is_table or any(len(holder) == len(path) for holder in holders):
            for token, value in inside.items():
                yield from self._uncovered((*path, token), MISSING, value)


def _nested(first: Tokens, second: Tokens) -> bool:
    return first[: len(second)] == second[: len(first)]


def _compared(path: Tokens, expected: Any, actual: Any, passed: bool, note: str | None = None) -> CheckResult:
    pointer = join_pointer(path)
    message = f"{pointer or 'the state'} is {'absent' if actual is MISSING else brief(normalise_numbers(actual))}"
    if not passed and same(expected, actual):
        message = f"{pointer} is {brief(actual)}, and this suite asks for exactly {brief(expected)}"
    elif not passed:
        message += f", expected {in_words(expected)}" + (f": {note}" if note else "")
    return CheckResult("state", passed, message, [pointer], _shown(spec_of(expected)), _shown(actual))


def _side_effect(path: Tokens, old: Any, new: Any) -> CheckResult:
    pointer = join_pointer(path)
    if old is MISSING:
        what = f"was added as {brief(new)}"
    else:
        what = "was removed" if new is MISSING else f"changed from {brief(old)} to {brief(new)}"
    message = f"{pointer or 'the state'} {what}, which nothing asked for"
    return CheckResult("side_effect", False, message, [pointer], _shown(old), _shown(new))


def _shown(value: Any) -> Any:
    return Absent().spec() if value is MISSING else thaw(value)


def check_stub_calls(key: AnswerKey, trace: Trace) -> Iterator[CheckResult]:
    """Compare the calls of declared writes that change no state, such as a stubbed `send_email`, with the reference."""
    grading, variation = key.grading, key.solution.variation
    opaque = variation.opaque if variation is not None else ()
    if not (key.declared_writes or opaque) or grading.reference is None or key.task.expect == {}:
        return
    wanted = Reference(each for at, each in enumerate(grading.reference) if at in opaque or _is_unseen(key, each))
    answered = [
        (step.index, call)
        for step in trace.steps
        for call in step.calls
        if call.changes is not None and (call.injected == "lost_reply" or _went_through(call))
    ]
    tools = {each.call.tool for each in wanted}
    made = [(step, call) for step, call in answered if call.tool in tools or call.tool in key.stubs]
    matched = match_calls([call for _, call in made], wanted, grading) if wanted else {}
    # A tool that does write may find nothing left to do. That is a wasted step, and no other outcome.
    ran = [each.ran for each in grading.reference if each.ran]
    writers = {call.tool for call in (*ran, *(call for _, call in made)) if call.changes} - key.stubs
    for position, (step, call) in enumerate(made):
        if position not in matched and not call.changes and call.tool not in writers:
            what = f"step {step} calls {call.tool} {brief(call.arguments, 120)}"
            if any(same_call(call, made[other][1], grading) for other in matched):
                yield CheckResult("side_effect", False, f"{what} once more than was asked for", step=step)
            else:
                yield CheckResult("side_effect", False, f"{what}, which nothing asked for", step=step)
    done = set(matched.values())
    for index, expected in enumerate(wanted):
        what = f"{expected.call.tool} {brief(example_of(dict(expected.call.arguments)), 120)}"
        yield CheckResult("state", index in done, f"{what} was {'called' if index in done else 'never called'}")


def _went_through(call: Call) -> bool:
    return call.error is None and not looks_like_error(call.result or "")


def _is_unseen(key: AnswerKey, expected: Expected) -> bool:
    """Whether a reference call is a write of the agent's that the goal does not show."""
    call, ran = expected.call, expected.ran
    if call.actor != "agent" or call.error_expected or call.tool not in key.declared_writes:
        return False
    if ran is None:
        return call.tool in key.stubs
    # In an app, such a call's changes may be those that the app made after it.
    return (key.is_app or not ran.changes) and _went_through(ran)
