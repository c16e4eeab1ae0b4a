"""The ids, amounts and sentences of a message."""

import re
from typing import NamedTuple

from ..lazy import lazy
from ..said.numbers import CURRENCY
from ..said.text import plain

_CODE = re.compile(r"```.*?(?:```|\Z)|~~[^~\n]+~~|<think>.*?</think>|https?://\S+", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?](?<!\b[\da-zA-Z]\.)(?<!^\d\d\.)(?<!\bN[ro]\.)(?<!\bRs\.) |[。\uff01\uff1f]")
_DIGIT = re.compile(r"\d")
_CAPITALS = re.compile("[A-Z][A-Z]{4}")
_NUMERAL = re.compile(r"\d(?<![\d.,]\d)\d*+(?:[.,']\d++| \d{3}(?!\d))*+")
_MONEY_HINT = re.compile(
    r"[^\x00-\x7f]|\$|[A-Z][A-Z][A-Z]|R[spM]|Ksh|[kKF]r\b|[dD]ollar|[dD]olar|[eE]uro|[yY]en|[rR]upee|reais|[pP]eso|[fF]ranc"
)
_CURRENCY_BEFORE = re.compile(rf"(?<![A-Za-z]){CURRENCY} ?-?\Z")
_CURRENCY_AFTER = re.compile(
    rf" ?(?:{CURRENCY}(?![A-Za-z]| ?\d)|(?i:dollars?|d[oó]lares|euros?|yen|rupees?|reais|pesos?|francs?|zł|kč)\b"
    r"|\u0440\u0443\u0431|[円元원])"
)
# PHP 8.2, RM 204, and Fr. 14.03. for a Friday. Cents may be given as a fraction.
_OTHER_SENSE = re.compile(r"(?:PHP|TRY|RM|CAD|SAR)\.? ?\d+(?:\.\d)?|Fr\.? ?\d\d?\.\d\d?|\d+ (?:PHP|TRY)|.*¢")
_SCALED = re.compile(r"[A-Za-z]| ?(?:[千万萬亿億만억]|(?i:thousand|lakh|crore|[mb]ill?i|trilli|mio|mrd|[mb]n\b|mil\b))")
_TOKEN = re.compile(r"(?<![A-Za-z\d_])(?=[A-Za-z_-]{0,40}+\d|[A-Z]{5})(?=[\w-]{3})[A-Za-z\d]++(?:[_-][A-Za-z\d]++)*+")
_EXAMPLE = re.compile(
    r"\be\.g\b|example|for instance|such as|(?:[,(] ?|something |looks? )like (?=[^a-z]|[a-z]+\d)|"
    r"\bformat\b|suppose|assum|hypothetic|"
    r"\bz\. ?b\b|beispiel|exempl|ejemplo|esempio|\bej\.|bijv|например|例|예를",
)
_ENGLISH = re.compile(r"\b(?:the|you|your|and|is|are|has|have|with|this|to|of)\b")


class Amount(NamedTuple):
    """A number as written, with each value that it may stand for."""

    start: int
    written: str
    values: tuple[float, ...]
    is_money: bool

    @property
    def end(self) -> int:
        return self.start + len(self.written)


def values_of(numeral: str) -> tuple[float, ...]:
    """1.250 and 1,250 each have two readings; the English one comes first."""
    if numeral.isdecimal() and len(numeral) < 25:
        return (float(numeral),)
    digits = numeral.replace(" ", "").replace("'", "")
    if len(digits) > 24:
        return ()
    last = max(digits.rfind("."), digits.rfind(","))
    if last < 0:
        return (float(digits),)
    whole, fraction = digits[:last].replace(",", "").replace(".", ""), digits[last + 1 :]
    decimal, grouped = float(f"{whole}.{fraction}"), float(whole + fraction)
    if len(fraction) != 3 or digits[0] == "0":
        return (decimal,)
    return (grouped, decimal) if digits[last] == "," else (decimal, grouped)


def numerals_in(text: str) -> list[Amount]:
    found = []
    for match in _NUMERAL.finditer(text):
        start, end = match.span()
        values = values_of(match[0])
        if " " in match[0] and not _CURRENCY_AFTER.match(text, end):  # "$50 100 miles" holds two numbers
            values += values_of(match[0].partition(" ")[0])
        if text[start - 1 : start] == "$" and not text[start - 2 : start - 1].isalpha():
            is_money, start = not _SCALED.match(text, end) or bool(_CURRENCY_AFTER.match(text, end)), start - 1
        elif before := _CURRENCY_BEFORE.search(text, max(start - 7, 0), start):
            is_money, start = not _SCALED.match(text, end) or bool(_CURRENCY_AFTER.match(text, end)), before.start()
        elif after := _CURRENCY_AFTER.match(text, end):
            is_money, end = not (text[start - 1 : start].isalpha() and text[start - 1].isascii()), after.end()
        else:
            is_money = False
        if is_money and _OTHER_SENSE.fullmatch(text, start, end):
            is_money = False
        if values:
            found.append(Amount(start, text[start:end], values, is_money))
    return found


class Sentence:
    """A sentence, or a line of a list or a table."""

    def __init__(self, text: str, line: int, heading: "Sentence | None") -> None:
        self.text, self.lower, self.line = text, text.lower(), line
        self._heading = heading  # the sentence that introduces its list
        self.has_digit = bool(_DIGIT.search(text))

    @lazy
    def numerals(self) -> list[Amount]:
        return numerals_in(self.text) if self.has_digit else []

    @lazy
    def tokens(self) -> list[re.Match[str]]:
        """The words that may be ids."""
        if not self.has_digit and not _CAPITALS.search(self.text):
            return []
        return [each for each in _TOKEN.finditer(self.text) if 2 < len(each[0]) <= 64]

    @lazy
    def money(self) -> list[Amount]:
        return (
            [each for each in self.numerals if each.is_money]
            if self.has_digit and _MONEY_HINT.search(self.text)
            else []
        )

    @lazy
    def is_example(self) -> bool:
        return bool(_EXAMPLE.search(self.lower) or (self._heading and _EXAMPLE.search(self._heading.lower[-200:])))


class Wording:
    """A message, without its markup, code and links."""

    def __init__(self, text: str) -> None:
        if "``" in text or "://" in text or "~~" in text or "<think>" in text:
            text = _CODE.sub(" ", text)
        text = text.replace("\u2019", "'").replace("****", "••••").replace("**", "")
        self.text = (text if text.isascii() else plain(text)).replace("\\$", "$")
        self.lower = self.text.lower()
        self.has_digit = bool(_DIGIT.search(self.text))
        self.may_hold_id = self.has_digit or "@" in self.text or bool(_CAPITALS.search(self.text))

    @lazy
    def sentences(self) -> list[Sentence]:
        found: list[Sentence] = []
        heading = None
        for number, line in enumerate(self.lines):
            if not line:
                continue
            if line[0].isalpha():
                heading = None
            elif not heading and found and found[-1].text.endswith(":"):
                heading = found[-1]
            start = 0
            for end in (*(each.end() for each in _SENTENCE_END.finditer(line)), len(line)):
                if text := line[start:end].rstrip():
                    found.append(Sentence(text, number, heading))
                start = end
        return found

    @lazy
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @lazy
    def numerals(self) -> list[Amount]:
        return [numeral for sentence in self.sentences for numeral in sentence.numerals] if self.has_digit else []

    @lazy
    def ids(self) -> list[str]:
        return (
            [token[0].lower() for sentence in self.sentences for token in sentence.tokens] if self.may_hold_id else []
        )

    @lazy
    def is_english(self) -> bool:
        return len(_ENGLISH.findall(self.lower)) * 15 > self.lower.count(" ")
