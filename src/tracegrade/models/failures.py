"""What kind of failure a reply is, and how long the server wants us to wait."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, Literal

Kind = Literal[
    "transient",  # may clear by itself
    "unreachable",  # no connection: a wrong URL, or a server that went away
    "web_page",  # not an API: a wrong URL, or a gateway's stand-in
    "misdirected",  # not found or redirected
    "forbidden",
    "bad_key",
    "unknown_model",
    "no_tools",  # the server or the model cannot call tools
    "needs_responses",  # the model takes this request only in OpenAI's Responses protocol
    "quota",
    "over_rate_limit",  # this request alone is larger than the account's rate limit, so waiting cannot help
    "overflow",
    "garbled",  # the server could not parse what the model wrote
    "unsupported",  # a setting or feature that this server lacks
    "rejected",  # this request will never succeed
]

_BAD_KEY = re.compile(r"invalid_api_key|api_key_invalid|api key not valid|incorrect api key|pass a valid api key")
# Not "exceeded your current quota", which Gemini also says of a limit per minute.
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|billing_hard_limit|billing_not_active|credit balance is too low"
    r"|spend(ing)?[_ ](cap|limit)|specified api usage limits|budget_exceeded|exceeded_current_quota"
    r"|usage_limit_reached|credits are depleted|budget has been exceeded"
    r'|"quotaid":\s*"[^"]*perday|quota exceeded for metric[^\n]{0,200}?limit: 0\b'
)
# "daily" alone may be a part of a model's name, or of advice on plans.
_PERIOD = re.compile(
    r"(?P<long>(per[ _-]|(calls|requests|tokens) ?/ ?)(day|week|month|86400s)|\b[tr]pd\b"
    r"|(daily|weekly|monthly)[ _-]([a-z]+[ _-]){0,2}?(limit|quota|allocation|allowance|cap\b)"
    r"|(limit|quota)\W{1,3}(daily|weekly|monthly))"
    r"|(per[ _-]|(calls|requests|tokens) ?/ ?)(sec|min|hour)"
)
_REQUESTED = re.compile(r"\blimit:? (\d{1,15}),(?: used:? \d+,)? requested:? ~?(\d{1,15})")
_NEEDS_RESPONSES = re.compile(
    r"(use|only (supported|available) (in|on|via|through|with)) (the )?\W?(v1/responses|responses (api|endpoint))"
    r"|not (supported in|accessible via) (the )?(/?v1)?/chat/completions"
)
_WINDOW = r"(context[ _-]?(length|window|size|limit)|(model|sequence|seq)[ _]len(gth)?\b|n_ctx|max_position_embeddings)"
_TOO_MUCH = r"(exceed|overflow|(longer|greater|larger|more) than|too (long|large|big|many)|(not|n't) fit|surpass)"
# The window and an excess in one sentence, in either order, covers most servers.
_OVER_WINDOW = re.compile(
    rf"{_TOO_MUCH}[^.\n]{{0,80}}{_WINDOW}|{_WINDOW}[^.\n]{{0,60}}({_TOO_MUCH}|\b(only|full|reached)\b)"
    r"|maximum (context|prompt|model|input) length|reached (the )?context (length|window|size|limit)"
)
_LONG_INPUT = re.compile(
    r"(prompt|input|context|conversation|messages?|history)( length)?( is| are| was)?[ _]too[ _](long|large)"
    r"|(input|prompt|message|total)[ _](token|length)[^.\n]{0,80}(exceed|too long|longer than)"
    r"|(prompt|input|request|messages?) exceed(s|ed)? [^.\n]{0,40}(max\w* (\w+ )?(length|tokens)|token limit)"
    r"|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)"  # TGI
    r"|token count[^.\n]{0,40}exceeds|max_tokens must be at least 1, got -"  # Gemini, SGLang; vLLM with no room left
    r"|too many (input |total text )?(tokens|bytes)|reduce the length of the (messages|prompt|input)"  # Cohere; Groq
    r"|range of input length should be|exceeded model token limit|tokens_limit_reached"  # Qwen; Kimi; GitHub Models
    r"|context (the )?overflow|configured context size"
)
_RATE_LIMIT = re.compile(r"rate[ _-]?limit|throttl|too many requests|per[ _-](min|hour|day)|\b[tr]p[md]\b")
# Gateways pass some outages on with status 400.
_DOWN = re.compile(r"overloaded|(service|temporarily|currently) unavailable|upstream (connect|request time)")
MALFORMED_CALL = re.compile(r"malformed[ _](function|tool)[ _](call|use)|unexpected_tool_call", re.IGNORECASE)
_GARBLED = re.compile(
    rf"{MALFORMED_CALL.pattern}|tool_use_failed|output_parse_failed|tool call validation failed"  # Groq
    r"|(failed to parse|error parsing|could not parse|unable to parse) (the )?(tool|function)[ _]call"  # Ollama
    r"|failed to parse input at pos|output that does not match the expected"  # llama.cpp
    r"|invalid sequence as part of tooluse|invalid[ _]tool[ _]generation|failed to generate a valid tool call"
    r"|model (produced|generated) (an )?invalid (content|tool call)|unexpected tokens remaining in message header"
)
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) support|unrecogni[sz]ed (request )?(argument|field)|unknown (parameter|field|name)"
    r"|extra_forbidden|extra inputs are not permitted|(chat|jinja|prompt) template|thought_signature"
    r"|max_(\w+_)?tokens\W{0,3} ?(is too large|must be|\d+ >)"
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|(unknown|invalid|no such)[_ ]model\b|not a valid model"
    r"|\bmodel:? (\S+ )?(does not exist|not exist|(is |was )?not found|is unknown)|model identifier is invalid"
)
_NO_TOOLS = re.compile(
    r"requires --jinja|--enable-auto-tool-choice|no endpoints found that support tool use"
    r"|(does not|doesn't|do not) support (tools|tool[ _-](use|call)|function[ _-]call)"
    r"|(?<![\w.])(?<!parallel )(tools|tool (use|calling)|function calling)\W{0,2} (is|are) not (supported|enabled)"
    r"|(unsupported parameter|unrecognized request argument supplied): \W?tools(?![\w.\[])"
)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}


@dataclass(frozen=True)
class Failure:
    kind: Kind
    summary: str  # our words
    detail: str = ""  # the words of the server or of a library, which may repeat a credential
    wait: float | None = None  # seconds that the server asked for
    from_api: bool = False  # whether it shows that the URL leads to a model server
    status: int | None = None
    timed_out: bool = False
    was_cut: bool = False  # a reply had begun, so tokens may be billed for it


def classify(status: int, headers: Mapping[str, str], body: bytes, value: Any) -> Failure:
    """Explain a reply that holds no result. `value` is the decoded body, or None if it is not JSON."""
    text = body[:100_000].decode(errors="replace")
    summary = f"HTTP {status}"
    wait = retry_after(headers, text)
    if 300 <= status < 400:
        target = re.sub(r"(?<=//)[^/]*@|[?#].*", "", headers.get("Location", ""))  # without login and query
        return Failure("misdirected", f"{summary}, a redirect, which is not followed", target)
    if value is None and re.match(r"\s*<(!doctype|html|head|body|h1|title)", text, re.IGNORECASE):
        return _classify_page(status, text, wait)

    error = _find_error(value)
    detail = text if error is None else _message_of(error) or text
    if status < 300:
        if error is None:
            what = "is not JSON" if value is None else "holds no complete reply"
            return Failure("transient", f"{summary} with a body that {what}", text, wait, value is not None)
        summary, status = f"an error inside {summary}", _status_of(error)
        text = json.dumps(error, ensure_ascii=False)  # the rest may be the model's own words, on any subject
    kind = _kind_of(status, text.lower())
    if kind == "over_rate_limit":
        status = 413  # a 429 would slow down the other requests
    return Failure(kind, summary, detail, wait, kind not in ("bad_key", "forbidden", "misdirected"), status)


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """Seconds to wait, from `retry-after-ms`, `Retry-After` in either form, Google's `retryDelay` or Azure's words."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    given = headers.get("Retry-After", "")
    if (seconds := _number(given)) is not None:
        return seconds
    if (until := _timestamp(given)) is not None:
        return max(0.0, until - time.time())
    found = re.search(r'"retryDelay":\s*"([\d.]+)s"|[Rr]etry after (\d+) seconds', body)
    return _number(found[1] or found[2]) if found else None


def kind_in_words(text: str) -> Kind | None:
    """The failures that a model can cause, which servers report with any status."""
    text = text.lower()
    if _GARBLED.search(text):  # first, since such an error quotes the model
        return "garbled"
    if (_OVER_WINDOW.search(text) or _LONG_INPUT.search(text)) and not _RATE_LIMIT.search(text):
        return "overflow"
    return None


def _kind_of(status: int, text: str) -> Kind:
    if status == 401 or (status == 400 and _BAD_KEY.search(text)):
        return "bad_key"
    if status == 402 or _QUOTA.search(text):
        return "quota"
    if status in (413, 429) and _is_over_rate_limit(text):
        return "over_rate_limit"
    if status == 429 and (period := _PERIOD.search(text)) and period["long"]:  # any later one is in advice
        return "quota"
    if (kind := kind_in_words(text)) and (status != 429 or "context" in text):
        return kind
    if "overloaded_error" in text:
        return "transient"
    if status != 429 and _NEEDS_RESPONSES.search(text):
        return "needs_responses"
    if _NO_TOOLS.search(text):  # llama.cpp says so with a 500
        return "no_tools"
    if status in (400, 422) and _UNKNOWN_MODEL.search(text):
        return "unknown_model"
    if status == 403:
        return "forbidden"
    if status in (404, 405, 407):
        return "misdirected"
    if status in (408, 409, 424, 429, 498, 499) or status >= 500 or _RATE_LIMIT.search(text) or _DOWN.search(text):
        return "transient"
    return "unsupported" if _UNSUPPORTED.search(text) else "rejected"


def _is_over_rate_limit(text: str) -> bool:
    if (amounts := _REQUESTED.search(text)) and int(amounts[2]) > int(amounts[1]):
        return True
    return "request too large" in text and _RATE_LIMIT.search(text) is not None


def _classify_page(status: int, page: str, wait: float | None) -> Failure:
    kind = _kind_of(status, "")
    # A gateway's page for 502 or 429 is an outage. 501 is what a plain file server says to a POST.
    if status < 300 or status == 501:
        kind = "web_page"
    elif kind == "rejected" and status != 413:
        kind = "misdirected"
    title = re.search(r"<title>([^<]*)<", page, re.IGNORECASE)
    return Failure(kind, f"HTTP {status} with an HTML page", title[1] if title else "", wait, status=status)


def _find_error(value: Any) -> Any:
    if isinstance(value, list) and value:  # Gemini wraps its errors in an array
        value = value[0]
    if not isinstance(value, dict):
        return None
    if value.get("error"):
        return value["error"]
    if value.get("choices"):
        return _find_error(value["choices"])
    return value if value.get("object") == "error" or isinstance(value.get("message"), str) else value.get("detail")


def _message_of(error: Any) -> str:
    if not isinstance(error, dict):
        return error if isinstance(error, str) else ""
    metadata = error.get("metadata")  # where OpenRouter keeps the words of the provider behind it
    parts = (error.get("message"), metadata.get("raw") if isinstance(metadata, dict) else None)
    return " ".join(part for part in parts if isinstance(part, str))


def _status_of(error: Any) -> int:
    """The status that an error inside a 200 stands for."""
    if not isinstance(error, dict):
        return 500
    for field in ("code", "status", "status_code"):
        if re.fullmatch(r"[45]\d\d", str(error.get(field))):
            return int(error[field])
    return _STATUS_OF_TYPE.get(str(error.get("type"))) or _STATUS_OF_TYPE.get(str(error.get("code")), 500)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
