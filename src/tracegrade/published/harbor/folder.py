"""Finding task folders, and reading one."""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._util.files import read_text
from ...environments.shell.disk import Unrecordable
from ...environments.shell.tree import Tree, is_link, with_entry
from ...errors import InputError
from .dockerfile import Layout, is_plain_base, read_dockerfile
from .settings import Settings, read_settings
from .trees import leaves, names_in, read_entry, read_with_script, text_of

USUAL_WORKDIR = "/app"

_MAX_LEVELS = 4  # of folders between --data and a task
_GUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_COMPOSE_FILES = ("docker-compose.yaml", "docker-compose.yml", "singularity-compose.yaml")


@dataclass
class TaskFolder:
    path: Path
    settings: Settings
    unsupported: list[str]  # features, by name
    instruction: str = ""
    tests: Tree = field(default_factory=dict)
    solution: Tree = field(default_factory=dict)
    canaries: list[str] = field(default_factory=list)


def find_tasks(data: Path) -> dict[str, Path]:
    """By id: the folder's name, or its path from `data` where two share a name."""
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
    if (folder / "task.toml").exists():
        yield folder
    elif (folder / "task.yaml").exists():
        raise InputError(f"{folder} has task.yaml, as in Terminal-Bench 1; convert it to Harbor's format first")
    elif (folder / "instruction.md").exists():
        raise InputError(f"{folder} has instruction.md but no task.toml")
    elif levels:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from _task_folders(inner, levels - 1)


def read_task(path: Path) -> TaskFolder:
    task = TaskFolder(path, *read_settings(path / "task.toml"))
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
    """As upstream: only comments at the very top go, and the blank lines after them."""
    lines = itertools.dropwhile(_is_canary_comment, text.split("\n"))
    return "\n".join(itertools.dropwhile(lambda line: not line.strip(), lines))


def _is_canary_comment(line: str) -> bool:
    line = line.strip().lower()
    return "canary" in line and (line.startswith("#") or (line.startswith("<!--") and line.endswith("-->")))


def layout_of(task: TaskFolder) -> Layout:
    """The start of a task on this machine's programs."""
    settings, dockerfile = task.settings.environment, task.path / "environment/Dockerfile"
    layout = read_dockerfile(dockerfile) if dockerfile.exists() else Layout(USUAL_WORKDIR)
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
