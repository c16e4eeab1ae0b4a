"""Finding scenarios in files, without the upstream package."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

from msgspec import Struct

from ..._util.documents import decode_json, parquet_rows, read_json, shaped, within
from ..._util.values import digest
from ...errors import InputError
from ..collector import Entry, Row, TaskCollector, as_row, json_lines

VERSION = "are_simulation_v1"
CAPABILITIES = ("execution", "search", "adaptability", "time", "ambiguity")
_KINDS = (".json", ".jsonl", ".ndjson", ".parquet")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


class _Definition(Struct):
    scenario_id: str
    tags: list[str] | None = None
    has_a2a_augmentation: bool | None = None
    has_tool_augmentation: bool | None = None
    has_env_events_augmentation: bool | None = None


class _Metadata(Struct):
    definition: _Definition


class _Event(Struct):
    event_type: str


class _Document(Struct):
    metadata: _Metadata
    apps: list[dict[str, Any]] = []
    events: list[_Event] = []


@dataclass(frozen=True)
class Scenario:
    """One scenario, kept compressed until it is needed."""

    id: str
    place: str
    tags: tuple[str, ...]
    digest: str
    packed: bytes  # a scenario holds all its apps' data, which runs to megabytes

    @property
    def text(self) -> str:
        """The scenario as JSON."""
        return zlib.decompress(self.packed).decode()


def read_scenarios(data: Path, collector: TaskCollector) -> list[Scenario]:
    """Read the selected scenarios of a file or a folder. A repeated one, as in the `mini` subset, counts once."""
    found: dict[str, Scenario] = {}
    is_empty = True
    for file in _files(data):
        folders = file.resolve().parent.parts[-2:]  # upstream's layouts are SUBSET/ and SUBSET/SPLIT/
        for place, read in _records(file):
            is_empty = False
            with collector.entry(place) as entry:
                record = read()
                with within(place):
                    if scenario := _scenario(record, place, folders, entry):
                        _keep(scenario, found)
    if is_empty:
        raise InputError(f"{data}: holds no Gaia2 scenario")
    collector.require_usable(found)
    return list(found.values())


def _keep(scenario: Scenario, found: dict[str, Scenario]) -> None:
    first = found.setdefault(scenario.id, scenario)
    if first.digest != scenario.digest:
        raise InputError(f"another scenario is also called {scenario.id!r}, at {first.place}")
    if len(scenario.tags) > len(first.tags):
        found[scenario.id] = scenario


def _kind(file: Path) -> str:
    name = Path(file.name.lower())
    return (name.with_suffix("") if name.suffix in _COMPRESSED else name).suffix


def _files(data: Path) -> list[Path]:
    if not data.is_dir():
        return [data]
    return [
        file
        for file in sorted(data.rglob("*"))
        if _kind(file) in _KINDS and not file.is_dir()
        if not any(part.startswith(".") for part in file.relative_to(data).parts)
    ]


def _records(file: Path) -> Iterator[Row]:
    if _kind(file) == ".parquet":
        yield from starmap(as_row, parquet_rows(file, batch_size=4))
    elif _kind(file) in (".jsonl", ".ndjson"):
        yield from json_lines(file, is_limited=False)
    else:
        try:
            document = read_json(file)
        except InputError:
            yield str(file), partial(read_json, file)  # it holds one scenario, which is unusable
            return
        if isinstance(document, list):
            yield from (as_row(f"{file}, row {number}", row) for number, row in enumerate(document, 1))
        else:
            yield as_row(str(file), document)


def _scenario(record: Any, place: str, folders: tuple[str, ...], entry: Entry) -> Scenario | None:
    """None if it is not selected."""
    row = record if isinstance(record, dict) and "data" in record else {"data": record}
    document = row["data"]
    if row is record and isinstance(document, str):
        document = decode_json(document.encode(), "its data column")
    if not (isinstance(document, dict) and {"version", "metadata"} <= document.keys()):
        raise InputError("not a Gaia2 scenario, which has `version` and `metadata`, nor a row with one in `data`")
    if document["version"] != VERSION:
        raise InputError(f"its version is {document['version']!r}, and only {VERSION} is known")
    parts = shaped(document, _Document)
    definition = parts.metadata.definition
    labels = [str(label).lower() for label in (row.get("category"), row.get("phase_name"), *folders[::-1]) if label]
    tags = [tag.lower() for tag in definition.tags or () if tag.strip()]
    if not set(tags) & set(CAPABILITIES):
        tags += [label for label in labels if label in CAPABILITIES][:1]
    id = definition.scenario_id
    if augmentation := _augmentation(definition, tags + labels):
        id, tags = f"{augmentation}/{id}", [augmentation]  # the plain scenario may be in the data too
    if not entry.is_selected(id, tags):
        return None
    with within(f"scenario {definition.scenario_id!r}"):
        if augmentation:
            raise InputError(f"the {augmentation} capability is not supported")
        if not parts.apps:
            raise InputError("it has no apps, as in an exported trace; give the dataset's own scenario")
        if not any(event.event_type == "AGENT" for event in parts.events):
            raise InputError("it has no oracle events, so nothing could be judged; use the validation split")
    # What an earlier run left in the file, and when it was exported, are no part of the task.
    metadata = {"definition": document["metadata"]["definition"]}
    kept = {"version": VERSION, "metadata": metadata, "apps": document["apps"], "events": document["events"]}
    try:
        packed = zlib.compress(json.dumps(kept).encode(), 1)
    except TypeError as error:  # Parquet has bytes and dates too
        raise InputError(f"its data column is not JSON: {error}") from None
    return Scenario(definition.scenario_id, place, tuple(tags), digest(kept), packed)


def _augmentation(definition: _Definition, labels: list[str]) -> str | None:
    def is_labelled(name: str, suffix: str) -> bool:
        return bool({name, *(f"{subset}_{suffix}" for subset in (*CAPABILITIES, "mini"))} & set(labels))

    if definition.has_a2a_augmentation or is_labelled("agent2agent", "a2a"):
        return "agent-to-agent"
    if definition.has_tool_augmentation or definition.has_env_events_augmentation or is_labelled("noise", "noise"):
        return "noise"
    return None
