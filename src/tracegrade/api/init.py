"""`tracegrade init`: write a starter suite, with a small agent or for an existing app."""

import os
from importlib import resources
from pathlib import Path
from typing import TypedDict

from ..drafting.app_scan import scan
from ..drafting.app_starter import starter_for, todos_in
from ..errors import InputError
from ..runner.suites import StrPath

_TEMPLATES = ("suite.py", "agent.py")


class InitResult(TypedDict):
    """What `init_app` returns: the `files` that were written, the `guesses` in them, and what is still `missing`."""

    files: list[Path]
    guesses: list[str]
    missing: list[str]


def init_suite(folder: StrPath) -> list[Path]:
    """Write a small working suite and an agent that passes it. If either file exists, nothing is written."""
    templates = resources.files("tracegrade.demo") / "template"
    return _write(folder, {name: (templates / f"{name}.txt").read_text(encoding="utf-8") for name in _TEMPLATES})


def init_app(app: StrPath, folder: StrPath = ".") -> InitResult:
    """Write evals.py and an entry point for an existing app, from its source. If either exists, nothing is written."""
    if not Path(app).is_dir():
        raise InputError(f"{app} is not a folder: --app takes the folder that holds the app's source")
    root = Path(app).resolve()
    starter = starter_for(root, Path(folder).resolve(), scan(root))
    missing = todos_in(starter.files["evals.py"])
    return {"files": _write(folder, starter.files), "guesses": starter.guesses, "missing": missing}


def _write(folder: StrPath, files: dict[str, str]) -> list[Path]:
    paths = [Path(folder) / name for name in files]
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists, and is never overwritten: choose another folder")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                file.write(files[path.name].encode())
    except FileExistsError as error:
        raise InputError(f"{error.filename} is a file: choose another folder") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}") from None
    return paths
