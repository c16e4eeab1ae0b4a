"""MCP servers that behave, and ones that do not."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from command import json_from
from parity import EXAMPLES, assert_same_grades
from scripted_model import complete

from tracegrade import InputError, Limits, MCPEnvironment, Suite, Task, evaluate
from tracegrade.testing import MockServer

KEY = "key-0123456789abcdef"

# Written against the wire, since the official library neither misbehaves nor starts quickly.
SERVER = """
import json, os, subprocess, sys, time

NAMES = ["add", "peek", "add.twice", "half", "crash", "refuse", "die", "hang", "babble", "shapeless", "spawn", "about"]
FILE = os.path.join(os.environ["TRACEGRADE_SCRATCH"], "count")
print("a banner", flush=True)

def count():
    return int(open(FILE).read()) if os.path.exists(FILE) else 0

def text(value, **more):
    return {"result": {"content": [{"type": "text", "text": json.dumps(value)}], **more}}

def tool(name):
    schema = {"type": "object", "properties": {"by": {"type": "integer", "default": 1}, "note": {"type": "string"}}}
    return {"name": name, "inputSchema": schema, **({"annotations": {"readOnlyHint": True}} if name == "peek" else {})}

def answer(method, params):
    if method == "initialize":
        about = {"name": "counter", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        at = int(params.get("cursor") or 0)
        more = {"nextCursor": str(at + 5)} if NAMES[at + 5:] else {}
        return {"result": {"tools": [tool(name) for name in NAMES[at:at + 5]], **more}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    name = params["name"]
    if name in ("add", "add.twice", "half"):
        total = count() + (2 if name == "add.twice" else 1)
        with open(FILE, "w") as file:
            file.write(str(total))
        return text("stopped halfway", isError=True) if name == "half" else text({"count": total})
    if name in ("crash", "refuse"):
        return {"error": {"code": -32603 if name == "crash" else -32000, "message": "not today"}}
    if name == "die":
        sys.exit("out of memory with " + os.environ["SHOP_TOKEN"])
    if name == "babble":
        print("<html>", flush=True)
    if name in ("hang", "babble"):
        time.sleep(600)
    if name == "shapeless":
        return {"result": {"content": 7}}
    if name == "spawn":
        return text([os.getpid(), subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL).pid])
    return text({"pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv[1:]})

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def read_count(server):
    file = server.scratch / "count"
    return {"count": int(file.read_text()) if file.exists() else 0}


def remove_count(server):
    (server.scratch / "count").unlink(missing_ok=True)


@pytest.fixture
def counter():
    with contextlib.ExitStack() as stack:

        def make(**options):
            options = {"reset": remove_count, "read_state": read_count, "env": {"SHOP_TOKEN": KEY}} | options
            made = MCPEnvironment([sys.executable, "-S", "-c", SERVER, "--data={scratch}/x"], **options)
            return stack.enter_context(contextlib.closing(made))

        yield make


def run_each(environment, names, out, **options):
    """An attempt for each name, which calls that tool and should leave the count at 1."""

    def agent(conversation, tools):
        tools.call(conversation.task.rstrip("0123456789"), {})
        return "Done."

    tasks = [Task(name, prompt="Go.", expect={"/count": 1}) for name in names]
    run = evaluate(Suite("counter", environment, tasks), agent=agent, trials=1, out=out, **options)
    return {attempt.trace.task: attempt for attempt in run.attempts()}


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    with contextlib.suppress(OSError):
        return status.read_text().rpartition(")")[2].split()[0] not in "ZX"
    return False


def test_the_example_runs_from_the_command_line(tmp_path):
    with MockServer(complete) as model:
        options = ["--model", "openai/scripted", "--base-url", model.url, "--trials", 1, "--out", "run.db"]
        json_from("run", EXAMPLES / "mcp_server/suite.py", *options, cwd=tmp_path)
    assert_same_grades(tmp_path / "run.db")


def test_tools_come_from_every_page_with_their_kinds_and_options(counter):
    tools = counter(exclude=["s*"], tool_options={"add": {"kind": "write", "free_text": ["note"]}}).tools
    assert list(tools) == ["add", "peek", "add_twice", "half", "crash", "refuse", "die", "hang", "babble", "about"]
    assert [tools[name].info.kind for name in ("add", "peek", "half")] == ["write", "read", None]
    assert (tools["add"].info.free_text, tools["add"].defaults) == (("note",), {"by": 1})
    with pytest.raises(ValueError, match='by: "1" is not of type "integer"'):
        tools["add"].bind({"by": "1"})


def test_error_replies_go_to_the_agent_and_keep_their_changes(counter, out):
    attempts = run_each(counter(), ["half", "refuse", "crash", "add_twice"], out)
    calls = {name: attempt.trace.calls[0] for name, attempt in attempts.items()}
    assert {name: (call.error, [change.after for change in call.changes]) for name, call in calls.items()} == {
        "half": ("tool_error", [1]),
        "refuse": ("tool_error", []),
        "crash": ("exception", []),
        "add_twice": (None, [2]),
    }
    assert calls["refuse"].result == "Error: not today"


def test_a_broken_server_errors_its_attempt_alone(counter, out):
    expected = {
        "die": "closed the connection; its stderr ends: out of memory with [redacted:",
        "hang": "did not answer within 2 seconds",
        "babble": 'sent something that is not MCP: "<html>"',
        "shapeless": "sent something that is not MCP: content",
    }
    names = [each for at, name in enumerate(expected) for each in (name, f"add{at}")]
    attempts = run_each(counter(), names, out, limits=Limits(tool_timeout=2))
    assert [attempts[name].status for name in names] == ["errored", "passed"] * 4
    for name, message in expected.items():
        assert message in attempts[name].trace.error
    assert KEY.encode() not in out.read_bytes()


def test_isolated_attempts_have_a_process_and_a_folder_each_and_only_named_variables(counter, out, monkeypatch):
    monkeypatch.setenv("HOST_CANARY", "canary")
    together, seen = threading.Barrier(3, timeout=60), []

    def agent(conversation, tools):
        seen.append(tools.about())
        tools.add()
        together.wait()
        return "Done."

    suite = Suite("counter", counter(isolated=True, reset=None), [Task("t", prompt="Go.", expect={"/count": 1})])
    assert [attempt.status for attempt in evaluate(suite, agent=agent, out=out).attempts()] == ["passed"] * 3
    assert len({each["pid"] for each in seen}) == 3
    for each in seen:
        scratch = each["env"]["TRACEGRADE_SCRATCH"]
        assert (each["argv"], each["env"]["SHOP_TOKEN"]) == ([f"--data={scratch}/x"], KEY)
        assert "HOST_CANARY" not in each["env"]
        assert not Path(scratch).exists() and not is_running(each["pid"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_is_left_running_at_exit(tmp_path):
    script = f"""
import asyncio, sys, tracegrade
shop = tracegrade.MCPEnvironment([sys.executable, "-c", {SERVER!r}], reset=lambda server: None,
                                 read_state=lambda server: server.call("spawn"))
print(asyncio.run(shop.start_state(None)).get())
"""
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, env=env)
    assert [is_running(pid) for pid in json.loads(done.stdout)] == [False, False]
    assert (done.stderr, list(tmp_path.iterdir())) == ("", [])


def test_it_can_be_made_inside_a_loop_and_take_async_hooks(counter):
    async def read_state(server):
        return await server.call("add.twice")

    async def main():
        return await counter(read_state=read_state, exclude=["add_twice"]).start_state(None)

    assert asyncio.run(main()).get() == {"count": 2}


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        (["./no-such-server"], {}, "there is no program './no-such-server'"),
        ([sys.executable, "-c", "exit('no config')"], {}, "closed the connection; its stderr ends: no config"),
        (["sleep", "600"], {"timeout": 0.2}, "did not answer within 0.2 seconds"),
        ([], {}, "must be a URL, or a command"),
        (["true"], {"headers": {"A": "b"}}, "headers are for"),
        (["true"], {"env": {"KEY": None}}, "'KEY' must have text"),
        (["true"], {"reset": None}, "reset must be a function"),
        ([sys.executable, "-c", SERVER], {"exclude": ["admin"]}, "exclude names no tool with 'admin'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(server, options, message):
    with pytest.raises(InputError, match=message):
        MCPEnvironment(server, **{"reset": remove_count, "read_state": read_count} | options)


class Gateway(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = request.get("params", {}).get("name")
        about = {"name": "gateway", "version": "1"}
        names = ["fine", "gateway", "html", "rubbish", "drop"]
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about},
            "tools/list": {"tools": [{"name": each, "inputSchema": {"type": "object"}} for each in names]},
        }.get(request["method"], {"content": []})
        if name == "drop":
            return
        body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
        is_known = self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response(401 if not is_known else 502 if name == "gateway" else 200)
        self.send_header("Content-Type", "text/html" if name == "html" else "application/json")
        self.end_headers()
        self.wfile.write((body if name in (None, "fine") else "<html>").encode())

    def log_message(self, *details):
        pass


def test_faults_over_http(out):
    hooks = {"reset": lambda server: None, "read_state": lambda server: {"count": 1}}
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/mcp"
        try:
            with pytest.raises(InputError, match="HTTP 401"):
                MCPEnvironment(url, **hooks)
            with pytest.raises(InputError, match="not a URL"):
                MCPEnvironment(url, isolated=True, **hooks)
            environment = MCPEnvironment(url, headers={"Authorization": f"Bearer {KEY}"}, **hooks)
            attempts = run_each(environment, ["gateway", "html", "rubbish", "drop", "fine"], out)
        finally:
            server.shutdown()
    assert KEY in environment.secrets
    assert attempts.pop("fine").status == "passed"
    expected = {"gateway": "HTTP 502", "html": "text/html", "rubbish": "Failed to parse", "drop": "cannot be reached"}
    for name, message in expected.items():
        assert attempts[name].status == "errored" and message in attempts[name].trace.error
    with pytest.raises(InputError, match=f"{url} cannot be reached"):
        MCPEnvironment(url, **hooks)
