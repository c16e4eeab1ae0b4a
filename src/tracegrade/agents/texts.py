"""`Texts`: the system prompts and tool descriptions that a run puts in place of the agent's own."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .._util.files import read_toml
from .._util.values import brief, shorten
from ..errors import InputError
from ..suite.suite import suggestion
from ..trace import Trace

PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")
SECTIONS = ("prompts", "tools")
POLICY = "prompts.policy"

_MAX_BYTES = 4 * 2**20
_VARIANT = re.compile(r"#\d+$")
_NEARLY = 0.7  # the share of a pattern's words at which a text is taken to be the one that was meant

TextsSpec = str | os.PathLike[str] | Mapping[str, Any]


def values_in(pattern: str, text: str) -> dict[str, str] | None:
    """What each placeholder stands for, or None if the text does not fit. A regular expression could backtrack."""
    first, *rest = PLACEHOLDER.split(pattern.strip())
    text, at, values = text.strip(), len(first), {}
    if not text.startswith(first):
        return None
    for index in range(0, len(rest), 2):
        name, fixed = rest[index : index + 2]
        found = text.rfind(fixed, at) if index + 2 == len(rest) else text.find(fixed, at)
        if found < 0:
            return None
        values[name], at = text[at:found], found + len(fixed)
    return values if at == len(text) else None


@dataclass(frozen=True)
class Replacement:
    """A new text. With `old`, it replaces only a text that fits that pattern, and takes its placeholders' values."""

    new: str
    old: str | None = None

    @property
    def is_change(self) -> bool:
        return self.new != self.old

    def applied(self, text: str) -> str:
        values = values_in(self.old or "", text) or {}
        return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), self.new)


def owner_of(key: str) -> str:
    """The agent or tool that a key is for: "tools.search#2" is a second text of "tools.search"."""
    return _VARIANT.sub("", key)


class Texts:
    """Replacements by key, such as "prompts.billing" or "tools.issue_refund"."""

    def __init__(self, entries: Mapping[str, Replacement]) -> None:
        self.entries = dict(entries)
        self.notes: dict[str, None] = {}
        self._first_seen: dict[str, str] = {}

    @cached_property
    def changed(self) -> list[str]:
        return [key for key, entry in self.entries.items() if entry.is_change]

    @property
    def document(self) -> dict[str, dict[str, Any]]:
        """In the shape of the file."""
        document: dict[str, dict[str, Any]] = {}
        for key, entry in self.entries.items():
            section, _, name = key.partition(".")
            given = entry.new if entry.old is None else {"old": entry.old, "new": entry.new}
            document.setdefault(section, {})[name] = given
        return document

    def find(self, owner: str, text: str) -> str | None:
        """The key of the entry for a text. A prompt is also found by `old` alone, as an agent's name is a guess."""
        ranks = {}
        for key, entry in self.entries.items():
            is_own, fixed = owner_of(key) == owner, len(PLACEHOLDER.sub("", entry.old or "").strip())
            may_be = is_own or (fixed and key != POLICY and key.startswith("prompts.") and owner.startswith("prompts."))
            if is_own if entry.old is None else may_be and values_in(entry.old, text) is not None:
                ranks[key] = is_own, fixed
        return max(ranks, key=ranks.__getitem__, default=None)

    def replace(self, owner: str, text: str, trace: Trace | None = None) -> str:
        """The text to show in place of this one. The trace lists the entries that were used."""
        if (key := self.find(owner, text)) is None:
            self._refuse_near_miss(owner, text)
            return text
        if not (entry := self.entries[key]).is_change:
            return text
        if trace is not None:
            mark_used(trace, key)
            if entry.old is None and self._first_seen.setdefault(key, text) != text:
                loss = f"The text that {key} replaces differs between requests, and what differs was lost."
                self.notes[f"{loss} To keep it, start from `tracegrade export RUN --out texts.toml`."] = None
        return entry.applied(text)

    def _refuse_near_miss(self, owner: str, text: str) -> None:
        """Otherwise some requests would get the new text and others the old, with nothing to show it."""
        for key in self.changed:
            if owner_of(key) == owner and (old := self.entries[key].old):
                words = set(PLACEHOLDER.sub(" ", old).split())
                if len(words.intersection(text.split())) >= _NEARLY * len(words):
                    raise InputError(misfit(key, old, text))


def texts_shown(trace: Trace) -> Iterator[tuple[str, str]]:
    """The key and the text of each prompt and tool description that an app sent in an attempt."""
    for agent in trace.agents:
        yield f"prompts.{agent.name}", agent.prompt
        for function in (tool["function"] for tool in agent.tools):
            yield f"tools.{function['name']}", str(function.get("description") or "")


def mark_used(trace: Trace, key: str) -> None:
    if key not in trace.texts:
        trace.texts = [*trace.texts, key]


def misfit(key: str, old: str, text: str) -> str:
    """Says where a text first departs from the pattern that was meant for it."""
    at = 0
    for fixed in PLACEHOLDER.split(old.strip())[::2]:
        if (found := text.find(fixed, at)) < 0:
            start = max(0, text.find(fixed[:12], at))
            same = max(0, len(os.path.commonprefix([fixed, text[start:]])) - 20)  # noqa: RUF071
            where = f"it has {shorten(fixed[same:])!r} where the agent has {shorten(text[start + same :])!r}"
            break
        at = found + len(fixed)
    else:
        where = f"the agent's text has more, at its start or its end: {shorten(text[at:] or text)!r}"
    advice = "Export the texts again, or write {{NAME}} for a part that varies"
    return f"--texts: `old` of {key} does not fit the agent's text: {where}. {advice}"


def load_texts(given: TextsSpec) -> Texts:
    """From a TOML file, or from a dict of the same shape."""
    where = "texts" if isinstance(given, Mapping) else given
    document = given if isinstance(given, Mapping) else read_toml(Path(given), _MAX_BYTES)
    entries = {}
    for section, named in document.items():
        if section not in SECTIONS or not isinstance(named, Mapping):
            raise InputError(f"{where}: {brief(section)} must be under [prompts] or [tools]")
        for name, value in named.items():
            entries[f"{section}.{name}"] = _entry(value, f"{where}: {section}.{name}")
    if not entries:
        raise InputError(f"{where}: it holds no texts. `tracegrade export RUN --out texts.toml` writes a run's own")
    return Texts(entries)


def _entry(value: Any, where: str) -> Replacement:
    fields = value if isinstance(value, Mapping) else {"new": value}
    if stray := [name for name in fields if name not in ("old", "new")]:
        raise InputError(f"{where} has the unknown key {brief(stray[0])}{suggestion(str(stray[0]), ('old', 'new'))}")
    if "new" not in fields or not all(isinstance(each, str) for each in fields.values()):
        raise InputError(f"{where} must be a text, or a table with the texts `old` and `new`")
    entry = Replacement(**fields)
    known = PLACEHOLDER.findall(entry.old or "")
    for name in PLACEHOLDER.findall(entry.new):
        if name not in known and (known or name.isdigit()):
            raise InputError(f"{where}: `new` has the placeholder {{{{{name}}}}}, which `old` does not have")
    return entry
