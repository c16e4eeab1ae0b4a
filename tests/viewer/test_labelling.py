"""Labelling outcomes in the page. Every label here is scripted."""

import re

from chats import LOOK, REFUND, chat, written
from playwright.sync_api import expect
from viewing import viewing

from tracegrade import Run, import_traces, show, summarize
from tracegrade.api.view import save_label
from tracegrade.runner.labelling import LabelRequest
from tracegrade.store.run import read_labels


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


def test_undo_waits_its_turn_and_takes_back_any_label_and_a_hasty_key_is_refused_aloud(page, tmp_path):
    chats = [chat(LOOK, REFUND, prompt=f"Order {name}", id=name) for name in "ab"]
    run = import_traces(written(tmp_path / "day.jsonl", *chats), tmp_path / "runs" / "run.db")

    def at_once(keys, toast):
        """No answer of the server comes between these keys."""
        page.evaluate(
            """async (keys) => { for (const key of keys) {
                await document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true})); await 0;
            } }""",
            list(keys),
        )
        expect(page.locator("#toast")).to_contain_text(toast)
        return [(each.task, each.target, each.met, each.verdict) for each in read_labels(run)]

    with viewing(run.path.parent) as address:
        page.goto(f"{address}#/trace?run=run.db&task=a&trial=0")
        expect(page.locator("#to-label")).to_be_visible()
        assert at_once("xz", "Undone for a, trial 0") == []
        assert at_once("yjx", re.compile("Saved for a, trial 0: pass.*key was ignored")) == [("a", None, True, None)]
        expect(page.locator("h1")).to_contain_text("b / trial 0")
        labels = at_once("j61z", "Undone for step 1 of b")
        assert labels == [("a", None, True, None), ("b", 1, False, "policy")]
        labels = at_once(["Escape", *"xyz"], "Undone for b, trial 0")
        assert set(labels) == {("a", None, True, None), ("b", 1, False, "policy"), ("b", None, False, None)}


def test_the_other_trial_stays_when_a_label_changes_which_is_closest(page, demo):
    failed = next(each.trace for each in Run(demo / "erratic.db").attempts("refund-damaged") if each.status == "failed")
    with viewing(demo, "--no-explain") as address:
        page.goto(f"{address}#/trace?run=erratic.db&task={failed.task}&trial={failed.trial}&beside=closest")
        other = page.locator("#beside").input_value()
        save_label(Run(demo / "erratic.db"), LabelRequest(failed.task, int(other), None, False))
        expect(page.locator(".titles h2").last).to_have_text(re.compile(f"Trial {other} .failed"))
