"""The tasks that wait for a person, in groups with the odd ones first, and what each decision changes in the file."""

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..environments.tools import Tool
from ..errors import InputError
from ..suite.located import LocatedDict, as_text, plain
from ..suite.schema import OUTCOME_KEYS
from ..suite.task import UNREVIEWED
from .editing import Edit
from .wording import Description, follows_reference, items

Outcome = Mapping[str, Any]  # as a task file spells it

_KEYS = (*OUTCOME_KEYS, "reply", "tool_errors", "trials")
_OTHER_CHECKS = ("checks", "never_says", "rubric")
_USUAL = 3  # how many tasks make a value or a resolution the usual one, if they are also two thirds of all
_AMOUNT = re.compile(r"(?<![\w.,])\d[\d,]*\.\d\d(?![\w.]\w|\d)")


class Oddity(enum.Enum):
    """Why a task deserves a closer look, most urgent first."""

    resolution = "differs from the ticket's resolution"
    trials = "the trials disagree"
    value = "has an unusual value"
    needs = "cannot be scored yet"
    tool_error = "a tool returned an error"


@dataclass
class Item:
    """A task under review. With `before`, its outcomes are new ones from a run; `is_pending` is False for a peer."""

    record: LocatedDict
    outcomes: list[Outcome]
    described: list[Description]
    before: Description | None = None
    passed: int = 0  # of the run's attempts
    is_pending: bool = True
    odd: dict[Oddity, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return str(as_text(self.record["id"]))

    @property
    def resolution(self) -> str | None:
        return as_text(self.record.get("resolution")) or None

    @property
    def shape(self) -> str:
        shape = " OR ".join(sorted({each.shape for each in self.described})) or "no outcome"
        if self.before is None:
            return shape
        if self.before.shape != shape:
            return f"{shape} (was: {self.before.shape})"
        old, new = self.before.texts, self.described[0].texts
        others = ", ".join(place for place in new if old.get(place) != new[place])
        return f"{shape} (with another {others})" if others else shape

    def lacks(self, choice: int = 0) -> str | None:
        """What must be added before this outcome can be the goal, if anything."""
        if not self.outcomes:
            return None if any(map(self.record.get, _OTHER_CHECKS)) else "expect, a reference or says"
        own = _OTHER_CHECKS if self.before else (*_OTHER_CHECKS, "expect", "says")
        if any(map(self.record.get, own)):
            return None
        needs = self.record.get("needs") if self.before is None and len(self.outcomes) == 1 else None
        if needs := self.outcomes[choice].get("needs") or needs:
            return str(needs)
        is_idle = not (self.described[choice].acts or self.described[choice].says)
        return "says, since an agent that does nothing would pass it" if is_idle else None

    def accept(self, choice: int | None = None) -> Edit:
        """Make an outcome the goal. Raises InputError if the task is not ready for that."""
        if choice is None and len(self.outcomes) > 1:
            raise InputError(f"{self.id} has {len(self.outcomes)} outcomes: pick one by its number")
        if lacks := self.lacks(choice or 0):
            raise InputError(f"{self.id} needs {lacks}. Add that with e, or reject the outcome")
        outcome = dict(self.outcomes[choice or 0]) if self.outcomes else {}
        if self.before is not None:  # paths that a person chose to ignore stay ignored
            outcome["ignore"] = [
                *dict.fromkeys(items(self.record.get("ignore")) + items(outcome.get("ignore")))
            ] or None
        return {key: outcome.get(key) for key in _KEYS} | self._reviewed()

    def reject(self) -> Edit:
        """Record every outcome shown as wrong. After a run, the task keeps the goal that it has."""
        if not self.outcomes:
            raise InputError(f"{self.id} has no outcome to reject")
        wrong = [{key: each[key] for key in _KEYS if each.get(key) is not None} for each in self.outcomes]
        rejected = {"rejected": [*items(self.record.get("rejected")), *wrong]}
        return rejected if self.before is not None else dict.fromkeys(_KEYS) | self._reviewed() | rejected

    def _reviewed(self) -> dict[str, Any]:
        tags = [tag for tag in items(self.record.get("tags")) if str(tag).strip() != UNREVIEWED]
        return {"tags": tags or None, "candidates": None, "needs": None}


def is_unreviewed(record: LocatedDict) -> bool:
    return bool(record.get("candidates")) or UNREVIEWED in (str(tag).strip() for tag in items(record.get("tags")))


def goal_of(record: LocatedDict) -> dict[str, Any]:
    return {key: record[key] for key in _KEYS if record.get(key) is not None}


def outcomes_in(record: LocatedDict) -> list[Outcome]:
    """Its goal, or its candidates with whatever a person has added to the task since."""
    goal = goal_of(record)
    return [{**each, **goal} for each in items(record.get("candidates"))] or [goal] * bool(goal)


def is_same(first: Outcome, second: Outcome) -> bool:
    """Whether two outcomes expect the same state and words."""
    keys = ["expect", "says", *["reference"] * (follows_reference(first) or follows_reference(second))]
    return all(plain(items(first.get(key) or None)) == plain(items(second.get(key) or None)) for key in keys)


def grouped(tasks: Sequence[Item], tools: Mapping[str, Tool]) -> list[list[Item]]:
    """The pending tasks by oddity and shape: odd groups first, then the larger ones. The others serve as peers."""
    settled = [each for each in tasks if len({outcome.effect for outcome in each.described}) == 1]
    for finder in (_against_same_resolution, _against_same_shape):
        for item, oddity, reason in finder(settled):
            item.odd.setdefault(oddity, reason)
    groups = defaultdict(list)
    for item in (each for each in tasks if each.is_pending):
        item.odd = dict(_by_itself(item, tools)) | item.odd
        ranks = [rank for rank, oddity in enumerate(Oddity) if oddity in item.odd]
        groups[min(ranks, default=len(Oddity)), item.shape].append(item)
    return [groups[key] for key in sorted(groups, key=lambda key: (key[0], -len(groups[key])))]


def _by(tasks: Iterable[Item], key: Callable[[Item], str | None]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in tasks:
        groups[key(item)].append(item)
    return [group for name, group in groups.items() if name]


def _resolution(item: Item) -> str:
    """Without its case, punctuation, amounts and ids."""
    return " ".join(word for word in re.findall(r"\w+", (item.resolution or "").casefold()) if word.isalpha())


def _usual(values: Iterable[str]) -> tuple[str, str] | None:
    """The value that most tasks have, if there is one, and how many have it."""
    counts = Counter(values)
    value, times = max(counts.items(), key=lambda each: each[1], default=("", 0))
    return (value, f"{times} of {counts.total()}") if times >= _USUAL and 3 * times >= 2 * counts.total() else None


def _against_same_resolution(tasks: Sequence[Item]) -> Iterator[tuple[Item, Oddity, str]]:
    for peers in _by(tasks, _resolution):
        ranked = Counter(each.described[0].effect for each in peers).most_common(2)
        for item in peers if len(ranked) > 1 else ():
            shape, times = next(each for each in ranked if each[0] != item.described[0].effect)
            if times == ranked[0][1]:
                share = f"{times} of the {len(peers)} tickets resolved as {item.resolution!r}"
                yield item, Oddity.resolution, f"{share} end otherwise: {shape}"
        yield from _unusual_texts(peers, Oddity.resolution, "tickets with this resolution")


def _against_same_shape(tasks: Sequence[Item]) -> Iterator[tuple[Item, Oddity, str]]:
    for peers in _by(tasks, lambda item: item.described[0].effect):
        # Many resolutions can rightly change nothing, so only outcomes with changes are compared.
        resolved = [each for each in peers if _resolution(each) and each.described[0].acts]
        if usual := _usual(map(_resolution, resolved)):
            stems = {word[:5] for word in usual[0].split() if len(word) > 3}
            written = next(each.resolution for each in resolved if _resolution(each) == usual[0])
            for item in resolved:
                if stems and stems.isdisjoint(word[:5] for word in _resolution(item).split()):
                    yield item, Oddity.resolution, f"{usual[1]} tickets that end this way were resolved as {written!r}"
        yield from _unusual_texts(peers, Oddity.value, "tasks that end this way")


def _unusual_texts(peers: Sequence[Item], oddity: Oddity, who: str) -> Iterator[tuple[Item, Oddity, str]]:
    places: dict[str, list[tuple[Item, str]]] = defaultdict(list)
    for item in peers:
        for place, text in item.described[0].texts.items():
            places[place].append((item, text))
    for place, found in places.items():
        if usual := _usual(text for _, text in found):
            for item, text in found:
                if text != usual[0]:
                    yield item, oddity, f"{place} is {text!r}, where {usual[1]} {who} have {usual[0]!r}"


def _by_itself(item: Item, tools: Mapping[str, Tool]) -> Iterator[tuple[Oddity, str]]:
    if len(item.outcomes) > 1:
        yield Oddity.trials, f"its trials ended in {len(item.outcomes)} ways"
    elif item.passed:
        yield Oddity.trials, f"it passed in {item.passed} of its trials, so this may be a mistake and not a change"
    elif lacks := item.lacks():
        yield Oddity.needs, f"it needs {lacks}"
    if errors := [error for each in item.described for error in each.tool_errors]:
        yield Oddity.tool_error, errors[0]
    if len(item.outcomes) == 1 and (reason := _contradiction(item.resolution or "", item.described[0], tools)):
        yield Oddity.resolution, reason


def _contradiction(resolution: str, outcome: Description, tools: Mapping[str, Tool]) -> str | None:
    """A choice or an amount that the resolution names, where the agent took another."""

    def is_named(value: Any) -> bool:
        words = re.escape(str(value).replace("_", " "))
        return len(str(value)) > 2 and bool(re.search(rf"\b{words}\b", resolution.replace("_", " "), re.IGNORECASE))

    for tool, name, value in outcome.arguments:
        schema = tools[tool].parameters.get("properties", {}).get(name) if tool in tools else None
        choices = schema.get("enum", ()) if isinstance(schema, dict) else ()
        taken = [each[2] for each in outcome.arguments if each[:2] == (tool, name)]
        if (named := next(filter(is_named, choices), None)) and not any(map(is_named, taken)):
            return f"the resolution names {named!r}, and {tool} was given {name} {value!r}"
    shown = " ".join([*outcome.changes, *outcome.calls, *outcome.says, outcome.reply or ""])
    numbers = {float(each) for each in re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", shown))}
    for amount in _AMOUNT.findall(resolution):
        if numbers.isdisjoint({value := float(amount.replace(",", "")), round(value * 100)}):
            return f"the resolution names {amount}, and the outcome does not"
    return None
