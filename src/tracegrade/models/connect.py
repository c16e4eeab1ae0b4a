"""Checks a model's settings and picks the client for its protocol."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib import import_module
from typing import Any

from .._util.plugins import Registry
from .._util.values import is_number
from ..errors import InputError
from .base import Client, Model, Price


def _lazily(module: str, client: str) -> Callable[[Model, str], Client]:
    """The clients import aiohttp, which commands without a model do not need."""
    return lambda model, name: getattr(import_module(module, __package__), client)(model, name)


def _provider(name: str, found: Any) -> Callable[[Model, str], Client]:
    if not (isinstance(found, type) and hasattr(found, "thread")):
        raise TypeError("its entry point must name a subclass of tracegrade.extend.Provider")
    return found


PROVIDERS = Registry(
    "provider",
    {
        "openai": _lazily(".openai", "OpenAIClient"),
        "openai-responses": _lazily(".responses", "ResponsesClient"),
        "anthropic": _lazily(".anthropic", "AnthropicClient"),
        "litellm": _lazily(".litellm", "LiteLLMClient"),
    },
    _provider,
)


def connect(model: Model) -> Client:
    """A client for the model. It needs no event loop, and uses no network, until its first request.

    Raises:
        InputError: a setting is wrong, or the key is missing.
    """
    prefix, _, name = model.name.partition("/")
    if prefix not in PROVIDERS:
        others = ", ".join(f"{each}/" for each in PROVIDERS.names() if each != "openai")
        raise InputError(
            f"The model {model.name!r} has no known protocol prefix. "
            f"For OpenAI or any compatible server, write 'openai/{model.name or 'NAME'}'. The others are {others}."
        )
    if not name.strip():
        raise InputError(f"The model {model.name!r} has no name after its prefix, as in 'openai/gpt-4.1'.")
    _check_settings(model)
    with PROVIDERS.blamed(prefix):
        return PROVIDERS.load(prefix)(model, name)


def check_price(price: Price) -> None:
    for bucket, rate in asdict(price).items():
        if rate is not None or bucket in ("input", "output"):
            _check_number(f"The {bucket} price", rate, least=0)


def _check_settings(model: Model) -> None:
    if model.temperature is not None:
        _check_number("temperature", model.temperature, least=0)
    if model.max_tokens is not None:
        _check_number("max_tokens", model.max_tokens, least=1, whole=True)
    if model.max_retries is not None:
        _check_number("max_retries", model.max_retries, least=0, whole=True)
    for name in ("requests_per_minute", "tokens_per_minute"):
        if (rate := getattr(model, name)) is not None and not (is_number(rate) and 0 < rate <= sys.float_info.max):
            raise InputError(f"{name} must be a number above 0, not {rate!r}.")
    _check_number("request_timeout", model.request_timeout, least=0.001)
    if not isinstance(model.stream, bool | None):
        raise InputError(f"stream must be True, False or None, not {model.stream!r}.")
    if model.price is not None:
        if not isinstance(model.price, Price):
            raise InputError("price must be a Price, as in Price(input=2, output=8).")
        check_price(model.price)
    if not isinstance(model.headers, Mapping):
        raise InputError("headers must map names to values.")
    if not isinstance(model.extra_body, Mapping):
        raise InputError("extra_body must be a JSON object.")
    try:
        json.dumps(dict(model.extra_body), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"extra_body must be a JSON object: {error}.") from None


def _check_number(name: str, value: Any, *, least: float, whole: bool = False) -> None:
    if not is_number(value) or not least <= value < math.inf or (whole and not isinstance(value, int)):
        raise InputError(f"{name} must be a {'whole ' if whole else ''}number of at least {least:g}, not {value!r}.")
