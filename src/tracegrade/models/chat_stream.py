"""Putting a streamed Chat Completions reply together."""

import functools
from collections import defaultdict
from typing import Any

_GROWING = ("text", "summary")  # the parts of a reasoning detail that arrive in pieces


def assemble(events: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The reply as it would be without streaming. None if no chunk says why it ended."""
    reply: dict[str, Any] = {}
    choices: dict[int, _Choice] = defaultdict(_Choice)
    for chunk in events:
        reply |= {name: value for name, value in chunk.items() if value is not None}
        for choice in chunk.get("choices") or ():
            if choice.get("error"):
                return {"error": choice["error"]}
            choices[choice.get("index") or 0].add(choice)
    reasons = next((each.reasons for each in choices.values() if "finish_reason" in each.reasons), None)
    if reasons is None:
        return None
    return reply | {"choices": [reasons | choices[index].whole() for index in sorted(choices)]}


class _Choice:
    def __init__(self) -> None:
        self.reasons: dict[str, Any] = {}
        self._pieces: dict[str, list[Any]] = {}
        self._calls = _Calls()

    def add(self, choice: dict[str, Any]) -> None:
        for name in ("finish_reason", "native_finish_reason"):
            if choice.get(name):
                self.reasons[name] = choice[name]
        for name, piece in (choice.get("delta") or {}).items():
            if name == "tool_calls":
                self._calls.add(piece or ())
            elif name != "role":
                self._pieces.setdefault(name, []).append(piece)

    def whole(self) -> dict[str, Any]:
        message = {name: _whole(given) for name, given in self._pieces.items()}
        return {"message": message | {"tool_calls": self._calls.made}, **self.reasons}


class _Calls:
    def __init__(self) -> None:
        self.made: list[dict[str, Any]] = []
        self._latest: dict[int | None, dict[str, Any]] = {}

    def add(self, pieces: Any) -> None:
        for piece in pieces:
            given = piece.get("function") or {}
            call = self._latest.get(piece.get("index"))
            if call is None or _starts_another(call, piece.get("id"), given):
                call = self._latest[piece.get("index")] = {"function": {"name": ""}}
                self.made.append(call)
            call |= {name: value for name, value in piece.items() if name != "function" and value}
            function = call["function"]
            if given.get("name") != function["name"]:  # some servers repeat it in every chunk
                function["name"] += given.get("name") or ""
            function["arguments"] = _joined(function.get("arguments"), given.get("arguments"))


def _starts_another(call: dict[str, Any], new_id: Any, given: dict[str, Any]) -> bool:
    """Gemini sends each call whole, all under one index or none, and at times without ids."""
    if not (given.get("name") and call["function"]["name"]):
        return False
    if new_id and call.get("id") and new_id != call["id"]:
        return True
    before, now = (str(each.get("arguments") or "").strip() for each in (call["function"], given))
    return before.endswith("}") and now.startswith("{")


def _whole(pieces: list[Any]) -> Any:
    given = [piece for piece in pieces if piece is not None]
    if given and all(isinstance(piece, str) for piece in given):
        return "".join(given)  # adding them up one by one takes quadratic time
    return functools.reduce(_joined, given, None)


def _joined(before: Any, piece: Any) -> Any:
    if not before or not piece:
        return before or (before if piece is None else piece)
    if isinstance(before, str) and isinstance(piece, str):
        return before + piece
    if isinstance(before, dict) and isinstance(piece, dict):
        return before | piece
    # Mistral's content is a list of blocks while it thinks, and text afterwards.
    items = before if isinstance(before, list) else [before]
    for item in piece if isinstance(piece, list) else [piece]:
        if _continues(items[-1], item):
            grown = {name: _joined(items[-1].get(name), item[name]) for name in _GROWING if name in item}
            items[-1] |= {name: value for name, value in item.items() if value} | grown
        else:
            items.append(item)
    return items


def _continues(last: Any, item: Any) -> bool:
    """OpenRouter's `reasoning_details` must go back whole, and come as fragments that share an index."""
    if not (isinstance(last, dict) and isinstance(item, dict)) or "index" not in item or "data" in item:
        return False
    return (last.get("index"), last.get("type")) == (item["index"], item.get("type"))
