"""The explanations that the page shows. They run the suite's code, so `view` makes them in the background, once."""

import contextlib
import copy
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from ..._util.files import stamp
from ..._util.secrets import scrub, scrubbed
from ..._util.threads import run_blocking
from ..._util.values import digest
from ...api import explain as explaining
from ...diagnosis.calibration import calibration_status, is_provisional
from ...diagnosis.explain.attempt import AttemptExplanation, explain_by_verdicts
from ...diagnosis.explain.baseline import Baseline
from ...diagnosis.explain.overview import debugging_queue
from ...diagnosis.explain.root.finding import share_by_party
from ...environments.memory import Environment
from ...errors import InputError, describe
from ...metrics.outcomes import outcomes_by_task
from ...runner.fingerprint import suite_digest
from ...runner.suites import StrPath, suite_of
from ...store.explanations import Slot, attempt_digests, read_explanations, store_explanations
from ...store.folder import run_stamp
from ...store.locking import RunLock
from ...store.ownership import Ownership
from ...store.run import Run, read_info, read_outlines, read_tallies
from ...suite.python_files import imported_files, note_data_files
from ...suite.suite import Suite
from ...trace import Status, Tally

SUITES_CODE = threading.Lock()

_TURNED_OFF = {"error": "explanations were turned off with `--no-explain`"}
_WAIT_SECONDS = 0.4  # for the whole queue, before a part of it is sent
_AWAITED_SECONDS = 3
_STORE_SECONDS = 5
_MANY_TASKS = 200
_FIRST_TASKS = 10


@dataclass(frozen=True)
class SuiteChoice:
    """Whether to explain, and with which suite. By default it is each run's own."""

    enabled: bool
    suite: Suite | StrPath | None
    data: StrPath | None

    def needs_no_suite(self, run: Run) -> bool:
        info = read_info(run)
        return bool(info.imported) and not info.replayed and self.suite is None

    def load(self, run: Run) -> Suite:
        with SUITES_CODE:
            note_data_files()
            suite = suite_of(run, self.suite, self.data)
        if not suite.environment.isolated and RunLock(run.path).is_held():
            raise InputError("a replay would disturb the backend that the run is using, so it waits for the run's end")
        return suite


def whole_document(run: Run, choice: SuiteChoice, baseline: Run | None, baseline_name: str) -> dict[str, Any]:
    """For a single file: the result of `explain`, or `{"error": reason}`."""
    if not choice.enabled:
        return _TURNED_OFF
    try:
        found = explaining.explain(run, suite=None if choice.needs_no_suite(run) else choice.load(run))
    except InputError as error:
        return {"error": _reason(error, run)}
    return {**found, "attempts": _with_changes(found["attempts"], run, baseline, baseline_name)}


class _Record(msgspec.Struct):
    """As stored. It holds while the digests of its `inputs` and `suite` do. A suite may change an import's `status`."""

    inputs: str
    suite: str
    status: Status
    explanation: AttemptExplanation | None

    def __post_init__(self) -> None:
        if self.explanation and not self.explanation["mistakes"]:
            raise ValueError("an explanation names a mistake")


class _Pass:
    """One pass over the run as it was at one moment. `inputs` has a digest for each attempt to explain."""

    def __init__(self, run: Run, choice: SuiteChoice) -> None:
        self.stamp, self.info = run_stamp(run.path), read_info(run)
        self.tasks = {task.id: task for task in read_outlines(run)}
        self.tallies = {(each.task, each.trial): each for each in read_tallies(run) if each.task in self.tasks}
        self.is_replayed = not choice.needs_no_suite(run)
        self.inputs = self._inputs(run)
        self.provisional = is_provisional(calibration_status(run))
        self.urgent: list[Slot] = []
        self.error: str | None = None
        self.is_over = self.is_cancelled = False
        self.awaited_until = 0.0  # a page that has been sent a part asks for the rest by then

    @property
    def is_past(self) -> bool:
        return self.is_over and time.monotonic() > self.awaited_until

    def note_answer(self) -> None:
        self.awaited_until = 0 if self.is_over else time.monotonic() + _AWAITED_SECONDS

    def _inputs(self, run: Run) -> dict[Slot, str]:
        is_regraded = self.is_replayed and self.info.imported and not self.info.replayed
        order = {task: at for at, task in enumerate(self.tasks)}
        slots = [slot for slot, each in self.tallies.items() if is_regraded or explaining.is_at_fault(each, self.info)]
        own = attempt_digests(run, sorted(slots, key=lambda slot: (order[slot[0]], slot[1])))
        borrowed = {task: self._borrowed(run, task) for task in {task for task, _ in own}}
        release = version("tracegrade")
        return {slot: f"{release} {each} {borrowed[slot[0]]}" for slot, each in own.items()}

    def _borrowed(self, run: Run, task: str) -> str:
        """A task with no reference is repaired with the writes of a trial that passed."""
        if not self.is_replayed or self.tasks[task].spec.reference is not None or self.info.trials == 1:
            return ""
        return digest([[call.tool, call.arguments] for call in explaining.passing_writes(list(run.attempts(task)))])


@dataclass
class _CheckedSuite:
    """A suite that was found to fit the run's tasks, and the stamps of its files at the time."""

    digest: str
    tasks: list[str]
    files: dict[Path, str] = field(default_factory=dict)

    def is_current(self, now: _Pass) -> bool:
        is_unedited = all(stamp(file) == then for file, then in self.files.items())
        return is_unedited and self.tasks == [task.digest for task in now.tasks.values()]


class RunExplanations:
    """One run's explanations: those stored in it, and the rest as a thread makes them. It keeps no error.

    Stored ones are shown at once, while the suite is checked. `is_partial` tells the page to ask again.
    """

    def __init__(self, run: Run, choice: SuiteChoice) -> None:
        self._run, self._choice = run, choice
        self._changed = threading.Condition()
        self._records: dict[Slot, _Record] = {}
        self._unstored: set[Slot] = set()
        self._pass: _Pass | None = None
        self._suite: _CheckedSuite | None = None
        self._is_refused = False  # the suite was last found not to fit
        self._is_foreign = False  # it was not loaded, since the run is someone else's

    def queue(self) -> dict[str, Any]:
        """The queue and the parties of the attempts explained so far, or `{"error": reason}`."""
        if not self._choice.enabled:
            return _TURNED_OFF
        with self._changed:
            now = self._pass
            if now is None or now.is_past:
                now = self._current_pass()
            self._changed.wait_for(lambda: now.is_over or self._is_worth_sending(now), _WAIT_SECONDS)
            now.note_answer()
            held, is_partial, error = self._held(now), not now.is_over, now.error
        if error and not held:
            return {"error": error}
        explanations = [each.explanation for each in held.values() if each.explanation]
        regraded = {slot: msgspec.structs.replace(now.tallies[slot], status=each.status) for slot, each in held.items()}
        queue = debugging_queue(
            explanations, outcomes_by_task(now.tasks, now.info.trials, (now.tallies | regraded).values())
        )
        if pending := len(now.inputs) - len(held):  # a gain from a part of the failures would be too low
            for group in queue:
                for each in (group, *group["details"]):
                    each["success_rate_if_mended"] = None
        return {
            "queue": queue,
            "by_party": share_by_party(explanations),
            "provisional": now.provisional,
            "explained": len(held),
            "pending": pending,
            "unchecked": error,
            "is_partial": is_partial,
            "is_stale": now.is_cancelled or now.stamp != run_stamp(self._run.path),
        }

    def attempt(self, slot: Slot, baseline: Run | None, baseline_name: str) -> dict[str, Any]:
        """A list of one attempt's explanation, which is made before the others, or `{"error": reason}`."""
        if not self._choice.enabled:
            return _TURNED_OFF
        with self._changed:
            inputs = attempt_digests(self._run, [slot]).get(slot)
            now = self._pass
            if (
                now is None
                or f" {inputs} " not in now.inputs.get(slot, "")
                or (now.is_past and not (self._suite and self._suite.is_current(now)))
            ):
                now = self._current_pass()
            while slot in now.inputs and slot not in self._held(now, [slot]) and not now.error:
                now.urgent.append(slot)
                while not (now.is_over or self._held(now, [slot])):
                    self._changed.wait()
                if now.is_cancelled:
                    now = self._current_pass()
            held, is_partial, error = self._held(now, [slot]), not (now.is_over or self._suite), now.error
            if is_partial or error:
                now.note_answer()
        if error and not held:
            return {"error": error}
        found = copy.deepcopy([each.explanation for each in held.values() if each.explanation])
        marks = {"unchecked": error, "is_unconfirmed": is_partial}
        attempts = [each | marks for each in _with_changes(found, self._run, baseline, baseline_name)]
        return {"attempts": attempts, "is_partial": is_partial}

    def _is_worth_sending(self, now: _Pass) -> bool:
        """Stored explanations and a large suite's first causes are. Otherwise the pass may be over in a moment."""
        return (self._suite is None or len(now.inputs) > _MANY_TASKS) and bool(self._held(now))

    def _held(self, now: _Pass, slots: Iterable[Slot] | None = None) -> dict[Slot, _Record]:
        """The records that still hold, as far as is known."""
        if self._is_refused and not self._is_foreign:
            return {}
        return {
            slot: record
            for slot in (now.inputs if slots is None else slots)
            if (record := self._records.get(slot)) and record.inputs == now.inputs.get(slot)
            if self._suite is None or record.suite == self._suite.digest
        }

    def _current_pass(self) -> _Pass:
        """A pass over the run as it is now, which is started if there is anything to do."""
        while (last := self._pass) and not last.is_over:
            if last.stamp == run_stamp(self._run.path) and not last.is_cancelled:
                return last
            last.is_cancelled = True
            self._changed.wait()
        if self._suite and last and not self._suite.is_current(last):
            self._suite = None
        if last and last.stamp == run_stamp(self._run.path) and self._suite and not last.is_cancelled:
            self._store()
            return last
        now = self._pass = _Pass(self._run, self._choice)
        if self._suite and not self._suite.is_current(now):
            self._suite = None
        if last is None:
            stored = read_explanations(self._run, _Record).items()
            self._records = {slot: each for slot, each in stored if _is_about(each, slot)}
        threading.Thread(target=self._work, args=[now], daemon=True).start()
        return now

    def _work(self, now: _Pass) -> None:
        error: str | None = None
        is_foreign = False
        try:
            if not now.is_replayed:
                self._accept(_CheckedSuite("", [task.digest for task in now.tasks.values()]))
                for task, trials in self._missing(now, ""):
                    attempts = [each for each in self._run.attempts(task) if each.trace.trial in trials]
                    self._keep(now, task, trials, filter(None, map(explain_by_verdicts, attempts)), now.tallies)
            elif self._suite is None or len(self._held(now)) < len(now.inputs):
                try:
                    suite = self._choice.load(self._run)
                except InputError:
                    is_foreign = self._choice.suite is None and not Ownership(self._run).is_own
                    raise
                # In-memory states are independent, so their replays may overlap. Others may share a backend.
                with contextlib.nullcontext() if type(suite.environment) is Environment else SUITES_CODE:
                    run_blocking(self._replay(now, suite))
        except BaseException as caught:  # a suite's own code may raise anything, and requests wait for this thread
            error = _reason(caught, self._run)
        self._store()
        with self._changed:
            if error:
                self._suite, self._is_refused, self._is_foreign = None, True, is_foreign
            now.error, now.is_over = error, True
            self._changed.notify_all()

    async def _replay(self, now: _Pass, suite: Suite) -> None:
        files = imported_files() + ([Path(suite.source["path"])] if "path" in suite.source else [])
        files += {Path(task.defined_at.rpartition(":")[0]) for task in suite.tasks if task.defined_at}
        stamps, identity = {file: stamp(file) for file in files}, suite_digest(suite)
        if now.info.imported and not suite.environment.is_only_for_runs:  # a run's own tasks have the state's digest
            identity += (await suite.environment.start_state(None)).digest
        explainer = explaining.Explainer(self._run, suite)
        checked = _CheckedSuite(identity, [task.digest for task in now.tasks.values()], stamps)
        missing = self._missing(now, identity)
        # The references of a large suite take seconds, so a few failures are explained before the rest are run.
        if len(now.tasks) > _MANY_TASKS and (first := list(islice(missing, _FIRST_TASKS))):
            await explainer.prepare(list(dict.fromkeys(task for task, _ in first)))
            self._accept(checked)
            for task, trials in first:
                self._keep(now, task, trials, await explainer.of_task(task, trials), explainer.tallies)
        await explainer.prepare()
        self._accept(checked)
        for task, trials in missing:
            self._keep(now, task, trials, await explainer.of_task(task, trials), explainer.tallies)

    def _accept(self, suite: _CheckedSuite) -> None:
        with self._changed:
            self._suite, self._is_refused = suite, False
            self._changed.notify_all()

    def _missing(self, now: _Pass, suite: str) -> Iterator[tuple[str, list[int]]]:
        """Task by task, the trials that are still to be explained. One that a reader waits for comes first."""
        by_task = defaultdict(list)
        for slot in now.inputs:
            by_task[slot[0]].append(slot)
        waiting, stored_at = list(reversed(by_task.values())), time.monotonic()
        while waiting and not now.is_cancelled:
            slots = [now.urgent.pop()] if now.urgent else waiting.pop()
            held = {slot for slot, each in self._held(now, slots).items() if each.suite == suite}
            if trials := [trial for task, trial in slots if (task, trial) not in held]:
                yield slots[0][0], trials
            if time.monotonic() > stored_at + _STORE_SECONDS:
                self._store()
                stored_at = time.monotonic()

    def _keep(
        self,
        now: _Pass,
        task: str,
        trials: list[int],
        found: Iterable[AttemptExplanation],
        tallies: Mapping[Slot, Tally],
    ) -> None:
        assert self._suite
        by_trial = {each["trial"]: scrubbed(each) for each in found}
        with self._changed:
            for slot in ((task, trial) for trial in trials):
                status = tallies.get(slot, now.tallies[slot]).status
                self._records[slot] = _Record(now.inputs[slot], self._suite.digest, status, by_trial.get(slot[1]))
                self._unstored.add(slot)
            self._changed.notify_all()

    def _store(self) -> None:
        if self._unstored and store_explanations(self._run, {slot: self._records[slot] for slot in self._unstored}):
            self._unstored.clear()


def _is_about(record: _Record, slot: Slot) -> bool:
    return not record.explanation or (record.explanation["task"], record.explanation["trial"]) == slot


def _with_changes(
    explanations: list[AttemptExplanation], run: Run, baseline: Run | None, name: str
) -> list[dict[str, Any]]:
    """With their `prompt_changes`, which the page shows as lines, and so without the sentence about them."""
    texts = [each["explanation"] for each in explanations]
    if baseline:
        with contextlib.suppress(InputError):  # the comparison says why the two do not fit
            Baseline(baseline, run).add_changes(explanations)
    return [{**each, "explanation": text, "baseline": name} for each, text in zip(explanations, texts, strict=True)]


def _reason(error: BaseException, run: Run) -> str:
    return scrub(
        (str(error) if isinstance(error, InputError) else describe(error)).replace(str(run.path), run.path.name)
    )
