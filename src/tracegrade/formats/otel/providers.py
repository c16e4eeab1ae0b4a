"""A run's model and its provider, named as the GenAI semantic conventions name them."""

import re

from ...models.prices import find_listing
from ...store.schema import RunInfo
from ...trace import Exchange

_BY_HOST = {
    r"openai\.azure\.com|cognitiveservices\.azure\.com": "azure.ai.openai",
    r"ai\.azure\.com": "azure.ai.inference",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"bedrock-[\w-]+\.[\w-]+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"api\.cohere\.(ai|com)": "cohere",
    r"api\.deepseek\.com": "deepseek",
    r"api\.groq\.com": "groq",
    r"api\.mistral\.ai": "mistral_ai",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.x\.ai": "x_ai",
}
# Our prefixes, and the names in LiteLLM and in the price list, where the conventions have another.
_BY_NAME = {
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "aws": "aws.bedrock",
    "bedrock": "aws.bedrock",
    "cohere_chat": "cohere",
    "gemini": "gcp.gemini",
    "google": "gcp.gen_ai",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "x-ai": "x_ai",
    "xai": "x_ai",
}
_UNKNOWN = "unknown"  # the conventions require a provider, but not a model


def model_attributes(info: RunInfo, exchange: Exchange | None) -> dict[str, str | None]:
    """On a server that is not listed, the provider is the one whose protocol it speaks."""
    agent = info.config.get("agent")
    settings = agent.get("proxy", agent) if isinstance(agent, dict) else {}
    provider, _, model = str(settings.get("model") or "").removeprefix("litellm/").partition("/")
    if exchange:
        provider, model = "anthropic" if exchange.protocol == "messages" else "openai", exchange.model
    elif not model:
        # An import is labelled with its model if the file names one, and otherwise with anything.
        listing = find_listing(info.agent) if info.imported else None
        provider, model = (listing.provider_id, info.agent) if listing else (_UNKNOWN, "")
    url = str(settings.get("base_url"))
    hosts = (name for host, name in _BY_HOST.items() if re.match(rf"https?://([\w.-]*[.-])?({host})([:/?]|$)", url))
    return {
        "gen_ai.provider.name": next(hosts, _BY_NAME.get(provider, provider)),
        "gen_ai.request.model": model or None,
    }
