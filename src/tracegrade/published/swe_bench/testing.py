"""Runs an instance's tests on a patch in a fresh checkout, with a reporter that confirms each pass."""

import contextlib
import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from ...errors import InfrastructureError
from . import logs, scripts
from .checkout import Checkout, InstanceRuntime
from .git import GitFailed, GitRefused
from .instances import InstanceRow
from .logs import Statuses, is_void, with_failed_subtests
from .patches import sections, split_patch

PLUGIN = "tracegrade_reporter"
RECORD = "passes"

_REPORTER = f"""\
import os

_PATH, _open, _write, _close = os.path.join(os.path.dirname(__file__), "{RECORD}"), os.open, os.write, os.close


def _note(name, passed):
    file = _open(_PATH, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    _write(file, (u"%d %s\\n" % (passed, name)).encode("utf-8", "replace"))
    _close(file)
"""

_PYTEST_HOOK = """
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

_UNITTEST_HOOK = """
import unittest

_add_success = unittest.TestResult.addSuccess


def _noting(result, test):
    for name in (str(test), test.shortDescription()):
        if name:
            _note(name, True)
    return _add_success(result, test)


if os.environ.pop("TRACEGRADE_REPORTER", None):  # not in the programs that tests start
    unittest.TestResult.addSuccess = _noting
"""

_SYMPY_HOOK = """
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

Framework = Literal["pytest", "unittest", "sympy"]

_DATA_ENDINGS = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")
_PYTEST_COMMAND = f"python -m pytest -rA -p {PLUGIN}"
_DJANGO_COMMAND = "PYTHONIOENCODING=utf8 python tests/runtests.py --verbosity 2"
# Released archives lack bin/test, so there the function behind it is called.
_SYMPY_COMMAND = """export PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning
if [ -f bin/test ]; then set -- bin/test -C --verbose
else set -- -c 'import sys, sympy; sys.exit(not sympy.test(*sys.argv[1:], verbose=True, colors=False))'; fi
python "$@\""""

SECONDS = {"verified": 1800, "pro": 3600, "live": 9000}  # as upstream

_FOLDER = "$TMPDIR/testing"


def install_reporter(folder: Path, framework: str, *, by_itself: bool) -> None:
    """Install the reporter, which records passes from inside the test framework, where printed text cannot forge them.

    `folder` is on PYTHONPATH. With `by_itself`, pytest loads it as a plug-in, for commands that do not name it. Its
    code runs in the repository's own Python, which may be very old.
    """
    (folder / f"{PLUGIN}.py").write_text(_REPORTER + _PYTEST_HOOK)
    if framework != "pytest":
        (folder / "sitecustomize.py").write_text(_REPORTER + (_SYMPY_HOOK if framework == "sympy" else _UNITTEST_HOOK))
    elif by_itself:
        (package := folder / f"{PLUGIN}-1.dist-info").mkdir()
        (package / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 1\n")
        (package / "entry_points.txt").write_text(f"[pytest11]\n{PLUGIN} = {PLUGIN}\n")


def seen_to_pass(record: str, names: list[str]) -> frozenset[str]:
    """Those of the names that the reporter recorded as passed. A name may have been cut at a space."""
    last = {line[2:]: line.startswith("1") for line in record.split("\n")}
    passed = {form for name, did in last.items() if did for form in (name, name.partition(" ")[0])}
    return frozenset(passed.intersection(names))


class RepositoryRunner(NamedTuple):
    """How a Verified repository's tests are run, and how their log is parsed."""

    parse: logs.Parser
    command: str = _PYTEST_COMMAND
    framework: Framework = "pytest"


RUNNERS = {
    "astropy/astropy": RepositoryRunner(logs.pytest_whole_names),
    "django/django": RepositoryRunner(
        logs.unittest_verbose, f"{_DJANGO_COMMAND} --settings=test_sqlite --parallel 1", "unittest"
    ),
    "matplotlib/matplotlib": RepositoryRunner(logs.pytest_numbered_buttons),
    "mwaskom/seaborn": RepositoryRunner(logs.pytest_passes_and_failures, f"{_PYTEST_COMMAND} --no-header"),
    "pallets/flask": RepositoryRunner(logs.pytest_cut_names),
    "psf/requests": RepositoryRunner(logs.pytest_short_paths),
    "pydata/xarray": RepositoryRunner(logs.pytest_cut_names),
    "pylint-dev/pylint": RepositoryRunner(logs.pytest_short_paths),
    "pytest-dev/pytest": RepositoryRunner(logs.pytest_cut_names),
    "scikit-learn/scikit-learn": RepositoryRunner(logs.pytest_whole_names),
    "sphinx-doc/sphinx": RepositoryRunner(logs.pytest_whole_names),
    "sympy/sympy": RepositoryRunner(logs.sympy_verbose, _SYMPY_COMMAND, "sympy"),
}


def runner_of(row: InstanceRow) -> RepositoryRunner:
    """The instance's test runner. An unknown repository is assumed to use pytest."""
    has_whole_names = any(" " in name for name in (*row.fail_to_pass, *row.pass_to_pass))
    runner = RUNNERS.get(
        row.repo, RepositoryRunner(logs.pytest_whole_names if has_whole_names else logs.pytest_cut_names)
    )
    if row.repo == "astropy/astropy" and row.version.startswith(("0.", "1.")):  # whose pytest has no summary of passes
        return runner._replace(command=f"{_PYTEST_COMMAND} -vv -o console_output_style=classic --tb=no")
    if row.repo == "django/django" and row.version == "1.9":
        return runner._replace(command=_DJANGO_COMMAND)
    return runner


def targets_of(row: InstanceRow) -> list[str]:
    """The test files or modules to run: those that the test patch adds or changes, apart from data files."""
    paths = [each.path for each in sections(row.test_patch) if not each.is_removal]
    paths = [path for path in paths if not path.endswith(_DATA_ENDINGS)]
    if runner_of(row).framework == "unittest":
        return [path.removesuffix(".py").removeprefix("tests/").replace("/", ".") for path in paths]
    return paths


def command_of(row: InstanceRow, own: str | None = None) -> str:
    """The command that runs the instance's tests. `own` replaces the runner's command."""
    return f"{own or runner_of(row).command} {shlex.join(targets_of(row))}"


class TestRun(NamedTuple):
    """The result of running an instance's tests on one patch."""

    statuses: Statuses
    confirmed: frozenset[str] = frozenset()  # the row's tests that the in-process reporter saw pass
    left_out: tuple[str, ...] = ()  # paths of the patch
    problem: str | None = None  # why the statuses do not count
    tail: str = ""


def seconds_for(runtime: InstanceRuntime) -> float:
    """The time limit for an instance's tests."""
    return runtime.repository.timeout or SECONDS[runtime.variant]


def run_tests(runtime: InstanceRuntime, patch: str, scripts_folder: Path) -> TestRun:
    """Run the tests on a patch in a fresh checkout. Raises InfrastructureError for what the patch cannot cause."""
    row = runtime.row
    with contextlib.closing(Checkout(runtime, seconds_for(runtime))) as copy:
        copy.fill()
        test_files = _put_tests_in(copy, runtime)
        kept, left_out = split_patch(
            patch, reference=row.patch, test_files=test_files, installed=runtime.installed_modules()
        )
        try:
            if kept:
                copy.store.apply(kept)
        except GitRefused as refusal:
            return TestRun({}, problem=f"the patch does not apply: {refusal}")
        return _run(copy, runtime, scripts_folder)._replace(left_out=tuple(left_out))


def _put_tests_in(copy: Checkout, runtime: InstanceRuntime) -> list[str]:
    """Add the tests and return their paths. This comes before the patch, which so cannot make it fail."""
    commit, paths, _ = scripts.pro_set_up(runtime.row)
    try:
        if commit and copy.store.has(commit):
            copy.store.take_files(commit, paths)
            return paths
        if parts := sections(runtime.row.test_patch):
            copy.store.apply("".join(part.text for part in parts))
        elif commit:
            raise InfrastructureError(f"the source lacks the tests' commit {commit}, and the row has no test_patch")
    except (GitFailed, GitRefused) as refusal:
        raise InfrastructureError(f"the row's tests do not apply to {runtime.repository.source}: {refusal}") from None
    return [path for part in parts for path in (part.path, part.old_path)]


def _run(copy: Checkout, runtime: InstanceRuntime, scripts_folder: Path) -> TestRun:
    row, is_ours = runtime.row, runtime.variant == "verified"
    (folder := copy.temporary / "testing").mkdir()
    install_reporter(
        folder,
        runner_of(row).framework if is_ours else "pytest",
        by_itself=not is_ours or bool(runtime.repository.test_command),
    )
    pro = scripts.pro_scripts(scripts_folder, row) if runtime.variant == "pro" else None
    if pro:
        (folder / "run_script.sh").write_bytes(pro.run.encode())
        chosen = shlex.quote(",".join(row.selected_test_files_to_run))
        script = (
            f'{scripts.pro_set_up(row)[2]}\nbash "{_FOLDER}/run_script.sh" {chosen} >"{_FOLDER}/out" 2>"{_FOLDER}/err"'
        )
    elif is_ours:
        script = f'exec >"{_FOLDER}/out" 2>&1\n{command_of(row, runtime.repository.test_command)}'
    else:
        script = scripts.live_script(row, f'"{_FOLDER}/out"')
    (folder / "script").write_bytes(script.encode())
    built = copy.build()  # as upstream, the tests run even if it fails
    finished = copy.run(
        f'TRACEGRADE_REPORTER=1 PYTHONPATH="{_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}" bash "{_FOLDER}/script"'
    )
    output, errors, record = (scripts.read_output(folder / name) for name in ("out", "err", RECORD))
    shown = (built.output if built.status != 0 else "") + ((output[-2000:] + errors[-2000:]).strip() or finished.output)
    tail = "\n".join(shown.strip().splitlines()[-12:])[-1200:]
    if finished.status is None:
        return TestRun({}, problem=f"the tests were {finished.ending}", tail=tail)
    try:
        if pro:
            statuses = scripts.pro_statuses(runtime, pro.parser, output, errors)
        else:
            statuses = runner_of(row).parse(output) if is_ours else scripts.live_statuses(runtime, output)
    except scripts.ParserFailed as failure:
        return TestRun({}, problem=f"the row's parser failed: {failure}", tail=tail)
    if not is_ours:  # the row's own parser may know nothing of subtests
        statuses = with_failed_subtests(statuses, f"{output}\n{errors}")
    if is_ours and is_void(finished.status, statuses):
        return TestRun({}, problem=f"the tests ended with {finished.ending}, and their log names no failure", tail=tail)
    return TestRun(statuses, seen_to_pass(record, [*row.fail_to_pass, *row.pass_to_pass]), tail=tail)
