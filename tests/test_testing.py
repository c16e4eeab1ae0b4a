"""The scripted model that users test their suites with."""

from tracegrade import Environment, ScriptedModel, Suite, Task, any_of, call, evaluate

counter = Environment(state={"total": 0})


@counter.tool
def add(state, amount: int) -> int:
    """Add to the total."""
    state["total"] += amount
    return state["total"]


def test_a_reference_is_a_script_and_a_wrong_script_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-proj-the-users-real-key")
    reference = [call("add", amount=any_of(1, 3)), call("add", amount=2)]
    tasks = [Task(name, f"Add, {name}.", reference=reference) for name in ("right", "together", "wrong", "unknown")]
    scripts = {"Add, right.": reference, "Add, together.": [reference, "3"], "Add, wrong.": [reference[0], "Done!"]}
    with ScriptedModel(scripts) as scripted:
        run = evaluate(Suite("sums", counter, tasks), model=scripted.model, trials=1, out=tmp_path / "run.db")
    right, together, wrong, unknown = (run.attempt(task.id, 0) for task in tasks)
    assert [each.status for each in (right, together, wrong, unknown)] == ["passed", "passed", "failed", "errored"]
    assert [len(step.calls) for step in together.trace.steps] == [2, 0]
    assert "no script for 'Add, unknown.'" in unknown.trace.error
    assert "real-key" not in "".join(map(str, scripted.headers))
