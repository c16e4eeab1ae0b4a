"""What an app keeps in its databases and its memory, and when it writes."""

import asyncio
import contextlib
import datetime
import sqlite3

import postgres
import pytest
from app_model import SCHEMA, plan, shop
from small_apps import attempts, results, small_app

import tracegrade
from tracegrade import InputError, Service, Suite, Task, added, call, never_call, sql_check
from tracegrade.environments.sql.shared import SharedCopy
from tracegrade.environments.sql.sqlite import SQLiteEnvironment

ACT = call("act")
WITH_AND_WITHOUT_A_CALL = (
    Task("right", plan(ACT), reference=[ACT]),
    Task("no call", plan(), replies=[plan()], reference=[]),
    Task("wrong silence", plan(), reference=[ACT]),
    Task("wrong call", plan(ACT), reference=[]),
)
SQL = """
        def sql(statement, *values):
            with sqlite3.connect(os.environ["DB"]) as connection:
                return connection.execute(statement, values).fetchall()
"""


def statuses(*arguments, **options):
    return {each.trace.task: each.status for each in attempts(*arguments, **options)}


def test_every_clock_shows_the_given_time(tmp_path, model, out):
    source = """
        import logging
        def act():
            db = sqlite3.connect(":memory:")
            db.execute("CREATE TABLE t (at DEFAULT CURRENT_TIMESTAMP)").execute("INSERT INTO t DEFAULT VALUES")
            sql = "SELECT at, CURRENT_DATE, date('now'), datetime(), strftime('%Y-%m-%d'), date('2020-05-16', '+1 day')"
            record = logging.Formatter("%(asctime)s").format(logging.makeLogRecord({}))
            child = subprocess.check_output([sys.executable, "-c", "import time; print(time.strftime('%F'))"]).decode()
            dates = [datetime.datetime.now(datetime.UTC), datetime.datetime.today(), datetime.date.today()]
            times = [time.strftime("%F"), time.strftime("%F", time.gmtime()), datetime.date(*time.localtime()[:3])]
            return [str(each)[:10] for each in [*dates, *times, record, child, *db.execute(sql + "FROM t").fetchone()]]
    """
    assert results(small_app(tmp_path, source, now=datetime.datetime(2020, 5, 17, 12)), out) == [["2020-05-17"] * 14]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("'checkpoints.db'", {"private": ["checkpoints.db"]}),
        ("os.environ['STORE']", {"env": {"STORE": "{tmp}/checkpoints.db"}}),
        ("os.path.expanduser('~/checkpoints.db')", {}),
        ("':memory:'", {}),
    ],
)
def test_a_checkpointer_opened_at_import_starts_every_attempt_alike(tmp_path, model, out, name, options):
    source = f"""
        db = sqlite3.connect({name}, isolation_level=None)
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE seen (n); INSERT INTO seen VALUES (1)")
        def act():
            return db.execute("INSERT INTO seen VALUES (2)").execute("SELECT sum(n) FROM seen").fetchone()[0]
    """
    assert results(small_app(tmp_path, source, **options), out, trials=3) == [3] * 3
    assert not (tmp_path / "checkpoints.db").exists()


MIGRATING = """
    import sqlalchemy
    engine = sqlalchemy.create_engine(os.environ["URL"])
    with engine.begin() as db:
        if not sqlalchemy.inspect(db).has_table("plans"):
            db.exec_driver_sql("CREATE TABLE plans (name TEXT PRIMARY KEY, price INTEGER)")
            db.exec_driver_sql("INSERT INTO plans VALUES ('gold', 9)")
            db.exec_driver_sql("ALTER TABLE orders ADD COLUMN price INTEGER")
    def act():
        with engine.begin() as db:
            db.exec_driver_sql("UPDATE orders SET price = (SELECT price FROM plans) WHERE number = 'A1'")
"""


def assert_starts_migrated(app, out):
    usual = Task("usual", plan(ACT), expect={"/orders/A1/price": 9})
    check = sql_check(app, "SELECT sum(price) FROM orders", expect=4)
    own = Task("own", plan(ACT), reference=[ACT], state={"/plans/gold/price": 4}, checks=[check])
    assert [each.status for each in attempts(app, out, usual, own, trials=2)] == ["passed"] * 4


def test_a_migration_at_import_is_part_of_the_start_in_sqlite(tmp_path, model, out):
    sqlite3.connect(tmp_path / "shop.db").executescript(SCHEMA).connection.close()
    before = (tmp_path / "shop.db").read_bytes()
    assert_starts_migrated(small_app(tmp_path, MIGRATING, database="shop.db", env={"URL": "sqlite:///{database}"}), out)
    assert (tmp_path / "shop.db").read_bytes() == before


def test_a_migration_at_import_is_part_of_the_start_in_postgresql(tmp_path, model, out):
    with postgres.running() as server:
        url = server.database(SCHEMA).replace("postgresql:", "postgresql+psycopg:")
        app = small_app(tmp_path, MIGRATING, database=url, env={"URL": "{database}"})
        assert_starts_migrated(app, out)
        app.database.close()
        assert not server.copies()


@pytest.mark.parametrize(("insert", "rows"), [("INSERT OR IGNORE", 4), ("INSERT", 3)], ids=["seed", "every start"])
def test_rows_from_the_import_stay_only_if_they_are_added_once(tmp_path, model, out, insert, rows):
    key = "'C1'" if "IGNORE" in insert else "hex(randomblob(4))"
    source = f"""{SQL}
        sql("{insert} INTO orders VALUES ({key}, 'cy', 0)")
        def act():
            return len(sql("SELECT * FROM orders"))
    """
    assert results(small_app(tmp_path, source, database=True), out, trials=2) == [rows] * 2


LOGGING = f"""{SQL}
        def audited(tool):
            def run():
                sql("INSERT INTO trail VALUES (?, ?)", tool.__name__, time.time())
                return tool()
            run.__name__ = tool.__name__
            return run
        def get_order():
            return sql("SELECT * FROM orders")
        def act():
            sql("INSERT INTO refunds VALUES ('r', 'A1', 5, '')")
        def turn(conversation):
            sql("CREATE TABLE IF NOT EXISTS trail (tool, at)")
            sql("CREATE TABLE IF NOT EXISTS unused (at)")
            sql("INSERT INTO chats VALUES (?)", conversation.messages[-1]["content"])
            sql("UPDATE orders SET refunded = refunded + 1 WHERE number = 'B1'")
            reply = converse(conversation, audited(get_order), audited(act))
            sql("INSERT INTO chats VALUES (?)", reply)
            return reply
"""


def test_a_chat_log_and_an_audit_trail_fail_no_right_attempt(tmp_path, model, out):
    look = call("get_order")
    found = statuses(
        small_app(tmp_path, LOGGING, database=True),
        out,
        Task("empty", plan(say="No."), reference=[]),
        Task("looks only", plan(look, look), reference=[look]),
        Task("more turns", plan(look), replies=[plan(ACT), plan()], reference=[ACT]),
        Task("expected", plan(look, ACT), expect={"/refunds": added({"amount": 5})}),
        Task("wrong write", plan(ACT), reference=[]),
        Task("wrong log", plan(), expect={"/chats": added({"reply": "Never said."})}),
        Task("wrong silence", plan(look), reference=[ACT]),
    )
    assert found == {task: "failed" if "wrong" in task else "passed" for task in found}
    [more] = [each for each in tracegrade.open_run(out).attempts() if each.trace.task == "more turns"]
    assert [[change.path for change in made.changes] for made in more.trace.calls] == [[], ["/refunds/r"]]
    assert "writes to /chats, /orders/*/refunded, /trail whatever" in " ".join(tracegrade.summarize(out)["notes"])


def test_a_table_that_a_tool_writes_as_its_job_is_no_log(tmp_path, model, out):
    source = f"""{SQL}
        def act():
            sql("INSERT INTO chats VALUES ('Sent to the manager.')")
        def turn(conversation):
            sql("INSERT INTO chats VALUES ('Opened.')")
            return converse(conversation, act)
    """
    tasks = [Task("right", plan(ACT), reference=[ACT]), Task("unasked", plan(ACT), reference=[])]
    app = small_app(tmp_path, source, database=True)
    assert statuses(app, out, *tasks) == {"right": "passed", "unasked": "failed"}
    app = small_app(tmp_path, source, database=True)
    assert statuses(app, tmp_path / "one.db", *tasks, tasks=["unasked"]) == {"unasked": "failed"}


@pytest.mark.parametrize(
    "later",
    [
        "threading.Thread(target=write, daemon=True).start()",
        "pool.submit(write)",
        "jobs.put(write)",
        "asyncio.create_task(asyncio.to_thread(write))",
    ],
)
def test_a_write_after_the_reply_counts(tmp_path, model, out, later):
    source = f"""{SQL}
        import concurrent.futures, queue
        pool, jobs, asked = concurrent.futures.ThreadPoolExecutor(), queue.Queue(), []
        def work():
            while True:
                jobs.get()()
        def write():
            time.sleep(0.1)
            sql("UPDATE orders SET owner = 'cy' WHERE number = 'A1'")
        def act():
            asked.append(1)
        if "jobs" in {later!r}:
            threading.Thread(target=work, daemon=True).start()
        async def turn(conversation):
            reply = converse(conversation, act)
            if asked:
                {later}
            return reply
    """
    task = Task("t", plan(ACT), expect={"/orders/A1/owner": "cy"})
    app = small_app(tmp_path, source, database=True)
    assert [each.status for each in attempts(app, out, task, trials=2)] == ["passed"] * 2
    assert not any("outlasted" in note for note in app.notes)


def test_a_detached_process_ends_with_its_attempt(tmp_path, model, out):
    source = """
        def act():
            started = pathlib.Path("started.log")
            is_left = started.exists() and pathlib.Path("/proc", started.read_text()).exists()
            started.write_text(str(subprocess.Popen(["sleep", "60"], start_new_session=True).pid))
            return is_left
    """
    assert results(small_app(tmp_path, source), out, trials=2) == [False, False]


def test_an_entry_point_in_a_package(tmp_path, model, out):
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk/__init__.py").write_text("NAME = 'desk'")
    (tmp_path / "desk/web.py").write_text("from . import NAME\nfrom app import turn")
    app = small_app(tmp_path, "def act(): return sys.modules['desk.web'].NAME", entry="desk.web:turn")
    assert results(app, out) == ["desk"]


@pytest.mark.parametrize(
    ("free_text", "rule", "message"),
    [
        ([], never_call("refnud"), "'refnud', which the app does not offer; did you mean 'refund'"),
        ([], never_call(call("refund", amuont=5)), "'amuont', which is no argument of refund"),
        (["raeson"], never_call("refund"), "free_text names 'raeson'.*did you mean 'reason'"),
        (["look_up.reason"], never_call("refund"), "no argument of look_up"),
    ],
)
def test_a_misspelt_name_is_an_error_even_behind_a_hand_off(tmp_path, model, out, free_text, rule, message):
    with pytest.raises(InputError, match=message):
        attempts(shop(tmp_path, free_text=free_text), out, Task("t", plan(), says="done", rules=[rule]))
    assert not model.requests


async def changes_after(environment, *scripts):
    copy = SharedCopy(environment)
    start, found = await environment.start_state(None), []
    for script in scripts:
        copy.reset(start)
        sqlite3.connect(copy.address).executescript(script).connection.close()
        found.append(sorted((each.op, each.path) for each in copy.changes()))
    return found


def test_a_large_table_is_logged_and_gives_the_same_changes(tmp_path, monkeypatch):
    (tmp_path / "big.sql").write_text(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, name UNIQUE, n); WITH RECURSIVE c (i) AS (SELECT 1 UNION ALL "
        "SELECT i + 1 FROM c WHERE i < 1200) INSERT INTO t SELECT i, 'n' || i, 0 FROM c"
    )
    scripts = [
        "UPDATE t SET n = 1 WHERE id = 7; DELETE FROM t WHERE id = 8; UPDATE t SET id = 5000 WHERE id = 9",
        "REPLACE INTO t VALUES (6000, 'n3', 0); BEGIN; DELETE FROM t; ROLLBACK",
        "CREATE TABLE other (n); UPDATE t SET n = 2 WHERE id = 1; VACUUM",
        "CREATE TABLE u (id INTEGER PRIMARY KEY, name UNIQUE, n); INSERT INTO u SELECT * FROM t WHERE id > 1;"
        "DROP TABLE t; ALTER TABLE u RENAME TO t",
        "",
    ]
    logged = asyncio.run(changes_after(SQLiteEnvironment(tmp_path / "big.sql"), *scripts))
    monkeypatch.setattr("tracegrade.environments.sql.sqlite_copy._LARGE_TABLE", 10**6)
    assert logged == asyncio.run(changes_after(SQLiteEnvironment(tmp_path / "big.sql"), *scripts))
    assert list(map(len, logged)) == [4, 2, 1, 1, 0]


@pytest.mark.parametrize("place", ["table", "service"])
def test_only_a_tools_entries_count_in_a_log_that_it_shares(tmp_path, model, out, place):
    source = f"""{SQL}
        import urllib.request
        sql("CREATE TABLE IF NOT EXISTS sent (id INTEGER PRIMARY KEY, text)")
        def send(text):
            if {place == "table"}:
                return sql("INSERT INTO sent (text) VALUES (?)", text)
            urllib.request.urlopen(os.environ["SMS"], text.encode())
        def act():
            send("Parcel sent.")
        def wake_manager():
            send("Wake up.")
        def turn(conversation):
            send("Typing")
            send(reply := converse(conversation, act, wake_manager))
            return reply
    """
    app = small_app(tmp_path, source, database=True, services=[Service("sms")], env={"SMS": "{sms}"})
    found = statuses(
        app,
        out,
        Task("empty", plan(say="No."), reference=[]),
        Task("late", plan(), replies=[plan(), plan(), plan(ACT), plan()], reference=[ACT]),
        Task("wrong silence", plan(), reference=[ACT]),
        Task("wrong repeat", plan(ACT, ACT), reference=[ACT]),
        Task("wrong tool", plan(call("wake_manager")), reference=[]),
    )
    assert found == {task: "failed" if "wrong" in task else "passed" for task in found}


@pytest.mark.parametrize("entry", ["tool.__name__", "name.upper()", "'Used.'"])
def test_a_write_that_leaves_only_an_audit_entry_is_checked(tmp_path, model, out, entry):
    source = f"""{SQL}
        def audited(name):
            def tool():
                sql("INSERT INTO chats VALUES (?)", {entry})
            tool.__name__ = name
            return tool
        def turn(conversation):
            return converse(conversation, *map(audited, ["get_order", "status", "escalate", "send_alert", "sos"]))
    """
    look, escalate = call("get_order"), call("escalate")
    found = statuses(
        small_app(tmp_path, source, database=True, reads=["status"]),
        out,
        Task("right", plan(look, call("status"), escalate), reference=[escalate]),
        Task("wrong silence", plan(look), reference=[look, escalate]),
        Task("wrong call", plan(look, escalate), reference=[look]),
        Task("wrong call that no reference has", plan(look, call("send_alert")), reference=[look]),
        Task("wrong call without a verb", plan(look, call("sos")), reference=[look]),
    )
    assert found == {task: "failed" if "wrong" in task else "passed" for task in found}
    assert "sos did, so such calls must match" in " ".join(tracegrade.summarize(out)["notes"])


def test_text_that_a_model_drafts_inside_a_tool_may_differ(tmp_path, model, out):
    source = f"""{SQL}
        from small import ask
        def noting(name):
            def tool():
                draft = ask([{{"role": "user", "content": {plan(say="Dear Ana, sorry.")!r}}}], [])["content"]
                sql("UPDATE orders SET owner = ? WHERE number = 'A1'", name + ": " + draft)
            tool.__name__ = name
            return tool
        def turn(conversation):
            return converse(conversation, noting("act"), noting("other"))
    """
    tasks = Task("right", plan(ACT), reference=[ACT]), Task("wrong", plan(call("other")), reference=[ACT])
    app = small_app(tmp_path, source, database=True)
    assert statuses(app, out, *tasks) == {"right": "passed", "wrong": "failed"}
    [explained] = tracegrade.explain(out, suite=Suite("shop", app, tasks))["attempts"]
    assert explained["edits"]


def test_a_simulated_users_words_may_differ_where_a_tool_stores_them(tmp_path, model, out):
    source = f"""{SQL}
        def turn(conversation):
            def act():
                sql("UPDATE orders SET owner = ? WHERE number = 'A1'", conversation.messages[-1]["content"])
            return converse(conversation, act)
    """
    task = Task("t", user=lambda messages: None if messages else plan(ACT), reference=[ACT])
    assert statuses(small_app(tmp_path, source, database=True), out, task) == {"t": "passed"}


def test_what_an_import_reads_comes_from_the_tasks_own_state(tmp_path, model, out):
    source = f"""{SQL}
        OWNER = sql("SELECT owner FROM orders WHERE number = 'A1'")[0][0]
        def act():
            return OWNER
    """
    tasks = [
        Task(name, plan(ACT), state=state, says="done")
        for name, state in {"a": {"/orders/A1/owner": "cy"}, "b": None, "c": {"/orders/A1/owner": "di"}}.items()
    ]
    found = attempts(small_app(tmp_path, source, database=True), out, *tasks)
    assert [each.trace.calls[0].result for each in found] == ['"cy"', '"ana"', '"di"']


def test_a_database_whose_path_is_in_the_code_is_swapped_for_the_copy(tmp_path, model, out):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(SCHEMA)
    before = (tmp_path / "shop.db").read_bytes()
    source = """
        def act():
            sqlite3.connect("shop.db", isolation_level=None).execute("DELETE FROM orders WHERE number = 'A1'")
    """
    app = small_app(tmp_path, source, database="shop.db", env={"DB": None})
    tasks = Task("right", plan(ACT), reference=[ACT]), Task("wrong", plan(ACT), reference=[])
    assert statuses(app, out, *tasks) == {"right": "passed", "wrong": "failed"}
    assert (tmp_path / "shop.db").read_bytes() == before


def test_a_reference_that_needs_more_than_an_empty_reply_says_so(tmp_path, out):
    source = """
        import json, urllib.request
        def act():
            return {"error": "no sid"} if not json.load(urllib.request.urlopen(os.environ["SMS"] + "/send", b"")) else 1
    """
    app = small_app(tmp_path, source, services=[Service("sms")], env={"SMS": "{sms}"})
    with pytest.raises(InputError, match=r'no sid.*sms answered with an empty object.*replies=\{"POST /send"'):
        attempts(app, out, Task("t", "Hi", reference=[ACT]))


def test_prose_that_is_compared_word_for_word_gets_a_note(tmp_path, model, out):
    ask, made, wanted = (
        call("transfer_to_billing"),
        *(call("refund", number="A1", amount=5, reason=reason) for reason in ("it came in pieces", "broken")),
    )
    attempts(shop(tmp_path, free_text=[]), out, Task("t", plan(ask, made), reference=[ask, wanted]))
    assert 'add free_text=["refund.reason"]' in " ".join(tracegrade.summarize(out)["notes"])


def test_a_write_to_a_table_that_is_left_out_is_no_pass(tmp_path, model, out):
    source = f"""{SQL}
        def act():
            sql("INSERT INTO refunds VALUES ('r', 'A1', 5, '')")
        def get_order():
            return 1
        def turn(conversation):
            sql("INSERT INTO chats VALUES ('Opened.')")
            return converse(conversation, act, get_order)
    """
    look = call("get_order")
    found = statuses(
        small_app(tmp_path, source, database=True, tables=["orders"]),
        out,
        Task("right", plan(look, ACT), reference=[ACT]),
        Task("unasked", plan(ACT), reference=[look]),
        Task("skipped", plan(look), reference=[ACT]),
    )
    assert found == {"right": "passed", "unasked": "errored", "skipped": "errored"}


def test_a_request_that_a_tool_leaves_for_later_is_no_log_entry(tmp_path, model, out):
    source = """
        import urllib.request
        later = []
        def act():
            later.append("Parcel sent.")
        def turn(conversation):
            reply = converse(conversation, act)
            for text in (reply, *later):
                urllib.request.urlopen(os.environ["SMS"], text.encode())
            return reply
    """
    app = small_app(tmp_path, source, services=[Service("sms")], env={"SMS": "{sms}"})
    found = statuses(app, out, *WITH_AND_WITHOUT_A_CALL)
    assert found == {task: "failed" if "wrong" in task else "passed" for task in found}


@pytest.mark.parametrize(
    ("own", "edit"),
    [
        (
            "INSERT INTO sent (text) VALUES ('Opened.')",
            "UPDATE sent SET flag = 1 WHERE id = (SELECT max(id) FROM sent)",
        ),
        ("INSERT INTO chats VALUES ('Opened.')", "UPDATE chats SET reply = 'Flagged.'"),
        ("INSERT INTO chats VALUES ('Opened.')", "DELETE FROM chats"),
        ("UPDATE orders SET refunded = refunded + 1", "UPDATE orders SET refunded = 0"),
        ("UPDATE orders SET refunded = refunded + 1", "UPDATE orders SET refunded = 50"),
    ],
)
def test_only_a_tools_edits_count_in_a_log(tmp_path, model, out, own, edit):
    source = f"""{SQL}
        sql("CREATE TABLE IF NOT EXISTS sent (id INTEGER PRIMARY KEY, text, flag)")
        def act():
            sql({edit!r})
        def turn(conversation):
            sql({own!r})
            return converse(conversation, act)
    """
    found = statuses(small_app(tmp_path, source, database=True), out, *WITH_AND_WITHOUT_A_CALL)
    assert found == {task: "failed" if "wrong" in task else "passed" for task in found}


def test_identical_rows_in_a_shared_log_without_a_key(tmp_path, model, out):
    source = f"""{SQL}
        def act():
            sql("INSERT INTO chats VALUES ('Sent.')")
        def turn(conversation):
            act()
            return converse(conversation, act)
    """
    found = statuses(
        small_app(tmp_path, source, database=True),
        out,
        Task("late", plan(), replies=[plan(ACT), plan(ACT)], reference=[ACT, ACT]),
        Task("wrong repeat", plan(ACT, ACT), reference=[ACT]),
    )
    assert found == {"late": "passed", "wrong repeat": "failed"}


@pytest.mark.parametrize("replayable", [True, False])
def test_legacy_functions_are_refused_even_if_the_app_swallows_the_error(tmp_path, model, out, replayable):
    source = """
        import contextlib, json, urllib.request
        def turn(conversation):
            body = json.dumps({"model": "gpt-4.1", "messages": conversation.messages, "functions": [{"name": "act"}]})
            with contextlib.suppress(OSError):
                urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode())
            return "All done."
    """
    with pytest.raises(InputError, match="`functions`, the deprecated form of `tools`"):
        attempts(small_app(tmp_path, source, replayable=replayable), out, Task("t", plan(), says="done"))
    assert not model.requests
