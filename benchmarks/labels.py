"""How often `explain` points at the message that people labelled as the critical failure.

python benchmarks/labels.py

The 19 failed tau-bench retail attempts were labelled by hand by the authors of AgentRx (Barke, Goyal, Khare, Singh,
Nath and Bansal; arXiv 2602.02475).
"""

import json
import lzma
import tempfile
from collections import Counter
from pathlib import Path

from public_data import RETAIL, TRACES, require_data

from tracegrade import explain, import_traces

FOLDER = TRACES / "labels" / "agentrx-tau-retail"
PARTIES = {"Assistant": "agent", "User": "user"}  # the labels count an open task as the user's failure
COLUMNS = ("labels", "root", "root's party", "broke_at", "first wrong write")


def critical_messages():
    transcripts = {
        str(each["task_id"]): each["traj"]
        for each in json.loads(lzma.decompress((FOLDER / "traces.json.xz").read_bytes()))
    }
    for label in json.loads((FOLDER / "labels.json").read_text()):
        task = str(label["trajectory_id"])
        critical = next(each for each in label["failures"] if each["failure_id"] == label["root_cause"]["failure_id"])
        message = transcripts[task][critical["step_number"] - 1]
        is_call = message["role"] == "tool" or message.get("tool_calls")
        kind = "on a call" if is_call else "on user text" if message["role"] == "user" else "on agent text"
        yield task, critical["step_number"], kind, PARTIES[critical["failed_agent"]], transcripts[task]


def first_wrong_write(attempt, transcript):
    """The baseline: the first call that changed the state and is graded as a fault."""
    numbers = [number for number, message in enumerate(transcript, 1) if message["role"] == "assistant"]
    for step, grade in zip(attempt.trace.steps, attempt.grade.steps, strict=True):
        if any(call.changes for call in step.calls) and grade.verdict not in ("useful", "recovered"):
            return numbers[step.index - 1]
    return None


def hits():
    table = {}
    with tempfile.TemporaryDirectory() as folder:
        run = import_traces(FOLDER / "traces.json.xz", Path(folder, "run.db"), suite="tau2-retail", data=RETAIL)
        explanations = {each["task"]: each for each in explain(run)["attempts"]}
        for task, number, kind, party, transcript in critical_messages():
            found = explanations[task]
            root = found["root"]
            row = (
                True,
                root["message"] == number,
                root["party"].replace("task", "user") == party,
                found["broke_at_message"] == number,
                first_wrong_write(next(run.attempts(task)), transcript) == number,
            )
            for name in (kind, f"blames the {party}", "all"):
                table.setdefault(name, Counter()).update(dict(zip(COLUMNS, map(int, row), strict=True)))
    return table


def main():
    require_data()
    print(f"{'The label':18}", *COLUMNS, sep="  ")
    for kind, row in sorted(hits().items(), key=lambda item: (item[0] == "all", "blames" in item[0], item[0])):
        print(f"{kind:18}", *(f"{row[column]:{len(column)}}" for column in COLUMNS), sep="  ")


if __name__ == "__main__":
    main()
