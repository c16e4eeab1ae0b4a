"""Reading a trace file of any known format."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .._util import documents
from .._util.documents import as_utf8, decode_json, decompressed, file_chunks, lines_of, within, within_limit
from .._util.json_text import parse_json
from .._util.plugins import Registry
from ..errors import InputError
from ..trace import Message, Trace, Usage
from . import (
    adk,
    atof,
    bedrock,
    bfcl,
    chat,
    gemini,
    harbor,
    inspect_logs,
    langchain,
    langfuse,
    langsmith,
    pydantic_ai,
    responses,
    sharegpt,
    swe_agent,
    tau2,
    tau_bench,
    vercel,
)
from .agent_logs import (
    claude_code,
    cline,
    codex,
    codex_exec,
    copilot_cli,
    gemini_cli,
    gemini_stream,
    mini_swe_agent,
    openhands,
)
from .atif import reading as atif
from .base import Format, Imported, Source
from .omissions import omissions
from .otel import reading as otel
from .times import time_of
from .transcript import usage_of_steps


def _guarded(name: str, found: Any) -> Format:
    """A plug-in's format, wrapped so that its mistakes cost only the files that it claims."""
    if not isinstance(found, Format):
        raise TypeError(f"its entry point must name a tracegrade.extend.Format, not a {type(found).__name__}")

    def test(function: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def guarded(given: Any) -> bool:
            try:
                return function(given)
            except Exception:  # as when it looks for its keys in another format's list
                return False

        return guarded

    def reader(function: Callable[..., Imported]) -> Callable[..., Imported]:
        def guarded(*given: Any) -> Imported:
            with FORMATS.blamed(name):
                imported = function(*given)
                # Through JSON, so that a value of the wrong type is refused now, and not when the run is read.
                imported.traces = msgspec.json.decode(msgspec.json.encode(imported.traces), type=list[Trace])
            for trace in imported.traces:
                _number_events(trace)
                if trace.usage == Usage():
                    trace.usage = usage_of_steps(trace.steps)
            return imported

        return guarded

    def split(document: Any) -> list[Any]:
        with FORMATS.blamed(name):
            return (found.split and list(found.split(document))) or [document]

    claims, read = found.claims_folder and test(found.claims_folder), found.read_folder and reader(found.read_folder)
    guarded: Format = replace(found, recognises=test(found.recognises), read=reader(found.read))
    return replace(guarded, claims_folder=claims, read_folder=read, split=split)


def _number_events(trace: Trace) -> None:
    """Steps count from 1, and a turn starts when the user speaks after a step. A call without an id gets one."""
    turn = answered = 0
    for event in trace.events:
        if isinstance(event, Message):
            turn += event.role == "user" and answered == turn
        else:
            answered = turn
        event.turn = turn
    for index, step in enumerate(trace.steps, 1):
        step.index = index
        for number, call in enumerate(step.calls, 1):
            call.id = call.id or f"call_{index}_{number}"


_SPECIFIC = {
    "tau-bench": Format(
        "tau-bench results (a list of attempts with task_id and traj)",
        tau_bench.recognises,
        lambda document, _: tau_bench.read(document),
    ),
    "tau2": Format(
        "tau2-bench results (an object with simulations)", tau2.recognises, lambda document, _: tau2.read(document)
    ),
    "atif": atif.FORMAT,
    "atof": atof.FORMAT,
    "harbor": harbor.FORMAT,
    "inspect": inspect_logs.FORMAT,
    "langfuse": langfuse.FORMAT,
    "langsmith": langsmith.FORMAT,
    "otel": otel.FORMAT,
    "claude-code": claude_code.FORMAT,
    "codex": codex.FORMAT,
    "codex-exec": codex_exec.FORMAT,
    "gemini-cli": gemini_cli.FORMAT,
    "gemini-cli-stream": gemini_stream.FORMAT,
    "copilot-cli": copilot_cli.FORMAT,
    "cline": cline.FORMAT,
    "openhands": openhands.EVENTS,
    "openhands-evaluation": openhands.RECORDS,
    "mini-swe-agent": mini_swe_agent.FORMAT,
    "google-adk": adk.FORMAT,
    "swe-agent": swe_agent.FORMAT,
    "bfcl-answers": bfcl.ANSWERS,
    "bfcl-results": bfcl.RESULTS,
}
_GENERAL = {  # other formats hold messages too
    "langchain": langchain.FORMAT,
    "pydantic-ai": pydantic_ai.FORMAT,
    "responses": responses.FORMAT,
    "vercel-ai": vercel.FORMAT,
    "gemini": gemini.FORMAT,
    "bedrock": bedrock.FORMAT,
    "sharegpt": sharegpt.FORMAT,
    "chat": chat.FORMAT,
}
FORMATS: Registry[Format] = Registry("format", _SPECIFIC | _GENERAL, _guarded)


def formats() -> Iterator[Format]:
    """In the order in which they are tried. Plug-ins are looked for only if no specific format fits."""
    yield from _SPECIFIC.values()
    yield from FORMATS.installed().values()
    yield from _GENERAL.values()


_LINES_TO_TELL = 8


class UnknownFormat(InputError):
    """The file is readable, but holds no traces in a known format."""


class FileRecord(NamedTuple):
    """One record of a file: a line, a list item or the whole document."""

    number: int | None  # among the file's records, from 1; None where the file is one document
    imported: Imported


OnBad = Callable[[InputError], None]


def read_file(path: Path) -> Imported:
    """Read a whole file into memory. Any bad input raises InputError."""

    def refuse(error: InputError) -> None:
        raise error

    records = read_records(decompressed(file_chunks(path)), str(path), Source(path.name, path), refuse)
    whole, *rest = (record.imported for record in records)
    for part in rest:
        whole.traces += part.traces
        whole.tools |= part.tools
        whole.notes += [note for note in part.notes if note not in whole.notes]
    return whole


def read_records(chunks: Iterator[bytes], file: str, source: Source, on_bad: OnBad) -> Iterator[FileRecord]:
    """Read a file's records, a line at a time where the format allows. The format is detected from the content."""
    with within(file):
        head, chunks = _first_lines(as_utf8(chunks))
    parsed = [_parsed(line) for _, line in head] if len(head) > 1 else []
    samples = [each for each in parsed if each is not None]
    by_line = any(map(_line_format, samples))
    # A first line that is no JSON either opens a document of many lines, or is a bad record.
    opens_document = not parsed or (parsed[0] is None and (head[0][1] or b"").rstrip().endswith((b"[", b"{", b",")))
    of_all = None if by_line or opens_document else _format_of(samples)
    if opens_document or not (by_line or of_all or parsed[0] is not None):
        del head
        with within(file):
            data = b"".join(within_limit(chunks))
        if not data.strip():
            raise UnknownFormat(f"{file}: the file is empty")
        document = decode_json(data, file)
        del data
        yield from _read_document(document, file, source, on_bad)
    elif by_line:
        yield from _read_each(_documents(_placed(chunks, file), file, on_bad), source, on_bad)
    elif of_all and of_all.read_lines:
        yield from _read_streamed(of_all.read_lines, _documents(_placed(chunks, file), file, on_bad), file, source)
    elif of_all:
        lines, is_cut = _all_lines(_placed(within_limit(chunks), file), file, on_bad, of_all.is_live)
        with within(file):
            # Messages look alike until the first call, which may come late.
            found = _format_of(lines) if of_all is chat.FORMAT else None
            records = _read_parts(found or of_all, lines, source)
        records[-1].imported.notes += [f"{source.name}: Its last line is cut short, and is left out."] * is_cut
        yield from records
    else:
        raise UnknownFormat(
            f"{file}:{head[1][0]}: more follows the first JSON document, but the lines are {_unknown()}"
        )


def _first_lines(chunks: Iterator[bytes]) -> tuple[list[tuple[int, bytes | None]], Iterator[bytes]]:
    seen: list[bytes] = []

    def remembered() -> Iterator[bytes]:
        for chunk in within_limit(chunks):
            seen.append(chunk)
            yield chunk

    def again() -> Iterator[bytes]:
        seen.reverse()
        while seen:
            yield seen.pop()
        yield from chunks

    head: list[tuple[int, bytes | None]] = []
    for line in itertools.islice(lines_of(remembered(), documents.MAX_LINE_BYTES), _LINES_TO_TELL):
        head.append(line)
        if len(head) > 1 and sum(map(len, seen)) > 2**22:
            break
    return head, again()


def _placed(chunks: Iterator[bytes], file: str) -> Iterator[bytes]:
    with within(file):
        yield from chunks


def _parsed(line: bytes | None) -> Any:
    try:
        return parse_json(line or b"")
    except ValueError:
        return None


def _format_of(document: Any) -> Format | None:
    return next((each for each in formats() if each.recognises(document)), None)


def _line_format(document: Any) -> Format | None:
    return next((each for each in formats() if each.per_line and each.recognises(document)), None)


def _unknown() -> str:
    return f"not a known trace format; expected {' or '.join(each.looks_like for each in formats())}"


def _documents(chunks: Iterator[bytes], file: str, on_bad: OnBad) -> Iterator[tuple[int, str, Any]]:
    for number, (line, data) in enumerate(lines_of(chunks, documents.MAX_LINE_BYTES), 1):
        try:
            if data is None:
                limit = documents.MAX_LINE_BYTES // 2**20
                raise InputError(f"{file}:{line}: the line is longer than the limit of {limit} MiB")
            document = decode_json(data, file, line)
        except InputError as error:
            on_bad(error)
        else:
            yield number, f"{file}:{line}", document


def _all_lines(chunks: Iterator[bytes], file: str, on_bad: OnBad, is_live: bool) -> tuple[list[Any], bool]:
    """A file's lines, parsed, and whether the last one was left out because its writer had not finished it."""
    lines: list[Any] = []
    held: list[InputError] = []

    def release() -> None:
        while held:
            on_bad(held.pop())

    def hold(error: InputError) -> None:
        release()
        held.append(error)

    for _, _, document in _documents(chunks, file, hold if is_live else on_bad):
        release()
        lines.append(document)
    return lines, bool(held)


def _read_streamed(
    read: Callable[[Iterator[Any], Source], Iterator[Imported]],
    lines: Iterator[tuple[int, str, Any]],
    file: str,
    source: Source,
) -> Iterator[FileRecord]:
    """An error names the line that was being read, or else the file."""
    place: str | None = file

    def documents_in() -> Iterator[Any]:
        nonlocal place
        place = None  # an error in the stream itself names its own place
        for _, place, document in lines:
            yield document
            place = None
        place = file

    try:
        for imported in read(documents_in(), source):
            imported.notes += omissions(imported, None, source.name)
            yield FileRecord(None, imported)
    except InputError as error:
        raise InputError(f"{place}: {error}") if place else error from None


def _read(found: Format, document: Any, source: Source) -> Imported:
    imported = found.read(document, source)
    imported.notes += omissions(imported, document, source.name)
    if found.per_line and len(imported.traces) == 1 and imported.traces[0].started_at is None:
        imported.traces[0].started_at = time_of(document)
    return imported


def _read_parts(found: Format, document: Any, source: Source) -> list[FileRecord]:
    parts = found.split(document) if found.split else [document]
    records = []
    for number, part in enumerate(parts, 1):
        with within(f"session {number}") if len(parts) > 1 else contextlib.nullcontext():
            records.append(FileRecord(number if len(parts) > 1 else None, _read(found, part, source)))
    return records


def _read_document(document: Any, file: str, source: Source, on_bad: OnBad) -> Iterator[FileRecord]:
    found = _format_of(document)
    if not found and isinstance(document, list) and any(map(_line_format, document[:_LINES_TO_TELL])):
        items = ((number, f"{file}: record {number}", item) for number, item in enumerate(document, 1))
        yield from _read_each(items, source, on_bad)
        return
    if not found and (found := _format_of([document])) and not found.per_line:  # JSON Lines with one line
        document = [document]
    elif not (found and found.recognises(document)):
        raise UnknownFormat(f"{file}: {'it holds no attempts' if document == [] else _unknown()}")
    with within(file):
        yield from _read_parts(found, document, source)


def _read_each(items: Iterable[tuple[int, str, Any]], source: Source, on_bad: OnBad) -> Iterator[FileRecord]:
    for number, place, document in items:
        try:
            with within(place):
                if not (found := _line_format(document)):
                    raise InputError("the record is not a trace, though others in the file are")
                imported = _read(found, document, source)
        except InputError as error:
            on_bad(error)
        else:
            yield FileRecord(number, imported)
