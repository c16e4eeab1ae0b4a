"""A user's file is imported once, as `import` would do it."""

import sys

import pytest

from tracegrade import InputError
from tracegrade.suite.python_files import load_module


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = set(sys.modules)

    def write(name, text=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    yield write
    for name in sys.modules.keys() - known:
        if name.startswith(("evals", "cases", "bot", "helper", "common")):
            del sys.modules[name]


@pytest.mark.parametrize("is_package", [False, True])
@pytest.mark.parametrize("is_agent_first", [False, True])
@pytest.mark.parametrize("line", ["import cases", "from evals import cases", "import evals.cases as cases"])
def test_the_agents_file_imports_the_suite_that_runs(write, line, is_agent_first, is_package):
    if is_package:
        write("evals/__init__.py")
    write("common.py", "LOADS = []")
    suite, agent = write("evals/cases.py", "import common\ncommon.LOADS.append(1)"), write("evals/bot.py", line)
    for path in [agent, suite] if is_agent_first else [suite, agent]:
        load_module(path)
    assert load_module(agent).cases is load_module(suite)
    assert load_module(suite).common.LOADS == [1]


def test_a_file_in_a_package_imports_relatively_and_may_be_imported_by_its_package(write):
    write("src/evals/__init__.py", "LOADS = []\nfrom . import cases")
    assert load_module(write("src/evals/cases.py", "from . import LOADS\nLOADS.append(1)")).LOADS == [1]


def test_an_edit_to_the_file_or_its_helper_is_seen_by_the_next_load(write):
    write("helper.py", "A = 1")
    path = write("cases.py", "from helper import A\nB = 1")
    assert load_module(path).A == 1
    write("helper.py", "A = 2")
    assert load_module(path).A == 2
    assert load_module(write("cases.py", "B = 2")).B == 2


def test_two_folders_keep_their_own_files_of_one_name(write):
    for folder in "ab":
        write(f"{folder}/helper.py", f"NAME = {folder!r}")
    first, second = (write(f"{folder}/cases.py", "from helper import NAME") for folder in "ab")
    modules = [load_module(path) for path in (first, second, first)]
    assert ([module.NAME for module in modules], modules[0]) == (["a", "b", "a"], modules[2])


@pytest.mark.parametrize("name", ["json.py", "pytest.py", "my.suite.py", "my-suite.py"])
def test_a_file_takes_no_name_from_a_library(write, name):
    path = write(name, "import json, pytest\nTEXT = json.dumps([pytest.__name__])")
    assert (load_module(path).TEXT, load_module(path)) == ('["pytest"]', load_module(path))


def test_a_file_that_fails_is_not_kept(write):
    path = write("cases.py", "from helper import A")
    with pytest.raises(InputError, match=r"cases\.py:1: ModuleNotFoundError"):
        load_module(path)
    write("helper.py", "A = 1")
    assert load_module(path).A == 1
