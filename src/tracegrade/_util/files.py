"""Reading users' files as text, or as TOML."""

import os
import re
from pathlib import Path
from typing import Any, Final

from ..errors import InputError

MAX_BYTES: Final = 64 * 2**20

# Plain ASCII such as "+AGE-" or "~{ab~}" is also valid in these, with another meaning.
_SEVEN_BIT_ENCODINGS: Final = ("utf-7", "hz", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr")
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY: Final = r"""(?m)(?:^|[\[{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){100}"""


def stamp(path: Path) -> str:
    """Text that changes when a file is written, replaced or removed."""
    try:
        status = path.stat()
    except OSError:
        return "-"
    return f"{status.st_ino}:{status.st_mtime_ns}:{status.st_size};"


def is_file(path: Path) -> bool:
    """For a name that comes out of a file: `Path.is_file` raises if it is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def is_sqlite(path: Path) -> bool:
    """Whether the file begins as a SQLite database does."""
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def encoding_of(data: bytes) -> str:
    """The one place where an encoding is chosen. Binary data gets UTF-8, and fails to decode."""
    import chardet

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,  # among DOS and mainframe code pages too, it misreads Windows-1252
        exclude_encodings=_SEVEN_BIT_ENCODINGS,
        max_bytes=len(data) + 1,
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """A file's text, with no byte-order mark and with every line ending in a line feed."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, ValueError) as error:  # the second for a name that no file can have
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB; split it")
    try:
        text = data.decode(encoding_of(data)).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError:
        raise InputError(f"{path}: binary or damaged, and not text in any one encoding; save it as UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}:{line}: holds a NUL, as binary files do; save it as UTF-8 text")
    return text


def read_toml(path: Path, max_bytes: int) -> dict[str, Any]:
    import tomllib

    text = read_text(path, max_bytes)
    try:
        if re.search(_LONG_KEY, text):
            raise RecursionError
        document = tomllib.loads(text)
        _check_integers(document)
    except RecursionError:
        raise InputError(f"{path}: not valid TOML: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except ValueError:
        raise InputError(f"{path}: not valid TOML: an integer does not fit in 64 bits") from None
    return document


def _check_integers(value: Any) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_integers(item)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError
