"""Runs in the app's own interpreter, as a script: it may import only the standard library, of Python 3.9 or later.

The app is imported once. Each attempt then runs in a fork, so nothing that it leaves in memory reaches the next one.
An app that holds threads, sockets or pipes after its import cannot be forked safely. It serves one attempt itself, and
the next process imports only its libraries, and leaves the app's own modules to each fork.
Messages in both directions are lines of JSON on one socket.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import gc
import hashlib
import importlib
import importlib.util
import inspect
import itertools
import json
import os
import signal
import socket
import stat
import sys
import sysconfig
import threading
import time
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = (sysconfig.get_paths()["stdlib"], "<", str(Path(__file__).parent))
_SETTLE_SECONDS = 5
_SET_CHILD_SUBREAPER = 36  # the orphans of a fork become children of this process
_FIRST_VARIABLES = dict(os.environ)
# Functions of the standard library, by module and name.
_WAITS_FOR_A_JOB = {("queue", "get"), ("queues", "get"), ("threading", "wait"), ("locks", "wait")}
_RUNS_A_JOB = {("thread", "run"), ("threads", "to_thread")}
_FORKS_THAT_LEARN = 4  # looking at every pydantic model costs a fork more than it saves later ones
_CLIENT_TYPES = [
    ("openai.types.chat", "completion_create_params", "CompletionCreateParams", "ChatCompletion"),
    ("openai.types.responses", "response_create_params", "ResponseCreateParams", "Response"),
    ("anthropic.types", "message_create_params", "MessageCreateParams", "Message"),
]
# Set-up that libraries put off until their first use, and that holds nothing of an attempt.
_LAZY_SET_UP = {"sqlalchemy.orm": "configure_mappers", "agents.tracing": "get_trace_provider"}


class Channel:
    """The socket to tracegrade, which carries one JSON message on each line."""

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
    if "tracegrade_guard" not in sys.modules:
        channel.send(error="RuntimeError: its interpreter ignores PYTHONPATH, so it cannot be guarded")
        return
    entry = None
    if libraries := settings["libraries"]:
        import_libraries(**libraries)
    else:
        entry = import_app(channel, settings)
    if obstacle := obstacle_to_forking(channel, starts_differ=settings["starts_differ"] and bool(entry)):
        entry = entry or import_app(channel, settings)
        channel.send(obstacle=obstacle, code=code_digest(), libraries=libraries_loaded(settings["module"]))
        serve(channel, entry, None)
    fill_client_caches()
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    helpers = children()
    channel.send(obstacle=None, code=entry and code_digest())
    for number in itertools.count():
        warm_up(channel.receive("fork"))
        unbuilt = unbuilt_models() if number < _FORKS_THAT_LEARN else []
        gc.freeze()  # or each fork's collector would copy every page
        if (pid := os.fork()) == 0:
            os.setpgid(0, 0)
            if clock := sys.modules.get("tracegrade_clock"):
                clock.restart()
            channel.send(pid=os.getpid())
            if entry is None:
                entry = import_app(channel, settings)
                channel.send(code=code_digest())
            serve(channel, entry, unbuilt)
        status = os.waitpid(pid, 0)[1]
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        while orphans := children() - helpers:  # what left the fork's group would go on into the next attempt
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
        channel.send(exited=os.waitstatus_to_exitcode(status))


def children() -> set[int]:
    with contextlib.suppress(OSError):
        return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
    return set()


def import_app(channel: Channel, settings: dict[str, Any]) -> Callable[..., Any]:
    try:
        entry = load_entry(settings["module"], settings["function"])
    except BaseException as error:
        channel.send(error=describe(error))
        os._exit(1)
    for module, function in _LAZY_SET_UP.items():
        with contextlib.suppress(Exception):
            getattr(sys.modules[module], function)()
    return entry


def libraries_loaded(entry_module: str) -> dict[str, Any]:
    """The arguments of `import_libraries`. An installed app lies among its libraries, and is known by its package."""
    own = entry_module.partition(".")[0]
    names = [name for name, file in module_files().items() if is_library(file) and name.partition(".")[0] != own]
    variables = {name: value for name, value in os.environ.items() if _FIRST_VARIABLES.get(name) != value}
    return {"names": [name for name in names if not name.endswith("__main__")], "variables": variables}


def import_libraries(names: list[str], variables: dict[str, str]) -> None:
    """Import them with the variables that the app sets, since libraries read some when they are imported."""
    os.environ.update(variables)
    warm_up(names)
    for name in variables:
        del os.environ[name]
    os.environ.update(_FIRST_VARIABLES)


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
    time.sleep(0.01 * (threading.active_count() > 1))  # until the import's workers wait for their first job
    endless = set(background_work(None))
    while True:
        vars(conversation).update(channel.receive("turn"))
        try:
            reply = entry(conversation)
            if inspect.isawaitable(reply):
                loop = loop or event_loop()  # one for all turns, since clients and pools are tied to it
                asyncio.set_event_loop(loop)
                reply = loop.run_until_complete(reply)
            if not (reply is None or isinstance(reply, str)):
                raise TypeError(f"the entry point returned a {type(reply).__name__}; it must return its reply as text")
            answer: dict[str, Any] = {"reply": reply or ""}
        except BaseException as error:
            answer = {"error": describe(error), "is_outage": is_outage(error)}
        unfinished = wait_for_background_work(loop, endless)
        channel.send(**answer, unfinished=unfinished, warm=[] if unbuilt is None else lazily_loaded(cold, unbuilt))


def event_loop() -> asyncio.AbstractEventLoop:
    """The event loop that the app's import has set, if any."""
    with contextlib.suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    return asyncio.new_event_loop()


def wait_for_background_work(loop: asyncio.AbstractEventLoop | None, endless: set[object]) -> list[str]:
    """Waits for the work that goes on after a reply, since it may write. Gives the names of what does not end."""
    deadline, quiet_looks = time.monotonic() + _SETTLE_SECONDS, 0
    # Work that was just handed over is not running yet, so one quiet look is not enough.
    while quiet_looks < 3 and (threading.active_count() > 1 or (loop and asyncio.all_tasks(loop))):
        loop.run_until_complete(asyncio.sleep(0.001)) if loop else time.sleep(0.001)
        busy = {work: name for work, name in background_work(loop).items() if work not in endless}
        quiet_looks = 0 if busy else quiet_looks + 1
        if busy and time.monotonic() > deadline:
            endless.update(busy)
            return list(busy.values())
    return []


def background_work(loop: asyncio.AbstractEventLoop | None) -> dict[object, str]:
    """Timers that are due soon, and the threads and tasks that are in the app's own code and not waiting for a job."""
    frames = sys._current_frames()
    found: dict[object, str] = {}
    stacks: dict[object, list[types.FrameType]] = {}
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.interval < _SETTLE_SECONDS:
            found[thread] = thread.name
        elif thread is not threading.current_thread() and thread.ident in frames:
            stacks[thread] = [frame for frame, _ in traceback.walk_stack(frames[thread.ident])][::-1]
    stacks.update({task: list(awaited_frames(task.get_coro())) for task in (asyncio.all_tasks(loop) if loop else ())})
    for work, stack in stacks.items():
        own = [at for at, frame in enumerate(stack) if not is_library(frame.f_code.co_filename)]
        if own and not any(map(is_waiting, stack[own[-1] + 1 :][:1])):
            found[work] = stack[own[0]].f_code.co_name
        elif not own and any(function_of(frame) in _RUNS_A_JOB for frame in stack):
            found[work] = stack[-1].f_code.co_name
    return found


def function_of(frame: types.FrameType) -> tuple[str, str]:
    return Path(frame.f_code.co_filename).stem, frame.f_code.co_name


def is_waiting(frame: types.FrameType) -> bool:
    if function_of(frame) == ("tasks", "sleep"):
        return bool(frame.f_locals["delay"] >= _SETTLE_SECONDS)
    return function_of(frame) in _WAITS_FOR_A_JOB


def awaited_frames(coroutine: Any) -> Iterator[types.FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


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
    """A digest of the app's own modules as imported. Reading the entry point's source does not find them all."""
    digest = hashlib.sha256()
    for _, file in sorted(module_files().items()):
        if file.endswith(".py") and not is_library(file):
            with contextlib.suppress(OSError):
                digest.update(Path(file).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def obstacle_to_forking(channel: Channel, *, starts_differ: bool) -> str | None:
    if sys.platform != "linux":
        return "forking is only safe on Linux"
    if starts_differ and sys.modules["tracegrade_guard"].SEEN:
        return "its import reads the state, which differs between tasks"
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


def fill_client_caches() -> None:
    """The providers' clients work out each type of a request or reply at its first use. This sends nothing."""
    call = {
        "id": "",
        "call_id": "",
        "name": "",
        "arguments": "",
        "input": {},
        "function": {"name": "", "arguments": ""},
    }
    kinds = ("function", "function_call", "function_call_output", "message", "text", "tool_use", "tool_result")
    parts = [{**call, "type": kind, "text": "", "content": []} for kind in kinds]
    roles = ("system", "user", "assistant", "tool")
    messages = [
        {"role": role, "content": content, "tool_calls": parts[:1]} for role in roles for content in ("", parts)
    ]
    request = {"messages": messages, "input": [*messages, *parts], "tools": parts[:1]}
    choices = [{"message": {"role": "assistant", "content": None, "tool_calls": parts[:1]}, "finish_reason": "stop"}]
    reply = {"choices": choices, "output": parts, "content": parts, "usage": {"total_tokens": 0}}
    for package, module, request_type, reply_type in _CLIENT_TYPES:
        with contextlib.suppress(Exception):
            types_of_api, transform = sys.modules[package], sys.modules[f"{package.partition('.')[0]}._utils"].transform
            transform(request, getattr(sys.modules[f"{package}.{module}"], request_type + "NonStreaming"))
            getattr(types_of_api, reply_type).construct(**reply)


def warm_up(names: list[str]) -> None:
    for module, _, model in (name.partition(":") for name in names):
        with contextlib.suppress(Exception):
            if model:
                getattr(sys.modules[module], model).model_rebuild()
            else:
                importlib.import_module(module)


if __name__ == "__main__":
    main()
