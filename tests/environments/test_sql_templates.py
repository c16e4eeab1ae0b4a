"""Templates stay as they are, copies go away, and a server's faults are reported as such."""

import asyncio
import contextlib
import shutil
import sqlite3
import subprocess
import sys
import tempfile

import psycopg
import pytest
from command import tracegrade
from parity import EXAMPLES
from postgres import PASSWORD, running
from shop import scripted

from tracegrade import InputError, PostgresEnvironment, SQLiteEnvironment, Suite, Task, evaluate, sql_check
from tracegrade._util.secrets import anonymous

SHOP = (EXAMPLES / "postgres/shop.sql").read_text()
HOLDS_A_COPY = """
import asyncio, sys, tracegrade
environment = getattr(tracegrade, sys.argv[1])(sys.argv[2])
session = asyncio.run(environment.open(asyncio.run(environment.start_state(None))))
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


def cancel(db) -> str:
    """Cancel order A1."""
    db.execute("UPDATE orders SET status = 'cancelled' WHERE id = 'A1'")
    return "ok"


def state_of(environment):
    with contextlib.closing(environment):
        return asyncio.run(environment.start_state(None)).get()


def cancelling(environment, out, agent=None, trials=1):
    environment.tool(cancel)
    suite = Suite("shop", environment, [Task("t", prompt="Cancel A1.", expect={"/orders/A1/status": "cancelled"})])
    return evaluate(suite, agent=agent or scripted(("cancel", {})), trials=trials, concurrency=1, out=out)


@contextlib.contextmanager
def holding_a_copy(kind, template):
    command = [sys.executable, "-c", HOLDS_A_COPY, kind.__name__, str(template)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


@pytest.mark.parametrize("writer_is_open", [True, False])
def test_a_read_only_template_in_wal_mode_is_read_whole_and_left_alone(tmp_path, out, writer_is_open):
    (folder := tmp_path / "templates").mkdir()

    def files():
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}

    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as writer:
        writer.executescript(f"PRAGMA journal_mode = WAL; {SHOP}")
        if not writer_is_open:
            writer.close()
        (folder / "shop.db").chmod(0o444)
        before = files()
        assert ("shop.db-wal" in before) == writer_is_open
        with contextlib.closing(SQLiteEnvironment(folder / "shop.db")) as environment:
            assert cancelling(environment, out).attempt("t").status == "passed"
        assert files() == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("shop.db", None, "shop.db: no such file"),
        ("shop.db", "words " * 100, "shop.db: file is not a database"),
        ("shop.db", "", "has no tables"),
        ("shop.sql", "CREATE TABEL a (b)", 'shop.sql: near "TABEL"'),
    ],
)
def test_a_bad_sqlite_template_is_bad_input(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        state_of(SQLiteEnvironment(tmp_path / name))


def test_bad_arguments_are_bad_input():
    template = EXAMPLES / "sqlite/shop.sql"
    with pytest.raises(InputError, match="list of table names"):
        SQLiteEnvironment(template, tables=[])
    with pytest.raises(InputError, match=r"sql_check\(environment"):
        sql_check("SELECT 1", SQLiteEnvironment(template), expect=1)


def test_only_a_killed_run_s_sqlite_copies_are_swept(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    template = EXAMPLES / "sqlite/shop.sql"
    with holding_a_copy(SQLiteEnvironment, template):
        (live,) = tmp_path.iterdir()
        with holding_a_copy(SQLiteEnvironment, template) as killed:
            killed.kill()
        (dead,) = set(tmp_path.iterdir()) - {live}
        kept = shutil.copytree(dead, f"{dead}-kept")
        state_of(SQLiteEnvironment(template))
        assert set(map(str, tmp_path.iterdir())) == {str(live), kept}
    assert list(map(str, tmp_path.iterdir())) == [kept]


def test_only_a_killed_run_s_databases_are_swept(server):
    dsn = server.database(SHOP)
    with holding_a_copy(PostgresEnvironment, dsn):
        live = server.copies()
        with holding_a_copy(PostgresEnvironment, dsn) as killed:
            killed.kill()
        dead = server.copies() - live
        assert len(live) == len(dead) == 2
        server.admin(f"CREATE DATABASE {(lookalike := min(dead)[:-8] + '00000000')} OWNER shop")
        state_of(PostgresEnvironment(dsn))
        assert server.copies() == live | {lookalike}
    assert server.copies() == {lookalike}
    server.admin(f"DROP DATABASE {lookalike}")


def test_a_read_only_postgres_template_is_left_alone_and_copies_go_with_their_attempts(server, out):
    dsn = server.database(SHOP)
    server.admin(f"ALTER DATABASE {dsn.rpartition('/')[2]} SET default_transaction_read_only = on")
    with contextlib.closing(PostgresEnvironment(dsn)) as environment:
        assert cancelling(environment, out).attempt("t").status == "passed"
        assert len(server.copies()) == 1
    assert server.copies() == set()
    with psycopg.connect(dsn) as template:
        found = template.execute("SELECT status, (SELECT count(*) FROM pg_trigger) FROM orders WHERE id = 'A1'")
        assert found.fetchall() == [("delivered", 0)]


def test_a_template_in_use_is_explained(server):
    dsn = server.database(SHOP)
    with psycopg.connect(dsn), pytest.raises(InputError, match=r"1 other session.*close those connections"):
        state_of(PostgresEnvironment(dsn))


def test_a_role_that_may_not_copy_is_explained(server):
    server.admin(f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    with pytest.raises(InputError, match="The role needs CREATEDB"):
        state_of(PostgresEnvironment(server.database(SHOP).replace("//shop:", "//clerk:")))


@pytest.mark.parametrize(
    ("database", "password", "message"),
    [
        ("postgres", "hunter", "password authentication failed"),
        ("nowhere", PASSWORD, 'database "nowhere" does not exist'),
        ("postgres", "hunter%zz", "the dsn must be like"),
    ],
)
def test_a_wrong_dsn_is_one_line_without_the_password(server, tmp_path, monkeypatch, database, password, message):
    monkeypatch.setenv("SHOP_DSN", server.dsn(database, password=password))
    done = tracegrade("audit", EXAMPLES / "postgres/suite.py", cwd=tmp_path, code=2)
    assert message in " ".join(done.stderr.split())
    assert password[:6] not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "dsn", ["postgresql://u:hun@ter@127.0.0.1/db", "postgresql://u:hun/ter@127.0.0.1/db", "", None]
)
def test_a_dsn_that_would_spill_its_password_is_refused_before_connecting(dsn):
    with pytest.raises(InputError, match="the dsn must be like"):
        PostgresEnvironment(dsn)


def test_the_password_reaches_no_run_file(server, out):
    password = "a-long-password-1234"
    server.admin(f"CREATE ROLE root LOGIN SUPERUSER PASSWORD '{password}'")
    dsn = server.database(SHOP).replace(f"shop:{PASSWORD}", f"root:{password}")
    with contextlib.closing(PostgresEnvironment(dsn)) as environment:
        environment.tool(name="spill")(lambda db: f"it is {db.info.password}")
        run = cancelling(environment, out, scripted(("spill", {})))
    assert anonymous(run.attempt("t").trace.steps[0].calls[0].result) == "it is [redacted]"
    assert not any(password.encode() in path.read_bytes() for path in out.parent.iterdir())


@pytest.mark.parametrize("swallows", [False, True])
def test_a_lost_server_errors_that_attempt_alone(server, out, swallows):
    def restart(db) -> str:
        """Lose the server in the middle of a call."""
        server.stop()
        server.start()
        with contextlib.suppress(psycopg.Error if swallows else ()):
            db.execute("SELECT 1")
        return "ok"

    def agent(conversation, tools):
        return tools.cancel() if conversation.trial else tools.restart()

    with contextlib.closing(PostgresEnvironment(server.database(SHOP))) as environment:
        environment.tool(restart)
        run = cancelling(environment, out, agent, trials=2)
    assert [run.attempt("t", trial).status for trial in (0, 1)] == ["errored", "passed"]
    assert "the connection to PostgreSQL was lost" in run.attempt("t", 0).grade.error
    assert server.copies() == set()


def test_a_missing_psycopg_is_explained():
    code = "import sys; sys.modules['psycopg'] = None; import tracegrade; tracegrade.PostgresEnvironment('dbname=x')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "InputError: PostgresEnvironment needs psycopg" in done.stderr
