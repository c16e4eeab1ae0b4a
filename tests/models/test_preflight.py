import threading

import pytest
from command import SUITE, tracegrade
from models.replies import NAMES, REPLY
from models.sdk_types import validate
from models.talk import error, tokens
from shop import make_shop, refund, refund_task

from tracegrade import InputError, Limits, Model, Price, Suite, Task, evaluate, open_run, summarize
from tracegrade.runner import preflight
from tracegrade.testing import MockServer, Response, completion, in_order

NO = completion("No.")
PONG = completion(calls=[("ping", {})])
PROSE = completion('<tool_call>{"name": "get_order", "arguments": {}}</tool_call>')


def run(server, out, name="openai/mock", tasks=(), **options):
    model = Model(name, base_url=server.url, price=Price(1, 2), max_retries=0)
    suite = Suite("shop", make_shop(), tasks or [refund_task()])
    return summarize(evaluate(suite, model=model, out=out, **{"trials": 13, **options}))


def is_probe(body):
    return '"ping"' in str(body["tools"]).replace("'", '"')


def probed(probe, otherwise=NO):
    return MockServer(lambda body: (probe(body) if callable(probe) else probe) if is_probe(body) else otherwise)


def refunding(body):
    return completion("Done.") if body["messages"][-1]["role"] == "tool" else completion(calls=[refund()])


def noted(summary, words):
    return any(words in note for note in summary["notes"])


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(preflight, "HEAD_START", 600)


def test_a_run_that_works_makes_no_extra_request(out):
    with MockServer(refunding) as server:
        summary = run(server, out)
    assert (len(server.requests), summary["attempts"]["passed"]) == (26, 13)
    assert not noted(summary, "preflight") and not noted(summary, "never called")


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (error(401, "Who?"), "OPENAI_API_KEY"),
        (error(404, "No such path"), "base URL"),
        (error(400, "Unknown model: mock"), "model name"),
        (error(500, "tools param requires --jinja flag"), "Start llama-server with --jinja"),
    ],
)
def test_wrong_settings_cost_one_request_and_leave_no_file(out, failure, words):
    with MockServer(in_order(failure)) as server, pytest.raises(InputError, match=words):
        run(server, out)
    assert (len(server.requests), list(out.parent.iterdir())) == (1, [])


@pytest.mark.parametrize("setting", [None, False])
def test_a_slow_first_reply_holds_nobody_up(out, monkeypatch, setting):
    if setting is None:
        monkeypatch.setattr(preflight, "HEAD_START", 0.01)
    together = threading.Barrier(4, timeout=30)
    with MockServer(lambda body: (together.wait(), NO)[1]) as server:
        assert run(server, out, trials=4, preflight=setting)["attempts"]["failed"] == 4


def test_replies_that_arrive_together_share_one_probe_and_leave_no_file(out, monkeypatch):
    monkeypatch.setattr(preflight, "HEAD_START", 0)
    together = threading.Barrier(8, timeout=30)
    server = MockServer(lambda body: NO if is_probe(body) else (together.wait(), NO)[1])
    with server, pytest.raises(InputError, match=r"made no call.*--no-preflight"):
        run(server, out)
    assert (len(server.requests), out.exists()) == (9, False)


@pytest.mark.parametrize("protocol", NAMES)
def test_a_first_reply_without_a_call_brings_one_probe_that_no_metric_counts(out, protocol):
    with probed(REPLY[protocol](calls=[("any", {})]), REPLY[protocol]("No.")) as server:
        summary = run(server, out, NAMES[protocol])
    assert list(map(is_probe, server.requests)) == [False, True, *[False] * 12]
    validate(server.requests[1])
    assert server.requests[1]["tool_choice"] == ({"type": "any"} if protocol == "anthropic" else "required")
    assert (summary["spend"]["agent"]["tokens"], summary["steps"], summary["calls"]) == (13 * 110, 13, 0)
    assert noted(summary, "preflight used 110 tokens") and noted(summary, "never called a tool")


def test_waiting_for_the_probe_is_not_the_agents_time(out, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(
        "tracegrade.agents.recorder.time", type("Clock", (), dict.fromkeys(("perf_counter", "time"), lambda: clock[0]))
    )
    with probed(lambda body: clock.__setitem__(0, 1000.0) or PONG) as server:
        run(server, out, limits=Limits(max_seconds=100))
    assert {(each.trace.ending, each.trace.seconds) for each in open_run(out).attempts()} == {("finished", 0)}


@pytest.mark.parametrize(
    ("options", "has_note"),
    [
        ({"trials": 12}, True),
        ({"preflight": False}, True),
        ({"tasks": [Task("chat", prompt="Hello.", reference=[])]}, False),
    ],
)
def test_no_probe_for_a_small_run_or_on_request_or_where_no_tool_is_needed(out, options, has_note):
    with MockServer(in_order(NO)) as server:
        summary = run(server, out, **options)
    assert (any(map(is_probe, server.requests)), noted(summary, "never called a tool")) == (False, has_note)


def test_a_call_written_as_prose_is_probed_however_small_the_run(out):
    with MockServer(in_order(PROSE)) as server, pytest.raises(InputError, match="wrote the call as text"):
        run(server, out, trials=1)
    assert (len(server.requests), out.exists()) == (2, False)


def test_a_server_that_refuses_a_forced_call_is_asked_without_force(out):
    with probed(lambda body: error(400, "No forced use while thinking") if "tool_choice" in body else PONG) as server:
        assert run(server, out)["attempts"]["failed"] == 13
    assert sum(map(is_probe, server.requests)) == 2


@pytest.mark.parametrize("reply", [error(503, "Busy"), completion(finish_reason="length")])
def test_a_probe_that_proves_nothing_stops_nothing(out, reply):
    with probed(reply) as server:
        summary = run(server, out)
    assert (summary["attempts"]["failed"], noted(summary, "could not tell")) == (13, True)


def test_a_probe_answered_with_talk_up_to_the_cap_stops_the_run(out):
    talkative = completion("To call a tool, you first", finish_reason="length")
    with probed(talkative) as server, pytest.raises(InputError, match="made no call"):
        run(server, out)


def test_an_outage_at_first_is_left_to_the_next_reply(out):
    with MockServer(in_order(error(503, "Busy"), NO)) as server, pytest.raises(InputError, match="--no-preflight"):
        run(server, out, concurrency=1)
    assert not out.exists()


def test_a_resumed_run_keeps_its_file_and_drops_a_note_that_no_longer_holds(out):
    with MockServer(in_order(NO, error(503, "Busy"))) as server:
        assert noted(run(server, out, preflight=False), "never called")
        server.handler = in_order(NO)
        with pytest.raises(InputError, match="--no-preflight"):
            run(server, out, resume=True)
        server.handler = refunding
        summary = run(server, out, resume=True)
    assert (summary["attempts"]["passed"], noted(summary, "never called")) == (12, False)


def test_probing_up_front_finds_a_window_that_is_cut_in_silence(out):
    def with_window(size):
        return probed(lambda body: PONG | {"usage": tokens(min(size, len(str(body["messages"]).split())), 5)})

    with with_window(4096) as server, pytest.raises(InputError, match="counted 4,096 tokens"):
        run(server, out, preflight=True)
    assert (len(server.requests), out.exists()) == (1, False)
    with with_window(32_768) as server:
        assert run(server, out, preflight=True)["spend"]["agent"]["tokens"] == 13 * 110
    assert list(map(is_probe, server.requests)) == [True, *[False] * 13]


def test_a_small_window_that_says_so_is_only_noted(out):
    too_long = error(400, "request exceeds the available context size")
    with probed(lambda body: too_long if len(str(body)) > 4096 else PONG) as server:
        assert noted(run(server, out, preflight=True, trials=1), "context size")


def test_the_flags(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    with MockServer(in_order(NO)) as server:
        command = ("run", "suite.py", "--model", "openai/mock", "--base-url", server.url, "--price", "input=1,output=1")
        assert "--no-preflight" in tracegrade(*command, "--preflight", cwd=tmp_path, code=2).stderr
        assert not list(tmp_path.glob("**/*.db"))
        assert "never called" in tracegrade(*command, "--trials", 7, "--no-preflight", cwd=tmp_path).stdout
    refused = tracegrade("run", "suite.py", "--agent", "suite.py:agent", "--preflight", cwd=tmp_path, code=2)
    assert "--model only" in refused.stderr


def test_a_model_that_never_replied_is_not_said_to_lack_tools(out):
    overflow = Response(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}})
    with MockServer(lambda request: overflow) as server:
        summary = run(server, out, preflight=False)
    assert {each.trace.ending for each in open_run(out).attempts()} == {"context_overflow"}
    assert not noted(summary, "never called a tool")
