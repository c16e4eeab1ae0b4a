"""The suite `bfcl-multi-turn`, on the simulated services of an installed bfcl-eval."""

from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from ..._util.documents import within
from ..._util.values import digest, shorten
from ...environments.memory import Environment
from ...errors import InputError
from ...grading.steps import StepRule
from ...suite.calls import ReferenceCall
from ...suite.checks import Check
from ...suite.matchers import checked
from ...suite.options import TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from ..bridge import BridgeError
from .cards import INSTALL, MULTI_TURN
from .data import MULTI_TURN_CATEGORIES, Answers, Said, data_folder, files_of, new_bridge, rows
from .functions import Function
from .python_calls import literal_call
from .services import WORKING_DIRECTORY, Services
from .single_turn import Script, ScriptedTask
from .turn_checker import TurnChecker, blame_the_turn


class _Row(Struct):
    id: str
    question: list[list[Said]]
    involved_classes: list[str]
    initial_config: dict[str, Any] = {}
    missed_function: dict[int, list[str]] = {}  # by the turn, from 0, in which they are first offered


def load(data: Path | None) -> Suite:
    folder = data_folder(data)
    files, loader, tasks = files_of(folder, MULTI_TURN_CATEGORIES), _Loader(folder), []
    for category, path in files.items():
        answers = Answers(path, category)
        for place, row in rows(path, _Row):
            answer = answers.to(row.id, list[list[str]])
            with within(place):
                tasks.append(loader.task(row, category, answer))
    return Suite(MULTI_TURN, Environment(), tasks, ignore=[WORKING_DIRECTORY])


class _Loader:
    def __init__(self, folder: Path) -> None:
        self._folder, self._bridge = folder, new_bridge()
        self._functions_of = cache(self._read_functions)
        try:
            self._settings = self._bridge.call("settings")
        except BridgeError as error:
            raise InputError(f"the installed bfcl-eval cannot be used ({error}). {INSTALL}") from None

    def task(self, row: _Row, category: str, answer: list[list[str]]) -> Task:
        if len(answer) != len(row.question) or not answer:
            raise InputError(f"it has {len(row.question)} turns, and its answer has {len(answer)}")
        withheld = {name: turn + 1 for turn, names in row.missed_function.items() for name in names}
        functions = [function for name in row.involved_classes for function in self._functions_of(name)]
        functions.sort(key=lambda function: withheld.get(function.name, 0))
        turns = [self._words(messages, turn in row.missed_function) for turn, messages in enumerate(row.question)]
        scenario = {"classes": row.involved_classes, "config": row.initial_config, "long": "long_context" in category}
        services = Services(self._bridge, scenario, functions)
        reference = [[_reference_call(text, functions) for text in calls] for calls in answer]
        checker = TurnChecker(services, reference, self._settings["step_limit"])
        identity = digest([list(map(len, answer)), withheld])
        task = ScriptedTask(
            row.id,
            turns[0],
            replies=turns[1:],
            reference=[call for calls in reference for call in calls],
            checks=[Check("bfcl", checker.outcome, ((),), ("trace",), identity, decides=True)],
            rules=[StepRule.of("bfcl", blame_the_turn)],
            tags=[category],
        )
        task.script = Script(functions, turns)
        task.options = TaskOptions(
            reads_allowed=True,
            errors_inherited=True,
            environment=services,
            stop=checker.stop,
            withheld=withheld,
            limits={"max_steps": 1000},
        )
        return task

    def _words(self, messages: list[Said], offers_more: bool) -> str:
        if offers_more and not messages:
            return str(self._settings["more_functions"])
        if not messages or any(said.role != "user" for said in messages):
            raise InputError("each turn must hold the user's messages, and no others")
        return "\n\n".join(said.content for said in messages)

    def _read_functions(self, service: str) -> list[Function]:
        if service not in self._settings["documents"]:
            raise InputError(f"the installed bfcl-eval has no service {service}")
        path = self._folder / "multi_turn_func_doc" / self._settings["documents"][service]
        return [function for _, function in rows(path, Function)]


def _reference_call(text: str, functions: list[Function]) -> ReferenceCall:
    try:
        name, values, named = literal_call(text)
        order = next((list(each.parameters.properties) for each in functions if each.name == name), None)
        if order is None or len(values) > len(order):
            raise ValueError("no function of the task's services takes it")
    except ValueError as error:
        raise InputError(f"its answer holds {shorten(text)}, but {error}") from None
    return ReferenceCall(name, checked(dict(zip(order, values, strict=False)) | named), error_expected=True)
