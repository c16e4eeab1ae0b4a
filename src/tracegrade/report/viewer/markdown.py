"""Parses a message's Markdown into a tree, which the page turns into elements. No HTML is ever made."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from markdown_it import MarkdownIt
from markdown_it.token import Token

# Text, or a tag with its label (a list item's number, or a code block's language) and its children.
Node: TypeAlias = "str | tuple[str, str, list[Node]]"

_LONGEST = 50_000
_MARKUP = re.compile(r"[*`|]|^\s*(?:[-+#>~]|\d+[.)] )", re.MULTILINE)
_JOINED = re.compile(r"[A-Za-z0-9]")
_NOT_LETTERS = re.compile(r"[\W_]+")
# Whatever has no rule here stays as it was written: links, images, HTML, entities, backslashes and indentation.
_PARSER = MarkdownIt("zero").enable(["backticks", "blockquote", "emphasis", "fence", "heading", "hr", "list", "table"])


@functools.lru_cache(maxsize=256)  # every trace of a run has the same policy
def markdown_tree(text: str) -> list[Node] | None:
    """None if the text is best shown as it is: it has no markup, or parsing would lose a letter, a digit or a sign."""
    if len(text) > _LONGEST or not _MARKUP.search(text):
        return None
    tokens = _PARSER.parse(text)
    if {"+", "-"} <= {each.markup for each in tokens if each.type == "list_item_open"}:  # a diff, or amounts
        return None
    tree = _nodes(tokens)
    return tree if _NOT_LETTERS.sub("", "".join(_texts(tree))) == _NOT_LETTERS.sub("", text) else None


def _literal_marks(tokens: Sequence[Token]) -> set[int]:
    """The emphasis marks that are more likely part of a name, a formula or a path: __init__, 2*3*4, src/*/*."""
    literal: set[int] = set()
    opened: list[tuple[int, str]] = []
    last = ""  # the character before this token
    for at, token in enumerate(tokens):
        if token.tag not in ("em", "strong"):
            last = token.content[-1:] or last
        elif token.nesting == 1:
            opened.append((at, last))
        else:
            start, before = opened.pop()
            first, after = (_next_character(tokens, place) for place in (start, at))
            if (
                "_" in token.markup
                or _JOINED.search(before + after)
                or before in (")", "]")
                or first in (".", "/", ",")
            ):
                literal |= {start, at}
    return literal


def _next_character(tokens: Sequence[Token], at: int) -> str:
    return next((tokens[place].content[0] for place in range(at, len(tokens)) if tokens[place].content), "")


def _nodes(tokens: Sequence[Token]) -> list[Node]:
    levels: list[list[Node]] = [[]]
    literal = _literal_marks(tokens)
    for at, token in enumerate(tokens):
        if token.type == "inline":
            levels[-1] += _nodes(token.children or ())
        elif at in literal:
            levels[-1].append(token.markup)
        elif token.nesting == 1:
            children: list[Node] = []
            levels[-1].append((token.tag, token.info, children))
            levels.append(children)
        elif token.nesting == -1:
            levels.pop()
        elif token.tag:
            levels[-1].append(("pre" if token.type == "fence" else token.tag, token.info, [token.content]))
        elif token.content:
            levels[-1].append(token.content)
    return levels[0]


def _texts(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        else:
            yield node[1]
            yield from _texts(node[2])
