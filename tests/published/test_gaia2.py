"""Gaia2 without its package: reading scenarios, sending replies, and what is said when the package is not there."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from chats import written
from unusable import problems_of

from tracegrade import Environment, InputError, Task
from tracegrade.published.catalog import load_published
from tracegrade.published.collector import TaskCollector
from tracegrade.published.gaia2.environment import MESSAGE_TOOL, stop_when_ended, unsent_reply
from tracegrade.published.gaia2.scenarios import read_scenarios
from tracegrade.trace import Call, Change, Message, Step, Trace


def scenario(id="s1", events=("USER", "AGENT"), **definition):
    return {
        "version": "are_simulation_v1",
        "metadata": {"definition": {"scenario_id": id, **definition}, "annotation": {"date": 1}},
        "apps": [{"name": "Contacts", "app_state": {"contacts": {"c0": {"first_name": "Zoë"}}}}],
        "events": [{"event_type": kind} for kind in events],
    }


def row(document, **columns):
    return {"id": "0", "scenario_id": "any", "split": "validation", "data": json.dumps(document), **columns}


def found(path):
    return [(each.id, each.tags, each.digest) for each in read_scenarios(path, TaskCollector("gaia2"))]


def test_a_file_a_folder_and_the_datasets_rows_give_the_same_scenarios(tmp_path):
    first, second = scenario("s1", tags=["Time"]), scenario("s2")
    written(tmp_path / "folder" / "b" / "2.json", second)
    written(tmp_path / "folder" / ".cache" / "other.json", {})
    (tmp_path / "folder" / "README.md").write_text("About the data")
    alone = found(written(tmp_path / "folder" / "1.json", first))
    both = found(tmp_path / "folder")
    assert [each[:2] for each in both] == [("s1", ("time",)), ("s2", ())]
    assert alone == both[:1]
    assert found(written(tmp_path / "rows.jsonl", row(first), row(second))) == both
    assert found(written(tmp_path / "bare.jsonl", first, second)) == both
    assert found(written(tmp_path / "list.json", [row(first), second])) == both
    text = (tmp_path / "rows.jsonl").read_text().replace("\n", "\r\n\r\n")
    (tmp_path / "windows.jsonl.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    assert found(tmp_path / "windows.jsonl.gz") == both
    assert json.loads(read_scenarios(tmp_path / "rows.jsonl", TaskCollector("gaia2"))[0].text)["apps"] == first["apps"]


def test_the_datasets_folders_name_capabilities_and_a_repeated_scenario_counts_once(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for subset, ids in {"mini": ["s1"], "search": ["s1", "s2"]}.items():
        (tmp_path / subset).mkdir()
        table = pyarrow.Table.from_pylist([row(scenario(id)) for id in ids])
        parquet.write_table(table, tmp_path / subset / "validation-00000-of-00001.parquet")
    assert [each[:2] for each in found(tmp_path)] == [("s1", ("search",)), ("s2", ("search",))]
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"cut\.parquet: cannot be read as Parquet"):
        found(tmp_path)


def test_the_digest_follows_the_task_and_not_the_export(tmp_path):
    again = scenario() | {"completed_events": [{}]}
    again["metadata"]["annotation"]["date"] = 2
    first = found(written(tmp_path / "a.json", scenario()))
    assert found(written(tmp_path / "a.json", again)) == first
    assert found(written(tmp_path / "a.json", scenario(seed=3))) != first


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "holds no Gaia2 scenario"),
        ([{"question": "?"}], "rows.jsonl:1: not a Gaia2 scenario"),
        ([7], "rows.jsonl:1: not a Gaia2 scenario"),
        ([{"data": "{"}], "its data column:1: not valid JSON"),
        ([scenario() | {"version": "v9"}], "its version is 'v9'"),
        ([scenario() | {"metadata": {}}], "definition"),
        ([scenario() | {"apps": []}], "it has no apps"),
        ([scenario(events=["USER"])], "it has no oracle events"),
        ([scenario(), scenario(seed=1)], "another scenario is also called 's1'"),
        ([scenario(has_a2a_augmentation=True)], "agent-to-agent capability is not supported"),
        ([row(scenario(), phase_name="agent2agent")], "agent-to-agent capability is not supported"),
        ([scenario(has_tool_augmentation=True)], "noise capability is not supported"),
        ([scenario(has_env_events_augmentation=True)], "noise capability is not supported"),
        ([row(scenario(), category="mini_noise")], "noise capability is not supported"),
    ],
)
def test_bad_data_is_refused_with_its_place_and_cause(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        load_published("gaia2", written(tmp_path / "rows.jsonl", *records))


def test_bad_and_augmented_scenarios_leave_the_others_usable(tmp_path):
    written(tmp_path / "rows.jsonl", scenario(has_tool_augmentation=True), 7, scenario(), scenario("s2", events=[]))
    (tmp_path / "cut.json").write_text("{")
    collector = TaskCollector("gaia2")
    assert [each.id for each in read_scenarios(tmp_path, collector)] == ["s1"]
    suite = collector.suite(Environment(), [Task("s1", "Hi", reference=[])])
    assert list(problems_of(suite)) == ["cut.json", "noise/s1", "rows.jsonl:2", "s2"]


def test_a_missing_package_or_interpreter_is_explained(tmp_path, monkeypatch):
    data = written(tmp_path / "s.json", scenario())
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setenv("TRACEGRADE_GAIA2_PYTHON", str(tmp_path / "bare" / "bin" / "python"))
    advice = r"No module named 'are'.*meta-agents-research-environments==1\.2\.0.*TRACEGRADE_GAIA2_PYTHON"
    with pytest.raises(InputError, match=advice):
        load_published("gaia2", data)
    monkeypatch.setenv("TRACEGRADE_GAIA2_PYTHON", str(tmp_path / "nothing"))
    with pytest.raises(InputError, match="TRACEGRADE_GAIA2_PYTHON must name a Python interpreter"):
        load_published("gaia2", data)
    monkeypatch.setenv("DEMO_FS_PATH", str(tmp_path / "nothing"))
    with pytest.raises(InputError, match="DEMO_FS_PATH must name a folder on this machine"):
        load_published("gaia2", data)


def test_fetches_and_telemetry_are_off_before_the_package_is_imported(tmp_path, monkeypatch):
    names = ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "LITELLM_LOCAL_MODEL_COST_MAP", "DEMO_FS_PATH"]
    for name in names:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "are.py").write_text(f"import os\nraise ImportError([os.environ[name][:4] for name in {names}])")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("TRACEGRADE_GAIA2_PYTHON", raising=False)
    with pytest.raises(InputError, match=rf"\['1', '1', 'True', '{os.sep}"):
        load_published("gaia2", written(tmp_path / "s.json", scenario()))


def test_a_plain_reply_is_sent_unless_it_follows_the_message_tool():
    def unsent(*calls, text="Done."):
        steps = [Step(number, 1, calls=[call]) for number, call in enumerate(calls, 1)]
        return unsent_reply(Trace("t", 0, [Message("user", "Hi", 1), *steps, Step(len(steps) + 1, 1, text)]))

    sending = Call(MESSAGE_TOOL, {"content": "Done."}, actor="user")
    assert unsent() == unsent(Call(MESSAGE_TOOL, {}), Call("look", {})) == sending
    assert unsent(Call(MESSAGE_TOOL, {}, error="invalid_arguments")) == sending
    assert unsent(Call(MESSAGE_TOOL, {})) is None
    assert unsent(text=" ") is None


def test_an_attempt_stops_once_its_scenario_has_ended():
    call = Call("look", {}, changes=[])
    trace = Trace("t", 0, [Step(1, 1, calls=[call])])
    assert stop_when_ended(trace) is None
    call.changes = [Change("replace", "/ended", None, "a turn was rejected")]
    assert stop_when_ended(trace) == ("finished", None)
