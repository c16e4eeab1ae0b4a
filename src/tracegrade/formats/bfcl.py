"""BFCL's result files, and answers that come with their questions. Verdicts in a file are never read."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from .._util.documents import shaped, within
from .._util.values import is_number, shorten
from ..environments.execution import refuse
from ..errors import InputError
from ..grading.answer_key import run_calls
from ..models.replies import has_call_in_text
from ..published.bfcl.cards import MULTI_TURN, SINGLE_TURN
from ..published.bfcl.checker import GroundTruth, Question, SingleTurnChecker
from ..published.bfcl.data import MULTI_TURN_CATEGORIES, SINGLE_TURN_CATEGORIES, BfclFunction, QuestionMessage, split_id
from ..published.bfcl.replies import (
    WIRE,
    Markup,
    has_flag,
    holds_calls,
    markup_of,
    step_of,
    use_tool_names,
)
from ..published.bfcl.single_turn import NOTED, BfclPrompt, BfclTask, prompt_of, tool_of
from ..suite.suite import Suite, suite_for
from ..trace import Call, CheckResult, Grade, Message, Recorded, Status, Step, Trace, Usage, total_usage
from .base import Format, Imported, Source

_FAILED_REQUEST = "Error during inference"
_OTHER_CATEGORIES = (
    "simple_java",
    "java",
    "exec",
    "rest",
    "sql",
    "memory",
    "web_search",
    "format_sensitivity",
    "multi_turn",
)
_GROUP_FOLDERS = ("non_live", "live", "multi_turn")
_OWN_ANSWERS = "These answers are scored against the functions and accepted values on their own lines, not a suite's."
_ERRORS = (
    "Some requests failed when the answers were made. They are errored here; "
    "upstream fails them, or credits them in the irrelevance categories."
)


def put_in_context(trace: Trace, prompt: BfclPrompt) -> None:
    """Add the questions to a trace that holds only the model's replies."""
    replies = trace.steps
    turns = max((step.turn for step in replies), default=1)
    if trace.ending == "finished" and (turns != len(prompt.turns) or not replies):
        trace.ending, trace.error = "max_steps", f"the file has {turns} turns of an answer to {len(prompt.turns)}"
    trace.events = prompt.opening()
    for turn in range(1, turns + 1):
        trace.events.append(Message("user", "".join(prompt.turns[turn - 1 : turn]), turn))
        trace.events += [step for step in replies if step.turn == turn]
    for index, step in enumerate(trace.steps, 1):
        step.index = index
    for step in replies:
        use_tool_names(step, prompt.functions)


class ResultsCompleter:
    """Adds each task's questions and tool results to the traces of a results file, which holds only replies."""

    def __init__(self, suite: Suite, timeout: float | None) -> None:
        self._suite, self._timeout = suite, timeout
        self._tasks = {task.id: task for task in suite.tasks if isinstance(task, BfclTask)}
        self._seen: set[str] = set()
        self._unknown: list[str] = []

    async def complete(self, trace: Trace) -> None:
        """Add the questions and the tool results to one trace, in place."""
        if (task := self._tasks.get(trace.task)) is None:
            self._unknown.append(trace.task)
            for index, step in enumerate(trace.steps, 1):
                step.index = index
            return
        self._seen.add(task.id)
        put_in_context(trace, task.question)
        trace.recorded = trace.recorded or Recorded()
        trace.recorded.suite_task = task.id
        start = await suite_for(self._suite, task).environment.start_state(None)
        await run_calls(
            self._suite, task, start, [call for step in trace.steps for call in _runnable(step)], self._timeout
        )

    def notes(self) -> list[str]:
        """Notes for the user on unknown tasks and partly answered categories."""
        notes = []
        if self._unknown:
            notes.append(
                f"Some answers ({len(self._unknown):,}, such as {self._unknown[0]}) are to no task in the suite's "
                "data, and are unscored. Is --data of their version?"
            )
        answered = Counter(self._tasks[task].tags[0] for task in self._seen)
        asked = Counter(task.tags[0] for task in self._tasks.values())
        if parts := [
            f"{name} {count:,} of {asked[name]:,}" for name, count in sorted(answered.items()) if count < asked[name]
        ]:
            notes.append(f"The files answer only a part of some categories, and only that counts: {', '.join(parts)}.")
        return notes


def _runnable(step: Step) -> Iterator[Call]:
    is_unread = any(call.raw_arguments is not None for call in step.calls)
    for call in step.calls:
        if is_unread and call.raw_arguments is None:
            refuse(call, "invalid_arguments", "Not run, since another call of this reply cannot be read.")
        elif call.result is None:
            yield call


class _Result(Struct):
    id: str
    result: Any
    input_token_count: Any = None
    output_token_count: Any = None
    latency: Any = None


class _Answered(_Result, kw_only=True):
    question: Any  # text, or a list of turns
    function: list[BfclFunction] | BfclFunction
    ground_truth: GroundTruth | None = None
    category: str | None = None


def _is_answered(line: Any) -> bool:
    return isinstance(line, dict) and {"id", "question", "function", "result"} <= line.keys()


def _is_result(line: Any) -> bool:
    if not (isinstance(line, dict) and "result" in line and isinstance(id := line.get("id"), str)):
        return False
    if line.keys() & {"messages", "question", "request", "response", "input", "output"}:  # another format's
        return False
    return split_id(id)[0] in SINGLE_TURN_CATEGORIES or id.startswith(_OTHER_CATEGORIES)


def _read_answered(line: Any, source: Source) -> Imported:
    row = shaped(line, _Answered)
    category = row.category or split_id(row.id)[0]
    if category not in SINGLE_TURN_CATEGORIES:
        raise InputError(f"its category must be one of {', '.join(SINGLE_TURN_CATEGORIES)}, not {category!r}")
    functions = row.function if isinstance(row.function, list) else [row.function]
    if isinstance(row.question, str):
        prompt = BfclPrompt(functions, [row.question])
    else:
        prompt = prompt_of(shaped(row.question, list[list[QuestionMessage]]), functions)
    question, tools = Question.of(category, functions, row.ground_truth), list(map(tool_of, functions))
    trace = _trace(row, category, None)
    put_in_context(trace, prompt)
    trace.recorded = recorded = Recorded(tags=[category], schemas=[tool.schema for tool in tools])
    for step in trace.steps:
        step.wire = {WIRE: {"own_answers": True}}
    for call in trace.calls:
        if all(call.tool != tool.name for tool in tools):
            refuse(call, "unknown_tool", f"Tool '{call.tool}' not found.")
        elif call.raw_arguments is not None:
            refuse(call, "invalid_arguments", "The arguments are not a valid JSON object.")
        else:
            call.result = NOTED
    if trace.ending == "finished":
        grade = _grade(SingleTurnChecker(question, trace))
        recorded.grade, recorded.passed = msgspec.to_builtins(grade), grade.status == "passed"
    agent = source.name.partition(".json")[0]
    notes = [_OWN_ANSWERS, *[_ERRORS] * (trace.ending != "finished")]
    infos = {tool.name: tool.info for tool in tools}
    return Imported("BFCL answers", SINGLE_TURN, agent if source.path else None, [trace], infos, 1, notes=notes)


def _grade(checker: SingleTurnChecker) -> Grade:
    outcome, (steps, made, wanted, _) = checker.outcome(), checker.steps()
    checks = [CheckResult("python", outcome.passed, outcome.message)]
    status: Status = "passed" if outcome.passed else "failed"
    return Grade(status, checks, [], steps, outcome.passed, made, wanted, scores=dict(outcome.scores))


def has_own_answers(trace: Trace) -> bool:
    """Whether the trace's line came with its own accepted answers, which a suite's must not replace."""
    return any(has_flag(step, "own_answers") for step in trace.steps)


def _read_results(lines: list[Any], source: Source) -> Imported:
    rows = []
    for number, line in enumerate(lines, 1):
        with within(f"record {number}"):
            rows.append((number, shaped(line, _Result)))
    model = _model_of(source)
    markup = None if any(_any_calls(row.result) for _, row in rows) else markup_of(model or "")
    by_suite: dict[str, list[Trace]] = {SINGLE_TURN: [], MULTI_TURN: []}
    notes = []
    for number, row in rows:
        category = split_id(row.id)[0]
        if category in (*SINGLE_TURN_CATEGORIES, *MULTI_TURN_CATEGORIES):
            with within(f"record {number}"):
                trace = _trace(row, category, markup)
            trace.task = split_id(row.id)[1]
            by_suite[MULTI_TURN if category in MULTI_TURN_CATEGORIES else SINGLE_TURN].append(trace)
            if trace.task != row.id:
                notes.append("The ids are an earlier version's, whose questions may differ from the suite's.")
        else:
            notes.append(f"Answers in {source.name} are of categories that no suite here has, and are left out.")
    if all(by_suite.values()):
        raise InputError("it mixes single-turn and multi-turn answers, which belong to two suites; split it")
    suite = MULTI_TURN if by_suite[MULTI_TURN] else SINGLE_TURN
    traces = by_suite[suite]
    notes += [_ERRORS] * any(trace.ending == "infrastructure_error" for trace in traces)
    steps = [step for trace in traces for step in trace.steps]
    if markup in (None, "python") and not any(step.calls for step in steps):
        for trace in filter(_has_marked_up_call, traces):
            trace.ending, trace.error = "infrastructure_error", "its call is in a markup that cannot be read here"
            notes.append(
                f"No call in {source.name} could be read, and the answers that hold one are errored: upstream may "
                "have a decoder of its own for this model. The model's folder name decides how text is read."
            )
    notes = list(dict.fromkeys(notes))
    return Imported("BFCL results", suite, model, traces, {}, 1, notes=notes, needs_suite=True)


def _has_marked_up_call(trace: Trace) -> bool:
    """Whether a reply holds a call in tags or in JSON, whatever function it names."""
    return any(has_call_in_text(step.text, re.findall(r"""["']([\w.-]+)["']""", step.text)) for step in trace.steps)


def _model_of(source: Source) -> str | None:
    """Upstream writes result/MODEL/GROUP/BFCL_v4_CATEGORY_result.json, and earlier had no GROUP."""
    if source.path is None:
        return None
    folder = source.path.parent
    if folder.name in _GROUP_FOLDERS:
        return folder.parent.name
    is_known = "FC" in folder.name.split("-") or markup_of(folder.name) != "python"
    return folder.name if folder.parent.name == "result" or is_known else None


def _any_calls(result: Any) -> bool:
    return holds_calls(result) or (isinstance(result, list) and any(map(_any_calls, result)))


def _trace(row: _Result, category: str, markup: Markup | None) -> Trace:
    """A trace of the agent's steps alone, without the questions."""
    trace = Trace(row.id, 0, recorded=Recorded(tags=[category]))
    if isinstance(row.result, str) and row.result.startswith(_FAILED_REQUEST):
        trace.ending, trace.error = "infrastructure_error", shorten(row.result, 300)
        return trace
    is_multi_turn = category in MULTI_TURN_CATEGORIES
    for turn, results in enumerate(shaped(row.result, list[list[Any]]) if is_multi_turn else [[row.result]]):
        for at, result in enumerate(results or [""]):
            step = step_of(result, markup)
            measures = (row.input_token_count, row.output_token_count, row.latency)
            read, written, step.seconds = (_measure(each, (turn, at) if is_multi_turn else ()) for each in measures)
            step.turn, step.usage = turn + 1, Usage(*(None if each is None else int(each) for each in (read, written)))
            trace.events.append(step)
    trace.usage = total_usage(step.usage or Usage() for step in trace.steps)
    times = [step.seconds for step in trace.steps if step.seconds is not None]
    trace.seconds = sum(times) if len(times) == len(trace.steps) else None
    return trace


def _measure(value: Any, place: tuple[int, ...]) -> float | None:
    for index in place:
        value = value[index] if isinstance(value, list) and index < len(value) else None
    return float(value) if is_number(value) and 0 <= value < 1e15 else None


ANSWERS = Format("BFCL answers (lines with question, function and result)", _is_answered, _read_answered, per_line=True)
RESULTS = Format(
    "BFCL results (lines with id and result)",
    lambda lines: isinstance(lines, list) and any(map(_is_result, lines[:8])),
    _read_results,
)
