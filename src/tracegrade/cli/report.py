"""`tracegrade report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError
from . import _options as options
from ._output import gc_paused, print_document, print_error, stdout_to_stderr, write_junit


def report(
    run: options.RunFile,
    as_json: options.AsJson = False,
    markdown: options.AsMarkdown = False,
    junit: options.Junit = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained HTML report.")] = None,
    gate: options.GateFile = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN|DIR", help="A run to compare with; of a folder, its latest on an ancestor commit."),
    ] = None,
    common_tasks: options.CommonTasks = False,
    no_explain: options.NoExplain = False,
    suite: options.SuiteToExplain = None,
    data: options.Data = None,
    gpus: options.Gpus = None,
    calibration: options.Calibration = None,
) -> None:
    """Print a run's metrics: overall, by tag and by task.

    --gate, --baseline, --common-tasks, --suite, --data and --no-explain apply only with --html.
    """
    from ..api.report import lazy_summary
    from ..report.summary import report_blocks

    if not html and (gate or baseline or no_explain or suite or data):
        raise InputError("--gate, --baseline, --suite, --data and --no-explain apply to --html only")
    if common_tasks and not (baseline or gate):
        raise InputError("--common-tasks needs --baseline, or a --gate that has one")
    with gc_paused():
        summary = lazy_summary(run, gpus=gpus, calibration=calibration, brief=not as_json)
    if junit:
        from ..report.ci import run_junit

        write_junit(junit, run_junit(summary))
    if html:
        from ..report.viewer.single_file import html_report

        with stdout_to_stderr():
            page = html_report(
                run,
                html,
                gate=gate,
                baseline=baseline,
                common_tasks=common_tasks,
                explain=not no_explain,
                suite=suite,
                data=data,
                gpus=gpus,
                calibration=calibration,
            )
    with gc_paused():
        print_document(summary, report_blocks, as_json=as_json, markdown=markdown)
    if html:
        if page["not_explained"]:
            print_error(f"The page explains no failure: {page['not_explained']}")
        left_out = len(page["left_out"])
        print_error(f"Wrote {html}" + f", without {left_out:,} of the traces; the page lists them" * bool(left_out))
