import contextlib
import sqlite3

import pytest
from shop import make_shop, refund, refund_task, scripted

from tracegrade import InfrastructureError, InputError, Limits, Suite, check, evaluate, grade, open_run, summarize
from tracegrade.store.schema import FORMAT_VERSION


def suite_of(*tasks, **options):
    return Suite("shop", make_shop(), tasks or [refund_task()], **options)


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


class Counting:
    def __init__(self, down=()):
        self.attempts, self.down = [], set(down)

    def __call__(self, conversation, tools):
        self.attempts.append((conversation.task, conversation.trial))
        conversation.report_usage(10, 1, cost=1)
        if conversation.trial in self.down:
            raise InfrastructureError("outage")
        return scripted(refund(25 if conversation.trial else 1))(conversation, tools)


def test_a_finished_run_is_one_versioned_file(out):
    evaluate(suite_of(), agent=scripted(), out=out)
    assert list(out.parent.iterdir()) == [out]
    assert execute(out, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert execute(out, "SELECT status, count(*) FROM grades") == [("failed", 3)]


def test_an_existing_file_is_never_overwritten(out):
    out.write_text("precious")
    for resume, message in ((False, "never overwritten"), (True, "not a tracegrade run")):
        with pytest.raises(InputError, match=message):
            evaluate(suite_of(), agent=scripted(), out=out, resume=resume)
    assert out.read_text() == "precious"


def test_resume_runs_errored_attempts_only_and_keeps_their_spend_apart(out):
    evaluate(suite_of(), agent=Counting(down=[2]), out=out)
    agent = Counting()
    summary = summarize(evaluate(suite_of(), agent=agent, out=out, resume=True, concurrency=1))
    assert agent.attempts == [("refund", 2)]
    assert summary["attempts"] == {"planned": 3, "passed": 2, "failed": 1, "errored": 0, "unscored": 0}
    assert [summary["spend"][part]["cost"] for part in ("agent", "abandoned", "total")] == [3, 1, 4]
    assert summary["reruns"] == 1


def test_a_trace_stored_but_not_graded_is_graded_on_resume_not_run_again(out):
    evaluate(suite_of(), agent=Counting(), out=out)
    execute(out, "DELETE FROM grades WHERE trial = 1")
    agent = Counting()
    assert summarize(evaluate(suite_of(), agent=agent, out=out, resume=True))["attempts"]["passed"] == 2
    assert agent.attempts == []


def with_other_tool():
    suite = suite_of()
    suite.environment.tool(name="extra")(lambda state: 1)
    return suite


@pytest.mark.parametrize(
    ("suite", "options", "named"),
    [
        (suite_of(), {"trials": 4}, "trials was 3, and is now 4"),
        (suite_of(), {"limits": Limits(max_steps=7)}, "limits.max_steps was 100, and is now 7"),
        (suite_of(), {"agent": Counting()}, "the agent code changed"),
        (suite_of(policy="Be brief."), {}, "the policy changed"),
        (with_other_tool(), {}, "tool extra was added"),
        (suite_of(refund_task(prompt="Refund it.")), {}, "task 'refund' changed its prompt"),
        (suite_of(refund_task(says="sorry")), {}, "task 'refund' changed its checks"),
        (suite_of(refund_task(state={"/orders/A1/total": 1})), {}, "task 'refund' changed its state"),
        (suite_of(refund_task(), refund_task("new")), {}, "task 'new' was added"),
    ],
)
def test_resume_refuses_a_change_and_names_it(out, suite, options, named):
    evaluate(suite_of(), agent=scripted(), out=out)
    with pytest.raises(InputError, match=named):
        evaluate(suite, **{"agent": scripted(), **options}, out=out, resume=True)


def test_the_policy_and_tags_are_not_part_of_a_tasks_digest(tmp_path):
    plain = summarize(evaluate(suite_of(), agent=scripted(), out=tmp_path / "a.db"))
    other = summarize(
        evaluate(suite_of(refund_task(tags=["x"]), policy="New."), agent=scripted(), out=tmp_path / "b.db")
    )
    assert plain["suite_digest"] == other["suite_digest"]


def test_a_second_writer_is_refused_while_a_reader_is_not(out):
    found = []

    def agent(conversation, tools):
        found.append(summarize(out)["attempts"]["planned"])
        with pytest.raises(InputError, match="another process"):
            evaluate(suite_of(), agent=agent, trials=1, out=out, resume=True)
        return scripted(refund())(conversation, tools)

    assert summarize(evaluate(suite_of(), agent=agent, trials=1, out=out))["attempts"]["passed"] == 1
    assert found == [1]


def test_a_crashing_check_marks_one_attempt_and_regrading_calls_no_agent(out):
    agent = Counting()
    crashing = check(covers=["/orders"])(lambda state: 1 / (state["orders"]["A1"]["refunded"] - 1) > 0)
    run = evaluate(suite_of(refund_task(expect={}, checks=[crashing])), agent=agent, out=out)
    assert [attempt.status for attempt in run.attempts()] == ["errored", "passed", "passed"]
    grade(run, suite_of())
    assert [attempt.status for attempt in run.attempts()] == ["failed", "passed", "passed"]
    assert len(agent.attempts) == 3


def test_regrading_follows_new_checks_and_refuses_a_new_prompt(out):
    run = evaluate(suite_of(), agent=Counting(), out=out)
    grade(run, suite_of(refund_task(expect={"/orders/A1/refunded": 1}, tags=["new"])))
    summary = summarize(run)
    assert (summary["attempts"]["passed"], summary["by_tag"][0]["tag"]) == (1, "new")
    with pytest.raises(InputError, match="changed its prompt"):
        grade(run, suite_of(refund_task(prompt="Other.")))
    assert summarize(run) == summary


def test_a_newer_format_and_a_damaged_file_are_refused_clearly(out):
    evaluate(suite_of(), agent=scripted(), out=out)
    execute(out, "UPDATE grades SET tally = '{'")
    with pytest.raises(InputError, match="damaged"):
        summarize(out)
    execute(out, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(InputError, match="upgrade tracegrade"):
        open_run(out)


def test_text_that_utf8_cannot_hold_is_stored(out):
    run = evaluate(suite_of(), agent=scripted(refund(), says="half \ud83d"), trials=1, out=out)
    assert run.attempt("refund").trace.steps[-1].text == "half ?"
