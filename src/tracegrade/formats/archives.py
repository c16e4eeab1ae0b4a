"""Unpacking a zip archive into a scratch folder, within limits."""

import copy
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO

from .._util.values import MAX_DEPTH
from ..errors import InputError
from .streams import check_expansion, chunks_of, open_zstd

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MAX_MEMBERS = 200_000
_ZSTD = 93  # the compression method of newer Inspect logs, which zipfile reads only from Python 3.14


def unpack(chunks: Iterable[bytes], scratch: Path) -> Path:
    """The folder of the archive's files. Links become plain files, and no name leads out of the folder."""
    packed, folder = scratch / "archive", scratch / "files"
    try:
        with packed.open("wb") as file:
            file.writelines(chunks)
        folder.mkdir()
        with zipfile.ZipFile(packed) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if len(members) > MAX_MEMBERS:
                raise InputError(f"it holds more than the limit of {MAX_MEMBERS:,} files")
            check_expansion(sum(member.file_size for member in members), packed.stat().st_size)
            for member in members:
                _extract(archive, member, folder)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot be unpacked: {getattr(error, 'strerror', None) or error}") from None
    return folder


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path) -> None:
    name = PurePosixPath(member.filename.replace("\\", "/"))
    if len(name.parts) > MAX_DEPTH:
        raise InputError(f"its folders nest more than {MAX_DEPTH} levels deep")
    target = folder / name
    if not target.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"its member {member.filename!r} would lie outside the archive")
    target.parent.mkdir(parents=True, exist_ok=True)
    with _open(archive, member) as content, target.open("wb") as file:
        for chunk in chunks_of(content):
            if file.tell() + len(chunk) > member.file_size:
                raise InputError(f"its member {member.filename!r} is larger than it declares")
            file.write(chunk)


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.compress_type != _ZSTD:
        return archive.open(member)
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC  # it is that of the unpacked bytes
    content: IO[bytes] = open_zstd(archive.open(stored))
    return content
