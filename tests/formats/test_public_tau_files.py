"""Real tau-bench and tau2-bench result files, against figures counted or published by others."""

import functools
import json
import lzma
from collections import Counter

import pytest
from shared_data import SHARED, needs_shared

from tracegrade.formats.reading import read_file
from tracegrade.published.tau2.rules import TAU2_TOOLS, Communicated
from tracegrade.trace import Message

pytestmark = needs_shared

TRACES = SHARED / "traces"
FILES = sorted(path.relative_to(TRACES).as_posix() for path in TRACES.glob("tau*/*.json.xz"))


@functools.cache
def imported(name):
    return read_file(TRACES / name)


def answers(name):
    return json.loads((TRACES / "answers.json").read_text())[name]["answers"]


@pytest.mark.parametrize("name", FILES)
def test_counts(name):
    traces, expected = imported(name).traces, answers(name)
    steps = [step for trace in traces for step in trace.steps]
    told = [event for trace in traces for event in trace.events if isinstance(event, Message)]
    calls = [call for trace in traces for event in trace.events for call in event.calls]
    counted = {
        "attempts": len(traces),
        "tasks": len({trace.task for trace in traces}),
        "successes": sum(trace.recorded.passed for trace in traces),
        "agent_tool_calls": sum(call.actor == "agent" for call in calls),
        "agent_tool_calls_in_successes": sum(len(trace.calls) for trace in traces if trace.recorded.passed),
        "user_tool_calls": sum(call.actor == "user" for call in calls),
        "assistant_messages": len(steps),
        "user_messages": sum(message.role == "user" for message in told),
        "parallel_call_messages": sum(len(step.calls) > 1 for step in steps),
        "tool_errors": sum(call.error is not None for call in calls),
    }
    assert counted == {key: expected[key] for key in counted}
    assert all(call.result is not None and call.changes is None for call in calls)
    assert {call.tool for call in calls} <= imported(name).tools.keys()


@pytest.mark.parametrize("name", FILES)
def test_successes_per_trial(name):
    traces, expected = imported(name).traces, answers(name)
    attempts = Counter(trace.trial for trace in traces)
    passes = Counter(trace.trial for trace in traces if trace.recorded.passed)
    per_trial = {str(trial): f"{passes[trial]}/{count}" for trial, count in attempts.items()}
    if "agentrx" in name:  # its trial numbers repeat its task ids
        assert (per_trial, imported(name).trials) == ({"0": "73/100"}, 1)
    else:
        assert per_trial == expected["per_trial"]
        assert imported(name).trials == expected.get("declared_trials", len(per_trial))


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("tau2/")])
def test_tau2_costs_and_checks(name):
    file, expected = imported(name), answers(name)
    recorded = [trace.recorded for trace in file.traces]
    states = [each.state_matched for each in recorded if each.state_matched is not None]
    matched, checked = map(sum, zip(*filter(None, (each.expected_matched for each in recorded)), strict=True))
    assert f"{sum(states)}/{len(states)}" == expected["db_match"]
    assert f"{matched}/{checked}" == expected["action_checks_matched"]
    assert Counter(each.termination for each in recorded) == expected["termination"]
    assert (file.agent, file.suite) == (expected["agent"], f"tau2-{expected['domain']}")
    for key, usages in (
        ("agent_cost_usd", [trace.usage for trace in file.traces]),
        ("user_cost_usd", [trace.user_usage for trace in file.traces if file.user]),
    ):
        if expected[key]:
            assert sum(usage.cost for usage in usages) == pytest.approx(expected[key], abs=1e-6)
        else:
            assert all(usage.cost is None for usage in usages)


@pytest.mark.parametrize("name", FILES)
def test_every_failure_has_a_reason_and_the_text_checks_are_reproduced(name):
    for trace in imported(name).traces:
        recorded = trace.recorded
        assert recorded.passed != bool(recorded.failures or trace.error)
        assert recorded.expected is not None
        if trace.ending == "finished":
            texts = [step.text for step in trace.steps if not (step.calls and name.startswith("tau-bench/"))]
            unsaid = [info for info in recorded.must_say if not any(map(Communicated(info).accepts, texts))]
            assert len(set(unsaid)) == len({each for each in recorded.failures if "never said" in each})


def test_a_message_keeps_its_position():
    name = "tau-bench/agentrx-retail-100.json.xz"
    for record, trace in zip(
        json.loads(lzma.decompress((TRACES / name).read_bytes())), imported(name).traces, strict=True
    ):
        roles = []
        for event in trace.events:
            roles += [getattr(event, "role", "assistant"), *["tool"] * len(event.calls)]
        assert roles == [message["role"] for message in record["traj"]]


def test_attempts_with_no_checks_ran_out_of_steps():
    file = imported("tau-bench/gpt-4o-airline-4trials.json.xz")
    assert file.suite == "tau-bench-airline"
    assert Counter(trace.ending for trace in file.traces) == {"finished": 195, "max_steps": 5}


def test_an_interrupted_run_keeps_its_plan():
    file = imported("tau2/grok-3-airline-interrupted.json.xz")
    assert (file.trials, len(file.unattempted)) == (4, 10)


def test_ids_that_do_not_point_at_the_tasks():
    traces = imported("tau2/toolorchestra-retail.json.xz").traces
    assert sum(len(trace.recorded.expected) for trace in traces) == 553
    assert {trace.task for trace in traces if not trace.recorded.expected} == {"14", "52"}
    assert all(trace.seconds is None and trace.usage.tokens is None for trace in traces)


def test_tool_kinds_are_upstreams():
    schemas = [each for path in (SHARED / "suites/tau2").glob("*/*tools.json") for each in json.loads(path.read_text())]
    assert len(schemas) == 93
    for schema in schemas:
        info = TAU2_TOOLS[schema["function"]["name"]]
        assert info.kind == schema["kind"]
        assert {*info.free_text, *info.unordered} <= schema["function"]["parameters"].get("properties", {}).keys()
