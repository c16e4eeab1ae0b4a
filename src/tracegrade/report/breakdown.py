"""A run's figures by tag and by task."""

from .._util.values import shorten
from .calibration import provisional
from .document import Table
from .words import Json, fraction, percent

_MARKS = {"passed": "+", "failed": "-", "errored": "E", "unscored": "?", None: "."}
_LEGEND = "Trials: + passed, - failed, E errored, ? unscored, . missing."


def tag_table(summary: Json) -> Table:
    rows = []
    for tag in summary["by_tag"]:
        rate = tag["success_rate"]
        interval = "n/a" if rate["value"] is None else f"{rate['low'] * 100:.0f}-{rate['high']:.0%}"
        steps = [percent(tag[key]["value"]) for key in ("step_score", "tool_call_precision", "argument_accuracy")]
        scored = f"{rate['scored']}/{rate['planned']}"
        rows.append([tag["tag"], str(tag["tasks"]), percent(rate["value"]), interval, scored, *steps])
    columns = ["Tag", "Tasks", "Success", "95% CI", "Scored", "Steps", "Precision", "Arguments"]
    return Table(f"By tag{provisional(summary['judge'])}", columns, rows, set(range(1, 8)))


def task_table(summary: Json, most: int | None) -> Table | None:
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
