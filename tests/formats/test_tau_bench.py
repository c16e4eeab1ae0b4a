import json

import pytest

from tracegrade.published.tau2.rules import Communicated
from tracegrade.trace import ExpectedCall, Usage


def attempt(*traj, task_id=1, trial=0, reward=1.0, **info):
    return {"task_id": task_id, "trial": trial, "reward": reward, "info": info, "traj": list(traj)}


def says(role, text):
    return {"role": role, "content": text}


def calls(*arguments, name="get_order_details"):
    tool_calls = [{"id": "same", "function": {"name": name, "arguments": each}} for each in arguments]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def reply(text):
    return {"role": "tool", "tool_call_id": "same", "content": text}


def test_steps_turns_and_replies_with_repeated_ids(read):
    traj = [says("system", "Be kind."), says("user", "Hello"), calls('{"n": 1}', '{"n": 2}'), reply("1"), reply("2")]
    traj += [says("assistant", "Yes?"), says("user", [{"type": "text", "text": "Go"}]), calls("{}"), reply("3")]
    imported = read([attempt(*traj, user_cost=0.25)])
    trace = imported.traces[0]
    assert (imported.format, imported.suite, imported.trials) == ("tau-bench", "tau-bench-retail", 1)
    assert [(step.index, step.turn, len(step.calls)) for step in trace.steps] == [(1, 1, 2), (2, 1, 0), (3, 2, 1)]
    assert [(call.arguments, call.result) for call in trace.calls] == [({"n": 1}, "1"), ({"n": 2}, "2"), ({}, "3")]
    assert [event.text for event in trace.events] == ["Be kind.", "Hello", "", "Yes?", "Go", ""]
    assert (trace.usage, trace.user_usage, trace.seconds) == (Usage(), Usage(), None)


def test_an_unanswered_call_does_not_take_a_later_reply(read):
    trace = read([attempt(calls("{}", "{}"), reply("1"), calls("{}"), reply("2"))]).traces[0]
    assert [call.result for call in trace.calls] == ["1", None, "2"]


@pytest.mark.parametrize(
    ("arguments", "text", "error"),
    [
        ("{}", "Errors are rare", None),
        ("", "fine", None),
        ("{}", "Error: order not found", "tool_error"),
        ("{}", "Unknown action get_order_details", "unknown_tool"),
        ("{}", "Error: f() missing 1 required positional argument: 'order_id'", "invalid_arguments"),
        ('{"x": 1}', "Error: f() got an unexpected keyword argument 'x'", "invalid_arguments"),
    ],
)
def test_errors_in_replies(read, arguments, text, error):
    assert read([attempt(calls(arguments), reply(text))]).traces[0].calls[0].error == error


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", '{"a": NaN}', '{"a":' * 2000], ids=lambda text: text[:12])
def test_broken_arguments_are_the_agents_fault_not_the_files(read, arguments):
    call = read([attempt(calls(arguments), reply("Error: what?"))]).traces[0].calls[0]
    assert (call.error, call.arguments, call.raw_arguments) == ("invalid_arguments", {}, arguments)


@pytest.mark.parametrize(("reward", "passed"), [(1, True), (0.9999999, True), (0.99, False), (2, False), (None, None)])
def test_only_a_full_reward_passes(read, reward, passed):
    imported = read([attempt(reward=reward)])
    assert imported.traces[0].recorded.passed is passed
    assert bool(imported.notes) == bool(imported.traces[0].recorded.failures) == (passed is False)


def test_recorded_checks(read):
    actions = [{"name": "cancel_reservation", "kwargs": {"id": "R"}}, {"name": "respond", "kwargs": {}}]
    task = {"actions": actions, "outputs": ["12", "34"]}
    imported = read(
        [
            attempt(reward=0, task=task, reward_info={"info": {"r_outputs": 0, "outputs": {"12": True, "34": False}}}),
            attempt(reward=0, task_id=2, task={"actions": []}, reward_info={"info": {"r_actions": 0.0}}),
        ]
    )
    first, second = (trace.recorded for trace in imported.traces)
    assert imported.suite == "tau-bench-airline"
    assert (first.expected, first.must_say) == ([ExpectedCall("cancel_reservation", {"id": "R"})], ["12", "34"])
    assert (first.state_matched, first.failures) == (None, ["the agent never said '34'"])
    assert (second.expected, second.state_matched, len(second.failures)) == ([], False, 1)


@pytest.mark.parametrize(
    ("record", "ending"),
    [
        (attempt(says("user", "Hi"), reward=0), "finished"),
        (attempt(says("user", "Hi"), reward=0, reward_info=None), "max_steps"),
        (attempt(reward=0, error="RateLimitError: slow down", traceback="..."), "infrastructure_error"),
        (attempt(reward=0, error="litellm.ContextWindowExceededError: too long"), "context_overflow"),
        (attempt(reward=0, error="Expecting value", traceback="line 9, in message_to_action"), "agent_error"),
    ],
)
def test_endings(read, record, ending):
    imported = read([record])
    trace = imported.traces[0]
    assert (trace.ending, trace.error is None) == (ending, ending == "finished")
    assert bool(imported.notes) == (ending == "infrastructure_error")


@pytest.mark.parametrize(
    ("written", "trials", "planned", "noted"),
    [
        ([(0, 0), (1, 0), (0, 1)], [0, 0, 1], 2, False),
        ([(0, 0), (1, 1), (7, 7)], [0, 0, 0], 1, True),
        ([(5, 1), (5, 2), (6, 2)], [0, 1, 1], 2, True),
        ([(5, None), (6, None), (5, None)], [0, 0, 1], 2, True),
    ],
)
def test_trial_numbers(read, written, trials, planned, noted):
    imported = read([attempt(task_id=task, trial=trial) for task, trial in written])
    assert [trace.trial for trace in imported.traces] == trials
    assert (imported.trials, bool(imported.notes)) == (planned, noted)


def test_actions_written_in_the_text_are_calls_only_where_the_prompt_asks_for_them(read):
    def acts(name, **arguments):
        return says("assistant", f"Thought:\nHm.\nAction:\n{json.dumps({'name': name, 'arguments': arguments})}")

    traj = [says("user", "Hi"), acts("calculate", expression="1+1"), says("user", "API output: 2.0")]
    traj += [acts("respond", content="Two."), says("user", "Sure?"), says("assistant", "Thought: 9\nAction: Yes.")]
    trace = read([attempt(says("system", "Answer with\nAction:\n{...}"), *traj)]).traces[0]
    assert [(call.tool, call.arguments, call.result) for call in trace.calls] == [
        ("calculate", {"expression": "1+1"}, "2.0")
    ]
    assert [(step.turn, step.text, step.reasoning) for step in trace.steps] == [
        (1, "", "Hm."),
        (1, "Two.", "Hm."),
        (2, "Yes.", "9"),
    ]
    assert read([attempt(says("system", "Be kind."), *traj)]).traces[0].calls == []


@pytest.mark.parametrize(
    ("info", "text", "said"),
    [("1234.5", "It is $1,234.50", True), ("Blue", "BLUE", True), ("4", "24", True), ("1,234", "1,234", False)],
)
def test_the_communicate_rule(info, text, said):
    assert Communicated(info).accepts(text) is said
