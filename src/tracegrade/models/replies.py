"""Reading what replies have in every protocol: tool calls, text, and reasoning or calls that leaked into the text."""

import json
import re
from collections.abc import Collection
from typing import Any

from .._util.json_text import parse_json
from .._util.logs import logger
from ..trace import Call, Step

_LEADING_THOUGHT = re.compile(
    r"\s*(?:<(think|thinking|thought)>(.*?)(?:</\1>|\Z)|\[THINK\](.*?)(?:\[/THINK\]|\Z))", re.DOTALL
)
# A marker counts when it opens a line or a call follows it, and not when a sentence merely names it.
_MARKER = r"(?:<tool_calls?>|<function_calls?>|<TOOLCALL>|\[TOOL_CALLS\]|<\|python_tag\|>|<[|\uff5c]tool[_\u2581]call)"
_MARKUP = re.compile(
    rf"^[ \t]*{_MARKER}|(?<!`){_MARKER}\s*(?:[\[{{<]|[\w.-]+\s*[\[{{(<]|\Z)"
    r"|(?<!`)<function=[\w.-]+>|(?<!`)<invoke name=\"|\bto=functions\.\w",
    re.MULTILINE,
)
_NAME = re.compile(r"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["'](?:functions\.)?([\w.-]+)["']""")
# Parameters that open like a JSON Schema describe a tool and do not call it.
_ARGUMENTS = re.compile(
    r"""["'](?:arguments|parameters|args|input|action_input)["']\s*:\s*["']?\{"""
    r"""(?!\s*["'](?:properties["']|type["']\s*:\s*["']object))"""
)
_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
_PYTHON_CALL = re.compile(r"\[?(?:functions\.)?([\w.-]+)\(.*\)\]?;?")


def read_call(name: Any, given: Any, call_id: Any) -> Call:
    """The arguments may be given as JSON text or as a value."""
    text = given if isinstance(given, str) else "" if given is None else json.dumps(given, ensure_ascii=False)
    arguments = read_arguments(text)
    return Call(
        tool=as_text(name),
        arguments=arguments or {},
        id=as_text(call_id),
        raw_arguments=text if arguments is None else None,
    )


def read_arguments(text: str) -> dict[str, Any] | None:
    if not text.strip():
        return {}
    try:
        arguments = parse_json(text, strict=True)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning that leaked into the start of the text, and the text without it."""
    thoughts, end = [], 0
    while found := _LEADING_THOUGHT.match(text, end):
        thoughts.append((found[2] or found[3] or "").strip())
        end = found.end()
    if not thoughts and "</think>" in text:
        # Some chat templates put the opening tag in the prompt.
        before, _, after = text.partition("</think>")
        if "<think>" not in before and not (before.endswith("`") and after.startswith("`")):
            return before.strip(), after.lstrip()
    return "\n\n".join(filter(None, thoughts)), text[end:].lstrip() if end else text


def has_call_in_text(text: str, tools: Collection[str]) -> bool:
    """Whether the text tries to call a tool. Naming a tool, or describing one, does not count."""
    if _MARKUP.search(text):
        return True
    if _ARGUMENTS.search(text) and any(name in tools for name in _NAME.findall(text)):
        return True
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if text.startswith(("{", "[")) and '"arguments"' in text and _NAME.search(text) and _ARGUMENTS.search(text):
        return True  # nothing but a call, though of a tool that does not exist
    last_line = _PYTHON_CALL.fullmatch(text.rpartition("\n")[2].strip())
    return last_line is not None and last_line[1] in tools


def mark_truncated(step: Step) -> None:
    """Flag a reply that was cut off at the token limit, and keep its last call from running."""
    step.stop_reason = "truncated"
    step.flags.append("truncated")
    if step.calls:
        # Even arguments that parse may be incomplete: some servers close the braces themselves.
        cut = step.calls[-1]
        cut.error, cut.changes = "invalid_arguments", []
        cut.result = "Error: The call was cut off at the token limit, and was not run."


def log_reply(step: Step, seconds: float) -> None:
    tokens = step.usage.tokens if step.usage else None
    content = "calls " + ", ".join(call.tool for call in step.calls) if step.calls else "text"
    logger.debug("reply in %.2f s, %s tokens: %s", seconds, "unknown" if tokens is None else tokens, content)
