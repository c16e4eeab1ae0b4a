import datetime
import itertools

import pytest
from command import SUITE, json_from, tracegrade
from shop import LOOK, as_reference, make_shop, refund, refund_task, scripted

from tracegrade import (
    Environment,
    InputError,
    Limits,
    Suite,
    Task,
    ToolContext,
    ToolError,
    added,
    call,
    evaluate,
    explain,
    never_call,
    require_before,
)

LOOK_2 = ("get_order", {"order_id": "A2"})
SHIP = ("ship", {"order_id": "A1"})


def move(address="3 Pine Rd", order_id="A1"):
    return "set_address", {"order_id": order_id, "address": address}


def strict_shop(**options):
    """An order can be shipped once, and cannot be changed afterwards."""
    shop = Environment({"orders": {id: {"address": "old", "shipped": None} for id in ("A1", "A2")}}, **options)

    def open_order(state, order_id):
        if state["orders"][order_id]["shipped"]:
            raise ToolError("Already shipped")
        return state["orders"][order_id]

    @shop.tool(kind="write")
    def set_address(state, order_id: str, address: str):
        open_order(state, order_id)["address"] = address

    @shop.tool(kind="write")
    def ship(state, order_id: str, speed: str = "slow"):
        open_order(state, order_id)["shipped"] = speed

    return shop


@pytest.fixture
def explained(tmp_path):
    numbers = itertools.count()

    def explained(task, *steps, agent=None, shop=None, budget=1000, says="Done.", **options):
        suite = Suite("shop", shop or make_shop(), [task])
        agent = agent or scripted(*steps, says=says)
        run = evaluate(suite, agent=agent, trials=1, out=tmp_path / f"{next(numbers)}.db", **options)
        (attempt,) = explain(run, suite=suite, budget=budget)["attempts"]
        attempt["kinds"] = attempt["edits"] and [(edit["kind"], edit["step"]) for edit in attempt["edits"]]
        return attempt

    return explained


def test_a_wrong_amount(explained):
    attempt = explained(refund_task(), LOOK, refund(100), LOOK)
    assert (attempt["kinds"], attempt["broke_at"], attempt["point_of_no_return"]) == ([("change_arguments", 2)], 2, 2)
    assert attempt["explanation"] == (
        'Step 2 called issue_refund(order_id="A1") with amount=100; the field total, read at step 1, is 25. '
        "Nobody had given 100: the agent made it up or worked it out. "
        "The user said in turn 1: “Refund order A1 in full.” With amount=25 the task passes."
    )


@pytest.mark.parametrize(
    ("steps", "kinds", "broke_at"),
    [
        ([LOOK], [("insert", 2)], 2),
        ([LOOK, refund(), refund()], [("drop", 3)], 3),
        ([refund(40, "A2"), LOOK, refund()], [("drop", 1)], 1),
        ([refund(), refund(10)], [("drop", 2)], 2),
        ([LOOK, move()], [("replace", 2)], 2),
        ([refund(25, "A2")], [("change_arguments", 1)], 1),
        ([refund(25, "A7"), refund(25, "A8")], [("change_arguments", 2)], 2),
        ([refund("25")], [("change_arguments", 1)], 1),
        ([("refund", {"order_id": "A1"})], [("replace", 1)], 1),
        ([refund(10), refund(10)], [("change_arguments", 2)], 2),
        ([move(), refund(9)], [("drop", 1), ("change_arguments", 2)], 1),
        ([[LOOK, refund(9), LOOK_2]], [("change_arguments", 1)], 1),
    ],
)
def test_the_smallest_repair_and_its_ties(explained, steps, kinds, broke_at):
    attempt = explained(refund_task(), *steps)
    assert (attempt["kinds"], attempt["broke_at"], attempt["exhaustive"]) == (kinds, broke_at, True)


def test_calls_in_the_wrong_order_are_moved(explained):
    task = Task("t", "Move A1 and ship it.", reference=as_reference(move(), SHIP))
    attempt = explained(task, SHIP, move(), shop=strict_shop())
    assert (attempt["kinds"], attempt["broke_at"], attempt["point_of_no_return"]) == ([("move", 2)], 1, 1)


def test_a_call_never_made_breaks_where_the_agent_stopped_though_it_was_due_earlier(explained):
    task = Task("t", "Move A1 and ship it.", reference=as_reference(move(), SHIP))
    attempt = explained(task, SHIP, shop=strict_shop())
    assert (attempt["kinds"], attempt["broke_at"], attempt["point_of_no_return"]) == ([("insert", 1)], 2, 1)


def test_making_the_agents_call_fail_is_no_repair(explained):
    """Shipping first would mend both the missing call and the stray move in one edit, by making the move fail."""
    task = Task("t", "Ship A1.", reference=as_reference(SHIP))
    attempt = explained(task, move("x"), move("y"), shop=strict_shop())
    assert sorted(kind for kind, _ in attempt["kinds"]) == ["drop", "replace"]


def test_a_failed_try_that_was_corrected_is_not_blamed_for_another_missing_call(explained):
    task = refund_task(reference=as_reference(refund(), move()))
    assert explained(task, refund(25, "A7"), refund())["kinds"] == [("insert", 3)]


def test_a_request_left_behind_breaks_in_its_own_turn(explained):
    def agent(conversation, tools):
        if "A2" in conversation.messages[-1]["content"]:
            tools.parallel([refund(40, "A2")])
        return "Done."

    task = refund_task(replies=["Now refund A2.", "Thanks."], reference=as_reference(refund(), refund(40, "A2")))
    assert explained(task, agent=agent)["broke_at"] == 1


def test_a_mistake_that_can_still_be_mended_is_no_point_of_no_return(explained):
    attempt = explained(Task("t", "Move A1.", reference=as_reference(move())), move("4 Pine Rd"))
    assert (attempt["broke_at"], attempt["point_of_no_return"]) == (1, None)


def test_many_missing_calls_are_all_found_within_a_small_budget(explained):
    lines = [("write_log", {"line": str(number)}) for number in range(12)]
    attempt = explained(Task("t", "Log.", reference=as_reference(*lines)), budget=50)
    assert (len(attempt["edits"]), attempt["exhaustive"]) == (12, False)
    assert "smaller repair may exist" in attempt["explanation"]


def test_a_search_that_finds_nothing_says_so(explained):
    task = refund_task(checks=[lambda state: False])
    attempt = explained(task, refund(), move())
    assert (attempt["edits"], attempt["broke_at"], attempt["cause"]) == (None, None, "unexplained")
    assert "budget of 1 " in explained(task, refund(), move(), budget=1)["explanation"]


def test_without_a_reference_the_checks_suggest_the_repair(explained):
    task = Task("t", "Refund A1.", expect={"/orders/A1/refunded": 25})
    for wrong in (refund(9), refund(25, "A2")):
        assert explained(task, wrong)["edits"][0]["arguments"] == refund()[1]


def test_without_a_reference_a_passing_trial_lends_its_writes(out):
    suite = Suite("shop", make_shop(), [Task("t", "Refund A1.", expect={"/orders/A1/refunded": 25})])
    run = evaluate(suite, agent=lambda talk, tools: scripted(*[refund()][: talk.trial])(talk, tools), out=out)
    assert explain(run, suite=suite)["attempts"][0]["edits"][0]["kind"] == "insert"


@pytest.mark.parametrize(
    ("rule", "steps", "kinds"),
    [
        (require_before("get_order", "issue_refund", same="order_id", gating=True), [refund()], [("insert", 1)]),
        (require_before("get_order", "issue_refund", gating=True), [refund(), LOOK], [("move", 2)]),
        (never_call(call("get_order", order_id="A2"), gating=True), [LOOK_2, refund()], [("drop", 1)]),
    ],
)
def test_a_broken_gating_rule_is_repaired_too(explained, rule, steps, kinds):
    attempt = explained(refund_task(rules=[rule]), *steps)
    assert (attempt["failure"], attempt["kinds"], attempt["broke_at"]) == ("rule", kinds, 1)


def test_a_failure_in_what_was_said_is_reported_as_that(explained):
    attempt = explained(refund_task(says=25), LOOK, refund(), says="I refunded 30.")
    assert (attempt["failure"], attempt["edits"], attempt["broke_at"]) == ("said", None, 3)
    both = explained(refund_task(says=25), LOOK, refund(30), says="I refunded 30.")
    assert both["causes"] == ["wrong amount"]
    assert "the task passes" not in both["explanation"]


@pytest.mark.parametrize(("right", "wrong", "source"), [(25, 40, "tool"), (65, 75, "nobody")])
def test_a_wrong_answer_is_found_in_the_turn_that_gave_it(explained, right, wrong, source):
    def agent(conversation, tools):
        if len(conversation.messages) > 1:
            return "You are welcome."
        tools.parallel([LOOK, LOOK_2])
        return f"That is ${wrong}."

    attempt = explained(Task("t", "How much?", replies=["Thanks."], says=right), agent=agent)
    assert (attempt["broke_at"], attempt["origin"]["value"], attempt["origin"]["source"]) == (2, wrong, source)


def test_a_tool_that_refuses_without_raising_gives_no_false_repair(explained):
    shop = strict_shop()

    @shop.tool(kind="write")
    def relabel(state, label: str):
        if state["orders"]["A1"]["shipped"]:
            return "Too late"
        state["orders"]["A1"]["address"] = label
        return "ok"

    steps = [("relabel", {"label": label}) for label in "xy"]
    attempt = explained(Task("t", "Ship A1.", reference=as_reference(SHIP)), *steps, SHIP, shop=shop)
    assert attempt["kinds"] == [("drop", 1), ("drop", 2)]


def test_generated_ids_are_followed_through_a_repair(explained):
    shop = Environment({"tickets": {}})

    @shop.tool
    def open_ticket(state, queue: str):
        state["tickets"][id := f"T{len(state['tickets']) + 1}"] = {"queue": queue}
        return f"Opened {id}."

    shop.tool(name="flag")(lambda state, id: state["tickets"][id].update(urgent=True))
    task = Task("t", "Open an urgent one.", expect={"/tickets": added({"queue": "billing", "urgent": True})})
    steps = [("open_ticket", {"queue": queue}) for queue in ("wrong", "billing")]
    assert explained(task, *steps, ("flag", {"id": "T2"}), shop=shop)["kinds"] == [("drop", 1)]


@pytest.mark.parametrize(
    ("goal", "lines", "edits"),
    [("abc", "c", 2), ("abc", "cbd", 1), ("a", "b", 1)],
)
def test_rows_of_a_list_are_put_right(explained, goal, lines, edits):
    reference, steps = ([("write_log", {"line": line}) for line in each] for each in (goal, lines))
    assert len(explained(Task("t", "Log.", reference=as_reference(*reference)), *steps)["edits"]) == edits


def test_a_stray_write_that_was_repeated_to_no_effect_is_dropped_twice(explained):
    assert explained(refund_task(), move(), refund(), move())["kinds"] == [("drop", 1), ("drop", 3)]


def test_a_claim_to_be_done_is_not_moved_by_thanks(explained):
    assert explained(refund_task(replies=["Thanks!", "Bye."]))["broke_at"] == 1
    assert explained(refund_task(replies=["Yes please, thanks."]))["broke_at"] == 2


def test_no_success_rate_is_promised_where_no_repair_is_known(out):
    suite = Suite("shop", make_shop(replayable=False), [refund_task(expect={"/orders/A1/refunded": 25})])
    (group,) = explain(evaluate(suite, agent=scripted(), out=out), suite=suite)["queue"]
    assert group["success_rate_if_mended"] is None


def test_a_loop_breaks_where_it_begins(explained):
    attempt = explained(refund_task(), refund(), *[LOOK] * 9, limits=Limits(max_steps=6))
    assert (attempt["failure"], attempt["cause"], attempt["broke_at"]) == ("ending", "crash or limit", 3)
    assert attempt["mistakes"][0]["detail"] == "ran out of steps"
    assert explained(refund_task(), *[LOOK] * 9, limits=Limits(max_steps=6))["broke_at"] == 2


def test_the_origin_of_a_wrong_value(explained):
    def origin(task, *steps, **options):
        found = explained(task, *steps, **options)["origin"]
        return found["source"], found["message"], found["value"]

    def muses_then_acts(conversation, tools):
        if len(conversation.messages) > 1:
            tools.parallel([refund(33)])
        return "Shall I refund 33?"

    assert origin(refund_task(prompt="Refund the $30.00 of A1."), refund(30)) == ("user", 1, 30)
    assert origin(refund_task(), LOOK_2, refund(40)) == ("tool", 3, 40)
    assert origin(refund_task(replies=["Yes, 33."]), agent=muses_then_acts) == ("agent", 2, 33)
    assert origin(refund_task(prompt="Refund A1, bought on 2017-10-17 at 17:30."), refund(17)) == ("nobody", None, 17)


def test_an_environment_that_does_not_replay_is_named_and_not_explained(explained):
    shop, replies = make_shop(), iter(["as recorded"])
    shop.tool(name="receipt")(lambda state: next(replies, "since changed"))
    attempt = explained(refund_task(), ("receipt", {}), refund(9), shop=shop)
    assert (attempt["failure"], attempt["edits"], attempt["broke_at"]) == ("not_replayable", None, None)
    assert "at step 1, receipt answered" in attempt["explanation"]


def test_seeded_randomness_and_the_clock_replay(explained):
    shop = Environment({"tickets": {}}, now=datetime.datetime(2030, 5, 1))

    @shop.tool
    def open_ticket(state, context: ToolContext, queue: str) -> str:
        id = f"T{context.random.randrange(10**9)}"
        state["tickets"][id] = {"queue": queue, "opened": context.now.isoformat()}
        return id

    assert list(shop.tools["open_ticket"].parameters["properties"]) == ["queue"]
    task = Task("t", "Open two.", reference=[call("open_ticket", queue="a"), call("open_ticket", queue="b")])
    attempt = explained(task, ("open_ticket", {"queue": "a"}), ("open_ticket", {"queue": "c"}), shop=shop)
    assert attempt["kinds"] == [("change_arguments", 2)]


def test_an_environment_not_declared_safe_is_never_touched(explained):
    shop, sent = make_shop(replayable=False), []
    shop.tool(name="send_mail")(lambda state: sent.append(1))
    attempt = explained(refund_task(expect={"/orders/A1/refunded": 25}), ("send_mail", {}), shop=shop)
    assert (attempt["failure"], attempt["edits"], sent) == ("not_replayable", None, [1])


def test_a_refund_doubled_after_a_lost_reply(explained):
    attempt = explained(refund_task(faults=["lost_reply"]), refund(), refund())
    assert attempt["kinds"] == [("drop", 2)]
    assert "step 1 had already done, though it reported a failure" in attempt["explanation"]
    assert explained(refund_task(faults=["error@1"]), refund())["kinds"] == [("insert", 2)]


def test_the_queue_flaky_tasks_and_success_by_length(out):
    plays = {
        "a": [[LOOK, refund()], [LOOK, refund(1)]],
        "b": [[refund(2)], [refund(3), move()]],
        "c": [[], [refund()]],
    }
    tasks = [refund_task("a"), refund_task("b"), refund_task("c", reference=as_reference(refund()))]
    suite = Suite("shop", make_shop(), tasks)
    run = evaluate(
        suite, agent=lambda talk, tools: scripted(*plays[talk.task][talk.trial])(talk, tools), trials=2, out=out
    )
    document = explain(run, suite=suite)
    queue = [(each["cause"], each["count"], each["success_rate_if_mended"]) for each in document["queue"]]
    assert queue == [("wrong amount", 3, 4 / 6), ("stopped early", 1, 3 / 6)]
    assert [(each["task"], each["step"]) for each in document["flaky"]] == [("a", 2), ("c", 1)]
    assert [(each["min_calls"], each["success_rate"]["value"]) for each in document["by_length"]] == [
        (1, 0.5),
        (2, 0.25),
    ]
    assert len(explain(run, "b", 1, suite=suite)["attempts"]) == 1


def test_a_run_graded_by_other_checks_is_refused(out):
    run = evaluate(Suite("shop", make_shop(), [refund_task()]), agent=scripted(), out=out)
    with pytest.raises(InputError, match="tracegrade grade"):
        explain(run, suite=Suite("shop", make_shop(), [refund_task(says="sorry")]))


def test_the_command_and_the_end_of_the_demo(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    tracegrade("run", "suite.py", "--agent", "suite.py:agent", "--out", "run.db", cwd=tmp_path)
    attempts = json_from("explain", "run.db", cwd=tmp_path)["attempts"]
    assert [(each["task"], each["trial"], each["broke_at"]) for each in attempts] == [("half", n, 1) for n in range(3)]
    assert "With amount=12.5 the task passes." in " ".join(tracegrade("explain", "run.db", cwd=tmp_path).stdout.split())
    assert "the task passes. Try next" in " ".join(tracegrade("demo", "--trials", 2, cwd=tmp_path).stdout.split())
