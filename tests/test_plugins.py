"""Plug-ins: examples/plugin as an installed package, and broken ones beside it."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import json_from, tracegrade

from tracegrade import InfrastructureError, InputError, Model, Price, open_run
from tracegrade.extend import Completion, Format, Imported, Provider, Source, Step, Trace, Usage, provider
from tracegrade.formats.reading import _guarded
from tracegrade.trace import Message

EXAMPLE = Path(__file__).parent.parent / "examples" / "plugin"
UV = os.environ.get("UV") or shutil.which("uv")
KINDS = ("provider", "environment", "agent", "format", "suite")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example, built and installed, beside a package whose every entry point fails to import."""
    if not UV:
        pytest.skip("needs uv, which `make test` provides")
    site = tmp_path_factory.mktemp("site")
    install = [UV, "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", site, EXAMPLE]
    subprocess.run(install, check=True)
    (site / "cracked.py").write_text("import os\nopen(os.environ['IMPORTED'], 'w').close()\nimport no_such_sdk\n")
    (info := site / "cracked-2.dist-info").mkdir()
    (info / "METADATA").write_text("Name: cracked\nVersion: 2\n")
    names = [*(f"{kind}.cracked" for kind in KINDS), "provider.openai", "suite.demo"]
    (info / "entry_points.txt").write_text("[tracegrade]\n" + "".join(f"{name} = cracked:it\n" for name in names))
    return site


@pytest.fixture
def here(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("IMPORTED", str(tmp_path / "imported"))
    return tmp_path


def run(here, *words, out="a.db", **options):
    summary = json_from("run", *words, "--trials", 1, "--out", out, cwd=here, **options)
    return summary["attempts"]["passed"], summary["scores"]["stored"]["value"]


def test_a_plug_ins_model_runs_its_suite_and_its_score_is_compared_and_gated(here):
    assert run(here, "parcels", "--model", "rules/thorough", "--price", "input=1,output=2") == (3, 1)
    assert run(here, "parcels", "--model", "rules/hasty", out="b.db") == (1, pytest.approx(1.75 / 3))
    assert open_run(here / "a.db").attempt("store-1", 0).trace.usage.cost > 0
    [score] = json_from("compare", "a.db", "b.db", cwd=here)["scores"]
    assert score["difference"]["value"] == pytest.approx(-1.25 / 3)
    tracegrade("gate", "b.db", "--min", "score.stored=0.9", cwd=here, code=1)
    assert "P2" in tracegrade("explain", "b.db", "store-2", cwd=here).stdout
    assert not (here / "imported").exists()


@pytest.mark.parametrize("who", [("--agent", "porter"), ("--model", "rules/thorough")])
@pytest.mark.parametrize("suite", ["parcels", EXAMPLE / "tasks.yaml"])
def test_names_are_found_again_by_a_fork(here, who, suite):
    assert run(here, suite, *who)[1] == 1
    task = "store-2" if suite == "parcels" else "two-parcels"
    tracegrade("fork", "a.db", task, "--at", 1, "--trials", 1, "--out", "fork.db", cwd=here)
    assert open_run(here / "fork.db").attempt(task, 0).trace.ending == "finished"


@pytest.mark.parametrize("who", [("--agent", "porter"), ("--model", "rules/thorough")])
@pytest.mark.sampled
def test_workers_find_plug_ins(here, who):
    assert run(here, "parcels", *who, "--workers", 2, process=True) == (3, 1)


@pytest.mark.parametrize("who", [("--agent", "porter"), ("--model", "rules/thorough")])
def test_someone_elses_run_names_no_plug_in_to_load(here, who, monkeypatch):
    run(here, "parcels", *who)
    for variable in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "TRACEGRADE_HOME"):
        monkeypatch.setenv(variable, str(here / "stranger"))
    fork = ("fork", "a.db", "store-2", "--at", 1)
    assert "--suite" in tracegrade(*fork, cwd=here, code=2).stderr
    server = ("--base-url", "http://127.0.0.1:9") * (who[0] == "--model")
    assert who[0] in tracegrade(*fork, "--suite", "parcels", *server, cwd=here, code=2).stderr


def test_a_plug_ins_format_is_imported(here, caplog):
    summary = json_from("import", EXAMPLE / "desk.jsonl", "--out", "a.db", cwd=here)
    assert (summary["attempts"]["passed"], summary["attempts"]["failed"], summary["steps"]) == (1, 1, 4)
    assert [step.index for step in open_run(here / "a.db").attempt("store-2", 0).trace.steps] == [1, 2]
    (here / "bad.jsonl").write_text('{"desk_job": "x"}')
    assert (
        "'desk-log' of the package tracegrade-lockers 1.0"
        in tracegrade("import", "bad.jsonl", "--out", "b.db", cwd=here, code=2).stderr
    )


def test_suites_lists_a_plug_in_and_warns_of_a_broken_one(here):
    done = tracegrade("suites", cwd=here, process=True)
    assert "parcels: Storing parcels" in done.stdout
    assert "the suite 'cracked' of the package cracked 2 is broken" in done.stderr


@pytest.mark.parametrize(
    "words",
    ["cracked --agent porter", "parcels --agent cracked", "parcels --model cracked/x", "cracked.yaml --agent porter"],
)
def test_a_broken_plug_in_is_named(here, words):
    (here / "cracked.yaml").write_text("environment: cracked\ntasks: [{id: t, prompt: Hi, says: x}]")
    problem = tracegrade("run", *words.split(), cwd=here, code=2).stderr
    assert "of the package cracked 2 is broken: ModuleNotFoundError" in " ".join(problem.split())


def test_built_in_names_win_and_look_for_nothing(here, monkeypatch):
    from tracegrade import ScriptedModel, evaluate
    from tracegrade._util import plugins

    monkeypatch.setattr(plugins, "_search", None)
    with ScriptedModel({}, default=["No."]) as scripted:
        assert evaluate("demo", model=scripted.model, trials=1, out=here / "a.db")


@pytest.mark.heavy
def test_the_example_passes_mypy_strict(tmp_path):
    from mypy import api

    report, errors, code = api.run(["--strict", "--follow-imports=silent", str(EXAMPLE / "tracegrade_lockers")])
    assert code == 0, report + errors


@pytest.mark.parametrize(
    ("second", "stated", "total"),
    [(Usage(3, 4, cost=2), Usage(), Usage(4, 6, cost=3)), (None, Usage(), Usage()), (None, Usage(9, 9), Usage(9, 9))],
)
def test_a_formats_step_usage_is_summed_unless_it_states_a_total(second, stated, total):
    trace = Trace("t", 0, [Step(0, 0, "a", usage=Usage(1, 2, cost=1)), Step(0, 0, "b", usage=second)], usage=stated)
    own = Format("anything", bool, lambda document, source: Imported("own", "suite", None, [trace]))
    assert _guarded("own", own).read({}, Source("file")).traces[0].usage == total


def ask(*replies, tools=(), **settings):
    remaining = iter(replies)

    class Flaky(Provider):
        async def complete(self, messages, tools):
            messages.pop()  # each try has its own copy
            if isinstance(reply := next(remaining), Exception):
                raise reply
            return await asyncio.sleep(60) if reply == "hang" else reply

    thread = Flaky(Model("flaky/x", **settings), "x").thread(tools)
    thread.add(Message("user", "Hi"))
    return asyncio.run(thread.next_step(lambda seconds: None))


def test_a_provider_is_retried_timed_and_priced(monkeypatch):
    monkeypatch.setattr(provider, "_FIRST_PAUSE", 0)
    reply = Completion(calls=[("look", {"id": 1})], usage=Usage(1000, 500), truncated=True)
    step = ask(ConnectionError(), "hang", reply, request_timeout=0.05, price=Price(1, 2))
    assert (step.usage.cost, step.calls[0].error) == (0.002, "invalid_arguments")


@pytest.mark.parametrize(
    ("given", "arguments", "raw"),
    [('{"id": 1}', {"id": 1}, None), ("", {}, None), ('{"id": ', {}, '{"id": '), ([1], {}, "[1]")],
)
def test_a_providers_unreadable_arguments_are_the_agents_mistake(given, arguments, raw):
    [made] = ask(Completion(calls=[("look", given)])).calls
    assert (made.arguments, made.raw_arguments) == (arguments, raw)


def test_a_call_that_a_providers_model_wrote_as_text_is_flagged():
    tools = [{"type": "function", "function": {"name": "look"}}]
    assert ask(Completion("look(id=1)"), tools=tools).flags == ["call_in_prose"]
    assert ask(Completion("I will look."), tools=tools).flags == []


def test_a_providers_requests_and_retries_are_logged_without_its_key(monkeypatch, caplog):
    monkeypatch.setattr(provider, "_FIRST_PAUSE", 0)
    monkeypatch.setenv("FLAKY", "key-0123456789abcdef")
    with caplog.at_level("DEBUG", "tracegrade"):
        ask(ConnectionError("key-0123456789abcdef"), Completion("Hi", usage=Usage(3, 4)), api_key_env="FLAKY")
    expected = ["request to flaky/x", "request failed", "retry 1", "request to flaky/x", "7 tokens: text"]
    assert all(words in message for words, message in zip(expected, caplog.messages, strict=True))
    assert "0123456789" not in caplog.text


@pytest.mark.parametrize(
    ("reply", "kind", "problem"),
    [
        (ValueError("refused key-0123456789abcdef"), InfrastructureError, r"ValueError: refused \["),
        ("text", InfrastructureError, "not a Completion"),
        (Completion(5), InfrastructureError, "Expected `str`"),
        (Completion(usage=Usage(-1, 5)), InfrastructureError, "negative usage"),
        (InputError("no such model"), InputError, "no such model"),
    ],
)
def test_a_providers_failure_is_not_the_agents(monkeypatch, reply, kind, problem):
    monkeypatch.setenv("FLAKY", "key-0123456789abcdef")
    with pytest.raises(kind, match=problem):
        ask(reply, api_key_env="FLAKY")
