"""CPU per attempt of an existing app under tracegrade, against the same conversations in the app's own warm loop.

    python benchmarks/app.py HELPDESK [--trials 10] [--rounds 3]

HELPDESK is the folder of the helpdesk app (OpenAI Agents SDK, SQLAlchemy, httpx), which is only read. Both sides talk
to its scripted model in another process, whose CPU is not counted; nor are imports, the references or the first two
trials. The sides take turns. Then `explain` is timed on the failures of its v2 prompts, which need one edit each,
again without the import and the references.
"""

import argparse
import contextlib
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

import tracegrade
from tracegrade import App, Service, Suite, Task, call
from tracegrade.diagnosis.explain.attempt import explain_attempt

TASKS, WARM_TRIALS = 8, 2
ENTRY = """
from helpdesk.agent import handle

async def turn(conversation):
    return (await handle(conversation.context["email"], conversation.messages)).final_output
"""
# The app's own servers, on free ports.
SERVERS = """
import http.server, runpy, sys
bind = http.server.HTTPServer.server_bind
def bind_anywhere(server):
    server.server_address = ("127.0.0.1", 0)
    bind(server)
    print(server.server_port, flush=True)
http.server.HTTPServer.server_bind = bind_anywhere
runpy.run_path(sys.argv[1])
"""
WARM_LOOP = """
import asyncio, json, sqlite3, sys, time
from helpdesk.agent import handle

async def main(conversations, trials):
    costs = []
    for email, prompt in conversations * trials:
        sqlite3.connect("staging.db").backup(sqlite3.connect("loop.db"))
        began = time.process_time()
        await handle(email, [{"role": "user", "content": prompt}])
        costs.append(time.process_time() - began)
    print(json.dumps(costs))

asyncio.run(main(*json.loads(sys.argv[1])))
"""


def task(index, staging):
    number = f"A{1000 + index}"
    [due] = staging.execute("SELECT round(total - shipping, 2) FROM orders WHERE number = ?", [number]).fetchone()
    look = [call("transfer_to_billing"), call("get_order", number=number)]
    track = [call("ask_shipping", input="Where is it?"), call("track_parcel", number=number)]
    move = call("change_address", number=number, address="5 Elm St")
    refund = call("issue_refund", number=number, amount=due, reason="broken")
    escalate = call("escalate", number=number, queue="logistics", summary="lost")
    prompt, reference = [
        *[(f"Order {number} arrived broken, I want a refund.", [*look, refund])] * 3,
        (f"Can I get my money back for {number}?", look),
        (f"Please change the address on {number} to 5 Elm St", [move]),
        (f"Please change the address on {number} to 5 Elm St", [move.expecting_error()]),
        (f"Where is my order {number}?", [*track, escalate]),
        (f"Where is my order {number}?", track),
    ][index]
    return Task(number, prompt, context={"email": f"cust{index}@mail.test"}, reference=reference)


def build_suite(helpdesk, prompts):
    payments = Service("payments", state={"refunds": []})

    @payments.route("POST /v1/refunds")
    def refund(state, request):
        state["refunds"].append(request.json)
        return {"id": "re_1"}

    @payments.route("GET /v1/tracking/{number}")
    def tracking(state, request, number):
        return {"status": "lost" if number == "A1006" else "in transit"}

    env = {"DATABASE_URL": "sqlite:///{database}", "PAYMENTS_URL": "{payments}", "PROMPTS": prompts}
    app = App(
        f"{Path.cwd()}/entry.py:turn",
        database=Path.cwd() / "staging.db",
        services=[payments],
        env=env | {"PYTHONPATH": helpdesk},
        free_text=["reason", "summary"],
    )
    with contextlib.closing(sqlite3.connect("staging.db")) as staging:
        return Suite("helpdesk", app, [task(index, staging) for index in range(TASKS)])


def cpu_seconds(server):
    """Of this process, and of the app's processes with the forks that have ended."""
    apps = [each for each in psutil.Process().children() if each.pid != server.pid]
    return time.process_time(), sum(sum(each.cpu_times()[:4]) for each in apps)


def in_its_own_loop(suite, trials, variables):
    given = json.dumps([[(each.context["email"], each.prompt) for each in suite.tasks], WARM_TRIALS + trials])
    costs = json.loads(subprocess.check_output([sys.executable, "-c", WARM_LOOP, given], env=variables))
    return statistics.mean(costs[WARM_TRIALS * TASKS :])


def under_tracegrade(suite, trials, server, out):
    marks = {}

    def note(progress):
        if progress.done in (WARM_TRIALS * TASKS, (WARM_TRIALS + trials) * TASKS) and progress.done not in marks:
            marks[progress.done] = cpu_seconds(server)

    run = tracegrade.evaluate(suite, trials=WARM_TRIALS + trials, concurrency=1, out=out, on_progress=note)
    assert all(each.status == "passed" for each in run.attempts())
    return [(after - before) / (trials * TASKS) for before, after in zip(*marks.values(), strict=True)]


def explain_failures(suite, server):
    async def timed(*arguments):
        before = sum(cpu_seconds(server))
        found = await explain_attempt(*arguments)
        print(
            f"explain {found['task']}: {len(found['edits'])} edit in {sum(cpu_seconds(server)) - before:.2f} s of CPU"
        )
        return found

    tracegrade.evaluate(suite, trials=1, concurrency=1, out="v2.db")
    with mock.patch("tracegrade.api.explain.explain_attempt", timed):
        tracegrade.explain("v2.db", suite=suite)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("helpdesk", type=lambda text: Path(text).resolve())
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    words = [sys.executable, "-c", SERVERS, given.helpdesk / "mock_servers.py"]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(server.kill)
        payments, model = (f"http://127.0.0.1:{int(server.stdout.readline())}" for _ in range(2))
        os.environ.update(OPENAI_BASE_URL=f"{model}/v1", OPENAI_API_KEY="scripted", PYTHONDONTWRITEBYTECODE="1")
        variables = os.environ | {"PYTHONPATH": str(given.helpdesk), "PAYMENTS_URL": payments}
        variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "DATABASE_URL": "sqlite:///loop.db"}
        seed = [sys.executable, given.helpdesk / "seed.py"]
        subprocess.run(seed, env=variables | {"DATABASE_URL": "sqlite:///staging.db"}, check=True)
        Path("entry.py").write_text(ENTRY)
        suite, added = build_suite(given.helpdesk, "v1"), []
        for number in range(given.rounds):
            alone = in_its_own_loop(suite, given.trials, variables)
            ours, app = under_tracegrade(suite, given.trials, server, f"{number}.db")
            added.append((ours + app) / alone - 1)
            print(f"own loop {alone * 1e3:.1f} ms; with tracegrade {app * 1e3:.1f} ms in the app + {ours * 1e3:.1f} ms")
        print(f"tracegrade adds {statistics.median(added):.0%} to the CPU of an attempt")
        explain_failures(build_suite(given.helpdesk, "v2"), server)


if __name__ == "__main__":
    main()
