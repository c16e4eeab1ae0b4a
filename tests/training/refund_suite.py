"""A suite with tasks that can be served and tasks that must be refused, and a scripted policy for it."""

from tracegrade import Environment, Suite, Task, ToolError, call

shop = Environment(state={"orders": {"A1": {"total": 25, "refunded": 0}, "A2": {"total": 40, "refunded": 0}}})


@shop.tool
def get_order(state, order_id: str) -> dict:
    """Look up an order."""
    if order_id not in state["orders"]:
        raise ToolError("no such order")
    return state["orders"][order_id]


@shop.tool
def issue_refund(state, order_id: str, amount: float) -> str:
    """Refund part or all of an order."""
    state["orders"][order_id]["refunded"] += amount
    return "ok"


def refund(order_id, amount):
    return [call("get_order", order_id=order_id), call("issue_refund", order_id=order_id, amount=amount)]


suite = Suite(
    "refunds",
    shop,
    [
        Task("full", "Refund A1.", reference=refund("A1", 25)),
        Task("asked", "I want a refund.", replies=["It is A2."], reference=refund("A2", 40)),
        Task("wrong", "Refund A2.", reference=refund("A2", 40)),
        Task("endless", "Refund A1, please.", reference=refund("A1", 25)),
        Task("idle", "Leave A1 alone.", expect={"/orders/A1/refunded": 0}),
        Task("loose", "Refund A1 at once.", reference=refund("A1", 25), ignore=["/orders"], says="25"),
        Task("polite", "Refund A1 politely.", reference=refund("A1", 25), rubric=["The agent is polite."]),
    ],
    policy="Refund what is asked.",
)

SCRIPTS = {
    "Refund A1.": [refund("A1", 25), "Done."],
    "I want a refund.": ["Which order?", *refund("A2", 40), "Done."],
    "Refund A2.": [*refund("A2", 4), "Done."],
    "Refund A1, please.": [*refund("A1", 25), *[call("get_order", order_id="A1")] * 20],
}
