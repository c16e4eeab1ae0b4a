"""The served page while its runs, its gate and its suite change, and while it is labelled. Every label is scripted."""

import shutil
import subprocess

import pytest
from command import COMMAND, SUITE
from playwright.sync_api import expect
from shop import LOOK, make_shop, refund, refund_task, scripted
from viewing import press, step, viewing

from tracegrade import Suite, evaluate, show

# Each attempt waits for a file of its task's name. Those from t2 on also look the order up.
WAITING = f"""{SUITE}
import pathlib, time

@shop.tool
def get_order(state, order_id: str) -> dict:
    "Look up an order."
    return state["orders"][order_id]

reference = [call("issue_refund", order_id="A1", amount=25)]
suite = Suite("refunds", shop, [Task(f"t{{n}}", prompt="Refund A1.", reference=reference) for n in range(6)])

def agent(conversation, tools):
    while not pathlib.Path(conversation.task).exists():
        time.sleep(0.05)
    if conversation.task >= "t2":
        tools.get_order(order_id="A1")
    tools.issue_refund(order_id="A1", amount=25 if conversation.task == "t0" else 1)
    return "Your parcel " + conversation.task
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live") / "runs"
    folder.mkdir()
    (folder.parent / "gate.toml").write_text("min_success = 0.1")
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with viewing(folder, "--gate", folder.parent / "gate.toml") as address:
        yield address


def test_a_run_is_read_and_searched_while_it_is_written_and_until_it_is_killed(page, folder, address):
    def finish(*tasks):
        for task in tasks:
            (folder / task).touch()

    (folder / "waiting.py").write_text(WAITING)
    finish("t0", "t1")
    arguments = ["run", "waiting.py", "--agent", "waiting.py:agent", "--trials", "1", "--out", "live.db"]
    progress, queue = page.locator(".progress"), page.locator("#queue")
    with subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=subprocess.DEVNULL) as running:
        try:
            page.goto(f"{address}#/overview?run=live.db")
            expect(progress).to_have_text("running, 2 of 6")
            expect(queue.get_by_role("link", name="1 attempt")).to_be_visible()
            page.evaluate("getSelection().selectAllChildren(document.querySelector('#queue a'))")
            cause, held = page.evaluate("String(getSelection())"), []

            page.route("**/document?key=explain*", lambda route: held.append(route))
            finish("t2")
            expect(queue).to_contain_text("out of date, updating")
            expect(queue).to_contain_text("This covers 1 of the 2 failed attempts")
            page.unroute_all()  # which lets the held request go on
            expect(queue.get_by_role("link", name="2 attempts")).to_be_visible()
            expect(queue.locator(".stale")).to_have_count(0)
            assert cause and page.evaluate("String(getSelection())") == cause

            page.get_by_role("link", name="Attempts", exact=True).click()
            page.select_option("#filter-tool", "get_order")
            page.locator("#search").press_sequentially("parel")
            press(page, "ArrowLeft", "ArrowLeft")
            finish("t3")
            expect(progress).to_have_text("running, 4 of 6")
            press(page, "c")
            expect(page.locator("#search")).to_have_value("parcel")
            expect(page.locator(".excerpt")).to_contain_text(["parcel t2", "parcel t3"])
            finish("t4")
            expect(page.locator("#matches")).to_have_text("3 attempts at 3 tasks")
        finally:
            running.kill()
    expect(progress).to_have_text("■ stopped at 5 of 6")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".banner", has_text="stopped before its end").locator("code")).to_have_text("--resume")


def test_a_restored_suite_and_an_edited_gate_are_seen_on_reload(page, folder, address):
    suite, gate = folder / "restored.py", folder.parent / "gate.toml"
    suite.write_text(SUITE)
    evaluate(suite, agent=scripted(refund()), trials=1, out=folder / "restored.db")
    suite.unlink()
    page.goto(f"{address}#/overview?run=restored.db")
    expect(page.locator("#queue")).to_contain_text("not explained by replay")
    expect(page.locator("#gate h2")).to_contain_text("Gate: pass")
    suite.write_text(SUITE)
    shutil.copy(folder / "restored.db", folder.parent / "main.db")
    gate.write_text('min_success = 0.9\nbaseline = "main.db"')
    page.reload()
    expect(page.locator("#queue")).to_contain_text("Success if fixed")
    expect(page.locator("#gate h2")).to_contain_text("Gate: fail")
    gate.write_text('baseline = "main.db"\nmin_sucess = 0.9')
    expect(page.locator("#gate")).to_contain_text("Gate: unreadable")
    gate.write_text('min_success = 0.1\nbaseline = "main.db"')
    page.get_by_role("link", name="Comparison").click()
    expect(page.locator(".legend").first).to_contain_text("../main.db (baseline)")
    gate.write_text("min_success = 0.1")


def test_a_label_goes_to_the_clicked_side_moves_nothing_and_keeps_the_reason(page, folder, address):
    def agent(conversation, tools):
        looks = [LOOK, ("write_log", {"line": "x" * 200})] * (conversation.trial == 0)
        return scripted(*looks, LOOK, refund(1 if conversation.trial == 0 else 25))(conversation, tools)

    suite = Suite("shop", make_shop(), [refund_task("t")], policy="Be kind.")
    run = evaluate(suite, agent=agent, trials=2, out=folder / "labelled.db")
    before = [show(run, "t", trial)["steps"] for trial in (0, 1)]
    page.set_viewport_size({"width": 1200, "height": 500})
    page.goto(f"{address}#/trace?run=labelled.db&task=t&trial=0&beside=1")
    expect(page.locator("#diagnosis")).to_contain_text("not explained by replay")
    page.get_by_text("Policy prompt").first.click()
    right, left = page.locator("[data-side='Trial 1'] [data-step='2']"), step(page, 4)
    right.get_by_text("Step 2").click()
    top = right.bounding_box()["y"]
    press(page, "8")
    expect(right).to_contain_text(f"labelled unneeded; it was graded useful: {before[1][1]['reason']}")
    assert (right.bounding_box()["y"], page.get_by_text("Be kind.").count()) == (top, 1)
    assert [each["source"] == "label" for each in show(run, "t", 1)["steps"]] == [False, True, False]
    assert show(run, "t", 0)["steps"] == before[0]
    left.get_by_text("Step 4").click()
    press(page, "x")
    expect(left).to_contain_text(f"labelled fail: {before[0][3]['reason']}")
