"""A SWE-bench run's patches, as the predictions file that upstream's harness reads."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ...published.swe_bench.patches import joined
from ...store.run import Run, read_info, read_state, read_tasks
from ...trace import ERRORED_ENDINGS
from .tables import write_json_lines


def write_predictions(run: Run, path: Path, *, trial: int, as_lines: bool, left_out: Counter[str]) -> int:
    """Write one trial's patches as JSON Lines, or as the JSON document that the variant's harness reads."""
    info = read_info(run)
    if not (isinstance(trial, int) and 0 <= trial < info.trials):
        raise InputError(f"{run.path} has trials 0 to {info.trials - 1}, not {trial}")
    predictions = [
        {"instance_id": instance, "model_name_or_path": info.agent, "model_patch": patch}
        for instance, patch in _patches(run, trial, left_out)
    ]
    if info.suite == "swe-bench-pro":
        predictions = [each | {"patch": each["model_patch"], "prefix": "tracegrade"} for each in predictions]
    if as_lines:
        return write_json_lines(predictions, path)
    by_instance = {each["instance_id"]: each for each in predictions}
    path.write_text(json.dumps(by_instance if info.suite == "swe-bench-live" else predictions, indent=1) + "\n")
    return len(predictions)


def _patches(run: Run, trial: int, left_out: Counter[str]) -> Iterator[tuple[str, str]]:
    """An attempt whose tests could not be run here still has its patch, for upstream to test."""
    base = read_state(run)
    if base.get() != {"instance": None, "patch": {}}:
        raise InputError(f"{run.path} is not a run of a SWE-bench suite, so it has no patches")
    for task in read_tasks(run):
        traces = {attempt.trace.trial: attempt.trace for attempt in run.attempts(task.id)}
        trace = traces.pop(trial, None)
        left_out.update(["of another trial; choose one with --trial"] * len(traces))
        if trace is None or trace.ending in ERRORED_ENDINGS:
            left_out["not made, or cut short by an error"] += 1
        else:
            final = base.apply([*task.start, *trace.changes()]).get()
            yield final["instance"], joined(final["patch"])
