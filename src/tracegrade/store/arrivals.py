"""The optional tables of an imported run that say when each attempt happened, and which import added it."""

import contextlib
import datetime
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import InputError
from ..trace import Tally
from .disk import Statement
from .run import Run, decode, rows

CREATE_ARRIVALS: Statement = (
    "CREATE TABLE IF NOT EXISTS arrivals (task TEXT NOT NULL, trial INTEGER NOT NULL, batch INTEGER NOT NULL, "
    "time REAL NOT NULL, is_timed INTEGER NOT NULL, identity BLOB NOT NULL, PRIMARY KEY (task, trial))",
    (),
)

Slot = tuple[str, int]


class Arrival(NamedTuple):
    """An attempt's day, and the number of the import that added it or last made it longer."""

    day: str
    batch: int
    is_timed: bool  # False if its file gives no time, so that the day is the import's


def has_arrivals(run: Run, table: str = "arrivals") -> bool:
    return bool(list(rows(run, "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", table)))


def keep_earlier(slots: Iterable[Slot]) -> list[Statement]:
    """Before attempts are replaced by longer ones, record their arrival and their counts so far."""
    columns = "task, trial, batch, time, is_timed, tally"
    copy = (
        f"INSERT INTO earlier_arrivals SELECT {columns} FROM arrivals JOIN grades USING (task, trial) "
        "WHERE task = ? AND trial = ?"
    )
    return [(f"CREATE TABLE IF NOT EXISTS earlier_arrivals ({columns})", ()), *((copy, slot) for slot in slots)]


def store_arrival(slot: Slot, batch: int, time: float, is_timed: bool, identity: bytes) -> Statement:
    return "INSERT OR REPLACE INTO arrivals VALUES (?, ?, ?, ?, ?, ?)", (*slot, batch, time, is_timed, identity)


def read_arrivals(run: Run) -> dict[Slot, Arrival]:
    """By task and trial. Empty for a run that was not imported, or that an earlier release imported."""
    if not has_arrivals(run):
        return {}
    zone = time_zone(read_timezone(run))
    shared: dict[Arrival, Arrival] = {}  # there are few distinct ones
    found = {}
    for task, trial, *stored in rows(run, "SELECT task, trial, batch, time, is_timed FROM arrivals"):
        arrival = _arrival(run, zone, task, *stored)
        found[task, trial] = shared.setdefault(arrival, arrival)
    return found


def read_earlier(run: Run) -> dict[Slot, list[tuple[Arrival, Tally]]]:
    """For each attempt that has grown, its earlier arrivals and its counts up to each, oldest first."""
    if not has_arrivals(run, "earlier_arrivals"):
        return {}
    zone = time_zone(read_timezone(run))
    found: dict[Slot, list[tuple[Arrival, Tally]]] = {}
    query = "SELECT task, trial, tally, batch, time, is_timed FROM earlier_arrivals ORDER BY batch"
    for task, trial, tally, *stored in rows(run, query):
        found.setdefault((task, trial), []).append((_arrival(run, zone, task, *stored), decode(run, tally, Tally)))
    return found


def _arrival(run: Run, zone: datetime.tzinfo, task: str, batch: int, time: float, is_timed: int) -> Arrival:
    try:
        return Arrival(datetime.datetime.fromtimestamp(time, zone).date().isoformat(), int(batch), bool(is_timed))
    except (TypeError, ValueError, OverflowError, OSError):
        raise InputError(f"{run.path}: the run file is damaged: task {task!r} has no valid time") from None


def read_identities(run: Run) -> Iterator[tuple[str, int, bytes]]:
    return rows(run, "SELECT task, trial, identity FROM arrivals ORDER BY rowid")


def last_batch(run: Run) -> int:
    return int(next(rows(run, "SELECT coalesce(max(batch), 0) FROM arrivals"))[0])


def store_timezone(name: str) -> Statement:
    return "INSERT OR REPLACE INTO meta VALUES ('timezone', json_quote(?))", (name,)


def read_timezone(run: Run) -> str:
    """The zone in which the run's days begin."""
    stored = list(rows(run, "SELECT value FROM meta WHERE key = 'timezone'"))
    return decode(run, stored[0][0], str) if stored else "UTC"


def time_zone(name: str) -> datetime.tzinfo:
    """The zone of an IANA name."""
    if name == "UTC":
        return datetime.UTC
    import zoneinfo

    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name)
    raise InputError(
        f"the time zone {name!r} is unknown: use a name such as Europe/Berlin (on Windows, install tzdata)"
    )


def parse_day(day: str | datetime.date) -> datetime.date:
    try:
        return datetime.date.fromisoformat(str(day))
    except ValueError:
        raise InputError(f"a day is written as in 2026-03-31, not {str(day)!r}") from None
