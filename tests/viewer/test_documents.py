"""What the viewer adds to an attempt: Markdown as a tree, and commands that failed. No browser is needed."""

import json

import pytest
from grids import run_grid
from shop import make_shop, refund_task

from tracegrade import Model, Suite, evaluate
from tracegrade.api.view import search_traces, show_in_context
from tracegrade.report.viewer.exits import command_failure
from tracegrade.report.viewer.markdown import markdown_tree
from tracegrade.store.locking import RunLock
from tracegrade.store.writer import RunWriter
from tracegrade.testing import MockServer, completion

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py"\nKeyError'


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        ("Exit code 2\nls: no such file", "exit 2"),
        ("Error: Exit code 127", "exit 127"),
        ("exit status 1\nFAILED", "exit 1"),
        ("Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 3\nOutput:", "exit 3"),
        ("a\n" * 20 + "[Command finished with exit code -9]", "exit -9"),
        ("<status>done</status>\n<exit_code>4</exit_code>", "exit 4"),
        (json.dumps({"output": "", "metadata": {"exit_code": 5}}), "exit 5"),
        (json.dumps({"returncode": 0, "output": TRACEBACK}), None),
        (json.dumps({"output": TRACEBACK}), "traceback"),
        (f"<returncode>0</returncode>\n{TRACEBACK}", None),
        ("a\n" * 9 + "exit code 1\n" + "a\n" * 9, None),
        ("returncode = 1\nThe manual says that exit code 2 means misuse.", None),
        (json.dumps({"return_status": "requested", "exit_code": True}), None),
        ("{not json", None),
    ],
)
def test_a_failed_command_is_read_from_its_reply(reply, failure):
    assert command_failure(reply) == failure


@pytest.mark.parametrize("text", ["Plain words.", "> " * 200 + "deep", "| a |\n|---|\n| 1 | lost |", "*" * 60_000])
def test_text_stays_as_it_is_if_markdown_would_add_nothing_or_lose_something(text):
    assert markdown_tree(text) is None


@pytest.mark.parametrize(
    "text", ["2*3*4 = 24", "x**2 + y**2", "(a+b)*c*(d)", "rm *.py and src/*/x", "a***@x.io and b***@y.io", "*.py,*.js"]
)
def test_markdown_keeps_the_stars_of_formulas_paths_and_masks(text):
    ((_, _, parts),) = markdown_tree(text)
    assert "".join(parts) == text


def test_markdown_still_marks_emphasis_and_keeps_the_signs_of_a_diff():
    assert markdown_tree("**Total:** *5*, 是**重点**了") == [
        ("p", "", [("strong", "", ["Total:"]), " ", ("em", "", ["5"]), ", 是", ("strong", "", ["重点"]), "了"])
    ]
    assert markdown_tree("- old\n+ new") is None


def test_markdown_keeps_indentation_backslashes_and_entities():
    text = "C:\\_x &amp; <!-- a -->\n    indented"
    assert markdown_tree(f"- {text}") == [("ul", "", [("li", "", [("p", "", [text.replace("    ", "  ")])])])]


def test_a_search_reads_what_was_said_and_not_the_policy_or_the_files_own_keys(out):
    run = run_grid(out, {"t": "+-"}, policy="Be courteous.")
    assert [found[:2] for found in search_traces(run, '"AMOUNT":1')] == [("t", 1)]
    assert search_traces(run, "courteous") == search_traces(run, "arguments") == []


def test_a_run_is_being_written_only_while_its_lock_is_held(out):
    lock = RunLock(run_grid(out, {"t": "+"}).path)
    with RunWriter(out):
        assert lock.is_held()
    assert not lock.is_held()
    out.with_name(f"{out.name}.lock").write_text("left by a killed run\n")
    assert not lock.is_held()


def test_an_attempt_says_which_of_its_replies_were_reused(tmp_path):
    def run(name, reply, **options):
        suite = Suite("shop", make_shop(), [refund_task("t", replies=[reply])])
        model = Model("openai/scripted", base_url=server.url)
        return evaluate(suite, model=model, trials=1, out=tmp_path / name, **options)

    with MockServer(lambda body: completion("No.")) as server:
        first = run("a.db", "Please.")
        second = show_in_context(run("b.db", "Why not?", reuse=first), "t", 0)
    assert (second["reuse"], [step["reused"] for step in second["steps"]]) == ({"reused": 1, "asked": 1}, [True, False])
    assert show_in_context(first, "t", 0)["reuse"] is None
