"""Telling whether a worker would play and grade as the writer would."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ..._util.secrets import scrub_json
from ...agents.sources import SETTINGS
from ...store.differences import config_differences, task_differences
from ...store.schema import TaskRecord, encode
from .messages import Identity


def identity_of(config: Mapping[str, Any], records: Iterable[TaskRecord], files: Mapping[str, str]) -> Identity:
    tasks = [TaskRecord(record.id, record.digest, record.parts, masked=record.masked) for record in records]
    agent = dict(config["agent"])
    # An object's values may be made anew in each process. Its source is still compared.
    agent["sources"] = [each for each in agent.get("sources", ()) if each[0] != SETTINGS]
    identity = encode(Identity({**config, "agent": agent}, tasks, dict(files)))
    return msgspec.json.decode(scrub_json(identity.decode()), type=Identity)


def differences(writers: Identity, workers: Identity) -> list[str]:
    return [
        *config_differences(writers.config, workers.config),
        *task_differences(writers.tasks, workers.tasks),
        *(f"the {role}'s file changed" for role, digest in writers.files.items() if workers.files.get(role) != digest),
    ]
