"""The retail suite on upstream's data, against what upstream's own code answered."""

import asyncio
import hashlib
import json
import lzma

import pytest
from shared_data import SHARED, needs_shared

from tracegrade._util.values import join_pointer
from tracegrade.environments.execution import execute
from tracegrade.formats.reading import read_file
from tracegrade.published.catalog import load_published
from tracegrade.suite.suite import validate
from tracegrade.trace import Call

pytestmark = needs_shared

RETAIL = SHARED / "suites/tau2/retail"
FROM_THE_INTERPRETER = ("RetailTools.", "(<string>, line", "validation error")


@pytest.fixture(scope="module")
def suite():
    return load_published("tau2-retail", RETAIL)


@pytest.fixture(scope="module")
def oracle():
    return [json.loads(line) for line in (RETAIL / "oracle.jsonl").read_text().splitlines()]


def play(suite, actions):
    async def run():
        session = await suite.environment.open(await suite.environment.start_state(None))
        calls = [Call(name, arguments) for name, arguments in actions]
        for call in calls:
            await execute(session, suite.environment.tools, call, None)
        return calls, session.state

    return asyncio.run(run())


def assert_replies(suite, actions):
    calls, state = play(suite, [(action["name"], action["arguments"]) for action in actions])
    for call, action in zip(calls, actions, strict=True):
        assert call.error != "exception"
        assert (call.error is not None) == action["error"], action
        if not any(mark in action["content"] for mark in FROM_THE_INTERPRETER):
            assert call.result == action["content"]
    return state


def state_hash(state):
    return hashlib.sha256(json.dumps(state.get(), sort_keys=True).encode()).hexdigest()


@pytest.mark.heavy
def test_reference_replies_and_final_states(suite, oracle):
    assert (len(oracle), sum(len(line["actions"]) for line in oracle)) == (114, 550)
    assert state_hash(play(suite, [])[1]) == oracle[0]["initial_db_hash"]
    for line in oracle:
        assert state_hash(assert_replies(suite, line["actions"])) == line["final_db_hash"], line["task_id"]


def test_probes(suite):
    probes = [json.loads(line) for line in lzma.decompress((RETAIL / "probes.jsonl.xz").read_bytes()).splitlines()]
    assert (len(probes), sum(len(probe["actions"]) for probe in probes)) == (621, 1194)
    start = play(suite, [])[1]
    for probe in probes:
        changes = {join_pointer(map(str, change["path"])): change["value"] for change in probe["changes"]}
        assert assert_replies(suite, probe["actions"]).diff(start.overridden(changes)) == [], probe["probe_id"]


def test_tasks(suite, oracle):
    validate(suite)
    assert {
        task.id: [(call.tool, call.arguments, call.error_expected) for call in task.reference] for task in suite.tasks
    } == {
        line["task_id"]: [(action["name"], action["arguments"], action["error"]) for action in line["actions"]]
        for line in oracle
    }
    assert sum(bool(task.rubric) for task in suite.tasks) == 40
    assert not any(task.says for task in suite.tasks)
    assert [sum(split in task.tags for task in suite.tasks) for split in ("base", "train", "test")] == [114, 74, 40]
    assert all("###STOP###" in task.user.guidelines for task in suite.tasks)


def test_schemas_have_upstreams_arguments_and_our_own_words(suite):
    upstream = [entry["function"] for entry in json.loads((RETAIL / "tools.json").read_text())]
    assert [function["name"] for function in upstream] == list(suite.environment.tools)
    for function in upstream:
        tool, theirs = suite.environment.tools[function["name"]], function["parameters"]
        assert tool.description and tool.description != function["description"]
        assert tool.parameters.get("required") == theirs.get("required")
        ours = tool.parameters["properties"]
        assert all(entry["description"] for entry in ours.values())
        assert {key: entry["type"] for key, entry in ours.items()} == {
            key: entry["type"] for key, entry in theirs["properties"].items()
        }


@pytest.mark.parametrize("name", ["gpt-4.1-retail", "gpt-4.1-sft-retail", "toolorchestra-retail"])
def test_replay_gives_the_recorded_database_verdicts(suite, name):
    for trace in read_file(SHARED / f"traces/tau2/{name}.json.xz").traces:
        reached = play(suite, [(call.tool, call.arguments) for call in trace.calls])[1]
        goal = play(suite, [(call.tool, call.arguments) for call in trace.recorded.expected])[1]
        assert (reached.diff(goal) == []) == trace.recorded.state_matched, trace.task
