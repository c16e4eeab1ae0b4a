"""An OpenAPI document's operations, each with one flat set of arguments, and the HTTP requests that they make."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from ...errors import InputError
from ...trace import ToolKind
from .catalog import RemoteTool, tool_names
from .environment import HEADER_VALUE
from .openapi_document import Document, Schemas, UnsupportedSpec

FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}

# A POST may be a search as well as a write, so its kind is left to be seen or declared.
_KINDS: dict[str, ToolKind | None] = {"get": "read", "head": "read", "options": "read", "query": "read"}
_KINDS |= {"post": None, "put": "write", "patch": "write", "delete": "write"}
_NOT_THE_AGENTS = {"accept", "content-type", "authorization", "host", "content-length", "transfer-encoding"}
_STYLES = {"path": ["simple"], "header": ["simple"], "query": ["form", "spaceDelimited", "pipeDelimited", "deepObject"]}
# Keywords that say something of the body as a whole, which would be lost with its fields spread out.
_OF_THE_WHOLE = {"oneOf", "anyOf", "not", "if", "patternProperties", "minProperties", "maxProperties"}
_OF_THE_WHOLE |= {"dependentRequired", "dependentSchemas"}
_MALFORMED = (AttributeError, TypeError, KeyError, RecursionError)


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


class Field(NamedTuple):
    place: str  # path, query, querystring, header, body, or field for one field of the body
    name: str
    style: str = "form"
    explode: bool = True


class Request(NamedTuple):
    method: str
    path: str  # this and the query are percent-encoded
    query: str
    headers: dict[str, str]
    body: bytes | None


class Route(NamedTuple):
    """Where each of an operation's arguments goes in a request."""

    method: str
    path: str
    fields: dict[str, Field]  # by argument
    media_type: str | None
    needs_body: bool
    answers_json: bool
    encodings: dict[str, dict[str, Field]]  # for a form that is one argument: by its place, how its fields are written

    @property
    def identity(self) -> tuple[Any, ...]:
        """Leaves out what is not used, so that stored digests stay as they are."""
        return self if self.encodings else self[:-1]

    def request(self, arguments: dict[str, Any]) -> Request:
        """Raises ValueError for values that cannot be sent."""
        given = [(self.fields[name], value) for name, value in arguments.items()]

        def at(place: str) -> list[tuple[Field, Any]]:
            return [(field, value) for field, value in given if field.place == place]

        headers = {field.name: _simple(field, value) for field, value in at("header") if value is not None}
        for name, value in headers.items():
            if not HEADER_VALUE.fullmatch(value):
                raise ValueError(f"{name} can hold only printable ASCII characters")
        body = self._body(at("body"), at("field"))
        if body is not None and self.media_type:
            headers["Content-Type"] = self.media_type
        values = {field.name: _simple(field, value) for field, value in at("path")}
        path = "/".join(_segment(template, values) for template in self.path.split("/"))
        query = [encode_query(at("query")), *(self._whole_query(*each) for each in at("querystring"))]
        return Request(self.method, path, "&".join(filter(None, query)), headers, body)

    def _whole_query(self, field: Field, value: Any) -> str:
        if value is None:
            return ""
        return self._form(field, value) if field.style == "form" else quote(_simple(field, value), safe="")

    def _form(self, whole: Field, value: Any) -> str:
        if not isinstance(value, dict):
            return encode_query([(whole, value)])
        styles = self.encodings.get(whole.place, {})
        return encode_query([(styles.get(key) or _member(whole, key, item), item) for key, item in value.items()])

    def _body(self, whole: list[tuple[Field, Any]], fields: list[tuple[Field, Any]]) -> bytes | None:
        if not (self.media_type and (whole or fields or self.needs_body)):
            return None
        if not is_json(self.media_type):
            return (self._form(*whole[0]) if whole else encode_query(fields)).encode()
        return json.dumps(whole[0][1] if whole else {field.name: value for field, value in fields}).encode()


def _segment(template: str, values: dict[str, str]) -> str:
    parts = PLACEHOLDER.split(template)  # literal text and names in turn
    segment = "".join(
        quote(values[part], safe="") if index % 2 else quote(part, safe="%:@!$&'()*+,;=")
        for index, part in enumerate(parts)
    )
    # No encoding keeps these in their segment: servers read %2E%2E as "..".
    if parts[1:] and segment in ("", ".", ".."):
        raise ValueError(f"{parts[1]} cannot be {segment!r}")
    return segment


def encode_query(given: list[tuple[Field, Any]]) -> str:
    return urlencode([pair for field, value in given for pair in _pairs(field, value)], quote_via=quote)


def _pairs(field: Field, value: Any) -> Iterator[tuple[str, str]]:
    if value is None:
        return
    if field.style == "deepObject" and isinstance(value, dict | list):
        # OpenAPI leaves arrays and nesting undefined. This is how Stripe's clients write them: items[0][price].
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pairs(Field(field.place, f"{field.name}[{key}]", field.style), item)
    elif field.style == "json" or not (field.explode and isinstance(value, dict | list)):
        yield field.name, _simple(field, value)
    elif isinstance(value, list):
        yield from ((field.name, _text(item)) for item in value)
    else:
        for key, item in value.items():
            yield from _pairs(_member(field, key, item), item)


def _member(whole: Field, key: str, value: Any) -> Field:
    return Field(whole.place, key, "json" if isinstance(value, dict) else "form")


def _encoded_field(name: str, encoding: dict[str, Any]) -> Field:
    """A form's field, as its Encoding Object describes it. A style counts for more than a content type."""
    if encoding.keys().isdisjoint(("style", "explode", "allowReserved")) and is_json(encoding.get("contentType", "")):
        return Field("field", name, "json")
    style = encoding.get("style", "form")
    return Field("field", name, style, encoding.get("explode", style == "form"))


def _simple(field: Field, value: Any) -> str:
    if field.style == "json":
        return json.dumps(value)
    if isinstance(value, dict):
        return ",".join(f"{key}{'=' if field.explode else ','}{_text(item)}" for key, item in value.items())
    return _SEPARATORS.get(field.style, ",").join(map(_text, value)) if isinstance(value, list) else _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Operation(NamedTuple):
    """An operation of the document, as a tool."""

    method: str
    path: str
    entry: dict[str, Any]
    shared_parameters: Any


def operations_in(document: Document) -> dict[str, Operation]:
    """By the name of their tool."""
    try:
        found = list(_operations(document))
    except (UnsupportedSpec, *_MALFORMED) as error:
        raise InputError(f"{document.label}: its paths cannot be read: {_describe(error)}") from None
    names = (
        str(each.entry.get("operationId") or "_".join([each.method, *re.findall(r"[A-Za-z0-9_]+", each.path)]))
        for each in found
    )
    return dict(zip(tool_names(names), found, strict=True))


def _operations(document: Document) -> Iterator[Operation]:
    for path, item in document.data.get("paths", {}).items():
        if not path.startswith("x-"):
            item = document.resolved(item)
            entries = {key: item[key] for key in item if key in _KINDS} | item.get("additionalOperations", {})
            for method, entry in entries.items():
                yield Operation(method.lower(), path, document.resolved(entry), item.get("parameters", []))


def describe_operation(
    document: Document, name: str, operation: Operation, fixed_headers: Collection[str]
) -> tuple[RemoteTool, Route]:
    where = f"{operation.method.upper()} {operation.path}"
    try:
        arguments = _Arguments(document, operation, {*_NOT_THE_AGENTS, *map(str.lower, fixed_headers)})
        route, schema = arguments.route(), arguments.schema()
    except (UnsupportedSpec, *_MALFORMED) as error:
        raise InputError(f"{document.label}: {where}: {_describe(error)}. Fix it, or exclude {name!r}") from None
    texts = dict.fromkeys(str(operation.entry.get(key) or "").strip() for key in ("summary", "description"))
    return RemoteTool(
        name, "\n\n".join(filter(None, texts)) or where, schema, _KINDS.get(operation.method), route.request
    ), route


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, UnsupportedSpec) else f"not valid OpenAPI ({type(error).__name__}: {error})"


class _Arguments:
    def __init__(self, document: Document, operation: Operation, hidden_headers: Collection[str]) -> None:
        self._document, self._operation, self._schemas = document, operation, Schemas(document)
        self._fields: dict[str, Field] = {}
        self._properties: dict[str, Any] = {}
        self._required: list[str] = []
        self._media_type: str | None = None
        self._needs_body = False
        self._encodings: dict[str, dict[str, Field]] = {}
        if not operation.path.startswith("/"):
            raise UnsupportedSpec("a path must start with /")
        declared = map(document.resolved, [*operation.shared_parameters, *operation.entry.get("parameters", [])])
        parameters = {(each["in"], each["name"]): each for each in declared}
        placeholders = PLACEHOLDER.findall(operation.path)
        for name in placeholders:
            self._add_parameter(parameters.get(("path", name), {"in": "path", "name": name}))
        for (place, name), parameter in parameters.items():
            if place == "cookie":
                if parameter.get("required") and "cookie" not in hidden_headers:
                    raise UnsupportedSpec(f"it needs the cookie {name}, which only headers= can give")
            elif place == "querystring":
                self._add_query_string(parameter)
            elif place != "path" and not (place == "header" and name.lower() in hidden_headers):
                self._add_parameter(parameter)
        if "requestBody" in operation.entry:
            self._add_body(document.resolved(operation.entry["requestBody"]))

    def route(self) -> Route:
        responses = self._operation.entry.get("responses", {})
        successes = [self._document.resolved(each) for status, each in responses.items() if status.startswith("2")]
        answers_json = bool(successes) and all(
            each.get("content") and all(map(is_json, each["content"])) for each in successes
        )
        method, path = self._operation.method.upper(), self._operation.path
        return Route(method, path, self._fields, self._media_type, self._needs_body, answers_json, self._encodings)

    def schema(self) -> dict[str, Any]:
        optional = {"required": self._required, "$defs": self._schemas.definitions()}
        schema = {"type": "object", "properties": self._properties, "additionalProperties": False}
        return schema | {key: value for key, value in optional.items() if value}

    def _add(self, field: Field, schema: Any, required: bool, description: str | None = None) -> None:
        argument = field.name
        while argument in self._fields:
            argument += f"_{field.place}"
        self._fields[argument] = field
        self._properties[argument] = self._schemas.argument(schema) | (
            {"description": description} if description else {}
        )
        self._required += [argument] * required

    def _add_parameter(self, parameter: dict[str, Any]) -> None:
        place, name = parameter["in"], parameter["name"]
        if place not in _STYLES:
            raise UnsupportedSpec(f"the parameter {name} is in {place!r}, which is no place for one")
        if (style := parameter.get("style", _STYLES[place][0])) not in _STYLES[place]:
            raise UnsupportedSpec(f"the style {style!r} of {name} is not supported")
        schema = parameter.get("schema", {"type": "string"})
        for media_type, content in parameter.get("content", {}).items():
            schema, style = self._document.resolved(content).get("schema", {}), "json" if is_json(media_type) else style
        field = Field(place, name, style, parameter.get("explode", style == "form"))
        self._add(field, schema, place == "path" or bool(parameter.get("required")), parameter.get("description"))

    def _add_query_string(self, parameter: dict[str, Any]) -> None:
        media_type, media = next(iter(parameter["content"].items()), ("", None))
        media = self._document.resolved(media)
        style = "form" if media_type.startswith(FORM) else "json" if is_json(media_type) else "simple"
        field = Field("querystring", parameter["name"], style)
        self._add_whole(field, media, bool(parameter.get("required")), parameter.get("description"))

    def _add_whole(self, field: Field, media: dict[str, Any], required: bool, description: str | None) -> None:
        self._add(field, media.get("schema", {}), required, description)
        if encoding := media.get("encoding"):
            self._encodings[field.place] = {name: _encoded_field(name, each) for name, each in encoding.items()}

    def _add_body(self, body: dict[str, Any]) -> None:
        content = body["content"]
        usable = [*filter(is_json, content), *(each for each in content if each.startswith(FORM) or each == "*/*")]
        if not usable:
            raise UnsupportedSpec(
                f"its body is {', '.join(content) or 'of no type'}, and only JSON and forms are supported"
            )
        self._media_type = "application/json" if "*" in usable[0] else usable[0]
        self._needs_body = bool(body.get("required"))
        media = self._document.resolved(content[usable[0]])
        flat = self._flattened(media.get("schema", {}))
        if not flat or not flat[0] or not flat[1] <= flat[0].keys() or flat[0].keys() & self._fields.keys():
            self._add_whole(Field("body", "body"), media, self._needs_body, body.get("description"))
            return
        properties, required = flat
        for name, entry in properties.items():
            if not self._schemas.is_read_only(entry):
                field = _encoded_field(name, media.get("encoding", {}).get(name, {}))
                self._add(field, entry, self._needs_body and name in required)

    def _flattened(self, schema: Any) -> tuple[dict[str, Any], set[str]] | None:
        """The fields of a plain object, and which of them are required."""
        schema = self._document.resolved(schema)
        is_open = schema.get("additionalProperties", False) is not False
        if is_open or schema.get("type", "object") != "object" or schema.keys() & _OF_THE_WHOLE:
            return None
        properties, required = dict(schema.get("properties", {})), set(schema.get("required", ()))
        for part in map(self._flattened, schema.get("allOf", ())):
            if part is None or part[0].keys() & properties.keys():
                return None
            properties, required = properties | part[0], required | part[1]
        return properties, required
