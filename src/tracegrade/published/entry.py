"""`SuiteCard`: what is known of a named suite before any data is read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..suite.suite import Suite
from .downloads import Download


@dataclass(frozen=True, kw_only=True)
class SuiteCard:
    """A suite that `run NAME` can load, and what `suites` prints about it.

    Args:
        loader: a function from the `--data` path to the `Suite`, or "module:function" to import it on use.
        title: its authors' name for it, with the version.
        source: where it is published.
        tasks: how many there are, in words: "50", or "any number".
        verification: what decides the outcome.
        data: what `--data` names, to follow "--data is".
        needs: what it needs besides the data and a model.
        weaknesses: a sentence each.
        idle_floor: how many tasks an agent that does nothing passes, and of how many.
        download: where the data comes from without `--data`.
        finds_data: `--data` is optional, and without it the loader gets None.
    """

    name: str
    loader: str | Callable[[Path | None], Suite]
    title: str
    source: str = "not stated"
    measures: str = "not stated"
    tasks: str = "not stated"
    verification: str = "not stated"
    data: str = "not stated"
    needs: tuple[str, ...] = ()
    weaknesses: tuple[str, ...] = ()
    idle_floor: tuple[int, int] | None = None
    download: Download | None = None
    finds_data: bool = False
