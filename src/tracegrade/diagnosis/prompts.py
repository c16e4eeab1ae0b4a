"""How the prompts and tools of an app's agents differ between two runs.

Each task is compared with itself, so what a prompt says about the task, such as a customer's name, is the same on both
sides. Dates, times and ids are masked where they follow the clock or vary within a run, and sentences that vary between
the trials of one run are left out.
"""

import datetime
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypedDict

import msgspec

from .._util.secrets import scrub_json
from ..store.differences import replaced_texts
from ..store.run import Run, decode, offered_tools, read_info, rows
from ..store.schema import RunInfo
from ..trace import AgentInfo, Message, Trace

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? \(?)?"
_DATE = rf"{_WEEKDAY}(?:\d{{4}}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{{4}}|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH}),? \d{{4}})"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
# A time counts only beside a date, or with seconds: "We close at 17:00" is a rule.
_VOLATILE = re.compile(
    rf"{_DATE}(?:(?:T|,? | at ){_TIME})?(?: \(\w+day\))?"
    rf"|\d\d:\d\d:\d\d(?:\.\d+)?|\b[0-9a-f]{{8}}(?:-?[0-9a-f]{{4}}){{4,}}[0-9a-f]*"
)
_EXACT = re.compile(r"\d:\d\d:\d\d|[0-9a-f]{12}")
VARIES = "<varies>"
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?]) +|\n+")

_Part = tuple[str, str | None, str]  # the agent, the tool, and which part of it


class _Shown(msgspec.Struct):
    """Of a `Trace`."""

    task: str
    agents: list[AgentInfo] = []
    started_at: float | None = None


class Mask:
    """Hides the dates, times and ids that are not an edit: they follow a run's clock, or vary within a run."""

    def __init__(self, runs: Collection[Run], tasks: Collection[str]) -> None:
        self._days: set[datetime.date] = set()
        self._varying: set[tuple[str, int]] = set()  # a sentence without its values, and which of them
        self._unique: set[str] = set()  # ids and exact times that only one attempt of a run has
        for run in runs:
            self._learn(run, tasks)

    def _learn(self, run: Run, tasks: Collection[str]) -> None:
        pinned = read_info(run).config.get("environment", {}).get("now")
        values: dict[tuple[str, int], set[str]] = defaultdict(set)
        holders: dict[str, set[int]] = defaultdict(set)
        count = 0
        for count, shown in enumerate((each for task in tasks for each in _attempts(run, task) if each.agents), 1):
            now = datetime.datetime.fromisoformat(pinned).timestamp() if pinned else shown.started_at or 0
            today = datetime.datetime.fromtimestamp(now, datetime.UTC).date()
            self._days |= {today + datetime.timedelta(days) for days in (-1, 0, 1)}  # in any time zone
            texts = (lines for agent in shown.agents for part, lines in _parts(agent, ""))
            for template, found in map(_values_in, (line for lines in texts for line in lines)):
                for at, value in enumerate(found):
                    values[template, at].add(value)
                    holders[value].add(count)
        self._varying |= {place for place, seen in values.items() if len(seen) > 1}
        self._unique |= {value for value, at in holders.items() if len(at) == 1 < count and _EXACT.search(value)}

    def __call__(self, line: str) -> str:
        template, found = _values_in(line)
        shown = (
            VARIES if (template, at) in self._varying or value in self._unique or self._is_today(value) else value
            for at, value in enumerate(found)
        )
        return _VOLATILE.sub(lambda _: next(shown), line) if found else line

    def _is_today(self, value: str) -> bool:
        if not re.match(_DATE, value):
            return False
        numbers = [int(each) for each in re.findall(r"\d+", value)]
        if month := re.search(_MONTH, value):
            numbers.insert(0, _MONTHS.index(month[0][:3]) + 1)
        orders = [numbers[:3]] if re.search(r"\d{4}-", value) else [numbers[2::-1], [numbers[2], *numbers[:2]]]
        return any([day.year, day.month, day.day] in orders[bool(month) :] for day in self._days)


class PromptEdit(TypedDict):
    """Sentences removed from and added to one `part` of an agent's prompt or of a tool."""

    agent: str
    tool: str | None
    part: str
    removed: list[str]
    added: list[str]


class PromptChange(PromptEdit):
    """A `PromptEdit`, and in how many tasks it was seen."""

    tasks: int


class PromptHistory:
    """What has changed, from one run to another, for the agents of single attempts."""

    def __init__(self, before: Run, after: Run, tasks: Collection[str]) -> None:
        self._runs = [(run, offered_tools(run)) for run in (before, after)]
        self._mask = Mask((before, after), tasks)

    def edits(self, trace: Trace, steps: Collection[int]) -> list[PromptEdit]:
        """For the agents that took these steps of an attempt in the later run. With no step, for all its agents."""
        old, new = (
            [each.trace.agents or _only_agent(each.trace, tools_in(each.trace)) for each in run.attempts(trace.task)]
            for run, tools_in in self._runs
        )
        names = _names(old, new)
        agents = [trace.agents[step.exchange.agent] for step in trace.steps if step.index in steps and step.exchange]
        owners = {names.get(_tool_names(agent), agent.name) for agent in agents}
        return [
            PromptEdit(agent=owner, tool=tool, part=part, removed=removed, added=added)
            for (owner, tool, part), removed, added in _differences(old, new, self._mask)
            if owner in owners or not owners
        ]


def _only_agent(trace: Trace, tools: list[dict[str, Any]]) -> list[AgentInfo]:
    """The agent of a run that is not of an app. Its prompt is the policy."""
    policy = [event.text for event in trace.events if isinstance(event, Message) and event.role == "system"]
    return [AgentInfo("", "\n".join(policy), tools)]


def prompt_changes(before: Run, after: Run, tasks: Collection[str]) -> list[PromptChange]:
    """Each change once, with the number of tasks in which it was seen, the most widespread first."""
    changes: dict[object, PromptChange] = {}
    mask = Mask((before, after), tasks)
    for task in tasks:
        old, new = ([each.agents for each in _attempts(run, task)] for run in (before, after))
        seen = set()
        for (agent, tool, part), removed, added in _differences(old, new, mask):
            key = (tool or agent, part, _edits(removed, added))
            example = PromptChange(agent=agent, tool=tool, part=part, removed=removed, added=added, tasks=0)
            changes.setdefault(key, example)["tasks"] += key not in seen
            seen.add(key)
    return sorted(changes.values(), key=lambda change: -change["tasks"])


def replaced_changes(before: RunInfo, after: RunInfo, tasks: int) -> list[PromptChange]:
    """What `--texts` changed between two runs that are not of an app, whose traces would show it."""
    replaced = [replaced_texts(info.config.get("texts")) for info in (before, after)]
    changes = []
    for key in {**replaced[0], **replaced[1]}:
        texts = []
        for info, own, other in zip((before, after), replaced, replaced[::-1], strict=True):
            stored = {
                f"tools.{each['function']['name']}": each["function"]["description"] for each in info.tool_schemas
            }
            stored["prompts.policy"] = info.config.get("policy")
            texts.append(own[key]["new"] if key in own else stored.get(key) or other[key].get("old", ""))
        changes.append(text_change(key, texts[0], texts[1], tasks))
    return [change for change in changes if change["removed"] or change["added"]]


def text_change(key: str, old: str, new: str, tasks: int) -> PromptChange:
    """The sentences in which two texts for an entry of `--texts` differ."""
    section, _, name = key.partition(".")
    hunks = list(_hunks(_sentences(old), _sentences(new)))
    return {
        "agent": name if section == "prompts" else "",
        "tool": name if section == "tools" else None,
        "part": "prompt" if section == "prompts" else "description",
        "removed": [line for removed, _ in hunks for line in removed],
        "added": [line for _, added in hunks for line in added],
        "tasks": tasks,
    }


def _attempts(run: Run, task: str) -> list[_Shown]:
    stored = rows(run, "SELECT trace FROM traces WHERE task = ? ORDER BY trial", task)
    return [decode(run, scrub_json(text), _Shown) for (text,) in stored]


def _differences(
    old: list[list[AgentInfo]], new: list[list[AgentInfo]], mask: Mask
) -> Iterator[tuple[_Part, list[str], list[str]]]:
    names = _names(old, new)
    before, after = _stable_lines(old, names, mask), _stable_lines(new, names, mask)
    for part, (first, first_varying) in before.items():
        second, second_varying = after.get(part, (first, set()))
        if first == second:
            continue
        for old_lines, new_lines in _hunks(first, second):
            removed = [line for line in old_lines if line not in second_varying]
            added = [line for line in new_lines if line not in first_varying]
            if removed or added:
                yield part, removed, added


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The lines that were removed and added, at each place where the two differ."""
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            yield old[start:end], new[new_start:new_end]


def _names(old: list[list[AgentInfo]], new: list[list[AgentInfo]]) -> dict[frozenset[str], str]:
    # A graph's agents are named in the order that they ask, so the same tools count for more than the same name.
    return {_tool_names(agent): agent.name for agents in (*new, *old) for agent in agents if agent.tools}


def _stable_lines(
    attempts: list[list[AgentInfo]], names: dict[frozenset[str], str], mask: Mask
) -> dict[_Part, tuple[list[str], set[str]]]:
    """For each part, its lines that are in every attempt that has the part, and those that are only in some."""
    versions: dict[_Part, list[dict[str, None]]] = {}
    for agents in attempts:
        own: dict[_Part, dict[str, None]] = {}
        for agent in agents:
            for part, lines in _parts(agent, names.get(_tool_names(agent), agent.name)):
                own.setdefault(part, {}).update(dict.fromkeys(map(mask, lines)))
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
    # Values are blanked to find the ends, so that "Jan. 5, 2026" is none and "on 2026-01-05." is one.
    blanked = _VOLATILE.sub(lambda found: "x" * len(found[0]), text)
    cuts = [0, *(found.end() for found in _SENTENCE_END.finditer(blanked)), len(text)]
    return tuple(filter(None, (text[start:end].strip() for start, end in pairwise(cuts))))


@lru_cache(maxsize=4096)
def _values_in(line: str) -> tuple[str, list[str]]:
    """The line without its dates, times and ids, and those."""
    return _VOLATILE.sub(VARIES, line), _VOLATILE.findall(line)


def _edits(removed: list[str], added: list[str]) -> object:
    """The words that changed, which are the same for all tasks even where the sentence names a customer."""
    old, new = (re.findall(r"\w+|\S", " ".join(lines)) for lines in (removed, added))
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return tuple((tuple(old[a:b]), tuple(new[c:d])) for kind, a, b, c, d in steps if kind != "equal")
