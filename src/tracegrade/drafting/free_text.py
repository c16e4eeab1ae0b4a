"""Finds the arguments whose wording does not matter, from how agents fill them in."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._util.values import scalars
from ..environments.tools import Tool
from ..grading.tool_schemas import words_of
from ..trace import Call, Message, Trace

_PROSE_NAMES = frozenset(
    """
    body comment comments content description detail details explanation instructions justification memo message
    note notes rationale reason remark remarks subject summary text title why
    """.split()  # noqa: SIM905
)
_CONSTRAINTS = re.compile(r'"(enum|const|pattern|format|\$ref)":')
_SENTENCE = 4  # words


@dataclass
class _Usage:
    """How one argument of one tool was filled in."""

    values: list[str] = field(default_factory=list)
    quoted: int = 0  # values that stand word for word in what the agent was given
    composed: int = 0  # values with a word that stands nowhere in it
    listed: int = 0  # values that the agent's instructions or the tool's description offer
    varies: bool = False  # between trials whose calls otherwise agree


def free_arguments(trials: Iterable[Sequence[Trace]], tools: Mapping[str, Tool], policy: str) -> set[tuple[str, str]]:
    """Pairs of tool and argument. `trials` has the attempts at each task.

    A text that merely varies may be a wrong id or a wrong choice, so it must also read like the agent's own words.
    """
    usages: dict[tuple[str, str], _Usage] = defaultdict(_Usage)
    for traces in trials:
        for trace in traces:
            _note_sources(trace, tools, policy, usages)
        for key in _varying(traces):
            usages[key].varies = True
    declared = {(name, argument) for name, tool in tools.items() for argument in tool.info.free_text}
    return declared | {key for key, usage in usages.items() if _is_free(key[1], usage, tools.get(key[0]))}


def uncompared_prose(tool: str, arguments: Mapping[str, Any], compare: Collection[str]) -> set[tuple[str, str]]:
    """The free text that an earlier draft found: texts of several words that a reference call does not compare."""
    texts = (name for name, value in arguments.items() if isinstance(value, str) and len(value.split()) > 1)
    return {(tool, name) for name in texts if name not in compare}


def _is_free(name: str, usage: _Usage, tool: Tool | None) -> bool:
    schema = tool.parameters.get("properties", {}).get(name) if tool else None
    most = len(usage.values) / 2
    if _CONSTRAINTS.search(json.dumps(schema)) or usage.listed > most:
        return False
    if (words_of(name) or [""])[-1] in _PROSE_NAMES:
        return usage.varies or usage.quoted <= most
    lengths = [len(re.findall(r"\b[^\W\d_]{2,}\b", value)) for value in usage.values]
    if usage.composed <= most:
        return usage.varies and usage.quoted <= most and min(lengths) >= _SENTENCE
    return max(lengths) >= 2 if usage.varies else sum(length >= _SENTENCE for length in lengths) > most


def _note_sources(trace: Trace, tools: Mapping[str, Tool], policy: str, usages: dict[tuple[str, str], _Usage]) -> None:
    system = [each.text for each in trace.events if isinstance(each, Message) and each.role == "system"]
    instructions = "\n".join([policy, *system, *(agent.prompt for agent in trace.agents)]).casefold()
    given, known = "", set(re.findall(r"\w+", instructions))
    for event in trace.events:
        for call in event.calls:
            tool = tools.get(call.tool)
            for name, value in _texts(call):
                schema = tool.parameters.get("properties", {}).get(name) if tool else None
                about = " ".join([tool.description if tool else "", *map(str, scalars(schema))]).casefold()
                usage, text = usages[call.tool, name], value.casefold().strip()
                usage.values.append(value)
                usage.quoted += text in given
                usage.composed += not known.issuperset(re.findall(r"\w+", text))
                usage.listed += bool(re.search(f"['\"`]{re.escape(text)}['\"`]", instructions + about))
        new = "\n".join([event.text * isinstance(event, Message), *(call.result or "" for call in event.calls)])
        given += f"\n{new.casefold()}"
        known.update(re.findall(r"\w+", new.casefold()))


def _varying(traces: Sequence[Trace]) -> Iterator[tuple[str, str]]:
    """Arguments that differ between the trials' Nth calls of one tool."""
    values: dict[tuple[str, int, str], set[str]] = defaultdict(set)
    for trace in traces:
        by_tool: dict[str, list[Call]] = defaultdict(list)
        for call in trace.calls:
            by_tool[call.tool].append(call)
        for tool, calls in by_tool.items():
            for name in {name for call in calls for name, _ in _texts(call)}:
                # Sorted, since independent calls may come in any order.
                values[tool, len(calls), name].add(repr(sorted(str(call.arguments.get(name)) for call in calls)))
    return ((tool, name) for (tool, _, name), seen in values.items() if len(seen) > 1)


def _texts(call: Call) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in call.arguments.items() if isinstance(value, str) and value.strip())
