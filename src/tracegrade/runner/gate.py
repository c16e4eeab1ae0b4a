"""A release gate's settings, its decision on a run, and stopping a run early once that decision is settled."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NotRequired

from msgspec.structs import replace

from .._util.files import read_toml
from ..diagnosis.calibration import JudgeCounts, calibration_status, rubrics_of
from ..diagnosis.card import setting_warnings
from ..errors import InputError, RunPaused
from ..metrics.gate.decision import GateDecision, RuleResult, decide
from ..metrics.gate.results import RunResults
from ..metrics.gate.rules import Rules, flag, rules_from
from ..metrics.labels import describe_labels, labelled_outcomes
from ..metrics.traffic import share_of
from ..store.arrivals import Slot, parse_day, read_arrivals, read_earlier, read_timezone
from ..store.differences import same_tasks, whole_run_info
from ..store.run import Run, StrPath, read_outlines, read_tallies, read_tasks
from ..trace import Tally
from .baseline import baseline_for
from .shards import Shard, part_of_run

GateSpec = StrPath | Mapping[str, Any]

_PATHS = ("baseline", "calibration")
_MAX_BYTES = 2**20
_MOST_CHECKS = 200  # of the gate during one run; each costs a pass over the attempts so far


class GateResult(GateDecision):
    """What `gate` returns, and `gate --json` prints.

    The `verdict` is "inconclusive" where attempts without a result could still change it. `baseline` is the run
    file that it was held to, if any. `scope` says which attempts were gated, if not all were.
    """

    run: str
    baseline: NotRequired[str]
    scope: NotRequired[str]


Decide = Callable[[Sequence[Tally]], GateResult]
# By attempt, its tally after each earlier import and whether that import is gated; then whether its latest one is.
_Scope = dict[Slot, tuple[list[tuple[Tally, bool]], bool]]


@dataclass(frozen=True)
class Gate:
    """A gate's rules, with the baseline and the judge's calibration that they refer to."""

    rules: Rules
    baseline: Run | Path | None  # a run, or a folder to choose one from
    common_tasks: bool
    trust_judge: str | None
    calibration: StrPath | None
    day: str | None = None  # a date or "latest"
    last_import: bool = False

    def on(self, run: Run) -> Decide:
        """A function that decides on this run's tallies. Everything else is read and checked now, once."""
        evidence, warnings = self._evidence(run)
        info = whole_run_info(run)
        baseline, shard = None, part_of_run(info)
        before = baseline_for(run, self.baseline, self.common_tasks) if self.baseline else None
        if before:
            tasks, theirs = read_tasks(run), whole_run_info(before)
            shared = same_tasks(before.path, read_tasks(before), run.path, tasks, self.common_tasks)
            baseline = _with_tallies_of(self._evidence(before)[0], before, shared)
            warnings += [f"Against the baseline, {difference}." for difference in setting_warnings(theirs, info)]
            if labels := describe_labels(labelled_outcomes(baseline.tallies)):
                warnings.append(f"In the baseline, people's labels {labels}.")
            if isinstance(self.baseline, Path) and theirs.agent != info.agent:
                warnings.append(f"The folder has no baseline of this agent, so it is a run of {theirs.agent}.")
            if part := part_of_run(theirs):
                warnings.append(f"The baseline is only shard {part} of a run.")
            if len(shared) < max(len(tasks), len(baseline.tags)):
                warnings.append(f"{len(shared)} of the baseline's {len(baseline.tags)} tasks are the same in this run.")

        slots, scope = self._scope(run, warnings) if self.day or self.last_import else (None, "")

        def decision(tallies: Sequence[Tally]) -> GateResult:
            results = dataclasses.replace(evidence, tallies=tallies)
            results = results if slots is None else _only(results, slots)
            decided = decide(self.rules, results, baseline)
            if shard:
                decided = _inconclusive_for_shard(decided, shard)
            noted = warnings + decided["warnings"]
            if labels := describe_labels(labelled_outcomes(results.tallies)):
                noted.append(f"People's labels {labels}.")
            result = GateResult(verdict=decided["verdict"], rules=decided["rules"], warnings=noted, run=str(run.path))
            if before:
                result["baseline"] = str(before.path)
            if scope:
                result["scope"] = scope
            return result

        return decision

    def _scope(self, run: Run, warnings: list[str]) -> tuple[_Scope, str]:
        """The attempts of one day or of the last import, and a phrase for them."""
        if not (arrivals := read_arrivals(run)):
            raise InputError(f"{run.path} has no days or imports to choose from: only `import` records them")
        grown, last = read_earlier(run), max(each.batch for each in arrivals.values())
        slots: _Scope = {slot: ([], True) for slot, each in arrivals.items() if each.batch == last}
        for slot in slots.keys() & grown.keys():
            slots[slot] = [(tally, False) for _, tally in grown[slot]], True
        scope = "the last import that added any"
        if self.day:
            days = sorted({each.day for each in chain(arrivals.values(), (one for one, _ in chain(*grown.values())))})
            if (day := days[-1] if self.day == "latest" else self.day) not in days:
                raise InputError(f"{run.path} has no attempt on {day}; its days run from {days[0]} to {days[-1]}")
            if self.day == "latest" and (earlier := sum(arrivals[slot].day != day for slot in slots)):
                warnings.append(
                    f"The last import also added attempts on earlier days ({earlier:,}): see --last-import."
                )
            slots = {}
            for slot, arrival in arrivals.items():
                before = [(tally, each.day == day) for each, tally in grown.get(slot, ())]
                if arrival.day == day or any(is_gated for _, is_gated in before):
                    slots[slot] = before, arrival.day == day
            scope = f"{day} ({read_timezone(run)})"
        return slots, f"{len(slots):,} of {len(arrivals):,} attempts, those of {scope}"

    def _evidence(self, run: Run) -> tuple[RunResults, list[str]]:
        info, tags = whole_run_info(run), {task.id: task.tags for task in read_outlines(run)}
        judge: Mapping[str, Any] = calibration_status(run, self.calibration, JudgeCounts()) or {}
        if not judge and info.imported and not info.replayed and rubrics_of(run):
            judge = {"model": "recorded", "provisional": True}  # the file's own judge
        provisional = [bool(judge.get(key)) for key in ("provisional", "steps_provisional")]
        warnings = []
        if any(provisional) and self.trust_judge == judge["model"]:
            provisional = [False, False]
            warnings.append(f"The judge {judge['model']} is not calibrated, and is trusted by name.")
        elif any(provisional):
            advice = f"calibrate it, or trust it by name with --trust-judge {judge['model']}"
            which = "verdicts" if provisional[0] else "step verdicts"
            warnings.append(f"The judge's {which} are provisional, and can neither pass nor block: {advice}.")
        order = None if info.order_seed is None else random_order(list(tags), info.trials, info.order_seed)
        return RunResults(
            tags, info.trials, [], provisional[0], provisional[1], order, info.gpus, bool(info.imported)
        ), warnings


def _only(results: RunResults, slots: _Scope) -> RunResults:
    """Some attempts as a run of their own, with each task's trials numbered from 0."""
    trials: Counter[str] = Counter()
    tallies, shares = [], []
    for tally in results.tallies:
        if (tally.task, tally.trial) in slots:
            before, is_gated = slots[tally.task, tally.trial]
            tallies.append(replace(tally, trial=trials[tally.task]))
            shares.append(share_of([*before, (tallies[-1], is_gated)]))
            trials[tally.task] += 1
    results = results.of_tasks(list(trials))
    return dataclasses.replace(results, trials=max(trials.values()), tallies=tallies, shares=shares)


def _inconclusive_for_shard(decided: GateDecision, shard: Shard) -> GateDecision:
    """Even where its attempts would settle a rule, one job of a matrix must not decide the release."""
    reason = f"this is only shard {shard} of a run: merge the shards, and gate the merged run"
    rules: list[RuleResult] = [
        {**rule, "verdict": "inconclusive" if rule["blocking"] else "warn", "reason": reason}
        for rule in decided["rules"]
    ]
    return {"verdict": "inconclusive", "rules": rules, "warnings": []}


def _with_tallies_of(evidence: RunResults, run: Run, shared: set[str]) -> RunResults:
    """The baseline's evidence. A task that has changed is renamed, so that it is paired with none."""

    def name(task: str) -> str:
        return task if task in shared else f"{task}\0as it was"

    tallies = list(read_tallies(run))
    for tally in tallies:
        tally.task = name(tally.task)
    tags = {name(task): each for task, each in evidence.tags.items()}
    return dataclasses.replace(evidence, tags=tags, tallies=tallies, order=None)


def load_gate(config: GateSpec | None, overrides: Mapping[str, Any] | None = None) -> Gate:
    """The gate in a TOML file or a dict. `overrides` take precedence."""
    given = {key: value for key, value in (overrides or {}).items() if value is not None}
    if config is None or isinstance(config, Mapping):
        return _gate_from(_merged(config or {}, given))
    path = Path(config)
    settings = read_toml(path, _MAX_BYTES)
    settings |= {
        key: path.parent / settings[key] for key in _PATHS if isinstance(settings.get(key), str) and settings[key]
    }
    try:
        return _gate_from(_merged(settings, given))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _merged(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = {_canonical_key(key): value for key, value in settings.items()}
    for name, value in overrides.items():
        key = _canonical_key(name)
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_tables else value
    return merged


def _canonical_key(key: str) -> str:
    return key.removesuffix("_rate") if key in ("min_success_rate", "max_success_rate") else key


def _gate_from(settings: dict[str, Any]) -> Gate:
    common_tasks = flag("common_tasks", settings)
    last_import, day = flag("last_import", settings), settings.pop("day", None)
    for name in ("common_tasks", "last_import"):
        settings.pop(name, None)
    if last_import and day is not None:
        raise InputError("give either day or last_import, not both")
    day = day if day in (None, "latest") else parse_day(day).isoformat()
    baseline, calibration, trust_judge = (settings.pop(key, None) for key in (*_PATHS, "trust_judge"))
    for name, value in (("baseline", baseline), ("calibration", calibration), ("trust_judge", trust_judge)):
        if not (value is None or (isinstance(value, str | Path | Run) and value)):
            raise InputError(f"{name} must be text in quotes that is not empty, not {value!r}")
    rules = rules_from(settings, has_baseline=baseline is not None)
    baseline = baseline and (Path(baseline) if Path(baseline).is_dir() else Run(baseline))
    return Gate(rules, baseline, common_tasks, trust_judge, calibration, day, last_import)


class Settled(RunPaused):
    """More attempts would not change the verdict."""


class GateWatcher:
    """Checks the gate as attempts finish, and raises `Settled` once it passes or fails."""

    def __init__(self, decide: Decide, earlier: Iterable[Tally], planned: int) -> None:
        self._decide = decide
        self._tallies = {(tally.task, tally.trial): tally for tally in earlier}
        self._every, self._since = max(1, planned // _MOST_CHECKS), 0

    def add(self, tally: Tally) -> None:
        self._tallies[tally.task, tally.trial] = tally
        self._since += 1
        if self._since >= self._every:
            self.check()

    def check(self) -> None:
        self._since = 0
        decision = self._decide(list(self._tallies.values()))
        if decision["verdict"] != "inconclusive" and any(rule["blocking"] for rule in decision["rules"]):
            raise Settled


def random_order(tasks: Sequence[str], trials: int, seed: int) -> list[tuple[str, int]]:
    """The order of a gated run. It uses a hash, not `random`, so that any release finds the same order."""
    slots = [(task, trial) for trial in range(trials) for task in tasks]
    return sorted(
        slots, key=lambda slot: hashlib.sha256(f"{seed}/{slot[1]}/{slot[0]}".encode(errors="replace")).digest()
    )
