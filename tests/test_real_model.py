import pytest
from command import json_from
from llama import llama_server, needs_llama

from tracegrade import open_run

pytestmark = [needs_llama, pytest.mark.timeout(400)]

TINY_SUITE = '''\
from tracegrade import Environment, Suite, Task, call

shop = Environment(state={})


@shop.tool
def get_order(state, order_id: str) -> str:
    """Look up an order."""
    return "delivered"


task = Task("look", prompt="Look up order A1.", reference=[call("get_order", order_id="A1")], says=["delivered"])
suite = Suite("tiny", shop, [task], policy="You are a helpful assistant.")
'''


@pytest.fixture(scope="module")
def url():
    with llama_server() as address:
        yield f"{address}/v1"


@pytest.mark.heavy
def test_a_real_model_runs_demo_tasks(tmp_path, url):
    tasks = ("--task", "refund-damaged", "--task", "cancel", "--task", "route-billing")
    limits = ("--trials", 1, "--concurrency", 1, "--max-steps", 3, "--max-tokens", 80, "--temperature", 0)
    model = ("--model", "openai/smollm2", "--base-url", url)
    summary = json_from("run", "demo", *model, *tasks, *limits, "--out", "run.db", cwd=tmp_path)
    assert summary["success_rate"]["scored"] == 3
    assert summary["calls"] > 0
    assert summary["step_score"]["denominator"] > 0
    assert summary["spend"]["agent"]["tokens"] > 1000
    assert summary["spend"]["agent"]["cost"] is None


@pytest.mark.parametrize("stream", ["--no-stream", "--stream"])
@pytest.mark.parametrize("protocol", ["openai", "openai-responses", "anthropic"])
@pytest.mark.sampled
def test_each_protocol_carries_a_call_and_its_result(tmp_path, url, protocol, stream):
    (tmp_path / "suite.py").write_text(TINY_SUITE)
    model = ("--model", f"{protocol}/smollm2", "--base-url", url, stream, "--price", "input=0,output=0")
    # One retry, since llama-server may close a connection after a stream just as the next request reuses it.
    limits = ("--trials", 1, "--max-steps", 2, "--max-tokens", 40, "--temperature", 0, "--max-retries", 1)
    json_from("run", "suite.py", *model, *limits, "--out", "run.db", cwd=tmp_path)
    first, second = next(open_run(tmp_path / "run.db").attempts()).trace.steps
    assert [(call.tool, call.arguments, call.result) for call in first.calls] == [
        ("get_order", {"order_id": "A1"}, "delivered")
    ]
    assert second.usage.prompt_tokens > first.usage.prompt_tokens + 20 > 100
    assert first.usage.output > 10
