"""The quick ways of summing and printing give what the plain ways give."""

import io
import json
import random

import pytest
from command import tracegrade
from grids import numbered, run_grid, summarize_tallies
from rich.console import Console

from tracegrade import InputError, summarize
from tracegrade.api.report import lazy_summary
from tracegrade.cli._output import print_json
from tracegrade.metrics import summary
from tracegrade.metrics.gate.results import RunResults
from tracegrade.report import terminal
from tracegrade.report.blocks import Table
from tracegrade.trace import Tally, Usage, total_usage

STATUSES = ["passed", "failed", "errored", "unscored"]


def random_tally(chance, task, trial):
    def usage():
        return Usage(chance.randrange(99), chance.randrange(99), chance.choice([None, 3]), cost=chance.random())

    counts = {name: chance.randrange(9) for name in Tally.__struct_fields__ if name.startswith(("steps", "calls"))}
    return Tally(
        task,
        trial,
        chance.choice(STATUSES),
        reason=chance.choice([None, "a", "b"]),
        usage=usage(),
        user_usage=usage(),
        judge_usage=usage(),
        seconds=chance.random(),
        faults_planned=chance.randrange(2),
        contamination=chance.choice([[], ["sign"]]),
        scores={"reward": chance.random()},
        **counts,
    )


def test_sums_are_the_plain_sums_whatever_the_batches(monkeypatch):
    chance = random.Random(0)
    tags = {f"t{number}": chance.sample("abc", number % 3) for number in range(600)}
    tallies = [random_tally(chance, task, trial) for task in tags for trial in range(3)]
    found = summarize_tallies(tags, 3, tallies)
    spent = total_usage(usage for each in tallies for usage in (each.usage, each.user_usage, each.judge_usage))
    assert (found["spend"]["total"]["tokens"], found["spend"]["total"]["cost"]) == (
        spent.tokens,
        pytest.approx(spent.cost),
    )
    known = [each for each in tallies if each.status != "unscored" and "a" in tags[each.task]]
    assert found["by_tag"][0]["tokens_per_success"]["numerator"] == sum(each.usage.tokens for each in known)
    assert found["step_score"]["numerator"] == sum(each.steps_passed for each in tallies)
    assert found["contamination"]["flagged"] == sum(bool(each.contamination) for each in tallies)
    monkeypatch.setattr(summary, "_BATCH", 7)
    assert summarize_tallies(tags, 3, chance.sample(tallies, len(tallies))) == found


@pytest.mark.parametrize("seed", range(20))
def test_the_widest_spread_is_that_of_the_widest_pair(seed):
    chance = random.Random(seed)
    grid = {task: ["passed", *chance.choices(STATUSES, k=3)] for task in "abc"}
    tallies = [Tally(task, trial, status) for task, row in grid.items() for trial, status in enumerate(row)]
    trials = list(zip(*grid.values(), strict=True))
    gaps = [3 - trials[a].count("failed") - trials[b].count("passed") for a in range(4) for b in range(4) if a != b]
    assert RunResults(dict.fromkeys(grid, ()), 4, tallies).read("spread", confident=False).high == max(gaps) / 3


@pytest.mark.parametrize("width", [12, 30, 61, 120, 400])
def test_a_long_table_looks_as_rich_would_draw_it(monkeypatch, width):
    chance = random.Random(width)
    words = ["a", "refund", "order-17", "x" * 45, "注文を返金", "é…", "\x1b[31m", "[b]", "two\nlines", " ", "\t", "{0}"]

    def cell(most, kinds):
        return " ".join(chance.choices(words[: chance.choice([3, 4, kinds])], k=chance.randrange(most)))

    rows = [[cell(3, 8), f"{number}/99", "+-…", cell(14, 12)] for number in range(80)]

    def printed():
        console = Console(file=io.StringIO(), width=width, markup=False, emoji=False, highlight=False)
        terminal.print_blocks(console, [Table("By task", ["Task", "Passed", "Trials", "Fault"], rows, {1}, "End.")])
        return console.file.getvalue().splitlines()

    quick = printed()
    monkeypatch.setattr(terminal, "_LONG_TABLE", len(rows))
    assert quick == printed()


@pytest.mark.parametrize("rows", [0, 1, 450])
def test_json_in_portions_is_the_same_json(capsys, rows):
    tasks = [{"task": f'é😀"{number}\n', "tags": [], "ratio": {"value": number / 7}, "x": {}} for number in range(rows)]
    document = {"a": {"by_task": None}, "b": '\n  "by_task": null', "by_task": tasks, "z": 1}
    print_json(document)
    assert capsys.readouterr().out == json.dumps(document, indent=2) + "\n"


def test_a_lazy_summary_prints_as_the_summary_and_one_attempt_is_found_alone(tmp_path, capsys):
    run = run_grid(tmp_path / "run.db", numbered("+-", "~E"))
    print_json(lazy_summary(run))
    assert json.loads(capsys.readouterr().out) == summarize(run)
    assert run.attempt("t0", 1).status == "failed"
    for trial in (2, 10**30):
        with pytest.raises(InputError, match="it has trials 0, 1"):
            run.attempt("t0", trial)


def test_a_run_with_nothing_scored_has_no_empty_counts_in_its_report(tmp_path):
    run_grid(tmp_path / "run.db", {"a": "EE"})
    text = " ".join(tracegrade("report", "run.db", cwd=tmp_path).stdout.split())
    assert "a task has no scored attempt" in text
    assert "for 0 attempts" not in text
