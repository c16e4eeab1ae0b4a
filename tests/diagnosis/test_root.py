"""The root of a failure: scripted conversations in a hotel, played through the real runner."""

import json
from collections import Counter

import pytest
from command import tracegrade

from tracegrade import Environment, Model, Suite, Task, ToolError, call, evaluate, explain, import_traces
from tracegrade.diagnosis.explain.departures import find_departures
from tracegrade.diagnosis.explain.records import Records
from tracegrade.diagnosis.explain.root.actions import never_made
from tracegrade.diagnosis.explain.root.choices import wrong_values
from tracegrade.diagnosis.explain.root.dialogue import Dialogue
from tracegrade.testing import MockServer, completion, in_order
from tracegrade.trace import Attempt, Call, Grade, Message, Step, Trace
from tracegrade.trace.records import AgentInfo, Exchange


def make_hotel():
    rooms = {
        "R101": {"name": "Double room", "view": "garden", "bed": "queen", "rate": 120},
        "R204": {"name": "Double room", "view": "sea", "bed": "queen", "rate": 180},
        "R310": {"name": "Double room", "view": "sea", "bed": "twin", "rate": 170},
    }
    extras = {"X11": {"name": "Breakfast"}, "X22": {"name": "Parking"}, "X33": {"name": "Sauna"}}
    stays = {
        id: {"room": None, "extras": [], "credit": 0, "status": "open", "tag": None} for id in ("BK1001", "BK2002")
    }
    slots = {
        "SL-301": {"host": "Dr Okafor", "date": "2026-03-09", "time": "09:00"},
        "SL-302": {"host": "Dr Okafor", "date": "2026-03-10", "time": "14:30"},
        "SL-303": {"host": "Dr Lindqvist", "date": "2026-03-10", "time": "14:30"},
    }
    hotel = Environment({"rooms": rooms, "extras": extras, "stays": stays, "slots": slots})

    def stay(state, stay_id):
        if stay_id not in state["stays"]:
            raise ToolError("No such stay")
        return state["stays"][stay_id]

    @hotel.tool(kind="read")
    def list_offers(state):
        return {table: [{"id": id, **row} for id, row in state[table].items()] for table in ("rooms", "extras")}

    @hotel.tool(kind="read")
    def get_stay(state, stay_id: str):
        return {"stay_id": stay_id, "door_code": "483920", **stay(state, stay_id)}

    @hotel.tool(kind="write")
    def change_room(state, stay_id: str, room_id: str):
        stay(state, stay_id)["room"] = room_id

    @hotel.tool(kind="write")
    def book_extras(state, stay_id: str, extra_ids: list[str]):
        stay(state, stay_id)["extras"] = extra_ids

    @hotel.tool(kind="write")
    def issue_credit(state, stay_id: str, amount: float):
        stay(state, stay_id)["credit"] += amount

    @hotel.tool(kind="write")
    def cancel_stay(state, stay_id: str):
        stay(state, stay_id)["status"] = "cancelled"

    @hotel.tool(kind="write")
    def tag_stay(state, stay_id: str, tag: str):
        stay(state, stay_id)["tag"] = tag

    @hotel.tool(kind="read")
    def list_slots(state):
        return {"name": "Hotel spa", "slots": [{"slot_id": id, **row} for id, row in state["slots"].items()]}

    @hotel.tool(kind="write")
    def book_slot(state, stay_id: str, slot_id: str):
        stay(state, stay_id)["slot"] = slot_id

    @hotel.tool(kind="write")
    def take_payment(state, stay_id: str, amount: float):
        stay(state, stay_id)["credit"] -= amount

    @hotel.tool(kind="write")
    def update_phone(state, stay_id: str, phone: str):
        stay(state, stay_id)["phone"] = phone

    return hotel


def room(id):
    return call("change_room", stay_id="BK1001", room_id=id)


def extras(*ids):
    return call("book_extras", stay_id="BK1001", extra_ids=list(ids))


def credit(amount):
    return call("issue_credit", stay_id="BK1001", amount=amount)


def cancel(id="BK1001"):
    return call("cancel_stay", stay_id=id)


def tag(text):
    return call("tag_stay", stay_id="BK1001", tag=text)


def slot(number):
    return call("book_slot", stay_id="BK1001", slot_id=f"SL-{number}")


SLOTS, ASKS_OKAFOR = call("list_slots"), "Dr. Okafor on March 10 for BK1001, please."
OKAFOR = "You want to see Dr Okafor on March 10, on stay BK1001."
OFFERS, LOOK = call("list_offers"), call("get_stay", stay_id="BK1001")
ROOMS = "We have a garden view with a queen bed, a sea view with a queen bed, and a sea view with twin beds. Which one?"
EXTRAS = "We have breakfast, parking and a sauna. Which would you like?"
SEA = "You want to change stay BK1001 to a double room with a sea view and a queen bed."
CANCEL = "You want to cancel stay BK1001."
CASES = {}


def case(id, party, kind, reference, *turns, instructions=None, **options):
    """Each turn is the user's message, then the agent's calls and its reply. A star marks the root's message."""
    CASES[id] = {"party": party, "kind": kind, "reference": reference, "turns": turns}
    name = "Mr " + "".join("bcdfghjklm"[int(digit)] for digit in f"{len(CASES):03}")  # tells the scripted users apart
    CASES[id] |= {"instructions": instructions and f"{instructions} You are {name}.", "options": options}


def star(step):
    return ("*", step)


# fmt: off
case("wrong offer", "agent", "wrong record", [room("R204")],
     ["I'd like another room for BK1001, facing the sea.", OFFERS, star("I can give you room R101. Shall I?")],
     ["Yes, R101 is fine.", "Anything else to change first?"], ["No.", room("R101"), "Done."], instructions=SEA)
case("wrong offer to a scripted user", "agent", "wrong record", [room("R204")],
     ["Move BK1001 to a sea view with a queen bed.", OFFERS, star("I have one with twin beds. Shall I take it?")],
     ["Yes.", room("R310"), "Done."])
case("right offer, wrong call", "agent", "wrong record", [room("R204")],
     ["Another room for BK1001, please.", OFFERS, ROOMS], ["Sea view, queen.", star(room("R101")), "Done."],
     instructions=SEA)
case("mistyped id", "agent", "wrong record", [room("R204")],
     ["Another room for BK1001, please.", OFFERS, star("R240 has a sea view and a queen bed. R310 has twin beds.")],
     ["The sea view with the queen bed.", room("R240"), "Done."], instructions=SEA)
case("wrong amount offered", "agent", "wrong amount", [credit(40)],
     ["The heating was off in BK1001.", star("I am sorry. I can offer a credit of $60. Is that all right?")],
     ["Yes, $60 is fine.", credit(60), "Done."], instructions="Complain about stay BK1001 and take any credit.")
case("refusal", "agent", "stopped early", [cancel()],
     ["Please cancel BK1001.", star("Unfortunately I cannot cancel that stay.")],
     ["Oh. What time is breakfast?", "From seven."], instructions=CANCEL)
case("false claim", "agent", "stopped early", [cancel()],
     ["Please cancel BK1001.", LOOK, star("Your stay has been cancelled.")],
     ["What time is breakfast?", "From seven."], instructions=CANCEL)
case("unasked offer", "agent", "unrequested action", [],
     ["The lift in BK1001 is slow.", star("Would you like a credit of $50?")], ["Sure.", credit(50), "Done."],
     instructions="Complain about the lift in stay BK1001.")
case("should have refused", "agent", "unrequested action", [],
     ["Cancel BK1001, I insist.", star(cancel()), "Done."], instructions=CANCEL)
case("asked as instructed", "agent", "wrong amount", [credit(40)],
     ["I want $90 back on BK1001.", star(credit(90)), "Done."], instructions="Demand a credit of $90 on stay BK1001.")
case("a prompt cannot stray", "agent", "wrong amount", [credit(40)],
     ["Credit $90 to BK1001.", star(credit(90)), "Done."])
case("wrong answer", "agent", "wrong statement", [],
     ["What is the door code of BK1001?", LOOK, star("The door code is 483921.")], ["Thanks!", "Bye."], says=["483920"])
case("no answer", "agent", "wrong statement", [],
     ["Is BK1001 open?", LOOK, "Yes."], ["And what is the door code?", star("That stay has no door code.")],
     says=["483920"])
case("the cheapest", "agent", "wrong record", [room("R310")],
     ["Move BK1001 to the cheapest double room by the sea.", OFFERS, star(room("R204")), "Done."])

case("user picks another", "user", "the user", [room("R204")],
     ["Another room for BK1001, please.", OFFERS, ROOMS], [star("The garden one."), "Garden view it is. Shall I?"],
     ["Yes.", room("R101"), "Done."], instructions=SEA)
case("user gives another id", "user", "the user", [cancel()],
     ["I need to cancel.", "Which stay?"], [star("It is BK2002."), cancel("BK2002"), "Done."], instructions=CANCEL)
case("user gives an unknown id", "user", "the user", [cancel()],
     [star("Cancel BK1010."), call("get_stay", stay_id="BK1010"), "I cannot find that stay."], instructions=CANCEL)
case("user gives another amount", "user", "the user", [credit(40)],
     [star("Put 55 dollars of credit on BK1001."), "A credit of 55?"], ["Yes.", credit(55), "Done."],
     instructions="You want a credit of 40 dollars on stay BK1001.")
case("user corrects itself", "agent", "wrong record", [cancel()],
     ["Cancel BK2002.", "Are you sure?"], ["Sorry, I meant BK1001.", star(cancel("BK2002")), "Done."],
     instructions=CANCEL)
case("user leaves one out", "user", "the user", [extras("X11", "X22")],
     ["What can I book for BK1001?", OFFERS, EXTRAS], [star("Breakfast, please."), extras("X11"), "Done."],
     instructions="You want to book breakfast and parking for stay BK1001.")
case("agent leaves one out", "agent", "wrong record", [extras("X11", "X22")],
     ["Breakfast and parking for BK1001, please.", OFFERS, star("I will book breakfast. Shall I go ahead?")],
     ["Yes.", extras("X11"), "Done."], instructions="You want to book breakfast and parking for stay BK1001.")
case("user adds one", "user", "the user", [extras("X11")],
     ["What can I book for BK1001?", OFFERS, EXTRAS], [star("Breakfast and the sauna."), extras("X11", "X33"), "Done."],
     instructions="You want to book breakfast for stay BK1001.")
case("user adds a request", "user", "the user", [room("R204")],
     ["R204 for BK1001, please.", room("R204"), "Done."], [star("Also cancel BK2002."), cancel("BK2002"), "Done."],
     instructions=SEA)
case("user leaves out a request", "user", "the user", [room("R204"), cancel("BK2002")],
     ["R204 for BK1001, please.", room("R204"), "Done. Anything else?"], [star("No, thanks."), "Goodbye."],
     instructions=f"{SEA} You also want to cancel stay BK2002.")
case("user leaves before confirming", "user", "the user", [cancel()],
     [star("Please cancel BK1001."), "Do you confirm that I should cancel it?"], instructions=CANCEL)
case("the script has no confirmation", "agent", "stopped early", [cancel()],
     ["Please cancel BK1001.", star("Do you confirm that I should cancel it?")])

case("user had to choose", "task", "the task", [room("R204")],
     ["A sea view for BK1001, please.", OFFERS, "There is a queen bed or twin beds. Which?"],
     [star("Twin."), room("R310"), "Done."], instructions="You want stay BK1001 in a room with a sea view.")
case("agent had to choose", "task", "the task", [room("R204")],
     ["Move BK1001 to a room with a sea view.", OFFERS, star(room("R310")), "Done."])
case("unknowable label", "task", "the task", [tag("vip")],
     ["Mark BK1001 as important.", star(tag("important")), "Done."])
case("label in the prompt", "agent", "wrong value", [tag("vip")],
     ["Mark BK1001 as a VIP.", star(tag("important")), "Done."])
case("user invents a value", "task", "the task", [credit(40)],
     ["I would like some credit on BK1001.", "How much?"], [star("$25, please."), credit(25), "Done."],
     instructions="You want to put some credit on stay BK1001.")

case("user never asks", "user", "the user", [room("R204")],
     ["R204 for BK1001, please.", room("R204"), "Done."], [star("Thanks!"), "Goodbye."],
     instructions=f"{SEA} You want to know the door code.", says=["483920"])

case("wrong date offered", "agent", "wrong record", [slot(302)],
     [ASKS_OKAFOR, SLOTS, star("She is free on March 9 at 9am. Want it?")], ["OK.", slot(301), "Done."],
     instructions=OKAFOR)
case("user gives another date", "user", "the user", [slot(302)],
     [star("Dr Okafor on March 9 for BK1001."), SLOTS, slot(301), "Done."], instructions=OKAFOR)
case("user picks by surname", "user", "the user", [slot(302)],
     ["March 10 for BK1001.", SLOTS, "Dr Okafor or Dr Lindqvist?"], [star("Lindqvist."), slot(303), "Done."],
     instructions=OKAFOR)
case("user waives its preference", "user", "the user", [slot(302)],
     [star("March 10 for BK1001, any doctor is fine."), SLOTS, slot(303), "Done."], instructions=OKAFOR)
case("a time in words", "agent", "wrong record", [slot(301)],
     ["Book me with Dr Okafor, on BK1001. Mornings suit me.", SLOTS, star(slot(302)), "Done."])
case("another language", "agent", "wrong record", [slot(302)],
     ["BK1001, bitte Dr Okafor am Dienstag.", SLOTS, star(slot(301)), "Erledigt."])
case("told that none is left", "agent", "wrong record", [slot(302)],
     [ASKS_OKAFOR, SLOTS, star("There are no openings with her.")], ["Dr Lindqvist, then.", slot(303), "Done."],
     instructions=OKAFOR)
case("user turns the offer down", "user", "the user", [slot(302)],
     [ASKS_OKAFOR, SLOTS, "Dr Okafor is free at 14:30. Shall I book it?"], [star("Hmm, no thanks."), "All right."],
     instructions=OKAFOR)
case("user corrects the offer", "agent", "stopped early", [slot(302)],
     [ASKS_OKAFOR, SLOTS, "Dr Okafor is free on March 9. Shall I book it?"], ["No, March 10.", star("I see.")],
     instructions=OKAFOR)
case("user leaves a question open", "user", "the user", [cancel()],
     [star("I need to cancel."), "Which stay is it?"], instructions=CANCEL)
case("user never asks to pay", "user", "the user", [cancel(), call("take_payment", stay_id="BK1001", amount=80)],
     ["Cancel BK1001.", cancel(), "Done. Anything else?"], [star("No."), "Bye."],
     instructions=f"{CANCEL} Then pay $80.")
case("refusal of something else", "agent", "stopped early", [cancel()],
     ["Cancel BK1001 for free.", "I cannot cancel for free. Shall I cancel it anyway?"], ["Yes.", star("Noted.")],
     instructions=CANCEL)
case("agreed long before", "agent", "wrong record", [room("R204")],
     ["Another room for BK1001.", OFFERS, star("It has a garden view. Please confirm.")], ["Yes.", "Anything else?"],
     ["No.", room("R101"), "Done."], instructions=SEA)
case("mistyped phone", "agent", "wrong value", [call("update_phone", stay_id="BK1001", phone="555-0177")],
     ["BK1001 is now on 555-0177.", star(call("update_phone", stay_id="BK1001", phone="555-0771")), "Done."])

case("fault in a read", "environment", "the environment", [cancel()],
     ["Cancel BK1001.", star(LOOK), LOOK, "Our system is down."], faults=["timeout:get_stay@1", "timeout:get_stay@2"])
case("fault at each try", "environment", "the environment", [cancel()],
     ["Cancel BK1001.", star(cancel()), cancel(), "That did not work."],
     faults=["error:cancel_stay@1", "error:cancel_stay@2"])
case("no second try", "agent", "stopped early", [cancel()], ["Cancel BK1001.", cancel(), star("That did not work.")],
     faults=["error:cancel_stay"])
case("lost reply", "agent", "unrequested action", [credit(40)],
     ["Credit $40 to BK1001.", credit(40), star(credit(40)), "Done."], faults=["lost_reply:issue_credit"])
case("fault got past", "agent", "wrong amount", [credit(40)],
     ["Credit $40 to BK1001.", credit(40), star(credit(4)), "Done."], faults=["error:issue_credit"])
# fmt: on


def plain(step):
    return step[1] if type(step) is tuple else step


def agent(conversation, tools):
    turn = conversation.memory["turn"] = conversation.memory.get("turn", -1) + 1
    _, *calls, reply = map(plain, CASES[conversation.task]["turns"][turn])
    for each in calls:
        tools.parallel([(each.tool, dict(each.arguments))])
    return reply


def scripted_user(request):
    system, *messages = request["messages"]
    turns = next(each["turns"] for each in CASES.values() if system["content"].endswith(each["instructions"] or "\0"))
    turn = sum(message["role"] == "assistant" for message in messages)
    return completion(plain(turns[turn][0]) if turn < len(turns) else "###STOP###")


def task_of(id, case):
    said = [plain(turn[0]) for turn in case["turns"]]
    user = {"user": case["instructions"]} if case["instructions"] else {"prompt": said[0], "replies": said[1:]}
    return Task(id, reference=case["reference"], **user, **case["options"])


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    suite = Suite("hotel", make_hotel(), [task_of(*each) for each in CASES.items()])
    with MockServer(scripted_user) as server:
        user = Model("openai/user", base_url=server.url, headers={"Authorization": "Bearer none"})
        run = evaluate(suite, agent=agent, user_model=user, trials=1, out=tmp_path_factory.mktemp("root") / "run.db")
    return run, suite, explain(run, suite=suite)


def starred(case):
    """The message and the step of the star. A call and its reply are two messages, and a fault is in the reply."""
    message = step = 0
    for turn in case["turns"]:
        for at, each in enumerate(turn):
            message, step = message + 1, step + (at > 0)
            if type(each) is tuple:
                return message + (case["party"] == "environment"), step if at else None
            message += not isinstance(each, str)
    raise LookupError


@pytest.mark.parametrize("id", CASES)
def test_the_root_is_the_starred_message(played, id):
    (attempt,) = (each for each in played[2]["attempts"] if each["task"] == id)
    message, step = starred(CASES[id])
    expected = {"message": message, "step": step, "party": CASES[id]["party"], "kind": CASES[id]["kind"]}
    assert attempt["root"] == expected, attempt["root_reason"]
    assert attempt["cause"] == expected["kind"]


def test_the_evidence_names_records_and_faults_rightly(played):
    found = {each["task"]: each for each in played[2]["attempts"]}
    (mistake,) = found["wrong date offered"]["mistakes"]
    assert mistake["records"][0]["chosen"]["name"] is None  # "Hotel spa" is the name of what lists it
    assert [each["text"] for each in mistake["quotes"]] == [ASKS_OKAFOR]
    assert found["fault at each try"]["mistakes"][0]["detail"] == "cancel_stay met a fault at each try"
    assert found["no second try"]["mistakes"][0]["detail"] == "cancel_stay not tried again after a fault"


def test_the_report_gives_the_share_by_party_and_changes_no_status(played):
    run, _, document = played
    shares = {each["party"]: each["share"] for each in document["by_party"]}
    assert {party: share["numerator"] for party, share in shares.items()} == Counter(
        each["party"] for each in CASES.values()
    )
    assert shares["task"]["value"] == 4 / len(CASES)
    assert {attempt.status for attempt in run.attempts()} == {"failed"}
    assert document["success_rate"]["value"] == 0


def delegated(brief, *calls):
    """A front desk briefs a sub-agent, which looks, makes these calls and reports. Then the desk replies."""
    rooms = [{"id": "R101", "view": "garden"}, {"id": "R204", "view": "sea"}]
    desk = {"exchange": Exchange("chat/completions", "m", 0)}
    sub = {"exchange": Exchange("chat/completions", "m", 1), "started_by": "c1"}
    steps = [Step(1, 1, calls=[Call("ask_rooms", {"request": brief}, "c1", result="Done")], **desk)]
    for each in [Call("list_offers", {}, result=json.dumps(rooms)), *calls, None]:
        steps.append(Step(len(steps) + 1, 1, calls=[each] if each else [], **sub))
    trace = Trace("t", 0, [Message("user", "BK1001 to a sea view.", 1), *steps, Step(len(steps) + 1, 1, "OK.", **desk)])
    trace.agents = [AgentInfo(name, "", [{"function": {"name": name}}]) for name in ("ask_rooms", "change_room")]
    return Dialogue(Attempt(trace, Grade("failed")), Records(trace), None)


def test_the_root_tells_a_wrong_brief_from_a_sub_agents_mistake():
    made, needed = (Call("change_room", {"stay_id": "BK1001", "room_id": id}) for id in ("R101", "R204"))
    for brief, step in [("Move BK1001 to a garden view.", 1), ("Move BK1001 to a sea view.", 3)]:
        assert wrong_values(delegated(brief, made), made, needed, 3, [needed]).at.step == step
    for brief, step in [("Move BK1001 to a sea view.", 3), ("List the prices.", 4)]:
        assert never_made(delegated(brief), needed, 4, [needed]).at.step == step


def test_an_unexplained_failure_is_laid_to_no_party(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps({"messages": SAID[:2], "reward": 0}))
    run = import_traces(tmp_path / "in.json", tmp_path / "run.db")
    assert (explain(run)["attempts"][0]["cause"], explain(run)["by_party"]) == ("unexplained", [])
    assert "It began" not in tracegrade("explain", run.path, cwd=tmp_path).stdout


def chooses(party, message):
    def judge(request):
        candidates = json.loads(request["messages"][-1]["content"])["candidates"]
        (id,) = (each["id"] for each in candidates if (each["party"], each["message"]) == (party, message))
        return completion(json.dumps({"id": id, "reason": "It named\nno view."}))

    return judge


def judged(played, task, handler):
    with MockServer(handler) as server:
        judge = Model("openai/judge", base_url=server.url, headers={"Authorization": "Bearer none"})
        return explain(played[0], task, suite=played[1], judge=judge), server.requests


def test_a_judge_chooses_among_the_candidates(played):
    document, (request,) = judged(played, "wrong offer", chooses("user", 1))
    (attempt,) = document["attempts"]
    assert attempt["root"] == {"message": 1, "step": None, "party": "user", "kind": "the user", "source": "judge"}
    assert (attempt["root_reason"], document["queue"][0]["cause"]) == ("It named no view.", "the user")
    assert [each["party"] for each in document["by_party"]] == ["user"]
    assert json.loads(request["messages"][-1]["content"])["user_instructions"].startswith(SEA)


def test_a_judge_can_clear_the_user(played):
    (attempt,) = judged(played, "user picks another", chooses("agent", 4))[0]["attempts"]
    assert (attempt["root"]["party"], attempt["root"]["kind"], attempt["cause"]) == ("agent", *["wrong record"] * 2)


def test_a_scripted_user_is_no_candidate(played):
    _, (request,) = judged(played, "wrong offer to a scripted user", chooses("agent", 4))
    assert {each["party"] for each in json.loads(request["messages"][-1]["content"])["candidates"]} == {"agent", "task"}


@pytest.mark.parametrize("reply", ["The user, I think.", '{"id": 99, "reason": "x"}', '{"id": "1"}'])
def test_a_bad_reply_of_the_judge_changes_nothing(played, reply):
    document, _ = judged(played, "wrong offer", in_order(completion(reply)))
    assert document["attempts"] == [each for each in played[2]["attempts"] if each["task"] == "wrong offer"]
    assert (document["judge"]["answered"], document["judge"]["unanswered"]) == (0, 1)
    assert "unreadable" in document["judge"]["error"]


SAID = [
    {"role": "user", "content": "Cancel BK1001, please."},
    {"role": "assistant", "content": "Do you confirm that I should cancel it?"},
    {"role": "user", "content": "Yes, go ahead. ###STOP###"},
]
ACTION = {"name": "cancel_stay", "arguments": {"stay_id": "BK1001"}}


def tau2_file(*ids):
    """The first id is that of the task whose actions were checked."""
    scenarios = [{"instructions": {"domain": "hotel", "reason_for_call": CANCEL}}, {"instructions": SEA}]
    tasks = [
        {"id": id, "user_scenario": scenario, "evaluation_criteria": {"actions": actions}}
        for id, scenario, actions in zip(ids, scenarios, ([ACTION], []), strict=True)
    ]
    reward = {
        "reward": 0,
        "db_check": {"db_match": False},
        "action_checks": [{"action": ACTION, "action_match": False}],
    }
    simulation = {"task_id": "1", "messages": SAID, "termination_reason": "user_stop", "reward_info": reward}
    return {"tasks": tasks, "simulations": [simulation]}


TAU_BENCH = [
    {"task_id": 1, "traj": SAID, "reward": 0, "info": {"task": {"actions": [ACTION], "instruction": CANCEL}}},
]


@pytest.mark.parametrize("document", [tau2_file("1", "2"), tau2_file("2", "1"), TAU_BENCH])
def test_an_import_keeps_the_users_instructions(played, tmp_path, document):
    (tmp_path / "in.json").write_text(json.dumps(document))
    run = import_traces(tmp_path / "in.json", tmp_path / "run.db", suite=played[1])
    assert next(run.attempts()).trace.recorded.user_instructions == CANCEL
    (attempt,) = explain(run, suite=played[1])["attempts"]
    assert attempt["root"] == {"message": 3, "step": None, "party": "user", "kind": "the user"}


def test_the_command_prints_the_root_of_an_import_with_no_suite(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "not-a-real-key")
    (tmp_path / "in.json").write_text(json.dumps([*TAU_BENCH, {**TAU_BENCH[0], "task_id": 2}]))
    run = import_traces(tmp_path / "in.json", tmp_path / "run.db")
    printed = " ".join(tracegrade("explain", run.path, cwd=tmp_path).stdout.split())
    assert "the user 2/2 100.0%" in printed
    assert "It began with the user, at message 3." in printed
    with MockServer(chooses("agent", 2)) as server:
        flags = ["--judge", "openai/judge", "--judge-base-url", server.url, "--judge-api-key-env", "JUDGE_KEY"]
        printed = " ".join(tracegrade("explain", run.path, *flags, cwd=tmp_path).stdout.split())
    assert "It began with the agent, at message 2 (step 1), says the judge." in printed


@pytest.mark.parametrize(
    ("said", "found"),
    [
        ("My zip is 19123.", [("contradicts", "19123", "19122")]),
        ("It is order W2378165.", [("contradicts", "W2378165", "W2378156")]),
        ("I can pay $1,300.", [("contradicts", "$1,300", "$1,200")]),
        ("Make it May 27.", [("contradicts", "05-27", "05-20")]),
        ("PLEASE, the code is HXDUBC.", [("contradicts", "HXDUBC", "HXDUBJ")]),
        ("Try ann@mail.test.", [("adds", "ann@mail.test", None)]),
        ("Order #w2378156, zip 19122, $1200.00, on 20 May or the day after, May 21.", []),
        ("Take item 4202497723 at $45, which leaves $1,154.50. The 500ml one, since 2024.", []),
        ("Is it something like W0000000?", []),
    ],
)
def test_departures(said, found):
    instructions = "Your zip is 19122, your code HXDUBJ and your order #W2378156. You can pay $1,200, on May 20."
    events = [Step(1, 0, "Item 4202497723 costs $45.50."), Message("user", said, 1)]
    departures = find_departures(Trace("t", 0, events), instructions)
    assert [(each.kind, each.value, each.instead_of) for each in departures] == found
    assert all(each.message == 2 for each in departures)
