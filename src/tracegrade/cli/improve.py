"""`tracegrade improve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import _options as options
from ._output import INCONCLUSIVE, print_document, stdout_to_stderr
from .run import LimitOptions, load_for_run


@dataclass(frozen=True)
class SearchOptions:
    """Options that go to the field of `RunConfig` with the same name."""

    texts: Annotated[
        Path | None, Option(metavar="FILE", help="Start from these texts, and change only these. [default: all]")
    ] = None
    trials: Annotated[int, Option(metavar="N", help="Attempts at each held-out task, in the final comparison.")] = 3
    seed: Annotated[int, Option(metavar="N", help="The seed for the split and the search.")] = 0
    concurrency: Annotated[int, Option(metavar="N", help="Attempts in flight at once.")] = 8
    tasks: Annotated[
        list[str] | None, Option("--task", metavar="ID", help="Only this task id or pattern; repeatable.")
    ] = None
    tags: Annotated[list[str] | None, Option("--tag", metavar="NAME", help="Only tasks with this tag; repeatable.")] = (
        None
    )
    data: options.Data = None


def improve(
    suite: Annotated[str, Argument(metavar="SUITE", help="The suite, as `run` takes it.", show_default=False)],
    proposer: Annotated[
        str, Option(metavar="PREFIX/NAME", help="The model that writes new texts.", show_default=False)
    ],
    budget: Annotated[
        int, Option(metavar="N", help="The most attempts in all, the final comparison included.", show_default=False)
    ],
    out: Annotated[Path, Option(metavar="FILE", help="A new file for the best texts.", show_default=False)],
    given: SearchOptions,
    agents: options.AgentOptions,
    budgets: LimitOptions,
    settings: options.ModelOptions,
    judging: options.JudgeOptions,
    proposals: Annotated[int, Option(metavar="N", help="The most requests to the proposer.")] = 20,
    proposer_base_url: Annotated[
        str | None, Option(metavar="URL", help="The proposer's server. [default: --base-url, or the provider's]")
    ] = None,
    proposer_api_key_env: options.UserKeyVariable = None,
    proposer_max_tokens: Annotated[int | None, Option(metavar="N", help="The most tokens in one proposal.")] = None,
    unconfined: options.Unconfined = False,
    verbose: options.Verbose = False,
    as_json: options.AsJson = False,
    markdown: options.AsMarkdown = False,
) -> None:
    """Search for better prompts and tool descriptions, and test them on held-out tasks."""
    from ..api import improve as api
    from ..models.base import Model
    from ..report.improvement import improvement_blocks
    from ..report.progress import ProgressDisplay
    from ..report.terminal import make_console

    server = options.server_for(proposer, proposer_base_url, proposer_api_key_env, agents, settings)
    model = Model(proposer, max_tokens=proposer_max_tokens, **server, **settings.pacing)
    with stdout_to_stderr(), ProgressDisplay(make_console(stderr=True)) as display:
        loaded, arguments = load_for_run(suite, given.data, agents, budgets, settings, judging)
        arguments |= options.without_none(**vars(given), on_progress=display)
        result = api.improve(loaded, proposer=model, budget=budget, out=out, proposals=proposals, **arguments)
    print_document(result, improvement_blocks, as_json=as_json, markdown=markdown)
    if result["verdict"] == "inconclusive":
        raise Exit(INCONCLUSIVE)
