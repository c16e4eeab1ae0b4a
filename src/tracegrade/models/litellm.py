"""Gemini's, Bedrock's and other providers' own APIs, through LiteLLM.

LiteLLM only translates and sends. Retries, rate limits, history, errors and prices are those of the other clients.
"""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any
from urllib.parse import SplitResult

from .._util.deadlines import Deadline
from .._util.json_text import decode, encode
from .._util.threads import collector_off
from ..errors import InputError
from ..trace import Message, Step
from .base import LITELLM_LOCATION, Model
from .chat import ChatClient, ChatHistory
from .endpoint import Endpoint, ProviderDefaults
from .failures import Failure, classify
from .history import NO_REPLY, OPENING
from .http import Read, Transport
from .prices import Listing, Rates, find_listing
from .streams import Assemble

# Without these, importing LiteLLM downloads its lists and loads any .env file that it finds.
_OFFLINE = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_KEY_VARIABLES = {"gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",)}
_CLOUDS = ("bedrock", "sagemaker", "vertex_ai")  # which find their own credentials when there is no key
_CLOUD_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_NO_KEY = "no-key"  # given none, LiteLLM sends OPENAI_API_KEY to many other providers
_KEY_HEADER = "litellm-key"
_ALLOWED_OPTIONS = {*LITELLM_LOCATION, "drop_params", "allowed_openai_params", "base_model"}
_SERVER_OPTION = re.compile(r"^(aws|vertex|azure)_|(^|_)(url|base|endpoint|host|headers|callbacks?|retries)$")
_PRICE_LISTS = {"bedrock": "aws", "gemini": "google", "vertex_ai": "google"}


def _import_litellm() -> Any:
    for name, value in _OFFLINE.items():
        os.environ.setdefault(name, value)
    try:
        with collector_off():
            litellm: Any = import_module("litellm")
    except ImportError as error:
        raise InputError(
            f"litellm/ needs the litellm extra ({error}): run pip install '.[litellm]' in a clone of tracegrade"
        ) from None
    litellm.telemetry = False
    litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    return litellm


class _Endpoint(Endpoint):
    """The key and what may be shown. Without a base URL, the address is LiteLLM's to choose."""

    def __init__(self, model: Model, provider: str, key_variable: str) -> None:
        self._is_providers_own = not model.base_url
        defaults = ProviderDefaults("", "", f"{provider.upper()}_API_BASE", key_variable, key_header=_KEY_HEADER)
        super().__init__(dataclasses.replace(model, base_url=model.base_url or "https://localhost"), defaults)
        self.key = self.headers.get(_KEY_HEADER) or (None if provider.startswith(_CLOUDS) else _NO_KEY)
        if self.key is None:
            self.key_advice = f"Check your credentials for {provider}."
        if self._is_providers_own:
            self.public_base, self.public_url = "", model.name

    def _authorise(self, model: Model, provider: ProviderDefaults, parts: SplitResult) -> str:
        self._keep_secret(*map(os.environ.get, _CLOUD_SECRETS))
        return super()._authorise(model, provider, parts)

    def _other_owner(self, key: str, variable: str, parts: SplitResult) -> str | None:
        return None if self._is_providers_own else super()._other_owner(key, variable, parts)

    def _find_proxy(self, parts: SplitResult) -> None:
        """LiteLLM reads the proxy variables itself."""


class _Transport(Transport):
    def __init__(self, litellm: Any, endpoint: _Endpoint, model: Model, note: Callable[[str], None]) -> None:
        super().__init__(endpoint, model, note)
        self._litellm = litellm
        self._options = {
            "api_key": endpoint.key,
            "api_base": model.base_url or None,
            "timeout": model.request_timeout + 1,  # so that ours comes first
            "num_retries": 0,
            "max_retries": 0,
        }

    async def close(self) -> None:
        await self._litellm.close_litellm_async_clients()
        await super().close()

    async def _try(self, body: bytes, read: Read, assemble: Assemble) -> Step | Failure:
        headers = {"extra_headers": dict(self._model.headers)} if self._model.headers else {}
        try:
            with Deadline(self._timeout):
                response = await self._litellm.acompletion(**decode(body), **self._options, **headers)
        except TimeoutError as error:
            return self._connection_failure(error)
        except self._litellm.UnsupportedParamsError as error:
            raise InputError(self._endpoint.scrub(f"{self._model.name}: {error}")) from None
        except Exception as error:
            return _failure(error)
        reply = _as_chat_completion(response.model_dump(mode="json", warnings=False))
        return read(reply) or classify(200, {}, encode(reply), reply)


def _as_chat_completion(reply: dict[str, Any]) -> dict[str, Any]:
    for choice in reply.get("choices") or ():
        choice["native_finish_reason"] = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
        for call in (choice.get("message") or {}).get("tool_calls") or ():
            # Gemini's signature is in the id as well, which other protocols would refuse in a fork.
            if (call.get("provider_specific_fields") or {}).get("thought_signature"):
                call["id"] = call["id"].partition("__thought__")[0]
    return reply


def _failure(error: Exception) -> Failure:
    """By the provider's own reply where there was one, since LiteLLM's exceptions guess from a few words."""
    import httpx

    for cause in _causes(error):
        if isinstance(cause, httpx.HTTPStatusError):
            response = cause.response
            return classify(response.status_code, response.headers, response.content, decode(response.content))
        if isinstance(cause, httpx.ConnectError):
            return Failure("unreachable", "no connection", str(cause))
        if isinstance(cause, httpx.TransportError):
            return Failure("transient", "the connection was lost", str(cause))
    text, headers = str(error), getattr(error, "litellm_response_headers", None) or {}
    return classify(getattr(error, "status_code", None) or 500, headers, text.encode(errors="replace"), {"error": text})


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__


class _History(ChatHistory):
    """Bedrock refuses a conversation that the user does not open, and a blank message."""

    _has_user = False

    def _add_message(self, message: Message) -> None:
        is_user = message.role == "user"
        self._has_user |= is_user
        super()._add_message(Message("user", NO_REPLY) if is_user and not message.text.strip() else message)

    def _add_step(self, step: Step) -> None:
        if not self._has_user:
            self._has_user = True
            self._append(OPENING)
        super()._add_step(step)


class LiteLLMClient(ChatClient):
    def __init__(self, model: Model, name: str) -> None:
        if model.stream:
            raise InputError("litellm/ models are not streamed: leave out --stream.")
        self._litellm = _import_litellm()
        try:
            self._own_name, self._provider, self._found_key, _ = self._litellm.get_llm_provider(name)
        except self._litellm.BadRequestError:
            raise InputError(
                f"LiteLLM knows no provider for {name!r}. Write litellm/PROVIDER/NAME, as in "
                "'litellm/gemini/gemini-2.5-pro'."
            ) from None
        own_options = set(import_module("litellm.types.utils").all_litellm_params)
        for option in model.extra_body.keys() - _ALLOWED_OPTIONS:
            # A run file holds extra_body, and must not be able to say where keys and prompts go.
            if option in own_options or _SERVER_OPTION.search(option):
                raise InputError(f"extra_body cannot set LiteLLM's {option!r}. Use a flag or an environment variable.")
        super().__init__(model, name)

    def _connect(self) -> tuple[Endpoint, Transport]:
        model, provider = self._model, self._provider
        endpoint = _Endpoint(model, provider, self._key_variable())
        if endpoint.key == _NO_KEY and not (model.base_url or model.headers):
            missing = self._litellm.validate_environment(self._settings["model"])["missing_keys"]
            if any(name.endswith("_KEY") for name in missing):
                raise InputError(f"No key for {provider}: set {endpoint.provider.key_variable}.")
        return endpoint, _Transport(self._litellm, endpoint, model, self.note)

    def _new_history(self, tools: frozenset[str]) -> ChatHistory:
        return _History(tools)

    def _key_variable(self) -> str:
        own = _KEY_VARIABLES.get(self._provider) or [f"{self._provider.removesuffix('_chat').upper()}_API_KEY"]
        found = [name for name, value in os.environ.items() if value == self._found_key and name != "OPENAI_API_KEY"]
        return next(filter(os.environ.get, [*own, *found]), own[0])

    def _find_prices(self, name: str) -> Rates | Listing | None:
        if self._model.price is not None:
            return Rates.of(self._model.price)
        seller = _PRICE_LISTS.get(self._provider, self._provider)
        return find_listing(self._own_name.removeprefix("converse/"), provider_id=seller)

    def _adapt(self, refusal: str, sent: frozenset[str]) -> bool:
        """How a request is written is left to LiteLLM."""
        return False
