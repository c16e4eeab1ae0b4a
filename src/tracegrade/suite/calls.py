"""Calls as a suite names them: in a reference, or in a rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..errors import InputError
from .matchers import checked, spec_of


@dataclass(frozen=True, slots=True)
class ReferenceCall:
    """A call in a task's reference or in a rule. `call()` makes one."""

    tool: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    error_expected: bool = False
    compare: tuple[str, ...] | None = None  # the arguments that count; None means all
    actor: Literal["agent", "user"] = "agent"

    def expecting_error(self) -> "ReferenceCall":
        """Mark a call that is meant to meet an error, such as the look-up of a mistyped id."""
        return replace(self, error_expected=True)

    def spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"tool": self.tool, "arguments": spec_of(dict(self.arguments))}
        if self.error_expected:
            spec["error"] = True
        if self.compare is not None:
            spec["compare"] = list(self.compare)
        if self.actor != "agent":
            spec["actor"] = self.actor
        return spec


def tool_name(tool: Any) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "__name__", None)
    if not name:
        raise InputError(f"{tool!r} is not the name of a tool")
    return name


def call(tool: Any, /, **arguments: Any) -> ReferenceCall:
    """A call of a tool, by name. Arguments are values or matchers."""
    return ReferenceCall(tool_name(tool), checked(arguments))
