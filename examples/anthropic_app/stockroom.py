"""A stockroom assistant: a hand-written loop on Anthropic Messages, streamed, which runs a reply's calls at once."""

import asyncio
import json
import os
import re
import sqlite3
import uuid

from anthropic import AsyncAnthropic

client = AsyncAnthropic()
SESSIONS: dict[str, list] = {}
SYSTEM = "You keep the stock of a bicycle workshop. Count a part before you change it. Ask before you write parts off."
FIELDS = {"sku": {"type": "string"}, "units": {"type": "integer"}, "why": {"type": "string"}}


def query(sql, *values):
    with sqlite3.connect(os.environ["STOCK_DB"]) as db:
        return db.execute(sql, values).fetchall()


def count_part(sku):
    """How many units of a part are on the shelf."""
    if not (rows := query("SELECT units FROM parts WHERE sku = ?", sku)):
        raise LookupError(f"There is no part {sku}.")
    return {"sku": sku, "units": rows[0][0]}


def receive_part(sku, units):
    """Add delivered units to the stock."""
    query("UPDATE parts SET units = units + ? WHERE sku = ?", units, sku)
    return count_part(sku)


def write_off(sku, units, why):
    """Take damaged or lost units out of the stock. The user must have confirmed it."""
    query("INSERT INTO write_offs VALUES (?, ?, ?, ?)", str(uuid.uuid4()), sku, units, why)
    return receive_part(sku, -units)


def describe(tool):
    names = tool.__code__.co_varnames[: tool.__code__.co_argcount]
    schema = {"type": "object", "properties": {name: FIELDS[name] for name in names}, "required": list(names)}
    return {"name": tool.__name__, "description": tool.__doc__, "input_schema": schema}


TOOLS = {tool.__name__: tool for tool in (count_part, receive_part, write_off)}


async def use(block, is_confirmed):
    try:
        if block.name == "write_off" and not is_confirmed:
            raise PermissionError("The user has not confirmed this. Ask them first.")
        result = {"content": json.dumps(await asyncio.to_thread(TOOLS[block.name], **block.input))}
    except Exception as error:
        result = {"content": str(error), "is_error": True}
    return {"type": "tool_result", "tool_use_id": block.id, **result}


async def chat(session_id, text):
    """Yields the reply as it is written."""
    history = SESSIONS.setdefault(session_id, [])
    history.append({"role": "user", "content": text})
    is_confirmed = bool(re.match(r"(yes|confirm)", text, re.IGNORECASE))
    options = {"model": "claude-sonnet-4-5", "max_tokens": 1024, "tools": list(map(describe, TOOLS.values()))}
    while True:
        async with client.messages.stream(system=SYSTEM, messages=history, **options) as stream:
            async for piece in stream.text_stream:
                yield piece
            message = await stream.get_final_message()
        history.append({"role": "assistant", "content": message.content})
        if not (uses := [block for block in message.content if block.type == "tool_use"]):
            return
        history.append({"role": "user", "content": await asyncio.gather(*(use(each, is_confirmed) for each in uses))})
