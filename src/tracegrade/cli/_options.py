"""Options that several commands share, and how they become the library's arguments."""

import dataclasses
import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from ..errors import InputError

if TYPE_CHECKING:
    from ..models.base import Model, Price

RunFile = Annotated[Path, Argument(metavar="RUN", help="A run file.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
AsMarkdown = Annotated[bool, Option("--markdown", help="Print Markdown, as for a pull request.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="The folder of a published suite's data; see `suites`.")]
Gpus = Annotated[float | None, Option(metavar="N", help="GPUs that serve the model, to report GPU-seconds.")]
CommonTasks = Annotated[bool, Option("--common-tasks", help="Compare only the tasks that are the same in each run.")]
GateFile = Annotated[Path | None, Option("--gate", metavar="FILE", help="A gate's rules in TOML, to show its verdict.")]
NoExplain = Annotated[
    bool, Option("--no-explain", help="Do not load the suite's code, and so do not explain failures.")
]
SuiteToExplain = Annotated[
    str | None, Option("--suite", metavar="FILE", help="The suite to replay failures in. [default: the run's own]")
]
SuiteOfRun = Annotated[str | None, Option("--suite", metavar="FILE", help="The suite. [default: the run's own]")]
UserKeyVariable = Annotated[str | None, Option(metavar="NAME", help="The variable that holds that model's API key.")]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="The judge's calibration, from `calibrate --out`.")]


def _unconfine(wanted: bool) -> bool:
    if wanted:  # the suite's file makes the environment, so this cannot be passed as an argument
        os.environ["TRACEGRADE_UNCONFINED"] = "1"
    return wanted


Unconfined = Annotated[
    bool, Option("--unconfined", callback=_unconfine, help="Run a shell workspace's commands with no sandbox.")
]


def _log_to_stderr(context: Context, wanted: bool) -> bool:
    if wanted:
        from .._util.logs import logging_to_stderr

        context.with_resource(logging_to_stderr())
    return wanted


Verbose = Annotated[
    bool, Option("--verbose", "-v", callback=_log_to_stderr, help="Log attempts, model requests and retries to stderr.")
]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option of its own, and pass the command the dataclass."""
    declared = inspect.signature(command).parameters.values()
    groups = {
        each.name: inspect.signature(each.annotation).parameters
        for each in declared
        if isinstance(each.annotation, type) and dataclasses.is_dataclass(each.annotation)
    }
    flat = [
        option.replace(kind=option.KEYWORD_ONLY)
        for each in declared
        for option in (groups[each.name].values() if each.name in groups else [each])
    ]

    def call(**given: Any) -> None:
        made = {
            each.name: each.annotation(**{name: given.pop(name) for name in groups[each.name]})
            for each in declared
            if each.name in groups
        }
        command(**made, **given)

    wrapper: Any = functools.wraps(command)(call)
    wrapper.__signature__ = inspect.Signature(flat)
    wrapper.__annotations__ = {each.name: each.annotation for each in flat}
    return call


@dataclass(frozen=True)
class AgentOptions:
    """Which agent is evaluated, and which model is the simulated user."""

    model: Annotated[
        str | None,
        Option(
            metavar="PREFIX/NAME",
            help="The model to evaluate. PREFIX is openai, openai-responses, anthropic, litellm or a plug-in's.",
        ),
    ] = None
    agent: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="Your own agent, or a plug-in's name, in place of --model.")
    ] = None
    agent_command: Annotated[
        str | None, Option(metavar="'CMD ARGS'", help="An agent in any language: a command that is run for each turn.")
    ] = None
    agent_url: Annotated[
        str | None, Option(metavar="URL", help="An agent in any language: a server that each turn is posted to.")
    ] = None
    proxy_model: Annotated[
        str | None, Option(metavar="PREFIX/NAME", help="The model that such an agent calls, through a recording proxy.")
    ] = None
    user_model: Annotated[
        str | None, Option(metavar="PREFIX/NAME", help="The model of simulated users. [default: --model]")
    ] = None
    user_base_url: Annotated[
        str | None, Option(metavar="URL", help="The server of --user-model. [default: --base-url]")
    ] = None
    user_api_key_env: UserKeyVariable = None


@dataclass(frozen=True)
class ModelOptions:
    """Where the agent's model is served, and how it is asked."""

    base_url: Annotated[str | None, Option(metavar="URL", help="The model's server. [default: the provider's]")] = None
    api_key_env: Annotated[str | None, Option(metavar="NAME", help="The variable that holds the API key.")] = None
    temperature: Annotated[float | None, Option(metavar="X", help="Sampling temperature.")] = None
    max_tokens: Annotated[int | None, Option(metavar="N", help="The most tokens in one reply.")] = None
    max_tokens_field: Annotated[
        str | None, Option(metavar="NAME", help="Send that limit as max_tokens or as max_completion_tokens.")
    ] = None
    reasoning_effort: Annotated[str | None, Option(metavar="LEVEL", help="Reasoning effort, such as low or high.")] = (
        None
    )
    parallel_calls: Annotated[
        bool | None, Option("--parallel-calls/--no-parallel-calls", help="Allow several tool calls in one reply.")
    ] = None
    stream: Annotated[
        bool | None, Option("--stream/--no-stream", help="Stream replies. [default: if the server requires it]")
    ] = None
    extra_body: Annotated[str | None, Option(metavar="JSON", help="Extra fields for each request's body.")] = None
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="An extra HTTP header; repeatable.")] = (
        None
    )
    price: Annotated[
        str | None, Option(metavar="input=X,output=Y", help="Your prices, in dollars per million tokens.")
    ] = None
    max_retries: Annotated[
        int | None, Option(metavar="N", help="Retries of a request. [default: 5, and more while the server is up]")
    ] = None
    request_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="How long to wait for one reply. [default: 600]")
    ] = None
    requests_per_minute: Annotated[float | None, Option(metavar="N", help="Rate limit on requests to each model.")] = (
        None
    )
    tokens_per_minute: Annotated[
        float | None, Option(metavar="N", help="Rate limit on each model's tokens, prompt and reply together.")
    ] = None

    @property
    def server(self) -> dict[str, Any]:
        """The fields of `Model` that name the server, where given."""
        return without_none(base_url=self.base_url, api_key_env=self.api_key_env, headers=_headers(self.header) or None)

    @property
    def pacing(self) -> dict[str, Any]:
        """Those that apply to every model of the run."""
        return self._given("max_retries", "request_timeout", "requests_per_minute", "tokens_per_minute")

    @property
    def sampling(self) -> dict[str, Any]:
        """Those that apply to the agent's model alone."""
        plain = self._given(
            "temperature", "max_tokens", "max_tokens_field", "reasoning_effort", "parallel_calls", "stream"
        )
        return plain if self.extra_body is None else plain | {"extra_body": _extra_body(self.extra_body)}

    def _given(self, *names: str) -> dict[str, Any]:
        return without_none(**{name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class JudgeOptions:
    """The model that grades rubrics."""

    judge: Annotated[str | None, Option(metavar="PREFIX/NAME", help="A model that grades the tasks' rubrics.")] = None
    judge_base_url: Annotated[
        str | None, Option(metavar="URL", help="The judge's server. [default: --base-url, or the provider's]")
    ] = None
    judge_api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds the judge's API key.")
    ] = None
    judge_price: Annotated[
        str | None, Option(metavar="input=X,output=Y", help="The judge's prices, in dollars per million tokens.")
    ] = None
    judge_steps: Annotated[bool, Option("--judge-steps", help="Have the judge grade the agent's messages too.")] = False


def without_none(**values: Any) -> dict[str, Any]:
    """The options that were given."""
    return {name: value for name, value in values.items() if value is not None}


def agent_arguments(agents: AgentOptions, settings: ModelOptions) -> dict[str, Any]:
    """The library's `model`, `agent`, `user_model` and `price`."""
    from ..models.base import Model

    server, pacing = settings.server, settings.pacing
    model = Model(agents.model, **server, **settings.sampling, **pacing) if agents.model else None
    proxy_model = Model(agents.proxy_model, **server, **pacing) if agents.proxy_model else None
    external = _external_agent(agents, settings, proxy_model)
    user_model = None
    if agents.user_model:
        server = server_for(agents.user_model, agents.user_base_url, agents.user_api_key_env, agents, settings)
        user_model = Model(agents.user_model, **server, **pacing)
    elif agents.user_base_url or agents.user_api_key_env:
        raise InputError("--user-base-url and --user-api-key-env need --user-model")
    price = None if external else _price(settings.price)
    return {"model": model, "agent": external or agents.agent, "user_model": user_model, "price": price}


def judge_arguments(
    judging: JudgeOptions, agents: AgentOptions | None = None, settings: ModelOptions | None = None
) -> dict[str, Any]:
    """The library's `judge` and `judge_steps`."""
    from ..models.base import Model

    if not judging.judge:
        if stray := [name for name, value in vars(judging).items() if value]:
            raise InputError(f"--{stray[0].replace('_', '-')} needs --judge")
        return {}
    agents, settings = agents or AgentOptions(), settings or ModelOptions()
    server = server_for(judging.judge, judging.judge_base_url, judging.judge_api_key_env, agents, settings)
    judge = Model(judging.judge, price=_price(judging.judge_price, "--judge-price"), **server, **settings.pacing)
    return {"judge": judge, "judge_steps": judging.judge_steps}


def _external_agent(agents: AgentOptions, settings: ModelOptions, proxy_model: "Model | None") -> object:
    command, url = agents.agent_command, agents.agent_url
    if sum(each is not None for each in (agents.model, agents.agent, command, url)) > 1:
        raise InputError("give either --model, --agent, --agent-command or --agent-url, and only one")
    if (target := url if command is None else command) is None:
        if proxy_model:
            raise InputError("--proxy-model applies to --agent-command and --agent-url")
        return None
    if settings.base_url and not (proxy_model or agents.user_model):
        raise InputError("--base-url reaches this agent only through the proxy: add --proxy-model openai/NAME")

    from ..agents.external.command import CommandAgent
    from ..agents.external.http import HttpAgent

    kind = HttpAgent if command is None else CommandAgent
    return kind(target, proxy_model=proxy_model, price=_price(settings.price))


def server_for(
    model: str, base_url: str | None, api_key_env: str | None, agents: AgentOptions, settings: ModelOptions
) -> dict[str, Any]:
    """The server of the user's or the judge's model. Another server or provider gets none of the agent's keys."""
    from ..runner.resolve import same_provider

    first = agents.model or agents.proxy_model or agents.user_model or model
    shared = settings.server if not base_url and same_provider(first, model) else {}
    return shared | without_none(base_url=base_url or None, api_key_env=api_key_env or None)


def _extra_body(text: str | None) -> dict[str, Any]:
    try:
        body = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"--extra-body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise InputError('--extra-body must be a JSON object, as in {"top_p": 0.9}')
    return body


def _headers(lines: list[str] | None) -> dict[str, str]:
    headers = {}
    for line in lines or ():
        name, colon, value = line.partition(":")
        if not colon:
            raise InputError("--header is written 'Name: value'")  # without the text, which may hold a key
        headers[name.strip()] = value.strip()
    return headers


def _price(text: str | None, option: str = "--price") -> "Price | None":
    from ..models.base import Price

    if text is None:
        return None
    try:
        rates = {name.strip(): float(rate) for name, rate in (part.split("=") for part in text.split(","))}
        if all(0 <= rate < float("inf") for rate in rates.values()):
            return Price(**rates)
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"{option} is written input=2.5,output=10, and may add cache_read, cache_write, cache_write_1h; got {text!r}"
    )
