"""Stops a run whose model cannot work before money is spent, with no extra request when all is well."""

import asyncio
import contextlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InfrastructureError, InputError, RunPaused
from ..grading.answer_key import AnswerKey
from ..models.base import (
    SMALLEST_WINDOW,
    TOOLS_ADVICE,
    Client,
    ContextOverflow,
    GarbledReply,
    OnWait,
    Rejected,
    Thread,
    WhileQueued,
)
from ..trace import NO_USAGE, Event, Message, Step, Usage

HEAD_START = 2.0  # seconds for which the first request is alone
MANY_WAITING = 100  # attempts; when more wait for it, that time shrinks in proportion, since they all stand idle
SMALL_RUN = 12  # attempts; a run this small costs too little to be worth a probe
LONG_PROMPT_WORDS = 12_000
NO_CALLS = f"The model never called a tool, though tasks need tools. The fault may be its server's. {TOOLS_ADVICE}"

_SKIP = "To run all the same, give --no-preflight."
_REQUEST = "Call the tool ping."
_PING = {
    "type": "function",
    "function": {"name": "ping", "description": "Check the line.", "parameters": {"type": "object", "properties": {}}},
}
_WORDS = ("apple", "river", "stone", "cloud", "green", "table", "horse", "light", "paper", "water", "house", "music")


class Preflight:
    """A `Client` that holds back all but the first request, until one reply has shown that the model works.

    `expects_calls` is whether a first reply of plain text is reason enough to probe for tool calls.
    """

    def __init__(self, client: Client, *, expects_calls: bool) -> None:
        self.passed = False
        self._client = client
        self._expects_calls = expects_calls
        self._began_at: float | None = None
        self._waiting = 0
        self._others_may_ask = asyncio.Event()
        self._checking = asyncio.Lock()
        self._failure: InputError | None = None
        self._spend: Usage | None = None
        self._notes: list[str] = []

    @property
    def config(self) -> dict[str, Any]:
        return self._client.config

    @property
    def identity(self) -> object:
        return self._client.identity

    def reprice(self, usage: Usage) -> Usage:
        return self._client.reprice(usage)

    @property
    def secrets(self) -> Sequence[str]:
        return self._client.secrets

    @property
    def priced(self) -> bool:
        return self._client.priced

    @property
    def notes(self) -> list[str]:
        notes = [*self._client.notes, *self._notes]
        if self._spend is None:
            return notes
        tokens = "an unknown number of" if self._spend.tokens is None else f"{self._spend.tokens:,}"
        cost = f" (${self._spend.cost:.2g})" if self._spend.cost else ""
        return [*notes, f"The preflight used {tokens} tokens{cost}, which no metric counts."]

    def thread(self, tools: Sequence[dict[str, Any]], *, must_call: bool = False) -> Thread:
        thread = self._client.thread(tools, must_call=must_call)
        return thread if self.passed else _CheckedThread(thread, self)

    async def close(self) -> None:
        await self._client.close()

    async def probe_up_front(self) -> None:
        """Send one long prompt, to find a server that silently truncates prompts or cannot call tools."""
        filler = " ".join(random.Random(0).choices(_WORDS, k=LONG_PROMPT_WORDS))
        step = None
        try:
            step = await self._ask(f"Ignore these words: {filler}\n\n{_REQUEST}")
        except (ContextOverflow, GarbledReply, InfrastructureError) as error:
            self._notes.append(f"The preflight's prompt of {LONG_PROMPT_WORDS:,} words got no reply: {error}")
        else:
            self._check_window(step.usage.prompt_tokens if step.usage else None)
        if step is None or not step.calls:
            await self._probe_tools()
        self.passed = True

    async def next_step(self, thread: Thread, on_wait: OnWait, while_queued: WhileQueued) -> Step:
        """Ask in the wrapped client's thread, and check the reply if the preflight has yet to pass."""
        if self.passed:
            return await thread.next_step(on_wait, while_queued)
        await self._wait_for_turn(while_queued)
        try:
            step = await thread.next_step(on_wait, while_queued)
            if self.passed and not self._failure:
                return step
            # Replies that arrive meanwhile wait too, so that a run which is refused has recorded nothing.
            with while_queued():
                async with self._checking:
                    await self._check_reply(step)
            return step
        except InputError as error:
            self._failure = error
            raise
        finally:
            self._others_may_ask.set()

    async def _wait_for_turn(self, while_queued: WhileQueued) -> None:
        loop = asyncio.get_running_loop()
        if self._began_at is None:
            self._began_at = loop.time()
            loop.call_later(HEAD_START, self._others_may_ask.set)
            return
        self._waiting += 1
        if self._waiting % MANY_WAITING == 0:
            loop.call_at(self._began_at + HEAD_START * MANY_WAITING / self._waiting, self._others_may_ask.set)
        with while_queued():
            await self._others_may_ask.wait()
            if self._checking.locked():
                async with self._checking:
                    pass
        if self._failure:
            raise self._failure

    async def _check_reply(self, step: Step) -> None:
        if self._failure:
            raise self._failure
        if not (self.passed or step.calls) and (self._expects_calls or "call_in_prose" in step.flags):
            await self._probe_tools()
        self.passed = True

    async def _probe_tools(self) -> None:
        """Ask for a call. An outage, or a reply that ran out of tokens while thinking, is not a failure."""
        try:
            step = await self._ask(_REQUEST)
        except GarbledReply:  # the server does look for calls
            return
        except (ContextOverflow, InfrastructureError, RunPaused) as error:
            self._notes.append(f"The preflight could not tell whether tool calls work: {error}")
            return
        if step.calls:
            return
        if step.stop_reason == "truncated" and not step.text.strip():
            self._notes.append("The preflight could not tell whether tool calls work: thinking used up the token cap.")
            return
        what = "wrote the call as text" if "call_in_prose" in step.flags else "made no call"
        raise InputError(f"Told to call a tool, {self._client.config['model']} {what}. {TOOLS_ADVICE} {_SKIP}")

    async def _ask(self, prompt: str) -> Step:
        with contextlib.suppress(Rejected):  # some servers, and some models that think, refuse a forced call
            return await self._ask_once(prompt, must_call=True)
        return await self._ask_once(prompt, must_call=False)

    async def _ask_once(self, prompt: str, *, must_call: bool) -> Step:
        thread = self._client.thread([_PING], must_call=must_call)
        thread.add(Message("user", prompt))
        step = await thread.next_step(lambda seconds: None)
        self._spend = (self._spend or NO_USAGE) + (step.usage or Usage())
        return step

    def _check_window(self, counted: int | None) -> None:
        if counted is None or counted < SMALLEST_WINDOW:
            self._notes.append("The preflight could not check the context window: the server does not count prompts.")
        elif counted < LONG_PROMPT_WORDS * 0.75:  # a word is a token or more; the margin is for odd tokenizers
            raise InputError(
                f"The server counted {counted:,} tokens in a prompt of {LONG_PROMPT_WORDS:,} words, so it cuts long "
                f"prompts without saying so. Raise its context size (OLLAMA_CONTEXT_LENGTH in Ollama). {_SKIP}"
            )


@dataclass
class _CheckedThread:
    thread: Thread
    preflight: Preflight

    def add(self, event: Event) -> None:
        self.thread.add(event)

    async def next_step(self, on_wait: OnWait, while_queued: WhileQueued = contextlib.nullcontext) -> Step:
        return await self.preflight.next_step(self.thread, on_wait, while_queued)


def needs_tools(key: AnswerKey) -> bool:
    """Whether the task's reference has the agent call a tool."""
    return any(expected.call.actor == "agent" for expected in key.grading.reference or ())
