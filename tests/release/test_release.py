"""What the last release promised still holds. Names and keys may be added; none may go or move."""

import json
import tarfile

import pytest
import snapshot
from shared_data import needs_shared
from workspaces import needs_sandbox

from tracegrade import compare, grade, open_run, run_demo

THEN = json.loads((snapshot.RECORDED / "snapshot.json").read_text())
STORED = ["steady", "erratic", "memory", "sqlite", pytest.param("shell", marks=needs_sandbox)]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(snapshot.RECORDED / "runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run_demo(tmp_path_factory.mktemp("demo"), trials=2)


def gone(then, now):
    return {name: lost for name, items in then.items() if (lost := sorted(set(items) - set(now.get(name, ()))))}


def test_names_keep_their_parameters_positions_and_defaults():
    now = snapshot.signatures()
    assert sorted(THEN["signatures"].keys() - now.keys()) == []
    for name, parameters in THEN["signatures"].items():
        for parameter, described in parameters.items():
            assert parameter in now[name], name
            assert described.items() <= now[name][parameter].items(), (name, parameter)


def test_commands_keep_their_flags():
    assert gone(THEN["flags"], snapshot.flags()) == {}


def test_json_documents_keep_their_keys(demo, released):
    now = snapshot.json_keys(demo["steady"], demo["erratic"], released / "memory" / "suite.py")
    assert gone(THEN["json_keys"], now) == {}


def test_the_run_file_keeps_its_columns_and_keys(demo):
    assert sorted(set(THEN["stored_keys"]) - set(snapshot.stored_keys(demo["erratic"]))) == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("tau2-retail", marks=needs_shared),
        pytest.param("tau2-airline", marks=needs_shared),
        "bfcl",
        pytest.param("harbor", marks=needs_sandbox),
    ],
)
def test_published_suites_keep_their_digests(name, tmp_path):
    assert snapshot.published_digests(name, tmp_path) == THEN["digests"][name]


@pytest.mark.parametrize("name", STORED)
def test_a_released_run_opens_compares_with_todays_and_regrades(name, released, demo, out):
    stored = open_run(released / f"{name}.db")
    today = demo.get(name) or snapshot.run_example(name, released, out)
    assert snapshot.digests(today) == snapshot.digests(stored) == THEN["digests"][name]
    assert snapshot.statuses(today) == snapshot.statuses(stored) == THEN["statuses"][name]
    assert compare(stored, today)["difference"]["value"] == 0
    regraded = grade(stored.path, "demo" if name in demo else released / name / "suite.py")
    assert snapshot.statuses(regraded) == THEN["statuses"][name]
