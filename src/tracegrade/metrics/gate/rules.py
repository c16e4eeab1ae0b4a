"""The rules of a gate, and reading them from a gate file's keys."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._util.values import is_number
from ...errors import InputError

OUTCOME_METRICS = ("success", "worst_trial", "spread")
STEP_METRICS = ("step_score", "tool_call_precision", "argument_accuracy", "reference_recall")
EFFORT_METRICS = (
    *("steps_per_success", "steps_per_passed_attempt", "steps_per_turn", "calls_per_success", "cost_per_success"),
    *("tokens_per_success", "seconds_per_success", "gpu_seconds_per_success"),
)
# Each is a total of `Traffic`, or that total divided by the attempts or by the calls. None needs an outcome.
TRAFFIC_METRICS: dict[str, tuple[str, str | None]] = {
    **{total: (total, None) for total in ("broken_rules", "tool_errors", "loops", "cost")},
    **{f"{total}_per_attempt": (total, "attempts") for total in ("broken_rules", "tool_errors", "loops", "cost")},
    "tool_error_rate": ("tool_errors", "calls"),
}
PASS_K = re.compile(r"pass_(hat|at)_([1-9]\d{0,3})")
SCORE = "score."  # followed by the name of a score that a check returns
UNREVIEWED = "unreviewed"  # as in suite.task, whose import would slow every report

_METRICS = (*OUTCOME_METRICS, *STEP_METRICS, *EFFORT_METRICS, *TRAFFIC_METRICS, "recovery_rate")
_AMOUNTS = {*EFFORT_METRICS, *TRAFFIC_METRICS} - {"tool_error_rate"}  # the other metrics are shares
_SETTINGS = ("must_pass", "max_regression", "blocking", "confident", "allow_unreviewed", "tags")


@dataclass(frozen=True)
class Limit:
    """A floor or a ceiling on one metric, for the whole run or for one tag."""

    metric: str
    is_floor: bool
    value: float
    tag: str | None = None
    blocking: bool = True

    @property
    def is_percentage(self) -> bool:
        return not (self.metric in _AMOUNTS or self.metric.startswith(SCORE))

    @property
    def name(self) -> str:
        return f"{'min' if self.is_floor else 'max'}_{self.metric}"


@dataclass(frozen=True)
class Rules:
    """All the rules of a gate.

    With `confident`, a rule must hold across the metric's 95% interval. Without `allow_unreviewed`, a rule that rests
    on unreviewed tasks can fail but cannot pass.
    """

    limits: Sequence[Limit] = ()
    must_pass: Sequence[str] = ()  # ids or patterns
    max_regression: float | None = None
    confident: bool = False
    allow_unreviewed: bool = False


def rules_from(settings: Mapping[str, Any], *, has_baseline: bool) -> Rules:
    """Read the keys of a gate file. An unknown key is an error, or a misspelt rule would never fail."""
    blocking = texts("blocking", settings.get("blocking", ()))
    if unknown := [name for name in blocking if name not in STEP_METRICS]:
        raise InputError(f"blocking names step metrics ({', '.join(STEP_METRICS)}), not {unknown[0]!r}")
    tags = settings.get("tags", {})
    if not (isinstance(tags, Mapping) and all(isinstance(each, Mapping) for each in tags.values())):
        raise InputError("rules for a tag are written under [tags.NAME]")
    overall = {key: value for key, value in settings.items() if key not in _SETTINGS}
    limits = [limit for tag, keys in [(None, overall), *tags.items()] for limit in _limits(keys, tag, blocking)]
    margin = settings.get("max_regression")
    if margin is not None and not has_baseline:
        raise InputError("max_regression needs a baseline run")
    if has_baseline:
        margin = _share("max_regression", 0 if margin is None else margin)
    must_pass = texts("must_pass", settings.get("must_pass", ()))
    rules = Rules(limits, must_pass, margin, flag("confident", settings), flag("allow_unreviewed", settings))
    if not (rules.limits or rules.must_pass or has_baseline):
        raise InputError("the gate has no rule: give --min-success, --baseline, or a gate file")
    return rules


def texts(name: str, value: Any) -> list[str]:
    items = [value] if isinstance(value, str) else value
    if not (isinstance(items, list | tuple) and all(isinstance(item, str) for item in items)):
        raise InputError(f"{name} must be a list of texts, in quotes, not {value!r}")
    return list(items)


def flag(name: str, settings: Mapping[str, Any]) -> bool:
    if not isinstance(value := settings.get(name, False), bool):
        raise InputError(f"{name} is true or false, not {value!r}")
    return value


def _limits(keys: Mapping[str, Any], tag: str | None, blocking: Sequence[str]) -> Iterator[Limit]:
    for key, value in _with_scores_named(keys).items():
        side, _, metric = key.partition("_")
        if side in ("min", "max") and metric.startswith(SCORE):
            if not (is_number(value) and abs(value) < float("inf")):
                raise InputError(f"{key} must be a number, not {value!r}")
            yield Limit(metric, side == "min", value, tag)
            continue
        metric = "success" if metric == "success_rate" else metric
        if side not in ("min", "max") or not (metric in _METRICS or PASS_K.fullmatch(metric)):
            known = [f"{side}_{name}" for side in ("min", "max") for name in (*_METRICS, "pass_hat_3", "pass_at_3")]
            close = difflib.get_close_matches(key, known + list(_SETTINGS) * (tag is None), n=1)
            advice = f"did you mean {close[0]}?" if close else f"the metrics are {', '.join(_METRICS)} and pass_hat_K"
            advice += f" (for a check's score, the metric is {SCORE}NAME)"
            raise InputError(f"{key} is no rule{f' for a tag ({tag})' if tag else ''}; {advice}")
        if metric not in _AMOUNTS:
            _share(key, value)
        elif not (is_number(value) and 0 <= value < float("inf")):
            raise InputError(f"{key} must be a number of 0 or more, not {value!r}")
        yield Limit(metric, side == "min", value, tag, metric not in STEP_METRICS or metric in blocking)


def _with_scores_named(keys: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `min_score.recall = 0.8` as a table, where a flag gives one key. The later of the two wins."""
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        if key in ("min_score", "max_score") and isinstance(value, Mapping):
            flat |= {f"{key}.{name}": limit for name, limit in value.items()}
        else:
            flat[key] = value
    return flat


def _share(name: str, value: Any) -> float:
    if not (is_number(value) and 0 <= value <= 1):
        raise InputError(f"{name} must lie between 0 and 1, as in 0.8 for 80%, not {value!r}")
    return float(value)
