"""`tracegrade demo`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from . import _options as options
from ._output import command_line, print_json


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Where the runs go. [default: in runs/]")] = None,
    trials: Annotated[int, Option(metavar="N", help="Attempts at each task.")] = 5,
    seed: Annotated[int, Option(metavar="N", help="The seed for the scripted agents' mistakes.")] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Grade two scripted agents on a sample suite. Needs no API key."""
    from ..api.demo import run_demo
    from ..api.explain import explain
    from ..api.report import summarize
    from ..api.show import show
    from ..report.attempt import print_attempt
    from ..report.diagnosis import explained
    from ..report.formatting import count
    from ..report.summary import side_by_side
    from ..report.terminal import make_console, print_blocks, say, text

    runs = run_demo(out, trials=trials, seed=seed)
    summaries = {name: summarize(run) for name, run in runs.items()}
    if as_json:
        print_json(summaries)
        return
    console, steady = make_console(), runs["steady"]
    size = f"{count(summaries['steady']['tasks'], 'task')}, {count(trials, 'trial')}"
    console.print(text(f"Two scripted agents ran a support desk: {size}. No model was called.\n"))
    console.print(text("1. The outcome grade: one success rate can hide two very different agents\n", "bold"))
    print_blocks(console, [side_by_side(list(summaries.values()))])
    failures = (attempt.trace for attempt in steady.attempts() if attempt.status == "failed")
    example = next(filter(_has_accepted_wrong_refund, (show(steady, each.task, each.trial) for each in failures)), None)
    if example:
        console.print(
            text("\n2. The step grade: a well-formed refund, accepted by the tool, on a failed task\n", "bold")
        )
        print_attempt(console, example)
        console.print(text("\n3. Where that attempt broke, shown by replaying it with a repair\n", "bold"))
        console.print(text(explained(explain(steady, example["task"], example["trial"])["attempts"][0])))
    console.print(text("\nTry next", "bold"))
    for words in (
        ("report", runs["erratic"].path),
        ("explain", runs["erratic"].path),
        ("gate", steady.path, "--min-success", 0.9),
        ("run", "demo", "--model", "openai/gpt-4.1-mini"),
        ("init", "my-suite"),
    ):
        say(console, f"  {command_line(*words)}")


def _has_accepted_wrong_refund(attempt: Mapping[str, Any]) -> bool:
    calls = [call for step in attempt["steps"] for call in step["calls"]]
    return any("refund" in call["tool"] and call["verdict"] == "wrong_arguments" and call["changes"] for call in calls)
