"""What no task reaches: tools, their errors, the tables that they write, and users' sequences of calls."""

import contextlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict

from ..._util.values import scalars, shorten, split_pointer
from ...app.tracker import APP_CODE, is_error_text
from ...environments.tools import Tool
from ...errors import InputError
from ...grading.tool_code import error_messages
from ...metrics.totals import Ratio, ratio
from ...store.run import Run
from ...trace import Call
from .arguments import ArgumentValues
from .scripted import TaskRunner, is_refused

_MOST_ROUTES = 8  # sequences of calls after which an app may offer a tool
_MOST_CHARACTERS = 400  # of an error
_ANY = "…"
_VARYING = re.compile(r"""[^\s'"(]*\d[^\s'"),]*(?<![.:])|\S+@\S+\w""")
_RAISED_AT = re.compile(r" \([^()]*:\d+\)$")
_EXAMPLES = {"string": "example", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}

ErrorSource = Literal["code", "probes", "traffic"]


class UnreachedTool(TypedDict):
    """A tool that no reference calls. `traffic` counts the conversations that did."""

    tool: str
    traffic: int


class UnreachedError(TypedDict):
    """An error that no reference meets, with "…" for its varying parts, and where it was found."""

    tool: str
    error: str
    found_in: list[ErrorSource]
    traffic: int


class UnreachedTable(TypedDict):
    """A table, service or other top-level part of the state that these tools write and no task does."""

    table: str
    tools: list[str]


class UnreachedSequence(TypedDict):
    """Calls that users cause and no task does, with the number of conversations and the id of the first."""

    calls: list[str]
    conversations: int
    example: str


class TrafficCoverage(TypedDict):
    """The share of a run's conversations whose calls some task has. The others are listed, commonest first."""

    run: str
    covered: Ratio
    sequences: list[UnreachedSequence]


class Coverage(TypedDict):
    """The shares of the known tools, tool errors and written tables that the tasks reach, and those left over.

    Errors and tables are known from the tools' code, the audit's own calls and the traffic, so there may be more.
    The tasks in `without_reference` name no calls, and count only for the tables in their `expect`.
    """

    tools: Ratio
    errors: Ratio
    tables: Ratio
    unreached_tools: list[UnreachedTool]
    unreached_errors: list[UnreachedError]
    unreached_tables: list[UnreachedTable]
    without_reference: list[str]
    traffic: TrafficCoverage | None


class _Reach:
    """The tools, errors and tables of some conversations. The counts are of conversations."""

    def __init__(self, messages: dict[str, list[str]]) -> None:
        self._messages = messages
        self.tools: Counter[str] = Counter()
        self.errors: Counter[tuple[str, str]] = Counter()
        self.writers: dict[str, set[str]] = defaultdict(set)

    def add(self, calls: Sequence[Call], runner: TaskRunner) -> None:
        self.tools.update({call.tool for call in calls if call.error != "unknown_tool"})
        self.errors.update({(call.tool, self._error(call)) for call in calls if _is_own_error(call)})
        for call in calls:
            for path in (split_pointer(change.path) for change in call.changes or ()):
                if path and not runner.key.grading.comparison.ignores(path):
                    self.writers[path[0]].add(call.tool)

    def _error(self, call: Call) -> str:
        """The message in the tool's code that fits, or else the reply without its arguments, ids and numbers."""
        text = " ".join((call.result or "")[:_MOST_CHARACTERS].split())
        if fitting := [each for each in self._messages.get(call.tool, ()) if _fits(each, text)]:
            return max(fitting, key=len)
        text = _RAISED_AT.sub("", text) if call.error == "exception" else text
        for value in scalars(call.arguments):
            if isinstance(value, str) and 2 < len(value) < _MOST_CHARACTERS:
                text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", _ANY, text)
        return _VARYING.sub(_ANY, text.rpartition("Error: ")[2] or text)


def _fits(message: str, text: str) -> bool:
    at = 0
    for part in message.split(_ANY):
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return True


def _failed(call: Call) -> bool:
    return is_refused(call) or is_error_text(call.result or "")  # few logs have a field for it


def _is_own_error(call: Call) -> bool:
    """Whether the tool itself refused or crashed, on arguments that fit its schema."""
    return _failed(call) and call.error in (None, "tool_error", "exception") and not call.injected


async def measure_coverage(runners: Sequence[TaskRunner], arguments: ArgumentValues, traffic: Run | None) -> Coverage:
    """The coverage of the runners' tasks. It comes after the other probes, whose calls show what tools can do."""
    await _try_other_tools(runners, arguments)
    tools = {name: tool for each in runners for name, tool in each.suite.environment.tools.items()}
    messages = {name: error_messages(tool, _ANY) for name, tool in tools.items()}
    tasks, probes, users = _Reach(messages), _Reach(messages), _Reach(messages)
    for runner in runners:
        tasks.add(runner.reference, runner)
        probes.add(list(runner.seen.values()), runner)
        for path in map(split_pointer, runner.task.expect or ()):
            tasks.writers.setdefault("".join(path[:1]), set())
    compared = _compare_traffic(traffic, runners, users) if traffic and runners else None
    found: dict[ErrorSource, Any] = {
        "code": {(tool, message) for tool, each in messages.items() for message in each},
        "probes": probes.errors,
        "traffic": users.errors,
    }
    # Where references are not run, the error that one expects is unknown, so it stands for any of its tool's.
    expected = {
        each.call.tool for r in runners for each in r.key.grading.reference or () if each.meets_error and not each.ran
    }
    errors = {*tasks.errors, *itertools.chain(*found.values())}
    names = {*tools, *users.tools} - {APP_CODE}
    writers = {table: probes.writers[table] | users.writers[table] for table in [*probes.writers, *users.writers]}
    tables = {*writers, *(table for table, by in tasks.writers.items() if by)}
    unreached_tools = sorted(names - tasks.tools.keys(), key=lambda name: (-users.tools[name], name))
    unreached_errors = sorted(
        (each for each in errors if each not in tasks.errors and each[0] not in expected),
        key=lambda each: (-users.errors[each], each),
    )
    unreached_tables = sorted(tables - tasks.writers.keys())
    return {
        "tools": ratio(len(names) - len(unreached_tools), len(names)),
        "errors": ratio(len(errors) - len(unreached_errors), len(errors)),
        "tables": ratio(len(tables) - len(unreached_tables), len(tables)),
        "unreached_tools": [{"tool": name, "traffic": users.tools[name]} for name in unreached_tools],
        "unreached_errors": [
            {
                "tool": each[0],
                "error": shorten(each[1], 200),
                "found_in": [source for source, known in found.items() if each in known],
                "traffic": users.errors[each],
            }
            for each in unreached_errors
        ],
        "unreached_tables": [{"table": table, "tools": sorted(writers[table])} for table in unreached_tables],
        "without_reference": [each.task.id for each in runners if each.task.reference is None],
        "traffic": compared,
    }


async def _try_other_tools(runners: Sequence[TaskRunner], arguments: ArgumentValues) -> None:
    """Call each tool that no reference calls, to see what it writes and, in an app, which tools it leads to."""
    if not runners or not (environment := runners[0].suite.environment).replayable:
        return
    if getattr(environment, "reaches_outside", False):  # made-up arguments must not reach a real service
        return
    runners = [each for each in runners if each.suite.environment is environment]
    distinct = {_names(each.reference): each for each in runners if environment.is_app}
    routes: list[tuple[TaskRunner, list[Call]]] = [(runners[0], [])]
    routes += [(each, each.reference) for each in distinct.values()][:_MOST_ROUTES]
    tried = {call.tool for each in runners for call in each.reference} | {APP_CODE}
    while left := environment.tools.keys() - tried:
        tried.add(name := min(left))
        for runner, earlier in list(routes):
            call = Call(name, _made_up(environment.tools[name], runner, arguments))
            with contextlib.suppress(InputError):  # an app's guard may stop a tool that no task calls
                if (await runner.run([*earlier, call])).calls[-1].error != "unknown_tool":
                    routes.insert(1, (runner, [*earlier, call]))
                    break


def _made_up(tool: Tool, runner: TaskRunner, arguments: ArgumentValues) -> dict[str, Any]:
    """Each required argument as the task's reference gives it to another tool, or any task's, or by its schema."""
    made = {}
    for name in tool.parameters.get("required", ()):
        schema = tool.parameters.get("properties", {}).get(name)
        schema = schema if isinstance(schema, dict) else {}
        own = [call.arguments[name] for call in runner.reference if name in call.arguments]
        values = schema.get("enum") or own or arguments.seen.get(name)
        made[name] = values[0] if values else _EXAMPLES.get(str(schema.get("type")), 1)
    return made


def _names(calls: Iterable[Call], failed: Iterable[bool] | None = None) -> tuple[str, ...]:
    """The agent's calls by name, with errors marked. Repeats in a row count once."""
    marked = zip(calls, failed or itertools.repeat(False), strict=False)
    names = (
        call.tool + " (error)" * (fails or _failed(call))
        for call, fails in marked
        if call.actor == "agent" and call.tool != APP_CODE
    )
    return tuple(name for name, _ in itertools.groupby(names))


def _compare_traffic(run: Run, runners: Sequence[TaskRunner], users: _Reach) -> TrafficCoverage:
    counts: Counter[tuple[str, ...]] = Counter()
    examples: dict[tuple[str, ...], str] = {}
    for attempt in run.attempts():
        # A name with a space is no model's call, but a tracer's record of the app's own code, such as a hand-off.
        calls = [call for call in attempt.trace.calls if " " not in call.tool]
        users.add(calls, runners[0])
        counts[names := _names(calls)] += 1
        examples.setdefault(names, attempt.trace.task)
    reads = {name for name, info in runners[0].key.grading.tools.items() if info.kind == "read"}
    own = {
        _as_logged(_names(each.reference, [step.meets_error for step in each.key.grading.reference]), each, users)
        for each in runners
        if each.key.grading.reference is not None
    }
    missed = [
        (names, times) for names, times in counts.most_common() if not any(_covers(each, names, reads) for each in own)
    ]
    return {
        "run": str(run.path),
        "covered": ratio(counts.total() - sum(times for _, times in missed), counts.total()),
        "sequences": [
            {"calls": [*names], "conversations": times, "example": examples[names]} for names, times in missed
        ],
    }


def _as_logged(names: tuple[str, ...], runner: TaskRunner, users: _Reach) -> tuple[str, ...]:
    """Without the calls that follow a sub-agent's and are nowhere in the traffic, since many logs leave those out."""
    environment, kept, is_inside = runner.suite.environment, [], False
    for name in names:
        tool = name.partition(" ")[0]
        if not (is_inside and tool not in users.tools):
            kept.append(name)
            known = environment.tools.get(tool) if environment.is_app else None
            fields = [*known.parameters.get("properties", ())] if known else []
            is_inside = bool(
                known and len(fields) == 1 and fields[0] in known.info.free_text and known.info.kind != "write"
            )
    return tuple(kept)


def _covers(task: tuple[str, ...], traffic: tuple[str, ...], reads: set[str]) -> bool:
    """A reference that writes may leave out look-ups, so the traffic may have more of them, but not fewer."""
    if reads.issuperset(task):
        return task == traffic
    rest = iter(traffic)
    writes = [[name for name, _ in itertools.groupby(x for x in each if x not in reads)] for each in (task, traffic)]
    return writes[0] == writes[1] and all(name in rest for name in task)
