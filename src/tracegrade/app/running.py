"""An app while it serves one attempt: its turns, its HTTP requests, and the changes to its state."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import Any

from aiohttp import web

from .._util.values import MISSING, covers, split_pointer
from ..agents.external.server import MAX_REQUEST_BYTES, refusal
from ..agents.injection import Injector
from ..environments.execution import reply_of
from ..environments.sql.session import without_tool_timeout
from ..environments.state import State
from ..errors import InfrastructureError, InputError, describe
from ..trace import Change
from .folder import FILES
from .instance import MODEL, Instance, Instances
from .logs import Logs, SharedLogs
from .protocols import ApiPath, ModelRequest, new_id, read_path
from .services import Service, ServiceRequest, fields_of
from .tracker import AgentRun, Tracker

ModelHandler = Callable[[web.BaseRequest, ApiPath, bytes], Awaitable[web.Response]]
"""Takes the request, its path within the provider's API, and its body."""

_FAULTS = {
    "error": HTTPStatus.SERVICE_UNAVAILABLE,
    "rate_limit": HTTPStatus.TOO_MANY_REQUESTS,
    "timeout": HTTPStatus.GATEWAY_TIMEOUT,
    "lost_reply": HTTPStatus.GATEWAY_TIMEOUT,
}


class RunningApp:
    """Takes an instance from the pool, answers the requests that it makes, and returns it at the end."""

    def __init__(
        self, instances: Instances, services: Sequence[Service], logs: Logs, start: State, answer_model: ModelHandler
    ) -> None:
        self._instances, self._start, self._answer_model = instances, start, answer_model
        self._services = {service.name: service for service in services}
        self._service_state = self._reported = State({name: start.node((name,)) for name in self._services})
        self._serving, self._reading = asyncio.Lock(), asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        self._id, self._turns = new_id("attempt"), 0
        self._is_reusable = False  # whether the instance can serve another attempt
        self.instance: Instance | None = None
        self.tracker = Tracker(start)
        self.injector = Injector([], [])
        self.logs = list(logs.ignored)  # left out of calls' changes, or a look-up would count as a write
        self._shared_logs = SharedLogs(logs, start, self.tracker)
        self.records_logs = True
        self.blank_reply: str | None = None  # advice on the latest one, in case the app cannot work with it
        # A fault of the suite's or ours that the app met. It may swallow the error reply, so it is kept here.
        self.fault: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    async def start(self) -> None:
        async with self._taking_instance() as instance:
            if await instance.start():
                await self._reset(instance)  # later attempts share this import, so its writes belong to none
        self._is_reusable = True

    async def adopt_set_up(self) -> bool:
        """Import the app. If that migrates or seeds the database, keep the result for all attempts and return True."""
        async with self._taking_instance() as instance:
            assert instance.database
            version = await without_tool_timeout(instance.database.schema_version)
            await instance.start()
        is_migrated = version != await without_tool_timeout(instance.database.schema_version)
        changes = [] if is_migrated else await without_tool_timeout(instance.database.changes)
        if not (is_migrated or changes):
            self._is_reusable = True
            return False
        instance.process.close()
        if not is_migrated:
            await instance.start()
            instance.process.close()
            if await without_tool_timeout(instance.database.changes):  # rows that every start adds are no set-up
                return False
        await without_tool_timeout(instance.database.adopt)
        return True

    @contextlib.asynccontextmanager
    async def _taking_instance(self) -> AsyncIterator[Instance]:
        async with self._instances.starting() as instance:
            self.instance = instance
            await self._stack.enter_async_context(instance.serving(self._handle))
            await self._reset(instance)
            yield instance

    async def turn(self, messages: list[dict[str, str]], context: dict[str, Any], **about: Any) -> str:
        assert self.instance
        self._turns += 1
        self.tracker.calls_of_turn.clear()
        request = {"attempt": self._id, "turn": self._turns, "messages": messages, "context": context, **about}
        return await self.instance.turn(request)

    async def observe(self, request: ModelRequest) -> AgentRun:
        if request.body.get("functions"):
            raise InputError(
                "the app offers its model `functions`, the deprecated form of `tools`, and such calls cannot be "
                "recorded. Change the app to send `tools` and to read `tool_calls`"
            )
        async with self._reading:
            return self.tracker.on_request(request, await self._read_changes())

    async def changes(self) -> list[Change]:
        """The state's changes since the last time that they were read."""
        async with self._reading:
            return await self._read_changes()

    async def stop(self) -> list[Change]:
        """End the attempt, and give its last changes."""
        instance, is_reusable, self._is_reusable = self.instance, self._is_reusable, False
        if instance is None:
            return []
        try:
            async with self._stack:
                await instance.end_attempt()
            changes = await self.changes() if is_reusable else []
        except BaseException:
            is_reusable = False
            raise
        finally:
            self.instance = None
            self._instances.release(instance) if is_reusable else instance.close()
        return changes

    def hide(self, text: str) -> str:
        return text.replace(self.instance.token, "[redacted]") if self.instance else text

    async def _reset(self, instance: Instance) -> None:
        self._service_state = self._reported = State({name: self._start.node((name,)) for name in self._services})
        if instance.database:
            others = {*self._services, *[FILES] * bool(instance.files)}
            tables = {name: self._start.node((name,)) for name in self._start.root if name not in others}
            await without_tool_timeout(instance.database.reset, State(tables))
        if instance.files:
            await without_tool_timeout(instance.files.reset, self._start)

    async def _read_changes(self) -> list[Change]:
        changes: list[Change] = []
        for part in (self.instance.database, self.instance.files) if self.instance else ():
            changes += await without_tool_timeout(part.changes) if part else []
        if self.instance and self.instance.database and (tables := self.instance.database.unrecorded):
            self.tracker.on_unrecorded(tables)
        before, self._reported = self._reported, self._service_state
        changes = self._shared_logs.filter([*changes, *before.diff(self._reported)])
        if not self.logs:
            return changes
        self.tracker.unowned += filter(self._is_logged, changes) if self.records_logs else ()
        return [change for change in changes if not self._is_logged(change)]

    def _is_logged(self, change: Change) -> bool:
        """A column of a new row is left with the calls, since it cannot be set before one of them adds the row."""
        path = split_pointer(change.path)
        logs = (log for log in self.logs if covers(log, path))
        return any("*" not in log or self._start.node(path[:2]) is not MISSING for log in logs)

    async def _handle(self, name: str, request: web.BaseRequest) -> web.Response:
        if "Origin" in request.headers or self.instance is None:  # a web page can make a browser ask loopback
            return refusal(403, "Only the app is served.")
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            body = await request.clone(client_max_size=MAX_REQUEST_BYTES).read()
        except ConnectionError:
            return refusal(400, "The request was cut off.")
        try:
            if name != MODEL:
                return await self._answer_service(self._services[name], request, body)
            token, _, path = request.path.strip("/").partition("/")
            if self.instance is None or token != self.instance.token:
                return refusal(404, "No attempt is in progress at this URL.")
            return await self._answer_model(request, read_path(path), body)
        except Exception as error:
            if not self.fault.done():
                is_known = isinstance(error, InfrastructureError | InputError)
                self.fault.set_result(error if is_known else InfrastructureError(f"serving the app: {describe(error)}"))
            return refusal(400, str(error))

    async def _answer_service(self, service: Service, request: web.BaseRequest, body: bytes) -> web.Response:
        query = fields_of(request.query.items())
        sent = ServiceRequest(request.method, request.rel_url.raw_path, query, request.headers, body)
        if (fault := self.injector.due(service.name, after_running=False)) is None:
            async with self._serving:
                before = self._service_state
                self._service_state, status, value = await service.answer(before, sent)
                if before.diff(self._service_state):
                    fault = self.injector.due(service.name, after_running=True)
        if fault:
            self.tracker.on_fault(fault)
            return web.json_response({"error": _FAULTS[fault].phrase}, status=_FAULTS[fault])
        if service.is_blank:
            self.blank_reply = (
                f"the service {service.name} answered with an empty object. If the app needs more, add "
                f'replies={{"{sent.method} {sent.path}": ...}} to it; a part that varies is written {{name}}'
            )
        reply = reply_of(value, [])
        return web.Response(status=status, text=reply.text, content_type="application/json" if reply.is_json else None)
