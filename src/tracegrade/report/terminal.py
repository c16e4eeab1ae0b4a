"""Prints report blocks and safe text in a terminal."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.measure import Measurement
from rich.segment import Segment, Segments
from rich.table import Table as RichTable
from rich.text import Text

from .blocks import Block, Diff, Heading, Notes, Table
from .formatting import printable

_PIPE_WIDTH = 120
_LONG_TABLE = 50
_LINES_AT_ONCE = 1000

_GAP = "  "


def make_console(*, stderr: bool = False) -> Console:
    """A console that never reads users' text as markup or emoji codes."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else _PIPE_WIDTH
    )


def text(content: str, style: str = "") -> Text:
    """Styled text that is safe to print."""
    return Text(printable(content), style)


def say(console: Console, content: str, style: str = "") -> None:
    """Print one unwrapped line, so that a path or a command in it can be copied."""
    console.print(text(content, style), soft_wrap=True)


def print_trimmed(console: Console, table: RichTable) -> None:
    """Print a table without the spaces that pad each line to its width."""
    _print_lines(console, console.render_lines(table, pad=False))


def _print_lines(console: Console, lines: Iterable[list[Segment]]) -> None:
    for line in lines:
        row = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        row.rstrip()
        console.print(row, soft_wrap=True)


def print_blocks(console: Console, blocks: Iterable[Block]) -> None:
    """Print blocks, with a blank line between them."""
    for position, block in enumerate(blocks):
        if position:
            console.print()
        if isinstance(block, Heading):
            console.print(text(block.text, "bold"))
            if block.detail:
                console.print(text(block.detail, "dim"))
            continue
        if block.title:
            console.print(text(block.title, "bold yellow" if isinstance(block, Notes) and block.warn else "bold"))
        if isinstance(block, Notes):
            print_trimmed(console, _list(block))
        elif isinstance(block, Diff):
            for line in block.lines:
                say(console, f"  {line}", {"-": "red", "+": "green"}.get(line[0], "dim"))
        elif block.labelled and len(block.rows) > _LONG_TABLE:
            _print_long(console, block)
        else:
            print_trimmed(console, _table(block))
        if isinstance(block, Table) and block.footer:
            console.print(text(f"  {block.footer}", "dim"))


def _print_long(console: Console, block: Table) -> None:
    head = _columns(block)
    widths = _column_widths(console, head, block)
    if min(widths) < 1 or sum(widths) + 2 * len(widths) > console.width:  # too narrow for the table, so Rich crops it
        print_trimmed(console, _table(block))
        return
    _print_lines(console, console.render_lines(head, pad=False)[:-1])
    lines = _row_lines(console, block, widths)
    while portion := list(islice(lines, _LINES_AT_ONCE)):
        console.print(Segments([Segment("\n".join(portion) + "\n")]), crop=False)


def _table(block: Table) -> RichTable:
    table = _columns(block)
    for row in block.rows:
        table.add_row(*map(text, row))
    return table


def _columns(block: Table) -> RichTable:
    table = RichTable(box=None, show_header=block.labelled, header_style="dim", padding=(0, 0, 0, 2))
    last = len(block.columns) - 1
    for index, name in enumerate(block.columns):
        is_number = index in block.numeric
        longest = max([len(row[index]) for row in block.rows], default=0)
        is_short = longest <= 32 and index != last
        style = "" if block.labelled else "bold" if is_number else "dim" if index == last else ""
        justify: JustifyMethod = "right" if is_number else "left"
        width = longest if is_short or is_number else None
        table.add_column(text(name), justify=justify, style=style, overflow="fold", min_width=width)
    return table


def _list(block: Notes) -> RichTable:
    table = RichTable.grid()
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for item in block.items:
        table.add_row("  - ", text(item))
    return table


class _Widest:
    """A placeholder for a column's cells, which records the width that Rich gives the column."""

    def __init__(self, width: int) -> None:
        self.width = self.given = width

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(min(1, self.width), self.width)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.given = options.max_width
        yield ""


def _column_widths(console: Console, empty: RichTable, block: Table) -> list[int]:
    """Have Rich choose the column widths. `empty` has the block's columns and no rows, and gains one blank row."""
    widest = [_Widest(max(map(_width, set(cells)))) for cells in zip(*block.rows, strict=True)]
    for each in widest:
        each.given = 0  # a column with no room is never rendered
    empty.add_row(*widest)
    console.render_lines(empty)
    return [each.given for each in widest]


def _row_lines(console: Console, block: Table, widths: Sequence[int]) -> Iterator[str]:
    """Lay out the rows without Rich, which would take a millisecond for each."""
    rights = [index in block.numeric for index in range(len(widths))]
    blanks = [" " * width for width in widths]
    plain = "".join(
        f"{_GAP}{{:{'>' if right else '<'}{width}}}" for width, right in zip(widths, rights, strict=True)
    ).format
    plain_width = sum(widths) + len(_GAP) * len(widths)
    for row in block.rows:
        line = plain(*row)
        if len(line) == plain_width and _is_plain(line):
            yield line.rstrip()
            continue
        cells = [_cell_lines(console, *each) for each in zip(row, widths, rights, strict=True)]
        for parts in zip_longest(*cells):
            yield (_GAP + _GAP.join([part or blank for part, blank in zip(parts, blanks, strict=True)])).rstrip()


def _is_plain(text: str) -> bool:
    """Whether each character takes one place on the screen."""
    return text.isprintable() and (text.isascii() or text.replace("…", "").isascii())


def _width(cell: str) -> int:
    return len(cell) if _is_plain(cell) else max(map(cell_len, printable(cell).splitlines()), default=0)


def _cell_lines(console: Console, cell: str, width: int, right: bool) -> list[str]:
    if _is_plain(cell) and (lines := [cell] if len(cell) <= width else _broken_at_spaces(cell, width)):
        return [line.rjust(width) if right else line.ljust(width) for line in lines]
    wrapped = Text(printable(cell)).wrap(console, width, justify="right" if right else "left", overflow="fold")
    return [line.plain for line in wrapped]


def _broken_at_spaces(text: str, width: int) -> list[str] | None:
    """Wrap text at spaces. None if that is not enough, as for a word longer than a line."""
    if "  " in text or text != text.strip():
        return None
    lines = []
    while len(text) > width:
        if (space := text.rfind(" ", 0, width + 1)) < 0:
            return None
        lines.append(text[:space])
        text = text[space + 1 :]
    return [*lines, text]
