"""Replaying imported calls in a suite's environment, to read the state that they leave."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from .._util.json_text import encode
from .._util.threads import in_thread
from .._util.values import brief, first_difference, join_pointer, same
from ..agents.limits import DEFAULT_LIMITS
from ..environments.state import State
from ..errors import InputError
from ..grading.answer_key import AnswerKey, GradingConfig, answer_keys, run_calls
from ..grading.attempt import grade_by_rules, grade_recorded, grade_without_blocking, reference_call
from ..grading.matching import NO_INFO
from ..grading.tool_schemas import guessed_kind
from ..published.tau2.rules import Communicated
from ..suite.options import TaskOptions
from ..suite.rules import rule_functions
from ..suite.suite import Suite, suite_for
from ..suite.task import Task
from ..trace import ERRORED_ENDINGS, Call, Grade, Message, Recorded, Step, ToolInfo, Trace
from ..users import user_tools

if TYPE_CHECKING:
    from ..app.app import App


class TaskFinder:
    """Finds the suite's task for a trace that names no expected calls: by id, else by the user's first message."""

    def __init__(self, suite: Suite) -> None:
        tasks = () if suite.rules and not suite.environment.replayable else suite.tasks  # then only its rules apply
        self._ids = {task.id for task in tasks}
        self._by_prompt: dict[str, list[str]] = {}
        for task in tasks:
            if task.prompt:
                self._by_prompt.setdefault(_plain(task.prompt), []).append(task.id)

    def match(self, trace: Trace) -> str | None:
        """Find the trace's task, note it on the trace and return its id."""
        recorded = trace.recorded = trace.recorded or Recorded()
        if recorded.expected is None:
            said = (each.text for each in trace.events if isinstance(each, Message) and each.role == "user")
            same_prompt = self._by_prompt.get(_plain(next(said, "")), [])
            # An id such as 1 may be shared by chance, which shows when the prompt is another task's.
            if trace.task in (same_prompt or self._ids):
                recorded.suite_task = trace.task
            else:
                recorded.suite_task = same_prompt[0] if len(same_prompt) == 1 else None
        return recorded.suite_task


class ImportGrader:
    """Grades imported traces: by replay in the suite where that is possible, and otherwise by its rules and tools."""

    def __init__(
        self, suite: Suite | None, tools: Mapping[str, ToolInfo], timeout: float | None = DEFAULT_LIMITS.tool_timeout
    ) -> None:
        self._suite, self._tools, self._timeout = suite, tools, timeout
        self._finder: TaskFinder | None = None
        self.keys: dict[str, AnswerKey] = {}  # of the suite's own tasks
        self._latest: tuple[bytes, AnswerKey] | None = None  # a task's trials mostly follow one another
        self._grading: GradingConfig | None = None
        self._learnable: dict[str, Task] = {}  # by a tool of unknown kind, a task whose reference calls it
        self.learned: dict[str, ToolInfo] = {}

    async def key(self, trace: Trace) -> AnswerKey | None:
        """The trace's answer key, if it can be replayed."""
        if self._suite is None or not (recorded := trace.recorded) or not can_replay(trace):
            return None
        if recorded.expected is None and recorded.suite_task:
            if recorded.suite_task not in self.keys:
                self.keys[recorded.suite_task] = await key_for_import(self._suite, trace, self._tools, self._timeout)
            return self.keys[recorded.suite_task]
        name = encode([trace.task, recorded.suite_task, recorded.expected, recorded.must_say, recorded.rubric])
        if self._latest is None or self._latest[0] != name:
            self._latest = name, await key_for_import(self._suite, trace, self._tools, self._timeout)
        return self._latest[1]

    async def grade(self, trace: Trace) -> Grade:
        if self._suite is None:
            return grade_recorded(trace, self._tools)
        if not can_replay(trace):
            from .bfcl import has_own_answers  # slow to import

            if has_own_answers(trace):
                return grade_recorded(trace, self._tools)
            self._finder = self._finder or TaskFinder(self._suite)
            self._finder.match(trace)
        if (key := await self.key(trace)) is None:
            return await self._without_replay(trace, self._suite)
        await replay_into(trace, suite_for(self._suite, key.task), key, self._timeout)
        return await grade_without_blocking(trace, key)

    async def state_to_store(self) -> State | None:
        """The state that replays start from. An app is not started only to read it."""
        if self._suite is None or (environment := self._suite.environment).is_only_for_runs:
            return None
        if environment.is_app and not (self.keys or self._latest):
            return None
        return environment.stored_state(await environment.start_state(None))

    async def _without_replay(self, trace: Trace, suite: Suite) -> Grade:
        grading = self._grading = self._grading or self._declared(suite)
        if task := next((self._learnable[call.tool] for call in trace.calls if call.tool in self._learnable), None):
            # One key is enough: making it also runs the other references that show what a tool does.
            (key,) = (await answer_keys(suite, [task], self._timeout, strict=False)).values()
            self.learned = {name: info for name, info in key.grading.tools.items() if name in self._learnable}
            grading = self._grading = replace(grading, tools={**grading.tools, **self.learned})
            self._learnable = {}
        if suite.policy and trace.recorded and not trace.recorded.policy:  # logs often leave out the system prompt
            trace = structs.replace(trace, recorded=structs.replace(trace.recorded, policy=suite.policy))
        if not rule_functions(grading.rules):
            return grade_by_rules(trace, grading)
        try:
            return await asyncio.wait_for(in_thread(grade_by_rules, trace, grading), self._timeout)
        except TimeoutError:
            return Grade("errored", error=f"the Python rules gave no answer within {self._timeout:g} seconds")

    def _declared(self, suite: Suite) -> GradingConfig:
        """What the suite says of its tools without running anything."""
        environment = suite.environment
        tools, defaults = dict(self._tools), {}
        if environment.is_app:  # its tools are known only once it runs, so the run keeps what was learned
            reads = cast("App", environment).reads
            tools |= {name: structs.replace(tools.get(name, NO_INFO), kind="read") for name in reads}
        else:
            tools |= {name: tool.info for name, tool in environment.tools.items()}
            defaults = {name: tool.defaults for name, tool in environment.tools.items() if tool.defaults}
        for task in suite.tasks if environment.replayable else ():
            for name in (call.tool for call in task.reference or () if not task.options.environment):
                is_known = (
                    (name in tools or guessed_kind(name)) if environment.is_app else tools.get(name, NO_INFO).kind
                )
                if not is_known:
                    self._learnable.setdefault(name, task)
        return GradingConfig(tools, rules=suite.rules, defaults=defaults)


def _plain(text: str) -> str:
    return " ".join(text.split()).casefold()


def can_replay(trace: Trace) -> bool:
    """Whether an imported trace has expected calls or a task, and did not error."""
    recorded = trace.recorded or Recorded()
    return trace.ending not in ERRORED_ENDINGS and (recorded.expected is not None or recorded.suite_task is not None)


def require_usable(suite: Suite | None) -> None:
    """Raise InputError if the suite can neither replay a trace nor check it against rules."""
    if suite and not suite.rules:
        _refuse_to_reset(suite)


def _refuse_to_reset(suite: Suite) -> None:
    """Raise InputError if the suite's environment must not be used for replays."""
    if suite.environment.is_only_for_runs:
        raise InputError(f"the environment of {suite.name} is not declared safe to replay")


async def key_for_import(suite: Suite, trace: Trace, tools: Mapping[str, ToolInfo], timeout: float | None) -> AnswerKey:
    """The answer key for an imported trace. The file's own expected calls win, since tasks differ between versions."""
    _refuse_to_reset(suite)
    recorded = trace.recorded
    assert recorded is not None  # see can_replay
    if recorded.expected is None:
        matched = [task for task in suite.tasks if task.id == recorded.suite_task]
        if not matched:
            raise InputError(f"the suite {suite.name} no longer has the task {recorded.suite_task!r}")
        return (await answer_keys(suite, matched, timeout))[matched[0].id]
    for expected in recorded.expected:
        if expected.tool not in suite.environment.tools:
            raise InputError(
                f"task {trace.task!r} expects a call of {expected.tool}, which the suite {suite.name} does not have: "
                "is it the right suite for this file?"
            )
    own = _own_task(suite, trace.task)
    task = Task(
        trace.task,
        "(as recorded)",
        reference=[reference_call(expected).expecting_error() for expected in recorded.expected],
        says=list(map(Communicated, recorded.must_say)),
        rubric=recorded.rubric,
        state=own.state if own else None,
        checks=own.checks if own else (),
        options=TaskOptions(reads_allowed=True),
    )
    (key,) = (await answer_keys(suite, [task], timeout, strict=False)).values()
    return replace(key, grading=replace(key.grading, tools={**tools, **key.grading.tools}))


def _own_task(suite: Suite, id: str) -> Task | None:
    """In tau2's domains with user tools, each task has a start state and assertions that no trace holds."""
    if not user_tools(suite.environment.tools):
        return None
    if (task := next((task for task in suite.tasks if task.id == id), None)) is None:
        raise InputError(f"the suite {suite.name} has no task {id!r}, so the state it starts in is unknown")
    return task


async def replay_into(trace: Trace, suite: Suite, key: AnswerKey, timeout: float | None) -> None:
    """Replay the calls to record their state changes. Each keeps its recorded reply, which the agent acted on."""
    if not suite.environment.replayable:
        raise InputError(f"the environment of {suite.name} is not declared safe to replay")
    recorded = [(event, call) for event in trace.events for call in event.calls]
    for _, call in recorded:
        call.changes = []
    recorded = [(event, call) for event, call in recorded if _is_replayable(call, suite, key)]
    again = [Call(call.tool, call.arguments, raw_arguments=call.raw_arguments) for _, call in recorded]
    await run_calls(suite, key.task, key.start, again, timeout)
    if trace.recorded and not trace.recorded.state_decides and key.task.checks:
        trace.recorded.state_matched = None  # a comparison of databases, where ours is a verdict of assertions
    trace.divergences = []
    is_matched = trace.recorded is not None and trace.recorded.suite_task is not None
    for (event, call), replayed in zip(recorded, again, strict=True):
        call.changes = replayed.changes
        if is_matched and replayed.error and (call.error or call.result == replayed.result):
            call.error = replayed.error  # most formats do not say that a call failed, or how
        if not same_reply(call, replayed):
            where = f"step {event.index}" if isinstance(event, Step) else f"the user's call in turn {event.turn}"
            trace.divergences.append(f"{where}, {call.tool}: {difference(call, replayed)}")


def _is_replayable(call: Call, suite: Suite, key: AnswerKey) -> bool:
    """Whether to replay a call. An unanswered one may never have run, and a tool such as `think` needs no replay."""
    info = key.grading.tools.get(call.tool)
    is_aside = call.tool not in suite.environment.tools and info is not None and info.kind == "generic"
    return call.reached_the_tool and not is_aside


def same_reply(recorded: Call, replayed: Call) -> bool:
    """Whether two replies agree, apart from an error's wording, JSON layout and fields added since."""
    if recorded.error or replayed.error:
        return bool(recorded.error) == bool(replayed.error)
    return recorded.result == replayed.result or same(*_comparable(recorded, replayed))


def difference(recorded: Call, replayed: Call) -> str:
    """Describe the first difference between two replies."""
    old, new = _comparable(recorded, replayed)
    path, old, new = first_difference(old, new)
    place = f" at {join_pointer(path)}" if path else ""
    return f"recorded {brief(old, 100)}{place}, but replayed {brief(new, 100)}"


def _comparable(recorded: Call, replayed: Call) -> tuple[Any, Any]:
    old, new = _content(recorded.result), _content(replayed.result)
    return old, _without_gained_fields(new, old)


def _without_gained_fields(new: Any, old: Any) -> Any:
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(_without_gained_fields, new, old))
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    # A gained record is a real difference, unlike a gained plain field.
    kept = {key: value for key, value in new.items() if key in old or isinstance(value, dict | list)}
    return {key: _without_gained_fields(value, old.get(key)) for key, value in kept.items()}


def _content(reply: str | None) -> Any:
    try:
        return json.loads(reply or "")
    except (ValueError, RecursionError):
        return reply or ""
