"""Adding a judge's verdicts and people's labels to a grade that rules have made."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar

import msgspec

from ..._util.json_text import encode, repair_surrogates
from ..._util.secrets import anonymous, is_secret_name, scrub, scrub_json
from ..._util.values import digest
from ...errors import InputError, describe
from ...suite.options import Judging
from ...trace import (
    NO_USAGE,
    RECORDED_UNMET,
    CheckResult,
    Grade,
    Judgement,
    Label,
    StepGrade,
    Subject,
    Trace,
    total_usage,
)
from .labels import apply_step_labels
from .model import INSTRUCTIONS, Judge, Unreadable, read_rulings, transcript
from .outcome_labels import JUDGE_FAILED, apply_outcome_labels, remove_outcome_labels, ruling_message

T = TypeVar("T")
Save = Callable[[Judgement], None]
KeyOf = Callable[[str], str]  # gives the key of a question

_NOT_AFFECTING_VERDICTS = ("price", "headers", "steps")


def judge_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The judge's settings that can change a verdict."""
    return {name: value for name, value in config.items() if name not in _NOT_AFFECTING_VERDICTS}


class Reviewer:
    """Adds a judge's verdicts and labels to the grades of a run.

    `config` is that of the run's judge, if it has one. Without `judge`, only stored verdicts are used.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None,
        judge: Judge | None,
        judgements: Iterable[Judgement],
        labels: Iterable[Label],
        own: Mapping[str, Judging] | None = None,  # by task
    ) -> None:
        self._own = own or {}
        # Given a question and the judge's name and route, the answer in an earlier run of the attempt under review.
        self.reuse: Callable[[str, KeyOf, str, str | None], Judgement | None] | None = None
        self.judge, self._config = judge, config
        self._judgements: dict[tuple[str, int], list[Judgement]] = defaultdict(list)
        self._labels: dict[tuple[str, int], list[Label]] = defaultdict(list)
        for judgement in judgements:
            self._judgements[judgement.task, judgement.trial].append(judgement)
        for label in labels:
            self._labels[label.task, label.trial].append(label)

    async def review(self, trace: Trace, grade: Grade, save: Save = lambda judgement: None) -> None:
        """Complete the grade in place. `save` is given each new judgement as soon as it has been paid for."""
        exported = remove_outcome_labels(grade)
        # Where another check crashed, a criterion that is unmet still fails the attempt.
        if self._config and (grade.status != "errored" or grade.unchecked):
            if grade.status == "unscored" and grade.unchecked:
                grade.status = "passed"  # until the verdicts are in
            _drop_recorded_verdicts(trace, grade)
            criteria = dict(enumerate(dict.fromkeys(grade.unchecked), 1))
            if trace.task in self._own:
                await self._review_as_published(trace, grade, save)
            elif judgement := await self._judgement(trace, "criteria", criteria, save):
                _apply_to_outcome(grade, judgement)
            grade.settle()
            has_steps = self._config.get("steps") and grade.steps
            steps = {number: number for number in _messages(trace, grade)} if has_steps else {}
            if judgement := await self._judgement(trace, "steps", steps, save):
                _apply_to_steps(grade, judgement)
        apply_outcome_labels(trace, grade, exported)
        self.add_records(trace, grade)

    def add_records(self, trace: Trace, grade: Grade) -> None:
        """The judge's spend and people's labels. In a run that has no judge, this is the whole review."""
        slot = trace.task, trace.trial
        judgements = self._judgements.get(slot)
        grade.judge_usage = total_usage(each.usage for each in judgements) if judgements else NO_USAGE
        if reused := [each.usage for each in judgements or () if each.asked_at]:
            grade.judge_saved = total_usage(reused)
        if trace.recorded and trace.recorded.grade:  # what was spent before an export
            grade.judge_usage += msgspec.convert(trace.recorded.grade, Grade).judge_usage
        if labels := self._labels.get(slot):
            apply_step_labels(grade, labels)
            apply_outcome_labels(trace, grade, labels)

    async def _judgement(
        self, trace: Trace, kind: Literal["criteria", "steps"], subjects: Mapping[int, Subject], save: Save
    ) -> Judgement | None:
        if not (subjects and self._config):
            return None
        asked = [{"id": id} if kind == "steps" else {"id": id, "text": text} for id, text in subjects.items()]
        data = json.dumps({kind: asked, "transcript": transcript(trace)}, ensure_ascii=False)
        # As the run file holds it: no key goes to the judge, and a stored trace finds its verdicts again.
        data = scrub_json(repair_surrogates(data))

        def key_of(question: str) -> str:
            return digest([judge_settings(self._config or {}), json.loads(anonymous(question))])

        judgement = Judgement(trace.task, trace.trial, kind, key_of(data))

        def read(reply: str) -> None:
            judgement.rulings = read_rulings(reply, subjects)

        return await self._stored_or_asked(judgement, INSTRUCTIONS[kind], data, key_of, read, save)

    async def _stored_or_asked(
        self,
        judgement: Judgement,
        instructions: str,
        data: str,
        key_of: KeyOf,
        read: Callable[[str], object],
        save: Save,
    ) -> Judgement | None:
        stored = self._judgements[judgement.task, judgement.trial]
        latest = next((each for each in reversed(stored) if each.key == judgement.key), None)
        if self.judge is None or (latest and not latest.error):
            return latest
        if not all(map(is_secret_name, self.judge.config.get("headers", ()))):
            judgement.route = digest(anonymous(scrub(encode(self.judge.client.identity).decode())))
        if self.reuse and (reused := self.reuse(data, key_of, self.judge.config["model"], judgement.route)):
            judgement = msgspec.structs.replace(reused, usage=self.judge.client.reprice(reused.usage))
        else:
            await self.judge.ask(judgement, instructions, data, read)
        stored.append(judgement)
        save(judgement)
        return judgement

    async def _review_as_published(self, trace: Trace, grade: Grade, save: Save) -> None:
        async def ask(instructions: str, data: str, read: Callable[[str], T], /) -> T:
            def check(reply: str) -> None:
                try:
                    read(reply)
                except ValueError as error:
                    raise Unreadable(str(error)) from None

            texts = [scrub(repair_surrogates(text)) for text in (instructions, data)]

            def key_of(question: str) -> str:
                return digest([judge_settings(self._config or {}), anonymous(texts[0]), anonymous(question)])

            question = Judgement(trace.task, trace.trial, "own", key_of(texts[1]))
            judgement = await self._stored_or_asked(question, texts[0], texts[1], key_of, check, save)
            if judgement is None or judgement.error:
                raise _NoAnswer(judgement)
            grade.judgements.append(judgement)
            return read(judgement.replies[-1])

        try:
            await self._own[trace.task](trace, grade, ask)
        except _NoAnswer as missing:
            if failed := missing.args[0]:
                _apply_to_outcome(grade, failed)
        except InputError:
            raise
        except Exception as error:
            grade.status = "failed" if grade.status == "failed" else "errored"
            grade.error = f"judging crashed: {describe(error)}"


class _NoAnswer(BaseException):
    """Holds the judgement that failed, or None if nobody could be asked."""


def _drop_recorded_verdicts(trace: Trace, grade: Grade) -> None:
    """An imported outcome includes the verdicts of the file's own judge, whose place this one takes."""
    recorded = trace.recorded
    if not (recorded and recorded.rubric and any(check.kind == "recorded" for check in grade.checks)):
        return
    grade.unchecked = list(recorded.rubric)
    only_the_judge = recorded.failures and all(each.startswith(RECORDED_UNMET) for each in recorded.failures)
    grade.checks = [check for check in grade.checks if not check.message.startswith(RECORDED_UNMET)]
    if recorded.passed or (only_the_judge and trace.ending == "finished"):
        grade.status, grade.checks = "passed", [CheckResult("recorded", True, "the file's other checks passed")]


def _messages(trace: Trace, grade: Grade) -> list[int]:
    """The steps with no call and no verdict yet. Turn 0 is the suite's fixed greeting."""
    pairs = enumerate(zip(trace.steps, grade.steps, strict=True), 1)
    return [number for number, (step, graded) in pairs if step.turn and not step.calls and graded.verdict is None]


def _apply_to_outcome(grade: Grade, judgement: Judgement) -> None:
    grade.judgements.append(judgement)
    if judgement.error:
        if grade.status == "passed":
            grade.status, grade.error = "errored", JUDGE_FAILED + judgement.error
        return
    grade.unchecked = []
    for ruling in judgement.rulings:
        message = ruling_message(ruling.subject, ruling.met)
        grade.checks.append(CheckResult("rubric", ruling.met, message, actual=ruling.reason))
    if not all(ruling.met for ruling in judgement.rulings):
        grade.status = "failed"


def _apply_to_steps(grade: Grade, judgement: Judgement) -> None:
    grade.judgements.append(judgement)
    for ruling in judgement.rulings:
        grade.steps[int(ruling.subject) - 1] = StepGrade("valid" if ruling.met else "wrong", ruling.reason, "judge")
