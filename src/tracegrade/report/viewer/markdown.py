"""Parses a message's Markdown into a tree, which the page turns into elements. No HTML is ever made."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from markdown_it import MarkdownIt
from markdown_it.token import Token

# Text, or a tag with its label (a list item's number, or a code block's language) and its children.
Node: TypeAlias = "str | tuple[str, str, list[Node]]"

_LONGEST = 50_000
_MARKUP = re.compile(r"[*`|]|^\s*(?:[-+#>~]|\d+[.)] )", re.MULTILINE)
_NOT_LETTERS = re.compile(r"[\W_]+")
# Whatever has no rule here stays as it was written: links, images, HTML, entities, backslashes and indentation.
_PARSER = MarkdownIt("zero").enable(["backticks", "blockquote", "emphasis", "fence", "heading", "hr", "list", "table"])


@functools.lru_cache(maxsize=256)  # every trace of a run has the same policy
def markdown_tree(text: str) -> list[Node] | None:
    """None if the text is best shown as it is: it has no markup, or parsing would lose a letter or a digit."""
    if len(text) > _LONGEST or not _MARKUP.search(text):
        return None
    tree = _nodes(_PARSER.parse(text))
    return tree if _NOT_LETTERS.sub("", "".join(_texts(tree))) == _NOT_LETTERS.sub("", text) else None


def _nodes(tokens: Iterable[Token]) -> list[Node]:
    levels: list[list[Node]] = [[]]
    for token in tokens:
        if token.type == "inline":
            levels[-1] += _nodes(token.children or ())
        elif token.tag in ("em", "strong") and "_" in token.markup:  # more often a name, such as __init__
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
