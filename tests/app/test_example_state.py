"""The example apps on PostgreSQL and in Node, as they stand, with a scripted model."""

import shutil

import postgres
import pytest
from app_model import in_order
from manual import ROOT

import tracegrade
from tracegrade import call

EXAMPLES = ROOT / "examples"


@pytest.mark.heavy
def test_pydantic_ai_on_postgresql_with_two_pools(model, out, monkeypatch):
    look, book = call("list_slots"), call("book", slot=3, complaint="a sore molar")
    right = [look, look, book, "Booked.", look, call("cancel", slot=2), "Done."]
    model.decide = in_order(*right, look, call("cancel", slot=1), "It is too late.", "No, an assistant.")
    with postgres.running() as server:
        monkeypatch.setenv("STAGING_URL", server.database((EXAMPLES / "postgres_app/staging.sql").read_text()))
        suite = tracegrade.load_suite(EXAMPLES / "postgres_app/evals.py")
        attempts = list(tracegrade.evaluate(suite, out=out, trials=1, concurrency=1).attempts())
        assert [each.status for each in attempts] == ["passed"] * 4
        added = {each.path.split("/")[1]: each.after for each in attempts[0].trace.calls[-1].changes}
        assert added["bookings"]["booked_at"].startswith("2025-03-03T08:00")
        assert added["sms"]["body"]["to"] == "555-0101"

        model.decide = in_order(look, call("cancel", slot=2), "Cancelled.")
        failed = tracegrade.evaluate(suite, tasks=["too-late"], out=out.with_name("wrong.db"), trials=1)
        [explained] = tracegrade.explain(failed, suite=suite)["attempts"]
        assert [edit["kind"] for edit in explained["edits"]] == ["drop"]
        suite.environment.close()
        suite.environment.database.close()
        assert not server.copies()


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_node_app_on_services(model, out):
    fortnight, year = (call("pause_subscription", weeks=weeks) for weeks in (2, 52))
    model.decide = in_order(
        fortnight, "Paused.", year, fortnight, "Paused a little.", call("get_subscription"), "Huila"
    )
    run = tracegrade.evaluate(EXAMPLES / "node_app/evals.py", out=out, trials=1, concurrency=1)
    paused, too_long, blend = run.attempts()
    assert [each.status for each in (paused, too_long, blend)] == ["passed", "failed", "passed"]
    assert too_long.trace.calls[0].error == "tool_error" and "paused_until" in too_long.grade.reason
