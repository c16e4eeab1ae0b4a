import hashlib
import http.server
import os
import threading

import pytest
from command import json_from, tracegrade

from tracegrade import InputError, list_suites, load_suite
from tracegrade.published.bridge import Bridge, BridgeError
from tracegrade.published.card import Download, Unavailable
from tracegrade.published.catalog import PUBLISHED


@pytest.fixture
def origin(monkeypatch, tmp_path):
    """A server on loopback, the files that it has, and the paths that it was asked for."""
    files, asked = {"/a/db.json": b"{}"}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    monkeypatch.delenv("TRACEGRADE_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TRACEGRADE_CACHE", str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        pinned = {"a/db.json": hashlib.sha256(b"{}").hexdigest()}
        yield Download(f"http://127.0.0.1:{server.server_port}", pinned, "a"), files, asked, server
        server.shutdown()


def test_a_file_is_fetched_once_and_again_if_damaged(origin):
    download, _, asked, _ = origin
    assert (download.fetch() / "db.json").read_bytes() == b"{}"
    (download.fetch() / "db.json").write_text("damaged")
    assert len(asked) == 1
    assert ((download.fetch() / "db.json").read_bytes(), len(asked)) == (b"{}", 2)


def test_a_changed_or_missing_file_is_refused_and_not_kept(origin, tmp_path):
    download, files, _, server = origin
    files["/a/db.json"] = b"[]"
    with pytest.raises(Unavailable, match="not the pinned"):
        download.fetch()
    files.clear()
    with pytest.raises(Unavailable, match="404"):
        download.fetch()
    server.shutdown()
    server.server_close()
    with pytest.raises(Unavailable, match="is this machine offline"):
        download.fetch()
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize("name", PUBLISHED)
def test_data_that_is_not_there_is_named(name, tmp_path):
    with pytest.raises(InputError, match=r"no such folder or file; .* --data is"):
        load_suite(name, tmp_path / "gone")
    if not PUBLISHED[name].finds_data:
        with pytest.raises(InputError, match="needs --data"):
            load_suite(name)


def test_suites_lists_every_card(tmp_path):
    cards = {card["name"]: card for card in json_from("suites", cwd=tmp_path)["suites"]}
    assert list(cards) == list(PUBLISHED)
    assert cards["tau2-airline"]["idle_floor"] == {"value": 0.46, "numerator": 23, "denominator": 50}
    assert list_suites("pinchbench") == {"suites": [cards["pinchbench"]]}
    assert "23/50" in tracegrade("suites", "tau2-airline", cwd=tmp_path).stdout
    assert "did you mean 'bfcl'" in tracegrade("suites", "bcfl", cwd=tmp_path, code=2).stderr


SCRIPT = """
import os, time
print("noise on import")
def echo(value):
    print("more noise")
    return [value, os.getpid()]
def fail(): raise KeyError("gone")
def die(): os._exit(3)
def hang(): time.sleep(60)
"""


def test_a_bridge_outlives_errors_crashes_and_hangs(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    bridge = Bridge(tmp_path / "script.py", variable="SOME_PYTHON", install="")
    value, child = bridge.call("echo", value="é")
    with pytest.raises(BridgeError, match="KeyError"):
        bridge.call("fail")
    assert bridge.call("echo", value="é") == [value, child]
    with pytest.raises(BridgeError, match="ended"):
        bridge.call("die")
    with pytest.raises(BridgeError, match="no answer within"):
        bridge.call("hang", timeout=0.1)
    _, last = bridge.call("echo", value=1)
    bridge.close()
    assert bridge.generation == 3
    with pytest.raises(ProcessLookupError):
        os.kill(last, 0)


def test_a_bridge_says_how_to_get_its_package(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text("import not_installed")
    bridge = Bridge(tmp_path / "script.py", variable="SOME_PYTHON", install="Install it")
    with pytest.raises(InputError, match=r"not_installed.*Install it.*SOME_PYTHON"):
        bridge.call("anything")
    monkeypatch.setenv("SOME_PYTHON", str(tmp_path / "python"))
    with pytest.raises(InputError, match="must name a Python interpreter"):
        bridge.call("anything")
