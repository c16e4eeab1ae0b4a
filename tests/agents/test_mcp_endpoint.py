import asyncio
import json
import signal
import socket
import subprocess

import httpx
import pytest
from command import COMMAND
from mcp import Client
from parity import EXAMPLES

from tracegrade import HttpAgent, InputError, Limits, evaluate, open_run, serve
from tracegrade.testing import MockServer

SUITE = EXAMPLES / "memory/suite.py"
http = httpx.Client(trust_env=False)


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def call(tool, **arguments):
    return message("tools/call", name=tool, arguments=arguments)


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_official_client_lists_and_calls_the_tools(mode, version):
    async def turn(request):
        async with Client(request["mcp_url"], mode=mode) as client:
            assert client.protocol_version == version
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == ["get_order", "issue_refund", "cancel_order"]
            assert tools[0].input_schema["required"] == ["order_id"]
            for name, arguments in [("nothing", {}), ("get_order", {}), ("get_order", {"order_id": "A9"})]:
                result = await client.call_tool(name, arguments)
                assert result.is_error and result.content[0].text.startswith("Error:")
            result = await client.call_tool("issue_refund", {"order_id": "A1", "amount": 25})
            assert (result.is_error, result.content[0].text) == (False, "ok")
        return "Done."

    seen = []
    attempt = serve(SUITE, "full-refund", turn, on_call=seen.append)
    assert (attempt["status"], len(attempt["steps"])) == ("passed", 5)
    assert [each["error"] for each in seen] == ["unknown_tool", "invalid_arguments", "tool_error", None]


def test_older_handshakes_batches_and_bad_requests():
    def turn(request):
        url = request["mcp_url"]
        for offered, agreed in [("2025-03-26",) * 2, ("2025-06-18",) * 2, ("1999", "2025-11-25")]:
            answer = http.post(url, json=message("initialize", protocolVersion=offered)).json()
            assert answer["result"]["protocolVersion"] == agreed
        assert http.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}).status_code == 202
        assert http.get(url).status_code == 405
        assert http.post(url, content=b"{").json()["error"]["code"] == -32700
        future = message("ping", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"})
        for body, code in [([], -32600), (message("x"), -32601), (message("tools/call"), -32602), (future, -32022)]:
            assert http.post(url, json=body).json()["error"]["code"] == code
        assert len(http.post(url, json=[call("get_order", order_id=id) for id in ("A1", "A2")]).json()) == 2

    attempt = serve(SUITE, "two-orders", turn)
    assert [len(step["calls"]) for step in attempt["steps"]] == [2, 0]


def test_only_local_requests_of_bounded_size_with_a_live_token_are_served(out):
    urls, statuses = [], []
    refund = call("issue_refund", order_id="A1", amount=25)

    def turn(request):
        urls.append(url := request["mcp_url"])
        if len(urls) == 2:
            tries = [
                http.post(urls[0], json=refund),
                http.post(url.replace("/mcp", "0/mcp"), json=refund),
                http.post(url, json=refund, headers={"Host": "shop.example"}),
                http.post(url, json=refund, headers={"Origin": "http://localhost.shop.example"}),
                http.post(url, content=b" " * (32 * 2**20 + 1)),
                http.post(url, json=call("get_order", order_id=url), headers={"Origin": "http://localhost:6274"}),
            ]
            statuses.extend(each.status_code for each in tries)
        return {"reply": "Done."}

    with MockServer(turn) as server:
        run = evaluate(SUITE, agent=HttpAgent(server.url), tasks=["full-refund"], trials=2, concurrency=1, out=out)
    assert statuses == [404, 404, 403, 403, 413, 200]
    assert [each.tool for attempt in run.attempts() for each in attempt.trace.calls] == ["get_order"]
    assert urls[1].split("/")[-2].encode() not in out.read_bytes()


def test_an_agent_that_loops_is_stopped_at_its_budget(out):
    def turn(request):
        while not http.post(request["mcp_url"], json=call("get_order", order_id="A1")).json()["result"]["isError"]:
            pass
        return {"reply": "Yes."}

    with MockServer(turn) as server:
        limits = Limits(max_steps=4)
        run = evaluate(SUITE, agent=HttpAgent(server.url), tasks=["no-tool"], trials=1, limits=limits, out=out)
    trace = run.attempt("no-tool", 0).trace
    assert (trace.ending, len(trace.calls)) == ("max_steps", 4)


@pytest.mark.parametrize("leaving", ["enter", "end of input", "ctrl-c"])
def test_serving_by_hand_shows_calls_and_grades_on_leaving(out, leaving):
    async def cancel(url):
        async with Client(url) as client:
            await client.call_tool("cancel_order", {"order_id": "A3"})

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [*COMMAND, "serve", SUITE, "confirm-first", "--out", out, "--json"]
    with subprocess.Popen(words, text=True, bufsize=1, **pipes) as server:
        opening = server.stderr.readline()
        assert opening.startswith("MCP URL: "), opening + server.communicate()[1]
        asyncio.run(cancel(opening.split()[-1]))
        assert next(line for line in server.stderr if "cancel_order" in line).endswith("-> ok\n")
        if leaving == "enter":
            server.stdin.write("It can.\n\n")
        elif leaving == "ctrl-c":
            server.send_signal(signal.SIGINT)
        else:
            server.stdin.close()
        attempt = json.load(server.stdout)
        assert server.wait() == 0
    assert [step["text"] for step in attempt["steps"][1:]] == (["It can.", ""] if leaving == "enter" else [""])
    assert attempt["status"] == open_run(out).attempt("confirm-first", 0).status == "passed"


def test_serving_refuses_a_busy_port_and_several_tasks():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="cannot listen"):
        serve(SUITE, "no-tool", print, port=busy.getsockname()[1])
    with pytest.raises(InputError, match="one task"):
        serve(SUITE, "*", print)
