"""What holds for both engines: recording changes, start states and checks."""

import contextlib
import sqlite3
import threading
import uuid
from decimal import Decimal

import psycopg
import pytest
from environments.sql_shop import ODD, POSTGRES, SQLITE, TABLES, changes, paths, play, run_sql, start_of
from postgres import running
from shop import scripted

from tracegrade import (
    InputError,
    Limits,
    PostgresEnvironment,
    SQLiteEnvironment,
    Suite,
    Task,
    ToolContext,
    ToolError,
    absent,
    approx,
    call,
    evaluate,
    grade,
    sql_check,
    summarize,
    unordered,
)
from tracegrade.environments.sql import backend

ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
RECODE = "UPDATE orders SET code = 'z' WHERE id = 'A1'"
RECODED = [("replace", "/orders/A1/code", "x", "z")]


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def make(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def make(script=None, **options):
            if request.param == "sqlite":
                path = tmp_path_factory.mktemp("template") / "shop.sql"
                path.write_text(script or TABLES + SQLITE)
                environment = SQLiteEnvironment(path, **options)
            else:
                dsn = request.getfixturevalue("server").database(script or TABLES + POSTGRES)
                environment = PostgresEnvironment(dsn, **options)
            environment.tool(run_sql)
            return stack.enter_context(contextlib.closing(environment))

        if request.param == "postgres":
            request.getfixturevalue("server")  # first, so that it stops last
        yield make


@pytest.fixture(scope="module")
def shop(make):
    return make()


only_sqlite = pytest.mark.parametrize("make", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("make", ["postgres"], indirect=True)


def test_rows_are_keyed_by_primary_key_or_else_by_content(shop):
    state = start_of(shop).get()
    assert state["items"] == {"A1,1": {"order_id": "A1", "line": 1, "price": 2.5, "doubled": 5}}
    assert state['odd "name" %s'] == {"k/1": {"a; b": "k/1", "t": {"tags": ["a"], "n": 1}}}
    first, second = state["log"]
    assert second == f"{first}#2"


def test_triggers_cascades_and_key_changes_are_recorded(shop):
    refund, rename, delete, nested, same, twins, empty = play(
        shop,
        "UPDATE orders SET refunded = 7.5 WHERE id = 'A1'",
        "UPDATE orders SET id = 'B,1' WHERE id = 'A1'",
        "DELETE FROM orders WHERE id = 'B,1'",
        f"""UPDATE {ODD} SET t = '{{"tags": ["a"], "n": 2}}'""",
        "UPDATE orders SET code = code",
        "INSERT INTO log VALUES ('opened'), (NULL)",
        "DELETE FROM log",
    )
    assert [change[2:] for change in changes(refund)] == [(None, {"line": "refund"}), (0, 7.5)]
    assert paths(rename) == [
        ("remove", "/items/A1,1"),
        ("add", "/items/B%2C1,1"),
        ("remove", "/orders/A1"),
        ("add", "/orders/B,1"),
    ]
    assert paths(delete) == [("remove", "/items/B%2C1,1"), ("remove", "/orders/B,1")]
    assert changes(nested) == [("replace", '/odd "name" %s/k~11/t/n', 1, 2)]
    assert [len(call.changes) for call in (same, twins, empty)] == [0, 2, 5]


def test_a_call_reads_no_table_whole(shop, monkeypatch):
    monkeypatch.setattr(backend.Copy, "read_again", None)
    (call,) = play(
        shop, "UPDATE orders SET refunded = 1;\nDELETE FROM items;\nINSERT INTO tickets (queue) VALUES ('a')"
    )
    assert len(call.changes) == 6


def test_changes_of_schema_are_recorded(shop):
    create, insert, widen, drop = play(
        shop,
        "CREATE TABLE notes (id INT PRIMARY KEY);\nINSERT INTO notes VALUES (1)",
        "INSERT INTO notes VALUES (2)",
        "ALTER TABLE items ADD COLUMN colour TEXT DEFAULT 'red'",
        "DROP TABLE items",
    )
    assert paths(create) + paths(insert) == [("add", "/notes"), ("add", "/notes/1"), ("add", "/notes/2")]
    assert paths(widen) + paths(drop) == [("add", "/items/A1,1/colour"), ("remove", "/items")]


@only_sqlite
def test_what_sqlite_changes_without_a_trigger_is_recorded(make):
    def overwrite(db):
        with db.blobopen("files", "data", 1) as blob:
            blob.write(b"ho")

    shop = make(
        TABLES + "CREATE TABLE files (id PRIMARY KEY, data, size); INSERT INTO files VALUES (1, x'6869', 9e999)"
    )
    by_key, by_code, blob, no_key = play(
        shop,
        "REPLACE INTO orders (id, code) VALUES ('A2', 'w')",
        "REPLACE INTO orders (id, code) VALUES ('A3', 'w')",
        overwrite,
        "INSERT INTO files (data) VALUES (1), (1)",
    )
    assert changes(by_key) == [("replace", "/orders/A2/code", "y", "w")]
    assert paths(by_code) == [("remove", "/orders/A2"), ("add", "/orders/A3")]
    assert changes(blob) == [("replace", "/files/1/data/$blob", "6869", "686f")]
    assert len(no_key.changes) == 2
    assert start_of(shop).get(("files", "1", "size")) == {"$real": "inf"}


@only_postgres
def test_postgres_types_schemas_partitions_and_truncate(make):
    shop = make("""
        CREATE SCHEMA billing;
        CREATE TABLE billing.bills (
            id INT PRIMARY KEY, due DATE, at TIMESTAMPTZ, data BYTEA, tags TEXT[], paid BOOL, sum NUMERIC
        ) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF billing.bills FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF billing.bills FOR VALUES FROM (10) TO (20);
        INSERT INTO billing.bills VALUES (1, '2026-01-02', '2026-01-02 03:00+01', 'hi', '{a}', false, 1 / 3.0);
        DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = billing, public', current_database()); END $$
    """)
    row = {"due": "2026-01-02", "at": "2026-01-02T02:00:00+00:00", "data": "\\x6869", "tags": ["a"], "paid": False}
    assert start_of(shop).get() == {"billing.bills": {"1": {"id": 1, **row, "sum": {"$py:Decimal": "0." + "3" * 20}}}}
    pay, exact, move, unlogged, truncate = play(
        shop,
        "SET TimeZone = 'Asia/Tokyo';\nUPDATE bills SET paid = true",
        "SELECT sum = 1 / 3.0, tags FROM bills",
        "UPDATE bills SET id = 11",
        "ALTER TABLE high DISABLE TRIGGER USER;\nUPDATE bills SET sum = 1",
        "TRUNCATE high",
        state={"/billing.bills/1/tags": ["b"]},
    )
    assert changes(pay) == [("replace", "/billing.bills/1/paid", False, True)]
    assert exact.result == '[[true, ["b"]]]'
    assert paths(move) == [("remove", "/billing.bills/1"), ("add", "/billing.bills/11")]
    assert paths(unlogged) + paths(truncate) == [("replace", "/billing.bills/11/sum"), ("remove", "/billing.bills/11")]


def test_tools_may_manage_their_own_transactions(shop):
    def rolls_back(db):
        db.execute(RECODE)
        db.rollback()

    def raises(db):
        cursor = db.execute("UPDATE orders SET code = id RETURNING id")
        raise ToolError(cursor.fetchone()[0])

    def returns_no_json(db):
        db.execute(RECODE)
        return object()

    def commits_then_raises(db):
        with db:
            db.execute(RECODE)
        raise KeyError("oops")

    async def closes(db):
        db.execute("DELETE FROM items")
        db.commit()
        db.close()

    calls = play(shop, rolls_back, raises, commits_then_raises, closes)
    assert [call.error for call in calls] == [None, "tool_error", "exception", None]
    assert list(map(changes, calls[:3])) == [[], [], RECODED]
    assert paths(calls[3]) == [("remove", "/items/A1,1")]
    [unencoded] = play(shop, returns_no_json)
    assert (unencoded.error, changes(unencoded)) == ("exception", RECODED)


@pytest.mark.parametrize(
    ("order", "how", "status"),
    [
        ("A2", "crash", "errored"),
        ("A2", "bad query", "errored"),
        ("A2", "hang", "errored"),
        ("A2", "refuse", "passed"),
        ("A9", "crash", "passed"),  # it wrote nothing
        ("A1", "crash", "passed"),  # it is made again
    ],
)
@pytest.mark.sampled
def test_a_write_that_a_crash_rolled_back_is_no_pass(make, order, how, status, out):
    shop, faults, released = make(), [how], threading.Event()

    @shop.tool
    def recode(db, id: str):
        fault = faults.pop() if faults else None
        if fault == "hang":
            released.wait(60)
        db.execute(f"UPDATE orders SET code = 'z' WHERE id = '{id}'")
        if fault == "bad query":
            db.execute("SELECT nothing FROM nowhere")
        if fault:
            raise ToolError("no") if fault == "refuse" else KeyError("oops")

    suite = Suite("shop", shop, [Task("t", "Recode A1.", expect={"/orders/A1/code": "z"})])
    agent = scripted(("recode", {"id": order}), ("recode", {"id": "A1"}))
    run = evaluate(suite, agent=agent, trials=1, out=out, limits=Limits(tool_timeout=2 if how == "hang" else 60))
    released.set()
    assert run.attempt("t", 0).status == grade(run, suite).attempt("t", 0).status == status


def test_on_connect_prepares_each_connection(make):
    def by_name(db):
        db.row_factory = sqlite3.Row if isinstance(db, sqlite3.Connection) else psycopg.rows.dict_row

    def look(db):
        return db.execute("SELECT code FROM orders WHERE id = 'A2'").fetchone()["code"]

    assert [call.result for call in play(make(on_connect=by_name), look, RECODE, look)][::2] == ["y", "y"]


def test_a_broken_constraint_is_an_error_reply(shop):
    calls = play(shop, f"{RECODE};\nUPDATE orders SET refunded = -1", "UPDATE items SET order_id = 'A9'")
    assert [(call.error, call.changes) for call in calls] == [("tool_error", [])] * 2
    assert "check constraint" in calls[0].result.lower()


def test_a_hung_query_is_interrupted_and_keeps_only_what_it_committed(shop):
    ended = threading.Event()

    def hangs(db):
        run_sql(db, f"{RECODE};\nCOMMIT;\nDELETE FROM items")
        try:
            db.execute(ENDLESS if isinstance(db, sqlite3.Connection) else "SELECT pg_sleep(600)")
        finally:
            ended.set()

    hung, after = play(shop, hangs, "DELETE FROM items", timeouts=[0])
    assert (hung.error, changes(hung), len(after.changes)) == ("timeout", RECODED, 1)
    assert ended.wait(60)


def test_a_tool_that_wakes_after_its_time_out_changes_nothing(shop):
    wake, ended = threading.Event(), threading.Event()

    def sleeps(db):
        try:
            db.execute("UPDATE orders SET refunded = 99")
            wake.wait(60)
            db.commit()
        finally:
            ended.set()

    def wakes_it(db):
        wake.set()
        assert ended.wait(60)
        return run_sql(db, "SELECT count(*) FROM orders WHERE refunded = 99")

    slept, written, woken = play(shop, sleeps, RECODE, wakes_it, timeouts=[0])
    assert (slept.error, slept.changes, changes(written), woken.result) == ("timeout", [], RECODED, "[[0]]")


def test_generated_values_replay_whatever_failed_before(shop):
    def open_ticket(db, context: ToolContext):
        db.execute(f"INSERT INTO tickets (queue) VALUES ('q{context.random.randrange(10**6)}')")

    direct = play(shop, open_ticket, open_ticket)
    clumsy = play(shop, "INSERT INTO tickets (queue) VALUES (NULL)", open_ticket, open_ticket)
    assert list(map(changes, direct)) == list(map(changes, clumsy[1:]))
    first, second = (call.changes[0].after for call in direct)
    assert (first["id"], second["id"]) == (1, 2)
    assert uuid.UUID(first["token"]) != uuid.UUID(second["token"])


def test_overrides_are_stored_as_given_with_defaults_filled_in(shop):
    text = "'); DROP TABLE orders; --"
    overrides = {
        "orders": {"A1": {"code": "y"}, "A2": {"code": "x"}, "A3": {"code": text}},
        "items": {"A3,1": {"price": 4}},
        "/log": {"any": {"line": "only"}},
        "/tickets/7": {"queue": "billing"},
        '/odd "name" %s/k~11/t/n': 5,
    }
    start = start_of(shop, overrides).get()
    assert start["orders"]["A3"] == {"id": "A3", "code": text, "refunded": 0}
    assert start["items"]["A3,1"] == {"order_id": "A3", "line": 1, "price": 4, "doubled": 8}
    assert list(start["log"].values()) == [{"line": "only"}]
    assert start['odd "name" %s']["k/1"]["t"] == {"tags": ["a"], "n": 5}
    ticket, refund, delete = play(
        shop,
        "INSERT INTO tickets (queue) VALUES ('next')",
        "UPDATE orders SET refunded = 1 WHERE id = 'A1'",
        "DELETE FROM orders WHERE id = 'A3'",
        state=overrides,
    )
    assert paths(ticket) == [("add", "/tickets/8")]
    assert (len(refund.changes), len(delete.changes)) == (2, 2)  # the trigger and the cascade are back


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"order": {"A1": {}}}, "there is no table 'order'"),
        ({"/orders": []}, "must be a dict of rows"),
        ({"/orders/A1": 3}, "/orders/A1 must be a row"),
        ({"/orders/A1/colour": 3}, "has no column colour"),
        ({"/orders/A1/refunded": -1}, "(?i)/orders/A1: .*check constraint"),
        ({"/orders/A2/id": "A7"}, "/orders/A2 does not fit the row's id"),
        ({"/items/A1,1/doubled": 1}, "is a generated column"),
        ({"/items/A9,1": {"price": 1}}, "foreign key"),
    ],
)
def test_overrides_that_do_not_fit_are_bad_input(shop, out, overrides, message):
    task = Task("t", prompt="Hi", says="hello", state=overrides)
    with pytest.raises(InputError, match=message):
        evaluate(Suite("shop", shop, [task]), agent=scripted(), out=out)


def test_tables_narrows_the_state_and_its_size_is_limited(make, monkeypatch):
    monkeypatch.setattr(backend, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="over the limit of 3 rows"):
        start_of(make())
    with pytest.raises(InputError, match=r"has no table order$"):
        start_of(make(tables=["order"]))
    shop = make(tables=["orders"])
    (refund,) = play(shop, "UPDATE orders SET refunded = 1 WHERE id = 'A1'")
    assert paths(refund) == [("replace", "/orders/A1/refunded")]
    with pytest.raises((ValueError, sqlite3.Error), match="log"):  # it would be out of date
        shop.query(start_of(shop), "SELECT count(*) FROM log")
    monkeypatch.setattr(backend, "MAX_TEMPLATE_BYTES", 10)
    with pytest.raises(InputError, match="use a smaller sample"):
        start_of(make())


@pytest.mark.parametrize(
    ("query", "expect", "failure"),
    [
        ("SELECT price FROM items; ", approx(2.5), None),
        ("SELECT id FROM orders WHERE code LIKE '%'", unordered(["A2", "A1"]), None),
        ("SELECT id, code FROM orders ORDER BY id -- both", [["A1", "x"], {"id": "A2"}], 'got [["A1", "x"], ["A2"'),
        ("SELECT id, refunded FROM orders WHERE id = 'A1'", {"id": "A1", "refunded": 0}, None),
        ("SELECT id FROM tickets", absent(), None),
        ("SELECT id FROM tickets", None, "expected null, got no rows"),
        ("SELECT refunded FROM orders", 0, "expected 0, got [0, 0]"),
        ("SELECT id FROM orders ORDER BY id", ["A2", "A1"], "only the order differs"),
    ],
)
def test_a_result_is_shaped_like_what_is_expected(shop, query, expect, failure):
    check, start = sql_check(shop, query, expect=expect), start_of(shop)
    if failure is None:
        assert check.function(start, start) is True
    else:
        with pytest.raises(AssertionError) as raised:
            check.function(start, start)
        assert failure in str(raised.value)


def test_sql_checks_grade_the_final_state_and_grade_it_again(shop, out):
    refund = "UPDATE orders SET refunded = refunded + 5 WHERE id = 'A1'"
    total = "SELECT sum(refunded), (SELECT count(*) FROM log) FROM orders"
    plays = {
        "right": (total, refund),
        "twice": (total, f"{refund};\n{refund}"),
        "uncovered": (total, f"{refund};\nDELETE FROM items"),
        "drops": (total, "DROP TABLE log"),
        "writing-check": ("DELETE FROM log RETURNING line", refund),
    }
    tasks = [
        Task(
            id,
            prompt=sql,
            state={"/orders/A2/refunded": 1},
            checks=[sql_check(shop, query, expect=[[6, 3]], covers=["/orders/A1", "/log"], name="sum")],
        )
        for id, (query, sql) in plays.items()
    ]

    def agent(conversation, tools):
        return tools.run_sql(sql=conversation.messages[-1]["content"])

    suite = Suite("shop", shop, tasks)
    run = evaluate(suite, agent=agent, trials=1, out=out)
    assert [run.attempt(id).status for id in plays] == ["passed", "failed", "failed", "failed", "errored"]
    assert "check sum failed: expected [[6, 3]], got [[11, 4]]" in run.attempt("twice").grade.reason
    before = summarize(run)
    assert summarize(grade(run, suite)) == before


def test_no_trial_sees_another_s_rows_and_a_blocked_one_stalls_none(make, out):
    shop, seen, together = make(), [], threading.Barrier(3)

    @shop.tool
    def litter(db) -> str:
        """Leave a row and a table behind, while the other trials hold the same locks."""
        seen.append(run_sql(db, "SELECT (SELECT count(*) FROM log), code FROM orders WHERE id = 'A1'"))
        run_sql(db, f"INSERT INTO log VALUES ('left');\n{RECODE};\nCREATE TABLE left_behind (id INT)")
        together.wait(60)
        return "ok"

    digest = start_of(shop).digest
    task = Task("t", prompt="Go.", expect={"/orders/A1/code": "z"}, ignore=["/log", "/left_behind"])
    run = evaluate(Suite("shop", shop, [task]), agent=scripted(("litter", {})), trials=6, concurrency=3, out=out)
    assert summarize(run)["attempts"]["passed"] == 6
    assert seen == [[(2, "x")]] * 6
    shop.close()
    assert start_of(shop).digest == digest


@pytest.mark.parametrize(
    ("rows", "status"),
    [(["'a', 'mine'"], "passed"), (["'b', 'theirs'"], "failed"), (["'a', 'x'", "'a', 'y'"], "failed")],
)
def test_ignore_hides_a_column_of_a_table_without_a_key(make, rows, status, out):
    shop = make("CREATE TABLE audit (what text, note text);")

    @shop.tool
    def log(db, row: str):
        db.execute(f"INSERT INTO audit VALUES ({row})")

    task = Task("t", "Log it.", reference=[call("log", row="'a', 'theirs'")], ignore=["/audit/*/note"])
    agent = scripted(*(("log", {"row": row}) for row in rows))
    assert evaluate(Suite("shop", shop, [task]), agent=agent, trials=1, out=out).attempt("t", 0).status == status


def status_of(suite, out, *statements):
    agent = scripted(*(("run_sql", {"sql": each}) for each in statements))
    run = evaluate(suite, agent=agent, trials=1, out=out)
    (status,) = {each.status for each in (*run.attempts(), *grade(run, suite).attempts())}
    return status


NOTE = "INSERT INTO log VALUES ('recoded')"


@pytest.mark.parametrize(
    ("statements", "ignore", "status"),
    [
        ([NOTE, RECODE], [], "passed"),
        ([NOTE, RECODE, "DELETE FROM log;\nUPDATE orders SET refunded = -1"], [], "passed"),
        ([NOTE, RECODE, "DELETE FROM log"], [], "errored"),
        ([NOTE, RECODE, "DROP TABLE tickets"], [], "errored"),
        ([NOTE, RECODE, NOTE], [], "errored"),
        ([RECODE], [], "errored"),
        ([RECODE, "DELETE FROM log"], ["/log"], "passed"),
        (["DELETE FROM log"], [], "failed"),
    ],
)
@pytest.mark.sampled
def test_a_write_to_a_table_outside_the_state_passes_only_as_the_reference_s(make, out, statements, ignore, status):
    task = Task("t", prompt="Go.", reference=[call("run_sql", sql=each) for each in (RECODE, NOTE)])
    assert status_of(Suite("s", make(tables=["orders"]), [task], ignore=ignore), out, *statements) == status


@pytest.mark.parametrize(("value", "status"), [("CURRENT_TIMESTAMP", "passed"), ("'2020-01-01 10:00:00'", "failed")])
def test_the_database_s_clock_is_no_part_of_the_goal(make, out, value, status):
    shop = make("CREATE TABLE visits (id INT PRIMARY KEY, at TIMESTAMPTZ);")
    task = Task("t", prompt="Go.", reference=[call("run_sql", sql="INSERT INTO visits VALUES (1, CURRENT_TIMESTAMP)")])
    assert status_of(Suite("s", shop, [task]), out, f"INSERT INTO visits SELECT 1, {value}") == status


@only_postgres
@pytest.mark.parametrize(("digit", "status"), [("20", "passed"), ("3", "failed")])
def test_a_numeric_keeps_the_digits_that_a_float_would_lose(make, out, digit, status):
    long = "1.00000000000000000"
    shop = make(
        f"CREATE TABLE t (id NUMERIC PRIMARY KEY, a NUMERIC, b NUMERIC); INSERT INTO t VALUES ({long}1, 0, 0.10)"
    )
    checks = [sql_check(shop, "SELECT a FROM t", expect=each) for each in (Decimal(f"{long}2"), approx(1))]
    task = Task("t", prompt="Go.", expect={f"/t/{long}1/a": Decimal(f"{long}2")}, checks=checks)
    assert status_of(Suite("s", shop, [task]), out, f"UPDATE t SET a = {long}{digit}") == status
    assert start_of(shop).get(("t", f"{long}1", "b")) == 0.1
