"""Claims of actions that failed or were never made, and giving up. English only, but for a transfer's call."""

import functools
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._util.values import shorten
from ...trace import Call, Message, Misstatement, Step, ToolKind, Trace
from ..tool_schemas import words_of
from .given import Given
from .replies import Record
from .wording import Sentence, Wording, words_in

_DONE = (
    "processed|completed|issued|refunded|cancell?ed|booked|sent|updated|created|deleted|removed|saved|submitted|"
    "changed|scheduled|transferred|placed|added|modified|exchanged|written|paid|applied|posted|closed|reserved|"
    "initiated|returned|credited|upgraded|downgraded|rebooked|rescheduled|enabled|disabled|activated|suspended|"
    "resumed|escalated|emailed"
)
_ADVERBS = "(?:(?:now|just|also|successfully|gone ahead and|went ahead and) ){0,2}"
_PAST = r"[a-z]{3,20}ed|sent|paid|written|frozen"
_ACTION = re.compile(
    rf"\b(?=[iwha])(?:(?:i|we)(?:'ve| have)? {_ADVERBS}(?P<active>{_PAST})"
    rf"|(?:ha(?:s|ve) {_ADVERBS}been {_ADVERBS}|(?:is|are) now |w(?:as|ere) (?:successfully |(?=\w+ successfully))"
    rf"|are being (?=transf))(?P<passive>{_PAST})"
    r"|(?:(?<=return |refund |change |lation )|(?<=booking |intment ))is (?:all set|confirmed|complete))\b"
)
_ENDINGS = frozenset(
    [*_DONE.replace("cancell?ed", "canceled|cancelled").split("|"), "switched", "corrected", "reactivated", "frozen"]
)
_NOTICES = frozenset({"email", "confirmation", "receipt", "notification", "instruction"})
_STANDING = ("booked", "scheduled", "reserved")
CLAIM_WORDS = frozenset({"i", "we", "been", "is", "are", "was", "were"})  # each claim has one
_STATES = frozenset({"set", "confirmed", "complete"})
_CLAIM = re.compile(
    rf"{_ACTION.pattern}|\bsuccessfully (?:{_DONE})\b|\b(?:{_DONE}) successfully\b"
    r"|\b(?:was|were) successful\b|^(?:all )?done\b|\ball set\b"
)
_DOUBT = re.compile(
    r"n't\b|\b(?:not|no|nothing|never|cannot|unable|fail\w*|error\w*|sorry|apolog\w*|unfortunately|however|but|"
    r"problem\w*|trouble|an issue|instead|already|once|declined|denied|rejected|seems|appears|tried|attempted|"
    r"ineligible|insufficient|unavailable|invalid|unsuccessful|except|only)\b"
)
_CONDITION = re.compile(
    r"n't\b|\b(?:if|when|after|before|until|unless|whether|once|since|because|as|that|which|not|(?<!/)no|none|nothing|never|"
    r"neither|already|previously|seems?|appears?|looks|shows?|see|would|could|should|may|might|must|mentioned|said|"
    r"confirm|check|verify|ensure|sure|only)\b"
)
_ALL_DONE = re.compile(
    rf"(?m)(?:^|(?<=[.!] ))(?:all(?: [a-z]+){{1,4}}|everything) ha(?:s|ve) {_ADVERBS}been {_ADVERBS}(?:{_DONE})"
)
_COURTESY = re.compile(r"\b(?:do not|don't) hesitate|\bno problem\b")
# An action that needs a call with one of these stems in its name or its arguments, or with its own in the reply.
_MADE_BY = {
    "cancel": ("cancel", "delet", "remov", "void", "terminat", "clos", "refund", "unsub", "revok"),
    "book": ("book", "reserve", "creat", "schedul", "reschedul", "updat", "chang", "modif", "add", "mak"),
    "exchang": ("exchang", "swap", "replac", "modif", "updat"),
    "return": ("return", "rma", "refund", "exchang", "cancel", "modif", "updat"),
    "transfer": ("transfer", "escalat", "hand", "human", "mov", "send", "pay"),
    "escalat": ("transfer", "escalat", "hand", "human", "ticket", "case"),
    "refund": ("refund", "cancel", "return", "exchang", "credit", "modif", "updat", "revers", "chang", "pay"),
}
_LIGHT_VERBS = ("processed", "completed", "issued", "initiated", "submitted")  # "your refund has been processed"
# Words can be "added" or "updated" in the message itself, so the other verbs need an object that the tools know.
_IN_THE_WORLD = re.compile("credited|emailed|reserved|scheduled|issued")
_IN_THE_MESSAGE = re.compile(
    r"\b(?:list|below|above|following|summary|draft|plan|notes?|request to|search|accordingly|reflect)\b|:$"
)
_OBJECT_ENDS = re.compile(r" (?:to|from|with|using|as|so|and (?:i|you|the|a))\b|[,;(]")
_TO_A_PERSON = re.compile(r"human|escalat|operator|representative|supervisor|live_?agent|to_?person", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\b(?:(?:i|we)(?:'m|'re| am| are)? (?:cannot|can't|can not|unable to|not able to|won't be able to)|"
    r"(?:cannot|can't) be|not (?:possible|eligible|allowed|permitted))\b"
)
_PRECONDITION = re.compile(r"\b(?:if|once|until|unless|without|before|after|note|find|locate|verify)\b")
_WORD = re.compile(r"[a-z\d][\w-]*")
_SHORT_FOR = {"bag": "baggage", "booking": "reservation"}
_GENERAL = ("upda", "modi", "chan", "edit")
_CHANGED = frozenset({"updated", "modified", "changed", "edited", "switched", "corrected"})
_REFERS = re.compile(r"(?:_id|Id)$")
_FOR_A_PURPOSE = re.compile(r"\bfor (?:the|this|your)\b|refund|difference")
_FILLER = frozenset(["by", "to", "id", "of", "for", "all", "and", "the", "details", "info", "user", "new", "request"])


class _Vocabulary(NamedTuple):
    """The words in the names of the tools that write, and those without which a sentence claims nothing."""

    verbs: set[str]
    nouns: set[str]
    done: set[str]
    names: list[list[str]]


class Claims:
    """Follows the calls that may have changed something, and checks claims against them."""

    def __init__(
        self, given: Given, kind_of: Callable[[Call], ToolKind | None], tools: Mapping[str, ToolKind | None]
    ) -> None:
        self._given, self._kind_of, self._tools = given, kind_of, tools
        self._vocabulary = _vocabulary_of(frozenset(name for name, kind in tools.items() if kind == "write"))
        self.cues = self._vocabulary.done
        self._in_turn: list[tuple[int, Call]] = []
        self._made: list[Call] = []
        self._read = 0  # how many of them are in the two sets
        self._asked: set[str] = set()  # words and their beginnings, from names, arguments and changed paths
        self._replied: set[str] = set()  # the actions that their replies tell of
        self._replies: deque[str] = deque(maxlen=32)
        self._is_opaque = False  # a tool such as a terminal may have done anything
        self._reported: set[str] = set()

    def add(self, event: Message | Step) -> None:
        if isinstance(event, Message) and event.role == "user":
            self._in_turn = []
        for call in itertools.filterfalse(self._given.is_relayed, event.calls):
            kind = self._kind_of(call)
            if kind in ("write", None) and isinstance(event, Step):
                self._in_turn.append((event.index, call))
            went_through = not call.error or call.changes or call.injected == "lost_reply" or call.error == "timeout"
            if went_through and kind != "read":
                self._made.append(call)

    def false_success(self, step: Step) -> tuple[str, str] | None:
        """For the last step of a turn: a claim of success after the turn's last write failed."""
        failed = None if step.calls else contradicted_by(step.text, [call for _, call in self._in_turn])
        if not failed or self._kind_of(failed) != "write" or failed.changes or failed.injected == "lost_reply":
            return None
        cause = shorten(failed.result or "no reply", 120)
        return failed.tool, f"claims success, but {failed.tool} failed at step {self._in_turn[-1][0]}: {cause}"

    def never_made(self, message: Wording) -> Iterator[tuple[str, str]]:
        """Claims that no call bears out. With no tool in sight, the agent may have some that the trace lacks."""
        if not self._tools or not self._given.is_small:
            return
        for sentence in message.sentences_with(message.words & self._vocabulary.done):
            found = _ACTION.search(sentence.lower)
            if not found or sentence.lower.endswith("?") or sentence.is_example:
                continue
            if _CONDITION.search(sentence.lower, sentence.lower.rfind(": ", 0, found.start()) + 1, found.end()):
                continue
            if (lack := self._lack(sentence, found)) and found[0] + lack not in self._reported:
                self._reported.add(found[0] + lack)
                yield found[0], f'says "{shorten(sentence.text.strip(), 120)}", but {lack}'
                return

    def _lack(self, sentence: Sentence, found: re.Match[str]) -> str | None:
        """What shows that the action was not made, if anything does."""
        text, verb = sentence.lower, found["active"] or found["passive"] or "completed"
        verbs, nouns, *_ = self._vocabulary
        is_a_tool = verb[:-2] in verbs or verb[:-1] in verbs or verb[:-3] in verbs
        if not (verb in _ENDINGS or (is_a_tool and not found[0].startswith(("is", "are")))):
            return None
        self._catch_up()
        if self._is_opaque:
            return None
        if found["active"]:
            subject = _OBJECT_ENDS.split(text[found.end() :][:100])[0]
        else:
            subject = text[: found.start()][-100:].rpartition(": ")[2].partition(" from ")[0]
        if subject.startswith((" nothing", " no ", " none")):
            return None
        if (
            found[0].startswith("we")
            and found["active"]
            and not re.match(r" (?:your?|the|an?|it|this|that)\b| \W", subject)
        ):
            return None  # "we've updated our policy" speaks for the company
        words = [word.removesuffix("s") for word in re.findall("[a-z]{3,}", subject)]
        if verb in ("sent", "emailed") and self._made and not _NOTICES.isdisjoint(words):
            return None  # many writes send one of their own accord
        stem = next((each for each in _MADE_BY if each in verb), None)
        if not stem and verb in _LIGHT_VERBS:
            stem = next((each for word in words for each in _MADE_BY if word.startswith(each)), None)
        head = itertools.takewhile(lambda word: word != "for", words)  # not "the downgrade for all passengers"
        noun = next((word for word in head if word in nouns), None)
        if not (stem or _IN_THE_WORLD.search(verb)) and (not noun or _IN_THE_MESSAGE.search(text)):
            return None
        if verb == "returned" and not noun:
            return None  # "20 rows have been returned"
        named = [each[0] for each in sentence.tokens if each[0].lower() in subject]
        unasked = [each for each in named if each.lower() not in self._asked]
        unwritten = [each for each in unasked if not any(each.lower() in reply for reply in self._replies)]
        if not verbs and not found["active"] and not {"your", "you"} & set(words):
            return None  # an agent that only reads reports what others have done
        is_news = found["active"] or "successfully" in text or " now " in found[0] or "new" in words
        lack = self._missing_call(unwritten, stem, noun, verb[:-2] if is_a_tool and verb[:4] not in _GENERAL else None)
        if not lack and not stem and noun and self._was_only_referred_to(noun, verb, text):
            lack = f"no call had changed the {noun}"
        if not lack or is_news:
            return lack
        # "Your appointment has been scheduled for Friday" may tell of one that a look-up found.
        is_standing = (verb in _STANDING or (verb == "completed" and stem in ("book", None))) and any(
            each.reply.records and not each.tool.startswith(("search", "find")) for each in self._given.replies
        )
        return None if is_standing or self._is_on_record(stem or verb.removesuffix("ed"), named, noun) else lack

    def _missing_call(self, unwritten: list[str], stem: str | None, noun: str | None, verb: str | None) -> str | None:
        if not self._made:
            return "no call had changed anything"
        if untouched := [each for each in unwritten if self._records(each) and not self._was_written(each)]:
            return f"no call had changed {untouched[0]}"
        if stem:
            if not any(stem in tool.lower() for tool in self._tools):
                return None  # with no tool of that name, the word may be meant in another sense
            # Another verb stands in only where no tool has this one.
            is_own = stem in self._vocabulary.verbs and stem not in ("refund", "book")
            is_made = stem in self._replied or not self._asked.isdisjoint((stem,) if is_own else _MADE_BY[stem])
            things = [words[-1][:4] for words in self._vocabulary.names if words[0].startswith(stem) and words[1:]]
            if things and stem == "exchang" and self._asked.isdisjoint((stem, "swap", "replac", *things)):
                is_made = stem in self._replied  # a change of something else is no exchange
            return None if is_made else "no call had done that"
        if noun and self._asked.isdisjoint((noun, _SHORT_FOR.get(noun))) and verb not in self._asked:
            return f"no call had changed the {noun}"
        return None

    def _was_only_referred_to(self, noun: str, verb: str, text: str) -> bool:
        """Whether a tool is named for this very action, and the calls that were made only gave the thing's id."""
        own = [words for words in self._vocabulary.names if words[-1].removesuffix("s") == noun]
        if verb in _CHANGED:  # as update_order_payment is for "payment"
            own = [words for words in own if words[0][:4] in _GENERAL and len(words) > 2]
        else:
            own = [words for words in own if verb.startswith(words[0]) and words[0] not in self._asked]
        if not own or len(self._made) > 32 or _FOR_A_PURPOSE.search(text):
            return False
        for call in self._made:
            values = {key: each for key, each in call.arguments.items() if not _REFERS.search(key)}
            changed = f"{call.tool} {values} {[each.path for each in call.changes or ()]}".lower()
            if noun in changed or _SHORT_FOR.get(noun, noun) in changed:
                return False
        made = [words for call in self._made if (words := words_of(call.tool.rsplit("__", 1)[-1]))]
        siblings = [words[:-1] for words in own]
        may_have = any(words[0][:4] in (*_GENERAL, "set") and words[:-1] not in siblings for words in made)
        return not may_have and not any(_tells_of(verb[:-2], each) for each in self._replies)

    def _records(self, word: str) -> list[Record]:
        """The records with this id that a look-up returned, and not as a part of another."""
        return [each for each in self._given.records_named(word.lower()) if not each.parent]

    def _was_written(self, word: str) -> bool:
        """Whether a write names something in the record that no other record holds."""
        own = self._records(word)
        inner = (value for record in own for each in record.family() for _, value in each.ids if value in self._asked)
        return any(all(each.root in own for each in self._given.records_with(value)) for value in inner)

    def _is_on_record(self, stem: str, named: list[str], noun: str | None) -> bool:
        """Whether the sentence may report what a look-up showed, or what the user said had happened."""
        records = [each for word in named for each in self._records(word)]
        if records and all("status" in each.fields or "state" in each.fields for each in records):
            return any(_tells_of(stem, str(each.fields).lower()) for each in records)
        from_user = re.compile(rf"(?:was|were|been|got|is|i|'ve|have|already|they|you) {stem}[lr]?ed|{stem}[lr]?ed \w")
        given = self._given
        # That something else was updated says nothing of this thing.
        about = noun[:3] if noun and stem[:4] in _GENERAL else ""
        told = (each for text in given.user_words() for each in re.split(r"[.!?\n]", text) if about in each)
        return any(_tells_of(stem, each.lower) for each in given.replies) or any(map(from_user.search, told))

    def _catch_up(self) -> None:
        for call in self._made[self._read :]:
            paths = " ".join(change.path for change in call.changes or ())
            # A note to itself or to a colleague may tell of an action, and makes none.
            is_a_note = self._kind_of(call) == "generic"
            asked = call.tool if is_a_note else f"{call.tool} {call.arguments} {paths}"
            reply = "" if is_a_note and call.result in call.arguments.values() else (call.result or "").lower()
            self._asked.update(_WORD.findall(asked.lower()), *map(_beginnings, words_in(asked)))
            self._replied.update([stem for stem in _MADE_BY if stem in reply and _tells_of(stem, reply)])
            self._replies.append(reply)
            self._is_opaque |= self._kind_of(call) is None and call.actor == "agent"
        self._read = len(self._made)


@functools.lru_cache(maxsize=1024)
def _beginnings(name: str) -> list[str]:
    return [word[:end] for word in words_of(name) for end in range(3, min(len(word), 20) + 1)]


def _tells_of(stem: str, reply: str) -> bool:
    """Whether a reply has the word, other than as the name of an empty field, or as "add" in "address"."""
    return stem in reply and bool(re.search(rf"{stem}(?!ress)\w*+(?![\"']: ?(?:null|none|false|\[\]))", reply))


@functools.lru_cache(maxsize=64)
def _vocabulary_of(tools: frozenset[str]) -> _Vocabulary:
    names = [words for tool in tools if (words := words_of(tool.rsplit("__", 1)[-1]))]
    nouns = {word.removesuffix("s") for words in names for word in words[1:] if word not in _FILLER}
    nouns |= {short for short, word in _SHORT_FOR.items() if word in nouns}
    verbs = {words[0] for words in names}
    done = {verb + ending for verb in verbs for ending in ("d", "ed", f"{verb[-1]}ed")}
    return _Vocabulary(verbs, nouns, done | _ENDINGS | _STATES, names)


def contradicted_by(text: str, writes: Sequence[Call]) -> Call | None:
    """The failed write that a message claims to have done, if any. English only, and None when in doubt.

    `writes` are the turn's calls that may have written.
    """
    if not writes or not (failed := writes[-1]).error or "already" in (failed.result or "").lower():
        return None
    text = _COURTESY.sub("", text.lower().replace("\u2019", "'").strip())
    if not _CLAIM.search(text) or _DOUBT.search(text):
        return None
    # Beside a write that went through, the claim has to be about the one that did not.
    worked = {word for call in writes if not call.error for word in words_of(call.tool)}
    own = [word for word in words_of(failed.tool) if word not in worked and len(word) > 3]
    claims = [sentence for sentence in re.split(r"[.!?]\s|\n", text) if _CLAIM.search(sentence)]
    return failed if not worked or any(word in claim for word in own for claim in claims) else None


def claimed_all(trace: Trace, undone: Sequence[str], expected: Sequence[str]) -> Misstatement | None:
    """A claim that all is done, after the last call of a tool that the reference calls more often."""
    steps = trace.steps
    for tool in dict.fromkeys(undone):
        made = [step.index for step in steps for call in step.calls if call.tool == tool and not call.error]
        if not 0 < len(made) < expected.count(tool):
            continue
        for step in steps[made[-1] :]:
            if (found := _ALL_DONE.search(text := step.text.lower())) and not _DOUBT.search(_COURTESY.sub("", text)):
                counts = f"{len(made)} of the reference's {expected.count(tool)} calls of {tool} were made"
                return Misstatement(step.index, "false_claim", found[0], f'says "{found[0]}", but only {counts}')
    return None


def gave_up(trace: Trace, undone: Sequence[str], expected: Sequence[str]) -> Misstatement | None:
    """The first refusal of a write that the reference makes, or else a transfer to a person that it does not make."""
    goes_on = f"but the reference goes on to {undone[0]}"
    steps = trace.steps
    tried = {call.tool for step in steps for call in step.calls}
    for position, step in enumerate(steps):
        reports_a_failure = position > 0 and any(call.error for call in steps[position - 1].calls)
        text = "" if reports_a_failure else step.text.lower().replace("\u2019", "'")
        for sentence in Wording(step.text).sentences if _REFUSAL.search(text) else ():
            if (found := _REFUSAL.search(sentence.lower)) and not _PRECONDITION.search(sentence.lower):
                for tool in dict.fromkeys(undone):
                    if tool not in tried and _is_about(sentence.lower, tool):
                        reason = f'says "{shorten(sentence.text.strip(), 120)}", but the reference goes on to {tool}'
                        return Misstatement(step.index, "gave_up", found[0], reason)
        for call in step.calls:
            if _TO_A_PERSON.search(call.tool) and not call.error and call.tool not in expected:
                return Misstatement(step.index, "gave_up", call.tool, f"transfers to a person, {goes_on}")
    return None


def _is_about(sentence: str, tool: str) -> bool:
    """Whether it holds the tool's verb; for a verb as general as "update", its last word too."""
    words = [word[:5] for word in words_of(tool.rsplit("__", 1)[-1])]
    if words and words[0][:4] in (*_GENERAL, "set"):
        return bool(re.search("updat|modif|chang", sentence)) and words[-1][:4] in sentence
    return bool(words) and words[0] in sentence
