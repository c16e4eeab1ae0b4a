"""Ids that nothing gave."""

import re
from collections.abc import Iterator

from .given import Given, Index, Source
from .wording import Sentence, Wording

_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+")
_LABEL = re.compile(
    r"(?:\b(?<!in )(?:id|confirmation|reference|tracking|ticket|"
    r"(?<!that )(?<!this )(?<!which )(?<!any )case|booking|invoice|order)(?: number| code| no\.)?"
    r"(?: is|:)? ?[\"'`#]{0,2})\Z",
    re.IGNORECASE,
)
_LAST_DIGITS = re.compile(r"(?:\bend(?:ing|s) (?:in|with):? |[•*x]{2} ?)\Z", re.IGNORECASE)
_MEASURE = re.compile(
    r"\d+(?:-\d+)?-?[a-zA-Z]{1,2}|\d{1,4}(?:[-x]\d{1,4})?(?:-?[a-z]+)*|\d{4}-\d\d?-\d\d?(?:T.*)?|\d\d?-\d\d?-\d+"
)
_PLACEHOLDER = re.compile(r"12345|00000|xxx|abc123")
_SHAPES = str.maketrans("0123456789", "9" * 10)


def _shape(word: str) -> str:
    """What ids of one kind share: "#W123" and "#W456", or "4OG6T3" and "Z7GOZK"."""
    if re.fullmatch(r"[a-z_-]*\d[\d-]*", word):
        return word.translate(_SHAPES)
    return re.sub(r"[a-z\d]", "x", word)


def _add_shapes(shapes: dict[str, list[str]], source: Source) -> None:
    if source.origin != "policy":
        for word in source.words:
            if len(word) > 3 and (
                not word.replace("_", "").replace("-", "").isalpha()
                or (len(source.text) < 100_000 and word in source.reply.by_id)
            ):
                shapes.setdefault(_shape(word), []).append(word)


class Ids:
    """Finds ids that look like those the agent was given, and are none of them."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._shapes: Index[dict[str, list[str]]] = Index(given.sources, {}, _add_shapes)
        self._seen: set[str] = set()

    def unsupported(self, message: Wording) -> Iterator[tuple[str, str]]:
        given = self._given
        new = [word for word in message.ids if len(word) > 3 and word not in self._seen]
        unknown = [word for word in new if not given.recently_holds(word)]
        self._seen.update(set(new).difference(unknown))
        for sentence in message.sentences_with([*unknown, "@"] if "@" in message.text else unknown):
            emails = list(_EMAIL.finditer(sentence.text)) if "@" in sentence.text else []
            for token in emails + sentence.tokens:
                word = token[0].lower()
                if word in self._seen or not _may_be_id(token, sentence):
                    continue
                self._seen.add(word)
                if given.holds(word) or sentence.is_example or _PLACEHOLDER.search(word):
                    continue
                if (like := self._look_alike(token, sentence)) is not None and not given.may_hold(word):
                    nearest = f"; the nearest is {like.upper() if token[0].isupper() else like}" if like else ""
                    yield token[0], f"says {token[0]}, which no tool, user or policy gave{nearest}"

    def _look_alike(self, token: re.Match[str], sentence: Sentence) -> str | None:
        """The given id that it nearly is; "" if it only has the form of an id; None if it may be something else."""
        word, given = token[0].lower(), self._given
        if "@" in word:  # a company's own address may be in a prompt that the trace lacks
            domain = word[word.index("@") :]
            return "" if given.policies and given.recently_holds(domain) else None
        digits = max(re.findall(r"\d+", word), key=len, default="")
        is_padded = len(digits) > 3 and digits != word and len(re.findall(r"\d+", word)) == 1
        if is_padded and (digits in given.words() or digits.lstrip("0") in given.words()):
            return None  # a given number, with a prefix or leading zeros
        alike = self._shapes().get(_shape(word), [])[-500:]
        near = min(((sum(map(str.__ne__, word, each)), each) for each in alike), default=(99, ""))
        before = sentence.text[max(token.start() - 32, 0) : token.start()]
        is_labelled = bool(digits and (_LAST_DIGITS.search(before) or (_LABEL.search(before) and len(word) > 4)))
        if word.isdecimal() and len(word) < 7 and not (is_labelled or before.endswith("#")):
            # It may be the result of a sum, unless it is all but a code.
            return near[1] if len(word) > 4 and near[0] <= 2 and self._is_code(near[1]) else None
        is_near = near[0] <= (2 if digits and len(word) > 5 else 1)
        # ES2020 beside ES2015 is no mistake. What a tool holds as a field, or was passed, is an id.
        if is_near and (is_labelled or (len(digits) > 4 and digits != word) or self._is_code(near[1])):
            return near[1]
        if is_labelled and given.is_grounded:
            return ""
        may_be_code = given.policies and (len(digits) > 3 or (token[0].isupper() and digits and len(word) > 4))
        return "" if may_be_code and any(map(self._is_code, alike[-8:])) else None

    def _is_code(self, word: str) -> bool:
        """Whether it is the whole text of a field or of an argument."""
        given = self._given
        arguments = (each.lower() for call in given.calls for each in call.arguments.values() if isinstance(each, str))
        return word in arguments or (given.is_small and bool(given.records_with(word)))


def _may_be_id(token: re.Match[str], sentence: Sentence) -> bool:
    word, text, (start, end) = token[0], sentence.text, token.span()
    if len(word) < 4:
        return False
    if not word.isdecimal():
        return not (word[0].isdecimal() and _MEASURE.fullmatch(word) and not (word.isupper() and len(word) > 5))
    if text[end : end + 2].strip(".,").isdecimal() or text[max(start - 2, 0) : start].strip(".,").isdecimal():
        return text[end : end + 1] not in (".", ",") and text[start - 1 : start] not in (".", ",")
    return not any(each.start <= start < each.end for each in sentence.money)
