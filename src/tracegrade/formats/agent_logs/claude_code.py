"""Claude Code's session logs, and what `claude -p --output-format stream-json` prints.

A reply is written as one line for each of its blocks, and each line repeats the usage so far.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ..._util.documents import within
from ...models.prices import tier_of
from ...trace import NO_USAGE, Step, Usage, total_usage
from ..atif.payloads import at, first_text
from ..base import Format, Imported, Source
from ..transcript import text_of, usage_in
from .session import Session, by_session, count, dollars, joined, objects, with_cost

_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "messageId", "queue-operation": "sessionId"}
_FROM_THE_HARNESS = (
    "<system-reminder>",
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
    "<ide_",
    "[Request interrupted by user",
)


def recognises(document: Any) -> bool:
    """Whether the document is the lines of a Claude Code log."""
    lines = objects(document[:50]) if isinstance(document, list) else []
    # Qwen Code writes such lines too, with Gemini's parts in their messages.
    return any(map(_is_line, lines)) and not any(at(line, "message", "parts") for line in lines)


def _is_line(line: dict[str, Any]) -> bool:
    kind = first_text(line.get("type"))
    if kind in ("user", "assistant"):
        return at(line, "message", "role") == kind and bool(line.keys() & {"sessionId", "session_id", "parentUuid"})
    is_stream = kind == "system" and line.get("subtype") == "init" and "session_id" in line
    return is_stream or _BOOKKEEPING.get(kind) in line or line.keys() >= {"parentUuid", "isSidechain", "sessionId"}


def split(document: Any) -> list[Any]:
    """The sessions of a file that several runs were appended to."""
    lines = objects(document)
    return by_session(lines, _first_ids(lines))


def _first_ids(lines: list[dict[str, Any]]) -> Iterator[str]:
    """The id that each line's session began with. A resumed one goes on from its old lines under a new id."""
    first: dict[str, str] = {}
    current = ""
    for line in lines:
        id = first_text(line.get("sessionId"), line.get("session_id"))
        if id and ("session_id" in line or "parentUuid" in line):
            has_parent = any(map(line.get, ("parentUuid", "logicalParentUuid", "parent_tool_use_id", "num_turns")))
            current = first.setdefault(id, current if has_parent and current else id)
        yield first.get(id, "")


def read(document: Any, source: Source) -> Imported:
    """Read a session, with the sub-agents in its own lines and in its folder."""
    log = _Log()
    log.add_all(document)
    log.add_unstated()
    main = log.main
    if not main.events and main.children:  # a sub-agent's own file
        main, *others = log.main.children
        main.parent, main.children, main.is_warm_up = log.main.id, others, main.prompt == "Warmup"
    else:
        for name in source.matching(f"{main.id}/subagents", "**/agent-*.jsonl*"):
            with within(name):
                log.add_all(source.sibling_lines(name, main.notes))
    return main.imported("claude-code", source.name)


class _Log:
    def __init__(self) -> None:
        self.main = Session()
        self._sub_agents: dict[str, Session] = {}
        self._owners: dict[str, Session] = {}  # by a line's uuid
        self._replies: dict[str, tuple[Session, Step]] = {}
        self._unstated: list[Step] = []  # a stream's replies since its last result

    def add_all(self, lines: list[Any]) -> None:
        for number, line in enumerate(objects(lines), 1):
            uuid = first_text(line.get("uuid"))
            if uuid not in self._owners:
                session = self._session_of(line)
                if uuid:
                    self._owners[uuid] = session
                with within(f"record {number}"):
                    self._add(session, line)

    def _session_of(self, line: dict[str, Any]) -> Session:
        caller = first_text(line.get("parent_tool_use_id"))
        is_sub_agent = bool(caller or line.get("isSidechain"))
        if (id := first_text(line.get("sessionId"), line.get("session_id"))) and not (is_sub_agent and self.main.id):
            self.main.id = id
            self.main.former_ids.add(id)
        if not is_sub_agent:
            return self.main
        id = first_text(line.get("agentId"), caller)
        # Version 1 mixes the lines of parallel sub-agents, and only their parents tell them apart.
        if not id and (owner := self._owners.get(first_text(line.get("parentUuid")), self.main)) is not self.main:
            return owner
        id = id or first_text(line.get("uuid"))
        if id not in self._sub_agents:
            self._sub_agents[id] = Session(id)
            self.main.children.append(self._sub_agents[id])
            if caller:
                self.main.launches[id] = caller
        return self._sub_agents[id]

    def _add(self, session: Session, line: dict[str, Any]) -> None:
        kind = line.get("type")
        if kind in ("user", "assistant"):
            session.clock(line.get("timestamp"))
        if kind == "assistant":
            self._add_reply(session, line)
        elif kind == "user":
            _add_user(session, line)
        elif at(line, "attachment", "type") == "queued_command":  # typed while the agent was at work
            _tell(session, text_of(at(line, "attachment", "prompt")), False)
        elif kind == "progress" and (agent := first_text(at(line, "data", "agentId"))):
            session.launches.setdefault(agent, first_text(line.get("parentToolUseID")))
        elif kind == "result":
            session.recorded.termination = first_text(line.get("subtype")) or None
            self._add_totals(line)
        elif at(line, "message", "role"):
            session.skip(kind)

    def _add_totals(self, result: dict[str, Any]) -> None:
        """A stream's other lines hold only the first of each reply's output tokens."""
        models = result.get("modelUsage")
        stated = total_usage(map(_model_total, models.values())) if isinstance(models, dict) else NO_USAGE
        if not stated.tokens:  # version 1 counts the main agent's tokens alone, but the cost of all
            if not (own := usage_in({"usage": result.get("usage")})) or not own.tokens:
                return
            mains = set(map(id, self.main.steps))
            stated = own + _known_usage([step for step in self._unstated if id(step) not in mains])
        stated = replace(stated, cost=dollars(result.get("total_cost_usd")) or stated.cost)
        # One process goes on counting over its turns. Another that resumes the session may begin again.
        before = self.main.total or NO_USAGE
        so_far = before + _known_usage(self._unstated)
        is_cumulative = (stated.prompt_tokens or 0) >= (so_far.prompt_tokens or 0)
        self.main.total, self._unstated = stated if is_cumulative else before + stated, []

    def add_unstated(self) -> None:
        """Count the replies of a stream that ends without a result."""
        if self._unstated:
            self.main.total = self.main.total and self.main.total + _known_usage(self._unstated)
            self.main.notes.append("The stream ends without a result, so its output tokens and cost are too low.")

    def _add_reply(self, session: Session, line: dict[str, Any]) -> None:
        message = line.get("message")
        id, model, content = first_text(at(message, "id")), first_text(at(message, "model")), at(message, "content")
        if model == "<synthetic>" or line.get("isApiErrorMessage"):  # no model wrote it
            session.tell(text_of(content), by_user=False)
            return
        reply_id = id and f"{id} {line.get('requestId')}"
        owner, step = self._replies.get(reply_id, (None, None))
        if owner not in (None, session):  # a forked sub-agent opens with its parent's reply
            return
        if step is None:
            step = session.reply(model, key=f"{reply_id} {line['timestamp']}" if id and "timestamp" in line else "")
            self._unstated += [step] * ("session_id" in line and "sessionId" not in line)
            if id:
                self._replies[reply_id] = session, step
        usage = usage_in({"usage": at(message, "usage")})
        if usage and (usage.tokens or 0) >= ((step.usage and step.usage.tokens) or 0):
            step.usage = with_cost(usage, model, line.get("costUSD"), tier_of({"usage": at(message, "usage")}))
        step.stop_reason = first_text(at(message, "stop_reason")) or step.stop_reason
        step.flags = ["truncated"] * (step.stop_reason == "max_tokens")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else objects(content):
            kind, call_id = first_text(block.get("type")), first_text(block.get("id"))
            if kind == "text" and (text := first_text(block.get("text"))) != step.text:
                step.text = joined(step.text, text)
            elif kind == "thinking":
                step.reasoning = joined(step.reasoning, first_text(block.get("thinking"))) or None
            elif kind.endswith("tool_use") and not (call_id and any(call.id == call_id for call in step.calls)):
                if not session.is_waiting(call_id):  # some forks of Claude Code write a call again with the next one
                    session.call(first_text(block.get("name")), block.get("input"), call_id)
            elif kind.endswith("tool_result"):
                _add_result(session, block)
            elif "input" in block:
                session.skip(kind)


def _add_user(session: Session, line: dict[str, Any]) -> None:
    content = at(line, "message", "content")
    is_injected = bool(line.get("isMeta") or line.get("isCompactSummary") or line.get("isSynthetic"))
    said = [content] if isinstance(content, str) else []
    for block in objects(content):
        if "tool_use_id" not in block and block.get("type") != "tool_result":
            said.append(text_of([block]))
            continue
        _add_result(session, block)
        if agent := first_text(at(line, "toolUseResult", "agentId")):
            session.launches.setdefault(agent, first_text(block.get("tool_use_id")))
    for text in said:
        _tell(session, text, is_injected)


def _add_result(session: Session, block: dict[str, Any]) -> None:
    session.result(first_text(block.get("tool_use_id")), text_of(block.get("content")), block.get("is_error") is True)


def _tell(session: Session, text: str, is_injected: bool) -> None:
    session.tell(text, by_user=not (is_injected or text.lstrip().startswith(_FROM_THE_HARNESS)))


def _known_usage(steps: list[Step]) -> Usage:
    return total_usage(step.usage for step in steps if step.usage)


def _model_total(stated: Any) -> Usage:
    names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    fresh, output, read, written = (count(at(stated, name)) for name in names)
    return Usage(fresh, output, read, written, cost=dollars(at(stated, "costUSD")))


FORMAT = Format("a Claude Code log", recognises, read, is_live=True, split=split)
