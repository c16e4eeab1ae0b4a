"""Work that is shared out over the cores gives the results of one process, and only safe work is shared out."""

import asyncio
import json
import os
import random
import threading

import pytest
from shared_data import SHARED, needs_shared

from tracegrade import (
    Environment,
    Suite,
    Task,
    audit,
    call,
    evaluate,
    explain,
    export,
    grade,
    import_traces,
    load_suite,
)
from tracegrade._util import cores
from tracegrade._util.deadlines import Deadline
from tracegrade._util.threads import in_thread
from tracegrade.diagnosis.replay import can_replay_on_cores
from tracegrade.grading.answer_key import answer_keys
from tracegrade.store import writer


def mapped(function, items):
    async def results():
        return [each async for each in cores.map_on_cores(function, items, may_fork=True)]

    return asyncio.run(results())


async def process_id(_):
    return os.getpid()


def test_the_work_of_a_process_that_dies_is_done_all_the_same(forks):
    parent = os.getpid()

    async def square(number):
        if number in (5, 50, 70) and os.getpid() != parent:
            os._exit(1)
        return number * number, os.getpid()

    squares, processes = zip(*mapped(square, range(100)), strict=True)
    assert list(squares) == [number * number for number in range(100)]
    assert processes[5] == processes[99] == parent and len(set(processes)) == 4


def test_an_error_in_another_process_is_raised_here(forks):
    async def invert(number):
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        mapped(invert, [3, 2, 0, 1])


def test_a_small_job_starts_no_process(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 3)
    assert set(mapped(process_id, range(50))) == {os.getpid()}


def test_nothing_is_forked_beside_another_thread():
    thread = threading.Thread(target=(done := threading.Event()).wait)
    thread.start()
    usable = cores.usable_cores()
    done.set()
    assert usable == 1


def test_the_threads_that_run_and_time_tools_do_not_prevent_forking():
    async def after_a_call():
        with Deadline(5):
            await in_thread(int)
            return cores.usable_cores()

    before = cores.usable_cores()
    assert asyncio.run(after_a_call()) >= before


def pay(state, account: str, amount: int) -> str:
    """Pay into an account."""
    state[account] += amount
    return json.dumps(state[account])


def bank(*tools, checks=(), **options):
    environment = Environment({"a": 0, "b": 0}, **options)
    for tool in (pay, *tools):
        environment.tool(tool)
    tasks = [
        Task(f"t{n}", f"Pay {n}.", reference=[call("pay", account="a", amount=n)], expect={"/a": n}, checks=checks)
        for n in range(1, 5)
    ]
    return Suite("bank", environment, tasks)


def overpaying(conversation, tools):
    tools.pay(account="ab"[conversation.trial], amount=2)
    return "Done."


def test_explain_audit_and_grade_agree_with_one_process(tmp_path, monkeypatch, request):
    monkeypatch.setattr(writer, "_BATCH_CHARACTERS", 1)
    suite = bank()
    run = evaluate(suite, agent=overpaying, trials=2, out=tmp_path / "run.db")
    export(run, tmp_path / "traces", format="atif")
    imported = import_traces(tmp_path / "traces", tmp_path / "imported.db")

    def results():
        return explain(run, suite=suite), audit(suite), [each.grade for each in grade(imported, suite).attempts()]

    with monkeypatch.context() as patch:
        patch.setattr(cores, "usable_cores", lambda: 1)
        alone = results()
    forks = request.getfixturevalue("forks")
    assert results() == alone and len(forks) == 9
    assert len(alone[0]["attempts"]) == sum(each.status == "failed" for each in alone[2]) == 7


SENT = []


def log(state) -> None:
    """Write to a file."""
    with open(os.devnull, "w") as file:  # noqa: PTH123
        file.write("paid")


def draw(state) -> float:
    """Use the shared random source."""
    return random.random()


def send(state) -> None:
    """Keep something outside the state."""
    SENT.append(1)


def test_only_tools_and_checks_that_stay_inside_the_state_are_forked():
    assert can_replay_on_cores(bank()) and can_replay_on_cores(bank(checks=[lambda state: state["a"] > 0]))
    for unsafe in (bank(log), bank(draw), bank(send), bank(replayable=False), bank(checks=[lambda state: not SENT])):
        assert not can_replay_on_cores(unsafe)


@needs_shared
@pytest.mark.parametrize("domain", ["retail", "airline"])
def test_trusted_tools_do_what_they_would_on_copies(domain):
    suite = load_suite(f"tau2-{domain}", SHARED / "suites" / "tau2" / domain)
    start = suite.environment.initial_state.get()

    def results():
        keys = asyncio.run(answer_keys(suite, suite.tasks[::4], None, strict=False))
        return [(each.ran.result, each.changes) for key in keys.values() for each in key.grading.reference]

    trusted = results()
    assert suite.environment.initial_state.get() == start
    suite.environment.trusted.clear()
    assert results() == trusted
