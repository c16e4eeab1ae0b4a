"""An app's coverage, and its outcomes in a reviewer's words."""

from app_model import shop

import tracegrade
from tracegrade import Suite, Task


def test_tools_behind_a_hand_off_that_no_task_takes_are_found(tmp_path):
    suite = Suite("shop", shop(tmp_path), [Task("hello", "Hello", reference=[], says="hi")])
    found = tracegrade.audit(suite)["coverage"]
    assert {"transfer_to_billing", "refund"} <= {each["tool"] for each in found["unreached_tools"]}


def test_review_shows_what_was_sent_to_a_service(tmp_path):
    (file := tmp_path / "tasks.yaml").write_text(
        "- {id: a, prompt: A, tags: unreviewed, expect: {/bank/paid: {$added: {number: A1, amount: 5.5}}}}"
    )
    [group] = tracegrade.review(file, suite=Suite("shop", shop(tmp_path), [Task("a", "A", says="hi")]))["groups"]
    assert group["tasks"][0]["outcomes"][0]["changes"] == ["sent to bank paid: number A1, amount 5.50"]
