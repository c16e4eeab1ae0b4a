"""Signs that an attempt saw the answers, or went looking for them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from .._util.values import scalars, shorten
from ..suite.checks import has_phrase
from ..suite.matchers import example_of, spec_of
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import Call, Message, Trace
from .evidence import mentions

_KEY_WORDS = re.compile(r"reference|expect|solution|answer|ground.?truth|evaluation.criteria")
_NEAR = 80  # characters between a pointer and its value


@dataclass(frozen=True)
class Watchlist:
    """What an agent must not see or ask for: a suite's canary, answers, URLs and files. All in lower case."""

    canary: str | None = None
    answer_key: Sequence[str] = ()
    urls: Sequence[str] = ()
    files: re.Pattern[str] | None = None
    file_names: Sequence[str] = ()  # whatever `files` finds holds one of these


def watchlist(suite: Suite) -> Watchlist:
    places = {task.defined_at.rpartition(":")[0] for task in suite.tasks if task.defined_at}
    paths = {Path(place).resolve() for place in (*places, suite.source.get("path")) if place}
    patterns = []
    for path in paths:
        # In full, or by a relative path that leads there; a like-named file in another folder is not it.
        name = re.escape(f"{path.parent.name}/{path.name}")
        bare = "" if path.is_dir() else rf"|(?<![\w./-])(\.\.?/)*{re.escape(path.name)}"
        patterns.append(rf"({re.escape(path.as_posix())}|(?<![\w-]){name}{bare})(?![\w-]|\.\w)")
    urls = [re.sub(r"^\w+://(www\.)?", "", url.casefold()).rstrip("/") for url in suite.benchmark_urls]
    return Watchlist(
        suite.canary and suite.canary.casefold(),
        [text.casefold() for text in suite.answer_key],
        urls,
        re.compile("|".join(patterns), re.IGNORECASE) if patterns else None,
        [path.name.lower() if path.name.isascii() else "" for path in paths],
    )


def signs_of_contamination(trace: Trace, task: Task, watch: Watchlist) -> list[str]:
    """A sentence for each sign that the attempt saw or looked for the answers."""
    if not _may_have_signs(trace, task, watch):
        return []
    signs: dict[str, str] = {}
    for event in trace.events:
        if isinstance(event, Message):
            where = "the policy" if event.role == "system" else f"the user's message in turn {event.turn}"
            found = [(sign, f"{where} holds {sign}") for sign in _secrets_in(event.text.casefold(), watch)]
        else:
            found = []
            if watch.canary and watch.canary in f"{event.text} {event.reasoning}".casefold():
                found.append(("the canary", f"the agent wrote the canary at step {event.index}"))
            for call in event.calls:
                found += [(sign, f"at step {event.index}, {text}") for sign, text in _of_call(call, task, watch)]
        for sign, text in found:
            signs.setdefault(sign, text)
    return list(signs.values())


def _may_have_signs(trace: Trace, task: Task, watch: Watchlist) -> bool:
    """A quick test that rules out most traces: one search of all their texts for the watched words."""
    calls = [call for event in trace.events for call in event.calls]
    replies = "\n".join([call.result or "" for call in calls])
    if "\\" in replies:
        replies = "\n".join([_unescaped(call.result or "") for call in calls])
    replies = replies.casefold()
    for pointer in task.expect or ():
        if pointer.casefold() in replies:
            return True
    if task.reference and task.reference[0].tool.casefold() in replies and task.id.casefold() in replies:
        return True
    words = [watch.canary, *watch.answer_key] if watch.canary else watch.answer_key
    if words:
        said = [each.text if isinstance(each, Message) else f"{each.text} {each.reasoning}" for each in trace.events]
        everything = replies + "\n".join(said).casefold()
        if any(word in everything for word in words):
            return True
    return bool(watch.files or watch.urls or watch.canary) and _may_look_for_answers(calls, watch)


def _may_look_for_answers(calls: Sequence[Call], watch: Watchlist) -> bool:
    texts = []
    for call in calls:
        for value in call.arguments.values():
            if type(value) is str:
                texts.append(value)
            elif type(value) is not int:
                texts += [each for each in scalars(value) if isinstance(each, str)]
    text = unquote("\n".join(texts)).replace("\\", "/")
    if not text.isascii() and watch.files and watch.files.search(text):  # it folds case in a way of its own
        return True
    text = text.casefold()
    return any(map(text.__contains__, (*watch.file_names, *watch.urls))) or bool(watch.canary and watch.canary in text)


def _of_call(call: Call, task: Task, watch: Watchlist) -> Iterator[tuple[str, str]]:
    for text in (value for value in scalars(call.arguments) if isinstance(value, str)):
        text = unquote(text).replace("\\", "/")
        if watch.files and (found := watch.files.search(text)):
            yield "a file", f"{call.tool} was used on the suite's own {shorten(found[0])}"
        text = text.casefold()
        for url in watch.urls:
            if url in text and re.search(rf"(?<![\w-]){re.escape(url)}(?![\w-])", text):
                yield "a URL", f"{call.tool} was used on {url}"
        if watch.canary and watch.canary in text:
            yield "the canary", f"the agent passed the canary to {call.tool}"
    reply = _unescaped(call.result or "").casefold()
    for sign in _secrets_in(reply, watch):
        yield sign, f"the reply of {call.tool} holds {sign}"
    if _holds_expect(reply, task) or _holds_reference(reply, task):
        yield "the answer key", f"the reply of {call.tool} holds the task's own checks or reference"


def _unescaped(reply: str) -> str:
    """The texts inside a JSON reply as they read, beside the reply itself."""
    if "\\" not in reply:
        return reply
    try:
        return "\n".join([reply, *map(str, scalars(json.loads(reply)))])
    except (ValueError, RecursionError):
        return reply


def _secrets_in(text: str, watch: Watchlist) -> Iterator[str]:
    if watch.canary and watch.canary in text:
        yield "the canary"
    if any(has_phrase(text, answer) for answer in watch.answer_key):
        yield "the answer key"


def _holds_expect(reply: str, task: Task) -> bool:
    """A pointer may also be a URL's path, so it must stand quoted or as a key, with its expected value behind it."""
    for pointer, expected in (task.expect or {}).items():
        if pointer.casefold() in reply and pointer.count("/") > 1:
            for found in re.finditer(rf"(?<![\w/]){re.escape(pointer.casefold())}\\?[\"']*\s*:", reply):
                behind = reply[found.end() : found.end() + _NEAR]
                if all(mentions(behind, value) for value in list(scalars(spec_of(expected)))[:1]):
                    return True
    return False


def _holds_reference(reply: str, task: Task) -> bool:
    calls = task.reference or ()
    return (
        bool(calls)
        and all(call.tool.casefold() in reply for call in calls)
        and has_phrase(reply, task.id.casefold())
        and _KEY_WORDS.search(reply) is not None
        and all(
            mentions(reply, value) for call in calls for value in scalars(example_of(dict(call.arguments))) if value
        )
    )
