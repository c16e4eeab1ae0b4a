"""What an audit reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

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


@dataclass(frozen=True)
class Finding:
    """One kind of fault in one task."""

    task: str
    kind: FindingKind
    problem: str
    advice: str
    cases: list[str]
    known: bool = False  # a published suite's fault, which its loader keeps on purpose
    details: dict[str, Any] = field(default_factory=dict)

    def document(self) -> dict[str, Any]:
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
