"""Reads an ATIF document of any 1.x version as one attempt, with its continuations and sub-agents."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..._util.documents import shaped, within
from ...errors import InputError
from ...trace import Call, Event, Message, Recorded, Step, Trace, Usage, total_usage
from ..base import Format, Imported, Source
from ..control_flow import awaits_approval, is_hand_off, is_pause, not_run_notice, was_not_run
from ..conversation import priced
from ..own_exports import check_exported
from ..transcript import call_of
from .payloads import at, first_text, listed, merged_schemas, text_of, unix_time, usage_of
from .records import OWN_KEY, AtifStep, ExportMetadata, FinalMetrics, ObservationResult, SubagentReference, Trajectory

MAX_SUBAGENT_DEPTH = 32
_COMPRESSED = ("", ".gz", ".xz", ".bz2", ".zst")


def _trajectory_of(document: Any) -> Trajectory:
    """Check a document's version and shape."""
    version = at(document, "schema_version")
    if isinstance(version, str) and not version.startswith("ATIF-v1."):
        raise InputError(f"its schema_version is {version!r}, and this release reads ATIF-v1.x")
    trajectory = shaped(document, Trajectory)
    if not trajectory.steps:
        raise InputError("it holds no steps")
    return trajectory


def stored_name(source: Source, relative: str) -> str:
    """The current name of a referenced file, which may have been compressed since it was written."""
    refusals = []
    for suffix in _COMPRESSED:
        try:
            source.locate(relative + suffix)
        except InputError as error:
            refusals.append(error)
        else:
            return relative + suffix
    raise refusals[0]


class _TrajectoryReader:
    """Gathers one attempt's events from a document, its continuations and its sub-agents."""

    def __init__(self, source: Source) -> None:
        self.events: list[Event] = []
        self.usages: list[Usage] = []  # of every step that records any, the sub-agents' too
        self.at_list_price: list[Usage] = []  # the same, priced where they record no cost
        self.priced_steps: list[tuple[Step, Usage]] = []
        self.without_usage = 0  # the agent's steps that record none
        self.definitions: list[Any] = []
        self.all_tools_defined = True
        self.times: list[float] = []
        self.entries: list[int] = []  # how many ATIF steps the document and each continuation hold
        self.stated: FinalMetrics | None = None  # the last continuation's, which are cumulative
        self.notes: list[str] = []
        self._files: set[Path] = {source.path.resolve()} if source.path else set()
        self._turn = self._steps = 0
        self._last_request = ""
        self._paused: dict[tuple[str, str], Call] = {}  # by tool and id
        self._at_work = False  # the agent's last step made calls

    def add(self, first: Trajectory, source: Source, depth: int = 0) -> None:
        """Add a trajectory and its continuations. `depth` is 0 for the main agent."""
        if depth > MAX_SUBAGENT_DEPTH:
            raise InputError(f"its sub-agents nest more than {MAX_SUBAGENT_DEPTH} levels deep")
        following: tuple[Trajectory, Source] | None = first, source
        while following:
            trajectory, source = following
            self._add_document(trajectory, source, depth)
            reference = trajectory.continued_trajectory_ref
            following = self._open(reference, source, "A continuation") if reference else None

    def _add_document(self, trajectory: Trajectory, source: Source, depth: int) -> None:
        if not depth:
            self.entries.append(len(trajectory.steps))
            self.stated = trajectory.final_metrics
        nested = list(trajectory.subagent_trajectories or ())
        definitions = list(trajectory.agent.tool_definitions or ())
        entries = [entry for entry in trajectory.steps if not entry.is_copied_context]
        for entry in entries:
            definitions += listed(at(entry.extra, "llm_request", "tools"))  # where NeMo Relay keeps them
            self._add_entry(entry, depth, entry.model_name or trajectory.agent.model_name)
            for result in entry.results:
                for reference in result.subagent_trajectory_ref or ():
                    self._add_subagent(reference, trajectory, nested, source, depth)
        for unreferenced in nested:
            self.add(unreferenced, source, depth + 1)
        self.definitions += definitions
        if not definitions and any(entry.tool_calls for entry in entries):
            self.all_tools_defined = False

    def _add_subagent(
        self, reference: SubagentReference, parent: Trajectory, waiting: list[Trajectory], source: Source, depth: int
    ) -> None:
        id = reference.trajectory_id
        if id and any(each.trajectory_id == id for each in parent.subagent_trajectories or ()):
            position = next((number for number, each in enumerate(waiting) if each.trajectory_id == id), None)
            if position is not None:
                self.add(waiting.pop(position), source, depth + 1)
        elif not reference.trajectory_path:
            self.notes.append(f"A sub-agent is left out: {id or reference.session_id} is not in the file.")
        elif found := self._open(reference.trajectory_path, source, "A sub-agent"):
            self.add(*found, depth + 1)

    def _open(self, relative: str, source: Source, what: str) -> tuple[Trajectory, Source] | None:
        try:
            name = stored_name(source, relative)
        except InputError as error:
            self.notes.append(f"{what} is left out: {error}.")
            return None
        path = source.locate(name)
        if path in self._files:
            self.notes.append(f"{relative} is referred to more than once, and counts once.")
            return None
        self._files.add(path)
        document, found = source.sibling(name)
        with within(name):
            return _trajectory_of(document), found

    def _add_entry(self, entry: AtifStep, depth: int, model: str | None) -> None:
        if (time := unix_time(entry.timestamp)) is not None:
            self.times.append(time)
        text = text_of(entry.message)
        if entry.source == "agent":
            self._add_step(entry, text, depth, model)
        elif depth:
            return
        elif entry.source == "system":
            self.events.append(Message("system", text, self._turn))
        # NeMo Relay writes the last request again, or nothing, before every model call.
        elif text.strip() and not (self._at_work and text == self._last_request):
            self._turn += 1
            self._last_request = text
            self.events.append(Message("user", text, self._turn))
        if not depth and not entry.tool_calls:
            observed = filter(None, (text_of(result.content) for result in entry.results))
            self.events += [Message("system", each, self._turn) for each in observed]

    def _add_step(self, entry: AtifStep, text: str, depth: int, model: str | None) -> None:
        usage = _usage(entry)
        if usage:
            self.usages.append(usage)
            # A price may depend on the size of one request, which the sum of several hides.
            self.at_list_price.append(priced(usage, model) if (entry.llm_call_count or 1) == 1 else usage)
        elif entry.llm_call_count != 0:
            self.without_usage += 1
        calls = [call for call in _calls(entry) if not self._resumes(call)]
        notices = [self._clear_control_flow(call) for call in calls]
        if entry.tool_calls and not (calls or text or usage):
            return
        if depth and not calls:
            return  # a sub-agent's text goes to its parent, not to the user
        if not depth:
            self._at_work = bool(calls)
        self._steps += 1
        step = Step(self._steps, self._turn, "" if depth else text, calls, entry.reasoning_content, usage)
        self.priced_steps += [(step, self.at_list_price[-1])] if usage else []
        step.stop_reason = first_text(at(entry.extra, "stop_reason")) or None
        self.events += [step, *(Message("system", each, self._turn) for each in notices if each and not depth)]

    def _resumes(self, call: Call) -> bool:
        """Whether this is a paused call that ran again. If so, that call takes its result."""
        if (paused := self._paused.pop((call.tool, call.id), None)) is None:
            return False
        paused.result, paused.error = call.result, call.error
        if notice := self._clear_control_flow(paused):
            self.events.append(Message("system", notice, self._turn))
        return True

    def _clear_control_flow(self, call: Call) -> str | None:
        """A pause, a hand-off or a denial is no result and no error. Returns the message that keeps a denial."""
        reply, raised = call.result or "", call.error == "tool_error"
        is_paused = awaits_approval(reply) or (raised and is_pause(reply))
        if is_paused and call.id:
            self._paused[call.tool, call.id] = call
        if is_paused or was_not_run(reply) or (raised and is_hand_off(reply)):
            call.result, call.error = None, None if raised else call.error
        return not_run_notice(call.tool, reply) if was_not_run(reply) else None


def _usage(entry: AtifStep) -> Usage | None:
    if (metrics := entry.metrics) is None:
        return None
    usage = usage_of(
        metrics.prompt_tokens, metrics.completion_tokens, metrics.cached_tokens, metrics.cost_usd, metrics.extra
    )
    return None if usage == Usage() else usage


def _calls(entry: AtifStep) -> list[Call]:
    written = entry.tool_calls or []
    calls = [call_of(each.function_name, each.arguments, each.tool_call_id or "") for each in written]
    for result in entry.results:
        named = [call for call in calls if call.id == result.source_call_id]
        if named:
            _answer(next((call for call in named if call.result is None), named[-1]), result)
    waiting = [call for call in calls if call.result is None]
    unnamed = [result for result in entry.results if not result.source_call_id]
    if len(unnamed) == len(waiting):
        for call, result in zip(waiting, unnamed, strict=True):
            _answer(call, result)
    else:  # such as one screen of a terminal after several commands
        for call in waiting:
            for result in unnamed:
                _answer(call, result)
    for call, each in zip(calls, written, strict=True):
        # Harbor's Claude Code adapter writes a step for each call, and marks the step.
        if _says_failed(each.extra) or (len(calls) == 1 and at(entry.extra, "tool_result_is_error") is True):
            call.error = call.error or "tool_error"
    return calls


def _answer(call: Call, result: ObservationResult) -> None:
    call.result = "\n".join(filter(None, (call.result, text_of(result.content))))
    if _says_failed(result.extra):
        call.error = call.error or "tool_error"


def _says_failed(extra: Any) -> bool:
    """ATIF has no field for a failed call, so producers use `extra`."""
    flags = (at(extra, "is_error"), at(extra, "tool_result_is_error"), at(extra, "tool_result_metadata", "is_error"))
    statuses = (at(extra, "status"), at(extra, "metadata", "status"), at(extra, "metadata", "otel.status_code"))
    return (
        True in flags
        or any(each in ("error", "ERROR", "failed") for each in statuses)
        or bool(at(extra, OWN_KEY, "error"))
    )


def _read_own_export(trajectory: Trajectory) -> Imported:
    """Read one of tracegrade's own exports, which carries the whole trace and its grade."""
    with within(f"extra.{OWN_KEY}"):
        exported = shaped(at(trajectory.extra, OWN_KEY), ExportMetadata)
        trace = shaped({**exported.trace, "events": list(_events(trajectory))}, Trace)
        if trajectory.subagent_trajectories:
            trace.events.sort(key=lambda event: (event.turn, event.turn and getattr(event, "index", 0)))
        if not 0 <= trace.trial < exported.trials:
            raise InputError(f"it is trial {trace.trial} of a run of {exported.trials} trials")
        trace.recorded = trace.recorded or Recorded()
        trace.recorded.grade, trace.recorded.tags = exported.grade, exported.tags
        check_exported(trace)
    return Imported(
        "ATIF",
        exported.suite,
        exported.agent,
        [trace],
        exported.tools,
        exported.trials,
        exported.unattempted,
        exported.user,
    )


def _events(trajectory: Trajectory) -> Iterator[dict[str, Any]]:
    yield from (_event(entry) for entry in trajectory.steps if not _is_placeholder(entry))
    for each in trajectory.subagent_trajectories or ():
        yield from _events(each)


def _is_placeholder(entry: AtifStep) -> bool:
    return entry.extra == {OWN_KEY: None}


def _event(entry: AtifStep) -> dict[str, Any]:
    fields = {"text": text_of(entry.message), **_own(entry.extra)}
    if entry.source != "agent":
        return {**fields, "type": "message", "role": entry.source}
    results = {result.source_call_id: text_of(result.content) for result in entry.results}
    calls = [
        {
            **_own(call.extra),
            "tool": call.function_name,
            "arguments": call.arguments,
            "result": results.get(call.tool_call_id),
        }
        for call in entry.tool_calls or ()
    ]
    return {"reasoning": entry.reasoning_content, **fields, "type": "step", "calls": calls}


def _own(extra: Any) -> dict[str, Any]:
    return shaped(at(extra, OWN_KEY) or {}, dict[str, Any])


def recognises(document: Any) -> bool:
    """Whether the document is an ATIF trajectory."""
    if str(at(document, "schema_version")).startswith("ATIF-"):
        return True
    return at(document, "agent", "name") is not None and at(document, "steps", 0, "step_id") is not None


def read(document: Any, source: Source) -> Imported:
    """Read one trajectory as one attempt."""
    trajectory = _trajectory_of(document)
    if at(trajectory.extra, OWN_KEY) is not None:
        return _read_own_export(trajectory)
    trace, notes = _trace_of(trajectory, source)
    notes = [f"{source.name}: {note}" for note in notes]
    return Imported("ATIF", "atif", _agent_of(trajectory), [trace], {}, 1, notes=notes)


def read_referenced(source: Source, relative: str, *, has_cost: bool) -> tuple[Trace, list[str]]:
    """Read a trajectory that another file refers to, and may state the cost of. Returns the trace, and notes."""
    document, found = source.sibling(relative)
    with within(relative):
        return _trace_of(_trajectory_of(document), found, has_cost=has_cost)


def _agent_of(trajectory: Trajectory) -> str | None:
    """The trajectory's model, or else its agent's name."""
    models = (trajectory.agent.model_name, *(entry.model_name for entry in trajectory.steps))
    return next(filter(None, models), trajectory.agent.name)


def _trace_of(trajectory: Trajectory, source: Source, *, has_cost: bool = False) -> tuple[Trace, list[str]]:
    """The trajectory as a trace, and notes for the user."""
    reader = _TrajectoryReader(source)
    reader.add(trajectory, source)
    stated = reader.stated or FinalMetrics()
    summed = total_usage(reader.usages) if reader.usages else Usage()
    of_these_steps = stated.total_steps in (None, reader.entries[-1], sum(reader.entries))
    if reader.without_usage and of_these_steps:
        summed = _without_shortfalls(summed, stated)
    usage, notes = reconcile(summed, stated, "final_metrics")
    if usage.cost is None and not has_cost and reader.usages:  # a recorded total comes before any list price
        for step, at_list_price in reader.priced_steps:
            step.usage = at_list_price
        if (total := total_usage(reader.at_list_price)).tokens == usage.tokens:
            usage = replace(usage, cost=total.cost)
    if reader.usages and reader.without_usage and usage.prompt_tokens != stated.total_prompt_tokens:
        notes.append(
            f"{reader.without_usage} of the agent's steps record no usage of their own, and add nothing to the totals."
        )
    if not of_these_steps:
        notes.append(f"final_metrics states {stated.total_steps:,} ATIF steps, but there are {sum(reader.entries):,}.")
    trace = Trace(trajectory.session_id or trajectory.trajectory_id or "", 0, reader.events, usage=usage)
    trace.recorded = Recorded(schemas=merged_schemas(reader.definitions) if reader.all_tools_defined else [])
    if reader.times:
        trace.started_at, trace.seconds = min(reader.times), max(reader.times) - min(reader.times) or None
    return trace, list(dict.fromkeys(reader.notes + notes))


def _without_shortfalls(partial: Usage, stated: FinalMetrics) -> Usage:
    """Discard a sum over only some of the steps, where the file states a larger total."""
    totals = _totals(stated)
    if (totals.tokens or 0) > (partial.tokens or 0) and partial.tokens is not None:
        return Usage()
    return replace(partial, cost=None) if (totals.cost or 0) > (partial.cost or 0) else partial


def _totals(stated: FinalMetrics) -> Usage:
    return usage_of(
        stated.total_prompt_tokens,
        stated.total_completion_tokens,
        stated.total_cached_tokens,
        stated.total_cost_usd,
        None,
    )


def reconcile(summed: Usage, stated: FinalMetrics, place: str) -> tuple[Usage, list[str]]:
    """Use the steps' sums, and the file's totals only where those are unknown. Notes any disagreement."""
    totals = _totals(stated)
    figures = (
        ("prompt tokens", totals.prompt_tokens, summed.prompt_tokens),
        ("completion tokens", totals.completion_tokens, summed.completion_tokens),
        ("dollars", totals.cost, summed.cost),
    )
    differing = [
        f"{theirs:,.12g} {unit} against {ours:,.12g}"
        for unit, theirs, ours in figures
        if theirs is not None and ours is not None and not math.isclose(theirs, ours, abs_tol=1e-4)
    ]
    notes = [f"{place} disagrees with the steps, whose sums are used: {'; '.join(differing)}."] if differing else []
    tokens = totals if summed.tokens is None and totals.tokens is not None else summed
    return replace(tokens, cost=totals.cost if summed.cost is None else summed.cost), notes


FORMAT = Format("ATIF (an object with agent and steps)", recognises, read, per_line=True)
