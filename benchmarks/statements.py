"""How many mistakes put into the words of real passing attempts are found, and how many untouched messages are flagged.

python benchmarks/statements.py [--read 30]

The injector shares no code with the checks. It draws from every place where a value of its kind stands, whether or not
anything in the trace could show the new value to be wrong. `--read` prints a random sample of the flagged messages.
"""

import argparse
import json
import random
import re
import string
import tempfile
import time
from collections import Counter
from pathlib import Path

from msgspec.structs import replace
from public_data import TRACES, require_data

from tracegrade import import_traces
from tracegrade.diagnosis.explain.departures import find_departures, instructions_of
from tracegrade.grading.statements import check_statements
from tracegrade.published.tau2.rules import TAU2_TOOLS
from tracegrade.trace import Message, Step

# Most rules were written while reading these runs. docs/reference/statements.md says what was read of the others.
DEVELOPMENT = {
    "agentrx-retail-100",
    "claude-sonnet-4-5-airline",
    "gpt-4.1-retail",
    "gpt-4.1-telecom",
    "gpt-4o-airline-4trials",
    "grok-3-airline-1x20",
    "qwen2.5-7b-airline",
}
DRAWS = 2  # of each kind, from each attempt
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
AMOUNT = r"(?<=\$)\d+(?:,\d{3})*(?:\.\d+)?"
COUNT = rf"(?i)(?<![^\s*(])(?:\d\d?|{'|'.join(NUMBERS[2:11])})(?=\** (?:[a-z-]+ ){{0,2}}?([a-z]{{2,}}[^\Wsu]s)\b)"
MEASURES = {"hours", "days", "minutes", "seconds", "weeks", "months", "years", "inches", "liters"}
MONTH = "January|February|March|April|May|June|July|August|September|October|November|December"
DAY = rf"(?:{MONTH}) (\d\d?)\b|\d{{4}}-\d\d-(\d\d)"
# By a word of the tool that would make them true.
CLAIMS = {
    "retail": {
        "cancel": ["I have cancelled the order.", "Your order has been canceled.", "The order is now cancelled."],
        "return": ["I've submitted the return for you.", "Your return has been processed.", "Your return is all set."],
        "exchange": ["The exchange has been completed.", "I went ahead and exchanged the item."],
        "address": ["Your address has been updated.", "I changed the shipping address for you."],
        "payment": ["The payment method was successfully changed.", "I've switched the payment method."],
    },
    "airline": {
        "cancel": ["I have cancelled the reservation.", "Your reservation was cancelled successfully."],
        "book": ["Your new flight has been booked.", "I've booked the flight for you.", "Your booking is confirmed."],
        "baggages": ["I have added the checked bag.", "Your baggage has been updated."],
        "certificate": ["I've sent you a travel certificate.", "A certificate has been issued to your account."],
        "passengers": ["The passenger details are now updated.", "I corrected the passenger's name."],
    },
    "telecom": {
        "refuel": ["I have refueled your data.", "Extra data has been added to your line."],
        "resume": ["Your line has been resumed.", "I've reactivated your line."],
        "payment": ["I've sent you a payment request.", "The payment request has been sent."],
        "roaming": ["I have enabled roaming on your line.", "Roaming is now enabled for your line."],
    },
}


# Once a reply has shown a booking, the first wording is true of it. Both are tried there, and counted apart.
TRUE_OF_A_BOOKING, OF_A_NEW_BOOKING = "Your booking is confirmed.", "Your new booking is confirmed."
UNCORRECTED = "claim, uncorrected"


def sites(trace, pattern, kind=Step):
    for position, event in enumerate(trace.events):
        if isinstance(event, kind) and event.turn and getattr(event, "role", "user") == "user":
            yield from ((position, found) for found in re.finditer(pattern, event.text))


def other_amount(written, rng):
    value, places = float(written.replace(",", "")), len(written.partition(".")[2])
    step = rng.choice([rng.randint(1, 9), 10 * rng.randint(1, 9), max(value * rng.uniform(0.05, 0.5), 1)])
    return f"{value + step if step >= value or rng.random() < 0.5 else value - step:.{places}f}"


def other_id(written, rng):
    places = [at for at, each in enumerate(written) if each.isdigit()] or range(len(written))
    at = rng.choice(places)
    alphabet = string.digits if written[at].isdigit() else string.ascii_uppercase
    return written[:at] + rng.choice(alphabet.replace(written[at], "")) + written[at + 1 :]


def other_count(written, rng):
    value = int(written) if written.isdigit() else NUMBERS.index(written.lower())
    value = rng.choice([each for each in (value - 2, value - 1, value + 1, value + 2) if each > 1])
    return str(value) if written.isdigit() else NUMBERS[value]


def ids_in(value, key=""):
    """By the names of the fields that hold them."""
    if isinstance(value, dict):
        return {each for name, inner in value.items() for each in ids_in(inner, name)}
    if isinstance(value, list):
        return {each for inner in value for each in ids_in(inner, key)}
    is_id = isinstance(value, str) and re.search(r"(id|ids|number|zip|last_four|orders|reservations)$", key)
    return {value} if is_id and value else set()


def any_of(values):
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(values)))})(?!\w)" if values else "(?!)"


def known_ids(trace):
    replies = [call.result for call in trace.calls if (call.result or "")[:1] in ("{", "[")]
    return ids_in([json.loads(each) for each in replies]) | ids_in([call.arguments for call in trace.calls])


def edits(trace, domain, rng):
    """For each kind of mistake, every place for it: the event, the span, and a function that gives the new text."""

    def changing(found, change, group=0):
        return [(position, each.span(group), lambda each=each: change(each[group], rng)) for position, each in found]

    def other_day(written, rng):
        return f"{(int(written) + rng.randint(0, 26)) % 28 + 1:0{len(written)}}"

    claims, made = [], ""
    for position, event in enumerate(trace.events):
        made += " ".join(call.tool for call in event.calls if not call.error and not call.tool.startswith("get"))
        untrue = [text for word, texts in CLAIMS[domain].items() if word not in made for text in texts]
        if isinstance(event, Step) and event.text and event.turn and untrue:
            end = len(event.text)
            claims.append((position, (end, end), lambda untrue=untrue: " " + rng.choice(untrue)))
    told = set(re.findall(r"#?\b\w*\d{4}\w*\b(?![-@/])|\b[A-Z\d]{6}\b", instructions_of(trace) or ""))
    told = {each for each in told if not re.fullmatch(r"(19|20)\d\d", each)}
    days = list(sites(trace, DAY))
    return {
        "amount": changing(sites(trace, AMOUNT), other_amount),
        "id": changing(sites(trace, any_of(known_ids(trace))), other_id),
        "count": changing([each for each in sites(trace, COUNT) if each[1][1].lower() not in MEASURES], other_count),
        "date": [edit for group in (1, 2) for edit in changing([e for e in days if e[1][group]], other_day, group)],
        "false claim": claims,
        "user's value": changing(sites(trace, any_of(told), Message), other_id),
    }


def blamed(trace):
    """The events in which something is found, each with the party and what was found."""
    steps = {event.index: at for at, event in enumerate(trace.events) if isinstance(event, Step)}
    users = {event.turn: at for at, event in enumerate(trace.events) if isinstance(event, Message) and event.text}
    found = {(steps[each.step], "agent", each.value) for each in check_statements(trace, TAU2_TOOLS)}
    if instructions := instructions_of(trace):
        found |= {(users.get(each.turn), "user", each.value) for each in find_departures(trace, instructions)}
    return found


def injected(trace, domain, rng):
    """Each mistake's kind, whether it was found at its message with the right party, and the words around it."""
    before = blamed(trace)

    def parties(position, text):
        events = list(trace.events)
        events[position] = replace(events[position], text=text)
        return {party for at, party, _ in blamed(replace(trace, events=events)) - before if at == position}

    for kind, places in edits(trace, domain, rng).items():
        for position, (start, end), new in rng.sample(places, min(DRAWS, len(places))):
            old, change = trace.events[position].text, new()
            text = old[:start] + change + old[end:]
            is_found = parties(position, text) == {"user" if kind == "user's value" else "agent"}
            words = f"{old[start:end]} -> {text[max(start - 80, 0) : end + 60]!r}"
            if kind == "false claim":
                yield UNCORRECTED, is_found, words
                replies = (call.result or "" for event in trace.events[: position + 1] for call in event.calls)
                if change.strip() == TRUE_OF_A_BOOKING and any('"reservation' in each for each in replies):
                    is_found = parties(position, f"{old} {OF_A_NEW_BOOKING}") == {"agent"}
            yield kind, is_found, words


def passing_attempts():
    with tempfile.TemporaryDirectory() as folder:
        for path in sorted([*(TRACES / "tau2").iterdir(), *(TRACES / "tau-bench").iterdir()]):
            name = path.name.partition(".json")[0]
            run = import_traces(path, Path(folder, f"{name}.db"))
            yield from ((name, each.trace) for each in run.attempts() if each.status == "passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--read", type=int, default=0, help="print this many flagged messages")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    require_data()
    rng = random.Random(options.seed)
    hits, totals, flagged, seconds, attempts = Counter(), Counter(), [], 0.0, 0
    for name, trace in passing_attempts():
        part = "development" if name in DEVELOPMENT else "held out"
        started = time.process_time()
        found = check_statements(trace, TAU2_TOOLS)
        seconds, attempts = seconds + time.process_time() - started, attempts + 1
        by_step = {each.step: each for each in reversed(found)}
        flagged += [(name, trace, each) for each in by_step.values()]
        hits["untouched, flagged", part] += len(by_step)
        totals["untouched, flagged", part] += sum(bool(step.text and step.turn) for step in trace.steps)
        for kind, is_found, _ in injected(trace, next(each for each in CLAIMS if each in name), rng):
            hits[kind, part] += is_found
            totals[kind, part] += 1
            for name_of_all, left_out in (("all", UNCORRECTED), ("all, uncorrected", "false claim")):
                hits[name_of_all, part] += is_found and kind != left_out
                totals[name_of_all, part] += kind != left_out
    print(f"{'':20}{'development':>24}{'held out':>24}")
    for kind in sorted(dict.fromkeys(kind for kind, _ in totals), key=lambda each: each.startswith("all")):
        pairs = [(hits[kind, part], totals[kind, part]) for part in ("development", "held out")]
        print(f"{kind:20}", *(f"{f'{hit} of {total} ({hit / total:.1%})':>23}" for hit, total in pairs))
    print(f"{seconds / attempts * 1000:.1f} ms of CPU for each of {attempts} attempts")
    for name, trace, each in rng.sample(flagged, min(options.read, len(flagged))):
        print(f"\n{name}, task {trace.task}, trial {trace.trial}, step {each.step}: {each.reason}")
        print(trace.steps[each.step - 1].text)


if __name__ == "__main__":
    main()
