"""Tasks that still need something, and outcomes that were rejected."""

import pytest
from command import tracegrade as command

import tracegrade

ENVIRONMENT = '''
from tracegrade import Environment

env = Environment({"refunded": 0, "notes": []})

@env.tool
def refund(state, amount: int) -> str:
    """Refund."""
    state["refunded"] += amount
    return "ok"

@env.tool
def note(state) -> str:
    """Note."""
    state["notes"].append({"by": "agent"})
    return "ok"
'''
WRONG = "rejected: [{expect: {/refunded: 9}}]"


@pytest.mark.parametrize(
    ("keys", "amount", "notes", "status"),
    [
        ("needs: a check", 9, False, "unscored"),
        ("needs: a look, expect: {/refunded: 5}", 5, False, "unscored"),
        ("needs: a look, expect: {/refunded: 5}", 9, False, "failed"),
        ("candidates: [{expect: {/refunded: 5}, trials: 2}, {says: x, reply: x}], resolution: r", 5, False, "unscored"),
        (WRONG, 9, False, "failed"),
        (WRONG, 5, False, "unscored"),
        (WRONG, 9, True, "unscored"),
        ("rejected: [{expect: {/refunded: 9}, ignore: /notes}]", 9, True, "failed"),
        (WRONG + ", expect: {/refunded: 5}", 5, False, "passed"),
        ("rejected: [{says: done}]", 0, False, "failed"),
        ("rejected: [{says: sorry}]", 0, False, "unscored"),
        ("rejected: [{says: done}]", 5, False, "unscored"),
    ],
)
def test_grading(tmp_path, keys, amount, notes, status):
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    (tmp_path / "tasks.yaml").write_text(f"tasks: [{{id: a, prompt: Refund me, {keys}}}]")

    def agent(conversation, tools):
        tools["refund"](amount=amount)
        if notes:
            tools["note"]()
        return "Done."

    run = tracegrade.evaluate(tmp_path / "tasks.yaml", agent=agent, trials=1, out=tmp_path / "run.db")
    assert [each.status for each in run.attempts()] == [status]


def test_an_audit_does_not_say_that_an_idle_agent_passes_an_unscored_task(tmp_path):
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    tasks = (
        f"[{{id: a, prompt: Hi, needs: says}}, {{id: b, prompt: Hi, {WRONG}}}, {{id: c, prompt: Hi, reference: []}}]"
    )
    (tmp_path / "tasks.yaml").write_text(f"tasks: {tasks}")
    printed = command("audit", "tasks.yaml", cwd=tmp_path).stdout
    assert "0/3 tasks pass a silent agent" in printed and "1/3 tasks pass an agent that refuses" in printed


def test_a_pattern_that_was_not_said_is_shown_by_its_example(tmp_path):
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    (tmp_path / "tasks.yaml").write_text("tasks: [{id: a, prompt: Hi, says: [{$regex: 'T-.', example: T-1}]}]")
    run = tracegrade.evaluate(tmp_path / "tasks.yaml", agent=lambda *_: "No.", trials=1, out=tmp_path / "run.db")
    assert 'never said text like "T-1"' in next(iter(run.attempts())).grade.checks[-1].message
