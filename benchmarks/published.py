"""How many of a published suite's tasks load, how many references pass, and how many tasks an idle agent passes.

    python benchmarks/published.py SUITE [DATA] [--task PATTERN] [--sample N]

Every selected task is loaded. With --sample, N of them, drawn with a fixed seed, are run. No model is asked, so what
only a judge could fail counts as passed for a reference, and as undecided for the idle agent.
"""

import argparse
import asyncio
import random
from collections import Counter

from tracegrade._util.values import shorten
from tracegrade.agents.limits import DEFAULT_LIMITS
from tracegrade.diagnosis.audit.scripted import TaskRunner
from tracegrade.grading.answer_key import answer_keys
from tracegrade.grading.outcome import CheckCrashed
from tracegrade.published.left_out import UNUSABLE
from tracegrade.runner.suites import load_selected
from tracegrade.suite.suite import Selection, select, suite_for


async def outcome(runner, calls, answers=None):
    """The status of an attempt that makes these calls, and why."""
    try:
        failed = await runner.failures(calls, answers)
    except CheckCrashed as crash:
        return "errored", str(crash)
    return ("failed", failed[0].message) if failed else ("passed", "")


async def count(suite, tasks):
    references, idle = Counter(), Counter()
    for task in tasks:
        key = (await answer_keys(suite, [task], DEFAULT_LIMITS.tool_timeout, strict=False))[task.id]
        runner = TaskRunner(suite_for(suite, task), key, key.grading.timeout)
        status, why = ("absent", "") if task.reference is None else await outcome(runner, runner.reference)
        references[status] += 1
        if why:
            print(f"  {task.id}: reference {status}: {shorten(why, 300)}")
        status, why = await outcome(runner, [], [""] * (len(task.replies) + 1))
        idle["undecided" if status == "passed" and (task.rubric or task.options.judging) else status] += 1
        if status == "errored" and task.reference is None:
            print(f"  {task.id}: idle agent errored: {shorten(why, 300)}")
    return references, idle


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite")
    parser.add_argument("data", nargs="?")
    parser.add_argument("--task", action="append", default=[])
    parser.add_argument("--sample", type=int)
    given = parser.parse_args()
    suite = load_selected(given.suite, given.data, Selection(given.task))
    selected = select(suite, given.task)
    tasks = [task for task in selected if UNUSABLE not in task.tags]
    for task in selected:
        if UNUSABLE in task.tags:
            print(f"  {task.id}: {shorten(task.options.environment.unavailable, 300)}")
    print(f"{suite.name}: {len(tasks)} of {len(selected)} tasks load", flush=True)
    if given.sample is not None and given.sample < len(tasks):
        tasks = random.Random(0).sample(tasks, given.sample)
    for name, counts in zip(("references", "idle agent"), asyncio.run(count(suite, tasks)), strict=True):
        rest = ", ".join(f"{number} {status}" for status, number in counts.items() if status != "passed")
        print(f"{name}: {counts['passed']} of {len(tasks)} pass" + f" ({rest})" * bool(rest))


if __name__ == "__main__":
    main()
