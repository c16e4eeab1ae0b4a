"""The explanation of one failed attempt."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NotRequired, TypedDict

import msgspec

from ..._util.values import brief
from ...grading.alignment import aligned
from ...grading.answer_key import AnswerKey
from ...grading.matching import NO_INFO
from ...suite.suite import Suite, suite_for
from ...suite.task import Task
from ...trace import Attempt, Call, CheckResult, Status, Step
from ..prompts import PromptEdit
from ..replay import ToolCall, calls_to_replay, first_divergence, what_varies
from .case import Edit, EditKind, FailedAttempt, ReplayCall, begins_at, in_order
from .kinds import MistakeKind
from .mistakes import Mistake, follows_from, mistake, mistake_of_words, mistakes_of_edits
from .origin import ValueOrigin, differing_values, first_appearance, origin_json, transcript, wrong_reply_at
from .records import Records
from .repair import find_repair
from .replayer import Replayer
from .root.finding import Repair, Root, as_root, find_root
from .sentences import evidence, remedy, sentence, what_happened, where_due
from .verdicts import mistakes_in_steps

_ENDINGS = {
    "max_steps": "ran out of steps",
    "max_seconds": "ran out of time",
    "max_cost": "ran out of money",
    "max_errors": "too many tool errors",
    "truncated": "reply cut off at the token cap",
    "context_overflow": "outgrew the context window",
    "agent_error": "the agent crashed",
}
_PARTIES: dict[str, MistakeKind] = {"user": "the user", "task": "the task", "environment": "the environment"}

FailureKind = Literal["state", "rule", "said", "ending", "not_replayable", "steps"]


class RepairEdit(ToolCall):
    """One edit of a repair, with the call that it makes, moves or drops.

    `position` is the edited call and `before_position` the call that it goes before; both count the agent's calls
    from 0. Edits that go before the same call do so in the order of the list. `turn` is the turn that the call goes
    into, where the checks tell turns apart. `was` is the call that it replaces.
    """

    kind: EditKind
    step: int
    position: NotRequired[int]
    before_position: NotRequired[int]
    turn: NotRequired[int]
    was: NotRequired[ToolCall]
    origin: NotRequired[ValueOrigin]


class AttemptExplanation(TypedDict):
    """Why one attempt failed.

    `mistakes` lists all that must be fixed for it to pass, `causes` their kinds, and `cause` the first of these.
    `prompt_changes` is None unless the task passed in a baseline. `broke_at` is the step at which it
    went wrong. After `point_of_no_return`, the rest of the reference no longer reaches the goal. `edits` is a repair
    that passed on replay, and `exhaustive` says whether every smaller candidate was ruled out. `root` is the
    message at which the trouble began, which may be before `broke_at`, and whose fault it was; `root_reason` says why.
    """

    cause: MistakeKind
    task: str
    trial: int
    status: Status
    failure: FailureKind
    causes: list[MistakeKind]
    mistakes: list[Mistake]
    prompt_changes: list[PromptEdit] | None
    explanation: str
    broke_at: int | None
    broke_at_message: int | None
    point_of_no_return: int | None
    edits: list[RepairEdit] | None
    exhaustive: bool | None
    replays: int
    origin: ValueOrigin | None
    root: Root | None
    root_reason: str | None


def _explanation(
    attempt: Attempt, failure: FailureKind, mistakes: list[Mistake], text: str, step: int | None = None
) -> AttemptExplanation:
    """With no repair. The causes and `broke_at_message` are filled in last."""
    return {
        "cause": "unexplained",
        "task": attempt.trace.task,
        "trial": attempt.trace.trial,
        "status": attempt.status,
        "failure": failure,
        "causes": [],
        "mistakes": mistakes,
        "prompt_changes": None,
        "explanation": text,
        "broke_at": step,
        "broke_at_message": None,
        "point_of_no_return": None,
        "edits": None,
        "exhaustive": None,
        "replays": 0,
        "origin": None,
        "root": None,
        "root_reason": None,
    }


async def explain_attempt(
    suite: Suite, key: AnswerKey | None, attempt: Attempt, passing_writes: Sequence[Call], budget: int
) -> AttemptExplanation:
    """Explain a failed attempt in at most `budget` replays.

    `passing_writes` are those of a trial that passed, and are used where the task has no reference.
    """
    failed = [check for check in attempt.grade.checks if not check.passed]
    words = [check for check in failed if check.kind in ("said", "rubric", "ending")]
    if failed and len(words) == len(failed):
        result = _without_replay(attempt, words)
    elif not failed and attempt.grade.labelling:  # a replay has no check to put right
        result = _by_verdicts(attempt)
    elif key is None:
        result = _by_verdicts(attempt)
        result["explanation"] += " Its file names no expected calls to replay it against."
    elif not (suite := suite_for(suite, key.task)).environment.replayable:
        result = _unexplained(attempt, "not safe to replay", "The environment is not declared safe to replay")
    else:
        result = await _by_replay(suite, key, attempt, passing_writes, budget, words)
    return _completed(attempt, result, key.task if key else None)


def explain_by_verdicts(attempt: Attempt) -> AttemptExplanation | None:
    """Explain an imported attempt with no replay. None unless it failed, or is unscored and has a step that failed."""
    if attempt.status not in ("failed", "unscored"):
        return None
    result = _by_verdicts(attempt)
    return _completed(attempt, result) if attempt.status == "failed" or result["broke_at"] else None


def _completed(attempt: Attempt, result: AttemptExplanation, task: Task | None = None) -> AttemptExplanation:
    at = (
        each.message for each in transcript(attempt.trace) if each.source == "agent" and each.step == result["broke_at"]
    )
    result["broke_at_message"] = next(at, None)
    if result["root"] is None:
        _set_root(attempt, result, task)
    set_causes(result)
    return result


def _set_root(attempt: Attempt, result: AttemptExplanation, task: Task | None, repair: Repair | None = None) -> None:
    """Fill in the root, and put the mistake that began there first."""
    if began := find_root(attempt, result["mistakes"], task, repair):
        result["root"], result["root_reason"] = as_root(began.finding, began.kind), began.finding.reason
        alike = (
            each for each in result["mistakes"] if each["kind"] == began.kind and began.tool in (None, each["tool"])
        )
        first = next(alike, None)
        result["mistakes"].sort(key=lambda each: each is not first)


def set_causes(result: AttemptExplanation) -> None:
    """Fill in the causes from the mistakes. The first is another party's where the root says so."""
    causes = [each["kind"] for each in result["mistakes"]]
    if (root := result["root"]) and root["party"] in _PARTIES:
        root["kind"] = party = _PARTIES[root["party"]]
        first = result["mistakes"][0]
        # Calls that go wrong in the same way at the same step, as when the user leaves early, have the same root.
        causes = [
            party if (each["kind"], each["step"]) == (first["kind"], first["step"]) else each["kind"]
            for each in result["mistakes"]
        ]
    result["causes"] = list(dict.fromkeys(causes))
    result["cause"] = causes[0]


def _ending(attempt: Attempt) -> list[Mistake]:
    ending = attempt.trace.ending
    return (
        [] if ending == "finished" else [mistake("crash or limit", _ENDINGS.get(ending, ending), stalled_at(attempt))]
    )


def _in_words(attempt: Attempt, words: Sequence[CheckResult]) -> list[Mistake]:
    return [mistake_of_words(attempt.trace, check) for check in words if check.kind != "ending"]


def _by_verdicts(attempt: Attempt) -> AttemptExplanation:
    mistakes, sentences = mistakes_in_steps(attempt)
    if attempt.status == "failed":
        sentences += ["No step was graded as a mistake."] * (not mistakes)
        sentences.append(sentence(f"it failed: {attempt.grade.reason}"))
    mistakes = _ending(attempt) + mistakes or [mistake("unexplained", "no step was graded as a mistake")]
    return _explanation(attempt, "steps", mistakes, " ".join(sentences), mistakes[0]["step"])


def _without_replay(attempt: Attempt, words: Sequence[CheckResult]) -> AttemptExplanation:
    trace = attempt.trace
    if trace.ending != "finished":  # what it had yet to say is no mistake of its own
        text = f"The state is right, but {trace.error or trace.ending}."
        return _explanation(attempt, "ending", _ending(attempt), text, stalled_at(attempt))
    sentences = ["The state is right; the failure is in what was said."]
    for check in words:
        sentences += [sentence(check.message), *where_due(trace, check)]
    mistakes = sorted(_in_words(attempt, words), key=lambda each: each["step"] or 0)
    step, wrong = min((wrong_reply_at(trace, check) for check in words), key=lambda found: found[0] or 0)
    result = _explanation(attempt, "said", mistakes, "", step)
    if step is not None and wrong is not None:
        result["origin"] = origin_json(None, wrong, first_appearance(trace, wrong, step))
        sentences.append(f"Step {step} gave {brief(wrong)}, which looks like the wrong answer.")
    result["explanation"] = " ".join([*sentences, *evidence(mistakes[0])])
    return result


def _unexplained(attempt: Attempt, cause: str, why: str) -> AttemptExplanation:
    text = f"{why}, so no repair was looked for. It failed because {attempt.grade.reason}."
    return _explanation(attempt, "not_replayable", [mistake("unexplained", cause)], text)


async def _by_replay(
    suite: Suite,
    key: AnswerKey,
    attempt: Attempt,
    passing_writes: Sequence[Call],
    budget: int,
    words: Sequence[CheckResult],
) -> AttemptExplanation:
    trace = attempt.trace
    replayer = Replayer(suite, key, trace)
    recorded = calls_to_replay(trace)
    replayed = await replayer.run([call for _, call in recorded])
    # An import's replies came from its producer's environment; its changes came from this one.
    diverges = partial(first_divergence, recorded, replayed, key.grading, replies=trace.recorded is None)
    if diverges() and (divergence := diverges(varying=await what_varies(suite, key, replayed, key.grading.timeout))):
        why = f"The environment does not replay to the recorded results ({divergence})"
        return _unexplained(attempt, "the environment does not replay", why)
    await replayer.start()
    case = FailedAttempt(attempt, aligned(key, trace), _items(attempt, key, replayed), passing_writes)
    if await replayer.verify(case.items):
        why = "The environment does not replay to the recorded results (unedited, the replay passes)"
        return _unexplained(attempt, "the environment does not replay", why)
    edits, exhaustive = await find_repair(case, replayer, budget)
    failure: FailureKind = "rule" if attempt.grade.state_passed else "state"
    result = _explanation(attempt, failure, [], "")
    result["exhaustive"], result["replays"] = exhaustive, replayer.replays
    result["point_of_no_return"] = await point_of_no_return(case, replayer)
    if edits is None and case.has_script and exhaustive:
        result["mistakes"] = [*_ending(attempt), *_in_words(attempt, words), mistake("unexplained", "no repair found")]
        sentences = [
            "No repair was found: leaving out a single change does not make it pass, and nothing else is tried.",
            sentence((attempt.grade.reason or "").partition("\n")[0]),
        ]
    elif edits is None:
        how = (
            "None of the edits worth trying makes it pass"
            if exhaustive
            else f"The search spent its budget of {budget:,}"
        )
        result["mistakes"] = [mistake("unexplained", "no repair found")]
        sentences = [
            f"No repair was found. {how}{' replays' * (not exhaustive)}.",
            sentence(attempt.grade.reason or ""),
        ]
    else:
        sentences = _describe(case, edits, result, words)
    _set_root(
        attempt, result, key.task, Repair(case, edits, [tool.schema for tool in suite.environment.tools.values()])
    )
    if trace.divergences:
        sentences.append(f"Note: the file's environment differs from this one, at {trace.divergences[0]}.")
    result["explanation"] = " ".join(sentences)
    return result


def _items(attempt: Attempt, key: AnswerKey, replayed: Sequence[Call]) -> list[ReplayCall]:
    writers = {call.tool for call in replayed if call.changes}
    ran, items, step = iter(replayed), [], 0
    for index, event in enumerate(attempt.trace.events):
        step = event.index if isinstance(event, Step) else step
        for call in event.calls:
            if not call.reached_the_tool:
                items.append(ReplayCall(call, step, index, False))
                continue
            # With the recorded ids, which are those that the explanation must name.
            outcome = msgspec.structs.replace(
                next(ran), arguments=call.arguments, changes=call.changes, injected=call.injected
            )
            if attempt.trace.recorded is None and not call.injected:
                outcome.result = call.result
            kind = key.grading.tools.get(call.tool, NO_INFO).kind
            may_write = call.tool in writers or kind in ("write", None)
            items.append(ReplayCall(outcome, step, index, may_write, must_succeed=may_write and not outcome.error))
    return items


def _describe(
    case: FailedAttempt, edits: Sequence[Edit], result: AttemptExplanation, words: Sequence[CheckResult]
) -> list[str]:
    edits = in_order(case, edits)
    result["broke_at"] = step = min(begins_at(case, edit) for edit in edits)
    result["edits"] = described = [_edit_json(case, edit) for edit in edits]
    result["origin"] = next(filter(None, (edit.get("origin") for edit in described)), None)
    records = Records(case.attempt.trace, case.key.start, case.reference)
    of_edits, ending = mistakes_of_edits(case, records, edits), _ending(case.attempt)
    own = [check for check in words if not follows_from(case, records, edits, check)]
    if ending and edits[0].kind == "insert":  # it was cut short, so what it had yet to do or say is no second cause
        result["broke_at"] = min(step, stalled_at(case.attempt) or step)
        result["mistakes"] = ending + [each for each in of_edits if each["kind"] != "stopped early"]
    else:
        result["mistakes"] = of_edits + ending + _in_words(case.attempt, own)
    sentences = what_happened(case, edits, of_edits)
    sentences.append(f"{remedy(case, edits)} the {'state is right' if words else 'task passes'}.")
    for opening, checks in (
        ("As a result of that mistake", [check for check in words if check not in own]),
        ("Besides", own),
    ):
        if checks:
            more = f" (and {len(checks) - 1} more)" * (len(checks) > 1)
            sentences.append(f"{opening}, {checks[0].message.rstrip('.')}{more}.")
    if not result["exhaustive"]:
        sentences.append("Not every smaller set of edits was tried, so a smaller repair may exist.")
    return sentences


def _edit_json(case: FailedAttempt, edit: Edit) -> RepairEdit:
    made = None if edit.position is None else case.items[edit.position].call
    call = edit.call or made
    assert call is not None
    entry: RepairEdit = {"kind": edit.kind, "step": edit.step, "tool": call.tool, "arguments": call.arguments}
    own = [position for position, item in enumerate(case.items) if item.call.actor == "agent"]
    # Positions count the agent's calls from 0, so that a program can apply the edit among parallel calls too.
    if edit.position is not None:
        entry["position"] = own.index(edit.position)
    if edit.before is not None:
        entry["before_position"] = sum(position < edit.before for position in own)
    if edit.turn is not None:
        entry["turn"] = edit.turn
    if made and edit.call:
        entry["was"] = {"tool": made.tool, "arguments": made.arguments}
    if made and edit.kind == "change_arguments" and (wrong := next(differing_values(made, call), None)):
        entry["origin"] = origin_json(*wrong, first_appearance(case.attempt.trace, wrong[1], edit.step))
    return entry


async def point_of_no_return(case: FailedAttempt, replayer: Replayer) -> int | None:
    """The first step after which the reference's remaining writes no longer reach the goal."""
    if case.key.grading.reference is None or case.has_script or case.key.task.options.turn_goals:
        return None
    point = None
    has_gating_rules = any(rule.gating for rule in case.key.grading.rules)
    steps = {item.step for item in case.items if item.call.changes or has_gating_rules}
    for step in [*sorted(steps, reverse=True), 0]:
        end = sum(item.step <= step for item in case.items) if step else 0
        done = set(case.matched_before(end, answered_only=True).values())
        rest = [
            ReplayCall(
                Call(call.tool, call.arguments, result=call.result, changes=call.changes),
                step,
                len(case.attempt.trace.events),
                case.is_write(call),
                is_own_step=True,
            )
            for index, call in enumerate(case.reference)
            if index not in done
        ]
        if await replayer.passes([*case.items[:end], *rest]):
            return point
        point = step
    return None  # the reference does not reach the goal even from the start


def stalled_at(attempt: Attempt) -> int | None:
    """The step at which an unfinished attempt began to repeat itself, or else its last step."""
    steps = attempt.trace.steps
    start = len(steps)
    for step, grade in zip(reversed(steps), reversed(attempt.grade.steps), strict=False):
        if grade.verdict == "redundant":
            start = step.index
        elif step.calls:
            break
    return start or None
