"""Reading a judge's reply. Only the fields of one JSON object count; no text is searched for a verdict."""

import json
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from ..._util.values import brief
from ...trace import Ruling, Subject

T = TypeVar("T")

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Unreadable(Exception):
    """The reply does not have the form that was asked for."""


class _ReplyVerdict(msgspec.Struct):
    id: int
    reason: str
    met: bool


class _Reply(msgspec.Struct):
    verdicts: list[_ReplyVerdict]


def read_object(reply: str, shape: type[T]) -> T:
    fenced = _FENCED.fullmatch(reply.strip())
    try:
        document = json.loads(fenced[1] if fenced else reply, object_pairs_hook=_without_repeats)
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise Unreadable(f"it does not fit the schema: {error}") from None
    except (ValueError, RecursionError):
        raise Unreadable("it is not one JSON object") from None


def read_rulings(reply: str, subjects: Mapping[int, Subject]) -> list[Ruling]:
    verdicts = read_object(reply, _Reply).verdicts
    ids = sorted(verdict.id for verdict in verdicts)
    if ids != sorted(subjects):
        raise Unreadable(f"it has verdicts for the ids {brief(ids)}, not one each for {brief(sorted(subjects))}")
    by_id = {verdict.id: verdict for verdict in verdicts}
    return [Ruling(subject, by_id[id].met, by_id[id].reason) for id, subject in subjects.items()]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise Unreadable("it gives a field twice")
    return fields
