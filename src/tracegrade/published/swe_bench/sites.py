"""Where each instance's source and its Python or image are, as `repositories.yaml` says."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..._util.documents import shaped, within
from ..._util.files import read_text
from ...errors import InputError
from ...suite.records import Misread
from ...suite.yaml_files import parse_yaml
from .rows import Row, Variant

FILE = "repositories.yaml"
UPSTREAM = "upstream"

Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]
Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]


class Site(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: Text = ""
    python: Text = ""
    image: Annotated[str, msgspec.Meta(pattern=r"\A\w[^\s\x00]*\Z")] = ""
    setup: Text = ""
    test_command: Text = ""
    readable: list[Text] = []
    variables: dict[Name, Text | int] = {}
    timeout: Annotated[float, msgspec.Meta(gt=0, le=10**6)] | None = None
    memory_mb: Annotated[int, msgspec.Meta(ge=16)] = 8192


def beside(folder: Path, name: str) -> Path:
    """In the rows' folder or, since upstream keeps its rows one level down, in the folder above."""
    return next((path for path in (folder / name, folder.parent / name) if path.exists()), folder / name)


class Sites:
    def __init__(self, folder: Path, variant: Variant) -> None:
        self.path, self._variant = beside(folder, FILE), variant
        self._entries = self._read() if self.path.exists() else {}

    def of(self, row: Row) -> Site:
        """With whole paths, all of which exist."""
        settings: dict[str, Any] = {}
        for key in ("*", row.repo, f"{row.repo}@{row.version}", row.instance_id):
            if {"python", "image"} & (entry := self._entries.get(key, {})).keys():
                settings |= {"python": "", "image": ""}
            settings |= entry
        site = Site(**settings)
        if not (site.source and (site.python or site.image)):
            raise InputError(
                f"{row.instance_id} has no {'python or image' if site.source else 'source'}. In {self.path}, write "
                f"`{row.repo}: {{source: CLONE_FOLDER_OR_ARCHIVE, python: ENVIRONMENT_FOLDER}}`, "
                "or choose other tasks with --task or --tag"
            )
        return msgspec.structs.replace(
            site,
            source=self._existing("source", site.source, row),
            python=site.python and self._existing("python", site.python, row),
            readable=[self._existing("readable path", path, row) for path in site.readable],
            image=self._upstream_image(row) if site.image == UPSTREAM else _filled(site.image, row),
        )

    def _existing(self, what: str, given: str, row: Row) -> str:
        path = os.path.normpath(self.path.parent / os.path.expanduser(_filled(given, row)))  # noqa: PTH111
        if not os.path.exists(path):  # noqa: PTH110 (Path raises for a name that is too long)
            raise InputError(f"{self.path}: the {what} of {row.instance_id}, {path}, does not exist")
        return path

    def _upstream_image(self, row: Row) -> str:
        name = f"sweb.eval.x86_64.{row.instance_id.replace('__', '_1776_').lower()}"
        usual = {
            "verified": f"swebench/{name}",
            "live": f"starryzhang/{name}",
            "pro": row.dockerhub_tag and f"jefzda/sweap-images:{row.dockerhub_tag}",
        }
        if not re.fullmatch(r"\w[^\s\x00]*", image := row.image or usual[self._variant]):
            raise InputError(f"{self.path}: the row of {row.instance_id} names no image; give the image's own name")
        return image

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            document = parse_yaml(read_text(self.path)) or {}
        except Misread as error:
            raise InputError(f"{self.path}:{error.line}: {error}") from None
        if not isinstance(document, dict):
            raise InputError(f"{self.path} must map repositories, as in sympy/sympy, to their settings")
        entries = {}
        for key, entry in document.items():
            with within(f"{self.path}: {key}"):
                site = shaped(dict(entry) if isinstance(entry, dict) else entry, Site)
                if site.python and site.image:
                    raise InputError("give python or image, not both")
            entries[key] = {name: getattr(site, name) for name in entry}
        return entries


def _filled(text: str, row: Row) -> str:
    owner, _, name = row.repo.partition("/")
    values = {"owner": owner, "name": name, "version": row.version, "instance_id": row.instance_id}
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)
