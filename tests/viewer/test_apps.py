"""An app's run in Chromium."""

from concurrent.futures import ThreadPoolExecutor

from app_model import in_order, scripted_model, shop
from playwright.sync_api import expect
from viewing import go, viewing

from tracegrade import Suite, Task, call, evaluate


def test_a_sub_agent_is_nested_under_its_call_and_prompts_are_compared(page, tmp_path, monkeypatch):
    ask, refund = call("ask_clerk", request="Refund A1."), call("refund", number="A1", amount=5, reason="broken")
    task = Task("t", "Order A1 came broken.", reference=[ask, refund], context={"habit": "delegates"})
    with scripted_model(monkeypatch) as model, ThreadPoolExecutor() as thread:
        for name, rule in {"a": "Be brief.", "b": "Be <b>kind</b>."}.items():
            model.decide = in_order(ask, refund, "Refunded 5, as asked.", say="You have your money back.")
            suite = Suite("shop", shop(tmp_path, "habits.py:turn", env={"RULE": rule}), [task])
            thread.submit(evaluate, suite, out=tmp_path / f"{name}.db", trials=1).result()
    with viewing(tmp_path) as address:
        page.goto(f"{address}#/trace?run=a.db&task=t&trial=0")
        expect(page.locator(".step .agent")).to_have_text(["main", "ask_clerk", "ask_clerk", "main"])
        inner = page.locator('[data-step="1"] .call .step')
        expect(inner).to_have_count(2)
        expect(inner.last).to_contain_text("Not said to the userRefunded 5, as asked.")
        inner.last.click()
        expect(page.locator(".step[aria-current]")).to_have_attribute("data-step", "3")
        go(page, "compare?run=a.db&run=b.db")
        expect(page.locator(".diff.added").first).to_have_text("+ Be <b>kind</b>.")
        go(page, "trace?run=a.db&task=t&trial=0&other=b.db&beside=0")
        expect(page.locator(".pair .sub-agent .step")).to_have_count(4)
        last_row = page.locator(".pair", has=page.locator('[data-step="3"]'))
        expect(last_row.locator(".returned")).to_contain_text(["ask_clerk↳Refunded 5, as asked."] * 2)
