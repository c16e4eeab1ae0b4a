"""Options that several commands share, and the parsing of those that hold more than a value."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..errors import InputError

if TYPE_CHECKING:
    from ..models.base import Model, Price

RunFile = Annotated[Path, Argument(metavar="RUN", help="A run file.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
AsMarkdown = Annotated[bool, Option("--markdown", help="Print Markdown, as for a pull request.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="A published suite's data; see `suites`.")]
Gpus = Annotated[float | None, Option(metavar="N", help="GPUs that serve the model, to report GPU-seconds.")]
CommonTasks = Annotated[bool, Option("--common-tasks", help="Compare only the tasks that are the same in each run.")]
GateFile = Annotated[Path | None, Option("--gate", metavar="FILE", help="A gate's rules in TOML, to show its verdict.")]
NoExplain = Annotated[bool, Option("--no-explain", help="Load no suite, which is code, and so explain no failure.")]
SuiteToExplain = Annotated[
    str | None, Option("--suite", metavar="FILE", help="The suite that explains failures. [default: your run's own]")
]
Concurrency = Annotated[int, Option(metavar="N", help="Attempts in flight at once.")]
Agent = Annotated[str | None, Option(metavar="FILE.py:FUNCTION", help="Your own agent, in place of --model.")]
AgentCommand = Annotated[str | None, Option(metavar="'CMD ARGS'", help="An agent in any language, run once a turn.")]
AgentUrl = Annotated[str | None, Option(metavar="URL", help="An agent in any language, posted to once a turn.")]
ProxyModel = Annotated[str | None, Option(metavar="PREFIX/NAME", help="Their model, through a proxy that records it.")]

ModelName = Annotated[
    str | None, Option("--model", metavar="PREFIX/NAME", help="openai/NAME, openai-responses/NAME or anthropic/NAME.")
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The model's server. [default: the provider's]")]
KeyVariable = Annotated[str | None, Option(metavar="NAME", help="The variable that holds the key.")]
Temperature = Annotated[float | None, Option(metavar="X", help="Sampling temperature.")]
MaxTokens = Annotated[int | None, Option(metavar="N", help="The cap on each reply.")]
MaxTokensField = Annotated[str | None, Option(metavar="NAME", help="max_tokens or max_completion_tokens.")]
Effort = Annotated[str | None, Option(metavar="LEVEL", help="Reasoning effort, such as low or high.")]
ParallelCalls = Annotated[bool | None, Option("--parallel-calls/--no-parallel-calls", help="Several calls a step.")]
Stream = Annotated[bool | None, Option("--stream/--no-stream", help="Stream replies. [default: if the server asks]")]
Preflight = Annotated[
    bool | None, Option("--preflight/--no-preflight", help="Probe the model first. [default: if it calls no tool]")
]
ExtraBody = Annotated[str | None, Option(metavar="JSON", help="Further fields of each request.")]
Headers = Annotated[list[str] | None, Option("--header", metavar="'NAME: VALUE'", help="A further header; repeatable.")]
Prices = Annotated[str | None, Option(metavar="input=X,output=Y", help="Your prices, in dollars per million tokens.")]
MaxRetries = Annotated[int | None, Option(metavar="N", help="Retries of a request. [default: 5 or more, as fits]")]
RequestTimeout = Annotated[float | None, Option(metavar="SECONDS", help="The wait for one reply. [default: 600]")]
RequestRate = Annotated[float | None, Option(metavar="N", help="A cap on requests to the model.")]
TokenRate = Annotated[float | None, Option(metavar="N", help="A cap on its tokens, prompt and reply together.")]

UserModel = Annotated[str | None, Option(metavar="PREFIX/NAME", help="Plays simulated users. [default: --model]")]
UserBaseUrl = Annotated[str | None, Option(metavar="URL", help="Its server. [default: --base-url]")]
UserKeyVariable = Annotated[str | None, Option(metavar="NAME", help="The variable that holds its key.")]


def _unconfine(wanted: bool) -> bool:
    if wanted:  # the suite's file makes the environment, so the wish cannot be passed as an argument
        os.environ["TRACEGRADE_UNCONFINED"] = "1"
    return wanted


Unconfined = Annotated[
    bool, Option("--unconfined", callback=_unconfine, help="Run a shell workspace's commands with no sandbox.")
]

Judge = Annotated[str | None, Option(metavar="PREFIX/NAME", help="A model that decides the tasks' rubrics.")]
JudgeBaseUrl = Annotated[str | None, Option(metavar="URL", help="Its server. [default: the run command's --base-url]")]
JudgeKeyVariable = Annotated[str | None, Option(metavar="NAME", help="The variable that holds its key.")]
JudgePrices = Annotated[str | None, Option(metavar="input=X,output=Y", help="Its prices, as for --price.")]
JudgeSteps = Annotated[bool, Option("--judge-steps", help="The judge also grades the agent's messages.")]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="The judge's calibration, from `calibrate --out`.")]

_PLAIN_SETTINGS = ("temperature", "max_tokens", "max_tokens_field", "reasoning_effort", "parallel_calls", "stream")


def agent_options(given: dict[str, Any]) -> dict[str, Any]:
    """The library's `model`, `agent`, `user_model` and `price`, from a command's options."""
    from ..models.base import Model

    patience = _patience(given)
    server = {"base_url": given["base_url"], "api_key_env": given["api_key_env"], "headers": _headers(given["header"])}
    model: Model | None = None
    if given["model"]:
        settings = {name: given[name] for name in _PLAIN_SETTINGS}
        model = Model(given["model"], extra_body=_extra_body(given["extra_body"]), **server, **settings, **patience)
    elif stray := [name for name in (*_PLAIN_SETTINGS, "extra_body") if given[name] is not None]:
        raise InputError(f"--{stray[0].replace('_', '-')} applies to --model only")
    proxied = Model(given["proxy_model"], **server, **patience) if given["proxy_model"] else None
    outside = _outside_agent(given, proxied)
    user_model = None
    if given["user_base_url"] or not _shares_server(given["user_model"], given):
        server = {"base_url": given["user_base_url"]}  # it gets none of the other server's headers or named key
    if given["user_api_key_env"]:
        server["api_key_env"] = given["user_api_key_env"]
    if given["user_model"]:
        user_model = Model(given["user_model"], **server, **patience)
    elif given["user_base_url"] or given["user_api_key_env"]:
        raise InputError("--user-base-url and --user-api-key-env need --user-model")
    price = None if outside else _price(given["price"])
    return {"model": model, "agent": outside or given["agent"], "user_model": user_model, "price": price}


def _outside_agent(given: dict[str, Any], proxied: "Model | None") -> object:
    command, url = given["agent_command"], given["agent_url"]
    if sum(given[name] is not None for name in ("model", "agent", "agent_command", "agent_url")) > 1:
        raise InputError("give either --model, --agent, --agent-command or --agent-url, and only one")
    if command is None and url is None:
        if proxied:
            raise InputError("--proxy-model applies to --agent-command and --agent-url")
        return None
    if given["base_url"] and not (proxied or given["user_model"]):
        raise InputError("--base-url reaches this agent only through the proxy: add --proxy-model openai/NAME")

    from ..agents.external.command import CommandAgent
    from ..agents.external.http import HttpAgent

    kind = HttpAgent if command is None else CommandAgent
    return kind(url if command is None else command, proxy_model=proxied, price=_price(given["price"]))


def agent_changes(given: dict[str, Any]) -> dict[str, Any]:
    """The same for a command that has a run's own agent to fall back on, with the `settings` to change in it."""
    if given["model"]:
        return {**agent_options(given), "settings": _patience(given)}
    plain = (*_PLAIN_SETTINGS, "base_url", "api_key_env")
    settings = {name: given[name] for name in plain if given[name] is not None} | _patience(given)
    if given["header"]:
        settings["headers"] = _headers(given["header"])
    if given["extra_body"] is not None:
        settings["extra_body"] = _extra_body(given["extra_body"])
    return {**agent_options(given | dict.fromkeys((*_PLAIN_SETTINGS, "extra_body"))), "settings": settings}


def judge_options(given: dict[str, Any]) -> dict[str, Any]:
    """The library's `judge` and `judge_steps`, from a command's options."""
    from ..models.base import Model

    if not given["judge"]:
        if stray := [name for name in ("base_url", "api_key_env", "price", "steps") if given[f"judge_{name}"]]:
            raise InputError(f"--judge-{stray[0].replace('_', '-')} needs --judge")
        return {}
    settings = _patience(given)
    if given["judge_base_url"]:  # another server gets none of the agent's headers or named key
        settings["base_url"] = given["judge_base_url"]
    elif "base_url" in given and _shares_server(given["judge"], given):
        settings.update(base_url=given["base_url"], api_key_env=given["api_key_env"], headers=_headers(given["header"]))
    if given["judge_api_key_env"]:
        settings["api_key_env"] = given["judge_api_key_env"]
    judge = Model(given["judge"], price=_price(given["judge_price"], "--judge-price"), **settings)
    return {"judge": judge, "judge_steps": given["judge_steps"]}


def _shares_server(model: str | None, given: dict[str, Any]) -> bool:
    """Whether --base-url, --api-key-env and --header apply to this model too. They never cross to another provider."""
    first = given["model"] or given["proxy_model"] or given["user_model"] or model
    return not model or str(first).startswith("anthropic/") == model.startswith("anthropic/")


def _patience(given: dict[str, Any]) -> dict[str, Any]:
    names = ("max_retries", "request_timeout", "requests_per_minute", "tokens_per_minute")
    return {name: given[name] for name in names if given.get(name) is not None}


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
