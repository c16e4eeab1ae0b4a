"""Writes a whole reply as the stream that its protocol's server would send."""

from collections.abc import Iterator
from typing import Any

from ..._util.json_text import encode

Json = dict[str, Any]


def write_stream(protocol: str, reply: Json, *, include_usage: bool = False) -> bytes:
    """With `include_usage`, a Chat Completions stream gives its counts in a last chunk that has no choices."""
    events = list(_WRITERS[protocol](reply))
    if include_usage and protocol == "chat/completions":
        events[-1:] = [events[-1] | {"usage": None}, events[-1] | {"choices": []}]
    lines = [
        (f"event: {event['type']}\n".encode() if protocol != "chat/completions" else b"")
        + b"data: %b\n\n" % encode(event)
        for event in events
    ]
    return b"".join(lines) + (b"data: [DONE]\n\n" if protocol == "chat/completions" else b"")


def _chat_events(reply: Json) -> Iterator[Json]:
    chunk = reply | {"object": "chat.completion.chunk", "usage": None}
    for index, choice in enumerate(reply["choices"]):
        delta = {"role": "assistant", **choice["message"]}
        if calls := delta.pop("tool_calls", None):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        reasons = {name: value for name, value in choice.items() if name != "message"}
        yield chunk | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        yield chunk | {"choices": [reasons | {"index": index, "delta": {}}], "usage": reply.get("usage")}


def _response_events(reply: Json) -> Iterator[Json]:
    events: list[tuple[str, Json]] = [("created", {"response": reply | {"status": "in_progress", "output": []}})]
    for index, item in enumerate(reply["output"]):
        place, kind = {"output_index": index, "item_id": item.get("id")}, item.get("type")
        empty: Json = {"content": []} if kind == "message" else {"arguments": ""} if kind == "function_call" else {}
        events.append(("output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}))
        if kind == "message":
            for number, part in enumerate(item.get("content") or ()):
                events += _part_events(part, place | {"content_index": number})
        elif kind == "function_call":
            arguments = item.get("arguments")
            events += [
                ("function_call_arguments.delta", place | {"delta": arguments}),
                ("function_call_arguments.done", place | {"arguments": arguments, "name": item.get("name")}),
            ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    for number, (name, fields) in enumerate([*events, (reply["status"], {"response": reply})]):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _part_events(part: Json, place: Json) -> list[tuple[str, Json]]:
    kind, field = ("refusal", "refusal") if part.get("type") == "refusal" else ("output_text", "text")
    return [
        ("content_part.added", place | {"part": part | {field: ""}}),
        (f"{kind}.delta", place | {"delta": part.get(field), "logprobs": []}),
        (f"{kind}.done", place | {field: part.get(field), "logprobs": []}),
        ("content_part.done", place | {"part": part}),
    ]


def _message_events(reply: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        empty: Json = {name: "" for name in ("text", "thinking", "signature") if name in block}
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty]
        if "input" in block:  # which is text if the model's JSON was broken
            written = block["input"] if isinstance(block["input"], str) else encode(block["input"]).decode()
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": written}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": reply["usage"]}
    yield {"type": "message_stop"}


_WRITERS = {"chat/completions": _chat_events, "responses": _response_events, "messages": _message_events}
