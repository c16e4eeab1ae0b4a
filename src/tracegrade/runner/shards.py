"""Which attempts of a run belong to one shard of it.

A shard's file holds the whole run's tasks, trials and configuration, and only its own attempts. The shard is stored in
`RunInfo.shard`, and never in `config`, which must be the same in all shards.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import InputError
from ..store.schema import RunInfo

MAX_SHARDS = 10_000


class Shard(NamedTuple):
    """One of N parts of a run. Attempts are assigned round-robin, by task id and then by trial.

    So sizes differ by one at most, a slow task is spread over the shards, and the order of the tasks does not matter.
    Stored shards rely on this rule: it cannot change within a format version.
    """

    number: int  # from 1
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    @property
    def stored(self) -> tuple[int, int]:
        return self.number, self.of

    def size(self, tasks: int, trials: int) -> int:
        return len(range(self.number - 1, tasks * trials, self.of))

    def slots(self, tasks: Iterable[str], trials: int) -> Iterator[tuple[str, int]]:
        """This shard's tasks and trials, trial by trial, and within one in the order of `tasks`."""
        firsts = _first_positions(tasks, trials)
        for trial in range(trials):
            yield from ((task, trial) for task, first in firsts.items() if (first + trial) % self.of == self.number - 1)


def _first_positions(tasks: Iterable[str], trials: int) -> dict[str, int]:
    places = dict.fromkeys(tasks, 0)
    places.update((task, rank * trials) for rank, task in enumerate(sorted(places)))
    return places


def shard_numbers(slots: Iterable[tuple[str, int]], tasks: Iterable[str], trials: int, of: int) -> set[int]:
    """The shards that these attempts belong to."""
    firsts = _first_positions(tasks, trials)
    return {(firsts[task] + trial) % of + 1 for task, trial in slots}


def parse_shard(given: str | tuple[int, int] | None) -> Shard | None:
    """From "2/4" or (2, 4)."""
    if given is None:
        return None
    text = "/".join(map(repr, given)) if isinstance(given, tuple) else str(given)
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found:
        raise InputError(f"--shard is written I/N, as in 2/4, not {text[:40]!r}")
    shard = Shard(int(found[1]), int(found[2]))
    if not 1 <= shard.of <= MAX_SHARDS:
        raise InputError(f"--shard {shard}: a run has 1 to {MAX_SHARDS:,} shards")
    if not 1 <= shard.number <= shard.of:
        raise InputError(f"--shard {shard}: shards are numbered from 1, so I is 1 to {shard.of}")
    return shard


def shard_differences(old: tuple[int, int] | None, new: tuple[int, int] | None) -> list[str]:
    """Why a run stored as one shard cannot be resumed as the other, if they differ."""
    was, now = (f"--shard {Shard(*each)}" if each else "no --shard" for each in (old, new))
    return [] if was == now else [f"it was run with {was}, and now has {now}"]


def part_of_run(info: RunInfo) -> Shard | None:
    """The shard that a file holds, unless that is the whole run."""
    return Shard(*info.shard) if info.shard and info.shard[1] > 1 else None
