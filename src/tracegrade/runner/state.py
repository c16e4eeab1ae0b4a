"""What a run has done so far: read from its file once, and then kept up to date."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import get_args

from msgspec import Struct

from ..grading.answer_key import AnswerKey
from ..store.run import Run, read_abandoned, read_judgements, read_labels
from ..trace import ERRORED_ENDINGS, Judgement, Label, Status, Tally, Usage
from .preflight import needs_tools

Slot = tuple[str, int]  # a task's id and a trial


class Reviews(Struct, omit_defaults=True):
    """The judge's verdicts and the labels that the run file already holds for an attempt."""

    judgements: list[Judgement] = []
    labels: list[Label] = []


@dataclass
class Progress:
    """What `on_progress` is given. The counts include attempts that were finished before a resume.

    Attributes:
        planned: the number of attempts in the run. `done` is the number that are finished.
        resumed: how many were finished before this invocation.
        statuses: the finished attempts, counted by status.
        cost: all known spend in US dollars, without reused replies; None until some is known.
        last: the task, trial, status and counts of the attempt that finished last.
    """

    planned: int
    resumed: int = 0
    statuses: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(Status), 0))
    cost: float | None = None
    last: Tally | None = None

    @property
    def done(self) -> int:
        return sum(self.statuses.values())

    def spend(self, usage: Usage) -> None:
        if usage.cost is not None and (usage.cost or usage.tokens):
            self.cost = (self.cost or 0) + usage.cost


class RunState:
    """Which attempts are finished, and what they have spent."""

    def __init__(self, keys: Mapping[str, AnswerKey], trials: int, planned: int) -> None:
        self.progress = Progress(planned)
        self.errored: dict[Slot, Tally] = {}  # earlier attempts, until a new one replaces them
        self.reviews: dict[Slot, Reviews] = defaultdict(Reviews)  # of the slots that are still to be run
        self.has_unpriced_user = False
        self._keys = keys
        self._finished: dict[str, bytearray] = defaultdict(lambda: bytearray(trials))
        self._has_called = self._has_needed_tools = self._has_unknown_cost = False

    def load(self, run: Run, tallies: Iterable[Tally]) -> None:
        """Start from what the run file already holds."""
        for counts in tallies:
            for usage in counts.paid:
                self.progress.spend(usage)
            if counts.ending in ERRORED_ENDINGS and counts.status != "failed":
                self.errored[counts.task, counts.trial] = counts
            else:
                self._finished[counts.task][counts.trial] = True
                self.count(counts)
        self.progress.resumed = self.progress.done
        for usage, _ in read_abandoned(run):
            self.progress.spend(usage)
        for judgement in read_judgements(run):
            if self.is_open(slot := (judgement.task, judgement.trial)):
                self.reviews[slot].judgements.append(judgement)
        for label in read_labels(run):
            if self.is_open(slot := (label.task, label.trial)):
                self.reviews[slot].labels.append(label)

    def is_open(self, slot: Slot) -> bool:
        """Whether a resumed run still has to run this attempt."""
        trials = self._finished.get(slot[0])
        return trials is None or not trials[slot[1]]

    def count(self, counts: Tally) -> None:
        """Add a finished attempt."""
        self.progress.statuses[counts.status] += 1
        if self.progress.cost is None and counts.reuse and counts.reuse.saved.cost:
            self.progress.cost = 0.0  # the model has a price, and nothing was paid
        if counts.usage.cost is None:
            self._has_unknown_cost = True
        if counts.user_usage.cost is None:
            self.has_unpriced_user = True
        if counts.calls:
            self._has_called = True
        elif not self._has_needed_tools and counts.steps and counts.status != "errored":
            self._has_needed_tools = needs_tools(self._keys[counts.task])

    @property
    def has_called(self) -> bool:
        return self._has_called or any(counts.calls for counts in self.errored.values())

    @property
    def never_called(self) -> bool:
        """Whether no attempt made a call, though one that needed to ran to its end."""
        return self._has_needed_tools and not self.has_called

    @property
    def has_unknown_cost(self) -> bool:
        return self._has_unknown_cost or any(counts.usage.cost is None for counts in self.errored.values())
