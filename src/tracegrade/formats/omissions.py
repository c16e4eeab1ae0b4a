"""Noticing a file in which the agent plainly acts, but whose calls or results were not read."""

import re
from typing import Any

from ..trace import Message, Trace
from .base import Imported

_CALL_KEY = re.compile(r"(tool|function)_?(call|use|invocation|request)s?|actions?|commands?", re.IGNORECASE)
_CALL_TYPE = re.compile(r"(tool|function)[_-]?(call|use|invocation|request)", re.IGNORECASE)
_CALL_IN_TEXT = re.compile(
    r"<(tool_call|tool_use|function_calls?|function=|invoke name=|execute_(bash|ipython)|mswea_bash_command)"
    r"|```(mswea_bash_command|tool_code|tool_call)|\[TOOL_CALLS\]|^Action Input:|^Action( \d+)?:\s*(\w+[\[(]|\{|```)"
    r"|<(\w+_\w+)>\s*<(path|command)>"
    r'|^\{.{0,200}"(type": ?"(tool|function)[\w-]*|tool_?name|tool|arguments)"',
    re.MULTILINE | re.IGNORECASE,
)
_RESULT_IN_TEXT = re.compile(
    r"\s*(<(returncode|tool_response|tool_result|function_results?|observation|output)>|(observation|execution result"
    r"|tool (result|output|response)|exit code)( of \S+)?:|\[\w[^\n]{0,300}\] Result:)",
    re.IGNORECASE,
)


def omissions(imported: Imported, document: Any, file: str) -> list[str]:
    """Notes on what a record seems to hold and its traces lack."""
    notes = []
    without_calls = [trace for trace in imported.traces if not trace.calls]
    is_all = bool(without_calls) and len(without_calls) == len(imported.traces)
    if imported.needs_suite:  # replies alone, which the suite parses and runs
        return []
    if any(map(_acts_in_words, without_calls)) or (is_all and _holds_calls(document)):
        notes.append(
            f"{file}: the agent seems to use tools in a form that is not read as {imported.format}. "
            "No call was found in some attempts, so their step grades and call counts are incomplete."
        )
    if any(map(_lacks_results, imported.traces)):
        notes.append(
            f"{file}: in some attempts the agent goes on after its calls, but no result was found for any of them. "
            "Their tool errors are not counted."
        )
    return notes


def _acts_in_words(trace: Trace) -> bool:
    has_replied = False
    for event in trace.events:
        if not isinstance(event, Message):
            has_replied = True
            if _CALL_IN_TEXT.search(event.text):
                return True
        elif has_replied and _RESULT_IN_TEXT.match(event.text):
            return True
    return False


def _holds_calls(document: Any) -> bool:
    """Whether a message of the agent has a field that is named like calls, or anything has the type of one."""
    waiting = [(document, False)]
    while waiting:
        value, is_agents = waiting.pop()
        if isinstance(value, dict):
            if isinstance(kind := value.get("type"), str) and _CALL_TYPE.fullmatch(kind):
                return True
            is_agents = is_agents or value.get("role", kind) in ("assistant", "ai", "model")
            if is_agents and any(
                each and isinstance(each, dict | list) and _CALL_KEY.fullmatch(key) for key, each in value.items()
            ):
                return True
            value = list(value.values())
        if isinstance(value, list):
            waiting += [(each, is_agents) for each in value if isinstance(each, dict | list)]
    return False


def _lacks_results(trace: Trace) -> bool:
    return any(step.calls for step in trace.steps[:-1]) and all(call.result is None for call in trace.calls)
