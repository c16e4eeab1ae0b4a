"""The ids, amounts and sentences of a message."""

import functools
import re
import string
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..lazy import lazy
from ..said.dates import MONTHS, Day
from ..said.numbers import CURRENCY, CURRENCY_CODES, CURRENCY_SIGN
from ..said.text import plain

_MAX_PARTS = 32  # texts that the lines are searched for; with more, every line is read
_MAX_LIST = 60  # lines
_CODE = re.compile(r"```.*?(?:```|\Z)|~~[^~\n]+~~|<think>.*?</think>|https?://\S+", re.DOTALL)
_SENTENCE_END = re.compile(
    r"[.!?](?<!\b[\da-zA-Z]\.)(?<!^\d\d\.)(?<!\bN[ro]\.)(?<!\bRs\.)(?<!\b[DM]r\.)(?<!\bMs\.)[\"')}]{0,3} |"
    r"\.(?<=[a-z] \d\.) (?=(?:The|This|Your?|I|It|We|If|Please|Would)\b)|[。\uff01\uff1f]"
)
_DIGIT = re.compile(r"\d")
_CAPITALS = re.compile(r"[A-Z][A-Z]{4}(?<!\w.{5})[\w-]{0,59}+", re.ASCII)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_LETTERS_ONLY = bytes.maketrans((string.punctuation + string.digits).encode(), b" " * 42)
_WORDS_ONLY = bytes.maketrans(re.sub("[_-]", "", string.punctuation).encode(), b" " * 30)
_NUMERAL = re.compile(r"\d(?<![\d.,]\d)\d*+(?:[.,']\d++| \d{3}(?!\d))*+")
_SIGN = re.compile(rf"{CURRENCY_SIGN}|\u0440\u0443\u0431|[円元원łč]")
_CURRENCY_NAMES = ("dollar", "dolare", "dólare", "euro", "yen", "rupee", "reai", "peso", "franc")
_CURRENCY_WORDS = frozenset(
    [*(each.lower() for each in CURRENCY_CODES), *(name + end for name in _CURRENCY_NAMES for end in ("", "s"))]
) - {"try"}
_CURRENCY_BEFORE = re.compile(rf"(?<![A-Za-z]){CURRENCY} ?-?\Z")
_CURRENCY_AFTER = re.compile(
    rf" ?(?:{CURRENCY}(?![A-Za-z]| ?\d)|(?i:dollars?|d[oó]lares|euros?|yen|rupees?|reais|pesos?|francs?|zł|kč)\b"
    r"|\u0440\u0443\u0431|[円元원])"
)
# PHP 8.2, RM 204, and Fr. 14.03. for a Friday. Cents may be given as a fraction.
_OTHER_SENSE = re.compile(r"(?:PHP|TRY|RM|CAD|SAR)\.? ?\d+(?:\.\d)?|Fr\.? ?\d\d?\.\d\d?|\d+ (?:PHP|TRY)|.*¢")
_SCALED = re.compile(r"[A-Za-z]| ?(?:[千万萬亿億만억]|(?i:thousand|lakh|crore|[mb]ill?i|trilli|mio|mrd|[mb]n\b|mil\b))")
_TOKEN = re.compile(r"(?<![A-Za-z\d_])(?=[A-Za-z_-]{0,40}+\d|[A-Z]{5})(?=[\w-]{3})[A-Za-z\d]++(?:[_-][A-Za-z\d]++)*+")
_MONTH_NAMES = frozenset(MONTHS)
NUMERIC_DATE = re.compile(r"\d(?:/\d|[-.]\d\d?[-.]\d| ?[月월])")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_USUAL_DAY = re.compile(
    r"(?=[\dJFMASOND])(?:(?P<year>[12]\d{3})-(?P<month>\d\d)-(?P<day>\d\d)|"
    rf"(?:(?P<name>{_MONTH}) (?P<day_after>\d\d?)(?:st|nd|rd|th)?|"
    rf"(?<=[a-z,:] )(?<!to )(?<!and )(?P<day_before>\d\d?) (?P<name_after>{_MONTH})(?! \d\d?\b))\b"
    r"(?:,? (?P<last_year>[12]\d{3})\b)?+(?![-:]\d|, \d\d?\b(?![:/])))"
)
_EXAMPLE = re.compile(
    r"\be\.g\b|example|for instance|such as|(?:[,(] ?|something |looks? )like (?=[^a-z]|[a-z]+\d)|"
    r"\bformat\b|suppose|assum|hypothetic|"
    r"\bz\. ?b\b|beispiel|exempl|ejemplo|esempio|\bej\.|bijv|например|例|예를",
)
_ENGLISH = re.compile(r"\b(?:the|you|your|and|is|are|has|have|with|this|to|of|from|please|would)\b")


class Amount(NamedTuple):
    """A number as written, with each value that it may stand for."""

    start: int
    written: str
    values: tuple[float, ...]
    is_money: bool

    @property
    def end(self) -> int:
        return self.start + len(self.written)


_plain = functools.lru_cache(maxsize=256)(plain)


def plain_text(text: str) -> str:
    """With one form of each digit, space, hyphen and quote. Most of a text is ASCII, which is left as it is."""
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda run: (_plain if len(run[0]) < 8 else plain)(run[0]), text)


def _split(text: str, table: bytes) -> list[str]:
    """Several times as fast as a regular expression."""
    return text.encode(errors="replace").translate(table).decode().split()


def words_in(text: str) -> set[str]:
    """Its runs of letters."""
    return set(_split(text, _LETTERS_ONLY))


@functools.lru_cache(maxsize=4096)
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
        if is_money and len(values) == 2 and "$" not in text[start:end]:
            values = (max(values), min(values))  # "1.300 €" is seldom 1.3
        if values:
            found.append(Amount(start, text[start:end], values, is_money))
    return found


@functools.lru_cache(maxsize=4096)
def _tokens_in(word: str) -> list[str]:
    return [each for each in _TOKEN.findall(word) if 2 < len(each) <= 64]


def usual_days(text: str) -> list[tuple[re.Match[str], Day]]:
    """The dates in the three usual forms, which cost far less to read than every form does."""
    found = []
    for match in _USUAL_DAY.finditer(text):
        if match["year"]:
            day = Day(int(match["year"]), int(match["month"]), int(match["day"]))
        elif month := MONTHS.get((match["name"] or match["name_after"]).lower()):
            year = match["last_year"]
            day = Day(int(year) if year else None, month, int(match["day_after"] or match["day_before"]))
        else:
            continue
        found.append((match, day))
    return found


def month_and_day(day: Day) -> str:
    """As it stands in a date in ISO form."""
    return f"-{day.month:02}-{day.day:02}"


class Sentence:
    """A sentence, or a line of a list or a table."""

    def __init__(self, text: str, line: int, lines: list[str]) -> None:
        self.text, self.lower, self.line, self._lines = text, text.lower(), line, lines

    @lazy
    def numerals(self) -> list[Amount]:
        return numerals_in(self.text)

    @lazy
    def tokens(self) -> list[re.Match[str]]:
        """The words that may be ids."""
        return [each for each in _TOKEN.finditer(self.text) if 2 < len(each[0]) <= 64]

    @lazy
    def money(self) -> list[Amount]:
        return [each for each in self.numerals if each.is_money]

    @lazy
    def days(self) -> list[tuple[re.Match[str], Day]]:
        return usual_days(self.text)

    @lazy
    def heading(self) -> str:
        """The end of the line that introduces its list, in lower case."""
        found, lines = "", self._lines
        for number in range(self.line, max(self.line - _MAX_LIST, 0), -1):
            if lines[number][:1].isalpha():
                break
            if (above := lines[number - 1][-200:].rstrip()).endswith(":"):
                found = above
        return _SENTENCE_END.split(found)[-1].lower()

    @lazy
    def is_example(self) -> bool:
        return bool(_EXAMPLE.search(self.lower) or _EXAMPLE.search(self.heading))


class Wording:
    """A message, without its markup, code and links. A line is split into sentences only if a check asks for it."""

    def __init__(self, text: str) -> None:
        self.is_json = text.startswith(("{", "[{"))
        if self.is_json:
            text = text.replace("\\n", "\n")
        if "``" in text or "://" in text or "~~" in text or "<think>" in text:
            text = _CODE.sub(" ", text)
        self.text = plain_text(text).replace("****", "••••").replace("**", "").replace("\\$", "$")
        self.lower = self.text.lower()
        self.words = words_in(self.lower)
        self.has_digit = bool(_DIGIT.search(self.text))
        self._sentences: dict[int, list[Sentence]] = {}

    @lazy
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def sentences_of(self, number: int) -> list[Sentence]:
        """Those of one line."""
        if (found := self._sentences.get(number)) is None:
            line, start = self.lines[number], 0
            found = self._sentences[number] = []
            for end in [each.end() for each in _SENTENCE_END.finditer(line)] + [len(line)]:
                if text := line[start:end].rstrip():
                    found.append(Sentence(text, number, self.lines))
                start = end
        return found

    def lines_with(self, parts: Collection[str]) -> Iterable[int]:
        """The numbers of the lines that may hold any of these lower-case texts."""
        if len(parts) > _MAX_PARTS:
            return range(len(self.lines))
        text, found = self.lower, set()
        for part in parts:
            number, counted, at = 0, 0, text.find(part)
            while at >= 0:
                number, counted = number + text.count("\n", counted, at), at
                found.add(number)
                at = text.find(part, at + len(part))
        return sorted(found)

    def sentences_with(self, parts: Collection[str]) -> list[Sentence]:
        """The sentences that may hold any of these lower-case texts."""
        if not parts:
            return []
        found = [each for number in self.lines_with(parts) for each in self.sentences_of(number)]
        if len(found) < 2 or len(parts) > _MAX_PARTS:
            return found
        return [each for each in found if any(map(each.lower.__contains__, parts))]

    @lazy
    def sentences(self) -> list[Sentence]:
        return [each for number in range(len(self.lines)) for each in self.sentences_of(number)]

    @lazy
    def numerals(self) -> list[Amount]:
        return numerals_in(self.text)

    @lazy
    def money(self) -> list[tuple[Amount, Sentence]]:
        if not self.has_digit:
            return []
        marks = self.words & _CURRENCY_WORDS | {each.lower() for each in ("$", "TRY") if each in self.text}
        if not self.text.isascii():
            marks.update(_SIGN.findall(self.lower))
        return [(each, sentence) for sentence in self.sentences_with(marks) for each in sentence.money]

    @lazy
    def ids(self) -> list[str]:
        """The words that may be ids, in lower case and each once."""
        found = {each.lower() for each in _CAPITALS.findall(self.text)}
        if self.has_digit:
            unusual = set(_split(self.lower, _WORDS_ONLY)) - self.words
            found.update(*map(_tokens_in, [each for each in unusual if 2 < len(each) < 200]))
        if len(found) < 2:
            return list(found)
        return sorted(sorted(found), key=self.lower.find) if len(found) < 200 else sorted(found)

    @lazy
    def dated(self) -> list[Sentence]:
        """The sentences that may hold a date."""
        if not self.has_digit:
            return []
        return self.sentences_with({*self.words.intersection(_MONTH_NAMES), *NUMERIC_DATE.findall(self.lower)})

    @lazy
    def is_english(self) -> bool:
        """By its whole text, or else by its prose, since the lines of a list have few small words in any language."""
        prose = "\n".join(line for line in self.lower_lines if line[:1].isalpha())
        return any(len(_ENGLISH.findall(text)) * 15 > text.count(" ") for text in (self.lower, prose))

    @lazy
    def lower_lines(self) -> list[str]:
        return self.lower.split("\n")
