"""Testing suites and agents without a real model.

`ScriptedModel` follows a script for each task. `MockServer` answers with whatever a function returns, such as errors.
Both serve OpenAI's Chat Completions over HTTP on 127.0.0.1, so they work with workers and with an agent's own SDK.
"""

import contextlib
import itertools
import json
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from .models.base import Model, Price
from .suite.calls import ReferenceCall
from .suite.matchers import example_of

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}

_call_numbers = itertools.count(1)


@dataclass
class Response:
    """Any reply. Text and bytes go as they are, anything else as JSON.

    A Content-Length above the body's length makes a reply that is cut off.
    """

    status: int = 200
    body: Any = ""
    headers: Mapping[str, str] = field(default_factory=dict)


HANG_UP = Response(0)
"""Closes the connection without a reply."""

Handler = Callable[[dict[str, Any]], dict[str, Any] | Response]


def completion(
    text: str | None = None,
    calls: Sequence[tuple[str, dict[str, Any] | str]] = (),
    usage: dict[str, Any] | None = USAGE,
    finish_reason: str | None = None,
) -> dict[str, Any]:
    """A reply body. Each call is a name and its arguments, as a dict or as raw text."""
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{next(_call_numbers)}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for name, given in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish_reason or ("tool_calls" if calls else "stop")}
    body = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "mock", "choices": [choice]}
    return body if usage is None else {**body, "usage": dict(usage)}


def in_order(*replies: dict[str, Any] | Response) -> Handler:
    """A handler that gives these replies one after another, and then the last one again."""
    remaining = iter(replies)
    return lambda body: next(remaining, replies[-1])


class MockServer:
    """Answers each POST with `handler(body)`, and keeps every request's body, headers and path."""

    def __init__(self, handler: Handler, *, port: int = 0) -> None:
        self.handler = handler
        self.requests: list[dict[str, Any]] = []
        self.headers: list[Message] = []  # names are case-insensitive
        self.paths: list[str] = []
        self._lock = threading.Lock()
        self._connections: list[socket.socket] = []
        self._server = _Server(("127.0.0.1", port), _Exchange)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


Script = Sequence[str | ReferenceCall | Sequence[ReferenceCall]]


def scripted(scripts: Mapping[str, Script], default: Script | None = None) -> Handler:
    """The handler of a `ScriptedModel`. It keeps no state, so conversations may overlap, repeat and be forked."""

    def reply(request: dict[str, Any]) -> dict[str, Any] | Response:
        if "messages" not in request or request.get("stream"):
            return _refusal("a scripted model speaks Chat Completions, without streaming")
        messages = request["messages"]
        first = next((message["content"] for message in messages if message["role"] == "user"), "")
        first = first if isinstance(first, str) else "".join(part.get("text", "") for part in first)
        if [tool.get("function", tool).get("name") for tool in request.get("tools", ())] == ["ping"]:
            script = scripts.get(first, [ReferenceCall("ping"), "Done."])  # a run's preflight
        else:
            script = scripts.get(first, default or [])
        if not script:
            return _refusal(f"the scripted model has no script for {first!r}")
        number = sum(message["role"] == "assistant" for message in messages)
        step = script[number] if number < len(script) else script[-1] if isinstance(script[-1], str) else "Done."
        if isinstance(step, str):
            return completion(step) | {"id": f"scripted-{number}", "model": request["model"]}
        calls = [step] if isinstance(step, ReferenceCall) else step
        body = completion(calls=[(each.tool, example_of(dict(each.arguments))) for each in calls])
        for position, made in enumerate(body["choices"][0]["message"].get("tool_calls", ())):
            made["id"] = f"call_{number}_{position}"  # the same in every run
        return body | {"id": f"scripted-{number}", "model": request["model"]}

    return reply


def _refusal(message: str) -> Response:
    return Response(400, {"error": {"message": message, "type": "invalid_request_error"}})


class ScriptedModel(MockServer):
    """A model that follows scripts. In a `with` block, pass its `model` to `evaluate`, or its `url` to an SDK.

    Args:
        scripts: by the user's first message, the model's replies in order. A reply is a text, a `call(...)` or a list
            of parallel calls, so a task's `reference` is a script. After the last, it repeats that text or says "Done."
        default: the script for any other first message. Without one, such a request is refused.
    """

    def __init__(self, scripts: Mapping[str, Script], default: Script | None = None, *, port: int = 0) -> None:
        super().__init__(scripted(scripts, default), port=port)
        # With a header of its own, it is sent no key from the environment.
        headers = {"Authorization": "Bearer scripted-model-key"}
        self.model = Model("openai/scripted", base_url=self.url, headers=headers, price=Price(0, 0))


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    mock: MockServer


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.mock._connections.append(self.connection)
        with contextlib.suppress(ConnectionError):  # clients time out and are killed on purpose
            super().handle()

    def do_POST(self) -> None:
        mock = self.server.mock
        length = int(self.headers["Content-Length"])
        sent = self.rfile.read(length)
        if len(sent) < length:
            self.close_connection = True
            return
        body = json.loads(sent)
        with mock._lock:
            mock.requests.append(body)
            mock.headers.append(self.headers)
            mock.paths.append(self.path)
        reply = mock.handler(body)
        if reply is HANG_UP:
            self.close_connection = True
        else:
            self._send(reply if isinstance(reply, Response) else Response(200, reply))

    def _send(self, reply: Response) -> None:
        content = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        content = content.encode() if isinstance(content, str) else content
        headers = {"Content-Type": "application/json", "Content-Length": str(len(content)), **reply.headers}
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
        if int(headers["Content-Length"]) > len(content):
            self.close_connection = True

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are kept in `MockServer.requests`, not logged."""
