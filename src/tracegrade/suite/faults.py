"""Faults to inject into an agent's calls."""

import re
from dataclasses import dataclass, field
from typing import Any, get_args

from ..errors import InputError
from ..trace import FaultKind

_WRITTEN = re.compile(r"(?P<kind>[\w-]+)(:(?P<tool>[^@*]+))?(@(?P<nth>\d{1,9}))?(\*(?P<times>\d{1,9}))?")


@dataclass(frozen=True)
class Fault:
    """A call that goes wrong on purpose. As text it is `KIND[:TOOL][@NTH][*TIMES]`, as in "timeout:get_order@2".

    Args:
        kind: "error", "timeout" or "rate_limit", for which the tool does not run; or "lost_reply", a write that
            succeeds while the agent is told that it failed.
        tool: count only the calls of this tool.
        nth: which call, from 1; for "lost_reply", which write. By default a seeded choice among as many as the
            task's reference makes.
        times: how many calls in a row.
    """

    kind: FaultKind
    tool: str | None = None
    nth: int | None = field(default=None, kw_only=True)
    times: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if self.kind not in get_args(FaultKind):
            raise InputError(f"a fault is one of {', '.join(get_args(FaultKind))}, not {self.kind!r}")
        if not all(isinstance(each, int) and each >= 1 for each in (1 if self.nth is None else self.nth, self.times)):
            raise InputError(f"a fault's nth and times count from 1, not {self.nth!r} and {self.times!r}")

    def __str__(self) -> str:
        parts = (self.tool and f":{self.tool}", self.nth and f"@{self.nth}", self.times > 1 and f"*{self.times}")
        return self.kind + "".join(part for part in parts if isinstance(part, str))


def as_fault(given: Any) -> Fault:
    """A `Fault`, or its text form, as a `Fault`."""
    if isinstance(given, Fault):
        return given
    found = _WRITTEN.fullmatch(given.strip()) if isinstance(given, str) else None
    if found is None:
        raise InputError(f"a fault is written KIND[:TOOL][@NTH][*TIMES], as in timeout:get_order@2, not {given!r}")
    kind: Any = found["kind"].replace("-", "_")
    return Fault(kind, found["tool"], nth=int(found["nth"]) if found["nth"] else None, times=int(found["times"] or 1))
