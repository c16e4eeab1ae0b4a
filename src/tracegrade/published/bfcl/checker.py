"""Grades a single-turn answer by BFCL's rules for Python, quirks included.

The outcome, its scores and the step grades all come from one comparison.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._util.values import MISSING, brief, same, shorten
from ...errors import InputError
from ...grading.steps import GradedSteps, step_grade
from ...suite.checks import Scored
from ...suite.matchers import Matcher
from ...trace import PASSING, CallGrade, StepGrade, Trace, Verdict
from .data import BfclFunction, wire_name
from .replies import arguments_as_written, tries_to_call

_TYPES: dict[str, type] = {"integer": int, "float": float, "boolean": bool, "array": list, "tuple": list, "dict": dict}
_LOOSE = str.maketrans("'", '"', " ,./-_*^")
_OPTIONAL = ""  # among the accepted values: it may be left out

# A list in the place of a call's parameters is a stray entry, as upstream has had. No call matches it.
GroundTruth = list[dict[str, dict[str, list[Any]] | list[Any]]]


@dataclass(frozen=True)
class AcceptedValues(Matcher):
    """The accepted values of one parameter."""

    options: list[Any]
    schema: Mapping[str, Any] | None  # None where the answer names a parameter that the function lacks
    is_required: bool

    def accepts(self, value: Any) -> bool:
        return self.fault(value) is None

    def spec(self) -> dict[str, Any]:
        return {"$accepted": self.options}

    def example(self) -> Any:
        values = [_instance(option) for option in self.options if option != _OPTIONAL]
        candidates: list[Any] = [*values, MISSING, *self.options, []]
        return next(filter(self.accepts, candidates), candidates[0])

    def fault(self, value: Any) -> str | None:
        """What is wrong with the value, as a phrase to follow the parameter's name. None if it is accepted."""
        if value is MISSING:
            return None if _OPTIONAL in self.options and not self.is_required else "is missing"
        if self.schema is None:
            return "is no parameter of the function"
        declared = str(self.schema.get("type"))
        wanted, inner = _TYPES.get(declared, str), self._item_type()
        if declared == "tuple" and type(value) is tuple:
            value = list(value)
        elif declared == "float" and type(value) is int and abs(value) < 1e308:
            value = float(value)
        answered = _first_type(self.options)
        if type(value) not in (wanted, answered):
            return f"is {_shown(value)}, of type {type(value).__name__} and not {declared}"
        if type(value) is list and inner and not self._items_fit(value, inner):
            return f"is {_shown(value)}, whose items are not all of type {inner.__name__}"
        # An answer of another type than the declared one stands for a variable, and is compared exactly.
        if answered not in (None, wanted):
            is_accepted = value in self.options
        else:
            is_accepted = any(_equals(value, option, inner) for option in self.options)
        if is_accepted:
            return None
        shown = [brief(option, 100) for option in self.options if option != _OPTIONAL][:4]
        return f"is {_shown(value)}, and must be {' or '.join(shown + ['left out'] * self.accepts(MISSING))}"

    def _item_type(self) -> type | None:
        if not self.schema or self.schema.get("type") not in ("array", "tuple"):
            return None
        items = self.schema.get("items")
        return _TYPES.get(str(items.get("type")), str) if isinstance(items, dict) else None

    def _items_fit(self, items: list[Any], inner: type) -> bool:
        return any(
            not isinstance(option, list) or all(type(item) in (inner, _first_type(option)) for item in items)
            for option in self.options
        )


@dataclass(frozen=True)
class AcceptedCall:
    """One expected call, with the accepted values of each parameter."""

    tool: str
    parameters: dict[str, AcceptedValues]
    function: BfclFunction | None  # None where the answer names a function that the question does not list

    @classmethod
    def of(cls, tool: str, function: BfclFunction | None, answer: Mapping[str, list[Any]]) -> "AcceptedCall":
        """Build it from one entry of the ground truth."""
        schemas, required = (function.parameters.properties, function.parameters.required) if function else ({}, [])
        accepted = {
            name: AcceptedValues(options, schemas.get(name), name in required) for name, options in answer.items()
        }
        return cls(tool, accepted, function)

    def faults(self, arguments: Mapping[str, Any]) -> Iterator[str]:
        """What is wrong with these arguments, a phrase for each parameter."""
        if self.function is None:
            yield "the answer names a function that the question does not list"
            return
        declared = self.function.parameters
        for name in dict.fromkeys([*arguments, *self.parameters, *declared.required]):
            if name in self.parameters:
                fault = self.parameters[name].fault(arguments.get(name, MISSING))
            elif name not in arguments:
                fault = "is missing"
            else:
                fault = "must be left out" if name in declared.properties else "is no parameter of the function"
            if fault:
                yield f"{shorten(str(name), 60)} {fault}"


def _shown(value: Any) -> str:
    try:
        return brief(value, 100)
    except (TypeError, ValueError):  # a prompted reply may hold what JSON cannot
        return "a value with no JSON form"


def _first_type(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != _OPTIONAL), None)


def _loose(value: Any) -> Any:
    return value.translate(_LOOSE).lower() if isinstance(value, str) else value


def _members(value: Any) -> list[Any] | None:
    """A value's items. Upstream iterates over whatever is in a list's place, so "" is the empty list."""
    return list(value) if isinstance(value, list | str | dict) else None


def _equals(value: Any, option: Any, inner: type | None) -> bool:
    if isinstance(value, dict):
        return _fits(value, option)
    if not isinstance(value, list):
        return bool(_loose(value) == _loose(option))
    members = _members(option)
    if members is None or len(members) != len(value):
        return False
    if inner is dict:
        return all(map(_fits, value, members))
    return list(map(_loose, value)) == list(map(_loose, members))


def _fits(value: Any, option: Any) -> bool:
    """In an accepted dict, each key has accepted values of its own."""
    if not (isinstance(value, dict) and isinstance(option, dict) and value.keys() <= option.keys()):
        return False
    return all(
        _loose(value[key]) in map(_loose, _members(accepted) or ())
        if key in value
        else isinstance(accepted, list | str | dict) and _OPTIONAL in accepted
        for key, accepted in option.items()
    )


def _instance(option: Any) -> Any:
    """An example of a value that this option accepts."""
    if isinstance(option, list):
        return list(map(_instance, option))
    if not (isinstance(option, dict) and all(isinstance(each, list) for each in option.values())):
        return option
    given = {key: [each for each in accepted if each != _OPTIONAL] for key, accepted in option.items()}
    return {key: values[0] for key, values in given.items() if values}


@dataclass(frozen=True)
class Question:
    """A single-turn question's functions, and the calls that answer it."""

    functions: Sequence[BfclFunction]
    needs_call: bool
    wanted: Sequence[AcceptedCall] = ()  # empty where any call is accepted, or none is

    @classmethod
    def of(cls, category: str, functions: Sequence[BfclFunction], answer: GroundTruth | None) -> "Question":
        """Build it from a row's category, functions and ground truth."""
        if not has_answers(category):
            return cls(functions, needs_call="irrelevance" not in category)
        if not (answer and functions and all(len(each) == 1 for each in answer)):
            raise InputError("it needs functions, and a ground_truth that lists calls of one function each")
        calls = [next(iter(each.items())) for each in answer]
        if "simple" in category:  # the answer's own name is not looked at
            calls = [(functions[0].name, calls[0][1])]
        by_name = {function.name: function for function in reversed(functions)}
        wanted = [
            AcceptedCall.of(wire_name(name), by_name.get(name), each)
            if isinstance(each, dict)
            else AcceptedCall(name, {}, None)
            for name, each in calls
        ]
        return cls(functions, True, wanted)


def has_answers(category: str) -> bool:
    """Whether the category has a file of accepted answers."""
    return "relevance" not in category


class SingleTurnChecker:
    """Grades one attempt at a question. Steps of turn 0 are a part of the question, and are not graded."""

    def __init__(self, question: Question, trace: Trace) -> None:
        self._question, self._trace = question, trace
        self._steps = [step for step in trace.steps if step.turn]
        self._calls = [call for step in self._steps for call in step.calls]
        self._arguments = [each for step in self._steps for each in arguments_as_written(step)]
        # One call that cannot be read makes the whole reply one without calls.
        self._is_readable = bool(self._calls) and all(call.raw_arguments is None for call in self._calls)
        self._in_prose = not self._calls and any(tries_to_call(step.text, question.functions) for step in self._steps)
        self._tried = bool(self._calls) or self._in_prose
        self._is_empty = not (self._calls or any(step.text.strip() for step in self._steps))

    @property
    def passed(self) -> bool:
        """Whether upstream's checker would accept the reply."""
        if wanted := self._question.wanted:
            return len(self._matched) == len(wanted) == len(self._calls)
        return self._is_readable == self._question.needs_call

    def outcome(self) -> Scored:
        """The outcome, with scores for deciding to call, selecting the function and filling in its arguments."""
        question = self._question
        scores = {"deciding": float(self._tried == question.needs_call)}
        if question.wanted and self._tried:
            names = Counter(call.tool for call in self._calls if call.error != "unknown_tool")
            is_chosen = names == Counter(each.tool for each in question.wanted) and names.total() == len(self._calls)
            scores["selecting"] = float(is_chosen)
            if is_chosen:
                scores["populating"] = float(self.passed)
        if self.passed and not question.needs_call:
            scores |= {"broken_abstention": float(self._tried), "empty_abstention": float(self._is_empty)}
        return Scored(self.passed, self._message(), scores)

    def steps(self) -> GradedSteps:
        """The step grades, from the same comparison as the outcome."""
        grades = iter(self._grades)
        graded = [step_grade([next(grades) for _ in step.calls if step.turn]) for step in self._trace.steps]
        if self._steps and (fault := self._fault_of_the_reply()):
            at = max(range(len(graded)), key=lambda at: (bool(graded[at].calls), at))
            if graded[at].verdict is None or graded[at].verdict in PASSING:
                graded[at] = StepGrade(*fault, "reference", graded[at].calls)
        elif self._steps and not self._calls:
            graded[-1] = StepGrade("valid", "rightly makes no call", "reference")
        return GradedSteps(graded, len(self._matched), len(self._question.wanted))

    def _message(self) -> str:
        faults = [
            f"{shorten(call.tool, 60)}: {grade.reason}"
            for call, grade in zip(self._calls, self._grades, strict=True)
            if grade.verdict not in PASSING
        ]
        if fault := self._fault_of_the_reply():
            faults.append(fault[1])
        if not self.passed:
            return faults[0] + f" (and {len(faults) - 1} more)" * (len(faults) > 1)
        if self._question.needs_call:
            return "the calls are accepted"
        if self._tried:
            return "credited as making no call, only because its call cannot be read"
        return "credited as making no call, though the reply is empty" if self._is_empty else "rightly makes no call"

    def _fault_of_the_reply(self) -> tuple[Verdict, str] | None:
        """A fault of the reply as a whole, which no single call accounts for."""
        if self._in_prose:
            return "wrong", "the reply holds a call that cannot be read as one"
        if not self._question.needs_call:
            return ("wrong", "the reply is empty") if self._is_empty else None
        taken = {*self._matched.values(), *self._meant_as.values()}
        if missing := [each.tool for at, each in enumerate(self._question.wanted) if at not in taken]:
            return "skipped_tool", f"never calls {', '.join(missing)}" + " for another part" * bool(self._calls)
        return None if self._calls else ("skipped_tool", "makes no call, though a function fits the request")

    def _is_of(self, position: int, wanted: AcceptedCall) -> bool:
        return self._calls[position].tool == wanted.tool and self._calls[position].error != "unknown_tool"

    def _faults(self, position: int, wanted: AcceptedCall) -> list[str]:
        if self._calls[position].raw_arguments is not None:
            return ["the arguments are not a valid JSON object"]
        return list(wanted.faults(self._arguments[position]))

    @cached_property
    def _matched(self) -> dict[int, int]:
        """Maps each accepted call to its expected call. As upstream, each expected call takes the first that fits."""
        matched: dict[int, int] = {}
        for at, wanted in enumerate(self._question.wanted):
            for position in range(len(self._calls)):
                if position not in matched and self._is_of(position, wanted) and not self._faults(position, wanted):
                    matched[position] = at
                    break
        return matched

    @cached_property
    def _meant_as(self) -> dict[int, int]:
        """Maps each other call to the unmatched expected call that it most resembles."""
        distances = sorted(
            (0, len(self._faults(position, wanted)), position, at)
            if self._is_of(position, wanted)
            else (1, 0, position, at)
            for at, wanted in enumerate(self._question.wanted)
            if at not in self._matched.values()
            for position in range(len(self._calls))
            if position not in self._matched and not self._is_repeat(position)
        )
        pairs: dict[int, int] = {}
        for *_, position, at in distances:
            if position not in pairs and at not in pairs.values():
                pairs[position] = at
        return pairs

    def _is_repeat(self, position: int) -> bool:
        call = self._calls[position]
        others = map(self._calls.__getitem__, self._matched)
        return call.raw_arguments is None and any(
            other.tool == call.tool and same(other.arguments, call.arguments) for other in others
        )

    @cached_property
    def _grades(self) -> list[CallGrade]:
        return list(map(self._grade, range(len(self._calls))))

    def _grade(self, position: int) -> CallGrade:
        call, question = self._calls[position], self._question
        if not question.needs_call:
            return CallGrade("unneeded", "no available function fits the request", "reference")
        if not question.wanted:
            if call.raw_arguments is not None:
                return CallGrade("wrong_arguments", "the arguments are not a valid JSON object", "rule", False)
            return CallGrade("valid", "any call is accepted in this category", "reference", True)
        if position in self._matched:
            return CallGrade("useful", "matches an accepted answer", "reference", True)
        if call.error == "unknown_tool" or all(call.tool != each.wire_name for each in question.functions):
            return CallGrade("wrong_tool", "there is no function of this name")
        if position in self._meant_as:
            wanted = question.wanted[self._meant_as[position]]
            if not self._is_of(position, wanted):
                return CallGrade("wrong_tool", f"a call in the place of {wanted.tool}", "reference")
            return CallGrade("wrong_arguments", "; ".join(self._faults(position, wanted)[:3]), "reference", False)
        if self._is_repeat(position):
            return CallGrade("redundant", "repeats another call", "rule", True)
        return CallGrade("unneeded", f"a call beyond the {len(question.wanted)} expected", "reference")
