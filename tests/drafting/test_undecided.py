"""Tasks that still need something, and outcomes that were rejected."""

import pytest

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
