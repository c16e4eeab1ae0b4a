"""A run as one OTLP JSON export request, in the GenAI semantic conventions."""

import contextlib
import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TextIO

import msgspec

from ...app.conversations import IncompleteHistory, as_chat, words_of
from ...store.run import Run, offered_tools, read_info
from ...store.schema import RunInfo
from ...trace import Attempt, Call, CallGrade, Message, Step, StepGrade, Usage
from .providers import model_attributes

_INTERNAL, _CLIENT, _STATUS_ERROR = 1, 3, 2  # OTLP JSON writes enums as numbers
_TICK = 1000  # nanoseconds for work of unknown length, so that viewers keep its order


def write_otlp(run: Run, file: TextIO) -> int:
    """Write a trace for each attempt, one at a time, and return how many."""
    info = read_info(run)
    resource = {
        "service.name": "tracegrade",
        "tracegrade.suite": info.suite,
        "tracegrade.agent": info.agent,
        "tracegrade.trials": info.trials,
        "tracegrade.tools": _json(info.tools),
    }
    scope = {"name": "tracegrade", "version": info.tracegrade_version}
    file.write(f'{{"resourceSpans":[{{"resource":{_json({"attributes": _attributes(resource)})},')
    file.write(f'"scopeSpans":[{{"scope":{_json(scope)},"spans":[')
    count, separator, tools_in = 0, "\n", offered_tools(run)
    for attempt in run.attempts():
        count += 1
        for span in _AttemptSpans(attempt, info, tools_in(attempt.trace)).all():
            file.write(separator + _json(span))
            separator = ",\n"
    file.write("\n]}]}]}\n")
    return count


class _AttemptSpans:
    """A run stores how long things took, not when they began, so the spans are laid end to end."""

    def __init__(self, attempt: Attempt, info: RunInfo, schemas: list[dict[str, Any]]) -> None:
        self.schemas = schemas
        self.trace, self.grade, self.info = attempt.trace, attempt.grade, info
        self.id = hashlib.sha256(msgspec.json.encode([info.created_at, info.agent, self.trace])).hexdigest()[:32]
        self.start = _nanoseconds(self.trace.started_at or datetime.fromisoformat(info.created_at).timestamp())
        self.clock = self.start
        self.places: dict[str | None, str] = {}  # of calls, by id, for the spans of the agents that they start

    def all(self) -> Iterator[dict[str, Any]]:
        grades = iter(self.grade.steps)
        unseen: list[dict[str, Any]] = []  # only what is new goes into a step's input, or the file would grow as n²
        for position, event in enumerate(self.trace.events):
            grade = StepGrade()
            if isinstance(event, Step):
                grade = next(grades, grade)
                yield self._step(position, event, grade, unseen)
                unseen = [_reply(call) for call in event.calls if call.result is not None]
            else:
                yield self._message(position, event)
                unseen.append({"role": event.role, "parts": [{"type": "text", "content": event.text}]})
            for number, call in enumerate(event.calls):
                yield self._call(position, number, call, grade.calls[number] if number < len(grade.calls) else None)
        yield self._root()

    def _root(self) -> dict[str, Any]:
        trace, recorded = self.trace, self.trace.recorded
        schemas = recorded.schemas if recorded else self.schemas
        values = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.info.agent,
            **model_attributes(self.info, next((step.exchange for step in trace.steps if step.exchange), None)),
            "gen_ai.tool.definitions": _json([_definition(each) for each in schemas]) if schemas else None,
            **_usage(trace.usage),
            "tracegrade.task": trace.task,
            "tracegrade.trial": trace.trial,
            "tracegrade.status": self.grade.status,
            "tracegrade.reason": self.grade.reason,
            "tracegrade.ending": trace.ending,
            "tracegrade.error": trace.error,
            "tracegrade.events": len(trace.events),
            "tracegrade.calls": sum(len(event.calls) for event in trace.events),
            "tracegrade.user_usage": _json(trace.user_usage),
            "tracegrade.seconds": trace.seconds,
            "tracegrade.started_at": trace.started_at,
            "tracegrade.retries": trace.retries or None,
            "tracegrade.agents": _json(trace.agents) if trace.agents else None,
            "tracegrade.faults": trace.faults or None,
            "tracegrade.recorded": recorded and _json(msgspec.structs.replace(recorded, schemas=[])),
            "error.type": None if trace.ending == "finished" else trace.ending,
        }
        end = max(self.clock, self.start + _nanoseconds(trace.seconds or 0))
        return self._span("root", f"invoke_agent {self.info.agent}", values, self.start, end)

    def _step(self, position: int, step: Step, grade: StepGrade, unseen: list[dict[str, Any]]) -> dict[str, Any]:
        said, reasoning = words_of(step)
        texts = (("reasoning", reasoning), ("text", said))
        parts: list[dict[str, Any]] = [{"type": kind, "content": text} for kind, text in texts if text]
        for call in step.calls:
            arguments = call.arguments if call.raw_arguments is None else call.raw_arguments
            parts.append({"type": "tool_call", "id": call.id or None, "name": call.tool, "arguments": arguments})
        finish = step.stop_reason or ("tool_call" if step.calls else "stop")
        values = {
            "gen_ai.operation.name": "chat",
            **model_attributes(self.info, step.exchange),
            "gen_ai.input.messages": _json(unseen),
            "gen_ai.output.messages": _json([{"role": "assistant", "parts": parts, "finish_reason": finish}]),
            "gen_ai.response.finish_reasons": [step.stop_reason] if step.stop_reason else None,
            **_usage(step.usage),
            "tracegrade.event": position,
            "tracegrade.step": step.index,
            "tracegrade.turn": step.turn,
            "tracegrade.flags": step.flags or None,
            **_verdict(grade),
            **self._of_an_app(step),
        }
        name = f"chat {values['gen_ai.request.model'] or ''}".strip()
        span = self._next(f"{position}", name, values, step.seconds)
        self.places |= {call.id: f"{position}.{number}" for number, call in enumerate(step.calls) if step.exchange}
        return span | {"kind": _CLIENT, "parentSpanId": self._span_id(self.places.get(step.started_by, "root"))}

    def _of_an_app(self, step: Step) -> dict[str, Any]:
        """Its agent's prompt and tools, and the messages that no earlier request held."""
        if step.exchange is None:
            return {}
        agent, messages = self.trace.agents[step.exchange.agent], None
        with contextlib.suppress(IncompleteHistory):
            messages = _json(list(map(_as_parts, as_chat(step.exchange.messages))))
        own = {name: getattr(step, name) for name in ("agent", "started_by", "exchange", "text", "reasoning")}
        return {
            "gen_ai.agent.name": step.agent,
            "gen_ai.system_instructions": _json([{"type": "text", "content": agent.prompt}]) if agent.prompt else None,
            "gen_ai.tool.definitions": _json(list(map(_definition, agent.tools))) if agent.tools else None,
            "gen_ai.input.messages": messages,
            "tracegrade.app": _json(own),
        }

    def _message(self, position: int, message: Message) -> dict[str, Any]:
        values = {
            "tracegrade.event": position,
            "tracegrade.turn": message.turn,
            "tracegrade.role": message.role,
            "tracegrade.text": message.text,
            "tracegrade.is_last": message.is_last or None,
        }
        return self._next(f"{position}", f"{message.role} message", values, None)

    def _call(self, position: int, number: int, call: Call, grade: CallGrade | None) -> dict[str, Any]:
        # Other tools would count a user's call as the agent's, were it marked as a tool's span.
        by_agent = call.actor == "agent"
        values = {
            "gen_ai.operation.name": "execute_tool" if by_agent else None,
            "gen_ai.tool.name" if by_agent else "tracegrade.tool": call.tool,
            "gen_ai.tool.call.id": call.id or None,
            "gen_ai.tool.call.arguments": _json(call.arguments),
            "gen_ai.tool.call.result": call.result,
            "error.type": call.error,
            "tracegrade.event": position,
            "tracegrade.call": number,
            "tracegrade.actor": call.actor,
            "tracegrade.raw_arguments": call.raw_arguments,
            "tracegrade.error": call.error,
            "tracegrade.turn": call.turn or None,
            "tracegrade.injected": call.injected,
            **_verdict(grade),
        }
        name = f"{'execute_tool' if by_agent else 'user call'} {call.tool}"
        return self._next(f"{position}.{number}", name, values, call.seconds)

    def _next(self, place: str, name: str, values: dict[str, Any], seconds: float | None) -> dict[str, Any]:
        start = self.clock
        self.clock += max(_TICK, _nanoseconds(seconds or 0))
        span = self._span(place, name, values | {"tracegrade.seconds": seconds}, start, self.clock)
        return span | {"parentSpanId": self._span_id("root")}

    def _span(self, place: str, name: str, values: dict[str, Any], start: int, end: int) -> dict[str, Any]:
        return {
            "traceId": self.id,
            "spanId": self._span_id(place),
            "name": name,
            "kind": _INTERNAL,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(end),
            "attributes": _attributes(values),
            "status": {"code": _STATUS_ERROR, "message": values["error.type"]} if values.get("error.type") else {},
        }

    def _span_id(self, place: str) -> str:
        return hashlib.sha256(f"{self.id}/{place}".encode()).hexdigest()[:16]


def _reply(call: Call) -> dict[str, Any]:
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call.id or None, "response": call.result}]}


def _as_parts(message: dict[str, Any]) -> dict[str, Any]:
    """A Chat Completions message in the conventions' shape."""
    if message["role"] == "tool":
        return _reply(Call("", {}, message["tool_call_id"] or "", result=message["content"]))
    parts = [{"type": "text", "content": message["content"]}] * bool(message["content"])
    parts += [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
    return {"role": message["role"], "parts": parts}


def _definition(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", **schema.get("function", schema)}


def _verdict(grade: StepGrade | CallGrade | None) -> dict[str, Any]:
    if grade is None or grade.verdict is None:
        return {}
    return {"tracegrade.verdict": grade.verdict, "tracegrade.reason": grade.reason, "tracegrade.source": grade.source}


def _usage(usage: Usage | None) -> dict[str, Any]:
    """The conventions count cached tokens within the input, and reasoning within the output."""
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": (usage.cache_write or 0) + (usage.cache_write_1h or 0) or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        "tracegrade.usage": _json(usage),
    }


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in values.items() if value is not None]


def _value(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_value, value))}}
    return {"stringValue": value}


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
