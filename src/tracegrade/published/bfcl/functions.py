"""BFCL's descriptions of functions, and the form in which a model's interface takes them."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from ..._util.values import digest
from ...environments.tools import Tool
from ...trace import ToolInfo, ToolKind

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "bool": "boolean"}
_JSON_TYPES |= {name: name for name in ("object", "array", "number", "integer", "boolean")}


class Parameters(Struct):
    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []


class Function(Struct):
    name: str
    description: str = ""
    parameters: Parameters = field(default_factory=Parameters)

    @property
    def wire_name(self) -> str:
        return wire_name(self.name)

    def as_tool(self, kind: ToolKind | None, run: Callable[..., Any]) -> Tool:
        """It takes any arguments: upstream checks none against the schema before a call."""
        description = f"{self.description} Its values follow Python 3.".lstrip()  # upstream names the language too
        properties = {name: _json_schema(each) for name, each in self.parameters.properties.items()}
        schema = {"type": "object", "properties": properties, "required": self.parameters.required}
        return _DescribedTool(self.wire_name, description, schema, ToolInfo(kind), dict, run)


class _DescribedTool(Tool):
    @property
    def digest(self) -> str:
        """Thousands of these share their code, which is slow to read."""
        return digest(self.schema)


def wire_name(name: str) -> str:
    """Providers allow no dot in a tool's name."""
    return name.replace(".", "_")


def _json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    declared = str(schema.get("type"))
    converted = {**schema, "type": _JSON_TYPES.get(declared, "string")}
    if declared == "float":  # the checker wants 1.0 in a list of floats, and "number" alone does not say so
        converted["format"] = "float"
        converted["description"] = f"{schema.get('description', '')} Give a float.".lstrip()
    if isinstance(schema.get("properties"), dict):
        converted["properties"] = {name: _json_schema(each) for name, each in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    return converted
