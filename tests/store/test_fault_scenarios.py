"""The short form of `python -m faults`. The scenarios that others test on their own are left to them."""

import importlib

import pytest
from faults import versions

from tracegrade.cli.app import app
from tracegrade.store.schema import FORMAT_VERSION

SCENARIOS = ("kills", "signals", "two_writers", "full_disk", "read_only", "network", "versions")


@pytest.mark.parametrize("size", ["short", pytest.param("full", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("name", SCENARIOS)
def test_nothing_is_lost(name, size):
    assert importlib.import_module(f"faults.{name}").check(0, size)


def test_the_format_version_has_a_fixture():
    assert (versions.FIXTURES / f"format_{FORMAT_VERSION}" / versions.ARCHIVE).is_file()


def test_every_command_that_opens_a_run_is_tried_on_a_newer_one():
    take_no_run = {"demo", "init", "suites", "import", "audit", "improve", "serve", "view"}
    tried = {arguments[0] for arguments in versions.ON_A_NEWER_RUN}
    assert {command.name for command in app.registered_commands} - take_no_run == tried
