import gc
import os
import random
import signal
from collections import defaultdict

import pytest
from command import fresh_imports

from tracegrade._util import cores, secrets

# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def own_records_of_runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
        yield


@pytest.fixture(autouse=True)
def no_real_providers(monkeypatch, tmp_path_factory):
    """No test may find a developer's own key, server or container engine, or download a suite."""
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, f"unix://{tmp_path_factory.getbasetemp()}/no-engine.sock")
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())
    monkeypatch.setenv("TRACEGRADE_OFFLINE", "1")
    monkeypatch.setenv("TRACEGRADE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def own_imports():
    with fresh_imports():
        yield


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.db"


@pytest.fixture
def forks(monkeypatch):
    """Any job is shared out over three processes. Gives a list that gains an item for each one started."""
    if not hasattr(os, "sched_getaffinity"):
        pytest.skip("only Linux forks")
    started, fork = [], os.fork
    monkeypatch.setattr(cores, "MIN_SECONDS", 0)
    monkeypatch.setattr(cores, "usable_cores", lambda: 3)
    monkeypatch.setattr(os, "fork", lambda: started.append(1) or fork())
    return started


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that may skip needs public data or another program, and so is too slow for `make quick`."""
    for item in items:
        if item.get_closest_marker("skipif"):
            item.add_marker("slow")
    _sample_cases(items)


def _sample_cases(items):
    """Of a `sampled` test, the same third of the cases runs by default, and `make heavy` runs the rest."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            cases[item.originalname].append(item)
    for name, group in cases.items():
        for item in random.Random(name).sample(group, len(group) * 2 // 3):
            item.add_marker("heavy")


def pytest_collection_finish():
    """The frameworks that tests import make millions of objects, which every full collection would go through."""
    gc.freeze()
