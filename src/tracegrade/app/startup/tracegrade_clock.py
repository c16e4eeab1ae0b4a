"""Pins the clock of a Python process of the app, and of the SQLite that it uses.

Dates stand still, so that timestamps replay. `time.time` runs on from the moment, so that waits still end.
"""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import functools
import gc
import importlib
import time
from collections.abc import Callable
from typing import Any

_UTC = datetime.timezone(datetime.timedelta(0))
_real_time = time.time
_moment = _shift = 0.0


def pin(moment: float) -> None:
    global _moment
    _moment = moment
    restart()
    _pin_time()
    _pin_dates()
    with contextlib.suppress(ImportError):
        _pin_sqlite()


def restart() -> None:
    """Each attempt starts at the same moment."""
    global _shift
    _shift = _moment - _real_time()


def _pin_time() -> None:
    def now() -> float:
        return _real_time() + _shift

    def of_seconds(real: Callable[[float], Any], seconds: float | None = None) -> Any:
        return real(now() if seconds is None else seconds)

    def of_fields(real: Callable[..., str], needed: int, *args: Any) -> str:
        return real(*args) if len(args) > needed else real(*args, time.localtime())

    # Partials, like built-ins, do not become methods when a class keeps them, as logging.Formatter does.
    vars(time).update(
        time=functools.partial(now),
        time_ns=functools.partial(lambda: int(now() * 1e9)),
        strftime=functools.partial(of_fields, time.strftime, 1),
        asctime=functools.partial(of_fields, time.asctime, 0),
        **{name: functools.partial(of_seconds, getattr(time, name)) for name in ("localtime", "gmtime", "ctime")},
    )


def _pin_dates() -> None:
    def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return cls.fromtimestamp(_moment, tz)

    def utcnow(cls: type[datetime.datetime]) -> datetime.datetime:
        return cls.fromtimestamp(_moment, _UTC).replace(tzinfo=None)

    def today(cls: type[datetime.date]) -> datetime.date:
        return cls.fromtimestamp(_moment)

    # The types themselves are changed, since libraries compare them by identity and a subclass would not do.
    pinned: list[tuple[type, Any]] = [(datetime.datetime, now), (datetime.datetime, utcnow), (datetime.date, today)]
    for kind, function in pinned:
        gc.get_referents(vars(kind))[0][function.__name__] = classmethod(function)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _pin_sqlite() -> None:
    """Each connection's date functions are replaced by ones that put the moment for 'now' and ask SQLite's own."""
    sqlite3 = importlib.import_module("sqlite3")
    real = sqlite3.connect
    moment = datetime.datetime.fromtimestamp(_moment, _UTC).replace(tzinfo=None).isoformat(" ")
    plain = real(":memory:", check_same_thread=False, cached_statements=0)

    def pinned(name: str, *args: Any) -> Any:
        values = [moment if isinstance(each, str) and each.lower() == "now" else each for each in args]
        values += [moment] * (len(values) == (name == "strftime"))
        return plain.execute(f"SELECT {name}({', '.join('?' * len(values))})", values).fetchone()[0]

    names = {name: name for name in ("date", "time", "datetime", "julianday", "strftime", "unixepoch")}
    names.update(current_timestamp="datetime", current_date="date", current_time="time")

    def connect(*args: Any, **kwargs: Any) -> Any:
        connection = real(*args, **kwargs)
        for name, function in names.items():
            connection.create_function(name, -1, functools.partial(pinned, function), deterministic=True)
        return connection

    vars(sqlite3)["connect"] = sqlite3.dbapi2.connect = functools.wraps(real)(connect)
