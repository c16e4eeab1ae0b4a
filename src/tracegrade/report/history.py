"""What `history` prints."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from .._util.values import shorten
from ..metrics.labels import describe_labels
from .blocks import Block, Diff, Heading, Notes, Table
from .comparison import per_success, points, prompt_lines
from .formatting import Json, count, money, percent, some_of

_MOST_TASKS = 30
_MOST_NAMED = 6
_MOST_DIFF_LINES = 12


def history_blocks(document: Json) -> list[Block]:
    """Lay out the result of `history`, suite by suite."""
    blocks: list[Block] = []
    for suite in document["suites"]:
        blocks += _suite(suite, document["folder"])
    by_reason = defaultdict(list)
    for each in document["skipped"]:
        by_reason[each["reason"]].append(os.path.relpath(each["path"], document["folder"]))
    items = [f"{some_of(paths, _MOST_NAMED)}: {reason}" for reason, paths in by_reason.items()]
    if more := len(items[_MOST_TASKS:]):
        items[_MOST_TASKS:] = [f"and {more:,} more, which --json lists"]
    return blocks + [Notes("Left out", items, warn=True)] * bool(items)


def _suite(suite: Json, folder: str) -> Iterator[Block]:
    runs, earlier = suite["runs"], suite["earlier_runs"]
    numbers = {run["run"]: f"#{at}" for at, run in enumerate(runs, earlier + 1)}
    agents = {run["agent"] for run in runs}

    def name(path: str) -> str:
        return numbers.get(path) or os.path.relpath(path, folder)

    title = f"{suite['suite']}: {count(len(runs) + earlier, 'run')}" + f" of {runs[0]['agent']}" * (
        len(agents) == 1 and not earlier
    )
    yield Heading(title, f"The latest {len(runs):,} are listed; --last N lists more." * bool(earlier))
    yield _trend(runs, numbers)
    legend = []
    for run in runs:
        facts = [os.path.relpath(run["run"], folder), *[run["agent"]] * (len(agents) > 1), *caveats(run)]
        legend.append(f"{name(run['run'])} {', '.join(facts)}")
    yield Notes("Files", legend)
    for run in runs:
        if (change := run["change"]) and (found := list(what_changed(change))):
            yield Notes(f"From {name(change['previous'])} to {name(run['run'])}", found)
            if lines := [shorten(line, 300) for line in prompt_lines(change["prompt_changes"])]:
                more = [f"and {count(len(lines) - _MOST_DIFF_LINES, 'more line')}, which --json lists"]
                yield Diff("", lines[:_MOST_DIFF_LINES] + more * (len(lines) > _MOST_DIFF_LINES))
    yield from task_tables(suite, name)


def task_tables(suite: Json, name: Callable[[str], str]) -> Iterator[Table]:
    """The failing and the flaky tasks. `name` says what to call a run."""
    several = len({each["agent"] for each in (*suite["runs"], *suite["failing"], *suite["flaky"])}) > 1
    if failing := suite["failing"]:
        rows = [[name(each["since"]), str(each["runs"]), _why(each)] for each in failing]
        yield _tasks("Failing tasks", failing, ["Fails since", "Runs", "Why"], rows, {1}, several)
    if flaky := suite["flaky"]:
        rows = [
            [f"{each['passed']:,}/{each['scored']:,}", *(str(each[key]) for key in ("runs", "mixed_runs", "flips"))]
            for each in flaky
        ]
        columns = ["Passed", "Runs", "Runs with both results", "Flips with no change"]
        yield _tasks("Flaky tasks", flaky, columns, rows, {0, 1, 2, 3}, several)


def _trend(runs: list[Json], numbers: dict[str, str]) -> Table:
    cells: dict[str, Callable[[Json], str]] = {
        "Run": lambda run: numbers[run["run"]],
        "Started (UTC)": lambda run: run["created_at"][:16].replace("T", " "),
        "Commit": lambda run: (run["commit"] or "")[:7] + "*" * bool(run["dirty"]),
        "Label": lambda run: shorten(run["label"] or "", 32),
        "Tasks": lambda run: f"{run['tasks']:,}",
        "Success": lambda run: percent(run["success_rate"]["value"]),
        "95% interval": lambda run: _interval(run["success_rate"]),
        "Cost/success": per_success("cost_per_success", money),
        "Steps/success": per_success("steps_per_success"),
    }
    cells = {column: cell for column, cell in cells.items() if any(map(cell, runs))}
    numeric = set(range(list(cells).index("Tasks"), len(cells)))
    footer = "* with uncommitted changes" * any(run["dirty"] for run in runs)
    return Table("", list(cells), [[cell(run) for cell in cells.values()] for run in runs], numeric, footer)


def _interval(rate: Json) -> str:
    return "n/a" if rate["value"] is None else f"{percent(rate['low'])} to {percent(rate['high'])}"


def caveats(run: Json) -> Iterator[str]:
    rate = run["success_rate"]
    if rate["scored"] < rate["planned"]:
        yield "unfinished: " * bool(run["missing"]) + f"only {rate['scored']:,} of {rate['planned']:,} attempts scored"
    if run["filtered"]:
        yield "only some of the suite's tasks"
    if labels := describe_labels(run["labelled"]):
        yield f"people's labels {labels}"
    if run["provisional"]:
        yield "provisional, since its judge is not calibrated"


def what_changed(change: Json) -> Iterator[str]:
    if change["fixed"] or change["regressed"]:
        value, low, high = (points(change["difference"][key]) for key in ("value", "low", "high"))
        tasks = count(change["paired_tasks"], "task")
        yield f"{change['verdict'].capitalize()}: {value} points ({low} to {high}) on the same {tasks}"
    for key in ("regressed", "fixed", "tasks_added", "tasks_removed", "tasks_edited"):
        if change[key]:
            yield f"{key.replace('_', ' ').capitalize()}: {some_of(change[key], _MOST_NAMED)}"
    if change["changes"]:
        yield f"Changed: {some_of(change['changes'], _MOST_NAMED)}"
    elif change["prompt_changes"]:
        yield "Changed: prompts or tools"
    yield from (warning[0].upper() + warning[1:] for warning in change["warnings"])


def _why(task: Json) -> str:
    note = "Never passed. " if task["last_passed"] is None else "The task was edited then. " * task["edited"]
    return f"{note}{shorten(task['reason'] or '', 120)}"


def _tasks(
    title: str, tasks: list[Json], columns: list[str], rows: list[list[str]], numeric: set[int], with_agent: bool
) -> Table:
    keys = ["task", "agent"] if with_agent else ["task"]
    shown = [[*(task[key] for key in keys), *row] for task, row in zip(tasks[:_MOST_TASKS], rows, strict=False)]
    footer = f"And {count(len(tasks) - len(shown), 'more task')}, which --json lists." * (len(tasks) > len(shown))
    return Table(title, [*map(str.capitalize, keys), *columns], shown, {at + len(keys) for at in numeric}, footer)
