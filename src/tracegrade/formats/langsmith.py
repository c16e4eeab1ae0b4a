"""LangSmith runs: exports, trees with their children, and the posts and patches that a client sends."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from .._util.documents import shaped, within
from ..errors import InputError
from ..models.prices import tier_of
from ..trace import Usage, total_usage
from . import chat, langchain
from .base import Format, Imported, Source
from .conversation import Record, record_of, section
from .otel.attempts import import_operations
from .otel.conventions import reply_in, set_call
from .otel.messages import arguments_in, decoded, first, langchain_fields, messages_in, schemas_in
from .otel.operations import GenAIOperation, OperationKind, amount
from .otel.spans import nanoseconds
from .transcript import short_fields

_KINDS: dict[str, OperationKind] = {"llm": "model", "tool": "tool"}
_LISTS = ("runs", "post", "patch", "child_runs", "children")
_THREAD = ("thread_id", "session_id", "conversation_id")  # in the metadata; a run's own session_id is its project
_TOTALS = (("input", "prompt"), ("output", "completion"))
_UUID_LENGTH = 36


def recognises(document: Any) -> bool:
    """Whether the document holds LangSmith runs."""
    if isinstance(document, list):
        return any(map(recognises, document[:8]))
    if not isinstance(document, dict):
        return False
    is_run = "run_type" in document and ("id" in document or "run_id" in document)
    return is_run or any(recognises(document.get(key)) for key in _LISTS)


def read(document: Any, source: Source) -> Imported:
    """Read the runs as attempts: one for each thread, or for each trace that has none."""
    runs: dict[str, Record] = {}
    for number, run in enumerate(_runs(document, None), 1):
        if not run["id"]:
            raise InputError(f"run {number}: it has no id")
        _merge(runs.setdefault(run["id"], {}), run)
    operations = []
    for id, run in runs.items():
        with within(f"run {id}"):
            operations.append(_operation(run, _trace_of(run, runs)))
    threads = {each.trace: each.conversation for each in operations if each.conversation}
    attempts: dict[str, list[GenAIOperation]] = defaultdict(list)
    for operation in operations:
        attempts[threads.get(operation.trace, operation.trace)].append(operation)
    from_outputs = {name: _from_outputs(name, members, runs, source) for name, members in attempts.items()}
    parts = list(filter(None, from_outputs.values()))
    traced = [operation for name, members in attempts.items() if not from_outputs[name] for operation in members]
    if any(operation.kind in ("model", "tool") for operation in traced):
        parts.insert(0, import_operations(traced, "langsmith"))
    if not parts:
        raise InputError(
            "none of its runs is a model call or a tool call, or has messages as its outputs: "
            "export the child runs too, with their inputs and outputs"
        )
    agent = next(filter(None, (part.agent for part in parts)), None)
    traces = [trace for part in parts for trace in part.traces]
    return Imported("langsmith", "langsmith", agent, traces, notes=parts[0].notes)


def _runs(document: Any, parent: str | None) -> Iterator[Record]:
    if isinstance(document, list):
        for item in document:
            yield from _runs(item, parent)
        return
    record = shaped(document, Record)
    id = str(first(record, "id", "run_id") or "")
    if "run_type" in record or not any(key in record for key in _LISTS) or id:
        yield record | {"id": id, "parent_run_id": record.get("parent_run_id") or parent}
    for key in _LISTS:
        yield from _runs(shaped(record.get(key) or [], list[Any]), id or None)


def _merge(run: Record, update: Record) -> None:
    """A patch holds only what changed, and may come before its post. Bulk exports keep objects as JSON text."""
    for key, value in update.items():
        value = decoded(value) if key in ("inputs", "outputs", "extra") else value
        if key == "extra":
            run[key] = section(run, key) | record_of(value)
        elif value or key not in run:
            run[key] = value


def _trace_of(run: Record, runs: dict[str, Record]) -> str:
    seen = {run["id"]}
    while not (run.get("trace_id") or run.get("dotted_order")) and (parent := str(run["parent_run_id"] or "")):
        if parent not in runs or parent in seen:
            return parent
        seen.add(parent)
        run = runs[parent]
    return str(run.get("trace_id") or str(run.get("dotted_order") or "").partition(".")[0][-_UUID_LENGTH:] or run["id"])


def _operation(run: Record, trace: str) -> GenAIOperation:
    extra = section(run, "extra")
    metadata = section(extra, "metadata") or section(run, "metadata", "custom_metadata")
    operation = GenAIOperation(
        _KINDS.get(str(run.get("run_type")).lower(), "other"),
        trace,
        run["id"],
        str(run["parent_run_id"] or ""),
        nanoseconds(run.get("start_time")) or 0,
        nanoseconds(run.get("end_time")),
        ("langsmith", str(run.get("name") or "")),
        str(first(metadata, *_THREAD) or run.get("thread_id") or ""),
    )
    own = {key: value for key, value in metadata.items() if not key.lower().startswith(("ls_", "lang", "checkpoint_"))}
    operation.fields = short_fields({"metadata": own})
    if run.get("error") or run.get("status") == "error":
        operation.error = str(run.get("error") or "").partition("Traceback (most recent call last)")[0].strip()
    operation.is_paused = run.get("status") == "interrupted"
    inputs: Any = run.get("inputs")
    outputs: Any = run.get("outputs") or None
    if operation.kind == "tool":
        if list(record_of(inputs)) == ["input"] and "input" not in arguments_in(inputs["input"]):
            inputs = inputs["input"]
        reply = next(iter(outputs.values())) if list(record_of(outputs)) in (["output"], ["outputs"]) else outputs
        set_call(operation, operation.layer[1], extra.get("tool_call_id"), inputs, reply)
    elif operation.kind == "model":
        _read_model(operation, run, metadata)
    elif not operation.parent:
        operation.kind, operation.inputs = "agent", messages_in(inputs, "user")
    return operation


def _read_model(operation: GenAIOperation, run: Record, metadata: Record) -> None:
    inputs, outputs = section(run, "inputs"), section(run, "outputs")
    settings = inputs | section(section(run, "extra"), "invocation_params")
    outputs = outputs | section(outputs, "output")  # `traceable` wraps what is not a dict
    generation = outputs.get("generations")
    while isinstance(generation, list):
        generation = next(iter(generation), None)
    message = langchain_fields(section(generation, "message"))
    about = section(generation, "generation_info") | section(message, "response_metadata")
    # A prompt is the whole conversation as one text, so the root's inputs tell the user's words better.
    prompt = None if operation.parent else first(inputs, "prompts", "prompt")
    operation.inputs = messages_in(inputs, "user") or messages_in(inputs.get("input") or prompt, "user")
    reply = message or record_of(generation).get("text") or first(outputs, "choices", "output") or outputs
    operation.outputs = reply_in(outputs["choices"][:1] if reply is outputs.get("choices") else reply)
    operation.schemas = schemas_in(first(settings, "tools", "functions"))
    model = first(about, "model_name", "model") or outputs.get("model") or metadata.get("ls_model_name")
    operation.model = str(model or first(settings, "model", "model_name") or "")
    operation.tier = tier_of(about) or tier_of(outputs)
    operation.stop = str(first(about, "finish_reason", "stop_reason") or "") or None
    usage = next(filter(None, map(langchain.usage_of, (message, outputs, metadata))), None)
    operation.usage = _with_totals(usage, run)


def _with_totals(usage: Usage | None, run: Record) -> Usage:
    """The server adds a run's tokens and cost to it."""
    fields = run | section(run, "token_usage") | section(run, "costs")
    totals = {f"{ours}_tokens": fields.get(f"{its}_tokens") for ours, its in _TOTALS}
    totals |= {f"{ours}_token_details": fields.get(f"{its}_token_details") for ours, its in _TOTALS}
    usage = usage if usage and usage.tokens else langchain.usage_of({"usage_metadata": totals}) or usage or Usage()
    return replace(usage, cost=amount(fields.get("total_cost")) or usage.cost)


def _from_outputs(name: str, members: list[GenAIOperation], runs: dict[str, Record], source: Source) -> Imported | None:
    """Read an attempt that has no model runs from the messages that it returned last, if those hold every call."""
    roots = sorted((each for each in members if each.kind == "agent"), key=lambda root: root.start)
    if not roots or any(each.kind == "model" for each in members):
        return None
    outputs = section(runs[roots[-1].id], "outputs")
    if not (reader := next((each for each in (langchain.FORMAT, chat.FORMAT) if each.recognises(outputs)), None)):
        return None
    with within(f"run {roots[-1].id}"):
        imported = reader.read(outputs, source)
    (trace,) = imported.traces
    trace.task, trace.started_at = name, roots[0].start / 1e9 or None
    if trace.usage.tokens is None or len(roots) == 1:
        known = trace.usage if len(roots) == 1 else None
        trace.usage = total_usage(_with_totals(known, runs[root.id]) for root in roots)
    durations = [root.seconds for root in roots if root.seconds is not None]
    trace.seconds = sum(durations) if len(durations) == len(roots) else None
    return imported if len(trace.calls) >= sum(each.kind == "tool" for each in members) else None


FORMAT = Format("LangSmith runs", recognises, read)
