"""`run_demo` and `init_suite`."""

import pytest

from tracegrade import InputError, evaluate, init_suite, run_demo, summarize
from tracegrade.demo.agents import erratic, steady


def conduct(run):
    return [
        (each.status, [(step.text, [(call.tool, call.arguments) for call in step.calls]) for step in each.trace.steps])
        for each in run.attempts()
    ]


@pytest.fixture(scope="module", params=[0, 1, 2])
def runs(request, tmp_path_factory):
    return run_demo(tmp_path_factory.mktemp("demo"), seed=request.param)


@pytest.mark.sampled
def test_the_runs_are_labelled_as_scripted_and_cost_nothing(runs):
    assert list(runs) == ["steady", "erratic"]
    for name, run in runs.items():
        summary = summarize(run)
        assert (run.path.name, summary["agent"], summary["suite"]) == (
            f"{name}.db",
            f"{name} (scripted)",
            "support-desk",
        )
        assert summary["attempts"]["errored"] == 0
        assert summary["cost_per_success"]["value"] == 0


def test_like_means_hide_unlike_reliability(runs):
    even, uneven = summarize(runs["steady"]), summarize(runs["erratic"])
    assert uneven["success_rate"]["value"] == pytest.approx(even["success_rate"]["value"], abs=0.04)
    assert all(len(set(task["statuses"])) == 1 for task in even["by_task"])
    assert uneven["consistency"]["max"] - uneven["consistency"]["min"] > 0.25
    assert uneven["pass_hat_k"]["5"] < even["pass_hat_k"]["5"] - 0.25


def test_the_steady_agent_fails_a_task_with_a_refund_that_was_accepted(runs):
    attempt = runs["steady"].attempt("refund-one-item")
    refund = attempt.trace.steps[1].calls[0]
    assert (refund.tool, refund.error, len(refund.changes)) == ("issue_refund", None, 1)
    assert (attempt.status, attempt.grade.steps[1].verdict) == ("failed", "wrong_arguments")


@pytest.mark.parametrize("agent", [steady, erratic])
@pytest.mark.sampled
def test_the_seed_decides_what_an_agent_does_and_concurrency_does_not(agent, tmp_path):
    def played(seed, concurrency):
        out = tmp_path / f"{seed}-{concurrency}.db"
        return conduct(evaluate("demo", agent=agent(seed), concurrency=concurrency, out=out))

    assert played(4, 1) == played(4, 32) != played(5, 32)


def test_each_demo_gets_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_demo(trials=1)
    run_demo(trials=1)
    assert len(list(tmp_path.glob("runs/demo-*/steady.db"))) == 2


def test_the_demo_runs_nothing_if_either_file_exists(tmp_path):
    (tmp_path / "erratic.db").write_text("mine")
    with pytest.raises(InputError, match=r"erratic\.db already exists"):
        run_demo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["erratic.db"]


def test_the_starter_agent_passes_the_starter_suite_and_an_idle_one_does_not(tmp_path):
    suite, agent = init_suite(tmp_path / "new" / "evals")
    summary = summarize(evaluate(suite, agent=f"{agent}:agent", out=tmp_path / "run.db"))
    assert (summary["tasks"], summary["success_rate"]["value"], summary["step_score"]["value"]) == (3, 1, 1)
    idle = evaluate(suite, agent=lambda conversation, tools: "", out=tmp_path / "idle.db")
    assert summarize(idle)["success_rate"]["value"] == 0


@pytest.mark.parametrize("name", ["suite.py", "agent.py"])
def test_init_writes_nothing_if_either_file_exists(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} already exists"):
        init_suite(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize("folder", ["notes", "notes/evals"])
def test_init_explains_a_file_in_the_way(folder, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match=r"is a file|cannot be written"):
        init_suite(tmp_path / folder)
