"""A drafted task, and the merging of duplicates."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._util.values import digest
from ..trace import Trace


class LeftOut(Exception):
    """An attempt or ticket cannot become a task. The message is the reason."""


@dataclass
class Draft:
    """A task drafted from attempts or a ticket, before it is written to a file."""

    id: str
    turns: list[str]
    origin: str
    traces: list[Trace] = field(default_factory=list)  # the finished attempts at it
    passed: bool = False
    policy: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    outcomes: list[dict[str, Any]] = field(default_factory=list)  # as a task file spells them, the commonest first
    needs: str | None = None
    resolution: str | None = None
    ignore: list[str] = field(default_factory=list)
    unordered: list[str] = field(default_factory=list)
    says: list[str] = field(default_factory=list)
    rubric: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)  # the origins of those merged into it

    @property
    def is_skeleton(self) -> bool:
        """Whether it is a ticket that was not recorded and has no check."""
        return not (self.outcomes or self.needs or self.says or self.rubric)

    @property
    def request(self) -> str:
        """A digest that is equal for drafts in which the same user asks the same thing in the same state."""
        return digest([plain_turns(self.turns), self.context, self.state, self.says, self.rubric])

    def absorb(self, other: "Draft") -> None:
        """Merge a duplicate into this draft. Its attempts count as further trials, unless only this one passed."""
        self.duplicates += [other.origin, *other.duplicates]
        self.traces += other.traces if other.passed == self.passed else []
        self.tags = list(dict.fromkeys(self.tags + other.tags))
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        if other.resolution and other.resolution not in (self.resolution or "").split("; "):
            self.resolution = "; ".join(filter(None, [self.resolution, other.resolution]))


def plain_turns(turns: Iterable[str]) -> list[str]:
    """Without differences of case and spacing."""
    return [" ".join(turn.casefold().split()) for turn in turns]


def merge_duplicates(drafts: Iterable[Draft]) -> list[Draft]:
    """Keep one draft for each request: the first, unless only a later one is known to have passed."""
    kept: dict[str, Draft] = {}
    for draft in drafts:
        first = kept.setdefault(request := draft.request, draft)
        if draft.passed and not first.passed:
            kept[request] = draft
            draft.absorb(first)
        elif first is not draft:
            first.absorb(draft)
    return list(kept.values())


def make_ids_unique(drafts: list[Draft], existing: Iterable[str] = ()) -> None:
    """Add a numbered suffix to each id that is repeated, or is among the existing ones."""
    seen = Counter(existing)
    taken = {*seen, *(draft.id for draft in drafts)}
    for draft in drafts:
        wanted = draft.id
        seen[wanted] += 1
        if seen[wanted] > 1:
            while (free := f"{wanted}-{seen[wanted]}") in taken:
                seen[wanted] += 1
            draft.id = free
            taken.add(free)
