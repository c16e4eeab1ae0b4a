"""Runs in the app's own interpreter, as a script: it may import only the standard library, of Python 3.9 or later.

The app is imported once. Each attempt then runs in a fork, so nothing that it leaves in memory reaches the next one.
An app that holds threads, sockets or pipes after its import cannot be forked safely, and serves one attempt itself.
Messages in both directions are lines of JSON on one socket.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import datetime
import gc
import hashlib
import importlib
import importlib.util
import inspect
import itertools
import json
import os
import re
import signal
import socket
import stat
import sys
import sysconfig
import threading
import time
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_LIBRARY_FOLDERS = (sysconfig.get_paths()["stdlib"], "<", __file__)
_LOG_OR_CACHE = re.compile(r"(^|/)(logs?|__pycache__)/|\.log(\.[\d-]+)?$")
_FORKS_THAT_LEARN = 4  # looking at every pydantic model costs a fork more than it saves later ones
# Set-up that libraries put off until their first use, and that holds nothing of an attempt.
_LAZY_SET_UP = {"sqlalchemy.orm": "configure_mappers", "agents.tracing": "get_trace_provider"}


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self._lines = self.socket.makefile("rb")

    def send(self, **message: Any) -> None:
        # The first line break ends whatever a killed fork had half written.
        self.socket.sendall(b"\n" + json.dumps(message).encode() + b"\n")

    def receive(self, kind: str) -> Any:
        for line in self._lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # left over from a killed fork
                return json.loads(line)[kind]
        os._exit(0)


def main() -> None:
    channel = Channel(int(sys.argv.pop()))
    settings = channel.receive("settings")
    sys.path[:1] = settings["path"]
    guard_files = install_guard(channel, settings)
    restart_clock = pin_clock(settings["now"]) if settings["now"] else lambda: None
    try:
        entry = load_entry(settings["module"], settings["function"])
    except BaseException as error:
        channel.send(error=describe(error))
        return
    for module, function in _LAZY_SET_UP.items():
        with contextlib.suppress(Exception):
            getattr(sys.modules[module], function)()
    guard_files()
    obstacle = obstacle_to_forking(channel)
    channel.send(ready=True, obstacle=obstacle, code=code_digest())
    if obstacle:
        serve(channel, entry, None)
    for number in itertools.count():
        warm_up(channel.receive("fork"))
        unbuilt = unbuilt_models() if number < _FORKS_THAT_LEARN else []
        gc.freeze()  # or each fork's collector would copy every page
        if (pid := os.fork()) == 0:
            os.setpgid(0, 0)
            restart_clock()
            channel.send(pid=os.getpid())
            serve(channel, entry, unbuilt)
        status = os.waitpid(pid, 0)[1]
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        channel.send(exited=os.waitstatus_to_exitcode(status))


def load_entry(module: str, function: str) -> Callable[..., Any]:
    spec = importlib.util.spec_from_file_location(Path(module).stem, module) if module.endswith(".py") else None
    if spec and spec.loader:
        loaded = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, loaded)
        spec.loader.exec_module(loaded)
    else:
        loaded = importlib.import_module(module)
    entry: Callable[..., Any] = getattr(loaded, function)
    try:
        inspect.signature(entry).bind(None)
    except TypeError:
        raise TypeError(f"{function} must take one argument, the conversation") from None
    return entry


def serve(channel: Channel, entry: Callable[..., Any], unbuilt: list[Any] | None) -> None:
    """The turns of one attempt. It never returns: the process is killed when the attempt ends."""
    conversation, loop, cold = types.SimpleNamespace(memory={}), None, len(sys.modules)
    while True:
        vars(conversation).update(channel.receive("turn"))
        try:
            reply = entry(conversation)
            if inspect.isawaitable(reply):
                loop = loop or asyncio.new_event_loop()  # one for all turns, since clients and pools are tied to it
                asyncio.set_event_loop(loop)
                reply = loop.run_until_complete(reply)
            if not (reply is None or isinstance(reply, str)):
                raise TypeError(f"the entry point returned a {type(reply).__name__}; it must return its reply as text")
            answer: dict[str, Any] = {"reply": reply or ""}
        except BaseException as error:
            answer = {"error": describe(error), "is_outage": is_outage(error)}
        channel.send(**answer, warm=[] if unbuilt is None else lazily_loaded(cold, unbuilt))


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or "-packages" in file


def describe(error: BaseException) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    place = f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}".rstrip(": ") + place


def is_outage(error: BaseException | None) -> bool:
    """Whether a server that the app was allowed to use could not be reached."""
    for _ in range(20):
        if isinstance(error, (ConnectionError, socket.gaierror)):
            return True
        error = error and (error.__cause__ or error.__context__)
    return False


def module_files() -> dict[str, str]:
    modules = [(name, module) for name, module in sys.modules.copy().items() if type(module) is types.ModuleType]
    return {name: file for name, module in modules if isinstance(file := vars(module).get("__file__"), str)}


def code_digest() -> str:
    """Of the app's own modules as imported, which reading the entry point's source does not always lead to."""
    digest = hashlib.sha256()
    for _, file in sorted(module_files().items()):
        if file.endswith(".py") and not is_library(file):
            with contextlib.suppress(OSError):
                digest.update(Path(file).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def obstacle_to_forking(channel: Channel) -> str | None:
    if sys.platform != "linux":
        return "forking is only safe on Linux"
    if engine := getattr(sys.modules.get("sqlalchemy.engine"), "Engine", None):
        for each in gc.get_objects():
            if type(each) is engine and each.url.database not in (None, "", ":memory:"):
                with contextlib.suppress(Exception):
                    each.dispose()  # idle connections; the pool opens new ones
    if threading.active_count() > 1:
        return f"its import starts a thread ({threading.enumerate()[-1].name})"
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            mode = link.stat().st_mode
            if int(link.name) != channel.socket.fileno() and (stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)):
                return "its import opens a connection"
    return None


def unbuilt_models() -> list[Any]:
    """The pydantic models whose schemas wait for their first use, as those of the providers' clients do."""
    found = [base] if (base := getattr(sys.modules.get("pydantic.main"), "BaseModel", None)) else []
    for each in found:
        found += type.__subclasses__(each)
    return [each for each in dict.fromkeys(found[1:]) if not getattr(each, "__pydantic_complete__", True)]


def lazily_loaded(cold: int, unbuilt: list[Any]) -> list[str]:
    """The libraries' modules, and the models, that this fork had to load. Later forks find them ready."""
    new = list(sys.modules.items())[cold:] if len(sys.modules) > cold else []
    modules = [name for name, module in new if is_library(str(inspect.getattr_static(module, "__file__", "")))]
    return modules + [f"{each.__module__}:{each.__name__}" for each in unbuilt if each.__pydantic_complete__]


def warm_up(names: list[str]) -> None:
    for module, _, model in (name.partition(":") for name in names):
        with contextlib.suppress(Exception):
            if model:
                getattr(sys.modules[module], model).model_rebuild()
            else:
                importlib.import_module(module)


def install_guard(channel: Channel, settings: dict[str, Any]) -> Callable[[], None]:
    """Ends the process before it reaches an address, or opens a SQLite file, that the suite does not name.

    Call the result after the import, to do the same for writes to the app's own folder: the next attempt would see it.
    """
    allowed = {(host.lower(), port) for host, port in settings["addresses"]}
    for host, port in list(allowed):
        with contextlib.suppress(OSError):
            allowed |= {(str(found[4][0]), port) for found in socket.getaddrinfo(host, None)}
    names = {host for host, _ in allowed} | {"localhost", socket.gethostname().lower(), "0.0.0.0", "::", "::1", ""}
    paths = [Path(path).resolve() for path in settings["paths"]]

    def stop(action: str, target: str) -> None:
        channel.send(blocked=action, target=target)
        os._exit(1)

    def check_path(action: str, name: Any) -> None:
        text = os.fsdecode(name).replace("\0", "@")
        if not any(map(Path(text).resolve().is_relative_to, paths)):
            stop(action, text)

    def check_lookup(host: Any, port: Any = None, *_: Any) -> None:
        name = os.fsdecode(host or "").lower()
        if name in names:
            return
        stop("connect to", f"{name}:{port}" if isinstance(port, int) and port else name)

    def check_connection(_: Any, address: Any) -> None:
        if isinstance(address, tuple):
            host, port = os.fsdecode(address[0]).lower(), address[1]
            host = "127.0.0.1" if host in ("localhost", "::1") else host
            if not allowed & {(host, port), (host, None)}:
                stop("connect to", f"{host}:{port}")
        elif address is not None:
            check_path("connect to", address)

    def check_database(name: Any) -> None:
        path, options = os.fsdecode(name), ""
        if path.startswith("file:"):
            path, _, options = unquote(path[5:]).partition("?")
        if path not in ("", ":memory:") and not {"mode=ro", "mode=memory", "immutable=1"} & set(options.split("&")):
            check_path("open the SQLite file", path)

    def check_write(name: Any, _: Any, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR) and not isinstance(name, int):
            path = Path(os.fsdecode(name)).resolve()
            for folder in filter(path.is_relative_to, own_folders):
                if not (is_library(str(path)) or _LOG_OR_CACHE.search(path.relative_to(folder).as_posix())):
                    check_path("write the file", path)

    own_folders = [Path(path).resolve() for path in settings["path"]]
    checks: dict[str, Callable[..., None]] = {
        "socket.getaddrinfo": check_lookup,
        "socket.gethostbyname": check_lookup,
        "socket.connect": check_connection,
        "socket.sendto": check_connection,
        "socket.sendmsg": check_connection,
        "sqlite3.connect": check_database,
    }

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in checks:
            checks[event](*arguments)

    sys.addaudithook(audit)
    return lambda: checks.update(open=check_write)


def pin_clock(moment: float) -> Callable[[], None]:
    """Dates stand still, so that timestamps replay. `time.time` runs on from the moment, so that waits still end."""
    real_time, utc = time.time, datetime.timezone(datetime.timedelta(0))
    shift = [moment - real_time()]
    time.time = lambda: real_time() + shift[0]
    time.time_ns = lambda: int(time.time() * 1e9)

    def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return cls.fromtimestamp(moment, tz)

    pinned: list[tuple[type, str, Callable[..., Any]]] = [
        (datetime.datetime, "now", now),
        (datetime.datetime, "utcnow", lambda cls: cls.fromtimestamp(moment, utc).replace(tzinfo=None)),
        (datetime.date, "today", lambda cls: cls.fromtimestamp(moment)),
    ]
    # The types themselves are changed, since libraries compare them by identity and a subclass would not do.
    for kind, name, function in pinned:
        gc.get_referents(vars(kind))[0][name] = classmethod(function)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))

    def restart() -> None:
        shift[0] = moment - real_time()

    return restart


if __name__ == "__main__":
    main()
