"""Keeps a run's workers: starts them, checks them, and replaces those that die or freeze."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from importlib.metadata import version

from ...errors import InputError, RunPaused
from ...store.differences import in_brief
from . import messages as m
from .identity import differences
from .links import SECONDS_TO_CLEAN_UP, SECONDS_WITHOUT_WORKERS, WorkerConfig
from .remote import Remote

_FAILED_STARTS = 10  # in a row, for each place
_SECONDS_BETWEEN_LOOKS = 1


class Supervisor:
    def __init__(self, worker_config: WorkerConfig, identity: m.Identity, expects_calls: bool | None) -> None:
        self.ready: list[Remote] = []
        self.is_proven = expects_calls is None
        self.deaths = 0
        self.notes: dict[str, None] = {}
        self.longest_stall = 0.0
        self._config, self._identity, self._expects_calls = worker_config, identity, expects_calls
        self._attending: dict[asyncio.Task[None], Remote] = {}
        self._keeper: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._places = 0
        self._has_begun = self._is_ending = False
        self._failed_starts = 0
        self._failure: BaseException | None = None

    @contextlib.asynccontextmanager
    async def at_work(self, most: int) -> AsyncIterator[None]:
        is_orderly = False
        try:
            await self._start(most)
            yield
            is_orderly = True
        except RunPaused:
            is_orderly = True
            raise
        finally:
            await self._stop(gently=is_orderly)

    async def _start(self, most: int) -> None:
        """Returns once all are ready, so that a worker which differs is refused before anything is spent."""
        site = self._config.site
        count = min(await site.open(), most)
        # The shares of a rate cap are fixed, so then a newcomer can only take the place of one that has left.
        self._places = most if site.can_grow and not self._config.has_rate_caps else count
        self._setup = m.Setup(version("tracegrade"), self._config.recipe, count, self._expects_calls)
        self._keeper = asyncio.create_task(self._keep_places_filled())
        while not self._has_begun:
            await self.wait_for_change()

    async def wait_for_change(self) -> None:
        if self._failure is None:
            await self._changed.wait()
        if self._failure:
            raise self._failure

    def announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _stop(self, *, gently: bool) -> None:
        self._is_ending = True
        keeper = [self._keeper] if self._keeper else []
        try:
            if gently and (busy := [task for task, remote in self._attending.items() if remote in self.ready]):
                for remote in self.ready:
                    remote.tell(m.Finish())
                await asyncio.wait(busy, timeout=SECONDS_TO_CLEAN_UP)
        finally:
            for task in (tasks := [*keeper, *self._attending]):
                task.cancel()
            links = [remote.link for remote in self._attending.values()]
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*(link.close() for link in links), return_exceptions=True)
            await self._config.site.close()

    async def _fill_places(self) -> None:
        while not self._is_ending and len(self._attending) < self._places:
            if (link := await self._config.site.launch()) is None:
                return
            remote = Remote(link)
            self._attending[asyncio.create_task(self._attend(remote))] = remote

    async def _keep_places_filled(self) -> None:
        last_seen = last_look = time.monotonic()
        try:
            while self._failure is None:
                changed = self._changed
                # Time for which this process itself stood still is no worker's silence.
                seconds, last_look = min(time.monotonic() - last_look, _SECONDS_BETWEEN_LOOKS), time.monotonic()
                for remote in self.ready:
                    remote.note_silence(seconds)
                await self._fill_places()
                if not self._has_begun and len(self.ready) >= max(1, min(self._setup.workers, len(self._attending))):
                    self._has_begun = True
                    self.announce()
                if self._attending:
                    last_seen = time.monotonic()
                elif not self._config.site.can_grow or time.monotonic() - last_seen > SECONDS_WITHOUT_WORKERS:
                    self._fail(RunPaused("no worker is left"))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_BETWEEN_LOOKS):
                        await changed.wait()
        except Exception as error:
            self._fail(error)

    async def _attend(self, remote: Remote) -> None:
        remote.tell(self._setup)
        try:
            async for report in remote.news():
                if isinstance(report, m.Proven):
                    self._prove()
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
        self._attending = {task: other for task, other in self._attending.items() if other is not remote}
        self.announce()

    def _problem_with(self, report: m.Ready | m.Raised) -> str | None:
        if isinstance(report, m.Raised):
            return report.text.strip().splitlines()[-1] if report.kind == "crash" else report.text
        found = differences(self._identity, report.identity)
        return f"it differs from this process: {in_brief(found)}" if found else None

    def _admit(self, remote: Remote) -> None:
        self._failed_starts = 0
        if self.is_proven:
            remote.tell(m.Proven())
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

    def _prove(self) -> None:
        if not self.is_proven:
            self.is_proven = True
            for remote in self.ready:
                remote.tell(m.Proven())
            self.announce()

    def _refuse(self, remote: Remote, problem: str) -> None:
        """Once the run is under way, it goes on without this worker."""
        self._config.site.ban(remote.link)
        if self._has_begun:
            self.notes[f"A worker that came during the run was refused: {problem.rstrip('.')}."] = None
        else:
            self._fail(InputError(f"a worker ({remote.link.name}) is refused: {problem}"))

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.announce()
