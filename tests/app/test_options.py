"""The options of a run that concern an app's own models."""

import time

import pytest
from app_model import APPS, plan
from command import tracegrade as command
from small_apps import attempts, small_app

from tracegrade import InputError, Limits, Price, Task


@pytest.fixture
def folder(tmp_path):
    small_app(tmp_path, "def act(): pass")
    (tmp_path / "evals.py").write_text(
        "from tracegrade import App, Suite, Task\n"
        f"app = App('app.py:turn', env={{'PYTHONPATH': {str(APPS)!r}}})\n"
        f"suite = Suite('shop', app, [Task('t', {plan()!r}, says='done')])\n"
    )
    return tmp_path


def test_a_server_is_named_without_a_model(folder, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/elsewhere")
    monkeypatch.setenv("GATEWAY_KEY", "key-of-the-gateway")
    server = ["--base-url", f"{model.url}/v1", "--api-key-env", "GATEWAY_KEY"]
    team = ["--header", "X-Team: desk"]
    assert command("run", "evals.py", *server, *team, "--trials", "1", "--out", "a.db", cwd=folder).returncode == 0
    assert command("fork", "a.db", "t", "--at", "1", *team, "--trials", "1", cwd=folder).returncode == 0
    assert model.paths == ["/v1/chat/completions"] * 2
    for headers, body in model.requests:
        assert (headers["authorization"], headers["x-team"]) == ("Bearer key-of-the-gateway", "desk")
        assert body["model"] == "gpt-4.1"


def test_a_rate_cap_holds_without_a_model(folder, model):
    times = []
    model.decide = lambda request: times.append(time.monotonic()) or ("All done.", [])
    assert command("run", "evals.py", "--requests-per-minute", "60", "--trials", "3", cwd=folder).returncode == 0
    assert times[-1] - times[0] > 1


def test_a_money_budget_is_refused_before_an_unpriced_model_is_asked(tmp_path, model, out):
    app, task = small_app(tmp_path, "def act(): pass", env={"MODEL": "home-made"}), Task("t", plan(), says="done")
    for number, options in enumerate([{}, {"model": "openai/home-made"}]):
        with pytest.raises(InputError, match="no price is known for openai/home-made"):
            attempts(app, tmp_path / f"{number}.db", task, limits=Limits(max_cost=1), **options)
    assert not model.requests
    assert attempts(app, out, task, max_run_cost=1, price=Price(1, 1))[0].status == "passed"
