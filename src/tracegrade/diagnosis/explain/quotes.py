"""Picks the sentences of a conversation that bear on a mistake."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from ..._util.values import is_number, shorten
from ...grading.evidence import mentions
from ...grading.tool_schemas import words_of
from ...trace import Trace
from .origin import TranscriptMessage, transcript

Terms = Mapping[Any, float]  # a value or a `Word`, and how much a mention of it counts

_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=\d\d[.!?])\s+|(?<=[。！？])|(?:\n|\\n)+")  # noqa: RUF001
_MARKUP = re.compile(r"\*\*|^\s*(?:[-*•]|\d\.)\s+|###\w+###")
_REFUSAL = re.compile(
    r"\b(?:can ?not|(?:can|won)['\u2019]t|unable|unfortunately|ineligible)\b"
    r"|(?:\bnot|n['\u2019]t) (?:be )?(?:able|eligible|allowed|permitted|possible|qualify|meet)\b"
)
_COURTESY = re.compile(r"hesitate|\bif you\b|\bor not\b|\?")
_FILLER = frozenset({"id", "ids", "new", "get", "set", "the", "and", "for", "to", "of", "by", "user", "number"})
_GENERAL_VERBS = frozenset(
    {"issue", "make", "process", "create", "submit", "send", "update", "modify", "change", "add"}
)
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
    return [Word(word.rstrip("es")[:6] if len(word) > 4 else word) for word in words_of(name) if word not in _FILLER]


def action_of(tool: str) -> list[Word]:
    """The word by which people speak of a call: "cancel" for cancel_order, but "refund" for issue_refund."""
    words = words_in(tool)
    return words[-1:] if _GENERAL_VERBS.intersection(words_of(tool)[:1]) else words[:1]


def is_mentioned(text: str, term: Any) -> bool:
    """The text must be in lower case."""
    if isinstance(term, Word):
        return bool(re.search(rf"\b{term.stem}" + r"\b" * (len(term.stem) < 3), text))
    if isinstance(term, str):
        term = term.lstrip("#")
        return len(term) > 1 and any(mentions(text, each) for each in (term, term + "s", term.replace("_", " ")))
    return is_number(term) and mentions(text, term)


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
                lower = text.casefold()
                if found := {term for term in terms if is_mentioned(lower, term)}:
                    yield message, text, found


def _quote(speaker: Literal["user", "agent"], message: TranscriptMessage, text: str) -> Quote:
    shown = shorten(text, _WIDTH)
    return {"speaker": speaker, "message": message.message, "turn": message.turn, "step": message.step, "text": shown}
