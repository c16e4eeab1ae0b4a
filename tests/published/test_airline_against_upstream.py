"""The airline suite on upstream's data, against what upstream's own code answered."""

import hashlib
import json

import pytest
from shared_data import SHARED, needs_shared
from tau_players import play, state_hash

from tracegrade import audit, import_traces, summarize
from tracegrade._util.documents import read_bytes
from tracegrade._util.values import join_pointer
from tracegrade.formats.reading import read_file
from tracegrade.published.catalog import PUBLISHED, load_published
from tracegrade.published.tau2.customer import limit_reached
from tracegrade.published.tau2.data import required

pytestmark = needs_shared

TAU2 = SHARED / "suites/tau2"
RECORDED_VERDICTS = {
    "tau2/grok-3-airline-4x4": 16,
    "tau2/claude-sonnet-4-5-airline": 50,
    "tau2/gpt-4.1-airline": 20,
    "tau2/gpt-4.1-sft-airline": 20,
    "tau2/grok-3-airline-1x20": 20,
    "tau2/grok-3-airline-interrupted": 41,
    "tau2/grok-3-airline-tighter-policy-4x4": 16,
    "tau2/qwen2.5-7b-airline": 40,
    "tau-bench/gpt-4o-airline-4trials": 182,
}


@pytest.fixture(scope="module")
def suite():
    return load_published("tau2-airline", TAU2)


@pytest.fixture(scope="module")
def oracle():
    return [json.loads(line) for line in (TAU2 / "airline/oracle.jsonl").read_text().splitlines()]


def test_reference_replies_and_final_states(suite, oracle):
    assert (len(oracle), sum(len(line["actions"]) for line in oracle)) == (50, 142)
    start = play(suite, [])[1]
    assert state_hash(start) == oracle[0]["initial_db_hash"]
    for task, line in zip(suite.tasks, oracle, strict=True):
        calls, state = play(suite, [(call.tool, call.arguments) for call in task.reference])
        assert [call.result for call in calls] == [action["content"] for action in line["actions"]]
        changes = {join_pointer(map(str, change["path"])): change["value"] for change in line["changes"]}
        assert state.diff(start.overridden(changes)) == [], task.id


@pytest.mark.heavy
def test_final_hashes(suite, oracle):
    for task, line in zip(suite.tasks, oracle, strict=True):
        state = play(suite, [(call.tool, call.arguments) for call in task.reference])[1]
        assert state_hash(state) == line["final_db_hash"], task.id


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "verdicts"), RECORDED_VERDICTS.items())
def test_replay_gives_the_recorded_verdicts(suite, out, name, verdicts):
    run = import_traces([SHARED / f"traces/{name}.json.xz"], out=out, suite=suite)
    replay = summarize(run)["replay"]
    assert (replay["state_agreement"]["numerator"], replay["disagreements"]) == (verdicts, [])
    # The first tau-bench had other field names, and its flight change forgot the cabin.
    assert any(attempt.trace.divergences for attempt in run.attempts()) == name.startswith("tau-bench/")


def test_splits_and_schemas(suite):
    assert [sum(split in task.tags for task in suite.tasks) for split in ("base", "train", "test")] == [50, 30, 20]
    upstream = [entry["function"] for entry in json.loads((TAU2 / "airline/tools.json").read_text())]
    assert [function["name"] for function in upstream] == list(suite.environment.tools)
    for function in upstream:
        ours, theirs = suite.environment.tools[function["name"]].parameters, function["parameters"]
        assert ours.get("required") == theirs.get("required")
        for name, entry in theirs["properties"].items():
            assert ours["properties"][name]["type"] == entry["type"]
            assert ours["properties"][name].get("enum") == entry.get("enum")


@pytest.mark.heavy
def test_audit_finds_the_tasks_that_an_idle_agent_passes(suite, oracle):
    idle = {each["task"] for each in audit(suite)["findings"] if each["kind"] == "idle_passes"}
    assert idle == {line["task_id"] for line in oracle if line["do_nothing"]["passes_non_llm_checks"]}
    assert (len(idle), 50) == PUBLISHED["tau2-airline"].idle_floor == (23, 50)


@pytest.mark.parametrize("name", ["tau2-retail", "tau2-airline"])
def test_the_pinned_checksums_are_those_of_upstreams_files(name, monkeypatch, tmp_path):
    monkeypatch.setenv("TRACEGRADE_CACHE", str(tmp_path))
    download = PUBLISHED[name].download
    for file, checksum in download.files.items():
        content = read_bytes(required(TAU2, file.removeprefix("domains/")))
        assert hashlib.sha256(content).hexdigest() == checksum
        (download.home / file).parent.mkdir(parents=True, exist_ok=True)
        (download.home / file).write_bytes(content)
    assert "###STOP###" in load_published(name, None).tasks[0].user.guidelines


def test_the_limits_end_the_recorded_attempt_that_upstream_ended_and_no_other():
    traces = read_file(SHARED / "traces/tau2/qwen2.5-7b-airline.json.xz").traces
    ended = {trace.task: ending[0] for trace in traces if (ending := limit_reached(trace))}
    assert ended == {trace.task: "max_errors" for trace in traces if trace.ending == "max_errors"} != {}
