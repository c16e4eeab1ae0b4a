"""Finds the message in which the agent gave a wrong answer, or failed to give one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...._util.values import scalars
from ....trace import CheckResult
from ..origin import field_holding, first_appearance, wrong_reply_at
from ..quotes import Word, words_in
from .dialogue import Dialogue, Finding
from .wording import is_conditional, mentions_any, sentences

_ASKS = re.compile(r"\b(?:to know|tell me|how (?:many|much)|what|which|total)\b")
_WANTS_TO_KNOW = re.compile(r"\b(?:wants? to know|ask (?:for|about|what|how)|find out)\b(.+)")
_FILLER = frozenset({"your", "that", "this", "they", "them", "with", "have", "will", "what", "much", "many", "from"})


def of_answers(talk: Dialogue, checks: Sequence[CheckResult], *, is_alone: bool) -> Iterator[Finding]:
    """For each failed check of the agent's words. Beside a wrong call, one counts only where the words show it."""
    due = [str(value) for check in checks for value in scalars(check.expected)]
    for check in (check for check in checks if not check.passed):
        step, wrong = wrong_reply_at(talk.trace, check)
        wanted = next(scalars(check.expected), None)
        if step is None:
            continue
        if check.step is not None:
            yield Finding(talk.at_step(step), "agent", "The agent said here what it must not say.")
        elif wrong is not None and str(wrong) not in due and (is_alone or _answers_a_question(talk, step, wrong)):
            yield Finding(talk.at_step(step), "agent", f"The agent first gave {wrong} here, where {wanted} was due.")
        elif finding := _answered_without(talk, wanted):
            yield finding
        elif is_alone:
            at = talk.at_step(min(step, talk.handed_over_at or step))
            lacking = Finding(at, "agent", "The agent's reply here lacks what it had to say.")
            yield talk.lasting_fault() or _never_asked(talk) or lacking


def _answers_a_question(talk: Dialogue, step: int, value: Any) -> bool:
    """Whether the sentence that gives the value shares a long word, or the last, with a question of the user's."""
    asked = (part for each in talk.before(step) if each.source == "user" for part in sentences(each.text))
    words = {
        word for part in asked if _ASKS.search(part) for word in re.findall(r"[^\W\d]{5,}|[^\W\d]{3,}(?=\?)", part)
    }
    giving = (part for part in sentences(talk.at_step(step).text.casefold()) if mentions_any(part, [value]))
    return any(mentions_any(part, words) for part in giving)


def _answered_without(talk: Dialogue, wanted: Any) -> Finding | None:
    """The agent had read the value in a field that the user asks about by name, and its answer names that field."""
    read = first_appearance(talk.trace, wanted, len(talk.messages)) if wanted is not None else None
    if not (read and read.call and (name := field_holding(read.text, wanted))):
        return None
    word = words_in(name)[:1]
    question = next((each for each in talk.spoken if each.source == "user" and mentions_any(each.text, word)), None)
    for each in talk.after(question) if question else ():
        if (each.step or 0) > (read.step or 0) and mentions_any(each.text, word):
            return Finding(each, "agent", f"The agent answered here without the {name} that it had read.")
    return None


def _never_asked(talk: Dialogue) -> Finding | None:
    """The instructions have a question, and the user left without a word of it."""
    users = [each for each in talk.spoken if each.source == "user"]
    if not (talk.instructions and users and talk.trace.ending == "finished") or talk.handed_over_at:
        return None
    said = " ".join(each.text for each in users)
    for sentence in sentences(talk.instructions):
        if (found := _WANTS_TO_KNOW.search(sentence)) and not is_conditional(sentence):
            words = [Word(word[:5]) for word in re.findall(r"[a-z]{4,}", found[1]) if word not in _FILLER]
            elsewhere = talk.instructions.replace(sentence, "")
            own = [word for word in words if not mentions_any(elsewhere, [word])]
            if own and not mentions_any(said, own) and not _ASKS.search(said):
                return Finding(users[-1], "user", "The user ended without asking the question in its instructions.")
    return None
