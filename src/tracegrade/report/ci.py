"""Results for continuous integration: a gate's decision, and JUnit XML for a gate or a run."""

from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from .blocks import Block, Heading, Notes, Table
from .formatting import Json, printable, some_of


def rule_name(rule: Json) -> str:
    """A gate rule's name, with its tag if it has one."""
    return f"{rule['rule']} [{rule['tag']}]" if rule["tag"] else str(rule["rule"])


def gate_blocks(decision: Json) -> list[Block]:
    """Lay out a gate's decision, rule by rule."""
    rows = [[rule_name(rule), rule["verdict"], rule["reason"]] for rule in decision["rules"]]
    baseline = f"Baseline: {decision['baseline']}" if "baseline" in decision else ""
    scope = f"Gated: {decision['scope']}." if "scope" in decision else ""
    blocks: list[Block] = [
        Heading(f"Gate: {decision['verdict'].upper()}", f"{scope} {baseline}".strip()),
        Table("", ["Rule", "Verdict", "Reason"], rows),
    ]
    for rule in decision["rules"]:
        if rule["rule"] == "max_regression" and rule["tasks"]:
            blocks.append(Notes("Tasks that pass less often than in the baseline", [some_of(rule["tasks"])]))
        elif rule["rule"] != "must_pass" and rule.get("tasks"):
            blocks.append(Notes(f"Tasks that count against {rule_name(rule)}", [some_of(rule["tasks"])]))
    if decision["warnings"]:
        blocks.append(Notes("Warnings", decision["warnings"], warn=True))
    return blocks


class _Case(NamedTuple):
    name: str
    problem: str | None  # "failure", "error" or "skipped"
    message: str


def gate_junit(decision: Json) -> str:
    """JUnit XML with a test case for each rule.

    An inconclusive rule is an error, and one that only warns is skipped.
    """
    problems = {"pass": None, "fail": "failure", "inconclusive": "error", "warn": "skipped"}
    return _xml(
        "gate", [_Case(rule_name(each), problems[each["verdict"]], each["reason"]) for each in decision["rules"]]
    )


def run_junit(summary: Json) -> str:
    """JUnit XML with a test case for each task, which passes if all its attempts passed."""
    cases = [_Case(task["task"], *task_result(task, summary)) for task in summary["by_task"]]
    return _xml(summary["suite"], cases)


def task_result(task: Json, summary: Json) -> tuple[str | None, str]:
    """A task's JUnit result ("failure", "error", "skipped" or None) and a message.

    A result that depends on an uncalibrated or missing judge is "skipped".
    """
    attempts, statuses = task["attempts"], task["statuses"]
    is_whole_shard = "shard" in summary and not summary["shard"]["missing"]
    absent = "in other shards" if is_whole_shard else "missing"
    counts = ", ".join(f"{statuses.count(each)} {each or absent}" for each in dict.fromkeys(statuses))
    counts += f" ({task['label_decided']} by label)" * bool(task["label_decided"])
    message = counts + (f": {task['reason']}" if task["reason"] else "")
    unsure = task["judge_decided"] if summary["judge"] and summary["judge"]["provisional"] else 0
    if attempts["failed"] and attempts["failed"] + attempts["passed"] > unsure:
        return "failure", message
    if attempts["errored"] or (None in statuses and not is_whole_shard):
        return "error", message
    if unsure:
        return "skipped", f"provisional, as the judge is not calibrated: {message}"
    if task["passed_unchecked"]:
        return "skipped", f"the rubric was not checked, as there is no judge: {message}"
    return "skipped" if attempts["unscored"] or None in statuses else None, message


def _xml(name: str, given: Iterable[_Case]) -> str:
    def clean(text: str) -> str:
        return printable(text).replace("\ufffe", "").replace("\uffff", "")  # XML can hold none of these

    cases = list(given)
    problems = [case.problem for case in cases]
    totals = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {"tests": str(len(cases))} | {total: str(problems.count(kind)) for total, kind in totals.items()}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=clean(name))
    for case in cases:
        element = ElementTree.SubElement(
            suite, "testcase", classname=f"tracegrade.{clean(name)}", name=clean(case.name)
        )
        attributes = {"message": clean(case.message)} if case.problem else {}
        ElementTree.SubElement(element, case.problem or "system-out", attributes).text = clean(case.message)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
