"""The manual's commands and files, used as they stand, with a scripted model behind every name."""

import csv
import gzip
import json
import re
import runpy
import shlex
import shutil

import pytest
import typer.main
from chats import chat, lines
from command import shell, tracegrade
from judging import by_keyword
from kinds._serving import serving
from manual import PAGES, ROOT, blocks
from parity import EXAMPLES
from scripted_model import complete
from workspaces import needs_sandbox

from tracegrade import MCPEnvironment, Model, ScriptedModel, evaluate, export, load_suite, summarize
from tracegrade.cli.app import app
from tracegrade.testing import MockServer

# These lines are only parsed. Each feature is run by tests of its own.
NOT_RUN = {
    "a server of the reader's": r"://|anthropic/",
    "runs until it is stopped": r"tracegrade (view|serve) ",
    "other people's data": r"(run|--suite) (tau2|bfcl|gaia2|pinchbench|terminal-bench)|swe-bench|predictions",
    "another tool's files": r"results\.json|trajectory\.json|jobs/|\.atof\.",
}
RUN_ELSEWHERE = {"tickets.md", "release-loop.md", "harbor.md", "tutorial.md", "README.md", "app.md"}
SUITE = blocks("docs/guides/suites.md", "python")[0]


def commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [line for line in text.splitlines() if re.search(r"(^| )tracegrade [a-z]", line.partition(" #")[0])]


def runnable(page):
    return [line for line in commands(page) if not re.search("|".join(NOT_RUN.values()), line.partition(" #")[0])]


def page_id(page):
    return str(page.relative_to(ROOT))


def play(body):
    return complete(body) if body.get("tools") else by_keyword(body)


@pytest.fixture(scope="module")
def server():
    with MockServer(play) as running:
        yield running


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=page_id)
def test_every_command_and_option_exists(page):
    group = typer.main.get_command(app)
    for line in commands(page):
        words = shlex.split(line, comments=True)
        name, *rest = words[words.index("tracegrade") + 1 :]
        group.commands[name].make_context(name, rest)


def prepare(folder, page, server):
    """What the page takes the reader to have: the guides' suite and agent, and the files that it names."""
    suite, named = SUITE, " ".join(commands(page))
    if page.name == "judges.md":
        suite = suite.replace("    expect=", '    rubric=["It says refunded."],\n    expect=')
    if page.name == "importing.md":
        suite = suite.replace("import ", "import at_most, ", 1).replace(
            "[refund]", '[refund], rules=[at_most("issue_refund", 1)]'
        )
    if page.name in ("gate.md", "viewer.md"):
        suite = suite.replace('"full-refund",', '"refund-all", tags=["must-refuse"],')
    files = {
        "suite.py": suite,
        "env.py": suite.partition("refund = Task(")[0],
        "agent.py": blocks("docs/guides/running.md", "python")[0],
        "gate.toml": blocks("docs/reference/gate.md", "toml")[0],
        "tickets.csv": "Key,Description\nT-1,Please refund order A1.\n",
        "results.csv": "task,trial,result\nfull-refund,0,pass\n",
        "agent.mjs": (ROOT / "examples/command_agent/agent.mjs").read_text(),
        **({"tasks.yaml": blocks(page, "yaml")[0]} if page.name == "task-files.md" else {}),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    refund = ("issue_refund", {"order_id": "A1", "amount": 25}, "ok")
    log = lines(chat(refund, prompt="Refund order A1 in full.", task="full-refund")).encode()
    (folder / "logs").mkdir()
    for name in ("logs.jsonl", "chats.jsonl", "logs/monday.jsonl"):
        (folder / name).write_bytes(log)
    (folder / "chats.jsonl.gz").write_bytes(gzip.compress(log))
    if runs := set(re.findall(r"\b\w+\.db\b", named)):
        first = evaluate(folder / "suite.py", model=Model("openai/gpt-4.1", base_url=server.url), out=folder / "first")
        export(first, folder / "spans.json", format="otlp")
        for name in runs:
            shutil.copy(first.path, folder / name)


def fill_in_labels(path):
    rows = [row | {"label": "pass"} for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(True))]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if runnable(page) and page.name not in RUN_ELSEWHERE],
    ids=page_id,
)
def test_the_pages_commands_run(page, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    prepare(tmp_path, page, server)
    for line in runnable(page):
        if "node " in line and not shutil.which("node"):
            continue
        if (written := re.search(r"--out (\S+)", line)) and "--resume" not in line:  # such lines are alternatives
            (tmp_path / written[1]).unlink(missing_ok=True)
        if "--labels" in line:
            fill_in_labels(tmp_path / "labels.csv")
        line = line.partition(" #")[0]
        if line.startswith("tracegrade ") and not re.search(r"[|><$*&;]", re.sub("'.*?'", "", line)):
            codes = (0, 1) if "--labels" in line else 0  # three labels calibrate no judge
            tracegrade(*shlex.split(line)[1:], cwd=tmp_path, code=codes)
        else:
            shell(line, tmp_path)


@needs_sandbox
def test_the_harbor_pages_commands_run(server, tmp_path):
    shutil.copytree(ROOT / "examples/harbor", tmp_path / "examples/harbor")
    printed = shell(
        "\n".join(runnable(ROOT / "docs/reference/published/harbor.md")), tmp_path, OPENAI_BASE_URL=server.url
    )
    assert "no faults found" in printed
    assert "Scores" in printed


@pytest.mark.parametrize("page", ["README.md", "docs/guides/app.md"])
def test_the_example_of_an_app_passes(page, tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLES / "app", tmp_path / "app")
    monkeypatch.chdir(folder)
    tracegrade("init", "--app", ".", cwd=folder)
    for code in blocks(page, "python"):
        name = "entry" if "def turn" in code else "evals" if "App(" in code else "services"
        (folder / f"{name}.py").write_text(code)
        if name == "services":
            runpy.run_path("services.py")
    [task] = load_suite("evals.py").tasks
    with ScriptedModel({task.prompt: [*task.reference, "Renewed."]}) as scripted:
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for line in runnable(page):
            if " init " not in line:
                tracegrade(*shlex.split(line, comments=True)[1:], cwd=folder)
    [run, *_] = sorted(folder.glob("*.db"))
    assert statuses(run) == {"renew": ["passed"] * 3}


def test_the_task_files_load(tmp_path):
    environment = SUITE.partition("refund = Task(")[0]
    for kind, tasks in (("csv", 2), ("jsonl", 1)):
        (tmp_path / f"tasks.{kind}").write_text(blocks("docs/reference/task-files.md", kind)[0])
        line = blocks("docs/reference/task-files.md", "python")[0].replace("tasks.csv", f"tasks.{kind}")
        (tmp_path / f"{kind}_suite.py").write_text(
            f"{environment}from tracegrade import load_tasks\nPOLICY = 'x'\n{line}"
        )
        assert len(load_suite(tmp_path / f"{kind}_suite.py").tasks) == tasks


@pytest.mark.parametrize(("page", "example"), [("sql", "sqlite"), pytest.param("shell", "shell", marks=needs_sandbox)])
def test_an_environments_page_gives_a_sound_suite(tmp_path, page, example):
    folder = shutil.copytree(ROOT / "examples" / example, tmp_path / example)
    (folder / "suite.py").write_text(blocks(f"docs/reference/{page}.md", "python")[0])
    audited = json.loads(shell("tracegrade audit suite.py --json", folder))
    assert (audited["findings"], audited["idle_floor"]["numerator"]) == ([], 0)


def test_the_gate_pages_tests_pass_under_pytest(server, tmp_path):
    prepare(tmp_path, ROOT / "docs/guides/running.md", server)
    (tmp_path / "test_agent.py").write_text(blocks("docs/reference/gate.md", "python")[0])
    assert " passed" in shell("pytest -q -p no:cacheprovider test_agent.py", tmp_path)


def run_service_example(number, example, server, folder, url=""):
    """The page's environment, in the example's folder, with one task to pass and one to fail."""
    folder = shutil.copytree(EXAMPLES / example, folder / example)
    code = blocks("docs/reference/services.md", "python")[number].replace("http://127.0.0.1:8002", url)
    (folder / "suite.py").write_text(
        f"{code}from tracegrade import Suite, Task\n"
        "suite = Suite('refunds', shop, [\n"
        "    Task('right', 'Refund order A1 in full.', expect={'/orders/A1/refunded': 25}),\n"
        "    Task('wrong', 'Refund order A2 in full.', expect={'/orders/A2/refunded': 42.5}),\n"
        "])\n"
    )
    suite = load_suite(folder / "suite.py")
    try:
        run = evaluate(suite, model=Model("openai/scripted", base_url=server.url), trials=2, out=folder / "run.db")
    finally:
        if isinstance(suite.environment, MCPEnvironment):
            suite.environment.close()
    assert sorted(summarize(run)["config"]["tools"]) == ["cancel_order", "get_order", "issue_refund"]
    assert statuses(run) == {"right": ["passed", "passed"], "wrong": ["failed", "failed"]}


def statuses(run):
    return {row["task"]: row["statuses"] for row in summarize(run)["by_task"]}


def test_the_services_pages_mcp_server_runs(server, tmp_path):
    run_service_example(0, "mcp_server", server, tmp_path)


def test_the_services_pages_http_api_runs(server, tmp_path):
    with serving("http_api") as url:
        run_service_example(1, "http_api", server, tmp_path, url)


def test_the_frameworks_pages_agent_runs(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    (tmp_path / "agent.py").write_text(blocks("docs/reference/frameworks.md", "python")[0])
    production = (EXAMPLES / "openai_agents_agent/agent.py").read_text().partition("agent = from_openai_agents")[0]
    (tmp_path / "my_app.py").write_text(production)
    (tmp_path / "suite.py").write_text(SUITE)
    run = evaluate(tmp_path / "suite.py", agent=f"{tmp_path}/agent.py:agent", out=tmp_path / "run.db")
    assert statuses(run) == {"full-refund": ["passed"] * 3}
    assert summarize(run)["spend"]["agent"]["tokens"] == 9 * 110
