"""`tracegrade grade`."""

from typing import Annotated

from typer import Option

from . import _options as options
from ._output import finish_with_report, users_prints_on_stderr


def grade(
    run: options.RunFile,
    suite: Annotated[str | None, Option(metavar="FILE", help="The suite. [default: the run's own]")] = None,
    data: options.Data = None,
    unconfined: options.Unconfined = False,
    judge: options.Judge = None,
    judge_base_url: options.JudgeBaseUrl = None,
    judge_api_key_env: options.JudgeKeyVariable = None,
    judge_price: options.JudgePrices = None,
    judge_steps: options.JudgeSteps = False,
    calibration: options.Calibration = None,
    as_json: options.AsJson = False,
) -> None:
    """Grade a run again with today's checks, without calling the agent."""
    judging = options.judge_options(locals())

    from ..api import grade as api
    from ..api.report import lazy_summary

    with users_prints_on_stderr():
        stored = api.grade(run, suite, data=data, calibration=calibration, **judging)
    finish_with_report(lazy_summary(stored, brief=not as_json), as_json=as_json, must_be_whole=False)
