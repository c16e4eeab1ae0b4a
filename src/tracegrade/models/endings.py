"""Decides whether a failure makes an attempt failed or errored, for every kind of agent and for tools.

`models.failures` names the kind of a server's error reply, `find_cause` that of an exception, and `ending_for` holds
the table.
"""

import asyncio
import contextlib
import dis
import errno
import json
import re
import socket
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple

from .._util.activity import HTTP_CLIENTS, is_network_wait
from ..errors import InfrastructureError
from ..trace import Ending
from .failures import Kind, classify, kind_in_words

Problem = Kind | Literal["silent", "wrong_loop", "no_key", "crash"]

# The ending before the agent's first action, and after it. Any other problem is an outage.
_ENDINGS: dict[Problem, tuple[Ending, Ending]] = {
    "crash": ("agent_error", "agent_error"),
    "garbled": ("agent_error", "agent_error"),
    "overflow": ("context_overflow", "context_overflow"),
    # The server's objection to a first request is to the task or the settings.
    "rejected": ("setup_error", "agent_error"),
    "unsupported": ("setup_error", "setup_error"),
    "needs_responses": ("setup_error", "setup_error"),
    "wrong_loop": ("setup_error", "setup_error"),
}
_EXPLANATIONS: dict[Problem, tuple[str, str]] = {
    "garbled": ("the model wrote a malformed call, which its server could not parse",) * 2,
    "overflow": (
        "the first request does not fit the model's window",
        "the conversation outgrew the model's window",
    ),
    "rejected": ("the server rejected the first request", "the server rejected the agent's request"),
    "wrong_loop": ("the code needs the event loop or thread that it was made in; create its clients inside it",) * 2,
}

_MODEL_CLIENTS = (
    *("openai", "anthropic", "litellm", "groq", "ollama", "mistralai", "cohere", "together", "huggingface_hub"),
    *("pydantic_ai", "langchain", "google.genai"),
)
_DATABASE_CLIENTS = (
    *("psycopg", "asyncpg", "pg8000", "pymysql", "MySQLdb", "mysql", "pyodbc", "sqlalchemy", "sqlite3"),
    *("redis", "pymongo", "elastic"),
)
_CLIENTS = (*HTTP_CLIENTS, *_MODEL_CLIENTS, *_DATABASE_CLIENTS, "google.api_core", "azure", "stripe", "smtplib")
_TRANSPORT_CLASS = re.compile(
    r"Connect|Timeout|Transport|Network|Payload|Chunked|IncompleteRead|BadStatusLine|ProtocolError|SSL|Proxy|BusyLoading"
)
_BAD_REQUEST_CLASSES = ("UnsupportedProtocol", "LocalProtocolError", "InvalidURL", "InvalidProxyURL")
_NO_ROUTE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ETIMEDOUT)
_SQLSTATES_DOWN = ("08", "53300", "57P0")  # no connection, too many of them, a server that stops or starts
_MYSQL_DOWN = (1040, 1053, 2002, 2003, 2005, 2006, 2013)
_DATABASE_DOWN = re.compile(
    r"connection (failed|refused|to server|is (lost|closed|bad)|timeout)|could not (connect|translate host)"
    r"|failed to resolve host|server closed the connection|unable to open database|database is locked|disk i/o error"
)
_WRONG_LOOP = re.compile(
    r"different (event )?loop|(a|no) running event loop|event loop is (closed|already running)|no current event loop"
    r"|another loop is running|should be used inside a task|only works in main thread|only be used in that same thread"
)
_NO_KEY = ("OPENAI_API_KEY", "Could not resolve authentication method")  # as openai and anthropic word it
# How frameworks fail on a gateway's error that came with status 200: the module that raises, and its words.
_NO_COMPLETION = (
    ("agents.models", "response has no choices"),
    ("agents.models", "has no attribute 'choices'"),
    ("pydantic_ai.models", "Invalid response from"),
    ("langchain_openai", "Unexpected response type"),
    ("langchain_openai", "'message': "),
    ("langchain_openai", "'choices'"),
)
# How sockets and HTTP clients word an outage, for a tool that catches one and returns its text.
_QUOTED_OUTAGE = (
    r"\[(Errno|WinError) -?\d+\] (Connection (refused|reset|timed out)|Network is unreachable|No route to host"
    r"|Name or service not known|Temporary failure in name resolution|nodename nor servname|No connection could)"
    r"|Max retries exceeded with url|All connection attempts failed|Cannot connect to host \S+ ssl"
    r"|Read timed out\. \(read timeout|<urlopen error timed out|Remote end closed connection without"
    r"|Server disconnected without|connection to server (at|on socket) "
    r"|(HTTP Error |(Client|Server) error ')(401|40[78]|429|50[2-4])\b"
    r"|\b(401|40[78]|429|50[2-4]) (Client|Server) Error: "
)
_LONGEST_ERROR = 1000  # characters. A longer reply is data, such as a log
_MOST_LINKS = 200


class Cause(NamedTuple):
    problem: Problem
    error: BaseException


def ending_for(problem: Problem, detail: str, *, has_acted: bool) -> tuple[Ending, str]:
    """How the attempt ends, and why."""
    ending = _ENDINGS[problem][has_acted] if problem in _ENDINGS else "infrastructure_error"
    return ending, f"{_EXPLANATIONS[problem][has_acted]}: {detail}" if problem in _EXPLANATIONS else detail


def is_outage(problem: Problem) -> bool:
    return problem not in _ENDINGS


def find_cause(error: BaseException) -> Cause:
    """What lies behind an exception from an agent. It may read the rest of an HTTP reply, and so block."""
    for each in _chain(error):
        if (status := _status(each)) is not None:
            return Cause(_problem_in_reply(status, each, each, error), each)
        if problem := _problem_without_status(each):
            return Cause(problem, each)
        if (reply := _unchecked_reply(each)) is not None:
            return Cause(_problem_in_reply(reply.status_code, reply, each, error), each)
    return Cause("crash", error)


def find_outage(error: BaseException) -> BaseException | None:
    """The exception, or one that it wraps, that neither an agent nor its arguments to a tool can have caused."""
    for each in _chain(error):
        if (status := _status(each)) is not None:
            # A backend may answer bad arguments with 403, 404 or 500. From a model's server those are outages.
            if _is_from(each, _MODEL_CLIENTS):
                return each if is_outage(_problem_in_reply(status, each, each, error)) else None
            is_down = status in (401, 407, 408, 429) or status >= 502 or "Throttl" in str(each)
            return each if is_down else None
        if problem := _problem_without_status(each):
            return each if is_outage(problem) or problem == "wrong_loop" else None
    return None


def quoted_outage(reply: str) -> str | None:
    """The words of an outage in a tool's reply, as after `except Exception as e: return str(e)`."""
    if len(reply) > _LONGEST_ERROR:
        return None
    return found[0] if (found := re.search(_QUOTED_OUTAGE, reply)) else None


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The exception and those that it passes on, outermost first."""
    found = [error]
    for each in found:
        yield each
        if len(found) < _MOST_LINKS:
            found += [inner for inner in _wrapped_by(each) if not any(inner is seen for seen in found)]


def _wrapped_by(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        yield from error.exceptions
    yield from (each for each in (error.__cause__, *error.args) if isinstance(each, BaseException))
    steps = list(_traceback(error))
    if not steps or isinstance(error, AssertionError):
        return
    frame, instruction = steps[-1]
    if not (isinstance(error, SystemExit) or dis.opname[frame.f_code.co_code[instruction]] == "RAISE_VARARGS"):
        return  # a bug in the code that handles an outage is still a bug
    context = error.__context__
    if context and context.__traceback__ and context.__traceback__.tb_frame is frame:
        yield context
    # A helper, or a retry loop that has left its `except`, passes an exception on by quoting it.
    for each in (context, *frame.f_locals.values()):
        if isinstance(each, BaseException) and (words := _text(each)) and words in _text(error):
            yield each


def _traceback(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    entry = error.__traceback__
    while entry:
        yield entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next


def _problem_without_status(error: BaseException) -> Problem | None:
    if isinstance(error, InfrastructureError | ConnectionError | socket.gaierror):
        return "unreachable"
    if isinstance(error, OSError) and error.errno in _NO_ROUTE:
        return "unreachable"
    frames, text = [frame for frame, _ in traceback.walk_tb(error.__traceback__)], _text(error)
    # Time-outs are everybody's. Where one struck tells a request's from the code's own.
    if isinstance(error, TimeoutError | asyncio.CancelledError) and (is_network_wait(frames) or text == "timed out"):
        return "silent"
    is_runtimes = type(error).__name__ in ("RuntimeError", "ValueError", "ProgrammingError") and "\n" not in text
    if is_runtimes and _WRONG_LOOP.search(text.lower()):  # and not a program's output, quoted
        return "wrong_loop"
    raised_in = str(frames[-1].f_globals.get("__name__")) if frames else ""
    if raised_in.partition(".")[0] in ("openai", "anthropic") and any(words in text for words in _NO_KEY):
        return "no_key"
    if any(raised_in.startswith(module) and words in text for module, words in _NO_COMPLETION):
        return kind_in_words(text) or "transient"
    if _is_from(error, _DATABASE_CLIENTS) and _is_database_down(error, text):
        return "unreachable"
    if _is_from(error, ("grpc",)) and re.search("UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED", text):
        return "unreachable"
    names = [kind.__name__ for kind in type(error).__mro__ if kind.__module__.startswith(_CLIENTS)]
    if any(map(_TRANSPORT_CLASS.search, names)) and names[0] not in _BAD_REQUEST_CLASSES:
        return kind_in_words(text) or "unreachable"  # LiteLLM calls whatever it does not know a connection error
    if names and "APIError" in names and _is_from(error, _MODEL_CLIENTS):  # an error event in a stream
        return _problem_in_reply(200, error, error, error)
    return kind_in_words(text) if _is_from(error, _MODEL_CLIENTS) else None


def _is_database_down(error: BaseException, text: str) -> bool:
    code = error.args[0] if len(error.args) > 1 else None
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return str(state).startswith(_SQLSTATES_DOWN)
    if code in _MYSQL_DOWN or str(code).startswith(_SQLSTATES_DOWN):
        return True
    return type(error).__name__ in ("OperationalError", "InterfaceError") and bool(_DATABASE_DOWN.search(text.lower()))


def _is_from(error: BaseException, libraries: tuple[str, ...]) -> bool:
    return any(kind.__module__.startswith(libraries) for kind in type(error).__mro__)


def _status(error: BaseException) -> int | None:
    if not _is_from(error, _CLIENTS) or _is_from(error, _DATABASE_CLIENTS):
        return None
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    names = ("status_code", "status", "http_status", "code")
    found = (getattr(holder, name, None) for holder in (error, response) for name in names)
    return next((status for status in found if isinstance(status, int) and 200 <= status < 600), None)


def _unchecked_reply(error: BaseException) -> Any:
    """The error reply in which code looked for a completion, as with `response.json()["choices"]`."""
    is_missing = isinstance(error, KeyError) and error.args in (("choices",), ("content",), ("output",))
    if is_missing or isinstance(error, json.JSONDecodeError):
        for frame, _ in _traceback(error):
            for each in frame.f_locals.values():
                if type(each).__module__.startswith(HTTP_CLIENTS) and getattr(each, "status_code", 0) >= 400:
                    return each
    return None


def _problem_in_reply(status: int, holder: Any, error: BaseException, outermost: BaseException) -> Kind:
    # The code that wrapped the exception may have read the body, and quoted it.
    text = " ".join([_text(error), _text(outermost), _body(holder)])
    body = getattr(error, "body", None)
    value = body if isinstance(body, dict) and "error" in body else {"error": body or text}
    return classify(status, {}, text.encode(errors="replace"), value).kind


def _body(holder: Any) -> str:
    with contextlib.suppress(Exception):  # a body that was streamed, closed or cut off
        if hasattr(holder, "fp"):  # urllib
            return str(holder.read(100_000), errors="replace")
        return str(getattr(holder, "body", None) or getattr(holder, "response", holder).text)
    return ""


def _text(error: BaseException) -> str:
    try:
        return str(error)[:100_000]
    except Exception:
        return ""
