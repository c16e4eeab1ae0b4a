"""The suite `bfcl`: one question, one reply, and functions that are never run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._util.values import digest
from ...agents.recorder import Recorder, after_one_reply
from ...environments.memory import Environment
from ...environments.tools import Tool
from ...errors import InputError
from ...grading.steps import GradedSteps, StepRule
from ...suite.calls import ReferenceCall
from ...suite.checks import Check, Scored
from ...suite.options import TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from ...trace import NO_USAGE, Event, Message, Step, Trace
from ...users import ScriptedUser
from ..collector import TaskCollector
from .checker import GroundTruth, Question, SingleTurnChecker, has_answers
from .data import (
    SINGLE_TURN_CATEGORIES,
    AnswerFile,
    BfclFunction,
    QuestionMessage,
    data_folder,
    files_of,
    read_tasks,
    split_id,
)

NOTED = "The call is noted. It has no result, and need not be made again."


class _Row(Struct):
    id: str
    question: list[list[QuestionMessage]]
    function: list[BfclFunction]


@dataclass(frozen=True)
class BfclPrompt:
    """What the model is shown, which a file of results leaves out."""

    functions: Sequence[BfclFunction]
    turns: Sequence[str]
    earlier: Sequence[QuestionMessage] = ()  # a system message, or a conversation so far

    def opening(self) -> list[Event]:
        """The events before the first turn."""
        events: list[Event] = []
        for said in self.earlier:
            if said.role == "assistant":
                index = 1 + sum(isinstance(event, Step) for event in events)
                events.append(Step(index, 0, said.content, usage=NO_USAGE))
            else:
                events.append(Message(said.role, said.content))
        return events


class BfclTask(Task):
    """A task that keeps its question, so that imported results can be completed from it."""

    question: BfclPrompt


def load(data: Path | None, collector: TaskCollector) -> Suite:
    """Load `bfcl`."""
    files = files_of(data_folder(data), SINGLE_TURN_CATEGORIES)
    return collector.suite(Environment(), read_tasks(files, _Row, collector, _task_of_row))


def _task_of_row(row: _Row, category: str, answers: AnswerFile) -> Task:
    answer = answers.to(row.id, GroundTruth) if has_answers(category) else None
    return _task(split_id(row.id)[1], category, prompt_of(row.question, row.function), answer)


def prompt_of(question: list[list[QuestionMessage]], functions: Sequence[BfclFunction]) -> BfclPrompt:
    """The prompt of a single-turn row."""
    if len(question) != 1 or not question[0] or question[0][-1].role != "user":
        raise InputError("question must be one turn that ends with a message of the user's")
    return BfclPrompt(functions, [question[0][-1].content], question[0][:-1])


def _task(id: str, category: str, prompt: BfclPrompt, answer: GroundTruth | None) -> Task:
    question = Question.of(category, prompt.functions, answer)
    calls = [ReferenceCall(each.tool, each.parameters) for each in question.wanted if each.function]
    # The types decide verdicts, and the earlier messages are a part of the question.
    types = [[each.name, _without_descriptions(each)] for each in prompt.functions]
    identity = digest([category, types, msgspec.to_builtins(prompt.earlier)])
    task = BfclTask(
        id,
        prompt.turns[0],
        reference=None if question.needs_call and not question.wanted else calls,
        checks=[Check("bfcl", partial(_outcome, question), ((),), ("trace",), identity, decides=True)],
        rules=[StepRule.of("bfcl", partial(_steps, question))],
        tags=[category],
    )
    environment = Environment({"calls": []})
    for function in prompt.functions:
        environment.tools.setdefault(function.wire_name, tool_of(function))
    task.question = prompt
    task.options = TaskOptions(
        reads_allowed=True,  # upstream credits a broken call, which the usual rule fails
        environment=environment,
        stop=after_one_reply,
        forgiven=frozenset({"truncated"}),
        user=partial(_user, prompt),
    )
    return task


def _without_descriptions(function: BfclFunction) -> Any:
    properties = function.parameters.properties
    return [function.parameters.required, {name: each.get("type") for name, each in properties.items()}]


def tool_of(function: BfclFunction) -> Tool:
    """The function as a tool that only lists the call in the state, so that `explain` and `audit` can edit it."""
    return function.as_tool("write", partial(_note, function.wire_name))


async def _note(name: str, state: Any, /, **arguments: Any) -> str:
    state["calls"].append({"function": name, "arguments": arguments})
    return NOTED


def _outcome(question: Question, start: object, final: object, trace: Trace) -> Scored:
    return SingleTurnChecker(question, trace).outcome()


def _steps(question: Question, trace: Trace, *usual: object) -> GradedSteps:
    return SingleTurnChecker(question, trace).steps()


def _user(prompt: BfclPrompt, recorder: Recorder, client: object) -> ScriptedUser:
    recorder.open_with(prompt.opening())
    return ScriptedUser(())
