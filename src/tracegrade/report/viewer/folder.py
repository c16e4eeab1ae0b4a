"""The runs in a folder, and their documents, kept until the run changes. Its methods block."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...api import view as viewing
from ...api.gate import Gate
from ...errors import InputError
from ...store.run import Run, StrPath
from . import documents

_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_DEPTH = 3
_SKIPPED = ("node_modules", "__pycache__", "venv")


class Folder:
    def __init__(
        self, root: Path, gate: Gate | None, *, explain: bool, suite: StrPath | None = None, data: StrPath | None = None
    ) -> None:
        self._suite, self._data = suite, data
        self.root, self._gate, self._explain = root.resolve(), gate, explain
        self._calibration = gate.calibration if gate else None
        self._kept: dict[tuple[str, ...], tuple[str, Any]] = {}
        self._building: defaultdict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)
        self._labelling = threading.Lock()

    def document(self, key: list[str]) -> Any:
        match key:
            case ["versions"]:
                return {name: self._version(name) + self._gate_version() for name in self._names()}
            case ["runs"]:
                return {"runs": list(self._listings())}
            case ["run", name]:
                return self._cached(key, self._version(name) + self._gate_version(), lambda: self._overview(name))
            case ["tools", name]:
                return self._cached(key, self._version(name), lambda: viewing.attempts_by_tool(self._run(name)))
            case ["state", name]:
                return documents.state_document(self._run(name))
            case ["attempt", name, task, trial]:
                return viewing.show_in_context(self._run(name), task, _trial(trial))
            case ["explain", name]:
                return self._explained(key, self._run(name), None, None)
            case ["explain", name, task, trial]:
                return self._explained(key, self._run(name), task, _trial(trial))
            case ["compare" | "compare-common" as kind, *names]:
                runs = list(map(self._run, names))
                return documents.comparison_document(runs, names, kind == "compare-common", self._calibration)
        raise InputError("there is no such document")

    def label(self, name: str, request: viewing.LabelRequest) -> None:
        with self._labelling:
            viewing.save_label(self._run(name), request)
            self._kept.pop(("run", name), None)

    def _overview(self, name: str) -> Any:
        return documents.run_document(self._run(name), self._gate, calibration=self._calibration)

    def _explained(self, key: list[str], run: Run, task: str | None, trial: int | None) -> Any:
        if not self._explain:
            return documents.NOT_EXPLAINED
        version = viewing.outcomes_digest(run)

        def build() -> Any:
            made_at, whole = self._kept.get(tuple(key[:2])) or (None, None)
            if made_at == version and whole and "attempts" in whole:
                return {"attempts": [e for e in whole["attempts"] if (e["task"], e["trial"]) == (task, trial)]}
            return documents.explanation_document(run, task, trial, self._suite, self._data)

        return self._cached(key, version, build)

    def _cached(self, key: list[str], version: str, build: Callable[[], Any]) -> Any:
        with self._building[tuple(key)]:
            kept = self._kept.get(tuple(key))
            if kept is None or kept[0] != version:
                kept = self._kept[tuple(key)] = version, build()
            return kept[1]

    def _listings(self) -> Iterator[dict[str, Any]]:
        for name in self._names():
            try:
                yield {"name": name, **documents.listing(self.document(["run", name]))}
            except InputError as error:
                yield {"name": name, "error": str(error)}

    def _names(self) -> Iterator[str]:
        for parent, folders, files in os.walk(self.root):
            place = Path(parent).relative_to(self.root)
            is_deepest = len(place.parts) >= _DEPTH
            folders[:] = sorted(each for each in folders if not (is_deepest or each[0] == "." or each in _SKIPPED))
            for name in ((place / file).as_posix() for file in sorted(files) if file.endswith(_SUFFIXES)):
                with contextlib.suppress(InputError):
                    self._path(name)
                    yield name

    def _path(self, name: str) -> Path:
        """The one way from a request to a file. Links are followed before the check."""
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = (self.root / name).resolve()
            if name.endswith(_SUFFIXES) and path.is_relative_to(self.root) and path.is_file():
                return path
        raise InputError(f"this folder has no run {name[:200]!r}")

    def _run(self, name: str) -> Run:
        return Run(self._path(name))

    def _version(self, name: str) -> str:
        return self._stamp(self._path(name))

    def _gate_version(self) -> str:
        """A verdict also changes with the baseline and the calibration."""
        files = (self._gate.baseline if self._gate else None, self._calibration)
        return "".join(self._stamp(Path(file)) for file in files if file)

    def _stamp(self, path: Path) -> str:
        marks = []
        for file in (path, Path(f"{path}-wal")):  # a run in progress grows in its write-ahead log
            with contextlib.suppress(OSError):
                status = file.stat()
                marks.append(f"{status.st_mtime_ns}:{status.st_size}")
        return " ".join(marks)


def _trial(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"a trial is a whole number, not {text[:40]!r}")
    return int(text)
