"""Runs inside a Dask worker: keeps a tracegrade worker as a child process, and passes its lines on.

In a process of its own, a suite is imported afresh for each run, and cannot stall or crash the Dask worker.
"""

import asyncio
import logging

from .links import ProcessLink, start_process

LEASE = 10  # seconds without a message from the writer, after which it is taken for dead
LONGEST_POLL = 2
_GATHERING = 0.01  # seconds; each message through the scheduler costs a connection, so reports go in batches

_relays: dict[str, "_Relay"] = {}


class _Relay:
    def __init__(self, id: str, link: ProcessLink) -> None:
        self.link, self._id = link, id
        self._lease = asyncio.get_running_loop().call_later(LEASE, self._expire)

    def renew(self) -> None:
        self._lease.cancel()
        self._lease = asyncio.get_running_loop().call_later(LEASE, self._expire)

    async def close(self) -> None:
        self._lease.cancel()
        await self.link.close()
        _relays.pop(self._id, None)

    def _expire(self) -> None:
        self._closing = asyncio.create_task(self.close())


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Dask logs every call that it runs."""
    return record.levelno > logging.INFO or "'relay_" not in record.getMessage()


async def start_tracegrade_worker(id: str) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
    _relays[id] = _Relay(id, await start_process())


async def relay_orders(id: str, data: bytes) -> None:
    if relay := _relays.get(id):
        relay.link.send(data)


async def relay_reports(id: str) -> bytes | None:
    """None if there is nothing yet, and empty once the worker is gone."""
    if (relay := _relays.get(id)) is None:
        return b""
    relay.renew()
    try:
        async with asyncio.timeout(LONGEST_POLL):
            await relay.link.wait_for_data()
    except TimeoutError:
        return None
    await asyncio.sleep(_GATHERING)
    return await relay.link.receive()


async def end_tracegrade_worker(id: str) -> None:
    if relay := _relays.get(id):
        await relay.close()
