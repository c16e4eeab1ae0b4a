import json

import pytest
from bfcl_data import data_folder
from chats import written

from tracegrade import grade, import_traces, summarize
from tracegrade.published.bfcl.replies import json_calls

AREA = json.dumps({"name": "shape.area", "arguments": {"side": 2}})
OSLO, ROME = (json.dumps({"name": "rain", "arguments": {"city": city}}) for city in ("Oslo", "Rome"))
QWEN, XLAM, LLAMA = "Qwen_Qwen3-8B-FC", "Salesforce_xLAM-2-3b-fc-r", "meta-llama_Llama-3.1-8B-Instruct-FC"


def tagged(*calls):
    return "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)


def imported(tmp_path, out, model, id, result):
    path = written(tmp_path / "result" / model / "non_live" / "BFCL_v4_x_result.json", {"id": id, "result": result})
    return import_traces(path, out, suite="bfcl", data=data_folder(tmp_path / "checkout"))


@pytest.mark.parametrize(
    ("model", "id", "result", "status"),
    [
        (QWEN, "parallel_0", "Both.\n" + tagged(OSLO, "{broken", ROME), "passed"),
        (QWEN, "simple_python_0", tagged(AREA.replace("shape.", "shape_")), "failed"),
        (QWEN, "irrelevance_0", tagged(AREA), "failed"),
        (XLAM, "parallel_0", f"[{OSLO}, {ROME}]", "passed"),
        ("BitAgent_BitAgent-Bounty-8B", "simple_python_0", AREA, "passed"),
        ("MadeAgents_Hammer2.1-7b", "simple_python_0", f"```\n[{AREA}]\n```", "passed"),
        (LLAMA, "parallel_0", f"<|python_tag|>{OSLO}; {ROME}".replace("arguments", "parameters"), "passed"),
        ("meta-llama_Llama-3.3-70B-Instruct-FC", "simple_python_0", "[shape.area(side=2)]", "passed"),
        ("gemini-2.5-flash", "simple_python_0", "```tool_code\n[shape.area(side=2)]\n```", "passed"),
    ],
)
def test_a_family_s_own_markup_is_read(tmp_path, out, model, id, result, status):
    run = imported(tmp_path, out, model, id, result)
    assert [each.status for each in (*run.attempts(), *grade(run).attempts())] == [status, status]


@pytest.mark.parametrize("id", ["irrelevance_0", "simple_python_0"])
@pytest.mark.parametrize(
    ("model", "result"), [("other", tagged(AREA)), ("m-FC", f"[{AREA}]"), ("m-FC", f"functools[{AREA}]")]
)
def test_a_call_in_the_markup_of_an_unknown_family_is_errored(tmp_path, out, model, id, result):
    run = imported(tmp_path, out, model, id, result)
    assert [each.status for each in (*run.attempts(), *grade(run).attempts())] == ["errored"] * 2
    assert "No call in BFCL_v4_x_result.json could be read" in json.dumps(summarize(run))


@pytest.mark.parametrize(("model", "result"), [(QWEN, "<tool_call>{"), ("other", "[rain(city="), ("m-FC", "No.")])
def test_a_broken_call_in_a_known_markup_keeps_upstream_s_verdict(tmp_path, out, model, result):
    assert [each.status for each in imported(tmp_path, out, model, "irrelevance_0", result).attempts()] == ["passed"]


@pytest.mark.parametrize("markup", ["tags", "json", "json_or_parts", "fenced_json", "llama"])
def test_other_text_holds_no_calls(markup):
    texts = ["", "No; sorry.", "[]", "[1]", "[" * 100_000, tagged('{"name": 1}'), "dict(name='a', parameters={})"]
    assert [json_calls(text, markup) for text in texts] == [[]] * len(texts)
