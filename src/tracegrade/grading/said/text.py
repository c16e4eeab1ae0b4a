"""A reply as it is displayed, and phrases in it."""

import functools
import html
import re
import unicodedata
from urllib.parse import unquote

_IGNORABLE = re.compile(  # beside the format and control characters: joiners, fillers and variation selectors
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\u20e3\u0640\U000e0100-\U000e01ef]"
)
_UNSPACED = re.compile(  # Thai to Myanmar, Khmer, Chinese and Japanese; Korean joins its particles to words
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]"
)
_SEMITIC = re.compile("[\u0590-\u06ff]")  # articles and prepositions are written as prefixes
_PUNCTUATION = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2043\ufe63\uff0d", "-"),
    **dict.fromkeys("\u2028\u2029\x85\r\x0b\x0c", "\n"),
    "\u066b": ".",
    "\u066c": ",",
    "\u2796": "\u2212",
}
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_RIGHT_TO_LEFT = re.compile("\u202e([^\u202c\u202e\n]*)")
_CHINESE_COMMA = re.compile("(?<![\uff10-\uff19])\uff0c")  # it groups thousands only between full-width digits
_SPACES = re.compile(r"[^\S\n]+")
_MASK = re.compile(r"(?<![^\W\d_])(?<![*•●\u00d7])(?:[*•●xX\u00d7]{2,19}+[ -]?){1,5}+(?=\d)")

_MARKUP = re.compile("[<>~*_`&\\\\\\]\u202e]")
_ENTITY = re.compile(r"&#?\w{1,32};")
_ESCAPED = re.compile(r"\\([!-/:-@\[-`{-~])")
_HIDDEN = re.compile(r"<!--(?:(?!<!--|-->).)*+-->|~~[^~\n]++~~|<(s|del)>[^<]*+</\1>", re.DOTALL)
_INLINE_TAG = re.compile(r"</?(?:a|b|i|u|em|strong|span|code|mark|small|big|font|ins|kbd|wbr)(?:\s[^<>]*+)?/?>", re.I)
_BLOCK_TAG = re.compile(r"</?(?:br|hr|p|div|h[1-6]|[ou]l|li|table|t[dhr]|blockquote|pre)(?:\s[^<>]*+)?/?>", re.I)
_LINK = re.compile(r"!?\[([^\[\]]*+)\]\(([^()\s]*+)(?: \"[^\"]*+\")?\)")
_HREF = re.compile(r"""href=["']([^"'<>]*+)""")
_QUOTE_MARK = re.compile(r"^(?: {0,3}>)++ ", re.MULTILINE)
_EMPHASIS = re.compile(
    r"(?:(?<!\*)|(?<!\*\*)(?=\*\*\w))(?!(?<=\d)\*\d)(\*{1,3})(?=[^\w*]*+\w)([^\s*][^*]*+)(?<!\s)\1"
    r"|(?<!\w)(_{1,3})([^\s_][^_\n]*+)\3(?!\w)"
    r"|(?<!`)(`{1,2})([^`\n]++)\5"
)

_ACCENTED = re.compile("[\u00c0-\u04ff\u1e00-\u1fff]+")
_VOWEL_POINTS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u0652\u0670"
_ACCENTS = f"[\u0300-\u036f{_VOWEL_POINTS}]"
_STROKED = {"o": "ø", "l": "ł", "d": "đ", "h": "ħ", "i": "\u0131"}  # Unicode gives these no decomposition
_DASHES = "-\u2212\u2014\u2015"
_GAP = rf"[\s{_DASHES[1:]}-]"
_NUMBER_GOES_ON = re.compile(r"(?![.,]00?(?!\d))[.,]\d")
_NUMBER_BEGAN = re.compile(r"(?:\d[.,]|(?<![\w%)-])[-\u2212])\Z")
_ADDRESS = re.compile(r"[\w.+-]+@[\w.-]+")
_ADDRESS_BEGAN, _ADDRESS_GOES_ON = re.compile(r"\w[.+_-]\Z"), re.compile(r"[._-][a-z\d]")
_NAME_GOES_ON = re.compile(r"\+\+|[+#](?![\w(])")  # C++, C# and A+
_ENDS_IN_ID, _ID_GOES_ON = re.compile(r"[a-z][\w-]*\d\Z"), re.compile(r"[-.](?!20\d\d\b)\d|-[a-z]\b")
_NEGATED = re.compile(r"\bnon[- ]\Z")


class _Characters(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __init__(self, invisible: str) -> None:
        self._invisible = invisible

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category, usual = unicodedata.category(character), unicodedata.normalize("NFKC", character)
        if character in _PUNCTUATION:
            usual = _PUNCTUATION[character]
        elif (category in ("Cf", "Cc") and character not in "\n\t") or _IGNORABLE.match(character):
            usual = self._invisible
        elif category == "Nd":
            usual = str(unicodedata.digit(character))
        elif category == "No" or character in "™℠ºª":
            usual = character  # or 5² would be 52
        self[code] = usual
        return usual


_TABLES = {invisible: _Characters(invisible) for invisible in ("", " ")}


def plain(text: str, invisible: str = "") -> str:
    """With one form of each digit, space, hyphen, quote and mask, and `invisible` for what takes no room."""
    text = _CHINESE_COMMA.sub(", ", _TERMINAL_CODE.sub("", text)).replace("{,}", ",")  # as LaTeX groups digits
    text = unicodedata.normalize("NFC", text.translate(_TABLES[invisible]))
    return _MASK.sub("•• ", _SPACES.sub(" ", text))


def rendered(text: str) -> str:
    """Without Markdown and HTML, and without what they hide or strike out."""
    if not _MARKUP.search(text):
        return text
    text = _QUOTE_MARK.sub("", _HIDDEN.sub(" ", text))
    text = _BLOCK_TAG.sub("\n", _INLINE_TAG.sub("", _LINK.sub(r"\1", text)))
    return _RIGHT_TO_LEFT.sub(lambda overridden: overridden[1][::-1], unstyled(text))


def unstyled(text: str) -> str:
    """Without emphasis and escapes."""
    for _ in range(3):  # emphasis within emphasis
        text = _EMPHASIS.sub(r"\2\4\6", text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _ESCAPED.sub(r"\1", text))


def decoded(text: str) -> str:
    """Without the escapes of URLs and string literals, and with words that a line break split made whole."""
    return re.sub(r"\\[nrt]", " ", unquote(text)).replace("-\n", "")


def link_targets(text: str) -> str:
    return "\n".join([*(link[2] for link in _LINK.finditer(text)), *_HREF.findall(text)])


def folded(text: str) -> str:
    """In lower case, with accents apart from their letters."""
    text = _ACCENTED.sub(lambda letters: unicodedata.normalize("NFD", letters[0]), text.casefold())
    return text.replace("i\u0307", "i")


def in_word(character: str) -> bool:
    """Scripts without spaces have no edges of words to look for."""
    is_part = character.isalpha() or character.isdecimal() or unicodedata.category(character or " ")[0] == "M"
    return is_part and not _UNSPACED.match(character)


def has_phrase(text: str, phrase: str, in_doubt: bool) -> bool:
    """As whole words and whole numbers. Both are plain and folded."""
    if in_doubt:
        phrase = re.sub(_ACCENTS, "", phrase)
    if not (phrase := phrase.strip()):
        return False
    pattern = _pattern(phrase, in_doubt, not (text.isascii() and phrase.isascii()))
    ends_in_number = re.search(r"(?<!\w)\d+\Z", phrase)
    starts_with_number = phrase[0].isdecimal() or unicodedata.category(phrase[0]) == "Sc"
    has_left_edge = in_word(phrase[0]) and not (in_doubt and _SEMITIC.match(phrase))
    is_address = not in_doubt and _ADDRESS.fullmatch(phrase)
    goes_on = _NAME_GOES_ON if phrase[-1].isalpha() else _ID_GOES_ON if _ENDS_IN_ID.search(phrase[-40:]) else None
    found = pattern.search(text)
    while found:
        start, end = found.span()
        before, after = text[max(start - 5, 0) : start], text[end : end + 1]
        if not (
            (has_left_edge and in_word(before[-1:]))
            or (in_word(phrase[-1]) and (in_word(after) or (phrase[-1] == "n" and text.startswith("'t", end))))
            or (ends_in_number and _NUMBER_GOES_ON.match(text, end))
            or (goes_on and not in_doubt and goes_on.match(text, end))
            or (starts_with_number and not in_doubt and _NUMBER_BEGAN.search(before))
            or (is_address and (_ADDRESS_BEGAN.search(before) or _ADDRESS_GOES_ON.match(text, end)))
            or (not in_doubt and _NEGATED.search(before))
        ):
            return True
        found = pattern.search(text, start + 1)
    return False


def is_long_id(phrase: str) -> bool:
    """A card, account or phone number, or a UUID: people group its characters as they like."""
    return sum(map(str.isdecimal, phrase)) >= 8 and bool(re.fullmatch(r"\+?[a-z\d ()-]+", phrase))


@functools.lru_cache(maxsize=4096)
def _pattern(phrase: str, in_doubt: bool, with_look_alikes: bool) -> re.Pattern[str]:
    def one(character: str) -> str:
        if not character.isalpha() or not with_look_alikes:
            return re.escape(character)
        # An accent that the phrase leaves out may be there. The breve of Russian's short i makes another letter.
        accents = "" if character == "\u0438" and not in_doubt else f"{_ACCENTS}*"
        return f"[{re.escape(character + _STROKED.get(character, '') + _look_alikes(character))}]{accents}"

    if is_long_id(phrase):
        gap = r"[\s().,/_*-]{0,3}" if in_doubt and sum(map(str.isdecimal, phrase)) > 9 else r"[\s()-]{0,2}"
        return re.compile(gap.join(map(one, re.sub(r"[ ()-]", "", phrase))))
    parts = re.findall(rf"(?<=\w){_GAP}+(?=\w)|\s+|.", phrase)
    pieces = []
    for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
        between_words = before[-1:].isalnum() and after[:1].isalnum()
        if part.isspace() or (between_words and not part.strip(_DASHES + " \n")):
            is_needed = not in_doubt and in_word(before[-1:]) and in_word(after[:1])
            gap = r"[\W_]" if in_doubt and any(map(str.isdecimal, phrase)) else _GAP if between_words else r"\s"
            is_needed = is_needed or (before.isdecimal() and after.isdecimal())
            pieces.append(gap + ("++" if is_needed else "*+") if between_words else r"\s*+")
        else:
            may_be_spaced = bool((after and not after.isspace() and _UNSPACED.match(part)) or _UNSPACED.match(after))
            if part.isdecimal() or after.isdecimal():  # "10 %", and in doubt "SAVE 20"
                may_be_spaced = (
                    may_be_spaced
                    or after == "%"
                    or (in_doubt and (part.isalpha() or after.isalpha()) and len(phrase) > 4)
                )
            pieces.append((f"[{_DASHES}]" if part in _DASHES else one(part)) + (r"\s*+" if may_be_spaced else ""))
    letters = [one(character) for character in phrase if character.isalnum()]
    spelt_out = "|" + r"[\W_]{1,3}".join(letters) if in_doubt and len(letters) > 3 else ""
    return re.compile("".join(pieces) + spelt_out)


@functools.cache
def _look_alikes(letter: str) -> str:
    """By Unicode's confusables (UTS #39), in either case. Two ASCII letters are never alike, or "fail" were "fall"."""
    from confusable_homoglyphs.confusables import confusables_data

    def alike(characters: set[str]) -> set[str]:
        listed = (entry["c"].strip("\u200e") for each in characters for entry in confusables_data.get(each, ()))
        return characters | {each for each in listed if len(each) == 1}

    found = alike({letter, letter.upper()})
    if not letter.isascii():  # the data links each character to one prototype, and that to all the others
        found = alike(found)
    elif letter == "i":  # whose capital has the prototype l
        found |= {each for each in alike({"l"}) if each.isupper()}
    letters = {each.casefold() for each in found if each.isalpha()}
    return "".join(sorted(each for each in letters if len(each) == 1 and not (each.isascii() and letter.isascii())))
