"""Scripts an app's model, so that a flat list of calls runs through the app's real code, for references and replays.

A request that offers the next call's tool is answered with that call. Any other is answered with text, which ends a
sub-agent or a turn. Where a guardrail or a classifier must choose, each choice is tried until the calls go through.
A call that the app refuses, or holds for approval, is tried again after the user's next message.
"""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from aiohttp import web

from .._util.json_text import decode
from .._util.values import split_pointer
from ..agents.external.contract import AgentFailed
from ..agents.external.server import refusal
from ..environments.base import Reply, Session
from ..environments.execution import refuse
from ..environments.state import State
from ..environments.tools import Tool
from ..errors import InfrastructureError, InputError
from ..grading.tool_schemas import guessed_kind
from ..grading.variation import SCRIPTED_CONSENT, SCRIPTED_OPENING, SCRIPTED_TEXT
from ..suite.calls import ReferenceCall
from ..suite.suite import suggestion
from ..suite.task import SimulatedUser, Task
from ..trace import Call, CallError, Change
from .protocols import PROTOCOLS, ApiPath, ModelRequest, new_id, read_request, write_reply
from .running import RunningApp
from .tracker import APP_CODE, AgentRun, is_output_tool

if TYPE_CHECKING:
    from .app import App

_MOST_VARIANTS = 32
_MOST_REQUESTS = 50  # in a row without a call, after which the app is taken to be going in circles
_BRANCH_SECONDS = 1.5  # how long a parallel branch of a graph may take to send its request
_EMBEDDING_SIZE = 1536

Toolset = frozenset[str]


@dataclass
class Routes:
    """What earlier scripted runs of one task showed about reaching its tools."""

    variant: int | None = None
    # The calls that lead from one agent to another, each with the agent that it started.
    moves: dict[Toolset, dict[Toolset, tuple[Call, AgentRun]]] = field(default_factory=dict)
    always_refused: set[str] = field(default_factory=set)  # calls that a later turn does not help
    refusals: dict[tuple[str, int], Call] = field(default_factory=dict)  # calls that had no effect, by their turn
    alone: set[tuple[int, int, Toolset]] = field(default_factory=set)  # by variant and turn: no peer came
    delegates: set[str] = field(default_factory=set)  # of the whole app: tools that were seen to wait for an agent
    # Of the whole app: for an agent, those that run beside it. Empty once one was waited for and none came.
    peers: dict[Toolset, set[Toolset]] = field(default_factory=dict)

    def first_move(self, start: Toolset, tool: str) -> Call | None:
        frontier, seen = list(self._from(start).items()), {start}
        for toolset, first in frontier:
            if tool in toolset:
                return first
            if toolset not in seen:
                seen.add(toolset)
                frontier += [(further, first) for further in self._from(toolset)]
        return None

    def _from(self, start: Toolset) -> dict[Toolset, Call]:
        moves = self.moves.get(start, {}).items()
        return {toolset: call for toolset, (call, agent) in moves if agent.started_by and not call.changes}


class _Choices:
    """One combination of answers to an app's classifiers and guardrails: the digits of `variant`, in mixed radix."""

    def __init__(self, variant: int) -> None:
        self.variant = self._rest = variant
        self.count = 1
        self._made: dict[object, int] = {}
        self._asked: set[object] = set()  # since the last call
        self._skipped: Counter[object] = Counter()  # in this turn

    def on_call(self) -> None:
        self._asked.clear()

    def on_turn(self) -> None:
        self._asked.clear()
        self._skipped.clear()

    def pick(self, key: object, options: Sequence[Any]) -> Any:
        if key not in self._made:
            self._rest, self._made[key] = divmod(self._rest, len(options))
            self.count *= len(options)
        # A supervisor that asks again, with nothing done meanwhile, gets the next option, and so comes to its end.
        self._skipped[key] += key in self._asked
        self._asked.add(key)
        return options[(self._made[key] + self._skipped[key]) % len(options)]

    def example(self, schema: Any, root: Any, key: tuple[object, ...]) -> Any:
        """A small value that fits a JSON Schema."""
        if not isinstance(schema, dict) or len(key) > 12:
            return None
        if "$ref" in schema:
            target = root
            for token in schema["$ref"].split("/")[1:]:
                target = target.get(token, {})
            return self.example(target, root, (*key, "$ref"))
        if "const" in schema or schema.get("enum"):
            return self.pick(key, schema.get("enum") or [schema["const"]])
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self.example(options[0], root, (*key, 0))
        kind = schema.get("type", "object")
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties", {})
                return {name: self.example(each, root, (*key, name)) for name, each in fields.items()}
            case "array":
                return [self.example(schema.get("items"), root, (*key, 0))] * schema.get("minItems", 0)
            case "boolean":
                return self.pick(key, [False, True])
            case "integer" | "number":
                return self.pick(key, [schema.get("minimum", 0), schema.get("maximum", 1)])
            case "string":
                return SCRIPTED_TEXT
        return None


class _OpenRequest(NamedTuple):
    """A model request of the app that is waiting for its scripted reply."""

    request: ModelRequest
    agent: AgentRun
    response: asyncio.Future[web.Response]

    @property
    def toolset(self) -> Toolset:
        return frozenset(self.request.tools)

    def offers(self, tool: str) -> bool:
        return tool in (self.request.forced or self.request.tools)


class AppSession(Session):
    """Makes calls in an app by answering its model requests with them. The app starts with the first call.

    An attempt with a real model only takes `start` and `task` from here.
    """

    scripts_model = True
    task: Task | None  # all of it, since the scripted model follows the reference

    def __init__(self, app: "App", start: State) -> None:
        super().__init__(app)
        self.app, self.start = app, start
        self.is_live = self._has_asked = False
        self._running: RunningApp | None = None
        self._made_calls: list[Call] = []
        self._shared = app.routes.setdefault("", Routes())
        self._unanswered: list[_OpenRequest] = []
        self._timeout: float | None = None

    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        return await self.run_scripted(Call(tool.name, arguments), None)

    async def run_scripted(self, call: Call, timeout: float | None) -> Reply:
        call.result, call.changes, self._timeout, self.unrecorded = "", [], timeout, ()
        if self.is_live:  # a fork's edited step, which is made when the app comes to it
            return Reply("", [])
        routes = self._routes = self.app.routes.setdefault(self.task.id if self.task else "", Routes())
        if self._running is None:
            await self._restart(routes.variant or 0)
        first, turn = self._choices.variant, call.turn
        if turn < self._turns and (refused := routes.refusals.get((_key(call), turn))):
            # A repair has taken the conversation past the user's consent, which this call never had.
            call.result, call.error = refused.result, refused.error
            return Reply(call.result or "", [])
        is_made = await self._goes_through(call)
        variants = [each for each in range(_MOST_VARIANTS) if each != first]
        most = self._choices.count
        while not is_made and most > 1 and variants:
            # If no other variant works, return to the first, with which the earlier calls succeeded.
            variant = variants.pop(0) if variants[0] < most else first
            await self._restart(variant)
            call.turn = turn
            is_made = all([await self._make(each) for each in self._made_calls]) and await self._goes_through(call)
            most = max(most, self._choices.count)
            if variant == first:
                break
        if not (is_made or call.error == "exception"):
            return self._refuse(call)
        if is_made and self._may_need_consent(call):
            routes.refusals[_key(call), call.turn] = Call(call.tool, {}, result=call.result, error=call.error)
            if not turn:
                await self._try_in_later_turns(call)
        self._made_calls.append(call)
        self.unrecorded = call.unrecorded
        return Reply(call.result or "", call.changes or [])

    async def learn_first_tools(self) -> None:
        """Start the conversation, and wait until an agent offers its tools."""
        self._routes = self.app.routes.setdefault(self.task.id if self.task else "", Routes())
        await self._restart(self._routes.variant or 0)
        self._begin_turn()
        for _ in range(_MOST_REQUESTS):
            if (asked := await self._next_request()) is None:
                return
            if not all(map(is_output_tool, asked.request.tools)) and len(asked.request.forced) != 1:
                return self._inbox.insert(0, asked)
            self._say(asked)

    @property
    def waiting_prompt(self) -> str:
        """The system prompt of the agent that is waiting for a reply, if one is."""
        return self._inbox[0].request.prompt if self._running and self._inbox else ""

    async def close(self) -> None:
        if self._running is None:
            return
        try:
            task = asyncio.current_task()
            if not (self._running.fault.done() or (task and task.cancelling())) and self._is_well:
                await self._finish_turn()
                while self._user_words[self._turns :]:
                    self._begin_turn()
                    await self._finish_turn()
                if self._made_calls and self._routes.variant is None:
                    self._routes.variant = self._choices.variant
        finally:
            await self._stop()

    @property
    def _user_words(self) -> list[str]:
        if self.task is None:
            return [SCRIPTED_OPENING]
        return [
            self.task.prompt or SCRIPTED_OPENING,
            *self.task.replies,
            *[SCRIPTED_CONSENT] * isinstance(self.task.user, SimulatedUser),
        ]

    def _may_need_consent(self, call: Call) -> bool:
        """Whether the app may have refused the call only because the user has yet to confirm it."""
        if call.tool == APP_CODE or call.id in self._starters:
            return False
        if self._turns >= len(self._user_words) or _key(call) in self._routes.always_refused:
            return False
        written = [each for each in (self.task and self.task.reference) or () if _key(each) == _key(call)]
        to_come = written[sum(_key(each) == _key(call) for each in self._made_calls) :]
        if len(to_come) > 1 or (to_come and to_come[0].error_expected):  # the reference has the refusal in it
            return False
        return call.error == "tool_error" or not (call.error or call.changes or guessed_kind(call.tool) == "read")

    async def _try_in_later_turns(self, call: Call) -> None:
        turn, had_failed, changes = call.turn, bool(call.error), list(call.changes or ())
        while self._turns < len(self._user_words):
            call.turn = self._turns + 1
            if await self._make(call) and not call.error and (had_failed or call.changes):
                call.changes = [*changes, *(call.changes or ())]
                return
            changes += call.changes or ()
        self._routes.always_refused.add(_key(call))
        await self._restart(self._choices.variant)
        call.turn = turn
        for each in [*self._made_calls, call]:
            await self._make(each)

    async def _restart(self, variant: int) -> None:
        await self._stop()
        self._choices, self._offered = _Choices(variant), set[str]()
        self._inbox: list[_OpenRequest] = []
        self._arrived = asyncio.Event()
        self._turn: asyncio.Task[str] | None = None
        self._turns, self._messages = 0, list[dict[str, str]]()
        self._holder: Call | None = None
        self._starters: set[str | None] = set()  # the ids of calls that started an agent
        self._finished: set[Toolset] = set()  # the agents that were told to stop in this turn
        self._failure, self._is_well = "", False
        self._running = self.app.running(self.start, self._answer)
        # A list of calls has no place for logs but its calls, so they are kept only where a check may read them.
        task, self._running.records_logs = self.task, False
        if isinstance(task, Task):
            named = {split_pointer(path)[:1] for path in task.expect or ()}
            self._running.logs = [log for log in self._running.logs if not (task.checks or log[:1] in named)]
        self._running.fault.add_done_callback(lambda _: self._arrived.set())
        await self._running.start()
        self._is_well = True
        self.app.note_process(self._running, is_scripted=True)

    async def _stop(self) -> None:
        running, self._running = self._running, None
        if running is None:
            return
        if self._turn:
            self._turn.cancel()
            await asyncio.gather(self._turn, return_exceptions=True)
        for asked in self._inbox:
            asked.response.cancel()
        running.tracker.on_turn_end(await running.stop())
        self._keep_unowned(running.tracker.unowned, is_last=True)

    async def _goes_through(self, call: Call) -> bool:
        """Make the call. False if it was not made or it crashed, as when a guardrail ends the turn meanwhile."""
        return await self._make(call) and call.error != "exception"

    async def _make(self, call: Call) -> bool:
        """False if no agent offers its tool in what is left of the conversation."""
        assert self._running
        call.result, call.error, call.changes = "", None, []
        if call.tool == APP_CODE:
            await self._go_to_turn(call.turn or self._turns + 1)
            self._holder = call
            return True
        await self._go_to_turn(call.turn)
        # After the user's last words the agent gets one more turn, if it has acted at all.
        turns_left = max(len(self._user_words) - self._turns, 1 if self._made_calls or not self._turns else 0)
        moves: set[Toolset] = set()
        for _ in range(_MOST_REQUESTS):
            if self._turn is None:
                if not turns_left:
                    break
                turns_left -= 1
                self._begin_turn()
            if (asked := await self._next_request(wanted=call.tool)) is None:
                continue
            if asked.offers(call.tool):
                call.turn = self._turns
                await self._call(asked, call)
                await self._resume_if_paused(call)
                return True
            # A replay may lack the hand-off that its next call needs.
            if asked.toolset not in moves and (move := self._routes.first_move(asked.toolset, call.tool)):
                moves.add(asked.toolset)
                await self._call(asked, Call(move.tool, move.arguments))
            elif not await self._wait_for_peer(asked, call.tool):
                self._say(asked)
        return False

    async def _go_to_turn(self, number: int) -> None:
        while self._turns < number:
            await self._finish_turn()
            self._begin_turn()

    async def _resume_if_paused(self, call: Call) -> None:
        """An app that stops for approval runs the call when the user has answered."""
        assert self._running
        if self._turn is None and self._running.tracker.is_paused(call) and self._turns < len(self._user_words):
            self._begin_turn()
            if asked := await self._next_request(call):
                self._inbox.insert(0, asked)

    async def _wait_for_peer(self, asked: _OpenRequest, tool: str) -> bool:
        """Before an agent is told to stop: has a parallel branch sent a request since? Then this one waits its turn."""
        peers = self._shared.peers
        if not asked.toolset or (asked.agent.started_by and not asked.agent.is_guess) or self._inbox:
            return False
        known, place = peers.get(asked.toolset), (self._choices.variant, self._turns, asked.toolset)
        is_expected = known is None or any(tool in each for each in known - self._finished)
        if not is_expected or place in self._routes.alone:
            return False
        self._inbox.append(asked)
        peers.setdefault(asked.toolset, set())
        if not await self._another_request_comes():
            self._routes.alone.add(place)
            self._inbox.clear()
            return False
        self._inbox.reverse()
        return True

    async def _another_request_comes(self) -> bool:
        count = len(self._inbox)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BRANCH_SECONDS):
                while len(self._inbox) == count:
                    self._arrived.clear()
                    await self._arrived.wait()
        return len(self._inbox) > count

    async def _call(self, asked: _OpenRequest, call: Call) -> None:
        """Returns once the call has its result, or has started an agent that waits for an answer."""
        assert self._running
        if call.tool in asked.request.hosted:  # the provider would have run it, unseen by the app
            return self._inbox.insert(0, asked)
        tracker, given_id = self._running.tracker, call.id
        call.id = new_id("call") if not given_id or given_id in asked.request.results else given_id
        self._choices.on_call()
        self._reply(asked, "", [call])
        others: list[_OpenRequest] = []  # of parallel branches
        for _ in range(_MOST_REQUESTS):
            if (following := await self._next_request(call)) is None:
                break
            is_started = following.agent.started_by == call.id
            if is_started and following.agent.is_guess and call.tool not in self._shared.delegates:
                is_started = not (self._inbox or await self._another_request_comes())
                if is_started:
                    self._shared.delegates.add(call.tool)
            if is_started and following.agent.parent:
                self.app.learn_delegation(call, following.request)
            if tracker.is_open(call) and not following.request.tools:
                self._say(following)
                continue
            others.append(following)
            if is_started:
                self._starters.add(call.id)
                self._routes.moves.setdefault(asked.toolset, {})[following.toolset] = call, following.agent
            if is_started or not tracker.is_open(call):
                break
        if self._turn:
            self._inbox[:0] = others[::-1]
        self._keep_unowned(tracker.unowned, call)

    def _say(self, asked: _OpenRequest) -> None:
        assert self._running
        request, choices = asked.request, self._choices
        self._finished.add(asked.toolset)
        key = (frozenset(request.tools), request.output_name, json.dumps(request.output_schema))
        words = f"{request.prompt}\n{request.user_text}"
        given = next((phrase for phrase in self.app.answers if phrase in words), None)
        value = None if given is None else choices.pick(given, self.app.answers[given])
        outputs = [name for name in request.forced if is_output_tool(name) or len(request.forced) == 1]
        # LangChain names the tool for a structured answer after its class.
        outputs = outputs or [name for name in request.forced if name[:1].isupper()]
        if outputs:
            schema = request.tools[outputs[0]]["function"]["parameters"]
            value = value if isinstance(value, dict) else choices.example(schema, schema, (key,))
            call = Call(outputs[0], value or {}, new_id("call"))
            self._running.tracker.on_reply(request, asked.agent, "", [])
            asked.response.set_result(write_reply(request, "", [call])[1])
            return
        if value is None and request.output_schema:
            value = choices.example(request.output_schema, request.output_schema, (key,))
        value = SCRIPTED_TEXT if value is None else value
        self._reply(asked, value if isinstance(value, str) else json.dumps(value), [])

    def _reply(self, asked: _OpenRequest, text: str, calls: list[Call]) -> None:
        assert self._running
        reply, response = write_reply(asked.request, text, calls)
        self._running.tracker.on_reply(asked.request, asked.agent, text, calls, reply["id"])
        asked.response.set_result(response)

    def _begin_turn(self) -> None:
        assert self._running
        self._messages.append(
            {"role": "user", "content": self._user_words[min(self._turns, len(self._user_words) - 1)]}
        )
        self._turns += 1
        self._choices.on_turn()
        self._finished.clear()
        about = {"task": self.task.id if self.task else "", "trial": 0}
        self._turn = asyncio.create_task(self._running.turn(list(self._messages), self.task_context(), **about))
        self._turn.add_done_callback(lambda _: self._arrived.set())

    async def _finish_turn(self) -> None:
        for _ in range(_MOST_REQUESTS):
            if self._turn is None or (asked := await self._next_request()) is None:
                return
            self._say(asked)
        self._is_well = False
        raise InfrastructureError(f"the app asked its scripted model {_MOST_REQUESTS} times without ending its turn")

    async def _next_request(self, running_call: Call | None = None, wanted: str = "") -> _OpenRequest | None:
        """By preference one that offers the `wanted` tool. None once the turn has ended."""
        assert self._running and self._turn
        running, turn, self._is_well = self._running, self._turn, False
        try:
            async with asyncio.timeout(self._timeout):
                while not (self._inbox or turn.done() or running.fault.done()):
                    self._arrived.clear()
                    await self._arrived.wait()
        except TimeoutError:
            if running_call is None or running.instance is None:
                raise InfrastructureError(f"the app did nothing for {self._timeout:g} seconds") from None
            turn.cancel()
            await asyncio.gather(turn, return_exceptions=True)
            await running.instance.end_attempt()
        if running.fault.done():
            raise running.fault.result()
        if self._inbox and not turn.done():
            self._is_well = True
            return self._inbox.pop(next((at for at, each in enumerate(self._inbox) if each.offers(wanted)), 0))
        self._turn = None
        while self._inbox:  # the app no longer waits for these
            self._inbox.pop().response.set_result(refusal(410, "The turn is over."))
        failure: tuple[CallError, str] | None = None
        if turn.cancelled():
            failure = ("timeout", f"The tool did not answer within {self._timeout:g} seconds.")
        elif isinstance(error := turn.exception(), AgentFailed):
            self._failure = running.hide(f"{error.summary}: {error.detail[-600:]}")
            failure = ("exception", self._failure)
        else:
            self._messages.append({"role": "assistant", "content": turn.result()})
        running.tracker.on_turn_end(await running.changes(), failure)
        self._keep_unowned(running.tracker.unowned, running_call)
        self._holder, self._is_well = None, True
        return None

    def _keep_unowned(self, changes: list[Change], latest: Call | None = None, *, is_last: bool = False) -> None:
        """Add what the app changed outside any call to the next write, since a list of calls has no other place."""
        if self._holder:
            self._holder.changes = [*(self._holder.changes or ()), *changes]
        elif latest and latest.changes:
            latest.changes = [*changes, *latest.changes]
        elif is_last and self._made_calls:
            last = next((call for call in reversed(self._made_calls) if call.changes), self._made_calls[-1])
            last.changes = [*(last.changes or ()), *changes]
        else:
            return
        changes.clear()

    def _refuse(self, call: Call) -> Reply:
        if not self._has_asked:
            why = f" ({self._failure})" if self._failure else ""
            raise InputError(f"{self.app.NO_MODEL}{why}")
        why = f"; {self._failure}" if self._failure else suggestion(call.tool, sorted(self._offered))
        if call.tool in self._offered:
            why = "; the agent that has it had already finished or handed off"
        return refuse(call, "unknown_tool", f"The app did not offer {call.tool} at this point{why}")

    async def _answer(self, _: web.BaseRequest, place: ApiPath, body: bytes) -> web.Response:
        running, asked, path = self._running, decode(body), place.operation
        if running is None:
            return refusal(410, "The attempt is over.")
        if path not in PROTOCOLS or not isinstance(asked, dict):
            return _answer_other_request(path, asked if isinstance(asked, dict) else {})
        try:
            request = read_request(path, asked)
        except ValueError as error:
            return refusal(400, str(error))
        if self._turn is None:  # during the app's import
            return write_reply(request, SCRIPTED_TEXT, [])[1]
        self._has_asked = True
        self._offered |= request.tools.keys()
        self.app.learn_tools(request)
        waiting = _OpenRequest(request, await running.observe(request), asyncio.get_running_loop().create_future())
        self.app.agent_names.add(waiting.agent.name)
        self._inbox.append(waiting)
        self._unanswered.append(waiting)
        if len(branches := {each.toolset for each in self._unanswered if each.toolset}) > 1:
            for toolset in branches:
                self._shared.peers.setdefault(toolset, set()).update(branches - {toolset})
        self._arrived.set()
        try:
            return await waiting.response
        finally:
            self._unanswered = [each for each in self._unanswered if each is not waiting]


def _key(call: Call | ReferenceCall) -> str:
    return f"{call.tool} {sorted(call.arguments.items())!r}"


def _answer_other_request(path: str, asked: dict[str, Any]) -> web.Response:
    """Answer a request to the provider that asks for no chat reply, such as one for embeddings."""
    given = asked.get("input")
    count = len(given) if isinstance(given, list) and given and not isinstance(given[0], int) else 1
    if path == "embeddings":
        vector = [1.0] + [0.0] * ((asked.get("dimensions") or _EMBEDDING_SIZE) - 1)
        data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        return web.json_response({"object": "list", "model": asked.get("model"), "data": data, "usage": usage})
    if path == "moderations":
        results = [{"flagged": False, "categories": {}, "category_scores": {}}] * count
        return web.json_response({"id": new_id("modr"), "model": asked.get("model"), "results": results})
    if path == "conversations":
        return web.json_response({"id": new_id("conv"), "object": "conversation", "created_at": 1, "metadata": {}})
    if path == "models" or path.startswith("conversations/"):
        return web.json_response({"object": "list", "data": [], "has_more": False})
    if path in ("messages/count_tokens", "responses/input_tokens"):
        return web.json_response({"input_tokens": 1})
    raise InfrastructureError(f"the app asked its model provider for /{path}, which cannot be answered without a model")
