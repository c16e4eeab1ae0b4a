"""Mock replies in each protocol, whole and streamed."""

import itertools
import json

from tracegrade.testing import Response, completion

# By protocol. The mock tells Anthropic's requests from Chat Completions by the model's name.
NAMES = {"openai": "openai/mock", "openai-responses": "openai-responses/mock", "anthropic": "anthropic/claude-mock"}

_numbers = itertools.count(1)


def response(text=None, calls=(), before=(), **fields):
    items = list(before)
    if text is not None:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        head = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "status": "completed"}
        items.append({**head, "content": content})
    for name, given in calls:
        number, arguments = next(_numbers), given if isinstance(given, str) else json.dumps(given)
        head = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        items.append({**head, "name": name, "arguments": arguments})
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    head = {"id": "resp_1", "object": "response", "status": "completed", "error": None}
    return {**head, "output": items, "usage": usage, **fields}


def message(text=None, calls=(), before=(), **fields):
    blocks = [*before, *([] if text is None else [{"type": "text", "text": text}])]
    blocks += [{"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": n, "input": given} for n, given in calls]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-mock"}
    usage = {"input_tokens": 100, "output_tokens": 10}
    return {**head, "content": blocks, "stop_reason": "tool_use" if calls else "end_turn", "usage": usage, **fields}


REPLY = {"openai": completion, "openai-responses": response, "anthropic": message}


def streamed(reply):
    return stream(events_of(reply))


def stream(events, newline="\n"):
    text = ": keep-alive\n\n"
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        text += f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"
    return Response(200, text.replace("\n", newline), {"Content-Type": "text/event-stream"})


def events_of(reply):
    return list((_chunks if "choices" in reply else _response_events if "output" in reply else _message_events)(reply))


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "mock", "choices": [choice]}


def _pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def _chunks(reply):
    (choice,) = reply["choices"]
    yield chunk(role="assistant", content="")
    for name in ("reasoning_content", "content"):
        yield from (chunk(**{name: piece}) for piece in _pieces(choice["message"].get(name) or ""))
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk(tool_calls=[{**call, "index": index, "function": {**call["function"], "arguments": ""}}])
        for piece in _pieces(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(choice["finish_reason"])
    yield {**chunk(), "choices": [], "usage": reply.get("usage")}
    yield "[DONE]"


def _response_events(reply):
    yield {"type": "response.created", "response": {**reply, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(reply["output"]):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _message_events(reply):
    opening = {**reply, "content": [], "stop_reason": None, "usage": {**reply["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(reply["content"]):
        empty = {name: "" for name in ("text", "thinking", "signature") if name in block}
        deltas = [{"type": f"{name}_delta", name: piece} for name in empty for piece in _pieces(block[name])]
        if "signature" in block:  # which comes whole
            deltas = [delta for delta in deltas if "signature" not in delta]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if "input" in block:
            empty, given = {"input": {}}, block["input"]
            written = given if isinstance(given, str) else json.dumps(given) if given else ""
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_pieces(written)]]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {name: count for name, count in reply["usage"].items() if "output" in name} | {"input_tokens": None}
    yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}
