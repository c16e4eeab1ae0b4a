"""All the probes, in an order in which none spoils another."""

import typing
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ...environments.state import State
from ...grading.answer_key import answer_keys
from ...suite.suite import Suite, suite_for
from ...suite.task import Task
from .arguments import Arguments
from .bench import Bench
from .exposure import visible_answers
from .findings import Finding, Kind
from .idle import play_idle
from .look_ups import look_ups
from .mutants import Mutation
from .reference import broken_rules, reference_errors, reference_failures
from .repeats import Instability, changed_look_ups, repeat_reference, steady
from .variants import rejected_variants

_NOT_REPLAYABLE = (
    "the environment is not replayable, so no tool was called: "
    "the reference's results, mutants, variants, repeats, leaks and tool replies were not checked"
)
_UNTOUCHED = (
    "the backend is not replayable, so it was neither reset nor called: "
    "only the reference's path rules, the policy and the tools' descriptions were checked"
)
_NO_REFERENCE = (
    "there is no reference, so nothing shows that the task can be passed, and no mutant or variant was tried"
)
_FAILING = "the reference fails, so no mutant or variant was tried"
_READS_TRACE = "a check that reads the trace fails the reference, which says nothing, so no mutant or variant was tried"
_UNSTABLE = "the reference leaves another state each time, so no mutant or variant was tried"


async def audit_suite(suite: Suite, tasks: Sequence[Task], timeout: float | None) -> dict[str, Any]:
    is_blind = suite.environment.is_only_for_runs  # no probe that needs the state is then made
    base = State.of({}) if is_blind else await suite.environment.start_state(None)
    starts = {task.id: base for task in tasks} if is_blind else None
    keys = await answer_keys(suite, tasks, timeout, strict=False, starts=starts)
    arguments = Arguments(suite, base)
    audits = []
    skipped = defaultdict(list)
    for key in keys.values():
        own = suite_for(suite, key.task)
        if own.environment.unavailable:
            skipped[own.environment.unavailable].append(key.task.id)
            continue
        bench = Bench(own, key, key.guide.timeout)
        audits.append(_TaskAudit(bench, arguments if own is suite else Arguments(own, key.start)))
    # Every reference is repeated before any mutant runs, and once more after all have, for what they left behind.
    for stage in (_TaskAudit.repeat, _TaskAudit.probe, _TaskAudit.repeat):
        for each in audits:
            await stage(each)
    findings = [finding for each in audits for finding in each.findings()]
    mutants = sum((each.mutants for each in audits), Counter[str]())
    for each in audits:
        if each.skipped:
            skipped[each.skipped].append(each.bench.task.id)
    ran = {each.bench.task.id for each in audits if each.skipped not in (_UNTOUCHED, _NOT_REPLAYABLE)}
    not_run = [task for task in keys if task not in ran]
    return {
        "verdict": "faulty" if findings else "inconclusive" if not_run else "sound",
        "not_run": not_run,
        "suite": suite.name,
        "tasks": len(keys),
        "findings": [each.document() for each in sorted(findings, key=lambda f: typing.get_args(Kind).index(f.kind))],
        "idle_floor": _ratio(sum(each.silent_passes for each in audits), 0 if is_blind else len(audits)),
        "refusal_floor": _ratio(sum(each.refusing_passes for each in audits), 0 if is_blind else len(audits)),
        "mutation_score": _ratio(mutants["killed"], mutants["killed"] + mutants["survived"] + mutants["crashed"]),
        "mutants": {name: mutants[name] for name in ("killed", "survived", "crashed", "equivalent")},
        "skipped": [{"reason": reason, "tasks": ids} for reason, ids in skipped.items()],
    }


def _ratio(numerator: int, denominator: int) -> dict[str, Any]:
    value = numerator / denominator if denominator else None
    return {"value": value, "numerator": numerator, "denominator": denominator}


class _TaskAudit:
    def __init__(self, bench: Bench, arguments: Arguments) -> None:
        self.bench, self._arguments = bench, arguments
        self._replayable = bench.suite.environment.replayable
        self._found: list[Finding | None] = []
        self._by_comparison: list[Finding | None] = []  # true only if the reference always leaves the same state
        self._unstable: Instability | None = None
        self._leak: Finding | None = None
        self.silent_passes = self.refusing_passes = False
        self.mutants: Counter[str] = Counter()
        self.skipped: str | None = None

    async def repeat(self) -> None:
        if self._replayable and self.bench.reference and not self._unstable:
            self._unstable = await repeat_reference(self.bench)
        if self._unstable and self._unstable.in_state:
            self._by_comparison, self.mutants, self.skipped = [], Counter(), _UNSTABLE

    async def probe(self) -> None:
        bench = self.bench
        await self._check_reference()
        if bench.suite.environment.is_only_for_runs:
            self._found.append(await visible_answers(bench, [], try_echo=False))
            self.skipped = _UNTOUCHED
            return
        self.silent_passes, self.refusing_passes, idle = await play_idle(bench, self._arguments)
        reads = await look_ups(bench, self._arguments) if self._replayable else []
        self._found += [idle, await visible_answers(bench, reads, try_echo=not self.silent_passes)]
        if self.skipped:
            return
        watched = await steady(bench, reads)
        mutation = Mutation(bench, self._arguments)
        self._by_comparison = [await rejected_variants(bench, reads), await mutation.run()]
        self.mutants = mutation.counts
        self._leak = await changed_look_ups(bench, watched) if bench.writes else None

    async def _check_reference(self) -> None:
        if not self._replayable:
            self._found.append(broken_rules(self.bench))
            self.skipped = _NOT_REPLAYABLE
        elif self.bench.task.reference is None:
            self.skipped = _NO_REFERENCE
        else:
            failure, is_undecided = await reference_failures(self.bench)
            self._found += [failure, reference_errors(self.bench)]
            self.skipped = _FAILING if failure else _READS_TRACE if is_undecided else self.skipped

    def findings(self) -> list[Finding]:
        unstable = self._unstable.finding if self._unstable else self._leak
        found = [each for each in (*self._found, *self._by_comparison, unstable) if each]
        reported = {case for each in found for case in each.cases}
        if cases := [f"{crash}, on {what}" for crash, what in self.bench.crashes.items() if crash not in reported]:
            advice = "Make it return False there: a crash errors the attempt, which then counts as no failure."
            found.append(Finding(self.bench.task.id, "check_crashes", "A check gives no answer", advice, cases))
        return found
