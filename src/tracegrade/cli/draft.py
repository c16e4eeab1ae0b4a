"""`tracegrade draft`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..errors import InputError
from . import _options as options
from ._output import INTERRUPTED, print_document, print_error, stdout_to_stderr
from .run import LimitOptions


@dataclass(frozen=True)
class RecordOptions:
    """Options of a recording that go to the field of `RunConfig` with the same name."""

    trials: Annotated[int | None, Option(metavar="N", help="Attempts to record for each ticket. [default: 3]")] = None
    concurrency: Annotated[int | None, Option(metavar="N", help="Attempts in flight at once. [default: 8]")] = None
    max_run_cost: Annotated[
        float | None, Option(metavar="USD", help="Start no more attempts once the recording has spent this.")
    ] = None


def draft(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A run, logs, or tickets as CSV, xlsx or JSON Lines.", show_default=False)
    ],
    out: Annotated[
        Path, Option(metavar="FILE.yaml", help="The task file. If it exists, only new requests are added.")
    ] = Path("tasks.yaml"),
    suite: Annotated[
        str | None,
        Option(
            "--suite", metavar="SUITE", help="A suite, an app or an environment. [default: that of --out or the run]"
        ),
    ] = None,
    data: options.Data = None,
    column: Annotated[
        list[str] | None, Option(metavar="KEY=COLUMN", help="A ticket column, as in prompt=Description; repeatable.")
    ] = None,
    context: Annotated[
        list[str] | None,
        Option(metavar="KEY=FIELD", help="Fill a task's context from a column, field or span attribute; repeatable."),
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out and count records that cannot be read.")] = False,
    keep_policy: Annotated[bool, Option("--keep-policy", help="Make the logs' system prompt the policy.")] = False,
    keep_personal_data: Annotated[
        bool, Option("--keep-personal-data", help="Do not replace e-mail addresses, phone numbers and card numbers.")
    ] = False,
    record: Annotated[
        bool, Option("--record", help="Run the agent on each ticket, and draft what it does as the goal.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Finish an unfinished recording, as --record does too.")] = False,
    *,
    recording: RecordOptions,
    agents: options.AgentOptions,
    budgets: LimitOptions,
    settings: options.ModelOptions,
    as_json: options.AsJson = False,
) -> None:
    """Draft tasks from a run's attempts, from logs, or from tickets."""
    from ..agents.limits import Limits
    from ..api import draft as api
    from ..report.exports import draft_blocks
    from ..report.progress import ProgressDisplay
    from ..report.terminal import make_console

    record |= resume
    if not agents.model and (stray := list(settings.sampling)):
        raise InputError(f"--{stray[0].replace('_', '-')} applies to --model only")
    limits = options.without_none(**vars(budgets))
    given = options.without_none(**vars(recording), **options.agent_arguments(agents, settings))
    if not record:
        given |= limits  # to be refused by their own names
    elif limits:
        given["limits"] = Limits(**limits)
    own = settings.server | settings.pacing
    if own and not any(vars(agents).values()):  # for an app, whose requests name their own model
        from ..models.base import ANY_MODEL, Model

        given["model"] = Model(ANY_MODEL, **own)
    try:
        with stdout_to_stderr(), ProgressDisplay(make_console(stderr=True)) as display:
            document = api.draft(
                source,
                out,
                suite=suite,
                data=data,
                columns=_pairs(column, "--column is written KEY=COLUMN, as in prompt=Description"),
                context=_pairs(context, "--context is written KEY=FIELD, as in email=user.id"),
                skip_bad=skip_bad,
                record=record,
                keep_policy=keep_policy,
                keep_personal_data=keep_personal_data,
                **given | ({"on_progress": display} if record else {}),
            )
    except KeyboardInterrupt:
        print_error("Interrupted." + " Finished attempts are kept: run the same command to continue." * record)
        raise Exit(INTERRUPTED) from None
    print_document(document, draft_blocks, as_json=as_json)


def _pairs(given: list[str] | None, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for each in given or ():
        key, _, name = map(str.strip, each.partition("="))
        if not (key and name) or key in pairs:
            raise InputError(f"{form}, once for each key: {each!r}")
        pairs[key] = name
    return pairs
