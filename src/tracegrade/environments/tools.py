"""A tool: its schema, the checking of its arguments, its context, and a digest of its code."""

import datetime
import functools
import inspect
import random
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .._util.patterns import PatternTimeout, time_limited
from .._util.threads import parse_source
from .._util.values import brief, digest, is_number
from ..errors import InfrastructureError, InputError
from ..trace import ToolInfo, ToolKind

DEFAULT_NOW = datetime.datetime(2026, 1, 1, 9, tzinfo=datetime.UTC)


@dataclass(frozen=True)
class ToolContext:
    """Given to a tool that has a parameter of this type. The agent does not see that parameter.

    Attributes:
        random: seeded by the environment's seed, the tool, and how many calls of it this attempt has had answered.
            So the first ticket gets the same id in every attempt, whatever was looked up before.
        now: the environment's time. It stands still, so that a timestamp does not depend on the route.
    """

    random: random.Random
    now: datetime.datetime


@dataclass(frozen=True)
class Tool:
    """A function that an agent can call, with its schema."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema
    info: ToolInfo
    bind: Callable[[dict[str, Any]], dict[str, Any]]  # checks arguments and converts them; raises ValueError
    function: Callable[..., Any]
    defaults: dict[str, Any] = field(default_factory=dict)
    context: str | None = None  # the parameter that receives a ToolContext

    @property
    def schema(self) -> dict[str, Any]:
        """In the shape of an entry of `tools` in Chat Completions."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    @property
    def digest(self) -> str:
        return digest([self.schema, msgspec.to_builtins(self.info), code_digest(self.function, with_values=False)])


def tool_from_function(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    kind: ToolKind | None = None,
    free_text: Iterable[str] = (),
    unordered: Iterable[str] = (),
) -> Tool:
    """The first parameter receives the state. The others, and the docstring, make the schema."""
    import docstring_parser
    import pydantic
    from pydantic.fields import FieldInfo

    name = name or function.__name__
    if kind not in (None, *typing.get_args(ToolKind)):
        raise InputError(f"tool {name}: kind must be 'read', 'write' or 'generic', not {kind!r}")
    parameters = _agent_parameters(name, function)
    context = next((each.name for each in parameters if each.annotation is ToolContext), None)
    parameters = [each for each in parameters if each.name != context]
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    described = {parameter.arg_name: parameter.description for parameter in docstring.params}
    try:
        # Fields get neutral names, since a parameter may be called `schema`, `copy` or `_id`.
        fields: dict[str, Any] = {
            f"field_{index}": _field(parameter, described.get(parameter.name))
            for index, parameter in enumerate(parameters)
        }
        config = pydantic.ConfigDict(extra="forbid", strict=True)
        model = pydantic.create_model(name, __config__=config, **fields)
        schema = _without_titles(model.model_json_schema())
    except pydantic.PydanticUserError as error:
        raise InputError(f"tool {name}: its parameters have no JSON Schema: {error.message.splitlines()[0]}") from None
    names = {key: parameter.name for key, parameter in zip(fields, parameters, strict=True)}
    info = ToolInfo(kind, _argument_names(name, free_text, schema), _argument_names(name, unordered, schema))

    # Plain values for plain parameters need no converting, and most calls are such.
    are_plain = all(
        each.annotation in (str, int, bool) and not isinstance(each.default, FieldInfo) for each in parameters
    )
    as_given = {each.name: each.annotation for each in parameters} if are_plain else {}

    validate: Callable[..., Any] = model.model_validate_json
    if "'pattern" in repr(schema):  # pydantic runs a compiled pattern with `re`, which can backtrack without end
        validate = functools.partial(time_limited, validate)

    def bind(arguments: dict[str, Any]) -> dict[str, Any]:
        if as_given and len(arguments) == len(as_given):
            for key, wanted in as_given.items():
                value: Any = arguments.get(key)
                if type(value) is not wanted or (wanted is str and not value.isascii()):
                    break
            else:
                return dict(arguments)
        if surplus := arguments.keys() - schema["properties"].keys():
            raise ValueError(f"there is no argument {', '.join(sorted(surplus))}")
        try:
            # From JSON, strict mode still takes dates, enums and nested models, but never "33" for 33.
            values = validate(encoded := msgspec.json.encode(arguments), strict=True)
        except PatternTimeout as error:
            raise InfrastructureError(f"in checking the arguments, {error}") from None
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(map(_describe_violation, error.errors()[:5]))) from None
        if b"true" in encoded or b"false" in encoded:
            _refuse_booleans_as_numbers(arguments, values.model_dump(by_alias=True, warnings=False))
        return {names[key]: value for key, value in values.__dict__.items()}

    defaults = {key: entry["default"] for key, entry in schema["properties"].items() if "default" in entry}
    return Tool(name, (docstring.description or "").strip(), schema, info, bind, function, defaults, context)


def _agent_parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or parameters[0].annotation in (str, int, float, bool, "str", "int", "float", "bool"):
        raise InputError(f"tool {name}: the first parameter must receive the state, as in def {name}(state, ...)")
    for parameter in parameters[1:]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(f"tool {name}: {parameter} cannot be described to an agent; use named parameters")
    # Only these are resolved: the state's type and the result's may be imported for type checkers alone.
    target = inspect.unwrap(getattr(function, "func", function))
    namespace = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
    try:
        return [
            each.replace(annotation=eval(each.annotation, namespace)) if isinstance(each.annotation, str) else each
            for each in parameters[1:]
        ]
    except NameError as error:
        raise InputError(f"tool {name}: an annotation cannot be resolved: {error}") from None


def _refuse_booleans_as_numbers(given: Any, taken: Any, place: tuple[str, ...] = ()) -> None:
    """Even in strict mode, pydantic takes true for the 1 of a Literal or an enum."""
    if isinstance(given, bool) and is_number(getattr(taken, "value", taken)):
        raise ValueError(f"{'.'.join(place)}: Input should be a number, got {brief(given)}")
    if isinstance(given, dict) and isinstance(taken, dict):
        for key, item in given.items():
            _refuse_booleans_as_numbers(item, taken.get(key), (*place, key))
    elif isinstance(given, list) and isinstance(taken, list | tuple):
        for index, (item, other) in enumerate(zip(given, taken, strict=False)):
            _refuse_booleans_as_numbers(item, other, (*place, str(index)))


def _field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    import pydantic

    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    extra: dict[str, Any] = {"description": description} if description else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return typing.Annotated[annotation, pydantic.Field(alias=parameter.name, **extra)], default


def _argument_names(tool: str, names: Iterable[str], schema: dict[str, Any]) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    if unknown := set(names) - schema["properties"].keys():
        raise InputError(f"tool {tool} has no argument {', '.join(sorted(unknown))}")
    return names


def _describe_violation(violation: Any) -> str:
    place = ".".join(map(str, violation["loc"]))
    if violation["type"] == "missing":
        return f"{place} is required"
    return f"{place}: {violation['msg']}, got {brief(violation['input'], 40)}"


def _without_titles(schema: dict[str, Any]) -> dict[str, Any]:
    """Titles repeat the names, and cost tokens on every request."""
    for holder in (schema, *schema.get("$defs", {}).values()):
        for entry in (holder, *holder.get("properties", {}).values()):
            entry.pop("title", None)
    return schema


def code_digest(function: Callable[..., Any], *, with_values: bool = True) -> str:
    """A digest of a function's source and of the plain values it closes over. Comments and layout do not count."""
    import ast
    import textwrap

    target = inspect.unwrap(getattr(function, "func", function))
    if not inspect.isroutine(target):
        target = type(target)
    try:
        source = textwrap.dedent(inspect.getsource(target))
    except (OSError, TypeError):
        source = getattr(target, "__qualname__", "")
    try:
        source = ast.unparse(parse_source(source))
    except SyntaxError:  # a lambda in the middle of an expression
        source = " ".join(source.split())
    bound = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    bound += getattr(target, "__defaults__", None) or ()
    # Agents and tools may close over counters and the like, which change as they run.
    for cell in (getattr(target, "__closure__", None) or ()) if with_values else ():
        try:
            bound.append(cell.cell_contents)
        except ValueError:
            continue
    return digest([source, [value for value in bound if isinstance(value, str | int | float)]])
