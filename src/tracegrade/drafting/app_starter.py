"""Writes the first evals.py and entry point for an app, from what a scan of its source found."""

import ast
import contextlib
import json
import keyword
import os
import re
import sqlite3
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from .._util.threads import parse_source
from ..errors import InputError
from .app_scan import HISTORY, TEXT, EntryPoint, Findings, Variable

_SET_FOR_THE_APP = re.compile(
    r"(OPENAI|ANTHROPIC)_(API_KEY|BASE_URL|API_BASE)|AZURE_OPENAI_(ENDPOINT|API_KEY)|PATH|HOME"
)
_SECRET = re.compile(
    r"(^|_)(API_?KEY|KEY|SECRET|TOKEN|PASS|PASSWORD|PASSWD|PWD|AUTH|CREDENTIALS?|SALT|SID|PAT)$|SECRET"
)
_MAY_BE_SECRET = re.compile(r"KEY|SECRET|TOKEN|PASS|PWD|AUTH|CRED|SALT|SIGN|PRIVATE|COOKIE")
_ADDRESS = re.compile(r"(^|_)(URL|URI|ENDPOINT|BASE|API|DSN|WEBHOOK)$")
_MODEL = re.compile(r"(^|_)(LLM|MODEL|OPENAI|ANTHROPIC|CLAUDE|LITELLM|OPENROUTER|OLLAMA|VLLM)(_|$)")
_DATABASE = re.compile(r"(^|_)(DATABASE|DB|SQLITE|POSTGRES|POSTGRESQL|PG)(_(URL|URI|DSN|PATH|FILE))?$")
_TELEMETRY = re.compile(r"SENTRY|OTEL|LANGSMITH|LANGCHAIN|LANGFUSE|LOGFIRE|DATADOG|^DD_")
_NOT_HTTP = re.compile(r"REDIS|MONGO|AMQP|RABBIT|KAFKA|SMTP|BROKER|MYSQL")
_SESSION = re.compile(r"(session|thread|conversation|chat)_?(id|key)?", re.IGNORECASE)
_OBJECTS = {
    "langgraph": (
        "",
        '    config = {{"configurable": {{"thread_id": conversation.attempt}}}}\n'
        "    messages = conversation.messages[-1:] if {name}.checkpointer else conversation.messages\n"
        '    return (await {name}.ainvoke({{"messages": messages}}, config))["messages"][-1].text\n',
    ),
    "agents": (
        "from agents import Runner\n",
        "    return str((await Runner.run({name}, conversation.messages)).final_output)\n",
    ),
    "pydantic_ai": (
        "",
        '    history = conversation.memory.get("history")\n'
        '    result = await {name}.run(conversation.messages[-1]["content"], message_history=history)\n'
        '    conversation.memory["history"] = result.all_messages()\n'
        "    return str(result.output)\n",
    ),
}


def todo(what: str) -> NoReturn:
    """Stands for a value that `init --app` could not find. Raises InputError with all that its file still lacks."""
    file = Path(sys._getframe(1).f_code.co_filename)
    left = todos_in(file.read_text(encoding="utf-8")) if file.is_file() else []
    raise InputError(f"replace each todo(...) with a value. Still missing: {'; '.join(left or [what])}")


def todos_in(source: str) -> list[str]:
    calls = [node for node in ast.walk(parse_source(source)) if isinstance(node, ast.Call) and node.args]
    own = [call for call in calls if isinstance(call.func, ast.Name) and call.func.id == "todo"]
    found = [(call.lineno, str(call.args[0].value)) for call in own if isinstance(call.args[0], ast.Constant)]
    return [f"{what} (line {line})" for line, what in sorted(found)]


@dataclass
class Starter:
    """The files to write, by name, and the guesses that went into them."""

    files: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)


def starter_for(root: Path, folder: Path, found: Findings) -> Starter:
    """For an app in `root`, to be written in `folder`. Both are absolute."""
    starter, entry = Starter(), next(iter(found.entry_points), None)
    context = _context_keys(entry) if entry else []
    if entry and entry.kind == "javascript":
        starter.files["entry.mjs"], options = _node_entry(entry, folder), ['command=["node", "entry.mjs"],']
    else:
        starter.files["entry.py"], options = _python_entry(entry, root, folder), ['"entry.py:turn",']
        if found.python:
            options.append(f"python={_quoted(_relative(found.python, folder))},")
        else:
            options.append('# python=".venv",  # if the app\'s packages are not installed beside tracegrade')
    if entry:
        starter.guesses.append(f"Entry point: {entry.name} in {entry.file.relative_to(root)}")
    else:
        options[0] = "todo('no entry point was found: call the app in entry.py, and put \"entry.py:turn\" here'),"
    settings = _Settings(found, folder)
    if settings.database:
        options += ["# The app gets a copy of this, which is reset for each attempt.", f"database={settings.database},"]
        name = "not found" if "todo(" in settings.database else found.databases[0].relative_to(root)
        starter.guesses.append(f"Database: {name}")
    if settings.services:
        options.append(f"services=[{', '.join(settings.services)}],")
        starter.guesses.append(f"Services: {', '.join(settings.services)}")
    starter.guesses += [f"Variables: {', '.join(sorted(found.variables)) or 'none found'}", *settings.remarks]
    options += ["env={", *(f"    {line}" for line in settings.env), "},"]
    options.append('# free_text=["reason"],  # arguments whose wording does not matter')
    values = ", ".join(f"{_quoted(key)}: todo({_quoted(f'the {key} to pass to the app')})" for key in context)
    starter.files = {"evals.py": _evals(root.name, settings.services, options, values), **starter.files}
    return starter


class _Settings:
    """A line of `env` for each variable. No secret's value is copied, nor any URL."""

    def __init__(self, found: Findings, folder: Path) -> None:
        self._file = _quoted(_relative(found.databases[0], folder)) if found.databases else ""
        self._tables = _table_names(found.databases[0]) if found.databases else set()
        self.database = ""
        self.services: list[str] = []
        self.remarks: list[str] = []
        self.env: list[str] = []
        for name, variable in sorted(found.variables.items()):
            if not _SET_FOR_THE_APP.fullmatch(name):
                value = self._value(variable)
                line = f"{_quoted(name)}: {value or '...'},  # {ascii(variable.place)[1:-1]}"
                self.env.append(line if value else f"# {line}, optional")
        if self._file and not self.database:
            self.database = self._file
            self.env.append('"DATABASE_PATH": "{database}",  # the app does not read this')
            self.remarks.append(
                "No variable names the database. A Python app that opens that SQLite file gets the copy in its place; "
                "point any other at DATABASE_PATH in the entry file."
            )

    def _value(self, variable: Variable) -> str | None:
        name, sample = variable.name.upper(), variable.default or variable.example
        scheme = sample.partition("://")[0] if "://" in sample else ""
        is_address = bool(scheme or _ADDRESS.search(name))
        if _TELEMETRY.search(name) and not variable.is_required:
            return None
        if scheme.startswith(("sqlite", "postgres")) or sample.endswith((".db", ".sqlite", ".sqlite3")):
            return self._database(variable, scheme)
        if _NOT_HTTP.search(name + scheme.upper()) and is_address:
            return f"todo({_quoted(f'{name}: the URL of a test server, which App(allow=[...]) must name too')})"
        if _DATABASE.search(name):
            return self._database(variable, scheme)
        if _SECRET.search(name) and not _ADDRESS.search(name):
            return '"not-a-real-secret"'
        if is_address and _MODEL.search(name):
            return '"{model_url}"' if re.search("ANTHROPIC|CLAUDE|AZURE", name) else '"{model_url}/v1"'
        if is_address:
            service = re.sub(r"(_(api|base|url|uri|endpoint|service))+$", "", name.lower())
            taken = (*self.services, *self._tables, "app", "suite", "call", "files", "todo")
            while keyword.iskeyword(service) or service in taken:
                service += "_api"
            self.services.append(service := service if service.isidentifier() else f"api_{len(self.services)}")
            version = re.search(r"://[^/]*((/api|/v\d+)+)/?$", sample)
            return f'"{{{service}}}{version[1] if version else ""}"'
        plain = r"\d{1,5}" if _MAY_BE_SECRET.search(name) else r"[\w./-]{1,24}"
        if not variable.default and re.fullmatch(plain, variable.example):
            return _quoted(variable.example)
        return f"todo({_quoted(f'a value for {name}')})" if variable.is_required else None

    def _database(self, variable: Variable, scheme: str) -> str | None:
        if self.database:
            return f"todo({_quoted(f'{variable.name}: a second database; if it is the same one, use {{database}}')})"
        if scheme.startswith("postgres") or re.search("POSTGRES|PG", variable.name):
            self.database = "todo(\"the URL of a PostgreSQL database to copy, such as os.environ['STAGING_URL']\")"
            return '"{database}"'
        self.database = self._file or 'todo("a SQLite file or .sql script with data to test on, or a PostgreSQL URL")'
        is_url = scheme or (variable.name.endswith(("URL", "URI")) and not (variable.default or variable.example))
        driver = scheme if re.fullmatch(r"sqlite\+\w+", scheme) else "sqlite"
        return f'"{driver}:///{{database}}"' if is_url else '"{database}"'


def _table_names(database: Path) -> set[str]:
    """A service cannot have a table's name. Opened as immutable, the file gets no journal beside it."""
    with contextlib.suppress(OSError, sqlite3.Error):
        if database.suffix == ".sql":
            return set(re.findall(r"(?i)TABLE\s+(?:IF NOT EXISTS\s+)?\W?(\w+)", database.read_text(errors="replace")))
        with contextlib.closing(sqlite3.connect(f"{database.resolve().as_uri()}?immutable=1", uri=True)) as connection:
            return {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    return set()


def _evals(name: str, services: list[str], options: list[str], context: str) -> str:
    body = ""
    if services:
        body += (
            "# Stand-ins for the outside APIs. Each records the app's writes, and answers them with {}.\n"
            '# If the app needs more, add replies={"GET /v1/items/{id}": {"status": "ok"}}, or openapi="api.yaml".\n'
        )
        body += "".join(f'{service} = Service("{service}")\n' for service in services) + "\n"
    body += "app = App(\n" + "".join(f"    {line}\n" for line in options) + ")\n\n"
    body += f"context = {{{context}}}\n\n" * bool(context)
    given = " context=context," * bool(context)
    body += (
        "tasks = [\n"
        "    # A reference lists the calls that solve a task. An empty one means that nothing may change.\n"
        f'    Task("greeting", "Hello!",{given} reference=[]),\n'
        f'    # Task("an-id", "What a user asks for.",{given} reference=[call("a_tool", an_argument=1)]),\n'
        f"]\n\nsuite = Suite({_quoted(name or 'app')}, app, tasks)\n"
    )
    names = ["App", *["Service"] * bool(services), "Suite", "Task", "call", *["todo"] * ("todo(" in body)]
    return f'"""Run with: tracegrade run evals.py"""\n\nfrom tracegrade import {", ".join(names)}\n\n{body}'


def _context_keys(entry: EntryPoint) -> list[str]:
    names = dict.fromkeys([*(entry.owner[1] if entry.owner else ()), *entry.parameters])
    return [name for name in names if not any(each.fullmatch(name) for each in (HISTORY, TEXT, _SESSION))]


def _arguments(parameters: list[str], *, is_python: bool = True) -> str:
    last, earlier = ('[-1]["content"]', "[:-1]") if is_python else (".at(-1).content", ".slice(0, -1)")

    def value(name: str) -> str:
        if HISTORY.fullmatch(name):
            return "conversation.messages" + earlier * any(map(TEXT.fullmatch, parameters))
        if TEXT.fullmatch(name):
            return f"conversation.messages{last}"
        return "conversation.attempt" if _SESSION.fullmatch(name) else f'conversation.context["{name}"]'

    return ", ".join(f"{name}=" * is_python + value(name) for name in parameters)


def _python_entry(entry: EntryPoint | None, root: Path, folder: Path) -> str:
    head = '"""Passes one turn of a conversation to the app. It is imported in the app\'s own process."""\n\n'
    top, module = root, ""
    if entry:
        top = (
            root / "src"
            if entry.file.is_relative_to(root / "src") and not (root / "src/__init__.py").exists()
            else root
        )
        top = root.parent if (root / "__init__.py").exists() else top
        module = ".".join(entry.file.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
        if not all(map(str.isidentifier, module.split("."))):
            top, module = entry.file.parent, entry.file.stem
    if top != folder:
        head += "import sys\nfrom pathlib import Path\n\n"
        head += f"sys.path.insert(0, str((Path(__file__).parent / {_quoted(_relative(top, folder))}).resolve()))\n\n"
    about = "    # messages: the chat so far; context: the task's; memory: a dict that lasts for the attempt\n"
    if entry is None:
        body = '    raise NotImplementedError("call the app, and return its reply")\n'
        return f"{head}\ndef turn(conversation):\n{about}{body}"
    imports, name, is_async = "", entry.owner[0] if entry.owner else entry.name, entry.is_async
    if entry.kind in _OBJECTS:
        (imports, body), is_async = _OBJECTS[entry.kind], True
        body = body.format(name=name)
    else:
        body, target = "", "app_turn" if name == "turn" else name
        if entry.owner:
            body = '    if "app" not in conversation.memory:\n'
            body += f'        conversation.memory["app"] = {name}({_arguments(entry.owner[1])})\n'
            target = f'conversation.memory["app"].{entry.name}'
        body += f"    return {entry.result.replace('{}', f'{target}({_arguments(entry.parameters)})')}\n"
    imports += f"from {module} import {name}{' as app_turn' * (name == 'turn')}\n"
    return f"{head}{imports}\n\n{'async ' * is_async}def turn(conversation):\n{about}{body}"


def _node_entry(entry: EntryPoint, folder: Path) -> str:
    return (
        "// Reads one turn of a conversation as JSON, passes it to the app, and prints the reply.\n"
        'import { readFileSync } from "node:fs";\n'
        f"import {{ {entry.name} }} from {_quoted('./' + os.path.relpath(entry.file, folder))};\n\n"
        'const conversation = JSON.parse(readFileSync(0, "utf8"));\n'
        f"console.log(await {entry.name}({_arguments(entry.parameters, is_python=False)}));\n"
    )


def _relative(path: Path, folder: Path) -> str:
    """Absolute where the two share no folder."""
    return os.path.relpath(path, folder) if len(Path(os.path.commonpath([path, folder])).parts) > 1 else str(path)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
