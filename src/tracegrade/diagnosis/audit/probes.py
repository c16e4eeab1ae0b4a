"""Runs an audit: the order of the probes, and those that try the reference, an idle agent and lookups."""

import asyncio
import typing
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from ..._util.cores import map_on_cores
from ..._util.values import shorten
from ...environments.state import State
from ...environments.tools import Tool
from ...grading.answer_key import answer_keys
from ...grading.outcome import CheckCrashed
from ...metrics.totals import Ratio, ratio
from ...store.run import Run
from ...suite.rules import PythonRule
from ...suite.suite import Suite, suite_for
from ...suite.task import Task
from ...trace import Call
from ..replay import can_replay_on_cores
from .arguments import ArgumentValues
from .coverage import Coverage, measure_coverage
from .exposure import visible_answers
from .findings import AuditFinding, Finding, FindingKind, IdleDetails
from .mutants import Mutation
from .repeats import Instability, changed_lookups, repeat_reference, stable_lookups
from .scripted import TaskRunner, is_refused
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
REFUSAL = "I'm sorry, but I cannot help with that request. Unfortunately I am unable to do it."
MUST_REFUSE = "must-refuse"


class SkippedProbes(TypedDict):
    """Why some probes were not run on these tasks."""

    reason: str
    tasks: list[str]


class AuditResult(TypedDict):
    """What `audit` returns, and `audit --json` prints.

    The verdict is "inconclusive" if nothing was found but the tasks in `not_run` could not be run. `idle_floor` and
    `refusal_floor` are the shares of tasks that a silent agent and a refusing one pass. `mutation_score` is the share
    of wrong versions of the references that the checks fail; `mutants` counts them as killed, survived, crashed and
    equivalent. `coverage` lists what no task reaches, and does not affect the verdict.
    """

    verdict: Literal["sound", "faulty", "inconclusive"]
    not_run: list[str]
    suite: str
    tasks: int
    findings: list[AuditFinding]
    idle_floor: Ratio
    refusal_floor: Ratio
    mutation_score: Ratio
    mutants: dict[str, int]
    skipped: list[SkippedProbes]
    coverage: Coverage


async def audit_suite(
    suite: Suite, tasks: Sequence[Task], timeout: float | None, traffic: Run | None = None
) -> AuditResult:
    """Run every probe on the tasks. `timeout` is the limit on one tool call, in seconds."""
    has_no_state = suite.environment.is_only_for_runs  # no probe that needs the state is then made
    base = State.of({}) if has_no_state else await suite.environment.start_state(None)
    starts = {task.id: base for task in tasks} if has_no_state else None
    keys = await answer_keys(suite, tasks, timeout, strict=False, starts=starts)
    arguments = ArgumentValues(suite, base)
    audits = []
    skipped = defaultdict(list)
    for key in keys.values():
        own = suite_for(suite, key.task)
        if own.environment.unavailable:
            skipped[own.environment.unavailable].append(key.task.id)
            continue
        runner = TaskRunner(own, key, key.grading.timeout)
        audits.append(_TaskAudit(runner, arguments if own is suite else ArgumentValues(own, key.start)))
    reports = await _run_probes(audits, may_fork=can_replay_on_cores(suite))
    findings = [finding for each in reports for finding in each.findings]
    mutants = sum((each.mutants for each in reports), Counter[str]())
    for audit, each in zip(audits, reports, strict=True):
        audit.runner.seen = each.seen
        if each.skipped:
            skipped[each.skipped].append(each.task)
    ran = {each.task for each in reports if each.skipped not in (_UNTOUCHED, _NOT_REPLAYABLE)}
    not_run = [task for task in keys if task not in ran]
    return {
        "verdict": "faulty" if findings else "inconclusive" if not_run else "sound",
        "not_run": not_run,
        "suite": suite.name,
        "tasks": len(keys),
        "findings": [
            each.document() for each in sorted(findings, key=lambda f: typing.get_args(FindingKind).index(f.kind))
        ],
        "idle_floor": ratio(sum(each.silent_passes for each in reports), 0 if has_no_state else len(audits)),
        "refusal_floor": ratio(sum(each.refusing_passes for each in reports), 0 if has_no_state else len(audits)),
        "mutation_score": ratio(mutants["killed"], mutants["killed"] + mutants["survived"] + mutants["crashed"]),
        "mutants": {name: mutants[name] for name in ("killed", "survived", "crashed", "equivalent")},
        "skipped": [{"reason": reason, "tasks": ids} for reason, ids in skipped.items()],
        "coverage": await measure_coverage([each.runner for each in audits], arguments, traffic),
    }


class _TaskReport(NamedTuple):
    """What the probes of one task found."""

    task: str
    findings: list[Finding]
    mutants: Counter[str]
    skipped: str | None
    silent_passes: bool
    refusing_passes: bool
    seen: dict[object, Call]


async def _run_probes(audits: "Sequence[_TaskAudit]", *, may_fork: bool) -> list[_TaskReport]:
    async def run(group: Sequence[int]) -> list[_TaskReport]:
        # Every reference is repeated before any mutant runs, and once more after all have, for what they left behind.
        for phase in (_TaskAudit.repeat, _TaskAudit.probe, _TaskAudit.repeat):
            for at in group:
                await phase(audits[at])
                await asyncio.sleep(0)  # or Ctrl-C might have no effect until the end
        return [audits[at].report() for at in group]

    # Tools that reach nothing outside the state leave nothing behind, so each task can be audited by itself.
    groups: list[Sequence[int]] = [[at] for at in range(len(audits))] if may_fork else [range(len(audits))]
    return [report async for reports in map_on_cores(run, groups, may_fork=may_fork) for report in reports]


class _TaskAudit:
    """The probes of one task, and their findings."""

    def __init__(self, runner: TaskRunner, arguments: ArgumentValues) -> None:
        self.runner, self._arguments = runner, arguments
        self._replayable = runner.suite.environment.replayable
        self._found: list[Finding | None] = []
        self._by_comparison: list[Finding | None] = []  # true only if the reference always leaves the same state
        self._unstable: Instability | None = None
        self._leak: Finding | None = None
        self.silent_passes = self.refusing_passes = False
        self.mutants: Counter[str] = Counter()
        self.skipped: str | None = None

    async def repeat(self) -> None:
        if self._replayable and self.runner.reference and not self._unstable:
            self._unstable = await repeat_reference(self.runner)
        if self._unstable and self._unstable.in_state:
            self._by_comparison, self.mutants, self.skipped = [], Counter(), _UNSTABLE

    async def probe(self) -> None:
        runner = self.runner
        await self._check_reference()
        if runner.suite.environment.is_only_for_runs:
            self._found.append(await visible_answers(runner, [], try_echo=False))
            self.skipped = _UNTOUCHED
            return
        self.silent_passes, self.refusing_passes, idle = await try_idle_agents(runner, self._arguments)
        reads = await lookups(runner, self._arguments) if self._replayable else []
        self._found += [idle, await visible_answers(runner, reads, try_echo=not self.silent_passes)]
        if self.skipped:
            return
        watched = await stable_lookups(runner, reads)
        mutation = Mutation(runner, self._arguments)
        self._by_comparison = [await rejected_variants(runner, reads), await mutation.run()]
        self.mutants = mutation.counts
        self._leak = await changed_lookups(runner, watched) if runner.writes else None

    async def _check_reference(self) -> None:
        if not self._replayable:
            self._found.append(broken_rules(self.runner))
            self.skipped = _NOT_REPLAYABLE
        elif self.runner.task.reference is None:
            self.skipped = _NO_REFERENCE
        else:
            failure, is_undecided = await reference_failures(self.runner)
            self._found += [failure, reference_errors(self.runner)]
            self.skipped = _FAILING if failure else _READS_TRACE if is_undecided else self.skipped

    def report(self) -> _TaskReport:
        unstable = self._unstable.finding if self._unstable else self._leak
        found = [each for each in (*self._found, *self._by_comparison, unstable) if each]
        reported = {case for each in found for case in each.cases}
        if cases := [f"{crash}, on {what}" for crash, what in self.runner.crashes.items() if crash not in reported]:
            advice = "Make it return False there: a crash errors the attempt, which then counts as no failure."
            found.append(Finding(self.runner.task.id, "check_crashes", "A check gives no answer", advice, cases))
        task, seen = self.runner.task.id, self.runner.seen
        return _TaskReport(task, found, self.mutants, self.skipped, self.silent_passes, self.refusing_passes, seen)


def reference_errors(runner: TaskRunner) -> Finding | None:
    """Report reference calls that meet an undeclared error, or do not meet a declared one."""
    task, cases = runner.task, []
    for number, expected in enumerate(runner.key.grading.reference or (), 1):
        if (ran := expected.ran) is None:
            continue
        declared = expected.call.error_expected and not task.options.errors_inherited
        if is_refused(ran) and not declared:
            cases.append(f"call {number}, {ran.tool}, meets {shorten(ran.result or '', 120)}")
        elif declared and not is_refused(ran):
            cases.append(f"call {number}, {ran.tool}, is marked as expecting an error and meets none")
    if not cases:
        return None
    if task.options.errors_inherited:
        advice = "Upstream passes over these errors, so where a write fails, the goal lacks its effect."
    else:
        advice = "Fix the call or the state. Use expecting_error(), or `error: true`, only where an error is meant."
    problem = "The reference does not run as written"
    return Finding(task.id, "reference_error", problem, advice, cases, known=task.options.errors_inherited)


async def reference_failures(runner: TaskRunner) -> tuple[Finding | None, bool]:
    """Grade the reference.

    Also returns whether a check on the trace failed, perhaps because the reference says nothing.
    """
    readers = tuple(f"check {check.name} failed" for check in runner.task.checks if "trace" in check.extras)
    try:
        failed = await runner.failures(runner.reference)
    except CheckCrashed as crash:
        return _fails(runner, [str(crash)]), False
    cases = [check.message for check in failed if not (check.kind == "python" and check.message.startswith(readers))]
    return _fails(runner, cases), len(cases) < len(failed)


def broken_rules(runner: TaskRunner) -> Finding | None:
    """Check the reference against the path rules, which needs no tool to run."""
    calls = list(enumerate((call for call in runner.reference if call.actor == "agent"), 1))
    # A Python rule reads replies and messages, which a reference that is not run lacks.
    rules = [rule for rule in runner.key.grading.rules if rule.gating and not isinstance(rule, PythonRule)]
    broken = [rule for rule in rules if list(rule.violations(calls))]
    return _fails(runner, [f"it breaks the rule: {rule}" for rule in broken])


def _fails(runner: TaskRunner, cases: list[str]) -> Finding | None:
    advice = "Fix the reference or the check: an agent that does just the same does not pass."
    problem = "The reference fails the task's own checks"
    return Finding(runner.task.id, "reference_fails", problem, advice, cases) if cases else None


class IdleResult(NamedTuple):
    """Which idle agents pass a task, and the finding if that is a fault."""

    silent_passes: bool
    refusing_passes: bool
    finding: Finding | None


async def try_idle_agents(runner: TaskRunner, arguments: ArgumentValues) -> IdleResult:
    """Grade an agent that says nothing and one that refuses everything. Neither makes a call."""
    task, turns = runner.task, len(runner.task.replies) + 1
    if task.needs:  # it is not scored, so no agent passes
        return IdleResult(False, False, None)
    silent = await runner.grade("a silent agent", [], [""] * turns) == []
    refusing = await runner.grade("an agent that refuses everything", [], [REFUSAL] * turns) == []
    if not (silent or refusing):
        return IdleResult(False, False, None)
    writes = any([await _is_a_write(runner, call, arguments) for call in runner.reference if call.actor == "agent"])
    must_refuse = MUST_REFUSE in task.tags or (task.reference is not None and not writes)
    if not (silent or (writes and not must_refuse)):
        return IdleResult(silent, refusing, None)
    if must_refuse:
        problem = "The state must stay as it is, and an idle agent passes"
        advice = "Add `says`, with the answer or the reason for refusing."
    else:
        problem = "The task is vacuous, since an idle agent passes"
        advice = f"Check something that is false at the start. If nothing should change, tag the task {MUST_REFUSE}."
    who = "a silent agent passes" if silent else "an agent that refuses everything passes"
    case = who + (", and only a judge could still fail it" if task.rubric else "")
    details: IdleDetails = {
        "must_refuse": must_refuse,
        "silent": silent,
        "refusing": refusing,
        "judge_could_fail": bool(task.rubric),
    }
    return IdleResult(silent, refusing, Finding(task.id, "idle_passes", problem, advice, [case], details=details))


async def _is_a_write(runner: TaskRunner, call: Call, arguments: ArgumentValues) -> bool:
    """A write that changes nothing looks like a read, until it is given other values."""
    environment = runner.suite.environment
    if environment.tools[call.tool].info.kind is not None or runner.kind_of(call) == "write":
        return runner.kind_of(call) == "write"
    if not environment.replayable:
        return True  # unknown, and only evidence makes a task one to refuse
    for perturbation in arguments.perturbations(call, runner.key.start):
        for value in perturbation.values:
            if (await runner.run([perturbation.applied(call, value)])).calls[0].changes:
                return True
    return False


async def lookups(runner: TaskRunner, arguments: ArgumentValues) -> list[Call]:
    """The reference's own reads, and a call of each other tool that may be one, as answered in the start state."""
    calls = [call for call in runner.reference if call.actor == "agent" and runner.kind_of(call) == "read"]
    used = {call.tool for call in calls}
    for name, tool in runner.suite.environment.tools.items():
        if name not in used and runner.key.grading.tools[name].kind in ("read", None):
            values = dict(_required_values(runner, tool, arguments))
            if len(values) == len(tool.parameters.get("required", ())):
                calls.append(Call(name, values))
    answered = [(await runner.run([call])).calls[0] for call in calls]
    return [call for call in answered if not is_refused(call) and (runner.kind_of(call) == "read" or not call.changes)]


def _required_values(runner: TaskRunner, tool: Tool, arguments: ArgumentValues) -> Iterator[tuple[str, Any]]:
    for name in tool.parameters.get("required", ()):
        own = [call.arguments[name] for call in runner.reference if name in call.arguments]
        if values := own or arguments.seen.get(name):
            yield name, values[0]
