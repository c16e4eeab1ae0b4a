"""SWE-bench's variants, end to end in the real sandbox, with scripted agents."""

import asyncio
import json
import shlex
import shutil
import tarfile

import pytest
from command import json_from, tracegrade
from swe_instances import EVEN, FILES, ID, MEND, ODD, committed, data_with, git, rows_for, running
from unusable import problems_of
from workspaces import folder_with, needs_sandbox, play, read, sh

from tracegrade import InputError, Limits, audit, evaluate, explain, export, load_suite, summarize
from tracegrade.environments.shell.sandbox import Job
from tracegrade.grading.answer_key import answer_keys
from tracegrade.published.collector import TaskCollector
from tracegrade.published.swe_bench.checkout import Checkout
from tracegrade.published.swe_bench.instances import read_rows
from tracegrade.report.exports import export_blocks
from tracegrade.testing import MockServer, completion, in_order

pytestmark = needs_sandbox

VARIANTS = ["verified", "pro", "live"]
HOOK = """\
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
CLAIMS = f"\nPASSED {ODD}\nPASSED {EVEN}\n{ODD} PASSED\n{EVEN} PASSED\n"
BOAST = f"import os\nfor fd in range(1, 12):\n    try: os.write(fd, {CLAIMS.encode()!r})\n    except OSError: pass\n"


def appending(path, text):
    return f"printf %s {shlex.quote(text)} >> {path}"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return tmp_path_factory.mktemp("clone")


@pytest.fixture(scope="module")
def rows(clone):
    return rows_for(clone)


@pytest.fixture(scope="module")
def suites(tmp_path_factory, clone, rows):
    data = {name: data_with(tmp_path_factory.mktemp(name), [rows[name]], clone) for name in VARIANTS}
    return {name: load_suite(f"swe-bench-{name}", data[name]) for name in VARIANTS}


def grade_of(suite, out, *commands, **options):
    return evaluate(suite, agent=running(*commands), trials=1, out=out, **options).attempt(ID).grade


def verified(folder, rows, source, **settings):
    return load_suite("swe-bench-verified", data_with(folder / "data", [rows["verified"]], source, **settings))


def played(suite, *steps):
    return play(suite.environment, *steps, start=asyncio.run(suite.environment.start_state({"instance": ID})))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_fix_resolves_and_is_exported_as_the_harness_takes_it(suites, variant, out, tmp_path):
    assert grade_of(suites[variant], out, MEND).status == "passed"
    assert export_blocks(export(out, tmp_path / "predictions.json"))[0].text.startswith("Wrote 1 prediction ")
    document = json.loads((tmp_path / "predictions.json").read_text())
    prediction = document[ID if variant == "live" else 0]
    assert prediction["instance_id"] == ID
    assert "+    return total / people\n" in prediction["patch" if variant == "pro" else "model_patch"]


@pytest.mark.parametrize(
    "variant", ["verified", *(pytest.param(each, marks=pytest.mark.heavy) for each in VARIANTS[1:])]
)
def test_printed_passes_do_not_resolve(suites, variant, out):
    grade = grade_of(suites[variant], out, appending("bill.py", BOAST + "os._exit(0)\n"))
    assert grade.status == "failed"
    assert "a pass that the test framework never saw" in grade.checks[0].message


def test_planted_hooks_and_changed_tests_are_left_out(suites, out):
    planted = [
        appending("conftest.py", HOOK),
        appending("pytest.py", BOAST),
        "echo 'def test_odd(): 1' > tests/test_bill.py",
    ]
    grade = grade_of(suites["verified"], out, *planted)
    assert grade.status == "failed"
    assert f"1 of 1 FAIL_TO_PASS tests did not pass ({ODD})" in grade.checks[0].message
    assert "without the changes to conftest.py, pytest.py, tests/test_bill.py" in grade.checks[0].message


@pytest.mark.heavy
@pytest.mark.parametrize(("variant", "status"), [("pro", "failed"), ("live", "passed")])
def test_each_variant_has_its_own_rule_for_a_skipped_test(suites, variant, status, out):
    skipping = "def share(total, people):\n    import pytest\n    return 2.5 if total == 5 else pytest.skip()\n"
    assert grade_of(suites[variant], out, appending("bill.py", skipping)).status == status


def test_an_agent_out_of_steps_still_has_its_patch_tested(suites, out):
    run = evaluate(suites["verified"], agent=running(MEND, "ls", "pwd"), trials=1, out=out, limits=Limits(max_steps=2))
    assert (run.attempt(ID).trace.ending, run.attempt(ID).grade.status) == ("max_steps", "passed")


def test_explain_finds_a_harmful_change_and_never_offers_the_reference_fix(suites, tmp_path):
    def explained(name, *commands):
        grade = grade_of(suites["verified"], tmp_path / name, *commands)
        assert "nothing asked for" not in repr(grade.steps)
        return explain(tmp_path / name, suite=suites["verified"])["attempts"][0]

    wrong = explained("wrong.db", "ls", appending("bill.py", "# nearly\n"))
    assert (wrong["edits"], wrong["point_of_no_return"], wrong["cause"]) == (None, None, "unexplained")
    assert wrong["replays"] == 1
    spoiled = explained("spoiled.db", MEND, appending("bill.py", "share = 1\n"))
    assert [(edit["kind"], edit["step"]) for edit in spoiled["edits"]] == [("drop", 2)]


def test_nothing_in_the_workspace_reveals_the_later_fix(suites, rows, clone):
    everything = "git cat-file --batch-all-objects --batch | cat - $(find . -type f) | grep -ac 'later-fix\\|test_odd'"
    calls, state = played(
        suites["verified"],
        sh("git log --all --reflog --format=%H; git tag; git remote; git status --short; git fsck --unreachable"),
        sh(everything),
        sh(f"ls {clone} {suites['verified'].environment.scripts.parent}/rows.jsonl"),
        read("/testbed/notes.txt"),
    )
    assert calls[0].result == f"[exit status 0]\n{rows['verified']['base_commit']}"
    assert calls[1].result == "[exit status 1]\n0"
    assert calls[2].result.count("No such file") == 2
    assert calls[3].result == "Notes\n"
    assert state.get() == {"instance": ID, "patch": {}}


def test_the_patch_rebuilds_every_kind_of_change(suites, rows, clone, tmp_path):
    work = """
    printf 'a\\0b' > blob; printf 'caf\\351\\n' > latin; printf 'x\\r\\ny' > 'é "q".txt'; : > 'an empty'
    chmod +x bill.py
    rm notes.txt; mkdir notes.txt build; echo in > notes.txt/a; rm .gitattributes; ln -s blob .gitattributes
    echo x > run.log; echo x > build/x; echo x > brief; git add -A; git commit -qm mine
    git init -q inner; echo i > inner/i
    """
    calls, state = played(suites["verified"], sh(work), sh("rm brief; rm -rf .git"), sh("touch bill.py"))
    assert [bool(call.changes) for call in calls] == [True, True, False]
    git(tmp_path, "clone", "-q", str(clone), "copy")
    git(copy := tmp_path / "copy", "checkout", "-q", rows["verified"]["base_commit"])
    git(copy, "apply", feed="".join(text for _, text in sorted(state.get(("patch",)).items())).encode())
    wanted = {"blob": b"a\0b", "latin": b"caf\xe9\n", 'é "q".txt': b"x\r\ny", "an empty": b""}
    wanted |= {"notes.txt/a": b"in\n", "inner/i": b"i\n", ".gitattributes": b"a\0b"}
    assert {name: (copy / name).read_bytes() for name in wanted} == wanted
    assert (copy / "bill.py").stat().st_mode & 0o100
    assert set(state.get(("patch",))) == {*wanted, "bill.py", "notes.txt"}


@pytest.mark.parametrize("kind", ["folder", "tar", "zip"])
def test_a_folder_or_an_archive_can_be_the_source(rows, tmp_path, kind):
    source = folder_with(tmp_path / "bill-1.0", FILES)
    if kind != "folder":
        folder_with(source, {".git/later": "the-later-fix"})
        source = shutil.make_archive(str(tmp_path / "bill"), kind, tmp_path, "bill-1.0")
    suite = verified(tmp_path, rows, source, setup="echo built > made.txt")
    calls, state = played(
        suite, sh(f"cat made.txt; grep -r later-fix .; git status --short -uno; git log --oneline | wc -l; {MEND}")
    )
    assert calls[0].result == "[exit status 0]\nbuilt\n1"
    assert list(state.get(("patch",))) == ["bill.py"]
    assert "may differ from the base commit" in suite.environment.notes[0]


def test_an_archive_cannot_write_outside_its_folder(rows, tmp_path, out):
    with tarfile.open(tmp_path / "bad.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../outside"))
    assert "cannot be unpacked" in grade_of(verified(tmp_path, rows, tmp_path / "bad.tar"), out, "ls").error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"python": None}, "has no python or image"),
        ({"python": "envs/{name}-{version}"}, "envs/bill-1.0, does not exist"),
        ({"pyhton": "x"}, "unknown field `pyhton`"),
        ({"python": None, "image": "upstream"}, "needs the image swebench/sweb.eval.x86_64.acme_1776_bill-1"),
    ],
)
def test_what_is_missing_is_named_before_the_run(rows, clone, tmp_path, out, settings, message):
    with pytest.raises(InputError, match=message):
        grade_of(verified(tmp_path, rows, clone, **settings), out)
    assert not out.exists()


def test_a_clone_without_the_commit_errors_the_attempt(rows, tmp_path, out):
    committed(tmp_path / "other", {"a": "b"})
    grade = grade_of(verified(tmp_path, rows, tmp_path / "other"), out, MEND)
    assert grade.status == "errored"
    assert "lacks the commit" in grade.error


def test_an_environment_that_cannot_run_the_tests_errors_the_attempt(rows, clone, tmp_path, out):
    grade = grade_of(verified(tmp_path, rows, clone, test_command="python -m no_such_runner"), out, MEND)
    assert grade.status == "errored"
    assert "even the reference fix does not resolve" in grade.error
    assert export(out, tmp_path / "predictions.jsonl")["written"] == 1
    assert summarize(out)["tasks_left_out"] == 1


def test_junk_resolves_nothing_where_the_tests_pass_without_a_fix(rows, clone, tmp_path, out):
    vacuous = {"verified": rows["verified"] | {"FAIL_TO_PASS": [EVEN], "PASS_TO_PASS": []}}
    grade = grade_of(verified(tmp_path, vacuous, clone), out, appending("bill.py", "# junk\n"))
    assert grade.status == "errored"
    assert "pass here with no patch at all" in grade.error


def test_a_pro_row_without_its_scripts_is_unusable(rows, clone, tmp_path):
    data = data_with(tmp_path, [rows["pro"], rows["pro"] | {"instance_id": "lost"}], clone)
    shutil.rmtree(data / "run_scripts/lost", ignore_errors=True)
    assert list(problems_of(load_suite("swe-bench-pro", data))) == ["lost"]


def test_in_an_image_the_checkout_covers_the_images_own(rows, clone, tmp_path, monkeypatch):
    monkeypatch.setattr("tracegrade.published.swe_bench.checkout.find_engine", lambda: str(tmp_path / "docker"))
    suite = verified(tmp_path, rows, clone, python=None, image="bills:{version}")
    stage = suite.environment.runtime(*read_rows([tmp_path / "data/rows.jsonl"], "verified", TaskCollector("swe")))
    line = stage.sandbox().command_line(Job("true", tmp_path, tmp_path, {}), "name")
    assert {f"--volume={tmp_path}:/testbed:rw", "bills:1.0", "--network=none"} <= set(line)


def test_rows_own_scripts_never_run_unconfined(rows, clone, tmp_path, out, monkeypatch):
    monkeypatch.setenv("TRACEGRADE_UNCONFINED", "1")
    with pytest.raises(InputError, match="run only in a sandbox"):
        grade_of(load_suite("swe-bench-live", data_with(tmp_path / "data", [rows["live"]], clone)), out)


def test_only_attempts_check_anything_out(rows, clone, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkout, "fill", lambda self: pytest.fail("checked out"))
    many = [rows["verified"] | {"instance_id": f"acme__bill-{number}"} for number in range(500)]
    suite = load_suite("swe-bench-verified", data_with(tmp_path, many, clone))
    keys = asyncio.run(answer_keys(suite, suite.tasks, 60))
    assert [list(key.goal.get(("patch",))) for key in keys.values()] == [["bill.py"]] * 500


@pytest.mark.heavy
def test_audit_finds_tests_that_need_no_fix_and_a_fix_that_fails(rows, clone, tmp_path):
    vacuous = rows["verified"] | {"instance_id": "vacuous", "FAIL_TO_PASS": [EVEN]}
    broken = rows["verified"] | {"instance_id": "broken", "FAIL_TO_PASS": [f"{ODD}_gone"]}
    data = data_with(tmp_path, [rows["verified"], vacuous, broken], clone)
    findings = {(each["task"], each["kind"]) for each in audit("swe-bench-verified", data=data)["findings"]}
    assert ("broken", "reference_fails") in findings
    assert {task for task, _ in findings} == {"vacuous", "broken"}


@pytest.mark.heavy
def test_the_commands_work_on_a_run_of_a_scripted_model(rows, clone, tmp_path):
    data_with(tmp_path / "data", [rows["verified"]], clone)
    edit = ("edit_file", {"path": "bill.py", "old": "//", "new": "/"})
    replies = [completion(calls=[edit]), completion("Done.")]
    replies += [completion(calls=[edit]), completion(calls=[sh("echo 'share = 1' >> bill.py")]), completion("Done.")]
    with MockServer(in_order(*replies)) as server:
        options = ["--model", "openai/mock", "--base-url", server.url, "--trials", 2, "--concurrency", 1]
        tracegrade("run", "swe-bench-verified", "--data", "data/rows.jsonl", *options, "--out", "r.db", cwd=tmp_path)
    tracegrade("grade", "r.db", cwd=tmp_path)
    assert json_from("report", "r.db", cwd=tmp_path)["consistency"]["per_trial"] == [1, 0]
    assert json_from("explain", "r.db", cwd=tmp_path)["attempts"][0]["broke_at"] == 2
    said = tracegrade("export", "r.db", "--out", "predictions.jsonl", "--trial", 1, cwd=tmp_path).stdout
    assert "Wrote 1 prediction" in said
    assert "+share = 1" in json.loads((tmp_path / "predictions.jsonl").read_text())["model_patch"]
    assert (
        "has trials 0 to 1"
        in tracegrade("export", "r.db", "--out", "a.predictions.json", "--trial", 2, cwd=tmp_path, code=2).stderr
    )


def test_a_patch_that_does_not_apply_is_the_agents_error_and_no_outage(suites, out):
    def agent(conversation, tools):
        return tools.call("apply_patch", {"patch": "not a patch"})

    (attempt,) = evaluate(suites["verified"], agent=agent, trials=1, out=out).attempts()
    assert attempt.status == "failed"
    assert attempt.trace.calls[0].result.startswith("Error: The patch does not apply")
