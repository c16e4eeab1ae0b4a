"""The messages between a worker and the writer, which is the process that writes the run file.

Each is a line of JSON. The writer sends orders and the worker reports; a ticket ties a report to its order.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..._util.json_text import encode
from ..._util.secrets import scrub_json
from ...agents.sources import SETTINGS
from ...store.differences import config_differences, task_differences
from ...store.schema import TaskRecord
from ...trace import Grade, Judgement, Trace, Usage
from ..state import Reviews, Slot


class Setup(Struct):
    """The first line that a worker reads."""

    version: str
    config: bytes  # a pickled WorkerConfig
    workers: int  # among how many the rate caps are shared
    expects_calls: bool | None
    log_level: int


class Fingerprint(Struct):
    """What must be the same in the writer and in each worker."""

    config: dict[str, Any]
    tasks: list[TaskRecord]
    files: dict[str, str]  # digests of the suite's and the agent's files


class Position(Struct, tag=True):
    """Comes before a worker's first work, and says how many workers were put to work before it."""

    number: int


class Probe(Struct, tag=True):
    """Run the full preflight."""

    ticket: int


class RunAttempt(Struct, tag=True):
    """Run an attempt."""

    ticket: int
    slot: Slot


class GradeAttempt(Struct, tag=True, omit_defaults=True):
    """Grade an attempt. It comes with its trace only if another worker ran it."""

    ticket: int
    slot: Slot
    earlier: Reviews
    trace: Trace | None = None


class PreflightPassed(Struct, tag=True):
    """The preflight has passed. A worker says so, and the writer tells the others."""


class Finish(Struct, tag=True):
    """Send a last `Heartbeat`, and exit."""


class Ready(Struct, tag=True):
    """The worker has loaded the run."""

    identity: Fingerprint
    longest_attempt: float | None  # the largest limit of seconds among the tasks


class Spent(Struct, tag=True):
    """An attempt has made a paid request."""

    ticket: int
    usage: Usage
    so_far: Usage  # the agent's and the simulated user's together


class NewJudgement(Struct, tag=True):
    """The judge has given a verdict."""

    ticket: int
    judgement: Judgement


class Done(Struct, tag=True, omit_defaults=True):
    """An order is carried out."""

    ticket: int
    trace: Trace | None = None
    grade: Grade | None = None
    pause: str | None = None  # the judge's


class Raised(Struct, tag=True):
    """An order, or the worker's start, has failed."""

    ticket: int | None  # None while the worker is starting
    kind: Literal["input", "pause", "crash"]
    text: str


class Heartbeat(Struct, tag=True):
    """Sent every few seconds, which also shows that the worker is not frozen."""

    notes: list[str]
    longest_stall: float


class Logged(Struct, tag=True):
    """A log message, which the writer passes to its own handlers."""

    level: int
    text: str


Order = Position | Probe | RunAttempt | GradeAttempt | PreflightPassed | Finish
Report = Ready | PreflightPassed | Spent | NewJudgement | Done | Raised | Heartbeat | Logged


def identity_of(config: Mapping[str, Any], records: Iterable[TaskRecord], files: Mapping[str, str]) -> Fingerprint:
    """A process's identity, without secrets."""
    tasks = [TaskRecord(record.id, record.digest, record.parts, masked=record.masked) for record in records]
    agent = dict(config["agent"])
    # An object's values may be made anew in each process. Its source is still compared.
    agent["sources"] = [each for each in agent.get("sources", ()) if each[0] != SETTINGS]
    identity = encode(Fingerprint({**config, "agent": agent}, tasks, dict(files)))
    return msgspec.json.decode(scrub_json(identity.decode()), type=Fingerprint)


def identity_differences(writers: Fingerprint, workers: Fingerprint) -> list[str]:
    """Why the worker would not run and grade as the writer would."""
    return [
        *config_differences(writers.config, workers.config),
        *task_differences(writers.tasks, workers.tasks),
        *(f"the {role}'s file changed" for role, digest in writers.files.items() if workers.files.get(role) != digest),
    ]
