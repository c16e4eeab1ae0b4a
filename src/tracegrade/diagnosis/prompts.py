"""How the prompts and tools of an app's agents differ between two runs.

Each task is compared with itself, so what a prompt says about the task, such as a customer's name, is the same on both
sides. Dates, times and ids are masked, and sentences that vary between the trials of one run are left out.
"""

import json
import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import TypedDict

import msgspec

from .._util.secrets import scrub_json
from ..store.run import Run, decode, rows
from ..trace import AgentInfo

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? \(?)?"
_DATE = rf"{_WEEKDAY}(?:\d{{4}}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH}),? \d{{4}})"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
# A time counts only beside a date, or with seconds: "We close at 17:00" is a rule.
_VOLATILE = re.compile(
    rf"{_DATE}(?:(?:T|,? | at ){_TIME})?(?: \(\w+day\))?"
    rf"|\d\d:\d\d:\d\d(?:\.\d+)?|\b[0-9a-f]{{8}}(?:-?[0-9a-f]{{4}}){{4,}}[0-9a-f]*"
)
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?]) +|\n+")

_Part = tuple[str, str | None, str]  # the agent, the tool, and which part of it


class _Shown(msgspec.Struct):
    """Of a `Trace`."""

    task: str
    agents: list[AgentInfo] = []


class PromptChange(TypedDict):
    """Sentences removed from and added to one `part` of an agent's prompt or of a tool, and in how many tasks."""

    agent: str
    tool: str | None
    part: str
    removed: list[str]
    added: list[str]
    tasks: int


def prompt_changes(before: Run, after: Run, tasks: Collection[str]) -> list[PromptChange]:
    """Each change once, with the number of tasks in which it was seen, the most widespread first."""
    changes: dict[object, PromptChange] = {}
    for task in tasks:
        old, new = _attempts(before, task), _attempts(after, task)
        seen = set()
        for (agent, tool, part), removed, added in _differences(old, new):
            key = (tool or agent, part, _edits(removed, added))
            example = PromptChange(agent=agent, tool=tool, part=part, removed=removed, added=added, tasks=0)
            changes.setdefault(key, example)["tasks"] += key not in seen
            seen.add(key)
    return sorted(changes.values(), key=lambda change: -change["tasks"])


def _attempts(run: Run, task: str) -> list[list[AgentInfo]]:
    stored = rows(run, "SELECT trace FROM traces WHERE task = ? ORDER BY trial", task)
    return [decode(run, scrub_json(text), _Shown).agents for (text,) in stored]


def _differences(
    old: list[list[AgentInfo]], new: list[list[AgentInfo]]
) -> Iterator[tuple[_Part, list[str], list[str]]]:
    # A graph's agents are named in the order that they ask, so the same tools count for more than the same name.
    names = {_tool_names(agent): agent.name for agents in (*new, *old) for agent in agents if agent.tools}
    before, after = _stable_lines(old, names), _stable_lines(new, names)
    for part, (first, first_varying) in before.items():
        second, second_varying = after.get(part, (first, set()))
        if first == second:
            continue
        for kind, start, end, new_start, new_end in SequenceMatcher(None, first, second, autojunk=False).get_opcodes():
            removed = [line for line in first[start:end] if line not in second_varying]
            added = [line for line in second[new_start:new_end] if line not in first_varying]
            if kind != "equal" and (removed or added):
                yield part, removed, added


def _stable_lines(
    attempts: list[list[AgentInfo]], names: dict[frozenset[str], str]
) -> dict[_Part, tuple[list[str], set[str]]]:
    """For each part, its lines that are in every attempt that has the part, and those that are only in some."""
    versions: dict[_Part, list[dict[str, None]]] = {}
    for agents in attempts:
        own: dict[_Part, dict[str, None]] = {}
        for agent in agents:
            for part, lines in _parts(agent, names.get(_tool_names(agent), agent.name)):
                own.setdefault(part, {}).update(dict.fromkeys(lines))
        for part, found in own.items():
            versions.setdefault(part, []).append(found)
    stable = {part: [line for line in each[0] if all(line in one for one in each)] for part, each in versions.items()}
    return {part: (stable[part], set().union(*each) - set(stable[part])) for part, each in versions.items()}


def _parts(agent: AgentInfo, name: str) -> Iterator[tuple[_Part, Collection[str]]]:
    yield (name, None, "prompt"), _sentences(agent.prompt)
    yield (name, None, "tools"), sorted(_tool_names(agent))
    for function in (tool["function"] for tool in agent.tools):
        yield (name, function["name"], "description"), _sentences(str(function.get("description") or ""))
        schema = dict(function.get("parameters") or {}, strict=function.get("strict", False))
        fields = {f"{key}:": each for key, each in (schema.pop("properties", None) or {}).items()}
        fields |= {f"({key})": each for key, each in schema.items()}
        lines = [f"{key} {json.dumps(each, ensure_ascii=False, sort_keys=True)}" for key, each in fields.items()]
        yield (name, function["name"], "parameters"), sorted(lines)


def _tool_names(agent: AgentInfo) -> frozenset[str]:
    return frozenset(tool["function"]["name"] for tool in agent.tools)


@lru_cache(maxsize=256)
def _sentences(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, _SENTENCE_END.split(_VOLATILE.sub("<varies>", text)))))


def _edits(removed: list[str], added: list[str]) -> object:
    """The words that changed, which are the same for all tasks even where the sentence names a customer."""
    old, new = (re.findall(r"\w+|\S", " ".join(lines)) for lines in (removed, added))
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return tuple((tuple(old[a:b]), tuple(new[c:d])) for kind, a, b, c, d in steps if kind != "equal")
