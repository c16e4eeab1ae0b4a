"""What the writer and a worker say to each other, as a line of JSON each. A ticket ties an answer to its order."""

from typing import Any, Literal

from msgspec import Struct

from ...store.schema import TaskRecord
from ...trace import Grade, Judgement, Trace, Usage
from ..executor import Reviews, Slot


class Setup(Struct):
    """The first line that a worker reads."""

    version: str
    recipe: bytes  # how to make the context
    workers: int  # among how many the rate caps are shared
    expects_calls: bool | None


class Identity(Struct):
    """What must be the same in the writer and in each worker."""

    config: dict[str, Any]
    tasks: list[TaskRecord]
    files: dict[str, str]  # digests of the suite's and the agent's files


class Turn(Struct, tag=True):
    """Comes before a worker's first work, and says how many workers were put to work before it."""

    place: int


class Probe(Struct, tag=True):
    ticket: int


class Play(Struct, tag=True):
    ticket: int
    slot: Slot


class Mark(Struct, tag=True, omit_defaults=True):
    """Grade an attempt. It comes with its trace only if another worker played it."""

    ticket: int
    slot: Slot
    earlier: Reviews
    trace: Trace | None = None


class Proven(Struct, tag=True):
    """The preflight has passed. A worker says so, and the writer tells the others."""


class Finish(Struct, tag=True):
    """Say the last notes, and end."""


class Ready(Struct, tag=True):
    identity: Identity
    longest_attempt: float | None  # the largest limit of seconds among the tasks


class Spent(Struct, tag=True):
    ticket: int
    usage: Usage
    so_far: Usage  # the agent's and the simulated user's together


class Judged(Struct, tag=True):
    ticket: int
    judgement: Judgement


class Done(Struct, tag=True, omit_defaults=True):
    ticket: int
    trace: Trace | None = None
    grade: Grade | None = None
    pause: str | None = None  # the judge's


class Raised(Struct, tag=True):
    ticket: int | None  # None while the worker is starting
    kind: Literal["input", "pause", "crash"]
    text: str


class Status(Struct, tag=True):
    notes: list[str]
    longest_stall: float


Order = Turn | Probe | Play | Mark | Proven | Finish
Report = Ready | Proven | Spent | Judged | Done | Raised | Status
