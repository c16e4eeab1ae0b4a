import socket

import pytest
from parity import EXAMPLES

from tracegrade import HttpAgent, InputError, evaluate
from tracegrade.testing import HANG_UP, MockServer, Response

SUITE = EXAMPLES / "memory/suite.py"


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (HANG_UP, "errored", "was lost"),
        (Response(200, "{", {"Content-Length": "99"}), "errored", "was lost"),
        *((Response(status, "busy"), "errored", f"HTTP {status}: busy") for status in (429, 502, 503, 504)),
        (Response(404), "errored", "HTTP 404"),
        (Response(200, {"answer": "x"}), "failed", 'with a "reply"'),
        (Response(200, "<html>", {"Content-Type": "text/html"}), "errored", "web page"),
        (Response(200, b"x" * 5_000_000), "failed", "longer than"),
        (Response(200, {"reply": "x", "usage": {"cost": "1"}}), "failed", "numbers"),
        (Response(500, "KeyError: 'id'"), "failed", "HTTP 500: KeyError"),
    ],
)
def test_a_bad_answer_ends_its_own_attempt_and_no_other(out, answer, status, words):
    answers = iter([{"reply": "Yes."}, answer, Response(200, "Yes.", {"Content-Type": "text/plain"})])
    with MockServer(lambda request: next(answers)) as server:
        run = evaluate(SUITE, agent=HttpAgent(server.url), tasks=["no-tool"], concurrency=1, out=out)
    assert [each.status for each in run.attempts()] == ["passed", status, "passed"]
    assert words in run.attempt("no-tool", 1).trace.error
    assert len({request["mcp_url"] for request in server.requests}) == 3


def test_a_url_that_never_answered_stops_the_run(out):
    with socket.socket() as unheard, MockServer(lambda request: Response(404)) as server:
        unheard.bind(("127.0.0.1", 0))
        for url, words in [(f"http://127.0.0.1:{unheard.getsockname()[1]}", "no connection"), (server.url, "404")]:
            with pytest.raises(InputError, match=words):
                evaluate(SUITE, agent=HttpAgent(url), out=out)
            assert not out.exists()
    with pytest.raises(InputError, match="the agent's URL"):
        HttpAgent("agent.py")


def test_a_login_is_sent_and_not_stored(out):
    with MockServer(lambda request: {"reply": "Yes."}) as server:
        agent = HttpAgent(server.url.replace("//", "//me:password-1234@") + "/")
        evaluate(SUITE, agent=agent, tasks=["no-tool"], trials=1, out=out)
    assert server.paths == ["/v1/"] and server.headers[0]["Authorization"].startswith("Basic ")
    assert b"password-1234" not in out.read_bytes()
