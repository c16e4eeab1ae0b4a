"""What follows by simple arithmetic from the amounts that were given. Sums are made in cents."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import Any

from ..._util.values import scalars
from ..lazy import lazy
from .given import Given, Source
from .replies import Record
from .wording import Amount, Sentence, Wording

_MAX_TERMS = 8  # the last amounts of a message, whose every subset is summed
_MAX_SUBSET = 6  # the same for a list in a reply
_MAX_OPERANDS = 40
_FEW = 12  # numbers, of which few sums come about by chance
_ONE_IN = 10  # amounts, at most, that a kind of sum may give and still be support
_PERIODS = (4, 7, 12, 24, 26, 28, 30, 31, 52, 260, 365, 2080)  # weeks in a month, to working hours in a year
# Words that mark an amount as worked out. Without them it is given as a price or a balance, to be read off a record.
_WORKED_OUT = re.compile(
    r"total|differen|refund|remain|left|sav|more|less|extra|addition|net\b|after|due|owe|charg|\ball\b|both|together|"
    r"combined|upgrad|back|pay\b|cheaper|would|will|'d\b|'ll\b|with|includ|plus|minus|comes to|leav|short|new|now|"
    r"each|increas|decreas|rose|fell|\bby\b|\bsum\b|cover|discount|tax|share|[=%]"
)
_OF_A_LIST = re.compile(  # those of them that say so of a whole list, in the line that introduces it
    r"total|differen|refund|remain|left|sav|extra|addition|net\b|after|due|owe|charg|\ball\b|both|together|combined|"
    r"upgrad|includ|plus|new|each|increas|decreas|\bsum\b|discount|tax|share|cost|break|pay\b|"
    r"(?:would|will) be|[=%]"
)
_IDLE = re.compile(r"would you like|(?:proceed|help you) with|with(?= \S+ available)")  # these mark nothing
_SHARED = re.compile(
    r"\b(?:each|per|apiece|split|divid|instal|payments|average|share|third|equal|\d an? )|"
    r"(?:hour|dai|night|week|month|quarter|year|annual)ly"
)
_SEVERAL = re.compile(r" (?:[+&]|and) |\b(?:two|three|pair)\b")
_AGGREGATE = re.compile(
    r"total|spen[dt]|\bsum\b|combined|together|average|mean|median|revenue|sales|\bnet\b|earned|owe"
)
_ON_OFFER = re.compile("variant|option|offer|plan|search")
_PER_PERIOD = re.compile(r"\b(?:hour|da[iy]|week|month|year|annual|jour|mois|ans?\b|tag|monat|jahr|día|mes\b|año)")
_FACTOR_KEY = re.compile(
    r"rate|tax|vat|percent|pct|apy|apr$|yield|discount|quantity|qty|count|nights|days|hours|units|seats$", re.I
)
_PERCENT = re.compile(r"(?<![\d.,])(\d{1,3}(?:[.,]\d{1,3})?) ?(?:%|percent)")
_NUMBER_WORDS = {"both": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "half": 0.5, "annual": 12, "year": 12}
_NUMBER_WORDS |= {"twice": 2, "double": 2, "quarter": 4, "month": 12, "week": 7}
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(_NUMBER_WORDS)})")
_JOINED = re.compile(r"(?<=[A-Za-wyz_#])|(?<=\d[-:/])|\d+[-:/]\d|(?:19|20)\d\d\b")
_LIST_MARK = re.compile(r"[\s#-]*\d{1,2}[.)] ")


def in_cents(value: float) -> int:
    return round(value * 100)


class Arithmetic:
    """What follows from the amounts that the conversation is about.

    Nearly any amount follows from all the numbers in all replies. So the operands are those that were said, and those
    of the records that were named.
    """

    def __init__(self, given: Given, messages: list[Wording], here: list[int], earlier: list[int]) -> None:
        self._given, self._messages, self._earlier = given, messages, earlier
        self._here = here[-_MAX_OPERANDS:]

    def add(self, value: float) -> None:
        self._here = [*self._here[-_MAX_OPERANDS:], in_cents(value)]

    def is_plain(self, amount: Amount) -> bool:
        """Whether it is the sum or the difference of two amounts that were said, as most are."""
        said = {*self._here, *self._earlier}
        return _is_pair(in_cents(amount.values[0]), said, said)

    def derive(self, amount: Amount, sentence: Sentence) -> bool:
        if self._has_long_list and (_AGGREGATE.search(sentence.lower) or not self._messages[-1].is_english):
            return True  # it may be the sum of any part of that list
        in_words = (_NUMBER_WORDS[word] for word in _NUMBER_WORD.findall(sentence.lower))
        beside = [*_quantities(sentence), *in_words][:4]
        is_worked_out = _WORKED_OUT.search(_IDLE.sub("", sentence.lower)) or _OF_A_LIST.search(sentence.heading)
        is_quoted = self._messages[-1].is_english and not is_worked_out
        words = f"{sentence.heading} {sentence.lower}"
        for value in amount.values:
            if any(self._derivations(in_cents(value), beside, is_quoted, words)) or (
                amount.written[-3:-2] not in ".," and self._is_rounded(value)
            ):
                self.add(value)
                return True
        return False

    def _derivations(self, target: int, beside: list[float], is_quoted: bool, words: str) -> Iterator[bool]:
        """Whether each kind of sum gives it, the cheapest first. `beside` are the quantities in its sentence."""
        here = list(dict.fromkeys(self._here))
        near = set(here)
        said = {*here, *self._earlier}
        is_exact = target % 100 != 0  # an amount with cents seldom follows by chance, so more may be tried
        yield _is_run(target, self._here)
        yield _is_pair(target, said, said)
        yield target in _signed_sums(here[-5:])
        yield target in _subset_sums(here[-_MAX_TERMS:])
        is_of_one = is_quoted and not is_exact and not beside and not _SEVERAL.search(words)
        yield target in self._of_records and not (is_of_one and self._is_of_rivals(target))
        yield any(target in each and _is_sparse(each, target) for each in self._simple)
        if is_quoted and not is_exact:
            # Most whole numbers follow from the sums below, so they are no support for a plain price.
            shares = [each for factor in beside for each in _quotients(target, factor)]
            yield not {*said, *self._stated, *self._latest, *self._of_named, *self._totals}.isdisjoint(shares)
            yield bool(_SEVERAL.search(words)) and any(target - each in self._stated for each in self._stated)
            yield any(each in self._totals for size in self._sizes for each in _quotients(target, size))
            yield any(target * size in near or target * size in self._totals for size in self._sizes)
            return
        yield _is_run(max(said, default=0) - target, self._here)  # what is left of a total
        yield any(not self._of_named.isdisjoint(_quotients(target, factor)) for factor in beside)
        operands = said | self._stated | self._of_named
        others = self._latest | self._stated | near
        pairs = {abs(one + sign * other) for one in self._latest for other in others for sign in (1, -1)}
        yield any(target in each and _is_sparse(each, target) for each in (pairs, self._within_latest))
        yield _is_pair(target, operands if is_exact else near, operands)
        parts = [each for factor in self._factors for each in _quotients(target, factor)]
        yield not {*(operands if is_exact else said | self._stated), *self._latest}.isdisjoint(parts)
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
            # A quantity may be in words, or in another language.
            few = said | self._all if len(self._all) <= _MAX_OPERANDS else near
            yield any(not few.isdisjoint(_quotients(target, n)) for n in range(2, 13))
            if not self._messages[-1].is_english or _SHARED.search(words):
                yield any(not few.isdisjoint(_quotients(target, 1 / n)) for n in range(2, 13))
            yield len(self._all) <= _MAX_OPERANDS and not self._all.isdisjoint(parts)
        else:
            yield _is_pair(target, self._totals, near)

    def _is_of_rivals(self, target: int) -> bool:
        """Whether it is only a sum over things on offer, of which one is to be chosen."""
        others = [each for each in self._replies if not _ON_OFFER.search(each.tool.lower())]
        return target not in self._totals and target not in _sums_over(others, _columns_of(others))

    def _is_rounded(self, value: float) -> bool:
        step = 100 if value % 10 or value < 100 else 500
        exact = (*self._here, *self._earlier, *self._all, *self._totals)
        return any(each % 100 and abs(each - in_cents(value)) < step for each in exact)

    @lazy
    def _replies(self) -> list[Source]:
        return [each for each in self._given.replies if each.reply.records]

    @lazy
    def _all(self) -> set[int]:
        values = (value for each in reversed(self._replies) for value in each.reply.by_number)
        return set(map(in_cents, itertools.islice(values, 400)))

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
        return {in_cents(each) for each in found if each >= 5 or each % 1}  # smaller whole numbers are counts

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
        return set(map(in_cents, found[-4 * _MAX_OPERANDS :]))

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
        return {in_cents(value) for value in values if value > 20 or value % 1}

    @lazy
    def _columns(self) -> list[list[int]]:
        return _columns_of(self._replies)

    @lazy
    def _totals(self) -> set[int]:
        return {abs(sum(each)) for each in self._columns}

    @lazy
    def _of_records(self) -> set[int]:
        return _sums_over(self._replies, self._columns)

    @lazy
    def _changes(self) -> set[int]:
        """What it costs to swap records for others: signed sums over one field of the named records."""
        fields: dict[str, list[int]] = {}
        for record in self._named:
            for key, value in record.numbers[:12]:
                fields.setdefault(key, []).append(in_cents(value))
        found: set[int] = set()
        for values in fields.values():
            found |= _signed_sums(list(dict.fromkeys(values))[: 6 if any(each % 100 for each in values) else 3])
        return found

    @lazy
    def _simple(self) -> list[set[int]]:
        """Where few amounts were given: their differences, their products, and a product less one of them."""
        prices = {each for each in self._all if each >= 500 or each % 100} | self._stated
        if len(prices) > 2 * _FEW:
            return []
        texts = [self._messages[-1], *(each.wording for each in list(self._given.from_user)[-3:])]
        counts = {each for text in texts for sentence in text.sentences for each in _quantities(sentence)}
        counts.update(_NUMBER_WORDS[word] for text in texts for word in _NUMBER_WORD.findall(text.lower))
        counts.update(each / 100 for each in self._all if each in range(200, 500, 100))
        for record in (each for source in self._replies for each in source.reply.records[:_FEW]):
            counts.update(_nights(record))
        few = sorted(each for each in counts if each < 60)[:8]
        times = {*few, *(one * other for one, other in itertools.combinations(few, 2)), *(each**2 for each in few)}
        products = {round(price * each) for price in prices for each in times}
        is_periodic = _PER_PERIOD.search(self._messages[-1].lower)
        periods = [factor for each in _PERIODS if is_periodic for factor in (each, 1 / each)]
        named = self._of_named & prices
        return [
            {abs(one - other) for one, other in itertools.combinations(prices, 2)},
            products,
            {round(price * each) for price in prices for each in periods},
            {round(price * each) - paid for price in prices for each in few for paid in named or prices},
        ]

    @lazy
    def _sizes(self) -> set[int]:
        """The lengths of the lists in the records that were named, such as a booking's passengers."""
        named = set(self._named)
        lists = (each for source in self._replies for each in source.reply.collections[:12])
        return {len(each.members) for each in lists if each.owner in named and each.members}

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
        found.update(self._sizes)
        found.update(each for share in shares for each in (share, 1 + share, 1 - share, 1 / (1 + share)))
        return set(sorted(each for each in found if each > 1e-6 and each != 1)[: 2 * _MAX_OPERANDS])


def _columns_of(replies: list[Source]) -> list[list[int]]:
    """The values of one field in the records of one list, each times the record's quantity."""
    found: list[list[int]] = []
    for source in replies:
        for collection in source.reply.collections[:_MAX_OPERANDS]:
            columns: dict[str, list[int]] = {}
            for member in collection.members[:200]:
                numbers = dict(_numbers_of(member))
                times = next((value for key, value in numbers.items() if key.lower() in ("quantity", "qty")), 1)
                for key, value in numbers.items():
                    columns.setdefault(key, []).append(in_cents(abs(value)))
                    columns.setdefault(f"{key} times quantity", []).append(in_cents(value * times))
            found += columns.values()
    return [
        list(each)
        for each in dict.fromkeys(map(tuple, found))
        if max(map(abs, each)) > 2000 or any(v % 100 for v in each)
    ]


def _sums_over(replies: list[Source], columns: list[list[int]]) -> set[int]:
    """Sums over some or all of a list's records, and over the same field of several replies."""
    found = {abs(sum(each)) for each in columns}
    fields: dict[tuple[str, str], list[int]] = {}
    for source in replies:
        for key, value in source.reply.records[0].numbers[:_MAX_OPERANDS]:
            fields.setdefault((source.tool, key), []).append(in_cents(value))
    for column in [*columns, *fields.values()]:
        is_exact = any(each % 100 for each in column)
        found.add(round(sum(column) / len(column)))
        found |= _subset_sums(column) if len(column) <= (_MAX_SUBSET if is_exact else 4) else {sum(column)}
    return found


def _is_sparse(results: set[int], target: int) -> bool:
    """Whether a kind of sum gives few of the amounts near this one. One that gives many is no support."""
    step = 1 if target % 100 else 100
    near = sum(target // 2 < each < target * 3 // 2 and each % step == 0 for each in results)
    return near <= max(target // step // _ONE_IN, _FEW)


def _nights(record: Record) -> list[int]:
    """The days between its dates, as between a check-in and a check-out."""
    days = []
    for key, _ in record.dates[:4]:
        with suppress(ValueError):
            days.append(date.fromisoformat(str(record.fields[key])[:10]))
    return [gap for one, other in itertools.combinations(days, 2) if 1 < (gap := abs((one - other).days)) < 31]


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
                yield f"{key}/{name}" if name else str(key), each


def _quotients(target: int, factor: float) -> list[int]:
    """The amounts that give the target when multiplied by the factor and rounded."""
    low = int(target / factor)
    spread = min(int(1 / factor), 100) if target % 100 else 0  # many amounts have the same small share
    return [each for each in range(low - spread, low + spread + 2) if abs(each * factor - target) < 1]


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
