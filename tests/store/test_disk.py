import asyncio
import contextlib
import errno
import fcntl
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from shop import make_shop, refund_task, scripted

from tracegrade import InputError, Suite, evaluate, summarize
from tracegrade._util.secrets import remember
from tracegrade.store import disk
from tracegrade.store.journal import Journal
from tracegrade.store.locking import RunLock
from tracegrade.store.opening import connect
from tracegrade.store.writer import RunWriter
from tracegrade.trace import Trace

TABLE = r"""
20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
21 20 0:40 / /home rw shared:2 master:3 - autofs systemd-1 rw
22 21 0:41 / /home rw - nfs4 files:/home rw,vers=4.2,local_lock=none
23 22 8:2 / /home/fast rw - xfs /dev/sdb rw
24 20 0:42 / /mnt/old\040share rw - nfs files:/old rw,nolock
25 20 0:43 / /mnt/ssh rw - fuse.sshfs me@files: rw
26 20 8:3 / /mnt/stick rw - fuseblk /dev/sdc rw
"""


def run_with(out, agent=None, **options):
    return evaluate(Suite("shop", make_shop(), [refund_task()]), agent=agent or scripted(), out=out, **options)


def count(path, table="traces"):
    with contextlib.closing(connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/me/run.db", ("nfs4", True)),
        ("/mnt/old share/run.db", ("nfs", False)),
        ("/mnt/ssh/run.db", ("fuse.sshfs", False)),
        *((path, None) for path in ("/home/fast/run.db", "/homework/run.db", "/mnt/stick/run.db")),
    ],
)
def test_the_mount_table_tells_a_network_file_system(path, expected, tmp_path, monkeypatch):
    (tmp_path / "table").write_text(TABLE)
    monkeypatch.setattr(disk, "_MOUNT_TABLE", tmp_path / "table")
    monkeypatch.setattr(sys, "platform", "linux")
    mount = disk.network_mount(Path(path))
    assert (mount and (mount.kind, mount.shares_locks)) == expected


def test_a_mac_mount_table_is_read():
    table = "/dev/disk3s1 on / (apfs, local)\n//me@files/a on /Volumes/Our runs (smbfs, nodev, mounted by me)\n"
    found = [(str(mount.point), mount.is_network) for mount in disk.parse_bsd(table)]
    assert found == [("/", False), ("/Volumes/Our runs", True)]


def test_a_lock_on_a_file_that_its_last_holder_unlinked_does_not_count(out, monkeypatch):
    first, second, late = RunLock(out), RunLock(out), RunLock(out)
    first.acquire()
    flock = fcntl.flock

    def after_a_hand_over(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        first.release()
        second.acquire()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", after_a_hand_over)
    with pytest.raises(InputError, match="another process"):
        late.acquire()
    second.release()


def test_a_file_system_without_locks_is_refused(out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(InputError, match=r"has no locks .* local disk"):
        run_with(out)
    assert not out.exists()


def test_a_forked_child_does_not_keep_a_killed_run_locked(out):
    code = (
        "import os, pathlib, sys; from tracegrade.store.locking import RunLock\n"
        "lock = RunLock(pathlib.Path(sys.argv[1])); lock.acquire()\n"
        "if os.fork(): os.kill(os.getpid(), 9)\n"
        "print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", code, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert parent.wait() == -signal.SIGKILL
        assert summarize(run_with(out))["missing"] == 0


def test_a_deleted_lock_is_taken_again_unless_a_rival_has_it(out):
    run_with(out)
    with RunWriter(out) as writer:
        Path(f"{out}.lock").unlink()
        writer.commit([])
        with pytest.raises(InputError, match="another process"):
            RunLock(out).acquire()
        Path(f"{out}.lock").unlink()
        with RunWriter(out), pytest.raises(InputError, match="another process"):
            writer.commit([])


def test_a_run_whose_file_is_deleted_stops_spending(out):
    trials = []

    def agent(conversation, tools):
        trials.append(conversation.trial)
        if conversation.trial == 1:
            out.unlink()
        return "Done."

    with pytest.raises(InputError, match="was deleted, moved or replaced"):
        run_with(out, agent, trials=5, concurrency=1)
    assert trials == [0, 1]


@pytest.mark.parametrize("can_write", [True, False])
def test_half_a_transaction_in_a_rollback_journal_is_undone_for_a_reader(out, can_write, monkeypatch):
    run_with(out)
    code = (
        "import os, sqlite3, sys; run = sqlite3.connect(sys.argv[1]); run.execute('PRAGMA cache_size = 1')\n"
        "run.execute('UPDATE grades SET tally = hex(zeroblob(100000))'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, out], check=True)
    if not can_write:
        opened = sqlite3.connect
        monkeypatch.setattr(
            sqlite3, "connect", lambda uri, /, **how: opened(uri.replace("db?mode=rw", "db?mode=ro"), **how)
        )
    assert summarize(out)["attempts"]["failed"] == 3
    assert Path(f"{out}-journal").exists() != can_write


def test_the_log_stays_short_while_readers_overlap(out, monkeypatch):
    monkeypatch.setattr(disk, "_LONG_LOG", 200_000)
    run_with(out)
    done, sizes = threading.Event(), []

    def read_without_a_gap():
        held = connect(out)
        while not done.wait(0.005):
            new = connect(out)
            new.executescript("BEGIN; SELECT count(*) FROM traces")
            held.close()
            held = new
        held.close()

    reader = threading.Thread(target=read_without_a_gap)
    with RunWriter(out) as writer:
        writer.commit([])
        reader.start()
        for trial in range(60):
            writer.commit(writer.trace(Trace("refund", trial, error="x" * 30_000)))
            sizes.append(Path(f"{out}-wal").stat().st_size)
        done.set()
        reader.join()
    # On a busy machine a truncation can be blocked, and is then tried again at twice the size. With none: 2.4 MB.
    assert sorted(sizes)[45] <= 200_000
    assert max(sizes) <= 1_000_000
    assert count(out) == 60


def test_a_second_ctrl_c_during_a_commit_loses_nothing_that_was_queued(out):
    run_with(out, trials=1)

    async def interrupted(writer):
        commit = writer.commit

        def slowly(statements):
            writer.commit = commit
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(0.2)
            commit(statements)

        writer.commit = slowly
        with pytest.raises(KeyboardInterrupt), Journal(writer) as journal:
            for trial in (1, 2):
                journal.write(writer.trace(Trace("refund", trial)))

    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with RunWriter(out) as writer:
            asyncio.run(interrupted(writer))
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert count(out) == 3


def test_grades_share_the_commits_of_traces_and_are_stored_soon_without_one(out, monkeypatch):
    commits, commit = [], RunWriter.commit
    monkeypatch.setattr(RunWriter, "commit", lambda *arguments: commits.append(commit(*arguments)))

    def agent(conversation, tools):
        while conversation.trial == 49 and count(out, "grades") < 49:
            time.sleep(0.01)
        return "Done."

    run_with(out, agent, trials=50, concurrency=1)
    assert count(out, "grades") == 50
    assert len(commits) < 75


def test_a_secret_with_a_quote_and_an_accent_is_scrubbed_from_json(out):
    secret = 'pässword"with-1-quote'
    remember([secret])
    ((_, (*_, text)), _) = RunWriter(out).trace(Trace("refund", 0, error=f"sent {secret}"))
    assert "sent [redacted:" in text
