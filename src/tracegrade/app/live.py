"""An attempt with an app's real model: requests pass through the proxy, and each reply is recorded as a step."""

import asyncio
import contextlib
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from aiohttp import web

from .._util.json_text import decode, encode
from .._util.secrets import scrub
from .._util.values import shorten
from ..agents.base import AgentSession
from ..agents.external.contract import AgentFailed, AgentOutage
from ..agents.external.proxy import ModelProxy
from ..agents.external.replies import READERS
from ..agents.external.rewriting import with_descriptions, with_prompt
from ..agents.external.server import refusal
from ..agents.external.stored_replies import refers_to_items
from ..agents.external.upstream import Upstream
from ..agents.injection import Injector
from ..agents.recorder import AttemptOver, Recorder
from ..agents.stepping import Stepper
from ..errors import InfrastructureError
from ..models.client import CUT_OFF
from ..suite.faults import as_fault
from ..trace import NO_USAGE, Call, CallError, Change, Message, Step, Usage
from ..users import visible_messages
from .app import App
from .exchanges import Exchanges
from .protocols import PROTOCOLS, ApiPath, ModelRequest, hosted_calls, new_id, read_request, write_reply
from .scripted import AppSession
from .tracker import APP_CODE, MAIN, SIDE, AgentRun, is_output_tool

if TYPE_CHECKING:
    from .agent import AppAgent

_FREE_OF_CHARGE = re.compile(
    r"GET (models|responses)(/.*)?|\w+ conversations(/.*)?"
    r"|POST (moderations|messages/count_tokens|responses/input_tokens)"
)
_USAGE_CHUNK = re.compile(rb'(?m)^data: *\{[^\n]*"choices": *\[\][^\n]*\r?\n\r?\n(?=data: *\[DONE\])')
_DETAIL_WIDTH = 600
_ABANDONED_SECONDS = 30
_TIMED_OUT = re.compile(r"timed? ?out", re.IGNORECASE)


class _Proxy(ModelProxy):
    """Hands each reply to the request's handler, since an app runs its calls itself."""

    def __init__(self, upstream: Upstream, recorder: Recorder, hide: Any, exchanges: Exchanges) -> None:
        super().__init__(upstream, recorder, Stepper(recorder), hide)
        self.replies: dict[object, tuple[Step | None, Usage]] = {}  # by the handler's task
        self.reused_seconds: dict[object, float] = {}  # likewise
        self._exchanges = exchanges

    def _needs_servers_history(self, asked: dict[str, Any]) -> bool:
        return refers_to_items(asked)  # that of a previous response is written out, if it must be

    def _follows_reused(self, asked: dict[str, Any]) -> bool:
        return str(asked.get("previous_response_id") or "") in ("", *self._exchanges.reused)

    def _on_reused(self, reply: dict[str, Any], seconds: float) -> None:
        self._exchanges.reused.add(str(reply.get("id")))
        self.reused_seconds[asyncio.current_task()] = seconds

    def _for_the_server(self, path: str, asked: dict[str, Any], body: bytes) -> bytes:
        if path != "responses" or not asked.get("previous_response_id"):
            return body
        written_out = self._exchanges.for_the_server(read_request(path, asked))
        return body if written_out is asked else encode(written_out)

    async def pass_through(self, request: Any, path: str, body: bytes) -> web.Response:
        return self._pass_on(await self._watch(self._send(request, path, body)))

    async def _record(
        self, asked: dict[str, Any], step: Step | None, usage: Usage, tier: object, *, is_heard: bool
    ) -> None:
        usage = self._upstream.priced(usage, self._upstream.model_name, tier)
        if step and step.stop_reason in CUT_OFF:
            step.flags = [*step.flags, "truncated"]
        self.replies[asyncio.current_task()] = step if is_heard else None, usage


class LiveSession(AgentSession):
    """One attempt with an app: runs its turns, and handles the model requests that it makes in them."""

    def __init__(self, agent: "AppAgent", recorder: Recorder) -> None:
        session = recorder.session
        assert isinstance(session, AppSession)
        session.is_live = True
        self._reference = (session.task and session.task.reference) or ()
        self._agent, self._recorder, self._trace = agent, recorder, recorder.trace
        self._running = agent.app.running(session.start, self._answer)
        self._running.injector = Injector(list(map(as_fault, recorder.trace.faults)), [])
        self._exchanges = Exchanges(recorder.trace)
        self._proxies: dict[Upstream, _Proxy] = {}
        self._turn: asyncio.Task[str] | None = None
        self._recorded: list[Step] = []  # in a fork: this turn's earlier steps, which stand in for the model
        self._recorded_agents = recorder.trace.agents
        self._unassigned = NO_USAGE  # spend that belongs to no reply, as on embeddings
        self._in_flight, self._active_at = 0, time.monotonic()
        self._has_asked = False

    async def take_turn(self) -> None:
        recorder = self._recorder
        if self._running.instance is None:
            with recorder.clock_stopped():
                await self._running.start()
            self._agent.app.note_process(self._running, is_scripted=False)
            if any(step.turn for step in self._trace.steps):
                return await self._replay_and_go_on()
        await self._play_turn()

    async def close(self) -> None:
        for proxy in self._proxies.values():
            proxy.close()
        if self._turn:
            self._turn.cancel()
            await asyncio.gather(self._turn, return_exceptions=True)
        error: CallError = "timeout" if self._trace.ending == "max_seconds" else "tool_error"
        try:
            self._end_turn(await self._running.stop(), (error, "The attempt ended before this call was answered."))
        except InfrastructureError as problem:
            self._trace.ending, self._trace.error = "infrastructure_error", str(problem)
        self._agent.app.note_wording(self._reference, self._trace.calls)
        if not self._has_asked and self._trace.ending in ("finished", "agent_error", "max_seconds"):
            why = f" ({self._trace.error})" if self._trace.error else ""
            self._trace.ending, self._trace.error = "setup_error", f"{App.NO_MODEL}{why}"

    async def _replay_and_go_on(self) -> None:
        """A fork: the app is led through the recorded steps again, so that its memory and its rows are its own."""
        recorder, events = self._recorder, self._trace.events
        self._trace.events = [event for event in events if not event.turn]
        self._recorded_agents, self._trace.agents = self._trace.agents, []
        recorder.turn, recorder.step_count = 0, len(self._trace.steps)
        for event in events:
            if isinstance(event, Message) and event.turn:
                recorder.add_user_message(event.text, event.is_last)
                self._recorded = [each for each in events if isinstance(each, Step) and each.turn == event.turn]
                await self._play_turn()
        self._recorded = []

    async def _play_turn(self) -> None:
        recorder, running = self._recorder, self._running
        recorder.check_budgets()
        messages = visible_messages(self._trace)
        about = {"task": self._trace.task, "trial": self._trace.trial}
        self._turn = turn = asyncio.create_task(running.turn(messages, recorder.session.task_context(), **about))
        await self._wait_for(turn)
        if running.fault.done():
            raise running.fault.result()
        error = turn.exception()
        if error and not isinstance(error, AgentFailed):
            raise error
        if not (isinstance(error, AgentFailed) and _TIMED_OUT.search(error.detail)):
            await self._wait_for_abandoned_requests()
        for proxy in self._proxies.values():
            proxy.end_if_model_failed(agent_gave_up=error is not None)
        if isinstance(error, AgentFailed):
            reason = self._explain(error)
            self._end_turn(await running.changes(), ("exception", reason))
            if isinstance(error, AgentOutage):
                recorder.end("infrastructure_error", reason)
            self._end_if_incomplete()
            recorder.end_with("crash", reason)
        self._end_turn(await running.changes(), None)
        self._say(running.hide(turn.result()))
        self._end_if_incomplete()

    def _end_if_incomplete(self) -> None:
        own = [step for step in self._trace.steps if step.exchange and step.agent != SIDE]
        if own and own[-1].turn == self._recorder.turn:
            self._recorder.end_if_incomplete(own[-1].flags, has_calls=bool(own[-1].calls))

    async def _wait_for(self, turn: asyncio.Task[str]) -> None:
        recorder, limit = self._recorder, self._recorder.limits.tool_timeout
        either: list[asyncio.Future[Any]] = [turn, recorder.ended, self._running.fault]
        self._active_at = time.monotonic()
        while not any(each.done() for each in either):
            left = limit and (limit if self._in_flight else self._active_at + limit - time.monotonic())
            if left is not None and left <= 0:
                recorder.end("max_seconds", f"the app neither replied nor asked its model for {limit:g} seconds")
            await asyncio.wait(either, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if recorder.over:
            raise AttemptOver

    async def _wait_for_abandoned_requests(self) -> None:
        """A guardrail that trips leaves the agent's own request unanswered, and that is paid for all the same."""
        with self._recorder.clock_stopped(), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ABANDONED_SECONDS):
                while self._in_flight:
                    await asyncio.sleep(0.01)
        if self._recorder.over:
            raise AttemptOver

    def _end_turn(self, changes: Sequence[Change], failure: tuple[CallError, str] | None) -> None:
        tracker = self._running.tracker
        tracker.on_turn_end(changes, failure)
        self._exchanges.correct_names()
        if tracker.unowned:
            # With the user's message, which comes before the turn's steps and is not graded as one of them.
            opening = next(each for each in reversed(self._trace.events) if isinstance(each, Message))
            made = Call(APP_CODE, {}, actor="user", result="", changes=tracker.unowned, turn=opening.turn)
            opening.calls = [*opening.calls, made]
            tracker.unowned = []

    def _say(self, reply: str) -> None:
        """Record the app's return value as its reply to the user, on the step that wrote it or else on a new one."""
        closing: list[Step] = []
        for event in reversed(self._trace.events):
            if isinstance(event, Message) or event.calls:
                break
            closing.append(event)
        own = [step for step in closing if step.exchange and step.exchange.text.strip() == reply.strip()]
        step = next(iter(own or [step for step in closing if step.agent != SIDE] or closing), None)
        if step is None:
            self._recorder.begin(step := Step(0, 0, usage=NO_USAGE))
        if step.agent == SIDE and not self._running.tracker.has_main:  # an agent without tools
            step.agent = self._exchanges.agent_of(step).name = MAIN
            self._exchanges.correct_names()
        if step.exchange and step.exchange.text.strip() == reply.strip():
            step.reasoning = (step.reasoning or "").removesuffix(step.exchange.text).strip() or None
        step.text, step.usage = reply, (step.usage or Usage()) + self._unassigned
        self._unassigned = NO_USAGE

    async def _answer(self, request: web.BaseRequest, path: ApiPath, body: bytes) -> web.Response:
        self._recorder.activity.adopt()
        self._in_flight += 1
        try:
            with contextlib.suppress(AttemptOver):
                return await self._ask(request, path, body)
            return refusal(410, "The attempt is over.")
        finally:
            self._in_flight, self._active_at = self._in_flight - 1, time.monotonic()

    async def _ask(self, request: Any, place: ApiPath, body: bytes) -> web.Response:
        asked, path, url = decode(body) if body else {}, place.operation, None
        if not isinstance(asked, dict):
            return refusal(400, "The body is not a JSON object.")
        is_anthropic = "anthropic-version" in request.headers
        if place.is_azure:
            url = self._agent.azure_url(request.query.get("api-version"))
            request = request.clone(rel_url=request.rel_url.with_query(None))
            if place.deployment and not (url and asked.get("model")):  # other servers take the model from the body
                asked["model"] = place.deployment
                body = encode(asked)
        name = place.deployment or str(asked.get("model") or "")
        upstream = self._agent.upstream(path, name, is_anthropic=is_anthropic, url=url)
        if upstream not in self._proxies:
            self._proxies[upstream] = _Proxy(upstream, self._recorder, self._running.hide, self._exchanges)
        proxy = self._proxies[upstream]
        if _FREE_OF_CHARGE.fullmatch(f"{request.method} {path}"):
            return await proxy.pass_through(request, path, body)
        if path not in READERS:
            raise InfrastructureError(
                f"the app asked its model provider for /{shorten(path, 80)}; the proxy passes on {', '.join(READERS)}"
            )
        self._agent.check_priced(upstream)
        if path not in PROTOCOLS or self._turn is None:
            response = await proxy.respond(request, path, body)
            self._unassigned += self._spend(proxy)[1]
            return response
        try:
            read = read_request(path, asked)
        except ValueError as error:
            return refusal(400, str(error))
        self._has_asked = True
        self._agent.unseen -= read.tools.keys()
        for tool in read.hosted:
            upstream.note(f"The provider runs {tool} itself: its effects are not observed, nor its fees counted.")
        agent = await self._running.observe(read)
        self._recorder.check_budgets()
        if (new := self._with_texts(read, agent)) is not asked:
            read.replaced, body = read_request(path, new), encode(new)
        if recorded := self._take_recorded(read, agent):
            return self._reply_as_recorded(read, agent, recorded)
        started = time.perf_counter()
        response = await self._forward(proxy, upstream, request, read.shown, body)
        started -= proxy.reused_seconds.pop(asyncio.current_task(), 0)
        step, usage = self._spend(proxy)
        self._unassigned += usage
        if step:
            step.usage, self._unassigned = self._unassigned, NO_USAGE
            assert isinstance(response.body, bytes)
            reply = READERS[path].whole(response.body) if path == "responses" else {}
            self._record(read, agent, step, reply, upstream.model_name)
            step.seconds = round(time.perf_counter() - started, 6)
            self._recorder.check_spend()
        else:
            self._running.tracker.on_no_reply(agent)
        return response

    def _with_texts(self, read: ModelRequest, agent: AgentRun) -> dict[str, Any]:
        if (texts := self._recorder.texts) is None:
            return read.body
        trace, owner = self._trace, f"prompts.{agent.name}"
        body = with_descriptions(read.body, lambda name, old: texts.replace(f"tools.{name}", old, trace))
        if read.history_id and not read.prompt:  # the server holds the prompt of an earlier request
            return body
        return with_prompt(read.protocol, body, lambda old: texts.replace(owner, old, trace))

    async def _forward(
        self, proxy: _Proxy, upstream: Upstream, request: Any, read: ModelRequest, body: bytes
    ) -> web.Response:
        asked = read.body
        if "model" in asked and asked["model"] != upstream.model_name:
            asked = asked | {"model": upstream.model_name}
        body = body if asked is read.body else encode(asked)
        options = asked.get("stream_options") or {}
        if read.protocol == "chat/completions" and asked.get("stream") and not options.get("include_usage"):
            # Such a stream has no token counts unless they are asked for. The app does not see the extra chunk.
            counted = encode(asked | {"stream_options": options | {"include_usage": True}})
            response = await proxy.respond(request, read.protocol, counted)
            assert isinstance(response.body, bytes)
            if not (response.status in (400, 422) and b"stream_options" in response.body):
                response.body = _USAGE_CHUNK.sub(b"", response.body)
                return response
        return await proxy.respond(request, read.protocol, body)

    def _spend(self, proxy: _Proxy) -> tuple[Step | None, Usage]:
        step, usage = proxy.replies.pop(asyncio.current_task(), (None, NO_USAGE))
        if usage is not NO_USAGE:
            self._recorder.spend(usage)
        return step, usage

    def _record(self, request: ModelRequest, agent: AgentRun, step: Step, reply: dict[str, Any], model: str) -> None:
        if self._recorder.over:
            raise AttemptOver
        outputs = [call for call in step.calls if is_output_tool(call.tool) and call.tool in request.tools]
        if outputs:
            step.text = "\n".join(filter(None, [step.text, *(encode(call.arguments).decode() for call in outputs)]))
            step.calls = [call for call in step.calls if call not in outputs]
        step.agent, step.started_by = agent.name, agent.started_by
        self._recorder.begin(step)
        step.exchange = self._exchanges.add(request, agent, step, reply, model)
        self._running.tracker.on_reply(request, agent, step.text, step.calls, reply.get("id"))
        if request.hosted:
            step.calls = [*hosted_calls(step), *step.calls]
        for call in step.calls:
            call.turn = step.turn
        # These words have reached no user yet.
        step.reasoning, step.text = "\n\n".join(filter(None, [step.reasoning, step.text])) or None, ""

    def _take_recorded(self, request: ModelRequest, agent: AgentRun) -> Step | None:
        # Not by name: which of two parallel branches is called main depends on which asks first.
        offered = list(request.shown.tools.values())
        same = [step for step in self._recorded if step.exchange and self._had(step, offered)]
        same = same or [step for step in self._recorded if step.agent == agent.name]
        if request.tools:
            others = [step for step in self._recorded if step.agent is None and step.calls]  # made by `fork --call`
        else:
            others = [step for step in self._recorded if step.agent == MAIN and not self._running.tracker.has_main]
        step = min(same or others, key=lambda step: step.started_by != agent.started_by, default=None)
        self._recorded = [each for each in self._recorded if each is not step]
        return step

    def _had(self, step: Step, tools: list[dict[str, Any]]) -> bool:
        assert step.exchange
        return bool(tools) and [each.tools for each in self._recorded_agents[step.exchange.agent :][:1]] == [tools]

    def _reply_as_recorded(self, request: ModelRequest, agent: AgentRun, recorded: Step) -> web.Response:
        calls = [
            Call(call.tool, call.arguments, call.id or new_id("call"), raw_arguments=call.raw_arguments)
            for call in recorded.calls
            if call.tool not in request.hosted
        ]
        text = recorded.exchange.text if recorded.exchange else ""
        output = next(filter(is_output_tool, request.tools), None)
        if output and not calls and isinstance(arguments := decode(text.rpartition("\n")[2].encode()), dict):
            text, calls = "", [Call(output, arguments, new_id("call"))]
        reply, response = write_reply(request, text, calls)
        self._exchanges.unknown_to_server.add(reply["id"])
        step = Step(0, 0, text, list(calls), usage=recorded.usage)
        self._record(request, agent, step, reply, recorded.exchange.model if recorded.exchange else "")
        return response

    def _explain(self, failure: AgentFailed) -> str:
        # Hidden before it is cut, or half a key could stay.
        detail = " ".join(scrub(self._running.hide(failure.detail)).split())
        detail = detail if len(detail) <= _DETAIL_WIDTH else "…" + detail[-_DETAIL_WIDTH:]
        return failure.summary + (f": {detail}" if detail else "")
