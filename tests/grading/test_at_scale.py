"""The ways in which grading saves time and memory change no grade."""

import asyncio
import contextlib
import random
import re
import sqlite3
import threading

import pytest
from shop import LOOK, as_reference, make_shop, refund

from tracegrade import Environment, InputError, Suite, Task, ToolError, evaluate, grade, summarize
from tracegrade.environments.batch import execute_batch
from tracegrade.environments.execution import execute
from tracegrade.grading import solutions
from tracegrade.grading.answer_key import answer_keys
from tracegrade.store import writer
from tracegrade.suite.checks import has_phrase
from tracegrade.trace import Call

TICKET = ("open_ticket", {"queue": "billing"})


def refunds(amount=25):
    reference = as_reference(LOOK, refund(amount))
    tasks = [
        Task(f"t{number}", "Refund A1.", reference=reference, expect=expect, state=state)
        for number, (expect, state) in enumerate(
            (expect, state) for expect in (None, {"/orders/A1/refunded": amount}) for state in (None, {"/log": ["x"]})
        )
    ]
    return Suite("shop", make_shop(), tasks)


async def slipping(conversation, tools):
    chance = random.Random(f"{conversation.task}{conversation.trial}")
    for tool, arguments in chance.choices([LOOK, refund(), refund(5), refund(25, "A9"), TICKET], [3, 3, 1, 1, 1], k=3):
        await tools.call(tool, arguments)
    return "Done."


def stored(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return [connection.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall() for table in ("grades", "tasks")]


@pytest.fixture
def run(out, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_CHARACTERS", 3000)
    monkeypatch.setattr(writer, "_MAX_IN_MEMORY", 7)
    return evaluate(refunds(), agent=slipping, trials=10, out=out).path


def test_several_cores_give_the_grades_of_the_live_run(run, forks):
    live = stored(run)
    grade(run, refunds(5))
    assert stored(run)[0] != live[0]
    grade(run, refunds())
    assert (stored(run), len(forks)) == (live, 6)


def test_a_regrade_that_stops_half_way_leaves_the_old_grades(run):
    with contextlib.closing(sqlite3.connect(run)) as connection, connection:
        connection.execute("UPDATE traces SET trace = '{' WHERE task = 't3' AND trial = 9")
    before = stored(run)
    with pytest.raises(InputError, match="damaged"):
        grade(run, refunds(5))
    assert stored(run) == before
    assert [path.name for path in run.parent.iterdir()] == [run.name]


def test_packed_answer_keys_give_the_same_grades(run, monkeypatch):
    live = stored(run)
    monkeypatch.setattr(solutions, "MAX_LOADED", 1)
    assert stored(grade(run, refunds()).path) == live
    assert 0 < summarize(run)["attempts"]["passed"] < 40


def test_a_packed_reference_is_not_run_again(monkeypatch):
    monkeypatch.setattr(solutions, "MAX_LOADED", 1)
    suite = Suite("shop", make_shop(), [Task(name, "Go.", reference=as_reference(TICKET)) for name in "abc"])
    keys = asyncio.run(answer_keys(suite, suite.tasks, 5))
    assert [list(keys[name].goal.get(("tickets",))) for name in "abca"] == [["T1"], ["T3"], ["T5"], ["T1"]]


def test_calls_in_a_batch_end_as_they_do_one_by_one():
    counter, release = Environment({"count": 0}), threading.Event()

    async def later(state):
        state["count"] += 100
        return "later"

    @counter.tool
    def act(state, how: str):
        """Count, and then behave as asked."""
        state["count"] += 1
        if how == "hang":
            release.wait(30)
        if how in ("refuse", "crash"):
            raise {"refuse": ToolError, "crash": TimeoutError}[how]("no")
        return later(state) if how == "wrap" else state["count"]

    async def outcomes(together):
        ways = ["add", "refuse", "add", "crash", "wrap", 7, "add", "hang", "add"]
        calls = [*(Call("act", {"how": how}) for how in ways), Call("nothing", {})]
        session = await counter.open(await counter.start_state(None))
        if together:
            await execute_batch(session, counter.tools, calls, 1)
        for call in [] if together else calls:
            await execute(session, counter.tools, call, 1)
        return [(call.result, call.error, call.changes) for call in calls], session.state.get(), session.answered

    together, apart = asyncio.run(outcomes(True)), asyncio.run(outcomes(False))
    release.set()
    assert together == apart
    assert together[1] == {"count": 107}


def test_a_phrase_is_found_where_a_pattern_of_word_edges_finds_it():
    chance, letter = random.Random(0), r"[^\W_\u0e00-\U0010ffff]"
    for _ in range(2000):
        text, phrase = ("".join(chance.choices("aa1_ é²語-", k=chance.randint(1, most))) for most in (12, 2))
        before, after = (bool(re.fullmatch(letter, edge)) for edge in (phrase[0], phrase[-1]))
        pattern = f"(?<!{letter})" * before + re.escape(phrase) + f"(?!{letter})" * after
        assert has_phrase(text, phrase) == bool(re.search(pattern, text)), (text, phrase)
