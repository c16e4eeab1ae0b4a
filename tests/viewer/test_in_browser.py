"""The page in Chromium. Every label here is scripted."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from command import json_from, tracegrade
from grids import run_grid
from judging import by_keyword, echo, echo_suite, judge_at
from playwright.sync_api import expect
from shared_data import SHARED, needs_shared
from shop import LOOK, make_shop, refund, refund_task, scripted
from viewing import figure, opened, press, viewing

from tracegrade import Environment, Suite, Task, compare, evaluate, explain, import_traces, show, summarize
from tracegrade.report import formatting
from tracegrade.report.viewer import page as assembly
from tracegrade.testing import MockServer

MARKUP = '</script><script>document.title="ran"</script><img src=x onerror=document.title="ran"><!--\x1b[31m\u202e'
AS_TEXT = MARKUP.replace("\x1b", "\\u001b").replace("\u202e", "\\u202e")


@pytest.fixture(scope="module")
def report(demo_runs):
    options = ["--html", "report.html", "--gate", "gate.toml", "--baseline", "steady.db"]
    assert "Wrote report.html" in tracegrade("report", "erratic.db", *options, cwd=demo_runs).stderr
    return (demo_runs / "report.html").as_uri()


def test_from_a_red_gate_to_the_breaking_step_and_a_saved_label(page, demo):
    run, explained = demo / "erratic.db", explain(demo / "erratic.db")
    group = explained["queue"][0]
    first = next(each for each in explained["attempts"] if each["cause"] == group["cause"])
    task, trial, step = first["task"], first["trial"], first["broke_at"]
    before = show(run, task, trial)
    with viewing(demo, "--gate", demo / "gate.toml") as address:
        page.goto(address)
        page.get_by_role("link", name="erratic.db").click()
        expect(page.get_by_role("heading", name="Gate: fail")).to_be_visible()
        page.get_by_role("link", name=group["cause"]).click()
        expect(page.locator(".broken")).to_contain_text(f"Step {step}Broke here")
        expect(page.locator("#diagnosis")).to_contain_text(first["explanation"])
        expect(page.locator(".repair")).to_have_count(len(first["edits"]))
        press(page, "b", "6")
        expect(page.locator(".broken")).to_contain_text("labelled policy")
        labelled = show(run, task, trial)["steps"][step - 1]
        assert (labelled["verdict"], labelled["source"]) == ("policy", "label")
        assert json_from("calibrate", run, cwd=demo)["labels"]["stored"] == 1
        page.reload()
        expect(page.locator("[aria-current=step]")).to_contain_text("labelled policy")
        press(page, "u")
        expect(page.locator("#toast")).to_contain_text("no label")
    assert show(run, task, trial) == before
    assert "holds no label" in tracegrade("calibrate", run, cwd=demo, code=2).stderr


def test_judged_scores_are_provisional_and_quick_labels_on_outcomes_reach_calibrate(page, out):
    with MockServer(by_keyword) as server:
        evaluate(echo_suite({"t": "sorry"}), agent=echo, judge=judge_at(server), trials=1, out=out)
    with viewing(out.parent) as address:
        page.goto(address)
        expect(figure(page, "Success rate")).to_contain_text("provisional")
        page.get_by_role("link", name="t, trial 0: failed").click()
        expect(page.locator("[data-criterion]", has_text="thanks")).to_contain_text("unmetas the transcript shows")
        expect(page.locator("h1")).to_contain_text(re.compile("trial 0.*provisional"))
        press(page, "o", "y", "j", "x", "y")
        expect(page.locator("[data-criterion]").filter(has_text="Label✓pass")).to_have_count(2)
    found = json_from("calibrate", out, cwd=out.parent)["judge"]["criteria"]
    assert (found["labels"], found["agreement"]["numerator"]) == (2, 1)


def test_a_run_in_progress_appears_and_is_followed_to_its_end(page, out):
    may_finish = threading.Event()

    def agent(conversation, tools):
        if conversation.task == "slow":
            may_finish.wait()
        return scripted(refund())(conversation, tools)

    suite = Suite("shop", make_shop(), [refund_task("quick"), refund_task("slow")])
    with viewing(out.parent) as address, ThreadPoolExecutor() as pool:
        page.goto(address)
        expect(page.get_by_text("No run here yet")).to_be_visible()
        running = pool.submit(evaluate, suite, agent=agent, trials=1, out=out)
        try:
            page.get_by_role("link", name="run.db").click()
            expect(page.locator(".heading .progress")).to_have_text("running, 1 of 2")
        finally:
            may_finish.set()
        expect(page.locator(".heading")).to_contain_text(re.compile("finished.*2 passed"))
        running.result()
    expect(page.locator("#lost")).to_contain_text("The server has stopped")
    expect(page.locator("#queue")).to_contain_text("Nothing to fix")
    page.get_by_role("link", name="Attempts").click()
    page.locator(".cell").first.click()
    expect(page.locator("main")).to_have_text("This was not loaded before the server stopped.")


def test_the_files_figures_are_those_of_the_report(page, report, demo_runs):
    summary = summarize(demo_runs / "erratic.db")
    page.goto(report)
    for name, key in (("Success rate", "success_rate"), ("Argument accuracy", "argument_accuracy")):
        expect(figure(page, name)).to_have_text(formatting.percent(summary[key]["value"]))
    expect(figure(page, "Steps per success")).to_have_text(formatting.number(summary["steps_per_success"]["value"]))
    expect(page.locator("svg.chart")).to_have_count(3)
    expect(page.get_by_text(summary["suite_digest"])).to_be_visible()


def test_numbers_are_rounded_as_in_the_terminal(page):
    rates = [None, 0.0001, 0.9999, *(part / whole for whole in (7, 16, 80, 320) for part in range(whole + 1))]
    amounts = [None, 0, 0.00012, 0.03125, 0.5, 1.125, 2.25, 2.75, 99.96, 100.5, 101.5, 1234567.891]
    script = """async ([rates, amounts]) => {
        const { percent, number, money } = await import("viewer/format.js");
        return [rates.map((x) => percent(x)), amounts.map(number), amounts.map(money)];
    }"""
    page.set_content(f'<script type="importmap">{assembly._import_map()}</script>')
    expected = [
        list(map(formatting.percent, rates)),
        list(map(formatting.number, amounts)),
        list(map(formatting.money, amounts)),
    ]
    assert page.evaluate(script, [rates, amounts]) == expected


def test_each_filter_narrows_the_grid_and_stays_in_the_link(page, report, demo_runs):
    run = demo_runs / "erratic.db"
    summary, group = summarize(run), explain(run)["queue"][0]
    shown = [show(run, task["task"], trial) for task in summary["by_task"] for trial in range(3)]
    cancelling = sum(
        any(call["tool"] == "cancel_order" for s in each["steps"] for call in s["calls"]) for each in shown
    )
    lit = page.locator(".grid .cell:not(.dimmed)")
    page.goto(f"{report}#/attempts?run=erratic.db")
    for name, choice, attempts in (
        ("status", "failed", summary["attempts"]["failed"]),
        ("tag", "refund", sum("refund" in each["tags"] for each in shown)),
        ("tool", "cancel_order", cancelling),
        ("cause", group["cause"], group["count"]),
    ):
        page.select_option(f"#filter-{name}", choice)
        page.reload()
        expect(lit).to_have_count(attempts)
        page.select_option(f"#filter-{name}", "")
    press(page, "/", *"refund-damaged")
    expect(lit).to_have_count(3)
    lit.first.focus()
    press(page, "ArrowRight", "Enter")
    expect(page.locator("h1")).to_contain_text("refund-damaged / trial 1")


def test_a_flipped_task_leads_to_both_traces(page, report, demo_runs):
    compared = compare(demo_runs / "steady.db", demo_runs / "erratic.db")
    page.goto(report)
    page.get_by_role("link", name="Comparison").click()
    expect(page.locator("svg.chart").first).to_contain_text(f"{compared['difference']['low'] * 100:+.1f}")
    page.get_by_role("link", name=compared["regressed"][0], exact=True).click()
    expect(page.locator(".paired h2")).to_have_text([re.compile("erratic.*failed"), re.compile("steady.*passed")])


def test_runs_ticked_in_the_list_are_compared(page, tmp_path):
    for name, marks, cost in (("a", "+-", 0.01), ("b", "++", 0.04), ("c", "--", 0.02)):
        run_grid(tmp_path / f"{name}.db", {"t": marks, "u": "++"}, cost=cost)
    with viewing(tmp_path) as address:
        page.goto(address)
        for name in "abc":
            page.get_by_label(f"Compare {name}.db").check()
        page.get_by_role("button", name="Compare the ticked runs").click()
        expect(page.get_by_role("img", name="B: 100.0% at $0.0400")).to_be_visible()
        expect(page.get_by_role("heading", name=re.compile("Success of . against"))).to_have_count(3)


def test_the_state_at_each_step_is_the_one_that_the_run_rebuilds(page, out):
    box = Environment({"rows": [1, 2, 3], "a/b": {"gone": 1}, "id": 0})

    @box.tool
    def edit(state, stage: int) -> str:
        """Change the state."""
        if stage == 1:
            state["rows"].insert(1, 9)
            state["id"] = 2**53 + 1
        else:
            del state["rows"][0], state["a/b"]["gone"]
            state["a/b"]["__proto__"] = 5
        return "ok"

    task = Task("t", prompt="Edit.", state={"/id": 7}, expect={"/id": 1})
    agent = scripted(("edit", {"stage": 1}), ("edit", {"stage": 2}))
    run = evaluate(Suite("box", box, [task]), agent=agent, trials=1, out=out)
    opened(page, run, "trace?run=run.db&task=t&trial=0")
    for step in (0, 1, 2):
        page.get_by_label("Step of the state").fill(str(step))
        state = run.state_at("t", 0, step)
        leaves = [*enumerate(state["rows"]), *state["a/b"].items(), ("id", state["id"])]
        while (closed := page.locator(".tree details:not([open]) > summary")).count():
            closed.first.click()
        expect(page.locator(".leaf")).to_have_count(len(leaves))
        found = [text.removeprefix("● ") for text in page.locator(".leaf").all_inner_texts()]
        assert sorted(found) == sorted(f"{key}: {value}" for key, value in leaves)


def test_parallel_calls_and_a_passing_trial_side_by_side(page, out):
    def agent(conversation, tools):
        return scripted([LOOK, ("find_order", {"email": "a@b"})], refund(25 - conversation.trial))(conversation, tools)

    suite = Suite("shop", make_shop(), [refund_task("t")])
    opened(page, evaluate(suite, agent=agent, trials=2, out=out), "trace?run=run.db&task=t&trial=1", suite=suite)
    expect(page.locator("[data-step='1']")).to_contain_text("2 parallel calls")
    expect(page.locator(".repair mark")).to_have_text(["24", "25"])
    press(page, "s")
    expect(page.locator(".parting + .pair .change")).to_have_text([f"/orders/A1/refunded 0 → {n}" for n in (24, 25)])


def test_markup_and_escapes_stay_text_everywhere(page, out):
    task = MARKUP.partition("\x1b")[0]
    suite = Suite("shop", make_shop(), [refund_task(task, prompt=MARKUP, tags=[task])])
    agent = scripted(("set_address", {"order_id": "A1", "address": MARKUP}), (MARKUP, {MARKUP: 1}), says=MARKUP)
    run = evaluate(suite, agent=agent, trials=1, out=out)
    opened(page, run, "attempts?run=run.db", suite=suite)
    page.locator(".grid .cell").click()
    expect(page.locator(".message .prose")).to_have_text(AS_TEXT)
    expect(page.locator("[data-step='3'] .prose")).to_have_text(AS_TEXT)
    expect(page.locator(".change")).to_contain_text(json.dumps(task)[:-1])
    assert page.locator("img, main script").count() == 0
    assert page.title().startswith(task)
    markdown = tracegrade("report", out, "--markdown", cwd=out.parent).stdout
    terminal = tracegrade("show", out, task, "--full", cwd=out.parent).stdout
    assert "&lt;/script&gt;" in markdown and not re.search("[<\x1b\u202e]", markdown)
    assert "\\x1b[31m" in terminal and not re.search("[\x1b\u202e]", terminal)


def test_a_report_over_its_size_keeps_failures_and_says_what_it_left_out(page, out):
    run = run_grid(out, {**{f"t{number}": "++" for number in range(119)}, "bad": "+-"})
    left_out = opened(page, run, max_megabytes=0.02)["left_out"]
    assert 200 < len(left_out) < 238 and "bad" not in {each["task"] for each in left_out}
    expect(page.get_by_text("does not name a suite that can be loaded")).to_be_visible()
    page.get_by_role("link", name=f"{len(left_out)} traces left out").click()
    expect(page.locator("#matches")).to_contain_text(f"{len(left_out)} attempts")
    expect(page.locator(".grid tbody tr")).to_have_count(100)
    page.get_by_role("button", name="Next").click()
    page.get_by_role("link", name="t118, trial 1: passed, trace left out").click()
    expect(page.get_by_role("alert")).to_contain_text("not in the file")


def test_a_run_with_nothing_scored_shows_no_zero(page, out):
    opened(page, run_grid(out, {"t": "EE"}))
    expect(figure(page, "Success rate")).to_have_text("n/a")
    expect(page.locator(".banner.warn")).to_contain_text("2 attempts errored")
    expect(page.locator("#queue")).to_contain_text("Fix what errored")
    page.get_by_role("link", name="Attempts").click()
    page.get_by_role("link", name="t, trial 1: errored").click()
    expect(page.locator(".banner.warn")).to_contain_text("outage")


@needs_shared
def test_an_imported_run_with_no_suite_still_leads_to_the_faulty_step(page, out):
    opened(page, import_traces([SHARED / "traces/tau-bench/gpt-4o-airline-4trials.json.xz"], out=out))
    expect(figure(page, "Success rate")).to_have_text("42.0%")
    expect(figure(page, "Cost per success")).to_have_text("unknown")
    expect(page.locator("#queue")).to_contain_text("It began with")
    page.get_by_role("link", name="Attempts", exact=True).last.click()
    page.get_by_role("link", name="0, trial 0: failed").first.click()
    expect(page.locator("#diagnosis")).to_contain_text("comes from step verdicts")
    press(page, "b")
    expect(page.locator("[aria-current=step]")).to_contain_text("nonfree_baggages is 1, the reference has 0")
