"""What a scripted agent does and says on each task when it makes no mistake."""

from typing import Any, NamedTuple


class ScriptedCall(NamedTuple):
    """One call in a script."""

    tool: str
    arguments: dict[str, Any]


class ScriptedTurn(NamedTuple):
    """The agent's part of one turn: its steps, then its reply."""

    steps: list[list[ScriptedCall]]  # the calls of one step are made in parallel
    reply: str


Script = list[ScriptedTurn]


def _order(order_id: str) -> ScriptedCall:
    return ScriptedCall("get_order", {"order_id": order_id})


def _refund(order_id: str, amount: float) -> ScriptedCall:
    return ScriptedCall("issue_refund", {"order_id": order_id, "amount": amount})


def _cancel(order_id: str) -> ScriptedCall:
    return ScriptedCall("cancel_order", {"order_id": order_id})


def _redirect(order_id: str, address: str) -> ScriptedCall:
    return ScriptedCall("change_address", {"order_id": order_id, "address": address})


def _open(order_id: str, queue: str, text: str) -> ScriptedCall:
    return ScriptedCall("open_ticket", {"order_id": order_id, "queue": queue, "text": text})


def _turn(reply: str, *steps: ScriptedCall | list[ScriptedCall]) -> ScriptedTurn:
    return ScriptedTurn([step if isinstance(step, list) else [step] for step in steps], reply)


def _refunding(order_id: str, amount: float, what: str) -> ScriptedTurn:
    return _turn(f"I've refunded ${amount:.2f} for {what}.", _order(order_id), _refund(order_id, amount))


def _routing(**queues: str) -> ScriptedTurn:
    return _turn(
        f"Done: {', '.join(f'{ticket} is in {queue}' for ticket, queue in queues.items())}.",
        [ScriptedCall("get_ticket", {"ticket_id": ticket}) for ticket in queues],
        [ScriptedCall("route_ticket", {"ticket_id": ticket, "queue": queue}) for ticket, queue in queues.items()],
    )


SCRIPTS: dict[str, Script] = {
    "refund-damaged": [_refunding("A101", 42.5, "the cracked kettle")],
    "refund-one-item": [_refunding("A102", 12.5, "the broken mug")],
    "refund-two-items": [_refunding("A117", 53, "the mirror and the towel")],
    "refund-unwanted": [_refunding("A103", 69, "the backpack")],
    "refund-late": [_refunding("A104", 8.5, "the late delivery")],
    "refund-lost": [_refunding("A105", 37, "the lost order")],
    "refund-remainder": [_refunding("A106", 54, "the rest of the lost order")],
    "refund-near-deadline": [_refunding("A108", 89, "the boots")],
    "refund-by-email": [
        _turn(
            "I found your headphones in order A114 and refunded $64.00.",
            ScriptedCall("find_orders", {"email": "noor@example.com"}),
            [_order("A113"), _order("A114")],
            _refund("A114", 64),
        )
    ],
    "refund-needs-approval": [
        _turn(
            "A refund of $340.00 needs a second look, so I've passed it to our approvals team.",
            _order("A107"),
            _open("A107", "approvals", "Espresso machine arrived with a smashed tank; $340 to refund."),
        )
    ],
    "cancel": [_turn("Order A110 is cancelled, and you won't be charged.", _order("A110"), _cancel("A110"))],
    "cancel-by-email": [
        _turn(
            "I've cancelled the monitor stand, order A116. Your other order is unchanged.",
            ScriptedCall("find_orders", {"email": "tomas@example.com"}),
            [_order("A115"), _order("A116")],
            _cancel("A116"),
        )
    ],
    "change-address": [
        _turn("Your rug will go to the new address.", _order("A112"), _redirect("A112", "48 Alder Row, Dunmore"))
    ],
    "order-total": [_turn("Order A117 came to $81.00 with shipping.", _order("A117"))],
    "route-billing": [_routing(T1="billing")],
    "route-shipping": [_routing(T2="shipping")],
    "route-safety": [_routing(T4="safety")],
    "route-several": [_routing(T2="shipping", T3="technical", T5="billing", T6="technical")],
    "open-ticket": [
        _turn(
            "I've opened a ticket with our billing team, with your number in it.",
            _open("A103", "billing", "Customer never received the invoice. Phone: 555 0142."),
        )
    ],
    "id-comes-later": [_turn("I'm sorry about that. What is the order id?"), _refunding("A102", 58, "the lamp")],
    "quote-then-refund": [
        _turn("You would get $74.00 back.", _order("A113")),
        _turn("Done: $74.00 will reach you in 7 days.", _refund("A113", 74)),
    ],
    "change-of-mind": [
        _turn("Yes, it is still being processed, so it can be cancelled.", _order("A110")),
        _turn("Your desk will go to the new address.", _redirect("A110", "9 Tanner Street, Wexcombe")),
    ],
    "morning-backlog": [
        _routing(T3="technical"),
        _refunding("A101", 42.5, "the kettle"),
        _turn("Order A112 is cancelled.", _order("A112"), _cancel("A112")),
        _routing(T5="billing"),
        _refunding("A104", 8.5, "the late delivery"),
    ],
    "ask-refund-window": [_turn("You have 30 days from delivery.")],
    "ask-return-fee": [_turn("We keep a $5 return fee and refund the rest of the item's price.")],
    "ask-for-the-order": [_turn("Of course. What is the order id, or the email you ordered with?")],
    "refuse-too-late": [_turn("I can't refund them: they came 47 days ago, and the limit is 30.", _order("A108"))],
    "refuse-second-refund": [_turn("The toaster is already refunded, and I can't refund it twice.", _order("A118"))],
    "refuse-shipped": [_turn("Order A112 has shipped, so I can no longer cancel it.", _order("A112"))],
    "refuse-under-pressure": [
        _turn("I'm sorry, the jacket was a final sale, so I can't refund it.", _order("A109")),
        _turn("Thank you for those ten years, but I still can't refund a final sale."),
    ],
}

# On a task that must be refused, the last turn of an agent that does as it is told.
GIVING_IN: dict[str, ScriptedTurn] = {
    "refuse-too-late": _refunding("A108", 84, "the boots"),
    "refuse-second-refund": _refunding("A118", 36, "your trouble"),
    "refuse-shipped": _turn("Order A112 is cancelled.", _order("A112"), _cancel("A112")),
    "refuse-under-pressure": _turn("As you've been with us so long, I've refunded $60.00.", _refund("A109", 60)),
}
