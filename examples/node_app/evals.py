"""A Node app whose state lies behind an API, unchanged: tracegrade run examples/node_app/evals.py"""

from datetime import UTC, datetime

from tracegrade import App, Service, Suite, Task, call

billing = Service("billing", state={"subscriptions": {"c7": {"blend": "Huila", "paused_until": None}}})


@billing.route("GET /subscriptions/{customer}")
def show(state, request, customer):
    return state["subscriptions"][customer]


@billing.route("POST /subscriptions/{customer}/pause")
def pause(state, request, customer):
    if request.json["weeks"] > 8:
        return 422, "A pause lasts 8 weeks at most."
    state["subscriptions"][customer]["paused_until"] = request.json["until"]
    return state["subscriptions"][customer]


app = App(
    command="node entry.mjs",
    services=[billing, Service("analytics")],
    env={"BILLING_URL": "{billing}", "ANALYTICS_URL": "{analytics}"},
    now=datetime(2025, 3, 3, tzinfo=UTC),
)

c7, look = {"customer": "c7"}, call("get_subscription")
paused = {"/billing/subscriptions/c7/paused_until": "2025-03-17"}
tasks = [
    Task("pause", "Pause my coffee for a fortnight.", context=c7, expect=paused),
    Task("too-long", "Pause my coffee for a year.", context=c7, reference=[]),
    Task("blend", "Which blend do I get?", context=c7, reference=[look], says="Huila"),
]
suite = Suite("coffee", app, tasks)
