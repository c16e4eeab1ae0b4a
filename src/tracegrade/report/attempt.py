"""One attempt in a terminal: steps, verdicts, state changes, and expected against actual."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._util.values import ABSENT, CLASS, KEYS, brief, shorten
from ..trace import PASSING
from .formatting import Json, count, money, number
from .terminal import print_trimmed, text

_STATUS_STYLES = {"passed": "bold green", "failed": "bold red", "errored": "bold yellow"}
_MOST_CHANGES = 8
_MOST_PASSED_CHECKS = 8
_UNLIMITED = 10**7

Row = tuple[str, Text, Text]


def print_attempt(console: Console, attempt: Json, *, full: bool = False) -> None:
    """Print the result of `show`. With `full`, nothing is shortened."""
    status = attempt["status"]
    title = text(f"{attempt['task']}, trial {attempt['trial']}: ", "bold")
    judge = attempt["judge"] or {}
    mark = text(" (provisional)" if judge.get("provisional") else "", "yellow")
    if labelling := attempt.get("labelling"):
        mark += text(f" (labelled; {labelling['was']} without labels)", "dim")
    console.print(title + text(status.upper(), _STATUS_STYLES.get(status, "bold")) + mark)
    if attempt["reason"]:
        console.print(text(attempt["reason"]))
    console.print(text(_facts(attempt), "dim"))
    console.print()
    _print_rows(console, conversation_rows(attempt, _UNLIMITED if full else 300))
    if attempt["checks"] or attempt["unchecked"] or attempt["divergences"]:
        console.print()
        console.print(text("Outcome", "bold"))
        _print_rows(console, outcome_rows(attempt, full))
    if judge:
        console.print()
        console.print(text(f"Judge: {judge['model']}", "bold"))
        _print_rows(console, _judge(judge, _UNLIMITED if full else 300))


def _judge(judge: Json, width: int) -> Iterator[Row]:
    for key, what in (("provisional", "the outcome"), ("steps_provisional", "the messages' verdicts")):
        if judge[key]:
            yield "", text("provisional", "yellow"), text(f"it decided {what}, and is not calibrated for that")
    for each in judge["judgements"]:
        for verdict in each["verdicts"]:
            subject = f"step {verdict['subject']}" if each["kind"] == "steps" else verdict["subject"]
            label = text("met", "green") if verdict["met"] else text("unmet", "red")
            yield "", label, text(subject) + text(f" {_clip(verdict['reason'], width)}", "dim")
        if each["error"]:
            yield "", text("error", "yellow"), text(f"on the {each['kind']}: {each['error']}")
        if each["error"] or width == _UNLIMITED:
            yield from (("", text("replied", "dim"), text(_clip(reply, width), "dim")) for reply in each["replies"])


def _facts(attempt: Json) -> str:
    usage = attempt["usage"]
    calls = sum(len(step["calls"]) for step in attempt["steps"])
    facts = [count(len(attempt["steps"]), "step"), count(calls, "call")]
    facts += [f"{number(usage['tokens'])} tokens", f"cost {money(usage['cost'])}"]
    if attempt["seconds"] is not None:
        facts.append(f"{number(attempt['seconds'])} s")
    others = [f"{trial} {status}" for trial, status in attempt["trials"].items() if int(trial) != attempt["trial"]]
    return ", ".join(facts) + (f". Other trials: {shorten(', '.join(others), 100)}" if others else "")


def _print_rows(console: Console, rows: Iterator[Row]) -> None:
    table = Table.grid(padding=(0, 1))
    table.add_column(justify="right", no_wrap=True, style="dim", min_width=3)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    print_trimmed(console, table)


def conversation_rows(attempt: Json, width: int) -> Iterator[Row]:
    told: dict[int, list[Json]] = {}
    for message in attempt["messages"]:
        told.setdefault(message["after_step"], []).append(message)
    agent = "main"
    for index, step in enumerate([None, *attempt["steps"]]):
        if step and step["agent"] not in (None, agent):
            agent = step["agent"]
            yield "", Text(), text(f"[{agent}]", "blue")
        if step:
            for position, (label, content) in enumerate(_step(step, width)):
                yield "" if position else str(index), label, content
        for message in told.get(index, ()):
            is_policy = message["role"] == "system"
            if message["text"]:
                shown = _clip(message["text"], 100 if is_policy and width < _UNLIMITED else width)
                yield "", text("policy" if is_policy else "user", "cyan"), text(shown, "dim" if is_policy else "cyan")
            for call in message["calls"]:
                yield from (("", label, content) for label, content in _call(call, width))


def _step(step: Json, width: int) -> Iterator[tuple[Text, Text]]:
    if step["reasoning"] and width == _UNLIMITED:
        yield text("thinks", "dim"), text(step["reasoning"], "dim")
    if step["agent"] and step["reasoning"] and not (step["text"] or step["calls"]):
        if width < _UNLIMITED:
            yield text("internal", "dim"), text(_clip(step["reasoning"], width), "dim")
    elif step["text"] or not step["calls"]:
        yield text("agent"), text(_clip(step["text"], width) or "(an empty reply)")
    misstated = [each["reason"] for each in step.get("misstatements", ())]
    for reason in misstated:
        yield text("wrong", _style("wrong")), text(reason, _style("wrong"))
    for call in step["calls"]:
        yield from _call(call, width)
    if step["verdict"] and (not step["calls"] or step["source"] == "label") and step["reason"] not in misstated:
        yield text(step["verdict"], _style(step["verdict"])), text(step["reason"], _style(step["verdict"]))
    if step["flags"]:
        yield text("flagged", "yellow"), text(", ".join(step["flags"]), "yellow")


def _call(call: Json, width: int) -> Iterator[tuple[Text, Text]]:
    verdict = call["verdict"] or ("user's call" if call["actor"] == "user" else "call")
    arguments = call["raw_arguments"] or ", ".join(
        f"{name}={brief(value, width)}" for name, value in call["arguments"].items()
    )
    yield text(verdict, _style(verdict)), text(call["tool"], "bold") + text(f"({_clip(arguments, width * 2)})")
    if call["reason"]:
        yield Text(), text(call["reason"], "dim" if verdict in PASSING else _style(verdict))
    reply = "(no reply)" if call["result"] is None else _clip(call["result"], width // 2)
    reply += f" [injected {call['injected']}]" if call["injected"] else ""
    yield Text(), text(f"-> {reply}", "yellow" if call["error"] else "dim")
    changes = [change for change in call["changes"] or [] if change["path"].rpartition("/")[2] not in (CLASS, KEYS)]
    shown = changes if width == _UNLIMITED else changes[:_MOST_CHANGES]
    for change in shown:
        before, after = brief(change["before"], width // 2), brief(change["after"], width // 2)
        what = {"add": f"added {after}", "remove": f"removed {before}", "replace": f"{before} -> {after}"}
        yield Text(), text(f"~ {change['path']}: {what[change['op']]}", "magenta")
    if len(shown) < len(changes):
        yield Text(), text(f"~ and {count(len(changes) - len(shown), 'more change')}", "magenta")


def outcome_rows(attempt: Json, full: bool) -> Iterator[Row]:
    passed = [check for check in attempt["checks"] if check["passed"]]
    for check in attempt["checks"]:
        if not check["passed"]:
            yield "", text("failed", "red"), text(check["message"])
            if "…" in check["message"] and check["kind"] in ("state", "side_effect"):
                for side in ("expected", "actual"):
                    if check[side] != ABSENT:  # which the message has said
                        yield "", Text(), text(f"{side}: {brief(check[side], _UNLIMITED if full else 600)}", "dim")
    shown = passed if full else passed[:_MOST_PASSED_CHECKS]
    for check in shown:
        yield "", text("passed", "green"), text(check["message"])
    if len(shown) < len(passed):
        yield "", text("passed", "green"), text(f"and {count(len(passed) - len(shown), 'more check')}")
    if scores := attempt.get("scores"):
        named = (f"{name} {'unknown' if value is None else f'{value:.3f}'}" for name, value in scores.items())
        yield "", text("scores"), text(", ".join(named))
    for statement in attempt["unchecked"]:
        yield "", text("unchecked", "yellow"), text(statement)
    for sign in attempt["contamination"]:
        yield "", text("contaminated", "yellow"), text(sign)
    for divergence in attempt["divergences"]:
        yield "", text("replay differs", "yellow"), text(divergence)


def _clip(content: str, width: int) -> str:
    return content if width >= _UNLIMITED // 2 else shorten(content, width)


def _style(verdict: str) -> str:
    return "green" if verdict in PASSING else "dim" if verdict in ("ungraded", "call", "user's call") else "red"
