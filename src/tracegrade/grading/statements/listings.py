"""What a message itself shows of a count: the list that follows it, or a total beside a unit price. English only."""

import itertools
import re

from .counted import Count
from .given import Given

_NUMBERED = re.compile(r"(?:#+ )?(?:[A-Z][a-z]+ )?(\d{1,2})[.):]")
_CODE = r"#?[a-z_-]*+\d[\w-]*+"
_IN_LINE = re.compile(
    rf"[a-z ]*(?:: | \()({_CODE}(?:, {_CODE})*,? and {_CODE}|#{_CODE}(?:, #{_CODE})+(?=\)))(?:\.?$|\))"
)
_NAMES = re.compile(r" \(([a-z][a-z -]*(?:, [a-z][a-z -]*)+)\)")


def numbered(lines: list[str]) -> int:
    """The length of the numbered list that begins here; 0 if there is none, or if another follows."""
    first = next((line for line in lines if line.strip()), "")
    numbers = [int(found[1]) for line in lines if (found := _NUMBERED.match(line))]
    last = max((at for at, line in enumerate(lines) if _NUMBERED.match(line)), default=0)
    if any(line[:1].isalpha() and line.rstrip().endswith(":") and not _NUMBERED.match(line) for line in lines[:last]):
        return 0  # the numbers go on under another heading
    return len(numbers) if _NUMBERED.match(first) and numbers == list(range(1, len(numbers) + 1)) else 0


def bulleted(lines: list[str], noun: str) -> int:
    """The length of the list that begins here, if each of its entries begins with one such thing."""
    entries = list(itertools.takewhile(str.strip, itertools.dropwhile(lambda line: not line.strip(), lines)))
    outer = [line.lower() for line in entries if not line.startswith(" ")]
    is_one_each = all(
        re.match(rf"[-*•] {re.escape(noun)}\b(?! [a-z]+:)(?!.*(?:\bx ?\d|\d ?x\b|\band\b))", line) for line in outer
    )
    ids = [
        re.fullmatch(r"[-*•] (#?[a-z_-]*+\d[\w-]{3,}|[a-z\d]{6}(?= *$))(?: *| [-\u2013(].*)", line) for line in outer
    ]
    if all(ids) and len({len(each[1]) for each in ids if each}) == 1 and len(set(outer)) == len(outer):
        is_all = sum(line[:1] in "-*•" for line in lines if line) == len(outer)
        return len(outer) if is_all and any(each and not each[1].isalpha() for each in ids) else 0
    goes_on = sum(line.lower()[2:].startswith(noun) for line in lines) > len(outer)
    return len(outer) if is_one_each and not goes_on else 0


def in_line(after: str) -> int:
    """The length of a list of ids such as ": A1, B2 and C3"; 0 if none follows."""
    return len(re.findall(_CODE, found[1])) if (found := _IN_LINE.match(after)) else 0


def by_names(count: Count, given: Given) -> str | None:
    """A count that is followed by the names of listed records, as in "three items (Lamp, Rug)"."""
    if not (found := _NAMES.match(count.after)):
        return None
    names = [each.removeprefix("and ") for each in found[1].split(", ")]
    if not all(map(given.replies_hold, names)):
        return None
    records = [each for source in given.replies for each in source.reply.records if each.parent and each.title in names]
    if {each.title for each in records} != set(names) or not all(count.noun in each.path for each in records):
        return None
    # A name may stand for several.
    most = sum(each if type(each := record.fields.get("quantity", 1)) is int else 1 for record in records)
    is_wrong = count.value < len(names) or count.value > max(most, len(names))
    return f"goes on to name {len(names)}" if is_wrong else None


def by_prices(count: Count) -> str | None:
    """A total for a number of heads, which is the price for each times another number."""
    message, marks = count.message, (f"per {count.noun}", f"each {count.noun}")
    is_a_factor = re.match(r" [x\u00d7] \W?\d", count.after)
    if len(count.phrase) > 1 or not (is_a_factor or count.before.endswith("for ")) or not count.sentence.money:
        return None
    said = {each.values[0] for each, _ in message.money[:100]}
    units = {
        each.values[0]
        for each, sentence in message.money[:100]
        if (is_a_factor and sentence is count.sentence) or any(mark in sentence.lower for mark in marks)
    } - {0}
    if any(abs(one * count.value - other) < 0.05 for one in said for other in said if one):
        return None
    for total in count.sentence.money if "total" in count.sentence.lower else ():
        for unit in sorted(units):
            times = round(total.values[0] / unit)
            if not 1 < times < 13 or abs(unit * times - total.values[0]) > 0.005 or count.value in (times, 0):
                continue
            # Unless the message gives that number too, the price may be for several nights, or one may go free.
            is_unexplained = times % count.value and (times > count.value or is_a_factor)
            if is_unexplained or times in count.numbers_for([message.lower]):
                return f"{total.written} is {times} times {unit:g}"
    return None
