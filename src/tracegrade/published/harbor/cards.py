"""The cards of the suites in Harbor's format."""

from ..card import SuiteCard

_VERIFICATION = "the reward that the task's tests/test.sh writes, run on the files that the agent left"
_NEEDS = ("Linux with bubblewrap", "Podman or Docker and the image, for a task that installs anything")
_SANDBOX = (
    "The sandbox has no network, and no process outlives its command, so tasks that need either cannot be scored.",
    "Code that the tests run shares their sandbox, as upstream, and could forge a reward.",
)

CARDS = (
    SuiteCard(
        name="terminal-bench",
        title="Terminal-Bench 2",
        source="https://github.com/laude-institute/terminal-bench-2",
        measures="finishing a job in a terminal",
        tasks="89",
        verification=_VERIFICATION,
        data="a checkout of laude-institute/terminal-bench-2, or one task's folder in it",
        needs=_NEEDS,
        weaknesses=(
            "The official test scripts download their test runner. Such tasks are errored here until it is installed "
            "beforehand, and the rest give no figure to compare with the leaderboard.",
            *_SANDBOX,
            "The solutions and tests are public, so a model may have been trained on them.",
        ),
        loader="tracegrade.published.harbor.suite:load_terminal_bench",
    ),
    SuiteCard(
        name="harbor",
        title="Task folders in the format of Harbor 0.26",
        source="https://github.com/harbor-framework/harbor",
        measures="whatever the tasks ask for in a terminal",
        tasks="any number",
        verification=_VERIFICATION,
        data="a task's folder, with task.toml, or a folder of them",
        needs=_NEEDS,
        weaknesses=_SANDBOX,
        loader="tracegrade.published.harbor.suite:load_harbor",
    ),
)
