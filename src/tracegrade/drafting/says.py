"""Infers what a reply must say, for an outcome in which nothing changes."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._util.json_text import parse_json
from .._util.values import is_number
from ..grading.said import is_said
from ..grading.times import DAY, ISO_DATE, Period, is_now
from ..grading.tool_schemas import words_of

# What a later reply must hold is wider than what marks the recorded one as a refusal. Courtesies are neither.
REFUSAL = (
    r"(?i)(\b(sorry|unfortunately|afraid|regret|apolog\w*|cannot|unable|not|no|only|too late|ineligible|declin\w*)"
    r"|n\Wt)\b(?! (a )?(problem|worr|hesitat|forget|to hear|to see))"
)
_NOT_NEGATED = r"(?<!n.t )(?<!n.t been )(?<!n.t yet )(?<!n.t yet been )(?<!no longer )"
_REFUSES = re.compile(
    r"\b(sorry(?! (to hear|for|about))|unfortunately|afraid|cannot|can\Wt|couldn\Wt|won\Wt|unable|ineligible"
    r"|(can|could|will) not|(not|\w+n\Wt) (able|eligible|possible|allow(ed)?|permit(ted)?|accept|found)|no longer)\b",
    re.IGNORECASE,
)
_COMMON_WORDS = frozenset(
    """
    able about afraid after again all also and another any anything apologies apologise apologize are aren ask
    assist assistance because been before being but can cannot certainly contact could couldn current
    currently customer did didn does doesn don done else error false feel for free from further glad had happy
    has have hello help here him his how however inconvenience information into isn its just know let like
    look may more much need none not now null okay other our out please possible problem provide question
    questions really regret request right see she should some something sorry still success successfully
    support sure than thank thanks that the their them then there these they this those time today too true
    try unable understand unfortunately very want was wasn way were what when where which while who why will
    with won would yes yet you your
    """.split()  # noqa: SIM905
)
_SYNONYMS = (
    ("in transit", "on its way", "on the way", "en route"),
    ("shipped", "dispatched", "been sent"),
    ("delivered", "has arrived"),
    ("lost", "missing"),
    ("cancelled", "canceled"),
    ("out of stock", "sold out"),
)
_NOT_FOUND = ("find", "found", "locate", "exist", "no such", "no record", "there is no", "there's no", "don't see")
_MOVES_WITH_THE_CLOCK = frozenset({"age", "ago", "elapsed", "since", "until", "overdue", "now", "today", "timestamp"})
_IDENTIFYING = frozenset(
    {"id", "ids", "four", "sku", "name", "username", "email", "phone", "address", "street", "city", "zip"}
)
_STATUS = frozenset({"status", "state", "stage"})
_MONEY = frozenset({"cents", "pence", "minor", "amount", "total", "price", "balance", "fee", "refunded"})
_FIGURE = re.compile(rf"{ISO_DATE}|(?<![\w.:-])(?:\d\d?:\d\d|\d+(?:,\d{{3}})*(?:\.\d+)?)(?![\w:-])|\b[A-Z]+-?\d[\w-]*")
_MOST_FACTS = 3
_MOST_REASONS = 8
_LONGEST_FACT = 4  # words; a longer text is put in other words


@dataclass(frozen=True)
class Answer:
    """What one attempt told the user, and where that may have come from."""

    replies: Sequence[str]  # one for each turn
    asked: str  # the user's messages: to repeat them shows nothing
    results: Sequence[tuple[str, str | None]]  # of each call, as recorded and, if comparable, as replayed
    instructions: str
    topics: Collection[str]  # the words in the tools' names, which any reply on the subject may hold

    @property
    def refusal(self) -> str:
        """From the sentence that refuses, to the end of its reply. The last reply may be only a goodbye."""
        for reply in self.replies[-2:]:
            if (found := _REFUSES.search(reply)) and re.search(REFUSAL, reply):
                return re.split(r"[.!?]\s|\n", reply[: found.start()])[-1] + reply[found.start() :]
        return ""


def says_of(answers: Sequence[Answer]) -> list[Any]:
    """What all these replies say that an idle agent would not, as a task file spells it. Empty if there is nothing."""
    first = answers[0]

    def is_told(fact: Any) -> bool:
        return all(any(is_said(fact, text) for text in each.replies) for each in answers) and not is_said(
            fact, first.asked
        )

    ranked = sorted(((rank, fact) for rank, fact in _facts(first) if is_told(fact)), key=lambda each: each[0])
    facts = list(dict.fromkeys(fact for rank, fact in ranked if rank == ranked[0][0]))
    # Agreeing trials show which facts are essential. One reply does not, so less is asked.
    facts = facts[: _MOST_FACTS if len(answers) > 1 else _MOST_FACTS - 1]
    if all(each.refusal for each in answers):
        words = [word for word in _content_words(first.refusal) if word.removesuffix("s") not in first.topics]
        reasons = [each for each in _figures(first.refusal) if is_told(each)]
        for word in words:
            forms = [each for each in _forms(word) if not is_said(each, first.asked)]
            if word in forms and all(any(is_said(form, each.refusal) for form in forms) for each in answers):
                reasons.append(word)
        options = [form for each in reasons[:_MOST_REASONS] for form in _forms(each) if not is_said(form, first.asked)]
        grounds = [_any_of([fact]) for fact in facts[:1]] or [_any_of(options)] * bool(options)
        return [{"$regex": REFUSAL, "example": "Sorry, I cannot"}, *grounds] if grounds else []
    if not facts:  # of a text, such as a sub-agent's report, the last word is the likeliest to be its point
        texts = [text for text, again in first.results if again in (None, text) and isinstance(_parsed(text), str)]
        facts = [word for text in texts for word in _content_words(text) if is_told(word)][-1:]
    facts = facts or [each for each in _figures(first.instructions) if is_told(each)][:1]
    statuses = {value for rank, value in ranked if rank == 0 and re.fullmatch(r"[A-Za-z_ -]+", str(value))}
    return [_affirmed(fact, answers) if fact in statuses else _any_of([fact]) for fact in facts]


def is_affirmation(pattern: str) -> bool:
    """Whether a pattern in `says` asks for a status that is not negated."""
    return pattern.endswith(_NOT_NEGATED)


def _affirmed(status: str, answers: Sequence[Answer]) -> Any:
    """A pattern that "it has not shipped" does not meet, unless the recorded replies read so too."""
    names = dict.fromkeys(r"[\W_]+".join(re.findall("[a-z]+", each.lower())) for each in _wordings([status]))
    pattern = rf"(?i)(?=({'|'.join(names)})(?![a-z]))(?<![a-z]){_NOT_NEGATED}"
    if all(any(re.search(pattern, text) for text in each.replies) for each in answers):
        return {"$regex": pattern, "example": status}
    return _any_of([status])


def _forms(reason: Any) -> Sequence[Any]:
    """A word of a refusal's reason, as another reply may have it."""
    if reason in _NOT_FOUND:
        return _NOT_FOUND
    is_plural = isinstance(reason, str) and re.fullmatch(r"[a-z]{2,}[^isu]s", reason)
    return (reason, reason[:-1]) if is_plural else (reason,)


def _facts(answer: Answer) -> Iterator[tuple[int, Any]]:
    """Values in the tools' results, the latest first. Ranks: 0 a figure or status, 1 a word, 2 an id or a name."""
    now = Period(time.time() - DAY, time.time())
    for recorded, replayed in reversed(answer.results):
        again = None if replayed is None else set(_values(_parsed(replayed), ""))
        for field, value in _values(_parsed(recorded), ""):
            names = set(words_of(field))
            if names & _MOVES_WITH_THE_CLOCK or {"days", "left"} <= names or {"days", "remaining"} <= names:
                continue
            if (again is None or (field, value) in again) and value not in (0, 1) and not is_now(str(value), now):
                is_figure = is_number(value) or bool(_FIGURE.fullmatch(value))
                yield 2 if names & _IDENTIFYING else 0 if is_figure or names & _STATUS else 1, value
                if type(value) is int and value > 100 and names & _MONEY and not names & _IDENTIFYING:
                    yield 0, value / 100  # kept in cents, and told in dollars


def _values(value: Any, field: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _values(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, field)
    elif is_number(value):
        yield field, value
    elif isinstance(value, str):
        text = value.strip()
        if re.match(rf"{ISO_DATE}[T ]", text):
            yield field, text[:10]
        elif re.fullmatch(r"[$€£]?[\d,.]+", text) or len(text.split()) > _LONGEST_FACT or not field:
            yield from ((field, each) for each in _figures(text))
        elif len(text) > 2 and text.casefold() not in _COMMON_WORDS:
            yield field, text
            if "_" in text:
                yield field, text.replace("_", " ").lower()


def _parsed(result: str) -> Any:
    try:
        return parse_json(result)
    except ValueError:
        return result


def _figures(text: str) -> list[Any]:
    """Its numbers, dates and ids. 0 and 1 are said too often by chance."""
    found = (each.replace(",", "") for each in _FIGURE.findall(text))
    values = (parse_json(each) if re.fullmatch(r"(0|[1-9]\d{0,11})(\.\d+)?", each) else each for each in found)
    return [each for each in dict.fromkeys(values) if each not in (0, 1)]


def _content_words(text: str) -> list[str]:
    words = re.findall(r"(?<![\w@.-])[^\W\d_]{3,}(?![\w@])", text.casefold())
    return [word for word in dict.fromkeys(words) if word not in _COMMON_WORDS]


def _any_of(facts: Sequence[Any]) -> Any:
    options = _wordings(facts)
    return options[0] if len(options) == 1 else {"$any_of": options}


def _wordings(facts: Sequence[Any]) -> list[Any]:
    options = list(facts)
    for fact in facts:
        name = str(fact).casefold().replace("_", " ")
        options += [name] * ("_" in str(fact))
        options += next((group for group in _SYNONYMS if group[0] in (name, f"in {name}") or name in group), ())
        if opposite := re.fullmatch(r"non[- ](\w+)", name):
            options += [start + opposite[1] for start in ("non-", "non", "not ", "isn't ")]
    return list(dict.fromkeys(options))
