"""How a model's stored text is read. A result file does not say, so, as upstream, this goes by the model's name."""

import ast
import re
import warnings
from typing import Any, Literal

from ..._util.json_text import parse_json
from .python_calls import MAX_CHARACTERS

Markup = Literal["python", "fenced_python", "tags", "json", "json_or_parts", "fenced_json", "llama"]

_FAMILIES: dict[str, Markup] = {  # names as upstream's folders have them
    r"Qwen_Qwen.*-FC": "tags",
    r"Salesforce_(Llama-)?xLAM-2-.*": "json_or_parts",
    r"BitAgent_BitAgent-Bounty-.*": "json",
    r"MadeAgents_Hammer2.*": "fenced_json",
    r"meta-llama_Llama-3\.1-.*-FC": "llama",
    r"meta-llama_Llama-(3\.[23]|4)-.*-FC": "python",
    r"gemini-(?!.*-FC).*": "fenced_python",
}


def markup_of(model: str) -> Markup | None:
    """None where calls come through an interface, and text is only text."""
    usual: Markup | None = None if "FC" in model.split("-") else "python"
    return next((markup for names, markup in _FAMILIES.items() if re.fullmatch(names, model)), usual)


def without_fence(text: str) -> str:
    return text.replace("```tool_code\n", "").replace("\n```", "")


def json_calls(text: str, markup: Markup) -> list[tuple[str, dict[str, Any]]]:
    """Each call's name and arguments. There are none if one value is not a call."""
    if len(text) > MAX_CHARACTERS:
        return []
    key = "parameters" if markup == "llama" else "arguments"
    values = [each if isinstance(each, dict) else {} for each in _values(text, markup)]
    calls = [(each.get("name"), each.get(key)) for each in values]
    read = [(name, given) for name, given in calls if isinstance(name, str) and isinstance(given, dict)]
    return read if len(read) == len(calls) else []


def _values(text: str, markup: Markup) -> list[Any]:
    if markup == "tags":  # a block that is not JSON is passed over, and the others count
        blocks = (each.partition("<tool_call>\n")[2] for each in text.split("\n</tool_call>")[:-1])
        return [value for value in map(_json, blocks) if value is not None]
    if markup == "fenced_json":
        whole = _json(text.replace("```", ""))
        return whole if isinstance(whole, list) else []
    if markup == "llama":
        text = text.replace("<|python_tag|>", "")
        whole = None if ";" in text else _literal(text)
    else:
        whole = _json(text)
    if whole is None and markup != "json":
        return list(map(_json, text.split(";")))
    return list(whole) if isinstance(whole, list | tuple) else [whole]


def _json(text: str) -> Any:
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        return None


def _literal(text: str) -> Any:
    """Upstream evaluates this text as Python, so `True` is read and `true` is not."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return []
