"""Settings that are stored with a run but not compared, and remaking its agent and models from them for a fork."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._util.secrets import REDACTED
from ..agents.function import is_plugin_name
from ..errors import InputError
from ..models.base import Model, Price
from ..models.connect import PROVIDERS
from ..store.ownership import Ownership
from ..suite.python_files import split_name
from .config import RunConfig

_MODEL_FIELDS = frozenset(field.name for field in dataclasses.fields(Model)) - {"name"}
_NOT_RESTORED = {"headers", "price", "api_key_env"}
_PACING = ("max_retries", "request_timeout", "requests_per_minute", "tokens_per_minute")
RUN_SETTINGS = ("concurrency", "max_run_cost")  # fields of RunConfig that a fork takes from its run
_SERVER_FIELDS = ("base_url", "api_key_env", "headers", *_PACING)


def stored_settings(config: RunConfig, run: Path) -> dict[str, dict[str, str]]:
    """For `RunInfo.players`: the agent's file, each model's key variable and rate settings, and the run's own."""
    agent, model, user_model, judge = config.agent, config.model, config.user_model, config.judge
    own = model or getattr(getattr(agent, "upstream", None), "_model", None)
    models = {"agent": own, "user": user_model or model, "judge": judge}
    roles = {role: _key_source(each) | _pacing(each) for role, each in models.items()}
    if isinstance(agent, str) and is_plugin_name(agent):
        roles["agent"] = {"name": agent}
    elif isinstance(agent, str):
        path, name = split_name(agent)
        roles["agent"] = {"path": str(path.resolve()), "object": name or "agent"}
        if path.resolve().anchor == run.resolve().anchor:
            roles["agent"]["relative"] = os.path.relpath(path.resolve(), run.resolve().parent)
    of_run = {name: str(value) for name in RUN_SETTINGS if (value := getattr(config, name))}
    return {role: source for role, source in roles.items() if source} | {"run": of_run}


def _key_source(model: Model | str | None) -> dict[str, str]:
    if not isinstance(model, Model):
        return {}
    if re.match(r"\s*\w+://[^/?#]*@", str(model.base_url)):
        return {"login": REDACTED}
    return {"api_key_env": model.api_key_env} if model.api_key_env else {}


def _pacing(model: Model | str | None) -> dict[str, str]:
    given = {name: getattr(model, name) for name in _PACING} if isinstance(model, Model) else {}
    return {name: str(value) for name, value in given.items() if value != getattr(Model, name)}


def stored_numbers(source: Mapping[str, str], names: Iterable[str]) -> dict[str, Any]:
    """Those of the named settings that are stored, as numbers."""
    try:
        return {
            name: int(source[name]) if source[name].isdigit() else float(source[name])
            for name in names
            if name in source
        }
    except ValueError as error:
        raise InputError(f"the run's settings are damaged: {error}") from None


def with_stored_pacing(model: Model, source: Mapping[str, str]) -> Model:
    """The run's retries, time-out and rate caps, wherever the model has none of its own."""
    return dataclasses.replace(model, **stored_numbers(source, set(_PACING) - _pacing(model).keys()))


def stored_agent(owner: Ownership) -> str:
    """The run's agent, as `--agent` names it."""
    source = owner.info.players.get("agent", {})
    if "name" in source:
        owner.require(f"the agent that it names ({source['name']}) is not loaded", "give --agent")
        return source["name"]
    if "path" not in source:
        raise InputError("the run does not name a file that its agent can be loaded from: give --agent or --model")
    return f"{owner.find(source, 'agent', '--agent')}:{source['object']}"


def stored_model(owner: Ownership, role: str, given: Mapping[str, Any], whose: str) -> Model:
    """The model of the "agent", the "user" or the "judge" again, with the settings in `given` in place of its own."""
    config, source = owner.info.config[role], owner.info.players.get(role, {})
    if config["model"].partition("/")[0] not in PROVIDERS.built_in:
        flag = {"agent": "--model", "user": "--user-model", "judge": "--judge"}[role]
        owner.require(f"the plug-in for the model that it names ({config['model']}) is not loaded", f"give {flag}")
    if "base_url" not in given:
        advice = {"agent": "give --base-url or --model", "user": "give --user-model", "judge": "give --judge"}[role]
        owner.require(f"nothing is sent to the server that it names ({config['base_url']})", advice)
    stored = {name: value for name, value in config.items() if name in _MODEL_FIELDS - _NOT_RESTORED}
    stored |= stored_numbers(source, _PACING)
    if "price" in config:
        stored["price"] = Price(**config["price"])
    missing = []
    # Another server gets neither this one's named key nor its headers.
    if _server(given.get("base_url", config["base_url"])) == _server(config["base_url"]):
        if "api_key_env" in source and owner.is_own:
            stored["api_key_env"] = source["api_key_env"]
        names = {name.lower() for name in given.get("headers", ())}
        missing += [f"--header '{name}: ...'" for name in config.get("headers", ()) if name not in names]
    if "base_url" not in given and ("login" in source or REDACTED in config["base_url"]):
        missing.append("--base-url")
    if "extra_body" not in given and REDACTED in json.dumps(config.get("extra_body")):
        missing.append("--extra-body")
    if missing:
        raise InputError(f"a run stores no secrets, so {whose} needs these again: {', '.join(missing)}")
    return Model(config["model"], **{**stored, **given})


def check_settings(settings: Mapping[str, Any], *, has_model: bool) -> None:
    """Refuse a name that is not a field of `Model`, or that needs a model where there is none."""
    for name in settings:
        if name not in _MODEL_FIELDS:
            raise InputError(f"a model has no setting {name!r}; it has {', '.join(sorted(_MODEL_FIELDS))}")
        if not has_model and name not in _SERVER_FIELDS:
            raise InputError(f"--{name.replace('_', '-')} applies to a model, and the agent is a function")


def server_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that say where and how fast to ask, and not what."""
    return {name: value for name, value in settings.items() if name in _SERVER_FIELDS}


def _server(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:  # connecting says what is wrong with it
        return ""
