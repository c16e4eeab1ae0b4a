"""Running a task's tests on the files that an agent left."""

import contextlib
import functools
import re
from dataclasses import dataclass

from ..._util.values import shorten
from ...environments.shell.run_tests import require_test_runner, tail_of
from ...environments.shell.tree import Tree, with_entry
from ...errors import InfrastructureError
from .folder import TaskFolder
from .planted import planted
from .rewards import in_words, is_pass, read_rewards
from .stage import Stage
from .trees import entry_at, leaves, text_of

_FETCHES = re.compile(
    r"\b(apt(-get)?|pip3?|npm|yarn|conda|gem|cargo|apk|dnf|yum)( +-\S+)* +(install|add|ci)\b"
    r"(?!.*(--no-index|--offline))"
    r"|\buvx\b|\buv +(add|sync)\b|\bgit +clone +.*://|\b(curl|wget)\b.*://(?!localhost|127\.)"
)
_UNKNOWN_OPTION = re.compile(r"^ERROR: usage: .*\n.*: error: unrecognized arguments: (--?\w[\w-]*)", re.MULTILINE)


@dataclass(frozen=True)
class Verdict:
    rewards: dict[str, float]
    message: str


def verify(task: TaskFolder, stage: Stage, final: Tree, solved: Tree | None) -> Verdict:
    """In a new sandbox. `solved` is what the solution leaves. Raises InfrastructureError where there is no reward."""
    script, settings = text_of(task.tests["test.sh"]), task.settings.verifier
    undone = planted(stage.files, final, stage.sandbox.workdir, script, task.instruction, solved)
    for path in undone:
        final = with_entry(final, path, entry_at(stage.files, path))
    final = with_entry(final, ("logs", "verifier"), {}) | {"tests": task.tests}
    expects_json = any("reward.json" in text_of(entry) for _, entry in leaves(task.tests))
    open_workspace = functools.partial(stage.workspace, timeout=settings.timeout_sec, variables=settings.env)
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
        return Verdict(rewards, message)
    if not task.solution:  # else that has shown that the tests can run
        unasked = set(script.split()) - set(re.findall(r"[\w+-]+", task.instruction))
        require_test_runner(" ".join(unasked), finished.output, open_workspace)
        if (found := _UNKNOWN_OPTION.search(finished.output)) and found[1] in script and "pytest" in script:
            raise InfrastructureError(f"the pytest here lacks the plug-in for {found[1]}, which test.sh gives it")
    if undone:
        message += f", without the agent's {shorten(', '.join('/' + '/'.join(path) for path in undone), 200)}"
    return Verdict(rewards, f"{message}\n{tail_of(finished)}".rstrip())


def download_in(tests: Tree) -> str | None:
    """A line of test.sh that seems to need the network."""
    lines = (line.strip() for line in text_of(tests["test.sh"]).split("\n"))
    return next((line for line in lines if not line.startswith("#") and _FETCHES.search(line)), None)
