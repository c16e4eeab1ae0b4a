"""Amounts of money that nothing gave, and that do not follow by simple arithmetic. Sums are made in cents."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from ..._util.values import scalars
from ..lazy import lazy
from .given import Given, Source
from .replies import Record
from .sums import written_sums
from .wording import Amount, Sentence, Wording

_MAX_TERMS = 8  # the last amounts of a message, whose every subset is summed
_MAX_SUBSET = 6  # the same for a list in a reply
_MAX_OPERANDS = 40
_FEW = 12  # numbers, of which few sums come about by chance
_MAX_NEW = 200  # amounts in one message
_MAX_DERIVED = 24  # amounts worked out for one message; a longer calculation is no simple arithmetic
_HEDGE = re.compile(
    r"(?:[~≈<>]|\b(?:about|around|approx\w*\.?|roughly|nearly|almost|over|under|than|up to|least|most|estimated?|"
    r"between|ca\.|etwa|rund|environ|unos|cerca de|circa)|[约約]) ?\Z",
    re.IGNORECASE,
)
_FORMULA = re.compile(r"interest (?:rate|of)|% interest|\bapr\b(?!\.? \d)|\bapy\b|compound|amorti[sz]|pro.?rat")
_AGGREGATE = re.compile(
    r"total|spen[dt]|\bsum\b|combined|together|average|mean|median|revenue|sales|\bnet\b|earned|owe"
)
_ON_OFFER = re.compile("variant|option|offer|plan|search")
_RANGE = re.compile(r" ?(?:-|to|and) ?\D{0,3}\d|\+")
_FACTOR_KEY = re.compile(r"rate|tax|vat|percent|pct|discount|quantity|qty|count|nights|days|hours|units|seats$", re.I)
_PERCENT = re.compile(r"(?<![\d.,])(\d{1,3}(?:[.,]\d{1,3})?) ?(?:%|percent)")
_NUMBER_WORDS = {"both": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "half": 0.5, "annual": 12, "year": 12}
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(_NUMBER_WORDS)})")
_JOINED = re.compile(r"(?<=[A-Za-wyz_#])|(?<=\d[-:/])|\d+[-:/]\d|(?:19|20)\d\d\b")
_SIGN = re.compile(r" [-+=x*\u00d7] ")
_LIST_MARK = re.compile(r"[\s#-]*\d{1,2}[.)] ")


def _cents(value: float) -> int:
    return round(value * 100)


class Amounts:
    """Checks each amount once. One that has been said, rightly or not, is an operand for those that follow."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._said: set[float] = set()
        self._recent: deque[int] = deque(maxlen=12)
        self._messages: deque[Wording] = deque(maxlen=3)

    def unsupported(self, message: Wording) -> Iterator[tuple[str, str]]:
        amounts = message.money
        self._messages.append(message)
        if not amounts:
            return
        for sentence in dict.fromkeys(sentence for _, sentence in amounts if _SIGN.search(sentence.text)):
            for result, value in written_sums(sentence):
                if result.is_money and not any(abs(each - value) < (0.02 if each % 1 else 1) for each in result.values):
                    yield result.written, f"says {result.written}, but its terms come to {value:,.2f}"
                self._said.update(result.values)
        given = self._given
        new = [pair for pair in amounts if self._said.isdisjoint(pair[0].values) and pair[0].values[0]]
        new = [pair for pair in new if not given.recently_holds_number(pair[0].values[0])]
        if 0 < len(new) <= _MAX_NEW and given.is_grounded:
            yield from self._underived(new, [each for each, _ in amounts])
        for each, _ in amounts:
            self._said.update(each.values)
            if (cents := _cents(each.values[0])) not in self._recent:
                self._recent.append(cents)

    def _underived(self, new: list[tuple[Amount, Sentence]], amounts: list[Amount]) -> Iterator[tuple[str, str]]:
        unknown = {each.values for each, _ in new}
        known = [_cents(each.values[0]) for each in amounts if each.values not in unknown]
        sums = _Arithmetic(self._given, list(self._messages), known, list(self._recent))
        open_ = []
        for amount, sentence in new:
            if sums.is_plain(amount) or self._is_given(amount) or self._is_in_doubt(amount, sentence):
                sums.add(amount.values[0])
            else:
                open_.append((amount, sentence))
        while 0 < len(open_) <= _MAX_DERIVED and self._given.is_small:
            # A total may come before its parts.
            left = [each for each in open_ if not sums.derive(*each)]
            if len(left) == len(open_):
                wrong = left.pop(0)[0]
                sums.add(wrong.values[0])
                left = [each for each in left if each[0].values != wrong.values]
                reason = "which no tool, user or policy gave, and which does not follow by simple arithmetic"
                yield wrong.written, f"says {wrong.written}, {reason}"
            open_ = left

    def _is_given(self, amount: Amount) -> bool:
        holds = self._given.holds_number
        return any(holds(value) or holds(_cents(value)) for value in amount.values)  # many APIs count cents

    def _is_in_doubt(self, amount: Amount, sentence: Sentence) -> bool:
        value, text, end = amount.values[0], sentence.text, amount.end
        if sentence.is_example or _HEDGE.search(text, max(amount.start - 16, 0), amount.start):
            return True
        if _FORMULA.search(self._messages[-1].lower):
            return True
        if value % 5 == 0 and (_RANGE.match(text, end) or text[amount.start - 1 : amount.start] == "-"):
            return True
        if text[amount.start - 1 : amount.start] == "`" or (amount.written[0] == "$" and text.startswith("$", end)):
            return True  # a shell's $1, or LaTeX
        # With no prompt in the trace, a fee or a limit may come from there.
        return not self._given.policies and (
            value % 5 == 0 or (value < 100 and _cents(value) % 100 in (50, 90, 95, 99))
        )


class _Arithmetic:
    """What follows from the amounts that the conversation is about.

    Nearly any amount follows from all the numbers in all replies. So the operands are those that were said, and those
    of the records that were named.
    """

    def __init__(self, given: Given, messages: list[Wording], here: list[int], earlier: list[int]) -> None:
        self._given, self._messages, self._earlier = given, messages, earlier
        self._here = here[-_MAX_OPERANDS:]

    def add(self, value: float) -> None:
        self._here = [*self._here[-_MAX_OPERANDS:], _cents(value)]

    def is_plain(self, amount: Amount) -> bool:
        """Whether it is the sum or the difference of two amounts that were said, as most are."""
        said = {*self._here, *self._earlier}
        return _is_pair(_cents(amount.values[0]), said, said)

    def derive(self, amount: Amount, sentence: Sentence) -> bool:
        if self._has_long_list and (_AGGREGATE.search(sentence.lower) or not self._messages[-1].is_english):
            return True  # it may be the sum of any part of that list
        beside = _quantities(sentence)[:4]
        for value in amount.values:
            if any(self._derivations(_cents(value), beside)) or (
                amount.written[-3:-2] not in ".," and self._is_rounded(value)
            ):
                self.add(value)
                return True
        return False

    def _derivations(self, target: int, beside: list[float]) -> Iterator[bool]:
        """Whether each kind of sum gives it, the cheapest first. `beside` are the quantities in its sentence."""
        here = list(dict.fromkeys(self._here))
        near = set(here)
        said = {*here, *self._earlier}
        is_exact = target % 100 != 0  # an amount with cents seldom follows by chance, so more may be tried
        yield _is_run(target, self._here)
        yield _is_pair(target, said, said)
        yield target in _signed_sums(here[-5:])
        yield target in _subset_sums(here[-_MAX_TERMS:])
        operands = said | self._stated | self._of_named
        yield _is_pair(target, self._latest, self._latest | self._stated | near) or target in self._within_latest
        yield target in self._of_records
        yield _is_pair(target, operands if is_exact else near, operands)
        parts = [each for factor in self._factors for each in _quotients(target, factor)]
        yield not (operands if is_exact else said | self._stated).isdisjoint(parts) or not self._latest.isdisjoint(
            parts
        )
        yield not (self._of_records if is_exact else self._totals).isdisjoint(parts)
        yield any(_is_pair(each, near, near) for each in parts)
        yield any(_is_pair(each, said, said) for factor in beside for each in _quotients(target, factor))
        yield any(
            abs(each / factor - target) < 1
            for factor in self._factors
            if factor % 1 == 0
            for each in (near | self._latest if is_exact else near)
        )
        yield target in self._changes
        if is_exact:
            yield _is_pair(target, near, {round(each * factor) for factor in self._factors for each in near})
            yield _is_pair(target, said, self._of_records | self._all)
        else:
            yield _is_pair(target, self._totals, near)

    def _is_rounded(self, value: float) -> bool:
        step = 100 if value % 10 else 500
        return any(
            each % 100 and abs(each - _cents(value)) < step for each in (*self._here, *self._earlier, *self._all)
        )

    @lazy
    def _replies(self) -> list[Source]:
        return [each for each in self._given.replies if each.reply.records]

    @lazy
    def _all(self) -> set[int]:
        values = (value for each in reversed(self._replies) for value in each.reply.by_number)
        return set(map(_cents, itertools.islice(values, 400)))

    @lazy
    def _has_long_list(self) -> bool:
        """Whether a reply lists more amounts than can be summed in every way. Things on offer are not summed."""
        for source in self._given.replies:
            if not source.reply.records and len(source.wording.numerals) > 2 * _MAX_SUBSET:
                return True
            for each in source.reply.collections:
                is_long = len(each.members) > _MAX_SUBSET and any(_numbers_of(each.members[0]))
                if is_long and not _ON_OFFER.search(each.name.lower()):
                    return True
        return False

    @lazy
    def _latest(self) -> set[int]:
        """The numbers of the last replies, as long as they are few."""
        found: set[float] = set()
        for source in reversed(self._replies):
            if len(found) + len(source.reply.by_number) > _FEW:
                break
            found.update(source.reply.by_number)
        return {_cents(each) for each in found if each >= 5 or each % 1}  # smaller whole numbers are counts

    @lazy
    def _within_latest(self) -> set[int]:
        """Sums of three numbers, such as a total less a refund and a fee, where there is little else to work with."""
        if len(self._latest) + len(self._stated) > _FEW or not self._latest:
            return set()
        most = max(self._latest)
        others = itertools.combinations((self._latest | self._stated) - {most}, 2)
        return {most + sign * (one + other) for one, other in others for sign in (1, -1)}

    @lazy
    def _stated(self) -> set[int]:
        """The amounts in the policy, the user's words and plain replies."""
        found: list[float] = []
        for source in self._given.prose():
            numerals = source.wording.numerals[:400]
            is_plain = source.origin == "reply"
            found += [
                each.values[0]
                for each in numerals
                if each.is_money or (is_plain and (len(numerals) < 12 or each.values[0] % 1))
            ]
        return set(map(_cents, found[-4 * _MAX_OPERANDS :]))

    @lazy
    def _named(self) -> list[Record]:
        """The records whose ids are in the last messages or the last calls."""
        words = [word for message in reversed(self._messages) for word in message.ids]
        words += [word for each in list(self._given.from_user)[-2:] for word in each.wording.ids]
        words += [
            str(each).lower().lstrip("#") for call in list(self._given.calls)[-4:] for each in scalars(call.arguments)
        ]
        words = list(dict.fromkeys(words))
        found = (each for word in words[: 2 * _MAX_OPERANDS] for each in self._given.records_named(word))
        return list(dict.fromkeys(found))[:_MAX_OPERANDS]

    @lazy
    def _of_named(self) -> set[int]:
        values = (value for record in self._named for each in record.family(12) for _, value in each.numbers[:12])
        return {_cents(value) for value in values if value > 20 or value % 1}

    @lazy
    def _columns(self) -> list[list[int]]:
        """The values of one field in the records of one list, each times the record's quantity."""
        found: list[list[int]] = []
        for source in self._replies:
            for collection in source.reply.collections[:_MAX_OPERANDS]:
                columns: dict[str, list[int]] = {}
                for member in collection.members[:200]:
                    numbers = dict(_numbers_of(member))
                    times = next((value for key, value in numbers.items() if key.lower() in ("quantity", "qty")), 1)
                    for key, value in numbers.items():
                        columns.setdefault(key, []).append(_cents(value))
                        columns.setdefault(f"{key} times quantity", []).append(_cents(value * times))
                found += columns.values()
        return [
            list(each) for each in dict.fromkeys(map(tuple, found)) if max(each) > 2000 or any(v % 100 for v in each)
        ]

    @lazy
    def _totals(self) -> set[int]:
        return set(map(sum, self._columns))

    @lazy
    def _of_records(self) -> set[int]:
        """Sums over some or all of a list's records, and over the same field of several replies."""
        found = set(self._totals)
        fields: dict[tuple[str, str], list[int]] = {}
        for source in self._replies:
            for key, value in source.reply.records[0].numbers[:_MAX_OPERANDS]:
                fields.setdefault((source.tool, key), []).append(_cents(value))
        for column in [*self._columns, *fields.values()]:
            is_exact = any(each % 100 for each in column)
            found.add(round(sum(column) / len(column)))
            found |= _subset_sums(column) if len(column) <= (_MAX_SUBSET if is_exact else 4) else {sum(column)}
        return found

    @lazy
    def _changes(self) -> set[int]:
        """What it costs to swap records for others: signed sums over one field of the named records."""
        fields: dict[str, list[int]] = {}
        for record in self._named:
            for key, value in record.numbers[:12]:
                fields.setdefault(key, []).append(_cents(value))
        found: set[int] = set()
        for values in fields.values():
            found |= _signed_sums(list(dict.fromkeys(values))[: 6 if any(each % 100 for each in values) else 3])
        return found

    @lazy
    def _factors(self) -> set[float]:
        """Quantities, rates and percentages."""
        message = self._messages[-1]
        texts = [message, *(each.wording for each in list(self._given.from_user)[-2:])]
        found: set[float] = set()
        for text in texts:
            found.update(_NUMBER_WORDS[word] for word in _NUMBER_WORD.findall(text.lower))
            found.update(each for sentence in text.sentences for each in _quantities(sentence))
        wordings = [message, *(each.wording for each in self._given.prose())]
        prose = [text.lower for text in wordings if "%" in text.lower or "percent" in text.lower]
        rates = [each for text in prose for each in _PERCENT.findall(text)[:12]]
        shares = {float(each.replace(",", ".")) / 100 for each in rates}
        for source in self._replies:
            for record in source.reply.records[:12]:
                for key, value in record.numbers[:_MAX_OPERANDS]:
                    if _FACTOR_KEY.search(key) or _FACTOR_KEY.search(record.path[-5:]):
                        found.add(value)
                        shares.update([value if value < 1 else value / 100] if value < 100 else [])
        found.update(1 / each for each in list(found) if each % 1)
        named = set(self._named)
        for source in self._replies:
            found.update(len(each.members) for each in source.reply.collections[:12] if each.owner in named)
        found.update(each for share in shares for each in (share, 1 + share, 1 - share, 1 / (1 + share)))
        return set(sorted(each for each in found if each > 1e-6 and each != 1)[: 2 * _MAX_OPERANDS])


def _quantities(sentence: Sentence) -> list[float]:
    """Its numbers, other than money, the mark of a list's item, and the parts of dates, times and ids."""
    text, numerals = sentence.text, sentence.numerals[1 if _LIST_MARK.match(sentence.text) else 0 :]
    apart = (each for each in numerals if not each.is_money and not _JOINED.match(text, each.start))
    return [each.values[0] for each in apart if 0 < each.values[0] < 10_000]


def _numbers_of(member: Any) -> Iterator[tuple[str, float]]:
    for key, value in member.items() if isinstance(member, dict) else [("", member)]:
        for name, each in value.items() if isinstance(value, dict) else [("", value)]:
            if type(each) is str and each.count(".") == 1 and each.replace(".", "").isdecimal() and len(each) < 16:
                yield f"{key}/{name}" if name else str(key), float(each)
            elif isinstance(each, int | float) and not isinstance(each, bool) and abs(each) < 1e12:
                yield f"{key}/{name}" if name else str(key), abs(each)


def _quotients(target: int, factor: float) -> list[int]:
    """The amounts that give the target when multiplied by the factor and rounded."""
    low = int(target / factor)
    return [each for each in (low, low + 1) if abs(each * factor - target) < 1]


def _is_pair(target: int, some: set[int], others: set[int]) -> bool:
    return any(abs(target - each) in others or target + each in others for each in some)


def _is_run(target: int, values: list[int]) -> bool:
    """Whether it is the sum of amounts that follow one another."""
    sums = set(itertools.accumulate(values, initial=0))
    return any(each + target in sums for each in sums)


def _subset_sums(values: Iterable[int]) -> set[int]:
    sums = {0}
    for value in values:
        sums |= {each + value for each in sums}
    return sums


def _signed_sums(values: Iterable[int]) -> set[int]:
    sums = {0}
    for value in values:
        sums |= {abs(each + sign * value) for each in sums for sign in (1, -1)}
    return sums
