"""The served page as a place to decide: causes and their evidence, a folder's history, and reviewing drafts."""

import json
import shutil
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from viewing import press, step, viewing

from tracegrade import InputError, evaluate, explain, history, view
from tracegrade.report.formatting import percent

HOTEL = """
from tracegrade import Environment, Suite, Task, call

rooms = {"R101": {"name": "Double room", "view": "garden"}, "R204": {"name": "Double room", "view": "sea"}}
hotel = Environment({"rooms": rooms, "stay": {"room": None, "nights": 0}})

@hotel.tool
def list_rooms(state) -> list:
    "List the rooms."
    return [{"room_id": id, **room} for id, room in state["rooms"].items()]

@hotel.tool
def book(state, room_id: str, nights: int) -> str:
    "Book a room."
    state["stay"] = {"room": room_id, "nights": nights}
    return "ok"

asked = {"prompt": "I want the room with a sea view.", "replies": ["Yes, go ahead."]}
tasks = [Task(id, **asked, reference=[call("book", room_id="R204", nights=2)]) for id in ("room", "nights", "fine")]
suite = Suite("hotel", hotel, tasks, policy="Be brief. %s")
"""
DRAFT = """\
  - id: {0}  # from a ticket
    tags: [unreviewed]
    prompt: Book <b>{0}</b>.
    expect: {{/stay/nights: 2}}
"""
DRAFTS = f"# Drafts.\nenvironment: hotel.py\ntasks:\n{''.join(map(DRAFT.format, 'abc'))}"


def clerk(slips):
    def agent(conversation, tools):
        room = "R101" if slips and conversation.task == "room" else "R204"
        if len(conversation.messages) < 3:
            tools.list_rooms()
            return f"I suggest {room}. Shall I book it?"
        tools.book(room_id=room, nights=3 if slips and conversation.task == "nights" else 2)
        return "Your confirmation number is QP77X2." if room == "R101" else "Done."

    return agent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("hotel")
    for name, rule in {"a": "Ask for the <view>.", "b": "Sell garden rooms."}.items():
        (home / "hotel.py").write_text(HOTEL % rule)
        evaluate(home / "hotel.py", agent=clerk(name == "b"), trials=1, out=home / f"runs/{name}.db")
    (home / "gate.toml").write_text('min_success = 0.9\nbaseline = "runs/a.db"')
    (home / "tasks.yaml").write_text(DRAFTS)
    return home


@pytest.fixture(scope="module")
def address(folder):
    with viewing(folder / "runs", "--gate", folder / "gate.toml", "--review", folder / "tasks.yaml") as address:
        yield address


def test_the_queue_leads_to_the_root_the_records_and_the_changed_prompt(page, folder, address):
    found = explain(folder / "runs/b.db")
    wrong_room = found["attempts"][0]
    page.goto(f"{address}#/overview?run=b.db")
    details = [detail["detail"] for group in found["queue"] for detail in group["details"]]
    expect(page.locator("#queue .detail")).to_have_text(details)
    expect(page.locator(".party")).to_have_text("the agent 100% (2/2)")
    page.get_by_role("link", name="wrong record").click()
    assert (wrong_room["root"]["step"], wrong_room["broke_at"]) == (2, 3)
    expect(step(page, 2).locator("div.root")).to_have_text(f"Began here, with the agent{wrong_room['root_reason']}")
    expect(page.locator(".conversation div.root")).to_have_count(1)
    expect(page.locator(".records tr", has_text="view").locator("td")).to_have_text(["view", "garden", "sea"])
    expect(page.locator(".quote").first).to_contain_text("the user in turn 1")
    expect(page.locator("#diagnosis .diff").filter(has_text="- ")).to_have_text("- Ask for the <view>.")
    expect(step(page, 4).locator(".misstatement")).to_contain_text("QP77X2")
    page.get_by_role("button", name="Go to step 2").click()
    expect(step(page, 2)).to_have_attribute("aria-current", "step")


def test_history_charts_each_interval_and_shows_the_prompts_diff(page, folder, address):
    runs = history(folder / "runs")["suites"][0]["runs"]
    (folder / "runs/link.db").symlink_to(shutil.copy(folder / "runs/b.db", folder / "outside.db"))
    page.goto(f"{address}#/history")
    rates = [[percent(run["success_rate"][key]) for key in ("value", "low", "high")] for run in runs]
    titles = [f"{name}.db: {value}, {low} to {high}" for name, (value, low, high) in zip("ab", rates, strict=True)]
    expect(page.locator(".point title")).to_have_text(titles)
    expect(page.locator("svg[viewBox^='0 0 1000'] .point .whisker")).to_have_count(2)
    expect(page.locator(".in-history .added")).to_have_text("+ Sell garden rooms.")
    expect(page.locator(".card", has_text="Failing tasks")).to_contain_text("nights")
    expect(page.locator("main")).not_to_contain_text("link.db")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("svg[viewBox^='0 0 1000']")).to_have_count(0)
    page.get_by_role("link", name="Compare with #1").click()
    expect(page.get_by_role("heading", name="2 regressed")).to_be_visible()


def test_drafts_are_accepted_rejected_and_edited_in_their_file(page, folder, address):
    file, draft, text = folder / "tasks.yaml", page.locator("#draft h2"), page.locator("#task-text")
    page.goto(address)
    expect(page.locator("#draft")).to_contain_text("Book <b>a</b>.")
    page.evaluate("document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'R', repeat: true, bubbles: true}))")
    for key, then in ("ab", "rc", "ub"):
        press(page, key)
        expect(draft).to_have_text(then)
    accepted = DRAFTS.replace("    tags: [unreviewed]\n", "", 1)
    assert file.read_text() == accepted

    press(page, "e")
    written = text.input_value()
    for old, new, refusal in (("expect", "expcet", "Line 4"), ("id: b", "id: z", "with the id 'b'")):
        text.fill(written.replace(old, new))
        press(page, "Control+Enter")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    assert file.read_text() == accepted
    text.fill(written.replace("<b>b</b>", "a room"))
    press(page, "Control+Enter")
    expect(page.locator(".draft")).to_contain_text("Book a room.")
    assert file.read_text() == accepted.replace("<b>b</b>", "a room")

    file.write_text(changed := file.read_text().replace("nights: 2", "nights: 5"))
    press(page, "A")
    expect(page.locator("#toast")).to_contain_text("was not saved")
    assert file.read_text() == changed
    press(page, "R")
    expect(page.locator(".heading")).to_contain_text("1 accepted, 2 rejected, 0 left")
    assert file.read_text().count("rejected:") == 2


def test_a_decision_needs_the_token_and_the_pages_own_origin_and_names_no_file(folder, address):
    origin, _, query = address.partition("/?")
    undo = {"action": "undo", "version": ""}
    for path, sender, body, status in (
        ("/review", origin, undo, 403),
        (f"/review?{query}", "http://localhost:1", undo, 403),
        (f"/review?{query}", origin, undo | {"file": "other.yaml"}, 400),
    ):
        with pytest.raises(HTTPError) as refused:
            urlopen(Request(origin + path, json.dumps(body).encode(), {"Origin": sender}))
        with refused.value as answer:
            assert answer.status == status
    with pytest.raises(InputError, match="give a task file"):
        view(folder, review=folder / "runs/a.db")
