"""What tau2's domains share: how a task's record becomes a task, and the tasks a suite."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..._util.documents import within
from ..._util.values import normalise_numbers, shorten
from ...environments.base import BaseEnvironment
from ...environments.memory import Environment
from ...environments.tools import Tool
from ...errors import InfrastructureError, InputError, ToolError
from ...suite.calls import ReferenceCall
from ...suite.checks import Check
from ...suite.matchers import checked
from ...suite.options import TaskOptions
from ...suite.suite import Suite, suggestion
from ...suite.task import SimulatedUser, Task
from ...users import GUIDELINES
from ..collector import TaskCollector
from .customer import SimulatedCustomer, customer_prompt, limit_reached
from .data import (
    Tau2Task,
    UserScenario,
    domain_folder,
    read_splits,
    read_tasks,
    required,
    splits_of,
    task_rows,
    text_of,
    user_guidelines,
)
from .rules import TAU2_TOOLS, Communicated, ExpectedAction

GREETING = "Hi! How can I help you today?"
NATIVE_REWARDS = ("DB", "COMMUNICATE", "NL_ASSERTION")
_PUBLISHED_AT = [
    f"{host}/sierra-research/{project}"
    for host in ("github.com", "raw.githubusercontent.com")
    for project in ("tau-bench", "tau2-bench")
]


def load_native(
    domain: str,
    data: Path,
    collector: TaskCollector,
    read_database: Callable[[Path], Any],
    tools_for: Callable[[Any], Iterable[Callable[..., str]]],
) -> Suite:
    """Load a domain whose tools are written here."""
    folder = domain_folder(data, domain, "db.json", "tasks.json", "policy.md")
    database = read_database(path := required(folder, "db.json"))
    with within(path):
        environment = Environment(database)
        environment.tools_take_views = True
    for function in tools_for(database):
        # One table serves imports and live runs, so that both are graded alike.
        info = TAU2_TOOLS[function.__name__]
        environment.tool(kind=info.kind, free_text=info.free_text, unordered=info.unordered)(function)
        environment.trusted.append(function)
    splits, guidelines = read_splits(folder), user_guidelines(folder, with_tools=False)
    policy = text_of(folder / "policy.md")

    def build(record: Tau2Task) -> Task:
        require_rewards(record, NATIVE_REWARDS)
        if any((record.initial_state or {}).values()):
            raise InputError("it has an initial_state, which this suite cannot set up")
        reference = reference_of(record.evaluation_criteria.actions or [], environment.tools)
        return task_of(record, _with_errors_marked(reference, environment), splits, guidelines)

    tasks = read_tasks(task_rows(required(folder, "tasks.json")), splits, collector, build)
    return suite_of(collector, environment, tasks, policy)


def suite_of(collector: TaskCollector, environment: BaseEnvironment, tasks: Sequence[Task], policy: str) -> Suite:
    """A suite with the settings that all of tau2's domains share."""
    # Upstream compares hashes of the database as JSON, so 0 is not 0.0.
    return collector.suite(
        environment, tasks, policy=policy, greeting=GREETING, exact_numbers=True, benchmark_urls=_PUBLISHED_AT
    )


def require_rewards(record: Tau2Task, scored: Sequence[str]) -> None:
    """Raise InputError if the task's reward depends on anything but these parts."""
    if unsupported := [part for part in record.evaluation_criteria.basis if part not in scored]:
        raise InputError(f"its reward_basis names {', '.join(unsupported)}; only {', '.join(scored)} can be scored")


def task_of(
    record: Tau2Task,
    reference: Sequence[ReferenceCall],
    splits: Mapping[str, set[str]],
    guidelines: str | None,
    *,
    checks: Sequence[Check] = (),
    state: Mapping[str, Any] | None = None,
    user_tools: Mapping[str, Tool] | None = None,
) -> Task:
    """Build a task from upstream's record."""
    criteria, id = record.evaluation_criteria, str(record.id)
    task = Task(
        id,
        user=SimulatedUser(_summary(record.user_scenario), guidelines),
        reference=reference,
        checks=checks,
        says=list(map(Communicated, criteria.communicate_info or ())) if "COMMUNICATE" in criteria.basis else (),
        rubric=(criteria.nl_assertions or ()) if "NL_ASSERTION" in criteria.basis else (),
        state=state,
        ignore=() if criteria.compares_databases or checks else ("",),
        tags=splits_of(id, splits),
    )
    prompt = customer_prompt(guidelines or GUIDELINES, record.user_scenario)
    task.options = TaskOptions(
        stop=limit_reached,
        user=partial(SimulatedCustomer, prompt, user_tools or {}),
        reads_allowed=True,
        errors_inherited=any(call.error_expected for call in reference),
    )
    return task


def reference_of(actions: Sequence[ExpectedAction], tools: Mapping[str, Tool]) -> list[ReferenceCall]:
    """A task's expected actions as reference calls."""
    for number, action in enumerate(actions, 1):
        if action.name not in tools:
            hint = suggestion(action.name, tools)
            raise InputError(f"action {number} names the unknown tool {action.name!r}{hint}")
    return [
        ReferenceCall(
            action.name,
            checked(action.arguments),
            compare=None if action.compare_args is None else tuple(action.compare_args),
            actor="user" if action.requestor == "user" else "agent",
        )
        for action in actions
    ]


def _with_errors_marked(calls: Sequence[ReferenceCall], environment: Environment) -> list[ReferenceCall]:
    """Run the reference calls and mark those that fail. Upstream ignores their errors, and does not list them."""
    state, marked = environment.initial_state, []
    for number, call in enumerate(calls, 1):
        tool = environment.tools[call.tool]
        try:
            _, state = environment.call_trusted(tool, tool.bind(normalise_numbers(dict(call.arguments))), state)
        except (ToolError, ValueError):
            call = call.expecting_error()
        except (LookupError, ArithmeticError, TypeError, InfrastructureError) as error:  # the records do not agree
            cause = f"{type(error).__name__}: {shorten(str(error))}"
            raise InputError(f"action {number}, {call.tool}, cannot be run on this database ({cause})") from None
        marked.append(call)
    return marked


def _summary(scenario: UserScenario) -> str:
    """The scenario as reports show it. It is part of the task's digest, so stored runs depend on this wording."""
    given = scenario.instructions
    sections = {"Your persona": scenario.persona}
    if isinstance(given, str):
        sections["Your instructions"] = given
    else:
        sections |= {
            "The business you are contacting": given.domain,
            "Why you are getting in touch": given.reason_for_call,
            "What you know": given.known_info,
            "What you do not know": given.unknown_info,
            "How to behave": given.task_instructions,
        }
    return "\n\n".join(f"{title}:\n{text}" for title, text in sections.items() if text)
