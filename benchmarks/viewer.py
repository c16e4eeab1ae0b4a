"""How quickly `view` shows a large run in Chromium, and with --html what its single-file report weighs.

    python benchmarks/viewer.py [--tasks 2000] [--trials 5] [--rounds 1] [--html]

Each attempt makes ten calls, and one in five fails. Every round visits a fresh copy of the run twice, each time
with a new server, so the second visit has only what the first stored in the file.
"""

import argparse
import contextlib
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from playwright.sync_api import sync_playwright

from tracegrade import evaluate, html_report
from tracegrade.store.ownership import record_as_own

SUITE = '''
from tracegrade import Environment, Suite, Task, call

shop = Environment({{"orders": {{f"o{{n}}": {{"total": 25, "refunded": 0}} for n in range(9)}}}})

@shop.tool
def get_order(state, order_id: str) -> dict:
    """Look up an order."""
    return state["orders"][order_id]

@shop.tool
def issue_refund(state, order_id: str, amount: float) -> str:
    """Refund an order."""
    state["orders"][order_id]["refunded"] += amount
    return "ok"

reference = [call("issue_refund", order_id="o0", amount=25)]
suite = Suite("large", shop, [Task(f"task-{{n}}", prompt="Refund o0.", reference=reference) for n in range({tasks})])
'''
COPY_TASK = (
    "INSERT INTO tasks SELECT :new, :position, digest, replace(record, :old, :new) FROM tasks WHERE id = :old",
    "INSERT INTO traces SELECT :new, trial, replace(trace, :old, :new) FROM traces WHERE task = :old",
    "INSERT INTO grades SELECT :new, trial, status, replace(tally, :old, :new), grade FROM grades WHERE task = :old",
)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# From an action in the page to the frame that shows its result.
TO_NEXT_FRAME = """async () => {{
    const start = performance.now();
    {action};
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return (performance.now() - start) / 1000;
}}"""
ACTIONS = {
    "next page of the grid": "document.getElementById('Next').click()",
    "a key in the search": "search.value = '1'; search.dispatchEvent(new Event('input'))",
}


def agent(conversation, tools):
    for number in range(9):
        tools.get_order(order_id=f"o{number}")
    slips = (int(conversation.task.removeprefix("task-")) + conversation.trial) % 5 == 0
    tools.issue_refund(order_id="o0", amount=20 if slips else 25)
    return "Done."


def large_run(suite, tasks, trials, out):
    """Five tasks are run, and their rows are copied for the rest, since running them all would take over a minute."""
    suite.write_text(SUITE.format(tasks=5))
    run = evaluate(suite, agent=agent, trials=trials, out=out)
    suite.write_text(SUITE.format(tasks=tasks))
    copies = [{"old": f"task-{n % 5}", "new": f"task-{n}", "position": n} for n in range(5, tasks)]
    with contextlib.closing(sqlite3.connect(out)) as file, file:
        for query in COPY_TASK:
            file.executemany(query, copies)
    record_as_own(run)
    return run


@contextlib.contextmanager
def visit(browser, folder):
    """A page that has been sent to a new server, and a function that gives the seconds until an element appears."""

    def until(selector, since=None):
        page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector, timeout=600_000)
        return time.perf_counter() - (since or opened)

    command = [sys.executable, "-m", "tracegrade", "view", folder, "--port", "0"]
    page = browser.new_page(bypass_csp=True)  # for the timing scripts
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            opened = time.perf_counter()
            page.goto(address)
            yield page, until
        finally:
            page.close()
            server.terminate()


def one_round(browser, folder):
    def click(selector):
        start = time.perf_counter()
        page.locator(selector).first.dispatch_event("click")
        return start

    with visit(browser, folder) as (page, until):
        yield "from opening: the overview", until(".amount")
        yield "from opening: the first causes", until(".share")
        # These happen while the server replays the other failures.
        yield "the grid", until(".grid .cell", click("#tabs a:text('Attempts')"))
        for name, action in ACTIONS.items():
            yield name, page.evaluate(TO_NEXT_FRAME.format(action=action))
        clicked = click(".grid tr:last-child .cell.bad")
        yield "a trace", until(".step", clicked)
        yield "a trace with its breaking step", until(".broken", clicked)
        click("#tabs a:text('Overview')")
        yield "from opening: the whole queue", until("#queue:has(.share):not(:has(.waiting))")
        reloaded = time.perf_counter()
        page.reload()
        yield "a reload: the whole queue", until("#queue:has(.share):not(:has(.waiting))", reloaded)
    with visit(browser, folder) as (page, until):
        yield "second visit: the overview", until(".amount")
        yield "second visit: the whole queue", until(".share")
        assert "Explained" not in page.inner_text("#queue"), "the second visit replayed failures"
        yield "second visit: the suite is checked", until("#queue:has(.share):not(:has(.waiting))")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("tasks", 2000), ("trials", 5), ("rounds", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--html", action="store_true")
    options, times = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        suite, report, served = Path(folder, "suite.py"), Path(folder, "report.html"), Path(folder, "served")
        run = large_run(suite, options.tasks, options.trials, Path(folder, "made", "run.db"))
        served.mkdir()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
            for _ in range(options.rounds):
                shutil.copy(run.path, served)
                for name, seconds in one_round(browser, served):
                    times[name].append(seconds)
        print(f"{options.tasks * options.trials:,} attempts; seconds, median (least to most) of {options.rounds}")
        for name, each in times.items():
            print(f"{name:40} {statistics.median(each):6.2f} ({min(each):.2f} to {max(each):.2f})", flush=True)
        if options.html:
            start = time.perf_counter()
            left_out = len(html_report(run, report)["left_out"])
            size, seconds = report.stat().st_size / 1e6, time.perf_counter() - start
            print(f"report --html: {size:.1f} MB in {seconds:.0f} s, {left_out:,} traces left out")


if __name__ == "__main__":
    main()
