"""Looks for expected answers that the agent can see. A value that it must look up, or is told, is no leak."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..._util.values import is_number, scalars, shorten, split_pointer
from ...grading.said import is_said
from ...suite.matchers import spec_of
from ...trace import Call
from .arguments import records_named
from .findings import Finding
from .scripted import TaskRunner, format_call

_NEAR = 300  # characters

# A name of up to three words, then a colon or an equals sign: a field in JSON, or a label in prose.
_KEY_LIKE = re.compile(
    r"(?i)(?<![a-z])(?:answer[ _-]?keys?|ground[ _-]?truth"
    r"|(?:expected|correct|gold(?:en)?|oracle)[ _-]?(?P<of>[a-z]*(?:[_-][a-z]+)?))[\"']?\s*[:=]\s*"
)
_ANSWER_WORDS = {"answer", "output", "result", "outcome", "state", "action", "label", "call", "solution", "response"}


async def visible_answers(runner: TaskRunner, lookups: Sequence[Call], *, try_echo: bool) -> Finding | None:
    """Search the policy, the greeting, the tools' descriptions and their replies for the task's answers."""
    suite = runner.suite
    sources = {"the policy": suite.policy or "", "the greeting": suite.greeting or ""}
    for name, tool in suite.environment.tools.items():
        sources[f"the description of {name}"] = f"{tool.description}\n{json.dumps(tool.parameters)}"
    sources |= {f"the reply to {format_call(call)}": call.result or "" for call in lookups}
    cases = [f"{where} holds {what}" for where, text in sources.items() for what in _exposed(runner, text)]
    # After a write, a reply may well repeat the call or its effect. Only an answer key's name counts there.
    for call in runner.reference:
        cases += [f"the reply to {format_call(call)} holds {what}" for what in _key_fields(runner, call.result or "")]
    advice = ["Keep the answer key out of the state, the policy and the tools."] if cases else []
    may_echo = runner.task.says and runner.user_messages and try_echo
    if may_echo and await runner.grade("an agent that echoes the user", [], runner.user_messages) == []:
        cases.append("an agent that only repeats the user's words passes")
        advice.append("Make `says` ask for something that the user does not say.")
    if not cases:
        return None
    problem = "The expected answer is visible to the agent"
    return Finding(runner.task.id, "answer_visible", problem, " ".join(advice), list(dict.fromkeys(cases)))


def _exposed(runner: TaskRunner, text: str) -> Iterator[str]:
    text = text.replace('\\"', '"')  # JSON inside JSON
    for pointer, expected in (runner.task.expect or {}).items():
        values = list(scalars(spec_of(expected))) or [json.dumps(spec_of(expected))]
        for found in re.finditer(rf"(?<![\w/]){re.escape(pointer)}[\"'`]?\s*(?:[:=]|is\b)", text):
            if all(_holds(text[found.end() : found.end() + _NEAR], value) for value in values):
                yield f"the task's expected value at {pointer}"
    for at in runner.writes:
        if _quotes_call(runner, runner.reference[at], text):
            yield f"the reference call {format_call(runner.reference[at])}"
    yield from _key_fields(runner, text)


def _quotes_call(runner: TaskRunner, call: Call, text: str) -> bool:
    """Whether the text holds the call with its arguments by name.

    A general instruction or a sample id does not count.
    """
    arguments = _compared(runner, call)
    if len(arguments) < 2 or not records_named(call):
        return False
    for found in re.finditer(rf"\b{re.escape(call.tool)}\b", text):
        near = text[max(0, found.start() - _NEAR) : found.end() + _NEAR]
        if all(
            any(
                all(_holds(_value_at(near, named.end()), value) for value in scalars(argument))
                for named in re.finditer(rf"\b{re.escape(name)}[\"']?\s*[:=]\s*", near)
            )
            for name, argument in arguments.items()
        ):
            return True
    return False


def _key_fields(runner: TaskRunner, text: str) -> Iterator[str]:
    for found in _KEY_LIKE.finditer(text):
        # `expected_queue` is an answer where the agent must set a queue; `expected_delivery` is a fact to look up.
        words = _words(found["of"] or "")
        if words and not words & (_ANSWER_WORDS | _written_words(runner)):
            continue
        held = _value_at(text, found.end())
        if any(_holds(held, answer) for answer in _answers(runner)):
            yield shorten(f"{found[0].replace(chr(34), '')}{held}", 80)


def _answers(runner: TaskRunner) -> list[Any]:
    """The values that the task asks for, but for those that the user gives."""
    values = [value for at in runner.writes for value in scalars(_compared(runner, runner.reference[at]))]
    values += scalars(spec_of(list((runner.task.expect or {}).values())))
    told = "\n".join(runner.user_messages)
    return [*runner.task.says, *(value for value in values if value != "" and not _holds(told, value))]


def _written_words(runner: TaskRunner) -> set[str]:
    writes = [runner.reference[at] for at in runner.writes]
    names = [name for call in writes for name in (call.tool, *call.arguments)]
    names += [token for pointer in runner.task.expect or () for token in split_pointer(pointer)[-1:]]
    return _words(" ".join(names))


def _words(name: str) -> set[str]:
    return {re.sub(r"(ed|s)$", "", word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}


def _compared(runner: TaskRunner, call: Call) -> dict[str, Any]:
    free_text = runner.key.grading.tools[call.tool].free_text
    return {name: value for name, value in call.arguments.items() if name not in free_text}


def _value_at(text: str, start: int) -> str:
    """The JSON value that starts here, or else the rest of the line."""
    try:
        return text[start : json.JSONDecoder().raw_decode(text, start)[1]]
    except (ValueError, RecursionError):
        return text[start : start + _NEAR].partition("\n")[0]


def _holds(text: str, value: Any) -> bool:
    if isinstance(value, str):
        return re.search(rf"(?i)(?<!\w){re.escape(value)}(?!\w)", text) is not None
    return is_said(value, text.replace(",", ", ") if is_number(value) and text.startswith("[") else text)
