"""`tracegrade gate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import InputError
from . import _options as options
from ._output import exit_with, print_document, write_junit

Repeated = list[str] | None


def gate(
    run: options.RunFile,
    config: Annotated[Path | None, Option("--config", "--gate", metavar="FILE", help="Rules in TOML.")] = None,
    min_success: Annotated[
        float | None, Option(metavar="X", help="The lowest success rate that passes, as in 0.8.")
    ] = None,
    floors: Annotated[
        Repeated, Option("--min", metavar="METRIC[:TAG]=X", help="A metric's minimum; repeatable.")
    ] = None,
    ceilings: Annotated[
        Repeated, Option("--max", metavar="METRIC[:TAG]=X", help="A metric's maximum; repeatable.")
    ] = None,
    must_pass: Annotated[Repeated, Option(metavar="ID", help="A task or pattern that must always pass.")] = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN|DIR", help="A run not to be worse than; of a folder, its latest on an ancestor commit."),
    ] = None,
    max_regression: Annotated[
        float | None, Option(metavar="X", help="How much worse it may be, as in 0.02. [default: 0]")
    ] = None,
    common_tasks: options.CommonTasks = False,
    blocking: Annotated[
        Repeated, Option(metavar="METRIC", help="Let this step metric's rules fail the gate, not just warn.")
    ] = None,
    confident: Annotated[bool, Option("--confident", help="Decide on the 95% interval, not the estimate.")] = False,
    allow_unreviewed: Annotated[
        bool, Option("--allow-unreviewed", help="Let the gate pass on drafted tasks that nobody has reviewed.")
    ] = False,
    day: Annotated[
        str | None, Option(metavar="DATE|latest", help="Gate only one day's attempts of an imported run.")
    ] = None,
    last_import: Annotated[
        bool, Option("--last-import", help="Gate only the attempts that the last `import --append` added.")
    ] = False,
    calibration: options.Calibration = None,
    trust_judge: Annotated[str | None, Option(metavar="MODEL", help="Let this uncalibrated judge decide.")] = None,
    junit: options.Junit = None,
    as_json: options.AsJson = False,
    markdown: options.AsMarkdown = False,
) -> None:
    """Decide a release: exit 0 to ship, 1 not to, 3 if the run is inconclusive."""
    from ..api import gate as api
    from ..report.ci import gate_blocks, gate_junit

    rules: dict[str, Any] = {"baseline": baseline, "max_regression": max_regression}
    rules |= {"calibration": calibration, "trust_judge": trust_judge, "day": day}
    switches = {"must_pass": must_pass, "blocking": blocking, "confident": confident, "common_tasks": common_tasks}
    switches |= {"allow_unreviewed": allow_unreviewed, "last_import": last_import}
    given = {name: value for name, value in switches.items() if value}
    floors = [*(floors or ()), *([] if min_success is None else [f"success={min_success}"])]
    decision = api.gate(run, config, **(rules | given | _limits({"min": floors, "max": ceilings})))
    if junit:
        write_junit(junit, gate_junit(decision))
    print_document(decision, gate_blocks, as_json=as_json, markdown=markdown)
    exit_with(decision)


def _limits(by_side: Mapping[str, Repeated]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for side, texts in by_side.items():
        for text in texts or ():
            target, _, limit = text.rpartition("=")
            metric, _, tag = target.partition(":")
            holder = settings.setdefault("tags", {}).setdefault(tag, {}) if tag else settings
            key = f"{side}_{'success' if metric == 'success_rate' else metric}"
            if key in holder:
                raise InputError(f"{key} is given twice")
            try:
                holder[key] = float(limit if metric else "")
            except ValueError:
                raise InputError(f"--{side} is written METRIC=X or METRIC:TAG=X, not {text!r}") from None
    return settings
