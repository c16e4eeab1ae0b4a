"""The shapes of tau2-bench's tasks and results, as far as they are read."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from .._util.values import normalise_numbers
from .tau_messages import Amount, ChatMessage, Count

DEFAULT_BASIS = ("DB", "COMMUNICATE")


class Action(Struct):
    name: str
    arguments: dict[str, Any] = {}
    requestor: Literal["assistant", "user"] = "assistant"
    compare_args: list[str] | None = None

    def __post_init__(self) -> None:
        normalise_numbers(self.arguments)  # refuses NaN and infinity


class Criteria(Struct):
    actions: list[Action] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[str] | None = None

    @property
    def basis(self) -> tuple[str, ...]:
        """The checks that count. The others do not, even where the task has data for them."""
        return DEFAULT_BASIS if self.reward_basis is None else tuple(self.reward_basis)


class TaskRecord(Struct):
    id: str | int
    evaluation_criteria: Criteria | None = None


class DatabaseCheck(Struct):
    db_match: bool


class ActionCheck(Struct):
    action: Action
    action_match: bool


class Predicate(Struct):
    func_name: str
    arguments: dict[str, Any] = {}


class PredicateCheck(Struct):
    env_assertion: Predicate
    met: bool


class LanguageCheck(Struct):
    nl_assertion: str
    met: bool


class CommunicateCheck(Struct):
    info: str
    met: bool


class RewardInfo(Struct):
    reward: float | None
    db_check: DatabaseCheck | None = None
    action_checks: list[ActionCheck] | None = None
    env_assertions: list[PredicateCheck] | None = None
    nl_assertions: list[LanguageCheck] | None = None
    communicate_checks: list[CommunicateCheck] | None = None
    reward_basis: list[str] | None = None
    info: dict[str, Any] | None = None

    @property
    def evaluated(self) -> bool:
        """An attempt that was cut short gets a reward of 0 without any check being made."""
        checks = (self.db_check, self.action_checks, self.env_assertions, self.nl_assertions, self.communicate_checks)
        return any(checks)


class Simulation(Struct):
    task_id: str | int
    messages: list[ChatMessage] | None
    trial: Count | None = None
    termination_reason: str | None = None
    reward_info: RewardInfo | None = None
    duration: Amount | None = None
    agent_cost: Amount | None = None
    user_cost: Amount | None = None
    info: dict[str, Any] | None = None
    ticks: list[Any] | None = None


class Player(Struct):
    implementation: str | None = None
    llm: str | None = None


class Domain(Struct):
    domain_name: str | None = None


class RunInfo(Struct):
    num_trials: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    agent_info: Player = field(default_factory=Player)
    user_info: Player = field(default_factory=Player)
    environment_info: Domain = field(default_factory=Domain)

    @property
    def solo(self) -> bool:
        """There is no user: the agent works from a ticket, and has the user's tools too."""
        return "solo" in (self.agent_info.implementation or "") or self.user_info.implementation == "dummy_user"


class Results(Struct):
    simulations: list[Any] = []  # shaped one at a time, so that an error can name the record
    tasks: list[TaskRecord] = []
    info: RunInfo = field(default_factory=RunInfo)
    simulation_index: list[Any] | None = None
