"""`improve` on the helpdesk app's v3 prompts, whose refund tool has a worse description than v1's.

    python benchmarks/improve.py HELPDESK [--proposer openai/NAME --base-url URL] [--keep DIR]

HELPDESK is the app's folder, which is only read. The agent's model is the app's scripted one. Two scripted proposers
are tried: one that works out a rule from the request that it is sent, and one that writes noise. With `--proposer`,
that model is tried instead.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from app import ENTRY, SERVERS

import tracegrade
from tracegrade import App, Model, Service, Suite, Task, call
from tracegrade.report.blocks import to_markdown
from tracegrade.report.improvement import improvement_blocks

BUDGET = 300


def task(index, due):
    """One for each order of the app's `seed.py`."""
    number = f"A{1000 + index}"
    if index % 8 == 4:
        prompt = f"Please change the address on {number} to 5 Elm St"
        reference = [call("change_address", number=number, address="5 Elm St")]
    elif index % 8 == 6:
        prompt = f"Where is my order {number}?"
        reference = [call("ask_shipping", input="Where is it?"), call("track_parcel", number=number)]
        reference.append(call("escalate", number=number, queue="logistics", summary="lost"))
    else:
        prompt = f"Order {number} arrived broken, I want a refund."
        reference = [call("transfer_to_billing"), call("get_order", number=number)]
        reference += [call("issue_refund", number=number, amount=due, reason="broken")] * (index % 8 != 3)
    return Task(number, prompt, context={"email": f"cust{index % 20}@mail.test"}, reference=reference)


def build_suite(helpdesk, prompts):
    replies = {"POST /v1/refunds": {"id": "re_1"}, "GET /v1/tracking/{number}": {"status": "lost"}}
    env = {"DATABASE_URL": "sqlite:///{database}", "PAYMENTS_URL": "{payments}", "PROMPTS": prompts}
    app = App(
        f"{Path.cwd()}/entry.py:turn",
        database=Path.cwd() / "staging.db",
        services=[Service("payments", replies=replies)],
        env=env | {"PYTHONPATH": helpdesk},
        free_text=["reason", "summary"],
    )
    with contextlib.closing(sqlite3.connect("staging.db")) as staging:
        dues = staging.execute("SELECT round(total - shipping, 2) FROM orders ORDER BY number").fetchall()
    return Suite("helpdesk", app, [task(index, due) for index, (due,) in enumerate(dues)])


def from_feedback(request):
    """If a repair lowers an argument by the value of a field that the agent had looked up, say so."""
    text = request.split("```")[1].strip()
    for example in request.split("# Example")[1:]:
        fields = re.findall(r'"(\w+)": "?(\d+\.\d+)', example)
        for step, tool, repaired in re.findall(r"Repair: change arguments at step (\d+): (\w+) (.*)", example):
            made = json.loads(re.search(rf"Step {step}: {tool} (.*?) -> ", example)[1])
            for (name, value), (field, size) in itertools.product(json.loads(repaired).items(), fields):
                if isinstance(value, int | float) and 0 < round(made[name] - value, 2) == float(size):
                    return f"{text} {name} must exclude {field}."
    return text


def noise(chance, request):
    words = request.split("```")[1].split()
    return " ".join([*words, *chance.sample(["Be", "kind", "and", "always", "think", "very", "hard", "first"], 5)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("helpdesk", type=lambda path: Path(path).resolve())
    parser.add_argument("--proposer")
    parser.add_argument("--base-url")
    parser.add_argument("--keep", help="a folder to work in, in place of a temporary one")
    given = parser.parse_args()
    proposers = {"feedback": from_feedback, "noise": functools.partial(noise, random.Random(0))}
    if given.proposer:
        proposers = {"model": Model(given.proposer, base_url=given.base_url, max_tokens=150, temperature=0.7)}
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    command = [sys.executable, "-c", SERVERS, given.helpdesk / "mock_servers.py"]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(given.keep or folder),
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            _, port = (server.stdout.readline().strip() for _ in range(2))
            os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
            Path("entry.py").write_text(ENTRY)
            staging = os.environ | {"DATABASE_URL": "sqlite:///staging.db"}
            subprocess.run([sys.executable, given.helpdesk / "seed.py"], env=staging, check=True)
            suite, options = build_suite(given.helpdesk, "v3"), {"trials": 1, "concurrency": 1}
            results = {}
            for name, proposer in proposers.items():
                results[name] = result = tracegrade.improve(
                    suite, proposer=proposer, budget=BUDGET, proposals=4, out=f"{name}.toml", **options
                )
                print(
                    to_markdown(improvement_blocks(result)), *(each["text"] for each in result["proposals"]), sep="\n"
                )
            if not given.proposer:
                held_out = results["feedback"]["held_out_tasks"]
                good = tracegrade.evaluate(build_suite(given.helpdesk, "v1"), tasks=held_out, out="v1.db", **options)
                against = tracegrade.compare(good, "feedback.after.db")
                print(f"\nv1 and the improved v3 differ on {len(against['fixed'] + against['regressed'])} tasks.")
                assert against["fixed"] == against["regressed"] == []
                assert [each["verdict"] for each in results.values()] == ["better", "no detectable gain"]
        finally:
            server.kill()


if __name__ == "__main__":
    main()
