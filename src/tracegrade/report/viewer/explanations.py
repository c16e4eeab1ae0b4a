"""The explanations that the page shows, which are the only documents that run the suite's code."""

import contextlib
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._util.files import stamp
from ..._util.secrets import scrub
from ...api.explain import explain
from ...api.view import outcomes_digest
from ...environments.memory import Environment
from ...errors import InputError
from ...runner.suites import StrPath, suite_of
from ...store.locking import RunLock
from ...store.run import Run
from ...suite.python_files import imported_files
from ...suite.suite import Suite

_SUITES_CODE = threading.Lock()

_Scope = tuple[Path, str | None, int | None]  # a run, and one attempt or all


@dataclass
class _Explained:
    document: dict[str, Any]
    outcomes: str
    sources: dict[Path, str]  # the suite's files, with their stamps

    def is_current(self, outcomes: str) -> bool:
        return outcomes == self.outcomes and all(stamp(file) == then for file, then in self.sources.items())


class Explainer:
    """Explains runs, and keeps each answer until the run's outcomes or the suite's files change. It keeps no error."""

    def __init__(self, *, enabled: bool, suite: Suite | StrPath | None, data: StrPath | None) -> None:
        self._enabled, self._suite, self._data = enabled, suite, data
        self._kept: dict[_Scope, _Explained] = {}
        self._building: defaultdict[_Scope, threading.Lock] = defaultdict(threading.Lock)

    def document(self, run: Run, task: str | None = None, trial: int | None = None) -> dict[str, Any]:
        """The result of `explain`, or `{"error": reason}`."""
        if not self._enabled:
            return {"error": "explanations were turned off with `--no-explain`"}
        scope = run.path, task, trial
        with self._building[scope]:
            outcomes = outcomes_digest(run)
            for kept in (self._kept.get(scope), self._kept.get((run.path, None, None))):
                if kept and kept.is_current(outcomes):
                    return kept.document if task is None else _only(kept.document, task, trial)
            try:
                kept = self._kept[scope] = self._explain(run, task, trial, outcomes)
            except InputError as error:
                return {"error": scrub(str(error).replace(str(run.path), run.path.name))}
            return kept.document

    def _explain(self, run: Run, task: str | None, trial: int | None, outcomes: str) -> _Explained:
        with _SUITES_CODE:
            suite = suite_of(run, self._suite, self._data)
            files = imported_files() + ([Path(suite.source["path"])] if "path" in suite.source else [])
        if not suite.environment.isolated and RunLock(run.path).is_held():
            raise InputError("a replay would disturb the backend that the run is using, so it waits for the run's end")
        sources = {file: stamp(file) for file in files}
        # In-memory states are independent, so their replays may overlap. Other environments may share a backend.
        with contextlib.nullcontext() if type(suite.environment) is Environment else _SUITES_CODE:
            return _Explained(dict(explain(run, task, trial, suite=suite)), outcomes, sources)


def _only(document: dict[str, Any], task: str, trial: int | None) -> dict[str, Any]:
    return {"attempts": [each for each in document["attempts"] if (each["task"], each["trial"]) == (task, trial)]}
