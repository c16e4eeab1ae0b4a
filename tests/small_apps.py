"""Apps of a few lines, each written by the test that runs it."""

import json
import textwrap

from app_model import APPS, SCHEMA, plan

import tracegrade
from tracegrade import App, Suite, Task, call

HEAD = "import asyncio, datetime, os, pathlib, shutil, socket, sqlite3, subprocess, sys, threading, time\n"
TURN = "\ndef turn(conversation):\n    return converse(conversation, act)\n"


def small_app(folder, source, *, entry="app.py:turn", **options):
    """`source` defines `turn`, or only the tool `act`. With `database=True` the app finds the shop at DB."""
    source = textwrap.dedent(source)
    (folder / "app.py").write_text(f"{HEAD}from small import converse\n{source}{TURN * ('def turn' not in source)}")
    if options.get("database") is True:
        (folder / "shop.sql").write_text(SCHEMA)
        options["database"] = "shop.sql"
    env = {"PYTHONPATH": APPS, **({"DB": "{database}"} if "database" in options else {}), **options.pop("env", {})}
    return eval("App(entry, env=env, **options)", {"__file__": str(folder / "app.py"), "App": App}, locals())


def attempts(app, out, *given, **options):
    run = tracegrade.evaluate(Suite("shop", app, given), out=out, **{"trials": 1, "concurrency": 1, **options})
    return sorted(run.attempts(), key=lambda attempt: (attempt.trace.task, attempt.trace.trial))


def results(app, out, **options):
    """What `act` returns in each attempt."""
    task = Task("t", plan(call("act")), says="done")
    return [json.loads(each.trace.calls[0].result) for each in attempts(app, out, task, **options)]
