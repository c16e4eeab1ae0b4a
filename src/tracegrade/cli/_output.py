"""What commands print, and the codes they exit with."""

import contextlib
import gc
import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import typer

from ..errors import InputError

FAILED = 1
BAD_INPUT = 2
INCONCLUSIVE = 3
INTERRUPTED = 130

_TASKS_AFTER_A_RUN = 10
_ROWS_AT_ONCE = 200
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def print_error(message: str) -> None:
    """Print to standard error, without control characters."""
    from ..report.formatting import printable

    print(printable(message), file=sys.stderr)


def print_json(document: Mapping[str, Any]) -> None:
    """A run's `by_task` is written in chunks, as it may be far larger than the rest."""
    from .._util.secrets import scrub_json

    if "by_task" not in document:
        print(scrub_json(json.dumps(document, indent=2)))
        return
    mark = '\n  "by_task": '
    before, _, after = scrub_json(json.dumps({**document, "by_task": None}, indent=2)).partition(f"{mark}null")
    sys.stdout.write(before + mark)
    sys.stdout.writelines(map(scrub_json, _indented_list(document["by_task"])))
    print(after)


def _indented_list(rows: Iterable[Any]) -> Iterator[str]:
    import msgspec

    rest, opening = iter(rows), "["
    while chunk := list(islice(rest, _ROWS_AT_ONCE)):
        # In a list of its own, for the right indent. With one, the standard library is ten times slower.
        text = msgspec.json.format(msgspec.json.encode([chunk])).decode()
        if not text.isascii():  # escaped, so that it is JSON in any encoding
            text = _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
        yield opening + text[len("[\n  [") : -len("\n  ]\n]")]
        opening = ","
    yield "[]" if opening == "[" else "\n  ]"


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Reading a large run makes millions of objects and no cycles, so looking for cycles only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()  # or the next collection would go through all that was made
            gc.enable()


@contextlib.contextmanager
def gc_slowed() -> Iterator[None]:
    """For a command that loads a suite, whose code may make cycles, and whose imports and state last until the end."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*usual)


def print_document(
    document: Mapping[str, Any], blocks: Callable[[Mapping[str, Any]], Any], *, as_json: bool, markdown: bool = False
) -> None:
    """Print a result as JSON, as Markdown or for the terminal. `blocks` lays it out for the last two."""
    if as_json and markdown:
        raise InputError("choose one of --json and --markdown")
    if as_json:
        print_json(document)
    elif markdown:
        from ..report.blocks import to_markdown

        print(to_markdown(blocks(document)), end="")
    else:
        from ..report.terminal import make_console, print_blocks

        print_blocks(make_console(), blocks(document))


def write_junit(path: Path, xml: str) -> None:
    """An earlier report is replaced, but a mistyped name must not overwrite a run."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if b"<" not in file.read(16):
                raise InputError(f"{path} exists and is not XML, so it is not overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(xml, encoding="utf-8")


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Standard output is for the result alone, whatever a suite or an agent prints."""
    with contextlib.redirect_stdout(sys.stderr):
        yield


def command_line(*words: object) -> str:
    """A tracegrade command, quoted for a shell."""
    return shlex.join(["tracegrade", *map(str, words)])


def exit_with(decision: Mapping[str, Any]) -> None:
    """Exit with the code for a gate's verdict."""
    raise typer.Exit({"pass": 0, "fail": FAILED, "inconclusive": INCONCLUSIVE}[decision["verdict"]])


def finish_with_report(
    summary: Mapping[str, Any], *, as_json: bool, require_complete: bool, decision: Mapping[str, Any] | None = None
) -> None:
    """Print the short report of a run that was just written, and exit with 3 if attempts errored or are missing."""
    if as_json:
        print_json({**summary, "gate": decision} if decision else summary)
    else:
        from ..report.ci import gate_blocks
        from ..report.summary import report_blocks
        from ..report.terminal import make_console, print_blocks, say

        console = make_console()
        print_blocks(console, report_blocks(summary, most_tasks=_TASKS_AFTER_A_RUN))
        say(console, f"\nStored in {summary['run']}")
        for status in ("failed", "errored"):
            if task := next((task for task in summary["by_task"] if status in task["statuses"]), None):
                trial = task["statuses"].index(status)
                say(
                    console,
                    f"See one that {status}: {command_line('show', summary['run'], task['task'], '--trial', trial)}",
                )
        if decision:
            console.print()
            print_blocks(console, gate_blocks(decision))
    if decision:
        exit_with(decision)
    missing = summary.get("shard", summary)["missing"]  # a shard counts its own attempts only
    if summary["attempts"]["errored"] or (require_complete and missing):
        raise typer.Exit(INCONCLUSIVE)
