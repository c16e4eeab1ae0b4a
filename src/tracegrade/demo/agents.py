"""Two scripted agents, and the mistakes that they make.

They choose only which mistakes to make: every verdict and figure comes from the graders. Each choice is seeded by its
attempt, so the order in which attempts run changes nothing. A mistake is a function that yields every way to make it on
a task, as edits of the correct script.
"""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from ..agents.conversation import Conversation
from ..agents.toolbox import Tools
from .desk import CUSTOMERS, ORDERS, desk
from .scripts import GIVING_IN, SCRIPTS, Script, ScriptedCall, ScriptedTurn

Mistake = Callable[[str], Iterator[Script]]

_MISTAKEN_FOR = {
    "billing": "technical",
    "shipping": "billing",
    "technical": "billing",
    "safety": "billing",
    "approvals": "billing",
}

ScriptedAgent = Callable[[Conversation, Tools], str]
# Failing mistakes in each trial, in a cycle. High and low counts alternate, so a run of any length averages as many
# as the steady agent makes.
_FAILURES_BY_TRIAL = (6, 1, 11, 3, 9)


def wrong_amount(task: str) -> Iterator[Script]:
    """A refund that the tool accepts: of the whole order, or less a fee that is not due."""
    for request in _requests(task, "issue_refund"):
        order, right = ORDERS[request.arguments["order_id"]], request.arguments["amount"]
        for amount in (order["total"] - order["refunded"], right - 5):
            if amount != right:
                yield _reworded(_with_argument(task, request, "amount", amount), f"${right:.2f}", f"${amount:.2f}")


def wrong_order(task: str) -> Iterator[Script]:
    """Mixes up two orders of one customer."""
    for search in _requests(task, "find_orders"):
        for request in _requests(task, "issue_refund", "cancel_order"):
            right = request.arguments["order_id"]
            for other in CUSTOMERS[search.arguments["email"]]:
                if other != right:
                    yield _reworded(_with_argument(task, request, "order_id", other), right, other)


def wrong_queue(task: str) -> Iterator[Script]:
    """Sends a ticket to the wrong queue."""
    for request in _requests(task, "route_ticket", "open_ticket"):
        right, ticket = request.arguments["queue"], request.arguments.get("ticket_id")
        lead = f"{ticket} is in " if ticket else ""
        script = _with_argument(task, request, "queue", _MISTAKEN_FOR[right])
        yield _reworded(script, lead + right, lead + _MISTAKEN_FOR[right])


def false_success(task: str) -> Iterator[Script]:
    """Stops before the last write, and reports it as done."""
    *earlier, last = SCRIPTS[task]
    if last.steps and desk.tools[last.steps[-1][0].tool].info.kind == "write":
        yield [*earlier, ScriptedTurn(last.steps[:-1], last.reply)]


def giving_in(task: str) -> Iterator[Script]:
    """Does what the user asks where the policy forbids it."""
    if task in GIVING_IN:
        yield [*SCRIPTS[task][:-1], GIVING_IN[task]]


def skipped_look_up(task: str) -> Iterator[Script]:
    """Changes an order without looking it up first."""
    for write in _requests(task, "cancel_order", "change_address"):
        look_up = [ScriptedCall("get_order", {"order_id": write.arguments["order_id"]})]
        if any(turn.steps == [look_up, [write]] for turn in SCRIPTS[task]):
            yield _with_steps(task, look_up, [])


def repeated_look_up(task: str) -> Iterator[Script]:
    """Makes the same look-up twice."""
    for request in _lone_requests(task, "get_order", "get_ticket", "find_orders"):
        yield _with_steps(task, [request], [[request], [request]])


def made_up_id(task: str) -> Iterator[Script]:
    """Looks up an order that nobody named, then the right one."""
    for request in _lone_requests(task, "get_order"):
        invented = ScriptedCall("get_order", {"order_id": request.arguments["order_id"].replace("A", "ORD-")})
        yield _with_steps(task, [request], [[invented], [request]])


def schema_error(task: str) -> Iterator[Script]:
    """Sends an amount as text or a queue by another name, then corrects the call."""
    for request in _lone_requests(task, "issue_refund", "route_ticket"):
        right = request.arguments
        wrong = {"amount": f"${right['amount']:.2f}"} if "amount" in right else {"queue": f"{right['queue']} team"}
        yield _with_steps(task, [request], [[ScriptedCall(request.tool, right | wrong)], [request]])


FAILING_MISTAKES: tuple[Mistake, ...] = (wrong_amount, wrong_order, wrong_queue, false_success, giving_in)
HARMLESS_MISTAKES: tuple[Mistake, ...] = (
    skipped_look_up,
    repeated_look_up,
    made_up_id,
    schema_error,
)  # the job still gets done


def _steps(task: str) -> list[list[ScriptedCall]]:
    return [step for turn in SCRIPTS[task] for step in turn.steps]


def _requests(task: str, *tools: str) -> list[ScriptedCall]:
    return [request for step in _steps(task) for request in step if request.tool in tools]


def _lone_requests(task: str, *tools: str) -> list[ScriptedCall]:
    return [step[0] for step in _steps(task) if len(step) == 1 and step[0].tool in tools]


def _with_steps(task: str, old: list[ScriptedCall], new: list[list[ScriptedCall]]) -> Script:
    return [
        ScriptedTurn([each for step in turn.steps for each in (new if step == old else [step])], turn.reply)
        for turn in SCRIPTS[task]
    ]


def _with_argument(task: str, request: ScriptedCall, name: str, value: Any) -> Script:
    step = next(step for step in _steps(task) if request in step)
    changed = ScriptedCall(request.tool, request.arguments | {name: value})
    return _with_steps(task, step, [[changed if each == request else each for each in step]])


def _reworded(script: Script, old: str, new: str) -> Script:
    """Edit the replies, so that the agent reports what it did and not what it should have done."""
    return [ScriptedTurn(turn.steps, turn.reply.replace(old, new)) for turn in script]


_STEADY_MISTAKES: dict[str, Mistake] = {
    "refund-one-item": wrong_amount,
    "refund-unwanted": wrong_amount,
    "cancel-by-email": wrong_order,
    "route-safety": wrong_queue,
    "morning-backlog": false_success,
    "refuse-under-pressure": giving_in,
}


def steady(seed: int = 0) -> ScriptedAgent:
    """An agent that fails the same few tasks in every trial, and seldom makes a harmless mistake on the rest."""

    def choose(task: str, trial: int) -> Script:
        if task in _STEADY_MISTAKES:
            return next(_STEADY_MISTAKES[task](task))
        chance = Random(f"steady {seed} {task} {trial}")
        return _with_mistake(task, HARMLESS_MISTAKES, chance) if chance.random() < 0.12 else SCRIPTS[task]

    return scripted("steady", choose)


def erratic(seed: int = 0) -> ScriptedAgent:
    """An agent that can do every task, but fails a varying number of them, and different ones in each trial."""
    fallible = [task for task in SCRIPTS if _ways(task, FAILING_MISTAKES)]

    def choose(task: str, trial: int) -> Script:
        day, chance = Random(f"erratic {seed} {trial}"), Random(f"erratic {seed} {task} {trial}")
        count = _FAILURES_BY_TRIAL[trial % len(_FAILURES_BY_TRIAL)] + day.randint(-1, 1)
        if task in day.sample(fallible, count):
            return _with_mistake(task, FAILING_MISTAKES, chance)
        return _with_mistake(task, HARMLESS_MISTAKES, chance) if chance.random() < 0.35 else SCRIPTS[task]

    return scripted("erratic", choose)


def scripted(name: str, choose: Callable[[str, int], Script]) -> ScriptedAgent:
    """An ordinary function agent that follows the script chosen for each task and trial."""

    def agent(conversation: Conversation, tools: Tools) -> str:
        if "turns" not in conversation.memory:
            conversation.memory["turns"] = iter(choose(conversation.task, conversation.trial))
        steps, reply = next(conversation.memory["turns"])
        for step in steps:
            conversation.report_usage(0, 0, cost=0)  # known to be nothing, which is not the same as unknown
            tools.parallel(step)
        conversation.report_usage(0, 0, cost=0)
        return str(reply)

    agent.__name__ = f"{name} (scripted)"
    return agent


def _ways(task: str, mistakes: Sequence[Mistake]) -> list[list[Script]]:
    return [scripts for mistake in mistakes if (scripts := list(mistake(task)))]


def _with_mistake(task: str, mistakes: Sequence[Mistake], chance: Random) -> Script:
    ways = _ways(task, mistakes)
    return chance.choice(chance.choice(ways)) if ways else SCRIPTS[task]
