"""The verdict on a single-turn answer. The outcome, its parts and the step grades all come from one comparison."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._util.values import same, shorten
from ...errors import InputError
from ...grading.steps import GradedSteps, step_grade
from ...suite.checks import Scored
from ...trace import PASSING, CallGrade, StepGrade, Trace, Verdict
from .accepting import Wanted
from .functions import Function, wire_name
from .replies import arguments_as_written, tries_to_call

# A list in the place of a call's parameters is a stray entry, as upstream has had. No call matches it.
GroundTruth = list[dict[str, dict[str, list[Any]] | list[Any]]]


@dataclass(frozen=True)
class Question:
    functions: Sequence[Function]
    needs_call: bool
    wanted: Sequence[Wanted] = ()  # none where any call will do, or no call

    @classmethod
    def of(cls, category: str, functions: Sequence[Function], answer: GroundTruth | None) -> "Question":
        if not has_answers(category):
            return cls(functions, needs_call="irrelevance" not in category)
        if not (answer and functions and all(len(each) == 1 for each in answer)):
            raise InputError("it needs functions, and a ground_truth that lists calls of one function each")
        calls = [next(iter(each.items())) for each in answer]
        if "simple" in category:  # the answer's own name is not looked at
            calls = [(functions[0].name, calls[0][1])]
        by_name = {function.name: function for function in reversed(functions)}
        wanted = [
            Wanted.of(wire_name(name), by_name.get(name), each) if isinstance(each, dict) else Wanted(name, {}, None)
            for name, each in calls
        ]
        return cls(functions, True, wanted)


def has_answers(category: str) -> bool:
    return "relevance" not in category


class Marking:
    """One attempt against its question. Steps of turn 0 are a part of the question."""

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
        if wanted := self._question.wanted:
            return len(self._matched) == len(wanted) == len(self._calls)
        return self._is_readable == self._question.needs_call

    def outcome(self) -> Scored:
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
        """What is wrong that no call can be blamed for."""
        if self._in_prose:
            return "wrong", "the reply holds a call that cannot be read as one"
        if not self._question.needs_call:
            return ("wrong", "the reply is empty") if self._is_empty else None
        taken = {*self._matched.values(), *self._meant_as.values()}
        if missing := [each.tool for at, each in enumerate(self._question.wanted) if at not in taken]:
            return "skipped_tool", f"never calls {', '.join(missing)}" + " for another part" * bool(self._calls)
        return None if self._calls else ("skipped_tool", "makes no call, though a function fits the request")

    def _is_of(self, position: int, wanted: Wanted) -> bool:
        return self._calls[position].tool == wanted.tool and self._calls[position].error != "unknown_tool"

    def _faults(self, position: int, wanted: Wanted) -> list[str]:
        if self._calls[position].raw_arguments is not None:
            return ["the arguments are not a valid JSON object"]
        return list(wanted.faults(self._arguments[position]))

    @cached_property
    def _matched(self) -> dict[int, int]:
        """Calls to expected calls. Each of those takes the first free call that fits, with no going back."""
        matched: dict[int, int] = {}
        for at, wanted in enumerate(self._question.wanted):
            for position in range(len(self._calls)):
                if position not in matched and self._is_of(position, wanted) and not self._faults(position, wanted):
                    matched[position] = at
                    break
        return matched

    @cached_property
    def _meant_as(self) -> dict[int, int]:
        """Other calls to the expected calls in whose place they stand: of the same function first, the nearest."""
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
            return CallGrade("unneeded", "no function on offer fits the request", "reference")
        if not question.wanted:
            if call.raw_arguments is not None:
                return CallGrade("wrong_arguments", "the arguments are not a valid JSON object", "rule", False)
            return CallGrade("valid", "any call is accepted in this category", "reference", True)
        if position in self._matched:
            return CallGrade("useful", "matches an accepted answer", "reference", True)
        if call.error == "unknown_tool" or all(call.tool != each.wire_name for each in question.functions):
            return CallGrade("wrong_tool", "no function of this name is on offer")
        if position in self._meant_as:
            wanted = question.wanted[self._meant_as[position]]
            if not self._is_of(position, wanted):
                return CallGrade("wrong_tool", f"a call in the place of {wanted.tool}", "reference")
            return CallGrade("wrong_arguments", "; ".join(self._faults(position, wanted)[:3]), "reference", False)
        if self._is_repeat(position):
            return CallGrade("redundant", "repeats another call", "rule", True)
        return CallGrade("unneeded", f"a call beyond the {len(question.wanted)} expected", "reference")
