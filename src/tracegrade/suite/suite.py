"""A suite: an environment and its tasks."""

import copy
import difflib
import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from .._util.values import join_pointer, normalise_numbers
from ..environments.base import BaseEnvironment
from ..environments.diff import Comparison
from ..errors import InputError
from .checks import pointers
from .faults import Fault
from .matchers import example_of, is_returned_in, keep_decimals
from .rules import Rule
from .task import Task, listed, located, texts


class Suite:
    """An environment and the tasks to run in it.

    Args:
        policy: the system prompt. It is configuration: changing it does not change the tasks' digests.
        greeting: a fixed first message from the agent.
        rules: path rules for every task.
        ignore: paths whose changes never matter, such as timestamps.
        unordered: paths of lists whose order never matters.
        exact_numbers: compare states as a hash of their JSON would: 33 is not 33.0, and rounding noise counts.
        canary: a unique string kept in the suite's files. An attempt in which it turns up is flagged.
        answer_key: texts that the agent must never be shown.
        benchmark_urls: where the suite or its answers are published. Using a tool on one is flagged.
    """

    def __init__(
        self,
        name: str,
        environment: BaseEnvironment,
        tasks: Iterable[Task],
        *,
        policy: str | None = None,
        greeting: str | None = None,
        rules: Sequence[Rule] = (),
        ignore: Sequence[str] = (),
        unordered: Sequence[str] = (),
        exact_numbers: bool = False,
        canary: str | None = None,
        answer_key: Sequence[str] = (),
        benchmark_urls: Sequence[str] = (),
    ) -> None:
        if not isinstance(name, str) or not isinstance(environment, BaseEnvironment):
            raise InputError("a suite is written Suite(name, environment, tasks=[...])")
        if not all(text is None or isinstance(text, str) for text in (policy, greeting, canary)):
            raise InputError(f"suite {name!r}: the policy, the greeting and the canary must be text")
        self.name = name
        self.environment = environment
        self.tasks: tuple[Task, ...] = listed("tasks", tasks, Task, "Task(...)")
        self.policy = policy
        self.greeting = greeting
        self.rules: tuple[Rule, ...] = listed("rules", rules, Rule, "rules such as never_call(...)")
        self.ignore = tuple(map(join_pointer, pointers(ignore)))
        self.unordered = tuple(map(join_pointer, pointers(unordered)))
        self.exact_numbers = exact_numbers
        self.canary = canary
        self.answer_key = texts("answer_key", answer_key)
        self.benchmark_urls = texts("benchmark_urls", benchmark_urls)
        self.source: dict[str, str] = {}  # how a loader found it, so that a run can find it again
        self.not_loaded: dict[str, Sequence[str]] = {}  # the ids and tags of the tasks that a `Selection` left out
        self._validate_ids()
        environment.keep_from_agent({task.defined_at.rpartition(":")[0] for task in self.tasks if task.defined_at})

    def __repr__(self) -> str:
        return f"Suite({self.name!r}, {len(self.tasks)} tasks)"

    def _validate_ids(self) -> None:
        if not self.tasks:
            raise InputError(f"suite {self.name!r} has no tasks")
        first: dict[str, Task] = {}
        for task in self.tasks:
            if task.id in first:
                other = first[task.id].defined_at
                raise located(task, "duplicate task id" + (f"; the first is at {other}" if other else ""))
            first[task.id] = task


def suite_for(suite: Suite, task: Task) -> Suite:
    """The suite, with the task's own environment in place of the suite's if it has one."""
    own = task.options.environment
    if own is None or own is suite.environment:
        return suite
    narrowed = copy.copy(suite)
    narrowed.environment, narrowed.tasks = own, (task,)
    return narrowed


def environments_of(suite: Suite, tasks: Iterable[Task]) -> list[BaseEnvironment]:
    """The suite's environment, and each other one that these tasks have."""
    return list(dict.fromkeys([suite.environment, *(task.options.environment or suite.environment for task in tasks)]))


def validate(suite: Suite) -> None:
    """Check the tasks against the tools. Not done by `Suite`, since tools may be registered after it."""
    for rule in suite.rules:
        if problem := _rule_problem(suite, rule):
            raise InputError(f"suite {suite.name!r}: {problem}")
    for task in suite.tasks:
        own = suite_for(suite, task)
        problems = [_rule_problem(own, rule) for rule in task.rules]
        problems += [_reference_problem(own, task), fault_problem(own, task.faults)]
        if problem := next(filter(None, problems), None):
            raise located(task, problem)


def fault_problem(suite: Suite, faults: Iterable[Fault]) -> str | None:
    if not (faults := list(faults)):
        return None
    if suite.environment.is_app:
        return next(filter(None, (suite.environment.fault_problem(fault.tool) for fault in faults)), None)
    tools = {name: None for environment in environments_of(suite, suite.tasks) for name in environment.tools}
    unknown = next((fault.tool for fault in faults if fault.tool and fault.tool not in tools), None)
    return unknown and f"a fault names the unknown tool {unknown!r}{suggestion(unknown, tools)}"


def _rule_problem(suite: Suite, rule: Rule) -> str | None:
    if suite.environment.is_app:
        return None
    tools = suite.environment.tools
    for name, arguments in rule.arguments_named():
        if name not in tools:
            return f"a rule names the unknown tool {name!r}{suggestion(name, tools)}"
        if unknown := set(arguments) - tools[name].parameters.get("properties", {}).keys():
            return f"a rule names {', '.join(sorted(unknown))}, which is no argument of {name}"
    return None


def _reference_problem(suite: Suite, task: Task) -> str | None:
    tools = suite.environment.tools
    # An app's reference is checked when it is run.
    for number, step in enumerate(() if suite.environment.is_app else task.reference or (), 1):
        if step.tool not in tools:
            return f"reference call {number} names the unknown tool {step.tool!r}{suggestion(step.tool, tools)}"
        try:
            bound = tools[step.tool].bind(normalise_numbers(example_of(dict(step.arguments))))
            if isinstance(step.arguments, dict):
                keep_decimals(step.arguments, bound)
        except ValueError as error:
            if not (step.error_expected or is_returned_in(step.arguments)):
                return f"reference call {number}, {step.tool}: {error}"
    if task.reference and task.expect is None and not suite.environment.replayable:
        return "the environment is not replayable, so the reference cannot give the goal: add expect"
    return None


def comparison_for(suite: Suite, task: Task, ignore: tuple[str, ...]) -> Comparison:
    return Comparison(pointers(suite.ignore + ignore), pointers(suite.unordered + task.unordered), suite.exact_numbers)


@dataclass(frozen=True)
class Selection:
    """The tasks that a command is about to use, so that a published suite need not load the others.

    With `is_exact`, the patterns are the ids of a run, which need not all be in the suite any more.
    """

    patterns: Sequence[str] = ()
    tags: Sequence[str] = ()
    is_exact: bool = False

    @cached_property
    def _ids(self) -> frozenset[str]:
        return frozenset(self.patterns)

    def allows(self, id: str | None, tags: Sequence[str] | None) -> bool:
        """Whether a task may be selected. None stands for what is not known of it."""
        if self.tags and tags is not None and set(self.tags).isdisjoint(tags):
            return False
        if id is None or not self.patterns or id in self._ids:
            return True
        return not self.is_exact and any(fnmatch.fnmatchcase(id, pattern) for pattern in self.patterns)


def select(suite: Suite, patterns: Sequence[str] = (), tags: Sequence[str] = ()) -> list[Task]:
    """The tasks whose id fits any pattern and that have any of the tags. A filter that finds nothing is an error."""
    ids = selected_ids(suite.name, {task.id: task.tags for task in suite.tasks} | suite.not_loaded, patterns, tags)
    return [task for task in suite.tasks if task.id in ids]


def selected_ids(
    suite: str, listed: Mapping[str, Sequence[str]], patterns: Sequence[str], tags: Sequence[str]
) -> set[str]:
    """As `select`, given each task's tags by its id."""
    wanted = set() if patterns else set(listed)
    for pattern in patterns:
        found = [pattern] if pattern in listed else [each for each in listed if fnmatch.fnmatchcase(each, pattern)]
        if not found:
            raise InputError(f"suite {suite!r} has no task {pattern!r}{suggestion(pattern, listed)}")
        wanted.update(found)
    known_tags = {tag: None for own in listed.values() for tag in own}
    for tag in tags:
        if tag not in known_tags:
            raise InputError(f"suite {suite!r} has no tag {tag!r}{suggestion(tag, known_tags)}")
    ids = {id for id in wanted if not tags or set(tags) & set(listed[id])}
    if not ids:
        raise InputError("no task fits both the task filter and the tag filter")
    return ids


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or else a list of them."""
    known = list(known)
    folded = {each.casefold(): each for each in known}
    if close := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"; did you mean {folded[close[0]]!r}?"
    return f"; there are: {', '.join(known[:20])}{', …' * (len(known) > 20)}" if known else ""
