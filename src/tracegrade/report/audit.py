"""An audit as blocks: its figures, then its findings, grouped by fault."""

from collections import defaultdict
from collections.abc import Sequence

from .document import Block, Heading, Notes, Table
from .words import Json, count, fraction, percent

_MOST_ROWS = 20
_MOST_NAMED = 30


def audit_blocks(audit: Json) -> list[Block]:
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
        items = [f"{_named(each['tasks'], audit['tasks'])}: {each['reason']}" for each in audit["skipped"]]
        blocks.append(Notes("Not checked", items, warn=True))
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
    rows = [[_named(tasks), case] for case, tasks in tasks_by_case.items()]
    if len(rows) > _MOST_ROWS:
        rest = [task for tasks in list(tasks_by_case.values())[_MOST_ROWS:] for task in tasks]
        rows[_MOST_ROWS:] = [[count(len(rest), "more task"), "see --json"]]
    known = ", known" if first["known"] else ""
    title = f"{first['problem']} ({first['kind']}, {count(len(findings), 'task')}{known})"
    return Table(title, ["task", "case"], rows, footer=first["advice"])


def _named(tasks: Sequence[str], out_of: int | None = None) -> str:
    if len(tasks) == out_of:
        return "every task"
    return ", ".join(tasks[:_MOST_NAMED]) + (f" and {len(tasks) - _MOST_NAMED:,} more" * (len(tasks) > _MOST_NAMED))
