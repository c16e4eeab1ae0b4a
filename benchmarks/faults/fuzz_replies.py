"""Damaged replies, streams, error bodies and token counts must give a step or a named error: no traceback, no hang.

A step must also be storable, and fit into the next request. Only the connection is replaced, and one reply in 25 goes
through a real one.
"""

import asyncio
import copy
import json
import math
import random
import time
from collections import Counter
from types import SimpleNamespace

import msgspec
from models.replies import NAMES, REPLY, chunk, events_of, stream

from tracegrade import Model, Price
from tracegrade.errors import InfrastructureError, InputError, RunPaused
from tracegrade.models.base import ContextOverflow, GarbledReply
from tracegrade.models.connect import connect
from tracegrade.testing import MockServer, Response
from tracegrade.trace import Message, Step

CASES = {"short": 2_500, "full": 100_000}
MOST_SECONDS = 2.0  # of CPU for one reply; the largest have a few hundred kilobytes
NAMED_ERRORS = (InfrastructureError, InputError, RunPaused, ContextOverflow, GarbledReply)
TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": {"type": "object"}}}]

_DEEP = "\0deep"  # stands for nesting that json.dumps would not write
_ODD = [
    *(None, True, False, 0, -1, 1.5, 2**53 - 1, 2**64, 10**400, 1e308, math.nan, math.inf, _DEEP, _DEEP, _DEEP),
    *(
        "",
        " ",
        "x",
        "\ud800",
        "\0",
        "{",
        "[]",
        "null",
        '{"a": 1e999}',
        '{"a": "\\ud800"}',
        "9" * 5000,
        "\u0664\u0662\u0669",
    ),
    *("text", "tool_use", "thinking", "reasoning", "message", "function_call", "refusal", "error", "length"),
    *([], [None], [[]], ["x"], [1], [{}], {}, {"": None}, {"type": []}, {"text": 1}, {"index": 0}, {"type": "text"}),
]
_FIELDS = ("type", "text", "content", "error", "index", "id", "name", "usage", "summary", "reasoning", "function")
_PROSE = (
    " ",
    "\n",
    "\t",
    "<think>",
    "<think></think>",
    "[THINK]",
    "<tool_call>",
    "```",
    "a(",
    "a.",
    '"name":',
    "model ",
)
_PROSE += ('"arguments": ', "<function=", "/", "//", "<title>", '"quotaid": "', "input token count", "stream", "data:")
_STATUSES = (200, 200, 201, 301, 400, 401, 402, 403, 404, 413, 422, 429, 500, 503, 599)
_WAITS = ("1", "-1", "nan", "1e400", "soon", "", "Mon, 99 Foo 9999", "Fri, 31 Dec 9999 23:59:59 -2359", "1 Jan 0 0:0")
_COUNTS = {
    "prompt_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 5},
    "completion_tokens_details": {"reasoning_tokens": 4},
    "cache_read_input_tokens": 7,
    "cache_creation_input_tokens": 9,
    "cache_creation": {"ephemeral_1h_input_tokens": 3},
}
_ERRORS = [
    {"error": {"message": "Slow down", "type": "rate_limit_error", "code": 429, "metadata": {"raw": "busy"}}},
    {"error": {"message": "The maximum context length is 4096 tokens", "code": "context_length_exceeded"}},
    {"error": {"message": "stream_options is not supported; streaming is required", "status": 400}},
    [{"error": {"code": 429, "details": [{"retryDelay": "7s"}, {"quotaId": "PerDay"}]}}],
    {"choices": [{"error": {"code": "tool_use_failed"}}], "detail": [{"msg": "Bad field"}]},
]


def sound_reply(protocol, rng):
    calls = [("get_order", {"order": "A1"})] * rng.randrange(3)
    if protocol == "openai":
        reply = REPLY[protocol]("<think>Hm.</think>Here.", calls)
        details = [{"type": "reasoning.text", "index": 0, "text": "Hm."}]
        reply["choices"][0]["message"] |= {"reasoning_content": "Hm.", "reasoning_details": details}
    elif protocol == "anthropic":
        reply = REPLY[protocol]("Here.", calls, [{"type": "thinking", "thinking": "Hm.", "signature": "s"}])
    else:
        thought = {"type": "reasoning", "id": "rs", "summary": [{"text": "Hm."}]}
        reply = REPLY[protocol]("Here.", calls, [thought | rng.choice([{}, {"encrypted_content": "e"}])])
    reply["usage"] |= {name: copy.deepcopy(value) for name, value in _COUNTS.items() if rng.random() < 0.3}
    return reply | {"service_tier": "default"}


def odd_value(rng):
    if rng.random() < 0.04:  # what makes a careless pattern take quadratic time
        return rng.choice(("", *_PROSE)) + rng.choice(_PROSE) * 20_000 + rng.choice(("", *_PROSE))
    return copy.deepcopy(rng.choice(_ODD))


def places(value, depth=0):
    if isinstance(value, dict | list) and depth < 12:
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key], depth + 1)


def damage_value(value, rng):
    for _ in range(rng.randint(1, 3)):
        if not (found := list(places(value))):
            break
        (parent, key), how = rng.choice(found), rng.random()
        if how < 0.15:
            del parent[key]
        elif how < 0.3:
            other, at = rng.choice(found)
            parent[key] = copy.deepcopy(other[at])
        else:
            parent[rng.choice(_FIELDS) if how < 0.45 and isinstance(parent, dict) else key] = odd_value(rng)
    return value


def damage_bytes(body, rng):
    start, end = sorted(rng.randint(0, len(body)) for _ in range(2))
    noise = rng.choice((b"\xff", b"\0", b"\r", b"\n\n", b"\xef\xbb\xbf", b"\nerror: x\n\n", rng.randbytes(8)))
    page = b"<html><title>" + body
    return rng.choice((body[:end], body[:start] + body[end:], body[:end] + body[start:], body[:end] + noise, page))


def damaged_reply(protocol, rng):
    kind, status = rng.choice(("whole", "whole", "stream", "stream", "error")), 200
    value = sound_reply(protocol, rng)
    if kind == "error":
        value, status = copy.deepcopy(rng.choice(_ERRORS)), rng.choice(_STATUSES)
    elif kind == "stream":
        value = copy.deepcopy(events_of(value))
        if protocol == "openai":
            value[1:1] = [chunk(reasoning_details=[{"type": "t", "index": 0, "text": "a"}]) for _ in range(2)]
    value = damage_value(value, rng)
    text = stream(value).body if kind == "stream" else json.dumps(value)
    depth = rng.choice((90, 390, rng.randrange(900, 1000), 5000))
    opening, closing = rng.choice((("[", "]"), ('{"choices":', "}"), ('{"text":', "}")))
    body = text.replace(json.dumps(_DEEP), f"{opening * depth}1{closing * depth}").encode(errors="surrogatepass")
    headers = {rng.choice(("Retry-After", "retry-after-ms", "Location")): rng.choice(_WAITS)}
    return Response(status, damage_bytes(body, rng) if rng.random() < 0.15 else body, headers)


class Canned:
    """In the place of aiohttp's session."""

    def __init__(self, reply):
        self._reply = reply

    async def post(self, url, data, **options):
        reply, chunks = self._reply, [b"", self._reply.body]

        async def readany():
            return chunks.pop()

        content = SimpleNamespace(readany=readany, at_eof=lambda: False)
        return SimpleNamespace(status=reply.status, headers=reply.headers, content=content, release=lambda: None)

    async def close(self):
        pass


async def converse(client):
    thread = client.thread(TOOLS)
    thread.add(Message("user", "Where is order A1?"))
    for _ in range(2):
        step = await thread.next_step(lambda seconds: None)
        msgspec.json.decode(msgspec.json.encode(step), type=Step)
        counts = msgspec.structs.astuple(step.usage)
        assert all(count is None or 0 <= count < math.inf for count in counts), step.usage
        thread.add(step)


async def try_case(server, seed, number):
    rng = random.Random(f"{seed}/{number}")
    protocol = rng.choice(list(NAMES))
    reply = damaged_reply(protocol, rng)
    settings = {"max_retries": 0, "max_tokens": 4096, "price": Price(1, 2), "request_timeout": 30}
    client = connect(Model(NAMES[protocol], base_url=server.url, **settings))
    if number % 25:
        client._transport._session = Canned(reply)
    server.handler = lambda request: reply
    case = f"case {number} of seed {seed}, {protocol}, HTTP {reply.status} with {reply.body[:1500]!r}"
    started = time.thread_time()
    try:
        await converse(client)
        ending = "read"
    except NAMED_ERRORS:
        ending = "refused"
    except Exception as error:
        raise AssertionError(f"{error!r} in {case}") from error
    finally:
        await client.close()
    assert time.thread_time() - started < MOST_SECONDS, f"too slow: {case}"
    return ending


def check(seed, size):
    async def try_all(server):
        return Counter([await try_case(server, seed, number) for number in range(CASES[size])])

    with MockServer(None) as server:
        endings = asyncio.run(try_all(server))
    assert min(endings["read"], endings["refused"]) > CASES[size] / 5, f"the damage is one-sided: {endings}"
    return f"{CASES[size]:,} damaged replies: {endings['read']:,} read, {endings['refused']:,} met with a named error"
