"""A suite's card, which says what is known of it before any data is read, and the download of its data."""

import hashlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..suite.suite import Suite

CACHE = "TRACEGRADE_CACHE"
OFFLINE = "TRACEGRADE_OFFLINE"
MAX_BYTES = 256 * 2**20
_SECONDS_OF_SILENCE = 30


class Unavailable(Exception):
    """A file is not in the cache, and cannot be downloaded."""


@dataclass(frozen=True)
class Download:
    """A suite's data files at a fixed revision. They are cached, and used only if their checksums match."""

    base_url: str  # of one fixed revision
    files: Mapping[str, str]  # paths below it, with their SHA-256
    folder: str = ""  # the one, below it, that the loader gets

    @property
    def home(self) -> Path:
        """The cache folder for this revision."""
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tracegrade")
        return Path(os.environ.get(CACHE) or default, "suites", hashlib.sha256(self.base_url.encode()).hexdigest()[:16])

    def missing(self) -> list[str]:
        """The files that are not in the cache with the right checksum."""
        return [name for name, checksum in self.files.items() if _checksum(self.home / name) != checksum]

    def fetch(self) -> Path:
        """Download the missing files, and return the folder to load. Raises Unavailable."""
        for name in self.missing():
            url = f"{self.base_url.rstrip('/')}/{name}"
            if os.environ.get(OFFLINE, "") not in ("", "0"):
                raise Unavailable(f"{OFFLINE} is set, and {name} is not in the cache")
            print(f"Downloading {url}", file=sys.stderr)
            _store(self.home / name, _read(url, self.files[name]))
        return self.home / self.folder


def _checksum(path: Path) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None


def _read(url: str, checksum: str) -> bytes:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as reply:
            content: bytes = reply.read(MAX_BYTES)
    except (OSError, http.client.HTTPException) as error:
        said = error if hasattr(error, "code") else f"{getattr(error, 'reason', error)}; is this machine offline?"
        raise Unavailable(f"{url} could not be downloaded ({said})") from None
    if (found := hashlib.sha256(content).hexdigest()) != checksum:
        raise Unavailable(f"{url} has the SHA-256 {found}, not the pinned {checksum}, and was not kept")
    return content


def _store(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}; name another folder in {CACHE}") from None


@dataclass(frozen=True, kw_only=True)
class SuiteCard:
    """A suite that `run NAME` can load, and what `suites` prints about it.

    Args:
        loader: a function from the `--data` path to the `Suite`, or "module:function" to import it on use.
        title: its authors' name for it, with the version.
        source: where it is published.
        tasks: how many there are, in words: "50", or "any number".
        verification: what decides the outcome.
        data: what `--data` names, to follow "--data is".
        needs: what it needs besides the data and a model.
        weaknesses: a sentence each.
        idle_floor: how many tasks an agent that does nothing passes, and of how many.
        download: where the data comes from without `--data`.
        finds_data: `--data` is optional, and without it the loader gets None.
    """

    name: str
    loader: str | Callable[[Path | None], Suite]
    title: str
    source: str = "not stated"
    measures: str = "not stated"
    tasks: str = "not stated"
    verification: str = "not stated"
    data: str = "not stated"
    needs: tuple[str, ...] = ()
    weaknesses: tuple[str, ...] = ()
    idle_floor: tuple[int, int] | None = None
    download: Download | None = None
    finds_data: bool = False
