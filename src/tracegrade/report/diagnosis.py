"""What the diagnosis commands print: `explain`, `fork` and `audit`."""

import json
from collections import defaultdict
from collections.abc import Sequence

from .._util.values import shorten
from .blocks import Block, Heading, Notes, Table
from .formatting import Json, count, fraction, money, percent

_EXAMPLES = 3  # for each cause, unless all are asked for
_DETAILS = 4
_FLAKY_SHOWN = 15

_MOST_TRIALS = 20

_MOST_ROWS = 20
_MOST_NAMED = 30


def explanation_blocks(document: Json, *, everything: bool) -> list[Block]:
    """Lay out the result of `explain`. Without `everything`, each cause shows only a few examples."""
    attempts, rate = document["attempts"], document["success_rate"]["value"]
    detail = _counts(attempts)
    detail += " The rates are provisional: the judge is not calibrated." * document["provisional"]
    blocks: list[Block] = [Heading(f"{document['suite']}: {document['agent']}", detail)]
    if len(attempts) > 1:
        blocks.append(_queue(document["queue"], rate, everything))
        blocks.append(_by_party(document["by_party"]))
    if judge := document["judge"]:
        blocks.append(_judge(judge))
    for group in document["queue"]:
        members = [each for each in attempts if each["cause"] == group["cause"]]
        shown = members if everything else _examples(group, members)
        items = list(map(explained, shown))
        if len(shown) < len(members):
            items.append(f"And {len(members) - len(shown):,} more: see --all.")
        blocks.append(Notes(group["cause"], items))
    if document["flaky"]:
        blocks.append(_flaky(document["flaky"], everything))
    if len(document["by_length"]) > 1:
        blocks.append(_by_length(document["by_length"]))
    return blocks


def _counts(attempts: list[Json]) -> str:
    failed = count(sum(each["status"] == "failed" for each in attempts), "failed attempt")
    if not attempts or any(each["failure"] != "steps" for each in attempts):
        return f"{failed}, {sum(each['edits'] is not None for each in attempts):,} with a repair that was replayed."
    unscored = sum(each["status"] == "unscored" for each in attempts)
    others = f", and {unscored:,} unscored with a step that failed" * bool(unscored)
    return (
        f"{failed}{others}. The causes come from step verdicts; a replay and repair needs --suite and a matching task."
    )


def _examples(group: Json, members: list[Json]) -> list[Json]:
    """One of each of the commonest details, then one of each other task."""
    by_id = {(each["task"], each["trial"]): each for each in members}
    ranked = [(at, each) for detail in group["details"] for at, each in enumerate(detail["attempts"])]
    by_task: dict[str, Json] = {}
    for _, each in sorted(ranked, key=lambda pair: pair[0]):
        by_task.setdefault(each["task"], by_id[each["task"], each["trial"]])
    return list(by_task.values())[:_EXAMPLES]


def explained(attempt: Json) -> str:
    """One failed attempt's location and explanation, as text."""
    facts = [f"{attempt['task']}, trial {attempt['trial']}"]
    if attempt["broke_at"] is not None:
        facts.append(f"broke at step {attempt['broke_at']}")
    if attempt["point_of_no_return"] is not None:
        facts.append(f"no return after step {attempt['point_of_no_return']}")
    lines = [f"{', '.join(facts)}.", attempt["explanation"]]
    root = attempt["root"]
    # The agent's own mistake at the step that broke needs no more words, and an unexplained failure has no known start.
    is_elsewhere = root and root["message"] != attempt["broke_at_message"] and root["kind"] != "unexplained"
    if root and (root["party"] != "agent" or is_elsewhere or "source" in root):
        step, says = f" (step {root['step']})" * bool(root["step"]), ", says the judge" * ("source" in root)
        lines.append(
            f"It began with the {root['party']}, at message {root['message']}{step}{says}. {attempt['root_reason']}"
        )
    return "\n".join(lines)


def _by_party(parties: list[Json]) -> Table:
    rows = [[f"the {each['party']}", fraction(each["share"]), percent(each["share"]["value"])] for each in parties]
    footer = "This changes no attempt's status." * any(each["party"] != "agent" for each in parties)
    return Table("Whose fault it was", ["Party", "Attempts", "Share"], rows, {1, 2}, footer)


def _judge(judge: Json) -> Notes:
    notes = [f"{judge['model']} chose the root of {count(judge['answered'], 'attempt')}. Cost: {money(judge['cost'])}."]
    if judge["unanswered"]:
        notes.append(f"It gave no answer for {judge['unanswered']:,}, where the rules' root stands: {judge['error']}")
    return Notes("The judge", notes, warn=bool(judge["unanswered"]))


def _queue(queue: list[Json], rate: float | None, everything: bool) -> Table:
    def row(name: str, group: Json) -> list[str]:
        others = f"{group['with_other_causes']} with another mistake too" if group["with_other_causes"] else ""
        return [str(group["count"]), name, percent(group["success_rate_if_mended"]), others]

    rows = []
    for group in queue:
        shown = group["details"][: None if everything else _DETAILS]
        rows += [row(group["cause"], group), *(row(f"  {each['detail']}", each) for each in shown)]
        if rest := group["details"][len(shown) :]:
            rows.append([str(sum(each["count"] for each in rest)), f"  and {len(rest):,} more: see --all", "", ""])
    columns = ["Attempts", "Cause", "Success if fixed", ""]
    if all(group["success_rate_if_mended"] is None for group in queue):
        columns, rows = columns[:2], [each[:2] for each in rows]
    return Table(
        "Debugging queue", columns, rows, {0, 2}, f"The success rate is {percent(rate)} now." * (rate is not None)
    )


def _flaky(tasks: list[Json], everything: bool) -> Table:
    shown = tasks if everything else tasks[:_FLAKY_SHOWN]
    rows = [
        [
            each["task"],
            f"{each['passed']}/{each['passed'] + each['failed']}",
            str(each["step"] or "none"),
            *(f"{each[side]['trial']}: {each[side]['did']}" for side in ("passing", "failing")),
        ]
        for each in shown
    ]
    footer = f"And {len(tasks) - len(shown):,} more: see --all." if len(shown) < len(tasks) else ""
    columns = ["Task", "Passed", "Step", "A passing trial", "A failing trial"]
    return Table("Where the trials of flaky tasks diverge", columns, rows, {1, 2}, footer)


def _by_length(groups: list[Json]) -> Table:
    rows = [
        [
            "-".join(map(str, dict.fromkeys((group["min_calls"], group["max_calls"])))),
            str(group["tasks"]),
            percent(group["success_rate"]["value"]),
            f"{percent(group['success_rate']['low'])} to {percent(group['success_rate']['high'])}",
        ]
        for group in groups
    ]
    return Table("Success by task length", ["Reference calls", "Tasks", "Success", "95% interval"], rows, {0, 1, 2})


def fork_blocks(summary: Json) -> list[Block]:
    """Lay out a fork's pass rate beside the attempt that it came from."""
    origin, attempts, rate = summary["fork"], summary["attempts"], summary["pass_rate"]
    original, at = origin["original"], origin["at"]
    title = f"{origin['task']}, trial {origin['trial']}, forked before step {at} of {original['steps']}"
    basis = "no attempt was scored"
    if rate["denominator"]:
        basis = f"{fraction(rate)} passed; 95% interval {percent(rate['low'])} to {percent(rate['high'])}"
    rows = [["Original", original["status"], shorten(original["reason"] or "", 200)]]
    rows += [[f"Step {at} set to", each["tool"], json.dumps(each["arguments"])] for each in origin["calls"]]
    rows.append([f"From step {at}", percent(rate["value"]), basis])
    for status in ("errored", "missing"):
        if attempts[status]:
            rows.append([status.title(), str(attempts[status]), f"of {attempts['planned']}; not in the rate"])
    user = "" if summary["user_cost"] == 0 else f"; the simulated user's is {money(summary['user_cost'])}"
    rows.append(["Spend", money(summary["cost"]), f"the agent's, from the fork on{user}"])
    blocks: list[Block] = [
        Heading(title, f"{summary['suite']}, {summary['agent']}"),
        Table("", ["What", "Value", "Basis"], rows, {1}, labelled=False),
    ]
    if trials := summary["trials"]:
        lines = [
            [str(each["trial"]), each["status"], str(each["steps"]), shorten(each["reason"] or "", 160)]
            for each in trials[:_MOST_TRIALS]
        ]
        footer = f"and {len(trials) - len(lines)} more" if len(trials) > len(lines) else ""
        blocks.append(Table("Attempts", ["Trial", "Outcome", "Steps", "Why"], lines, {0, 2}, footer))
    notes = list(summary["notes"])
    if summary["unchecked"]:
        notes.append(f"Only a judge can decide {count(summary['unchecked'], 'attempt')}, left unscored.")
    return [*blocks, Notes("Notes", notes)] if notes else blocks


def audit_blocks(audit: Json) -> list[Block]:
    """Lay out the result of `audit`: its figures, then its findings, grouped by problem."""
    findings = audit["findings"]
    faulty = len({finding["task"] for finding in findings})
    parts = [f"{count(len(findings), 'finding')} in {faulty:,} of them"] * bool(findings)
    parts += [f"{len(audit['not_run']):,} could not be run"] * bool(audit["not_run"])
    partly = sum(len(each["tasks"]) for each in audit["skipped"])
    verdict = ", ".join(parts) or "no faults found" + f", but {partly:,} could be checked only in part" * bool(partly)
    blocks: list[Block] = [Heading(f"Audit of {audit['suite']}: {count(audit['tasks'], 'task')}, {verdict}")]
    blocks.append(_figures(audit))
    groups = defaultdict(list)
    for finding in findings:
        groups[finding["kind"], finding["problem"], finding["advice"]].append(finding)
    blocks += map(_group, groups.values())
    if audit["skipped"]:
        items = [f"{_task_names(each['tasks'], audit['tasks'])}: {each['reason']}" for each in audit["skipped"]]
        blocks.append(Notes("Not checked", items, warn=True))
    return blocks + _coverage_blocks(audit["coverage"])


def _coverage_blocks(coverage: Json) -> list[Block]:
    def times(each: Json) -> str:
        return f" ({count(each['traffic'], 'conversation')})" if each["traffic"] else ""

    traffic = coverage["traffic"]
    shares = {"tools": coverage["tools"], "known tool errors": coverage["errors"], "written tables": coverage["tables"]}
    reached = ", ".join(f"{fraction(share)} {name}" for name, share in shares.items() if share["denominator"])
    if not reached:
        return []
    unknown = len(coverage["without_reference"])
    detail = f"The calls of {count(unknown, 'task')} without a reference are unknown." * bool(unknown)
    blocks: list[Block] = [Heading(f"Coverage: the tasks reach {reached}", detail)]
    missed = {
        "Tools that no task calls": [each["tool"] + times(each) for each in coverage["unreached_tools"]],
        "Errors that no task meets": [
            f"{each['tool']}: {each['error']}{times(each)}" for each in coverage["unreached_errors"]
        ],
        "Tables that no task writes": [
            f"{each['table']}, written by {', '.join(each['tools'])}" for each in coverage["unreached_tables"]
        ],
    }
    if traffic:
        missed[f"Traffic: some task has the calls of {fraction(traffic['covered'])} conversations"] = [
            f"{count(each['conversations'], 'conversation')}, such as {each['example']}: "
            + (" -> ".join(each["calls"]) or "no call")
            for each in traffic["sequences"]
        ] or ["No conversation is left over."]
    for title, items in missed.items():
        more = [f"and {len(items) - _MOST_ROWS:,} more; see --json"] * (len(items) > _MOST_ROWS)
        blocks += [Notes(title, items[:_MOST_ROWS] + more)] * bool(items)
    return blocks


def _figures(audit: Json) -> Table:
    left_out = f"{audit['mutants']['equivalent']:,} equivalent ones are left out"
    rows = [
        [name, percent(audit[key]["value"]), f"{fraction(audit[key])} {meaning}"]
        for name, key, meaning in (
            ("Idle floor", "idle_floor", "tasks pass a silent agent"),
            ("Refusal floor", "refusal_floor", "tasks pass an agent that refuses everything"),
            ("Mutation score", "mutation_score", f"wrong versions of the references fail; {left_out}"),
        )
    ]
    return Table("", ["figure", "value", "meaning"], rows, numeric={1}, labelled=False)


def _group(findings: Sequence[Json]) -> Table:
    first = findings[0]
    tasks_by_case = defaultdict(list)
    for finding in findings:
        more = len(finding["cases"]) - 1
        tasks_by_case[finding["cases"][0] + (f" (and {more} more)" if more else "")].append(finding["task"])
    rows = [[_task_names(tasks), case] for case, tasks in tasks_by_case.items()]
    if len(rows) > _MOST_ROWS:
        rest = [task for tasks in list(tasks_by_case.values())[_MOST_ROWS:] for task in tasks]
        rows[_MOST_ROWS:] = [[count(len(rest), "more task"), "see --json"]]
    known = ", known" if first["known"] else ""
    title = f"{first['problem']} ({first['kind']}, {count(len(findings), 'task')}{known})"
    return Table(title, ["task", "case"], rows, footer=first["advice"])


def _task_names(tasks: Sequence[str], out_of: int | None = None) -> str:
    if len(tasks) == out_of:
        return "every task"
    return ", ".join(tasks[:_MOST_NAMED]) + (f" and {len(tasks) - _MOST_NAMED:,} more" * (len(tasks) > _MOST_NAMED))
