"""Generated ids, the clock and the order of independent actions are no part of the goal. All else is."""

import datetime
import itertools
import json
import random
import secrets
import sqlite3
import time
import uuid

import pytest
from shop import as_reference, play

from tracegrade import (
    Environment,
    InputError,
    SQLiteEnvironment,
    Suite,
    Task,
    ToolContext,
    ToolError,
    added,
    audit,
    call,
    check,
    evaluate,
    explain,
    fork,
    grade,
    returned,
    show,
    summarize,
)
from tracegrade.grading import solutions

pytestmark = pytest.mark.slow

COUNT = itertools.count(1)
IDS = {
    "length": lambda state, context: f"T{len(state['tickets']) + 1}",
    "offset": lambda state, context: f"TCK-{len(state['tickets']) + 5000:06d}",
    "stored": lambda state, context: state.update(next_id=state["next_id"] + 1) or state["next_id"] - 1,
    "seeded": lambda state, context: f"T{context.random.randrange(10**6)}",
    "global": lambda state, context: f"T{next(COUNT)}",
    "uuid": lambda state, context: str(uuid.uuid4()),
    "token": lambda state, context: "tk_" + secrets.token_urlsafe(12),
    "number": lambda state, context: random.randrange(10**8, 10**9),
}
REPEATABLE = ["length", "offset", "stored", "seeded"]


def make_desk(ids, layout):
    desk = Environment({"tickets": {} if layout == "dict" else [], "notes": [], "log": [], "next_id": 1})

    @desk.tool
    def open_ticket(state, context: ToolContext, queue: str) -> dict:
        """Open a ticket."""
        id = IDS[ids](state, context)
        row = {"id": id, "queue": queue, "at": datetime.datetime.now().isoformat()}
        if layout == "dict":
            state["tickets"][str(id)] = row
        else:
            state["tickets"].insert(0 if layout == "newest first" else len(state["tickets"]), row)
        state["log"].append(f"{time.strftime('%H:%M:%S')} opened https://desk.test/ticket-{id} in {queue}")
        return {"id": id}

    @desk.tool(free_text=["text"])
    def add_note(state, ticket_id: str | int, text: str, stars: int = 1) -> str:
        """Add a note to a ticket."""
        rows = state["tickets"].values() if layout == "dict" else state["tickets"]
        if all(row["id"] != ticket_id for row in rows):
            raise ToolError("No such ticket")
        state["notes"].append({"ticket_id": ticket_id, "text": text, "stars": stars})
        return "ok"

    @desk.tool
    def escalate(state, queue: str, to: str) -> str:
        """Link the ticket in one queue to that in another."""
        rows = state["tickets"].values() if layout == "dict" else state["tickets"]
        by_queue = {row["queue"]: row["id"] for row in rows}
        state["notes"].append({"child": by_queue[queue], "parent": by_queue[to]})
        return "ok"

    return desk


def opening(*queues, note_on=None, escalate=None):
    def agent(conversation, tools):
        ids = {queue: tools.open_ticket(queue=queue)["id"] for queue in queues}
        if note_on:
            tools.add_note(ticket_id=ids[note_on], text="In my own words.")
        if escalate:
            tools.escalate(queue=escalate[0], to=escalate[1])
        return "Done."

    return agent


def attempt(suite, agent, out):
    shown = show(evaluate(suite, agent=agent, trials=1, out=out), suite.tasks[0].id)
    return shown["status"], [each["verdict"] for step in shown["steps"] for each in step["calls"]]


def suite_of(environment, *reference, **options):
    return Suite("s", environment, [Task("t", "Go.", reference=reference, **options)])


OPENINGS = call("open_ticket", queue="billing"), call("open_ticket", queue="legal")


@pytest.mark.parametrize("layout", ["dict", "list", "newest first"])
@pytest.mark.parametrize("ids", IDS)
@pytest.mark.sampled
def test_new_rows_match_up_to_their_ids_and_links_still_count(ids, layout, tmp_path):
    suite = suite_of(make_desk(ids, layout), *OPENINGS, call("escalate", queue="billing", to="legal"))
    right, wrong = ("billing", "legal"), ("legal", "billing")
    cases = [
        (opening(*wrong, escalate=right), "passed", ["useful"] * 3),
        (opening(*wrong, escalate=wrong), "failed", ["useful", "useful", "wrong_arguments"]),
        (opening(*wrong, "sales", escalate=right), "failed", ["useful", "useful", "unneeded", "useful"]),
        (opening("legal"), "failed", ["useful"]),
    ]
    for number, (agent, *wanted) in enumerate(cases):
        assert list(attempt(suite, agent, tmp_path / f"{number}.db")) == wanted


def with_note(ids, layout, out):
    """A suite whose reference passes on the id of its first ticket."""
    desk = make_desk(ids, layout)
    seen = []
    attempt(suite_of(desk, *OPENINGS), lambda _, tools: seen.append(tools.open_ticket(queue="x")["id"]) or "Hm.", out)
    return suite_of(desk, *OPENINGS, call("add_note", ticket_id=seen[0], text="Urgent."))


@pytest.mark.parametrize("layout", ["dict", "list"])
@pytest.mark.parametrize("ids", REPEATABLE)
@pytest.mark.sampled
def test_an_id_is_followed_into_later_arguments(ids, layout, tmp_path):
    suite = with_note(ids, layout, tmp_path / "first.db")
    right, wrong = (opening("legal", "billing", note_on=queue) for queue in ("billing", "legal"))
    assert attempt(suite, right, tmp_path / "right.db") == ("passed", ["useful"] * 3)
    assert attempt(suite, wrong, tmp_path / "wrong.db") == ("failed", ["useful", "useful", "wrong_arguments"])
    (explained,) = explain(tmp_path / "wrong.db", suite=suite)["attempts"]
    assert [(edit["kind"], edit["step"]) for edit in explained["edits"]] == [("change_arguments", 3)]


@pytest.mark.parametrize("ids", ["uuid", "length"])
def test_explain_audit_and_fork_agree_with_the_grade(ids, tmp_path):
    @check(covers=["/notes"])
    def has_note(state):
        return [state["tickets"][note["ticket_id"]]["queue"] for note in state["notes"]] == ["billing"]

    desk = make_desk(ids, "dict")
    suite = suite_of(desk, *OPENINGS, checks=[has_note], expect={})
    run = tmp_path / "run.db"
    assert attempt(suite, opening("legal", "sales", note_on="sales"), run)[0] == "failed"
    (explained,) = explain(run, suite=suite)["attempts"]
    assert [(edit["step"], edit["arguments"]) for edit in explained["edits"]] == [(2, {"queue": "billing"})]

    other = tmp_path / "other.db"
    attempt(suite, opening("legal", "billing", note_on="legal"), other)

    def note_on_the_last(conversation, tools):
        told = [message["content"] for message in conversation.messages if message["role"] == "tool"]
        tools.add_note(ticket_id=told[-1].split('"')[3], text="Seen.")
        return "Done."

    forked = fork(other, "t", at=3, suite=suite, agent=note_on_the_last, trials=2, out=tmp_path / "fork.db")
    assert summarize(forked)["attempts"]["passed"] == 2
    id = json.loads(show(other, "t")["steps"][1]["calls"][0]["result"])["id"]
    edit = call("add_note", ticket_id=id, text="Seen.")
    forked = fork(other, "t", at=3, suite=suite, agent=doing(), call=edit, trials=1, out=tmp_path / "edit.db")
    assert summarize(forked)["attempts"]["passed"] == 1
    found = audit(suite_of(desk, *OPENINGS, call("escalate", queue="billing", to="legal")))
    assert not found["findings"] and not found["skipped"] and found["mutation_score"]["value"] == 1


def make_library(clock):
    library = Environment({"loans": {"L1": {"due": "2031-03-01", "seen": None, "desk": None, "pin": ""}}})

    def loan(state):
        return state["loans"]["L1"]

    @library.tool
    def renew(state, days: int, how: str = "date") -> str:
        """Make the loan due some days from now."""
        due = datetime.datetime.fromtimestamp(clock()) + datetime.timedelta(days)
        forms = {"date": due.date(), "exact": due, "unix": int(due.timestamp()), "words": f"by {due:%B %d, %Y}"}
        loan(state).update(due=forms.get(how), seen=datetime.date.fromtimestamp(clock()).isoformat())
        return "ok"

    @library.tool
    def extend(state, days: int) -> str:
        """Put the date off."""
        loan(state)["due"] = str(datetime.date.fromisoformat(loan(state)["due"]) + datetime.timedelta(days))
        return "ok"

    @library.tool
    def set_due(state, date: str) -> str:
        """Choose the date."""
        loan(state)["due"] = date
        return "ok"

    @library.tool
    def assign(state) -> str:
        """Choose a desk."""
        loan(state)["desk"] = secrets.choice(["north", "south wing"])
        return "ok"

    @library.tool
    def set_pin(state, pin: str) -> str:
        """Store a salted hash."""
        loan(state)["pin"] = uuid.uuid5(uuid.uuid4(), pin).hex
        return "ok"

    @library.tool
    def register(state, name: str, pin: str) -> str:
        """Store a name beside a salted hash."""
        loan(state).update(reader=name, pin_hash=uuid.uuid5(uuid.uuid4(), pin).hex)
        return "ok"

    @library.tool
    def route(state, floor: str, note: str = "") -> str:
        """Choose one of a floor's desks."""
        loan(state).update(
            routed=True, desk=random.choice({"ground": ["north", "south wing"], "top": ["attic"]}[floor])
        )
        return "ok"

    return library


def doing(*steps):
    return lambda conversation, tools: ([tools.call(*step) for step in steps] and "Done.") or "No."


@pytest.mark.parametrize(
    ("reference", "made", "status"),
    [
        *(
            ([("renew", {"days": 14, "how": how})], [("renew", {"days": days, "how": how}) for days in made], status)
            for how in ("date", "exact", "unix", "words")
            for made, status in (([14], "passed"), ([3, 14], "passed"), ([15], "failed"), ([14, 7], "failed"))
        ),
        ([("renew", {"days": 14})], [("renew", {"days": 14, "how": "never"})], "failed"),
        ([("extend", {"days": 14})], [("extend", {"days": 7})], "failed"),
        ([("extend", {"days": 14})], [("extend", {"days": 7})] * 2, "passed"),
        ([("set_due", {"date": "2031-05-08"})], [("set_due", {"date": "2031-05-01"})], "failed"),
        (both := [("set_due", {"date": "2031-05-08"}), ("extend", {"days": 7})], both[::-1], "failed"),
        ([("set_pin", {"pin": "1234"})], [("set_pin", {"pin": "1234"})], "passed"),
        ([("set_pin", {"pin": "1234"})], [("set_pin", {"pin": "4321"})], "failed"),
        (ann := [("register", {"name": "Ann", "pin": "1234"})], ann, "passed"),
        (ann, [("register", {"name": "Ann", "pin": "4321"})], "failed"),
        ([("route", {"floor": "ground"})], [("route", {"floor": "ground", "note": "urgent"})], "passed"),
        ([("route", {"floor": "ground"})], [("route", {"floor": "top"})], "failed"),
    ],
)
@pytest.mark.sampled
def test_the_clock_does_not_count_and_what_the_agent_chose_does(reference, made, status, out, monkeypatch):
    suite = suite_of(make_library(lambda: time.time()), *as_reference(*reference))
    assert attempt(suite, doing(*made), out)[0] == status
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7 * 86_400)
    assert show(grade(out, suite), "t")["status"] == status


@pytest.mark.parametrize("spans", [[21], [14, 21]])
def test_a_date_that_is_off_by_the_days_since_the_attempt_does_not_pass_a_regrade(spans, out, monkeypatch):
    suite = suite_of(make_library(lambda: time.time()), call("renew", days=14))
    assert attempt(suite, doing(*(("renew", {"days": days}) for days in spans)), out)[0] == "failed"
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7 * 86_400)
    (regraded,) = grade(out, suite).attempts()
    assert (regraded.status, "ran on another day" in regraded.grade.error) == ("errored", True)


def test_a_random_value_with_two_outcomes(tmp_path):
    suite = suite_of(make_library(time.time), call("assign"))
    for number in range(4):
        run = evaluate(suite, agent=doing(("assign", {})), trials=6, out=tmp_path / f"{number}.db")
        assert summarize(run)["attempts"]["passed"] == 6
    assert attempt(suite, doing(), tmp_path / "idle.db")[0] == "failed"


def test_what_is_computed_from_an_argument_is_no_generated_id():
    def make():
        shop = Environment({"invoices": {}, "queue": []})

        @shop.tool
        def invoice(state, order: int, amount: int) -> str:
            """Write the invoice of an order."""
            state["invoices"][f"INV-{order}"] = {"amount": amount}
            return "ok"

        @shop.tool
        def enqueue(state, name: str, position: int) -> str:
            """Put someone in the queue."""
            state["queue"].insert(position, name)
            return "ok"

        return shop

    def status(reference, made):
        return play(Task("t", "Go.", reference=as_reference(*reference)), *made, shop=make()).status

    def invoices(*pairs):
        return [("invoice", {"order": order, "amount": amount}) for order, amount in pairs]

    assert status(invoices((1, 10), (2, 20)), invoices((2, 20), (1, 10))) == "passed"
    assert status(invoices((1, 10), (2, 20)), invoices((1, 20), (2, 10))) == "failed"
    queue = [("enqueue", {"name": name, "position": 0}) for name in "ab"]
    assert status(queue, queue[::-1]) == "failed"


@pytest.mark.parametrize("keys", ["INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT PRIMARY KEY"])
def test_sql_rows(keys, tmp_path):
    with sqlite3.connect(tmp_path / "template.db") as template:
        template.executescript(
            f"""CREATE TABLE users (id {keys}, email TEXT UNIQUE, at TEXT DEFAULT CURRENT_TIMESTAMP);
            CREATE TABLE grants (id {keys}, owner_id, level INTEGER);
            CREATE TABLE history (user_id, at TEXT DEFAULT CURRENT_TIMESTAMP);"""
        )
    template.close()
    database = SQLiteEnvironment(tmp_path / "template.db")

    def new_id():
        return None if "INTEGER" in keys else str(uuid.uuid4())

    @database.tool
    def sign_up(db, email: str) -> str:
        """Make a user."""
        (id,) = db.execute("INSERT INTO users (id, email) VALUES (?, ?) RETURNING id", (new_id(), email)).fetchone()
        db.execute("INSERT INTO history (user_id) VALUES (?)", (id,))
        return f"Made user {id}."

    @database.tool
    def allow(db, email: str, levels: int) -> str:
        """Grant each level up to this one."""
        for level in range(1, levels + 1):
            db.execute("INSERT INTO grants SELECT ?, id, ? FROM users WHERE email = ?", (new_id(), level, email))
        return "ok"

    ann, bob, cat = (("sign_up", {"email": name}) for name in ("ann", "bob", "cat"))
    for_ann, for_bob, for_cat = (("allow", {"email": name, "levels": 3}) for name in ("ann", "bob", "cat"))
    suite = suite_of(database, *as_reference(ann, for_ann, bob, cat))
    assert attempt(suite, doing(cat, ann, bob, for_ann), tmp_path / "right.db") == ("passed", ["useful"] * 4)
    assert attempt(suite, doing(bob, ann, cat, for_bob), tmp_path / "wrong.db")[0] == "failed"
    assert attempt(suite, doing(cat, ann, bob, for_cat), tmp_path / "other.db")[0] == "failed"


def make_tree():
    tree = Environment({"nodes": {}})

    @tree.tool
    def grow(state, parent_id: str = "") -> str:
        """Add a node."""
        id = f"N{len(state['nodes']) + 1}"
        state["nodes"][id] = {"parent": parent_id}
        return id

    return tree


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sampled
def test_rows_that_look_alike_match_exactly_where_their_links_do(seed):
    chance = random.Random(seed)
    parents = [-1, *(chance.randrange(max(-1, at - 3), at) for at in range(1, 30))]
    order, waiting = [], [at for at, parent in enumerate(parents) if parent < 0]
    while waiting:
        order.append(waiting.pop(chance.randrange(len(waiting))))
        waiting += [at for at, parent in enumerate(parents) if parent == order[-1]]

    def steps(order):
        return [("grow", {"parent_id": f"N{order.index(parents[at]) + 1}" if parents[at] >= 0 else ""}) for at in order]

    task = Task("t", "Go.", reference=as_reference(*steps(list(range(30)))))
    assert play(task, steps(order), shop=make_tree()).status == "passed"
    parents[order[-1]] = -1 if parents[order[-1]] >= 0 else order[0]
    assert play(task, steps(order), shop=make_tree()).status == "failed"


def make_mailer():
    mailer = Environment({"address": "Elm St"})

    @mailer.tool(kind="write", free_text=["body"])
    def send_email(state, to: str, body: str = "") -> str:
        """A stub."""
        return "sent" if "@" in to else "Error: no address"

    @mailer.tool(kind="write")
    def move(state, address: str) -> str:
        """Set the address."""
        state["address"] = address
        return "ok"

    return mailer


MAIL, MOVE = ("send_email", {"to": "ann@x.test", "body": "Hi."}), ("move", {"address": "Oak St"})


@pytest.mark.parametrize(
    ("reference", "made", "status", "verdicts"),
    [
        ([MAIL], [("send_email", {"to": "ann@x.test", "body": "Hello."})], "passed", ["useful"]),
        ([MAIL], [("send_email", {"to": "ann"}), MAIL], "passed", ["unneeded", "useful"]),
        ([MAIL, MOVE], [MOVE], "failed", ["useful"]),
        ([MAIL], [MAIL, MAIL], "failed", ["useful", "redundant"]),
        ([MAIL], [("send_email", {"to": "bob@x.test"})], "failed", ["wrong_arguments"]),
        ([MOVE], [MOVE, MAIL], "failed", ["useful", "unneeded"]),
        ([MOVE], [MOVE, MOVE], "passed", ["useful", "redundant"]),
        ([MAIL], [("move", {"address": "Elm St"}), MAIL], "passed", ["unneeded", "useful"]),
    ],
)
def test_a_declared_write_that_changes_nothing_is_compared_as_a_call(reference, made, status, verdicts, out):
    suite = suite_of(make_mailer(), *as_reference(*reference))
    assert attempt(suite, doing(*made), out) == (status, verdicts)
    assert all(len(each["edits"]) == 1 for each in explain(out, suite=suite)["attempts"])


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize(
    ("steps", "count"),
    [("open", 1), ("close open", 1), ("open close", 1), ("drop open", 1), ("close", 0), ("drop", 0), ("sort", 0)],
)
def test_added_counts_the_rows_that_are_new(steps, count, with_ids):
    rows = [{"queue": "sales", "open": True}, {"queue": "billing", "open": True}]
    desk = Environment({"tickets": [row | {"id": 2 - at} if with_ids else row for at, row in enumerate(rows)]})

    @desk.tool
    def act(state, how: str) -> str:
        """Change the tickets."""
        tickets = state["tickets"]
        if how == "open":
            tickets.insert(0, {"queue": "legal", "open": True} | ({"id": 1} if with_ids else {}))
        elif how == "close":
            tickets[-1]["open"] = False
        else:
            state["tickets"] = tickets[:-1] if how == "drop" else tickets[::-1]
        return "ok"

    made = [("act", {"how": how}) for how in steps.split()]
    for number in (0, 1):
        task = Task("t", "Go.", reference=as_reference(*made), expect={"/tickets": added({}, count=number)})
        assert (play(task, *made, shop=desk).status == "passed") == (number == count)


@pytest.mark.parametrize(("error", "verdict"), [(KeyError, "wrong_arguments"), (ZeroDivisionError, "valid")])
def test_a_look_up_of_a_made_up_id_is_wrong_though_the_tool_crashes_on_it(error, verdict):
    shop = Environment({"orders": {"A1": 25}})

    @shop.tool
    def get_order(state, order_id: str) -> int:
        """Look up an order."""
        if order_id not in state["orders"]:
            raise error(order_id)
        return state["orders"][order_id]

    task = Task("t", "What is A1?", reference=[call("get_order", order_id="A1")], says=25)
    assert play(task, ("get_order", {"order_id": "ZZ9"}), shop=shop).verdicts == [verdict]


def test_ids_that_are_counted_within_each_parent():
    desk = Environment({"tickets": {}})

    @desk.tool
    def open_ticket(state, queue: str) -> int:
        """Open a ticket."""
        state["tickets"][len(state["tickets"]) + 1] = {"queue": queue, "notes": []}
        return len(state["tickets"])

    @desk.tool
    def add_note(state, ticket_id: int, text: str) -> str:
        """Add a note."""
        notes = state["tickets"][ticket_id]["notes"]
        notes.append({"id": len(notes) + 1, "text": text})
        return "ok"

    def steps(queues, *notes):
        opened = [("open_ticket", {"queue": queue}) for queue in queues]
        return opened + [("add_note", {"ticket_id": id, "text": text}) for id, text in notes]

    task = Task("t", "Go.", reference=as_reference(*steps("ab", (1, "x"), (1, "y"), (2, "z"))))
    assert play(task, *steps("ba", (1, "z"), (2, "y"), (2, "x")), shop=desk).status == "passed"
    assert play(task, *steps("ba", (1, "x"), (1, "y"), (2, "z")), shop=desk).status == "failed"


@pytest.mark.parametrize(("total", "status"), [(100, "passed"), (900, "failed")])
def test_noise_does_not_hide_an_argument(total, status):
    shop = Environment({})

    @shop.tool
    def quote(state, total: int) -> str:
        """Give a price."""
        state["quote"] = {"price": total + random.random(), "open": True}
        return "ok"

    task = Task("t", "Go.", reference=[call("quote", total=100)])
    assert play(task, ("quote", {"total": total}), shop=shop).status == status


@pytest.mark.parametrize(("ids", "at"), [("uuid", None), ("token", "/id"), ("number", "/id"), ("stored", "/id")])
def test_a_reference_passes_on_what_an_earlier_call_returned(ids, at, tmp_path, monkeypatch):
    monkeypatch.setattr(solutions, "MAX_LOADED", 0)
    suite = suite_of(make_desk(ids, "dict"), *OPENINGS, call("add_note", ticket_id=returned(1, at), text="Urgent."))
    right, wrong = (opening("legal", "billing", note_on=queue) for queue in ("billing", "legal"))
    assert attempt(suite, right, tmp_path / "right.db") == ("passed", ["useful"] * 3)
    assert attempt(suite, wrong, tmp_path / "wrong.db") == ("failed", ["useful", "useful", "wrong_arguments"])
    attempt(suite, opening("legal"), tmp_path / "half.db")
    for run, edits in (("wrong.db", 1), ("half.db", 2)):
        assert [len(each["edits"]) for each in explain(tmp_path / run, suite=suite)["attempts"]] == [edits]


@pytest.mark.parametrize(
    ("value", "message"), [(returned(3), "no earlier call"), (returned(1, "/no"), "nothing at /no")]
)
def test_a_value_that_no_call_returned_is_bad_input(value, message, out):
    suite = suite_of(make_desk("uuid", "dict"), *OPENINGS, call("add_note", ticket_id=value, text="Urgent."))
    with pytest.raises(InputError, match=message):
        attempt(suite, opening(), out)


@pytest.mark.parametrize(("told", "status"), [("T2", "passed"), ("T1", "failed")])
def test_an_id_is_followed_into_checks_and_replies(told, status):
    task = Task("t", "Go.", reference=OPENINGS, says="T1", expect={"/tickets/T1/queue": "billing"})
    made = [("open_ticket", {"queue": queue}) for queue in ("legal", "billing")]
    assert play(task, *made, says=f"Billing has {told}.", shop=make_desk("length", "dict")).status == status


@pytest.mark.parametrize("column", ["n", "line_no"])
def test_lines_are_numbered_within_their_order(column, tmp_path, out):
    (tmp_path / "shop.sql").write_text(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT);"
        f"CREATE TABLE lines (order_id INTEGER, {column} INTEGER, sku TEXT, PRIMARY KEY (order_id, {column}));"
    )
    shop = SQLiteEnvironment(tmp_path / "shop.sql")

    @shop.tool
    def place(db, customer: str):
        return {"id": db.execute("INSERT INTO orders (customer) VALUES (?)", [customer]).lastrowid}

    @shop.tool
    def add(db, order_id: int, sku: str):
        db.execute("INSERT INTO lines SELECT ?1, count(*) + 1, ?2 FROM lines WHERE order_id = ?1", [order_id, sku])

    def steps(route):
        return [
            ("add", {"order_id": int(word[0]), "sku": word[1]}) if word[1:] else ("place", {"customer": word})
            for word in route.split()
        ]

    routes = dict.fromkeys(["b a 2x 2y 1z", "a b 1y 1x 2z", "b a 1z 2y 2x"], "passed")
    routes |= dict.fromkeys(["b a 1x 1y 2z", "a b 1x 2y 1z", "a b 1x 1y 2z 2z"], "failed")
    tasks = [Task(route, "Order.", reference=as_reference(*steps("a b 1x 1y 2z"))) for route in routes]

    def agent(conversation, tools):
        return doing(*steps(conversation.task))(conversation, tools)

    run = evaluate(Suite("shop", shop, tasks), agent=agent, trials=1, out=out)
    assert {route: run.attempt(route, 0).status for route in routes} == routes


def joining(name, fields, layout=list):
    club = Environment({name: layout(), "visits": []})

    @club.tool
    def join(state, who: str) -> int:
        """Add a row, with its number in each of the fields."""
        number = len(state[name]) + 1
        row = {"who": who} | {each: f"A{number}" if each == "seat" else number for each in fields.split()}
        state[name].append(row) if layout is list else state[name].update({who: row})
        return number

    @club.tool
    def visit(state, code: int) -> None:
        """Refer to a row by its code."""
        state["visits"].append({"code": code})

    @club.tool
    def reverse(state) -> None:
        """Turn the list around."""
        state[name].reverse()

    return club


ANN, BOB = (("join", {"who": who}) for who in ("ann", "bob"))


@pytest.mark.parametrize(
    ("name", "fields", "layout", "swapped"),
    [
        *(("members", each, list, "failed") for each in ("rank", "lane", "seat", "seat_number", "id rank", "id lane")),
        ("members", "priority", dict, "failed"),
        *(("members", each, list, "passed") for each in ("", "id", "number", "member", "seat_id", "id member_no")),
        *((each, "", list, "failed") for each in ("playlist", "queue", "recipeSteps", "waiting_list")),
        *((each, "", list, "passed") for each in ("playlists", "email_queue", "orders")),
    ],
)
@pytest.mark.sampled
def test_an_order_counts_where_it_is_the_point(name, fields, layout, swapped):
    task = Task("t", "Go.", reference=as_reference(ANN, BOB))
    found = [play(task, *made, shop=joining(name, fields, layout)).status for made in ([ANN, BOB], [BOB, ANN])]
    assert found == ["passed", swapped]


@pytest.mark.parametrize(("code", "status"), [(2, "passed"), (1, "failed")])
def test_a_number_that_is_referred_to_is_an_id(code, status):
    task = Task("t", "Go.", reference=as_reference(ANN, BOB, ("visit", {"code": 1})))
    assert play(task, BOB, ANN, ("visit", {"code": code}), shop=joining("members", "code")).status == status


@pytest.mark.parametrize(("times", "status"), [(0, "failed"), (1, "passed"), (2, "failed")])
def test_a_reference_that_reorders(times, status):
    task = Task("t", "Go.", reference=as_reference(ANN, BOB, ("reverse", {})))
    assert play(task, ANN, BOB, *[("reverse", {})] * times, shop=joining("members", "id")).status == status


@pytest.mark.parametrize(("days", "status"), [(14, "passed"), (15, "failed")])
def test_a_julian_day_is_a_time(days, status, tmp_path):
    (tmp_path / "loans.sql").write_text("CREATE TABLE loans (id INTEGER PRIMARY KEY, at REAL, due REAL);")
    loans = SQLiteEnvironment(tmp_path / "loans.sql")

    @loans.tool
    def lend(db, days: int):
        db.execute("INSERT INTO loans VALUES (NULL, julianday('now'), julianday('now') + ?)", [days])

    task = Task("t", "Go.", reference=[call("lend", days=14)])
    assert play(task, ("lend", {"days": days}), shop=loans).status == status
