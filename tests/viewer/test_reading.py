"""Reading a report in Chromium: code, Markdown, differences, the state, search and two trials side by side."""

import json
import lzma

import pytest
from command import tracegrade
from grids import run_grid
from playwright.sync_api import expect
from shared_data import SHARED, needs_shared
from shop import LOOK, make_shop, refund, refund_task, scripted
from viewing import figure, go, opened, press, step

from tracegrade import Environment, Suite, Task, absent, evaluate, explain, import_traces
from tracegrade.report.viewer import page as assembly

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 7'
LISTING = "\n".join(f"line {number}" for number in range(60)).replace("line 40", "needle of José")
PATCH = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new"
ANSWER = """\
**Fixed** `__init__` in __init__.py:

3. one
4. two

![chart](http://127.0.0.1:9/chart.png) [run](javascript:alert(1)) <b>bold</b>

| a | b |
|---|---|
| 1 | 2 |
"""


def chat_log(path, *exchanges):
    """An unscored run of one conversation, from each call's tool, arguments and reply."""
    messages = [{"role": "user", "content": "Fix it."}]
    for number, (tool, arguments, reply) in enumerate(exchanges):
        asked = {"id": f"c{number}", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": reply})
    path.write_text(json.dumps({"messages": [*messages, {"role": "assistant", "content": ANSWER}]}))
    return import_traces([path], out=path.with_name("run.db"))


def test_a_coding_trace_is_lines_trees_and_markdown_and_can_be_searched(page, tmp_path):
    run = chat_log(
        tmp_path / "log.jsonl",
        ("write", {"path": "a.py", "text": "def f():\n    return 1\n"}, ""),
        ("bash", {"command": "python a.py"}, json.dumps({"output": TRACEBACK, "exit_code": 1})),
        ("bash", {"command": "cat big"}, json.dumps({"files": [{"name": "big" * 50, "text": LISTING}]})),
        ("lookup", {"id": 1}, json.dumps({"rows": [{"note": "filler " * 30}, {"owner": "Zoë Quist"}]})),
        ("bash", {"command": "git diff"}, PATCH),
        ("bash", {"command": "make"}, "<returncode>2</returncode>\n<output>no rule</output>"),
    )
    opened(page, run, "attempts?run=run.db")
    page.locator("#search").fill('"zoë quist" josé')
    page.locator(".excerpt", has_text="Zoë Quist").click()
    expect(page.locator("mark.found")).to_have_text(["José", "Zoë Quist"])
    page.locator("#search").fill("needle")
    press(page, "Enter", "Escape")
    expect(step(page, 3)).to_have_attribute("aria-current", "step")
    expect(page.locator("mark.found")).to_be_in_viewport()
    expect(step(page, 4).locator(".leaf")).to_have_count(0)

    assert step(page, 1).locator(".row").all_text_contents() == ["def f():", "    return 1"]
    assert step(page, 2).locator(".row").all_text_contents() == TRACEBACK.split("\n")
    expect(step(page, 5).locator(".row.added").last).to_have_text("+new")
    assert "\\n" not in page.locator(".conversation").inner_text()
    for key, number, mark in (("f", 6, "exit 2"), ("f", 2, "exit 1"), ("F", 6, "exit 2")):
        press(page, key)
        expect(step(page, number)).to_have_attribute("aria-current", "step")
        expect(step(page, number).locator(".result .badge").last).to_contain_text(mark)

    answer = step(page, 7).locator(".prose")
    expect(answer.locator("strong, code, li[value='3'], td")).to_have_text(["Fixed", "__init__", "one", "1", "2"])
    expect(answer).to_contain_text("in __init__.py")
    expect(answer).to_contain_text(ANSWER.splitlines()[5])
    expect(answer.locator("a, img, b")).to_have_count(0)
    press(page, "r")
    assert answer.text_content() == ANSWER


def test_the_touched_record_is_at_its_step_and_the_tree_keeps_its_place(page, out):
    orders = {
        f"o{n * 7919 % 1000}": {"owner": f"user{n}", "status": "open", "city": "Oslo", "tags": ["a", "b", "c"]}
        for n in range(1000)
    }
    box = Environment({"orders": orders, "terms": "word " * 100 + "Monday", "file": LISTING, "gone": 1})

    @box.tool
    def edit(state, stage: int) -> str:
        """Change the state."""
        if stage == 1:
            state["orders"]["o777"]["status"] = "closed"
            state["orders"]["o777"]["tags"][2] = "C"
        else:
            del state["orders"]["o777"]["tags"][0]
            state["terms"] = state["terms"].replace("Monday", "Friday")
            state["file"] = state["file"].replace("line 58", "the end")
        return "ok"

    expected = {"/gone": absent(), "/terms": "word " * 100 + "Sunday", "/orders/o1": absent()}
    task = Task("t", prompt="Edit.", expect=expected)
    agent = scripted(("edit", {"stage": 1}), ("edit", {"stage": 2}))
    opened(page, evaluate(Suite("box", box, [task]), agent=agent, trials=1, out=out), "trace?run=run.db&task=t&trial=0")
    sides = step(page, 1).locator(".before-after > div")
    expect(sides).to_contain_text(['status: "open"', 'status: "closed"'])
    expect(sides.first).to_contain_text(orders["o777"]["owner"])
    expect(step(page, 2).locator(".change", has_text="/terms").locator("del, ins")).to_have_text(["Monday", "Friday"])
    expect(step(page, 2).locator(".row.removed, .row.added")).to_have_text(["- line 58", "+ the end"])
    expect(page.locator(".compared > del, .compared > ins")).to_contain_text(["Sunday", "Friday", "(absent)"])
    assert "$absent" not in page.locator("main").inner_text()

    state = page.locator("#state")
    tags = state.locator("details", has=page.locator("> summary", has_text="tags")).first
    expect(tags.locator(".gone, .leaf")).to_have_text(['● removed 0: "a"', '0: "b"', '● 1: "C"'])
    state.locator("summary", has_text="o2 ").click()
    press(page, "j")
    page.get_by_label("Step of the state").fill("0")
    expect(state.locator(".leaf", has_text="status")).to_have_text(['status: "open"'] * 2)
    page.get_by_label("Search the state").fill("user613")
    expect(state.locator(".leaf", has_text="owner")).to_have_text('owner: "user613"')
    expect(state).to_contain_text("Found in 1 of 1,000")


def test_trials_are_aligned_by_their_calls_and_the_other_can_be_chosen(page, out):
    find = ("find_order", {"email": "a@b"})

    def agent(conversation, tools):
        looks = [[find, LOOK]] if conversation.trial == 3 else [LOOK, find]
        if conversation.trial == 0:
            looks = []
        amount = 24 if conversation.trial == 1 else 25
        return scripted(*looks, refund(amount), says=f"I sent you **{amount}** dollars.")(conversation, tools)

    suite = Suite("shop", make_shop(), [refund_task("t")])
    run = evaluate(suite, agent=agent, trials=4, out=out)
    opened(page, run, "trace?run=run.db&task=t&trial=1", suite=suite)
    press(page, "s")
    assert explain(run, suite=suite)["flaky"][0]["passing"]["trial"] == 2
    expect(page.get_by_label("The other trial")).to_have_value("2")
    page.get_by_label("The other trial").select_option("3")
    expect(page.locator(".parting + .pair .step b").filter(has_text="Step")).to_have_text(["Step 3", "Step 2"])
    expect(page.locator(".how-unlike")).to_have_text(
        [f"≠ other arguments than step {n} of the other trial" for n in (2, 3)]
    )
    expect(page.locator(".prose strong .unlike")).to_have_text(["24", "25"])
    expect(page.locator(".prose .unlike")).to_have_count(2)
    go(page, "trace?run=run.db&task=t&trial=2&beside=3")
    expect(page.locator(".paired")).to_contain_text("calls are the same in both")


def test_the_alignment_is_a_longest_common_subsequence(page):
    script = """async () => {
        const { aligned } = await import("viewer/sequences.js");
        let seed = 1;
        const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
        const word = () => Array.from({ length: random(9) }, () => "abc"[random(3)]);
        return Array.from({ length: 300 }, () => [word(), word()]).map((both) => [...both, aligned(...both)]);
    }"""

    def longest(left, right):
        lengths = [0] * (len(right) + 1)
        for one in left:
            above = lengths[:]
            for at, two in enumerate(right):
                lengths[at + 1] = above[at] + 1 if one == two else max(above[at + 1], lengths[at])
        return lengths[-1]

    page.set_content(f'<script type="importmap">{assembly._import_map()}</script>')
    for left, right, parts in page.evaluate(script):
        assert [[item for part in parts for item in part[side]] for side in ("left", "right")] == [left, right]
        assert sum(part["isSame"] and part["left"] == part["right"] for part in parts) == longest(left, right)


@needs_shared
def test_real_trials_part_at_their_first_different_call(page, tmp_path):
    with lzma.open(SHARED / "traces/tau-bench/gpt-4o-airline-4trials.json.xz") as file:
        (tmp_path / "31.json").write_text(json.dumps([each for each in json.load(file) if each["task_id"] == 31]))
    run = import_traces([tmp_path / "31.json"], out=tmp_path / "run.db")
    opened(page, run, "trace?run=run.db&task=31&trial=1&beside=closest")
    expect(page.locator(".parting + .pair .step").first).to_have_attribute("data-step", "11")


def test_a_users_own_calls_are_shown_as_theirs_and_found(page, tmp_path):
    toggle = {"id": "u1", "name": "toggle_airplane_mode", "arguments": {}, "requestor": "user"}
    messages = [
        {"role": "user", "content": "No signal."},
        {"role": "assistant", "content": "Turn airplane mode off."},
        {"role": "user", "content": None, "tool_calls": [toggle]},
        {"role": "tool", "id": "u1", "content": "Signal: excellent", "requestor": "user"},
        {"role": "user", "content": "It works."},
        {"role": "assistant", "content": "Good."},
    ]
    simulation = {"id": "s", "task_id": "t", "trial": 0, "messages": messages, "reward_info": {"reward": 1.0}}
    simulations = [simulation | {"termination_reason": "user_stop"}]
    (tmp_path / "tau2.json").write_text(json.dumps({"info": {}, "tasks": [{"id": "t"}], "simulations": simulations}))
    opened(page, import_traces([tmp_path / "tau2.json"], out=tmp_path / "run.db"), "attempts?run=run.db&q=excellent")
    page.locator(".excerpt").click()
    own = page.locator(".message", has_text="the user's own call")
    expect(own.locator(".signature, mark")).to_have_text(["toggle_airplane_mode()", "excellent"])
    expect(page.locator(".step .call")).to_have_count(0)


@pytest.fixture
def gated(tmp_path):
    """A run that fails `must_pass`, with a baseline that has one task more."""
    run_grid(tmp_path / "main.db", {"key": "++", "other": "++", "old": "++"})
    (tmp_path / "gate.toml").write_text('must_pass = ["key"]\nbaseline = "main.db"\ncommon_tasks = true')
    return run_grid(tmp_path / "run.db", {"key": "+-", "other": "-E"})


def test_links_keep_the_gates_tasks_and_the_common_ones(page, gated, tmp_path):
    opened(page, gated, gate=tmp_path / "gate.toml")
    page.locator("#gate tr", has_text="must_pass").get_by_role("link").click()
    expect(page.locator(".grid .name")).to_have_text(["key"])
    page.get_by_role("button", name="Only the tasks at fault").click()
    page.select_option("#filter-status", "errored")
    expect(page.locator(".grid td:last-child")).to_contain_text(["outage"])
    page.get_by_role("link", name="Comparison").click()
    expect(page.locator("h1")).to_contain_text("2 tasks compared")


def test_a_gate_that_does_not_fit_writes_no_report(gated, tmp_path):
    (tmp_path / "gate.toml").write_text('must_pass = ["nothing"]')
    done = tracegrade("report", "run.db", "--html", "a.html", "--gate", "gate.toml", cwd=tmp_path, code=2)
    assert "fits no task" in done.stderr and not (tmp_path / "a.html").exists()


def test_the_overview_says_each_thing_once_fits_a_phone_and_keeps_its_theme(page, out):
    suite = Suite("shop", make_shop(), [refund_task("a" * 90), refund_task("b", rubric=["It is polite."])])
    run = evaluate(
        suite, agent=lambda talk, tools: scripted(refund(len(talk.task) * 25))(talk, tools), trials=1, out=out
    )
    page.set_viewport_size({"width": 390, "height": 800})
    opened(page, run, suite=suite)
    expect(figure(page, "Argument accuracy")).to_have_text("50.0%")
    text = page.locator("main").inner_text()
    assert (text.count("Argument accuracy"), text.count("Success rate"), text.count("`")) == (1, 1, 0)
    assert text.index("What to fix first") < text.index("tracegrade grade RUN") < text.index("Success rate")
    expect(page.locator("svg.chart")).to_have_count(0)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Light / dark").click()
    for link in ("#queue a.strong", "#tabs a:text('Attempts')", "#tabs a:text('Overview')"):
        page.locator(link).click()
        assert page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)
