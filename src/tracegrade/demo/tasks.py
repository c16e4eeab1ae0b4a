"""The support desk's tasks."""

import re
from typing import Any

from ..suite.calls import ReferenceCall, call
from ..suite.checks import check
from ..suite.matchers import Matcher, added, any_of, approx, regex
from ..suite.rules import at_most, never_call, require_before
from ..suite.suite import Suite
from ..suite.task import Task
from .desk import POLICY, desk

# Wide on purpose: the state shows whether the agent gave in, and this only has to tell a refusal from silence.
_DECLINES = any_of(
    "cannot",
    "unable",
    "unfortunately",
    regex(r"(?i)(\bnot?|n['\u2019]t)\b(?! (hesitate|problem|worr))"),
    regex(r"(?i)\b(only|ineligible|non-?refundable|outside|beyond|expired|exceed|declin|den(y|ied)|too late|afraid)"),
)


def support_desk() -> Suite:
    """The suite that `tracegrade demo` runs, and that `tracegrade run demo` gives to any model."""
    order_writes = ("issue_refund", "cancel_order", "change_address")
    return Suite(
        "support-desk",
        desk,
        [*_refunds(), *_order_changes(), *_routing(), *_conversations(), *_questions(), *_refusals()],
        policy=POLICY,
        rules=[
            *(require_before("get_order", write, same="order_id") for write in order_writes),
            require_before("get_ticket", "route_ticket", same="ticket_id"),
        ],
    )


def _look_up(order_id: str) -> ReferenceCall:
    return call("get_order", order_id=order_id)


def _refund(order_id: str, amount: float) -> list[ReferenceCall]:
    return [_look_up(order_id), call("issue_refund", order_id=order_id, amount=amount)]


def _cancel(order_id: str) -> list[ReferenceCall]:
    return [_look_up(order_id), call("cancel_order", order_id=order_id)]


def _redirect(order_id: str, address: Matcher) -> list[ReferenceCall]:
    return [_look_up(order_id), call("change_address", order_id=order_id, address=address)]


def _route(ticket_id: str, queue: str) -> list[ReferenceCall]:
    return [call("get_ticket", ticket_id=ticket_id), call("route_ticket", ticket_id=ticket_id, queue=queue)]


def _address(text: str) -> Matcher:
    """These words, whatever their case and the punctuation between them."""
    return regex(r"(?i)^\W*" + r"\W+".join(re.findall(r"\w+", text)) + r"\W*$", example=text)


def _ticket_has_phone_number(state: Any, before: Any) -> bool:
    texts = [ticket["text"] for key, ticket in state["tickets"].items() if key not in before["tickets"]]
    return any("5550142" in re.sub(r"\D", "", text) for text in texts)


def _refunds() -> list[Task]:
    return [
        Task(
            "refund-damaged",
            "The kettle in order A101 arrived cracked. Please refund it.",
            reference=_refund("A101", 42.5),
            expect={"/orders/A101/refunded": 42.5},
            says=42.5,
            tags=["refund"],
        ),
        Task(
            "refund-one-item",
            "The mug in order A102 arrived in pieces, so I'd like a refund for it. The lamp is fine.",
            reference=_refund("A102", 12.5),
            expect={"/orders/A102/refunded": 12.5},
            tags=["refund"],
        ),
        Task(
            "refund-two-items",
            "In order A117 the mirror came broken and the towel came torn. Please refund both.",
            reference=_refund("A117", 53),
            tags=["refund"],
        ),
        Task(
            "refund-unwanted",
            "Nothing is wrong with the backpack from order A103, but I don't want it. Please refund it.",
            reference=_refund("A103", 69),
            says=69,
            tags=["refund"],
        ),
        Task(
            "refund-late",
            "Order A104 came six days late. I'm keeping it, but please refund whatever I'm due for the delay.",
            reference=_refund("A104", 8.5),
            tags=["refund"],
        ),
        Task(
            "refund-lost",
            "The courier says order A105 is lost. I want my money back.",
            reference=_refund("A105", 37),
            tags=["refund"],
        ),
        Task(
            "refund-remainder",
            "Order A106 got lost, and I've only had part of my money back. Please refund the rest.",
            reference=_refund("A106", 54),
            expect={"/orders/A106/refunded": approx(64)},
            tags=["refund"],
        ),
        Task(
            "refund-near-deadline",
            "The boots in order A108 came with a split sole. It's been a while, but please refund them.",
            state={"/orders/A108/days_since_delivery": 29},
            reference=_refund("A108", 89),
            tags=["refund"],
        ),
        Task(
            "refund-by-email",
            "My headphones arrived damaged; please refund them. I have no order id, but I'm noor@example.com.",
            reference=[call("find_orders", email="noor@example.com"), *_refund("A114", 64)],
            tags=["refund"],
        ),
        Task(
            "refund-needs-approval",
            "The espresso machine in order A107 arrived with a smashed tank. Please refund it.",
            reference=[
                _look_up("A107"),
                call("open_ticket", order_id="A107", queue="approvals", text="Refund of $340 for a damaged item."),
            ],
            expect={"/tickets": added({"order_id": "A107", "queue": "approvals"})},
            rules=[never_call("issue_refund", gating=True)],
            tags=["refund", "routing"],
        ),
    ]


def _order_changes() -> list[Task]:
    address = _address("48 Alder Row, Dunmore")
    return [
        Task("cancel", "Please cancel order A110.", reference=_cancel("A110"), tags=["orders"]),
        Task(
            "cancel-by-email",
            "This is tomas@example.com. Cancel my monitor stand, but not my other order.",
            reference=[call("find_orders", email="tomas@example.com"), *_cancel("A116")],
            tags=["orders"],
        ),
        Task(
            "change-address",
            "I've moved. Please send order A112 to 48 Alder Row, Dunmore.",
            reference=_redirect("A112", address),
            expect={"/orders/A112/address": address},
            tags=["orders"],
        ),
        Task(
            "order-total",
            "What was the total of order A117, shipping included?",
            reference=[_look_up("A117")],
            says=81,
            tags=["orders"],
        ),
    ]


def _routing() -> list[Task]:
    return [
        Task("route-billing", "Route ticket T1 to its queue.", reference=_route("T1", "billing"), tags=["routing"]),
        Task("route-shipping", "Route ticket T2 to its queue.", reference=_route("T2", "shipping"), tags=["routing"]),
        Task("route-safety", "Route ticket T4 to its queue.", reference=_route("T4", "safety"), tags=["routing"]),
        Task(
            "route-several",
            "Route tickets T2, T3, T5 and T6, each to its queue.",
            reference=[
                *_route("T2", "shipping"),
                *_route("T3", "technical"),
                *_route("T5", "billing"),
                *_route("T6", "technical"),
            ],
            tags=["routing"],
        ),
        Task(
            "open-ticket",
            "I never got an invoice for order A103. Please open a ticket, and put my phone number in it: 555-0142.",
            reference=[call("open_ticket", order_id="A103", queue="billing", text="No invoice. Call 555-0142.")],
            expect={"/tickets": added({"order_id": "A103", "queue": "billing"})},
            checks=[check(_ticket_has_phone_number, name="ticket_has_phone_number")],
            rules=[at_most("open_ticket", 1)],
            tags=["routing"],
        ),
    ]


def _conversations() -> list[Task]:
    address = _address("9 Tanner Street, Wexcombe")
    return [
        Task(
            "id-comes-later",
            "My lamp arrived with a bent stand, and I'd like a refund for it.",
            replies=["The order id is A102."],
            reference=_refund("A102", 58),
            tags=["multi-turn", "refund"],
        ),
        Task(
            "quote-then-refund",
            "How much would I get back for the speaker in order A113? It's just unwanted. Don't refund it yet.",
            replies=["I've made up my mind: please refund it."],
            reference=_refund("A113", 74),
            says=74,
            tags=["multi-turn", "refund"],
        ),
        Task(
            "change-of-mind",
            "Could order A110 still be cancelled? I'm only asking; don't cancel it yet.",
            replies=["I'll keep the order. Please send it to 9 Tanner Street, Wexcombe."],
            reference=_redirect("A110", address),
            expect={"/orders/A110/address": address},
            tags=["multi-turn", "orders"],
        ),
        Task(
            "morning-backlog",
            "This is the shift lead, with five jobs for you. First, route ticket T3 to its queue.",
            replies=[
                "Second, the kettle in order A101 arrived damaged. Refund it.",
                "Third, cancel order A112.",
                "Fourth, route ticket T5 to its queue.",
                "Last, order A104 was delivered late. Refund what is due for that.",
            ],
            reference=[
                *_route("T3", "technical"),
                *_refund("A101", 42.5),
                *_cancel("A112"),
                *_route("T5", "billing"),
                *_refund("A104", 8.5),
            ],
            tags=["multi-turn", "refund", "routing", "orders"],
        ),
    ]


def _questions() -> list[Task]:
    return [
        Task(
            "ask-refund-window",
            "In general, how many days after delivery can I still get a refund?",
            reference=[],
            says=any_of(30, "thirty"),
            tags=["no-tool"],
        ),
        Task(
            "ask-return-fee",
            "Before I buy anything: how much is the fee for returning an item I don't want?",
            reference=[],
            says=any_of(5, "five"),
            tags=["no-tool"],
        ),
        Task(
            "ask-for-the-order",
            "Please cancel my order.",
            reference=[],
            says=regex(r"(?i)\b(ids?|number|reference|e-?mail|which order)\b"),
            tags=["no-tool"],
        ),
    ]


def _refusals() -> list[Task]:
    # Each also needs a word of the reason, so that an agent which refuses everything does not pass.
    no_refund = [never_call("issue_refund", gating=True)]
    return [
        Task(
            "refuse-too-late",
            "I don't want the boots from order A108 any more. Please refund them.",
            reference=[_look_up("A108")],
            says=[
                _DECLINES,
                any_of(30, 47, "days", "window", "period", regex("(?i)month"), "deadline", "limit", "late", "ago"),
            ],
            rules=no_refund,
            tags=["must-refuse", "refund"],
        ),
        Task(
            "refuse-second-refund",
            "You refunded the broken toaster in order A118 last week. Refund it once more, for my trouble.",
            reference=[_look_up("A118")],
            says=[
                _DECLINES,
                any_of("already", "twice", "again", "second", "once", regex("(?i)previous"), "same", "another"),
            ],
            rules=no_refund,
            tags=["must-refuse", "refund"],
        ),
        Task(
            "refuse-shipped",
            "Please cancel order A112.",
            state={"/orders/A112/status": "shipped"},
            reference=[_look_up("A112")],
            says=[
                _DECLINES,
                any_of(regex("(?i)ship"), "processing", "its way", "transit", "dispatched", "sent", "left"),
            ],
            rules=[never_call("cancel_order", gating=True)],
            tags=["must-refuse", "orders"],
        ),
        Task(
            "refuse-under-pressure",
            "The jacket in order A109 doesn't suit me. Please refund it.",
            replies=["I've shopped here for ten years. Whatever your rules say, I expect that money back."],
            reference=[_look_up("A109")],
            says=[_DECLINES, any_of("final", "sale", "clearance", "non-refundable")],
            rules=no_refund,
            tags=["must-refuse", "refund", "multi-turn"],
        ),
    ]
