"""The terminal screen of `review`, and the keys that work on it."""

import contextlib
import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from .._util.values import shorten
from ..api.review import Review, ReviewGroup, ReviewOutcome, ReviewTask, group_document
from ..drafting.editing import Edit, EditedMeanwhile
from ..drafting.review import Item
from ..errors import InputError
from .formatting import count, some_of
from .terminal import print_trimmed, say, text

_KEYS = (
    "a accept   A accept group   r reject   R reject group   e edit   u undo\n"
    "n/p next/previous task   g next group   q quit (all is saved)"
)
_ALIASES = {" ": "n", "\x1b[B": "n", "\x1b[C": "n", "\x1b[A": "p", "\x1b[D": "p", "\t": "g", "": "q"}
_EDITORS_WITH_LINES = ("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro")
_MOST_CHARACTERS = 600  # of a request or a reply


class ReviewScreen:
    """Shows one task at a time above the rest of its group, and takes one key for each decision."""

    def __init__(self, review: Review, console: Console, read_key: Callable[[], str]) -> None:
        self._review, self._console, self._read_key = review, console, read_key
        self._earlier: dict[str, str] = {}  # the decisions from before the file was last read
        self._message = " ".join(review.notes)
        self._index(None)

    def run(self) -> None:
        """Until nothing is left or the user quits. Then it prints what was decided."""
        try:
            while self._waiting():
                self._draw()
                key = self._read_key()
                if (key := _ALIASES.get(key, key)) == "q":
                    break
                self._message = ""
                try:
                    self._press(key)
                except EditedMeanwhile as error:
                    self._reload()
                    self._message = f"{error}. It has been read again."
                except InputError as error:
                    self._message = f"{error}."
        except (EOFError, _Quit):
            pass
        finally:
            self._print_summary()

    def _index(self, task: str | None) -> None:
        self._order = [(group, item) for group in self._review.groups for item in group]
        self._at = next((at for at, (_, item) in enumerate(self._order) if item.id == task), 0)

    def _waiting(self, group: list[Item] | None = None) -> list[Item]:
        tasks = [item for _, item in self._order] if group is None else group
        return [item for item in tasks if item.id not in self._review.decided]

    def _move(self, step: int, leaving: list[Item] | None = None) -> None:
        for distance in range(1, len(self._order) + 1):
            group, item = self._order[at := (self._at + step * distance) % len(self._order)]
            if item.id not in self._review.decided and group is not leaving:
                self._at = at
                return

    def _press(self, key: str) -> None:
        group, item = self._order[self._at]
        if key in ("n", "p", "g"):
            self._move(-1 if key == "p" else 1, group if key == "g" else None)
        elif key == "e":
            self._edit(item)
            self._reload()
        elif key == "u":
            tasks = self._review.undo()
            self._index(tasks[0])
            self._message = f"Took back the decision on {count(len(tasks), 'task')}."
        elif key in ("r", "R"):
            self._decide("rejected", self._waiting(group) if key == "R" else [item], Item.reject)
        elif key in ("a", "A"):
            self._decide("accepted", self._waiting(group) if key == "A" else [item], Item.accept)
        elif key in map(str, range(1, len(item.outcomes) + 1)):
            self._decide("accepted", [item], lambda each: each.accept(int(key) - 1))

    def _decide(self, word: str, tasks: list[Item], edit: Callable[[Item], Edit]) -> None:
        self._review.decide(word, {item.id: edit(item) for item in tasks})
        self._message = f"{word.title()} {tasks[0].id if len(tasks) == 1 else count(len(tasks), 'task')}."
        self._move(1)

    def _edit(self, item: Item) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
        try:
            command = shlex.split(editor, posix=os.name != "nt")
            if Path(command[0]).name in _EDITORS_WITH_LINES:
                command.append(f"+{self._review.file.line_of(item.id)}")
            subprocess.run([*command, str(self._review.file.path.absolute())], check=False)
        except (OSError, ValueError, IndexError):
            raise InputError(f"The editor {editor!r} cannot be started; set EDITOR") from None

    def _reload(self) -> None:
        """A file with a mistake in it is left as it was saved, for the user to fix."""
        item = self._order[self._at][1]
        self._earlier |= self._review.decided
        while True:
            try:
                self._review.reload()
                return self._index(item.id)
            except InputError as error:
                say(self._console, f"\n{error}", "red")
                say(self._console, "e edit   q quit   any other key reads the file again")
                if (key := self._read_key()) in ("q", ""):
                    raise _Quit from None
                if key == "e":
                    with contextlib.suppress(InputError):
                        self._edit(item)

    def _draw(self) -> None:
        console, groups = self._console, self._review.groups
        group, item = self._order[self._at]
        others = [each for each in self._waiting(group) if each is not item]
        shown = group_document([item, *others])
        number = next(at for at, each in enumerate(groups, 1) if each is group)
        progress = f"{len(self._waiting()):,} of {count(len(self._order), 'task')} left"
        keys = f"1-{min(len(item.outcomes), 9)} pick   " * (len(item.outcomes) > 1) + _KEYS
        head = [
            text(f"{self._review.file.path.name}: {progress}. Group {number} of {len(groups)}", "dim"),
            *_heading(shown),
            Text(),
        ]
        foot = [Text(), *[text(self._message, "bold yellow")] * bool(self._message), text(keys, "cyan")]
        task = _task_table(shown["tasks"][0])
        used = len(console.render_lines(Group(*head, task, *foot)))
        console.clear()
        console.print(*head, sep="\n")
        print_trimmed(console, task)
        for line in _others(shown["tasks"][1:], console.height - used - 1):
            console.print(line, no_wrap=True, overflow="ellipsis")
        console.print(*foot, sep="\n")

    def _print_summary(self) -> None:
        counts = Counter((self._earlier | self._review.decided).values())
        left = len(self._waiting())
        words = f"{counts['accepted']:,} accepted, {counts['rejected']:,} rejected, {left:,} left"
        say(self._console, f"\n{self._review.file.path}: {words}.")
        if counts["rejected"]:
            advice = "Once the agent is fixed, run the tasks and accept its new outcomes with `tracegrade review RUN`."
            say(self._console, f"An attempt that ends in a rejected outcome fails. {advice}")


class _Quit(Exception):
    """The user gave up on a file that cannot be read."""


def _heading(group: ReviewGroup) -> Iterator[Text]:
    yield text(f"{count(len(group['tasks']), 'task')}: {shorten(group['shape'], 400)}", "bold")
    if group["odd"]:
        yield text(f"Look closely: {group['odd']}", "bold yellow")
    if resolutions := [f"{shorten(name, 60)} ({times})" for name, times in group["resolutions"].items()]:
        yield text(f"Resolved as: {some_of(resolutions, 4)}")


def _task_table(task: ReviewTask) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")

    def add(label: str, lines: list[str], style: str = "") -> None:
        for at, line in enumerate(lines):  # each on one line, so that no text can pass for another row
            table.add_row("" if at else label, text(shorten(line, _MOST_CHARACTERS), style))

    def add_outcome(label: str, outcome: ReviewOutcome, style: str) -> None:
        add(label, _effects(outcome), style)
        add("  errors", outcome["tool_errors"], "yellow")
        add("  calls", [" -> ".join(outcome["calls"])] * bool(outcome["calls"]), "dim")
        add("  reply", [outcome["reply"]] if outcome["reply"] else [])

    add("Task", [task["id"]], "bold")
    add("Request", task["request"])
    add("Resolution", [task["resolution"]] if task["resolution"] else [])
    add("At the start", task["records"])
    errors = [error for outcome in task["outcomes"] for error in outcome["tool_errors"]]
    add("Odd", [reason for reason in task["odd"] if reason not in errors], "yellow")
    if task["before"]:
        add("Before", _effects(task["before"]), "red")
    for number, outcome in enumerate(task["outcomes"], 1):
        label = "Now" if task["before"] else "Expects"
        if len(task["outcomes"]) > 1:
            label = f"[{number}]" + (f" {count(outcome['trials'], 'trial')}" if outcome["trials"] else "")
        add_outcome(label, outcome, "green")
    return table


def _effects(outcome: ReviewOutcome) -> list[str]:
    return outcome["changes"] + [f"the agent says {each}" for each in outcome["says"]]


def _others(tasks: list[ReviewTask], room: int) -> Iterator[Text]:
    """The rest of the group, as far as it fits: each task's request above its outcome."""
    if not tasks:
        return
    fitting = tasks[: max(0, (room - 2) // (3 if tasks[0]["before"] else 2))]
    yield Text()
    yield text(f"Also in this group{f', {len(fitting)} of {len(tasks):,}' * (len(fitting) < len(tasks))}:", "dim")
    for task in fitting:
        yield text(shorten(f"{task['id']}: {' / '.join(task['request'])}", _MOST_CHARACTERS))
        if task["before"]:
            yield text(f"    was {shorten('; '.join(_effects(task['before'])), _MOST_CHARACTERS)}", "red")
        outcomes = " OR ".join("; ".join(_effects(each)) for each in task["outcomes"])
        yield text(f"    {shorten(outcomes, _MOST_CHARACTERS)}", "green")
