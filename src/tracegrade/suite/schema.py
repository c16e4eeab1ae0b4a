"""The JSON Schema of a task file. It validates every file that is loaded, and is published for editors.

`python -m tracegrade.suite.schema` prints it. `errorMessage` is what to say when a value does not fit, and
`x-unknownKey` what to say of a key that is not allowed.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any, Final

from .._util.values import brief
from .located import REMARKS, LineError, LocatedDict, as_text
from .suite import suggestion

FORMAT_VERSION: Final = 1
MATCHER_KEY: Final = r"^\$[A-Za-z]"  # all are reserved, so that a misspelt matcher is never compared as data

Schema = dict[str, Any]


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _of_type(types: str | list[str], message: str, **more: Any) -> Schema:
    return {"type": types, "errorMessage": message, **more}


def _either(kind: str, then: Schema, otherwise: Schema) -> Schema:
    """Unlike `anyOf`, this reports the errors of the one branch that was meant."""
    return {"if": {"type": kind}, "then": then, "else": otherwise}


def _one_or_list(item: Schema) -> Schema:
    return _either("array", {"items": item}, item)


def _optional(value: Schema, description: str = "") -> Schema:
    return {"if": {"type": "null"}, "else": value} | ({"description": description} if description else {})


def _keys(properties: Mapping[str, Schema], unknown: str = "", **more: Any) -> Schema:
    """An object with only these keys. Remarks are allowed too, unless `unknown` words the refusal."""
    extra = {"x-unknownKey": unknown} if unknown else {}
    allowed = {**properties, **({} if unknown else dict.fromkeys(REMARKS, True))}
    return {"properties": allowed, "additionalProperties": False, **extra, **more}


def _needs(key: str, message: str) -> Schema:
    present = {"not": {"type": "null"}, "errorMessage": message}
    return {"allOf": [{"required": [key], "errorMessage": message, "properties": {key: present}}]}


def _by_key(choices: Mapping[str, Schema], unknown: str) -> Schema:
    """An object whose kind is told by which one of these keys it has."""
    schema = _keys({name: {} for name in choices}, unknown)
    for name in reversed(list(choices)):
        schema = {"if": {"required": [name]}, "then": choices[name], "else": schema}
    return schema


def _matcher(name: str, value: Schema, **options: Schema) -> tuple[str, Schema]:
    return name, _keys({name: value, **options}, f"{name} cannot have {{key!r}} beside it")


_TEXT, _TEXTS, _EXPECTED, _CALL = map(_ref, ("text", "texts", "expected", "call"))
_GATING = _of_type("boolean", "gating is true or false", description="Breaking the rule fails the attempt.")
_MATCHERS = dict(
    [
        _matcher("$any_of", _of_type("array", "$any_of takes a list", items=_EXPECTED)),
        _matcher(
            "$approx",
            _of_type("number", "$approx takes a number"),
            tolerance=_of_type("number", "tolerance is a number"),
        ),
        _matcher("$regex", _TEXT, example=_optional(_TEXT)),
        _matcher("$unordered", _of_type("array", "$unordered takes a list", items=_EXPECTED)),
        _matcher("$absent", {"const": True, "errorMessage": "$absent takes only true"}),
        _matcher("$returned", _of_type("integer", "$returned takes the number of a call"), at=_optional(_TEXT)),
        _matcher("$added", _EXPECTED, count=_of_type("integer", "count is a whole number")),
    ]
)
_RULES = {
    "never_call": _keys({"never_call": _CALL, "gating": _GATING}),
    "at_most": _keys(
        {"at_most": _CALL, "times": _of_type("integer", "times is a whole number"), "gating": _GATING},
        **_needs("times", "at_most needs times, as in {at_most: NAME, times: 1}"),
    ),
    "require_before": _keys(
        {
            "require_before": _of_type(
                "array", "require_before takes a list of two calls", minItems=2, maxItems=2, items=_CALL
            ),
            "same": _TEXTS,
            "gating": _GATING,
        }
    ),
}
_ARGUMENTS = _of_type(
    ["object", "null"],
    "the arguments of a call must map names to values",
    patternProperties={MATCHER_KEY: {"not": {}, "errorMessage": "a matcher stands for one argument's value"}},
    additionalProperties=_EXPECTED,
)
_FULL_CALL = {
    "tool": {},
    "arguments": _ARGUMENTS,
    "error": _of_type("boolean", "error is true or false", description="The call is meant to meet an error."),
    "compare": _optional(_TEXTS, "The arguments that count. By default, all."),
    "actor": {"enum": ["agent", "user"], "errorMessage": "actor is agent or user"},
}
_USER = _keys({"instructions": _optional(_TEXT), "guidelines": _optional(_TEXT)})
_IGNORE = _optional(_TEXTS, "JSON Pointers to values whose changes do not matter.")
_UNORDERED = _optional(_TEXTS, "JSON Pointers to lists whose order does not matter.")
_PATH_RULES = _optional(_one_or_list(_ref("rule")), "What the agent must or must not do on its way.")

TASK_KEYS: Final = {
    "id": _optional(_TEXT, "The task's name, unique in its suite."),
    "prompt": _optional(_TEXT, "The user's first message."),
    "replies": _optional(_TEXTS, "The user's later messages, one after each answer of the agent."),
    "user": _optional(
        _either("object", _USER | _needs("instructions", "it needs instructions"), _TEXT),
        "Instructions for a model that plays the user.",
    ),
    "context": _optional(_of_type("object", "it must be a dict"), "Data for the agent's code, not for the model."),
    "reference": _optional(_one_or_list(_CALL), "Calls that solve the task. An empty list means that none is needed."),
    "expect": _optional(
        _of_type("object", "it must map JSON Pointers to values", allOf=[_EXPECTED]),
        "JSON Pointers to the values or matchers of the final state.",
    ),
    "checks": _optional(_TEXTS, "Names of Python checks, in the environment's file."),
    "says": _optional(_EXPECTED, "Text, numbers or matchers, each of which the agent must say."),
    "never_says": _optional(_EXPECTED, "What the agent must not say."),
    "rejected": _optional(_ref("outcomes"), "Outcomes that are wrong. An attempt that ends in one of them fails."),
    "needs": _optional(_TEXT, "What the task still lacks. Until this is removed, no attempt passes."),
    "rubric": _optional(_TEXTS, "Statements for a judge."),
    "rules": _PATH_RULES,
    "state": _optional(_of_type("object", "it must be a dict"), "Changes to the start state, for this task."),
    "ignore": _IGNORE,
    "unordered": _UNORDERED,
    "faults": _optional(_TEXTS, "Calls that go wrong on purpose, as KIND[:TOOL][@NTH][*TIMES]."),
    "tags": _optional(_TEXTS, "Labels to filter and report by."),
}
# What a draft records for whoever reviews it. None of it is graded, or enters a digest.
_EVIDENCE_KEYS = {
    "reply": _optional(_TEXT, "The agent's last message when the outcome was recorded."),
    "tool_errors": _optional(_TEXTS, "The errors that tools returned when the outcome was recorded."),
    "trials": _optional(_of_type("integer", "it is a whole number"), "How many recorded attempts ended this way."),
}
_REVIEW_KEYS = {
    "resolution": _optional(_TEXT, "How the ticket was resolved."),
    "candidates": _optional(_ref("outcomes"), "Outcomes to choose the goal from. Until then, no attempt passes."),
    **_EVIDENCE_KEYS,
}
OUTCOME_KEYS: Final = {key: TASK_KEYS[key] for key in ("reference", "expect", "ignore", "says")}
SUITE_SETTINGS: Final = {
    "policy": _optional(_TEXT, "The system prompt."),
    "greeting": _optional(_TEXT, "A fixed first message from the agent."),
    "canary": _optional(_TEXT, "A unique string. An attempt in which it turns up is flagged."),
    "answer_key": _optional(_TEXTS, "Texts that the agent must never be shown."),
    "benchmark_urls": _optional(_TEXTS, "Where the suite or its answers are published."),
    "rules": _PATH_RULES,
    "ignore": _IGNORE,
    "unordered": _UNORDERED,
}
_FILE_KEYS = {
    "$schema": {"description": "Where an editor finds this schema."},
    "version": {"description": f"The format's version, {FORMAT_VERSION}."},
    "name": _optional(_TEXT, "The suite's name. By default, the file's."),
    "environment": _optional(_TEXT, "file.py, file.py:name, or the name of a suite or of a plug-in's environment."),
    "data": _optional(_TEXT, "The data of a named suite or environment, relative to this file."),
    **SUITE_SETTINGS,
    "tasks": _optional(_ref("tasks")),
}
_CALL_FORM = "a call is written {NAME: {...}} or {tool: NAME, arguments: {...}}"

SCHEMA: Final[Schema] = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "A tracegrade task file",
    **_either("array", _ref("tasks"), _keys(_FILE_KEYS, type="object")),
    "$defs": {
        "tasks": _of_type("array", "expected a list of tasks", items=_ref("task")),
        "task": _of_type(
            "object",
            "a task must have keys such as id and prompt",
            **_keys(TASK_KEYS | _REVIEW_KEYS, **_needs("id", "a task needs an id")),
        ),
        "outcomes": _one_or_list(
            _of_type("object", "an outcome has keys such as expect and says", **_keys(OUTCOME_KEYS | _EVIDENCE_KEYS))
        ),
        "text": _of_type(["string", "number"], "expected text, in quotes if need be"),
        "texts": _one_or_list(_TEXT),
        "expected": {
            "items": _EXPECTED,
            "if": {"propertyNames": {"not": {"pattern": MATCHER_KEY}}},
            "then": {"additionalProperties": _EXPECTED},
            "else": _by_key(_MATCHERS, "unknown matcher {key!r} (as a plain key, write ${key})"),
        },
        "call": {
            "if": {"type": "object", "required": ["tool"], "properties": {"tool": {"type": "string"}}},
            "then": _keys(_FULL_CALL),
            "else": _of_type(
                ["string", "object"], _CALL_FORM, minProperties=1, maxProperties=1, additionalProperties=_ARGUMENTS
            ),
        },
        "rule": _of_type(
            "object",
            "a rule is written as in {never_call: NAME}",
            minProperties=1,
            **{"if": {"type": "object"}, "then": _by_key(_RULES, "unknown rule {key!r}")},
        ),
    },
}


def check_against_schema(document: LocatedDict) -> None:
    """Raises the first error, with its line, its task and its key."""
    data = _for_validator(document)
    if not _validator().is_valid(data):
        errors = (_explained(document, error) for error in _validator().iter_errors(data))
        raise min(errors, key=lambda each: each[0])[1]


@functools.cache
def _validator() -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(SCHEMA, offline=True)


def _for_validator(value: Any) -> Any:
    """The same shape in exact JSON types. Infinite numbers and broken characters are refused later, by their line."""
    if isinstance(value, dict):
        return {_for_validator(key): _for_validator(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_validator(item) for item in value]
    if isinstance(value, str):
        text = value if value.isascii() else value.encode(errors="backslashreplace").decode()
        return f"#{text}" if text[-1:].isdigit() else text  # in an error's path, a key such as "007" would become 7
    return 0.5 if isinstance(value, float) else 0 if type(value) is int else value


def _explained(document: LocatedDict, error: Any) -> tuple[tuple[int, bool, int], LineError]:
    """With a rank: earlier tasks first, then unknown keys, which are often the cause of the other errors."""
    *parents, keyword = error.schema_path
    schema: Any = SCHEMA
    for token in parents:
        schema = schema[int(token) if isinstance(schema, list) else token]
    value: Any = document
    line, path = document.line, []
    for token in error.instance_path:
        if isinstance(value, LocatedDict):
            token = next(key for key in value if _for_validator(key) == token)
            line = value.line_of(token)
        value = value[token]
        line = value.line if isinstance(value, LocatedDict) and isinstance(token, int) else line
        path.append(token)
    if is_unknown_key := keyword == "additionalProperties":
        unknown = [key for key in value if key not in schema["properties"]]
        key = next((each for each in unknown if each.startswith("$")), unknown[0])
        line, problem = value.line_of(key), schema.get("x-unknownKey", "unknown key {key!r}").format(key=key)
        problem += suggestion(key, schema["properties"])
    else:
        problem = schema["errorMessage"] + ("" if keyword in ("required", "not") else f", not {brief(value)}")
    number, prefix = -1, ""
    if path[:1] == ["tasks"] and len(path) > 1:
        number, task, path = path[1], document["tasks"][path[1]], path[2:]
        has_id = isinstance(task, LocatedDict) and task.get("id") is not None
        prefix = f"task {as_text(task['id'])!r}: " if has_id else f"task {number + 1} of the file: "
    prefix += f"{path[0]}: " if path else ""
    return (number, not is_unknown_key, line), LineError(line, prefix + problem)


if __name__ == "__main__":
    print(json.dumps(SCHEMA, indent=1))
