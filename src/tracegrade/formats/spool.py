"""Traces that wait on disk during an import, and what is kept in memory to tell them apart."""

import hashlib
import pickle
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from ..trace import Event, Message, Step, Trace
from .discovery import FileOrigin


@dataclass(slots=True, eq=False)
class SpooledTrace:
    """What is kept in memory of a trace that is in the spool."""

    offset: int
    name: str  # the file's id for it, or the one made up for it
    task: str
    trial: int
    reward: float | None
    is_scored: bool
    is_continued: bool = False  # a later record holds more of the same conversation
    needs_suite: bool = False
    first_call: bytes | None = None  # of a logged request: the mark of its first call with an id
    # For `--append`:
    origin: FileOrigin | None = None
    own_id: str = ""  # the record's, if its file gives one
    conversation: str = ""  # an id that holds for all of the conversation
    is_task: bool = False  # that id names a task, which may have further trials
    is_request: bool = False
    time: float | None = None  # of its latest record
    is_session: bool = False  # a coding agent's, whose id no other conversation has
    period: tuple[float, float] | None = None  # of its spans


class Spool:
    """A temporary file of pickled values, each found again by its offset."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, value: Any) -> int:
        """Append a value and return its offset."""
        offset = self._file.seek(0, 2)
        self._file.write(pickle.dumps(value))
        return offset

    def get(self, offset: int) -> Any:
        """Read the value at an offset."""
        self._file.seek(offset)
        return pickle.load(self._file)


def dialogue_of(trace: Trace) -> list[Event]:
    """System messages may change between the requests of one conversation, as when they tell the time."""
    return [event for event in trace.events if not (isinstance(event, Message) and event.role == "system")]


def marks_of(trace: Trace) -> list[bytes]:
    """A digest of the conversation up to each event, without the replies that a response cannot yet hold."""
    marks, running = [], hashlib.sha256()
    for event in dialogue_of(trace):
        calls = [(call.tool, call.id, call.arguments) for call in event.calls]
        running.update(msgspec.json.encode([isinstance(event, Step), event.text.strip(), calls], order="sorted"))
        marks.append(running.digest())
    return marks
