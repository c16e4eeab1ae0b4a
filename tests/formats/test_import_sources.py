"""Files, folders, archives, standard input, limits, and where outcomes come from."""

import gzip
import json
import lzma
import struct
import subprocess
import zipfile
import zlib

import pytest
from chats import LOOK, REFUND, chat, lines, written
from command import COMMAND
from shop import make_shop, refund_task

from tracegrade import InputError, Suite, explain, grade, import_traces, summarize
from tracegrade._util import documents
from tracegrade.formats.base import Source

CHATS = [chat(LOOK, prompt="Où ?", task_id="00123"), chat(LOOK, REFUND), chat(REFUND, task_id="00123")]
TEXT = lines(*CHATS)


def attempts(run):
    return [(each.trace.task, each.trace.trial, len(each.trace.calls)) for each in run.attempts()]


def statuses(run):
    return [each.status for each in run.attempts()]


def zstd(data):
    zstandard = pytest.importorskip("zstandard")
    return zstandard.compress(data[:50]) + zstandard.compress(data[50:])


@pytest.mark.parametrize(
    "save",
    [
        lambda: TEXT.encode("utf-8-sig"),
        lambda: gzip.compress(("\n" + TEXT.replace("\n", "\r\n\r\n")).encode("utf-16")),
        lambda: lzma.compress(TEXT.strip().encode()),
        lambda: zstd(TEXT.encode()),
        lambda: json.dumps(CHATS, indent=2).encode(),
        lambda: ("[\n" + ",\n".join(map(json.dumps, CHATS)) + "\n]").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, out, monkeypatch, save):
    monkeypatch.setattr(documents, "CHUNK", 7)
    (tmp_path / "chats.jsonl").write_bytes(save())
    run = import_traces(tmp_path / "chats.jsonl", out)
    assert attempts(run) == [("00123", 0, 1), ("00123", 1, 1), ("chats-2", 0, 2)]
    assert run.attempt("00123").trace.events[0].text == "Où ?"


def test_standard_input(tmp_path):
    command = [*COMMAND, "import", "-", "--out", tmp_path / "run.db"]
    done = subprocess.run(command, input=gzip.compress(TEXT.encode()), capture_output=True, check=True)
    report = " ".join(done.stdout.decode().split())
    assert "3 unscored" in report
    assert "rest on the trace's own evidence only, which grades 2 of 4 calls" in report


def test_a_folder_names_what_it_passes_over(tmp_path, out):
    logs = tmp_path / "logs"
    written(logs / "monday/a.json", chat(LOOK))
    written(logs / "tuesday/a.json", chat(REFUND))
    written(logs / "tuesday/copy.json", chat(REFUND))
    written(logs / "config.json", {"debug": True})
    (logs / "README.md").write_text("# Logs\nOf the week.")
    (logs / "link.json").symlink_to(written(tmp_path / "outside.json", chat(LOOK, LOOK)))
    run = import_traces(logs, out)
    assert run.task_ids == ["monday/a", "tuesday/a"]
    assert summarize(run)["notes"] == [
        "Copies of other files were skipped (1): tuesday/copy.json.",
        "Files of no known trace format were skipped (3): README.md, config.json, link.json.",
    ]
    (logs / "cut.json").write_text(TEXT[:50])
    with pytest.raises(InputError, match=r"cut\.json:1: not valid JSON"):
        import_traces(logs, tmp_path / "second.db")


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"messages": [{"ro', "not valid JSON"),
        ('{"debug": 1}', "the record is not a trace"),
        ('{"messages": [{"role": "tool"}]}', "it holds a tool's reply"),
        ("[" * 200 + "]" * 200, "nested more than 100"),
        ('"' + "x" * 3000 + '"', "the line is longer than the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_record_is_placed_and_skipped_only_on_request(tmp_path, monkeypatch, line, bad, cause):
    monkeypatch.setattr(documents, "MAX_LINE_BYTES", 2000)
    rows = TEXT.splitlines()
    rows.insert(line - 1, bad)
    path, out = tmp_path / "chats.jsonl", tmp_path / "new" / "run.db"
    path.write_text("\n".join(rows), encoding="utf-8")
    with pytest.raises(InputError, match=rf"chats\.jsonl:{line}: {cause}.*--skip-bad"):
        import_traces(path, out)
    assert list(tmp_path.iterdir()) == [path]
    summary = summarize(import_traces(path, out, skip_bad=True))
    assert summary["calls"] == 4
    assert "Bad records were skipped (1)" in summary["notes"][-1]


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_a_stream_that_breaks_off_is_never_half_imported(tmp_path, out, compress):
    (tmp_path / "a").write_bytes(compress(TEXT.encode() * 30)[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        import_traces(tmp_path / "a", out, skip_bad=True)


def test_what_unpacks_to_too_much_is_refused(tmp_path, out, monkeypatch):
    monkeypatch.setattr(documents, "FREELY_UNPACKED", 2**20)
    content = TEXT.encode() * 3 + b"\n" * 2**23
    (tmp_path / "a.xz").write_bytes(lzma.compress(content, preset=0))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", content)
    for name in ("a.xz", "a.zip"):
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            import_traces(tmp_path / name, out)


def test_an_archive_with_zstd_members(tmp_path, out):
    content, path = TEXT.encode(), tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("chats.jsonl", zstd(content))
    data = bytearray(path.read_bytes())
    for method in (8, data.rindex(b"PK\x01\x02") + 10):  # in the member's header and in the directory
        struct.pack_into("<H", data, method, 93)
        struct.pack_into("<I", data, method + 6, zlib.crc32(content))
        struct.pack_into("<I", data, method + 14, len(content))
    path.write_bytes(data)
    assert len(attempts(import_traces(path, out))) == 3


def test_neither_a_member_nor_a_reference_leaves_its_folder(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../up.jsonl", TEXT)
    with pytest.raises(InputError, match="outside the archive"):
        import_traces(tmp_path / "a.zip", out)
    source, outside = Source("a", written(tmp_path / "in/a", {})), written(tmp_path / "b", {})
    (tmp_path / "in/link").symlink_to(outside)
    for reference in ("../b", str(outside), "link"):
        with pytest.raises(InputError, match="outside its folder"):
            source.sibling(reference)


@pytest.fixture
def with_table(tmp_path, out):
    def run(text, encoding="utf-8"):
        (tmp_path / "table").write_bytes(text.encode(encoding))
        return import_traces(written(tmp_path / "chats.jsonl", *CHATS), out, outcomes=tmp_path / "table")

    return run


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("task,trial,result\n00123,0,pass\n00123,1,fail\n123,0,pass\nchats-2,,\n", "utf-8-sig"),
        ("Results\r\n\r\nTask ID;Trial;Reward\r\n00123;0;1,0\r\n;;\r\n00123;1;0,0\r\n123;0;1\r\n", "utf-16"),
        (
            lines(*({"task": t, "trial": n, "passed": not n} for t, n in (("00123", 0), ("00123", 1), (123, 0)))),
            "ascii",
        ),
    ],
)
def test_outcomes_from_a_table(with_table, text, encoding):
    run = with_table(text, encoding)
    assert statuses(run) == ["passed", "failed", "unscored"]
    assert any("match no trace (1)" in note and "(123, trial 0)" in note for note in summarize(run)["notes"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("00123,0,maybe", "table:2: 'maybe' is not a result"),
        ("00123,,pass", "has 2 attempts, so the row needs a trial"),
        ("00123,0,pass\n00123,0,fail", "table:3: line 2 gives another result"),
        ("00123,1,pass\n00123,2,fail", "count trials from 1"),
        ("123,0,pass", "no row matches a trace"),
    ],
)
def test_a_table_that_could_mislead_is_refused(with_table, rows, message):
    with pytest.raises(InputError, match=message):
        with_table(f"task,trial,result\n{rows}\n")


def test_a_replay_matches_tasks_by_id_or_by_prompt_and_can_be_explained(tmp_path, out):
    task = refund_task()
    suite = Suite("shop", make_shop(), [task])
    short = ("issue_refund", {"order_id": "A1", "amount": 9}, "ok")
    records = [chat(REFUND, prompt="Hi", task=task.id), chat(short, prompt=f" {task.prompt}\n"), chat(prompt="Bye")]
    path = written(tmp_path / "z.jsonl", *records)
    run = import_traces(path, out, suite=suite)
    assert attempts(run) == [(task.id, 0, 1), (task.id, 1, 1), ("z-3", 0, 0)]
    assert statuses(run) == ["passed", "failed", "unscored"]
    assert summarize(run)["evidence_only"]["attempts"] == 1
    assert run.state_at(task.id, 1)["orders"]["A1"]["refunded"] == 9
    plain = import_traces(path, tmp_path / "plain.db")
    for each in (run, plain):
        (failure,) = explain(each, suite=suite)["attempts"]
        assert (failure["broke_at"], failure["edits"][0]["kind"]) == (1, "change_arguments")
    assert statuses(grade(plain, suite)) == statuses(run)
