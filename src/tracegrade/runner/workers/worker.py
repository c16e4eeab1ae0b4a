"""A worker process: it resolves the run's config, then runs and grades the attempts that the writer orders."""

import asyncio
import contextlib
import logging
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from importlib.metadata import version

import msgspec

from ..._util.json_text import encode
from ..._util.logs import logging_to
from ..._util.secrets import remember, scrub_json
from ..._util.threads import run_blocking
from ...agents.limits import limits_for
from ...errors import InputError, RunPaused
from ...grading.answer_key import answer_keys
from ...models.admission import stagger_requests
from ...trace import Trace, Usage
from ..context import RunContext
from ..executor import LocalExecutor
from ..fingerprint import configuration, task_record
from ..resolve import resolve
from ..state import Slot
from . import messages as m
from .config import WorkerConfig, loading
from .links import SECONDS_TO_CLEAN_UP

_TICK = 0.1  # seconds
_SECONDS_BETWEEN_NOTES = 2


def main() -> None:
    """The program that a worker runs. Never returns."""
    worker = _Worker()
    try:
        setup = msgspec.json.decode(worker.orders.readline(), type=m.Setup)
        threading.Thread(target=worker.listen, daemon=True).start()
        if setup.version != (own := version("tracegrade")):
            raise InputError(f"it has tracegrade {own}, and the run is made with {setup.version}")
        config: WorkerConfig = pickle.loads(setup.config)
        loading.set()
        context = resolve(config.load(setup.workers))
        loading.clear()
        with logging_to(_LogForwarder(worker.send), setup.log_level):
            run_blocking(worker.work(context, config.file_digests(), setup))
    except Exception as error:
        worker.send(_raised(None, error))
    worker.exit_soon()
    sys.exit()


class _LogForwarder(logging.Handler):
    def __init__(self, send: Callable[[m.Report], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(m.Logged(record.levelno, record.getMessage()))


class _Worker:
    def __init__(self) -> None:
        # The suite's code may print, or read its input, without disturbing the messages.
        self.orders, self._reports = os.fdopen(os.dup(0), "rb"), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._main: asyncio.Task[None] | None = None
        self._jobs: set[asyncio.Task[None]] = set()
        self._ungraded: dict[Slot, Trace] = {}  # until the writer has stored them
        self._preflight_passed = False
        self._longest_stall = 0.0

    def send(self, report: m.Report) -> None:
        """Unbuffered, so that what was sent before a kill arrives."""
        line = memoryview(scrub_json(encode(report).decode()).encode() + b"\n")
        with contextlib.suppress(OSError):  # the writer is gone, as `listen` finds too
            while line:
                line = line[os.write(self._reports, line) :]

    def listen(self) -> None:
        decode = msgspec.json.Decoder(m.Order).decode
        with contextlib.suppress(RuntimeError, msgspec.DecodeError):  # the loop has closed; the writer died mid-line
            for line in self.orders:
                assert self._main  # orders come only to a worker that is ready
                self._main.get_loop().call_soon_threadsafe(self._take, decode(line))
        if self._main is None:
            os._exit(0)
        self.exit_soon()
        with contextlib.suppress(RuntimeError):
            self._main.get_loop().call_soon_threadsafe(self._finished.set)

    def exit_soon(self) -> None:
        """Exit in a few seconds, even if the user's code hangs."""
        timer = threading.Timer(SECONDS_TO_CLEAN_UP, os._exit, [0])
        timer.daemon = True
        timer.start()

    async def work(self, context: RunContext, files: Mapping[str, str], setup: m.Setup) -> None:
        tasks = context.tasks
        remember(context.secrets)
        self._finished = asyncio.Event()
        self._workers = setup.workers
        self._main = asyncio.current_task()
        try:
            keys = await answer_keys(context.suite, tasks, limits_for(context.limits).tool_timeout)
            base = await context.suite.environment.start_state(None)
            records = [task_record(context.suite, key, base) for key in keys.values()]
            config = configuration(context, list(keys.values()))
            self._executor = LocalExecutor(context, keys, setup.expects_calls)
            self._jobs.add(asyncio.create_task(self._report_regularly()))
            seconds = [limits_for(context.limits, task.options.limits).max_seconds or 0 for task in tasks]
            longest = max(seconds) if all(seconds) else None
            self.send(m.Ready(m.identity_of(config, records, files), longest))
            await self._finished.wait()
            self.send(self._status())
        finally:
            for job in self._jobs:
                job.cancel()
            await asyncio.gather(*self._jobs, return_exceptions=True)
            await context.close()

    def _take(self, order: m.Order) -> None:
        if isinstance(order, m.Finish):
            self._finished.set()
        elif isinstance(order, m.Position):
            stagger_requests(order.number, self._workers)
        elif isinstance(order, m.PreflightPassed):
            self._preflight_passed = True
            if self._executor.preflight:
                self._executor.preflight.passed = True
        elif not self._finished.is_set():
            self._jobs.add(job := asyncio.create_task(self._answer(order)))
            job.add_done_callback(self._jobs.discard)

    async def _answer(self, order: m.Probe | m.RunAttempt | m.GradeAttempt) -> None:
        executor, ticket = self._executor, order.ticket

        def on_spend(trace: Trace, usage: Usage) -> None:
            self._report_preflight()
            self.send(m.Spent(ticket, usage, trace.paid))

        try:
            if isinstance(order, m.RunAttempt):
                self._ungraded[order.slot] = await executor.run(order.slot, on_spend)
                self.send(m.Done(ticket, trace=self._ungraded[order.slot]))
            elif isinstance(order, m.GradeAttempt):
                trace = order.trace or self._ungraded.pop(order.slot)
                grade = await executor.grade(
                    order.slot, trace, order.earlier, lambda judgement: self.send(m.NewJudgement(ticket, judgement))
                )
                self.send(m.Done(ticket, grade=grade, pause=str(executor.pause) if executor.pause else None))
            else:
                await executor.probe()
                self._report_preflight()
                self.send(m.Done(ticket))
        except Exception as error:
            self.send(_raised(ticket, error))
        except asyncio.CancelledError as error:
            if not self._finished.is_set():  # by the user's code; unanswered, the writer would wait for ever
                self.send(_raised(ticket, error))
            raise

    def _report_preflight(self) -> None:
        if not (self._preflight_passed or self._executor.awaits_preflight):
            self._preflight_passed = True
            self.send(m.PreflightPassed())

    def _status(self) -> m.Heartbeat:
        return m.Heartbeat(list(self._executor.notes), self._longest_stall)

    async def _report_regularly(self) -> None:
        while True:
            due = time.monotonic() + _SECONDS_BETWEEN_NOTES
            while (asleep := time.monotonic()) < due:
                await asyncio.sleep(_TICK)
                self._longest_stall = max(self._longest_stall, time.monotonic() - asleep - _TICK)
            self.send(self._status())


def _raised(ticket: int | None, error: BaseException) -> m.Raised:
    if isinstance(error, InputError | RunPaused):
        return m.Raised(ticket, "input" if isinstance(error, InputError) else "pause", str(error))
    return m.Raised(ticket, "crash", "".join(traceback.format_exception(error)))
