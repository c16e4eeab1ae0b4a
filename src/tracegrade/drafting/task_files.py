"""Writes drafts as a YAML task file."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from ..suite.schema import FORMAT_VERSION
from ..suite.task import UNREVIEWED
from ..trace import Call
from .drafts import Draft
from .expectations import escaped
from .redaction import NOT_LOOKED_FOR

_MOST_NAMED = 10
_HEADER = f"""\
# Drafted by `tracegrade draft`. Read each task, fix it, then remove its tag `{UNREVIEWED}`.
# E-mail addresses, phone numbers, card numbers and keys are replaced where they were recognised.
# Not looked for: {", ".join(NOT_LOOKED_FOR)}.
"""
_FOR_SKELETONS = """\
# A task cannot be scored until it has one of these:
#   reference: [{get_order: {order_id: A1}}]    the calls that solve it; [] if no tool is needed
#   expect: {/orders/A1/refunded: 25}           the state that it must leave
#   says: 30 days                               what the agent must say
"""


def task_spec(draft: Draft) -> dict[str, Any]:
    """A draft as one entry of a task file's `tasks`."""
    more = len(draft.duplicates) - _MOST_NAMED
    others = "; ".join(draft.duplicates[:_MOST_NAMED]) + f"; and {more:,} more" * (more > 0)
    notes = [f"From {draft.origin}." + f" Also stands for {others}." * bool(others), *draft.notes]
    spec: dict[str, Any] = {
        "id": draft.id,
        "tags": list(dict.fromkeys([UNREVIEWED, *draft.tags])),
        "notes": "\n".join(notes),
        "prompt": draft.turns[0],
        "replies": draft.turns[1:],
        "state": draft.state,
        "reference": [_call_spec(call) for call in draft.calls or ()],
        **{name: getattr(draft, name) for name in ("expect", "ignore", "unordered", "says", "rubric")},
    }
    spec = {key: value for key, value in spec.items() if value or (key == "reference" and draft.calls is not None)}
    return spec | dict.fromkeys(("reference", "expect", "says")) if draft.is_skeleton else spec


def _call_spec(call: Call) -> dict[str, Any]:
    marks = ({"error": True} if call.error else {}) | ({} if call.actor == "agent" else {"actor": call.actor})
    arguments = escaped(call.arguments)
    return {"tool": call.tool, "arguments": arguments, **marks} if marks else {call.tool: arguments}


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        style = None
        if not text.isprintable():
            is_prose = text.replace("\n", "").isprintable() and text == text.strip() and " \n" not in text
            style = "|" if is_prose else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.text)


def task_file(settings: Mapping[str, Any], drafts: Sequence[Draft]) -> str:
    """The text of a task file with these suite settings and tasks."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]

    def dumped(value: Any) -> str:
        text = io.StringIO()
        yaml.dump(value, text)
        return text.getvalue()

    header = _HEADER + _FOR_SKELETONS * any(draft.is_skeleton for draft in drafts)
    tasks = "\n".join(dumped([task_spec(draft)]) for draft in drafts)
    return f"{header}{dumped({'version': FORMAT_VERSION, **settings})}tasks:\n{tasks}"
