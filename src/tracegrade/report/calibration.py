"""A judge's calibration status in reports, and what `calibrate` prints."""

from collections.abc import Iterator

from ..metrics.labels import describe_labels
from .blocks import Block, Heading, Notes, Table
from .formatting import Json, count, fraction, percent


def provisional(judge: Json | None, *, steps: bool = False) -> str:
    """The suffix for a score that depends on an uncalibrated judge, or an empty string."""
    keys = ("steps_provisional", "steps_judged") if steps else ("provisional", "attempts_decided")
    return " (provisional)" if judge and all(judge[key] for key in keys) else ""


def judge_warnings(judge: Json | None) -> Iterator[str]:
    """Warnings about provisional scores, and about verdicts that the judge failed to give."""
    if judge is None:
        return
    who = f"the judge {judge['model']}"
    if provisional(judge):
        decided = count(judge["attempts_decided"], "attempt")
        yield f"Success figures are provisional: {who} decided {decided}, and {judge['reason']}."
    if provisional(judge, steps=True):
        graded = count(judge["steps_judged"], "step")
        yield f"Step scores are provisional: {who} graded {graded}, and {judge['steps_reason']}."
    if failed := judge["attempts_with_errors"]:
        yield f"The judge gave no verdict in {count(failed, 'attempt')}. `tracegrade grade --judge` asks it again."


def corrected_row(judge: Json | None) -> Iterator[list[str]]:
    """The table row with the success rate corrected for the judge's errors, if there is such a rate."""
    if judge and (rate := judge["corrected_success_rate"]):
        basis = f"undefined: {rate['reason']}" if rate["value"] is None else _interval(rate)
        yield [f"Corrected for the judge's errors{provisional(judge)}", percent(rate["value"]), basis]


def label_notes(counts: Json) -> Iterator[str]:
    """How many outcomes are people's, and what they overrule."""
    if labels := describe_labels(counts):
        yield f"People's labels {labels}."
    if outdated := counts["outdated"]:
        yield f"{count(outdated, 'conversation')} went on after being labelled: label again in `tracegrade view`."


def bounds_note(rate: Json) -> str:
    """What the attempts without a result could still make of a success rate."""
    bounds = f"anywhere from {percent(rate['at_worst'])} to {percent(rate['at_best'])}"
    return f"{rate['scored']:,}/{rate['planned']:,} attempts are scored. The final success rate could be {bounds}."


def sample_blocks(sample: Json, command: str) -> list[Block]:
    """Say where the sample to label was written, and what to do with it."""
    drawn = f"Rows to label: {sample['criteria']:,} on criteria, {sample['steps']:,} on steps."
    advice = [
        "In the label column, write pass where the row's criterion holds, and fail where not.",
        f"Then: {command}",
    ]
    return [Heading(f"Wrote {sample['sample']}", drawn), Notes("Next", advice)]


def calibration_blocks(result: Json) -> list[Block]:
    """Lay out what the labels decide, and how well the judge agrees with them."""
    labels, judge = result["labels"], result["judge"]
    detail = f"{count(labels['blank'], 'blank row')} skipped. " if labels["read"] else ""
    detail += f"The run holds {count(labels['stored'], 'label')}"
    detail += f", {labels['judged']:,} of them on a judge's verdict." if judge else "."
    title = f"Read {count(labels['read'], 'label')}" if labels["read"] else "Stored labels"
    blocks: list[Block] = [Heading(title, detail)]
    notes = [f"Labels now replace the verdicts of {count(labels['on_steps'], 'step')}."] * bool(labels["on_steps"])
    for kind, key in (("criteria", "reason"), ("steps", "steps_reason")) if judge else ():
        if judge[kind]:
            blocks.append(_table(f"{judge['model']} on {kind}", list(_measures(judge[kind]))))
        if judge[key]:
            notes.append(f"The judge stays provisional on {kind}: {judge[key]}.")
        elif judge[kind]:
            notes.append(f"The judge is calibrated on {kind}.")
    rate, corrected = result["success_rate"], list(corrected_row(judge))
    notes += label_notes(result["labelled"])
    if corrected or result["labelled"]["decided"]:
        basis = f"{_interval(rate)}; {rate['scored']:,}/{rate['planned']:,} attempts scored"
        labelled = [f"With the labels{provisional(judge)}", percent(rate["value"]), basis]
        blocks.append(_table("Success rate", [labelled, *corrected]))
        notes += [bounds_note(rate)] * (rate["scored"] < rate["planned"])
    if result["out"]:
        notes.append(f"Wrote {result['out']}. Give it to later runs with --calibration.")
    return [*blocks, Notes("Result", notes)] if notes else blocks


def _measures(found: Json) -> Iterator[list[str]]:
    for name, meaning in (
        ("agreement", "verdicts match the label"),
        ("sensitivity", "labelled pass were judged met"),
        ("specificity", "labelled fail were judged unmet"),
    ):
        measure = found[name]
        basis = "; ".join(filter(None, [_interval(measure), f"{fraction(measure)} {meaning}"]))
        yield [name.capitalize(), percent(measure["value"]), basis]
    kappa = found["kappa"]
    if kappa["value"] is None:
        yield ["Cohen's kappa", "n/a", "labels and verdicts are all of one kind"]
    else:
        yield ["Cohen's kappa", f"{kappa['value']:.2f}", f"95% interval {kappa['low']:.2f} to {kappa['high']:.2f}"]


def _table(title: str, rows: list[list[str]]) -> Table:
    return Table(title, ["Metric", "Value", "Basis"], rows, {1}, labelled=False)


def _interval(rate: Json) -> str:
    return "" if rate["value"] is None else f"95% interval {percent(rate['low'])} to {percent(rate['high'])}"
