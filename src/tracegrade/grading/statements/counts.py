"""Counts that the tools' replies contradict. English only."""

import functools
import re
from collections import Counter
from collections.abc import Iterator

from ..._util.values import shorten
from ..tool_schemas import guessed_kind, words_of
from .allowances import by_limit, by_policy
from .counted import COUNT_WORDS, MAX_MEMBERS, NUMBER, PLANNED, WHOLE, Count, fields_of, stem, value_of
from .given import Given, Source
from .holdings import by_owner, by_record, by_type
from .listings import bulleted, by_names, by_prices, in_line, numbered
from .replies import Collection, Record
from .requests import by_call, by_request
from .wording import Sentence, Wording

_COUNT = re.compile(rf"(?<![^\s(])({NUMBER})(?= ((?:[a-z][a-z-]*+ ?){{1,4}}))")
_DIGITS_HINT = re.compile(r"\d(?<![\w.:,$-]\d)\d{0,2} (?=(?:[a-z][a-z-]*+ ){0,3}[a-z-]{3,}s\b)[a-z]")
_BREAK = re.compile(
    "of|for|to|in|on|at|and|or|with|from|by|is|are|was|were|has|have|that|which|per|each|as|the|your?|will"
)
_UNITS = re.compile("second|minute|hour|day|night|week|month|year|time|step|dollar|cent|percent|point")
_CHOICES = frozenset({"option", "variant", "choice", "type", "version", "model", "result", "alternative"})
_PARTIAL = re.compile(
    r"(?:\b(?:up to|least|most|than|over|about|around|first|last|top|next|other|another|additional|remaining|extra|"
    r"add|adding|remove|these|those|to|or|and|option|step|size|flight|suite|of|if|per|maximum|max) |[-x\u00d7+=] )\Z"
)
_UNNARROWED = re.compile(
    r"(?: (?:currently|available|in total|total|listed))*"
    r"(?: ?(?:[.,:;!(]|$)| (?:on file|in stock|(?:in|on|under|for|associated with) (?:your|our|this|the) "
    r"(?:\w+ )?(?:account|profile|store|shop|system|catalog\w*|order|booking|reservation|cart)\b))"
)
_NARROWING = re.compile(r" (?:containing|that|which|matching)\b")
_LIMIT = re.compile(r"\b(?:can|may|must|limit\w*|max\w*|allow\w*|polic\w*|per|each|free|only|entitle\w*|requir\w*)\b")
_REQUESTED = re.compile(r"\b(?:add|adding|added|book|booking|order|ordering|reserve|want|requested):? \Z")
_ACROSS = re.compile(r"\b(?:across|total|both|all|together|combined|between|these|those)\b")
_WHOLLY = re.compile(rf"{_UNNARROWED.pattern}| with the following")
_SOME = re.compile(
    r"\b(?:some|few|top|best|cheapest|including|among|please|need|confirm|which|but|only one|follow these)\b"
)
_PLAIN = frozenset({"available", "different", "total", "currently", "separate", "distinct", "checked", "saved"})
_OF_A_PART = re.compile("used|assigned|taken")  # "seats_used" does not say how many there are
_OF_A_COUNT = frozenset({"count", "quantity", "qty", "size", "num", "number", "total"})
_OF_RESULTS = frozenset({"of", "results", "result", "items", "hits", "matches", "records", "rows", "found", "elements"})
_PARTY = frozenset({"passenger", "guest", "traveler", "traveller", "occupant"})
_OF_A_PARTY = re.compile(r"(?:\b(?:for|all|the|with|are|have|has) |\()\Z")
_PARTY_CHANGES = re.compile(
    r"\b(?:remov|add(?!ition)|drop|reduc|split|if\b|[cw]ould|can\b|each|only|other|instead|limit|max|than|not\b)"
)
_JOINS_OR_LEAVES = re.compile(r"\b(?:remov|drop|split|join|coming|add(?:ing)? |bring)")
_IS_BOOKED_FOR = re.compile(r"(?:(?:booking|reservation) (?:is )?|\d is )(?:confirmed |booked )?for \Z")
_LEADS_ON = re.compile(r"[.!] here (?:they are|are the (?:details|options)):\s*$")
_HELD = re.compile(r"\b(?:the|your|all|contains?|includes?|ordered|bought|purchased|(?:one|order) with) \Z")
_FOUND = re.compile(r"\b(?:found|there are|here are(?: the)?) \Z")
_MAX_COUNTS = 12  # in one message


def miscounted(message: Wording, given: Given) -> Iterator[tuple[str, str]]:
    """Counts that differ from the list that they introduce, from a reply's list, or from a reply's field."""
    checked = 0
    hints = {f"{word} " for word in message.words & COUNT_WORDS}
    hints.update(_DIGITS_HINT.findall(message.lower) if message.has_digit else ())
    for sentence in message.sentences_with(hints) if given.is_small else ():
        matches = list(_COUNT.finditer(sentence.lower))
        for found in matches:
            phrase = _noun_phrase(found[2].split())
            before = sentence.lower[max(found.start() - 40, 0) : found.start()]
            if not phrase or sentence.is_example:
                continue
            if (checked := checked + 1) > _MAX_COUNTS:
                return
            written = f"{found[1]} {' '.join(phrase)}"
            after = sentence.lower[found.start() + len(written) :][:200]
            count = Count(value_of(found[1]), phrase, before, after, sentence, message)
            if reason := _fault(count, given, is_alone=len(matches) == 1):
                yield written, f'says "{written}", but {reason}'


def _fault(count: Count, given: Given, is_alone: bool) -> str | None:
    before, after, sentence = count.before, count.after, count.sentence
    if reason := by_policy(count, given) or by_limit(count, given) or by_call(count, given) or by_prices(count):
        return reason
    if _REQUESTED.search(before):
        return by_request(count, given, {len(each.members) for each in _lists_of(count, given)})
    if _PARTIAL.search(before) and not before.endswith("total of "):
        return _by_party(count, given) if count.is_field and not count.is_in(given.from_user) else None
    leads_on = _FOUND.search(before) and _LEADS_ON.search(count.message.lower_lines[sentence.line][-60:])
    below = count.message.lines[sentence.line + 1 :] if sentence.text.endswith(":") or leads_on else []
    beside = in_line(after)
    listed = numbered(below) or bulleted(below, count.noun) or beside
    if count.value == listed:
        return None
    is_announced = WHOLE.search(before) or after == ":" or beside
    is_adjacent = listed == beside and after.startswith(" (")
    introduces = (is_alone or is_adjacent) and is_announced and not _SOME.search(sentence.lower)
    if listed > 1 and introduces and not _agrees_with_a_list(count, given):
        return f"goes on to list {listed}"
    if count.is_in(given.from_user):
        return None
    checks = (
        _by_status,
        _by_lists,
        _by_fields,
        by_record,
        by_owner,
        by_type,
        by_names,
        _by_party,
        _by_titles,
        _by_search,
    )
    return next(filter(None, (check(count, given) for check in checks)), None)


def _noun_phrase(words: list[str]) -> list[str]:
    """The words up to the noun that is counted."""
    for position, word in enumerate(words):
        if _BREAK.fullmatch(word):
            break
        if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us")):
            return [] if _UNITS.fullmatch(stem(word)) else words[: position + 1]
    return []


def _lists_of(count: Count, given: Given) -> list[Collection]:
    """The lists of what is counted; only those whose owner the sentence names, if it names any."""
    words = _CHOICES if count.noun in _CHOICES else (count.noun[:-1],)
    replies = [
        each for each in dict.fromkeys(given.replies) if any(word in each.lower or word in each.tool for word in words)
    ]
    lists = [each for source in replies for each in source.reply.collections[:200] if _is_of(count.noun, each)]
    # A record that was read twice has one list.
    lists = list(
        {
            (each.name, each.owner.name if each.owner and each.owner.ids else at, len(each.members)): each
            for at, each in enumerate(lists)
        }.values()
    )
    named = [each for each in lists if _is_named(each, count.sentence)]
    if not named and not _ACROSS.search(count.sentence.lower):
        owners = {each.owner.ids[0][1] for each in lists if each.owner and each.owner.ids} & set(count.message.ids)
        named = [each for each in lists if each.owner and each.owner.ids and {each.owner.ids[0][1]} == owners]
        named = named if count.noun not in _CHOICES and len(count.message.lines) > 3 else []
    return named or lists


def _agrees_with_a_list(count: Count, given: Given) -> bool:
    """Then the message may show only a part, or group them."""
    is_narrowed = _NARROWING.match(count.after) and count.noun not in _CHOICES
    sizes = ((len(each.members), _available(each)) for each in _lists_of(count, given))
    return not is_narrowed and any(count.value in each for each in sizes)


def _by_lists(count: Count, given: Given) -> str | None:
    if not (lists := _lists_of(count, given)) or _is_in_a_field(count, given):
        return None
    last, sizes = lists[-1], [len(each.members) for each in lists]
    own_words = {word for each in lists for word in _owner_words(each)}
    is_plain = all(word in _PLAIN or word in own_words for word in count.phrase[:-1])
    is_of_all = count.is_whole and is_plain and bool(_UNNARROWED.match(count.after))
    if count.is_in(given.replies) or (
        not is_of_all and _LIMIT.search(count.sentence.lower) and count.is_in(given.policies)
    ):
        return None
    available = [number for each in lists if (number := _available(each)) is not None]
    if is_of_all and available and "available" in (*count.phrase, *count.after.replace(".", " ").split()[:2]):
        is_right = count.value in (*available, sum(available))
        return None if is_right else f"the reply's list of {last.name} has {available[-1]} that are available"
    quantities = list(map(_quantity, lists))
    if count.value == sum(value for _, value in fields_of(count, given)):
        return None  # each result may stand for several, as with "rooms_left"
    if count.value in (*sizes, sum(sizes), *quantities, sum(quantities)):
        return None
    if is_of_all and not any(count.value in _parts(each) for each in lists) and count.noun not in _CHOICES:
        return f"the reply's list of {last.name} has {sizes[-1]}"
    # Any smaller number may count a part. Options may be the agent's own.
    is_too_many = count.value > max(sum(sizes), sum(quantities)) and (
        count.noun not in _CHOICES or _is_named(last, count.sentence)
    )
    return (
        f"the reply's list of {last.name} has {sizes[-1]}"
        if is_too_many and not PLANNED.search(count.before[-24:])
        else None
    )


def _by_status(count: Count, given: Given) -> str | None:
    """A count such as "you have two pending orders", where the replies, or later ones, show another."""
    if len(count.phrase) != 2 or not count.is_whole or not _WHOLLY.match(count.after):
        return None
    status = count.phrase[0]
    records: dict[str, Record | None] = {}
    if not any(f'"{status}"' in each.lower or f"'{status}'" in each.lower for each in given.replies):
        return None
    for source in (*reversed(given.later_replies()), *given.replies):  # what it read last, or else first reads later
        for record in source.reply.records[:MAX_MEMBERS]:
            if record.ids and "status" in record.fields and count.noun in record.path.rpartition("/")[2].lower():
                records[record.ids[0][1]] = record if source in given.replies or _is_read(source) else None
    known = [each for word, each in records.items() if each and given.holds(word) and not given.may_have_changed(each)]
    having = [each.name for each in known if str(each.fields["status"]).lower() == status]
    sizes = [len(each.members) for each in _lists_of(count, given)]
    is_all = sizes == [len(known)] and len(known) == len(records) and not _is_in_a_field(count, given)
    if len(having) > count.value or (is_all and 0 < len(having) < count.value):
        return f"the replies show {len(having)}: {shorten(', '.join(having), 80)}"
    return None


def _by_party(count: Count, given: Given) -> str | None:
    """The people on a booking, who are counted as a whole unless the party is being changed."""
    if count.noun not in _PARTY or len(count.phrase) > 1 or not (count.is_field or _OF_A_PARTY.search(count.before)):
        return None
    if _PARTY_CHANGES.search(count.before) or re.match(" (?:who|that|with|only|in (?!your|th))", count.after):
        return None
    lists = [each for each in _lists_of(count, given) if each.owner]
    sizes = [len(each.members) for each in lists]
    people = (count._replace(phrase=[word]) for word in ("people", "persons", "adults", "tickets", "us"))
    if "new" in count.before or any(each.is_in(given.from_user) for each in people):
        return None  # another party
    # Something that is "for two guests" may be for two of them.
    is_for_some = count.before.endswith("for ") and not _IS_BOOKED_FOR.search(count.before)
    if (is_for_some and count.value < min(sizes, default=0)) or count.is_in(given.policies):
        return None
    calls = (*given.calls, *given.later_calls())
    sent = {len(v) for call in calls for key, v in call.arguments.items() if count.noun in key and type(v) is list}
    if not lists or count.value in (*sizes, sum(sizes), *sent) or _is_in_a_field(count, given):
        return None
    if any(_JOINS_OR_LEAVES.search(each) for each in given.user_words()[-2:]):
        return None
    # Unless it names the booking or has the right number too, it may speak of a new one.
    is_named = any(each.owner and each.owner.ids and each.owner.ids[0][1] in count.message.ids for each in lists)
    is_named = is_named or count.after.startswith((" in your ", " on your ", " in this ", " on this "))
    is_settled = is_named or sent or not set(sizes).isdisjoint(count.numbers_for(given.own_words()))
    is_of_several = len(lists) > 1 and _ACROSS.search(count.before)
    return f"the reply's list of {lists[-1].name} has {sizes[-1]}" if is_settled and not is_of_several else None


def _by_titles(count: Count, given: Given) -> str | None:
    """More things of one name, as in "the three lamps", than the records list and the user spoke of."""
    if len(count.phrase) > 1 or not _HELD.search(count.before) or PLANNED.search(count.before[-16:]):
        return None
    word = count.noun[:-1]
    if not given.replies_hold(word) or count.is_in(given.replies):
        return None
    may_be_on_offer = count.before.endswith(("the ", "all "))
    if any(may_be_on_offer or count.noun in _stems(each.name) for each in _lists_of(count, given)):
        return None
    held: dict[tuple[str, str], int] = {}
    for source in (*given.replies, *given.later_replies()):
        for each in source.reply.collections[:200] if word in source.lower else ():
            members = [one for one in each.members[:MAX_MEMBERS] if isinstance(one, dict)]
            titled = [one for one in members if word in str(one.get("name") or one.get("title")).lower()]
            if titled and not (each.owner and each.owner.ids):
                return None  # things on offer
            if titled and each.owner:
                held[each.owner.name, each.name] = _quantity(each._replace(members=titled))
    asked = count.numbers_for(given.user_words())
    is_shown = any(word in each.lower and each.reply.collections for each in given.replies)
    is_on_offer = may_be_on_offer and any(
        word in record.title for each in given.replies for record in each.reply.records[:1]
    )
    if not held or not is_shown or is_on_offer or count.value <= max(sum(held.values()), sum(set(asked))):
        return None
    return f"the replies list {sum(held.values())}"


def _by_search(count: Count, given: Given) -> str | None:
    """More results, as in "I found four direct trains", than the searches of this turn returned."""
    if not _FOUND.search(count.before):
        return None
    noun = stem(count.phrase[-2]) if count.noun in _CHOICES and len(count.phrase) > 1 else count.noun
    calls = [call for call in given.calls_of_turn() if noun in call.tool.lower()]
    calls = [call for call in calls if set(count.phrase[:-1]) & set(words_of(call.tool)) - {noun}] or calls
    tools = {call.tool for call in calls}
    replies = [each.reply for each in given.replies if each.tool in tools][-len(calls) :]
    lists = [each.collections[0] for each in replies if each.collections and not each.collections[0].owner]
    if not calls or (
        len(count.phrase) < 2 and any(noun in each.tool and each.tool not in tools for each in given.replies)
    ):
        return None
    if len(lists) != len(calls) or any(type(one) is not dict for each in lists for one in each.members):
        return None
    total = sum(len(each.members) for each in lists)
    earlier = sum(each.tool in tools for each in given.replies)
    # Options may be made of several results, or of one result's variants.
    is_made_up = count.noun in _CHOICES and (len(calls) > 1 or count.value % max(total, 1) == 0)
    if count.value <= total or earlier > len(calls) or is_made_up or _is_in_a_field(count, given):
        return None
    return None if fields_of(count, given) else f"the reply lists {total}"


def _is_read(source: Source) -> bool:
    return guessed_kind(source.tool) == "read"


def _is_in_a_field(count: Count, given: Given) -> bool:
    """Whether a reply gives the number under the noun, as its total, or as the quantity of a record so named."""
    for source in given.replies:
        for record, key in source.reply.by_number.get(count.value, ())[:20]:
            is_about = not record.parent or not record.is_listed or count.noun in str(record.fields).lower()
            words = set(words_of(key))  # "total_bags" counts no passengers
            if count.noun in key.lower() or (is_about and words & _OF_A_COUNT and words <= _OF_A_COUNT | _OF_RESULTS):
                return True
    return False


def _quantity(collection: Collection) -> int:
    """How many things the members stand for."""
    members = [each if isinstance(each, dict) else {} for each in collection.members]
    numbers = [each.get("quantity", each.get("qty", 1)) for each in members]
    return sum(each if type(each) is int else 1 for each in numbers)


def _by_fields(count: Count, given: Given) -> str | None:
    if not count.is_whole or PLANNED.search(count.sentence.lower) or not _UNNARROWED.match(count.after):
        return None
    fields = fields_of(count, given) if _PLAIN.issuperset(count.phrase[:-1]) else []
    fields = [each for each in fields if all(word in count.sentence.lower for word in _OF_A_PART.findall(each[0]))]
    values = [value for _, value in fields]
    if not fields or count.value in (*values, sum(values)) or _is_in_a_field(count, given):
        return None
    # The number may be one that is being asked for, or what is left of an allowance.
    recent = (each for each in reversed(given.sources[-100:]) if each.origin in ("user", "reply"))
    last = next((each for each in recent if count.noun in each.lower), None)
    if not last or last.origin == "user" or count.is_in(given.replies):
        return None
    is_difference = any(value + count.value in values for value in values if value)
    return None if is_difference else f"{fields[-1][0]} is {fields[-1][1]:g}"


@functools.lru_cache(maxsize=256)
def _stems(name: str) -> set[str]:
    return {stem(word) for word in words_of(name)}


def _is_of(noun: str, collection: Collection) -> bool:
    names = _stems(collection.name)
    if noun in names or (noun in _CHOICES and not names.isdisjoint(_CHOICES)):
        return True
    return not names.isdisjoint(_CHOICES) and noun in _owner_words(collection)


def _owner_words(collection: Collection) -> list[str]:
    return [stem(word) for word in collection.owner.title.split()] if collection.owner else []


def _is_named(collection: Collection, sentence: Sentence) -> bool:
    owner, words = collection.owner, _owner_words(collection)
    is_by_id = owner is not None and bool(owner.ids) and owner.ids[0][1] in sentence.lower
    return is_by_id or (bool(words) and all(word in sentence.lower for word in words))


def _available(collection: Collection) -> int | None:
    """How many members are marked as available; None if they have no such mark."""
    members = collection.members[:MAX_MEMBERS]
    keys = (key for each in members[:1] if isinstance(each, dict) for key in each)
    key = next((key for key in keys if re.fullmatch("(?:is_?)?(?:available|in_?stock)", str(key).lower())), None)
    return None if key is None else sum(isinstance(each, dict) and bool(each.get(key)) for each in members)


def _parts(collection: Collection) -> set[int]:
    """The sizes of the groups of members that share a field's value, and the numbers of such values."""
    members = [each for each in collection.members[:MAX_MEMBERS] if isinstance(each, dict)]
    groups = Counter((key, value) for each in members for key, value in each.items() if isinstance(value, str | bool))
    return {*groups.values(), *Counter(key for key, _ in groups).values()}
