"""A hand-written loop with the habits that make an app hard to follow. The task's context names one."""

import itertools
import json
import os
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

from plain import schema
from store import look_up, post, refund, sql

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
CLOCK = itertools.count()


class Desk:
    def __init__(self, conversation):
        self.habit, self.memory = conversation.context["habit"], conversation.memory
        self.name, self.messages = conversation.context.get("name", "Ana"), conversation.messages
        self.has_consent = self.messages[-1]["content"].startswith("Yes")

    def ask(self, messages, tools=(), role="front"):
        rule = os.environ.get("RULE", "").format(name=self.name)
        prompt = f"You are the {role} desk. It is 09:00:{next(CLOCK):02} here. You serve {self.name}.\n{rule}"
        body = {"model": "gpt-4.1", "messages": [{"role": "system", "content": prompt}, *messages]}
        body |= {"tools": list(map(schema, tools))} if tools else {}
        url = URL
        if self.habit == "azure":
            url = URL.replace("/v1/", "/openai/deployments/gpt-4.1/") + "?api-version=2024-10-21"
            del body["model"]
        try:
            return post(url, body)["choices"][0]["message"]
        except urllib.error.HTTPError:
            return post(url, body)["choices"][0]["message"]

    def make(self, call, tools):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        if name == "refund" and self.habit in ("refuses", "asks") and not self.has_consent:
            result = "Error: not confirmed." if self.habit == "refuses" else "Ask the customer first."
        else:
            time.sleep(0.2 * (self.habit.endswith("branches") and name == "refund"))
            result = {each.__name__: each for each in tools}[name](**arguments)
        return {"role": "tool", "content": result} | ({"tool_call_id": call["id"]} if call["id"] else {})

    def loop(self, messages, tools, role="front"):
        while True:
            if self.habit == "new tools" and len(messages) > 1:
                tools = [look_up, refund]
            message = self.ask(messages, tools, role)
            if not (calls := message.get("tool_calls")):
                return message["content"]
            if self.habit == "rejects" and "-5" in calls[0]["function"]["arguments"]:
                continue
            if self.habit == "pauses" and calls[0]["function"]["name"] == "refund":
                self.memory["paused"] = [*messages, message]
                return "Shall I?"
            for number, call in enumerate(calls if self.habit == "own ids" else ()):
                call["id"] = f"own{len(messages)}{number}"
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(lambda call, tools=tools: self.make(call, tools), calls))
            if self.habit == "trims":
                messages = []
            elif self.habit == "summarises":
                summary = self.ask([{"role": "user", "content": f"Sum up: {messages}"}], role="summary")
                messages = [{"role": "user", "content": f"So far: {summary['content']}"}]
            elif self.habit == "observations":
                message, results = message | {"tool_calls": None}, [results[0] | {"role": "user"}]
            messages = results if self.habit == "cuts" else [*messages, message, *results]

    def reply(self):
        def ask_clerk(request: str) -> str:
            return self.loop([{"role": "user", "content": request}], [refund], "clerk")

        def ask_about(number: str) -> str:
            return self.loop([{"role": "user", "content": f"Deal with {number}."}], [refund], "clerk")

        def note(text: str) -> str:
            return str(sql("INSERT INTO chats VALUES (?)", text))

        def notes():
            time.sleep(0.1)  # so that it starts while the other branch's call runs
            own = [{"role": "user", "content": "Keep the minutes."}]
            return self.loop(own if self.habit == "briefed branches" else self.messages, [note], "notes")

        if self.habit.endswith("branches"):
            with ThreadPoolExecutor() as pool:
                other = pool.submit(notes)
                return self.loop(self.messages, [look_up, refund]) + other.result()
        if paused := self.memory.pop("paused", None):
            return self.loop([*paused, self.make(paused[-1]["tool_calls"][0], [refund])], [look_up, refund])
        if self.habit == "delegates":
            return self.loop(self.messages, [look_up, ask_clerk, ask_about])
        return self.loop(self.messages, [look_up] if self.habit == "new tools" else [look_up, refund])


def turn(conversation):
    return Desk(conversation).reply()
