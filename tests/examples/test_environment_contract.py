"""One contract for every kind of environment, each as its example sets it up.

A kind takes part through a module `tests/kinds/NAME.py` with a context manager `suite(tmp_path)`.
"""

import asyncio
import importlib
from pathlib import Path

import pytest
from parity import EXPECTED, REPAIRS, assert_same_grades
from scripted_model import complete
from shop import LOOK, refund, scripted

from tracegrade import Model, Price, audit, evaluate, explain, fork, grade, summarize
from tracegrade.environments.execution import execute
from tracegrade.testing import MockServer
from tracegrade.trace import Call

KINDS = sorted(path.stem for path in (Path(__file__).parent.parent / "kinds").glob("[!_]*.py"))


@pytest.fixture(scope="module", params=KINDS)
def suite(request, tmp_path_factory):
    with importlib.import_module(f"kinds.{request.param}").suite(tmp_path_factory.mktemp(request.param)) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def run(suite, tmp_path_factory):
    with MockServer(complete) as server:
        model = Model("openai/scripted", base_url=server.url, price=Price(1, 1))
        return evaluate(suite, model=model, trials=2, concurrency=4, out=tmp_path_factory.mktemp("run") / "run.db")


def in_a_session(suite, *made):
    async def play():
        environment, calls = suite.environment, [Call(*each) for each in made]
        session = await environment.open(await environment.start_state(None))
        try:
            for call in calls:
                await execute(session, environment.tools, call, 60)
        finally:
            await session.close()
        return calls

    return asyncio.run(play())


@pytest.mark.sampled
def test_the_same_outcomes_and_step_verdicts(run):
    assert_same_grades(run)


def test_the_state_at_each_step_can_be_rebuilt(run):
    refunded = [run.state_at("wrong-amount", 1, step)["orders"]["A2"]["refunded"] for step in range(4)]
    assert refunded == [0, 0, 100, 100]


def test_grading_again_changes_nothing(run, suite):
    before = summarize(run)
    assert summarize(grade(run, suite)) == before


@pytest.mark.heavy
def test_explain_finds_the_same_repairs(run, suite):
    attempts = [explain(run, task, 0, suite=suite)["attempts"][0] for task in REPAIRS]
    assert {each["task"]: (each["edits"][0]["kind"], each["broke_at"]) for each in attempts} == REPAIRS


def test_a_fork_goes_on_from_the_restored_state(run, suite, out):
    forked = fork(run, "two-orders", at=3, agent=scripted(), trials=1, suite=suite, out=out)
    assert forked.attempt("two-orders").status == "passed"


def test_a_task_audits_clean(suite):
    assert audit(suite, tasks=[next(iter(EXPECTED))])["findings"] == []


def test_each_call_records_exactly_its_own_changes(suite):
    calls = in_a_session(suite, LOOK, refund(10), refund(1, "A9"), refund("ten"), ("nothing", {}), refund(5))
    assert [call.error for call in calls] == [None, None, "tool_error", "invalid_arguments", "unknown_tool", None]
    changes = [[(change.path, change.before, change.after) for change in call.changes] for call in calls]
    assert changes == [[], [("/orders/A1/refunded", 0, 10)], [], [], [], [("/orders/A1/refunded", 10, 15)]]
    assert "No such order" in calls[2].result


def test_no_attempt_sees_what_another_left_behind(suite, out):
    seen = []

    def agent(conversation, tools):
        seen.append(tools.get_order(order_id="A1"))
        return scripted(refund())(conversation, tools)

    run = evaluate(suite, agent=agent, tasks=["full-refund"], trials=4, concurrency=4, out=out)
    assert summarize(run)["attempts"]["passed"] == 4
    assert seen == [seen[0]] * 4
    assert seen[0]["refunded"] == 0
