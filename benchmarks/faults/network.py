"""A run on a network file system: it says so, uses no write-ahead log, and loses nothing to kills.

The file system is a FUSE mount of our own (bindfs). Where there can be none, the command is given a mount table that
calls a local folder sshfs. No second machine takes part.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .stage import COMMAND, inside, staged, stored, wait_until, works

_NOTICE = ["is on a network file system", "rollback journal"]
_NAMESPACE = ["unshare", "--mount", "--map-root-user"]
_WITH_TABLE = """
import pathlib, sys
from tracegrade.cli import main
from tracegrade.store import disk
disk._MOUNT_TABLE = pathlib.Path(sys.argv.pop(1))
main()
"""


def check(seed, size):
    with tempfile.TemporaryDirectory() as folder:
        behind, disk, table = (Path(folder, name).resolve() for name in ("behind", "disk", "table"))
        behind.mkdir()
        disk.mkdir()
        if works(*_NAMESPACE, "sh", "-c", 'bindfs --no-allow-other "$0" "$1" && umount "$1"', str(behind), str(disk)):
            return f"on a FUSE mount, {inside(_NAMESPACE, 'network', behind, disk, seed, size)}"
        table.write_text(f"40 1 0:50 / {disk} rw - fuse.sshfs files:/runs rw\n")
        return f"with a given mount table, {_play(disk, seed, size, [sys.executable, '-c', _WITH_TABLE, str(table)])}"


def _play(disk, seed, size, command):
    chance, kills = random.Random(seed), 1 if size == "short" else 6
    with staged(seed, size, tasks=8 if size == "short" else 32) as stage:
        out, local = disk / "run.db", stage.folder / "local.db"
        if size == "full":  # it begins as a killed run that was copied here with its log
            stage.kill(stage.start_and_hold(stage.run(local), 30))
            for suffix in ("", "-wal"):
                shutil.copy(f"{local}{suffix}", f"{out}{suffix}")
        stage.command, before = command, stored(local)
        for _ in range(kills):
            process = stage.start_and_hold(stage.run(out, "--resume"), chance.randint(8, 16))
            assert not list(disk.glob("*-wal")) and not list(disk.glob("*-shm"))
            time.sleep(chance.uniform(0, 0.01))
            stage.kill(process, says=_NOTICE)
            assert before.items() <= (before := stored(out)).items(), "a stored attempt changed"
        if size == "full":
            lock = Path(f"{out}.lock")
            lock.write_text("another-machine\n")
            stage.do(stage.run(out, "--resume"), 2, ["on another-machine", f"delete {lock}"])
            lock.unlink()
            process = stage.start_and_hold(stage.run(out, "--resume"), 5)
            stage.do(stage.run(out, "--resume"), 2, ["being written by another process"])
            stage.do(["report", out])
            stage.kill(process)
        stage.resume_to_the_end(out)
        if size == "full":
            stage.do(["grade", out], says=_NOTICE)
            stage.assert_whole(out)
    return f"a run says so, uses a rollback journal, and is whole after {kills} kill{'s' * (kills > 1)}"


def _play_mounted(behind, disk, seed, size):
    with subprocess.Popen(["bindfs", "-f", "--no-allow-other", behind, disk]) as mount:
        try:
            wait_until(lambda: os.path.ismount(disk), "bindfs has mounted")
            return _play(Path(disk), int(seed), size, COMMAND)
        finally:
            mount.terminate()


if __name__ == "__main__":
    print(_play_mounted(*sys.argv[1:]))
