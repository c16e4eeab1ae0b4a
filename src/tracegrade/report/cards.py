"""Cards: the short tables that describe a published suite, or a run's comparability."""

from .blocks import Block, Table
from .formatting import Json, count, fraction, percent

_WITHOUT_DATA = {
    "download": "; without it, pinned files are downloaded",
    "installed package": "; without it, the installed package's own is used",
    None: "",
}


def suite_blocks(listing: Json) -> list[Block]:
    """Lay out the result of `suites`: a card for each published suite."""
    return [_card(suite) for suite in listing["suites"]]


def _card(suite: Json) -> Table:
    floor = suite["idle_floor"]
    idle = f"{percent(floor['value'])}: {fraction(floor)} tasks pass an idle agent" if floor else "not measured"
    rows = [
        ["Measures", suite["measures"]],
        ["Tasks", suite["tasks"]],
        ["Decided by", suite["verification"]],
        ["--data", suite["data"] + _WITHOUT_DATA[suite["without_data"]]],
        ["Needs", "; ".join(suite["needs"]) or "nothing more"],
        ["Idle floor", idle],
        *(["" if number else "Weaknesses", each] for number, each in enumerate(suite["weaknesses"])),
        ["Source", suite["source"]],
    ]
    return Table(f"{suite['name']}: {suite['title']}", ["", ""], rows, labelled=False)


def card_table(card: Json, tasks: int) -> Table:
    """The comparability card: what must be alike for two runs' scores to be compared."""
    calls, limits = card["reference_calls"], card["limits"]
    size = [count(card["tools"], "tool")]
    if calls["mean"] is not None:
        size.append(f"references of {count(calls['mean'], 'call')} (at most {calls['max']})")
    size.append(f"{count(card['steps_per_attempt'], 'step')} and {count(card['turns_per_attempt'], 'turn')} an attempt")
    budgets = ", ".join(f"{name} {value:g}" for name, value in (limits or {}).items() if value is not None)
    rows = [
        ["Complexity", ", ".join(size)],
        ["Statefulness", f"{card['stateful_tasks']}/{tasks} tasks check a change of state"],
        ["Verification", ", ".join(f"{times} {name}" for name, times in card["verification"].items() if times)],
        ["Simulator", card["simulator"] or ("unknown" if limits is None else "none")],
        ["Judge", card["judge"] or "none"],
        ["Limits", "unknown" if limits is None else budgets or "none"],
        ["Suite digest", card["suite_digest"]],
    ]
    return Table("Comparability card", ["Aspect", "This run"], rows, labelled=False)
