import asyncio
import socket
import threading
import time
from email.utils import formatdate

import aiohttp
import pytest
from models.talk import PROMPT, ask, client_of, error, talk

from tracegrade.errors import InfrastructureError, InputError, RunPaused
from tracegrade.models import http
from tracegrade.models.base import ContextOverflow
from tracegrade.models.failures import retry_after
from tracegrade.testing import HANG_UP, MockServer, Response, completion, in_order

DONE = completion("Done.")
PAGE = "<!DOCTYPE html><html><title>Welcome</title></html>"


@pytest.fixture
def pauses(monkeypatch):
    """The pauses asked for, which are not waited out."""
    asked, sleep = [], asyncio.sleep

    async def record(seconds):
        if seconds:
            asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return asked


@pytest.mark.parametrize(
    "failure",
    [
        *(error(status, "Try later") for status in (408, 409, 429, 500, 503, 529)),
        error(429, "You exceeded your current quota, please check your plan", status_text="RESOURCE_EXHAUSTED"),
        error(429, "Too many tokens per minute: reduce the length of the messages"),
        error(200, "Overloaded", code=502),
        HANG_UP,
        Response(200, '{"choices": [', {"Content-Length": "500"}),
        Response(200, '{"choices": ['),
        Response(200, ""),
        Response(200, {"choices": []}),
        Response(200, {"choices": [{"message": None}]}),
        Response(200, [1]),
        Response(502, PAGE),
        completion("Half a", finish_reason="error"),
    ],
)
def test_passing_failures_are_retried(failure):
    run = talk(failure, DONE, steps=1)
    assert (run.steps[0].text, len(run.waits)) == ("Done.", 1)
    assert run.requests[0] == run.requests[1]


def test_retries_back_off_and_end_with_the_providers_words(pauses, monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 1)
    with pytest.raises(InfrastructureError, match=r"HTTP 500: The GPU fell over \(tried 8 times\)"):
        talk(error(500, "The GPU fell over"), max_retries=7)
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, (1, 2, 4, 8, 16, 30, 30), strict=True))


def test_retry_after_is_obeyed_and_reported(pauses):
    run = talk(error(429, "Slow down", wait="20"), DONE, steps=1)
    assert 20 <= pauses[0] <= 22
    assert run.waits[0] > pauses[0]


def test_the_forms_of_retry_after(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_700_000_000)
    assert retry_after({"Retry-After": "1.5"}) == 1.5
    assert retry_after({"Retry-After": "2", "retry-after-ms": "250"}) == 0.25
    assert retry_after({"Retry-After": formatdate(1_700_000_030, usegmt=True)}) == 30
    assert retry_after({"Retry-After": formatdate(1_600_000_000, usegmt=True)}) == 0
    assert retry_after({}, '{"retryDelay": "7s"}') == 7
    assert [retry_after({"Retry-After": text}) for text in ("soon", "-1", "nan", "inf", "")] == [None] * 5


def test_a_very_long_retry_after_pauses_the_run(pauses):
    with pytest.raises(RunPaused, match="86,400 seconds"):
        talk(error(429, "Tomorrow", wait="86400"))
    assert pauses == []


def test_total_waiting_is_bounded(pauses):
    with pytest.raises(InfrastructureError):
        talk(error(429, "Slow down", wait="100"), max_retries=1000)
    assert 400 < sum(pauses) <= http.TOTAL_PAUSE


def test_a_request_times_out():
    release = threading.Event()
    with MockServer(lambda body: release.wait() and DONE) as server:
        with pytest.raises(InfrastructureError, match=r"no reply within 0\.05 seconds \(tried 2"):
            ask(client_of(server.url, request_timeout=0.05, max_retries=1))
        release.set()


@pytest.mark.parametrize(
    ("failure", "raised", "words"),
    [
        (error(401, "Who?"), InputError, "OPENAI_API_KEY"),
        (Response(400, [{"error": {"message": "API key not valid."}}]), InputError, "OPENAI_API_KEY"),
        (error(429, "Check billing", code="insufficient_quota"), RunPaused, "Check billing"),
        (error(402, "Top up"), RunPaused, "Top up"),
        (error(400, "Too long", code="context_length_exceeded"), ContextOverflow, "Too long"),
        (error(400, "request exceeds the available context size"), ContextOverflow, "context size"),
        (error(200, "prompt is too long: 9 > 8", code=400), ContextOverflow, "9 > 8"),
        (Response(400, {"object": "error", "message": "The maximum context length is 8"}), ContextOverflow, "is 8"),
        (Response(400, [{"error": {"message": "No signature"}}]), InfrastructureError, "HTTP 400: No signature$"),
        (Response(422, {"detail": [{"msg": "Bad field"}]}), InfrastructureError, "Bad field"),
        (error(200, "Bad schema", code=400), InfrastructureError, "Bad schema"),
    ],
)
@pytest.mark.parametrize("answers_before", [0, 1])
def test_final_failures_are_not_retried(failure, raised, words, answers_before):
    with MockServer(in_order(*[DONE] * answers_before, failure)) as server, pytest.raises(raised, match=words):
        ask(client_of(server.url), steps=2)
    assert len(server.requests) == answers_before + 1


def test_a_cap_as_large_as_the_window_is_bad_input():
    with pytest.raises(InputError, match="leaves no room"):
        talk(error(400, "This model's maximum context length is 4096 tokens."), max_tokens=4096)


@pytest.mark.parametrize(
    "failure", [error(403, "No"), error(404, "No such model"), Response(200, PAGE), Response(501, PAGE), Response(405)]
)
def test_a_wrong_place_is_bad_input_only_until_the_server_has_answered(failure):
    with MockServer(in_order(failure, failure, DONE, failure)) as server:
        client = client_of(server.url)
        for _ in range(2):
            with pytest.raises(InputError, match=server.url):
                ask(client)
        ask(client)
        with pytest.raises(InfrastructureError):
            ask(client)


def test_a_refused_connection_is_bad_input_at_first():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        with pytest.raises(InputError, match=f"{url}.*refused"):
            ask(client_of(url))


def test_a_server_that_goes_away_is_an_outage():
    with MockServer(in_order(DONE)) as server:
        client = client_of(server.url, max_retries=3)
        ask(client)
    with pytest.raises(InfrastructureError, match="tried 4 times"):
        ask(client)


def test_a_failed_look_up_is_bad_input(monkeypatch):
    def unknown(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", aiohttp.ThreadedResolver)
    with pytest.raises(InputError, match=r"models\.invalid.*not known"):
        ask(client_of("http://models.invalid/v1"))


def test_a_failed_tls_handshake_is_bad_input():
    def answer_in_plain_text():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_in_plain_text, daemon=True).start()
        with pytest.raises(InputError, match="SSL"):
            ask(client_of(f"https://127.0.0.1:{listener.getsockname()[1]}/v1", max_retries=0))


def test_redirects_are_not_followed():
    with MockServer(in_order(DONE)) as other, pytest.raises(InputError, match=f"redirect.*{other.url}/x\\. "):
        talk(Response(307, "", {"Location": f"{other.url}/x?session=1"}), headers={"api-key": "hush"})
    assert other.requests == []


def test_an_oversized_reply_is_refused(monkeypatch):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(InfrastructureError, match="more than 1,000 bytes"):
        talk(completion("x" * 2000))


def test_connections_are_not_limited():
    everyone = threading.Barrier(120)

    def handler(body):
        everyone.wait(60)
        return DONE

    async def together(client):
        threads = [client.thread([]) for _ in range(everyone.parties)]
        for thread in threads:
            thread.add(PROMPT)
        steps = await asyncio.gather(*(thread.next_step(lambda seconds: None) for thread in threads))
        await client.close()
        return steps

    with MockServer(handler) as server:
        assert len(asyncio.run(together(client_of(server.url, max_retries=0)))) == 120
