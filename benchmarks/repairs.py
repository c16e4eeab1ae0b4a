"""How many failed attempts `explain` repairs, with how many edits, and how fast.

    python benchmarks/repairs.py                           # real retail attempts that miss the goal state
    python benchmarks/repairs.py --bfcl [--tasks 200]      # BFCL multi-turn, with two seeded mistakes in each attempt
    python benchmarks/repairs.py --bfcl-results FOLDER     # BFCL multi-turn, on a model's result files

The last two need bfcl-eval. A seeded mistake counts only if it fails the task by itself. A BFCL repair counts only if
the attempt passes when its edits, as `explain` reports them, are applied here and the result is imported anew.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from public_data import RETAIL, RETAIL_RUNS, require_data

from tracegrade import explain, import_traces, load_suite

MISTAKES = ("wrong argument", "left out", "made twice", "stray call", "a turn late", "a turn early", "swapped")


def repairs(files=RETAIL_RUNS):
    """Each attempt that misses the goal: its file, its explanation and the seconds that took."""
    suite = load_suite("tau2-retail", RETAIL)
    with tempfile.TemporaryDirectory() as folder:
        for number, file in enumerate(files):
            run = import_traces(file, Path(folder, f"{number}.db"), suite=suite)
            for trace in [attempt.trace for attempt in run.attempts() if not attempt.grade.state_passed]:
                started = time.perf_counter()
                (explanation,) = explain(run, trace.task, trace.trial, suite=suite)["attempts"]
                yield file.name, explanation, time.perf_counter() - started


def print_sizes(explanations):
    sizes = Counter(len(each["edits"] or ()) for each in explanations)
    print("By number of edits:", ", ".join(f"{size or 'no repair'}: {count}" for size, count in sorted(sizes.items())))


def retail():
    require_data()
    results = list(repairs())
    small = sum(len(explanation["edits"] or ()) in (1, 2) for _, explanation, _ in results)
    seconds = [each for _, _, each in results]
    print(f"{len(results)} attempts miss the goal state; {small} are repaired within two edits")
    print_sizes(explanation for _, explanation, _ in results)
    print(f"Seconds each: median {statistics.median(seconds):.3f}, slowest {max(seconds):.3f}")
    for name, explanation, _ in results:
        if len(explanation["edits"] or ()) not in (1, 2):
            print(f"\n{name}, task {explanation['task']}: {explanation['explanation']}")


# From here on an attempt is a list of calls, each (turn, tool, arguments).


def reference_of(task):
    turns = task.options.turn_goals.reference_turns
    return [(turn, call.tool, dict(call.arguments)) for turn, call in zip(turns, task.reference, strict=True)]


def other_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return value[1:] or value * 2
    return value + "x" if isinstance(value, str) else value + 1 if isinstance(value, int | float) else "x"


def with_mistake(calls, mistake, turns):
    """`mistake` is its kind, the call that it concerns, and a seed."""
    kind, call, seed = mistake
    chance, calls = random.Random(seed), list(calls)
    at = next(at for at, each in enumerate(calls) if each is call)
    turn, tool, arguments = call
    if kind == "wrong argument" and arguments:
        name = chance.choice(sorted(arguments))
        calls[at] = turn, tool, {**arguments, name: other_value(arguments[name])}
    elif kind == "left out":
        del calls[at]
    elif kind == "made twice":
        calls.insert(at, (turn, tool, arguments))
    elif kind == "stray call":
        calls.insert(at, (turn, tool, {name: other_value(value) for name, value in arguments.items()}))
    elif kind in ("a turn late", "a turn early"):
        calls[at] = min(turns, max(1, turn + (1 if kind == "a turn late" else -1))), tool, arguments
    elif kind == "swapped" and calls[at + 1 :] and calls[at + 1][0] == turn:
        calls[at : at + 2] = calls[at + 1], call
    return sorted(calls, key=lambda each: each[0])


def imported(suite, attempts, folder):
    """A run of these attempts, by task, made from a result file as BFCL writes it."""
    turns = {task.id: len(task.replies) + 1 for task in suite.tasks}
    folder = Path(tempfile.mkdtemp(dir=folder))
    with (folder / "results.json").open("w") as file:
        for task, calls in attempts.items():
            result = [
                [*([{tool: json.dumps(arguments)}] for at, tool, arguments in calls if at == turn), "Done."]
                for turn in range(1, turns[task] + 1)
            ]
            print(json.dumps({"id": task, "result": result}), file=file)
    return import_traces(folder / "results.json", folder / "run.db", suite=suite)


def with_status(run, status):
    return [attempt.trace.task for attempt in run.attempts() if attempt.status == status]


def seeded(suite, count, folder):
    """Attempts with two mistakes in different calls, by task, and the kinds of those mistakes."""
    chance = random.Random(0)
    tasks = chance.sample(suite.tasks, min(count, len(suite.tasks)))
    references, turns = (
        {task.id: reference_of(task) for task in tasks},
        {task.id: len(task.replies) + 1 for task in tasks},
    )
    chosen = {task: [] for task in with_status(imported(suite, references, folder), "passed") if references[task][1:]}
    for _ in range(6):
        tried = {}
        for task, mistakes in chosen.items():
            if len(mistakes) < 2:
                free = [call for call in references[task] if all(call is not each[1] for each in mistakes)]
                tried[task] = chance.choice(MISTAKES), chance.choice(free), chance.random()
        alone = {task: with_mistake(references[task], mistake, turns[task]) for task, mistake in tried.items()}
        for task in with_status(imported(suite, alone, folder), "failed") if alone else ():
            chosen[task].append(tried[task])
    attempts = {}
    for task, mistakes in chosen.items():
        if len(mistakes) == 2:
            attempts[task] = with_mistake(
                with_mistake(references[task], mistakes[0], turns[task]), mistakes[1], turns[task]
            )
    return attempts, Counter(mistake[0] for task in attempts for mistake in chosen[task])


def repaired(trace, edits):
    """The attempt with the edits of an explanation. What was no readable call is left out, as BFCL's checker does."""
    made = [(step.turn, call) for step in trace.steps for call in step.calls]
    by_position, calls = {edit.get("position"): edit for edit in edits}, []
    for at in range(len(made) + 1):
        arriving = sorted((edit for edit in edits if edit.get("before_position") == at), key=lambda edit: edit["turn"])
        calls += [(edit["turn"], edit["tool"], edit["arguments"]) for edit in arriving]
        for turn, call in made[at : at + 1]:
            if (edit := by_position.get(at)) is None:
                calls += [(turn, call.tool, call.arguments)] * (call.raw_arguments is None)
            elif "was" in edit:
                calls.append((turn, edit["tool"], edit["arguments"]))
    return calls


def report_bfcl(suite, run, folder):
    started = time.perf_counter()
    explanations = explain(run, suite=suite)["attempts"]
    seconds = time.perf_counter() - started
    attempts = {
        each["task"]: repaired(run.attempt(each["task"], each["trial"]).trace, each["edits"])
        for each in explanations
        if each["edits"]
    }
    confirmed = set(with_status(imported(suite, attempts, folder), "passed"))
    print(f"{len(explanations)} attempts fail; {len(attempts)} get a repair", end="; ")
    print(f"{len(confirmed)} ({len(confirmed) / len(explanations):.1%}) pass when it is applied and imported")
    print_sizes(explanations)
    print(f"Seconds each: mean {seconds / len(explanations):.3f}")
    for each in explanations:
        if each["task"] not in confirmed:
            print(f"\n{each['task']}: {each['explanation']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bfcl", action="store_true")
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--bfcl-results", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if not (options.bfcl or options.bfcl_results):
        return retail()
    suite = load_suite("bfcl-multi-turn")
    with tempfile.TemporaryDirectory() as folder:
        if options.bfcl_results:
            run = import_traces(options.bfcl_results, Path(folder, "run.db"), suite=suite)
        else:
            attempts, kinds = seeded(suite, options.tasks, folder)
            print("Mistakes:", ", ".join(f"{kind} {count}" for kind, count in kinds.most_common()))
            run = imported(suite, attempts, folder)
        report_bfcl(suite, run, folder)


if __name__ == "__main__":
    main()
