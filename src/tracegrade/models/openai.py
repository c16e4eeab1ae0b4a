"""The `openai/` prefix: Chat Completions, or Responses where OpenAI itself refuses a request on the former.

The refusal decides, and not the model's name, since the rule differs by model and effort and changes with each release.
"""

import dataclasses
from typing import Any

from ..errors import InputError
from .base import Model, Rejected
from .chat import ChatClient
from .client import HttpClient
from .responses import ResponsesClient


class OpenAIClient(ChatClient):
    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, name)
        self._responses: dict[bool, ResponsesClient] = {}  # by whether a request has tools

    def client_for(self, *, has_tools: bool) -> HttpClient[Any]:
        return self._responses.get(has_tools, self)

    def reroute(self, error: Rejected, *, has_tools: bool) -> None:
        if error.kind != "needs_responses" or has_tools in self._responses:
            return
        name = self._settings["model"]
        if not f".{self._endpoint.host}".endswith(".api.openai.com"):
            # Another server may lack Responses, or translate them in a way that changes the result.
            other = ", or give the agent --reasoning-effort none" if "reasoning_effort" in error.detail else ""
            raise InputError(f"{str(error).rstrip('.')}. Write openai-responses/{name} for openai/{name}{other}.")
        client = self._responses[has_tools] = ResponsesClient(_for_responses(self._model), name)
        client._notes = self._notes
        self.note(f"OpenAI refused a request to {name} on Chat Completions, so such requests use Responses.")

    async def close(self) -> None:
        for client in self._responses.values():
            await client.close()
        await super().close()


def _for_responses(model: Model) -> Model:
    """The same settings, with those in `extra_body` under the names that Responses has for them."""
    extra = {name: value for name, value in model.extra_body.items() if name != "n"}
    caps = [model.max_tokens, *(extra.pop(name, None) for name in ChatClient.cap_fields)]
    effort = extra.pop("reasoning_effort", model.reasoning_effort)
    if verbosity := extra.pop("verbosity", None):
        extra["text"] = {"verbosity": verbosity}
    if isinstance(choice := extra.get("tool_choice"), dict) and "function" in choice:
        extra["tool_choice"] = {"type": "function", **choice["function"]}
    cap = next(filter(None, caps), None)
    return dataclasses.replace(model, max_tokens=cap, max_tokens_field=None, reasoning_effort=effort, extra_body=extra)
