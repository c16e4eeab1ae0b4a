"""Replaces the system prompt and the tools' descriptions in a request of any of the three protocols."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def with_prompt(protocol: str, body: Json, replace: Callable[[str], str]) -> Json:
    """`replace` is given the prompt as a trace shows it. Its unchanged parts stay where they are, cache marks too."""
    field = {"responses": "instructions", "messages": "system"}.get(protocol, "")
    listed = "input" if protocol == "responses" else "messages"
    items = body[listed] if isinstance(body.get(listed), list) else []
    count = next((at for at, item in enumerate(items) if not _is_system(item)), len(items))
    contents = [body.get(field), *(item.get("content") for item in items[:count])]
    parts = ["\n".join(filter(None, _blocks(content))) for content in contents]
    old = "\n\n".join(filter(None, parts))
    if (new := replace(old)) == old:
        return body
    if not old:
        return body | ({field: new} if field else {listed: [{"role": "system", "content": new}, *items[count:]]})
    own, *leading = map(_with_text, contents, _spread(parts, new, "\n\n"))
    body = {name: own if name == field else value for name, value in body.items() if name != field or own}
    kept = [item | {"content": content} for item, content in zip(items, leading, strict=False) if content]
    return body | {listed: [*kept, *items[count:]]} if count else body


def with_descriptions(holder: Json, replace: Callable[[str, str], str]) -> Json:
    """`replace` is given each tool's name and description. `holder` is a request, or a namespace of tools in one."""

    def described(tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        if "tools" in tool:
            return with_descriptions(tool, replace)
        if inner := next((kind for kind in ("function", "custom") if isinstance(tool.get(kind), dict)), None):
            return tool | {inner: described(tool[inner])}
        if "name" not in tool or tool.get("type") not in (None, "function", "custom"):
            return tool  # the provider's own, which take no description
        new = replace(str(tool["name"]), old := str(tool.get("description") or ""))
        return tool if new == old else tool | {"description": new}

    tools = holder.get("tools")
    replaced = list(map(described, tools)) if isinstance(tools, list) else tools
    return holder if replaced == tools else holder | {"tools": replaced}


def _is_system(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") in ("system", "developer")


def _blocks(content: Any) -> list[str]:
    blocks = content if isinstance(content, list) else [content]
    return [str((each.get("text") if isinstance(each, dict) else each) or "") for each in blocks]


def _with_text(content: Any, text: str) -> Any:
    if not isinstance(content, list):
        return text
    old = _blocks(content)
    return [
        block if not was else block | {"text": new} if isinstance(block, dict) else new
        for block, was, new in zip(content, old, _spread(old, text, "\n"), strict=True)
        if new or not was
    ]


def _spread(parts: list[str], text: str, separator: str) -> list[str]:
    """Split the text as the parts were split, as far as they are unchanged. The last changed part takes the rest."""
    spread, left = [""] * len(parts), [at for at, part in enumerate(parts) if part]
    while len(left) > 1 and text.startswith(start := parts[left[0]] + separator):
        spread[left[0]], text, left = parts[left[0]], text.removeprefix(start), left[1:]
    while len(left) > 1 and text.endswith(end := separator + parts[left[-1]]):
        spread[left[-1]], text, left = parts[left[-1]], text.removesuffix(end), left[:-1]
    if left:
        spread[left[-1]] = text
    return spread
