"""Every label here is scripted."""

import csv
import random
import shutil

import pytest
from command import json_from, tracegrade
from judging import by_keyword, echo, echo_suite, judge_at

from tracegrade import InputError, calibrate, evaluate, gate, grade, sample_for_labels, show, summarize
from tracegrade.metrics.agreement import agreement, corrected_success
from tracegrade.testing import MockServer
from tracegrade.trace import Confusion, Tally

RUBRIC = ["It says sorry."]
# The scripted judge goes by the word "sorry"; the labels go by "truly". They differ on two tasks each way.
TEXTS = ["truly sorry"] * 22 + ["truly"] * 2 + ["sorry"] * 2 + ["no"] * 14
PROMPTS = {f"{number:05}": text for number, text in enumerate(TEXTS)}


@pytest.fixture(scope="module")
def server():
    with MockServer(by_keyword) as server:
        yield server


def judged(server, out, prompts=PROMPTS, rubric=RUBRIC, **options):
    return evaluate(echo_suite(prompts, rubric), agent=echo, judge=judge_at(server), trials=1, out=out, **options)


@pytest.fixture(scope="module")
def original(server, tmp_path_factory):
    return judged(server, tmp_path_factory.mktemp("judged") / "run.db")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copy(original, tmp_path / "run.db")


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def labelled(run, words=("no", "yes"), **options):
    sample_for_labels(run, run.with_name("sample.csv"), **options)
    return [row | {"label": words["truly" in row["transcript"]]} for row in rows_of(run.with_name("sample.csv"))]


def write(run, text):
    run.with_name("labels.csv").write_text(text)
    return run.with_name("labels.csv")


def test_a_sample_is_seeded_blind_and_never_overwrites(run, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        sample_for_labels(run, tmp_path / name, size=5, seed=seed)
    rows = rows_of(tmp_path / "a")
    assert rows == rows_of(tmp_path / "b") != rows_of(tmp_path / "c")
    assert list(rows[0]) == ["id", "task", "trial", "step", "criterion", "label", "transcript"]
    assert [row["label"] for row in rows] == [""] * 5
    assert "as the transcript shows" not in (tmp_path / "a").read_text()
    with pytest.raises(InputError, match="never overwritten"):
        sample_for_labels(run, tmp_path / "a")


def test_no_cell_is_a_formula_or_too_long_for_a_spreadsheet(server, tmp_path):
    run = judged(server, tmp_path / "run.db", {"-1": "=" * 20_000}, ["=1+1 says sorry."], judge_steps=True).path
    rows = labelled(run)
    cells = [cell for row in rows for cell in row.values()]
    assert not any(cell.startswith(("=", "-")) or len(cell) > 16_001 for cell in cells)
    assert "".join(cells).count("=") == 2 * 40_000 + 1
    judge = calibrate(run, save(tmp_path / "labels.csv", [row | {"id": ""} for row in rows]))["judge"]
    assert (judge["criteria"]["true_negatives"], judge["steps"]["false_positives"]) == (1, 1)


@pytest.mark.parametrize(
    ("words", "form", "change"),
    [
        (("no", "yes"), {"encoding": "utf-8-sig"}, lambda row: row | {"task": str(int(row["task"]))}),
        (("FAIL", " Pass"), {"encoding": "utf-16", "delimiter": "\t"}, lambda row: row | {"id": ""}),
        (("0", "1"), {"delimiter": ";"}, lambda row: {name.upper(): cell for name, cell in row.items()}),
    ],
)
def test_labels_are_read_as_people_save_them(run, words, form, change):
    result = calibrate(run, save(run.with_name("labels.csv"), list(map(change, labelled(run, words))), **form))
    found = result["judge"]["criteria"]
    assert [found[name] for name in Confusion.__struct_fields__] == [22, 2, 2, 14]
    assert result["judge"]["corrected_success_rate"]["value"] == pytest.approx(24 / 40)
    assert not summarize(run)["judge"]["provisional"]
    assert gate(run, min_success=0.5)["verdict"] == "pass"


def test_too_few_labels_do_not_count_and_later_ones_add_up(run, tmp_path):
    rows = labelled(run)
    first = calibrate(run, save(tmp_path / "1.csv", rows[:12] + [row | {"label": ""} for row in rows[12:]]))
    assert (first["labels"]["blank"], first["judge"]["provisional"]) == (28, True)
    assert "30 in all are needed" in first["judge"]["reason"]
    assert sample_for_labels(run, tmp_path / "more.csv")["criteria"] == 28
    assert not calibrate(run, save(tmp_path / "2.csv", rows[10:]))["judge"]["provisional"]


def test_a_judge_no_better_than_chance_has_no_correction(run):
    judge = calibrate(run, save(run.with_name("labels.csv"), labelled(run, ("yes", "no"))))["judge"]
    assert judge["provisional"]
    assert judge["corrected_success_rate"]["value"] is None
    assert judge["corrected_success_rate"]["reason"] == "the judge is no better than chance"


def test_a_calibration_serves_later_runs_until_the_judge_or_rubric_changes(server, run, tmp_path):
    file, few = tmp_path / "calibration.json", {"new": "sorry"}
    save(tmp_path / "labels.csv", labelled(run))
    printed = tracegrade("calibrate", run, "--labels", "labels.csv", "--out", file, cwd=tmp_path).stdout
    assert "calibrated on criteria" in printed
    later = judged(server, tmp_path / "later.db", few)
    assert summarize(later)["judge"]["provisional"]
    assert not json_from("report", later.path, "--calibration", file, cwd=tmp_path)["judge"]["provisional"]
    given = judged(server, tmp_path / "given.db", few, calibration=file, judge_steps=True)
    judge = summarize(given)["judge"]
    assert (judge["provisional"], judge["steps_provisional"]) == (False, True)
    grade(given, echo_suite(few, ["It says thanks."]), judge=judge_at(server))
    assert "lapsed: the rubric of task 'new'" in summarize(given)["judge"]["reason"]
    grade(given, echo_suite(few, RUBRIC), judge=judge_at(server, "openai/other"))
    judge = summarize(given)["judge"]
    assert 'lapsed: model was "openai/scripted"' in judge["reason"]
    assert (judge["provisional"], judge["corrected_success_rate"]) == (True, None)
    with pytest.raises(InputError, match="is not a calibration"):
        summarize(later, calibration=tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (",00001,0,1,,maybe", "'maybe' is not a label"),
        (",1,0,1,,pass", "no attempt at a task '1'"),
        (",00001,4,1,,pass", "one of the trials"),
        (",00001,0,0,,pass", "has steps 1 to 2"),
        (",00001,0,1.5,,pass", "whole number"),
        (",00001,0,,,redundant", "label an outcome pass or fail"),
        (",00001,0,,It sings.,pass", "no criterion"),
        (",00001,0,,It says sorry.,redundant", "a verdict for a step"),
        (",00000,0,1,,pass", "line 2 gives the same thing another label"),
        ("row-0123,00001,0,,,pass", "is not in this run"),
    ],
)
def test_a_bad_row_names_its_line_and_nothing_is_stored(run, row, problem):
    with pytest.raises(InputError, match=rf"labels\.csv:3: .*{problem}"):
        calibrate(run, write(run, f"id,task,trial,step,criterion,label\n,00000,0,1,,fail\n{row}\n"))
    assert show(run, "00000")["steps"][0]["source"] == "reference"


def test_step_labels_need_no_judge_override_the_metrics_and_survive_grading(tmp_path):
    suite = echo_suite({"a": "Hi", "b": "Hi"}, [])
    run = evaluate(suite, agent=echo, trials=1, out=tmp_path / "run.db").path

    def figures():
        summary = summarize(run)
        return [summary[key]["value"] for key in ("success_rate", "step_score", "tool_call_precision")]

    assert (
        calibrate(run, write(run, "Task,Trial,Step,Verdict\na,0,1,Redundant\na,0,2,pass\nb,0,2,no\n"))["judge"] is None
    )
    assert figures() == [1, 2 / 4, 1 / 2]
    grade(run, suite)
    assert figures() == [1, 2 / 4, 1 / 2]
    assert [step["source"] for step in show(run, "a")["steps"]] == ["label", "label"]
    calibrate(run, write(run, "task,step,label\na,1,pass\n"))
    assert (figures(), show(run, "a")["steps"][0]["verdict"]) == ([1, 3 / 4, 1], "useful")


@pytest.mark.parametrize("cells", [(22, 2, 2, 14), (70, 9, 4, 17), (5, 20, 11, 3)])
def test_the_measures_match_statsmodels(cells):
    from statsmodels.stats.inter_rater import cohens_kappa
    from statsmodels.stats.proportion import proportion_confint

    tp, fn, fp, tn = cells
    found, kappa = agreement(Confusion(*cells)), cohens_kappa([[tp, fn], [fp, tn]])
    assert list(found["kappa"].values()) == pytest.approx([kappa.kappa, kappa.kappa_low, kappa.kappa_upp])
    for name, hits, misses in (("agreement", tp + tn, fn + fp), ("sensitivity", tp, fn), ("specificity", tn, fp)):
        expected = proportion_confint(hits, hits + misses, method="wilson")
        assert (found[name]["low"], found[name]["high"]) == pytest.approx(expected)


def test_full_agreement_is_not_certainty_and_a_lenient_judge_falls_short():
    perfect = agreement(Confusion(20, 0, 0, 10))
    assert perfect["kappa"]["low"] < 0.9 < perfect["kappa"]["value"] == 1
    assert perfect["shortfalls"] == []
    assert agreement(Confusion(90, 0, 5, 5))["shortfalls"] == ["specificity is 0.500, below 0.8"]
    assert agreement(Confusion(40, 0, 0, 0))["kappa"]["value"] is None


@pytest.mark.parametrize("criteria", [1, 3])
def test_the_corrected_rate_is_on_target_and_its_interval_covers(criteria):
    chance, sensitivity, specificity = random.Random(criteria).random, 0.85, 0.9
    truth = 0.3 * 0.8 + 0.7 * 0.8 * 0.9**criteria  # 30% of tasks have no rubric, and 80% pass the other checks

    def attempt(task):
        if chance() > 0.8:
            return Tally(task, 0, "failed")
        if chance() < 0.3:
            return Tally(task, 0, "passed")
        met = sum(chance() < (sensitivity if chance() < 0.9 else 1 - specificity) for _ in range(criteria))
        status = "passed" if met == criteria else "failed"
        return Tally(task, 0, status, judge_decided=True, criteria_met=met, criteria_unmet=criteria - met)

    rates = []
    for _ in range(400):
        tp, tn = sum(chance() < sensitivity for _ in range(80)), sum(chance() < specificity for _ in range(20))
        rates.append(corrected_success(map(attempt, map(str, range(100))), Confusion(tp, 80 - tp, 20 - tn, tn)))
    assert sum(rate["value"] for rate in rates) / 400 == pytest.approx(truth, abs=0.02)
    assert sum(rate["low"] <= truth <= rate["high"] for rate in rates) / 400 >= 0.93
    assert sum(rate["high"] - rate["low"] for rate in rates) / 400 < 0.45


def test_old_labels_do_not_revive_a_calibration_that_a_new_criterion_ended(server, run, tmp_path):
    calibrate(run, save(tmp_path / "old.csv", labelled(run)))
    grade(run, echo_suite(PROMPTS, [*RUBRIC, "It says thanks."]), judge=judge_at(server))
    assert "lapsed" in calibrate(run, write(run, "task,trial,step,label\n00000,0,1,pass\n"))["judge"]["reason"]


def test_a_label_on_a_step_leaves_the_calibration_of_criteria_alone(server, run, tmp_path):
    calibrate(run, save(tmp_path / "old.csv", labelled(run)), out=tmp_path / "judge.json")
    later = judged(server, tmp_path / "b.db", {"new": "sorry"}, calibration=tmp_path / "judge.json", judge_steps=True)
    assert not calibrate(later, write(run, "task,trial,step,label\nnew,0,1,pass\n"))["judge"]["provisional"]
