"""Codex CLI's rollouts: Responses items, bare in early versions and since wrapped in a `payload` among other events."""

import re
from collections.abc import Iterator
from typing import Any

from ..._util.documents import within
from ..._util.json_text import parse_json
from ..._util.values import digest
from ...trace import Call, Step, Usage
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of
from .session import Session, by_session, count, is_failure, joined, objects, tokens, with_cost

_WRAPPERS = ("session_meta", "response_item", "event_msg", "turn_context")
COUNTS = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)
_OF_AN_ITEM = {"role", "call_id", "arguments", "output"}
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|turn_aborted|subagent_notification|skill"
    r"|user_shell_command|recommended_plugins|\w+_instructions)>)"
)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
# A rollout drops the flag that marks a failed output, so these are known by Codex's own words.
_REFUSED = re.compile(
    r"(patch|exec command) rejected|apply_patch verification failed|failed (to parse function arguments|in sandbox)"
    r"|(exec_command|write_stdin|exec|collab \w+) failed|execution error|unsupported (custom tool )?call|err: "
    r"|tool call error|Script failed|(Wall time: .*\n)?aborted( by user|$)|command timed out"
)


def recognises(document: Any) -> bool:
    """Whether the document is the lines of a rollout, or the single object that the first versions wrote."""
    if isinstance(document, dict):
        return isinstance(document.get("items"), list) and _is_header(document.get("session"))
    lines = objects(document[:8]) if isinstance(document, list) else []
    return _is_header(at(lines, 0)) or any(
        (line.get("type") in _WRAPPERS and "payload" in line) or line.get("record_type") == "state" for line in lines
    )


def _is_header(line: Any) -> bool:
    return isinstance(line, dict) and line.keys() >= {"id", "timestamp", "instructions"} and "type" not in line


def split(document: Any) -> list[Any]:
    """The rollouts of a file that several were appended to."""
    lines = objects(document)
    return by_session(lines, _openings(lines)) if lines else [document]


def _openings(lines: list[dict[str, Any]]) -> Iterator[str]:
    """The id in each header that begins a rollout. A fork's is followed by its ancestors', which may come again."""
    family: set[str] = set()
    previous = ""
    for line in lines:
        header = line.get("payload") if line.get("type") == "session_meta" else _is_header(line) and line
        id = first_text(at(header, "id"))
        opens = bool(id) and not previous and id not in family
        family, previous = (set() if opens else family) | {id, _copied_from(header)}, id
        yield id if opens else ""


def _copied_from(header: Any) -> str:
    spawn = at(header, "source", "subagent", "thread_spawn")
    return first_text(at(header, "forked_from_id"), at(spawn, "parent_thread_id"), at(header, "parent_thread_id"))


def read(document: Any, source: Source) -> Imported:
    """Read one rollout. A sub-agent's is a file of its own, which names its parent."""
    lines = [document["session"], *document["items"]] if isinstance(document, dict) else document
    rollout = _Rollout()
    for number, line in enumerate(objects(lines), 1):
        with within(f"record {number}"):
            rollout.add(line)
    return rollout.finish().imported("codex", source.name)


class _Rollout:
    def __init__(self) -> None:
        self._session = Session()
        self._model = self._origin = ""
        self._tier: str | None = None
        self._open: Step | None = None  # takes the model's items until a result, a message or a token count
        self._latest: Step | None = None  # of this turn
        self._early: Usage | None = None  # some versions write a reply's tokens before its items
        self._totals = [0] * len(COUNTS)
        self._calls: dict[str, Call] = {}
        self._failed: set[str] = set()

    def add(self, line: dict[str, Any]) -> None:
        kind, payload = line.get("type"), line.get("payload", line)
        if not isinstance(payload, dict):
            return
        self._session.clock(line.get("timestamp"))
        if kind == "session_meta" or _is_header(line):
            self._add_header(payload)
        elif kind == "turn_context":
            self._model = first_text(payload.get("model"), self._model)
        elif kind == "event_msg":
            self._add_event(payload)
        elif kind == "compacted":
            self._end_turn()
            if summary := first_text(payload.get("message")):
                self._session.tell(summary, by_user=False)
        elif kind == "response_item" or payload is line:
            self._add_item(payload)
        elif payload.keys() & _OF_AN_ITEM or payload.get("type") == "token_count":
            self._session.skip(kind)

    def finish(self) -> Session:
        self._end_turn()
        session = self._session
        if session.is_fork:  # counts that come before any reply are copies of its parent's
            session.overhead = [(steps, usage) for steps, usage in session.overhead if steps]
        for id in self._failed & self._calls.keys():
            self._calls[id].error = self._calls[id].error or "tool_error"
        for step in session.steps if self._origin else ():
            # A fork copies its history with new times, and not always with its token counts.
            made: list[Any] = [[call.id, call.tool] for call in step.calls] or [step.text, step.reasoning]
            session.keys[step.index] = digest([self._origin, made])
        return session

    def _add_header(self, header: dict[str, Any]) -> None:
        session, id = self._session, first_text(header.get("id"))
        spawn = at(header, "source", "subagent", "thread_spawn")
        # A fork copies its ancestors' headers too, the oldest last.
        self._origin = first_text(header.get("forked_from_id"), at(spawn, "parent_thread_id"), id)
        if session.id:
            return
        session.id, session.name = id, first_text(at(spawn, "agent_role"), header.get("agent_role"), session.name)
        session.parent = first_text(at(spawn, "parent_thread_id"), header.get("parent_thread_id")) or None
        session.is_fork = bool(header.get("forked_from_id") or session.parent)
        if instructions := first_text(at(header, "base_instructions", "text"), header.get("instructions")):
            session.tell(instructions, by_user=False)

    def _add_event(self, event: dict[str, Any]) -> None:
        kind, id = first_text(event.get("type")), first_text(event.get("call_id"))
        if kind == "token_count":
            self._add_tokens(event.get("info"))
        elif kind in ("task_started", "turn_started", "user_message"):
            self._end_turn()
        elif kind == "thread_settings_applied":
            self._tier = first_text(at(event, "thread_settings", "service_tier")) or None
        elif kind == "collab_agent_spawn_end" and (child := first_text(event.get("new_thread_id"))):
            self._session.launches[child] = id
        elif kind.endswith("_end") and (
            is_failure(event.get("exit_code"))
            or event.get("success") is False
            or at(event, "result", "Err")
            or at(event, "result", "Ok", "isError")
        ):
            self._failed.add(id)

    def _add_tokens(self, info: Any) -> None:
        totals = [count(at(info, "total_token_usage", name)) for name in COUNTS]
        if not any(totals) or totals == self._totals:  # it is written again whenever the rate limits change
            return
        # The totals of a fork begin with its parent's, so their growth is used only where nothing else is given.
        last = at(info, "last_token_usage")
        growth = [now - before for now, before in zip(totals, self._totals, strict=True)]
        usage = with_cost(
            tokens(*([at(last, name) for name in COUNTS] if last else growth)), self._model, tier=self._tier
        )
        self._totals = totals
        if usage is None:
            return
        self._open = None
        if self._latest and self._latest.usage is None:
            self._latest.usage = usage
        else:
            self._set_aside()
            self._early = usage

    def _set_aside(self) -> None:
        """Tokens that no reply followed, as after a compaction, count in the total alone."""
        if self._early:
            self._session.overhead.append((len(self._session.steps), self._early))

    def _end_turn(self) -> None:
        self._set_aside()
        self._open = self._latest = self._early = None

    def _step(self) -> Step:
        if self._open is None:
            self._open = self._latest = self._session.reply(self._model)
            self._open.usage, self._early = self._early, None
        return self._open

    def _add_item(self, item: dict[str, Any]) -> None:
        kind, id = first_text(item.get("type")), first_text(item.get("call_id"), item.get("id"))
        if kind == "message" and item.get("role") == "assistant":
            step = self._step()
            step.text = joined(step.text, text_of(item.get("content") or None))
        elif kind == "message":
            text = text_of(item.get("content") or None)
            by_user = item.get("role") == "user" and not _INJECTED.match(text)
            self._open = None
            self._session.tell(text, by_user=by_user)
        elif kind == "reasoning":
            step = self._step()
            step.reasoning = joined(step.reasoning, text_of(item.get("content") or item.get("summary") or None)) or None
        elif kind.endswith("_output"):
            self._open = None
            self._add_output(id, item.get("output", item.get("tools")))
        elif kind.endswith("_call"):
            self._step()
            arguments = {"input": item["input"]} if "input" in item else item.get("arguments", item.get("action"))
            call = self._session.call(first_text(item.get("name"), kind.removesuffix("_call")), arguments, id)
            self._calls[id] = call
            if kind in ("web_search_call", "image_generation_call"):  # the provider ran it, and keeps the result
                self._session.result(id, "", item.get("status") == "failed")
        elif item.keys() & _OF_AN_ITEM:
            self._session.skip(kind)

    def _add_output(self, id: str, output: Any) -> None:
        text = text_of(output["content"] if isinstance(output, dict) and "content" in output else output)
        try:
            fields = parse_json(text) if text.startswith("{") else None
        except ValueError:
            fields = None
        header, has_header, _ = text[:500].partition("\nOutput:")
        stated = _EXIT_CODE.search(header) if has_header else None
        code = stated[1] if stated else at(fields, "metadata", "exit_code")
        refused = at(output, "success") is False or _REFUSED.match(text)
        call = self._session.result(id, text, is_failure(code) if code is not None else True if refused else None)
        if call and call.tool == "spawn_agent" and (child := first_text(at(fields, "agent_id"))):
            self._session.launches[child] = id


FORMAT = Format("a Codex CLI rollout", recognises, read, is_live=True, split=split)
