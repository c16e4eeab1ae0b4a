"""The report of a run: outcome, step and effort metrics, and the results by tag and by task."""

from collections import Counter
from collections.abc import Iterator

from .._util.values import shorten
from .blocks import Block, Heading, Notes, Table
from .calibration import bounds_note, corrected_row, judge_warnings, label_notes, provisional
from .cards import card_table
from .formatting import Json, count, fraction, money, number, percent

_KS_SHOWN = 5
_TRIALS_SHOWN = 10
_DAYS_SHOWN = 14
RULE_WIDTH = 140
_FLAGS = {
    "tool_exception": "crashed inside the tool: a possible bug in the suite",
    "tool_timeout": "got no answer from the tool in time: a possible bug in the suite",
    "replay_diverged": "got another reply on replay than the file records; `show` lists them",
    "rule_crashed": "made a Python rule crash, so it is unknown whether the rule was kept; `show` gives the cause",
    "truncated": "reached the token cap",
    "call_not_run": "asked for a call that never ran, and that is not counted as a call",
    "call_in_prose": "wrote a tool call as text, which was not run: check the server's chat template and tool parser",
    "malformed_call": "held a malformed call, which the server discarded",
    "prompt_cut": "had a prompt that the server seems to have cut short: check its context size",
    "reply_cut": "were asked for again after a reply broke off, so the total spend is unknown",
    "false_success": "claimed an action that failed or was never made",
    "wrong_statement": "gave an id, amount, date or count that the trace does not support",
    "refusal": "were refused by the model's provider",
}
_FLAGS_ON_CALLS = ("tool_exception", "tool_timeout", "replay_diverged", "rule_crashed")

_LABEL = "Or label the outcomes in `tracegrade view`."
_MARKS = {"passed": "+", "failed": "-", "errored": "E", "unscored": "?", None: "."}
_LEGEND = "Trials: + passed, - failed, E errored, ? unscored, . missing."


def report_blocks(summary: Json, *, most_tasks: int | None = None) -> list[Block]:
    """Lay out a run's summary. `most_tasks` limits the task table to that many tasks that did not always pass."""
    attempts = summary["attempts"]
    statuses = [f"{attempts[name]:,} {name}" for name in ("passed", "failed", "errored", "unscored") if attempts[name]]
    shard, missing = summary.get("shard"), summary.get("shard", summary)["missing"]
    statuses += [f"{missing:,} missing"] * bool(missing)
    statuses += [f"{summary['missing'] - missing:,} in other shards"] * (summary["missing"] > missing)
    size = f"{count(summary['tasks_planned'], 'task')} x {count(summary['trials'], 'trial')}"
    detail = f"{size}: {', '.join(statuses)}. {count(summary['steps'], 'step')}, {count(summary['calls'], 'call')}."
    if left_out := summary.get("tasks_left_out"):
        were = "was" if left_out == 1 else "were"
        detail += f" {left_out:,} of {count(summary['tasks_planned'], 'task')} {were} left out"
        detail += ", so this compares with no leaderboard."
    part = f", shard {shard['number']}/{shard['of']}" if shard else ""
    blocks: list[Block] = [Heading(f"{summary['suite']}: {summary['agent']}{part}", detail)]
    if warnings := list(_warnings(summary)):
        blocks.append(Notes("Read first", warnings, warn=True))
    for title, section in (
        (f"Outcome{provisional(summary['judge'])}", _outcome),
        ("Steps", _steps),
        ("Effort", _effort),
    ):
        blocks.append(Table(title, ["Metric", "Value", "Basis"], list(section(summary)), {1}, labelled=False))
    if scores := summary.get("scores"):
        rows = [[name, *_score(score)] for name, score in scores.items()]
        blocks.insert(-2, Table("Scores", ["Metric", "Value", "Basis"], rows, {1}, labelled=False))
    if reuse := summary.get("reuse"):
        blocks.append(Table("Reuse", ["Metric", "Value", "Basis"], list(_reuse(reuse)), {1}, labelled=False))
    if summary["faults"]:
        rows = list(_faults(summary["faults"]))
        blocks.append(Table("Injected faults", ["Metric", "Value", "Basis"], rows, {1}, labelled=False))
    if "replay" in summary:
        blocks += _replay(summary["replay"])
    if "by_day" in summary:
        blocks += _days(summary["by_day"], summary["timezone"], None if most_tasks is None else _DAYS_SHOWN)
    if summary["by_tag"]:
        blocks.append(_tag_table(summary))
    if table := _task_table(summary, most_tasks):
        blocks.append(table)
    if most_tasks is None:
        blocks.append(card_table(summary["card"], summary["tasks_planned"]))
    return blocks


def _warnings(summary: Json) -> Iterator[str]:
    rate, attempts, unchecked = summary["success_rate"], summary["attempts"], summary["unchecked"]
    if (shard := summary.get("shard")) and shard["of"] > 1:
        yield (
            f"This is only shard {shard['number']} of {shard['of']}, with {shard['planned']:,} of the run's "
            f"{count(attempts['planned'], 'attempt')}. Its figures are not the run's: join the shards with "
            "`tracegrade merge`."
        )
    yield from judge_warnings(summary["judge"])
    if unchecked["passed"]:
        how = "left unscored" if attempts["unscored"] else "which an earlier release stored as passed"
        yield (
            f"Only a judge can decide {count(unchecked['passed'], 'attempt')}, {how}. "
            "Score them with `tracegrade grade RUN --judge MODEL`, or label them."
        )
    elif attempts["unscored"] and not rate["scored"]:
        other = ", since none matches a task of the suite" if "replay" in summary else ""
        advice = "" if other else ", or with --suite to replay the calls"
        yield f"No attempt has a known outcome{other}. Import with --outcomes TABLE{advice}. {_LABEL}"
    if rate["scored"] < rate["planned"] and (rate["scored"] or not attempts["unscored"]):
        yield bounds_note(rate)
    yield from label_notes(summary["labelled"])
    if (evidence := summary.get("evidence_only")) and evidence["metrics"]:
        yield (
            f"In {count(evidence['attempts'], 'attempt')} with no reference, step score, tool-call precision and "
            f"argument accuracy rest on the trace's own evidence only, which grades {evidence['calls_graded']:,} of "
            f"{count(evidence['calls'], 'call')}. A wrong call that went through is not seen."
        )
    if flagged := summary["contamination"]["flagged"]:
        first = summary["contamination"]["attempts"][0]
        example = f"{first['task']}, trial {first['trial']}: {first['signs'][0]}"
        yield f"{count(flagged, 'attempt')} may have seen the answers, such as {example}."
    for error in summary["errors"][:5]:
        yield f"{count(error['attempts'], 'attempt')} errored: {shorten(error['message'], 300)}"
    if others := attempts["errored"] - sum(error["attempts"] for error in summary["errors"][:5]):
        yield f"{count(others, 'more attempt')} errored."
    if summary["reruns"]:
        yield f"{count(summary['reruns'], 'attempt')} had errored or been cut off, and ran again."
    for flag, times in summary["flags"].items():
        yield f"{count(times, 'call' if flag in _FLAGS_ON_CALLS else 'step')} {_FLAGS.get(flag, flag)}."
    yield from summary["notes"]


def _outcome(summary: Json) -> Iterator[list[str]]:
    rate = summary["success_rate"]
    interval = "" if rate["value"] is None else f"95% interval {percent(rate['low'])} to {percent(rate['high'])}; "
    basis = f"{interval}{rate['scored']:,}/{rate['planned']:,} attempts scored"
    yield [f"Success rate{provisional(summary['judge'])}", percent(rate["value"]), basis]
    yield from corrected_row(summary["judge"])
    if summary["contamination"]["flagged"]:
        yield _subset("Without contaminated attempts", summary["contamination"]["success_rate_without"])
    trials = summary["consistency"]
    if summary["trials"] == 1:
        yield ["Consistency", "n/a", "one trial only"]
        return
    planned = summary["tasks_planned"]
    rates = [
        percent(value) + (f" ({scored}/{planned} scored)" if 0 < scored < planned else "")
        for value, scored in zip(trials["per_trial"][:_TRIALS_SHOWN], trials["scored"], strict=False)
    ]
    yield ["Consistency", spread(trials), f"per trial: {', '.join(rates)}{', …' * (summary['trials'] > _TRIALS_SHOWN)}"]
    fewest, top = summary["pass_k_basis"]["fewest_scored"], len(summary["pass_hat_k"])
    shown = sorted({*range(1, min(_KS_SHOWN, fewest) + 1), min(fewest, top)} - {0})
    for name, key, meaning in (("pass^", "pass_hat_k", "all pass"), ("pass@", "pass_at_k", "one passes")):
        basis = f"k=1..: {' / '.join(f'{summary[key][str(k)]:.3f}' for k in shown if k <= _KS_SHOWN)}" if shown else ""
        if not fewest:
            basis = "undefined: a task has no scored attempt"
        elif fewest < top:
            basis += f"; undefined above k={fewest}: a task has only that many scored attempts"
        value = summary[key][str(top)]
        yield [f"{name}{top} ({meaning})", "n/a" if value is None else f"{value:.3f}", basis]


def _score(score: Json) -> list[str]:
    if score["value"] is None:
        return ["unknown", "some attempts have none yet, as without a judge"]
    total = f"{score['numerator']:,.3f}".rstrip("0").rstrip(".")
    return [f"{score['value']:.3f}", f"{total} over {count(score['denominator'], 'attempt')}"]


def _subset(name: str, rate: Json) -> list[str]:
    if rate["value"] is None:
        return [name, "n/a", "no such attempt"]
    basis = f"{count(rate['scored'], 'attempt')} at {count(rate['tasks'], 'task')}"
    return [name, percent(rate["value"]), f"95% interval {percent(rate['low'])} to {percent(rate['high'])}; {basis}"]


def _faults(faults: Json) -> Iterator[list[str]]:
    recovery = faults["recovery_rate"]
    basis = f"{fraction(recovery)} attempts that met a fault passed; {count(faults['injected'], 'fault')} in all"
    yield ["Recovery rate", percent(recovery["value"]), basis]
    yield _subset("Success with faults", faults["success_rate_with"])
    without = _subset("Success without", faults["success_rate_without"])
    if not faults["same_tasks"] and faults["success_rate_without"]["tasks"]:
        without[2] += ", which are other tasks: use --fault-rate 0.5 to compare like with like"
    yield without


def spread(trials: Json) -> str:
    """The range from the worst trial's success rate to the best one's."""
    if trials["complete_trials"] < 2:
        return "n/a"
    return f"{percent(trials['min']).rstrip('%')}-{percent(trials['max'])}"


def _steps(summary: Json) -> Iterator[list[str]]:
    for name, key, unit in (
        (f"Step score{provisional(summary['judge'], steps=True)}", "step_score", "graded steps pass"),
        ("Tool-call precision", "tool_call_precision", "graded calls were the right call to make"),
        ("Argument accuracy", "argument_accuracy", "calls of the right tool had the right arguments"),
        ("Reference recall", "reference_recall", "reference calls were made"),
    ):
        mark = " (trace evidence)" * (key in summary.get("evidence_only", {}).get("metrics", ()))
        yield [name + mark, percent(summary[key]["value"]), f"{fraction(summary[key])} {unit}"]
    if summary["verdicts"]:
        yield ["Verdicts", "", ", ".join(f"{times:,} {verdict}" for verdict, times in summary["verdicts"].items())]


def _effort(summary: Json) -> Iterator[list[str]]:
    if summary["attempts"]["unscored"] == summary["attempts"]["planned"]:
        spent = summary["spend"]["agent"]
        yield ["Per success", "n/a", "no attempt has a known outcome"]
        yield ["Cost in all", money(spent["cost"]), f"{number(spent['tokens'])} tokens"]
        return
    passes = count(summary["attempts"]["passed"], "passed attempt")

    def per_success(name: str, key: str, unit: str = "") -> list[str]:
        ratio, show = summary[key], number if unit else money
        value = show(ratio["value"]) if ratio["denominator"] else "n/a"
        basis = "" if ratio["numerator"] is None else f"{show(ratio['numerator'])}{unit} in all, over {passes}"
        return [f"{name} per success", value, basis]

    steps = per_success("Steps", "steps_per_success", " steps")
    if (mean := summary["steps_per_passed_attempt"]["value"]) is not None:
        steps[2] += f", which took {number(mean)} each"
    yield steps
    cost, spend = per_success("Cost", "cost_per_success"), summary["spend"]
    if not cost[2] and (unpriced := spend["agent"]["attempts_without_cost"]):
        cost[2] = f"no usage or no price for {count(unpriced, 'attempt')}"
    yield cost
    yield per_success("Tokens", "tokens_per_success", " tokens")
    yield per_success("Seconds", "seconds_per_success", " s")
    if summary["gpu_seconds_per_success"]["numerator"] is not None:
        yield per_success("GPU-seconds", "gpu_seconds_per_success", " GPU-seconds")
    for name, key in (("Simulated user", "simulator"), ("Judge", "judge"), ("Abandoned attempts", "abandoned")):
        if spend[key]["cost"] or spend[key]["tokens"]:
            yield [name, money(spend[key]["cost"]), f"{number(spend[key]['tokens'])} tokens; not in the figures above"]


def _reuse(reuse: Json) -> Iterator[list[str]]:
    basis = "no request was the same: has the model, its server, a setting or the first prompt changed?"
    if reuse["reused"]:
        basis = (
            f"in {count(reuse['attempts'], 'attempt')}, {reuse['whole_attempts']:,} of which asked no model; "
            f"the oldest is from {reuse['oldest'][:10]}"
        )
    yield ["Replies reused", f"{reuse['reused']:,}/{reuse['reused'] + reuse['asked']:,}", basis]
    saved, paid = reuse["saved"], reuse["paid"]
    yield ["Saved", money(saved["cost"]), f"{number(saved['tokens'])} tokens; Effort still counts them, and their time"]
    yield ["Paid", money(paid["cost"]), f"{number(paid['tokens'])} tokens, in {count(reuse['asked'], 'model call')}"]


def _replay(replay: Json) -> Iterator[Block]:
    rows = [
        [name, fraction(replay[key]), basis]
        for name, key, basis in (
            ("Database verdicts", "state_agreement", "recorded verdicts on the state are reproduced"),
            ("Outcomes", "outcome_agreement", "recorded outcomes are reproduced"),
        )
        if replay[key]["denominator"]
    ]
    if rows:
        yield Table("Replay against the file", ["Compared", "Agree", "Basis"], rows, {1}, labelled=False)

    def side(verdicts: Json, parts: list[str]) -> str:
        return ", ".join(f"{part} {'passes' if verdicts[part] else 'fails'}" for part in parts)

    rows = [
        [
            each["task"],
            str(each["trial"]),
            side(each["recorded"], each["on"]),
            side(each["replayed"], each["on"]),
            shorten(each["reason"] or "", 160),
        ]
        for each in replay["disagreements"]
    ]
    if rows:
        yield Table("Disagreements", ["Task", "Trial", "Recorded", "Replayed", "Why it fails on replay"], rows, {1})


def _days(days: list[Json], timezone: str, most: int | None) -> Iterator[Table]:
    def at_least(known: str, has_any: object) -> str:
        return f"at least {known}" if has_any else "unknown"

    shown, rows = days[-most:] if most else days, []
    for day in shown:
        broken, cost = f"{sum(day['by_rule'].values()):,}", money(day["cost_known"])
        rows.append(
            [
                day["day"] + "*" * bool(day["undated"]),
                f"{day['attempts']:,}",
                f"{day['calls']:,}",
                at_least(broken, day["by_rule"]) if day["unchecked"] else broken,
                f"{day['tool_errors']:,}",
                number(day["loops"]),
                at_least(cost, day["cost_known"]) if day["unpriced"] else cost,
            ]
        )
    footer = []
    if undated := sum(day["undated"] for day in shown):
        footer.append(f"* The files give no time for {count(undated, 'attempt')}, dated by the import instead.")
    if unchecked := sum(day["unchecked"] for day in shown):
        footer.append(f"For {count(unchecked, 'attempt')}, no suite's rules were applied, or one crashed.")
    if len(days) > len(shown):
        footer.append(f"{count(len(days) - len(shown), 'earlier day')} left out: see `tracegrade report`.")
    columns = ["Day", "Attempts", "Calls", "Broken rules", "Tool errors", "Loops", "Cost"]
    yield Table(f"By day ({timezone})", columns, rows, set(range(1, 7)), " ".join(footer))
    totals: Counter[str] = Counter()
    latest: dict[str, str] = {}
    for day in days:
        totals.update(day["by_rule"])
        latest |= dict.fromkeys(day["by_rule"], day["day"])
    if totals:
        rows = [[shorten(rule, RULE_WIDTH), f"{times:,}", latest[rule]] for rule, times in totals.most_common()]
        yield Table("Broken rules", ["Rule", "Calls", "Last on"], rows, {1})


def side_by_side(summaries: list[Json]) -> Table:
    """The headline figures of runs of one suite with equal trials."""
    top = str(len(summaries[0]["pass_hat_k"]))
    figures = {
        "Success rate": [percent(each["success_rate"]["value"]) for each in summaries],
        "Worst and best trial": [spread(each["consistency"]) for each in summaries],
        f"pass^{top} (all pass)": [percent(each["pass_hat_k"][top]) for each in summaries],
        f"pass@{top} (one passes)": [percent(each["pass_at_k"][top]) for each in summaries],
        "Step score": [percent(each["step_score"]["value"]) for each in summaries],
        "Tool-call precision": [percent(each["tool_call_precision"]["value"]) for each in summaries],
        "Argument accuracy": [percent(each["argument_accuracy"]["value"]) for each in summaries],
        "Steps per success": [number(each["steps_per_success"]["value"]) for each in summaries],
    }
    columns = ["", *(each["agent"] for each in summaries)]
    return Table("", columns, [[name, *values] for name, values in figures.items()], set(range(1, len(columns))))


def _tag_table(summary: Json) -> Table:
    """The main metrics for each tag."""
    rows = []
    for tag in summary["by_tag"]:
        rate = tag["success_rate"]
        interval = "n/a" if rate["value"] is None else f"{rate['low'] * 100:.0f}-{rate['high']:.0%}"
        steps = [percent(tag[key]["value"]) for key in ("step_score", "tool_call_precision", "argument_accuracy")]
        scored = f"{rate['scored']}/{rate['planned']}"
        rows.append([tag["tag"], str(tag["tasks"]), percent(rate["value"]), interval, scored, *steps])
    columns = ["Tag", "Tasks", "Success", "95% CI", "Scored", "Steps", "Precision", "Arguments"]
    return Table(f"By tag{provisional(summary['judge'])}", columns, rows, set(range(1, 8)))


def _task_table(summary: Json, most: int | None) -> Table | None:
    """The results of every task, or of at most `most` tasks that did not always pass. None if there are no rows."""
    tasks = summary["by_task"]
    title, footer = "By task", _LEGEND
    if "shard" in summary:
        footer = footer.replace("missing", "missing or in another shard")
    if most is not None:
        faulty = sorted((task for task in tasks if task["reason"]), key=lambda task: task["attempts"]["passed"])
        title, tasks = "Tasks that did not always pass", faulty[:most]
        if len(faulty) > most:
            footer += f" {len(faulty) - most} more are in `tracegrade report`."
    rows = [
        [
            task["task"],
            fraction(task["success_rate"]),
            "".join([_MARKS[status] for status in task["statuses"][:20]]) + "…" * (len(task["statuses"]) > 20),
            fraction(task["step_score"]),
            shorten(task["reason"], 140) if task["reason"] else "",
        ]
        for task in tasks
    ]
    title += provisional(summary["judge"])
    return Table(title, ["Task", "Passed", "Trials", "Steps", "First fault"], rows, {1, 3}, footer) if rows else None
