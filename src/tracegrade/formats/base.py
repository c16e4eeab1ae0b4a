"""What every trace format provides."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._util import documents
from .._util.documents import decode_json, lines_of, read_bytes, read_json
from .._util.values import shorten
from ..errors import InputError
from ..trace import Ending, ToolInfo, Trace

_CONTEXT_OVERFLOW = re.compile(r"ContextWindowExceeded|context_length_exceeded|maximum context length")


@dataclass
class Imported:
    """The contents of one file."""

    format: str
    suite: str  # what was run, such as "tau2-retail"
    agent: str | None
    traces: list[Trace]
    tools: dict[str, ToolInfo] = field(default_factory=dict)
    trials: int = 1  # as planned, which may be more than the file holds
    unattempted: list[str] = field(default_factory=list)  # tasks that were planned and never started
    user: str | None = None  # the model that simulated the user
    notes: list[str] = field(default_factory=list)  # what the reader should know about the file
    may_continue: bool = False  # a conversation so far, as in a log of requests: a later record may hold more of it
    needs_suite: bool = False  # the file holds replies alone, which only the published `suite` can score
    ends: dict[str, float] = field(default_factory=dict)  # by task, in Unix time, if another file may hold what follows


@dataclass(frozen=True)
class Source:
    """Where a document came from. It is a reader's only way to other files."""

    name: str
    path: Path | None = None  # None for standard input and for a member of an archive
    used: set[Path] = field(default_factory=set)  # files read through `sibling`, resolved
    scratch: Path | None = None  # a folder on disk for temporary files

    def sibling(self, relative: str) -> tuple[Any, "Source"]:
        """A JSON file that this one refers to. Links and `..` may not lead out of this one's folder."""
        path = self.locate(relative)
        document = read_json(path)
        self.used.add(path)
        return document, Source(path.name, path, self.used)

    def sibling_lines(self, relative: str, notes: list[str]) -> list[Any]:
        """The records of a JSON Lines file that belongs to this one. Lines that cannot be read are named in `notes`."""
        path = self.locate(relative)
        self.used.add(path)
        records, bad = [], []
        for number, line in lines_of([read_bytes(path)], documents.MAX_LINE_BYTES):
            try:
                records.append(decode_json(line or b"", relative, number))
            except InputError:
                bad.append(number)
        if bad:
            notes.append(
                f"Lines of {relative} that are cut or damaged ({len(bad):,}, from line {bad[0]}) are left out."
            )
        return records

    def matching(self, folder: str, pattern: str) -> list[str]:
        """The other files that match a glob pattern in a folder beside this file, by the names that `sibling` takes."""
        if self.path is None or not folder:
            return []
        top = (self.path if self.path.is_dir() else self.path.parent).resolve()
        try:
            below = (top / folder).resolve()
            found = sorted(below.glob(pattern)) if below.is_relative_to(top) else []
            files = [path for path in found if path.is_file() and not path.is_symlink() and path != self.path]
        except (OSError, ValueError, RuntimeError):  # the folder's name comes from the file
            return []
        return [path.relative_to(top).as_posix() for path in files]

    def locate(self, relative: str) -> Path:
        """Resolve the path of a file that this one refers to. Raises InputError unless it is a file in this folder."""
        if self.path is None:
            raise InputError(f"it refers to {relative}, which can be followed only from a file in a folder")
        folder = (self.path if self.path.is_dir() else self.path.parent).resolve()
        try:
            path = (folder / relative).resolve()
            is_file = path.is_relative_to(folder) and path.is_file()
        except (OSError, ValueError, RuntimeError):
            raise InputError(f"it refers to {relative!r}, which is not a usable path") from None
        if "://" in relative or not path.is_relative_to(folder):
            raise InputError(f"it refers to {relative}, which is outside its folder and is not read")
        if not is_file:
            raise InputError(f"it refers to {relative}, but there is no such file")
        return path


@dataclass(frozen=True)
class Format:
    """A trace format: how to recognise a parsed document or a folder, and how to read it."""

    looks_like: str  # for the message about a file that fits no format
    recognises: Callable[[Any], bool]  # cheap, and never raises
    read: Callable[[Any, Source], Imported]
    per_line: bool = False  # in JSON Lines, each line is a document; otherwise the list of all lines is one
    claims_folder: Callable[[Path], bool] | None = None
    read_folder: Callable[[Source], Imported] | None = None
    is_live: bool = False  # its writer may still be appending, so a cut last line is left out with a note
    read_lines: Callable[[Iterator[Any], Source], Iterator[Imported]] | None = None  # JSON Lines, in bounded memory
    split: Callable[[Any], list[Any]] | None = None  # into documents, where several logs were appended to one file


def short_reward(reward: float) -> str:
    """The failure message for a reward below 1."""
    return f"the recorded reward is {reward:g}, not 1"


def crash_ending(error: str) -> tuple[Ending, str]:
    """The ending for another harness's exception: a context overflow fails the attempt, and anything else errors it."""
    if _CONTEXT_OVERFLOW.search(error):
        return "context_overflow", f"the conversation outgrew the model's context: {shorten(error, 300)}"
    return "infrastructure_error", f"the benchmark's harness failed: {shorten(error, 300) or 'no cause was recorded'}"
