"""Writes drafts as a YAML task file."""

import io
import shutil
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from .._util.files import read_text
from ..errors import InputError
from ..suite.located import LineError, LocatedDict, WrittenNumber, as_text, plain
from ..suite.schema import FORMAT_VERSION, check_against_schema
from ..suite.task import UNREVIEWED
from ..suite.yaml_files import parse_yaml
from .drafts import Draft
from .free_text import uncompared_prose
from .redaction import NOT_LOOKED_FOR

_MOST_NAMED = 10
_HEADER = (
    f"# Drafted by `tracegrade draft`. Approve each task with `tracegrade review`, or remove its tag `{UNREVIEWED}`.\n"
)
_KEPT = "# It holds personal data as it was found. Only keys are replaced.\n"
_REPLACED = f"""\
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
        "context": draft.context,
        "state": draft.state,
        "resolution": draft.resolution,
        "needs": draft.needs,
        **{name: getattr(draft, name) for name in ("ignore", "unordered", "says", "rubric")},
    }
    spec = {key: value for key, value in spec.items() if value}
    outcomes = [{key: value for key, value in each.items() if value is not None} for each in draft.outcomes]
    needs = [each.pop("needs", None) for each in outcomes]
    if len(outcomes) > 1:
        return spec | {"needs": "a choice among its candidates", "candidates": outcomes}
    if any(needs) and not (draft.says or draft.rubric):
        return spec | {"needs": needs[0], "candidates": outcomes}
    for outcome in outcomes:
        spec |= outcome | {key: [*spec[key], *outcome.get(key, ())] for key in ("ignore", "says") if key in spec}
    return spec | dict.fromkeys(("reference", "expect", "says")) if draft.is_skeleton else spec


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        style = None
        if not text.isprintable():
            is_prose = text.replace("\n", "").isprintable() and text == text.strip() and " \n" not in text
            style = "|" if is_prose else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def number(self, number: WrittenNumber) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:float", number.text)


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(WrittenNumber, _Representer.number)
_Representer.add_representer(LocatedDict, SafeRepresenter.represent_dict)


def dumped(value: Any, *, flow: bool = False) -> str:
    """Plain or parsed data as YAML; with `flow`, on one line."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, flow, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(value, text)
    return text.getvalue()


def task_file(settings: Mapping[str, Any], drafts: Sequence[Draft], *, keeps_personal_data: bool) -> str:
    """The text of a task file with these suite settings and tasks."""
    header = _HEADER + (_KEPT if keeps_personal_data else _REPLACED)
    header += _FOR_SKELETONS * any(draft.is_skeleton for draft in drafts)
    tasks = "\n".join(dumped([task_spec(draft)]) for draft in drafts)
    return f"{header}{dumped({'version': FORMAT_VERSION, **settings})}tasks:\n{tasks}"


class ExistingFile:
    """A task file to add drafts to. Its own text is kept as it is."""

    def __init__(self, path: Path) -> None:
        self._path, self._text = path, read_text(path)
        try:
            document = parse_yaml(self._text)
            if not (isinstance(document, LocatedDict) and document.get("tasks")):
                raise LineError(1, "it has no `tasks`")
            check_against_schema(document)
            root = YAML(typ="safe", pure=True).compose(self._text)
            self._node = next(value for key, value in root.value if key.value == "tasks")
            if self._node.flow_style:
                raise LineError(document.line_of("tasks"), "its tasks must each start a line with `- `")
        except LineError as error:
            raise InputError(
                f"{path}:{error.line}: {error}. The file is left as it is; or choose another --out"
            ) from None
        self.names_environment = document.get("environment") is not None
        self.tasks = [
            {
                "id": as_text(task["id"]),
                "turns": [as_text(each) for key in ("prompt", "replies") for each in _listed(task.get(key))],
                **{key: plain(task.get(key)) or {} for key in ("context", "state")},
            }
            for task in document["tasks"]
        ]
        outcomes = (each for task in document["tasks"] for each in (task, *_listed(task.get("candidates"))))
        calls = (call for each in outcomes if each.get("trials") for call in _listed(each.get("reference")))
        self.free_text = {
            each
            for call in calls
            if isinstance(call, dict) and {"tool", "arguments", "compare"} <= call.keys()
            for each in uncompared_prose(call["tool"], call["arguments"] or {}, _listed(call["compare"]))
        }

    def add(self, drafts: Sequence[Draft]) -> None:
        """Put the drafts after the last task, in one step."""
        if read_text(self._path) != self._text:
            raise InputError(f"{self._path} was changed meanwhile, so nothing was added: run the command again")
        end = self._node.end_mark.index
        if end < len(self._text):
            end -= self._node.end_mark.column
        indent = " " * self._node.start_mark.column
        new = "".join(f"\n{textwrap.indent(dumped([task_spec(draft)]), indent)}" for draft in drafts)
        before = self._text[:end]
        text = before + "\n" * (not before.endswith("\n")) + new + self._text[end:]
        target = self._path.resolve()
        try:
            newline = "\r\n" if "\r\n" in target.read_bytes().decode("latin-1").replace("\0", "") else "\n"
            with tempfile.TemporaryDirectory(prefix=".tracegrade-", dir=target.parent) as folder:
                (written := Path(folder, target.name)).write_text(text.replace("\r\n", "\n"), "utf-8", newline=newline)
                shutil.copymode(target, written)
                written.replace(target)
        except OSError as error:
            raise InputError(f"{self._path} cannot be written: {error.strerror}") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
