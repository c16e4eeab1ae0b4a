"""Evidence that a task's instructions do not determine the value that it expects. In doubt there is none."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ...._util.values import is_number, plain, same, scalars
from ....grading.matching import NO_INFO
from ....grading.tool_schemas import words_of
from ....trace import Call
from ..case import FailedAttempt
from ..kinds import names_a_record
from ..quotes import Word, words_in
from ..records import Record, differences
from .dialogue import Dialogue, Finding
from .wording import Side, alludes_to, mentions_any, name_terms, sentences

# Words that pick out one record or amount without naming a value of it.
_SELECTS = re.compile(
    r"\b(?!(?:inter|requ|sugg|hon)est\b)\w{3,}est\b|\b(?:best|most|least|less|more|max\w*|min(?:imum)?"
    r"|(?:cheap|bigg|larg|small|old|new|earli|lat|low|high|long|short|fast|heavi|light|bright|easi|hard)er"
    r"|same|similar|other|exact\w*|original\w*|default|current\w*|recent\w*|previous\w*|last|first|second|next|only"
    r"|except|under|within|today|tomorrow|yesterday|upcoming|before|after|as many|as much|not the|instead of)\b"
)
_IMPLIES_AN_AMOUNT = re.compile(
    r"(?<![\w#-])\d|\b(all|every\w*|full|whole|half|total|rest|difference|price|cost|paid|refund\w*|back|fee|no|none"
    r"|(?:an?|another) (?:hour|day|night|week|fortnight|month|quarter|year|pair|couple|dozen|hundred|thousand)"
    r"|one|two|three|four|five|six|seven|eight|nine|ten|twelve|\w+teen|(?:twen|thir|for|fif|six|nine)ty|twice|double)\b"
)
_TELLS_A_TIME = re.compile(
    r"\b(?:\w+days?|morning|afternoon|evening|night|tonight|noon|lunch|week|month|soon|asap|early|late|urgent)"
    r"|\d(?:st|nd|rd|th| ?[ap]m|:\d\d)\b"
)
_A_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d:\d\d")
_ENGLISH = re.compile(r"\b(?:the|you|your|my|with|please|and|to|for|as|it|of|this|that)\b")
_LABEL = re.compile(r"[a-z]{3,}(?:[ _-][a-z]+){0,3}|[A-Z]{2,}[_-]?\d+")


def leaves_open(talk: Dialogue, tool: str, name: str, wrong: Side, right: Side) -> bool:
    """Whether the task's words fit the wrong value of an argument as well as the needed one."""
    terms = [*wrong.terms, *right.terms]
    if not (talk.knows_the_request and _ENGLISH.search(talk.request)):  # other words may describe a value unseen
        return False
    if wrong.record and right.record:
        differing = _differing(wrong.record, right.record)
        about = " ".join(_sentences_about(talk, name, right.record, differing))
        # A number elsewhere in the instructions is about something else.
        is_described = alludes_to(talk.request, [term for term in terms if not is_number(term)], tool)
        is_described = is_described or mentions_any(about, terms) or mentions_any(talk.request, _words_of(differing))
        if any(_A_TIME.search(str(value)) for value in differing.values()):
            is_described = is_described or bool(_TELLS_A_TIME.search(talk.request))
        return wrong.record.name == right.record.name and not (is_described or _SELECTS.search(about))
    if wrong.record or right.record or alludes_to(talk.request, terms, tool):
        return False
    if is_number(wrong.value) and is_number(right.value):
        is_given = right.value == 1 or any(mentions_any(each.text.casefold(), [right.value]) for each in talk.messages)
        return not (is_given or _IMPLIES_AN_AMOUNT.search(talk.request) or _SELECTS.search(talk.request))
    is_words = bool(wrong.terms and right.terms) and all(
        isinstance(each, str) and not re.search(r"\d", each) for each in terms
    )
    return is_words and not mentions_any(talk.request, words_in(name))


def agent_could_tell(talk: Dialogue, tool: str, name: str, wrong: Side, right: Side, inherited: list[Any]) -> bool:
    """An agent has more to go by: a record's status, whose it is, what it replaces, the policy and the user."""
    if not (wrong.record and right.record):
        return True
    differing = _differing(wrong.record, right.record)
    if not (differing and _sentences_about(talk, name, right.record, differing)):
        return True
    if any(type(value) is bool or {"status", "state"} & set(words_of(field)) for field, value in differing.items()):
        return True
    in_use = [*inherited, *(value for call in talk.trace.calls for value in scalars(call.arguments))]
    own = [value for value in right.record.fields.values() if value not in (right.value, *wrong.record.fields.values())]
    said = " ".join([talk.policy, *(each.text for each in talk.spoken if each.source == "user")])
    return any(value in in_use for value in own) or alludes_to(said, [*right.terms, *_words_of(differing)], tool)


def _differing(wrong: Record, right: Record) -> dict[str, Any]:
    fields = ((name, value) for name, value in right.fields.items() if not names_a_record(name))
    return {name: value for name, value in fields if not same(value, wrong.fields.get(name))}


def _words_of(fields: dict[str, Any]) -> list[Word]:
    return [word for name in fields for word in words_in(name.rpartition(".")[2])]


def _sentences_about(talk: Dialogue, argument: str, record: Record, differing: dict[str, Any]) -> list[str]:
    """The sentences of the task that name the argument, or something that the two records share."""
    shared = (value for name, value in record.fields.items() if name not in differing and not names_a_record(name))
    topic = [*name_terms(record), *(value for value in shared if isinstance(value, str)), *words_in(argument)]
    return [each for each in sentences(talk.request) if mentions_any(each, topic)]


def unknowable(
    talk: Dialogue, case: FailedAttempt, schemas: Sequence[Any], made: Call | None, needed: Call, finding: Finding
) -> Finding | None:
    """The task expects a label or a code that is in nothing which the agent could read.

    Numbers, dates and proper names can be worked out or known, so they never count.
    """
    if finding.party != "agent" or case.passing_writes or not talk.knows_the_request:
        return None
    if not _ENGLISH.search(talk.request):  # it may give the label in its own language
        return None
    free_text = case.key.grading.tools.get(needed.tool, NO_INFO).free_text
    places = [place for place in differences(made, needed) if place.argument not in free_text]
    unknown = [place for place in places if isinstance(place.needed, str) and _LABEL.fullmatch(place.needed)]
    if made is None:  # only if it left the call because it had to ask for the value
        questions = " ".join(each for each in sentences(finding.at.text.casefold()) if "?" in each)
        places = unknown = [place for place in unknown if mentions_any(questions, words_in(place.name))]
    if not unknown or len(unknown) < len(places):
        return None
    earlier = case.reference[: next((at for at, call in enumerate(case.reference) if call is needed), 0)]
    texts = [talk.request, json.dumps([*schemas, *(agent.tools for agent in talk.trace.agents)], default=str)]
    texts += [call.result or "" for call in earlier]
    # A reply may only echo the agent's own value, but never the needed one.
    texts += [each.text for each in talk.messages if each.source != "agent"]
    readable = "\n".join(texts).casefold().replace("_", " ")
    if any(mentions_any(readable, _hints(place.needed)) for place in unknown):
        return None
    stored = json.dumps(plain(case.key.start.get()), ensure_ascii=False, default=str).casefold()
    if any(place.needed.casefold() in stored for place in unknown):
        return None
    expected = f'{unknown[0].name}="{unknown[0].needed}"'
    return Finding(
        finding.at, "task", f"The task expects {expected}, which is in no message, policy, schema or record."
    )


def _hints(label: str) -> list[Any]:
    """A code counts only whole. Any word of a label is a hint."""
    words = words_in(label) if label.islower() else []
    return [label, *(Word(word.stem[:5]) for word in words if len(word.stem) > 2)]
