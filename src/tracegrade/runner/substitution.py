"""The ids and timestamps that an earlier attempt's tools generated, and what they are in this attempt.

Only words in which two replies to the same call differ are candidates. In doubt a word is a real difference: that
costs a model call, and the opposite mistake would be a wrong result.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache

from .._util.json_text import encode
from .._util.secrets import scrub
from ..environments.state import State
from ..grading.generated import Leaf, has_digit, leaves_of, name_words, names_collection, parts_of, spans_in
from ..grading.times import DAY, TIME, Period, equally_far, is_now, readings
from ..grading.variation import Variation
from ..trace import Call, Message, Step, Trace

_CLOCK_SLACK = 2  # seconds
_LONGEST_EXPIRY = 400 * DAY
_CLOCK_TOOL = name_words("now today clock time date datetime timestamp")
_STAMP_LABEL = re.compile(r"(?:(?<![A-Za-z])(?:at|ts|timestamp)|[a-z]At|Timestamp)[\"':= ]+$")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_HOUR = r"\b\d\d? ?[APap]\.?[Mm]\b|(?<![\w.-])[1-3]\d{9}(?:\d{3})?\b"  # or a Unix time
_SPOKEN_TIME = re.compile(
    rf"{TIME}|{_HOUR}|\b{_MONTH}\.? \d\d?|\b\d\d?(?:st|nd|rd|th)?(?: of)? {_MONTH}|\b\d\d?/\d\d?\b"
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
)
_HEX = re.compile(r"[\da-f-]+|[\dA-F-]+")
_RUN = re.compile(r"\d+|[A-Z][a-z]+|[a-z]+|[A-Z]+")


class Substitution:
    """Rewrites this attempt's requests with the earlier ids, and the earlier replies with this attempt's."""

    def __init__(self, earlier: Trace, trace: Trace, start: State, variation: Variation | None) -> None:
        self._earlier, self._trace, self._start, self._variation = earlier, trace, start, variation
        self._unpaired = [call for call in _calls(earlier) if call.result is not None]
        self._seen: set[int] = set()
        self._new: dict[str, str] = {}  # by the earlier word
        self._old: dict[str, list[str]] = {}  # several, where times that were seconds apart now fall in one second

    def as_earlier(self, request: str) -> str | None:
        """The request as the earlier attempt would have sent it. None if an earlier id stands in it for itself."""
        for call in _calls(self._trace):
            if call.result is not None and id(call) not in self._seen:
                self._seen.add(id(call))
                self._learn(call)
        if not self._new:
            return request
        if (stale := self._new.keys() - self._old.keys()) and _any_of(stale).search(request):
            return None
        return self._with_old_words(request)

    def as_now(self, reply: str, request: str) -> str | None:
        """The reply with this attempt's words. None if it holds an earlier one in another form, such as cut short."""
        if not self._new:
            return reply
        reply = _any_of(self._new).sub(lambda found: self._new[found[0]], reply)
        times = {old: new for old, new in self._new.items() if readings(old)}
        is_same_day = all(_same_day(old, new) for old, new in times.items())
        for spoken in _SPOKEN_TIME.findall(reply) if times else ():
            is_given = spoken in request or any(spoken in new for new in times.values())
            if not is_given and (not is_same_day or re.search(f":|{_HOUR}", spoken)):
                return None
        pieces = {piece for old in self._new.keys() - times.keys() for piece in _pieces(old)}
        left = pieces.intersection(re.findall(r"[a-z\d]{4,}", reply.lower()))
        known = " ".join([request, *self._old]).lower() if left else ""
        return None if any(piece not in known for piece in left) else reply

    def _with_old_words(self, text: str) -> str:
        in_order = {new: self._in_order(olds) for new, olds in self._old.items() if len(olds) > 1}

        def old(found: re.Match[str]) -> str:
            return next(in_order.get(found[0], iter(())), self._old[found[0]][-1])

        return _any_of(self._old).sub(old, text) if self._old else text

    def _in_order(self, words: list[str]) -> Iterator[str]:
        """Each mention of these in the earlier conversation."""
        said = [
            (
                event.exchange.text if isinstance(event, Step) and event.exchange else event.text,
                [(call.arguments, call.result) for call in event.calls],
            )
            for event in self._earlier.events
        ]
        return iter(_any_of(words).findall(encode(said).decode()))

    def _learn(self, new: Call) -> None:
        given = encode(new.arguments).decode()
        same_tool = [call for call in self._unpaired if call.tool == new.tool]
        same = [call for call in same_tool if self._renamed(encode(call.arguments).decode()) == scrub(given)]
        if (old := min(same, key=lambda call: call.id != new.id, default=None)) is None:
            return
        self._unpaired = [call for call in self._unpaired if call is not old]
        if old.result == new.result:
            return
        before, after = parts_of(old.result), parts_of(scrub(new.result or ""))
        if before[::2] != after[::2]:
            return
        for at in range(1, len(after), 2):
            was, now = before[at], after[at]
            if was == now or was in self._old.get(now, ()):
                continue
            if readings(was) and readings(now):
                is_generated = self._is_timestamp(was, now, new, label="".join(after[max(0, at - 3) : at]))
            else:
                is_generated = now not in given and was not in self._new and now not in self._old
                is_generated = is_generated and self._is_id(was, now)
            if not is_generated:
                return  # no request that holds this reply can match
            self._new[was] = now
            self._old.setdefault(now, []).append(was)

    def _renamed(self, text: str) -> str:
        return _any_of(self._new).sub(lambda found: self._new[found[0]], text) if self._new else text

    def _is_timestamp(self, was: str, now: str, call: Call, label: str) -> bool:
        """Whether both tell when something was done. A clock that is read may decide what the model does next."""
        is_written = bool(self._written(now))
        is_label = _STAMP_LABEL.search(label) and not name_words(call.tool) & _CLOCK_TOOL
        if not (is_written or call.changes or is_label) or _format_of(was) != _format_of(now):
            return False
        earlier = self._earlier
        began = earlier.started_at or 0
        then = Period(began - _CLOCK_SLACK, began + (earlier.seconds or 0) + earlier.waited + _CLOCK_SLACK)
        lately = Period((self._trace.started_at or 0) - _CLOCK_SLACK, time.time())
        if is_now(was, then) and is_now(now, lately):
            return True
        # An expiry is safe only on the same day. A booked slot or a long number may have moved as far by chance.
        first, second = readings(was)[0], readings(now)[0]
        is_exact = second.resolution == 1 and bool(first.seconds % 60 or second.seconds % 60)
        is_expiry = is_exact and (second.daily or 0 < second.seconds - lately.start < _LONGEST_EXPIRY)
        return is_written and is_expiry and _same_day(was, now) and equally_far(was, then, now, lately)

    def _is_id(self, was: str, now: str) -> bool:
        """Whether both are ids that their attempts made, which mean nothing in themselves."""
        written = self._written(now)
        if not _look_random(was, now, is_id=any(leaf.looks_like_id for leaf in written)):
            is_long = min(len(was), len(now)) >= (4 if now.isdecimal() else 2)  # or it could pass for an amount
            is_counted = re.sub(r"\d+", "0", was) == re.sub(r"\d+", "0", now) and "." not in now
            is_alike = is_counted or (len(was) == len(now) and _HEX.fullmatch(_differing(was, now)[1]))
            if not (is_long and is_alike and has_digit(was + now) and any(map(_is_row_id, written))):
                return False
            # After the same calls from the same state, `tier1` or 1001 becomes another only if the code changed,
            # unless the reference's runs differed there too. An amount may equal an id, so every place must have.
            varying = _places_of_varying_ids(self._variation)
            places = [leaf for leaf in written if leaf.text == now] or filter(_is_row_id, written)
            if not all((tuple(leaf.names), leaf.is_key) in varying for leaf in places):
                return False
        told = [event.text for event in self._trace.events if isinstance(event, Message)]
        known = (_text_of(self._start), *told, *(agent.prompt for agent in self._trace.agents))
        return not any(word in text and _any_of([word]).search(text) for word in (was, now) for text in known)

    def _written(self, word: str) -> list[Leaf]:
        """Where this attempt has put the word in the state."""
        spans = {span for _, span, _ in spans_in(word) if span == word or (has_digit(span) and not readings(word))}
        changes = [change for change in self._trace.changes() if any(map(str(change).__contains__, spans))]
        return [leaf for change in changes for leaf in leaves_of(change) if leaf.text in spans]


def _calls(trace: Trace) -> Iterator[Call]:
    return (call for event in trace.events for call in event.calls)


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Finds whole words in JSON text, where one may follow an escaped line break, and not the digits of a decimal."""
    options = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.compile(rf"(?:(?<![A-Za-z\d])(?<!\d\.)|(?<=\\[nrt]))(?:{options})(?![A-Za-z\d]|\.\d)")


@lru_cache(maxsize=2)
def _text_of(state: State) -> str:
    return encode(state.get()).decode()


def _differing(first: str, second: str) -> tuple[str, str]:
    """Both without the prefix that they share, such as `re_`."""
    shared = re.match(r"(?:[A-Za-z]+[_-])*(?:[G-Zg-z](?=[\da-f]))?", os.path.commonprefix([first, second]))  # noqa: RUF071
    assert shared
    return first[shared.end() :], second[shared.end() :]


def _look_random(was: str, now: str, *, is_id: bool) -> bool:
    """`is_id` is whether the state holds it under a name that says so, which lets a shorter one count."""
    first, second = _differing(was, now)
    if len(first) != len(second) or "." in first or (first + second).replace("-", "").isdecimal():
        return False
    if 2 * sum(map(str.__ne__, first, second)) <= min(len(first), 12):  # as two error codes of one family do
        return False
    if _HEX.fullmatch(first) and _HEX.fullmatch(second):
        return len(first) >= (6 if is_id else 8)
    # Words and codes that mean something seldom go back and forth between letters and digits.
    runs = len(_RUN.findall(first)) + len(_RUN.findall(second)) - 2 * len(re.findall(r"[_-]", first + second))
    return len(first) >= (6 if is_id else 12) and runs >= (6 if is_id else 10)


def _places_of_varying_ids(variation: Variation | None) -> set[tuple[tuple[str, ...], bool]]:
    """Where the reference wrote an id that the state and the calls do not decide: a path's names, and if as a key."""
    if variation is None:
        return set()
    varying = {word for (_, word), id in variation.ids.items() if not id.is_counted}
    return {
        (tuple(Leaf(path, text).names), is_key)
        for ((path, is_key), text), blanks in variation.blanks.items()
        if any(blank.kind == "id" for blank in blanks.values())
        and any(span in varying for word in parts_of(text)[1::2] for _, span, _ in spans_in(word))
    }


def _is_row_id(leaf: Leaf) -> bool:
    name = leaf.names[-1]
    return leaf.is_own_id or ("id" in name_words(name) and names_collection(name, leaf.collection))


def _format_of(moment: str) -> str:
    """Without the fraction of a second, which Python leaves out when it is 0."""
    return re.sub(r"\d+|[A-Za-z]{3,}", "0", re.sub(r"\.\d+(?=$|[Z+-])", "", moment))


def _same_day(was: str, now: str) -> bool:
    first, second = (readings(word)[-1] for word in (was, now))
    return first.daily or first.seconds // DAY == second.seconds // DAY


def _pieces(word: str) -> set[str]:
    """The forms in which a model shortens or respells an id."""
    parts = re.findall(r"[a-z\d]+", word.lower())
    wholes = [*parts, "".join(parts)]
    return {piece for whole in wholes for size in range(4, len(whole) + 1) for piece in (whole[:size], whole[-size:])}
