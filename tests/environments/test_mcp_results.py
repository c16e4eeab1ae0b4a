"""What an agent reads of an MCP tool's result."""

import sys

import pytest

from tracegrade import MCPEnvironment, Suite, Task, evaluate

SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
    result = {
        "initialize": about,
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        "tools/call": (request.get("params") or {}).get("arguments"),
    }.get(request["method"])
    if "id" in request:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///f/81", "name": "march.pdf", "title": "Invoice", "description": "Paid."}
CASES = [
    (["Found 1 order."], {"orders": ["A1"]}, 'Found 1 order.\n{"orders": ["A1"]}'),
    (['{"count":1}'], {"count": 1, "id": "A1"}, '{"count":1}\n{"count": 1, "id": "A1"}'),
    (["Done.", '{\n "id": "A1"\n}'], {"id": "A1"}, 'Done.\n{\n "id": "A1"\n}'),
    (["12"], {"result": 12}, "12"),
    (["12"], {"result": "12"}, "12"),
    (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
    ([], {"result": []}, '{"result": []}'),
    ([IMAGE], {"content": [IMAGE]}, "[image]"),
    ([LINK], None, "[march.pdf, Invoice](file:///f/81): Paid."),
]


@pytest.mark.slow
def test_structured_content_is_shown_once_and_links_keep_their_names(out):
    environment = MCPEnvironment([sys.executable, "-c", SERVER], isolated=True, read_state=lambda server: {"a": 1})

    def agent(conversation, tools):
        for blocks, structured, _ in CASES:
            content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
            tools.call("echo", {"content": content, "structuredContent": structured})
        return "Done."

    suite = Suite("s", environment, [Task("t", prompt="Go.", expect={"/a": 1})])
    steps = evaluate(suite, agent=agent, trials=1, out=out).attempt("t").trace.steps
    assert [call.result for step in steps for call in step.calls] == [shown for *_, shown in CASES]
