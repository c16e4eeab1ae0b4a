"""Runs, reports, comparisons and traces as HTML in a notebook, with no script and in the notebook's own colours."""

import html
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from .._util.values import shorten
from ..api.report import lazy_summary
from ..api.show import attempt_detail
from ..store.run import Run
from ..trace import Attempt, Grade, Trace
from .attempt import Row, conversation_rows, outcome_rows
from .blocks import Block, Diff, Heading, Notes, Table
from .comparison import comparison_blocks
from .formatting import Json, count, printable
from .history import history_blocks
from .summary import report_blocks

_MOST_ROWS = 50
_MOST_TRACE_ROWS = 300
_MOST_CHARACTERS = 1000  # of one piece of text
_MOST_BYTES = 300_000
_TASKS_OF_A_RUN = 10

# Inline, since an untrusted notebook's style sheets are removed. Tints are translucent, to suit light and dark themes.
_TINTS = {"green": "rgba(46,160,67,.2)", "red": "rgba(248,81,73,.2)", "yellow": "rgba(210,153,34,.2)"}
_CELL = "padding:2px 10px;vertical-align:top;white-space:pre-wrap;max-width:none;"
_CODE = "font-family:monospace;overflow-wrap:anywhere;"
_TABLE = '<table style="border-collapse:collapse;table-layout:auto;margin:4px 0">'
_DIM = "opacity:.7;"


def run_html(run: Run) -> str:
    """The short report that `run` prints."""
    blocks = report_blocks(lazy_summary(run, brief=True), most_tasks=_TASKS_OF_A_RUN)
    return _page([*map(_block, blocks), _element("div", f"Stored in {run.path}", _DIM)])


def document_html(kind: str, document: Json) -> str:
    """The result of the function that `kind` names."""
    if kind == "show":
        return _attempt(document)
    layouts: dict[str, Callable[[Json], list[Block]]] = {
        "summarize": report_blocks,
        "compare": comparison_blocks,
        "history": history_blocks,
    }
    return _page(map(_block, layouts[kind](document)))


def trace_html(trace: Trace, grade: Grade | None = None) -> str:
    """The conversation, with the verdicts and checks if there is a grade."""
    detail = attempt_detail(Attempt(trace, grade or Grade("unscored", error=trace.error)))
    return _attempt(detail, is_graded=grade is not None)


def _attempt(attempt: Json, *, is_graded: bool = True) -> str:
    is_provisional = bool(attempt["judge"] and attempt["judge"]["provisional"])
    status = f": {attempt['status']}{' (provisional)' * is_provisional}" * is_graded
    heading = Heading(f"{attempt['task']}, trial {attempt['trial']}{status}", attempt["reason"] or "")
    parts = [_block(heading), _rows(conversation_rows(attempt, 300))]
    if outcome := list(outcome_rows(attempt, False)):
        parts += [_title("Outcome"), _rows(outcome)]
    return _page(parts)


def _rows(rows: Iterable[Row]) -> str:
    """The terminal's rows, whose styles become tints."""
    rest, lines, size = iter(rows), [], 0
    for step, label, content in islice(rest, _MOST_TRACE_ROWS):
        tint = f"background:{_TINTS[str(label.style)]};" if str(label.style) in _TINTS else ""
        cells = [
            _element("td", step, f"{_CELL}{_DIM}"),
            _element("td", label.plain, f"{_CELL}text-align:left;white-space:nowrap;{tint}"),
            _element("td", content.plain, f"{_CELL}text-align:left;{_CODE}{_DIM * (content.style == 'dim')}"),
        ]
        lines.append(f'<tr style="background:none">{"".join(cells)}</tr>')
        if (size := size + len(lines[-1].encode())) > _MOST_BYTES / 2:
            break
    return f"{_TABLE}{''.join(lines)}</table>{_more(sum(1 for _ in rest), 'line')}"


def _page(parts: Iterable[str]) -> str:
    kept, size = [], 0
    for part in parts:
        if (size := size + len(part.encode())) > _MOST_BYTES:
            kept.append(_element("div", "The rest is too long to show here.", _DIM))
            break
        kept.append(part)
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(kept)}</div>'


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return _element("div", block.text, "font-weight:bold;font-size:1.2em;margin-top:8px") + _element(
            "div", block.detail, _DIM
        )
    if isinstance(block, Table):
        body = "".join(_table(block))
    elif isinstance(block, Diff):
        body = "".join(map(_diff_line, block.lines[:_MOST_ROWS])) + _more(len(block.lines) - _MOST_ROWS, "line")
    else:
        body = _notes(block)
    return _title(block.title) + body


def _table(block: Table) -> Iterator[str]:
    def row(tag: str, cells: list[str]) -> str:
        sides = ("right" if at in block.numeric else "left" for at in range(len(cells)))
        made = (_element(tag, cell, f"{_CELL}text-align:{side}") for cell, side in zip(cells, sides, strict=True))
        return f"<tr>{''.join(made)}</tr>"

    yield _TABLE + f"<thead>{row('th', block.columns)}</thead>" * block.labelled
    yield f"<tbody>{''.join(row('td', cells) for cells in block.rows[:_MOST_ROWS])}</tbody></table>"
    yield _more(len(block.rows) - _MOST_ROWS, "row")
    yield _element("div", block.footer, _DIM)


def _notes(block: Notes) -> str:
    items = "".join(_element("li", item, "") for item in block.items[:_MOST_ROWS])
    tint = f"background:{_TINTS['yellow']}" * block.warn
    return f'<ul style="margin:4px 0;{tint}">{items}</ul>{_more(len(block.items) - _MOST_ROWS, "item")}'


def _diff_line(line: str) -> str:
    tint = _TINTS.get({"-": "red", "+": "green"}.get(line[:1], ""))
    return _element("div", line, f"{_CODE}white-space:pre-wrap;" + (f"background:{tint}" if tint else _DIM))


def _title(text: str) -> str:
    return _element("div", text, "font-weight:bold;margin-top:12px") if text else ""


def _more(amount: int, noun: str) -> str:
    return _element("div", f"And {count(amount, f'more {noun}')}.", _DIM) if amount > 0 else ""


def _element(tag: str, text: str, style: str) -> str:
    """All text passes through here."""
    shown = printable(text)
    shown = shown if len(shown) <= _MOST_CHARACTERS else shorten(shown, _MOST_CHARACTERS)
    return f'<{tag} style="{style}">{html.escape(shown)}</{tag}>'
