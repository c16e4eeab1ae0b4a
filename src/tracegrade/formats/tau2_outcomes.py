"""What a tau2-bench file says an attempt should have done, and how it judged it."""

from collections.abc import Sequence

from .._util.values import brief
from ..trace import RECORDED_UNMET, ExpectedCall, Recorded
from .tau2_records import Action, Criteria, RewardInfo, Simulation, TaskRecord
from .tau_scoring import STATE_DIFFERS, is_success, never_said


class Outcomes:
    """An attempt's own checks come first: they are what it was scored on, whatever the file's tasks say."""

    def __init__(self, tasks: Sequence[TaskRecord], simulations: Sequence[Simulation], solo: bool) -> None:
        self._solo = solo
        self._criteria = {str(task.id): task.evaluation_criteria or Criteria() for task in tasks}
        self._checked: dict[str, list[Action]] = {}
        self.disagreements = 0
        for simulation in simulations:
            task, actions = str(simulation.task_id), _checked_actions(simulation.reward_info)
            if actions is not None:
                self._checked.setdefault(task, actions)
                if task in self._criteria:
                    self.disagreements += _calls(actions) != _calls(self._criteria[task].actions or [])
        if self.disagreements:
            self._criteria = {}  # the ids do not point at the tasks, so no task can stand in for missing checks

    def recorded(self, simulation: Simulation) -> Recorded:
        task, info = str(simulation.task_id), simulation.reward_info or RewardInfo(None)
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
        )

    def _expected(self, action: Action) -> ExpectedCall:
        by_user = action.requestor == "user" and not self._solo
        return ExpectedCall(action.name, action.arguments, "user" if by_user else "agent", action.compare_args)


def _checked_actions(info: RewardInfo | None) -> list[Action] | None:
    """Null checks mean either that none were made or that no action was expected. A note tells which."""
    if info is None:
        return None
    if info.action_checks:
        return [check.action for check in info.action_checks]
    return [] if "No actions to evaluate" in str((info.info or {}).get("action")) else None


def _calls(actions: list[Action]) -> list[object]:
    return [(action.name, action.arguments) for action in actions]


def _failures(info: RewardInfo, basis: Sequence[str]) -> list[str]:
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
