"""A bad task of a published suite is counted and stops nothing, and a task that is not selected is not built."""

import json

import pytest
from command import tracegrade

from tracegrade import InputError, audit, evaluate, grade, summarize
from tracegrade.published.bfcl import single_turn
from tracegrade.store.run import read_info

FUNCTION = {"name": "ping", "parameters": {"type": "dict", "properties": {}}}


def question(number, role="user"):
    row = {"id": f"irrelevance_{number}", "question": [[{"role": role, "content": "Hi"}]], "function": [FUNCTION]}
    return json.dumps(row)


@pytest.fixture
def data(tmp_path):
    lines = [question(0), question(1, "assistant"), '{"id": "irrelevance_2", "quest', question(3)]
    (tmp_path / "BFCL_v4_irrelevance.json").write_text("\n".join(lines))
    (tmp_path / "agent.py").write_text("def agent(conversation, tools):\n    return 'Hello'\n")
    return tmp_path


def run(data, out, **options):
    return evaluate("bfcl", data=data, agent=f"{data}/agent.py", trials=2, out=out, **options)


def test_the_rest_run_and_the_headline_counts_what_was_left_out(data):
    done = tracegrade("run", "bfcl", "--data", ".", "--agent", "agent.py", "--out", "r.db", cwd=data, code=3)
    said = " ".join(done.stdout.split())
    assert "2 of 4 tasks were left out, so this compares with no leaderboard" in said.partition("Read first")[0]
    assert "BFCL_v4_irrelevance.json:3: not valid JSON" in said
    summary = summarize(grade(data / "r.db"))
    assert (summary["tasks_left_out"], summary["success_rate"]["value"]) == (2, 1)
    assert "2 of 4 tasks (2 unusable)" in summary["notes"][0]
    assert audit("bfcl", data=data)["not_run"] == ["irrelevance_1", "BFCL_v4_irrelevance.json:3"]


def test_only_the_selected_tasks_are_built_also_when_the_run_is_graded_again(data, out, monkeypatch):
    built, build = [], single_turn._task
    monkeypatch.setattr(single_turn, "_task", lambda id, *rest: built.append(id) or build(id, *rest))
    stored = run(data, out, tasks=["irr*_3"])
    grade(stored)
    assert built == ["irrelevance_3"] * 2
    assert (summarize(stored)["tasks_left_out"], read_info(stored).filtered) == (0, True)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"tasks": ["irrelevance_1"]}, "json:2: question must be one turn"),
        ({"tasks": ["irrelevance_2"]}, "no task 'irrelevance_2'.*unusable ones: .*json:3: not valid JSON"),
        ({"tags": ["irelevance"]}, "did you mean 'irrelevance'"),
    ],
)
def test_a_selection_with_no_usable_task_is_refused_with_the_cause(data, out, filters, message):
    with pytest.raises(InputError, match=message):
        run(data, out, **filters)
