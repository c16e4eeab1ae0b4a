"""The recording proxy between an external agent and its model. Requests and replies pass unchanged.

A stream is buffered until it is complete: a client may run a call as soon as it reads it, and the step must exist by
then.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterator
from typing import Any, TypeVar

from aiohttp import web

from ..._util.json_text import decode, encode
from ..._util.logs import logger
from ...errors import InputError, RunPaused
from ...models.base import TOOLS_ADVICE
from ...models.client import CUT_OFF
from ...models.endings import ending_for, is_outage
from ...models.failures import Failure, classify
from ...models.prices import tier_of
from ...models.usage import chat_usage
from ...trace import ERRORED_ENDINGS, ReusedUsage, Step, Usage
from ..model_calls import request_key
from ..recorder import AttemptOver, Recorder
from ..stepping import ModelReply, Stepper
from .mcp_endpoint import SERVER_NAME
from .replies import READERS
from .server import refusal
from .stored_replies import is_self_contained, redelivered, refers_to_items, request_text, stored_reply
from .upstream import Delivery, Upstream

_UNBILLED = (("GET", "models"), ("POST", "messages/count_tokens"), ("POST", "responses/input_tokens"))
_MODELS_OWN_FAILURES = ("garbled", "overflow")  # asking again would give a second chance to failed attempts alone

T = TypeVar("T")
_Reply = tuple[Step | None, Usage, object]  # with its service tier


class ModelProxy:
    """Forwards one attempt's model requests, and records each reply as a step."""

    def __init__(self, upstream: Upstream, recorder: Recorder, stepper: Stepper, hide: Callable[[str], str]) -> None:
        self._upstream, self._recorder, self._stepper, self._hide = upstream, recorder, stepper, hide
        self.was_used = False
        self._failure: Failure | None = None  # what the latest request met
        self._waiting: set[asyncio.Task[Any]] = set()
        self._is_reusable = True

    async def respond(self, request: web.Request, path: str, body: bytes) -> web.Response:
        """Raises AttemptOver once a budget is spent."""
        if (request.method, path) in _UNBILLED:
            return self._pass_on(await self._watch(self._send(request, path, body)))
        if request.method != "POST" or path not in READERS:
            # The rest of a provider's API could spend money that is never counted.
            return refusal(404, f"The proxy passes on {', '.join(READERS)}, and not this.")
        if not isinstance(asked := decode(body), dict):
            return refusal(400, "The body is not a JSON object.")
        self._recorder.check_spend()
        self.was_used = True
        outcome, read, seconds = await self._reuse_or_ask(request, path, asked, body)
        if self._recorder.over:
            raise AttemptOver
        if isinstance(read, Failure):
            self._failure = read
            self._upstream.has_answered |= read.from_api
            if is_outage(read.kind):
                self._recorder.record_retry(seconds)
        else:
            self._failure = None
            self._upstream.has_answered = self._upstream.has_succeeded = True
            await self._record(asked, *read, is_heard=request.transport is not None)
        return self._pass_on(outcome, has_failed=isinstance(read, Failure))

    def end_if_model_failed(self, *, agent_gave_up: bool) -> None:
        """At the end of a turn, end the attempt if the last model request failed, even if the agent apologised."""
        if (outage := self._failure) is None:
            if agent_gave_up and self._waiting:
                self._recorder.end("infrastructure_error", "the agent gave up while its model had not answered")
            return
        text = self._hide(self._upstream.explain(outage)).rstrip(".")
        is_first = not self._upstream.has_answered
        if outage.kind == "bad_key" or (is_first and outage.kind == "forbidden"):
            raise InputError(f"{text}. {self._upstream.endpoint.key_advice}")
        if is_first and outage.kind in ("unreachable", "misdirected", "web_page"):
            raise InputError(f"{text}. Check the base URL and the model name.")
        if outage.kind in ("unknown_model", "no_tools") and not self._upstream.has_succeeded:
            raise InputError(f"{text}. {TOOLS_ADVICE if outage.kind == 'no_tools' else 'Check the model name.'}")
        if outage.kind == "needs_responses" and not self._upstream.has_succeeded:
            raise InputError(f"{text}. The proxy does not translate between protocols, so change the agent's request.")
        if outage.kind == "quota":
            raise RunPaused(f"The quota is spent at {text}")
        ending, why = ending_for(outage.kind, text, has_acted=self._recorder.progress > 0)
        if agent_gave_up or ending in ERRORED_ENDINGS:
            self._recorder.end(ending, why)

    def close(self) -> None:
        for sending in self._waiting:
            sending.cancel()
            self._upstream.note("Some attempts ended with a model request unanswered, whose spend is not counted.")

    async def _reuse_or_ask(
        self, request: web.Request, path: str, asked: dict[str, Any], body: bytes
    ) -> tuple[Delivery | Failure, _Reply | Failure, float]:
        """Returns the response, its parsed form and the seconds it took."""
        log = self._recorder.model_calls
        text = request_text(self._upstream.identity, f"{path}?{request.query_string}", request.headers, asked)
        if self._is_reusable and self._needs_servers_history(asked):
            self._is_reusable = False
            log.drop_replies()
        is_reusable = self._is_reusable and is_self_contained(path, asked)
        earlier = log.earlier if is_reusable and self._follows_reused(asked) else None
        if earlier and (found := earlier.take(text, str(asked.get("model")))):
            delivery = redelivered(path, asked, found.reply)
            read, _ = self._read(path, delivery)
            log.count_time(found)
            log.add(request_key(text), found.seconds, found.reply, found.asked_at)
            self._on_reused(found.reply["body"], found.seconds)
            return delivery, read if isinstance(read, Failure) else (read[0], ReusedUsage.of(read[1]), read[2]), 0
        sending = self._ask_in_turn(request, path, self._for_the_server(path, asked, body))
        outcome, read, reply, seconds = await self._watch(sending)
        if isinstance(outcome, Delivery) and (not isinstance(read, Failure) or read.kind in _MODELS_OWN_FAILURES):
            is_kept = is_reusable and self._is_reusable and isinstance(reply, dict)
            log.add(request_key(text), seconds, stored_reply(asked, outcome, reply) if is_kept else None)
        return outcome, read, seconds

    def _needs_servers_history(self, asked: dict[str, Any]) -> bool:
        """If so, no reply of the attempt can be reused: the server's copy has the old ids, and may be gone."""
        return bool(asked.get("previous_response_id")) or refers_to_items(asked)

    def _follows_reused(self, asked: dict[str, Any]) -> bool:
        """Whether any history that the request only names is the one that the earlier attempt had."""
        return True

    def _on_reused(self, reply: dict[str, Any], seconds: float) -> None:
        """Told of each reused reply."""

    def _for_the_server(self, path: str, asked: dict[str, Any], body: bytes) -> bytes:
        return body

    async def _ask_in_turn(
        self, request: web.Request, path: str, body: bytes
    ) -> tuple[Delivery | Failure, _Reply | Failure, Any, float]:
        """Send the request once the rate limit allows.

        Returns the response, its parsed form, its decoded body and the seconds it took.
        """
        admission = self._upstream.admission
        ticket = await admission.enter(len(body), self._recorder.clock_stopped)
        try:
            outcome = await self._send(request, path, body)
            read, reply = (outcome, None) if isinstance(outcome, Failure) else self._read(path, outcome)
        except BaseException:
            admission.leave(ticket)
            raise
        if isinstance(read, Failure):
            admission.leave(ticket, status=read.status)
        else:
            admission.leave(ticket, answered=True)
            admission.count(ticket, read[1], read[0])
        return outcome, read, reply, time.monotonic() - ticket.sent_at

    async def _send(self, request: web.Request, path: str, body: bytes) -> Delivery | Failure:
        query = request.rel_url.raw_query_string
        sending = self._upstream.send(request.method, path, query, request.headers, body)
        if not logger.isEnabledFor(logging.DEBUG):
            return await sending
        # All attempts share the server, so its tasks do not know the current one.
        whose, started = {"attempt": (self._recorder.trace.task, self._recorder.trace.trial)}, time.monotonic()
        logger.debug("%s %s through the proxy, %d bytes", request.method, path, len(body), extra=whose)
        outcome = await sending
        result = outcome.summary if isinstance(outcome, Failure) else f"HTTP {outcome.status}"
        logger.debug("%s in %.2f s", result, time.monotonic() - started, extra=whose)
        return outcome

    async def _watch(self, work: Coroutine[Any, Any, T]) -> T:
        sending = asyncio.create_task(work)
        self._waiting.add(sending)
        try:
            return await sending
        finally:
            self._waiting.discard(sending)

    def _read(self, path: str, delivery: Delivery) -> tuple[_Reply | Failure, Any]:
        reader = READERS[path]
        reply = reader.whole(delivery.body)
        reply = decode(self._hide(encode(reply).decode()).encode())
        if delivery.status < 300 and (read := reader.read(reply)):
            return (read[0], chat_usage(reply, self._upstream.note), tier_of(reply)), reply
        # Of a stream, only its error: the model's words before it could pass for a cause.
        content = delivery.body if reply is None else encode(reply)
        return classify(delivery.status, delivery.headers, content, reply), reply

    async def _record(
        self, asked: dict[str, Any], step: Step | None, usage: Usage, tier: object, *, is_heard: bool
    ) -> None:
        usage = self._upstream.priced(usage, self._hide(str(asked.get("model"))), tier)
        requested, tools = set(requested_tool_names(asked.get("tools"))), self._recorder.tools
        # A request with no tools, as for a title or a summary, may run beside the agent's loop and must not split it.
        if step is None or not is_heard or not (requested or step.calls):
            self._stepper.count(usage)
            return
        prefix = task_prefix(requested, tools)
        own = {name for name in requested if not (name.startswith(prefix) and name.removeprefix(prefix) in tools)}
        calls = [call for call in step.calls if call.tool not in own]
        for call in calls:
            call.tool = call.tool.removeprefix(prefix)
        flags = [*step.flags, "truncated"] if step.stop_reason in CUT_OFF else step.flags
        await self._stepper.model_replied(ModelReply(step.text, step.reasoning, calls, flags=flags), usage)

    def _pass_on(self, outcome: Delivery | Failure, *, has_failed: bool = True) -> web.Response:
        if isinstance(outcome, Failure):
            return refusal(502, self._upstream.explain(outcome))
        body = outcome.body
        if has_failed:  # a server may repeat the key that it refuses
            for secret in self._upstream.secrets:
                body = body.replace(secret.encode(), b"[redacted]") if len(secret) >= 8 else body
        return web.Response(status=outcome.status, headers=outcome.headers, body=body)


def requested_tool_names(tools: Any) -> Iterator[str]:
    """The names in the `tools` of a request in any of the three protocols."""
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            kind = tool.get("type")
            inner = tool.get(kind) if kind in ("function", "custom") else None
            name = (inner if isinstance(inner, dict) else tool).get("name", kind)
            if "tools" in tool:  # a namespace
                yield from requested_tool_names(tool["tools"])
            elif isinstance(name, str):
                yield name


def task_prefix(requested: Collection[str], tools: Collection[str]) -> str:
    """The prefix that an MCP client put on the task's tools, so that `web_search` is not taken for `search`."""
    prefixes = (name.removesuffix(tool) for name in requested for tool in tools if name.endswith(tool))
    counts = Counter(prefix for prefix in prefixes if not prefix[-1:].isalnum())
    return max(
        counts,
        key=lambda prefix: (counts[prefix], SERVER_NAME in prefix, not prefix, "mcp" in prefix),
        default=f"mcp__{SERVER_NAME}__",
    )
