"""Picks the sentences of a conversation that bear on a mistake."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypedDict

from ..._util.values import is_number, shorten
from ...grading.evidence import mentions
from ...grading.said.dates import Calendar
from ...grading.tool_schemas import words_of
from ...trace import Trace
from .origin import TranscriptMessage, transcript

Terms = Mapping[Any, float]  # a value or a `Word`, and how much a mention of it counts

NOT_AFTER_A_TITLE = r"(?<!\b[DdMm][rs]\.)(?<!\b[Mm]rs\.)(?<!\b[Pp]rof\.)"
_SENTENCE_END = re.compile(
    rf"(?<=[^\d\s][.!?]){NOT_AFTER_A_TITLE}\s+|(?<=\d\d[.!?])\s+|(?<=[。！？])|(?:\n|\\n)+"  # noqa: RUF001
)
_MARKUP = re.compile(r"\*\*|^\s*(?:[-*•]|\d\.)\s+|###\w+###")
_REFUSAL = re.compile(
    r"\b(?:can ?not|(?:can|won)['\u2019]t|unable|unfortunately|ineligible)\b"
    r"|(?:\bnot|n['\u2019]t) (?:be )?(?:able|eligible|allowed|permitted|possible|qualify|meet)\b"
)
_COURTESY = re.compile(r"hesitate|\bif you\b|\bor not\b|\?")
_FILLER = frozenset({"id", "ids", "new", "get", "set", "the", "and", "for", "to", "of", "by", "user", "number"})
EMPTY_VERBS = frozenset({"issue", "make", "process", "submit", "take", "request", "place"})  # the noun is the action
_GENERAL_VERBS = EMPTY_VERBS | {"create", "send", "update", "modify", "change", "add"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:$|[T ]\d\d:)")
_ISO_TIME = re.compile(r"\d\d:\d\d(?::\d\d)?")
_WIDTH = 220
_ENOUGH = 1  # the weight of a term for which a sentence is quoted; lesser terms only rank sentences
TELLING = 2  # the weight of a term that is worth a sentence of its own


class Quote(TypedDict):
    """A sentence from a message, which is counted as in `broke_at_message`. Only the agent's has a `step`."""

    speaker: Literal["user", "agent"]
    message: int | None
    turn: int | None
    step: int | None
    text: str


class Word(NamedTuple):
    """A word of a tool's or a field's name. It is found with other endings too, as "cancel" is in "cancelled"."""

    stem: str


def words_in(name: str) -> list[Word]:
    stems = (word.rstrip("es") if len(word) > 4 else word for word in words_of(name) if word not in _FILLER)
    return [Word(stem.removesuffix("ment")[:6] if len(stem) > 6 else stem) for stem in stems]


def action_of(tool: str) -> list[Word]:
    """The word by which people speak of a call: "cancel" for cancel_order, but "refund" for issue_refund."""
    words = words_in(tool)
    return words[-1:] if _GENERAL_VERBS.intersection(words_of(tool)[:1]) else words[:1]


def is_mentioned(text: str, term: Any) -> bool:
    """The text must be in lower case."""
    if isinstance(term, Word):
        return bool(re.search(rf"\b{term.stem}" + r"\b" * (len(term.stem) < 3), text))
    if isinstance(term, str) and (moment := _moment(term)):
        return term.casefold() in text or _calendar(text).holds(moment)
    if isinstance(term, str):
        term = term.lstrip("#")
        return len(term) > 1 and any(mentions(text, each) for each in (term, term + "s", term.replace("_", " ")))
    return is_number(term) and mentions(text, term)


def _moment(text: str) -> date | time | None:
    """A date or a time in ISO form, which people say in other ways. Of both together, the date."""
    try:
        if _ISO_DATE.match(text):
            return date.fromisoformat(text[:10])
        return time.fromisoformat(text) if _ISO_TIME.fullmatch(text) else None
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _calendar(text: str) -> Calendar:
    return Calendar(text.title())  # a month such as March counts only with its capital


def user_quotes(trace: Trace, terms: Terms, before_step: int | None) -> list[Quote]:
    """The sentence that mentions the most, and a second if it has a telling term that the first lacks."""
    sentences = list(_sentences(trace, "user", before_step, terms))
    # Where the user spoke only once, that is the request, however little it shares with the call.
    least = _ENOUGH if any(event.turn > 1 for event in trace.events) else _ENOUGH / 2
    chosen: list[int] = []
    for _ in range(2):
        weights = [[terms.get(term, 0) for term in found] for _, _, found in sentences]
        scores = [sum(each) * (max(each) >= least) for each in weights]
        if not any(scores):
            break
        chosen.append(at := scores.index(max(scores)))
        terms = {term: weight for term, weight in terms.items() if weight >= TELLING and term not in sentences[at][2]}
    return [_quote("user", *sentences[at][:2]) for at in sorted(chosen)]


def refusal(trace: Trace, terms: Terms) -> list[Quote]:
    """The sentence in which the agent said that it would not do a thing, if there is one. English only."""
    refusals = [
        (sum(terms[term] for term in found), message, text)
        for message, text, found in _sentences(trace, "agent", None, terms)
        if _REFUSAL.search(text.lower()) and not _COURTESY.search(text.lower())
    ]
    best = max(refusals, key=lambda each: each[0], default=None)
    return [_quote("agent", *best[1:])] if best and best[0] >= TELLING else []


def exchange_about(trace: Trace, step: int, values: Sequence[Any]) -> list[Quote]:
    """The sentence of a step that gave one of these values, after the sentence of the user's that it answers."""
    said = _sentences(trace, "agent", step + 1, dict.fromkeys(values, 1))
    for message, text, _ in said:
        if message.step == step:
            terms = {word: _ENOUGH for word in words_in(text) if len(word.stem) > 3}
            return [*user_quotes(trace, terms, step)[:1], _quote("agent", message, text)]
    return []


def _sentences(
    trace: Trace, speaker: str, before_step: int | None, terms: Terms
) -> Iterator[tuple[TranscriptMessage, str, set[Any]]]:
    said = {step.index: step.text for step in trace.steps}  # a transcript adds the arguments of the step's calls
    for message in transcript(trace):
        if before_step is not None and (message.step or 0) >= before_step:
            return
        if message.source == speaker:
            for part in _SENTENCE_END.split(message.text if message.step is None else said[message.step]):
                text = _MARKUP.sub("", part).strip()
                lower = text.casefold().replace("mail address", "mail")  # which is no address to ship to
                if found := {term for term in terms if is_mentioned(lower, term)}:
                    yield message, text, found


def _quote(speaker: Literal["user", "agent"], message: TranscriptMessage, text: str) -> Quote:
    shown = shorten(text, _WIDTH)
    return {"speaker": speaker, "message": message.message, "turn": message.turn, "step": message.step, "text": shown}
