"""The records in a tool's reply, if it is JSON or a Python literal."""

import ast
import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from ..lazy import lazy

_MAX_DEPTH = 12
_MAX_LITERAL = 50_000  # characters; Python's parser is slow
_MAX_VALUE = 65  # characters; a longer one is prose
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?!\d)")
_NUMBER = re.compile(r"[^\w\s-]?-?(\d{1,12}\.\d{1,6})")  # as many APIs send money: "24.70"
_ID = re.compile(r"#?(?=[\w-]*\d|[A-Z]{5,8}\Z)(?!\d{4}-\d\d-\d\d)([A-Za-z\d][\w-]{2,63})")
_ID_KEY = re.compile(r"(?:^|_)(?:id|number|no|code|ref|reference|sku)$|[a-z]I[dD]$")


class Record:
    """One object in a reply."""

    __slots__ = ("children", "dates", "fields", "ids", "numbers", "parent", "path")

    def __init__(self, fields: dict[str, Any], path: str, parent: "Record | None") -> None:
        self.fields, self.parent = fields, parent
        self.path = path  # the tool and the keys that lead to it, which records of one kind share
        self.ids: list[tuple[str, str]] = []  # by key, in lower case
        self.numbers: list[tuple[str, float]] = []
        self.dates: list[tuple[str, str]] = []  # each as -MM-DD
        self.children: list[Record] = []

    @property
    def name(self) -> str:
        """Its first id, as the tool wrote it."""
        key, value = self.ids[0]
        return str(written) if isinstance(written := self.fields[key], str | int) else value

    @property
    def is_listed(self) -> bool:
        """Whether it is a member of a collection, and not itself a field of its parent."""
        return not self.parent or self.parent.fields.get(self.path.rpartition("/")[2]) is not self.fields

    @property
    def root(self) -> "Record":
        return self.parent.root if self.parent else self

    @property
    def title(self) -> str:
        """What people call it, in lower case; empty if it has no such field."""
        title = self.fields.get("name") or self.fields.get("title")
        return title.lower() if isinstance(title, str) else ""

    def family(self, limit: int = 200) -> list["Record"]:
        """This record and those within it, nearest first."""
        found = [self]
        for each in found:
            found += each.children[: limit - len(found)]
        return found


class Collection(NamedTuple):
    """A list, or an object whose keys are ids."""

    name: str
    members: list[Any]
    owner: Record | None


class Reply:
    """A tool's reply. One that is plain text has no records."""

    def __init__(self, tool: str, text: str, asked: tuple[str, str] | None) -> None:
        self.records: list[Record] = []
        self.collections: list[Collection] = []
        self.has_prose = False  # such as the text of a page that a search found
        value = _parsed(text)
        if asked and isinstance(value, dict) and asked[0] not in value and asked[1] not in text:
            value = {asked[0]: asked[1], **value}  # many tools leave out the id that they were asked for
        self._read(value, tool, tool, None, 0)

    @lazy
    def by_id(self) -> dict[str, list[Record]]:
        found: dict[str, list[Record]] = {}
        for record in self.records:
            for _, value in record.ids:
                found.setdefault(value, []).append(record)
        return found

    @lazy
    def by_number(self) -> dict[float, list[tuple[Record, str]]]:
        found: dict[float, list[tuple[Record, str]]] = {}
        for record in self.records:
            for key, value in record.numbers:
                found.setdefault(value, []).append((record, key))
        return found

    def _read(self, value: Any, key: str, path: str, parent: Record | None, depth: int) -> None:
        kind = type(value)
        if kind is str:
            if value[:1] in ("{", "[") and depth < 4 and (inner := _parsed(value)):  # as MCP wraps its results
                self._read(inner, key, path, parent, depth + 1)
            elif len(value) > _MAX_VALUE:
                self.has_prose = True
            elif parent and value[4:5] == "-" and _DATE.match(value) and key in parent.fields:
                parent.dates.append((key, value[4:10]))
            elif parent and (found := _NUMBER.fullmatch(value)):
                parent.numbers.append((key, float(found[1])))
            elif parent and (found := _ID.fullmatch(value)):
                parent.ids.append((key, found[1].lower()))
        elif kind is int or kind is float:
            if parent and abs(value) < 1e15:
                if kind is int and _ID_KEY.search(key):
                    parent.ids.append((key, str(value)))
                else:
                    parent.numbers.append((key, abs(value)))
        elif depth > _MAX_DEPTH:
            return
        elif kind is list or kind is tuple or (kind is dict and _is_keyed_by_id(value)):
            members = list(value.values() if kind is dict else value)
            self.collections.append(Collection(key, members, parent))
            for member in members:
                self._read(member, key, path, parent, depth + 1)
        elif kind is dict:
            record = Record(value, path, parent)
            self.records.append(record)
            if parent:
                parent.children.append(record)
            for name, each in value.items():
                inner = type(each)
                if type(name) is not str or inner is bool or (inner is str and each.isalpha() and not each.isupper()):
                    continue
                self._read(each, name, f"{path}/{name}", record, depth + 1)


def asked_id(arguments: dict[str, Any]) -> tuple[str, str] | None:
    """The name and the value of a call's only argument, if it is an id."""
    if len(arguments) != 1:
        return None
    ((name, value),) = arguments.items()
    return (name, value) if isinstance(value, str) and _ID.fullmatch(value) and _ID_KEY.search(name) else None


def _is_keyed_by_id(value: dict[Any, Any]) -> bool:
    return type(next(iter(value.values()), None)) is dict and all(
        type(each) is dict and _ID.fullmatch(str(key)) for key, each in value.items()
    )


def _parsed(text: str) -> Any:
    if text.lstrip()[:1] not in ("{", "["):
        return None
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(text)
    if len(text) < _MAX_LITERAL and "\\" not in text:  # a stray escape would make the parser warn
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text.strip())
    return None
