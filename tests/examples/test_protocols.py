"""The scripted model gives the same grades through every protocol, streamed or not."""

import itertools

import pytest
from models.replies import NAMES, REPLY, streamed
from models.sdk_types import protocol_of, validate
from parity import EXAMPLES, assert_same_grades
from scripted_model import SCRIPTS

from tracegrade import Model, Price, evaluate, fork, summarize_fork
from tracegrade.testing import MockServer

SUITE = EXAMPLES / "memory" / "suite.py"
THOUGHT = {
    "openai-responses": {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "signed"},
    "anthropic": {"type": "thinking", "thinking": "", "signature": "signed"},
}


def scripted(request):
    protocol, history = protocol_of(request), request.get("messages") or request["input"]
    first = next(each["content"] for each in history if each.get("role") == "user")
    is_models = [
        each.get("role") == "assistant" or each.get("type") in ("function_call", "reasoning") for each in history
    ]
    replies_so_far = sum(now and not before for before, now in itertools.pairwise(is_models))
    reply = SCRIPTS[first][min(replies_so_far, len(SCRIPTS[first]) - 1)]
    parts = {"text": reply} if isinstance(reply, str) else {"calls": [(each.tool, each.arguments) for each in reply]}
    body = REPLY[protocol](**parts, **({"before": [THOUGHT[protocol]]} if protocol in THOUGHT else {}))
    return streamed(body) if request.get("stream") else body


def model(protocol, server, **settings):
    return Model(NAMES[protocol], base_url=server.url, price=Price(1, 2), max_retries=0, **settings)


@pytest.mark.parametrize("stream", [None, True])
@pytest.mark.parametrize("protocol", NAMES)
@pytest.mark.sampled
def test_the_same_grades(out, protocol, stream):
    with MockServer(scripted) as server:
        assert_same_grades(evaluate(SUITE, model=model(protocol, server, stream=stream), trials=1, out=out))
    for request in server.requests:
        validate(request)


@pytest.mark.parametrize("protocol", NAMES)
def test_a_fork_repeats_the_very_request_and_can_change_protocol(tmp_path, protocol):
    with MockServer(scripted) as server:
        own = model(protocol, server, stream=True, reasoning_effort="low", parallel_calls=True)
        run = evaluate(SUITE, model=own, tasks=["two-orders"], trials=1, out=tmp_path / "run.db")
        summary = summarize_fork(fork(run, "two-orders", at=3, trials=1, out=tmp_path / "own.db"))
        assert (len(server.requests), server.requests[3]) == (4, server.requests[2])
        assert (summary["pass_rate"]["value"], summary["notes"]) == (1, [])
        for other in NAMES.keys() - {protocol}:
            forked = fork(run, "two-orders", at=2, trials=1, model=model(other, server), out=tmp_path / f"{other}.db")
            assert summarize_fork(forked)["pass_rate"]["value"] == 1
            validate(server.requests[-1])
