"""Tool schemas in the plain form that Anthropic and OpenAI insist on, and arguments translated to and from it.

Both refuse `anyOf`, `oneOf` and `allOf` at a schema's top level, and Anthropic refuses top-level property names such as
`filter[status]`. Calls are still checked against the tool's own schema.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from .._util.json_text import encode
from .._util.values import split_pointer
from ..trace import Call, Event, Step

REFUSED_SCHEMA = re.compile(r"property keys should match|(any|one|all)of\b[^.\n]{0,60}at the top[ -]level")

_LONGEST_NAME = 64
_NAME = re.compile(rf"[A-Za-z0-9_.-]{{1,{_LONGEST_NAME}}}")
_REFUSED = frozenset(["anyOf", "oneOf", "allOf", "not", "enum", "$ref"])
# Rules on several arguments at once. The model reads them in the tool's description instead.
_RULES = (
    "anyOf",
    "oneOf",
    "not",
    "enum",
    "if",
    "then",
    "else",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
)
_DEFINITIONS = ("#/$defs/", "#/definitions/")
_ORIGINAL = "original_arguments"


class PlainTools:
    """Tools in the Chat Completions shape. One whose schema is plain already stays as it is."""

    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        self.tools = list(tools)
        self._sent_names: dict[str, dict[str, str]] = {}  # by tool, then by the argument's own name
        for position, tool in enumerate(tools):
            function = tool["function"]
            schema = function.get("parameters") or {}
            if _REFUSED.isdisjoint(schema) and all(map(_NAME.fullmatch, schema.get("properties") or ())):
                continue
            plain, self._sent_names[function["name"]] = _plain_function(function)
            self.tools[position] = tool | {"function": plain}

    def as_sent(self, event: Event) -> Event:
        """The event with its arguments named as the model knows them."""
        if not (self._sent_names and isinstance(event, Step)):
            return event
        calls = [replace(call, arguments=_renamed(call.arguments, self._names(call))) for call in event.calls]
        return replace(event, calls=calls)

    def restore(self, step: Step) -> None:
        """Give the arguments in a reply their own names."""
        for call in step.calls:
            if names := self._names(call):
                call.arguments = _renamed(call.arguments, {sent: own for own, sent in names.items()})

    def _names(self, call: Call) -> dict[str, str]:
        return self._sent_names.get(call.tool, {})


class _Fields(NamedTuple):
    properties: dict[str, Any]
    required: list[str]
    rules: list[dict[str, Any]]


def _plain_function(function: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    schema = _self_contained(function["parameters"])
    fields = _fields(schema, schema, frozenset())
    names = _valid_names(fields.properties)
    for own in names:
        given = fields.properties[own] if isinstance(fields.properties[own], dict) else {}
        fields.properties[own] = given | {"description": f"`{own}`. {given.get('description', '')}".strip()}
    plain = {key: value for key, value in schema.items() if key not in (*_REFUSED, *_RULES, "required")}
    plain |= {"type": "object", "properties": _renamed(fields.properties, names)}
    if fields.required:
        plain["required"] = [names.get(name, name) for name in fields.required]
    function = function | {"parameters": plain}
    if fields.rules:
        rules = encode(fields.rules[0] if len(fields.rules) == 1 else {"allOf": fields.rules}).decode()
        function["description"] = f"{function.get('description') or ''}\n\nThe arguments must match {rules}".lstrip()
    return function, names


def _fields(schema: Any, root: dict[str, Any], followed: frozenset[str]) -> _Fields:
    """Every property that some part of the schema allows, and those that it always requires."""
    if not isinstance(schema, dict):
        return _Fields({}, [], [])
    rule = {key: schema[key] for key in _RULES if key in schema}
    parts = [_Fields(schema.get("properties") or {}, schema.get("required") or [], [rule] if rule else [])]
    if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
        parts.append(_fields(_target(root, reference), root, followed | {reference}))
    parts += [_fields(each, root, followed) for each in schema.get("allOf", ())]
    for keyword in ("anyOf", "oneOf"):
        if options := [_fields(each, root, followed) for each in schema.get(keyword, ())]:
            always = [name for name in options[0].required if all(name in each.required for each in options)]
            properties = _combined("anyOf", options)
            # An option that says nothing of a shared property leaves it as the rest of the schema has it.
            for name in properties.keys() & {name for part in parts for name in part.properties}:
                if not all(name in each.properties for each in options):
                    del properties[name]
            parts.append(_Fields(properties, always, []))
    required = dict.fromkeys(name for part in parts for name in part.required)
    return _Fields(_combined("allOf", parts), list(required), [rule for part in parts for rule in part.rules])


def _combined(keyword: str, parts: Iterable[_Fields]) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for part in parts:
        for name, schema in part.properties.items():
            if schema not in found.setdefault(name, []):
                found[name].append(schema)
    return {name: schemas[0] if len(schemas) == 1 else {keyword: schemas} for name, schemas in found.items()}


def _target(root: Any, reference: str) -> Any:
    try:
        for token in split_pointer(unquote(reference.partition("#")[2])):
            root = root[int(token) if isinstance(root, list) else token]
    except (LookupError, TypeError, ValueError):
        return None
    return root


def _self_contained(schema: dict[str, Any]) -> dict[str, Any]:
    """References to parts that are about to move, such as `#/anyOf/0`, lead to a copy among the definitions."""
    moved: dict[str, Any] = _redirected(schema)
    if moved == schema:
        return schema
    copy = {key: value for key, value in moved.items() if key not in ("$defs", "definitions", "$id", "$schema")}
    return moved | {"$defs": {**moved.get("$defs", {}), _ORIGINAL: copy}}


def _redirected(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_redirected, node))
    if not isinstance(node, dict):
        return node
    node = {key: _redirected(value) for key, value in node.items()}
    reference = node.get("$ref")
    if isinstance(reference, str) and f"{reference}/".startswith("#/") and not reference.startswith(_DEFINITIONS):
        node["$ref"] = f"#/$defs/{_ORIGINAL}{reference[1:]}"
    return node


def _valid_names(properties: Mapping[str, Any]) -> dict[str, str]:
    """A name for each property whose own is refused."""
    names, taken = {}, set(properties)
    for own in properties:
        if not _NAME.fullmatch(own):
            stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", own).strip("_") or "argument"
            name, number = stem[:_LONGEST_NAME], 1
            while name in taken:
                number += 1
                name = f"{stem[: _LONGEST_NAME - len(str(number)) - 1]}_{number}"
            taken.add(name)
            names[own] = name
    return names


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in values.items()}
