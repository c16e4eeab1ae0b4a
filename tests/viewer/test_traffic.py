"""Imported production traffic in the page."""

from chats import LOOK, REFUND, chat, written
from playwright.sync_api import expect
from shop import make_shop, refund_task
from viewing import opened

from tracegrade import Suite, import_traces, require_before


def test_the_gate_a_day_and_a_broken_rule_lead_to_their_attempts(page, tmp_path):
    suite = Suite("shop", make_shop(), [refund_task()], rules=[require_before("get_order", "issue_refund")])
    odd = ("error", {}, '{"note": "a\\nb", "total": 25.10, "rate": 0.12345678901234567890}')
    for day, moves in {"01": {"a": [REFUND], "b": [LOOK, odd]}, "02": {"c": [REFUND], "d": [LOOK]}}.items():
        chats = [
            chat(*each, prompt=name, id=name, timestamp=f"2026-03-{day}T12:00:00Z") for name, each in moves.items()
        ]
        run = import_traces(written(tmp_path / "day.jsonl", *chats), tmp_path / "run.db", suite=suite, append=True)
    page.set_viewport_size({"width": 390, "height": 800})
    opened(page, run, gate={"last_import": True, "max_broken_rules": 0}, explain=False)
    expect(page.locator("#gate")).to_contain_text("Gated: 2 of 4 attempts")
    for link, tasks in {"See the tasks": "c", "2026-03-01": "ab", "before issue_refund": "ac"}.items():
        page.get_by_role("link", name=link).click()
        expect(page.locator(".grid a.name")).to_have_text(list(tasks))
        page.go_back()
    assert page.locator(".scroll", has_text="Last on").evaluate("(box) => box.scrollWidth <= box.clientWidth")
    page.get_by_role("link", name="Attempts").click()
    expect(page.locator(".grid tr").nth(1)).to_contain_text("broke the rule: call get_order before issue_refund")
    page.get_by_label("tool").select_option("error")
    page.locator(".grid a.name").click()
    expect(page.locator(".tree")).to_contain_text("total: 25.10rate: 0.12345678901234567890")
    page.goto(page.url.partition("#")[0] + "#/runs")
    assert page.locator(".runs td:nth-child(3)").bounding_box()["width"] > 100
    expect(page.locator(".runs .narrow")).to_have_text("4 unscored", use_inner_text=True)
