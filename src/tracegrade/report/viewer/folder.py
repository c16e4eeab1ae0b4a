"""The runs in the folder that `view` serves, and their documents."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._util.files import stamp
from ...api import view as viewing
from ...errors import InputError
from ...runner.gate import Gate, GateSpec, load_gate
from ...runner.labelling import LabelRequest
from ...store.folder import SUFFIXES, run_stamp
from ...store.locking import RunLock
from ...store.run import Run
from . import documents
from .explanations import RunExplanations, SuiteChoice

_DEPTH = 3
_SKIPPED = ("node_modules", "__pycache__", "venv")


class RunFolder:
    """Builds the documents that the page asks for, and keeps the costly ones until they change. The methods block."""

    def __init__(self, root: Path, gate: GateSpec | None, choice: SuiteChoice) -> None:
        self.root, self._choice = root.resolve(), choice
        self._gate_spec = gate
        self._baselines: dict[str, Path] = {}  # those outside the folder
        self._kept: dict[tuple[str, ...], tuple[str, Any]] = {}
        self._building: defaultdict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)
        self._explained: dict[Path, RunExplanations] = {}
        self._labelling = threading.Lock()

    def document(self, key: list[str]) -> Any:
        """The document that the page asks for by this key, such as `["run", "a.db"]`."""
        match key:
            case ["versions"]:
                of_gate = self._gate_version()
                return {
                    name: {"stamp": run_stamp(path) + of_gate, "running": self._is_running(path)}
                    for name, path in (self._paths() | self._baselines).items()
                }
            case ["runs"]:
                return {"runs": list(self._listings())}
            case ["history"]:
                by_path = {path: name for name, path in self._paths().items()}
                version = " ".join(f"{name} {run_stamp(path)}" for path, name in by_path.items())
                return self._cached(key, version, lambda: documents.history_document(self.root, by_path))
            case ["run", name]:
                path = self._path(name)
                is_running = self._is_running(path)
                version = f"{run_stamp(path)} {self._gate_version()} {is_running}"
                return self._cached(key, version, lambda: self._overview(Run(path), is_running))
            case ["tools", name]:
                path = self._path(name)
                return self._cached(key, run_stamp(path), lambda: documents.tools_document(Run(path)))
            case ["search", name, word]:
                return viewing.search_traces(self._run(name), word)
            case ["state", name, _]:  # the last part tells the page when another run has taken the name
                return documents.state_document(self._run(name))
            case ["attempt", name, task, trial]:
                return documents.attempt_document(self._run(name), task, _trial(trial))
            case ["closest", name, task]:
                return viewing.closest_passes(self._run(name), task)
            case ["explain", name]:
                return self._explanations(name).queue()
            case ["explain", name, task, trial]:
                return self._explanations(name).attempt((task, _trial(trial)), None, "")
            case ["explain", name, task, trial, baseline]:
                return self._explanations(name).attempt((task, _trial(trial)), self._run(baseline), baseline)
            case ["compare" | "compare-common" as kind, *names]:
                runs, gate = list(map(self._run, names)), self._readable_gate()
                calibration = gate.calibration if gate else None
                return documents.comparison_document(runs, names, kind == "compare-common", calibration)
        raise InputError("there is no such document")

    def label(self, name: str, request: LabelRequest) -> LabelRequest:
        """Store a label in the named run, and return the request that undoes it."""
        with self._labelling:
            undoing = viewing.save_label(self._run(name), request)
            self._kept.pop(("run", name), None)
        return undoing

    def _explanations(self, name: str) -> RunExplanations:
        run = self._run(name)
        return self._explained.setdefault(run.path, RunExplanations(run, self._choice))

    def _overview(self, run: Run, is_running: bool) -> dict[str, Any]:
        gate = self._readable_gate()
        document = documents.run_document(run, is_running=is_running, calibration=gate.calibration if gate else None)
        if self._gate_spec is None:
            return document
        try:
            gate = gate or load_gate(self._gate_spec)
            document["gate"] = documents.gate_document(run, gate)
        except InputError as error:  # one gate serves a folder, and may not fit every run in it
            verdict = "not applicable" if gate else "unreadable"
            document["gate"] = {"verdict": verdict, "rules": [], "warnings": [str(error)]}
        if gate and "baseline" in document["gate"]:
            baseline = self._name_of(Path(document["gate"]["baseline"]).resolve())
            if self._path(baseline) != run.path:
                document["baseline"] = {"run": baseline, "common_tasks": gate.common_tasks}
        return document

    def _name_of(self, baseline: Path) -> str:
        """A gate's baseline is served wherever it is, since the user named it."""
        if baseline.is_relative_to(self.root) and self._inside(name := baseline.relative_to(self.root).as_posix()):
            return name
        name = f"{os.path.relpath(baseline, self.root)} (baseline)"
        self._baselines[name] = baseline
        return name

    def _readable_gate(self) -> Gate | None:
        """Read at each use, since its file may be edited. The overview says why it cannot be read."""
        with contextlib.suppress(InputError):
            return None if self._gate_spec is None else load_gate(self._gate_spec)
        return None

    def _gate_version(self) -> str:
        """A verdict also changes with the baseline and the calibration."""
        gate, own = self._readable_gate(), None if isinstance(self._gate_spec, Mapping) else self._gate_spec
        files = (own, gate.baseline, gate.calibration) if gate else (own,)
        return " ".join(stamp(Path(file)) + run_stamp(Path(file)) for file in files if file)

    def _is_running(self, path: Path) -> bool:
        with self._labelling:  # which holds the run's lock too
            return RunLock(path).is_held()

    def _cached(self, key: list[str], version: str, build: Callable[[], Any]) -> Any:
        with self._building[tuple(key)]:
            kept = self._kept.get(tuple(key))
            if kept is None or kept[0] != version:
                kept = self._kept[tuple(key)] = version, build()
            return kept[1]

    def _listings(self) -> Iterator[dict[str, Any]]:
        for name in self._paths():
            try:
                yield {"name": name, **documents.listing(self.document(["run", name]))}
            except InputError as error:
                yield {"name": name, "error": str(error)}

    def _paths(self) -> dict[str, Path]:
        found = {}
        for parent, folders, files in os.walk(self.root):
            place = Path(parent).relative_to(self.root)
            is_deepest = len(place.parts) >= _DEPTH
            folders[:] = sorted(each for each in folders if not (is_deepest or each[0] == "." or each in _SKIPPED))
            for name in ((place / file).as_posix() for file in sorted(files)):
                if path := self._inside(name):
                    found[name] = path
        return found

    def _inside(self, name: str) -> Path | None:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            if name.endswith(SUFFIXES) and (path := (self.root / name).resolve()).is_relative_to(self.root):
                return path if path.is_file() else None
        return None

    def _path(self, name: str) -> Path:
        """Resolve a run's name to its file. Every request goes through this check."""
        if path := self._inside(name) or self._baselines.get(name):
            return path
        raise InputError(f"this folder has no run {name[:200]!r}")

    def _run(self, name: str) -> Run:
        return Run(self._path(name))


def _trial(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"a trial is a whole number, not {text[:40]!r}")
    return int(text)
