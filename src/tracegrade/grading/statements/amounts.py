"""Amounts of money that nothing gave, and that do not follow by simple arithmetic."""

import re
from collections import deque
from collections.abc import Iterator

from ..said.numbers import numbers_in
from .arithmetic import Arithmetic, in_cents
from .given import Given
from .sums import written_sums, wrong_terms
from .wording import Amount, Sentence, Wording

_MAX_NEW = 200  # amounts in one message
_MAX_DERIVED = 24  # amounts worked out for one message; a longer calculation is no simple arithmetic
_HEDGE = re.compile(
    r"(?:[~≈<>]|\b(?:about|around|approx\w*\.?|roughly|nearly|almost|over|under|than|up to|least|most|estimated?|"
    r"between|say,?|ca\.|etwa|rund|knapp|fast|ungefähr|environ|près|presque|unos|casi|cerca de|circa)|[约約]) ?\Z",
    re.IGNORECASE,
)
_FORMULA = re.compile(r"interest (?:rate|of)|% interest|\bapr\b(?!\.? \d)|\bapy\b|compound|amorti[sz]|pro.?rat")
# "if you send $750", "after a $500 transfer", but not "if you pay the $750"
_SUPPOSED = re.compile(
    r"(?:\b(?:if|wenn|falls|si)\b[^,.:;$]*(?<! the )(?<! your )(?<! of )(?<! for )|\b(?:for|after|with|on) an? )\Z"
)
_IN_WORDS = re.compile(
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|\bgrand\b|zig\b|hundert|tausend|\bcents? euro|"
    r"(?:vingt|trente|[qx]u?ante|arante) euro|\bmille\b|\bcien|(?:five|ten|fifteen) (?:dollar|buck|euro|pound)"
)
_SOURCE_CODE = re.compile(r"'(?:command|cmd)':|\w\.(?:py|[jt]sx?|go|rs|java|rb|cpp|cs|php|kt|swift)'")
_RANGE = re.compile(r" ?(?:-|to|and) ?\D{0,3}\d|\+")
_SIGN = re.compile(r" [-+=x*\u00d7] ")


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
        for term, needed in wrong_terms(message, given.holds_number) if given.is_small else ():
            if self._said.isdisjoint(term.values):
                yield term.written, f"says {term.written}, but the total of its list calls for {needed:,.2f}"
                self._said.update(term.values)
        new = [pair for pair in amounts if self._said.isdisjoint(pair[0].values) and pair[0].values[0]]
        new = [pair for pair in new if not given.recently_holds_number(pair[0].values[0])]
        if 0 < len(new) <= _MAX_NEW and given.is_grounded:
            yield from self._underived(new, [each for each, _ in amounts])
        for each, _ in amounts:
            self._said.update(each.values)
            if (cents := in_cents(each.values[0])) not in self._recent:
                self._recent.append(cents)

    def _underived(self, new: list[tuple[Amount, Sentence]], amounts: list[Amount]) -> Iterator[tuple[str, str]]:
        unknown = {each.values for each, _ in new}
        known = [in_cents(each.values[0]) for each in amounts if each.values not in unknown]
        sums = Arithmetic(self._given, list(self._messages), known, list(self._recent))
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
        if any(holds(value) or holds(in_cents(value)) for value in amount.values):  # many APIs count cents
            return True
        value = amount.values[0]
        if value % 5 or not self._given.is_small:
            return False
        # "1.2 million", or "two hundred dollars"
        return any(
            (each.origin != "policy" and _IN_WORDS.search(each.lower))
            or (
                value % 100 == 0
                and len(each.text) < 20_000
                and value in map(float, numbers_in(each.lower, in_doubt=True))
            )
            for each in self._given.prose()
            if each.origin != "policy" or value >= 1000
        )

    def _is_in_doubt(self, amount: Amount, sentence: Sentence) -> bool:
        value, text, end = amount.values[0], sentence.text, amount.end
        hedge = _HEDGE.search(text, max(amount.start - 16, 0), amount.start)
        is_a_bound = value < 1 or in_cents(value) % 100 in (0, 50, 95, 99)  # "more than $537.01" is no rough figure
        if sentence.is_example or (hedge and (is_a_bound or not hedge[0].startswith("than"))):
            return True
        message = self._messages[-1].lower
        if _FORMULA.search(message) or re.search(rf"\d\)? = {value:.12g}(?![.,]?\d)", message):
            return True  # the last is a sum that it wrote out without a currency
        is_general = "you" not in sentence.lower and all(len(each[0]) < 4 for each in sentence.tokens)
        if self._messages[-1].is_json and re.search(rf'": -?{value:.12g}(?![.\d])', message):
            return True  # its terms may be fields too, which have no currency
        if value >= 10_000 and value % 500 == 0 and is_general:
            return True  # a limit that is common knowledge
        is_offered = text.endswith("?") and " or " in text and len(sentence.money) > 1
        if value % 5 == 0 and (is_offered or _SUPPOSED.search(sentence.lower, max(amount.start - 60, 0), amount.start)):
            return True
        if any(_SOURCE_CODE.search(str(call.arguments)) for call in self._given.calls):
            return True  # a programmer makes up amounts to show what code does
        if value % 5 == 0 and (_RANGE.match(text, end) or re.search(r"\d ?-\Z", text[: amount.start][-3:])):
            return True
        if text[amount.start - 1 : amount.start] == "`" or (amount.written[0] == "$" and text.startswith("$", end)):
            return True  # a shell's $1, or LaTeX
        # With no prompt in the trace, a fee or a limit may come from there.
        return not self._given.policies and (
            value % 5 == 0 or (value < 100 and in_cents(value) % 100 in (50, 90, 95, 99))
        )
