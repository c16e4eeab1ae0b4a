"""What an attempt is graded against: its task, and the result of running the reference."""

import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .._util.values import join_pointer, shorten
from ..environments.base import BaseEnvironment, Session
from ..environments.batch import execute_batch
from ..environments.diff import Comparison
from ..environments.execution import execute
from ..environments.memory import Environment, MemorySession
from ..environments.nodes import OBJECTS
from ..environments.state import State
from ..errors import InfrastructureError, InputError, describe
from ..suite.matchers import is_returned_in
from ..suite.rules import Rule, StepCall
from ..suite.suite import Suite, comparison_for, suite_for
from ..suite.task import Task, located
from ..trace import Call, Change, ToolInfo, ToolKind, Trace, Violation
from .contamination import Watchlist, watchlist
from .generated import Renaming, leaves_of, passes_on_ids
from .solutions import Expected, LoadedSolution, ReferenceCache, Solution, filled_in, runnable
from .times import Period
from .tool_code import may_be_random, may_read_clock, may_write
from .variation import OTHER_WORDS, Variation, VariationLearner

_NONE: frozenset[str] = frozenset()
_RANDOM_REPEATS = 24  # for a reference that uses randomness: a coin flip goes unnoticed once in 17 million


@dataclass(frozen=True, slots=True)
class GradingConfig:
    """The task's grading settings, and what is known of its tools and its reference."""

    tools: Mapping[str, ToolInfo]
    reference: Sequence[Expected] | None = None
    no_tool: bool = False  # the task calls for no tool at all, not even a look-up
    blames_writes: bool = True  # False where a failed check, such as a test suite, cannot tell which write was wrong
    rules: Sequence[Rule] = ()
    comparison: Comparison = field(default_factory=Comparison)
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by tool, of its arguments
    timeout: float | None = None  # for one call, or for a task's Python checks
    may_write: Callable[[str], bool] = lambda tool: True  # by the code of the tool with this name

    def calls_for_rules(self, trace: Trace) -> list[StepCall]:
        """With defaults filled in, so that leaving an argument out evades no rule."""
        defaults, replace = self.defaults, msgspec.structs.replace
        return [
            (
                step.index,
                replace(call, arguments={**defaults[call.tool], **call.arguments}) if call.tool in defaults else call,
            )
            for step in trace.steps
            for call in step.calls
        ]

    def violations(self, trace: Trace) -> list[Violation] | None:
        """What breaks the rules, rule by rule. None if there is no rule on calls."""
        if not (rules := [rule for rule in self.rules if rule.checks_calls]):
            return None
        calls = self.calls_for_rules(trace)
        return [violation for rule in rules for violation in rule.check(calls, trace)]


@dataclass(frozen=True, slots=True)
class AnswerKey:
    """All that is needed to grade attempts at one task. `answer_keys` makes it."""

    task: Task
    grading: GradingConfig
    solution: Solution
    free_text: frozenset[str]  # paths in the goal that hold the words of a free-text argument
    watch: Watchlist
    declared_writes: frozenset[str] = _NONE  # tools whose calls are compared where they change nothing
    stubs: frozenset[str] = _NONE  # those of them whose code cannot change the state
    is_app: bool = False
    aligned: LoadedSolution | None = None  # the solution in the terms of one attempt; see `alignment`
    doubt: str | None = None  # why a pass of that attempt may be a coincidence

    @property
    def start(self) -> State:
        return self.solution.start

    @property
    def goal(self) -> State | None:
        """What the reference leaves; None without one that could be run."""
        return (self.aligned or self.solution.loaded).goal

    @property
    def wanted(self) -> list[Change]:
        """The changes that lead from the start to the goal."""
        loaded, comparison = self.aligned or self.solution.loaded, self.grading.comparison
        if (changes := loaded.wanted.get(comparison)) is None:
            changes = loaded.wanted[comparison] = loaded.start.diff(loaded.goal or loaded.start, comparison)
        return changes


async def answer_keys(
    suite: Suite,
    tasks: Sequence[Task],
    timeout: float | None,
    *,
    strict: bool = True,
    starts: Mapping[str, State] | None = None,
) -> dict[str, AnswerKey]:
    """Run each task's reference, and return the answer keys by task id.

    If `strict`, a reference that meets an undeclared error raises InputError. `starts` gives the tasks' start states,
    which are otherwise read from the environment.
    """
    watch = watchlist(suite)
    groups: dict[BaseEnvironment, list[Task]] = defaultdict(list)
    for task in tasks:
        groups[task.options.environment or suite.environment].append(task)
    found: dict[str, AnswerKey] = {}
    problems: dict[str, str] = {}
    for group in groups.values():
        async for key in _keys_in_one_environment(suite_for(suite, group[0]), group, timeout, starts, watch):
            found[key.task.id] = key
            if strict and (problem := undeclared_error(key)):
                problems[key.task.id] = problem
    for task in tasks if problems else ():
        if task.id in problems:
            raise located(task, problems[task.id])
    return found if len(groups) == 1 else {task.id: found[task.id] for task in tasks}


def tools_of(keys: Iterable[AnswerKey]) -> dict[str, ToolInfo]:
    """The tools of all the tasks' environments, by name."""
    distinct = {id(key.grading.tools): key.grading.tools for key in keys}
    return {name: info for tools in distinct.values() for name, info in tools.items()}


async def _keys_in_one_environment(
    suite: Suite, tasks: Sequence[Task], timeout: float | None, starts: Mapping[str, State] | None, watch: Watchlist
) -> AsyncIterator[AnswerKey]:
    """The keys share one table of tools, whose kinds are final only after the last key is yielded."""
    environment = suite.environment
    timeout = _timeout_of(tasks[0], timeout)
    logs = await environment.survey(suite, timeout)
    tools = {name: tool.info for name, tool in environment.tools.items()}
    defaults = {name: tool.defaults for name, tool in environment.tools.items() if tool.defaults}
    cache = ReferenceCache(
        await environment.start_state(None) if type(environment) is Environment and not starts else None
    )
    comparisons: dict[tuple[tuple[str, ...], tuple[str, ...]], Comparison] = {}
    kinds: dict[str, ToolKind] = {}
    writes = frozenset(name for name, info in tools.items() if info.kind == "write")
    stubs = frozenset(name for name in writes if environment.is_app or not may_write(environment.tools[name]))
    for task in tasks:
        start = starts[task.id] if starts else await _start_state(suite, task)
        # An import makes up its task, which is then graded as those of the suite are.
        is_published = _is_published(task) and _is_published(suite.tasks[0])
        ran, goal, free_text, variation = await _solve(suite, task, start, timeout, is_published)
        for name, tool in environment.tools.items() if environment.is_app else ():
            tools[name] = tool.info  # a later reference may show that an argument is free text
            if tool.defaults:
                defaults.setdefault(name, tool.defaults)
        _note_kinds(ran or (), kinds)
        solution = Solution(task, start, ran, goal, cache)
        solution.variation = variation
        ignore = (*task.ignore, *_unchecked(logs, task))
        if (paths := (ignore, task.unordered)) not in comparisons:
            comparisons[paths] = comparison_for(suite, task, ignore)
        grading = GradingConfig(
            tools,
            None if task.reference is None else solution,
            no_tool=task.reference == () and not task.options.reads_allowed,
            rules=suite.rules + task.rules,
            comparison=comparisons[paths],
            defaults=defaults,
            timeout=timeout,
            may_write=lambda name: may_write(environment.tools[name]),
        )
        declared = _NONE if is_published else writes
        yield AnswerKey(task, grading, solution, free_text, watch, declared, stubs, environment.is_app)
    undecided = {name for name, info in tools.items() if info.kind is None and kinds.get(name) != "write"}
    # The other tasks' references also show what a tool does; without them a filter would change verdicts.
    own = {task.id for task in tasks}
    for task in suite.tasks if environment.replayable and undecided else ():
        if task.id not in own and any(step.tool in undecided for step in task.reference or ()):
            calls = runnable(task.reference or ())
            await run_calls(suite, task, await _start_state(suite, task), calls, timeout)
            undecided -= {call.tool for call in calls if call.changes}
            _note_kinds(calls, kinds)
    for name, info in tools.items():
        if info.kind is None and name in kinds:
            tools[name] = msgspec.structs.replace(info, kind=kinds[name])


def _unchecked(paths: Iterable[str], task: Task) -> list[str]:
    """The paths that lie in no table or service that the task's `expect` names."""
    return [path for path in paths if all(each.split("/")[1:2] != path.split("/")[1:2] for each in task.expect or ())]


def _is_published(task: Task) -> bool:
    """Whether the task is graded by its authors' rules: only the state counts, with exact ids and order."""
    return task.options.reads_allowed or task.options.reference_is_script


def _timeout_of(task: Task, timeout: float | None) -> float | None:
    """A reference is given the time that its own task allows a call, if that is longer."""
    own = task.options.limits.get("tool_timeout", timeout)
    return None if own is None or timeout is None else max(own, timeout)


def undeclared_error(key: AnswerKey) -> str | None:
    """A message on the first reference call that met an error without declaring it, if any."""
    for number, expected in enumerate(key.grading.reference or (), 1):
        ran = expected.ran
        if ran is None or expected.call.error_expected:
            continue
        if ran.error or looks_like_error(ran.result or ""):
            return (
                f"reference call {number}, {ran.tool}, meets an error: {shorten(ran.result or '', 200)} "
                "(if that is meant, write call(...).expecting_error(), or `error: true` in a task file)"
            )
    return None


def looks_like_error(reply: str) -> bool:
    """Whether a tool returned an error as a value, without raising."""
    if reply.startswith('{"error":'):
        try:
            return bool(msgspec.json.decode(reply)["error"])
        except msgspec.DecodeError:
            return False
    return reply[:6].lower() == "error:"


def _note_kinds(calls: Iterable[Call], kinds: dict[str, ToolKind]) -> None:
    """For tools whose kind is not declared: a write if any call changed the state, else a read if any was answered."""
    for call in calls:
        if call.changes:
            kinds[call.tool] = "write"
        elif call.changes is not None and call.error is None:
            kinds.setdefault(call.tool, "read")


@contextlib.asynccontextmanager
async def fresh_session(suite: Suite, task: Task, start: State) -> AsyncIterator[Session]:
    """A new session for calls that no agent makes. An outage stops the command, since there is no attempt to error."""
    try:
        session = await suite_for(suite, task).environment.open(start)
        session.task = task
        try:
            yield session
        finally:
            await session.close()
    except InfrastructureError as error:
        raise located(task, f"its calls could not be run: {describe(error)}") from None


async def run_calls(suite: Suite, task: Task, start: State, calls: Sequence[Call], timeout: float | None) -> State:
    """Run calls in a new session, filling in their results. Returns the final state."""
    tools = suite_for(suite, task).environment.tools
    timeout = _timeout_of(task, timeout)
    async with fresh_session(suite, task, start) as session:
        if type(session) is MemorySession:
            await execute_batch(session, tools, calls, timeout)
            return session.state
        for call in calls:
            await execute(session, tools, call, timeout)
    return start.apply(change for call in calls for change in call.changes or ())


async def replay(
    suite: Suite, task: Task, start: State, earlier: Sequence[Call], timeout: float | None
) -> tuple[list[Call], State]:
    """Run copies of earlier calls in a new session, with generated ids in their arguments replaced by the new ones."""
    if not passes_on_ids(earlier):
        calls = [Call(call.tool, call.arguments, call.id, call.actor, turn=call.turn) for call in earlier]
        return calls, await run_calls(suite, task, start, calls, timeout)
    async with fresh_session(suite, task, start) as session:
        calls = await replay_in(session, earlier, renaming_for(start), _timeout_of(task, timeout))
    return calls, start.apply(change for call in calls for change in call.changes or ())


async def replay_in(session: Session, earlier: Iterable[Call], names: Renaming, timeout: float | None) -> list[Call]:
    """As `replay`, in an open session. `names` is updated with the ids that the calls generate."""
    calls = []
    for old in earlier:
        calls.append(new := names.applied(old))
        await execute(session, session.environment.tools, new, timeout)
        names.learn(old, new)
    return calls


def renaming_for(start: State) -> Renaming:
    return Renaming(start.root if isinstance(start.root, OBJECTS) else ())


def repeats_needed(suite: Suite, calls: Iterable[Call]) -> int:
    """How many more runs of these calls are needed to see which of their values are random."""
    tools = suite.environment.tools
    return (
        _RANDOM_REPEATS
        if any(name in tools and may_be_random(tools[name]) for name in {call.tool for call in calls})
        else 1
    )


async def _solve(
    suite: Suite, task: Task, start: State, timeout: float | None, is_published: bool
) -> tuple[list[Call] | None, State | None, frozenset[str], Variation | None]:
    """The reference's calls as they ran, the state that they leave, its paths with free text, and what else varies."""
    if task.reference is not None and not task.reference:
        return [], start, _NONE, None
    if task.reference is None or not suite.environment.replayable:
        return None, None, _NONE, None
    calls, began = runnable(task.reference), time.time()
    if any(is_returned_in(step.arguments) for step in task.reference):
        goal = await _run_with_returned_values(suite, task, start, calls, timeout)
    else:
        goal = await run_calls(suite, task, start, calls, timeout)
    period, tools = Period(began, time.time()), suite.environment.tools
    if not any(call.changes for call in calls):
        return calls, goal, _NONE, None
    reworded = [_reworded(call, tools[call.tool].info) if call.changes else call for call in calls]
    has_free_text = any(first.arguments != second.arguments for first, second in zip(calls, reworded, strict=True))
    if is_published and not has_free_text:
        return calls, goal, _NONE, None
    learner = VariationLearner(start, goal, calls, period)
    # Running the reference again in other words also shows exactly where its free text ends up.
    again, _ = await replay(suite, task, start, reworded, timeout)
    learner.repeated(again)
    if not is_published:
        was_refused = any(bool(old.changes) != bool(new.changes) for old, new in zip(calls, again, strict=True))
        for _ in range(repeats_needed(suite, calls) - 1 + was_refused):
            learner.repeated((await replay(suite, task, start, calls, timeout))[0])
        await _find_counters(suite, task, start, calls, learner, timeout)
    free_text = _NONE
    if free := learner.free_text():
        written = (leaf for change in start.diff(goal) for leaf in leaves_of(change))
        free_text = frozenset(join_pointer(leaf.path) for leaf in written if (leaf.place, leaf.text) in free)
    if is_published or not (variation := learner.variation()):
        return calls, goal, free_text, None
    variation.read_clock = {at for at in set(variation.written_by.values()) if may_read_clock(tools[calls[at].tool])}
    return calls, goal, free_text, variation


async def _run_with_returned_values(
    suite: Suite, task: Task, start: State, calls: list[Call], timeout: float | None
) -> State:
    """As `run_calls`, for a reference whose arguments use `returned(...)`."""
    async with fresh_session(suite, task, start) as session:
        for at, step in enumerate(task.reference or ()):
            try:
                (calls[at],) = runnable([filled_in(step, calls[:at])])
            except ValueError as error:
                raise located(task, f"reference call {at + 1}, {step.tool}: {error}") from None
            await execute(session, suite.environment.tools, calls[at], _timeout_of(task, timeout))
    return start.apply(change for call in calls for change in call.changes or ())


async def _find_counters(
    suite: Suite, task: Task, start: State, calls: list[Call], learner: VariationLearner, timeout: float | None
) -> None:
    """An id from a counter is the same in every run, and moves only when something else is created first."""

    async def run(order: list[int]) -> None:
        made, _ = await replay(suite, task, start, [calls[at] for at in order], timeout)
        for at, call in zip(order, made, strict=True):
            learner.shifted(at, call)

    creating = {at for at in learner.may_count() if suite.environment.tools[calls[at].tool].info.kind != "generic"}
    if not creating:
        return
    await run([at for at in range(len(calls)) for _ in range(1 + (at in creating))])
    # A tool may take no duplicate, or find the first of two. So its calls are also made with the first of them last.
    by_tool: dict[str, list[int]] = defaultdict(list)
    for at in sorted(creating):
        by_tool[calls[at].tool].append(at)
    for group in (group for group in by_tool.values() if len(group) > 1):
        moved = {at: list[int]() for at in group} | {group[0]: [*group[1:], group[0]]}
        await run([each for at in range(len(calls)) for each in moved.get(at, [at])])


def _reworded(call: Call, info: ToolInfo) -> Call:
    arguments = {
        name: value + OTHER_WORDS if name in info.free_text and isinstance(value, str) else value
        for name, value in call.arguments.items()
    }
    return msgspec.structs.replace(call, arguments=arguments)


async def _start_state(suite: Suite, task: Task) -> State:
    try:
        return await suite.environment.start_state(task.state)
    except ValueError as error:
        raise located(task, f"state: {error}") from None
    except InfrastructureError as error:
        raise InputError(f"the environment cannot be started: {error}") from None
