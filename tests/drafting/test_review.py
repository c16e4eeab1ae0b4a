"""Reviewing drafted tasks, and the new outcomes of a run."""

import io
import json
import os
import pty
import select
import subprocess
import sys
import termios
import time

import pytest
from command import COMMAND, json_from, tracegrade
from rich.console import Console

import tracegrade as tg
from tracegrade.api.review import Review
from tracegrade.report.review import ReviewScreen
from tracegrade.suite.yaml_files import parse_yaml

ENVIRONMENT = '''\
from typing import Literal
from tracegrade import Environment

loans = {f"L{n}": {"fee": 1.5, "status": "open"} for n in range(1, 10)}
library = Environment(state={"loans": loans, "cases": []})

@library.tool
def set_fee(state, loan: str, fee: float) -> str:
    """Set the late fee."""
    state["loans"][loan]["fee"] = fee
    return "ok"

@library.tool
def refer(state, desk: Literal["repairs", "accounts"]) -> str:
    """Pass the matter to a desk."""
    state["cases"].append({"desk": desk})
    return "ok"
'''
WAIVED = """\
  - id: {id}   # from the front desk
    tags: [unreviewed, fees]  # tags
    prompt: Waive the fee on {id}.
    resolution: Fee waived
    # what it did
    reference:
      - set_fee: {{loan: {id}, fee: 0.50}}
    expect:
      /loans/{id}/fee: 0.50  # the least
"""
TASKS = f"""\
# The library's tasks.
environment: env.py
tasks:
{WAIVED.format(id="L1")}
  # the second
{WAIVED.format(id="L2")}{WAIVED.format(id="L3")}\
  - id: kept
    tags: unreviewed
    prompt: "Waive L4 \\e[2J[red]now"
    resolution: fee waived.
    reference: []
    says: cannot
    reply: |
      I cannot. # no comment
  - id: split
    tags: [unreviewed]
    prompt: Halve the fee on L5.
    candidates:
      - {{reference: [{{set_fee: {{loan: L5, fee: 0.75}}}}], expect: {{/loans/L5/fee: 0.75}}, trials: 2}}
      - reference: []  # doubtful
        says: "007"
        trials: 1
  - {{id: 007, prompt: Hello, tags: [unreviewed], candidates: [{{reference: [], reply: Hi}}], needs: says}}
  - {{id: read, prompt: Thanks, says: welcome}}
# The end.
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    (tmp_path / "tasks.yaml").write_text(TASKS)
    return tmp_path / "tasks.yaml"


def press(source, *keys):
    """What the screen printed. A function among the keys is called, and gives the key."""
    left, printed = iter([*keys, "q"]), io.StringIO()
    console = Console(file=printed, width=120, height=40)
    ReviewScreen(Review(source, None, None), console, lambda: key() if callable(key := next(left)) else key).run()
    return printed.getvalue()


def tasks_in(file):
    return {task["id"]: task for task in parse_yaml(file.read_text())["tasks"]}


def test_json_groups_by_shape_with_the_odd_ones_first_and_changes_nothing(file):
    groups = json_from("review", file, cwd=file.parent)["groups"]
    assert [[task["id"] for task in group["tasks"]] for group in groups] == [
        ["kept"],
        ["split"],
        ["007"],
        ["L1", "L2", "L3"],
    ]
    assert "3 of the 4 tickets" in groups[0]["tasks"][0]["odd"][0]
    assert (groups[3]["shape"], groups[3]["odd"]) == ("loans fee changes", None)
    assert groups[3]["tasks"][0]["outcomes"][0]["changes"] == ["loans L1: fee 1.50 -> 0.50"]
    assert groups[3]["tasks"][0]["records"] == ["loans L1: fee 1.50, status open"]
    assert file.read_text() == TASKS


@pytest.mark.parametrize(
    ("resolutions", "desks", "odd"),
    [
        (["Referred"] * 4, ["repairs"] * 3 + ["accounts"], ["3"]),
        ([None] * 4, ["repairs"] * 3 + ["accounts"], ["3"]),
        (["Sent to repairs"] * 2, ["accounts"] * 2, ["0", "1"]),
        (["Referred"] * 3 + ["Declined"], ["repairs"] * 4, ["3"]),
        (["Referred"] * 3 + ["Referred again"], ["repairs"] * 4, []),
        (["Charged 12.50"], ["accounts"], ["0"]),
        (["Sent to repairs", "Sent to accounts"], ["repairs", "accounts"], []),
    ],
)
def test_an_outcome_that_fits_neither_its_resolution_nor_its_peers_is_odd(file, resolutions, desks, odd):
    tasks = [
        {"id": str(at), "prompt": "Torn.", "tags": "unreviewed", "resolution": resolution}
        | {"reference": [{"refer": {"desk": desk}}], "expect": {"/cases": {"$added": {"desk": desk}}}}
        for at, (resolution, desk) in enumerate(zip(resolutions, desks, strict=True))
    ]
    file.write_text(json.dumps(tasks))
    assert [task["id"] for group in tg.review(file)["groups"] for task in group["tasks"] if task["odd"]] == odd


def test_a_goal_that_is_only_a_reference_is_shown_by_its_effects(file):
    file.write_text("- {id: a, prompt: A, tags: unreviewed, reference: [{set_fee: {loan: L1, fee: 2.5}}]}")
    [group] = tg.review(file)["groups"]
    assert group["tasks"][0]["outcomes"][0]["changes"] == ["loans L1: fee 1.50 -> 2.50"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_accepting_a_group_changes_only_its_tags(file, newline):
    file.write_text(TASKS, newline=newline)
    assert "3 accepted, 0 rejected, 3 left" in press(file, "g", "g", "g", "A")
    assert file.read_bytes() == TASKS.replace("[unreviewed, fees]", "[fees]").replace("\n", newline).encode()


def test_every_decision_keeps_the_comments_and_the_order_and_can_be_undone(file):
    keys = ["r", "a", "2", "a", "r", "r", "a"]
    printed = press(file, *keys, *"uuuuu")
    assert file.read_text() == TASKS
    assert "pick one by its number" in printed and "007 needs says" in printed
    assert "\x1b" not in printed and "[red]now" in printed
    press(file, *keys)
    tasks, text = tasks_in(file), file.read_text()
    assert list(tasks) == ["L1", "L2", "L3", "kept", "split", "007", "read"]
    assert [text.count(each) for each in ("# what it did", "# the least", "# doubtful", "# no comment")] == [3, 3, 1, 1]
    assert tasks["split"] == {
        "id": "split",
        "prompt": "Halve the fee on L5.",
        "reference": [],
        "says": "007",
        "trials": 1,
    }
    assert (tasks["L1"]["rejected"][0]["expect"], "expect" in tasks["L1"]) == ({"/loans/L1/fee": 0.5}, False)
    assert [task["id"] for group in tg.review(file)["groups"] for task in group["tasks"]] == ["L3"]


def waiving(fee):
    return lambda conversation, tools: tools.set_fee(loan=conversation.task, fee=fee)


def statuses(file, name, fee):
    run = tg.evaluate(file, agent=waiving(fee), tasks=["L*"], trials=1, out=file.parent / name)
    return [attempt.status for attempt in run.attempts()]


def test_a_rejected_outcome_fails_and_a_later_runs_outcome_can_be_accepted(file):
    press(file, "g", "g", "g", "r", "A")
    assert statuses(file, "same.db", 0.5) == ["failed", "passed", "passed"]
    assert tg.review(file.parent / "same.db")["groups"] == []
    assert statuses(file, "new.db", 0) == ["unscored", "failed", "failed"]
    changed = tg.review(file.parent / "new.db")["groups"][0]["tasks"][0]
    assert changed["before"]["changes"] == ["loans L2: fee 1.50 -> 0.50"]
    assert changed["outcomes"][0]["changes"][0].startswith("loans L2: fee 1.50 -> 0")
    press(file.parent / "new.db", "a", "r", "a")
    assert tg.review(file.parent / "new.db")["groups"] == []
    assert statuses(file, "again.db", 0) == ["passed", "passed", "failed"]


def test_a_run_passes_its_gate_once_its_tasks_are_accepted_and_it_is_graded_again(file):
    statuses(file, "run.db", 0.5)
    run = file.parent / "run.db"
    assert tg.gate(run, min_success=1)["verdict"] == "inconclusive"
    press(file, "g", "g", "g", "A")
    tg.grade(run)
    assert tg.gate(run, min_success=1)["verdict"] == "pass"


def test_a_file_edited_meanwhile_is_read_again_and_not_overwritten(file):
    def edit():
        file.write_text(TASKS + "# mine\n")
        return "a"

    assert "was not saved" in press(file, edit)
    assert file.read_text() == TASKS + "# mine\n"


def test_the_editor_can_add_what_a_task_needs_and_a_mistake_is_reported(file, monkeypatch):
    (script := file.with_name("editor.py")).write_text(
        "import sys, pathlib\nfile = pathlib.Path(sys.argv[1])\ntext = file.read_text()\n"
        "file.write_text(text.replace('sayz', 'says').replace('needs: says', 'sayz: Hi'))"
    )
    monkeypatch.setenv("VISUAL", f"{sys.executable} {script}")
    assert "unknown key 'sayz'" in press(file, "g", "g", "e", "e", "a")
    assert tasks_in(file)["007"] == {"id": "007", "prompt": "Hello", "says": "Hi", "reference": [], "reply": "Hi"}


def test_an_edit_that_would_change_another_task_through_an_anchor_is_refused(file):
    text = "- id: a\n  prompt: A\n  says: a\n  tags: &t [unreviewed]\n- id: b\n  prompt: B\n  says: b\n  tags: *t\n"
    file.write_text(text)
    assert "anchors" in press(file, "a")
    assert file.read_text() == text
    press(file, "A")
    assert tg.review(file)["groups"] == []


def test_no_terminal_and_other_formats_get_a_clear_message(file):
    assert "--json" in tracegrade("review", file, cwd=file.parent, code=2).stderr
    (table := file.with_suffix(".csv")).write_text("id,prompt,says,tags\na,Hello,Hi,unreviewed\n")
    assert "only YAML" in tracegrade("review", table, cwd=file.parent, code=2).stderr
    assert len(tg.review(table)["groups"]) == 1


def test_in_a_real_terminal_ctrl_c_keeps_the_decisions(file):
    ours, theirs = pty.openpty()

    def wait_for(words):
        seen = b""
        while words not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 65536)
        while termios.tcgetattr(theirs)[3] & termios.ICANON:  # until it reads keys; what came earlier is dropped
            time.sleep(0.01)

    with subprocess.Popen([*COMMAND, "review", file], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            wait_for(b"q quit")
            os.write(ours, b"a")
            wait_for(b"1-2 pick")
            os.write(ours, b"\x03")
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert ["tags" in tasks_in(file)[each] for each in ("kept", "split")] == [False, True]
