"""Reading SWE-bench's rows and logs, and its rules, with no sandbox."""

import gzip
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest
from unusable import problems_of

from tracegrade import InputError, evaluate, export, load_suite
from tracegrade.published.collector import TaskCollector
from tracegrade.published.swe_bench import logs, testing
from tracegrade.published.swe_bench.instances import InstanceRow, RepositoryConfig, read_rows, row_files
from tracegrade.published.swe_bench.logs import RULES, is_void
from tracegrade.published.swe_bench.patches import split_patch
from tracegrade.published.swe_bench.scripts import live_statuses, pro_set_up
from tracegrade.published.swe_bench.testing import command_of


def adding(*paths):
    return "".join(
        f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"
        for path in paths
    )


COMMON = {"instance_id": "a__b-1", "repo": "a/b", "base_commit": "abc1234", "problem_statement": "Café", "patch": "p"}
RECORD = COMMON | {"test_patch": adding("t.py"), "FAIL_TO_PASS": '["t.py::a"]', "PASS_TO_PASS": ["t.py::b"], "more": 1}


def row(**fields):
    return InstanceRow(**{**COMMON, "fail_to_pass": ["f"], "pass_to_pass": ["p"], **fields})


def test_every_form_of_the_file_gives_the_same_rows(tmp_path):
    line = json.dumps(RECORD, ensure_ascii=False)
    (tmp_path / "data").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([RECORD]), tmp_path / "data/test-00000-of-00001.parquet")
    wanted = [row(fail_to_pass=["t.py::a"], pass_to_pass=["t.py::b"], test_patch=adding("t.py"))]
    assert read_rows(row_files(tmp_path), "verified", TaskCollector("swe")) == wanted
    for data in (f"\ufeff{line}\r\n\r\n{line}".encode(), line.encode("utf-16"), gzip.compress(line.encode())):
        (tmp_path / "rows.jsonl").write_bytes(data)
        assert read_rows(row_files(tmp_path), "verified", TaskCollector("swe")) == wanted
    (tmp_path / "other.jsonl").touch()
    with pytest.raises(InputError, match="give one as --data"):
        row_files(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base_commit": "--output=x"}, "base_commit must be a commit's hash"),
        ({"instance_id": "../up"}, "instance_id must be"),
        ({"patch": None}, "missing required field `patch`"),
        ({"FAIL_TO_PASS": "list('ab')"}, "fail_to_pass must be a list"),
        ({"FAIL_TO_PASS": []}, "names no tests"),
        ({"test_cmds": ["pytest"]}, "is a row of swe-bench-live"),
        ({"test_patch": ""}, "has no test_patch"),
        ({"patch": "another"}, "an earlier, different row"),
    ],
)
def test_a_bad_row_is_named_with_its_line(tmp_path, change, message):
    rows = [RECORD, RECORD | change, RECORD | {"instance_id": "good"}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    suite = load_suite("swe-bench-verified", tmp_path)
    (problem,) = problems_of(suite).values()
    assert re.search(f"rows.jsonl:2: .*{message}", problem)
    assert "good" in [task.id for task in suite.tasks]


def test_a_live_row_whose_difficulty_is_the_size_of_its_fix(tmp_path):
    live = {"test_cmds": ["pytest -rA"], "log_parser": "pytest", "difficulty": {"files": 1, "hunks": 2, "lines": 9}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([RECORD | live]), tmp_path / "lite.parquet")
    assert [list(task.tags) for task in load_suite("swe-bench-live", tmp_path).tasks] == [["a/b"]]


def test_in_lives_pytest_logs_an_expected_failure_is_a_pass():
    statuses = live_statuses(SimpleNamespace(row=row(log_parser="pytest")), "XFAIL a - known\nERROR b\nFAILED c")
    assert statuses == {"a": "PASSED", "b": "FAILED", "c": "FAILED"}


def test_a_damaged_parquet_file_is_refused(tmp_path):
    (tmp_path / "rows.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        load_suite("swe-bench-verified", tmp_path)


def test_the_narrowest_settings_win(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "repositories.yaml").write_text(
        'a__b-2: {image: upstream}\na/b@1.10: {timeout: 5}\na/b: {timeout: 9}\n"*": {source: "{name}", python: b}\n'
    )
    sites = RepositoryConfig(tmp_path / "data", "pro")
    assert [sites.of(row(version=version)).timeout for version in ("1.1", "1.10")] == [9, 5]
    site = sites.of(row(instance_id="a__b-2", dockerhub_tag="t"))
    assert (site.source, site.python, site.image) == (str(tmp_path / "b"), "", "jefzda/sweap-images:t")


@pytest.mark.parametrize(
    ("statuses", "resolved_in"),
    [
        ({"f": "PASSED", "p": "PASSED"}, {"verified", "pro", "live"}),
        ({"f": "PASSED", "p": "SKIPPED"}, {"verified", "live"}),
        ({"f": "PASSED"}, {"live"}),
        ({"f": "XFAIL", "p": "PASSED"}, {"verified"}),
        ({"f": "SKIPPED", "p": "PASSED"}, set()),
        ({"f": "PASSED", "p": "FAILED"}, set()),
        ({"p": "PASSED"}, set()),
    ],
)
def test_the_three_rules(statuses, resolved_in):
    assert {name for name, rule in RULES.items() if not any(rule(row(), statuses))} == resolved_in


def test_cut_names_and_void_logs():
    cut = row(fail_to_pass=["f[a"], pass_to_pass=[])
    assert not any(RULES["verified"](cut, {"f[a b]": "PASSED", "f[a c]": "XFAIL"}))
    assert any(RULES["verified"](cut, {"f[a b]": "PASSED", "f[a c]": "FAILED"}))
    assert [is_void(1, {"f": "PASSED"}), is_void(1, {"f": "ERROR"}), is_void(0, {"f": "PASSED"})] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("parse", "log", "statuses"),
    [
        (logs.pytest_cut_names, "FAILED t::a[x y] - why\nSKIPPED [1] t:3: no\nPASSED", {"t::a[x": "FAILED"}),
        (logs.pytest_short_paths, "PASSED t::a[/testbed/x.py]", {"t::a[/x.py]": "PASSED"}),
        (logs.pytest_numbered_buttons, "XFAIL t::a[MouseButton.RIGHT]", {"t::a[3]": "XFAIL"}),
        (logs.pytest_whole_names, "\x1b[31mFAILED\x1b[0m a[x y] - why\nb PASSED", {"a[x y]": "FAILED", "b": "PASSED"}),
        (logs.pytest_passes_and_failures, "t::a PASSED [ 50%]\nXFAIL t::b", {"t::a": "PASSED"}),
        (logs.unittest_verbose, "a (m.C) ... noise\nok\nb\nDoc. ... FAIL", {"a (m.C)": "PASSED", "Doc.": "FAILED"}),
        (logs.sympy_verbose, "test_a ok\ntest_b E\ntest_c f", {"test_a": "PASSED", "test_b": "ERROR"}),
    ],
)
def test_logs(parse, log, statuses):
    assert parse(log) == statuses


def test_commands_name_the_test_patchs_files_as_text():
    patch = adding("tests/db/test_a.py", "tests/db/data.json")
    assert command_of(row(repo="django/django", test_patch=patch)).endswith("--parallel 1 db.test_a")
    assert command_of(row(test_patch=adding("a $(b).py")), "pytest") == "pytest 'a $(b).py'"
    assert pro_set_up(row(before_repo_set_cmd="x\ngit checkout abc1234 -- a 'b c'\n")) == ("abc1234", ["a", "b c"], "")


def test_the_products_own_code_and_what_the_reference_changes_are_not_protected():
    kept = ["django/test/client.py", "setup.cfg", "pkg/json.py", "src/_pytest/new.py"]
    dropped = [
        "test/a.py",
        "pkg/tests/b.py",
        "pkg/conftest.py",
        "bin/test",
        "src/json.py",
        "mpmath/__init__.py",
        "spec",
    ]
    found = split_patch(
        adding(*kept, *dropped), reference=adding("setup.cfg"), test_files=["spec/a"], installed=["mpmath"]
    )
    assert found == (adding(*kept), dropped)


def test_another_suites_run_has_no_predictions(out, tmp_path):
    evaluate("demo", agent=lambda conversation, tools: "No.", trials=1, out=out)
    with pytest.raises(InputError, match="not a run of a SWE-bench suite"):
        export(out, tmp_path / "predictions.jsonl")


SUBTESTS = '''
import unittest

class T(unittest.TestCase):
    def test_plain(self):
        for i in (1, 2):
            with self.subTest(i=i):
                self.assertEqual(i, 2)

    def test_odd(self):
        """Has a docstring."""
        with self.subTest("two\\nlines - a]", name="x ... ok"):
            raise ValueError("test_s.py::T::test_sound - no")
        self.skipTest("too late")

    def test_skips(self):
        with self.subTest(i=1):
            self.fail()
        self.skipTest("too late")

    def test_sound(self):
        with self.subTest(i=1):
            pass
'''


def log_of(folder, *words):
    (folder / "test_s.py").write_text(SUBTESTS)
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "check": False}
    return subprocess.run([sys.executable, "-m", *words], cwd=folder, env=variables, **options).stdout


def test_a_failed_subtest_fails_its_test_under_pytest(tmp_path):
    testing.install_reporter(tmp_path, "pytest", by_itself=False)
    log = log_of(tmp_path, "pytest", "-rA", "-p", testing.PLUGIN)
    wanted = {f"test_s.py::T::test_{name}": "FAILED" for name in ("plain", "odd", "skips")}
    wanted["test_s.py::T::test_sound"] = "PASSED"
    parsers = logs.pytest_cut_names, logs.pytest_short_paths, logs.pytest_whole_names, logs.pytest_passes_and_failures
    for statuses in (
        *(parse(log) for parse in parsers),
        logs.with_failed_subtests(dict.fromkeys(wanted, "PASSED"), log),
    ):
        assert {name: statuses.get(name) for name in wanted} == wanted
    assert testing.seen_to_pass((tmp_path / testing.RECORD).read_text(), list(wanted)) == {"test_s.py::T::test_sound"}


def test_a_failed_subtest_fails_its_test_under_unittest(tmp_path):
    statuses = logs.unittest_verbose(log_of(tmp_path, "unittest", "-v", "test_s"))
    assert [name.split()[0] for name, status in statuses.items() if status in ("PASSED", "SKIPPED")] == ["test_sound"]


def test_a_subtests_message_may_name_another_test():
    log = "PASSED t.py::a\nPASSED t.py::b\nSUBFAILED[as t.py::b does] t.py::a - no\n"
    assert logs.pytest_cut_names(log) == {"t.py::a": "FAILED", "t.py::b": "PASSED"}
