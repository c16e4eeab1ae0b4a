"""What a recording infers, how it resumes, and how drafts are added to a file."""

import asyncio
import csv

import pytest

from tracegrade import InfrastructureError, InputError, any_of, draft, evaluate, load_suite, regex
from tracegrade.drafting.outcomes import outcomes_of
from tracegrade.drafting.says import Answer, says_of
from tracegrade.grading.said import is_said
from tracegrade.suite.yaml_files import parse_yaml

ENVIRONMENT = '''\
import datetime, hashlib, uuid
from tracegrade import Environment

env = Environment({
    "users": {"1": {"email": "ann@corp.io", "plan": "basic"}, "2": {"email": "bo@corp.io", "plan": "basic"}},
    "hashes": [hashlib.md5(b"cy@corp.io").hexdigest()], "cases": {}, "trial_ends": None, "note": "old",
})

@env.tool
def open_case(state, queue: str, gist: str) -> dict:
    """Open a case."""
    state["cases"][id := uuid.uuid4().hex] = {"queue": queue, "gist": gist, "urgent": False}
    return {"case": id}

@env.tool
def hurry(state, case: str) -> str:
    """Mark a case urgent."""
    state["cases"][case]["urgent"] = True
    return "ok"

@env.tool
def start_trial(state, weeks: int) -> str:
    """Start a trial."""
    state["trial_ends"] = str(datetime.date.today() + datetime.timedelta(weeks=weeks))
    return "ok"

@env.tool
def upgrade(state, email: str) -> str:
    """Upgrade a plan."""
    next(user for user in state["users"].values() if user["email"] == email)["plan"] = "pro"
    return "ok"

@env.tool
def find_hashed(state, email: str) -> list:
    """Find a subscriber."""
    return [each for each in state["hashes"] if each == hashlib.md5(email.encode()).hexdigest()]

@env.tool
def set_note(state, note: str) -> str:
    """Replace the note."""
    state["note"] = note
    return "ok"
'''


def agent(conversation, tools):
    words, trial = ["it broke", "does not start", "stopped working"], conversation.trial
    match conversation.messages[-1]["content"]:
        case "case":
            case = tools.open_case(queue="repairs", gist=words[trial])
            tools.hurry(case=case["case"])
        case "unsure":
            tools.open_case(queue=["repairs", "sales", "repairs"][trial], gist=words[trial])
        case "trial":
            tools.start_trial(weeks=2)
        case "some trial":
            tools.start_trial(weeks=1 + trial % 2)
        case "upgrade":
            tools.upgrade(email=conversation.context["email"])
        case "subscribed?":
            tools.find_hashed(email=conversation.context["email"])
        case "note":
            tools.set_note(note=words[trial])
    return "Done."


@pytest.fixture
def record(tmp_path):
    (tmp_path / "env.py").write_text(ENVIRONMENT)

    def record(*tickets, **options):
        with (tmp_path / "t.csv").open("w") as file:
            rows = [each if isinstance(each, tuple) else (each, "ann@corp.io") for each in tickets]
            csv.writer(file).writerows([("Text", "From"), *rows])
        options = {"agent": agent, "suite": tmp_path / "env.py", "context": {"email": "From"}, **options}
        result = draft(tmp_path / "t.csv", tmp_path / "tasks.yaml", record=True, **options)
        return result, parse_yaml((tmp_path / "tasks.yaml").read_text())["tasks"]

    return record


def test_free_text_ids_and_dates_are_no_part_of_the_goal_and_choices_are(record, tmp_path):
    result, (case, unsure, trial, some_trial, note) = record("case", "unsure", "trial", "some trial", "note")
    assert result["free_text"] == ["open_case.gist", "set_note.note"]
    assert case["expect"] == {"/cases": {"$added": {"queue": "repairs", "gist": {"$regex": r"\S"}, "urgent": True}}}
    assert case["reference"][1] == {"hurry": {"case": {"$returned": 1, "at": "/case"}}}
    queues = [(each["expect"]["/cases"]["$added"]["queue"], each["trials"]) for each in unsure["candidates"]]
    assert queues == [("repairs", 2), ("sales", 1)] and "expect" not in unsure
    assert "expect" not in trial and len(some_trial["candidates"]) == 2
    assert "does nothing would pass" in note["needs"]
    run = evaluate(tmp_path / "tasks.yaml", agent=agent, trials=3, out=tmp_path / "again.db")
    passed = [each.trace.task for each in run.attempts() if each.status == "passed"]
    assert sorted(passed) == ["ticket-1"] * 3 + ["ticket-3"] * 3
    idle = evaluate(
        tmp_path / "tasks.yaml", agent=lambda *_: "Sorry, I can't help.", trials=1, out=tmp_path / "idle.db"
    )
    assert "passed" not in {each.status for each in idle.attempts()}
    traces = {"ticket-1": [each.trace for each in run.attempts() if each.trace.task == "ticket-1"]}
    [again] = asyncio.run(outcomes_of(load_suite(tmp_path / "tasks.yaml"), traces))["ticket-1"]
    assert again["expect"] == case["expect"]


def test_a_recording_that_its_budget_stops_drafts_the_tickets_that_it_paid_for(record):
    def costly(conversation, tools):
        conversation.report_usage(1, 1, cost=1)
        return agent(conversation, tools)

    _, tasks = record("case", "trial", "unsure", agent=costly, max_run_cost=3, concurrency=1)
    assert [task["prompt"] for task in tasks] == ["case"]


def test_free_text_that_trials_showed_stays_free_for_a_single_attempt(record, tmp_path):
    record("case")
    _, (first, added) = record(("case", "bo@corp.io"), trials=1)
    assert added["expect"] == first["expect"]
    run = evaluate(tmp_path / "tasks.yaml", agent=agent, trials=1, out=tmp_path / "again.db")
    traces = {each.trace.task: [each.trace] for each in run.attempts()}
    [again] = asyncio.run(outcomes_of(load_suite(tmp_path / "tasks.yaml"), traces))["ticket-1"]
    assert again["expect"] == first["expect"]


def test_subjects_are_not_recorded_while_another_column_may_hold_the_request(tmp_path):
    (tmp_path / "env.py").write_text(ENVIRONMENT)
    (tmp_path / "t.csv").write_text("Subject,First post\ntrial,May I try it for two weeks?\n")
    options = {"suite": tmp_path / "env.py", "record": True, "agent": agent, "trials": 1}
    with pytest.raises(InputError, match="--column 'prompt=First post'"):
        draft(tmp_path / "t.csv", tmp_path / "tasks.yaml", **options)
    assert draft(tmp_path / "t.csv", tmp_path / "tasks.yaml", columns={"prompt": "Subject"}, **options)["tasks"] == 1


def test_a_task_that_its_stand_in_would_break_is_left_out_unless_the_data_may_stay(record, tmp_path):
    tickets = ("upgrade", "bo@corp.io"), ("subscribed?", "cy@corp.io")
    result, [task] = record(*tickets)
    assert task["state"] == {"/users/2/email": task["context"]["email"]}
    assert "corp.io" not in (tmp_path / "tasks.yaml").read_text()
    assert "--keep-personal-data" in next(iter(result["left_out"]))
    assert record(*tickets, keep_personal_data=True)[1][1]["context"] == {"email": "cy@corp.io"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_new_requests_are_added_and_the_rest_of_the_file_stays(record, tmp_path, newline):
    file = tmp_path / "tasks.yaml"
    head, tail = "environment: env.py\ntasks:\n  # mine\n  - {id: ticket-1, prompt: Hi, says: x}\n", "name: mine\n"
    file.write_text(head + tail, newline=newline)
    record(("upgrade", "bo@corp.io"))
    result, tasks = record(("upgrade", "ann@corp.io"), ("Upgrade ", "bo@corp.io"))
    assert (result["tasks"], result["known"], result["recording"]["attempts"]) == (1, 1, 3)
    assert [task["id"] for task in tasks] == ["ticket-1", "ticket-1-2", "ticket-1-3"]
    text = file.read_bytes().decode()
    assert text.startswith(head.replace("\n", newline)) and text.endswith(tail.replace("\n", newline))


@pytest.mark.parametrize("text", ["", "a: [", "services: {web: x}", "tasks: [{id: a, prompt: b, says: c}]"])
def test_a_file_that_cannot_be_added_to_is_left_alone(record, tmp_path, text):
    (tmp_path / "tasks.yaml").write_text(text)
    with pytest.raises(InputError, match=r"tasks\.yaml"):
        record("trial")
    assert (tmp_path / "tasks.yaml").read_text() == text and not (tmp_path / "runs").exists()


def test_the_same_command_finishes_a_recording_without_repeating_attempts(record):
    made, is_down = [], [True]

    def flaky(conversation, tools):
        if is_down and conversation.task == "ticket-2":
            raise InfrastructureError("the server is down")
        made.append(conversation.task)
        return agent(conversation, tools)

    result, tasks = record("trial", "upgrade", agent=flaky, trials=1)
    assert (len(tasks), result["recording"]["complete"]) == (1, False)
    is_down.clear()
    result, tasks = record("trial", "upgrade", agent=flaky, trials=1)
    assert (len(tasks), result["recording"]["complete"], made) == (2, True, ["ticket-1", "ticket-2"])


@pytest.mark.parametrize(
    ("result", "replies", "right", "wrong"),
    [
        ('{"id": "B7", "balance": "1204.50"}', ["B7 holds $1,204.50."], "It is 1204.5 dollars", "B7 holds $12."),
        ('{"status": "in_transit"}', ["It is in transit."], "It's on its way!", "It is lost."),
        ('{"due": "2031-03-04T10:00:00"}', ["Due on March 4, 2031."], "4 March 2031", "March 5, 2031"),
        ('{"age_days": 44, "total": 9.5}', ["At 44 days old it is worth 9.50."], "9.5, after 45 days", "44 days"),
        ('{"tier": "gold", "points": 70}', ["Gold, 70 points.", "You are gold."], "Gold tier.", "Silver, 70 points."),
        ('{"item_id": "5512", "price": 8.25}', ["Item 5512 costs 8.25."], "It costs $8.25.", "5512 costs 9."),
        ("{}", ["Sorry, returns end after 14 days."], "We can't: the limit is 14 days.", "Sorry, I can't do returns."),
        ("The flight is delayed.", ["Your flight is delayed."], "Delayed, I fear.", "Your flight is on time."),
        ('{"status": "shipped"}', ["It has shipped."], "No delay: it was **dispatched**.", "It hasn't shipped yet."),
        ('{"status": "DELIVERED"}', ["Delivered."], "It was delivered.", "It has not been delivered."),
        ('{"total_cents": 131050}', ["You pay $1,310.50."], "1310.5 dollars", "You pay $131,050."),
        ("{}", ["Sorry, 14:00 is the latest.", "We cannot go past 14:00."], "2 pm, I'm afraid.", "Sorry, 11:00."),
        ("{}", ["I can't find it.", "It was not found."], "There's no order like that.", "Sorry, I can't help."),
        ("{}", ["We don't allow pets."], "I'm afraid you must leave a pet.", "No problem, pets are welcome!"),
        (
            '{"rate": "non-refundable"}',
            ["Sorry, it is non-refundable."],
            "That rate isn't refundable.",
            "Sorry to hear that. I cancelled your non-refundable stay. Don't hesitate to write.",
        ),
    ],
)
def test_says_accepts_other_wording_and_not_other_facts(result, replies, right, wrong):
    def matcher(spec):
        return (
            spec
            if not isinstance(spec, dict)
            else regex(spec["$regex"])
            if "$regex" in spec
            else any_of(*spec["$any_of"])
        )

    says = list(
        map(matcher, says_of([Answer([each], "And B7?", [(result, None)], "", {"return"}) for each in replies]))
    )
    assert [all(is_said(each, text) for each in says) for text in (right, wrong, "And B7? Done.")] == [
        True,
        False,
        False,
    ]
