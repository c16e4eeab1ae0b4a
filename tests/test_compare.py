import pytest
from command import json_from, tracegrade
from grids import numbered, run_grid
from shared_data import SHARED, needs_shared
from shop import make_shop, refund_task, scripted

from tracegrade import InputError, Limits, Model, Price, Suite, compare, evaluate, gate, import_traces, summarize
from tracegrade.report.cards import card_table
from tracegrade.testing import MockServer, completion


def test_runs_are_paired_by_task_and_never_by_position(tmp_path):
    first = run_grid(tmp_path / "a.db", {"x": "++", "y": "--", "z": "+-"})
    second = run_grid(tmp_path / "b.db", {"z": "++-", "y": "+++", "x": "+-+"}, policy="New.")
    document = compare(first, second)
    assert (document["fixed"], document["regressed"]) == (["y", "z"], ["x"])
    assert document["difference"]["value"] == pytest.approx((-1 / 3 + 1 + 1 / 6) / 3)
    assert (document["verdict"], document["warnings"]) == ("no detectable difference", [])
    # The agent holds its grid.
    assert document["runs"][1]["changes"] == ["the agent changed: settings differs", "the policy changed"]


def test_a_clear_gain_and_three_runs_with_a_frontier(tmp_path):
    grids = {"a": ("-" * 12, 0.01), "b": ("+" * 12, 0.05), "c": ("+" * 6 + "-" * 6, 0.09)}
    runs = [run_grid(tmp_path / f"{name}.db", numbered(*marks), cost=cost) for name, (marks, cost) in grids.items()]
    assert compare(runs[0], runs[2])["verdict"] == "better"
    document = json_from("compare", *(run.path for run in runs), cwd=tmp_path)
    assert [pair["verdict"] for pair in document["pairs"]] == ["better", *["no detectable difference"] * 2]
    assert [run["on_frontier"] for run in document["runs"]] == [True, True, False]
    assert "Holm" in tracegrade("compare", *(run.path for run in runs), cwd=tmp_path).stdout


def test_other_tasks_or_checks_are_refused_unless_the_common_ones_are_asked_for(tmp_path):
    first = run_grid(tmp_path / "a.db", numbered(*"+++"))
    tasks = [refund_task("t0"), refund_task("t1", says="Done"), refund_task("t3")]
    second = run_grid(tmp_path / "b.db", numbered(*"----"), tasks=tasks)
    message = tracegrade("compare", first.path, second.path, cwd=tmp_path, code=2).stderr
    assert all(
        part in message for part in ("'t1' changed its checks", "'t2' was removed", "'t3' was added", "the 1 that")
    )
    document = compare(first, second, common_tasks=True)
    assert (document["tasks"], document["left_out"], document["regressed"]) == (1, 3, ["t0"])


def test_errored_attempts_are_no_regression_and_are_named(tmp_path):
    first, second = (run_grid(tmp_path / f"{marks}.db", numbered(*marks)) for marks in ("+++", "+EE"))
    document = compare(first, second)
    assert (document["regressed"], document["paired_tasks"]) == ([], 1)
    assert "only 1 of 3 attempts" in document["warnings"][0]
    assert compare(first, run_grid(tmp_path / "down.db", numbered(*"EEE")))["verdict"] == "inconclusive"


def test_another_simulator_or_limit_is_a_warning(tmp_path):
    suite = Suite("shop", make_shop(), [refund_task(user="Be brief.")])
    with MockServer(lambda body: completion("###STOP###")) as server:
        runs = [
            evaluate(
                suite,
                agent=scripted(),
                user_model=Model(f"openai/{name}", base_url=server.url, price=Price(1, 1)),
                limits=Limits(max_steps=steps),
                out=tmp_path / f"{name}.db",
            )
            for name, steps in (("small", 5), ("large", 9))
        ]
    simulator, limit = compare(*runs)["warnings"]
    assert 'the simulator differs: user.model was "openai/small"' in simulator
    assert "max_steps was 5" in limit
    assert "the simulator differs" in gate(runs[1], baseline=runs[0])["warnings"][0]
    card = summarize(runs[0])["card"]
    assert (card["simulator"], card["tools"], card["stateful_tasks"]) == ("openai/small", 9, 1)
    assert card["verification"] == {"executable": 0, "reference": 1, "judge": 0, "recorded": 0}


@needs_shared
def test_the_real_pairs(tmp_path):
    names = [f"gpt-4.1{tuning}-{domain}" for domain in ("airline", "retail") for tuning in ("", "-sft")]
    runs = [import_traces(SHARED / f"traces/tau2/{name}.json.xz", tmp_path / f"{name}.db") for name in names]
    for pair, flipped in ((runs[:2], (6, 3)), (runs[2:], (6, 6))):
        document = compare(*pair)
        assert (document["verdict"], len(document["fixed"]), len(document["regressed"])) == (
            "no detectable difference",
            *flipped,
        )
    assert set(runs[0].task_ids) & set(runs[2].task_ids)
    for common_tasks in (False, True):
        with pytest.raises(InputError, match="No task is the same"):
            compare(runs[0], runs[2], common_tasks=common_tasks)


def test_the_card_counts_one_of_anything_in_the_singular():
    card = dict.fromkeys(["limits", "simulator", "judge", "suite_digest"]) | {"stateful_tasks": 1, "verification": {}}
    card |= {"tools": 1, "reference_calls": {"mean": 1.0, "max": 1}, "steps_per_attempt": 2.5, "turns_per_attempt": 1.0}
    assert card_table(card, 1).rows[0][1] == "1 tool, references of 1 call (at most 1), 2.5 steps and 1 turn an attempt"
