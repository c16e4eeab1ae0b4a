"""The base of external agents: each attempt's MCP and proxy endpoints, and how a turn is run."""

import asyncio
import contextlib
import dataclasses
import uuid
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

from aiohttp import web

from ..._util.json_text import decode, encode
from ..._util.secrets import REDACTED, scrub
from ..._util.values import scalars
from ...environments.execution import refuse
from ...errors import describe
from ...models.base import Model, Price
from ...models.connect import check_price
from ...trace import Call, Message, Usage
from ..base import Agent, AgentSession
from ..conversation import Conversation, chat_messages
from ..recorder import AttemptOver, Recorder
from ..stepping import Stepper
from ..texts import POLICY, mark_used
from .contract import AgentFailed, AgentOutage, AgentReply, Request
from .mcp_endpoint import McpEndpoint
from .proxy import ModelProxy, requested_tool_names, task_prefix
from .rewriting import with_descriptions, with_prompt
from .server import LocalServer, refusal
from .upstream import Upstream

_DETAIL_WIDTH = 600
_NOT_ITS_TURN = "The agent's turn is over."


class ExternalAgent(Agent):
    """An agent outside this process. It owns the local server, and the connection to the proxied model."""

    takes_texts = True

    def __init__(
        self, label: str, config: dict[str, Any], proxy_model: Model | str | None, price: Price | None, port: int = 0
    ) -> None:
        model = Model(proxy_model) if isinstance(proxy_model, str) else proxy_model
        self.label, self.config, self.price = label, config, price or (model.price if model else None)
        self.server = LocalServer(port)
        if self.price:
            check_price(self.price)
            self.config["price"] = dataclasses.asdict(self.price)
        self.upstream = Upstream(dataclasses.replace(model, price=self.price)) if model else None
        if self.upstream:
            self.has_proxy = True
            self.label += f" on {self.upstream.label}"
            self.config["proxy"], self.secrets = self.upstream.config, self.upstream.secrets

    @property
    def notes(self) -> Sequence[str]:
        return self.upstream.notes if self.upstream else ()

    async def close(self) -> None:
        await self.server.close()
        if self.upstream:
            await self.upstream.close()


class ExternalSession(AgentSession):
    """One attempt of an external agent. Subclasses implement `ask`, which sends a turn's request."""

    def __init__(self, agent: ExternalAgent, recorder: Recorder) -> None:
        self._agent, self._recorder = agent, recorder
        self._stepper = Stepper(recorder, linger=0.05)
        self._mcp = McpEndpoint(recorder.visible_tools, self.run_call)
        self._proxy = ModelProxy(agent.upstream, recorder, self._stepper, self._hide_token) if agent.upstream else None
        self._id, self._token, self._url = uuid.uuid4().hex, "", ""
        self._asking: asyncio.Task[AgentReply] | None = None
        self._has_reported = True  # whether the latest turn came as far as telling its spend

    @abstractmethod
    async def ask(self, request: Request) -> AgentReply:
        """Send the request and wait for the answer.

        Raises AgentFailed or AgentOutage. If cancelled, it must leave nothing running.
        """

    def reject(self, why: str) -> NoReturn:
        """Fail the attempt for an answer that breaks the protocol."""
        raise AgentFailed(f"the agent's answer is unusable: {why}")

    async def take_turn(self) -> None:
        recorder = self._recorder
        recorder.check_budgets()
        if not self._token:
            self._token, self._url = await self._agent.server.register(self._handle)
        if recorder.is_fresh_turn:
            self._id = uuid.uuid4().hex
        self._has_reported = False
        self._asking = asyncio.create_task(self.ask(self._request()))
        either: list[asyncio.Future[Any]] = [self._asking, recorder.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if recorder.over:
            raise AttemptOver
        if self._proxy:
            self._proxy.end_if_model_failed(agent_gave_up=self._asking.exception() is not None)
        try:
            answer = self._asking.result()
            self._count(answer.usage)
        except AgentOutage as outage:
            recorder.end("infrastructure_error", self._explain(outage))
        except AgentFailed as failure:
            await self._stepper.record_refused_calls()
            recorder.end("agent_error", self._explain(failure))
        await self._stepper.finish_turn(self._hide_token(answer.reply))

    async def run_call(self, call: Call) -> None:
        if self._is_its_turn():
            with contextlib.suppress(AttemptOver):
                await self._stepper.submit([call])
        if call.result is None:
            refuse(call, "tool_error", _NOT_ITS_TURN)

    async def close(self) -> None:
        self._agent.server.unregister(self._token)
        if self._proxy:
            self._proxy.close()
        if self._asking:
            self._asking.cancel()
        await self._stepper.close()
        if self._asking:
            await asyncio.gather(self._asking, return_exceptions=True)
        if not (self._has_reported or self._is_proxied()):
            self._recorder.trace.usage += Usage()

    def _request(self) -> Request:
        request = {
            "attempt": self._id,
            "turn": self._recorder.turn,
            "messages": chat_messages(self._recorder.visible_events()),
            "context": self._recorder.session.task_context(),
            "mcp_url": f"{self._url}/mcp",
        }
        if upstream := self._agent.upstream:
            request |= {"model_url": f"{self._url}/v1", "model": upstream.model_name}
        return request

    def _is_its_turn(self) -> bool:
        return self._asking is not None and not self._asking.done() and not self._recorder.over

    def _is_proxied(self) -> bool:
        return self._proxy is not None and self._proxy.was_used

    def _count(self, usage: dict[str, Any] | None) -> None:
        if self._is_proxied():  # what the agent reports was counted as it happened
            return
        if self._agent.upstream:
            self._agent.upstream.note("In some turns the agent had not used the model proxy. Does it read model_url?")
        self._has_reported = True
        conversation = Conversation(self._recorder.trace, self._agent.price, self._stepper.count)
        try:
            conversation.report_usage(**usage or {})
        except ValueError as error:
            self._has_reported = False
            self.reject(str(error).replace("report_usage", '"usage"'))

    async def _handle(self, request: web.Request, path: str) -> web.Response:
        """Serve a request from the agent.

        While it waits for us, or uses the proxy, a delay is not counted as an outage of the agent's server.
        """
        activity, asking = self._recorder.activity, self._asking
        activity.adopt()
        if asking:
            activity.release(asking)
        try:
            return await self._serve(request, path)
        finally:
            if asking and not self._is_proxied():
                activity.add(asking)

    async def _serve(self, request: web.Request, path: str) -> web.Response:
        body = await request.read()
        try:
            if path == "mcp":
                return await self._mcp.respond(request.method, body.replace(self._token.encode(), REDACTED.encode()))
            if self._proxy is None:
                return refusal(404, "There is no model proxy in this run.")
            if self._is_its_turn():
                path = path.removeprefix("v1/")
                return await self._proxy.respond(request, path, self._with_texts(path, body))
        except AttemptOver:
            pass
        except Exception as error:  # or the agent would get a bare 500, and the blame
            with contextlib.suppress(AttemptOver):
                self._recorder.end("infrastructure_error", self._hide_token(f"serving the agent: {describe(error)}"))
        return refusal(410, _NOT_ITS_TURN)

    def _with_texts(self, path: str, body: bytes) -> bytes:
        texts, trace = self._recorder.texts, self._recorder.trace
        if texts is None or not isinstance(asked := decode(body), dict):
            return body
        if POLICY in texts.changed:
            policy = next((each.text for each in trace.events[:1] if isinstance(each, Message)), "").strip()
            if any(policy in text for text in scalars(asked) if isinstance(text, str)):
                mark_used(trace, POLICY)
        prefix = task_prefix(set(requested_tool_names(asked.get("tools"))), self._recorder.tools)
        new = with_descriptions(
            asked, lambda name, old: texts.replace(f"tools.{name.removeprefix(prefix)}", old, trace)
        )
        if asked.get("tools"):  # not a request for a title or a summary
            new = with_prompt(path, new, lambda old: texts.replace("prompts.main", old, trace))
        return body if new is asked else encode(new)

    def _hide_token(self, text: str) -> str:
        return text.replace(self._token, REDACTED)

    def _explain(self, failure: AgentFailed) -> str:
        # Hidden before it is cut, or half a key could stay.
        detail = " ".join(scrub(self._hide_token(failure.detail)).split())
        if len(detail) > _DETAIL_WIDTH:
            detail = "…" + detail[-_DETAIL_WIDTH:]
        return self._hide_token(failure.summary) + (f": {detail}" if detail else "")
