"""Checks what the agent says against what it had been given, with no model."""

from collections.abc import Mapping, Sequence

from ...trace import Misstatement, ToolInfo, Trace
from ..reference_free import contradicted_by


def check_statements(
    trace: Trace, tools: Mapping[str, ToolInfo] | None = None, undone: Sequence[str] = ()
) -> list[Misstatement]:
    """What is wrong in the agent's words, in the order of its steps. A value is reported where it is first said.

    `undone` names the tools of the reference's writes that a failed attempt never made.
    """
    found = []
    for step in trace.steps:
        writes = [call for each in trace.steps[: step.index] if each.turn == step.turn for call in each.calls]
        if not step.calls and (failed := contradicted_by(step.text, writes)):
            found.append(Misstatement(step.index, "false_claim", failed.tool, "claims success"))
    return found
