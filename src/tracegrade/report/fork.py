"""A fork's pass rate, beside the attempt that it came from."""

import json

from .._util.values import shorten
from .document import Block, Heading, Notes, Table
from .words import Json, count, fraction, money, percent

_MOST_TRIALS = 20


def fork_blocks(summary: Json) -> list[Block]:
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
