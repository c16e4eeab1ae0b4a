"""CPU for an attempt that touches one record, on a small state and on one a thousand times its size.

    python benchmarks/state_size.py

Loading the state is not counted; starting, running, storing and grading each attempt are.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

from tracegrade import Environment, Suite, Task, call, evaluate

ATTEMPTS = 500
ROUNDS = 3


def refund(state, order_id: str) -> str:
    """Refund an order."""
    state["orders"][order_id]["refunded"] += 25
    state["log"].append(order_id)
    return "ok"


def refund_opaquely(state, order_id: str) -> str:
    """Refund an order, in a way that needs a copy of the whole state."""
    return refund(*(state, order_id))


async def agent(conversation, tools):
    return await tools.refund(order_id="o7")


def milliseconds_per_attempt(state, tool=refund, attempts=ATTEMPTS):
    shop = Environment(state)
    shop.tool(name="refund")(tool)
    suite = Suite("size", shop, [Task("refund", "Refund o7.", reference=[call("refund", order_id="o7")])])
    clock = []

    def note(progress):
        clock.append(time.process_time())
        assert progress.statuses["passed"] == progress.done

    with tempfile.TemporaryDirectory() as folder:
        evaluate(suite, agent=agent, trials=attempts, out=Path(folder, "run.db"), on_progress=note)
    return (clock[-1] - clock[0]) * 1000 / attempts


def main():
    medians = []
    for records in (100, 100_000):
        orders = {f"o{n}": {"total": 25, "refunded": 0, "note": "x" * 40} for n in range(records)}
        state = {"orders": orders, "log": list(orders)}
        medians.append(statistics.median(milliseconds_per_attempt(state) for _ in range(ROUNDS)))
        print(f"{len(json.dumps(state)) / 1000:8,.0f} KB: {medians[-1]:.3f} ms of CPU per attempt")
        whole = milliseconds_per_attempt(state, refund_opaquely, 10)
        print(f"{whole:19.3f} ms if the whole state is copied")
    print(f"The large state costs {medians[1] / medians[0]:.2f} times the small one")


if __name__ == "__main__":
    main()
