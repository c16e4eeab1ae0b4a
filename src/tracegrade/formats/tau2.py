"""Result files of tau2-bench (sierra-research/tau2-bench): the run's settings, its tasks and its simulations."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from .._util.documents import shaped, within
from .._util.values import brief
from ..errors import InputError
from ..published.tau2.rules import TAU2_TOOLS, Criteria, ExpectedAction
from ..suite.checks import is_success
from ..trace import NO_USAGE, RECORDED_UNMET, Ending, ExpectedCall, Recorded, Trace, Usage, total_usage
from .base import Imported, crash_ending, short_reward
from .tau_common import STATE_DIFFERS, ChatMessage, events_of, never_said, number_trials, outcome_notes
from .transcript import Amount, Count

_STOPS = ("user_stop", "agent_stop")
_CRASHES = ("infrastructure_error", "unexpected_error")
_ENDINGS: dict[str, tuple[Ending, str]] = {
    "max_steps": ("max_steps", "the step limit was reached before the conversation ended"),
    "timeout": ("max_seconds", "the time limit was reached before the conversation ended"),
    "too_many_errors": ("max_errors", "the limit on tool errors was reached"),
    "context_window_exceeded": ("context_overflow", "the conversation outgrew the model's context"),
    "agent_error": ("agent_error", "the agent sent a message that the benchmark does not allow"),
    "user_error": ("user_error", "the simulated user sent a message that the benchmark does not allow"),
}


class _Scenario(Struct):
    instructions: str | dict[str, Any] | None = None

    @property
    def text(self) -> str | None:
        if not isinstance(self.instructions, dict):
            return self.instructions
        parts = (part for name, part in self.instructions.items() if name != "domain" and isinstance(part, str))
        return "\n".join(parts)


class _Task(Struct):
    id: str | int
    user_scenario: _Scenario | None = None
    evaluation_criteria: Criteria | None = None


class _DatabaseCheck(Struct):
    db_match: bool


class _ActionCheck(Struct):
    action: ExpectedAction
    action_match: bool


class _Predicate(Struct):
    func_name: str
    arguments: dict[str, Any] = {}


class _PredicateCheck(Struct):
    env_assertion: _Predicate
    met: bool


class _LanguageCheck(Struct):
    nl_assertion: str
    met: bool


class _CommunicateCheck(Struct):
    info: str
    met: bool


class _RewardInfo(Struct):
    reward: float | None
    db_check: _DatabaseCheck | None = None
    action_checks: list[_ActionCheck] | None = None
    env_assertions: list[_PredicateCheck] | None = None
    nl_assertions: list[_LanguageCheck] | None = None
    communicate_checks: list[_CommunicateCheck] | None = None
    reward_basis: list[str] | None = None
    info: dict[str, Any] | None = None

    @property
    def evaluated(self) -> bool:
        """An attempt that was cut short gets a reward of 0 without any check being made."""
        checks = (self.db_check, self.action_checks, self.env_assertions, self.nl_assertions, self.communicate_checks)
        return any(checks)


class _Simulation(Struct):
    task_id: str | int
    messages: list[ChatMessage] | None
    trial: Count | None = None
    termination_reason: str | None = None
    reward_info: _RewardInfo | None = None
    duration: Amount | None = None
    agent_cost: Amount | None = None
    user_cost: Amount | None = None
    info: dict[str, Any] | None = None
    ticks: list[Any] | None = None


class _Participant(Struct):
    implementation: str | None = None
    llm: str | None = None


class _Domain(Struct):
    domain_name: str | None = None
    policy: str | None = None


class _RunInfo(Struct):
    num_trials: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    agent_info: _Participant = field(default_factory=_Participant)
    user_info: _Participant = field(default_factory=_Participant)
    environment_info: _Domain = field(default_factory=_Domain)

    @property
    def solo(self) -> bool:
        """There is no user: the agent works from a ticket, and has the user's tools too."""
        return "solo" in (self.agent_info.implementation or "") or self.user_info.implementation == "dummy_user"


class _Results(Struct):
    simulations: list[Any] = []  # shaped one at a time, so that an error can name the record
    tasks: list[_Task] = []
    info: _RunInfo = field(default_factory=_RunInfo)
    simulation_index: list[Any] | None = None


class _OutcomeReader:
    """Reads each attempt's expected calls and outcome. Its own checks win over the file's tasks, as they scored it."""

    def __init__(self, tasks: Sequence[_Task], simulations: Sequence[_Simulation], solo: bool) -> None:
        self._solo = solo
        self._criteria = {str(task.id): task.evaluation_criteria or Criteria() for task in tasks}
        self._tasks = {str(task.id): task for task in tasks}
        self._checked: dict[str, list[ExpectedAction]] = {}
        self.disagreements = 0
        for simulation in simulations:
            task, actions = str(simulation.task_id), _checked_actions(simulation.reward_info)
            if actions is not None:
                self._checked.setdefault(task, actions)
                if task in self._criteria:
                    self.disagreements += _calls(actions) != _calls(self._criteria[task].actions or [])
        if self.disagreements:
            self._criteria = {}  # the ids do not point at the tasks, so no task can supply missing checks

    def recorded(self, simulation: _Simulation) -> Recorded:
        task, info = str(simulation.task_id), simulation.reward_info or _RewardInfo(None)
        criteria = self._criteria.get(task, Criteria())
        actions = _checked_actions(info)
        if actions is None:
            actions = self._checked.get(task, criteria.actions)
        if info.evaluated:
            criteria = Criteria(
                communicate_info=[check.info for check in info.communicate_checks or ()],
                nl_assertions=[check.nl_assertion for check in info.nl_assertions or ()],
                reward_basis=criteria.reward_basis if info.reward_basis is None else info.reward_basis,
            )
        basis, checks = criteria.basis, info.action_checks
        return Recorded(
            passed=is_success(info.reward),
            reward=info.reward,
            state_matched=info.db_check.db_match if info.db_check else None,
            state_decides="DB" in basis,
            expected=None if actions is None else list(map(self._expected, actions)),
            expected_matched=(sum(check.action_match for check in checks), len(checks)) if checks else None,
            must_say=list(criteria.communicate_info or ()) if "COMMUNICATE" in basis else [],
            rubric=list(criteria.nl_assertions or ()) if "NL_ASSERTION" in basis else [],
            failures=[] if is_success(info.reward) else _failures(info, basis),
            termination=simulation.termination_reason,
            user_instructions=None if self._solo else self._instructions(task, actions),
        )

    def _instructions(self, id: str, actions: list[ExpectedAction] | None) -> str | None:
        """Where the ids do not point at the tasks, the task is the only one with the actions that were checked."""
        tasks = [self._tasks[id]] if id in self._tasks else []
        if self.disagreements:
            tasks = self._by_calls.get(repr(_calls(actions)), []) if actions else []
        return tasks[0].user_scenario.text if len(tasks) == 1 and tasks[0].user_scenario else None

    @cached_property
    def _by_calls(self) -> dict[str, list[_Task]]:
        found: dict[str, list[_Task]] = {}
        for task in self._tasks.values():
            found.setdefault(repr(_calls((task.evaluation_criteria or Criteria()).actions or [])), []).append(task)
        return found

    def _expected(self, action: ExpectedAction) -> ExpectedCall:
        by_user = action.requestor == "user" and not self._solo
        return ExpectedCall(action.name, action.arguments, "user" if by_user else "agent", action.compare_args)


def _checked_actions(info: _RewardInfo | None) -> list[ExpectedAction] | None:
    """Null checks mean either that none were made or that no action was expected. A note tells which."""
    if info is None:
        return None
    if info.action_checks:
        return [check.action for check in info.action_checks]
    return [] if "No actions to evaluate" in str((info.info or {}).get("action")) else None


def _calls(actions: list[ExpectedAction]) -> list[object]:
    return [(action.name, action.arguments) for action in actions]


def _failures(info: _RewardInfo, basis: Sequence[str]) -> list[str]:
    failed = {
        "DB": [STATE_DIFFERS] if info.db_check and not info.db_check.db_match else [],
        "ENV_ASSERTION": [
            f"the final state fails {check.env_assertion.func_name} {brief(check.env_assertion.arguments, 200)}"
            for check in info.env_assertions or ()
            if not check.met
        ],
        "ACTION": [
            f"the expected call {check.action.name} {brief(check.action.arguments, 200)} was never made"
            for check in info.action_checks or ()
            if not check.action_match
        ],
        "COMMUNICATE": [never_said(check.info) for check in info.communicate_checks or () if not check.met],
        "NL_ASSERTION": [RECORDED_UNMET + check.nl_assertion for check in info.nl_assertions or () if not check.met],
    }
    return [sentence for part, sentences in failed.items() if part in basis for sentence in sentences]


def recognises(document: Any) -> bool:
    """Whether the document is a tau2-bench results file."""
    return isinstance(document, dict) and ("simulations" in document or "simulation_index" in document)


def read(document: dict[str, Any]) -> Imported:
    """Read every simulation as an attempt."""
    results = shaped(document, _Results)
    info, simulations = results.info, _simulations(results)
    notes: list[str] = []
    trials, planned = number_trials([(str(each.task_id), each.trial) for each in simulations], info.num_trials, notes)
    outcomes = _OutcomeReader(results.tasks, simulations, info.solo)
    traces = []
    for number, (simulation, trial) in enumerate(zip(simulations, trials, strict=True), 1):
        with within(f"record {number}"):
            recorded = replace(outcomes.recorded(simulation), policy=info.environment_info.policy or "")
            traces.append(_trace(simulation, trial, recorded, info.solo))

    if outcomes.disagreements:
        notes.append(
            f"{outcomes.disagreements} of {len(traces)} attempts were checked against other actions than the file's "
            "task of the same id lists. Each attempt's own checks are used."
        )
    durations = [trace.seconds for trace in traces if trace.seconds]
    if len(durations) > 1 and len(set(durations)) == 1:
        notes.append(f"Every duration is {durations[0]:g} seconds, which is no measurement. Time is unknown.")
        traces = [replace(trace, seconds=None) for trace in traces]
    if unknown := {each.termination_reason or "" for each in simulations} - {"", *_STOPS, *_CRASHES, *_ENDINGS}:
        notes.append(f"Unknown termination reasons, for which the reward alone decides: {', '.join(sorted(unknown))}.")
    attempted = {trace.task for trace in traces}
    domain = info.environment_info.domain_name
    return Imported(
        format="tau2-bench",
        suite=f"tau2-{domain}" if domain else "tau2",
        agent=info.agent_info.llm or info.agent_info.implementation,
        traces=traces,
        tools=dict(TAU2_TOOLS),
        trials=planned,
        unattempted=[task for task in dict.fromkeys(str(task.id) for task in results.tasks) if task not in attempted],
        user=None if info.solo else info.user_info.llm,
        notes=notes + outcome_notes(traces),
    )


def _simulations(results: _Results) -> list[_Simulation]:
    if not results.simulations:
        if results.simulation_index:
            raise InputError("its simulations are kept in separate files; save the run in tau2's single-file format")
        raise InputError("it holds no attempts")
    simulations = []
    for number, record in enumerate(results.simulations, 1):
        with within(f"record {number}"):
            simulation = shaped(record, _Simulation)
            if simulation.ticks and not simulation.messages:
                raise InputError("it is a full-duplex voice simulation, with ticks in place of messages")
        simulations.append(simulation)
    return simulations


def _trace(simulation: _Simulation, trial: int, recorded: Recorded, solo: bool) -> Trace:
    messages = simulation.messages or []
    # With no user to open a turn, the ticket does.
    trace = Trace(str(simulation.task_id), trial, events_of(messages, turn=int(solo)), recorded=recorded)
    if not recorded.passed:  # a fork may score an attempt that was cut short, and its verdict stands
        trace.ending, trace.error = _ending(simulation)
    if recorded.passed is False and not recorded.failures and not trace.error:
        recorded.failures = [short_reward(recorded.reward or 0)]
    trace.seconds = simulation.duration or None

    by_agent = [message for message in messages if message.role == "assistant"]
    if by_agent and trace.steps[0].turn == 0 and not (by_agent[0].tool_calls or trace.steps[0].usage):
        trace.steps[0].usage = NO_USAGE  # the canned greeting, which no model wrote
        del by_agent[0]
    by_user = [message for message in messages if message.role == "user"]
    # A crash loses the transcript, and with it what was spent.
    nothing = NO_USAGE if messages else Usage()
    trace.usage = _spend(by_agent, simulation.agent_cost, nothing)
    trace.user_usage = NO_USAGE if solo else _spend(by_user, simulation.user_cost, nothing)
    return trace


def _spend(messages: list[ChatMessage], total_cost: float | None, nothing: Usage) -> Usage:
    usage = total_usage(message.spend for message in messages) if messages else nothing
    # The file's total counts an unpriced message as free, and is then too low.
    unpriced = any(message.cost == 0 and message.spend.tokens for message in messages)
    return replace(usage, cost=total_cost) if total_cost and not unpriced else usage


def _ending(simulation: _Simulation) -> tuple[Ending, str | None]:
    reason, info = simulation.termination_reason or "", simulation.info or {}
    if reason in _CRASHES:
        return crash_ending(": ".join(str(info[key]) for key in ("error_type", "error") if info.get(key)))
    return _ENDINGS.get(reason, ("finished", None))
