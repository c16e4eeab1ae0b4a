"""YAML 1.2 as JSON data. Values are built here from the parser's events, so no tag can construct an object."""

import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from .._util.values import MAX_DEPTH
from .located import LineError, LocatedDict, WrittenNumber

MAX_REPEATED: Final = 1_000_000  # values that aliases may add to a file
_VALUE_LENGTH: Final = 100  # a longer text counts as several values

_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
# Narrower than YAML's own numbers: 00123, 0x1F and +15550100 are far more often ids.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,300})")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ID_AS_COMMENT = re.compile(r":?[ \t]+(#[A-Za-z-]*[0-9][\w-]*)")
_NO_BREAK_SPACE = re.compile(r"^ *-?\xa0|:\xa0", re.MULTILINE)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")


class _Built(NamedTuple):
    value: Any
    size: int = 1  # values held, with aliases written out
    height: int = 0


def parse_yaml(text: str) -> Any:
    try:
        return _Builder(text).document()
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise LineError(line, f"not valid YAML: it holds the control character U+{error.character:04X}") from None
    except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML version, an impossible escape
        raise LineError(1, f"not valid YAML: {error}") from None


def _explained(error: Any, text: str) -> LineError:
    mark, problem = error.problem_mark or error.context_mark, error.problem
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    if text[mark.index : mark.index + 1] == "\t":
        problem = "it has a tab where only spaces may stand"
    elif lookalike := _NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, lookalike.start()) + 1
        problem += f"; line {line} has a no-break space where YAML needs a plain one"
    elif "mapping values are not allowed" in problem:
        problem += "; check the indentation, and put text that holds ': ' in quotes"
    return LineError(mark.line + 1, f"not valid YAML: {problem}")


class _ShallowScanner(Scanner):
    """Refuses deep nesting early. The scanner reads ahead of the builder, in time quadratic in the open brackets."""

    def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise LineError(self.reader.line + 1, f"nested more than {MAX_DEPTH} levels deep")
        super().fetch_flow_collection_start(*arguments, **options)


class _Builder:
    def __init__(self, text: str) -> None:
        self._text = text
        yaml = YAML(typ="safe", pure=True)
        yaml.Scanner = _ShallowScanner
        self._events: Iterator[Any] = yaml.parse(text)
        self._anchors: dict[str, _Built] = {}
        self._repeated = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                value = self._build(next(self._events), 0).value
                if found is not None and value is not None:
                    raise LineError(_line(event), "a second YAML document starts here; put all tasks in one list")
                found = value if found is None else found
        return found

    def _build(self, event: Any, depth: int) -> _Built:
        if isinstance(event, events.AliasEvent):
            built = self._alias(event)
        elif event.tag is not None and not (isinstance(event, events.ScalarEvent) and event.tag in _TEXT_TAGS):
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise LineError(_line(event), f"the YAML tag {tag} is not allowed; put text that starts with ! in quotes")
        elif isinstance(event, events.ScalarEvent):
            built = _Built(self._scalar(event), 1 + len(event.value) // _VALUE_LENGTH)
        elif depth >= MAX_DEPTH:
            built = _Built(None, height=1)  # refused below, unread
        elif isinstance(event, events.SequenceStartEvent):
            items = [self._build(each, depth + 1) for each in self._until(events.SequenceEndEvent)]
            built = _holding([item.value for item in items], items)
        else:
            built = self._mapping(event, depth)
        if depth + built.height > MAX_DEPTH:
            raise LineError(_line(event), f"nested more than {MAX_DEPTH} levels deep")
        if event.anchor is not None:
            self._anchors[event.anchor] = built
        return built

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _alias(self, event: Any) -> _Built:
        if event.anchor not in self._anchors:
            problem = f"no finished anchor &{event.anchor} comes before this alias"
            raise LineError(_line(event), f"{problem}; put text that starts with * in quotes")
        built = self._anchors[event.anchor]
        self._repeated += built.size
        if self._repeated > MAX_REPEATED:
            limit = f"{MAX_REPEATED:,} values, or {MAX_REPEATED * _VALUE_LENGTH:,} characters"
            raise LineError(_line(event), f"aliases repeat more than {limit}")
        return built

    def _scalar(self, event: Any) -> Any:
        text = event.value
        if event.style or event.tag:
            return text
        # "Refund order #123" and "order_id: #W123" would silently lose their order.
        if text and (lost := _ID_AS_COMMENT.match(self._text, event.end_mark.index)):
            problem = f"YAML reads {lost[1]} as a comment"
            raise LineError(event.end_mark.line + 1, f"{problem}; put the text in quotes, or a space after the #")
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            return int(text)
        return WrittenNumber(text) if _DECIMAL.fullmatch(text) else text

    def _mapping(self, start: Any, depth: int) -> _Built:
        record, items = LocatedDict(_line(start)), []
        merged: list[Any] = []
        for key in self._until(events.MappingEndEvent):
            if not isinstance(key, events.ScalarEvent):
                raise LineError(_line(key), "a key must be text; put text that starts with { or [ in quotes")
            items.append(_Built(None, self._build(key, depth + 1).size - 1))  # only a long key adds to the size
            items.append(item := self._build(next(self._events), depth + 1))
            if key.value == "<<" and not key.style:
                merged += item.value if isinstance(item.value, list) else [item.value]
                if not all(isinstance(each, LocatedDict) for each in merged):
                    raise LineError(_line(key), "<< merges a mapping, or a list of them")
            else:
                record.add(key.value, item.value, _line(key))
        for other in merged:
            for name, value in other.items():
                if name not in record:
                    record.add(name, value, other.line_of(name))
        return _holding(record, items)


def _holding(value: Any, items: list[_Built]) -> _Built:
    return _Built(value, 1 + sum(item.size for item in items), 1 + max((item.height for item in items), default=0))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
