"""Azure OpenAI's addresses, recognised by their shape so that gateways in front of it work too."""

import os
from urllib.parse import SplitResult, parse_qs, quote

from ..errors import InputError

KEY_VARIABLE = "AZURE_OPENAI_API_KEY"
URL_VARIABLE = "AZURE_OPENAI_ENDPOINT"
HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")

_DEPLOYMENTS = "/openai/deployments/"


def is_azure(parts: SplitResult) -> bool:
    return (parts.hostname or "").endswith(HOSTS) or _DEPLOYMENTS in parts.path or _has_version(parts.query)


def versioned_query(base_path: str, query: str) -> str:
    """A deployment's address is not found without an api-version."""
    if _DEPLOYMENTS not in base_path or _has_version(query):
        return query
    if not (version := os.environ.get("OPENAI_API_VERSION", "").strip()):
        raise InputError("An Azure deployment's URL needs ?api-version=... at its end, or OPENAI_API_VERSION set.")
    return "&".join(filter(None, [query, f"api-version={quote(version)}"]))


def route(base_path: str, query: str, operation: str, deployment: str) -> str:
    """The path that an operation is found under. Chat Completions belong to a deployment, and Responses do not."""
    is_chat = operation == "/chat/completions"
    if _DEPLOYMENTS in base_path:
        return base_path if is_chat else base_path.partition(_DEPLOYMENTS)[0] + "/openai"
    if base_path not in ("", "/openai"):
        return base_path
    if not _has_version(query):
        return "/openai/v1"
    return _DEPLOYMENTS + quote(deployment, safe="") if is_chat else "/openai"


def _has_version(query: str) -> bool:
    return "api-version" in parse_qs(query)
