import asyncio
import runpy
import time
from pathlib import Path

import pytest
from manual import blocks

import tracegrade
from tracegrade import InputError, Limits, ScriptedModel, SimulatedUser, Suite, Task, TrainingEnvironment
from tracegrade.testing import MockServer, Response, completion
from tracegrade.training import episodes

SUITE = Path(__file__).with_name("refund_suite.py")


@pytest.fixture(scope="module")
def environment():
    with TrainingEnvironment(SUITE, limits=Limits(max_steps=6)) as served:
        yield served


def test_a_task_whose_reward_can_be_had_wrongly_is_refused(environment):
    assert environment.tasks == ["full", "asked", "wrong", "endless"]
    assert "an idle agent passes" in environment.refused["idle"]
    assert "A wrong version of the reference passes" in environment.refused["loose"]
    assert "no judge" in environment.refused["polite"]
    with pytest.raises(InputError, match=r"'idle' is not served.*idle agent"):
        environment.start("idle")
    with pytest.raises(InputError, match=r"no task of refunds can be served.*idle agent"):
        TrainingEnvironment(SUITE, tasks=["idle"])


def test_calls_are_answered_and_earn_the_outcome_and_step_rewards(environment):
    good, bad = environment.start("full"), environment.start("full")
    assert good.messages == [
        {"role": "system", "content": "Refund what is asked."},
        {"role": "user", "content": "Refund A1."},
    ]
    assert [tool["function"]["name"] for tool in good.tools] == ["get_order", "issue_refund"]
    assert "no such order" in bad.call("get_order", {"order_id": "A9"})
    bad.call("issue_refund", '{"order_id": "A1", "amount": 5}')
    assert good.call("get_order", {"order_id": "A1"}) == '{"total": 25, "refunded": 0}'
    good.call("issue_refund", {"order_id": "A1", "amount": 25})
    assert (good.step("Done."), good.done, bad.done) == ([], True, False)
    assert (good.finish().outcome, good.finish().steps) == (1, [1, 1, None])
    assert (bad.finish().outcome, bad.finish().steps) == (0, [0, 0])
    with pytest.raises(InputError, match="is done"):
        good.step("More.")


async def follow(environment, task, script):
    episode = await environment.astart(task)
    for each in script:
        if episode.done:
            break
        calls = [] if isinstance(each, str) else each if isinstance(each, list) else [each]
        reply = completion(calls=[(call.tool, dict(call.arguments)) for call in calls]) if calls else completion(each)
        await episode.astep(reply["choices"][0]["message"])
    return await episode.afinish()


def test_episodes_at_once_get_the_grades_of_a_run(environment, out):
    scripts = runpy.run_path(str(SUITE))["SCRIPTS"]
    with ScriptedModel(scripts) as model:
        run = tracegrade.evaluate(
            SUITE, model=model.model, tasks=environment.tasks, trials=1, limits=Limits(max_steps=6), out=out
        )

    async def all_at_once():
        pairs = list(zip(environment.tasks, scripts.values(), strict=True)) * 10
        return await asyncio.gather(*(follow(environment, *pair) for pair in pairs))

    rewards = asyncio.run(all_at_once())
    assert [each.outcome for each in rewards] == [1, 1, 0, 0] * 10
    assert all(each.attempt.grade == run.attempt(each.attempt.trace.task, 0).grade for each in rewards)


def test_an_episode_that_is_cut_off_fails_though_its_state_is_right(environment):
    episode = environment.start("full")
    episode.call("issue_refund", {"order_id": "A1", "amount": 25})
    assert episode.finish(truncated=True).outcome == 0


def test_an_episode_that_is_finished_before_its_user_is_fails(environment):
    early, unanswered, whole = (environment.start("asked") for _ in range(3))
    whole.step("Which order?")
    for episode in (early, unanswered, whole):
        episode.call("issue_refund", {"order_id": "A2", "amount": 40})
    unanswered.step("Done.")
    assert [each.finish().outcome for each in (early, unanswered, whole)] == [0, 0, 1]
    assert "a message of the user's unanswered" in early.finish().attempt.grade.reason


def test_episodes_on_one_backend_take_turns(monkeypatch):
    suite = tracegrade.load_suite(SUITE)
    monkeypatch.setattr(suite.environment, "isolated", False)

    async def second_waits(served, first):
        second = asyncio.create_task(served.astart("full"))
        assert not (await asyncio.wait([second], timeout=0.05))[0]
        await first.afinish()
        await second
        third = asyncio.create_task(served.astart("full"))
        await asyncio.sleep(0.01)
        served.close()
        with pytest.raises(InputError, match="is closed"):
            await third

    with TrainingEnvironment(suite, tasks=["full"]) as served:
        first = served.start("full")
        with pytest.raises(InputError, match="share one backend: finish that of task 'full' first"):
            served.start("full")
        asyncio.run(second_waits(served, first))


@pytest.mark.parametrize("message", [None, 3, {"tool_calls": [{"name": "get_order"}]}, {"content": [3]}])
def test_a_step_in_another_shape_is_refused_and_the_episode_goes_on(environment, message):
    episode = environment.start("asked")
    with pytest.raises(InputError, match="a step is text"):
        episode.step(message)
    assert episode.step("Which order?") == [{"role": "user", "content": "It is A2."}]


def test_an_abandoned_episode_is_closed_and_has_no_outcome(environment, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_IDLE_SECONDS", 0)
    episode = environment.start("full")
    while not episode.done:
        time.sleep(0.01)
    assert episode.finish().outcome is None


def test_a_simulated_users_outage_is_no_zero():
    shop = tracegrade.load_suite(SUITE)
    task = Task("t", "Refund A1.", user=SimulatedUser("You want a refund."), reference=shop.tasks[0].reference)
    with MockServer(lambda request: Response(503, {})) as server:
        user = tracegrade.Model("openai/user", base_url=server.url, max_retries=0)
        with TrainingEnvironment(Suite("s", shop.environment, [task]), user_model=user) as served:
            episode = served.start("t")
            assert (episode.step("Sure?"), episode.done, episode.finish().outcome) == ([], True, None)


def test_the_manuals_example_earns_the_reward(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite.py").write_text(SUITE.read_text())
    exec(blocks("docs/guides/training.md", "python")[0], {})
    assert capsys.readouterr().out.endswith("1.0 [1.0, 1.0, None]\n")
