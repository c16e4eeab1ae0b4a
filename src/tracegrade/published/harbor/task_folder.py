"""Finds and reads task folders: task.toml, the instruction, the tests and the solution."""

import itertools
import math
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from ..._util.documents import shaped, within
from ..._util.files import read_text, read_toml
from ...environments.shell.disk import Unrecordable
from ...environments.shell.tree import Tree, is_link, with_entry
from ...errors import InputError
from .dockerfile import USUAL_WORKDIR, StartLayout, is_plain_base, read_dockerfile
from .files import MAX_PATH_DEPTH, leaves, names_in, read_entry, read_with_script, text_of

_MAX_BYTES = 2**20
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
_FROM_THE_HOST = re.compile(r"\$\{(?P<name>[^}:]+)(:-(?P<default>.*))?\}")

Seconds = Annotated[float, msgspec.Meta(gt=0, le=10**7)]
Network = Literal["public", "no-network", "allowlist"]

_MAX_LEVELS = 4  # of folders between --data and a task
_GUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "singularity-compose.yaml")


class _Networked(Struct):
    network_mode: Network | None = None
    allowed_hosts: list[str] = []


class AgentSettings(_Networked):
    """The `[agent]` table."""

    timeout_sec: Seconds | None = None
    user: str | int | None = None


class VerifierSettings(_Networked):
    """The `[verifier]` table."""

    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    user: str | int | None = None
    environment_mode: Literal["shared", "separate"] | None = None


class EnvironmentSettings(_Networked):
    """The `[environment]` table."""

    docker_image: Annotated[str, msgspec.Meta(pattern=r"^(\w[!-~]*)?\Z")] | None = None
    workdir: Annotated[str, msgspec.Meta(pattern=r"^/[^\x00]*\Z")] | None = None
    env: dict[str, str] = {}
    os: str = "linux"
    memory_mb: Annotated[int, msgspec.Meta(ge=16)] | None = None
    memory: str | None = None
    allow_internet: bool | None = None
    build_timeout_sec: float | None = None  # nothing is built
    cpus: float | None = None  # these three are not enforced, which the report says
    storage_mb: int | None = None
    storage: str | None = None


class SolutionSettings(Struct):
    """The `[solution]` table."""

    env: dict[str, str] = {}


class TaskSettings(Struct):
    """The keys of task.toml that are understood. Any other that has a value is reported as unsupported."""

    schema_version: str | float | None = None
    version: str | float | None = None
    source: str | None = None
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    artifacts: list[str | dict[str, Any]] = []  # the run file keeps every changed file anyway
    agent: AgentSettings = msgspec.field(default_factory=AgentSettings)
    verifier: VerifierSettings = msgspec.field(default_factory=VerifierSettings)
    environment: EnvironmentSettings = msgspec.field(default_factory=EnvironmentSettings)
    solution: SolutionSettings = msgspec.field(default_factory=SolutionSettings)

    @property
    def allows_network(self) -> bool:
        """Whether upstream would give the agent or the tests a network."""
        environment = self.environment
        usual = environment.network_mode or ("no-network" if environment.allow_internet is False else "public")
        return any((phase.network_mode or usual) != "no-network" for phase in (self.agent, self.verifier))

    @property
    def tags(self) -> list[str]:
        """The task's difficulty, category and tags."""
        listed = self.metadata.get("tags")
        given = [*map(self.metadata.get, ("difficulty", "category")), *(listed if isinstance(listed, list) else ())]
        return [tag for tag in given if isinstance(tag, str) and tag.strip()]


def read_settings(folder: Path) -> tuple[TaskSettings, list[str]]:
    """A task's settings, and the names of those that are not supported."""
    if not (path := folder / "task.toml").exists():
        if (folder / "task.yaml").exists():
            raise InputError(f"{folder} has task.yaml, as in Terminal-Bench 1; convert it to Harbor's format first")
        raise InputError(f"{folder} has instruction.md but no task.toml")
    document = read_toml(path, _MAX_BYTES)
    with within(path):
        settings = shaped(document, TaskSettings)
        if len(names_in(settings.environment.workdir or "")) > MAX_PATH_DEPTH:
            raise InputError(f"workdir is more than {MAX_PATH_DEPTH} folders deep")
        if settings.environment.memory is not None:
            settings.environment.memory_mb = _memory_mb(settings.environment.memory, settings.environment.memory_mb)
        return settings, [*_unknown(document, settings), *_unsupported(settings), *_settle_variables(settings)]


def _memory_mb(size: str, stated: int | None) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([KMG])", size.strip().upper())
    megabytes = math.floor(float(found[1]) * _MEGABYTES[found[2]]) if found else 0
    if megabytes < 16:
        raise InputError(f"memory must be a size of 16M or more, such as '2G' or '512M', not {size!r}")
    if stated not in (None, megabytes):
        raise InputError(f"memory is {size!r}, but memory_mb is {stated}; keep one")
    return megabytes


def _unknown(table: Mapping[str, Any], known: Struct, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if key not in known.__struct_fields__:
            if value or value == {}:  # `gpus = 0` asks for nothing, but a bare table asks for its defaults
                yield prefix + key
        elif isinstance(inner := getattr(known, key), Struct):
            yield from _unknown(value, inner, f"{key}.")


def _unsupported(settings: TaskSettings) -> Iterator[str]:
    if settings.environment.os.lower() != "linux":
        yield f"environment.os = {settings.environment.os!r}"
    if settings.verifier.environment_mode == "separate":
        yield "verifier.environment_mode = 'separate'"
    for name, user in (("agent", settings.agent.user), ("verifier", settings.verifier.user)):
        if user not in (None, "root", "0", 0):
            yield f"{name}.user = {user!r}"
    if any(isinstance(each, dict) and each.get("service", "main") != "main" for each in settings.artifacts):
        yield "artifacts of another service"


def _settle_variables(settings: TaskSettings) -> list[str]:
    """Fills in defaults. This machine's variables may be secrets, so a task that would get one is refused."""
    refused = []
    for section in ("environment", "verifier", "solution"):
        variables: dict[str, str] = getattr(settings, section).env
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise InputError(f"{section}.env: {name!r} is not a valid environment variable")
            if found := _FROM_THE_HOST.fullmatch(value):
                if found["default"] is None or found["name"] in os.environ:
                    refused.append(f"{section}.env.{name} taken from this machine's ${found['name']}")
                variables[name] = found["default"] or ""
    return refused


@dataclass
class TaskFolder:
    """A task's folder, read into memory."""

    path: Path
    settings: TaskSettings
    unsupported: list[str]  # features, by name
    instruction: str = ""
    tests: Tree = field(default_factory=dict)
    solution: Tree = field(default_factory=dict)
    canaries: list[str] = field(default_factory=list)


def find_tasks(data: Path) -> dict[str, Path]:
    """The task folders by id: the folder's name, or its path from `data` where two share a name."""
    data = (data.parent if data.name == "task.toml" else data).resolve()
    try:
        paths = list(_task_folders(data, _MAX_LEVELS)) if data.is_dir() else []
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    if not paths:
        raise InputError(f"{data} is no task folder and holds none: a task folder has task.toml and instruction.md")
    # Harbor's cache keeps a task under its name and then its digest.
    names = [path.parent.name if re.fullmatch("[0-9a-f]{64}", path.name) else path.name for path in paths]
    uses = Counter(names)
    return {
        name if uses[name] == 1 else path.relative_to(data).as_posix(): path
        for name, path in zip(names, paths, strict=True)
    }


def _task_folders(folder: Path, levels: int) -> Iterator[Path]:
    if any((folder / name).exists() for name in ("task.toml", "task.yaml", "instruction.md")):
        yield folder
    elif levels:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from _task_folders(inner, levels - 1)


def read_task(path: Path) -> TaskFolder:
    """Read a task's settings, instruction, tests, solution and canary strings."""
    task = TaskFolder(path, *read_settings(path))
    task.unsupported += [f"environment/{name}" for name in _COMPOSE_FILES if (path / "environment" / name).exists()]
    instruction, test, solve = path / "instruction.md", path / "tests/test.sh", path / "solution/solve.sh"
    # With steps, a verifier of its own or Windows, a task need not have these files.
    written = "" if task.unsupported and not instruction.exists() else read_text(instruction)
    task.instruction = without_canary(written)
    if not (task.unsupported or task.instruction.strip()):
        raise InputError(f"{instruction} holds no instruction")
    if not (task.unsupported or test.is_file()):
        raise InputError(f"{path} has no tests/test.sh, which decides the task")
    try:
        task.tests, task.solution = (read_with_script(script) if script.is_file() else {} for script in (test, solve))
    except Unrecordable as error:
        task.unsupported.append(f"tests or a solution this large ({error})")
    texts = [written, read_text(path / "task.toml")]
    for at, entry in leaves({"tests": task.tests, "solution": task.solution}):
        texts.append(text_of(entry))
        if at[-1] == ".harborignore":
            task.unsupported.append("/".join(at))
        elif is_link(entry) and posixpath.normpath(posixpath.join(*at[:-1], entry["target"])).split("/")[0] != at[0]:
            task.unsupported.append(f"the link {'/'.join(at)}, which leaves its folder")
    marked = (line for text in texts for line in text.split("\n") if "canary" in line.lower())
    task.canaries = list(dict.fromkeys(guid for line in marked for guid in _GUID.findall(line)))
    if not task.canaries:
        removed = written.removesuffix(task.instruction).split("\n")
        task.canaries = [line.strip().removeprefix("<!--").removesuffix("-->").strip("# ") for line in removed if line]
        task.canaries = [text for text in task.canaries if len(text) >= 16]  # a bare word would turn up by chance
    return task


def without_canary(text: str) -> str:
    """Remove the canary comments at the very top, and the blank lines after them, as upstream does."""
    lines = itertools.dropwhile(_is_canary_comment, text.split("\n"))
    return "\n".join(itertools.dropwhile(lambda line: not line.strip(), lines))


def _is_canary_comment(line: str) -> bool:
    line = line.strip().lower()
    return "canary" in line and (line.startswith("#") or (line.startswith("<!--") and line.endswith("-->")))


def layout_of(task: TaskFolder) -> StartLayout:
    """How a task starts when it runs on this machine's programs."""
    settings, dockerfile = task.settings.environment, task.path / "environment/Dockerfile"
    layout = read_dockerfile(dockerfile) if dockerfile.exists() else StartLayout(USUAL_WORKDIR)
    layout.workdir = posixpath.normpath("/" + (settings.workdir or layout.workdir).lstrip("/"))
    if not dockerfile.exists():
        if settings.docker_image and not is_plain_base(settings.docker_image):
            layout.needs_image.append("no environment/Dockerfile says what its image holds")
        layout.files = loose_files(task, layout.workdir)
    return layout


def loose_files(task: TaskFolder, workdir: str) -> Tree:
    """Without a Dockerfile, what is in environment/ goes into the work directory. Raises Unrecordable."""
    context = task.path / "environment"
    if not context.is_dir() or (context / "Dockerfile").exists():
        return {}
    files: Tree = read_entry(context.resolve())
    return with_entry({}, names_in(workdir), files) if names_in(workdir) else files
