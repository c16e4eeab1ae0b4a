"""Which of the host's paths a sandbox shows, and which parts of those it hides."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

SYSTEM_FOLDERS = tuple(Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"))
# Not all of /etc, which holds keys and passwords.
_SETTINGS = ("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "mime.types", "os-release", "java-*")
# Not a whole prefix, which may be a project's own folder or a home.
_PYTHON_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


class Mount(NamedTuple):
    """A path of the host, as a sandbox shows or hides it."""

    place: Path  # in the sandbox
    source: Path
    is_cover: bool = False  # something empty goes here, in place of the source


def host_paths() -> list[Path]:
    """The system's programs and libraries, and this Python with its packages."""
    prefixes, program = {Path(sys.prefix), Path(sys.base_prefix)}, Path(sys.executable)
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        prefixes.add(program.parent.parent)
    python = [prefix / part for prefix in sorted(prefixes) for part in _PYTHON_PARTS]
    settings = [path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)]
    paths = [*SYSTEM_FOLDERS, *settings, *python]
    return [path for path in paths if path.exists() and not (path in SYSTEM_FOLDERS and path.is_symlink())]


def plan(shown: Sequence[Path], hidden: Iterable[Path], private: Iterable[Path]) -> list[Mount]:
    """Outer mounts first. A path that is shown by name is seen even inside a cover, as a project's .venv must be.

    `hidden` paths are always covered. `private` folders are unless the system needs them or they are shown by name.
    """
    links = [folder for folder in SYSTEM_FOLDERS if folder.is_symlink()]
    places = [place for path in shown for place in (path, path.resolve()) if not any(map(place.is_relative_to, links))]
    binds = [Mount(place, place.resolve()) for place in dict.fromkeys(places)]
    needed = [bind.source for bind in binds] + [Path(path).resolve() for path in sysconfig.get_paths().values()]
    needed += [Path("/usr", name) for name in ("bin", "sbin", "lib", "lib64", "share", "local")]
    covered = [*hidden, *(path for path in private if path not in needed)]
    covers = [
        Mount(bind.place / path.relative_to(bind.source), path, is_cover=True)
        for bind in binds
        for path in covered
        if path.is_relative_to(bind.source) and path.exists()
    ]
    mounts: list[Mount] = []
    for mount in sorted([*binds, *covers], key=lambda mount: (len(mount.place.parts), mount.is_cover)):
        outer = next((each for each in reversed(mounts) if mount.place.is_relative_to(each.place)), None)
        is_seen = outer is not None and not outer.is_cover
        if is_seen == mount.is_cover:
            mounts.append(mount)
    return mounts
