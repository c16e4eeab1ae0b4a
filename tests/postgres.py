"""A throwaway PostgreSQL server on 127.0.0.1, which asks for a password."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

PASSWORD = "sesame"


def _programs():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (installed and installed[-1])
    if not initdb:
        why = "PostgreSQL's initdb is neither on the PATH nor under /usr/lib/postgresql"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    return Path(initdb).resolve().parent


class Postgres:
    """Databases belong to `shop`, a role that may create databases and is no superuser."""

    def __init__(self, programs, folder):
        self._programs, self._folder, self._numbers = programs, folder, itertools.count()
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if self._user else ():
            shutil.chown(path, self._user)
        self._run(
            "initdb", "-U", "admin", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"
        )
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
            settings.write("fsync = off\nfull_page_writes = off\nautovacuum = off\n")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "-w", "-l", "log", "start")

    def stop(self):
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "-w", "-m", "fast", "stop")

    def dsn(self, database, user="shop", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def admin(self, statement):
        with psycopg.connect(self.dsn("postgres", "admin"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def database(self, script):
        """The dsn of a new database that this script has filled."""
        name = f"shop{next(self._numbers)}"
        self.admin(f"CREATE DATABASE {name} OWNER shop")
        with psycopg.connect(self.dsn(name)) as connection:
            connection.execute(script)
        return self.dsn(name)

    def copies(self):
        return {name for (name,) in self.admin("SELECT datname FROM pg_database WHERE datname LIKE 'tracegrade%'")}


@contextlib.contextmanager
def running():
    programs = _programs()
    with tempfile.TemporaryDirectory(prefix="test-postgres-") as folder:
        server = Postgres(programs, Path(folder))
        try:
            server.start()
            server.admin(f"CREATE ROLE shop LOGIN CREATEDB PASSWORD '{PASSWORD}'")
            yield server
        finally:
            server.stop()
