"""PinchBench's card."""

from ..card import SuiteCard

CARDS = (
    SuiteCard(
        name="pinchbench",
        title="PinchBench, as of March 2026",
        source="https://github.com/pinchbench/skill",
        measures="everyday assistant work on files: notes, mail, summaries, small scripts",
        tasks="23",
        verification="each task's own Python grader, a judge with its rubric, or both",
        data="a checkout of pinchbench/skill, its tasks folder, or one task's file",
        needs=("bubblewrap", "--judge, for 14 of the 23 tasks"),
        weaknesses=(
            "The judge sees calls and the first 200 characters of results, and not what the agent wrote to the user.",
            "Some graders look for keywords or tool names, and the calendar task's depends on the day of grading.",
            "Four tasks expect web search or an image model, which the sandbox does not have.",
        ),
        loader="tracegrade.published.pinchbench.suite:load",
    ),
)
