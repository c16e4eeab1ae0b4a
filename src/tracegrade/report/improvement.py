"""What `improve` prints."""

from .blocks import Block, Diff, Heading, Notes, Table
from .comparison import paired_lines, prompt_lines
from .formatting import Json, count, money, percent

_VERDICTS = {"better": "The new texts are better", "worse": "The new texts are worse"}


def improvement_blocks(result: Json) -> list[Block]:
    """Lay out the result of `improve`."""
    searched, held_out, comparison = len(result["search_tasks"]), len(result["held_out_tasks"]), result["comparison"]
    detail = f"Searched on {count(searched, 'task')}, of which {result['passed_at_start']} passed at the start, and "
    detail += f"held out {held_out}. Made {result['attempts']:,} of at most {result['budget']:,} attempts; "
    detail += f"cost {money(result['cost'])}."
    verdict = _VERDICTS.get(result["verdict"], result["verdict"].capitalize())
    blocks: list[Block] = [Heading(f"{result['suite']}: {verdict}", detail)]
    blocks += [Notes("Read first", result["notes"], warn=True)] * bool(result["notes"])
    if result["proposals"]:
        rows = [[str(at), each["name"], _outcome(each)] for at, each in enumerate(result["proposals"], 1)]
        blocks.append(Table("Proposals", ["", "Text", "Outcome"], rows, {0}))
    if comparison is None:
        why = "No proposal did better in the search" if result["proposals"] else "No attempt of the search failed"
        return [*blocks, Notes("", [f"{why}, so {result['out']} holds the starting texts."])]
    rates = [
        f"{name}: {percent(run['success_rate']['value'])} success ({run['run']})"
        for name, run in zip(("A, the starting texts", "B, the new texts"), comparison["runs"], strict=True)
    ]
    advice = "Try them with `run --texts`, then copy them into the agent." * (result["verdict"] == "better")
    return [
        *blocks,
        Diff("Changes", list(prompt_lines(result["changes"]))),
        Notes(f"On the {count(held_out, 'task')} that the search never saw", [*rates, *paired_lines(comparison)]),
        Notes("", [f"The new texts are in {result['out']}. {advice or 'They are not shown to help.'}"]),
    ]


def _outcome(proposal: Json) -> str:
    return f"{proposal['outcome']}: {proposal['reason'] or '{passed} of {tasks} passed'.format(**proposal)}"
