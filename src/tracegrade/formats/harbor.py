"""Harbor's trial and job folders. Harbor's "trial" is one attempt at one task, and a job is a run."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from .._util.documents import read_bytes, read_json, shaped, within
from .._util.values import shorten
from ..errors import InputError
from ..suite.checks import is_success
from ..trace import ERRORED_ENDINGS, Ending, Recorded, Step, Trace, total_usage
from .atif.payloads import at, first_text, unix_time
from .atif.reading import read_referenced, reconcile, stored_name
from .atif.records import Count, Dollars, FinalMetrics
from .base import Format, Imported, Source, short_reward

MAX_TRIAL_NOTES = 10

_AGENTS_FAULT: dict[str, Ending] = {
    "AgentTimeoutError": "max_seconds",
    "ContextLengthExceededError": "context_overflow",
    "ContextWindowExceededError": "context_overflow",
    "OutputLengthExceededError": "truncated",
    "OutputTokenExceededError": "truncated",
    "NonZeroAgentExitCodeError": "agent_error",
    "AgentSafetyRefusalError": "agent_error",
    "ContentPolicyViolationError": "agent_error",
}
# Parts of the names of exceptions that come from the provider, the sandbox, the verifier or the operator.
_OUTSIDE = """Api API RateLimit Connection InternalServer ServiceUnavailable Timeout Authentication PermissionDenied
    NotFound Unsupported BadRequest Unprocessable Budget Verifier Reward AddTests Sandbox Healthcheck MemoryLimit
    SSH GKE RuntimeRequest Cancelled"""
_BUGS = ("AssertionError", "AttributeError", "IndexError", "KeyError", "NameError", "TypeError", "ValueError")


class _Timing(Struct):
    started_at: str | None = None
    finished_at: str | None = None


class _AgentResult(Struct):
    n_input_tokens: Count | None = None  # cached ones included
    n_cache_tokens: Count | None = None
    n_output_tokens: Count | None = None
    cost_usd: Dollars | None = None


class _VerifierResult(Struct):
    rewards: dict[str, float | None] | None = None


class _ExceptionInfo(Struct):
    exception_type: str
    exception_message: str | None = None
    occurred_at: str | None = None


class _Phase(Struct):
    """What a trial and each step of a multi-step trial both record."""

    step_name: str = ""
    agent_result: _AgentResult | None = None
    exception_info: _ExceptionInfo | None = None
    agent_execution: _Timing | None = None
    verifier: _Timing | None = None


class _TrialResult(_Phase, kw_only=True):
    task_name: str
    source: str | None = None
    config: dict[str, Any] | None = None
    agent_info: dict[str, Any] | None = None
    verifier_result: _VerifierResult | None = None
    started_at: str | None = None
    environment_setup: _Timing | None = None
    agent_setup: _Timing | None = None
    step_results: list[_Phase] | None = None


class _JobConfig(Struct):
    n_attempts: Annotated[int, Meta(ge=1, le=10**6)] = 1


@dataclass
class _Trial:
    folder: str
    result: _TrialResult
    trace: Trace
    notes: list[str]

    @property
    def agent(self) -> str:
        info, configured = self.result.agent_info, at(self.result.config, "agent")
        name = first_text(at(info, "name"), at(configured, "name")) or "unknown agent"
        model = first_text(at(configured, "model_name"), at(info, "model_info", "name"))
        return f"{name} ({model})" if model else name


def recognises(document: Any) -> bool:
    """Whether the document is the result.json of a trial or a job."""
    return _is_trial_result(document) or (isinstance(document, dict) and {"n_total_trials", "stats"} <= document.keys())


def read(document: Any, source: Source) -> Imported:
    """Read the trial or job whose folder holds this result.json."""
    folder = Source(source.name, source.path and source.path.parent, source.used)
    if _is_trial_result(document):
        return _imported([_trial(shaped(document, _TrialResult), folder, "")], 1, [], [])
    return _read_job(folder)


def claims_folder(path: Path) -> bool:
    """Whether the folder is a trial, or a job with trials."""
    return _is_trial(path) or (_is_job(path) and any(map(_is_trial, _folders_in(path))))


def read_folder(source: Source) -> Imported:
    """Read a trial's or a job's folder."""
    if source.path and _is_trial(source.path):
        return _imported([_read_trial(source, "")], 1, [], [])
    return _read_job(source)


def _is_trial_result(document: Any) -> bool:
    return isinstance(document, dict) and {"task_name", "trial_name"} <= document.keys()


def _is_trial(path: Path) -> bool:
    """Whether the folder is a trial. Its config counts too, so that a damaged result is reported and not skipped."""
    if not (path / "result.json").is_file():
        return False
    return _is_trial_result(_peek(path / "result.json")) or at(_peek(path / "config.json"), "trial_name") is not None


def _is_job(path: Path) -> bool:
    if recognises(_peek(path / "result.json")) or at(_peek(path / "config.json"), "job_name") is not None:
        return True
    return all(map(_is_trial, _folders_in(path))) and not any(path.glob("*.json*"))


def _peek(path: Path) -> Any:
    try:
        return read_json(path) if path.is_file() and not path.is_symlink() else None
    except InputError:
        return None


def _folders_in(path: Path | None) -> list[Path]:
    return sorted(each for each in path.glob("*") if each.is_dir() and not each.is_symlink()) if path else []


def _find(source: Source, relative: str) -> str | None:
    try:
        return stored_name(source, relative)
    except InputError:
        return None


def _read_job(job: Source) -> Imported:
    trials, unfinished = [], []
    for folder in _folders_in(job.path):
        if _is_trial(folder):
            with within(folder.name):
                trials.append(_read_trial(Source(folder.name, folder, job.used), folder.name))
        elif at(config := _peek(folder / "config.json"), "trial_name") is not None:
            named = first_text(at(config, "task", "name"), Path(first_text(at(config, "task", "path"))).name)
            unfinished.append(named or folder.name.rpartition("__")[0] or folder.name)
    if not trials:
        raise InputError("it is a Harbor job, but its folder holds no finished trial")
    with within("config.json"):
        planned = shaped(job.sibling("config.json")[0], _JobConfig).n_attempts if _find(job, "config.json") else 1
    stated = at(job.path and _peek(job.path / "result.json"), "n_total_trials")
    total = max(stated if isinstance(stated, int) else 0, len(trials) + len(unfinished))
    notes = [f"The job planned {total} attempts, of which {len(trials)} have a result."] if total > len(trials) else []
    # A task's full name may begin with its publisher, which its folder's name does not.
    finished = {name for trial in trials for name in (trial.trace.task, trial.trace.task.rpartition("/")[2])}
    return _imported(trials, planned, [task for task in dict.fromkeys(unfinished) if task not in finished], notes)


def _imported(trials: list[_Trial], planned: int, unattempted: list[str], notes: list[str]) -> Imported:
    agents = sorted({trial.agent for trial in trials})
    if len(agents) > 1:
        raise InputError(
            f"its trials are of {' and '.join(agents)}: a run has one agent, so import their folders apart"
        )
    datasets = sorted({trial.result.source or "harbor" for trial in trials})
    homes = Counter(task for task, _ in {(trial.trace.task, trial.result.source) for trial in trials})
    seen: Counter[str] = Counter()
    for trial in sorted(trials, key=lambda trial: (unix_time(trial.result.started_at) or math.inf, trial.folder)):
        if homes[trial.trace.task] > 1:
            trial.trace.task = f"{trial.result.source or 'harbor'}/{trial.trace.task}"
        trial.trace.trial = seen[trial.trace.task]
        seen[trial.trace.task] += 1
    traces = [trial.trace for trial in trials]
    remarks = [f"{trial.folder or trial.trace.task}: {note}" for trial in trials for note in trial.notes]
    if len(remarks) > MAX_TRIAL_NOTES:
        remarks[MAX_TRIAL_NOTES:] = [f"There are {len(remarks) - MAX_TRIAL_NOTES} more such notes on single trials."]
    if errored := sum(trace.ending in ERRORED_ENDINGS for trace in traces):
        notes = [*notes, f"{errored} attempts are errored here, which Harbor's own mean may count as failures."]
    notes = notes + remarks
    return Imported(
        "Harbor", "+".join(datasets), agents[0], traces, {}, max(planned, *seen.values()), unattempted, notes=notes
    )


def _read_trial(source: Source, folder: str) -> _Trial:
    document, _ = source.sibling("result.json")
    with within("result.json"):
        result = shaped(document, _TrialResult)
    return _trial(result, source, folder)


def _trial(result: _TrialResult, source: Source, folder: str) -> _Trial:
    notes: list[str] = []
    phases = result.step_results or [result]
    parts = [_phase_trace(phase, source, notes) for phase in phases]
    trace = _joined(result.task_name, parts)
    reward = _reward(result, source, notes)
    recorded = trace.recorded = Recorded(is_success(reward), reward)
    if len(parts) == 1 and parts[0].recorded:
        recorded.schemas = parts[0].recorded.schemas
    if reward is not None and not recorded.passed:
        recorded.failures = [short_reward(reward)]
    raised = [(_ending(each, result, reward), each.exception_info) for each in (result, *phases) if each.exception_info]
    if raised:
        ending, exception = max(raised, key=lambda pair: pair[0] in ERRORED_ENDINGS)
        recorded.termination = exception.exception_type
        if ending != "finished":
            message = (exception.exception_message or "").strip().partition("\n")[0]
            trace.ending, trace.error = ending, f"{exception.exception_type}: {shorten(message, 300)}".rstrip(": ")
        else:
            notes.append(f"The cause of its {exception.exception_type} is not known, so its reward stands.")
    return _Trial(folder, result, trace, notes)


def _phase_trace(phase: _Phase, source: Source, notes: list[str]) -> Trace:
    trace, spend = Trace("", 0), phase.agent_result or _AgentResult()
    if name := _find(source, f"steps/{phase.step_name}/" * bool(phase.step_name) + "agent/trajectory.json"):
        trace, found = read_referenced(source, name, has_cost=bool(spend.cost_usd))
        notes += found
    elif not phase.exception_info:
        notes.append("It has no agent/trajectory.json, so its steps are missing from every count.")
    stated = FinalMetrics(spend.n_input_tokens, spend.n_output_tokens, spend.n_cache_tokens, spend.cost_usd)
    trace.usage, found = reconcile(trace.usage, stated, "agent_result")
    notes += found
    timing = phase.agent_execution or _Timing()
    start, end = unix_time(timing.started_at), unix_time(timing.finished_at)
    if start is not None and end is not None and end >= start:
        trace.started_at, trace.seconds = start, end - start
    return trace


def _joined(task: str, parts: list[Trace]) -> Trace:
    whole = Trace(task, 0, usage=total_usage(part.usage for part in parts), started_at=parts[0].started_at)
    durations = [part.seconds for part in parts if part.seconds is not None]
    whole.seconds = sum(durations) if len(durations) == len(parts) else None
    for part in parts:
        turns, steps = whole.events[-1].turn if whole.events else 0, len(whole.steps)
        for event in part.events:
            event.turn += turns
            if isinstance(event, Step):
                event.index += steps
        whole.events += part.events
    return whole


def _reward(result: _TrialResult, source: Source, notes: list[str]) -> float | None:
    rewards = result.verifier_result and result.verifier_result.rewards
    if not rewards and not result.exception_info and (name := _find(source, "verifier/reward.json")):
        with within(name):
            rewards = shaped({"rewards": source.sibling(name)[0]}, _VerifierResult).rewards
    if not rewards and not result.exception_info and (name := _find(source, "verifier/reward.txt")):
        text = read_bytes(source.locate(name)).decode(errors="replace").strip()
        try:
            return float(text)
        except ValueError:
            raise InputError(f"{name} holds {shorten(text, 40)!r}, which is not a number") from None
    if not rewards:
        return None
    if "reward" in rewards or len(rewards) == 1:
        return rewards.get("reward", next(iter(rewards.values())))
    notes.append(f"It has several rewards ({', '.join(rewards)}) and none named reward, so it has no outcome.")
    return None


def _ending(phase: _Phase, result: _TrialResult, reward: float | None) -> Ending:
    """The ending for an exception, judged by its name and by the phase in which it was raised."""
    assert phase.exception_info is not None
    name = phase.exception_info.exception_type
    began = any(each.agent_execution for each in (result, *(result.step_results or ())))
    if not began and (result.environment_setup or result.agent_setup):
        return "setup_error"
    if name in _AGENTS_FAULT:
        return _AGENTS_FAULT[name]
    if any(part in name for part in _OUTSIDE.split()):
        return "infrastructure_error"
    if reward is not None:
        return "finished"
    return "agent_error" if name in _BUGS and began and not phase.verifier else "infrastructure_error"


FORMAT = Format("a Harbor trial or job folder", recognises, read, claims_folder=claims_folder, read_folder=read_folder)
