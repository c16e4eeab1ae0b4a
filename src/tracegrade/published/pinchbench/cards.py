"""PinchBench's card."""

from ..card import SuiteCard

CARDS = (
    SuiteCard(
        name="pinchbench",
        title="PinchBench, as of April 2026",
        source="https://github.com/pinchbench/skill",
        measures="everyday assistant work on files: notes, mail, summaries, small scripts",
        tasks="123",
        verification="each task's own Python grader, a judge with its rubric, or both",
        data="a checkout of pinchbench/skill, its tasks folder, or one task's file",
        needs=("bubblewrap", "--judge, for the tasks with a rubric"),
        weaknesses=(
            "The judge sees only the start of each message, result and file.",
            "Some graders look for keywords or tool names, and the calendar task's depends on the day of grading.",
            "Some tasks expect web search or an image model, which the sandbox does not have.",
            "Four tasks need a mock of Google Workspace and GitHub, and are unusable here.",
        ),
        idle_floor=(0, 117),
        loader="tracegrade.published.pinchbench.suite:load",
    ),
)
