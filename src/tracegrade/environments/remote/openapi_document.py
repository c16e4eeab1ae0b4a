"""Reading an OpenAPI document, following its references, and putting its schemas in plain JSON Schema."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from ..._util.files import read_text
from ..._util.values import brief, shorten, split_pointer
from ...errors import InputError

_ONE_SCHEMA = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_ONE_SCHEMA |= {"unevaluatedItems", "unevaluatedProperties", "contentSchema"}
_SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_DROPPED = {"nullable", "discriminator", "xml", "externalDocs", "example", "title", "$id", "$schema", "$defs"}


class UnsupportedSpec(Exception):
    """A part of the document from which no tool can be made."""


def load_document(spec: Path | Mapping[str, Any]) -> "Document":
    label = str(spec) if isinstance(spec, Path) else "the OpenAPI document"
    try:
        data = _parse(spec) if isinstance(spec, Path) else dict(spec)
        data = json.loads(json.dumps(data))  # YAML gives status codes as numbers
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{label}: cannot be read as JSON or YAML: {shorten(str(error), 300)}") from None
    if not (isinstance(data, dict) and re.match(r"3\.[012](\.|$)", str(data.get("openapi")))):
        advice = "; convert Swagger 2.0 first" if isinstance(data, dict) and "swagger" in data else ""
        raise InputError(f"{label}: not OpenAPI 3.0, 3.1 or 3.2{advice}")
    return Document(data, label)


def _parse(path: Path) -> Any:
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return json.loads(text)
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class DatesAsText(SafeConstructor):
        pass

    for tag in ("timestamp", "value"):  # the second is a lone =
        DatesAsText.add_constructor(f"tag:yaml.org,2002:{tag}", SafeConstructor.construct_yaml_str)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = DatesAsText
    try:
        return yaml.load(text)
    except YAMLError as error:
        raise ValueError(str(error)) from None


class Document:
    """A parsed OpenAPI document, whose references can be followed."""

    def __init__(self, data: dict[str, Any], label: str) -> None:
        self.data, self.label = data, label

    def target(self, reference: Any) -> Any:
        if isinstance(reference, str) and isinstance(own := self.data.get("$self"), str):
            address, fragment = urldefrag(urljoin(own, reference))
            reference = f"#{fragment}" if address == own else reference
        if not (isinstance(reference, str) and reference.startswith("#/")):
            raise UnsupportedSpec(f"the $ref {brief(reference)} leaves the document, and is never fetched")
        node: Any = self.data
        try:
            for token in split_pointer(unquote(reference[1:])):
                node = node[int(token) if isinstance(node, list) else token]
        except (LookupError, TypeError, ValueError):
            raise UnsupportedSpec(f"the $ref {brief(reference)} leads nowhere") from None
        return node

    def resolved(self, node: Any) -> dict[str, Any]:
        """The object that a node stands for. What is written beside a reference wins."""
        seen = []
        while isinstance(node, dict) and "$ref" in node:
            if (reference := node["$ref"]) in seen:
                raise UnsupportedSpec(f"the $ref {brief(reference)} leads only to itself")
            seen.append(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = {**self._as_object(self.target(reference)), **beside}
        return self._as_object(node)

    @staticmethod
    def _as_object(node: Any) -> dict[str, Any]:
        if isinstance(node, bool):  # as a schema, anything or nothing
            return {} if node else {"not": {}}
        if not isinstance(node, dict):
            raise UnsupportedSpec(f"{brief(node)} stands where an object belongs")
        return node


class Schemas:
    """Converts the schemas of one tool. What they refer to goes to `definitions` once, so cycles do no harm."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}

    def argument(self, schema: Any) -> dict[str, Any]:
        return dict(self._convert(self._document.resolved(schema)))

    def definitions(self) -> dict[str, Any]:
        done: dict[str, Any] = {}
        while waiting := [pair for pair in self._names.items() if pair[1] not in done]:
            done |= {name: self.argument({"$ref": reference}) for reference, name in waiting}
        return done

    def is_read_only(self, schema: Any) -> bool:
        return self._document.resolved(schema).get("readOnly") is True

    def _convert(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        plain = {
            key: self._keyword(key, value)
            for key, value in schema.items()
            if key not in _DROPPED and not key.startswith("x-")
        }
        if unsent := {name for name, each in schema.get("properties", {}).items() if self.is_read_only(each)}:
            plain["properties"] = {name: each for name, each in plain["properties"].items() if name not in unsent}
            plain["required"] = [name for name in plain.get("required", ()) if name not in unsent]
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(plain.get(flag), bool) and plain.pop(flag) and bound in plain:
                plain[flag] = plain.pop(bound)
        return _or_null(plain) if schema.get("nullable") is True else plain

    def _keyword(self, key: str, value: Any) -> Any:
        if key == "$ref":
            return f"#/$defs/{self._name_of(value)}"
        if key in _SCHEMA_LISTS:
            return [self._convert(each) for each in value]
        if key in _SCHEMA_MAPS:
            return {name: self._convert(each) for name, each in value.items()}
        return self._convert(value) if key in _ONE_SCHEMA else value

    def _name_of(self, reference: str) -> str:
        self._document.target(reference)
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
        return self._names[reference]


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"$ref", "enum", *_SCHEMA_LISTS}:
        return {**schema, "type": [schema["type"], "null"]}
    notes: dict[str, Any] = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}
