"""Labelling outcomes in the page. Every label here is scripted."""

from chats import LOOK, REFUND, chat, written
from playwright.sync_api import expect
from viewing import viewing

from tracegrade import import_traces, show, summarize


def test_one_key_labels_an_outcome_and_goes_on_within_the_filter_and_undo_restores_it(page, tmp_path):
    moves = {"a": [LOOK, REFUND], "b": [LOOK], "c": [LOOK, REFUND], "d": [LOOK, REFUND]}
    chats = [chat(*each, prompt=f"Order {name}", id=name) for name, each in moves.items()]
    run = import_traces(written(tmp_path / "day.jsonl", *chats), tmp_path / "runs" / "run.db")

    def press(key, then):
        page.keyboard.press(key)
        expect(page.locator("h1")).to_contain_text(then)

    def statuses():
        return [each.status for each in run.attempts()]

    with viewing(run.path.parent) as address:
        page.goto(f"{address}#/attempts?run=run.db&tool=issue_refund")
        page.get_by_role("link", name="Label outcomes").click()
        expect(page.locator("#to-label")).to_have_text("2 more to label with tool issue_refund")
        page.evaluate(
            "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'x', repeat: true, bubbles: true}))"
        )
        press("y", "c / trial 0")
        press("x", "d / trial 0")
        assert statuses() == ["passed", "unscored", "failed", "unscored"]
        press("z", "c / trial 0")
        expect(page.locator("h1")).to_contain_text("unscored")
        assert statuses() == ["passed", "unscored", "unscored", "unscored"]
        page.keyboard.press("j")
        page.keyboard.press("x")
        expect(page.locator("#toast")).to_contain_text("step 1 of trial 0: fail")
        assert show(run, "c")["status"] == "unscored"
        press("Y", "d / trial 0")
        page.reload()
        expect(page.locator("#to-label")).to_have_text("0 more to label with tool issue_refund")
        press("x", "labelled; unscored without labels")
        expect(page.locator("#toast")).to_contain_text("the last attempt to label in this filter")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#view")).to_contain_text("labels decide 3 outcomes")
    assert statuses() == ["passed", "unscored", "passed", "failed"]
    assert summarize(run)["success_rate"]["scored"] == 3
