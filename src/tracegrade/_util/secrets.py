"""Finds credentials in text and replaces each with a marker, from which it can be restored for grading.

A marker is `[redacted:VARIABLE:tag]`, or `[redacted:tag]` if no variable held the secret. The tag is part of a hash, so
two secrets get two markers. What is known to be secret is shared by the whole process.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, quote_plus, unquote

REDACTED = "[redacted]"
MARKER = re.compile(r"\[redacted:(?:([A-Za-z0-9_.]+):)?([a-p]{4,})\]")

_SECRET_NAME = re.compile(
    r"((^|[_-])(api_?key|key|key_base|token|secret|authorization|credentials?|pat)|password|passwd|passphrase)$", re.I
)
_PASSWORD_VARIABLE = re.compile(r"PASSWORD|PASSWD|PASSPHRASE|_(PASS|PWD|PW)(_\d+)?$")
_TOKEN_VARIABLE = re.compile(r"(SECRETS?|TOKEN|(API|ACCESS|PRIVATE)_?KEYS?|CREDENTIALS?|(^|_)(PAT|AUTH))(_|\d*$)")
_KEY_VARIABLE = re.compile(r"(^|_)(KEY|AUTHORIZATION|COOKIE|SALT)(_?\d+)?$|WEBHOOK")
# PASSWORD_RESET_URL and TOKEN_FILE say something about a secret, and hold none.
_SETTING_VARIABLE = re.compile(
    r"(?<!WEBHOOK)_(URL|URI|ENDPOINT|HOST|DOMAIN|FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|EMAIL|ID|ARN|ENV|TYPE|MODE|METHOD"
    r"|PROVIDER|BACKEND|HEADER|ALGORITHM|ISSUER|AUDIENCE|SCOPES?|POLICY|SUBJECT|MESSAGE|LENGTH|LIMIT|TTL|TIMEOUT|SECONDS)$"
)
_SETTING_IN_VALUE = re.compile(r"(?i)(?:^|[\s;?&])\w*(?:(password|pwd)|key|token|secret|sig)=([^\s;&]+)")
_PLACEHOLDER = re.compile(
    r"(?i)(my|your|db)?[_-]?(pass(word|wd)?|pwd?|secret|postgres(ql)?|mysql|redis|admin|root|guest|user|test(ing)?"
    r"|example|default|changeme|none|null|true|false|enabled|disabled|required|x+)|\W+|[$%<{\[].*[}>\]s]|\$[A-Z_]+"
)
# A token may also stand in the user's place, with no password.
_URL_PASSWORD = (
    r"://(?:[^\s:/?#@\"'\\]{0,200}:|(?=\w{0,30}\d[A-Za-z]+\d)(?=\w{20,200}@))(?P<secret>[^\s/?#\"'\\]{1,200})@"
)


def _token(prefix: str, rest: str) -> str:
    # The literal comes first, which makes the search quick. A token may follow an escaped line break or URL character.
    return rf"(?P<secret>{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%\w\w{prefix})){rest})"


_RANDOM = r"(?=[\w-]{0,200}?(?:[A-Z]|\d[a-z]+\d|\d{8}))[\w-]{16,}"
_PREFIXES = {
    "sk- sk_live_ rk_live_ sk_test_ rk_test_ github_pat_ glpat- nvapi- whsec_ gsk_ xai-": _RANDOM,
    "xoxb- xoxp- xoxa- xoxr-": _RANDOM,
    "ghp_ gho_ ghu_ ghs_ ghr_ hf_ npm_": r"[A-Za-z\d]{20,}",
    "AKIA ASIA": r"[A-Z\d]{16}\b",
    "AIza": r"[\w-]{35}",
    "eyJ": r"(?<![_-]eyJ)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
}
# By a text that all the pattern's matches contain. `re` compiles each when it is first needed.
_PATTERNS = {
    "@": _URL_PASSWORD,
    "Bearer ": r"Bearer (?P<secret>(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{19,}[\w+/-]=*)",
    "Basic ": r"Basic (?P<secret>[A-Za-z\d+/]{6,}={0,2})",
    "-----B": r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w\s+/=:,\\]|-(?!-)){32,}(?:-----END [A-Z ]+-----)?)",
    **{prefix: _token(prefix, rest) for prefixes, rest in _PREFIXES.items() for prefix in prefixes.split()},
}


def _searches(texts: Iterable[str]) -> list[tuple[str, re.Pattern[str]]]:
    """Every record is searched for all these. Skipping to a rare character is several times quicker than `in`."""
    by_character: dict[str, list[str]] = {}
    for text in texts:
        start, rare, end = re.split(r"([A-Z@_-])", text, maxsplit=1)
        by_character.setdefault(rare, []).append(f"(?<={start}{rare}){end}")
    return [(rare, re.compile(f"{rare}(?:{'|'.join(rest)})")) for rare, rest in by_character.items()]


_SEARCHES = _searches(_PATTERNS)
_JSON_STRING = re.compile(r'(?:"(\w+)": ?)?("[^"\\]*(?:\\.[^"\\]*)*")(:?)')
# Fields whose values are tracegrade's own words or names, which a password that is an ordinary word must not replace.
_OWN_FIELDS = {"type", "role", "status", "kind", "op", "ending", "error", "actor", "verdict", "tool", "task", "id"}
_LONG = 20  # characters, from which a secret cannot be guessed from its tag
_FRAGMENT = 16  # characters at either end of a long token, by which it is known after something cut it
_MOST_WRONG_TAGS = 32  # in one text. More are guesses at a short secret's tag
_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # a digit in a marker could be read as an amount


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class _Known(NamedTuple):
    name: str  # of the variable, with the encoding if it is not the plain value
    pattern: re.Pattern[str] | None  # for a short secret, which counts only where it stands alone
    is_word: bool


class _Registry:
    """Other threads read it, so its tables are replaced and never changed."""

    def __init__(self) -> None:
        self.known: dict[str, _Known] = {}
        self.variables: dict[str, str] = {}  # values by the name in their marker, as they are set now
        self.needles: tuple[str, ...] = ()
        self.by_tag: dict[str, str] = {}
        self._environment: object = None

    def refresh(self) -> None:
        """Variables may be set at any time, as by dotenv. Reading `os.environ` itself would take 50 times as long."""
        current = dict(getattr(os.environ, "_data", os.environ))
        if current != self._environment:
            variables = sorted((os.fsdecode(name), os.fsdecode(value)) for name, value in current.items())
            found = [each for name, value in variables for each in _in_variable(name, value.strip())]
            named = [form for name, value in found for form in _forms(name, value)]
            self.variables = dict(named)
            self.add(named)
            self._environment = current

    def add(self, forms: Iterable[tuple[str, str]]) -> None:
        known, names = dict(self.known), dict[str, str]()
        for name, value in forms:
            names.setdefault(value, name)  # most encodings leave most values as they are
        for value, name in names.items():
            if value in known and (not name or self.variables.get(known[value].name) == value):
                continue
            is_word = len(value) < 16 and value.replace("_", "").isalpha()
            edge = r"[\w/-]" if is_word else r"\d" if value.isdigit() else "[A-Za-z0-9]"
            alone = rf"(?:(?<!{edge})|(?<=\\[nrt])|(?<=%\w\w)){re.escape(value)}(?!{edge})"
            known[value] = _Known(name, re.compile(alone) if is_word or len(value) < 8 else None, is_word)
            self.tag(value)
        # As they look in JSON too, so that one test serves text and encoded records.
        needles = {each for value in known for end in _ends(value) for each in (end, _escaped(end))}
        self.known, self.needles = known, tuple(needles)

    def tag(self, value: str) -> str:
        digest, size = _hash(value), 12 if len(value) >= _LONG else 4
        while self.by_tag.setdefault(digest[:size], value) != value:
            size += 1
        return digest[:size]


_registry = _Registry()


def _hash(value: str) -> str:
    return hashlib.sha256(b"tracegrade:" + value.encode(errors="replace")).hexdigest().translate(_LETTERS)


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _is_token(value: str) -> bool:
    # Placeholders such as "none" or "not-needed" are also ordinary words, which a trace must keep.
    return len(value) >= 16 or (len(value) >= 8 and any(map(str.isdigit, value)))


def _is_password(value: str) -> bool:
    return len(value) >= (6 if value.isalpha() or value.isdigit() else 4) and not _PLACEHOLDER.fullmatch(value)


def _in_variable(name: str, value: str) -> Iterator[tuple[str, str]]:
    """The secrets in a variable: all of it, or the parts of a URL or a connection string."""
    name, upper = re.sub(r"[^A-Za-z0-9_]", "_", name), name.upper()
    if not _SETTING_VARIABLE.search(upper) and (
        (_PASSWORD_VARIABLE.search(upper) and _is_password(value))
        or (_TOKEN_VARIABLE.search(upper) and _is_token(value) and not os.path.exists(value))  # noqa: PTH110
        # A short value under a name such as ORDER_KEY may well be data.
        or (_KEY_VARIABLE.search(upper) and len(value) >= _LONG)
    ):
        yield name, value
        return
    parts = [value[start:end] for start, end in _by_pattern(value)]
    parts += [part for word, part in _SETTING_IN_VALUE.findall(value) if (_is_password if word else _is_token)(part)]
    for number, part in enumerate(dict.fromkeys([*parts, *map(unquote, parts)]), 1):
        if _is_password(part):
            yield name if part == value else f"{name}.{number}", part


def _forms(name: str, value: str) -> Iterator[tuple[str, str]]:
    data = value.encode(errors="replace")
    yield name, value
    encodings = {
        "url": quote(data, safe=""),
        "path": quote(data),
        "form": quote_plus(data),
        "json": _escaped(value),
        "json2": _escaped(_escaped(value)),  # a tool's JSON reply, quoted in a message
        "ascii": json.dumps(value)[1:-1],
        "slashes": _escaped(value).replace("/", r"\/"),
        "repr": repr(value)[1:-1],
        "reprjson": _escaped(repr(value)[1:-1]),  # a printed dict, in a tool's JSON reply
        "pointer": value.replace("~", "~0").replace("/", "~1"),
        "lower": value.casefold() if len(value) >= _LONG else value,  # as a grade may quote it
        "base64": base64.b64encode(data).decode(),
    }
    yield from ((name and f"{name}.{encoding}", form) for encoding, form in encodings.items())


def _ends(value: str) -> tuple[str, ...]:
    is_token = len(value) >= 2 * _FRAGMENT and re.fullmatch(r"[\w+=-]+|(?=.*[A-Z])[A-Za-z\d+=/]+", value)
    return (value[:_FRAGMENT], value[-_FRAGMENT:]) if is_token else (value,)


def _by_pattern(text: str) -> Iterator[tuple[int, int]]:
    if not any(rare in text and search.search(text) for rare, search in _SEARCHES):
        return
    for anchor, pattern in _PATTERNS.items():
        if anchor in text:
            for found in re.finditer(pattern, text, re.ASCII):
                secret = found["secret"]
                if (
                    _is_login(secret)
                    if anchor == "Basic "
                    else not (_PLACEHOLDER.fullmatch(secret) or "redacted" in secret)
                ):
                    yield found.span("secret")


def _is_login(encoded: str) -> bool:
    with contextlib.suppress(ValueError):
        login = base64.b64decode(encoded).decode()
        return ":" in login and login.isprintable()
    return False


def _by_value(text: str, value: str, pattern: re.Pattern[str] | None) -> Iterator[tuple[int, int]]:
    if pattern:
        yield from (found.span() for found in pattern.finditer(text))
        return
    head, *tail = _ends(value)
    for found in re.finditer(re.escape(head), text):
        start = found.start()
        yield start, start + _shared(text[start : start + len(value)], value)
    for found in re.finditer(re.escape(tail[0]), text) if tail else ():
        end = found.end()
        yield end - _shared(text[max(0, end - len(value)) : end][::-1], value[::-1]), end


def _shared(text: str, value: str) -> int:
    return len(os.path.commonprefix([text, value]))  # noqa: RUF071 (they are not paths)


def _replace(text: str, *, words: bool = True) -> str:
    known, spans = _registry.known, list(_by_pattern(text))
    for value, each in known.items() if any(map(text.__contains__, _registry.needles)) else ():
        if (words or not each.is_word) and (value[:_FRAGMENT] in text or value[-_FRAGMENT:] in text):
            spans += _by_value(text, value, each.pattern)
    if not spans:
        return text
    # A match may run on past a known secret, into text that is not part of it.
    whole = {start for start, end in spans if end - start >= _LONG and text[start:end] in known}
    spans = [(start, end) for start, end in spans if start not in whole or text[start:end] in known]
    markers = {found.span() for found in MARKER.finditer(text)}
    pieces, done = [], 0
    for start, end in sorted([*spans, *markers], key=lambda span: (span[0], -span[1])):
        if end > done:
            value = text[max(start, done) : end]
            name = f"{known[value].name}:" if value in known and known[value].name else ""
            pieces += [
                text[done:start],
                value if (start, end) in markers else f"[redacted:{name}{_registry.tag(value)}]",
            ]
            done = end
    return "".join([*pieces, text[done:]])


def find_secrets(text: str) -> list[tuple[int, int]]:
    """Where the text holds what has the form of a credential, such as a token with a known prefix."""
    return list(_by_pattern(text))


def as_keys(pointer: str, document: str) -> str:
    """A secret with `/` is escaped in a JSON pointer, and so has another marker there than as a key of the document."""

    def plain(found: re.Match[str]) -> str:
        name = (found[1] or "").removesuffix(".pointer")
        key = name != found[1] and name and re.search(rf"\[redacted:{re.escape(name)}:[a-p]+\]", document)
        return key[0] if key else found[0]

    return MARKER.sub(plain, pointer)


def remember(values: Iterable[str | None], *, passwords: bool = False) -> None:
    """Treat these as secrets from now on. Unless they are known to be passwords, short ones are taken for data."""
    _registry.refresh()
    stripped = {value.strip() for value in values if value} - _registry.known.keys()
    for value in filter(_is_password if passwords else _is_token, stripped):
        names = [
            name for name, held in os.environ.items() if held.strip() == value and re.fullmatch(r"\w+", name, re.A)
        ]
        _registry.add(_forms(min(names, default=""), value))


def remember_settings(variables: Mapping[str, str], command: Sequence[str] = ()) -> None:
    """The secrets among another program's variables and arguments, by the rules for this process's variables."""
    pairs = [*variables.items(), *(word.partition("=")[::2] for word in command), *(("", word) for word in command)]
    pairs += [(flag, word) for flag, word in itertools.pairwise(command) if re.fullmatch(r"-[\w-]+", flag)]
    for name, value in pairs:
        if not re.search(r"\{\w+\}", value):  # a placeholder, filled in later
            remember((each for _, each in _in_variable(name.replace("-", "_"), value)), passwords=True)


def scrub(text: str) -> str:
    """The text with a marker in place of each secret. Scrubbing it again changes nothing."""
    _registry.refresh()
    return _replace(text)


def scrub_json(text: str) -> str:
    """Only inside strings: a secret made of digits may also be part of a number."""
    _registry.refresh()
    if not (any(map(text.__contains__, _registry.needles)) or any(_by_pattern(text))):
        return text
    hits = [needle for needle in (*_registry.needles, *_PATTERNS) if needle in text]

    def replace(found: re.Match[str]) -> str:
        field, string, colon = found.groups()
        if not any(map(found[0].__contains__, hits)):
            return found[0]
        value = json.loads(string)
        clean = _replace(value, words=not (value.isidentifier() and (colon or field in _OWN_FIELDS)))
        key = (
            f'"{_replace(field, words=False)}"{found[0][len(field) + 2 : found.start(2) - found.start()]}'
            if field
            else ""
        )
        return key + (string if clean == value else json.dumps(clean, ensure_ascii=False)) + colon

    return _JSON_STRING.sub(replace, text)


_Document = TypeVar("_Document", bound=Mapping[str, Any])


def scrubbed(document: _Document) -> _Document:
    text = json.dumps(document, ensure_ascii=False)
    return document if (clean := scrub_json(text)) == text else json.loads(clean)


def masked(text: str) -> str | None:
    """JSON as it would be whatever the variables held, or None if it holds no secret."""
    clean = scrub_json(text)
    return MARKER.sub(lambda found: f"[redacted:{found[1] or found[2]}]", clean) if "[redacted:" in clean else None


def anonymous(text: str) -> str:
    """Scrubbed text that does not tell one secret from another."""
    return MARKER.sub(REDACTED, text)


class Restored(NamedTuple):
    text: str
    changed: frozenset[str] = frozenset()  # the markers that may not stand for what they stood for
    missing: frozenset[str] = frozenset()  # those of them that no variable holds now


def restore_json(
    text: str, *, trusted: bool, nearby: Iterable[str] = (), genuine: Container[str] | None = None
) -> Restored:
    """Put secrets back. A variable's marker gets its present value, as the suite's own code would.

    Args:
        trusted: whether the text may name variables. If not, it gets the value of none.
        nearby: texts that may hold a secret which is not known otherwise. They are read only if one is missing.
        genuine: for a text that an agent had a hand in, the markers that it cannot have made up. Any other gets only
            the secret that its tag fits.
    """
    if "[redacted:" not in text:
        return Restored(text)
    _registry.refresh()
    markers = {found[0]: (found[1], found[2]) for found in MARKER.finditer(text)}
    held = {
        marker: _registry.variables.get(name) or os.environ.get(name or "") for marker, (name, _) in markers.items()
    }
    doubted = set() if genuine is None else {marker for marker in markers if marker not in genuine}
    wrong = {marker for marker in doubted if not _hash(held[marker] or "").startswith(markers[marker][1])}
    held |= dict.fromkeys(wrong)
    if lost := {tag for marker, (_, tag) in markers.items() if not held[marker]} - _registry.by_tag.keys():
        sizes = set(map(len, lost))
        for each in nearby:
            for word in {each, *each.split(), *re.findall(r"[\w+/-]+", each)}:
                if any(_hash(word)[:size] in lost for size in sizes):
                    _registry.add(_forms("", word))
            scrub(each)
    values, changed, missing = {}, set(), set()
    is_guessing = sum(markers[marker][1] not in _registry.by_tag for marker in wrong) > _MOST_WRONG_TAGS
    for marker, (name, tag) in markers.items():
        value = (held[marker] if trusted else None) or _registry.by_tag.get(tag)
        if not trusted and value in _registry.known and _registry.known[value].name:
            value = None
        if is_guessing and marker in doubted and len(value or "") < _LONG:
            value = None
        if value:
            values[marker] = _escaped(value)
        if not value or (name and not held[marker]):
            missing.add(marker)
        elif not _hash(value).startswith(tag):
            changed.add(marker)
    text = MARKER.sub(lambda found: values.get(found[0], found[0]), text)
    return Restored(text, frozenset(changed | missing), frozenset(missing))
