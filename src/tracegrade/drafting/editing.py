"""Changes single keys of the tasks in a YAML file, and leaves every other character as it is."""

import copy
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events

from .._util.files import read_text
from ..errors import InputError
from ..suite.loading import read_records
from ..suite.located import LineError, LocatedDict, as_text
from ..suite.schema import check_against_schema
from ..suite.specs import task_from
from ..suite.yaml_files import parse_yaml
from .task_files import dumped

Edit = Mapping[str, Any]  # new values by key; None removes the key
Texts = dict[int, str]  # of tasks, by position in the file

_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)
_COMMENTS_BELOW = re.compile(r"\A(?:\s*#.*)*")


class EditedMeanwhile(InputError):
    """The file on disk is no longer the one that was read."""


class TaskFile:
    """A task file's tasks as parsed data. Only a YAML file can be changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        self._bytes = path.read_bytes()
        self.records = read_records(path)
        self.positions = {str(as_text(record["id"])): at for at, record in enumerate(self.records)}
        if len(self.positions) < len(self.records):
            twice = next(each for at, each in enumerate(self.records) if self.positions[as_text(each["id"])] != at)
            raise InputError(f"{path}:{twice.line}: the id {as_text(twice['id'])!r} is given to two tasks")
        self._pieces: list[str] = []  # the tasks, at odd positions, and the text around them
        self._columns: list[int] = []
        self._has_anchors = False

    def require_editable(self) -> None:
        if self.path.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(
                f"{self.path}: only YAML task files are rewritten. Read this one with --json, and edit it yourself: "
                "to accept a task, remove its tag `unreviewed`"
            )
        if not (os.access(self.path, os.W_OK) and os.access(self.path.resolve().parent, os.W_OK)):
            raise InputError(f"{self.path} or its folder is read-only, so no decision could be saved")

    def is_as_read(self) -> bool:
        """Whether nothing else has changed the file."""
        try:
            return self.path.read_bytes() == self._bytes
        except OSError:
            return False

    def line_of(self, task: str) -> int:
        self._split()
        return 1 + sum(piece.count("\n") for piece in self._pieces[: 2 * self.positions[task] + 1])

    def edit(self, edits: Mapping[str, Edit]) -> Texts:
        """Change these tasks, by id, and save. Returns their former texts, for `restore`."""
        self._split()
        texts, wanted = {}, {}
        for task, edit in edits.items():
            at = self.positions[task]
            texts[at] = _edited(self._pieces[2 * at + 1], self._columns[at], self.records[at], edit)
            wanted[at] = _without_nulls({**self.records[at], **edit})
        return self._save(texts, wanted)

    def text_of(self, task: str) -> str:
        """A task as it is written, without its indentation."""
        self._split()
        at = self.positions[task]
        return re.sub(rf"\n {{0,{self._columns[at]}}}", "\n", self._pieces[2 * at + 1])

    def rewrite(self, task: str, text: str) -> Texts:
        """Replace a task's text, and save. Returns its former text, for `restore`."""
        self._split()
        try:
            record = parse_yaml(text := text.strip("\n") + "\n")
            if not (isinstance(record, LocatedDict) and str(as_text(record.get("id"))) == task):
                raise InputError(f"The text must be one task, with the id {task!r}")
            (whole := LocatedDict(1)).add("tasks", [record], 1)
            check_against_schema(whole)
            without_checks = copy.copy(record)  # whose functions only the suite can look up
            without_checks.pop("checks", None)
            task_from(without_checks, {})
        except LineError as error:
            raise InputError(f"Line {error.line}: {error}") from None
        at = self.positions[task]
        return self._save({at: _indented(text[:-1], " " * self._columns[at])}, {at: _without_nulls(record)})

    def restore(self, texts: Texts) -> None:
        self._save(texts, {})

    def _save(self, texts: Texts, wanted: Mapping[int, Any]) -> Texts:
        """The new text is parsed before it is written, so that no layout can make an edit mean something else."""
        pieces, records = list(self._pieces), list(self.records)
        for at, text in texts.items():
            pieces[2 * at + 1] = text
        try:
            if self._has_anchors:
                whole = parse_yaml("".join(pieces))
                records = whole["tasks"] if isinstance(whole, dict) else whole
            for at in () if self._has_anchors else texts:
                below = "".join(_COMMENTS_BELOW.findall(pieces[2 * at + 2]))  # which a block of text could take in
                records[at] = parse_yaml(" " * self._columns[at] + texts[at] + below + "\n")
            changed = {at for at in range(len(records)) if self._has_anchors and at not in texts}
            is_right = all(_without_nulls(records[at]) == each for at, each in wanted.items())
            is_right &= all(records[at] == self.records[at] for at in changed)
        except InputError:
            is_right = False
        if not is_right:
            task = as_text(self.records[min(texts)]["id"])
            raise InputError(
                f"{self.path}:{self.line_of(task)}: task {task!r} cannot be rewritten safely, as happens when other "
                "tasks use its anchors. Nothing was changed; edit it by hand"
            )
        self._write("".join(pieces))
        former = {at: self._pieces[2 * at + 1] for at in texts}
        self._pieces, self.records = pieces, records
        return former

    def _write(self, text: str) -> None:
        data = (text.replace("\n", "\r\n") if b"\r\n" in self._bytes else text).encode()
        target = self.path.resolve()
        try:
            with tempfile.TemporaryDirectory(prefix=".tracegrade-", dir=target.parent) as folder:
                with (unfinished := Path(folder, target.name)).open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                if not self.is_as_read():
                    raise EditedMeanwhile(f"{self.path} was changed by something else, so this decision was not saved")
                shutil.copymode(target, unfinished)
                unfinished.replace(target)
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror or error}") from None
        self._bytes = data

    def _split(self) -> None:
        if self._pieces:
            return
        text, done = self._text, 0
        found = _events(text)
        self._has_anchors = any(getattr(event, "anchor", None) for event in found)
        tasks = _children(next(each for each in _nodes(found) if len(each) > 1))
        if isinstance(next(each for each in found if isinstance(each, events.CollectionStartEvent)), _MAPPING):
            tasks = _children(next(tasks[at + 1] for at in range(0, len(tasks), 2) if tasks[at][0].value == "tasks"))
        for task in tasks:
            first = task[0] if getattr(task[0], "flow_style", True) else task[1]  # an anchor stays outside
            start, end = first.start_mark.index, _end(task, text)
            self._pieces += [text[done:start], text[start:end]]
            self._columns.append(start - text.rfind("\n", 0, start) - 1)
            done = end
        self._pieces.append(text[done:])


_MAPPING = events.MappingStartEvent


def _events(text: str) -> list[Any]:
    kinds = (events.NodeEvent, events.CollectionEndEvent)
    return [event for event in YAML(typ="safe", pure=True).parse(text) if isinstance(event, kinds)]


def _nodes(found: list[Any]) -> Iterator[list[Any]]:
    """The events of each node in turn."""
    depth = start = 0
    for at, event in enumerate(found):
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
        if not depth:
            yield found[start : at + 1]
            start = at + 1


def _children(node: list[Any]) -> list[list[Any]]:
    return list(_nodes(node[1:-1]))


def _end(node: list[Any], text: str) -> int:
    """Where a node's own text ends. A block's end mark lies beyond the comments that follow it."""
    last = next(each for each in reversed(node) if text[each.start_mark.index : each.end_mark.index].strip())
    end = last.start_mark.index + len(text[last.start_mark.index : last.end_mark.index].rstrip())
    if getattr(node[0], "flow_style", True):
        return int(end)
    return int(end + len(text[end:].partition("\n")[0]))


def _comments(text: str, found: list[Any], start: int, end: int) -> list[str]:
    rest, at = [], start
    for event in found:
        if isinstance(event, events.ScalarEvent) and start <= event.start_mark.index < end:
            rest.append(text[at : event.start_mark.index] + "_")
            at = event.end_mark.index
            rest.append("\n" * (event.style in ("|", ">")))
    return _COMMENT.findall("".join(rest) + text[at:end])


def _edited(task: str, column: int, record: LocatedDict, edit: Edit) -> str:
    """A task's text with some keys changed. The comments inside a changed key are moved above it."""
    margin = " " * column
    text = f"{margin}{task}\n"
    found = _events(text)
    if getattr(found[0], "flow_style", True):  # written as {...}, so it is written so again, on one line
        notes = "".join(f" {each}\n{margin} " for each in _comments(text, found, 0, len(text)))
        return "{" + notes + _yaml(_without_nulls({**record, **edit}), flow=True)[1:]
    pairs = _children(found)
    starts = [key[0].start_mark.index for key in pairs[::2]]
    parts, left = [], {key: value for key, value in edit.items() if value != record.get(key)}
    for key, value, start, end in zip(pairs[::2], pairs[1::2], starts, [*starts[1:], len(text)], strict=True):
        if (name := key[0].value) not in left:
            parts.append(text[start:end].rstrip(" ").removesuffix("\n"))
            continue
        comments = _comments(text, found, start, end)
        if (new := left.pop(name)) is None:
            parts += comments
        elif getattr(value[0], "flow_style", False) and len(comments) < 2 and text.count("\n", start, end) == 1:
            parts.append("  ".join([f"{name}: {_yaml(new, flow=True)}", *comments]))
        else:
            parts += [*comments, _indented(_yaml({name: new}), margin)]
    # A key that is left to remove came in through `<<`, and only a null overrides it.
    parts += [_indented(_yaml({name: new}), margin) for name, new in left.items()]
    return f"\n{margin}".join(parts).rstrip("\n")


def _indented(text: str, margin: str) -> str:
    return re.sub(r"\n(?=.)", f"\n{margin}", text)


def _without_nulls(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def _yaml(value: Any, *, flow: bool = False) -> str:
    return dumped(value, flow=flow).removesuffix("\n")
