"""The suite `bfcl-multi-turn`: its environment, on the services of an installed bfcl-eval, and its checker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from ..._util.threads import in_thread
from ..._util.values import MISSING, brief, digest, first_difference, join_pointer, shorten
from ...environments.base import BaseEnvironment, Reply, Session
from ...environments.memory import Environment
from ...environments.state import State
from ...environments.tools import Tool
from ...errors import InputError, ToolError
from ...grading.steps import GradedSteps, StepRule
from ...suite.calls import ReferenceCall
from ...suite.checks import Check, Scored
from ...suite.matchers import checked
from ...suite.options import TaskOptions, TurnGoals
from ...suite.suite import Suite
from ...suite.task import Task
from ...trace import PASSING, Call, Change, CheckResult, Ending, Message, StepGrade, Trace
from ..bridge import Bridge, BridgeError
from ..collector import TaskCollector
from .cards import INSTALL
from .data import (
    MULTI_TURN_CATEGORIES,
    AnswerFile,
    BfclFunction,
    QuestionMessage,
    data_folder,
    files_of,
    new_bridge,
    read_tasks,
    rows,
)
from .replies import literal_call
from .single_turn import BfclPrompt, BfclTask

CALL_SECONDS = 20.0
GAVE_UP = "the function did not finish, and was stopped"
WORKING_DIRECTORY = "/working_directory"  # shown, though upstream does not compare it

_FAILED = "after turn "


class ServiceEnvironment(BaseEnvironment):
    """One multi-turn task's simulated services, as an environment."""

    def __init__(self, bridge: Bridge, scenario: dict[str, Any], functions: Sequence[BfclFunction]) -> None:
        super().__init__(replayable=True)
        self.bridge, self.scenario = bridge, scenario
        for each in functions:
            self.tools[each.name] = each.as_tool("generic" if each.name == "cd" else None, _elsewhere)

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        return State.of((await self.run_calls([]))["state"])

    async def open(self, start: State) -> Session:
        return _Session(self, start, [])

    async def run_calls(self, calls: list[Any]) -> Any:
        """Run the calls on fresh services. Returns the last result and the final state."""
        return await in_thread(self.bridge.call, "run_calls", timeout=CALL_SECONDS, scenario=self.scenario, calls=calls)


def _elsewhere() -> None:
    """Stands for a method of a service, which runs in the child."""


class _Session(Session):
    """Replays the earlier calls before each new one, so that nothing is lost if the child process is stopped."""

    def __init__(self, services: ServiceEnvironment, state: State, calls: list[Any]) -> None:
        super().__init__(services)
        self._services, self._state, self._calls = services, state, calls
        self._changes: list[Change] = []

    def branch(self) -> "_Session":
        return _Session(self._services, self._state, self._calls)

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        calls, self._changes = [*self._calls, (tool.name, arguments)], []
        try:
            result = await self._services.run_calls(calls)
        except BridgeError:
            await self._services.run_calls(self._calls)  # if this fails too, the call was not the cause
            result = None
        if result is None:  # raised outside the handler, or it would count as a wrapped outage
            raise ToolError(GAVE_UP)
        state = State.of(result["state"])
        self._calls, self._state, self._changes = calls, state, self._state.diff(state)
        if result["failed"]:
            raise ToolError(result["text"])
        return Reply(result["text"], self._changes, result["text"].startswith(('{"', "{}")))

    async def changes_despite_error(self) -> list[Change]:
        return self._changes


@dataclass(frozen=True)
class TurnChecker:
    """Checks a multi-turn attempt against the reference after each turn."""

    services: ServiceEnvironment
    reference: Sequence[Sequence[ReferenceCall]]  # by turn
    step_limit: int

    def stop(self, trace: Trace) -> tuple[Ending, str | None] | None:
        """Upstream stops an agent once it is over the limit. In the last turn, what it did until then is checked."""
        turn = min(trace.events[-1].turn, len(self.reference))
        steps = [step for step in trace.steps if step.turn == turn and step.calls]
        # Where the model is not seen, a step may be a part of a reply, so the reference's calls must fit one by one.
        most = max(self.step_limit, len(self.reference[turn - 1]))
        if len(steps) <= most and sum(step.usage is not None for step in steps) <= self.step_limit:
            return None
        if turn == len(self.reference):
            return "finished", None
        return "max_steps", f"the agent took more than {self.step_limit} steps in turn {turn}"

    def outcome(self, start: object, final: object, trace: Trace) -> Scored:
        """Replay the attempt and the reference turn by turn, and report the first mismatch."""
        turns = sum(isinstance(event, Message) and event.role == "user" for event in trace.events)
        reference = self.reference
        if turns == 1 and trace.ending == "finished":  # `audit` makes all its calls in one turn
            reference = [[call for calls in reference for call in calls]]
        made = [
            [call for step in trace.steps if step.turn == turn for call in step.calls]
            for turn in range(1, len(reference) + 1)
        ]
        idle = next((at for at, calls in enumerate(made) if reference[at] and all(map(_is_unread, calls))), None)
        mismatch = self.services.bridge.call(
            "first_mismatch",
            scenario=self.services.scenario,
            made=[[(call.tool, call.arguments) for call in calls if _ran(call)] for calls in made[:idle]],
            wanted=[[(call.tool, call.arguments) for call in calls] for calls in reference],
        )
        if mismatch:
            return Scored(False, f"{_FAILED}{mismatch['turn']}, {_in_words(mismatch, reference[mismatch['turn'] - 1])}")
        if idle is not None:
            return Scored(
                False,
                f"{_FAILED}{idle + 1}, no call was made in it; the reference begins with {_shown(reference[idle][0])}",
            )
        return Scored(True, "the state and the results match the reference's after every turn")

    def first_missed(self, trace: Trace) -> int | None:
        """The first turn that fails."""
        scored = self.outcome(None, None, trace)
        return None if scored.passed else _turn_in(scored.message)


def _turn_in(failure: str) -> int:
    return int(failure.removeprefix(_FAILED).partition(",")[0])


def _is_unread(call: Call) -> bool:
    return call.raw_arguments is not None


def _ran(call: Call) -> bool:
    return call.reached_the_tool and call.result != f"Error: {GAVE_UP}"


def _shown(call: ReferenceCall) -> str:
    return f"{call.tool} {brief(call.arguments, 120)}"


def _in_words(mismatch: dict[str, Any], reference: Sequence[ReferenceCall]) -> str:
    if "result" in mismatch:
        call = reference[mismatch["position"]]
        return f"no call has given the result of {_shown(call)}: {shorten(mismatch['result'], 120)}"
    path, actual, expected = first_difference(mismatch["actual"], mismatch["expected"])
    given = "absent" if actual is MISSING else brief(actual)
    wanted = "nothing there" if expected is MISSING else brief(expected)
    return f"{join_pointer((*mismatch['path'], *path))} is {given}, and the reference has {wanted}"


def _grade_failed_turn(trace: Trace, checks: Sequence[CheckResult], grade: Callable[[], GradedSteps]) -> GradedSteps:
    """The usual step grades, but if no step of the failed turn is marked as a fault, its last step is."""
    usual = grade()
    failure = next((check.message for check in checks if check.message.startswith(_FAILED)), None)
    if failure is None:
        return usual
    turn = _turn_in(failure)
    within = [at for at, step in enumerate(trace.steps) if step.turn == turn]
    if within and all(usual.steps[at].verdict in (None, "ungraded", *PASSING) for at in within):
        usual.steps[within[-1]] = StepGrade("skipped_tool", failure, "reference", usual.steps[within[-1]].calls)
    return usual


class _Row(Struct):
    id: str
    question: list[list[QuestionMessage]]
    involved_classes: list[str]
    initial_config: dict[str, Any] = {}
    missed_function: dict[int, list[str]] = {}  # by the turn, from 0, in which they become available


def load(data: Path | None, collector: TaskCollector) -> Suite:
    """Load `bfcl-multi-turn`."""
    folder = data_folder(data)
    tasks = read_tasks(files_of(folder, MULTI_TURN_CATEGORIES), _Row, collector, _Loader(folder).task)
    return collector.suite(Environment(), tasks, ignore=[WORKING_DIRECTORY])


class _Loader:
    def __init__(self, folder: Path) -> None:
        self._folder, self._bridge = folder, new_bridge()
        self._functions_of = cache(self._read_functions)
        try:
            self._settings = self._bridge.call("settings")
        except BridgeError as error:
            raise InputError(f"the installed bfcl-eval cannot be used ({error}). {INSTALL}") from None

    def task(self, row: _Row, category: str, answers: AnswerFile) -> Task:
        answer = answers.to(row.id, list[list[str]])
        if len(answer) != len(row.question) or not answer:
            raise InputError(f"it has {len(row.question)} turns, and its answer has {len(answer)}")
        withheld = {name: turn + 1 for turn, names in row.missed_function.items() for name in names}
        functions = [function for name in row.involved_classes for function in self._functions_of(name)]
        functions.sort(key=lambda function: withheld.get(function.name, 0))
        turns = [self._words(messages, turn in row.missed_function) for turn, messages in enumerate(row.question)]
        scenario = {"classes": row.involved_classes, "config": row.initial_config, "long": "long_context" in category}
        services = ServiceEnvironment(self._bridge, scenario, functions)
        reference = [[_reference_call(text, functions) for text in calls] for calls in answer]
        checker = TurnChecker(services, reference, self._settings["step_limit"])
        identity = digest([list(map(len, answer)), withheld])
        task = BfclTask(
            row.id,
            turns[0],
            replies=turns[1:],
            reference=[call for calls in reference for call in calls],
            checks=[Check("bfcl", checker.outcome, ((),), ("trace",), identity, decides=True)],
            rules=[StepRule.of("bfcl", _grade_failed_turn)],
            tags=[category],
        )
        task.question = BfclPrompt(functions, turns)
        task.options = TaskOptions(
            reads_allowed=True,
            errors_inherited=True,
            environment=services,
            stop=checker.stop,
            withheld=withheld,
            limits={"max_steps": 1000},
            turn_goals=TurnGoals(
                [turn for turn, calls in enumerate(reference, 1) for _ in calls], checker.first_missed
            ),
        )
        return task

    def _words(self, messages: list[QuestionMessage], offers_more: bool) -> str:
        if offers_more and not messages:
            return str(self._settings["more_functions"])
        if not messages or any(said.role != "user" for said in messages):
            raise InputError("each turn must hold the user's messages, and no others")
        return "\n\n".join(said.content for said in messages)

    def _read_functions(self, service: str) -> list[BfclFunction]:
        if service not in self._settings["documents"]:
            raise InputError(f"the installed bfcl-eval has no service {service}")
        path = self._folder / "multi_turn_func_doc" / self._settings["documents"][service]
        return list(rows(path, BfclFunction))


def _reference_call(text: str, functions: list[BfclFunction]) -> ReferenceCall:
    try:
        name, values, named = literal_call(text)
        order = next((list(each.parameters.properties) for each in functions if each.name == name), None)
        if order is None or len(values) > len(order):
            raise ValueError("no function of the task's services takes it")
    except ValueError as error:
        raise InputError(f"its answer holds {shorten(text)}, but {error}") from None
    return ReferenceCall(name, checked(dict(zip(order, values, strict=False)) | named), error_expected=True)
