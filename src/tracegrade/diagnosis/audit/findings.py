"""What an audit reports."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

FindingKind = Literal[
    "reference_fails",
    "reference_error",
    "check_crashes",
    "idle_passes",
    "mutant_passes",
    "variant_rejected",
    "nondeterministic",
    "state_leaks",
    "answer_visible",
]


class IdleDetails(TypedDict, total=False):
    """Keys that only a finding of the kind "idle_passes" has: which idle agents pass, and what could stop them."""

    must_refuse: bool
    silent: bool
    refusing: bool
    judge_could_fail: bool


class AuditFinding(IdleDetails):
    """One kind of fault in one task. `message` joins the `problem`, the first of the `cases` and the `advice`.

    `known` marks a fault of a published suite that its loader keeps on purpose.
    """

    task: str
    kind: FindingKind
    message: str
    problem: str
    advice: str
    cases: list[str]
    known: bool


@dataclass(frozen=True)
class Finding:
    """One kind of fault in one task."""

    task: str
    kind: FindingKind
    problem: str
    advice: str
    cases: list[str]
    known: bool = False  # a published suite's fault, which its loader keeps on purpose
    details: IdleDetails = field(default_factory=IdleDetails)

    def document(self) -> AuditFinding:
        return {
            "task": self.task,
            "kind": self.kind,
            "message": f"{self.problem}: {self.cases[0].rstrip('.')}. {self.advice}",
            "problem": self.problem,
            "advice": self.advice,
            "cases": self.cases,
            "known": self.known,
            **self.details,
        }
