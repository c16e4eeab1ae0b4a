"""`view --review`: the review of one task file, for the page. No request names a file."""

import secrets
import threading
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..._util.secrets import scrub
from ...api.review import Review, is_run
from ...drafting.review import Item
from ...errors import InputError
from ...runner.suites import StrPath
from .explanations import SUITES_CODE


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    """What the reader did to `tasks`, on seeing this `version` of the review."""

    action: Literal["accept", "reject", "edit", "undo"]
    version: str
    tasks: list[str] = []
    choice: int | None = None  # among a task's outcomes, from 0
    text: str = ""


class ServedReview:
    """A `Review` that several requests share. It follows edits that are made to the file meanwhile."""

    def __init__(self, path: StrPath, suite: StrPath | None, data: StrPath | None) -> None:
        if is_run(Path(path)):
            raise InputError(f"{path} is a run: give a task file, or review the run with `tracegrade review`")
        self._review = Review(Path(path).absolute(), suite, data)
        self._review.file.require_editable()
        self._lock = threading.Lock()
        self._earlier: dict[str, str] = {}  # the decisions from before the file was last read
        self._note_change()

    def document(self) -> dict[str, Any]:
        """The result of `review`, with what has been `decided` since the file was read, and `counts` in all."""
        with self._lock:
            self._follow_file()
            decided = self._review.decided
            counts = Counter((self._earlier | decided).values())
            own = {"version": self._version, "decided": dict(decided), "counts": counts}
            return {**self._review.document(), "file": self._review.file.path.name, **own}

    def text(self, task: str) -> dict[str, str]:
        with self._lock:
            return {"text": self._text_of(self._pending(task))}

    def decide(self, decision: Decision) -> None:
        """Save a decision in the task file, unless the reader has not seen the tasks as they are now."""
        with self._lock:
            self._follow_file()
            if decision.version != self._version:
                raise InputError("The task file has changed, so this was not saved. Look at the task again")
            review, items = self._review, list(map(self._pending, decision.tasks))
            match decision.action, items:
                case "undo", []:
                    review.undo()
                case "reject", [_, *_]:
                    review.decide("rejected", {item.id: item.reject() for item in items})
                case "accept", [_, *_] if all(decision.choice in (None, *range(len(each.outcomes))) for each in items):
                    review.decide("accepted", {item.id: item.accept(decision.choice) for item in items})
                case "edit", [item]:
                    self._text_of(item)
                    decided = review.decided
                    with SUITES_CODE:
                        review.rewrite(item.id, decision.text)
                    self._earlier |= decided
                case _:
                    raise InputError("This decision does not fit its tasks")
            self._note_change()

    def _pending(self, task: str) -> Item:
        found = (item for group in self._review.groups for item in group if item.id == task)
        if task in self._review.decided or (item := next(found, None)) is None:
            raise InputError(f"No task {task[:80]!r} waits for review")
        return item

    def _text_of(self, item: Item) -> str:
        text = self._review.file.text_of(item.id)
        if scrub(text) != text:  # the page would be sent a marker, and would save that
            raise InputError(f"{item.id} holds a secret, which this page is never sent: edit it in the file")
        return text

    def _follow_file(self) -> None:
        if not self._review.file.is_as_read():
            decided = self._review.decided
            with SUITES_CODE:
                self._review.reload()
            self._earlier |= decided
            self._note_change()

    def _note_change(self) -> None:
        self._version = secrets.token_hex(8)
