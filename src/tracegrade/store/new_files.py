"""Writing a file or folder that appears whole or not at all, and replaces nothing."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError


def refuse_taken(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten: choose another --out")


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Gives a place to write to, which becomes `path` if all goes well."""
    refuse_taken(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tracegrade-", dir=path.parent) as folder:
            unfinished = Path(folder, path.name)
            yield unfinished
            refuse_taken(path)
            unfinished.rename(path)
    except OSError as error:
        cause = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{path} cannot be written: {cause or error}") from None
