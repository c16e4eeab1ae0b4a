"""A user's own agent: `def agent(conversation, tools) -> str`, sync or async, called once per turn."""

import asyncio
import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._util import plugins
from .._util.activity import share
from .._util.background import FRAMEWORK_LOOP
from .._util.secrets import scrub
from .._util.threads import call_user_code, in_thread
from ..environments.tools import Tool, code_digest
from ..errors import InputError, describe
from ..models.base import Price
from ..models.connect import check_price
from ..models.endings import find_cause, find_outage
from ..suite.python_files import find_named, load_module, split_name
from ..trace import Usage
from .base import Agent, AgentSession
from .conversation import Conversation, MessageCache
from .frameworks.adapter import Adapter, flags_for
from .recorder import AttemptOver, Recorder
from .sdk_requests import Requests, watch_requests
from .sources import sources_of_file, sources_of_object
from .stepping import Stepper
from .toolbox import Tools

AGENTS = plugins.Registry("agent", {}, plugins.function)

_ADAPTERS = {"agents": "from_openai_agents", "langgraph": "from_langgraph", "pydantic_ai": "from_pydantic_ai"}
_stopping: set[asyncio.Task[Any]] = set()  # an agent that will not stop would otherwise be collected in mid-run


def is_plugin_name(agent: str) -> bool:
    """Whether this names an installed plug-in's agent, and not a function in a file."""
    return split_name(agent)[0].suffix != ".py"


class FunctionAgent(Agent):
    """Calls a function once for each turn. It may be given as "file.py:name"."""

    def __init__(
        self, function: Callable[..., Any] | str, price: Price | None = None, tools: Mapping[str, Tool] | None = None
    ) -> None:
        if isinstance(function, str) and is_plugin_name(function):
            if function not in AGENTS:
                installed = f"; the installed agents are {', '.join(AGENTS.names())}" * bool(AGENTS.names())
                raise InputError(f"an agent is given as file.py:function, not {function!r}{installed}")
            self.label, self.function = function, AGENTS.load(function)
            sources = [] if isinstance(self.function, Adapter) else sources_of_object(self.function)
        elif isinstance(function, str):
            path, name = split_name(function)
            self.label = f"{path.name}:{name or 'agent'}"
            self.function = find_named(load_module(path), name or "agent")
            sources = sources_of_file(path, name or "agent")
        else:
            self.label, self.function = (
                getattr(getattr(function, "func", function), "__name__", type(function).__name__),
                function,
            )
            sources = [] if isinstance(function, Adapter) else sources_of_object(function)
        try:
            inspect.signature(self.function).bind(None, None)
        except (TypeError, ValueError):
            adapter = _ADAPTERS.get(type(self.function).__module__.partition(".")[0])
            advice = f": make one with tracegrade.{adapter}" if adapter else ""
            raise InputError(
                f"the agent {self.label} must be a function that takes (conversation, tools){advice}"
            ) from None
        self.price = price
        self.config = {
            "function": self.label,
            "code": code_digest(self.function, with_values=False),
            "sources": sources,
        }
        if isinstance(function, str) and is_plugin_name(function):
            self.config["package"] = AGENTS.package(function)
        if isinstance(self.function, Adapter):
            self._identify(self.function, tools or {}, is_named=isinstance(function, str))
        if price:
            check_price(price)
            self.config["price"] = dataclasses.asdict(price)

    @property
    def notes(self) -> Sequence[str]:
        return getattr(self.function, "notes", ()) if isinstance(self.function, Adapter) else ()

    def new_session(self, recorder: Recorder) -> AgentSession:
        if isinstance(self.function, Adapter):
            share(FRAMEWORK_LOOP.loop)
        return _Session(self, recorder)

    def _identify(self, adapter: Adapter, tools: Mapping[str, Tool], *, is_named: bool) -> None:
        identity = adapter.identify(tools)
        self.config |= {"framework": adapter.framework, "models": identity.models, "code": identity.digest}
        if not is_named:
            self.config["sources"] = sources_of_object(None, identity.functions)
        self.secrets = identity.secrets
        about = ", ".join([adapter.framework, *identity.models])
        self.label = f"{self.label} ({about})" if is_named else about


class _Session(AgentSession):
    def __init__(self, agent: FunctionAgent, recorder: Recorder) -> None:
        self._function, self._recorder = agent.function, recorder
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._stepper, self._history = Stepper(recorder), MessageCache()
        self._conversation = Conversation(recorder.trace, agent.price, self._report)
        self._conversation.context = recorder.session.task_context()
        self._tools = Tools(recorder.visible_tools, self._stepper, lambda: recorder.over)
        self._turn: asyncio.Task[tuple[Any, BaseException | None]] | None = None

    async def take_turn(self) -> None:
        recorder = self._recorder
        recorder.check_budgets()
        self._conversation.messages = self._history.messages(recorder.visible_events())
        if recorder.is_fresh_turn:
            self._conversation.memory.clear()
        # In a task of its own, so that an agent which swallows every signal to stop can be left behind.
        self._turn = asyncio.create_task(self._run_turn(requests := Requests(self._record_retry)))
        either: list[asyncio.Future[Any]] = [self._turn, recorder.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if recorder.over:
            raise AttemptOver
        reply, error = self._turn.result()
        outage = await in_thread(find_outage, requests.error) if requests.error else None
        if error is None and outage:
            error = requests.error  # an agent that apologises for an outage has not failed, any more than one that dies
        if error is not None:
            await self._end_with(error)
        if not (reply is None or isinstance(reply, str)):
            kind = type(reply).__name__
            recorder.end("agent_error", f"the agent returned a {kind}; it must return its reply as text")
        await self._stepper.finish_turn(str.__str__(reply or ""))
        if requests.finish_reasons and flags_for(*requests.finish_reasons) == ["malformed_call"]:
            recorder.end_if_incomplete(["malformed_call"], has_calls=False)

    def _record_retry(self, seconds: float) -> None:
        def excuse() -> None:
            if not self._recorder.over:
                self._recorder.record_retry(seconds)

        with contextlib.suppress(RuntimeError):  # the run is over, and its loop closed
            self._loop.call_soon_threadsafe(excuse)

    async def _run_turn(self, requests: Requests) -> tuple[Any, BaseException | None]:
        watch_requests(requests)
        try:
            return await call_user_code(self._function, self._conversation, self._tools), None
        except BaseException as error:
            return None, error

    async def close(self) -> None:
        if self._turn and self._turn.cancel():
            _stopping.add(self._turn)
            self._turn.add_done_callback(_stopping.discard)
        await self._stepper.close()

    async def _end_with(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | InputError):
            raise error
        problem, cause = await in_thread(find_cause, error)
        said = scrub(describe(cause))
        if problem == "no_key":
            raise InputError(f"the agent has no key for its model provider: {said}")
        if problem == "bad_key":
            raise InputError(f"the agent's model provider refused its key: {said}")
        if problem != "crash":
            self._recorder.end_with(problem, said)
        if isinstance(error, TimeoutError) and self._recorder.activity.blocked > max(0.1, self._recorder.seconds / 2):
            self._recorder.end_with("silent", f"other attempts blocked the event loop, and the agent raised {said}")
        await self._stepper.record_refused_calls()
        self._recorder.end_with("crash", f"the agent raised {said}")

    def _report(self, usage: Usage) -> None:
        if threading.get_ident() == self._loop_thread:
            self._stepper.count(usage)
        elif self._recorder.over:
            raise AttemptOver
        else:
            asyncio.run_coroutine_threadsafe(self._report_from_thread(usage), self._loop).result()

    async def _report_from_thread(self, usage: Usage) -> None:
        self._stepper.count(usage)
