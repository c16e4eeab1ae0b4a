"""A second record of which tests passed, written from inside the test framework, where printed text cannot reach.

The code below runs in the repository's own Python, which may be very old.
"""

from pathlib import Path

PLUGIN = "tracegrade_witness"
RECORD = "passes"

_NOTE = f"""\
import os

_PATH, _open, _write, _close = os.path.join(os.path.dirname(__file__), "{RECORD}"), os.open, os.write, os.close


def _note(name, passed):
    file = _open(_PATH, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    _write(file, (u"%d %s\\n" % (passed, name)).encode("utf-8", "replace"))
    _close(file)
"""

_PYTEST = """
_with_failed_subtest = set()


def pytest_runtest_logreport(report):
    if hasattr(report, "context"):  # a subtest, whose test may be reported as passed all the same
        if report.failed:
            _with_failed_subtest.add(report.nodeid)
    elif report.nodeid in _with_failed_subtest:
        _note(report.nodeid, False)
    elif report.failed or report.when == "call" or hasattr(report, "wasxfail"):
        _note(report.nodeid.replace("::()", ""), report.passed or (report.skipped and hasattr(report, "wasxfail")))
"""

_UNITTEST = """
import unittest

_add_success = unittest.TestResult.addSuccess


def _noting(result, test):
    for name in (str(test), test.shortDescription()):
        if name:
            _note(name, True)
    return _add_success(result, test)


if os.environ.pop("TRACEGRADE_WITNESS", None):  # not in the programs that tests start
    unittest.TestResult.addSuccess = _noting
"""

_SYMPY = """
import builtins
import sys

_import = builtins.__import__


def _watching(*arguments, **options):
    module = _import(*arguments, **options)
    for name in ("sympy.testing.runtests", "sympy.utilities.runtests"):
        reporter = getattr(sys.modules.get(name), "__dict__", {}).get("PyTestReporter")
        if reporter and builtins.__import__ is _watching:
            builtins.__import__, test_pass = _import, reporter.test_pass
            reporter.test_pass = lambda self, *rest: _note(self._active_f.__name__, True) or test_pass(self, *rest)
    return module


builtins.__import__ = _watching
"""


def install(folder: Path, framework: str, *, by_itself: bool) -> None:
    """Into a folder on PYTHONPATH. With `by_itself`, pytest loads the plugin unasked, for a command not ours."""
    (folder / f"{PLUGIN}.py").write_text(_NOTE + _PYTEST)
    if framework != "pytest":
        (folder / "sitecustomize.py").write_text(_NOTE + (_SYMPY if framework == "sympy" else _UNITTEST))
    elif by_itself:
        (package := folder / f"{PLUGIN}-1.dist-info").mkdir()
        (package / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n")
        (package / "entry_points.txt").write_text(f"[pytest11]\n{PLUGIN} = {PLUGIN}\n")


def seen_to_pass(record: str, names: list[str]) -> frozenset[str]:
    """Those of the names that the record vouches for. A name may have been cut at a space."""
    last = {line[2:]: line.startswith("1") for line in record.split("\n")}
    passed = {form for name, did in last.items() if did for form in (name, name.partition(" ")[0])}
    return frozenset(passed.intersection(names))
