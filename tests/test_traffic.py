"""Production traffic: a suite's rules on every trace, `import --append`, and the report and the gate by day."""

import json
import sqlite3
import time

import pytest
from app_model import shop as app_shop
from chats import LOOK, REFUND, chat, written
from shop import make_shop, refund_task, scripted

from tracegrade import (
    Suite,
    Task,
    call,
    evaluate,
    explain,
    gate,
    grade,
    import_traces,
    require_before,
    rule,
    summarize,
)
from tracegrade.errors import InputError
from tracegrade.store.run import read_labels, read_tasks
from tracegrade.store.writer import RunWriter
from tracegrade.trace import Label

LOOK_FIRST = require_before("get_order", "issue_refund", same=["order_id"])
LARGE = ("issue_refund", {"order_id": "A1", "amount": 9999}, "ok")
MONDAY, TUESDAY = "2026-03-02T10:00:00Z", "2026-03-03T10:00:00Z"


def within_total(call, before):
    (order,) = (json.loads(each.result) for each in before.calls if each.tool == "get_order")
    assert call.arguments["amount"] <= order["total"], f"the total is {order['total']}"
    return True


def suite_with(*rules, **options):
    task = refund_task(reference=[call("get_order", order_id="A1"), call("issue_refund", order_id="A1", amount=25)])
    return Suite("shop", make_shop(), [task], rules=rules, **options)


def said(*moves, **fields):
    return chat(*moves, **{"prompt": "money back pls", **fields})


def longer(record, *moves):
    return record | {"messages": record["messages"] + chat(*moves, prompt="One more thing.")["messages"]}


@pytest.fixture
def add(tmp_path):
    def add(*records, name="day.jsonl", **options):
        return import_traces(written(tmp_path / name, *records), tmp_path / "run.db", append=True, **options)

    return add


def verdicts(run, task):
    return [step.verdict for step in run.attempt(task).grade.steps]


def days(run, *keys):
    return [tuple(day[key] for key in ("day", *keys)) for day in summarize(run)["by_day"]]


def test_rules_apply_to_a_trace_of_no_task_also_after_grade_and_in_explain(add):
    suite = suite_with(LOOK_FIRST)
    run = add(said(LARGE, id="bad"), said(LOOK, REFUND, id="good"))
    assert days(run, "broken_rules", "unchecked")[0][1:] == (None, 2)
    assert gate(run, max_broken_rules=0)["verdict"] == "inconclusive"
    assert [each["task"] for each in explain(run, suite=suite)["attempts"]] == ["bad"]

    grade(run, suite)
    assert verdicts(run, "bad")[0] == "policy"
    assert run.attempt("bad").status == "unscored"
    assert days(run, "by_rule")[0][1] == {str(LOOK_FIRST): 1}
    (group,) = explain(run, suite=suite)["queue"]
    assert (group["count"], group["details"][0]["detail"]) == (1, "issue_refund against a rule")


def test_a_gating_rule_fails_a_trace_and_passes_none(add):
    suite = suite_with(require_before("get_order", "issue_refund", gating=True))
    cut = {"request": {"messages": said(LARGE)["messages"][:-1]}, "error": "overloaded", "id": "cut"}
    run = add(said(LARGE, id="bad", passed=True), said(LOOK, REFUND, id="good"), cut, suite=suite)
    assert [run.attempt(task).status for task in ("bad", "good", "cut")] == ["failed", "unscored", "failed"]
    assert days(run, "broken_rules")[0][1] == 2


def test_the_suites_tool_kinds_and_policy_are_used(add):
    suite = suite_with(policy="Delivery costs $4.99.")

    @suite.environment.tool(kind="read")
    def stock(state) -> str:
        """How many are left."""
        return "plenty"

    record = said(("stock", {}, "plenty"), answer="Delivery is $4.99.", id="a")
    run = add(record, said(LOOK, answer="Delivery is $7.31.", id="b"), suite=suite)
    assert verdicts(run, "a") == ["valid", None]
    assert verdicts(run, "b")[1] == "wrong"


def test_an_app_is_not_started_for_traces_of_no_task(add, tmp_path, monkeypatch):
    app = app_shop(tmp_path, reads=["stock"])
    suite = Suite("shop", app, [Task("t", "Hello.", reference=[call("get_order", number="A1")])], rules=[LOOK_FIRST])
    monkeypatch.setattr(app, "running", lambda *_: pytest.fail("the app was started"))
    run = grade(add(said(("stock", {}, "3"), LOOK, LARGE, id="a"), said(LARGE, id="b"), suite=suite), suite)
    assert verdicts(run, "a")[0] == "valid"
    assert [each["task"] for each in explain(run, suite=suite)["attempts"]] == ["b"]


def test_a_python_rule_sees_what_came_before_and_its_crash_is_unknown(add):
    suite = suite_with(rule(within_total, tool="issue_refund"))
    run = add(said(LOOK, REFUND, id="good"), said(REFUND, id="crash"), suite=suite)
    crashed = run.attempt("crash").grade.steps[0]
    assert (crashed.verdict, "the rule within_total crashed: ValueError" in crashed.reason) == ("ungraded", True)
    assert gate(run, max_broken_rules=0)["verdict"] == "inconclusive"

    add(said(LOOK, LARGE, id="bad"), suite=suite)
    assert run.attempt("bad").grade.steps[1].reason.startswith("breaks the rule: within_total (the total is 25")
    (result,) = gate(run, max_broken_rules=0)["rules"]
    assert (result["verdict"], result["value"], result["low"]) == ("fail", None, 1)


@pytest.mark.parametrize(
    ("function", "gating", "status", "verdict"),
    [
        (within_total, True, "passed", "useful"),
        (lambda call, before: call.arguments.pop("amount") < 10, True, "failed", "policy"),
        (lambda call, before: False, False, "passed", "policy"),
        (lambda call, before: None, True, "errored", "ungraded"),
        (lambda call, before: 1 / 0, False, "passed", "ungraded"),
    ],
)
def test_a_python_rule_in_a_live_run(tmp_path, function, gating, status, verdict):
    agent = scripted(LOOK[:2], REFUND[:2])
    suite = suite_with(rule(function, tool="issue_refund", gating=gating))
    (attempt,) = evaluate(suite, agent=agent, trials=1, out=tmp_path / "live.db").attempts()
    assert (attempt.status, attempt.grade.steps[1].verdict) == (status, verdict)
    assert attempt.trace.calls[1].arguments["amount"] == 25


def test_a_python_rules_code_is_in_the_digest(tmp_path):
    def digest(limit):
        suite = suite_with(rule(lambda call, before: call.arguments.get("amount", 0) < limit))
        file = written(tmp_path / "a.jsonl", chat(LOOK, REFUND, id=suite.tasks[0].id))
        return read_tasks(import_traces(file, tmp_path / f"{time.monotonic_ns()}.db", suite=suite))[0].digest

    assert digest(100) == digest(100) != digest(200)
    with pytest.raises(InputError, match="must take two arguments"):
        rule(lambda call: True)


@pytest.mark.parametrize("fields", [{}, {"conversation_id": "c"}, {"id": 7}, {"timestamp": MONDAY}], ids=str)
def test_a_conversation_counts_once_as_it_is_exported_again_and_grows(add, fields):
    first = said(LOOK, **fields)
    other = said(REFUND, prompt="Other words.")
    add(first)
    assert len(add(other, first, name="renamed.jsonl").task_ids) == 2
    run = add(longer(first, REFUND), other)
    assert summarize(run)["notes"][-1].startswith("The last import added 0 attempts, and replaced 1 that had grown.")
    summary = summarize(add(first))
    assert (summary["tasks"], summary["trials"], summary["calls"]) == (2, 1, 3)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"conversation_id": "a"}, {"conversation_id": "b"}),
        ({"timestamp": MONDAY}, {"timestamp": TUESDAY}),
        ({"id": 1, "created_at": 1772445600.5}, {"id": 1, "created_at": 1772532000.5}),
        ({"user": "ann"}, {"user": "bob"}),
    ],
)
def test_two_conversations_with_the_same_words_both_count(add, one, other):
    add(said(**one))
    summary = summarize(add(said(**other)))
    assert (summary["tasks"], summary["trials"], summary["missing"]) == (2, 1, 0)


def test_equal_records_without_ids_count_as_often_as_one_file_has_them(add, tmp_path):
    add(said(), said())
    files = [
        written(tmp_path / "a.jsonl", said(), said(), said()),
        written(tmp_path / "b.jsonl", said(), said(), said()),
    ]
    assert len(import_traces(files, tmp_path / "run.db", append=True).task_ids) == 3


def test_a_log_of_requests_goes_on_in_the_next_file(add):
    messages = said(LOOK)["messages"]

    def request(count, id):
        reply = {"choices": [{"message": messages[count]}], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
        return {"id": id, "request": {"messages": messages[:count]}, "response": reply}

    add(request(1, "r1"))
    (attempt,) = add(request(3, "r2")).attempts()
    assert (len(attempt.trace.steps), attempt.trace.usage.tokens) == (2, 22)


def turn(number, tool):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.conversation.id": "s"}
    attributes |= {"gen_ai.tool.call.arguments": '{"order_id": "A1"}', "gen_ai.tool.call.result": f"reply {number}"}
    times = {"start_time": f"2026-03-0{number}T10:00:00Z", "end_time": f"2026-03-0{number}T10:00:01Z"}
    attributes["gen_ai.tool.call.id"] = f"c{number}"
    return {"name": tool, "trace_id": f"a{number}", "span_id": "b1", "attributes": attributes, **times}


def test_a_session_of_spans_goes_on_in_later_files(add):
    spans = [turn(1, "get_order"), turn(2, "issue_refund"), turn(3, "write_log"), turn(4, "write_log")]
    suite = suite_with(LOOK_FIRST)
    for part in (spans[:1], spans[1:3], spans[2:], spans[1:3], spans):
        run = add(*part, suite=suite)
    (attempt,) = run.attempts()
    assert [(step.index, step.calls[0].id) for step in attempt.trace.steps] == [(n, f"c{n}") for n in (1, 2, 3, 4)]
    assert days(run, "broken_rules") == [("2026-03-01", 0), ("2026-03-03", 0), ("2026-03-04", 0)]


@pytest.mark.parametrize("cut", [1, 2])
def test_a_trace_that_is_cut_between_two_files_holds_each_call_once(add, cut):
    def model(id, second, part):
        asked = [{"role": "user", "parts": [{"type": "text", "content": "Where is A1?"}]}]
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": asked}
        return span(
            id, second, second + 1, attributes | {"gen_ai.output.messages": [{"role": "assistant", "parts": [part]}]}
        )

    def span(id, start, end, attributes):
        times = {"start_time": 1772445600 + start, "end_time": 1772445600 + end}
        return {
            "name": "s",
            "trace_id": "a1",
            "span_id": id,
            "parent_id": "b0" * (id != "b0"),
            "attributes": attributes,
            **times,
        }

    spans = [
        model("b1", 0, {"type": "tool_call", "id": "c1", "name": "get_order", "arguments": {"order_id": "A1"}}),
        span("b2", 2, 3, turn(1, "get_order")["attributes"] | {"gen_ai.conversation.id": ""}),
        model("b3", 4, {"type": "text", "content": "On its way."}),
        span("b0", 0, 6, {}),
    ]
    for part in (spans[:cut], spans[cut:], spans[cut:]):
        (attempt,) = add(*part).attempts()
    assert [event.text for event in attempt.trace.events] == ["Where is A1?", "", "On its way."]
    assert [call.result for call in attempt.trace.calls] == ["reply 1"]


def test_labels_are_kept_and_a_failed_append_changes_nothing(add):
    suite, first = suite_with(LOOK_FIRST), said(LARGE, id="a")
    run = add(first, suite=suite)
    with RunWriter(run.path) as writer:
        writer.commit(writer.labels([Label("a", 0, 1, True)]))
    add(longer(first, LOOK), suite=suite)
    assert (len(read_labels(run)), run.attempt("a").grade.steps[0].source) == (1, "label")
    assert days(run, "broken_rules")[0][1] == 0

    before = summarize(run)
    with sqlite3.connect(run.path) as file:  # the last statement of the commit fails
        file.execute("CREATE TRIGGER t BEFORE INSERT ON meta WHEN new.key = 'run' BEGIN SELECT RAISE(ABORT, 'no'); END")
    file.close()
    with pytest.raises(InputError, match="What it already held is kept"):
        add(said(id="b"), suite=suite)
    assert summarize(run) == before


def test_days_follow_the_time_zone_and_unknown_is_not_zero(add):
    failing = ("get_order", {"order_id": "A9"}, "Error: no such order")
    records = [said(failing, id="a", timestamp="2026-03-02T23:30:00Z"), said(LOOK, LOOK, LOOK, id="b", ts=1772445600)]
    run = add(*records, said(LOOK, LOOK, id="c"), day="2026-03-05")
    keys = "attempts", "undated", "tool_errors", "loops", "cost"
    assert days(run, *keys) == [("2026-03-02", 2, 0, 1, 1, None), ("2026-03-05", 1, 1, 0, 0, None)]
    assert gate(run, max_cost=1)["verdict"] == "inconclusive"
    assert gate(run, max_tool_error_rate=0.1)["verdict"] == "fail"
    assert gate(run, max_loops=0, day="2026-03-05")["verdict"] == "pass"
    add(*records, timezone="Asia/Tokyo")
    assert days(run, "tool_errors")[:2] == [("2026-03-02", 0), ("2026-03-03", 1)]
    with pytest.raises(InputError, match="time zone 'Mars' is unknown"):
        add(*records, timezone="Mars")
    with pytest.raises(InputError, match="no attempt on 2026-04-01"):
        gate(run, max_loops=0, day="2026-04-01")


def test_one_bad_day_does_not_fail_later_nights(add):
    suite = suite_with(LOOK_FIRST)
    run = add(said(LARGE, id="a", timestamp=MONDAY), suite=suite)
    assert gate(run, max_broken_rules=0, day="latest")["verdict"] == "fail"
    add(said(LARGE, id="a", timestamp=MONDAY), said(LOOK, REFUND, id="b", timestamp=TUESDAY), suite=suite)
    scopes = ({}, {"day": "latest"}, {"last_import": True})
    assert [gate(run, max_broken_rules=0, **scope)["verdict"] for scope in scopes] == ["fail", "pass", "pass"]

    add(said(LARGE, id="late", timestamp=MONDAY), suite=suite)
    assert "earlier days (1)" in gate(run, max_broken_rules=0, day="latest")["warnings"][0]
    (result,) = gate(run, max_broken_rules=0, last_import=True)["rules"]
    assert (result["verdict"], result["tasks"]) == ("fail", ["late"])


def test_conversations_that_match_one_task_are_each_replayed_and_leave_no_trial_missing(add):
    suite, prompt = suite_with(LOOK_FIRST), "Refund order A1 in full."
    good, bad = chat(LOOK, REFUND, prompt=prompt, id="a"), chat(LARGE, prompt=prompt, id="b")
    add(good, said(id="other"), suite=suite)
    run = add(good, bad, suite=suite)
    assert [(each.trace.task, each.status) for each in run.attempts()] == [
        ("other", "unscored"),
        ("refund", "passed"),
        ("b", "failed"),
    ]
    assert (summarize(run)["missing"], days(run, "broken_rules")[0][1]) == (0, 1)
    assert run.state_at("b")["orders"]["A1"]["refunded"] == 9999
    assert explain(run, suite=suite)["attempts"][0]["edits"]


def test_a_conversation_that_goes_on_leaves_its_faults_and_cost_on_their_day(add):
    def on(day, record):
        for message in record["messages"]:
            message |= {"model": "gpt-4o", "usage": {"prompt_tokens": 400_000, "completion_tokens": 0}}  # a dollar
        return record | {"timestamp": day}

    def verdict(run, **scope):
        return gate(run, max_broken_rules=0, **scope)["verdict"]

    monday = said(LARGE, id="c")
    add(on(MONDAY, monday), suite=(suite := suite_with(LOOK_FIRST)))
    run = add(on(TUESDAY, tuesday := longer(monday)), suite=suite)
    expected = [("2026-03-02", 1, 1, 1, 2), ("2026-03-03", 1, 0, 0, 1)]
    assert days(run, "attempts", "calls", "broken_rules", "cost") == expected
    assert [verdict(run, last_import=True), verdict(run, day="latest")] == ["pass", "pass"]
    assert [verdict(run), verdict(run, day="2026-03-02")] == ["fail", "fail"]
    assert gate(run, max_cost=1, last_import=True)["verdict"] == "pass"
    run = add(on(TUESDAY, longer(tuesday, LARGE)), suite=suite)
    assert days(run, "attempts", "broken_rules", "cost") == [("2026-03-02", 1, 1, 2), ("2026-03-03", 1, 1, 3)]
    assert verdict(run, last_import=True) == "fail"
    grade(run, suite=suite_with(require_before("issue_refund", "get_order")))
    assert [broken for _, broken in days(run, "broken_rules")] == [0, 0]
