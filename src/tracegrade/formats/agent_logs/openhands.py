"""OpenHands: the actions and observations of versions before 1.0, and the events of its SDK.

Either may be a list, the `history` of an evaluation's record, or a conversation's folder with a file for each event.
"""

import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..._util.documents import read_json, within
from ...errors import InputError
from ...trace import NO_USAGE, Call, Step, Usage, total_usage
from ..atif.payloads import at, first_text, listed
from ..base import Format, Imported, Source
from ..transcript import labels_of, text_of, usage_in, usage_of_steps
from .session import Session, dollars, is_failure, joined, objects, tokens, with_cost

_COUNTS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_NOT_CALLS = ("null", "change_agent_state", "recall", "condensation", "condensation_request")
_SDK_KINDS = ("SystemPromptEvent", "MessageEvent", "ActionEvent", "ObservationEvent", "ConversationStateUpdateEvent")
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(?:-[\da-fA-F-]+)?\.json")
_STILL_RUNNING = -1  # the exit code of a command that has not ended


def _events_in(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = next(
            (document[key] for key in ("history", "trajectory", "events", "items") if key in document), None
        )
    return listed(document)


def _is_event(event: Any) -> bool:
    if not (isinstance(event, dict) and event.get("source") in ("user", "agent", "environment")):
        return False
    is_old = ("action" in event and "args" in event) or ("observation" in event and "extras" in event)
    return is_old or event.get("kind") in _SDK_KINDS


def recognises_events(document: Any) -> bool:
    """Whether the document is a list of events. The oldest versions pair each action with its observation."""
    return isinstance(document, list) and any(_is_event(at(each, 0) or each) for each in document[:8])


def recognises_record(document: Any) -> bool:
    """Whether the document holds events, or is an evaluation's record of an instance that crashed before any."""
    if not isinstance(document, dict):
        return False
    return recognises_events(_events_in(document)) or document.keys() >= {"instance_id", "test_result", "history"}


def read(document: Any, source: Source) -> Imported:
    """Read one conversation as one attempt."""
    record = document if isinstance(document, dict) else {}
    task, trial, recorded = labels_of(record)
    resolved = at(record, "report", "resolved"), at(record, "test_result", "report", "resolved")
    recorded.passed = next((each for each in (recorded.passed, *resolved) if isinstance(each, bool)), None)
    recorded.termination = first_text(record.get("error")) or None
    model = first_text(at(record, "metadata", "llm_config", "model"), at(record, "metadata", "llm", "model"))
    session = _session_of(_events_in(document), [record["metrics"]] if record.get("metrics") else [], model)
    session.id, session.recorded = task, recorded
    return session.standalone("openhands", source.name, trial)


def claims_folder(folder: Path) -> bool:
    """Whether the folder is a stored conversation, or holds nothing but its events."""
    if any((folder / name).is_file() for name in ("base_state.json", "agent_state.pkl", "metadata.json")):
        return any(_EVENT_FILE.fullmatch(path.name) for path in (folder / "events").glob("*.json"))
    paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    if not (paths and all(_EVENT_FILE.fullmatch(path.name) and not path.is_symlink() for path in paths)):
        return False
    try:
        return any(_is_event(read_json(path)) for path in sorted(paths)[:2] if path.is_file())
    except InputError:
        return False


def read_folder(source: Source) -> Imported:
    """Read a stored conversation, with those of its sub-agents."""
    session = _stored(source, ".")
    states = source.matching("subagents", "**/base_state.json")
    session.children += [_stored(source, Path(name).parent.as_posix()) for name in states]
    return session.standalone("openhands", source.name)


def _stored(source: Source, folder: str) -> Session:
    names = source.matching(f"{folder}/events", "*.json") or source.matching(folder, "*.json")
    numbered = sorted((int(found[1]), name) for name in names if (found := _EVENT_FILE.fullmatch(Path(name).name)))
    state = next((source.sibling(name)[0] for name in source.matching(folder, "base_state.json")), None)
    events = [source.sibling(name)[0] for _, name in numbered]
    session = _session_of(events, _metrics_in(at(state, "stats")), first_text(at(state, "agent", "llm", "model")))
    named = source.path.parent.name if source.path and source.name == "events" else source.name
    session.id = first_text(at(state, "id"), named)
    return session


def _metrics_in(stats: Any) -> list[Any]:
    by_use = at(stats, "usage_to_metrics") or at(stats, "service_to_metrics")
    return list(by_use.values()) if isinstance(by_use, dict) else []


def _session_of(listing: list[Any], metrics: list[Any], model: str) -> Session:
    events = [event for each in listing for event in objects(each if isinstance(each, list) else [each])]
    for event in () if metrics else reversed(events):  # events carry the totals so far
        stats = event.get("value") if event.get("key") == "stats" else at(event, "value", "stats")
        if metrics := _metrics_in(stats) or objects([event.get("llm_metrics")]):
            break
    reader = _Reader(metrics, model)
    for number, event in enumerate(events, 1):
        with within(f"event {number}"):
            reader.add(event)
    totals = [_total(each, model) for each in metrics if at(each, "accumulated_token_usage", "prompt_tokens")]
    cost = sum(dollars(at(each, "accumulated_cost")) or 0 for each in metrics)
    if totals:
        reader.main.total = total_usage(totals)
    elif cost:
        reader.main.total = replace(usage_of_steps(reader.main.steps), cost=cost)
    return reader.main


def _counted(counts: Any) -> Usage | None:
    return tokens(*(at(counts, name) for name in _COUNTS))


def _total(metrics: Any, model: str) -> Usage:
    requests = objects(at(metrics, "token_usages"))
    listed_price = (with_cost(_counted(each), first_text(each.get("model"), model)) or NO_USAGE for each in requests)
    cost = dollars(at(metrics, "accumulated_cost")) or (total_usage(listed_price).cost if requests else None)
    return replace(_counted(at(metrics, "accumulated_token_usage")) or Usage(), cost=cost)


class _Reader:
    def __init__(self, metrics: list[Any], model: str) -> None:
        self.main = Session()
        self._agents = [self.main]  # the last is at work, for the one before it
        self._model = model
        self._requests = {
            first_text(each.get("response_id")): each for one in metrics for each in objects(at(one, "token_usages"))
        }
        self._response = ""
        self._by_event: dict[str, Call] = {}

    def add(self, event: dict[str, Any]) -> None:
        self.main.clock(event.get("timestamp"))
        if event.get("kind"):
            self._add_sdk_event(self.main, event)
        elif event.get("action"):
            self._add_action(self._agents[-1], event)
        else:
            self._add_observation(event)

    def _step(self, session: Session, response_id: Any, response: Any = None) -> Step:
        """The actions of one response are one step."""
        id = first_text(response_id)
        if not (id and id == self._response and session.steps):
            request = self._requests.get(id) if id else None
            model = first_text(at(response, "model"), at(request, "model"), self._model)
            usage = usage_in(response) if isinstance(response, dict) else _counted(request)
            session.reply(model).usage = with_cost(usage, model)
        self._response = id
        return session.steps[-1]

    def _add_sdk_event(self, session: Session, event: dict[str, Any]) -> None:
        kind, id = event["kind"], first_text(event.get("tool_call_id"))
        said = text_of(at(event, "llm_message", "content") or event.get("thought") or None)
        if kind == "SystemPromptEvent":
            session.tell(first_text(at(event, "system_prompt", "text")), by_user=False)
        elif kind == "MessageEvent" and event.get("source") != "agent":
            session.tell(said, by_user=event.get("source") == "user")
        elif kind in ("MessageEvent", "ActionEvent"):
            step = self._step(session, event.get("llm_response_id"))
            thought = first_text(event.get("reasoning_content"), at(event, "llm_message", "reasoning_content"))
            step.text, step.reasoning = joined(step.text, said), step.reasoning or thought or None
            if kind == "ActionEvent":
                made = at(event, "tool_call", "function") or event.get("tool_call")
                session.call(first_text(event.get("tool_name")), at(made, "arguments") or event.get("action"), id)
                if event.get("tool_name") == "finish":
                    step.text = joined(step.text, first_text(at(event, "action", "message")))
        elif kind == "ObservationEvent":
            seen = event.get("observation")
            text = text_of(next((at(seen, key) for key in ("content", "output") if at(seen, key) is not None), seen))
            session.result(id, text, bool(at(seen, "is_error") or at(seen, "error")) or _exited_badly(seen))
        elif kind in ("AgentErrorEvent", "UserRejectObservation"):
            session.result(id, first_text(event.get("error"), event.get("rejection_reason")), True)
        elif id or event.get("llm_message"):
            session.skip(kind)

    def _add_action(self, session: Session, event: dict[str, Any]) -> None:
        action, arguments, metadata = event["action"], event.get("args"), event.get("tool_call_metadata")
        said = first_text(at(arguments, "content"), event.get("message"))
        if action == "system" or (action == "message" and event.get("source") != "agent"):
            session.tell(said, by_user=event.get("source") == "user" and action == "message")
        if action == "system" or event.get("source") != "agent" or (action in _NOT_CALLS and not metadata):
            return
        response = at(metadata, "model_response")
        step = self._step(session, at(response, "id"), response)
        step.text = step.text or (said if action == "message" else first_text(at(arguments, "thought")))
        if action == "finish":
            step.text = joined(step.text, first_text(at(arguments, "final_thought")))
        if action == "message" or (action == "finish" and not metadata):
            return
        id = first_text(at(metadata, "tool_call_id"), f"event-{event.get('id')}")
        written = objects(at(response, "choices", 0, "message", "tool_calls"))
        if isinstance(arguments, dict):
            arguments = {key: value for key, value in arguments.items() if key != "thought"}
        arguments = next((at(each, "function", "arguments") for each in written if each.get("id") == id), arguments)
        call = session.call(first_text(at(metadata, "function_name"), action), arguments, id)
        self._by_event[str(event.get("id"))] = call
        if action == "delegate":
            self._agents.append(child := Session(id))
            child.name, session.launches[id] = first_text(at(event, "args", "agent"), child.name), id
            self.main.children.append(child)

    def _add_observation(self, event: dict[str, Any]) -> None:
        kind, call = event.get("observation"), self._by_event.get(str(event.get("cause")))
        if kind in ("null", "agent_state_changed"):
            return
        id = call.id if call else first_text(at(event, "tool_call_metadata", "tool_call_id"))
        if kind == "delegate" and len(self._agents) > 1:
            id = self._agents.pop().id
        session, text = self._agents[-1], text_of(event.get("content"))
        if not id and "cause" not in event and kind != "recall":  # the oldest versions rely on the order
            id = next((each.id for step in session.steps[-1:] for each in step.calls if each.result is None), "")
        if id:
            failed = kind in ("error", "user_rejected") or at(event, "extras", "error") is True
            session.result(id, text, failed or text.startswith("ERROR:") or _exited_badly(event.get("extras")))
        elif kind == "error":
            session.tell(text, by_user=False)


def _exited_badly(fields: Any) -> bool:
    codes = at(fields, "exit_code"), at(fields, "metadata", "exit_code")
    return at(fields, "timeout") is True or any(code != _STILL_RUNNING and is_failure(code) for code in codes)


EVENTS = Format("OpenHands events", recognises_events, read, False, claims_folder, read_folder, is_live=True)
RECORDS = Format("an OpenHands evaluation's output", recognises_record, read, per_line=True)
