"""What `export` and `draft` wrote, and what they left out."""

from .blocks import Block, Heading, Notes, Table
from .diagnosis import audit_blocks
from .formatting import Json, count

_UNITS = {
    "atif": "attempt",
    "otlp": "attempt",
    "chat": "conversation",
    "preferences": "pair",
    "swe-bench": "prediction",
    "texts": "text",
}
_REPLACED = {"email": "e-mail addresses", "phone": "phone numbers", "card": "card numbers", "key": "keys"}


def export_blocks(export: Json) -> list[Block]:
    """Lay out the result of `export`."""
    unit = _UNITS.get(export["format"]) or export["table"].removesuffix("s")
    blocks: list[Block] = [Heading(f"Wrote {count(export['written'], unit)} to {export['out']}")]
    blocks += _left_out(export["left_out"], "failure" if unit == "pair" else "attempt")
    return blocks + _warnings(export["notes"])


def draft_blocks(draft: Json) -> list[Block]:
    """Lay out the result of `draft`."""
    unit = "ticket" if draft["columns"] else "attempt"
    detail = f"From {count(draft['read'], unit)}; {count(draft['merged'], 'duplicate')} merged."
    detail += f" {draft['known']:,} were in the file already." * bool(draft["known"])
    if recording := draft["recording"]:
        cost = "an unknown cost" if recording["cost"] is None else f"${recording['cost']:,.4f}"
        detail += f" Recorded {count(recording['attempts'], 'attempt')} for {cost}, in {recording['run']}."
    if draft["columns"]:
        detail += f" Columns: {', '.join(f'{key}={name}' for key, name in draft['columns'].items())}."
    for key, label in (("unused_columns", "Not used (see --column and --context)"), ("free_text", "Free text")):
        detail += f" {label}: {', '.join(draft[key][:40])}." * bool(draft[key])
    blocks: list[Block] = [Heading(f"Wrote {count(draft['tasks'], 'unreviewed task')} to {draft['out']}", detail)]
    blocks += _left_out(draft["left_out"], unit)
    rows = [[name, f"{draft['replaced'][kind]:,}"] for kind, name in _REPLACED.items()]
    footer = f"Not looked for: {', '.join(draft['not_looked_for'])}. Read the file before you share it."
    blocks.append(Table("Replaced", ["kind", "values"], rows, {1}, footer, labelled=False))
    return blocks + _warnings(draft["notes"]) + (audit_blocks(draft["audit"]) if draft["audit"] else [])


def _left_out(reasons: Json, unit: str) -> list[Block]:
    rows = [[f"{times:,}", reason] for reason, times in reasons.items()]
    title = f"Left out: {count(sum(reasons.values()), unit)}"
    return [Table(title, ["count", "reason"], rows, {0}, labelled=False)] if rows else []


def _warnings(notes: list[str]) -> list[Block]:
    return [Notes("Take care", notes, warn=True)] if notes else []
