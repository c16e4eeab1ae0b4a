"""The least that an app needs: a loop on Chat Completions over functions without arguments."""

import asyncio
import inspect
import json
import os
import urllib.request


def ask(messages, tools):
    offered = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    body = json.dumps({"model": os.environ.get("MODEL", "gpt-4.1"), "messages": messages, "tools": offered}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def converse(conversation, *functions):
    messages, tools = conversation.messages[-1:], {each.__name__: each for each in functions}
    while calls := (message := ask(messages, tools)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            try:
                result = tools[call["function"]["name"]]()
                result = asyncio.run(result) if inspect.iscoroutine(result) else result
            except BaseException as error:
                result = f"Swallowed {error!r}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return message["content"]
