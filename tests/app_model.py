"""A scripted model for apps, and a small shop to run them on. The user's message spells out what the model does."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tracegrade import App, Service
from tracegrade.app.protocols import read_path, read_request, write_reply
from tracegrade.trace import Call

APPS = Path(__file__).parent / "app" / "apps"
SCHEMA = """
CREATE TABLE orders (number TEXT PRIMARY KEY, owner TEXT, refunded INTEGER);
CREATE TABLE refunds (id TEXT PRIMARY KEY, number TEXT, amount INTEGER, reason TEXT);
CREATE TABLE chats (reply TEXT);
INSERT INTO orders VALUES ('A1', 'ana', 0), ('A2', 'ana', 0), ('B1', 'bo', 0);
"""


def plan(*steps, say="All done."):
    """Each step is a `call(...)`, or a list of parallel ones."""
    steps = [step if isinstance(step, list) else [step] for step in steps]
    return json.dumps({"steps": [[[each.tool, each.arguments] for each in step] for step in steps], "say": say})


def in_order(*script, id=lambda: f"id{uuid.uuid4().hex[:8]}", say="All done."):
    """For `server.decide`. A request gets the first entry that is left, if it offers the tool, and otherwise text.

    An entry is a `call(...)`, a list of parallel ones, a text, or an HTTP status.
    """
    left, lock = list(script), threading.Lock()

    def decide(request):
        with lock:
            for at, entry in enumerate(left if request.tools else ()):
                if isinstance(entry, int | str):
                    if at:
                        break
                    return left.pop(0) if isinstance(entry, int) else (left.pop(0), [])
                calls = entry if isinstance(entry, list) else [entry]
                if calls[0].tool in request.tools:
                    del left[at]
                    return "", [Call(each.tool, each.arguments, id()) for each in calls]
        return say, []

    return decide


def shop(folder, entry="plain.py:turn", **options):
    if not (folder / "shop.sql").exists():
        (folder / "shop.sql").write_text(SCHEMA)
    bank = Service("bank", state={"paid": []})

    @bank.route("POST /v1/payouts/{number}")
    def pay(state, request, number):
        state["paid"].append({"number": number, **request.json})
        return {"ok": True}

    env = {"DB": "{database}", "BANK": "{bank}", **options.pop("env", {})}
    given = {"database": folder / "shop.sql", "services": [bank], "free_text": ["reason"], "env": env, **options}
    return App(entry and str(APPS / entry), **given)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.headers, body))
        if self.server.status != 200:
            return self.send(self.server.status, "application/json", b'{"error": {"message": "overloaded"}}')
        self.server.paths.append(self.path)
        request = read_request(read_path(self.path[1:].partition("?")[0]).operation, body)
        decided = (self.server.decide or self.decide)(request)
        if isinstance(decided, int | dict):  # a status, or a whole reply
            status, reply = (decided, {"error": {"message": "overloaded"}}) if type(decided) is int else (200, decided)
            return self.send(status, "application/json", json.dumps(reply).encode())
        response = write_reply(request, *decided)[1]
        content = response.body
        if request.protocol == "chat/completions" and body.get("stream"):  # as OpenAI counts a stream
            usage = b'"usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0}'
            last = b'data: {"choices":[],' + usage + b"}\n\n" if body.get("stream_options") else b""
            content = content.replace(usage, b'"usage":null').replace(b"data: [DONE]", last + b"data: [DONE]")
        for name, count in {"prompt": 100, "input": 100, "completion": 10, "output": 10, "total": 110}.items():
            content = content.replace(f'"{name}_tokens":0'.encode(), f'"{name}_tokens":{count}'.encode())
        self.send(200, response.content_type, content)

    def decide(self, request):
        if request.output_name == "screening":
            return '{"is_polite": true, "topic": "orders"}', []
        if request.user_text.startswith("Who acts next?"):
            return "nobody" if "done" in request.user_text else "clerk", []
        if any(id.startswith("call_") for id in request.results):  # the call of a fork, and not of a plan
            return "All done.", []
        if request.results:
            key, done, _ = [*request.results][-1].split("_")
            script, done = self.server.plans[key], int(done) + 1
        else:
            key, script, done = uuid.uuid4().hex[:8], json.loads(request.user_text), 0
            self.server.plans[key] = script
        steps = script["steps"]
        if done == len(steps) and "final_result" in request.tools:
            steps = [*steps, [["final_result", {"text": script["say"]}]]]
        if done == len(steps):
            return script["say"], []
        return "", [Call(tool, arguments, f"{key}_{done}_{n}") for n, (tool, arguments) in enumerate(steps[done])]

    def send(self, status, kind, content):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@contextlib.contextmanager
def scripted_model(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.plans, server.status = [], {}, 200
        server.paths, server.decide = [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-the-real-key")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
