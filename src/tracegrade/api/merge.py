"""`tracegrade merge`: join the shards of a run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from ..errors import InputError
from ..runner.preflight import NO_CALLS
from ..runner.shards import shard_numbers
from ..store.differences import config_differences, join_differences, task_differences
from ..store.ownership import Ownership, record_as_own
from ..store.run import Run, StrPath, decode, read_calibration, read_tasks, rows, snapshot
from ..store.schema import STOPPED, RunInfo, TaskRecord
from ..store.writer import RunWriter, Statement, refuse_existing
from ..trace import Grade, Judgement, Label, Tally, Trace, Usage

Slot = tuple[str, int]

# Each table of attempts, and what the JSON in its columns after the task and the trial must be.
_COPIED: dict[str, tuple[type | None, ...]] = {
    "traces": (Trace,),
    "grades": (None, Tally, Grade),
    "in_flight": (Usage,),
    "abandoned": (Usage, None),
    "judgements": (Judgement,),
    "labels": (None, Label),
}
_MOST_NAMED = 20


def merge(*runs: Run | StrPath, out: StrPath) -> Run:
    """Join the shards of one run in a new file, which reports as if the run had not been split.

    Runs that overlap, or differ in configuration or tasks, are refused. If shards are missing or unfinished, a note in
    the merged run names them, and `evaluate(..., out=out, resume=True)` finishes it.
    """
    if not runs:
        raise InputError("merge needs the run file of at least one shard")
    path = Path(out)
    refuse_existing(path)
    # A pattern such as shards/* also finds the files that a killed run leaves beside its own.
    companions = {Path(f"{os.fspath(run)}{ending}") for run in runs for ending in ("-wal", "-shm", "-journal", ".lock")}
    parts = sorted(
        (_Part(run) for run in runs if Path(run) not in companions), key=lambda part: part.info.shard or (0, 0)
    )
    tasks = read_tasks(parts[0].run)
    for part in parts[1:]:
        _refuse_differences(parts[0], tasks, part)
    _refuse_mixed(parts)
    _refuse_overlaps(parts, {task.id for task in tasks})
    new_folders = [folder for folder in path.parents if not folder.exists()]
    try:
        with RunWriter(path) as writer:
            writer.create(_statements(parts, [task.id for task in tasks], writer))
    except BaseException:
        for folder in new_folders:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        raise
    if all(part.owner.is_own for part in parts):
        record_as_own(Run(path))
    return Run(path)


class _Part:
    """One of the runs to merge."""

    def __init__(self, given: Run | StrPath) -> None:
        self.run = Run(given)
        self.owner = Ownership(self.run)
        self.path, self.info = self.run.path, self.owner.info
        if self.info.imported or "fork" in self.info.config:
            kind = "a fork of one attempt" if "fork" in self.info.config else "an imported run"
            raise InputError(f"{self.path} is {kind}, not a shard, so it cannot be merged")


def _refuse_differences(first: _Part, tasks: Sequence[TaskRecord], other: _Part) -> None:
    others = read_tasks(other.run)
    tags = {task.id: set(task.tags) for task in tasks}
    differences = [
        *config_differences(
            first.info.config | {"gpus": first.info.gpus}, other.info.config | {"gpus": other.info.gpus}
        ),
        *task_differences(tasks, others),
        *(
            f"task {task.id!r} changed its tags"
            for task in others
            if set(task.tags) != tags.get(task.id, set(task.tags))
        ),
    ]
    if differences:
        raise InputError(
            f"{first.path} and {other.path} are not shards of one run. From the first to the second: "
            f"{join_differences(differences)}"
        )


def _refuse_mixed(parts: Sequence[_Part]) -> None:
    shards = [(part.path, *part.info.shard) for part in parts if part.info.shard]
    for (first, number, of), (second, other, other_of) in pairwise(shards):
        if of != other_of:
            raise InputError(
                f"{first} is shard {number}/{of} and {second} is shard {other}/{other_of}: all must have the same N"
            )
        if number == other:
            raise InputError(f"{first} and {second} overlap: both are shard {number}/{of}. Give only one of them.")
    calibrations = [(part.path, found) for part in parts if (found := read_calibration(part.run))]
    for path, calibration in calibrations[1:]:
        if calibration != calibrations[0][1]:
            raise InputError(f"{calibrations[0][0]} and {path} hold different calibrations of the judge")


def _refuse_overlaps(parts: Sequence[_Part], tasks: set[str]) -> None:
    """Spend on an unfinished attempt counts too: a shard and an earlier merge of it would bring it in twice."""
    holders: dict[Slot, _Part] = {}
    for part in parts:
        slots = list(rows(part.run, " UNION ".join(f"SELECT task, trial FROM {table}" for table in _COPIED)))
        for task, trial in slots:
            if task not in tasks or trial not in range(part.info.trials):
                raise InputError(f"{part.path}: the run file is damaged: it plans no trial {trial} of task {task!r}")
        if shared := [slot for slot in slots if slot in holders]:
            (task, trial), holder = shared[0], holders[shared[0]]
            more = sum(holders[slot] is holder for slot in shared) - 1
            raise InputError(
                f"{holder.path} and {part.path} overlap: both hold task {task!r}, trial {trial}"
                + f", and {more:,} more" * bool(more)
            )
        holders.update(dict.fromkeys(slots, part))


def _statements(parts: Sequence[_Part], tasks: Sequence[str], writer: RunWriter) -> Iterator[Statement]:
    """Rows are copied as they are stored, one at a time."""
    first, graded = parts[0], {task: set[int]() for task in tasks}
    has_calls = False
    for row in rows(first.run, "SELECT * FROM tasks"):
        yield "INSERT INTO tasks VALUES (?, ?, ?, ?)", row
    for part in parts:
        with snapshot(part.run) as file:
            for row in file.execute("SELECT * FROM meta WHERE key != 'run'"):
                yield "INSERT OR IGNORE INTO meta VALUES (?, ?)", row
            for table, kinds in _COPIED.items():
                insert = f"INSERT INTO {table} VALUES (?, ?{', ?' * len(kinds)})"
                for row in file.execute(f"SELECT * FROM {table} ORDER BY rowid"):
                    records: list[object] = [
                        decode(part.run, text, kind) for text, kind in zip(row[2:], kinds, strict=True) if kind
                    ]
                    if isinstance(records[0], Tally):
                        graded[row[0]].add(row[1])
                        has_calls = has_calls or records[0].calls > 0
                    yield insert, row
    trials = range(first.info.trials)
    missing = [(task, trial) for task, done in graded.items() for trial in trials if trial not in done]
    notes = _notes(parts, _what_is_missing(parts, tasks, missing), has_calls=has_calls)
    yield from writer.info(_merged_info(parts, writer.path, notes))


def _what_is_missing(parts: Sequence[_Part], tasks: Sequence[str], missing: Sequence[Slot]) -> str | None:
    if not missing:
        return None
    given = dict(part.info.shard for part in parts if part.info.shard)
    causes = ["the merged runs were unfinished"]
    if given:
        of = max(given.values())
        lacking = shard_numbers(missing, tasks, parts[0].info.trials, of)
        causes = [
            _shards(numbers, of, state)
            for numbers, state in ((lacking - given.keys(), "missing"), (lacking & given.keys(), "unfinished"))
            if numbers
        ]
    lack = f"{len(missing):,} attempt{'s' * (len(missing) > 1)}"
    advice = "Merge again with every shard finished, or finish this run with --resume and no --shard."
    return f"{STOPPED}{' and '.join(causes)}, so the run lacks {lack}. {advice}"


def _shards(numbers: set[int], of: int, state: str) -> str:
    named = ", ".join(f"{number}/{of}" for number in sorted(numbers)[:_MOST_NAMED])
    more = f" and {len(numbers) - _MOST_NAMED:,} more" * (len(numbers) > _MOST_NAMED)
    return f"shard {named} is {state}" if len(numbers) == 1 else f"shards {named}{more} are {state}"


def _notes(parts: Sequence[_Part], gap: str | None, *, has_calls: bool) -> list[str]:
    """The shards' notes, without those that are not true of the merged run."""
    notes = []
    for part in parts:
        for note in part.info.notes:
            if not note.startswith(STOPPED):
                notes += [] if has_calls and note == NO_CALLS else [note]
            elif gap and part.info.shard:
                notes.append(f"{STOPPED}in shard {part.info.shard[0]}, {note.removeprefix(STOPPED)}")
    versions = sorted({part.info.tracegrade_version for part in parts})
    if len(versions) > 1:
        notes.append(f"The shards were run with different releases of tracegrade: {', '.join(versions)}.")
    return list(dict.fromkeys([*notes, *filter(None, [gap])]))


def _merged_info(parts: Sequence[_Part], out: Path, notes: list[str]) -> RunInfo:
    first = parts[0].info
    return msgspec.structs.replace(
        first,
        created_at=min(part.info.created_at for part in parts),
        source=_found_from(out, [(part.owner, part.info.source) for part in parts]),
        players={
            role: _found_from(out, [(part.owner, part.info.players.get(role, {})) for part in parts])
            for role in first.players
        },
        order_seed=None,  # the attempts are no longer the start of one random order
        cut_short=False,
        shard=None,
        label=next((part.info.label for part in parts if part.info.label), None),
        dirty=any(part.info.dirty or part.info.commit != first.commit for part in parts),
        notes=notes,
    )


def _found_from(out: Path, sources: Sequence[tuple[Ownership, dict[str, str]]]) -> dict[str, str]:
    """Where the suite or the agent is, seen from the merged file. A shard may have been moved since it was written."""
    for owner, source in sources:
        with contextlib.suppress(InputError):
            if "path" in source and (found := owner.find(source, "file", "--suite")).anchor == out.resolve().anchor:
                return source | {"path": str(found), "relative": os.path.relpath(found, out.resolve().parent)}
    return sources[0][1]
