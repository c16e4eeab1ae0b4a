"""Workers on a Dask cluster. All goes through its scheduler, which needs neither tracegrade nor the suite."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable
from typing import Any

from ..._util.json_text import encode
from ...errors import InputError, RunPaused, describe
from . import relay
from .links import SECONDS_TO_CLEAN_UP, SECONDS_WITHOUT_WORKERS, Link
from .messages import Raised

_SECONDS_TO_CONNECT = 10
_SECONDS_TO_ANSWER = 60
_SECONDS_BETWEEN_CHECKS = 1


class ClusterLauncher:
    """Starts one worker beside each Dask worker, also as they join."""

    can_grow = True

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--cluster needs Dask: run pip install '.[distributed]' in a clone of tracegrade"
            ) from None
        self._connect: Callable[..., Any] = distributed.Client
        self._address = address.strip()
        self._client: Any = None
        self._members: list[str] = []
        self._links: dict[str, _DaskLink] = {}
        self._banned: set[str] = set()
        self._watcher: asyncio.Task[None] | None = None

    async def open(self) -> int:
        try:
            self._client = self._connect(
                self._address, asynchronous=True, set_as_default=False, timeout=_SECONDS_TO_CONNECT, name="tracegrade"
            )
            await self._client
            deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
            while not await self._look() and time.monotonic() < deadline:
                await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
        except Exception as error:
            advice = " For tls://, see Dask's distributed.comm.tls settings." * self._address.startswith("tls:")
            said = describe(error.__cause__ or error).rstrip(".")
            raise InputError(f"no Dask scheduler can be reached at {self._address}: {said}.{advice}") from None
        if not self._members:
            raise InputError(f"the cluster at {self._address} got no worker in {SECONDS_WITHOUT_WORKERS} seconds")
        self._watcher = asyncio.create_task(self._watch())
        return len(self._members)

    async def launch(self) -> Link | None:
        if self._watcher and self._watcher.done():
            raise RunPaused(f"the Dask scheduler at {self._address} no longer answers")
        for address in self._members:
            if address not in self._banned and (address not in self._links or self._links[address].is_closed):
                self._links[address] = _DaskLink(self._client, address)
                return self._links[address]
        return None

    def ban(self, link: Link) -> None:
        self._banned.add(link.name)

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        if self._client:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._client.close(), SECONDS_TO_CLEAN_UP)

    async def _look(self) -> list[str]:
        self._members = sorted(await asyncio.wait_for(self._client.nthreads(), _SECONDS_TO_ANSWER))
        return self._members

    async def _watch(self) -> None:
        """A call to a worker that has left would only fail after Dask's own long wait."""
        with contextlib.suppress(Exception):
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
                for address in self._links.keys() - set(await self._look()):
                    self._links.pop(address).cut()
        for link in self._links.values():
            link.cut()


class _DaskLink:
    """No call is repeated: once one fails, the worker counts as gone, so nothing arrives twice or out of order."""

    def __init__(self, client: Any, address: str) -> None:
        self.name = address
        self.is_closed = self._is_cut = False
        self._client, self._id = client, uuid.uuid4().hex
        self._orders: asyncio.Queue[bytes] = asyncio.Queue()
        self._reports: asyncio.Queue[bytes] = asyncio.Queue()
        self._tasks = [asyncio.create_task(self._send_orders())]

    def send(self, data: bytes) -> None:
        self._orders.put_nowait(data)

    async def receive(self) -> bytes:
        return await self._reports.get()

    def cut(self) -> None:
        self._is_cut = True
        self._reports.put_nowait(b"")

    def kill(self) -> None:
        self._reports.put_nowait(b"")  # so it is closed, which kills it

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if not self._is_cut:  # else its lease runs out
            with contextlib.suppress(Exception):
                await self._call(relay.end_tracegrade_worker, seconds=SECONDS_TO_CLEAN_UP + 2)
        self.is_closed = True

    async def _call(self, function: Callable[..., Any], *arguments: object, seconds: float = _SECONDS_TO_ANSWER) -> Any:
        async with asyncio.timeout(seconds):
            return (await self._client.run(function, self._id, *arguments, workers=[self.name]))[self.name]

    async def _start(self) -> None:
        try:
            await self._call(relay.start_tracegrade_worker)
        except Exception as error:
            if not isinstance(error, OSError):  # Dask passes a failed import on as a bare Exception
                problem = f"it needs the same tracegrade as this process ({error})"
                problem = str(error) if isinstance(error, InputError) else problem
                self._reports.put_nowait(encode(Raised(None, "input", problem)) + b"\n")
            raise

    async def _send_orders(self) -> None:
        try:
            await self._start()
            self._tasks.append(asyncio.create_task(self._fetch_reports()))
            while True:
                batch = [await self._orders.get()]
                batch += [self._orders.get_nowait() for _ in range(self._orders.qsize())]
                await self._call(relay.relay_orders, b"".join(batch))
        except Exception:
            self.cut()

    async def _fetch_reports(self) -> None:
        try:
            while (data := await self._call(relay.relay_reports)) != b"":
                if data:
                    self._reports.put_nowait(bytes(data))
            self._reports.put_nowait(b"")
        except Exception:
            self.cut()
