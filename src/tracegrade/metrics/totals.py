"""Sums of tallies, for a task, a tag or a whole run. Ratios are taken of sums, never averaged."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from msgspec.structs import astuple

from ..trace import Tally, Usage

_BUCKETS = ("input", "cache_read", "cache_write", "cache_write_1h", "output", "reasoning")
_UNITS = 10**12  # amounts are summed as whole numbers of these, so that their order cannot change the total
_MAX_ROWS_AT_ONCE = 512  # rows that are turned into columns; more would not stay in the processor's cache
_NO_EFFORT = (0,) * 8


class Ratio(TypedDict):
    """A ratio with its counts. `value` is None if the numerator is unknown or the denominator is 0."""

    value: float | None
    numerator: float | None
    denominator: int


class AttemptCounts(TypedDict):
    """Attempts by status. Planned attempts that have not run are in none of the four."""

    planned: int
    passed: int
    failed: int
    errored: int
    unscored: int


class Ratios(TypedDict):
    """The step and effort metrics of a run, a tag or a task. docs/reference/metrics.md defines each."""

    step_score: Ratio
    tool_call_precision: Ratio
    argument_accuracy: Ratio
    reference_recall: Ratio
    steps_per_success: Ratio
    calls_per_success: Ratio
    steps_per_passed_attempt: Ratio
    steps_per_turn: Ratio
    cost_per_success: Ratio
    tokens_per_success: Ratio
    seconds_per_success: Ratio


class NamedScores(TypedDict):
    """The mean of each named score. The key is absent where no check gives one."""

    scores: NotRequired[dict[str, Ratio]]


class SpendSummary(TypedDict):
    """Tokens, and cost in US dollars. `cost` is None if any attempt's is unknown; `cost_known` sums the others."""

    cost: float | None
    cost_known: float
    attempts_without_cost: int
    tokens: int | None
    token_buckets: dict[str, int | None]


def ratio(numerator: float | None, denominator: int) -> Ratio:
    value = None if numerator is None or not denominator else numerator / denominator
    return {"value": value, "numerator": numerator, "denominator": denominator}


class Amount:
    """A sum that is unknown as soon as one of its parts is."""

    def __init__(self) -> None:
        self._units = self.parts = self.unknown_parts = 0

    def add(self, amounts: Sequence[float | None]) -> None:
        self._units += sum([round(amount * _UNITS) for amount in amounts if amount])
        self.parts += len(amounts)
        self.unknown_parts += amounts.count(None)

    def include(self, other: "Amount") -> None:
        self._units += other._units
        self.parts += other.parts
        self.unknown_parts += other.unknown_parts

    @property
    def known(self) -> float:
        return self._units / _UNITS

    @property
    def value(self) -> float | None:
        return None if self.unknown_parts else self.known


class Spend:
    """A sum of tokens and cost."""

    def __init__(self, usages: Sequence[Usage] = ()) -> None:
        self.cost = Amount()
        self.tokens = Usage(0, 0)
        self.add(usages)

    def add(self, usages: Sequence[Usage]) -> None:
        if not usages:
            return
        columns = dict(zip(Usage.__struct_fields__, zip(*map(astuple, usages), strict=True), strict=True))
        self.cost.add(columns.pop("cost"))
        # As in adding usages: one unknown input or output makes the sum unknown; other buckets need one report.
        unknown = {name for name in ("input", "output") if None in columns[name]}
        unknown.update(name for name, column in columns.items() if column.count(None) == len(usages))
        self.tokens += Usage(**{name: sum(filter(None, each)) for name, each in columns.items() if name not in unknown})

    def to_json(self) -> SpendSummary:
        tokens = self.tokens.tokens
        buckets = {name: None if tokens is None else getattr(self.tokens, name) for name in _BUCKETS}
        return {
            "cost": self.cost.value,
            "cost_known": self.cost.known,
            "attempts_without_cost": self.cost.unknown_parts,
            "tokens": tokens,
            "token_buckets": buckets,
        }


class Totals(NamedTuple):
    """The sums of some tallies. All are whole numbers, so that totals add up column by column."""

    passed: int = 0
    failed: int = 0
    errored: int = 0
    unscored: int = 0
    turns: int = 0
    steps: int = 0
    calls: int = 0
    user_calls: int = 0
    tool_errors: int = 0
    retries: int = 0
    reference_made: int = 0
    reference_calls: int = 0
    steps_graded: int = 0
    steps_passed: int = 0
    calls_graded: int = 0
    calls_correct: int = 0
    calls_right_tool: int = 0
    calls_right_arguments: int = 0
    steps_of_passed: int = 0
    # An attempt with no known outcome can add no success, so it is left out of everything "per success".
    effort_steps: int = 0
    effort_calls: int = 0
    cost_units: int = 0
    without_cost: int = 0
    tokens: int = 0
    without_tokens: int = 0
    seconds_units: int = 0
    without_seconds: int = 0

    @property
    def finished(self) -> int:
        return self.passed + self.failed + self.errored + self.unscored

    def attempts(self, planned: int) -> AttemptCounts:
        return {
            "planned": planned,
            "passed": self.passed,
            "failed": self.failed,
            "errored": self.errored,
            "unscored": self.unscored,
        }

    def gpu_seconds(self, gpus: float | None) -> Ratio:
        is_unknown = gpus is None or self.without_seconds
        return ratio(None if is_unknown else (gpus or 0) * (self.seconds_units / _UNITS), self.passed)

    def step_score(self) -> Ratio:
        return ratio(self.steps_passed, self.steps_graded)

    def ratios(self) -> Ratios:
        passed = self.passed
        is_idle = not (passed or self.failed or self.errored)  # there is nothing to add up
        cost = None if is_idle or self.without_cost else self.cost_units / _UNITS
        seconds = None if is_idle or self.without_seconds else self.seconds_units / _UNITS
        return {
            "step_score": self.step_score(),
            "tool_call_precision": ratio(self.calls_correct, self.calls_graded),
            "argument_accuracy": ratio(self.calls_right_arguments, self.calls_right_tool),
            "reference_recall": ratio(self.reference_made, self.reference_calls),
            "steps_per_success": ratio(self.effort_steps, passed),
            "calls_per_success": ratio(self.effort_calls, passed),
            "steps_per_passed_attempt": ratio(self.steps_of_passed, passed),
            "steps_per_turn": ratio(self.steps, self.turns),
            "cost_per_success": ratio(cost, passed),
            "tokens_per_success": ratio(None if is_idle or self.without_tokens else self.tokens, passed),
            "seconds_per_success": ratio(seconds, passed),
        }


def totals_of(tallies: Iterable[Tally]) -> Totals:
    return sum_totals(list(map(_columns, tallies)))


def sum_totals(parts: Sequence[tuple[int, ...]]) -> Totals:
    if len(parts) == 1:
        return Totals._make(parts[0])
    if len(parts) > _MAX_ROWS_AT_ONCE:
        parts = [sum_totals(parts[at : at + _MAX_ROWS_AT_ONCE]) for at in range(0, len(parts), _MAX_ROWS_AT_ONCE)]
    return Totals(*map(sum, zip(*parts, strict=True)))


def _columns(tally: Tally) -> tuple[int, ...]:
    """In the order of `Totals`. A plain tuple, since this runs for every attempt."""
    status, steps, usage, seconds = tally.status, tally.steps, tally.usage, tally.seconds
    counts = (
        1 if status == "passed" else 0,
        1 if status == "failed" else 0,
        1 if status == "errored" else 0,
        1 if status == "unscored" else 0,
        tally.turns,
        steps,
        tally.calls,
        tally.user_calls,
        tally.tool_errors,
        tally.retries,
        tally.reference_made,
        tally.reference_calls,
        tally.steps_graded,
        tally.steps_passed,
        tally.calls_graded,
        tally.calls_correct,
        tally.calls_right_tool,
        tally.calls_right_arguments,
        steps if status == "passed" else 0,
    )
    if status == "unscored":
        return counts + _NO_EFFORT
    cost, tokens = usage.cost, usage.tokens
    effort = (
        steps,
        tally.calls,
        round(cost * _UNITS) if cost else 0,
        cost is None,
        tokens or 0,
        tokens is None,
        round(seconds * _UNITS) if seconds else 0,
        seconds is None,
    )
    return counts + effort


class SuiteScores(dict[str, Amount]):
    """The scores that checks returned, each over the attempts that have it."""

    def __missing__(self, name: str) -> Amount:
        return self.setdefault(name, Amount())

    def add(self, tallies: Iterable[Tally]) -> None:
        columns: dict[str, list[float | None]] = {}
        for tally in tallies:
            if tally.status != "errored":
                for name, score in tally.scores.items():
                    columns.setdefault(name, []).append(score)
        for name, column in columns.items():
            self[name].add(column)

    def include(self, other: "SuiteScores") -> None:
        for name, amount in other.items():
            self[name].include(amount)

    def to_json(self) -> NamedScores:
        return {"scores": {name: ratio(total.value, total.parts) for name, total in self.items()}} if self else {}
