"""A trace format: JSON Lines, with one of the desk's jobs on each line."""

from typing import Any

from tracegrade.extend import Call, Format, Imported, Message, Recorded, Source, Step, Trace


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "desk_job" in document


def read(job: Any, source: Source) -> Imported:
    trace = Trace(job["desk_job"], 0, [Message("user", job["asked"])], recorded=Recorded(passed=job.get("ok")))
    for parcel, locker in job["stored"].items():
        trace.events.append(Step(0, 0, calls=[Call("store", {"parcel": parcel}, result=locker)]))
    trace.events.append(Step(0, 0, job["replied"]))
    return Imported("desk-log", suite="parcels", agent="the desk", traces=[trace])


DESK_LOG = Format("a desk log (lines with desk_job)", recognises, read, per_line=True)
