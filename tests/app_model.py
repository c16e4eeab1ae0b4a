"""A scripted model for apps, and a small shop to run them on. The user's message spells out what the model does."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tracegrade import App, Service
from tracegrade.app.protocols import read_request, write_reply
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
        request = read_request(self.path.removeprefix("/v1/"), body)
        text, calls = self.decide(request)
        response = write_reply(request, text, calls)[1]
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
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-the-real-key")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
