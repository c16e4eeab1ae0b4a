import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import Field

from tracegrade import Environment, InfrastructureError, Suite, Task, call, evaluate, import_traces, never_call, regex
from tracegrade._util import patterns as module
from tracegrade._util.patterns import PatternTimeout, search
from tracegrade.environments.remote.catalog import RemoteTool, _tool

SLOW, TEXT = r"^(a|aa)+$", "a" * 80 + "!"
SLOW_SCHEMA = {"properties": {"text": {"pattern": r"^(?=a)(a|aa)+\1$"}}}


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setattr(module, "MAX_CPU_SECONDS", 0.05)
    monkeypatch.setattr(module, "_timed_out", set())


def in_thread(*arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(search, *arguments).result()


@pytest.mark.parametrize("run", [search, in_thread])
def test_a_pattern_is_cut_off_and_others_still_mean_what_they_do_in_re(run):
    with pytest.raises(PatternTimeout, match="cut off"):
        run(re.compile(SLOW), TEXT)
    for pattern, text in [
        ("/{s}/", "/{s}/"),
        ("a{e}", "b"),
        (r"^\w$", "²"),
        (r"(?i)(a)\1(?!b)", "aA"),
        (".", "\ud800"),
    ]:
        assert run(re.compile(pattern), text) == bool(re.search(pattern, text))


@pytest.mark.parametrize(
    ("checks", "status"),
    [
        ({"says": regex(SLOW)}, "errored"),
        ({"never_says": regex(SLOW)}, "errored"),
        ({"expect": {"/note": regex(SLOW)}}, "errored"),
        ({"rules": [never_call(call("note", text=regex(SLOW)), gating=True)]}, "errored"),
        ({"says": [regex(SLOW), "goodbye"]}, "failed"),
        ({"expect": {"/note": regex(SLOW), "/seen": True}}, "failed"),
    ],
)
def test_a_cut_off_is_never_a_pass(tmp_path, checks, status):
    desk = Environment({"note": "", "seen": False})

    @desk.tool
    def note(state, text: str) -> str:
        """Keep a note."""
        state["note"] = text
        return text

    suite = Suite("s", desk, [Task("t", "Note it.", **{"expect": {"/note": TEXT}, **checks})])
    run = evaluate(suite, agent=lambda _, tools: tools.note(text=TEXT), trials=1, out=tmp_path / "run.db")
    grade = run.attempt("t", 0).grade
    assert grade.status == status
    assert status == "failed" or "cut off" in grade.error


def test_a_cut_off_in_a_tools_schema_is_not_the_agents_mistake():
    desk = Environment()

    @desk.tool
    def note(state, text: Annotated[str, Field(pattern=re.compile(SLOW))]) -> str:
        """Keep a note."""
        return text

    for tool in (desk.tools["note"], _tool(RemoteTool("note", "", SLOW_SCHEMA, None), {})):
        assert tool.bind({"text": "aa"}) == {"text": "aa"}
        with pytest.raises(InfrastructureError, match="cut off"):
            tool.bind({"text": TEXT})


def test_a_cut_off_in_an_imported_schema_leaves_the_call_ungraded(tmp_path):
    function = {"name": "get_note", "arguments": json.dumps({"text": TEXT})}
    messages = [
        {"role": "user", "content": TEXT},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "none"},
    ]
    tools = [{"type": "function", "function": {"name": "get_note", "parameters": SLOW_SCHEMA}}]
    (tmp_path / "chat.json").write_text(json.dumps({"id": "t", "messages": messages, "tools": tools}))
    run = import_traces([tmp_path / "chat.json"], tmp_path / "run.db")
    assert run.attempt("t", 0).grade.steps[0].calls[0].verdict == "ungraded"
