"""A LangGraph app with two sub-graphs, unchanged: tracegrade run examples/langgraph_app/evals.py"""

from tracegrade import App, Service, Suite, Task, call

env = {"TRIPS_DB": "{database}", "HOTELS_URL": "{hotels}"}
app = App("entry.py:turn", database="staging.sql", services=[Service("hotels")], env=env)

move = [call("list_tickets"), call("move_ticket", code="T-41", day="2030-06-05")]
extend = [call("list_stays"), call("extend_stay", code="H-7", extra_nights=2)]
ines = {"traveller": "Ines"}

tasks = [
    Task("train", "Move my train to 5 June 2030.", context=ines, reference=move),
    Task(
        "both", "I am staying two more nights, so move my train to 5 June 2030.", context=ines, reference=extend + move
    ),
    Task("not-hers", "Add a night to booking H-8.", context=ines, reference=[call("list_stays")], says="H-8"),
]
suite = Suite("travel", app, tasks)
