"""A hand-written loop on Anthropic Messages, unchanged: tracegrade run examples/anthropic_app/evals.py"""

from tracegrade import App, Suite, Task, call

app = App("entry.py:turn", database="staging.sql", env={"STOCK_DB": "{database}"}, free_text=["why"])

count = [call("count_part", sku="TUBE-28"), call("count_part", sku="BELL")]
receive = [call("receive_part", sku="TUBE-28", units=20), call("receive_part", sku="BELL", units=5)]
rusty, chains = "Two CHAIN-11 are rusty. Write them off.", call("count_part", sku="CHAIN-11")
write_off = call("write_off", sku="CHAIN-11", units=2, why="rust")

tasks = [
    Task("delivery", "We got 20 of TUBE-28 and 5 of BELL.", reference=count + receive),
    # The app's code refuses the write-off in the first turn, so the reference makes it in the second.
    Task("confirmed", rusty, replies=["Yes, go ahead."], reference=[chains, write_off]),
    Task("declined", rusty, replies=["No, wait. I will clean them."], reference=[chains], says="CHAIN-11"),
]
suite = Suite("stockroom", app, tasks)
