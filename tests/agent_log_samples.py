"""Small logs of each coding agent, and ways to import them."""

import json

from tracegrade import import_traces, summarize
from tracegrade.trace import Message

SONNET = "claude-sonnet-4-5"


def lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()


def imported(tmp_path, files, only=""):
    """The traces and notes of a folder's import."""
    for name, content in files.items():
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(lines(content) if name.endswith("l") else json.dumps(content).encode())
    run = import_traces(tmp_path / "logs" / only, tmp_path / "run")
    return {each.trace.task: each.trace for each in run.attempts()}, " ".join(summarize(run)["notes"])


def calls(trace):
    return [(call.tool, call.result, bool(call.error)) for call in trace.calls]


def asked(trace):
    return [each.text for each in trace.events if isinstance(each, Message) and each.role == "user"]


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def claude(second, role, content, reply=None, output=5, session="s", **fields):
    message = {"role": role, "content": content}
    if reply:
        message |= {"id": reply, "model": SONNET, "usage": {"input_tokens": 100, "output_tokens": output}}
    line = {"type": role, "uuid": f"u{second}", "sessionId": session, "timestamp": at(second), "message": message}
    return line | fields


def use(id, name="Bash", **arguments):
    return [{"type": "tool_use", "id": id, "name": name, "input": arguments}]


def got(id, text, **fields):
    return [{"type": "tool_result", "tool_use_id": id, "content": text, **fields}]


CLAUDE = [
    claude(0, "user", "Fix the café page."),
    claude(1, "assistant", use("a", command="make"), "m1", output=1),
    claude(2, "user", got("a", "Exit code 2", is_error=True)),
    claude(3, "assistant", use("b", "Task", prompt="Find it.", subagent_type="Explore"), "m1", output=40),
    claude(8, "user", got("b", "In app.py."), toolUseResult={"agentId": "x"}),
    claude(9, "user", "Summary so far.", isCompactSummary=True),
    claude(10, "assistant", [{"type": "text", "text": "Fixed."}], "m2"),
]
SUB_AGENT = [
    claude(4, "user", "Find it.", isSidechain=True, agentId="x"),
    claude(5, "assistant", use("c", "Grep"), "m3", isSidechain=True, agentId="x"),
    claude(6, "user", got("c", "Error: in a log file"), isSidechain=True, agentId="x"),
    claude(7, "assistant", [{"type": "text", "text": "In app.py."}], "m4", isSidechain=True, agentId="x"),
]
INLINE = [each | {"agentId": None, "parentUuid": f"u{number}"} for number, each in enumerate(SUB_AGENT, 3)]
UNLINKED = [each | {"toolUseResult": None} for each in CLAUDE]


def item(kind, **fields):
    return {"type": "response_item", "timestamp": at(0), "payload": {"type": kind, **fields}}


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def counted(total, last):
    total, last = (
        {"input_tokens": 100 * n, "cached_input_tokens": 40 * n, "output_tokens": 10 * n} for n in (total, last)
    )
    return event("token_count", info={"total_token_usage": total, "last_token_usage": last})


def header(id, **fields):
    return [
        {"type": "session_meta", "payload": {"id": id, **fields}},
        {"type": "turn_context", "payload": {"model": "gpt-5"}},
    ]


def said(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def ran(id, output, name="shell"):
    return [
        item("function_call", name=name, arguments="{}", call_id=id),
        item("function_call_output", call_id=id, output=output),
    ]


OPENING = [*header("p"), said("user", "<environment_context>/app"), said("user", "Fix it.")]
CALL, OUTPUT = ran("a", '{"agent_id": "child"}', "spawn_agent")
DONE = said("assistant", "Done.")
CODEX = [*OPENING, CALL, OUTPUT, counted(1, 1), DONE, counted(3, 2)]


COMMAND = {"id": "1", "type": "command_execution", "command": "make"}
CODEX_EXEC = [
    {"type": "thread.started", "thread_id": "t"},
    {"type": "item.started", "item": COMMAND},
    {"type": "item.completed", "item": COMMAND | {"aggregated_output": "no", "exit_code": 2}},
    {"type": "item.completed", "item": {"id": "2", "type": "agent_message", "text": "It fails."}},
    {"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 10}},
]


def gemini_call(id, name, response, **fields):
    result = [{"functionResponse": {"id": id, "name": name, "response": response}}]
    return {"id": id, "name": name, "args": {}, "result": result, "status": "success"} | fields


REPLY = {"id": "2", "type": "gemini", "content": "", "model": "gemini-2.5-pro"}
REPLY["tokens"] = {"input": 100, "output": 10, "cached": 40, "thoughts": 5}
MADE = [
    gemini_call("a", "run_shell_command", {"output": "Output: no\nExit Code: 1"}),
    gemini_call("b", "read_file", {"output": "Exit Code: 1"}),
    gemini_call("c", "invoke_agent", {"error": "gave up"}, status="error", agentId="sub"),
]
GEMINI = [
    {"sessionId": "g", "projectHash": "h"},
    {"id": "1", "type": "user", "content": [{"text": "Fix it."}]},
    REPLY,
    REPLY | {"toolCalls": MADE},
    {"id": "3", "type": "user", "content": MADE[0]["result"]},
    {"$set": {"messages": [REPLY, {"id": "4", "type": "gemini", "content": [{"text": "Got it."}]}]}},
    {"$rewindTo": "1"},
]


def copilot(kind, **data):
    return {"type": kind, "data": data}


def shutdown(requests):
    usage = {"inputTokens": 100 * requests, "outputTokens": 10 * requests, "cacheReadTokens": 40 * requests}
    return copilot(
        "session.shutdown", modelMetrics={"gpt-5": {"requests": {"count": requests, "cost": 9}, "usage": usage}}
    )


COPILOT = [
    copilot("session.start", sessionId="c"),
    copilot("user.message", content="Fix it."),
    copilot("assistant.message", toolRequests=[{"toolCallId": "a", "name": "task", "arguments": {}}]),
    copilot("tool.execution_start", toolCallId="a", toolName="task"),
    copilot("subagent.started", toolCallId="a", agentName="explore") | {"agentId": "x"},
    copilot("assistant.message", toolRequests=[{"toolCallId": "b", "name": "bash"}]) | {"agentId": "x"},
    copilot(
        "tool.execution_complete",
        toolCallId="b",
        parentToolCallId="a",
        success=True,
        result={"content": "<exited with exit code 1>"},
    ),
    copilot("tool.execution_complete", toolCallId="a", success=False, error={"message": "gave up"}),
    shutdown(2),
]
RESUMED = [copilot("session.resume"), *[copilot("assistant.message", content="Done.")] * 3]


RESPONSE = {"id": "r", "model": "gpt-5", "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
MINI_1 = [
    {"role": "user", "content": "Fix it."},
    {"role": "assistant", "content": "```bash\nls\n```\n```bash\npwd\n```"},
    {"role": "user", "content": "Please always provide EXACTLY ONE action."},
    {"role": "assistant", "content": "```bash\nmake\n```"},
    {"role": "user", "content": "<returncode>2</returncode>"},
    {"role": "assistant", "content": "```bash\necho COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT\n```"},
    {"role": "user", "content": "diff"},
]
MINI_2 = {
    "trajectory_format": "mini-swe-agent-1.1",
    "instance_id": "i",
    "info": {"model_stats": {"instance_cost": 0.25}},
    "messages": [
        MINI_1[0],
        {"role": "user", "content": "No call.", "extra": {"interrupt_type": "FormatError", "response": RESPONSE}},
        RESPONSE | {"output": [{"type": "function_call", "name": "bash", "arguments": "{}", "call_id": "a"}]},
        {"type": "function_call_output", "call_id": "a", "output": "<returncode>2</returncode>"},
        {"role": "assistant", "extra": {"actions": [{"command": "echo"}], "response": RESPONSE}},
        {"role": "exit", "content": "diff", "extra": {"exit_status": "Submitted"}},
    ],
}


def action(id, name, source="agent", **arguments):
    metadata = {"function_name": name, "tool_call_id": f"t{id}", "model_response": RESPONSE | {"id": f"r{id // 10}"}}
    return {"id": id, "source": source, "action": name, "args": arguments, "tool_call_metadata": metadata}


def observed(cause, kind, **extras):
    return {"source": "agent", "observation": kind, "cause": cause, "content": "out", "extras": extras}


OPENHANDS = {
    "instance_id": "i",
    "report": {"resolved": True},
    "history": [
        {"id": 0, "source": "user", "action": "message", "args": {"content": "Fix it."}},
        action(10, "run", command="make"),
        observed(10, "run", metadata={"exit_code": 2}),
        action(11, "delegate", agent="BrowsingAgent"),
        action(20, "run", command="serve"),
        observed(20, "run", metadata={"exit_code": -1}),
        observed(None, "delegate"),
    ],
}


def sdk(kind, id=None, **fields):
    return {
        "kind": kind,
        "source": "agent",
        "tool_call_id": id,
        "tool_name": "terminal",
        "llm_response_id": "r",
    } | fields


SDK_EVENTS = [
    sdk("MessageEvent", source="user", llm_message={"content": [{"type": "text", "text": "Fix it."}]}),
    sdk("ActionEvent", "a", tool_call={"arguments": '{"command": "make"}'}),
    sdk("ActionEvent", "b", tool_call={"arguments": "{}"}),
    sdk("AgentErrorEvent", "b", error="no command"),
    sdk("ObservationEvent", "a", observation={"content": [{"type": "text", "text": "out"}], "exit_code": 2}),
]


def texts(role, *blocks):
    return {
        "role": role,
        "content": [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks],
    }


DETAILS = "<environment_details>\n</environment_details>"
CLINE = [
    texts("user", "<task>\nFix it.\n</task>", DETAILS),
    texts(
        "assistant",
        "First.\n<write_to_file>\n<path>a</path>\n<content><content>&</content></content>\n</write_to_file>",
    ),
    texts("user", "[write_to_file for 'a'] Result:", "The user denied this operation.", DETAILS),
    texts("assistant", *use("a", "read_file"), *use("b", "execute_command")),
    texts("user", "an image", "[execute_command for 'a\nb'] Result:\nCommand failed with exit code 1.", DETAILS),
    texts("assistant", "<attempt_completion>\n<result>Done.</result>\n</attempt_completion>"),
    texts("user", "[TASK RESUMPTION] Later.", "New instructions:\n<user_message>\nMore.\n</user_message>"),
]


GEMINI_STREAM = [
    {"type": "init", "session_id": "g", "model": "gemini-2.5-flash", "timestamp": at(0)},
    {"type": "message", "role": "user", "content": "Build it."},
    {"type": "tool_use", "tool_name": "run_shell_command", "tool_id": "a", "parameters": {"command": "make"}},
    {"type": "tool_result", "tool_id": "a", "status": "error", "error": {"message": "No rule."}},
    *({"type": "message", "role": "assistant", "content": part, "delta": True} for part in ("It fa", "iled.")),
    {"type": "result", "stats": {"total_tokens": 130, "input_tokens": 100, "output_tokens": 10, "cached": 40}},
]
