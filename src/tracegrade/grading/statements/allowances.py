"""Allowances that the policy gives by case, such as "5 guest passes on the Gold plan". English only."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .counted import NUMBER, Count, fields_of, value_of
from .given import Given
from .wording import words_in

_MAX_CASES = 40
_MAX_WORDS = 2  # that tell a case from the others; with more, the cases are not worded alike
_ENTITLED = re.compile(
    r"\b(?:entitle\w*|allow\w*|gets?|receives?|ha(?:ve|s)|includes?|comes? with|take|bring|beyond|within|up to|"
    r"per|each)\b"
)
_UNSURE = re.compile(
    r"\b(?:whereas|while|but|instead|than|not|rather|vs|versus|more|remain\w*|left|still|us(?:e|ed|ing)|los[et]|"
    r"said|mentioned|expect\w*|thought|bonus|add-?ons?|plus|another|between|or)\b|n't"
)
_SUPPOSED = re.compile(r"\b(?:if|would|will|could|(?:upgrad|downgrad|switch|chang)\w*|after|new|other)\b|'(?:ll|d)")
_COUNTED = re.compile(rf"\b({NUMBER})(?=((?: [a-z-]+){{1,3}}))")
_INCLUDED = re.compile(r"\b(?:includes?|comes? with|allows?|entitled to|gets?) (?:you |up to )*\Z")
_ADDED = re.compile("add|extra|bonus|purchas", re.IGNORECASE)
_AT_MOST = "up to|at most|maximum of|no more than"
_LIMIT = re.compile(rf"\b(?:{_AT_MOST}) \Z")
_UNSURE_OF_A_LIMIT = re.compile(r"\b(?:if|with|upgrad\w*|total|together|across|not|asked|exception)\b|n't")
_EACH = re.compile(r"\b(?:each|per)\b")
_BOTH_WAYS = re.compile(r"\b(?:ways?|trip|directions?|legs|both|across)\b")
_SMALL_WORDS = frozenset({"a", "an", "and", "or", "the", "for", "is", "are", "on", "in"})


class _Case(NamedTuple):
    """A number in the policy, with the words before and after it that tell it from the others."""

    value: int
    words: tuple[frozenset[str], frozenset[str]]
    head: str  # the "guest" of "for each guest"; empty if it is not given for each of several


def by_policy(count: Count, given: Given) -> str | None:
    """The allowance of the case that the message or the records name, if the count is not that, nor a multiple."""
    text = count.sentence.lower
    marks = tuple(word for word in count.phrase[:-1] if word != "total")
    cases = next(filter(None, (_cases(each.lower, count.noun, marks) for each in reversed(given.policies))), [])
    if not cases or _UNSURE.search(text):
        return None
    # With no word such as "free", it may count what is held or needed, unless it is said of a case by name.
    if not marks and not _INCLUDED.search(count.before):
        return None
    fitting = cases
    for part in (0, 1):
        for words in itertools.islice(_evidence(count, given), 2 if marks else 1):
            if named := [each for each in fitting if each.words[part] and each.words[part] <= words]:
                fitting = [each for each in fitting if each in named or not each.words[part]]
                break
    values = {each.value for each in fitting}
    is_each = _EACH.match(count.after.lstrip()) or re.search(r"\beach \w+ \w+ \Z", count.before)
    if len(fitting) == len(cases) or count.value in values or count.is_in((*given.replies, *given.from_user)):
        return None
    if not is_each and any(_is_for_all(count, each) for each in fitting):
        return None
    records = (record for source in given.replies for record in source.reply.records[:_MAX_CASES])
    if any(count.value - value in values and _ADDED.search(key) for each in records for key, value in each.numbers):
        return None
    held = {value for _, value in fields_of(count, given)}
    asked = count.numbers_for(given.user_words())
    may_be_a_part = not _ENTITLED.search(count.before) or (not is_each and count.value in (*held, *asked))
    if (may_be_a_part and count.value < max(values)) or (not is_each and count.value in held):
        return None
    return f"the policy gives {' or '.join(map(str, sorted(values)))} in that case"


def by_limit(count: Count, given: Given) -> str | None:
    """A limit such as "up to four gift cards" that exceeds the only one that the policy sets for them."""
    if not _LIMIT.search(count.before) or count.is_in((*given.policies, *given.replies)):
        return None
    phrase = " ".join([*count.phrase[:-1], count.noun[:-1]])
    limits = {
        value_of(number) for each in given.policies for number, rest in _limits(each.lower) if rest.startswith(phrase)
    }
    if len(limits) != 1 or _UNSURE_OF_A_LIMIT.search(count.sentence.lower):
        return None
    (limit,) = limits
    # A multiple may be for several bookings or people.
    return f"the policy allows at most {limit}" if 0 < limit < count.value and count.value % limit else None


@functools.lru_cache(maxsize=32)
def _limits(policy: str) -> list[tuple[str, str]]:
    return re.findall(rf"(?:{_AT_MOST}) ({NUMBER}) (?=([a-z -]{{3,40}}))", policy)


def _is_for_all(count: Count, case: _Case) -> bool:
    """Whether it is the allowance times the heads: any number of them, unless the message gives it."""
    if not case.value or count.value % case.value:
        return False
    heads = {value_of(each) for each in re.findall(rf"\b({NUMBER}) {case.head}s\b", count.message.lower)}
    return not heads or count.value // case.value in heads or bool(_BOTH_WAYS.search(count.sentence.lower))


def _evidence(count: Count, given: Given) -> Iterator[set[str]]:
    """The words that may name a case: those of the sentence, and then those of all that bears on it."""
    yield _stems(count.sentence.lower)
    around = _stems(count.message.lower)
    if not _SUPPOSED.search(count.sentence.lower):
        texts = (*given.replies, *given.from_user)
        yield around.union(*(_stems(each.lower) for each in texts if len(each.lower) < 5000))


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words_in(text) - _SMALL_WORDS}


@functools.lru_cache(maxsize=32)
def _numbers_by_word(policy: str) -> dict[str, set[str]]:
    """A quick test for `_cases`: each of the three words after a number, with the numbers that it follows."""
    found: dict[str, set[str]] = {}
    for number, words in _COUNTED.findall(policy):
        for word in words.split():
            found.setdefault(word.removesuffix("s"), set()).add(number)
    return found


@functools.lru_cache(maxsize=256)
def _cases(policy: str, noun: str, marks: tuple[str, ...]) -> list[_Case]:
    """The places where a policy gives different numbers of such things in like words, with the words that differ."""
    if len(_numbers_by_word(policy).get(noun, ())) < 2:
        return []
    stated = re.compile(rf"(?<![\w.$])({NUMBER}) ((?:[a-z-]+ ){{0,2}}){re.escape(noun)}s?\b([^,.;\n]*)")
    found, heading = [], ""
    for sentence in re.split(r"\n|\. ", policy):
        matches = list(stated.finditer(sentence)) if noun in sentence else []
        heading = heading if matches else sentence if sentence.rstrip().endswith(":") else ""
        lead = sentence[: matches[0].start()].rpartition(": if ")[2] if matches else ""
        for each in matches:
            own = each[2].split()
            if set(own[:1]) <= set(marks) <= set(own):
                before = _stems(lead.removeprefix("if ")) or _stems(heading)
                head = re.findall("[a-z]+", each[3] if _EACH.search(each[3]) else f"none {lead}")[-1]
                head = head if _EACH.search(sentence) else ""
                found.append((value_of(each[1]), before, _stems(each[3]), head))
    if len({each[0] for each in found}) < 2 or len(found) > _MAX_CASES:
        return []
    leads, tails = set.intersection(*(each[1] for each in found)), set.intersection(*(each[2] for each in found))
    cases = [_Case(value, (frozenset(a - leads), frozenset(b - tails)), head) for value, a, b, head in found]
    return cases if all(len(words) <= _MAX_WORDS for each in cases for words in each.words) else []
