"""Where requests go, with which credentials, and what of that may be shown."""

import base64
import contextlib
import ipaddress
import json
import os
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, quote, unquote, unquote_plus, urlsplit

from .._util.secrets import REDACTED, is_secret_name, remember
from .._util.values import scalars
from ..errors import InputError
from . import azure
from .base import Model

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|[a-z_]+")
_FRAMING_HEADERS = {"content-length", "transfer-encoding"}
# Their values may be ordinary words of a trace, which must not be redacted there.
_PUBLIC_HEADERS = {
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-type",
    "http-referer",
    "user-agent",
    "x-title",
}
_SECRET_PARAMETERS = {"auth", "code", "sig", "signature"}
# Keys that tell who issued them, and the issuer's domain.
_ISSUERS = {
    r"sk-(proj|svcacct|admin|None)-|sk-\w+T3BlbkFJ|sk-[A-Za-z0-9]{48}$": "api.openai.com",
    r"sk-ant-": "api.anthropic.com",
    r"sk-or-": "openrouter.ai",
    r"gsk_": "api.groq.com",
    r"xai-": "api.x.ai",
    r"AIza": "googleapis.com",
}


@dataclass(frozen=True)
class ProviderDefaults:
    """A protocol's own service, and its conventions."""

    url: str
    path: str
    url_variable: str
    key_variable: str
    key_header: str = "authorization"
    version_path: str = ""  # which a base URL may leave out
    headers: Mapping[str, str] = field(default_factory=dict)
    on_azure: bool = False
    times_rate_limits: bool = False  # whether every rate limit that will clear says when


class Endpoint:
    """The checked URL, headers and proxy of a model's server."""

    def __init__(self, model: Model, provider: ProviderDefaults) -> None:
        self.secrets: list[str] = []
        given = model.base_url if model.base_url is not None else os.environ.get(provider.url_variable) or provider.url
        parts = _split_url(given, "The base URL" if model.base_url is not None else provider.url_variable)
        self.host = parts.hostname or ""
        self.provider = provider
        self.is_azure = provider.on_azure and azure.is_azure(parts)
        origin, query = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.query
        path = parts.path.rstrip("/").removesuffix(provider.path)
        route = path = path.removesuffix(provider.version_path) + provider.version_path
        if self.is_azure:
            query = azure.versioned_query(path, query)
            route = azure.route(path, query, provider.path, model.name.partition("/")[2])
        self.url = origin + route + provider.path + (f"?{query}" if query else "")
        public_query = self._hide_query(query)
        self.public_base = origin + path + public_query
        self.public_url = origin + route + provider.path + public_query

        self.headers = {"content-type": "application/json", "user-agent": "tracegrade", **provider.headers}
        self._add_headers(model.headers)
        self.key_advice = self._authorise(model, provider, parts)
        self.proxy = self._find_proxy(parts)
        self.public_extra_body: dict[str, Any] = self._hide_fields(model.extra_body)

        remember(self.secrets)
        hidden = {*self.secrets, *(value.strip() for value in model.headers.values())} - {""}
        hidden |= {form for value in hidden for form in (json.dumps(value)[1:-1], quote(value, safe=""))}
        # A key as short as "x" is hidden where it stands alone, or no message would be readable.
        self._hidden = [
            re.compile(re.escape(value) if len(value) >= 6 else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])")
            for value in sorted(hidden, key=len, reverse=True)
        ]

    @property
    def identity(self) -> object:
        """The server, with the headers by which a gateway may choose a model or a feature."""
        sent = sorted(self.headers.items())
        return self.public_base, [each for each in sent if not is_secret_name(each[0])]

    def scrub(self, text: str) -> str:
        """Text from the server or a library, without any credential or header value."""
        for pattern in self._hidden:
            text = REDACTED.join(pattern.sub(REDACTED, part) for part in text.split(REDACTED))
        return text

    def _keep_secret(self, *values: str | None) -> None:
        self.secrets += [value for value in dict.fromkeys(values) if value and value not in self.secrets]

    def _add_headers(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
                raise InputError("A header name is empty, or holds a space, a colon or another forbidden character.")
            if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
                raise InputError(f"The value of the header {name} must be one line of ASCII text.")
            if name.lower() in _FRAMING_HEADERS:
                raise InputError(f"The header {name} is set for each request and cannot be given.")
            self.headers[name.lower()] = value = value.strip()
            if name.lower() not in _PUBLIC_HEADERS:
                self._keep_secret(value, re.sub(r"(?i)^(bearer|basic|token|api-key)\s+", "", value))

    def _authorise(self, model: Model, provider: ProviderDefaults, parts: SplitResult) -> str:
        """Set the header that holds the key, and say what to check if the server refuses it."""
        header, variable = provider.key_header, provider.key_variable
        if self.is_azure:
            header = "api-key"
            if os.environ.get(azure.KEY_VARIABLE) or not os.environ.get(variable):
                variable = azure.KEY_VARIABLE
        variable = variable if model.api_key_env is None else model.api_key_env
        key = os.environ.get(variable, "").strip()
        self._keep_secret(key)
        if model.api_key_env is not None and not key:
            if _VARIABLE_NAME.fullmatch(variable):
                raise InputError(f"The environment variable {variable}, which should hold the key, is not set.")
            raise InputError("api_key_env names no variable that is set. It takes the variable's name, not the key.")
        has_login = bool(parts.username or parts.password)
        if has_login + ("authorization" in self.headers) + (model.api_key_env is not None) > 1:
            raise InputError("Give only one of api_key_env, an Authorization header and a login in the base URL.")
        if has_login:
            self.headers["authorization"] = f"Basic {self._login(parts)}"
            return "Check the login in the base URL."
        if "authorization" in self.headers:
            return "Check the Authorization header."
        if header in self.headers:
            if model.api_key_env is not None:
                raise InputError(f"Give only one of api_key_env and the {header} header.")
            return f"Check the {header} header."
        if key and model.api_key_env is None and (owner := self._other_owner(key, variable, parts)):
            advice = f"No key was sent, because the one in {variable} is for {owner}."
            if self.host == urlsplit(provider.url).hostname:
                raise InputError(f"No key for {self.host}: the one in {variable} is for {owner}.")
            return f"{advice} Name this server's key with --api-key-env (for a judge or user, their own option)."
        if not key:
            if self.host == urlsplit(provider.url).hostname:
                raise InputError(f"No key for {self.host}: set {variable}, or give the base URL of another server.")
            return f"No key was sent, because {variable} is not set."
        if not _HEADER_VALUE.fullmatch(key):
            raise InputError(f"The key in {variable} holds a line break or a character that is not ASCII.")
        self.headers[header] = f"Bearer {key}" if header == "authorization" else key
        return f"Check the key in {variable}."

    def _other_owner(self, key: str, variable: str, parts: SplitResult) -> str | None:
        """Whose key it is, if not this server's. The server in the protocol's variable gets it, as with the SDKs."""
        is_azure = variable == azure.KEY_VARIABLE
        for name in (self.provider.url_variable, *[azure.URL_VARIABLE] * is_azure):
            with contextlib.suppress(InputError):
                if _origin(_split_url(os.environ.get(name, ""), name)) == _origin(parts):
                    return None
        if is_azure:
            return None if parts.scheme == "https" and self.host.endswith(azure.HOSTS) else "Azure"
        issuer = next((domain for prefix, domain in _ISSUERS.items() if re.match(prefix, key)), None)
        is_own = issuer is None or (parts.scheme == "https" and f".{self.host}".endswith(f".{issuer}"))
        return None if is_own else f"https://{issuer}"

    def _login(self, parts: SplitResult) -> str:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._keep_secret(token, password or user, parts.password)
        remember([password], passwords=True)
        return token

    def _find_proxy(self, parts: SplitResult) -> str | None:
        """Read once here, because aiohttp's `trust_env` goes to a thread for every request."""
        if _is_loopback(self.host):
            return None
        proxies = urllib.request.getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2]):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        address = _split_url(proxy, f"The proxy in {parts.scheme.upper()}_PROXY or ALL_PROXY")
        if address.username or address.password:
            self._login(address)
        return proxy

    def _hide_query(self, query: str) -> str:
        shown = []
        for parameter in filter(None, query.split("&")):
            name, equals, value = parameter.partition("=")
            if not equals:
                name, value = "", name
            # A long value is taken for a credential whatever its name.
            if is_secret_name(name) or name.lower() in _SECRET_PARAMETERS or len(value) >= 20:
                self._keep_secret(value, unquote_plus(value))
                value = REDACTED
            shown.append(name + equals + value)
        return "?" + "&".join(shown) if shown else ""

    def _hide_fields(self, value: Any, name: str = "") -> Any:
        if is_secret_name(name) and not isinstance(value, bool | None):
            self._keep_secret(*map(str, scalars(value)))
            return REDACTED
        if isinstance(value, Mapping):
            return {str(key): self._hide_fields(item, str(key)) for key, item in value.items()}
        return [self._hide_fields(item) for item in value] if isinstance(value, list | tuple) else value


def _split_url(url: str, what: str) -> SplitResult:
    """The message leaves the URL out: in one that cannot be parsed, a password cannot be found."""
    url = str(url).strip()
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in ("http", "https") and host and parts.port != 0 and not re.search(r"[\s\\]", url):
            return parts
    except ValueError:
        pass
    raise InputError(f"{what} is not a valid http:// or https:// URL, such as http://localhost:8000/v1.")


def _origin(parts: SplitResult) -> tuple[str, str | None, int]:
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
