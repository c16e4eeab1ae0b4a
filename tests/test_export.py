"""Exporting a run as tables and as training data."""

import csv
import json
import sys

import pyarrow.parquet
import pytest
from command import SUITE, json_from, tracegrade
from judging import by_keyword, echo, echo_suite, judge_at
from openai.types.chat import ChatCompletionMessageParam
from pydantic import TypeAdapter
from shop import LOOK, as_reference, make_shop, refund, refund_task, scripted

from tracegrade import InputError, Suite, check, evaluate, export, import_traces, summarize
from tracegrade.suite.checks import Scored
from tracegrade.testing import MockServer

FORMULA = '=HYPERLINK("x");-1'
ROUTES = {
    "00123": [LOOK, LOOK, refund()],
    "too-little": [LOOK, refund(20)],
    "parallel": [[LOOK, refund(20)]],
    "gave-up": [LOOK],
    "only-extra": [LOOK, refund(), refund(5, "A2")],
    "silent": [LOOK, refund()],
    "unchecked": [LOOK, refund()],
    "leaked": [LOOK, refund()],
    "unseen": [LOOK, refund()],
}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    special = {
        "silent": {"says": "25"},
        "unchecked": {"rubric": ["Is polite."]},
        "unseen": {"reference": as_reference(refund(25, "A2"))},
    }
    tasks = [refund_task(id, **special.get(id, {})) for id in ROUTES]
    suite = Suite("shop", make_shop(), tasks, policy="Be brief.", greeting="Hello!", canary="canary-5f2c9e71")

    def agent(conversation, tools):
        says = suite.canary if conversation.task == "leaked" else FORMULA
        return scripted(*ROUTES[conversation.task], says=says)(conversation, tools)

    return evaluate(suite, agent=agent, trials=1, out=tmp_path_factory.mktemp("run") / "run.db"), suite


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("table", ["attempts", "steps", "calls"])
def test_the_three_formats_hold_the_same_rows_as_the_report_counts(played, tmp_path, table):
    run, _ = played
    expected = len(ROUTES) if table == "attempts" else summarize(run)[table]
    for ending in ("csv", "jsonl", "parquet"):
        assert export(run, tmp_path / f"t.{ending}", table=table)["written"] == expected
    rows, cells = lines_of(tmp_path / "t.jsonl"), rows_of(tmp_path / "t.csv")
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet").to_pylist() == rows
    assert [list(row) for row in cells] == [list(row) for row in rows]
    assert cells[0]["task"] == rows[0]["task"] == "00123"


def test_the_attempts_add_up_to_the_metrics_and_unknown_is_not_zero(played, tmp_path):
    run, _ = played
    for ending in ("csv", "jsonl", "parquet"):
        export(run, tmp_path / f"t.{ending}")
    rows, summary = lines_of(tmp_path / "t.jsonl"), summarize(run)
    assert sum(row["passed"] is True for row in rows) == summary["attempts"]["passed"]
    assert sum(row["calls_correct"] for row in rows) == summary["tool_call_precision"]["numerator"]
    assert {(row["cost"], row["tokens"]) for row in rows} == {(None, None)}
    assert {row["cost"] for row in rows_of(tmp_path / "t.csv")} == {""}
    assert pyarrow.parquet.read_schema(tmp_path / "t.parquet").field("cost").type == pyarrow.float64()


def test_a_suites_own_scores_are_a_column_of_the_attempts(tmp_path):
    def marked(state):
        return Scored(passed=True, message="", scores={"reward": 0.5, "judged": None})

    tasks = [refund_task("marked", checks=[check(marked, covers=["/orders"])]), refund_task("plain")]
    run = evaluate(Suite("shop", make_shop(), tasks), agent=scripted(refund()), trials=1, out=tmp_path / "run.db")
    for ending in ("csv", "jsonl", "parquet"):
        export(run, tmp_path / f"t.{ending}")
    expected = ['{"reward": 0.5, "judged": null}', None]
    assert [row["scores"] for row in lines_of(tmp_path / "t.jsonl")] == expected
    assert [row["scores"] or None for row in rows_of(tmp_path / "t.csv")] == expected
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet")["scores"].to_pylist() == expected


def test_text_never_becomes_a_formula(played, tmp_path):
    export(played[0], tmp_path / "t.csv", table="steps")
    texts = {row["text"] for row in rows_of(tmp_path / "t.csv")}
    assert f"'{FORMULA}" in texts
    assert FORMULA not in texts


def test_chat_lines_are_clean_passes_with_their_slips_unweighted(played, tmp_path):
    result = export(played[0], tmp_path / "train.chat.jsonl")
    assert result["left_out"] == {"failed": 6, "unscored": 1, "may have seen the answers": 1}
    [line] = lines_of(tmp_path / "train.chat.jsonl")
    messages = line["messages"]
    TypeAdapter(list[ChatCompletionMessageParam]).validate_python(messages)
    assert [each["role"] for each in messages] == [
        "system",
        "assistant",
        "user",
        *["assistant", "tool"] * 3,
        "assistant",
    ]
    assert [each.get("weight") for each in messages if each["role"] == "assistant"] == [0, None, 0, None, None]
    assert messages[4]["tool_call_id"] == messages[3]["tool_calls"][0]["id"]
    assert "issue_refund" in [tool["function"]["name"] for tool in line["tools"]]


def calls_in(output):
    [message] = output
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [(each["name"], json.loads(each["arguments"])) for each in functions] or message["content"]


def test_preferences_set_the_broken_step_against_its_repair(played, tmp_path):
    run, suite = played
    result = export(run, tmp_path / "pairs.jsonl", format="preferences", suite=suite)
    pairs = [
        (len(line["input"]["messages"]), calls_in(line["non_preferred_output"]), calls_in(line["preferred_output"]))
        for line in lines_of(tmp_path / "pairs.jsonl")
    ]
    assert pairs == [(5, [refund(20)], [refund()]), (3, [LOOK, refund(20)], [LOOK, refund()]), (5, FORMULA, [refund()])]
    assert result["left_out"] == {
        "the repair takes the call away, and what to say in its place is not known": 1,
        "the failure is in what was said": 1,
        "the repair uses a value that the agent had not been shown": 1,
    }


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.txt", {}, "does not tell the format"),
        ("out.csv", {"format": "xml"}, "no format 'xml'"),
        ("out.csv", {"table": "turns"}, "no table 'turns'"),
        ("out.chat.jsonl", {"table": "steps"}, "--table is for"),
        ("out.preferences.jsonl", {}, "give --suite"),
        ("out.parquet", {}, r"pip install '.\[pyarrow\]'"),
    ],
)
def test_a_refused_export_leaves_nothing(played, tmp_path, monkeypatch, name, options, message):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=message):
        export(played[0], tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


def test_the_command_never_overwrites(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    tracegrade("run", "suite.py", "--agent", "suite.py:agent", "--out", "run.db", cwd=tmp_path)
    assert "Wrote 6 calls" in tracegrade("export", "run.db", "--out", "t.csv", "--table", "calls", cwd=tmp_path).stdout
    before = (tmp_path / "t.csv").read_text()
    assert "never overwritten" in tracegrade("export", "run.db", "--out", "t.csv", cwd=tmp_path, code=2).stderr
    assert (tmp_path / "t.csv").read_text() == before
    result = json_from("export", "run.db", "--out", "t.preferences.jsonl", cwd=tmp_path)
    assert result["written"] + sum(result["left_out"].values()) == 3


@pytest.mark.parametrize("name", ["run.atif", "run.otlp.json"])
def test_exported_traces_import_again(played, tmp_path, name):
    run, _ = played
    assert export(run, tmp_path / name)["written"] == len(ROUTES)
    assert summarize(import_traces(tmp_path / name, tmp_path / "again.db"))["calls"] == summarize(run)["calls"]


def test_a_pass_on_a_provisional_judges_word_is_not_trained_on(tmp_path):
    with MockServer(by_keyword) as server:
        suite = echo_suite({"kind": "sorry and thanks"})
        run = evaluate(suite, agent=echo, judge=judge_at(server), trials=1, out=tmp_path / "run.db")
    assert export(run, tmp_path / "t.chat.jsonl")["left_out"] == {"rests on a provisional judge": 1}
