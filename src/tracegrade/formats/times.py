"""When a logged conversation took place."""

import contextlib
from typing import Any

from ..errors import InputError
from .otel.spans import nanoseconds
from .transcript import exchange_in

_KEYS = (
    *("startedat", "starttime", "timestamp", "createdat", "created", "createtime", "requesttime"),
    *("time", "ts", "datetime", "date"),
)
_YEARS_2001_TO_2286 = (1e9, 1e10)  # so that a duration under a key such as "time" is taken for no date


def time_of(record: Any) -> float | None:
    """In Unix time, from the record, its metadata, its response or its first message that has a time."""
    holders = record
    if isinstance(record, dict):
        messages = record.get("messages")
        holders = [record, record.get("metadata"), exchange_in(record)[1]]
        holders += messages if isinstance(messages, list) else []
    for holder in holders if isinstance(holders, list) else ():
        values = {_plain(key): value for key, value in holder.items()} if isinstance(holder, dict) else {}
        for value in (values[key] for key in _KEYS if type(values.get(key)) in (str, int, float)):
            with contextlib.suppress(InputError):
                seconds = (nanoseconds(value.removesuffix(" UTC") if isinstance(value, str) else value) or 0) / 1e9
                if _YEARS_2001_TO_2286[0] <= seconds < _YEARS_2001_TO_2286[1]:
                    return seconds
    return None


def _plain(key: str) -> str:
    return key.lower().replace("_", "").removeprefix("@")
