"""What `compare` prints."""

from collections.abc import Callable, Iterator

from .blocks import Block, Diff, Heading, Notes, Table
from .formatting import Json, count, money, number, percent, some_of
from .summary import spread

_MOST_PROMPT_CHANGES = 20


def comparison_blocks(document: Json) -> list[Block]:
    """Lay out the result of `compare`: a verdict for two runs, or a ranking and pairwise tests for more."""
    runs = document["runs"]
    names = [chr(ord("A") + index) if index < 26 else f"R{index + 1}" for index in range(len(runs))]
    title = f"{document['suite']}: {count(document['tasks'], 'task')}{' (provisional)' * document['provisional']}"
    legend = [f"{name}: {run['agent']} ({run['run']})" for name, run in zip(names, runs, strict=True)]
    blocks: list[Block] = [Heading(title), Notes("", legend)]
    if document["warnings"]:
        blocks.append(Notes("Read first", document["warnings"], warn=True))
    if len(runs) == 2:
        blocks += [Notes(_headline(document), list(paired_lines(document))), _side_by_side(names, runs)]
    else:
        blocks += [_ranking(names, runs), _pairs(names, document["pairs"])]
    if document["scores"]:
        blocks.append(_score_differences(names, document["scores"]))
    changes = [f"{name}: {some_of(run['changes'], 6)}" for name, run in zip(names, runs, strict=True) if run["changes"]]
    blocks += [Notes("Changed from A", changes)] * bool(changes)
    for name, run in zip(names, runs, strict=True):
        if run["prompt_changes"]:
            blocks.append(Diff(f"Prompts and tools, from A to {name}", list(prompt_lines(run["prompt_changes"]))))
    return blocks


def prompt_lines(changes: list[Json]) -> Iterator[str]:
    for change in changes[:_MOST_PROMPT_CHANGES]:
        place = ", ".join(filter(None, [change["agent"], change["tool"], change["part"]]))
        yield f"@@ {place} ({count(change['tasks'], 'task')}) @@"
        yield from (f"- {line}" for line in change["removed"])
        yield from (f"+ {line}" for line in change["added"])
    if more := len(changes[_MOST_PROMPT_CHANGES:]):
        yield f"and {count(more, 'more change')}, which --json lists"


def points(value: float | None) -> str:
    return "n/a" if value is None else f"{value * 100:+.1f}"


def _p(value: float | None) -> str:
    return "n/a" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _headline(pair: Json) -> str:
    return {"better": "B is better", "worse": "B is worse"}.get(pair["verdict"], pair["verdict"].capitalize())


def paired_lines(pair: Json) -> Iterator[str]:
    difference, sensitivity = pair["difference"], pair["sensitivity"]
    if difference["value"] is None:
        yield "No task has a scored attempt in both runs."
        return
    interval = f"95% interval {points(difference['low'])} to {points(difference['high'])}"
    basis = f"p {'' if pair['p_value'] < 0.001 else '= '}{_p(pair['p_value'])}, {count(pair['paired_tasks'], 'task')}"
    yield f"B - A is {points(difference['value'])} points of success ({interval}; {basis})."
    for name in ("fixed", "regressed"):
        yield f"{len(pair[name])} {name}" + (f": {some_of(pair[name])}" if pair[name] else "")
    if pair["verdict"] == "inconclusive":
        yield "These figures leave out the attempts that only a judge can decide, and those could overturn them."
    if pair["verdict"] != "no detectable difference":
        return
    smallest, trials = sensitivity["smallest_detectable"], sensitivity["more_trials"]
    if smallest is None:
        yield "This suite is too small to detect any difference reliably."
    else:
        size = count(round(smallest * 100), "point")
        yield f"The smallest difference this suite detects four times in five is about {size}."
    if sensitivity["more_tasks"]:
        how = "at least" if sensitivity["more_trials_is_a_minimum"] else "about"
        other = "; more trials alone would not do" if trials is None else f", or {how} {count(trials, 'more trial')}"
        tasks = count(sensitivity["more_tasks"], "more task")
        yield f"To detect {count(round(sensitivity['to_detect'] * 100), 'point')} would take about {tasks}{other}."


def per_success(key: str, show: Callable[[float | None], str] = number) -> Callable[[Json], str]:
    """A table's cell for one of a run's ratios to its successes."""
    return lambda run: show(run[key]["value"]) if run[key]["denominator"] else "n/a"


def _mean_score(name: str) -> Callable[[Json], str]:
    return lambda run: "n/a" if (value := run["scores"].get(name, {}).get("value")) is None else f"{value:.3f}"


def _measures(runs: list[Json]) -> dict[str, Callable[[Json], str]]:
    k = str(min(len(run["pass_hat_k"]) for run in runs))
    return {
        "Success rate": lambda run: percent(run["success_rate"]["value"]),
        **{f"Score: {name}": _mean_score(name) for run in runs for name in run["scores"]},
        "Consistency": lambda run: "one trial" if run["trials"] == 1 else spread(run["consistency"]),
        f"pass^{k}": lambda run: percent(run["pass_hat_k"][k]),
        "Tool-call precision": lambda run: percent(run["tool_call_precision"]["value"]),
        "Argument accuracy": lambda run: percent(run["argument_accuracy"]["value"]),
        "Steps per success": per_success("steps_per_success"),
        "Calls per success": per_success("calls_per_success"),
        "Seconds per success": per_success("seconds_per_success"),
        "Cost per success": per_success("cost_per_success", money),
    }


def _side_by_side(names: list[str], runs: list[Json], **more: Callable[[Json], str]) -> Table:
    rows = [[name, *map(measure, runs)] for name, measure in (_measures(runs) | more).items()]
    return Table("", ["", *names], rows, set(range(1, len(runs) + 1)))


def _ranking(names: list[str], runs: list[Json]) -> Table:
    more: dict[str, Callable[[Json], str]] = {
        "Cost per attempt": lambda run: money(run["cost_per_attempt"]),
        "On the frontier": lambda run: {True: "yes", False: "no", None: "unknown"}[run["on_frontier"]],
    }
    table = _side_by_side(names, runs, **more)
    table.footer = "On the frontier: no other run is both at least as successful and at least as cheap."
    return table


def _score_differences(names: list[str], scores: list[Json]) -> Table:
    rows = []
    for each in scores:
        difference = each["difference"]
        forms = ("n/a", "n/a") if difference["value"] is None else ("{value:+.3f}", "{low:+.3f} to {high:+.3f}")
        figures = [*(form.format(**difference) for form in forms), _p(each["p_adjusted"]), str(each["paired_tasks"])]
        rows.append([each["score"], f"{names[each['b']]} - {names[each['a']]}", *figures, each["verdict"]])
    columns = ["Score", "Pair", "Difference", "95% interval", "p", "Tasks", "Verdict"]
    footer = "The p-values are adjusted by Holm's method; the intervals are not." * (len(rows) > 1)
    return Table("Differences in scores", columns, rows, set(range(2, 6)), footer)


def _pairs(names: list[str], pairs: list[Json]) -> Table:
    rows = [
        [
            f"{names[pair['b']]} - {names[pair['a']]}",
            points(pair["difference"]["value"]),
            f"{points(pair['difference']['low'])} to {points(pair['difference']['high'])}",
            _p(pair["p_adjusted"]),
            str(len(pair["fixed"])),
            str(len(pair["regressed"])),
            pair["verdict"],
        ]
        for pair in pairs
    ]
    columns = ["Pair", "Points", "95% interval", "Adjusted p", "Fixed", "Regressed", "Verdict"]
    footer = f"The p-values are adjusted for {len(pairs)} comparisons by Holm's method; the intervals are not."
    return Table("Differences in success", columns, rows, set(range(1, 6)), footer)
