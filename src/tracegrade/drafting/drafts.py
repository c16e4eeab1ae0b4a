"""A drafted task, and the merging of duplicates."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._util.values import digest, normalise_numbers
from ..trace import Call


class LeftOut(Exception):
    """An attempt or ticket cannot become a task. The message is the reason."""


@dataclass
class Draft:
    """A task drafted from an attempt or a ticket, before it is written to a file."""

    id: str
    turns: list[str]
    origin: str
    calls: list[Call] | None = None  # None in a skeleton
    generic: set[str] = field(default_factory=set)  # tools such as `think`, which an environment need not have
    passed: bool = False
    policy: str | None = None
    state: dict[str, Any] = field(default_factory=dict)
    expect: dict[str, Any] = field(default_factory=dict)  # as a task file spells it
    ignore: list[str] = field(default_factory=list)
    unordered: list[str] = field(default_factory=list)
    says: list[str] = field(default_factory=list)
    rubric: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)  # the origins of those merged into it

    @property
    def is_skeleton(self) -> bool:
        """Whether it has nothing to be scored by yet."""
        return self.calls is None and not (self.says or self.rubric)

    @property
    def request(self) -> str:
        """A digest of the user's turns and the start state, equal for drafts that ask the same thing."""
        return digest([[" ".join(turn.casefold().split()) for turn in self.turns], self.state])

    def absorb(self, other: "Draft") -> None:
        """Merge a duplicate's origins, tags and notes into this draft."""
        self.duplicates += [other.origin, *other.duplicates]
        self.tags = list(dict.fromkeys(self.tags + other.tags))
        self.notes = list(dict.fromkeys(self.notes + other.notes))


def merge_duplicates(drafts: Iterable[Draft]) -> list[Draft]:
    """Keep one draft for each request and result: the first, unless only a later one is known to have passed."""
    kept: dict[tuple[str, str], Draft] = {}
    for draft in drafts:
        writes = [[call.tool, call.arguments] for call in draft.calls or () if call.changes != [] and not call.error]
        result = digest(normalise_numbers([draft.expect or writes, draft.says, draft.rubric]))
        first = kept.setdefault((draft.request, result), draft)
        if draft.passed and not first.passed:
            kept[draft.request, result] = draft
            draft.absorb(first)
        elif first is not draft:
            first.absorb(draft)
    return list(kept.values())


def make_ids_unique(drafts: list[Draft]) -> None:
    """Add a numbered suffix to each repeated id."""
    taken, seen = {draft.id for draft in drafts}, Counter[str]()
    for draft in drafts:
        wanted = draft.id
        seen[wanted] += 1
        if seen[wanted] > 1:
            while (free := f"{wanted}-{seen[wanted]}") in taken:
                seen[wanted] += 1
            draft.id = free
            taken.add(free)


def conflicting_ids(drafts: Iterable[Draft]) -> list[str]:
    """The ids of merged drafts that have the same request as another, but expect a different result."""
    by_request: dict[str, list[str]] = {}
    for draft in drafts:
        by_request.setdefault(draft.request, []).append(draft.id)
    return [id for ids in by_request.values() if len(ids) > 1 for id in ids]
