"""`tracegrade grade`."""

from . import _options as options
from ._output import finish_with_report, gc_slowed, stdout_to_stderr


@gc_slowed()
def grade(
    run: options.RunFile,
    *,
    suite: options.SuiteOfRun = None,
    data: options.Data = None,
    unconfined: options.Unconfined = False,
    judging: options.JudgeOptions,
    calibration: options.Calibration = None,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
) -> None:
    """Grade a run again with the suite's current checks, without calling the agent."""
    from ..api import grade as api
    from ..api.report import lazy_summary

    with stdout_to_stderr():
        stored = api.grade(run, suite, data=data, calibration=calibration, **options.judge_arguments(judging))
    finish_with_report(lazy_summary(stored, brief=not as_json), as_json=as_json, require_complete=False)
