"""Posting a request to a model, with retries, and turning a final failure into the right exception."""

import asyncio
import errno
import logging
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import aiohttp

from .._util.deadlines import Deadline
from .._util.json_text import decode, encode
from .._util.logs import logger
from .._util.values import shorten
from ..errors import InfrastructureError, InputError, RunPaused
from ..trace import Step, Usage
from .admission import FEW_FILES, RATE_LIMIT_SPAN, Admission, admission_for
from .base import TOOLS_ADVICE, ContextOverflow, GarbledReply, Model, OnWait, Rejected, WhileQueued
from .endpoint import Endpoint
from .failures import Failure, classify
from .replies import log_reply
from .streams import Assemble, is_stream, lacks_last_chunks, read_stream

_FEW_RETRIES = 5
_DOWN_AFTER = 16  # failures in a row; at 30%, chance brings that about once in 200 million calls
_MOST_REFUSALS = 60

FIRST_PAUSE = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_PAUSE = 300.0
TOTAL_PAUSE = 600.0
CONNECT_TIMEOUT = 30.0
MAX_REPLY_BYTES = 32 * 2**20
MAX_STREAM_BYTES = 128 * 2**20  # each token comes in some hundred bytes of wrapping
_KEEP_ALIVES = re.compile(rb"(?:\s|:.*\n|event: ?ping\s+data:.*)++")  # blank space, SSE comments and pings

# Failures to connect that come from load, here or there, and say nothing about the URL.
_LOAD_ERRORS = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ECONNRESET, errno.ETIMEDOUT}

_UNKNOWN = Usage()
_jitter = random.Random()  # not the shared generator, which a suite may have seeded

Read = Callable[[Any], Step | None]  # None for a body with no result


@dataclass(slots=True)
class RetryState:
    """One request's failures so far."""

    failures: int = 0
    refusals: int = 0  # those with a 429
    timeouts: int = 0
    paused: float = 0.0
    was_cut: bool = False


class RetryPolicy:
    """Whether a failed request is sent again, and when.

    By default that depends on the server's other replies. One that is down gets few tries. One that fails 30% of calls
    at random would fail six in a row once in 1,400 calls, so a server that still answers gets many more.
    """

    def __init__(self, max_retries: int | None) -> None:
        self._max_retries = max_retries
        self.last_success: float | None = None
        self._failures_in_a_row = 0  # of all requests

    @property
    def _is_down(self) -> bool:
        return self._failures_in_a_row >= _DOWN_AFTER

    def succeeded(self) -> None:
        self.last_success, self._failures_in_a_row = time.monotonic(), 0

    def failed(self, tries: RetryState, failure: Failure) -> None:
        self._failures_in_a_row += 1
        tries.failures += 1
        tries.refusals += failure.status == 429
        tries.timeouts += failure.timed_out
        tries.was_cut |= failure.was_cut

    def allows_another(self, tries: RetryState, failure: Failure) -> bool:
        if self._max_retries is not None:
            return tries.failures <= self._max_retries
        if tries.failures <= _FEW_RETRIES:
            return True
        if tries.timeouts > _FEW_RETRIES or tries.failures - tries.refusals >= _DOWN_AFTER:
            return False
        if failure.status == 429 and self.last_success is not None:
            is_limit = time.monotonic() - self.last_success < RATE_LIMIT_SPAN
            return tries.refusals < _MOST_REFUSALS and (is_limit or not self._is_down)
        return not self._is_down

    def doublings(self, tries: RetryState) -> int:
        """How often the first pause is doubled. Tries beyond the first few are for random failures, so come sooner."""
        if self._max_retries is None and tries.failures > _FEW_RETRIES:
            return 2
        return min(tries.failures - 1, 16)


class Transport:
    """The connections to one server."""

    def __init__(self, endpoint: Endpoint, model: Model, note: Callable[[str], None]) -> None:
        self._endpoint, self._model, self._note = endpoint, model, note
        self._retry_policy = RetryPolicy(model.max_retries)
        self._timeout = model.request_timeout
        self._session: aiohttp.ClientSession | None = None
        self._admission: Admission | None = None
        self._counts_streams = False
        self._answered = False  # once the server has answered, a failure is no longer a mistake in the settings

    async def post(
        self, body: bytes, read: Read, assemble: Assemble, on_wait: OnWait, while_queued: WhileQueued
    ) -> Step:
        """The step that `read` makes out of the decoded body. A streamed body goes through `assemble` first."""
        admission, tries = self._admission or self._join(), RetryState()
        is_logged = logger.isEnabledFor(logging.DEBUG)
        while True:
            ticket = await admission.enter(len(body), while_queued)
            if is_logged:
                logger.debug("POST %s for %s, %d bytes", self._endpoint.public_url, self._model.name, len(body))
            try:
                outcome = await self._try(body, read, assemble)
            except BaseException:
                admission.leave(ticket)
                raise
            if not isinstance(outcome, Failure):
                self._answered = True
                self._retry_policy.succeeded()
                admission.leave(ticket, answered=True)
                admission.count(ticket, outcome.usage or _UNKNOWN, outcome)
                if tries.was_cut:
                    outcome.flags.append("reply_cut")
                if admission.is_short_of_files:
                    self._note(FEW_FILES)
                if is_logged:
                    log_reply(outcome, time.monotonic() - ticket.sent_at)
                return outcome
            admission.leave(ticket, status=outcome.status)
            self._answered |= outcome.from_api
            seconds = time.monotonic() - ticket.sent_at
            if is_logged:
                logger.debug("request failed after %.2f s: %s", seconds, self._explain(outcome))
            self._raise_if_final(outcome, tries.failures, seconds)
            self._retry_policy.failed(tries, outcome)
            pause = _pause(outcome, self._retry_policy.doublings(tries))
            tries.paused += pause
            if tries.paused > TOTAL_PAUSE or not self._retry_policy.allows_another(tries, outcome):
                raise self._final_error(outcome, tries.failures)
            logger.info("retry %d in %.2f s, after %s", tries.failures, pause, outcome.summary)
            on_wait(seconds + pause)
            await asyncio.sleep(pause)

    async def close(self) -> None:
        session, self._session, self._admission = self._session, None, None
        if session is not None:
            await session.close()

    def _join(self) -> Admission:
        self._admission = admission_for(self._endpoint.public_base or self._model.name, self._model)
        return self._admission

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # the runner sets the concurrency
            headers=self._endpoint.headers,
            cookie_jar=aiohttp.DummyCookieJar(),  # attempts share nothing
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        )
        return self._session

    async def _try(self, body: bytes, read: Read, assemble: Assemble) -> Step | Failure:
        session, endpoint = self._session or self._open(), self._endpoint
        has_begun = False
        try:
            with Deadline(self._timeout):
                data = aiohttp.BytesPayload(body)
                # A redirect would carry custom headers, which may be keys, to wherever it points.
                response = await session.post(endpoint.url, data=data, proxy=endpoint.proxy, allow_redirects=False)
                try:
                    has_begun = response.status < 300
                    content = await _read_capped(response)
                finally:
                    response.release()
        except (aiohttp.ClientError, OSError) as error:
            return replace(self._connection_failure(error), was_cut=has_begun)
        if content is None:
            return Failure("unsupported", f"a reply of more than {_size_limit(response):,} bytes")
        if is_stream(content):
            return self._read_stream(response, content, read, assemble)
        value = decode(content)
        if response.status < 300 and (step := read(value)) is not None:
            return step
        return classify(response.status, response.headers, content, value)

    def _read_stream(
        self, response: aiohttp.ClientResponse, content: bytes, read: Read, assemble: Assemble
    ) -> Step | Failure:
        value = read_stream(content, assemble)
        if response.status < 300:
            # The counts come last, so a stream can be cut between the reply and them.
            is_counted = isinstance(value, dict) and bool(value.get("usage"))
            if value is None or (self._counts_streams and not is_counted and lacks_last_chunks(value, content)):
                return Failure("transient", "a stream that ended before the reply did", from_api=True, was_cut=True)
            self._counts_streams |= is_counted
            if (step := read(value)) is not None:
                return step
        return classify(response.status, response.headers, content if value is None else encode(value), value)

    def _connection_failure(self, error: Exception) -> Failure:
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return Failure("transient", f"no connection within {CONNECT_TIMEOUT:g} seconds", timed_out=True)
        if isinstance(error, TimeoutError):
            return Failure("transient", f"no reply within {self._timeout:g} seconds", timed_out=True)
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else None
            cause = cause or error.os_error
            summary = "no connection through the proxy" if self._endpoint.proxy else "no connection"
            detail = "refused" if isinstance(cause, ConnectionRefusedError) else str(cause)
            return Failure("transient" if error.errno in _LOAD_ERRORS else "unreachable", summary, detail)
        if isinstance(error, aiohttp.InvalidURL):
            return Failure("misdirected", "not a valid URL")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Failure("unreachable", f"HTTP {error.status} from the proxy", error.message)
        if isinstance(error, aiohttp.ClientResponseError):
            return Failure("unreachable", "a reply that is not HTTP", error.message)
        return Failure("transient", "the connection was lost", str(error))

    def _raise_if_final(self, failure: Failure, retries: int, seconds: float) -> None:
        kind, text = failure.kind, self._explain(failure)
        if kind == "bad_key" or (kind == "forbidden" and not self._answered):
            raise InputError(f"{_sentence(text)} {self._endpoint.key_advice}")
        # One more try tells a wrong address from a transient failure.
        unreachable = kind == "unreachable" and (retries > 0 or self._model.max_retries == 0)
        if not self._answered and (unreachable or kind in ("misdirected", "web_page")):
            raise InputError(f"{_sentence(text)} Check the base URL{'' if unreachable else ' and the model name'}.")
        if kind in ("unknown_model", "no_tools") and self._retry_policy.last_success is None:
            raise InputError(f"{_sentence(text)} {TOOLS_ADVICE if kind == 'no_tools' else 'Check the model name.'}")
        if kind == "quota":
            raise RunPaused(f"The quota is spent. {text}")
        if kind == "over_rate_limit":
            raise InfrastructureError(
                f"One request exceeds the rate limit: lower max_tokens or raise the limit. {text}"
            )
        if kind == "overflow":
            raise ContextOverflow(text)
        if kind == "garbled":
            raise GarbledReply(text)
        if kind in ("rejected", "unsupported", "unknown_model", "no_tools", "needs_responses"):
            rejected = Rejected(text)
            rejected.kind, rejected.seconds, rejected.detail = kind, seconds, failure.detail
            raise rejected
        if kind in ("forbidden", "misdirected"):
            raise InfrastructureError(text)
        if failure.wait is not None and failure.wait > LONGEST_PAUSE:
            raise RunPaused(f"The server asks for a wait of {failure.wait:,.0f} seconds. {text}")

    def _final_error(self, failure: Failure, tries: int) -> Exception:
        text = self._explain(failure) + (f" (tried {tries} times)" if tries > 1 else "")
        if tries > 1 and failure.status == 429 and failure.wait is None and self._endpoint.provider.times_rate_limits:
            return RunPaused(f"A limit that names no end may be a spend cap. {text}")
        return InfrastructureError(text)

    def _explain(self, failure: Failure) -> str:
        detail = shorten(self._endpoint.scrub(failure.detail), 600)  # in this order, or half a key could stay
        detail = "".join(filter(str.isprintable, detail))
        return f"{self._endpoint.public_url}: {failure.summary}" + (f": {detail}" if detail else "")


def _pause(failure: Failure, doublings: int) -> float:
    if failure.wait is not None:
        return failure.wait * _jitter.uniform(1, 1.1)
    return min(FIRST_PAUSE * 2.0**doublings, LONGEST_BACKOFF) * _jitter.uniform(0.5, 1)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?", "…")) else text + "."


def _size_limit(response: aiohttp.ClientResponse) -> int:
    return MAX_STREAM_BYTES if response.content_type == "text/event-stream" else MAX_REPLY_BYTES


async def read_past_keep_alives(stream: aiohttp.StreamReader) -> bytes:
    """The next piece of a body, with the keep-alives before it. `Activity` takes this for a single wait."""
    chunk = await stream.readany()
    if not _KEEP_ALIVES.fullmatch(chunk):
        return chunk
    read = bytearray(chunk)
    while len(read) < MAX_REPLY_BYTES and _KEEP_ALIVES.fullmatch(chunk):
        read += (chunk := await stream.readany())
    return bytes(read)


async def _read_capped(response: aiohttp.ClientResponse) -> bytes | None:
    stream, chunks, size = response.content, [], 0
    while chunk := await read_past_keep_alives(stream):
        size += len(chunk)
        if size > MAX_REPLY_BYTES and size > _size_limit(response):
            return None
        chunks.append(chunk)
        if stream.at_eof() and stream.exception() is None:
            break
    return b"".join(chunks)
