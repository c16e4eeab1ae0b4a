"""What the server refuses, and bad input to the commands. Every request goes to a server that the test started."""

import json
import shutil
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from command import SUITE, tracegrade
from grids import run_grid
from viewing import viewing, whole

from tracegrade import InputError, evaluate, html_report, open_run, show, view
from tracegrade.store.run import read_labels
from tracegrade.store.writer import RunWriter

LABEL = {"task": "t", "trial": 0, "subject": 1, "met": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    outside = tmp_path_factory.mktemp("viewed")
    folder = outside / "runs"
    run_grid(folder / "nested" / "run.db", {"t": "+E"})
    shutil.copy(folder / "nested" / "run.db", outside / "private.db")
    (folder / "link.db").symlink_to(outside / "private.db")
    (folder / "linked").symlink_to(outside)
    (folder / "other.db").write_text("not a run")
    (folder / "notes.txt").write_text("notes")
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with viewing(folder) as address:
        yield address


def ask(address, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(address).netloc)
    path += f"{'&' if '?' in path else '?'}{urlsplit(address).query}"
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    answer = response.status, response.read().decode()
    connection.close()
    return answer


def document(address, *key):
    status, text = ask(address, f"/document?{urlencode({'key': key}, doseq=True)}")
    return status, json.loads(text)


def label(address, run="nested/run.db", **changes):
    return ask(address, f"/label?run={run}", json.dumps(LABEL | changes), Origin=address.partition("/?")[0])


def test_it_listens_on_loopback_and_lists_only_the_folders_own_runs(address):
    assert urlsplit(address).hostname == "127.0.0.1"
    runs = {run["name"]: run for run in document(address, "runs")[1]["runs"]}
    assert set(runs) == {"nested/run.db", "other.db"}
    assert "not a tracegrade run file" in runs["other.db"]["error"]


def test_nothing_outside_the_folder_is_read_or_labelled(address, folder):
    private = folder.parent / "private.db"
    for name in ("../private.db", str(private), "link.db", "linked/private.db", "notes.txt", "\0.db"):
        for key in (["run", name], ["attempt", name, "t", 0], ["state", name, ""], ["compare", "nested/run.db", name]):
            assert document(address, *key) == (400, {"error": f"this folder has no run {name!r}"})
    assert [label(address, name)[0] for name in ("link.db", "../private.db")] == [400, 400]
    assert read_labels(open_run(private)) == []
    assert [ask(address, path)[0] for path in ("/notes.txt", "/nested/run.db", "/../private.db")] == [404] * 3


@pytest.mark.parametrize("query", ["", "token=", "token=%C3%A9", f"token={'0' * 48}"])
def test_nobody_is_served_without_the_token(address, query):
    stranger = f"{address.partition('?')[0]}?{query}"
    answers = [ask(stranger, path) for path in ("/", "/document?key=runs", "/nothing")] + [label(stranger)]
    assert [(status, "with its token" in text) for status, text in answers] == [(403, True)] * 4


def test_only_its_own_page_is_answered(address, folder):
    runs, labels = "/document?key=runs", "/label?run=nested/run.db"
    assert ask(address, runs, Host="localhost:9000")[0] == 200
    for headers in (
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert ask(address, runs, **headers)[0] == 403
    assert ask(address, labels, json.dumps(LABEL))[0] == 403
    assert ask(address, labels, json.dumps(LABEL), Origin="http://localhost:1")[0] == 403
    assert read_labels(open_run(folder / "nested/run.db")) == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"subject": 0}, "no graded step 0"),
        ({"subject": 9}, "no graded step 9"),
        ({"subject": "It is polite."}, "has no criterion"),
        ({"verdict": "useful"}, "contradict"),
        ({"verdict": "great"}, "verdict"),
        ({"trial": 1}, "errored before its end"),
        ({"task": "nope"}, "has no task"),
    ],
)
def test_a_bad_label_is_refused(address, folder, changes, message):
    status, text = label(address, **changes)
    assert status == 400 and message in text
    assert show(folder / "nested/run.db", "t")["steps"][0]["source"] != "label"


def test_a_run_that_is_being_written_takes_no_label(address, folder):
    with RunWriter(folder / "nested/run.db"):
        assert "being written by another process" in label(address)[1]


@pytest.mark.parametrize("options", [[], ["--no-explain"]])
def test_the_suite_is_loaded_only_for_an_explanation_and_only_once(tmp_path, options):
    suite, loads = tmp_path / "suite.py", tmp_path / "loads"
    suite.write_text(f"{SUITE}\nwith open({str(loads)!r}, 'a') as file: file.write('x')")
    evaluate(suite, agent=lambda conversation, tools: "No.", trials=1, out=tmp_path / "run.db")
    loads.write_text("")
    with viewing(tmp_path, *options) as address:
        assert document(address, "run", "run.db")[0] == 200 and loads.read_text() == ""
        first, second = (whole(lambda: document(address, "explain", "run.db")[1]) for _ in range(2))
    assert first == second
    assert (loads.read_text(), "queue" in first) == (("", False) if options else ("x", True))


def test_bad_input_gets_one_clear_error(address, folder):
    run = folder / "nested/run.db"
    for arguments, message in (
        ({"folder": folder / "nope"}, "no such folder"),
        ({"folder": run}, "give the folder"),
        ({"folder": folder, "port": 70000}, "0 to 65535"),
        ({"folder": folder, "port": urlsplit(address).port}, "choose another with --port"),
    ):
        with pytest.raises(InputError, match=message):
            view(**arguments)
    for path, message in ((run, "not overwritten"), (folder, "cannot be written")):
        with pytest.raises(InputError, match=message):
            html_report(run, path)
    assert "--html only" in tracegrade("report", run, "--baseline", run, cwd=folder, code=2).stderr


def test_an_earlier_report_is_replaced(folder, tmp_path):
    run, path = folder / "nested/run.db", tmp_path / "report.html"
    html_report(run, path)
    html_report(run, path, baseline=run)
    assert "baseline/run.db" in path.read_text()
