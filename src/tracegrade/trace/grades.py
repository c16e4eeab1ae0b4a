"""What graders, judges and people's labels say about a trace."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from .records import Ending, Trace
from .usage import NO_USAGE, Usage

Subject = str | int  # a criterion's text, or a step's number

Status = Literal["passed", "failed", "errored", "unscored"]
VerdictSource = Literal["rule", "reference", "judge", "label"]
Verdict = Literal[
    "useful",
    "valid",
    "recovered",
    "wrong_tool",
    "wrong_arguments",
    "policy",
    "redundant",
    "unneeded",
    "skipped_tool",
    "wrong",  # a wrong statement, or a step that a judge or a label failed without naming the fault
    "ungraded",
]
PASSING: frozenset[Verdict] = frozenset({"useful", "valid", "recovered"})

MisstatementKind = Literal[
    "id",  # an id, an amount or a date that nothing supports
    "amount",
    "date",
    "count",  # a count of records that the tool's reply contradicts
    "wrong_record",  # a value of one record, given as another's
    "false_claim",  # a claim of an action that failed or was never made
    "gave_up",  # a refusal or a transfer to a person, where the reference goes on
]

Count = Annotated[int, Meta(ge=0, le=10**9)]


class Ruling(Struct):
    subject: Subject
    met: bool
    reason: str


class Judgement(Struct, omit_defaults=True):
    """One request to a judge, and its answer.

    Attributes:
        task: the task's id.
        trial: the trial's number.
        kind: what was asked about. "own" is a published suite's question, whose answer is the last reply.
        key: a digest of the judge's settings, the prompt, the subjects and the transcript.
        rulings: for each `subject`, a criterion's text or a step's number, whether it is `met` and the `reason`.
        error: why there is no answer, if there is none.
        replies: the judge's raw replies, unreadable ones included.
        usage: the request's tokens and cost.
        asked_at: if the answer was reused from another run, when the attempt that paid for it began, in Unix time.
        route: if the judge was given headers other than keys, which may choose another model, a digest of them.
    """

    task: str
    trial: int
    kind: Literal["criteria", "steps", "own"]
    key: str
    rulings: list[Ruling] = []
    error: str | None = None
    replies: list[str] = []
    usage: Usage = NO_USAGE
    asked_at: float | None = None
    route: str | None = None


class CallGrade(Struct, omit_defaults=True):
    """The grade of one tool call.

    Attributes:
        verdict: "useful", "valid" and "recovered" pass, "ungraded" does not count, and the others fail.
        reason: why, in a line.
        source: what gave the verdict.
        right_arguments: None if the tool is wrong or the call is ungraded.
    """

    verdict: Verdict
    reason: str
    source: VerdictSource = "rule"
    right_arguments: bool | None = None

    @property
    def correct(self) -> bool:
        """The right call to make, whatever its arguments."""
        return self.verdict in PASSING or self.verdict == "wrong_arguments"

    @property
    def right_tool(self) -> bool:
        return self.correct or self.verdict in ("policy", "redundant")


class Misstatement(Struct, frozen=True):
    """Something that the agent said, and that the trace does not bear out.

    Attributes:
        step: the number of the step that said it.
        kind: what is wrong with it.
        value: the words concerned, as the agent wrote them.
        reason: why, in a line.
    """

    step: int
    kind: MisstatementKind
    value: str
    reason: str


class StepGrade(Struct, omit_defaults=True):
    """The grade of one step.

    Attributes:
        verdict: as for a call. None for a plain message, unless it is wrong or a judge or a label grades it.
        reason: why, in a line.
        source: what gave the verdict.
        calls: the grade of each of the step's calls.
        overruled: the grade that a label replaced.
        misstatements: what is wrong in the step's text.
    """

    verdict: Verdict | None = None
    reason: str = ""
    source: VerdictSource | None = None
    calls: list[CallGrade] = []
    overruled: "StepGrade | None" = None
    misstatements: list[Misstatement] = []


class Violation(Struct, frozen=True, omit_defaults=True):
    """A call that broke a path rule, or on which a Python rule crashed.

    Attributes:
        rule: the rule, in words.
        step: the number of the step that made the call.
        position: the call's place among the agent's calls, from 0.
        detail: the message of a failed `assert`, or the crash.
        crashed: the rule gave no answer, so it is unknown whether the call kept it.
        gating: the rule decides the outcome.
    """

    rule: str
    step: int
    position: int
    detail: str = ""
    crashed: bool = False
    gating: bool = False

    @property
    def reason(self) -> str:
        if self.crashed:
            return f"the rule {self.rule} crashed: {self.detail}"
        return f"the rule: {self.rule}" + f" ({self.detail})" * bool(self.detail)


class CheckResult(Struct, omit_defaults=True):
    """The result of one outcome check.

    Attributes:
        kind: what was checked.
        passed: whether it holds.
        message: the result, in a line.
        paths: the JSON Pointers that it is about.
        expected: the expected value, for display.
        actual: the value found, for display.
        step: the step that it is about, if any.
        scores: the check's named scores, which grading moves to the `Grade`.
        unchecked: criteria that it leaves to a judge, which grading also moves to the `Grade`.
    """

    kind: Literal["state", "side_effect", "python", "said", "rubric", "rule", "ending", "recorded"]
    passed: bool
    message: str
    paths: list[str] = []
    expected: Any = None
    actual: Any = None
    step: int | None = None
    scores: dict[str, float | None] = {}
    unchecked: list[str] = []

    @property
    def on_state(self) -> bool:
        return self.kind in ("state", "side_effect", "python")


class Label(Struct, frozen=True, omit_defaults=True):
    """A person's verdict on a step, a criterion or a whole outcome."""

    task: str
    trial: int
    subject: Subject  # empty on an outcome, so that earlier releases read the label and match it with nothing
    met: bool
    verdict: Verdict | None = None  # for a step, where the label says more than pass or fail
    on_outcome: bool = False
    steps: int | None = None  # how many the attempt had then; an imported conversation may grow

    @property
    def target(self) -> Subject | None:
        """What is labelled. None is the outcome."""
        return None if self.on_outcome else self.subject


class Labelling(Struct, omit_defaults=True):
    """The labels on an attempt's outcome and criteria, and the fields of its `Grade` without them."""

    labels: list[Label]
    status: Status
    checks: list[CheckResult] = []
    unchecked: list[str] = []
    error: str | None = None
    decides: bool = False  # the status is the labels', whatever a judge says

    @property
    def outcome(self) -> bool | None:
        """The label on the outcome itself, if there is one."""
        return next((label.met for label in self.labels if label.on_outcome), None)


class Grade(Struct, omit_defaults=True):
    """The outcome of an attempt, and the grades of its steps.

    Attributes:
        status: "failed" for whatever the agent can cause, "errored" for what it cannot, and "unscored" if nothing
            decided the attempt.
        checks: the outcome checks. `reason` gives the first that failed.
        unchecked: criteria that no judge has decided yet.
        steps: a grade for each of `Trace.steps`; empty if they could not be graded.
        state_passed: whether the checks on the state passed; None if unknown.
        reference_made: how many of the reference's calls the agent made.
        reference_calls: how many calls of the agent's the reference has.
        error: what went wrong outside the agent, such as a crashed check.
        contamination: signs that the agent saw or looked for the answers.
        judgements: the judge's answers that this grade rests on.
        judge_usage: the tokens and cost of every judgement ever made of the attempt.
        judge_saved: the part of that which was reused, and so not paid for.
        evidence_only: the steps were graded with no reference and no environment.
        scores: the named scores that checks returned; None where one is unknown.
        violations: the calls that broke a path rule; None if no rule was applied.
        labelling: people's labels on the outcome and its criteria, with the status and checks that they replaced.
    """

    status: Status
    checks: list[CheckResult] = []
    unchecked: list[str] = []
    steps: list[StepGrade] = []
    state_passed: bool | None = None
    reference_made: int = 0
    reference_calls: int = 0
    error: str | None = None
    contamination: list[str] = []
    judgements: list[Judgement] = []
    judge_usage: Usage = NO_USAGE
    evidence_only: bool = False
    scores: dict[str, float | None] = {}
    judge_saved: Usage = NO_USAGE
    violations: list[Violation] | None = None
    labelling: Labelling | None = None

    @property
    def unlabelled_status(self) -> Status:
        """The status that the checks and the judge gave."""
        return (self.labelling or self).status

    def settle(self) -> None:
        """An attempt has not passed while a check is left for a judge."""
        if self.unchecked and self.status == "passed":
            self.status = "unscored"

    @property
    def reason(self) -> str | None:
        """Why the attempt did not pass, in a line."""
        failure = next((check.message for check in self.checks if not check.passed), None)
        if self.labelling and self.labelling.outcome is not None:
            return None if self.labelling.outcome else failure or "the outcome is labelled fail"
        return f"{failure}; also, {self.error}" if failure and self.error else failure or self.error


class Attempt(Struct):
    """One attempt at a task, as `Run.attempts` gives it.

    Attributes:
        trace: what happened.
        grade: how it was graded.
    """

    trace: Trace
    grade: Grade

    def _repr_html_(self) -> str:
        from ..report.notebook import trace_html

        return trace_html(self.trace, self.grade)

    @property
    def status(self) -> Status:
        return self.grade.status


class Reuse(Struct, omit_defaults=True):
    """How many of an attempt's model replies were reused and how many asked for, and the spend that this saved."""

    reused: int = 0
    asked: int = 0
    is_whole: bool = False  # no model was asked
    oldest: float | None = None  # when the oldest reused reply was made, in Unix time
    saved: Usage = NO_USAGE
    user_saved: Usage = NO_USAGE
    judge_saved: Usage = NO_USAGE


class LabelEffect(Struct, omit_defaults=True):
    """What labels did to an attempt's status."""

    was: Status
    was_judged: bool = False  # `Tally.judge_decided`, without the labels
    decides: bool = False
    is_outdated: bool = False  # the conversation has grown since


class Tally(Struct, omit_defaults=True):
    """The counts of one attempt. Metrics are sums of these, so a report never opens a trace."""

    task: str
    trial: int
    status: Status
    ending: Ending = "finished"
    reason: str | None = None
    unchecked: int = 0
    judge_decided: bool = False  # every other check passed, so a judge's verdict made the status
    steps_judged: int = 0  # graded steps whose verdict is a judge's
    judge_failed: bool = False
    criteria_met: int = 0  # by the judge, whatever the labels say
    criteria_unmet: int = 0
    turns: int = 0
    steps: int = 0
    calls: int = 0
    user_calls: int = 0
    tool_errors: int = 0
    steps_graded: int = 0
    steps_passed: int = 0
    calls_graded: int = 0
    calls_correct: int = 0
    calls_right_tool: int = 0
    calls_right_arguments: int = 0
    reference_made: int = 0
    reference_calls: int = 0
    verdicts: dict[str, int] = {}
    flags: dict[str, int] = {}
    usage: Usage = Usage()
    user_usage: Usage = NO_USAGE
    judge_usage: Usage = NO_USAGE
    seconds: float | None = None
    retries: int = 0
    faults_planned: int = 0
    faults_met: int = 0
    contamination: list[str] = []
    state_passed: bool | None = None
    state_observed: bool = False  # the state was read, not taken on a file's word
    recorded_passed: bool | None = None
    recorded_state: bool | None = None
    recorded_actions: tuple[int, int] | None = None
    evidence_only: bool = False
    scores: dict[str, float | None] = {}
    reuse: Reuse | None = None  # only in a run that reuses another
    broken_rules: dict[str, int] | None = None  # calls, by the rule that they broke; None if no rule was applied
    loops: int | None = None  # None in a run of an earlier release
    labelled: LabelEffect | None = None  # only with a label on the outcome or a criterion

    @property
    def paid(self) -> tuple[Usage, Usage, Usage]:
        """The agent's, the simulated user's and the judge's spend, without reused replies."""
        reuse = self.reuse or Reuse()
        return self.usage - reuse.saved, self.user_usage - reuse.user_saved, self.judge_usage - reuse.judge_saved


class Confusion(Struct, frozen=True, forbid_unknown_fields=True):
    """A judge's verdicts against labels. Positive is "met"."""

    true_positives: Count
    false_negatives: Count
    false_positives: Count
    true_negatives: Count


class Calibration(Struct):
    """It holds counts and no conclusion, so whoever reads it applies the thresholds."""

    calibration_version: Literal[1]
    judge: dict[str, Any]  # the model, its sampling settings and the prompt's digest
    rubrics: list[list[str]]
    criteria: Confusion
    steps: Confusion
