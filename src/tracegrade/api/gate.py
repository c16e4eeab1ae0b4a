"""`tracegrade gate`: decide a release."""

from pathlib import Path
from typing import Any

from ..runner.gate import GateResult, GateSpec, load_gate
from ..store.run import Run, StrPath, read_tallies


def gate(run: Run | StrPath, config: GateSpec | None = None, **rules: Any) -> GateResult:
    """Decide a release. The "verdict" is "pass", "fail" or "inconclusive", with a reason for each rule.

    Args:
        config: a gate file in TOML, or its contents as a dict.
        rules: the same keys, which take precedence: `min_success=0.8`, `max_cost_per_success=0.05`,
            `must_pass=["refund-*"]`, `baseline="main.db"`, `max_regression=0.02`, `confident=True` and so on.
            A rule that rests on tasks tagged "unreviewed" passes only with `allow_unreviewed=True`.
            A folder as `baseline` means its latest comparable run on an ancestor commit.
            For an imported run, `day="latest"`, a date, or `last_import=True` gates only those attempts.
    """
    opened = Run(Path(run))
    return load_gate(config, rules).on(opened)(list(read_tallies(opened)))
