"""A suite and agents for runs on several processes. Each play leaves a line in plays.log, with its process."""

import json
import os
import time
from pathlib import Path

import msgspec

from tracegrade.testing import completion

SUITE = '''\
import os, signal, time
from pathlib import Path
from tracegrade import Environment, Suite, Task, call

HERE = Path(__file__).parent
shop = Environment(state={"refunded": 0})


@shop.tool
def refund(state, amount: int) -> str:
    """Refund an amount."""
    state["refunded"] += amount
    return "ok"


def task(number, **more):
    return Task(f"t{number}", prompt=f"Refund {number}.", reference=[call("refund", amount=number)], **more)


suite = Suite("refunds", shop, [task(n) for n in range(1, 5)], policy=os.environ.get("SHOP_POLICY"))
judged = Suite("judged", shop, [task(n, rubric=["It says Done."]) for n in range(1, 5)])


def agent(conversation, tools):
    slot = f"{conversation.task}-{conversation.trial}"
    with (HERE / "plays.log").open("a") as log:
        print(slot, os.getpid(), file=log)
    conversation.report_usage(100, 10, cost=0.25)
    while (HERE / f"hold-{slot}").exists():
        time.sleep(0.02)
    if (HERE / f"deadly-{slot}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    tools.refund(amount=int(conversation.task[1:]) + (conversation.trial == 1))
    return "Done."
'''


def write_suite(folder):
    (folder / "suite.py").write_text(SUITE)
    return {"suite": f"{folder}/suite.py:suite", "agent": f"{folder}/suite.py:agent"}


def plays(folder):
    """Each as its slot and its process id."""
    log = folder / "plays.log"
    return [(line.split()[0], int(line.split()[1])) for line in log.read_text().splitlines()] if log.exists() else []


def refunding_model(body):
    if "criteria" in (last := body["messages"][-1])["content"]:
        asked = json.loads(last["content"])["criteria"]
        return completion(json.dumps({"verdicts": [{"id": each["id"], "reason": "so", "met": True} for each in asked]}))
    if last["role"] == "tool":
        return completion("Done.")
    return completion(calls=[("refund", {"amount": int(last["content"][-2])})])


def results(run):
    """All of a run's attempts but their times."""

    def timeless(value):
        if isinstance(value, dict):
            return {
                key: timeless(each)
                for key, each in value.items()
                if "seconds" not in key and key not in ("started_at", "model_calls")
            }
        return [timeless(each) for each in value] if isinstance(value, list) else value

    return timeless(json.loads(msgspec.json.encode(list(run.attempts()))))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    status = Path(f"/proc/{pid}/stat")
    try:
        return status.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return not Path("/proc").exists()
