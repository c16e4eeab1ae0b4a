"""`tracegrade view`: the viewer's own queries, and saving the labels that are set in it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from .._util.json_text import encode
from .._util.secrets import scrub_json
from ..diagnosis.explain.origin import transcript
from ..diagnosis.explain.overview import LengthGroup, success_by_length, trial_divergence
from ..metrics.outcomes import outcomes_by_task
from ..metrics.tally import tally
from ..runner.labelling import LabelRequest, check_request, relabel
from ..store.run import Run, decode, read_info, read_labels, read_outlines, read_statuses, read_task, rows
from ..store.writer import RunWriter
from ..trace import Step, Tally, Trace
from .show import show

_AROUND = 60  # characters on each side of a search's match
_ESCAPES = re.compile(r'(?:\\(?:["\\/nrt]|u[0-9a-fA-F]{4}))+')


def by_length(run: Run, tallies: Iterable[Tally]) -> list[LengthGroup]:
    """The success rate by the reference's length, as in `explain`, but without loading the suite."""
    references = {task.id: task.spec.reference for task in read_outlines(run)}
    outcomes = outcomes_by_task(list(references), read_info(run).trials, tallies)
    return list(
        success_by_length({task: len(calls) for task, calls in references.items() if calls is not None}, outcomes)
    )


def attempts_by_tool(run: Run) -> dict[str, list[tuple[str, int]]]:
    """For each tool, the task and trial of every attempt that called it."""
    users = defaultdict(list)
    for (text,) in rows(run, "SELECT trace FROM traces"):
        trace = decode(run, text, Trace)
        for tool in {call.tool for call in trace.calls}:
            users[tool].append((trace.task, trace.trial))
    return dict(sorted(users.items()))


def search_traces(run: Run, word: str) -> list[tuple[str, int, str]]:
    """The task and trial of each attempt whose trace holds a word or phrase, with the text around it.

    Case does not count. The policy is left out, since every trace has it.
    """
    word, found = word.lower(), []
    plain_parts = re.findall("[a-z0-9]+", word)  # which JSON never escapes, so most traces need no decoding
    for (stored,) in rows(run, "SELECT trace FROM traces"):
        if all(map(stored.lower().__contains__, plain_parts)):
            trace = decode(run, scrub_json(stored), Trace)
            text = _readable(" ".join(_texts(trace)))
            if (at := text.lower().find(word)) >= 0:
                found.append((trace.task, trace.trial, text[max(0, at - _AROUND) : at + len(word) + _AROUND]))
    return found


def _texts(trace: Trace) -> Iterator[str]:
    for event in trace.events:
        if isinstance(event, Step):
            yield from (event.reasoning or "", event.text)
        elif event.role == "user":
            yield event.text
        for call in event.calls:
            yield from (call.tool, call.raw_arguments or encode(call.arguments).decode(), call.result or "")


def _readable(text: str) -> str:
    """On one line, and with JSON's escapes undone, since results are shown decoded."""
    return " ".join(_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text).split())


def closest_passes(run: Run, task: str) -> dict[int, int]:
    """For each failed trial of a task, the passed one that `explain` would set against it."""
    if not {"passed", "failed"} <= set(read_statuses(run, task).values()):
        return {}
    attempts = list(run.attempts(task))
    passed = [each for each in attempts if each.status == "passed"]
    divergences = (trial_divergence([each, *passed]) for each in attempts if each.status == "failed")
    return {each["failing"]["trial"]: each["passing"]["trial"] for each in divergences if each}


def show_in_context(run: Run, task: str, trial: int) -> dict[str, Any]:
    """The document of `show`, with the task's reference, rubric and starting changes, and the attempt's labels.

    Messages, steps and replies have the `number` by which explanations name them, and a step may be `reused`.
    """
    record, attempt = read_task(run, task), run.attempt(task, trial)
    reuse = tally(attempt.trace, attempt.grade).reuse
    document: dict[str, Any] = {
        **show(run, task, trial),
        "reuse": reuse and {"reused": reuse.reused, "asked": reuse.asked},
        "reference": record.spec.get("reference"),
        "rubric": _rubric(record.spec),
        "start": [msgspec.structs.asdict(change) for change in record.start],
        "labels": [
            msgspec.structs.asdict(label) | {"subject": label.target} for label in read_labels(run, (task, trial))
        ],
    }
    _annotate(document, attempt.trace)
    return document


def _annotate(document: dict[str, Any], trace: Trace) -> None:
    replies = [call for step in document["steps"] for call in step["calls"]]
    messages = iter(document["messages"])
    parts = {"policy": messages, "user": messages, "agent": iter(document["steps"]), "tool": iter(replies)}
    for each in transcript(trace):
        if each.message is not None:
            next(parts[each.source])["number"] = each.message
    reused = {call.reply for call in trace.model_calls if call.asked_at and isinstance(call.reply, int)}
    for step in document["steps"]:
        step["reused"] = step["index"] in reused


def save_label(run: Run, request: LabelRequest) -> LabelRequest:
    """Store a label as `calibrate --labels` would, and return the request that undoes it.

    The judge's calibration stays as it is until `calibrate` is run.
    """
    slot = request.task, request.trial
    with RunWriter(run.path) as writer:
        attempt, stored = run.attempt(*slot), list(read_labels(run, slot))
        check_request(request, attempt, _rubric(read_task(run, request.task).spec))
        writer.commit(relabel(writer, attempt, stored, [request]))
    was = next((label for label in stored if label.target == request.subject), None)
    return LabelRequest(*slot, request.subject, was.met if was else None, was.verdict if was else None)


def _rubric(spec: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(spec.get("checks", {}).get("rubric") or ()))
