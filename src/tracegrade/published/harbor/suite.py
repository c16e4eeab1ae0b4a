"""Task folders as a suite."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..._util.values import digest
from ...agents.recorder import Recorder
from ...suite.calls import ReferenceCall
from ...suite.checks import Check, pointers
from ...suite.options import TaskOptions
from ...suite.suite import Suite
from ...suite.task import Task
from ...users.base import User
from ...users.scripted import ScriptedUser
from .environment import TaskEnvironment
from .folder import find_tasks, read_task
from .notes import AllTasks
from .terminal import Terminal

_SECONDS_TO_SET_UP = 60
# The tests see these too, but a replay need not repeat them.
_SCRATCH = ("/files/tmp", "/files/logs", "/files/root/.cache", *(f"/files{'/*' * depth}/.git" for depth in (1, 2, 3)))
_TERMINAL_BENCH = (
    "github.com/laude-institute/terminal-bench-2",
    "github.com/laude-institute/terminal-bench",
    "tbench.ai",
)


def load_harbor(data: Path) -> Suite:
    return _load("harbor", data, ())


def load_terminal_bench(data: Path) -> Suite:
    return _load("terminal-bench", data, _TERMINAL_BENCH)


def _load(name: str, data: Path, urls: Sequence[str]) -> Suite:
    environments = {id: TaskEnvironment(read_task(path), data) for id, path in find_tasks(data).items()}
    uses = Counter(canary for each in environments.values() for canary in each.task.canaries)
    canaries = [canary for canary, _ in uses.most_common()]
    return Suite(
        name,
        AllTasks(environments),
        [_task(id, environment) for id, environment in environments.items()],
        canary=canaries[0] if canaries else None,
        answer_key=canaries[1:],  # a suite has one canary, and these are watched for too
        benchmark_urls=urls,
    )


def _task(id: str, environment: TaskEnvironment) -> Task:
    folder = environment.task
    verifier, seconds = folder.settings.verifier, folder.settings.agent.timeout_sec
    identity = {"tests": digest(folder.tests), "timeout": verifier.timeout_sec, "variables": digest(verifier.env)}
    timeout = verifier.timeout_sec + _SECONDS_TO_SET_UP
    task = Task(
        id,
        folder.instruction
        if folder.instruction.strip()
        else f"The task in {folder.path.name}, which is not supported.",
        reference=[ReferenceCall("run_command", {"command": command}) for command in environment.commands] or None,
        checks=[Check("tests", environment.score, pointers(["/files"]), (), identity, timeout, decides=True)],
        ignore=_SCRATCH,
        tags=folder.settings.tags,
    )
    task.options = TaskOptions(
        environment=environment,
        # Upstream limits an agent's time and nothing else.
        limits={"tool_timeout": None} | ({"max_seconds": seconds, "max_steps": None} if seconds else {}),
        reference_is_script=True,
        forgiven=frozenset({"max_seconds"}),
        stop=lambda trace: ("setup_error", environment.obstacle) if environment.obstacle else None,
        user=_silent_user,
    )
    return task


def _silent_user(recorder: Recorder, client: object) -> User:
    """Also shows the terminal the attempt's clock, as no other hook is given the recorder."""
    if isinstance(recorder.session, Terminal) and (budget := recorder.limits.max_seconds):
        recorder.session.seconds_left = lambda: budget - recorder.seconds
    return ScriptedUser(())
