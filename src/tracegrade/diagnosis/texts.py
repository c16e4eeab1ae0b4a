"""A run's system prompts and tool descriptions, as a file that `run --texts` takes."""

import json
import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import count

from .._util.secrets import MARKER
from ..agents.texts import PLACEHOLDER, POLICY, Replacement, Texts, load_texts, owner_of, texts_shown, values_in
from ..errors import InputError
from ..store.run import Run, read_info
from .prompts import VARIES, Mask

_ANY = "{{_}}"
_TOKEN = re.compile(r"\{\{_\}\}|\w+(?:[-.,:/@'+]\w+)*|\s+|.")
# Between two parts that vary, a word or two may be the same by chance.
_ONE_VALUE = re.compile(r"\{\{_\}\}(?:(?:[^\w{\n]*+|[ ,]*+(?:\w++[ ,]*+){1,2})\{\{_\}\})+")
_LONG = 60  # characters in a row, which two unrelated texts do not share
_MOST_VARIANTS = 8
_HEADER = """\
# Edit any `new`, and try it with `tracegrade run SUITE --texts FILE`. `old` finds the text to replace.
# {{1}}, {{2}} and so on stand for values that differ between requests, and carry them from `old` to `new`.
"""


def texts_of_run(run: Run) -> Texts:
    """The texts that the run replaced, and an entry that changes nothing for each of the others."""
    info = read_info(run)
    entries = load_texts(info.config["texts"]).entries if info.has_texts else {}
    replaced = Texts({key: Replacement(entry.new, entry.new) for key, entry in entries.items()})
    shown: Iterable[tuple[str, str]]
    if info.is_app:
        mask = Mask([run], run.task_ids)
        distinct = dict.fromkeys(each for attempt in run.attempts() for each in texts_shown(attempt.trace))
        shown = ((owner, mask(text).replace(VARIES, _ANY)) for owner, text in distinct)
    else:
        functions = [tool["function"] for tool in info.tool_schemas]
        shown = [(f"tools.{each['name']}", each.get("description") or "") for each in functions]
        shown = [(POLICY, info.config.get("policy") or ""), *shown] if "policy" in info.config else []
        shown = [(owner, text) for owner, text in shown if owner not in entries]
    patterns: dict[str, list[str]] = {}
    for owner, text in shown:
        if replaced.find(owner, text) is None:
            _add(patterns.setdefault(owner, []), MARKER.sub(_ANY, text.strip()))
    for owner, variants in patterns.items():
        for pattern in map(_numbered, variants):
            taken = {key for key in entries if owner_of(key) == owner}
            key = next(key for at in count(1) if (key := f"{owner}#{at}" if at > 1 else owner) not in taken)
            entries[key] = Replacement(pattern, pattern)
    if not entries:
        raise InputError(f"{run.path} holds no system prompts or tool descriptions that --texts could replace")
    return Texts(dict(sorted(entries.items(), key=lambda entry: not entry[0].startswith("prompts."))))


def _add(patterns: list[str], text: str) -> None:
    """Widen the pattern that the text is a version of, or else start another."""
    if any(values_in(pattern, text) is not None for pattern in patterns):
        return
    for at, pattern in enumerate(patterns):
        merged = _merged(pattern, text)
        fixed = [len(part) for part in merged.split(_ANY)]
        if max(fixed) >= _LONG or 2 * sum(fixed) > max(len(pattern.replace(_ANY, "")), 1):
            patterns[at] = merged
            return
    if len(patterns) < _MOST_VARIANTS:
        patterns.append(text)


def _merged(pattern: str, text: str) -> str:
    first, second = _TOKEN.findall(pattern), _TOKEN.findall(text)
    steps = SequenceMatcher(None, first, second).get_opcodes()
    return _ONE_VALUE.sub(_ANY, "".join("".join(first[a:b]) if kind == "equal" else _ANY for kind, a, b, _, _ in steps))


def _numbered(pattern: str) -> str:
    numbers = (number for number in map(str, count(1)) if number not in PLACEHOLDER.findall(pattern))
    return re.sub(re.escape(_ANY), lambda _: f"{{{{{next(numbers)}}}}}", pattern)


def as_toml(texts: Texts) -> str:
    """The file, with each line of a text on a line of its own."""
    lines = [_HEADER]
    for key, entry in texts.entries.items():
        section, _, name = key.partition(".")
        name = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else f'"{_escaped(name)}"'
        lines.append(f"[{section}.{name}]")
        for field, text in (("old", entry.old), ("new", entry.new)):
            if text is not None:
                lines.append(f'{field} = """\n' + "\n".join(map(_escaped, text.split("\n"))) + '"""')
        lines.append("")
    return "\n".join(lines)


def _escaped(line: str) -> str:
    return json.dumps(line, ensure_ascii=False)[1:-1].replace("\x7f", "\\u007f")
