"""A run's options, its limits, `aevaluate`, and logging."""

import asyncio
import dataclasses
import inspect
import logging
import pickle
import sys

import pytest
from command import tracegrade
from crews import refunding_model, results, write_suite
from shop import make_shop, refund_task

from tracegrade import CommandAgent, InputError, Limits, Model, Suite, aevaluate, evaluate, open_run
from tracegrade.agents.limits import limits_config, limits_for
from tracegrade.cli.run import LimitOptions, RunOptions
from tracegrade.runner.config import RunConfig
from tracegrade.runner.resolve import resolve
from tracegrade.runner.workers.config import worker_config_for
from tracegrade.testing import MockServer, Response, in_order

KEY = "a-gateway-credential-0451"


def names(kind):
    return [field.name for field in dataclasses.fields(kind)]


def refunds():
    return Suite("refunds", make_shop(), [refund_task()])


async def refunder(conversation, tools):
    await tools.issue_refund(order_id="A1", amount=25)
    return "Done."


@pytest.mark.parametrize("function", [evaluate, aevaluate])
def test_every_option_is_a_documented_parameter(function):
    assert list(inspect.signature(function).parameters) == names(RunConfig)
    assert [name for name in names(RunConfig) if f"{name}:" not in function.__doc__] == []
    assert inspect.iscoroutinefunction(function) == (function is aevaluate)


def test_the_commands_options_are_fields_with_the_same_defaults():
    config = RunConfig("demo")
    assert all((getattr(config, name) or None) == (value or None) for name, value in vars(RunOptions()).items())
    assert names(LimitOptions) == names(Limits)


def test_a_worker_is_sent_the_config_without_callbacks_and_gets_its_share_of_a_cap():
    model = Model("openai/m", base_url="http://127.0.0.1:9/v1", requests_per_minute=60)
    config = RunConfig("demo", model=model, faults="error", seed=7, limits=Limits(max_steps=5), on_progress=lambda _: 0)
    context = resolve(config)
    theirs = resolve(pickle.loads(pickle.dumps(worker_config_for(context))).load(workers=3))
    assert (theirs.faults, theirs.limits) == (context.faults, context.limits)
    assert [task.id for task in theirs.tasks] == [task.id for task in context.tasks]
    assert theirs.config.model.requests_per_minute == 20


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        (Limits(), 250),
        (Limits(max_steps=100), 100),
        (Limits(max_steps=None), None),
        (dataclasses.replace(Limits(), max_cost=1), 250),
    ],
)
def test_only_a_limit_that_is_given_beats_the_tasks_own(limits, steps):
    own = {"max_steps": 250}
    assert limits_for(limits, own).max_steps == steps
    assert limits_for(Limits(**limits_config(limits, own)), own).max_steps == steps
    assert (limits == Limits()) == (repr(limits) == repr(Limits())) == (vars(limits) == vars(Limits()))


def test_aevaluate_gives_the_same_run_and_lets_the_agent_use_the_callers_loop(tmp_path):
    async def main():
        loop = asyncio.get_running_loop()

        async def agent(conversation, tools):
            assert asyncio.get_running_loop() is loop
            return await refunder(conversation, tools)

        return await aevaluate(refunds(), agent=agent, out=tmp_path / "async.db")

    run = asyncio.run(main())
    assert [attempt.status for attempt in run.attempts()] == ["passed"] * 3
    assert results(run) == results(evaluate(refunds(), agent=refunder, out=tmp_path / "blocking.db"))


def test_runs_that_start_together_get_files_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def main():
        suite = refunds()
        return await asyncio.gather(*(aevaluate(suite, agent=refunder, trials=trials) for trials in (1, 2, 3)))

    assert [len(list(run.attempts())) for run in asyncio.run(main())] == [1, 2, 3]


def test_a_cancelled_run_leaves_no_task_keeps_what_is_finished_and_resumes(out):
    hanging = []

    async def agent(conversation, tools):
        if conversation.trial == 1 and not hanging:
            hanging.append(True)
            await asyncio.Event().wait()
        return await refunder(conversation, tools)

    async def main():
        options = {"agent": agent, "concurrency": 1, "out": out}
        running = asyncio.create_task(aevaluate(refunds(), **options))
        while not (hanging or running.done()):
            await asyncio.sleep(0.01)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert [attempt.trace.trial for attempt in open_run(out).attempts()] == [0]
        return await aevaluate(refunds(), **options, resume=True)

    assert [attempt.status for attempt in asyncio.run(main()).attempts()] == ["passed"] * 3


def test_aevaluate_refuses_bad_options_when_awaited():
    with pytest.raises(InputError, match="trials must be"):
        asyncio.run(aevaluate("demo", agent=refunder, trials=0))


def overloaded_once():
    refusals = in_order(Response(503, {"error": {"message": f"busy, {KEY}\x1b[2J"}}, {"Retry-After": "0"}), None)
    return lambda body: refusals(body) or refunding_model(body)


@pytest.mark.parametrize("workers", [1, 2])
def test_verbose_shows_requests_and_retries_without_secrets(workers, tmp_path):
    write_suite(tmp_path)
    with MockServer(overloaded_once()) as server:
        model = ["--model", "openai/m", "--base-url", server.url, "--header", f"X-Api-Key: {KEY}"]
        words = ["run", "suite.py:suite", *model, "--task", "t1", "--trials", 1, "--json"]
        loud = tracegrade(*words, "--workers", workers, "--verbose", cwd=tmp_path)
        quiet = tracegrade(*words, cwd=tmp_path)
    assert loud.stderr.count(f"t1, trial 0: POST {server.url}/chat/completions for openai/m") == 3
    for said in ("HTTP 503: busy", "t1, trial 0: retry 1 in", "110 tokens: calls refund", "t1, trial 0: passed"):
        assert loud.stderr.count(said) == 1, loud.stderr
    assert ("(process " in loud.stderr) == (workers > 1)
    assert KEY not in loud.stderr and "\x1b" not in loud.stderr
    assert "POST" not in loud.stdout + quiet.stderr


def test_a_users_own_handler_gets_proxied_requests_and_no_secret(out, caplog, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    code = (
        "import os, urllib.request as u;"
        "u.urlopen(u.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', b'{\"messages\": []}',"
        " {'Authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']}));"
        "raise SystemExit(os.environ['SHOP_TOKEN'])"
    )
    caplog.set_level(logging.DEBUG, "tracegrade")
    with MockServer(lambda body: refunding_model({"messages": [{"role": "tool", "content": ""}]})) as server:
        agent = CommandAgent([sys.executable, "-c", code], proxy_model=Model("openai/m", base_url=server.url))
        evaluate(refunds(), agent=agent, trials=1, out=out)
    for said in ("trial 0: POST chat/completions through the proxy", "trial 0: HTTP 200 in", "[redacted:SHOP_TOKEN"):
        assert said in caplog.text
    assert KEY not in caplog.text
