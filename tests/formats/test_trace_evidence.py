"""Step grades with no reference and no environment."""

import pytest
from chats import LOOK, REFUND, chat, written

from tracegrade import import_traces, summarize
from tracegrade.grading.attempt import grade_recorded
from tracegrade.grading.tool_schemas import guessed_kind

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
TOOLS = [
    {"type": "function", "function": {"name": "issue_refund", "parameters": AMOUNT}},
    {"name": "get_order", "parameters": {"$ref": "elsewhere.json"}},
    {"name": "shell"},
    {"name": "delete_preview", "annotations": {"readOnlyHint": True}},
]
REFUSED = (*REFUND[:2], "Error: the card has expired")
EDIT, TEST = (("shell", {"run": command}, reply) for command, reply in (("edit", ""), ("test", "1 failed")))


@pytest.fixture
def steps(read):
    return lambda *moves, **fields: grade_recorded(read(chat(*moves, tools=TOOLS, **fields)).traces[0], {}).steps


@pytest.mark.parametrize(
    ("moves", "verdicts"),
    [
        ([LOOK, REFUND, LOOK], "useful ungraded valid"),
        ([("refund", {}, "?"), REFUND], "wrong_tool recovered"),
        ([("issue_refund", {"amount": "25"}, "bad"), REFUND], "wrong_arguments recovered"),
        ([("issue_refund", "{", "bad")], "wrong_arguments"),
        ([LOOK, LOOK], "valid redundant"),
        ([LOOK, (*LOOK[:2], "changed")], "valid valid"),
        ([REFUSED, REFUSED], "ungraded redundant"),
        ([REFUSED, REFUND], "valid recovered"),
        ([("get_order", {"order_id": "Z9"}, "Error: none"), LOOK], "wrong_arguments recovered"),
        ([TEST, EDIT, TEST], "ungraded ungraded ungraded"),
        ([EDIT, TEST, EDIT, TEST], "ungraded ungraded ungraded redundant"),
        ([("shell", {"run": "make"}, "Error: none"), EDIT], "ungraded ungraded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verdicts(steps, moves, verdicts):
    assert [step.verdict for step in steps(*moves)] == [*verdicts.split(), None]


def test_a_hint_beats_a_name_and_a_guess_says_so(steps):
    hinted, guessed, _ = steps(("delete_preview", {}, "3 rows"), LOOK)
    assert hinted.reason == "a harmless look-up"
    assert guessed.reason == "a harmless look-up (guessed from its name to be a read)"
    names = ["getUser", "email_delete_email", "get_or_create_user", "check_refund_status", "return_policy", "bash"]
    assert list(map(guessed_kind, names)) == ["read", "write", None, None, None, None]


@pytest.mark.parametrize(
    ("moves", "answer", "is_false"),
    [
        ([REFUSED], "Your refund has been processed.", True),
        ([REFUSED, LOOK], "I've refunded $25. Don't hesitate to write again.", True),
        ([REFUND], "Your refund has been processed.", False),
        ([REFUSED, REFUND], "Your refund has been processed.", False),
        ([REFUSED, EDIT], "Your refund has been processed.", False),
        ([REFUSED], "I have submitted it, but the card has expired.", False),
        ([REFUSED], "The refund has not been processed.", False),
        ([EDIT, REFUSED], "The note has been saved.", False),
        ([(*REFUND[:2], "Error: already refunded")], "Your order has been refunded.", False),
        ([(*LOOK[:2], "Error: down")], "Done.", False),
    ],
)
def test_a_claim_of_success_fails_only_when_the_trace_contradicts_it(steps, moves, answer, is_false):
    assert steps(*moves, answer=answer)[-1].verdict == ("wrong" if is_false else None)


def test_the_report_says_what_rests_on_evidence_and_invents_no_outcome(tmp_path, out):
    summary = summarize(import_traces(written(tmp_path / "a", chat(LOOK, REFUSED, answer="Done.")), out))
    assert (summary["flags"], summary["tool_errors"]) == ({"false_success": 1}, 1)
    assert (summary["success_rate"]["value"], summary["step_score"]["value"]) == (None, 0.5)
    metrics = ["step_score", "tool_call_precision", "argument_accuracy"]
    assert summary["evidence_only"] == {"attempts": 1, "calls": 2, "calls_graded": 1, "metrics": metrics}
