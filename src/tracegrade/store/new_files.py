"""Creating an output file or folder atomically, without replacing anything."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten: choose another --out")


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to, and rename it to `path` on success."""
    require_new(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tracegrade-", dir=path.parent) as folder:
            unfinished = Path(folder, path.name)
            yield unfinished
            require_new(path)
            unfinished.rename(path)
    except OSError as error:
        cause = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{path} cannot be written: {cause or error}") from None
