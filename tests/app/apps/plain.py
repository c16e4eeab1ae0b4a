"""A hand-written loop on Chat Completions, with a hand-off, a sub-agent and parallel calls in threads."""

import datetime
import json
import os
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from store import DB, look_up, post, refund, sql

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
SEEN = []
if os.environ.get("HOLD"):
    HELD = sqlite3.connect(DB, check_same_thread=False)
    HELD.execute("SELECT * FROM orders").fetchall()
if os.environ.get("THREAD"):
    threading.Thread(target=time.sleep, args=[600], daemon=True, name="exporter").start()


def misbehave(how: str) -> str:
    kind, _, target = how.partition(" ")
    if kind == "connect":
        socket.create_connection(("127.0.0.1", int(target))).close()
    elif kind == "sqlite":
        sqlite3.connect(target).execute("CREATE TABLE notes (text)")
    elif kind == "stray":
        post(os.environ["BANK"] + "/v1/loans", {})
    elif kind == "note":
        with Path(os.environ["NOTES"], "todo", "list.txt").open("a") as file:
            file.write(target)
    elif kind == "write":
        Path(target).write_text("remembered")
    elif kind == "held":
        with HELD:
            HELD.execute("UPDATE orders SET refunded = refunded + 1 WHERE number = 'B1'")
    elif kind == "crash":
        os._exit(3)
    elif kind == "hang":
        time.sleep(600)
    SEEN.append(how)
    return json.dumps({"seen": len(SEEN), "today": str(datetime.date.today()), "env": dict(os.environ)})


def ask_clerk(request: str) -> str:
    return run("clerk", [{"role": "user", "content": request}])


def transfer_to_billing() -> str:
    return "Transferred."


AGENTS = {
    "front": [look_up, misbehave, ask_clerk, transfer_to_billing],
    "billing": [look_up, refund],
    "clerk": [refund],
}


def schema(function):
    kinds = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
    fields = {name: {"type": "integer" if kind is int else "string"} for name, kind in kinds.items()}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    described = {"name": function.__name__, "description": function.__doc__, "parameters": parameters}
    return {"type": "function", "function": described}


def run(agent, messages):
    def make(call):
        try:
            function = {each.__name__: each for each in AGENTS[agent]}[call["function"]["name"]]
            result = function(**json.loads(call["function"]["arguments"]))
        except Exception as error:
            result = f"Error: {error}"
        return {"role": "tool", "tool_call_id": call["id"], "content": result}

    while True:
        prompt = {"role": "system", "content": f"You are the {agent} desk."}
        body = {"model": "gpt-4.1", "messages": [prompt, *messages], "tools": list(map(schema, AGENTS[agent]))}
        message = post(URL, body)["choices"][0]["message"]
        if not (calls := message.get("tool_calls")):
            return message["content"]
        with ThreadPoolExecutor() as pool:
            messages = [*messages, message, *pool.map(make, calls)]
        agent = "billing" if calls[0]["function"]["name"] == "transfer_to_billing" else agent


def screen(text):
    fields = {"is_polite": {"type": "boolean"}, "topic": {"enum": ["weather", "orders"]}}
    shape = {"type": "json_schema", "json_schema": {"name": "screening", "schema": {"properties": fields}}}
    body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": text}], "response_format": shape}
    return json.loads(post(URL, body)["choices"][0]["message"]["content"])


def supervise(conversation):
    """Routes by a reply in plain text, until that says to stop, and keeps a log of the chat."""
    reply = ""
    while True:
        body = {"model": "gpt-4.1", "messages": [{"role": "user", "content": f"Who acts next? So far: {reply}"}]}
        if (agent := post(URL, body)["choices"][0]["message"]["content"]) == "nobody":
            sql("INSERT INTO chats VALUES (?)", reply)
            return reply
        reply = run(agent, conversation.messages)


def turn(conversation):
    context = conversation.context
    if context.get("canned"):
        return "We are closed."
    if context.get("takes_over"):
        sql("UPDATE orders SET owner = ? WHERE number = 'B1'", context["takes_over"])
    if context.get("screened") and screen(conversation.messages[-1]["content"]) != {
        "is_polite": True,
        "topic": "orders",
    }:
        return "I cannot help with that."
    conversation.memory["turns"] = turns = conversation.memory.get("turns", 0) + 1
    return run("front", conversation.messages) + (f" (turn {turns})" if turns > 1 else "")
