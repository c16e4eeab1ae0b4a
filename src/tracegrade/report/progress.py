"""A run's progress: a live bar on a terminal, and plain lines anywhere else."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from .._util.values import shorten
from ..runner.state import Progress
from .formatting import duration, money
from .terminal import say

_SECONDS_BETWEEN_LINES = 10
_ERRORS_SHOWN = 3


class ProgressDisplay:
    """A run's progress callback. Use it as a context manager, which removes the bar at the end."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._bar: Bar | None = None
        self._started = self._last_line = time.monotonic()
        self._errors: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, progress: Progress) -> None:
        now, last = time.monotonic(), progress.last
        if last is None:
            self._started = now
            if progress.resumed:
                say(self._console, f"Resuming: {progress.resumed} of {progress.planned} attempts are finished.")
        elif last.status == "errored" and last.reason not in self._errors and len(self._errors) < _ERRORS_SHOWN:
            self._errors.add(last.reason or "")
            say(self._console, f"{last.task}, trial {last.trial} errored: {shorten(last.reason or '', 200)}", "yellow")
        if self._console.is_terminal:
            self._draw(progress, now)
        elif last and (progress.done == progress.planned or now - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = now
            say(self._console, self._line(progress, now))

    def _draw(self, progress: Progress, now: float) -> None:
        if self._bar is None:
            columns = (BarColumn(16), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
            self._bar = Bar(*columns, console=self._console, transient=True, refresh_per_second=5)
            self._task = self._bar.add_task("", total=progress.planned)
            self._bar.start()
        self._bar.update(self._task, completed=progress.done, description=self._line(progress, now))

    def _line(self, progress: Progress, now: float) -> str:
        statuses, fresh, left = progress.statuses, progress.done - progress.resumed, progress.planned - progress.done
        parts = [f"{statuses['passed']} passed", f"{statuses['errored']} errored", f"spend {money(progress.cost)}"]
        if statuses["unscored"]:
            parts.insert(1, f"{statuses['unscored']} unscored")
        if fresh and left:
            parts.append(f"{duration((now - self._started) / fresh * left)} left")
        return f"{progress.done}/{progress.planned}: {', '.join(parts)}"
