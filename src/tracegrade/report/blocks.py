"""A report as headings, tables and notes, independent of how it is shown, and its Markdown form."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from .formatting import printable

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}  # the last, so that nobody is mentioned
_MARKUP = re.compile(r"[\\`*\[\]|~#$<>&@]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/(?=/)")


@dataclass
class Heading:
    """A title, with an optional line of detail."""

    text: str
    detail: str = ""


@dataclass
class Table:
    """Rows of text under named columns."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    numeric: set[int] = field(default_factory=set)  # columns to align right
    footer: str = ""
    labelled: bool = True  # whether the column names are worth showing


@dataclass
class Notes:
    """A bulleted list. With `warn`, it is highlighted."""

    title: str
    items: list[str]
    warn: bool = False


@dataclass
class Diff:
    """Lines that start with "- " or "+ ", under lines that say where they are."""

    title: str
    lines: list[str]


Block = Heading | Table | Notes | Diff


def escape(text: str) -> str:
    """Escape text so that Markdown shows it literally, on one line."""
    return _MARKUP.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), " ".join(printable(text).split()))


def to_markdown(blocks: Iterable[Block]) -> str:
    """Convert blocks to GitHub-flavoured Markdown."""
    paragraphs = []
    for block in blocks:
        if isinstance(block, Heading):
            paragraphs += [f"## {escape(block.text)}", escape(block.detail)]
            continue
        paragraphs.append(block.title and f"### {escape(block.title)}")
        if isinstance(block, Table):
            rule = ["---:" if index in block.numeric else "---" for index in range(len(block.columns))]
            lines = [map(escape, block.columns), rule, *(map(escape, row) for row in block.rows)]
            paragraphs += ["\n".join(f"| {' | '.join(cells)} |" for cells in lines), escape(block.footer)]
        elif isinstance(block, Diff):
            body = "\n".join(" ".join(printable(line).splitlines()) for line in block.lines)
            fence = "`" * max([2, *map(len, re.findall("`+", body))]) + "`"
            paragraphs.append(f"{fence}diff\n{body}\n{fence}")
        else:
            paragraphs.append("\n".join(f"- {escape(item)}" for item in block.items))
    return "\n\n".join(filter(None, paragraphs)) + "\n"
