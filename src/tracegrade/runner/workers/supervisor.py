"""Keeping a run's workers running."""

import asyncio
import contextlib
import pickle
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from importlib.metadata import version
from typing import Any

from ..._util.logs import logger
from ...errors import InputError, RunPaused
from ...store.differences import join_differences
from ...store.schema import TaskRecord
from . import messages as m
from .config import WorkerConfig
from .links import SECONDS_TO_CLEAN_UP, SECONDS_WITHOUT_WORKERS, Launcher
from .remote import Remote

_FAILED_STARTS = 10  # in a row, for each worker
_SECONDS_BETWEEN_CHECKS = 1


class Supervisor:
    """Starts a run's workers, checks that they match this process, and replaces those that die or freeze."""

    def __init__(self, config: WorkerConfig, launcher: Launcher) -> None:
        self.ready: list[Remote] = []
        self.preflight_passed = False
        self.deaths = 0
        self.notes: dict[str, None] = {}
        self.longest_stall = 0.0
        self._config, self._launcher, self._files = config, launcher, config.file_digests()
        self._connections: dict[asyncio.Task[None], Remote] = {}
        self._monitor: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._most_workers = 0
        self._has_begun = self._is_ending = False
        self._failed_starts = 0
        self._failure: BaseException | None = None

    def expect(self, config: Mapping[str, Any], records: Iterable[TaskRecord]) -> None:
        """Set the stored configuration and the tasks that each worker must arrive at too."""
        self._identity = m.identity_of(config, records, self._files)

    @contextlib.asynccontextmanager
    async def running(self, most: int, expects_calls: bool | None) -> AsyncIterator[None]:
        """Keep up to `most` workers running. `expects_calls` is as for `LocalExecutor`."""
        self.preflight_passed = expects_calls is None
        is_orderly = False
        try:
            await self._start(most, expects_calls)
            yield
            is_orderly = True
        except RunPaused:
            is_orderly = True
            raise
        finally:
            await self._stop(gently=is_orderly)

    async def _start(self, most: int, expects_calls: bool | None) -> None:
        """Returns once all are ready, so that a worker which differs is refused before anything is spent."""
        launcher = self._launcher
        count = min(await launcher.open(), most)
        # The shares of a rate cap are fixed, so then a newcomer can only take the place of one that has left.
        self._most_workers = most if launcher.can_grow and not self._config.has_rate_caps else count
        log_level = logger.getEffectiveLevel() or 1  # 0 would defer to the worker's own root logger
        self._setup = m.Setup(version("tracegrade"), pickle.dumps(self._config), count, expects_calls, log_level)
        self._monitor = asyncio.create_task(self._monitor_workers())
        while not self._has_begun:
            await self.wait_for_change()

    async def wait_for_change(self) -> None:
        """Wait until `announce` is called. Raises if the workers have failed for good."""
        if self._failure is None:
            await self._changed.wait()
        if self._failure:
            raise self._failure

    def announce(self) -> None:
        """Wake all that wait for a change."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def _stop(self, *, gently: bool) -> None:
        self._is_ending = True
        monitor = [self._monitor] if self._monitor else []
        try:
            if gently and (busy := [task for task, remote in self._connections.items() if remote in self.ready]):
                for remote in self.ready:
                    remote.tell(m.Finish())
                await asyncio.wait(busy, timeout=SECONDS_TO_CLEAN_UP)
        finally:
            for task in (tasks := [*monitor, *self._connections]):
                task.cancel()
            links = [remote.link for remote in self._connections.values()]
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*(link.close() for link in links), return_exceptions=True)
            await self._launcher.close()

    async def _launch_missing(self) -> None:
        while not self._is_ending and len(self._connections) < self._most_workers:
            if (link := await self._launcher.launch()) is None:
                return
            remote = Remote(link)
            self._connections[asyncio.create_task(self._serve(remote))] = remote

    async def _monitor_workers(self) -> None:
        last_seen = last_look = time.monotonic()
        try:
            while self._failure is None:
                changed = self._changed
                # Time for which this process itself stood still is no worker's silence.
                seconds, last_look = min(time.monotonic() - last_look, _SECONDS_BETWEEN_CHECKS), time.monotonic()
                for remote in self.ready:
                    remote.note_silence(seconds)
                await self._launch_missing()
                if not self._has_begun and len(self.ready) >= max(1, min(self._setup.workers, len(self._connections))):
                    self._has_begun = True
                    self.announce()
                if self._connections:
                    last_seen = time.monotonic()
                elif not self._launcher.can_grow or time.monotonic() - last_seen > SECONDS_WITHOUT_WORKERS:
                    self._fail(RunPaused("no worker is left"))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_BETWEEN_CHECKS):
                        await changed.wait()
        except Exception as error:
            self._fail(error)

    async def _serve(self, remote: Remote) -> None:
        remote.tell(self._setup)
        try:
            async for report in remote.read_reports():
                if isinstance(report, m.PreflightPassed):
                    self._pass_preflight()
                elif problem := self._problem_with(report):
                    if remote not in self.ready:  # else it is in its clean-up
                        self._refuse(remote, problem)
                    break
                else:
                    self._admit(remote)
            else:
                self._failed_starts += remote not in self.ready
                if self._failed_starts >= _FAILED_STARTS * self._setup.workers:
                    self._refuse(remote, "it keeps dying as it starts")
        except Exception as error:
            self._fail(error)
        finally:
            self._dismiss(remote)
        await remote.link.close()
        self._connections = {task: other for task, other in self._connections.items() if other is not remote}
        self.announce()

    def _problem_with(self, report: m.Ready | m.Raised) -> str | None:
        if isinstance(report, m.Raised):
            return report.text.strip().splitlines()[-1] if report.kind == "crash" else report.text
        found = m.identity_differences(self._identity, report.identity)
        return f"it differs from this process: {join_differences(found)}" if found else None

    def _admit(self, remote: Remote) -> None:
        self._failed_starts = 0
        if self.preflight_passed:
            remote.tell(m.PreflightPassed())
        self.ready.append(remote)
        self.announce()

    def _dismiss(self, remote: Remote) -> None:
        remote.give_up()
        if remote in self.ready:
            self.ready.remove(remote)
            self.deaths += not self._is_ending
        self.notes |= dict.fromkeys(remote.status.notes)
        self.longest_stall = max(self.longest_stall, remote.status.longest_stall)
        self.announce()

    def _pass_preflight(self) -> None:
        if not self.preflight_passed:
            self.preflight_passed = True
            for remote in self.ready:
                remote.tell(m.PreflightPassed())
            self.announce()

    def _refuse(self, remote: Remote, problem: str) -> None:
        """Once the run is under way, it goes on without this worker."""
        self._launcher.ban(remote.link)
        if self._has_begun:
            self.notes[f"A worker that came during the run was refused: {problem.rstrip('.')}."] = None
        else:
            self._fail(InputError(f"a worker ({remote.link.name}) is refused: {problem}"))

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.announce()
