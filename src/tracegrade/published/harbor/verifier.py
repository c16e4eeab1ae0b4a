"""Runs a task's tests on the files that an agent left, without any that would steer them, and reads the reward."""

import contextlib
import functools
import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..._util.json_text import parse_json
from ..._util.values import Tokens, brief, shorten
from ...environments.shell.rooted import RootedWorkspace
from ...environments.shell.run_tests import require_test_runner, tail_of
from ...environments.shell.tree import Tree, is_folder, is_link, matching, with_entry
from ...errors import InfrastructureError, ToolError
from ...suite.checks import is_success
from .files import entry_at, leaves, names_in, text_of
from .runtime import TaskRuntime
from .task_folder import TaskFolder

_HOOKS = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "sitecustomize*", "usercustomize*")
# Elsewhere these are a project's own. At the top, pytest finds them from /tests.
_AT_THE_TOP = ("/pyproject.toml", "/setup.cfg", "/tox.ini", "/etc/ld.so.preload", "/root/.local/lib/*.pth")
_IS_HOOK = matching([*_HOOKS, *_AT_THE_TOP])
_RUNNERS_MODULES = frozenset({*sys.stdlib_module_names, "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "py"})
_IMPORTS_FROM_HERE = re.compile(r"\bpython[\d.]*( +-[a-zA-Z]+)* +(-[mc]?\s|-m\w|<<)|\bPYTHONPATH\b")

_AS_JSON, _AS_TEXT = "/logs/verifier/reward.json", "/logs/verifier/reward.txt"

_FETCHES = re.compile(
    r"\b(apt(-get)?|pip3?|npm|yarn|conda|gem|cargo|apk|dnf|yum)( +-\S+)* +(install|add|ci)\b"
    r"(?!.*(--no-index|--offline))"
    r"|\buvx\b|\buv +(add|sync)\b|\bgit +clone +.*://|\b(curl|wget)\b.*://(?!localhost|127\.)"
)
_UNKNOWN_OPTION = re.compile(r"^ERROR: usage: .*\n.*: error: unrecognized arguments: (--?\w[\w-]*)", re.MULTILINE)


def _tampered_files(
    start: Tree, final: Tree, workdir: str, script: str, instruction: str, solved: Tree | None
) -> list[Tokens]:
    """The files with which the agent could steer the tests, unless the instruction or the solution calls for them."""
    suspects = [at for at, _ in leaves(final) if at and _IS_HOOK(at)]
    if _IMPORTS_FROM_HERE.search(script):
        suspects += _shadows(start, final, names_in(workdir))
    named = {word.rstrip(".") for word in re.findall(r"[\w.-]+", instruction)}
    return [
        at
        for at in suspects
        if entry_at(final, at) != entry_at(start, at) and at[-1] not in named
        if solved is None or entry_at(solved, at) == entry_at(start, at)
    ]


def _shadows(start: Tree, final: Tree, workdir: Tokens) -> Iterator[Tokens]:
    """`python -m pytest` looks for modules and plug-ins in the work directory first."""
    here = entry_at(final, workdir)
    for name, entry in here.items() if is_folder(here) else ():
        if is_folder(entry):
            is_module = any(inner.startswith("__init__.") for inner in entry)
            is_plugin = "pytest11" in text_of(entry.get("entry_points.txt"))
        else:
            is_module, is_plugin = is_link(entry) or name.endswith((".py", ".pyc", ".so")), False
        is_shadow = is_module and name.partition(".")[0] in _RUNNERS_MODULES
        if (is_shadow or is_plugin) and entry_at(start, (*workdir, name)) is None:
            yield (*workdir, name)


def read_rewards(workspace: RootedWorkspace, *, expects_json: bool) -> dict[str, float]:
    """Read the reward file. Raises ValueError. If there are both, reward.json counts only if the tests name it."""
    try:
        found = [path for path in (_AS_JSON, _AS_TEXT) if workspace.holds(path)]
        if not found:
            raise ValueError(f"the tests wrote no reward to {_AS_TEXT} or reward.json")
        path = found[0 if expects_json else -1]
        return parse_rewards(path, workspace.read(path))
    except ToolError as error:
        raise ValueError(f"the reward is unreadable: {str(error).rstrip('.')}") from None


def parse_rewards(path: str, text: str) -> dict[str, float]:
    """Parse reward.txt or reward.json. Raises ValueError."""
    if not text.strip():
        raise ValueError(f"{path} is empty")
    is_json = path.endswith(".json")
    try:
        given = parse_json(text) if is_json else {"reward": float(text)}
        if isinstance(given, dict) and given and all(isinstance(each, int | float) for each in given.values()):
            rewards = {name: float(value) for name, value in given.items()}
            if all(map(math.isfinite, rewards.values())):
                return rewards
    except (ValueError, OverflowError):
        pass
    wanted = "names with finite numbers" if is_json else "one finite number"
    raise ValueError(f"{path} must hold {wanted}, not {brief(text.strip())}")


def deciding(rewards: Mapping[str, float]) -> list[float]:
    """The rewards that decide the outcome: the one named `reward`, or else all."""
    return [rewards["reward"]] if "reward" in rewards else list(rewards.values())


def is_pass(rewards: Mapping[str, float]) -> bool:
    """Whether every deciding reward is 1."""
    return all(map(is_success, deciding(rewards)))


def in_words(rewards: Mapping[str, float]) -> str:
    """The rewards as text."""
    return ", ".join(f"{name} {value:g}" for name, value in rewards.items())


@dataclass(frozen=True)
class VerifierResult:
    """The rewards that the tests gave, and a message."""

    rewards: dict[str, float]
    message: str


def verify(task: TaskFolder, runtime: TaskRuntime, final: Tree, solved: Tree | None) -> VerifierResult:
    """Run the tests in a new sandbox. `solved` is the solution's files. No reward raises InfrastructureError."""
    script, settings = text_of(task.tests["test.sh"]), task.settings.verifier
    undone = _tampered_files(runtime.files, final, runtime.sandbox.workdir, script, task.instruction, solved)
    for path in undone:
        final = with_entry(final, path, entry_at(runtime.files, path))
    final = with_entry(final, ("logs", "verifier"), {}) | {"tests": task.tests}
    expects_json = any("reward.json" in text_of(entry) for _, entry in leaves(task.tests))
    open_workspace = functools.partial(runtime.workspace, timeout=settings.timeout_sec, variables=settings.env)
    with contextlib.closing(open_workspace(final)) as workspace:
        finished = workspace.run("/tests/test.sh")
        try:
            if finished.stopped:
                raise ValueError(f"the tests gave no reward, as they were {finished.ending}")
            rewards = read_rewards(workspace, expects_json=expects_json)
        except ValueError as error:
            raise InfrastructureError(f"{error}\n{tail_of(finished)}".rstrip()) from None
    message = f"the tests gave {in_words(rewards)}"
    if is_pass(rewards):
        return VerifierResult(rewards, message)
    if not task.solution:  # else that has shown that the tests can run
        unasked = set(script.split()) - set(re.findall(r"[\w+-]+", task.instruction))
        require_test_runner(" ".join(unasked), finished.output, open_workspace)
        if (found := _UNKNOWN_OPTION.search(finished.output)) and found[1] in script and "pytest" in script:
            raise InfrastructureError(f"the pytest here lacks the plug-in for {found[1]}, which test.sh gives it")
    if undone:
        message += f", without the agent's {shorten(', '.join('/' + '/'.join(path) for path in undone), 200)}"
    return VerifierResult(rewards, f"{message}\n{tail_of(finished)}".rstrip())


def download_in(tests: Tree) -> str | None:
    """A line of test.sh that seems to need the network."""
    lines = (line.strip() for line in text_of(tests["test.sh"]).split("\n"))
    return next((line for line in lines if not line.startswith("#") and _FETCHES.search(line)), None)
