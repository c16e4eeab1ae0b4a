"""`tracegrade calibrate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import InputError
from . import _options as options
from ._output import command_line, print_json


def calibrate(
    run: options.RunFile,
    sample: Annotated[Path | None, Option(metavar="FILE.csv", help="Write a sample for people to label.")] = None,
    size: Annotated[
        int | None, Option(metavar="N", help="How many criteria to sample, and how many steps. [default: 100]")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed for the sample. [default: 0]")] = None,
    labels: Annotated[Path | None, Option(metavar="FILE.csv", help="Read labels, and store them in the run.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.json", help="Write the calibration, for later runs.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Label outcomes and steps, or measure a judge against labels."""
    from ..api import calibrate as api
    from ..report.calibration import calibration_blocks, sample_blocks
    from ..report.terminal import make_console, print_blocks

    sampling = {name: value for name, value in (("size", size), ("seed", seed)) if value is not None}
    result: Mapping[str, Any]
    if sample and not (labels or out):
        result = api.sample_for_labels(run, sample, **sampling)
        blocks = sample_blocks(result, command_line("calibrate", run, "--labels", sample))
    elif not (sample or sampling):
        result = api.calibrate(run, labels, out=out)
        blocks = calibration_blocks(result)
    else:
        raise InputError(
            "give either --sample FILE.csv [--size N] [--seed N], or [--labels FILE.csv] [--out FILE.json]"
        )
    if as_json:
        print_json(result)
    else:
        print_blocks(make_console(), blocks)
