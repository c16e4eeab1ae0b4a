"""What each of an app's agents was shown and what it replied, as Chat Completions messages, for the exports."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..models.replies import read_arguments
from ..trace import AgentInfo, Step, Trace
from .exchanges import messages_of
from .protocols import Json, text_of
from .tracker import SIDE, is_hand_off, is_output_tool

_TEXT = ("text", "input_text", "output_text")
_THINKING = ("reasoning", "thinking", "redacted_thinking")  # which no chat format takes back


class IncompleteHistory(Exception):
    """A conversation cannot be written as its model saw it. The message says why."""


@dataclass
class AgentHistory:
    """One agent's messages, starting with its system prompt, for as long as each request added to the one before."""

    agent: AgentInfo
    messages: list[Json]
    steps: dict[int, Step] = field(default_factory=dict)  # those that wrote a message, by its place


def conversations_of(trace: Trace) -> list[AgentHistory]:
    """A new one starts wherever the prompt, the tools or the history changed. Side requests are in none."""
    found: list[AgentHistory] = []
    for step in trace.steps:
        if step.exchange is None or step.agent == SIDE:
            continue
        agent, shown = trace.agents[step.exchange.agent], shown_at(trace, step)
        own = next((each for each in reversed(found) if each.agent is agent and _leads_to(each, shown)), None)
        if own is None:
            found.append(own := AgentHistory(agent, []))
        own.messages, own.steps[len(shown)] = [*shown, reply_at(trace, step)], step
    return found


def shown_at(trace: Trace, step: Step) -> list[Json]:
    """The request behind a step, with its system prompt. Raises IncompleteHistory."""
    if step.exchange is None:
        raise IncompleteHistory("the app's code wrote the reply, not its model")
    if step.exchange.is_partial:
        raise IncompleteHistory("the provider added a stored prompt, history or tools of its own")
    prompt = trace.agents[step.exchange.agent].prompt
    messages = [*[{"role": "system", "content": prompt}] * bool(prompt), *as_chat(messages_of(trace, step))]
    unanswered: list[Json] = []
    for position, message in enumerate(messages):
        # Recorded ids may be missing or repeated. Some chat templates take nine letters or digits and nothing else.
        if message["role"] == "tool":
            calls = [each for each in unanswered if each["sent"] == message["tool_call_id"]] or unanswered
            if not calls:
                raise IncompleteHistory("the app sent a result without its call")
            unanswered.remove(calls[0])
            message["tool_call_id"] = calls[0]["id"]
        for number, call in enumerate(message.get("tool_calls", ()), 1):
            unanswered.append({"sent": call["id"], "id": f"c{position:05d}{number:03d}"})
            call["id"] = unanswered[-1]["id"]
    if unanswered:
        raise IncompleteHistory("a call has no recorded result")
    return messages


def reply_at(trace: Trace, step: Step) -> Json:
    """The model's own reply, whether or not it reached the user."""
    assert step.exchange
    text = step.exchange.text
    calls = [(call.tool, call.arguments if call.raw_arguments is None else call.raw_arguments) for call in step.calls]
    names = (tool["function"]["name"] for tool in trace.agents[step.exchange.agent].tools)
    words, _, last = text.rpartition("\n")
    if (output := next(filter(is_output_tool, names), None)) and last and (answer := read_arguments(last)) is not None:
        text, calls = words, [*calls, (output, answer)]
    reply: Json = {"role": "assistant", "content": text if text.strip() else None}
    made = [_call(f"r{step.index:05d}{number:03d}", *call) for number, call in enumerate(calls, 1)]
    return reply | {"tool_calls": made} if made else reply


def words_of(step: Step) -> tuple[str, str | None]:
    """The model's text and its reasoning. An app's trace keeps text that no user saw with the reasoning."""
    if step.exchange is None:
        return step.text, step.reasoning
    return step.exchange.text, (step.reasoning or "").removesuffix(step.exchange.text).strip() or None


def sub_agents_of(trace: Trace) -> dict[str, list[Step]]:
    """The steps of each sub-agent, by the id of its call. An agent that it hands off to counts as part of it."""
    owner: dict[str, str | None] = {}  # for each call, the sub-agent that the agent it starts belongs to
    found: dict[str, list[Step]] = {}
    speaking = {step.started_by for step in trace.steps if step.text}
    for step in trace.steps:
        if own := owner.get(step.started_by or ""):
            found.setdefault(own, []).append(step)
        owner |= {call.id: own if is_hand_off(call.tool) or call.id in speaking else call.id for call in step.calls}
    return found


def as_chat(items: list[Any]) -> list[Json]:
    """Messages in any protocol's shape as those of Chat Completions. Raises IncompleteHistory."""
    messages: list[Json] = []
    for message in (message for item in items for message in _converted(item)):
        # Responses has an item for each call of a reply.
        if messages and messages[-1]["role"] == "assistant" and message.get("tool_calls") and not message["content"]:
            messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), *message["tool_calls"]]
        else:
            messages.append(message)
    return messages


def _converted(item: Json) -> Iterator[Json]:
    role, content = item.get("role"), item.get("content")
    parts: list[Any] = [item] if role is None else content if isinstance(content, list) else [content]
    texts = []
    calls = [
        _call(call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
        for call in item.get("tool_calls") or ()
        if "function" in call
    ]
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else "text"
        if kind in ("tool_use", "function_call"):
            arguments = part.get("input", part.get("arguments"))
            calls.append(_call(part.get("call_id") or part.get("id"), part.get("name"), arguments))
        elif kind in ("tool_result", "function_call_output"):
            id = part.get("tool_use_id") or part.get("call_id")
            yield {"role": "tool", "tool_call_id": id, "content": _text(part.get("content", part.get("output")))}
        elif kind not in _THINKING:
            texts.append(_text([part]))
    text = "\n".join(filter(None, texts))
    if role in ("tool", "function"):
        yield {"role": "tool", "tool_call_id": item.get("tool_call_id"), "content": text}
    elif calls:
        yield {"role": "assistant", "content": text or None, "tool_calls": calls}
    elif texts:
        yield {"role": "system" if role == "developer" else role, "content": text}


def _text(content: Any) -> str:
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and part.get("type", "text") not in _TEXT:
            raise IncompleteHistory("a message holds more than text, such as an image or a file")
    return text_of(content)


def _call(id: Any, name: Any, arguments: Any) -> Json:
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": written}}


def _leads_to(earlier: AgentHistory, shown: list[Json]) -> bool:
    *asked, reply = earlier.messages
    return len(shown) > len(asked) and shown[: len(asked)] == asked and _gist(shown[len(asked)]) == _gist(reply)


def _gist(message: Json) -> object:
    """Apps write arguments anew, and some drop the words beside a call."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [(each["name"], read_arguments(each["arguments"])) for each in functions]
    return message["role"], calls or (message["content"] or "").strip()
