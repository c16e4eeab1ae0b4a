"""An app reaches nothing that its suite does not name. Every address here is a loopback server of the test's own."""

import datetime
import re
import shutil
import socket

import postgres
import psycopg
import pytest
from app_model import APPS, SCHEMA, plan
from small_apps import attempts, results, small_app

from tracegrade import App, InputError, Task, call

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
CONNECT = "import socket; socket.create_connection(('127.0.0.1', PORT))"


@pytest.fixture
def outside():
    """The port of a server that nothing may reach."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "code",
    [
        "import uvloop; uvloop.run(asyncio.open_connection('localhost', PORT))",
        f"subprocess.run([sys.executable, '-c', {CONNECT!r}], env={{}})",
        "threading.Timer(0.05, socket.create_connection, [('127.0.0.1', PORT)]).start()",
        "import psycopg; psycopg.connect(host='127.0.0.1', port=PORT, dbname='live')",
        pytest.param("subprocess.run(['node', '-e', 'fetch(`http://127.0.0.1:PORT`)'])", marks=needs_node),
    ],
    ids=["uvloop", "subprocess", "after the reply", "libpq", "node"],
)
def test_a_connection_is_stopped_even_if_the_app_goes_on(tmp_path, model, out, outside, code):
    app = small_app(tmp_path, f"def act():\n    {code}".replace("PORT", str(outside)))
    with pytest.raises(InputError, match=re.escape(f'allow=["127.0.0.1:{outside}"]')):
        results(app, out)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize(("scheme", "host"), [("http", "localhost"), ("https", "127.0.0.2")])
def test_a_program_without_a_guard_meets_a_proxy_that_passes_nothing_on(tmp_path, model, out, scheme, host):
    with socket.create_server((host, 0)) as server:
        address = f"{host}:{server.getsockname()[1]}"
        app = small_app(tmp_path, f"def act():\n    subprocess.run(['curl', '-m', '5', '{scheme}://{address}/pay'])")
        with pytest.raises(InputError, match=f"tried to connect to {address}"):
            results(app, out)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_only_the_copy_is_reached_on_its_postgresql_server(tmp_path, model, out, monkeypatch):
    with postgres.running() as server:
        staging = server.database(SCHEMA)
        monkeypatch.setenv("PGPASSWORD", postgres.PASSWORD)
        tools = {
            "psycopg": "def act():\n    psycopg.connect(URL, autocommit=True).execute('DELETE FROM orders')",
            "asyncpg": "async def act():\n    await (await asyncpg.connect(URL)).execute('DELETE FROM orders')",
        }
        for name, tool in tools.items():
            options = {"database": staging.replace(f":{postgres.PASSWORD}", ""), "env": {"STAGING": staging}}
            app = small_app(tmp_path, f"import {name}\nURL = os.environ['DB']\n{tool}", **options)
            [attempt] = attempts(app, tmp_path / f"{name}.db", Task("t", plan(call("act")), reference=[call("act")]))
            assert (attempt.status, len(attempt.trace.calls[0].changes)) == ("passed", 3)
            app.database.close()
            app = small_app(tmp_path, f"import {name}\nURL = os.environ['STAGING']\n{tool}", **options)
            with pytest.raises(InputError, match=rf"the database shop0 at 127.0.0.1:{server.port}"):
                results(app, out.with_stem(f"{name}-staging"))
            app.database.close()
        with psycopg.connect(staging) as connection:
            assert connection.execute("SELECT count(*) FROM orders").fetchone() == (3,)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("os.remove('data/kept.txt')", "delete the file data/kept.txt"),
        ("def act(): shutil.rmtree('data')", "delete the file data"),
        ("def act(): os.rename('data/kept.txt', os.environ['TMPDIR'] + '/x')", "move the file data/kept.txt"),
        ("def act(): open('../beside.txt', 'w')", r"write the file /.*/beside.txt"),
        ("def act(): sqlite3.connect(':memory:').execute('ATTACH ? AS a', ['data/a.db'])", r'private=\["data/a.db"\]'),
    ],
    ids=["delete at import", "delete a tree", "rename", "write elsewhere", "attach"],
)
def test_a_change_to_a_file_is_stopped(tmp_path, model, out, source, message):
    (data := tmp_path / "app/data").mkdir(parents=True)
    (data / "kept.txt").write_text("kept")
    with pytest.raises(InputError, match=message):
        results(small_app(data.parent, source), out)
    assert [each.read_text() for each in data.iterdir()] == ["kept"]
    assert not (tmp_path / "beside.txt").exists()


def test_dotenv_files_and_the_home_folder_give_no_credentials(tmp_path, model, out, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".netrc").write_text("password live")
    (tmp_path / ".env").write_text("BANK_KEY=live\nOPENAI_API_KEY=live\n")
    source = """
        import dotenv, pydantic_settings
        dotenv.load_dotenv(override=True)
        class Settings(pydantic_settings.BaseSettings, env_file=".env", extra="ignore"):
            bank_key: str = "none"
        def act():
            by_hand = pathlib.Path(".env").read_text()
            netrc = pathlib.Path.home() / ".netrc"
            return [Settings().bank_key, by_hand, os.environ["OPENAI_API_KEY"], netrc.exists()]
    """
    assert results(small_app(tmp_path, source), out) == [["none", "", "set-by-the-proxy", False]]
    assert results(small_app(tmp_path, source, allow=[".env"]), tmp_path / "allowed.db")[0][0] == "live"


@needs_node
def test_a_node_app_has_the_guard_and_the_clock(tmp_path, model, out, outside):
    (tmp_path / ".env").write_text("KEY=live")
    (tmp_path / "desk.mjs").write_text(
        (APPS / "desk.mjs")
        .read_text()
        .replace("content[0].text", f'new Date().getUTCFullYear(), `[${{readFileSync("{tmp_path}/.env")}}]`')
    )
    env, now = {"BANK": f"http://127.0.0.1:{outside}"}, datetime.datetime(2020, 5, 17)
    app = App(command=["node", tmp_path / "desk.mjs"], env=env, now=now)
    assert attempts(app, out, Task("t", plan(), says="2020 []"))[0].status == "passed"
    with pytest.raises(InputError, match=f"tried to connect to 127.0.0.1:{outside}"):
        attempts(app, tmp_path / "paying.db", Task("t", plan(call("pay", cents=1)), says="done"))
