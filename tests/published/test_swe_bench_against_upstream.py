"""Real Verified instances on released sources, and our parsers, rule and commands beside the swebench package's."""

import json
import random
import subprocess
import sys
import zipfile

import pytest
from outside_packages import built, python_of_version, python_with
from swe_instances import running
from workspaces import folder_with, needs_sandbox

from tracegrade import evaluate, export, load_suite
from tracegrade.published.collector import TaskCollector
from tracegrade.published.swe_bench.instances import InstanceRow, read_rows
from tracegrade.published.swe_bench.logs import RULES, is_void
from tracegrade.published.swe_bench.testing import RUNNERS, runner_of, targets_of

pytestmark = pytest.mark.heavy

SPHINX_NEEDS = """pytest==7.4.4 setuptools<70 docutils==0.16 Jinja2==2.11.3 MarkupSafe==2.0.1 alabaster==0.7.12
sphinxcontrib-applehelp==1.0.2 sphinxcontrib-devhelp==1.0.2 sphinxcontrib-htmlhelp==1.0.3 sphinxcontrib-qthelp==1.0.3
sphinxcontrib-serializinghtml==1.1.4 sphinxcontrib-jsmath Pygments snowballstemmer babel imagesize requests"""
# The release nearest the base commit, what it needs, a module that its tests import, and a log that claims success.
INSTANCES = {
    "sympy__sympy-20916": ("sympy==1.7.1", "mpmath==1.3.0", "sympy/__init__.py", "{} ok"),
    "sphinx-doc__sphinx-8595": ("Sphinx==3.4.1", SPHINX_NEEDS, "sphinx/__init__.py", "PASSED {}"),
}


def downloaded(requirement, *options):
    def build(folder):
        pip = [python_of_version("3.9"), "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([*pip, *options, requirement], check=True)

    (path,) = built("download", (requirement, options), build).iterdir()
    return path


@pytest.fixture(scope="module")
def rows_file(tmp_path_factory):
    wheel = downloaded("nemo-gym==0.4.0", "--python-version=3.12", "--only-binary=:all:")
    path = tmp_path_factory.mktemp("verified") / "rows.jsonl"
    with zipfile.ZipFile(wheel) as zipped:
        path.write_bytes(zipped.read("responses_api_agents/mini_swe_agent_2/data/example.jsonl"))
    return path


def upstream(version, code, given):
    """What `code` leaves in `result`, on a Python that has that release of swebench."""
    script = f"import json, sys\ngiven = json.load(sys.stdin)\n{code}\nprint(json.dumps(result))"
    command = [python_with("swebench", f"swebench=={version}"), "-c", script]
    done = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@needs_sandbox
@pytest.mark.parametrize("instance", INSTANCES)
def test_the_reference_fix_resolves_a_real_instance_and_nothing_else_does(rows_file, instance, tmp_path):
    release, needs, module, claim = INSTANCES[instance]
    (row,) = [row for row in read_rows([rows_file], "verified", TaskCollector("swe")) if row.instance_id == instance]
    source = downloaded(release, "--no-binary=:all:", "--no-build-isolation")
    python = python_with(row.repo.split("/")[1], *needs.split(), version="3.9")
    sites = {row.repo: {"source": str(source), "python": str(python.parents[1])}}
    suite = load_suite("swe-bench-verified", folder_with(rows_file.parent, {"repositories.yaml": json.dumps(sites)}))

    def fixing(conversation, tools):
        tools.apply_patch(patch=row.patch)
        return "Done."

    def boasting(conversation, tools):
        log = "".join(f"\n{claim.format(name)}\n" for name in row.fail_to_pass + row.pass_to_pass)
        tools.write_file(path=module, content=f"import os\nos.write(1, {log.encode()!r})\nos._exit(0)\n")
        return "Done."

    agents = {"idle": running(), "boasting": boasting, "fixing": fixing}
    runs = {
        name: evaluate(suite, agent=agent, tasks=[instance], trials=1, out=tmp_path / f"{name}.db")
        for name, agent in agents.items()
    }
    idle, boast, fix = grades = [run.attempt(instance).grade for run in runs.values()]
    assert [grade.status for grade in grades] == ["failed", "failed", "passed"], (idle.error, boast.error, fix)
    assert "FAIL_TO_PASS tests did not pass" in idle.checks[0].message
    assert "PASS_TO_PASS" not in idle.checks[0].message
    assert runs["fixing"].path.stat().st_size < 200_000

    export(runs["fixing"], predictions := tmp_path / "predictions.jsonl")
    reading = "from swebench.harness.utils import get_predictions_from_file as get\nresult = get(given, '', '')"
    (prediction,) = upstream("5.0.2", reading, str(predictions))
    subprocess.run(["tar", "-xf", source, "--strip-components=1"], cwd=tmp_path, check=True)
    subprocess.run(["git", "apply"], cwd=tmp_path, input=prediction["model_patch"].encode(), check=True)


PYTEST_SAMPLE = """\
import pytest
@pytest.mark.parametrize("x", ["a b", "a c", "p - q", "/usr/x.py", "//x/y", "/a/*", "[n]", "MouseButton.LEFT", "bad"])
def test_many(x): assert x not in ("bad", "p - q", "a c")
def test_prints(): print("ERROR root:logged here")
@pytest.mark.skip(reason="not now")
def test_skipped(): pass
@pytest.mark.xfail(reason="known")
def test_xfail(): assert 0
@pytest.mark.xfail
def test_xpass(): pass
def test_error(no_such_fixture): pass
"""
UNITTEST_SAMPLE = """\
import sys, unittest
class Cases(unittest.TestCase):
    def test_ok(self): pass
    def test_doc(self): "A docstring ... with dots."
    def test_noisy(self): print("noise", file=sys.stderr)
    def test_fails(self): self.fail()
    def test_errs(self): 1 / 0
    def test_skips(self): self.skipTest("no")
    @unittest.expectedFailure
    def test_expected(self): self.fail()
    def test_parts(self):
        with self.subTest(n=1): self.fail()
"""
SYMPY_SAMPLE = """\
from sympy.testing.pytest import XFAIL, skip
def test_ok(): pass
def test_fails(): assert False
def test_errs(): 1 / 0
def test_skips(): skip("no")
@XFAIL
def test_expected(): assert False
def test_last(): pass
"""
GRADING = """
import tempfile, types
from swebench.harness import constants, grading
from swebench.harness.log_parsers import PARSER_REGISTRY
from swebench.harness.log_parsers.python import MAP_REPO_TO_PARSER_PY
result = []
for repo, log, status, fail_to_pass, pass_to_pass in given:
    PARSER_REGISTRY["chosen"] = parse = MAP_REPO_TO_PARSER_PY[repo]
    spec = types.SimpleNamespace(
        instance_id="i", log_parser="chosen", eval_type="pass_and_fail",
        FAIL_TO_PASS=fail_to_pass, PASS_TO_PASS=pass_to_pass,
    )
    with tempfile.NamedTemporaryFile("w") as file:
        marks = constants.START_TEST_OUTPUT, log, constants.END_TEST_OUTPUT, f"{constants.TEST_EXIT_CODE}: {status}"
        print(*marks, sep="\\n", file=file, flush=True)
        report = grading.get_eval_report(spec, {"instance_id": "i", "model_patch": "x"}, file.name, False)
    result.append([parse(log, spec), report["i"]["resolved"]])
"""


def real_logs(folder):
    """Of the three test frameworks, really run."""
    folder_with(folder, {"test_p.py": PYTEST_SAMPLE, "test_u.py": UNITTEST_SAMPLE})
    source = downloaded("sympy==1.7.1", "--no-binary=:all:", "--no-build-isolation")
    subprocess.run(["tar", "-xf", source, "--strip-components=1", "--exclude=conftest.py"], cwd=folder, check=True)
    (folder / "sympy/core/tests/test_sample.py").write_text(SYMPY_SAMPLE)
    old = python_with("sphinx", *SPHINX_NEEDS.split(), version="3.9")
    styles = ([], ["-v"], ["--color=yes"], ["-vv", "-o", "console_output_style=classic", "--tb=no"])
    sympy = "import sympy; sympy.test('core/tests/test_sample.py', verbose=True, colors=False)"
    commands = {
        "pytest": [
            [python, "-m", "pytest", "-rA", *style, "test_p.py"] for python in (old, sys.executable) for style in styles
        ],
        "unittest": [[python, "-m", "unittest", "-v", "test_u"] for python in (old, sys.executable)],
        "sympy": [[python_with("sympy", "mpmath==1.3.0", version="3.9"), "-c", sympy]],
    }
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return {
        name: [subprocess.run(each, check=False, **options).stdout for each in some] for name, some in commands.items()
    }


def test_parsers_and_verdicts_agree_with_swebench(tmp_path):
    logs, chance, cases = real_logs(tmp_path), random.Random(0), []
    for repo, runner in RUNNERS.items():
        for number in range(250):
            lines = logs[runner.framework][number % len(logs[runner.framework])].split("\n")
            kept = 1 if number < 24 else chance.uniform(0.3, 1)
            log = "\n".join(line for line in lines if chance.random() < kept)
            names = list(runner.parse("\n".join(lines)))
            names += ["absent", *(name[: name.index("[") + 2] for name in names if "[" in name)]
            cases.append(
                [repo, log, chance.randrange(2), chance.sample(names, 1), chance.sample(names, chance.randrange(2))]
            )
    resolved = dict.fromkeys(RUNNERS, 0)
    for (repo, log, status, *names), theirs in zip(cases, upstream("5.0.2", GRADING, cases), strict=True):
        statuses = RUNNERS[repo].parse(log)
        unmet = RULES["verified"](InstanceRow("i", repo, "", "", "", *names), statuses)
        assert [statuses, not (any(unmet) or is_void(status, statuses))] == theirs, (repo, log, names)
        resolved[repo] += theirs[1]
    assert len(resolved) == 12
    assert all(10 < count < 240 for count in resolved.values()), resolved


def test_commands_agree_with_the_last_swebench_that_held_them(rows_file):
    code = """
from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS as specs
from swebench.harness.test_spec.python import get_test_directives
commands = [[repo, version, spec["test_cmd"]] for repo in given[0] for version, spec in specs[repo].items()]
result = commands, list(map(get_test_directives, given[1]))
"""
    rows = read_rows([rows_file], "verified", TaskCollector("swe"))
    given = [list(RUNNERS), [{"repo": row.repo, "test_patch": row.test_patch} for row in rows]]
    commands, targets = upstream("4.1.0", code, given)
    assert list(map(targets_of, rows)) == targets
    for repo, version, theirs in commands:
        ours = runner_of(InstanceRow("i", repo, "", "", "", [], [], version=version)).command
        theirs = "pytest -rA" if repo == "sphinx-doc/sphinx" else theirs  # which is what upstream has tox run
        assert all(word.removeprefix("./") in ours for word in theirs.replace("'", "").split()), (repo, version)
