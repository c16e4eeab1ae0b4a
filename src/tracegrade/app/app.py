"""`App`: an existing app, as the environment of a suite and as its agent."""

import contextlib
import dataclasses
import datetime
import os
import re
import shlex
import shutil
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .._util.secrets import REDACTED, is_secret_name, remember_settings
from .._util.values import join_pointer, scalars, split_pointer
from ..agents.sources import sources_of_command, sources_of_file
from ..environments.base import BaseEnvironment, Session
from ..environments.sql.environment import SQLEnvironment
from ..environments.sql.postgres import PostgresEnvironment
from ..environments.sql.sqlite import SQLiteEnvironment
from ..environments.state import State
from ..environments.tools import Tool
from ..errors import InputError
from ..grading.tool_schemas import ToolSchemas
from ..suite.calls import ReferenceCall
from ..suite.suite import Suite, suggestion
from ..suite.task import listed, texts
from ..trace import Call, ToolInfo
from .folder import FILES, FolderReader
from .instance import DATABASE_NAME, MODEL, PLACEHOLDER, TMP, Instances, Launch
from .logs import Logs
from .protocols import ModelRequest
from .running import ModelHandler, RunningApp
from .scripted import AppSession, Routes
from .services import Service
from .survey import Survey, adopt_set_up
from .tracker import is_output_tool

StrPath = str | os.PathLike[str]

_HAS_CLOCK = re.compile(r"python[\d.]*|uv|poetry|node(js)?|npm|npx|pnpm|yarn|tsx|ts-node|.*\.(py|[cm]?[jt]s)")


class App(BaseEnvironment):
    """An existing app, run unchanged in a process of its own. Paths are relative to the file that names them.

    Args:
        entry: "file.py:function" or "package.module:function". The function, sync or async, takes a conversation with
            `messages`, `context` and `memory`, and returns the reply to the user.
        command: in place of `entry`, a program in any language that reads the same as JSON and prints its reply.
        python: the interpreter that has the app's packages; by default this one. It needs no tracegrade.
        database: a SQLite file or .sql script, or a PostgreSQL URL. It is never written: the app gets a copy.
        tables: the tables that make the state; by default, all.
        files: a folder that the app reads and writes. It too is copied, and lies at /files in the state.
        services: stand-ins for the outside APIs that the app calls.
        env: the app's environment variables; it inherits no credentials or URLs. In a value, `{database}` is the path
            or URL of its copy (`{database_name}` is its name alone), `{files}` the path of the folder's, `{NAME}` the
            URL of a service, `{model_url}` that of the model proxy, without /v1, and `{tmp}` a folder that is reset
            for each attempt and is not graded.
        private: further SQLite files that a Python app opens, such as a checkpointer's. Each attempt gets its own
            copy, which is not graded.
        free_text: arguments whose wording does not matter, as "reason" for any tool or "issue_refund.reason" for one.
        reads: tools that only look something up, though their names do not say so, in an app that logs every call.
        answers: what the model replies to a classifier or guardrail when calls are run without a model, by words
            in its prompt: a reply, or a list to try in turn. One that asks for a JSON Schema needs none.
        allow: further addresses ("host" or "host:port") that the app may use, and files that it may write or,
            as with .env, read.
        now: the time that the clock of a Python or Node app shows.
        replayable: False if the app has effects beyond the database and the services.
    """

    is_app = True
    NO_MODEL = (
        "the app sent no request to the model proxy. It must take its base URL from OPENAI_BASE_URL or "
        'ANTHROPIC_BASE_URL, or from a variable of its own that App(env=...) sets to "{model_url}/v1"'
    )

    def __init__(
        self,
        entry: str | None = None,
        *,
        command: str | Sequence[StrPath] | None = None,
        python: StrPath | None = None,
        database: StrPath | None = None,
        tables: Iterable[str] | None = None,
        files: StrPath | None = None,
        services: Sequence[Service] = (),
        env: Mapping[str, Any] | None = None,
        private: Sequence[str] = (),
        free_text: Sequence[str] = (),
        reads: Sequence[str] = (),
        answers: Mapping[str, Any] | None = None,
        allow: Sequence[str] = (),
        now: datetime.datetime | None = None,
        replayable: bool = True,
    ) -> None:
        super().__init__(replayable=replayable, now=now)
        if not hasattr(os, "killpg"):
            raise InputError("an App needs process groups, which this system lacks")
        if (entry is None) == (command is None):
            raise InputError('an App takes either an entry point, as in App("entry.py:turn"), or command=')
        if command is not None and python:
            raise InputError("python= applies to an entry point, not to command=")
        if not all(isinstance(each, Mapping | None) for each in (env, answers)):
            raise InputError("env and answers must be dicts")
        folder = Path(sys._getframe(1).f_globals.get("__file__") or "").resolve()
        folder = folder.parent if folder.is_file() else Path.cwd()
        self.services: tuple[Service, ...] = listed("services", services, Service, "Service(...)")
        self.database = None if database is None else _database(os.fspath(database), tables, folder)
        self._files = None if files is None else FolderReader(folder / files)
        if self._files and not self._files.root.is_dir():
            raise InputError(f"{self._files.root}: no such folder")
        self._parts = [*(service.name for service in self.services), *[FILES] * bool(self._files)]  # beside the tables
        self.answers = {key: each if isinstance(each, list) else [each] for key, each in (answers or {}).items()}
        self.routes: dict[str, Routes] = {}  # by task
        self.agent_names: set[str] = set()  # of the agents that references have met
        self._free_text = texts("free_text", free_text)
        self.reads = texts("reads", reads)
        self._env = {name: str(value) for name, value in (env or {}).items() if value is not None}
        remember_settings(self._env)
        file = folder / os.fspath(database).removeprefix("sqlite:///") if database else None
        file = file.resolve() if file and file.suffix != ".sql" and file.is_file() else None
        self._check_placeholders(is_path_in_code=bool(entry and file and _is_in_code(file.name, folder)))
        words = None if command is None else _command(command)
        self.label = entry or shlex.join(Path(word).name for word in words or ())
        if now and words and not _HAS_CLOCK.fullmatch(Path(words[0]).name):
            raise InputError(f"now= pins the clock of Python and Node, and {words[0]} is neither")
        self._settings: dict[str, Any] = {"now": now.isoformat()} if now else {}
        self._settings |= {"reads": sorted(self.reads)} if self.reads else {}
        self._notes: dict[str, None] = {}
        self._base: State | None = None
        self._is_set_up = not (entry and self.database)
        self._surveyed: Suite | None = None
        self._logs = Logs()
        self._instances = Instances(
            launch := Launch(
                folder=folder,
                command=words,
                python=_interpreter(python, folder),
                entry={} if entry is None else _entry(entry, folder),
                allow=texts("allow", allow),
                private=texts("private", private),
                now=now.timestamp() if now else None,
                env=self._env,
                database=self.database,
                database_file=file,
                files=self._files.root if self._files else None,
                services=[service.name for service in self.services],
            )
        )
        self._launch, self.reaches_outside = launch, bool(allow)
        weakref.finalize(self, self._instances.close)

    @property
    def config(self) -> dict[str, Any]:
        env = {name: REDACTED if value in self.secrets else value for name, value in self._env.items()}
        return {"env": env, "services": {each.name: each.config for each in self.services}, **self._settings}

    @property
    def secrets(self) -> Sequence[str]:
        own = [value for name, value in self._env.items() if is_secret_name(name) and not PLACEHOLDER.search(value)]
        return [*own, *(self.database.secrets if self.database else ())]

    @property
    def notes(self) -> Sequence[str]:
        return (*self._notes, *self._logs.notes)

    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        if overrides and not self._launch.preloads.starts_differ:
            self._launch.preloads.starts_differ = True
            self.close()
        if not self._is_set_up:
            if await adopt_set_up(self, await self._start_state(None)):
                self._base = None
            self._is_set_up = True
        return await self._start_state(overrides)

    async def survey(self, suite: Suite, timeout: float | None) -> Sequence[str]:
        if self.replayable and self._surveyed is not suite:
            self._surveyed, self._logs = None, Logs()
            self._surveyed, self._logs = suite, await Survey(self, suite, timeout).run(self._free_text)
            for name in self._logs.stubs & self.tools.keys():
                info = msgspec.structs.replace(self.tools[name].info, kind="write")
                self.tools[name] = dataclasses.replace(self.tools[name], info=info)
        return sorted(map(join_pointer, self._logs.ignored))

    async def _start_state(self, overrides: Mapping[str, Any] | None) -> State:
        names = set(self._parts)
        own = {key: value for key, value in (overrides or {}).items() if _top(key) in names}
        rest = {key: value for key, value in (overrides or {}).items() if key not in own}
        if self._base and not overrides:
            return self._base
        if rest and not self.database:
            raise ValueError(f"there is no service {_top(next(iter(rest)))!r}, and the app has no database")
        tables = await self.database.start_state(rest) if self.database else State.of({})
        if clash := names & set(tables.root):
            raise InputError(
                f"{min(clash)} names both a table and a service or the folder; rename the service, or see tables="
            )
        files = self._files.read().get() if self._files else {}
        services = State.of({service.name: service.start for service in self.services} | files).overridden(own)
        state = State({name: part.node((name,)) for part in (tables, services) for name in part.root})
        self._base = self._base if overrides else state
        return state

    async def open(self, start: State) -> Session:
        return AppSession(self, start)

    def query(self, state: State, sql: str) -> tuple[list[str], list[list[Any]]]:
        """As for a SQL environment, so that `sql_check` takes an app."""
        if self.database is None:
            raise InputError("a SQL check needs an App with a database")
        tables = {name: state.node((name,)) for name in state.root if name not in self._parts}
        return self.database.query(State(tables), sql)

    def sources(self) -> Any:
        """Digests of the app's code and prompt files, so that a resumed run never mixes two versions."""
        launch = self._launch
        if (module := launch.entry.get("module", "")).endswith(".py"):
            return sources_of_file(Path(module))
        with contextlib.chdir(launch.folder):
            return sources_of_command(launch.command or [launch.python, "-m", module])

    def fault_problem(self, target: str | None) -> str | None:
        names = [service.name for service in self.services]
        if target in names:
            return None
        advice = suggestion(target or "", names) or "; this one has none"
        return f"an App runs its own tools, so a fault must name one of its services{advice}"

    def close(self) -> None:
        """End the app's idle processes now, and not at exit. The next use imports the app afresh."""
        self._instances.close()

    def running(self, start: State, answer_model: ModelHandler) -> RunningApp:
        return RunningApp(self._instances, self.services, self._logs, start, answer_model)

    def note_process(self, running: RunningApp, *, is_scripted: bool) -> None:
        assert running.instance
        process = running.instance.process
        if process.obstacle:
            self._notes[f"The app was imported again for each attempt, which is slower: {process.obstacle}."] = None
        if process.unfinished:
            note = f"Background work ({process.unfinished}) outlasted a turn by 5 seconds; its later writes are lost."
            self._notes[note] = None
        if process.code and is_scripted:  # a run's configuration is fixed before its first attempt
            self._settings["code"] = process.code

    def note_wording(self, reference: Sequence[ReferenceCall], calls: Sequence[Call]) -> None:
        """Suggest `free_text` for prose that a call stores, and that is not the reference's."""
        for call in (call for call in calls if call.changes and call.tool in self.tools):
            same_tool = [each for each in reference if each.tool == call.tool]
            written = [each.arguments for each in same_tool]
            stored = [each for each in scalars([change.after for change in call.changes or ()]) if type(each) is str]
            for name, value in call.arguments.items():
                is_prose = isinstance(value, str) and len(value.split()) > 2 and any(value in each for each in stored)
                is_other = written and all(isinstance(each.get(name), str) and each[name] != value for each in written)
                is_compared = any(each.compare is None or name in each.compare for each in same_tool)
                if is_prose and is_other and is_compared and name not in self.tools[call.tool].info.free_text:
                    advice = f'If its wording does not matter, add free_text=["{call.tool}.{name}"] to the App.'
                    self._notes[f"The {name} of {call.tool} is compared word for word. {advice}"] = None

    def learn_tools(self, request: ModelRequest) -> None:
        for name, schema in request.tools.items():
            if name not in self.tools and not is_output_tool(name):
                self.tools[name] = self._tool(name, schema)

    def learn_delegation(self, call: Call, request: ModelRequest) -> None:
        """An argument that a sub-agent gets as its whole message is free text."""
        if tool := self.tools.get(call.tool):
            passed = {name for name, value in call.arguments.items() if value == request.user_text}
            info = msgspec.structs.replace(tool.info, free_text=tuple(sorted({*tool.info.free_text, *passed})))
            self.tools[call.tool] = dataclasses.replace(tool, info=info)

    def _tool(self, name: str, schema: dict[str, Any]) -> Tool:
        parameters = {"properties": {}} | schema["function"]["parameters"]
        fields = {key: each if isinstance(each, dict) else {} for key, each in parameters["properties"].items()}
        free_text = tuple(key for key in fields if key in self._free_text or f"{name}.{key}" in self._free_text)

        def bind(arguments: dict[str, Any]) -> dict[str, Any]:
            if problem := ToolSchemas([schema]).violation(Call(name, arguments)):
                raise ValueError(problem)
            return arguments

        defaults = {key: each["default"] for key, each in fields.items() if "default" in each}
        # Results hold the app's own ids and times, and a sub-agent's words.
        info = ToolInfo(free_text=free_text, replies_vary=True)
        return Tool(name, schema["function"].get("description", ""), parameters, info, bind, _in_the_app, defaults)

    def _check_placeholders(self, *, is_path_in_code: bool) -> None:
        names = self._parts
        if len(set(names)) < len(names):
            raise InputError("two services have the same name")
        needed = [*names, *["database"] * bool(self.database)]
        used = {name for value in self._env.values() for name in PLACEHOLDER.findall(value)}
        used |= {"database"} if DATABASE_NAME in used else set()
        if unused := [name for name in needed if name not in used and not (name == "database" and is_path_in_code)]:
            typo = next(iter(used - {*needed, MODEL, TMP, DATABASE_NAME}), None)
            raise InputError(
                f"env names {{{typo}}}, which is unknown{suggestion(typo, needed)}"
                if typo
                else f"the app would not find its {unused[0]}: give the variable that it reads, as in "
                f'env={{"{unused[0].upper()}_URL": "{{{unused[0]}}}"}}'
            )
        if missing := used & {"database", FILES} - set(needed):
            raise InputError(f"env names {{{min(missing)}}}, so the App needs {min(missing)}=")


def _in_the_app() -> None:
    """Stands for the code of an app's tool, which only the app can run."""


def _is_in_code(name: str, folder: Path) -> bool:
    """Whether Python source in a folder names a file, other than in `database=`. The guard then swaps in the copy."""
    pattern = re.compile(rb"(?m)^(?!.*\bdatabase=(?<!connect\(database=)).*" + re.escape(name.encode()))
    for root, folders, files in os.walk(folder):
        folders[:] = [each for each in folders if each[0] != "." and each not in ("site-packages", "node_modules")]
        for file in (file for file in files if file.endswith(".py")):
            with contextlib.suppress(OSError):
                if pattern.search(Path(root, file).read_bytes()):
                    return True
    return False


def _top(key: Any) -> Any:
    return split_pointer(key)[0] if isinstance(key, str) and key.startswith("/") else key


def _database(given: str, tables: Iterable[str] | None, folder: Path) -> SQLEnvironment:
    scheme, is_url, rest = given.partition("://")
    if (is_url and scheme.startswith("postgres")) or "dbname=" in given:
        return PostgresEnvironment(given, tables=tables)
    if is_url and not scheme.startswith("sqlite"):
        raise InputError(f"database must be a SQLite file or a PostgreSQL URL, not a {scheme} URL")
    return SQLiteEnvironment(folder / (rest[1:] if is_url else given), tables=tables)


def _entry(entry: str, folder: Path) -> dict[str, Any]:
    module, _, function = str(entry).rpartition(":")
    if not (module and function.isidentifier()):
        raise InputError(f'an entry point is written "entry.py:turn", not {entry!r}')
    if not module.endswith(".py"):
        return {"module": module, "function": function, "path": [str(folder)]}
    if not (file := folder / module).is_file():
        raise InputError(f"{file}: no such file")
    return {"module": str(file), "function": function, "path": list(dict.fromkeys(map(str, (file.parent, folder))))}


def _command(command: str | Sequence[StrPath]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (ValueError, TypeError) as error:
        raise InputError(f"the app's command cannot be split into words: {error}") from None
    if not words:
        raise InputError("the app's command is empty")
    return words


def _interpreter(python: StrPath | None, folder: Path) -> str:
    if python is None:
        return sys.executable
    # Not resolved: a virtual environment's interpreter is a link, and is known by the link's place.
    given = folder / Path(python).expanduser()
    found = shutil.which(given / "bin" / "python" if given.is_dir() else given) or shutil.which(python)
    if found is None:
        raise InputError(f"python={os.fspath(python)!r} was not found, or is not executable")
    return str(found)
