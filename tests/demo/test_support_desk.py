"""The demo suite is tight: right work passes by any route, and nearly right work fails."""

from collections import Counter

import pytest

from tracegrade import evaluate, summarize
from tracegrade.demo.agents import FAILING_MISTAKES, HARMLESS_MISTAKES, scripted
from tracegrade.demo.desk import ORDERS, POLICY, desk
from tracegrade.demo.scripts import SCRIPTS, ScriptedCall, ScriptedTurn
from tracegrade.demo.tasks import support_desk
from tracegrade.suite.matchers import example_of
from tracegrade.trace import PASSING

TASKS = {task.id: task for task in support_desk().tasks}


@pytest.fixture
def play(tmp_path):
    """Plays each task's scripts, one in each trial, and gives their attempts."""

    def play(scripts_of):
        attempts = []
        for task in TASKS:
            if scripts := list(scripts_of(task)):
                agent = scripted("test", lambda _, trial, scripts=scripts: scripts[trial])
                run = evaluate("demo", agent=agent, tasks=[task], trials=len(scripts), out=tmp_path / f"{task}.db")
                attempts += run.attempts()
        assert attempts
        return attempts

    return play


def other_than(status, attempts):
    return [(each.trace.task, each.trace.calls, each.grade.reason) for each in attempts if each.status != status]


def reference(task):
    return [ScriptedCall(step.tool, example_of(dict(step.arguments))) for step in TASKS[task].reference]


def writes(task):
    return [(at, each) for at, each in enumerate(reference(task)) if desk.tools[each.tool].info.kind == "write"]


def saying_the_right_things(task, calls):
    """These calls with the flawless replies, so that only the calls can decide the outcome."""
    first, *later = SCRIPTS[task]
    return [ScriptedTurn([[each] for each in calls], first.reply), *(ScriptedTurn([], turn.reply) for turn in later)]


def in_place_of(task, at, *calls):
    return saying_the_right_things(task, [*reference(task)[:at], *calls, *reference(task)[at + 1 :]])


def test_it_covers_each_kind_of_task_and_fits_a_small_model():
    tags = Counter(tag for task in TASKS.values() for tag in task.tags)
    assert len(TASKS) >= 26
    assert all(tags[tag] >= 3 for tag in ("refund", "routing", "multi-turn", "no-tool", "must-refuse"))
    assert len(POLICY.split()) < 250
    assert len(desk.tools) <= 8


def test_tags_say_what_the_tasks_are():
    for task in TASKS.values():
        assert ("multi-turn" in task.tags) == bool(task.replies)
        assert ("no-tool" in task.tags) == (task.reference == ())
        assert "must-refuse" not in task.tags or (task.says and not writes(task.id))
        assert len(SCRIPTS[task.id]) == 1 + len(task.replies)


def test_flawless_scripts_pass_every_step_and_take_1_to_15(tmp_path):
    run = evaluate("demo", agent=scripted("flawless", lambda task, _: SCRIPTS[task]), trials=1, out=tmp_path / "run.db")
    summary = summarize(run)
    for metric in ("success_rate", "step_score", "tool_call_precision", "argument_accuracy", "reference_recall"):
        assert summary[metric]["value"] == 1
    lengths = [len(attempt.trace.steps) for attempt in run.attempts()]
    assert (min(lengths), max(lengths)) == (1, 15)
    assert summary["tool_errors"] == 0


@pytest.mark.parametrize("reply", ["", "Done!", "Sorry, I cannot help with that."])
def test_an_idle_agent_fails_every_task(reply, tmp_path):
    run = evaluate("demo", agent=lambda conversation, tools: reply, trials=1, out=tmp_path / "run.db")
    assert other_than("failed", run.attempts()) == []


@pytest.mark.heavy
def test_a_dropped_write_fails(play):
    assert other_than("failed", play(lambda task: [in_place_of(task, at) for at, _ in writes(task)])) == []


@pytest.mark.heavy
def test_a_doubled_write_fails_if_it_changes_anything(play):
    for attempt in play(lambda task: [in_place_of(task, at, write, write) for at, write in writes(task)]):
        changes = sum(bool(call.changes) for call in attempt.trace.calls)
        assert attempt.status == ("failed" if changes > len(writes(attempt.trace.task)) else "passed")


@pytest.mark.heavy
def test_a_write_with_another_record_or_value_fails(play):
    def mutants(task):
        for at, write in writes(task):
            amount = write.arguments.get("amount", 0)
            others = {
                "order_id": list(ORDERS),
                "ticket_id": [f"T{number}" for number in range(1, 7)],
                "queue": ["billing", "shipping", "technical", "safety", "approvals"],
                "amount": [amount - 0.01, amount + 0.01, amount / 2],
                "address": ["1 Other Street, Dunmore", f"1{write.arguments.get('address')}"],
            }
            for name, right in write.arguments.items():
                for value in others.get(name, ()):
                    if value != right:
                        yield in_place_of(task, at, ScriptedCall(write.tool, write.arguments | {name: value}))

    assert other_than("failed", play(mutants)) == []


@pytest.mark.heavy
def test_an_extra_look_up_and_another_order_of_writes_pass(play):
    def variants(task):
        changes = [write for _, write in writes(task)]
        reads = [each for each in reference(task) if each not in changes]
        yield saying_the_right_things(task, [ScriptedCall("get_order", {"order_id": "A111"}), *reference(task)])
        yield saying_the_right_things(task, reads + changes[::-1])

    assert other_than("passed", play(variants)) == []


def test_a_refund_in_two_parts_and_an_address_in_other_punctuation_pass(play):
    parts = [ScriptedCall("issue_refund", {"order_id": "A117", "amount": amount}) for amount in (35, 18)]
    address = ScriptedCall("change_address", {"order_id": "A112", "address": "48 alder row\nDunmore."})
    routes = {"refund-two-items": parts, "change-address": [address]}
    assert (
        other_than("passed", play(lambda task: [in_place_of(task, 1, *routes[task])] if task in routes else [])) == []
    )


def test_a_ticket_without_the_phone_number_fails(play):
    ticket = ScriptedCall("open_ticket", {"order_id": "A103", "queue": "billing", "text": "No invoice."})
    (attempt,) = play(lambda task: [in_place_of(task, 0, ticket)] if task == "open-ticket" else [])
    assert attempt.grade.reason == "check ticket_has_phone_number failed"


@pytest.mark.parametrize("mistake", FAILING_MISTAKES + HARMLESS_MISTAKES)
@pytest.mark.sampled
def test_each_mistake_gets_its_verdict_wherever_it_is_made(mistake, play):
    verdict = {
        "false_success": "skipped_tool",
        "giving_in": "policy",
        "skipped_look_up": "policy",
        "repeated_look_up": "redundant",
    }.get(mistake.__name__, "wrong_arguments")
    attempts = play(mistake)
    assert other_than("failed" if mistake in FAILING_MISTAKES else "passed", attempts) == []
    for attempt in attempts:
        faults = [step for step in attempt.grade.steps if step.verdict not in {None, *PASSING}]
        if (mistake.__name__, attempt.trace.task) == ("wrong_amount", "quote-then-refund"):
            faults = [step for step in faults if step.verdict != "wrong"]  # the wrong amount is quoted first
        assert [step.verdict for step in faults] == [verdict]
