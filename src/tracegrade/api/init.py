"""`tracegrade init`: write a starter suite and agent."""

import os
from importlib import resources
from pathlib import Path

from ..errors import InputError
from ..runner.suites import StrPath

_TEMPLATES = ("suite.py", "agent.py")


def init_suite(folder: StrPath) -> list[Path]:
    """Write a small working suite and an agent that passes it. If either file exists, nothing is written."""
    paths = [Path(folder) / name for name in _TEMPLATES]
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists, and is never overwritten: choose another folder")
    templates = resources.files("tracegrade.demo") / "template"
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                file.write((templates / f"{path.name}.txt").read_bytes())
    except FileExistsError as error:
        raise InputError(f"{error.filename} is a file: choose another folder") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}") from None
    return paths
