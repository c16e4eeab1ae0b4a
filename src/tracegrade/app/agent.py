"""An app as the agent under test: which server each of its model requests goes to, and at what price."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from ..agents.base import Agent, AgentSession
from ..agents.external.upstream import Upstream
from ..agents.recorder import Recorder
from ..errors import InputError
from ..models import azure
from ..models.base import ANY_MODEL, Model, Price
from ..models.connect import check_price
from ..suite.suite import Suite
from .app import App
from .live import LiveSession
from .protocols import PROTOCOLS

_PROVIDERS = ("OPENAI", "ANTHROPIC", "AZURE_OPENAI")


class AppAgent(Agent):
    """An app as the agent under test: its model requests are forwarded, and each reply is recorded as a step.

    `model`, if given, takes the place of whichever model the app asks for. ANY_MODEL only names the server.
    """

    takes_texts = has_proxy = True

    def __init__(self, app: App, model: Model | None, price: Price | None, in_rules: Iterable[str]) -> None:
        self.unseen = set(in_rules)  # tools that rules name, until the app offers them
        self.app, self.price = app, price or (model.price if model else None)
        self.label, self.config = app.label, {"app": app.label, "sources": app.sources()}
        self.secrets = list(filter(None, (os.environ.get(f"{name}_API_KEY") for name in _PROVIDERS)))
        self._upstreams: dict[tuple[str, str, str | None], Upstream] = {}
        self._server = model if model and model.name == ANY_MODEL else None
        self._model = model = None if self._server else model
        self._needs_prices = False

        if self.price:
            check_price(self.price)
            self.config["price"] = dataclasses.asdict(self.price)
        if self._server and self._server.base_url:
            upstream = self.upstream("responses", ANY_MODEL.partition("/")[2])
            self.config |= upstream.config
            self.secrets = [*self.secrets, *upstream.secrets]
        if model:
            upstream = self.upstream("messages" if model.name.startswith("anthropic/") else "responses", "")
            self.label += f" on {model.name}"
            self.config |= upstream.config
            self.secrets = [*self.secrets, *upstream.secrets]

    @property
    def notes(self) -> Sequence[str]:
        notes = list({note: None for each in self._upstreams.values() for note in each.notes})
        if unseen := sorted(self.unseen - self.app.tools.keys()):
            notes.append(f"A rule names {', '.join(unseen)}, which the app never offered. Is it misspelt?")
        return notes

    def new_session(self, recorder: Recorder) -> AgentSession:
        return LiveSession(self, recorder)

    def upstream(self, path: str, asked_for: str, *, is_anthropic: bool = False, url: str | None = None) -> Upstream:
        """The server for a request, with the model that it is to be asked for."""
        is_anthropic = is_anthropic or path.startswith("messages")
        model, is_reply = self._model, path in PROTOCOLS
        if model and is_anthropic != model.name.startswith("anthropic/"):
            if is_reply:
                wanted = "anthropic/" if is_anthropic else "openai/"
                raise InputError(
                    f"the app asks through /{path}, and the proxy does not translate between protocols: "
                    f"--model must start with {wanted}"
                )
            model = None
        prefix = "anthropic" if is_anthropic else "openai-responses" if url and path == "responses" else "openai"
        key = (prefix, "" if model and is_reply else asked_for or "none", url)
        if key not in self._upstreams:
            name = f"{prefix}/{key[1]}" if key[1] or not model else model.name
            price = self.price if is_reply else None
            given = model or self._own_model(name, url)
            self._upstreams[key] = Upstream(dataclasses.replace(given, name=name, price=price))
        return self._upstreams[key]

    def require_prices(self) -> None:
        self._needs_prices = True
        if self._model:
            self.check_priced(*self._upstreams.values())

    def check_priced(self, upstream: Upstream) -> None:
        if self._needs_prices and not upstream.is_priced:
            raise InputError(f"no price is known for {upstream.label}, so a money budget cannot be held: give --price")

    def _own_model(self, name: str, url: str | None) -> Model:
        """The settings for a model that the app names, with the run's server and rate limits."""
        if (server := self._server) is None:
            return Model(name, base_url=url)
        providers = {each.partition("/")[0] == "anthropic" for each in (name, *(key[0] for key in self._upstreams))}
        if len(providers) > 1 and (server.api_key_env or server.headers) and not server.base_url:
            raise InputError(
                "the app asks both OpenAI and Anthropic, and a key or header goes to one provider only: "
                "leave out --api-key-env and --header, and set each provider's own variables"
            )
        return dataclasses.replace(server, base_url=server.base_url or url)

    def azure_url(self, version: str | None) -> str | None:
        """Where an app's requests to Azure OpenAI go. None for the server of --model, or of OPENAI_BASE_URL."""
        endpoint = os.environ.get(azure.URL_VARIABLE, "").rstrip("/")
        if (
            self._model
            or (self._server and self._server.base_url)
            or (not endpoint and os.environ.get("OPENAI_BASE_URL"))
        ):
            return None
        if not endpoint:
            raise InputError(
                f"the app asks Azure OpenAI: set {azure.URL_VARIABLE} and {azure.KEY_VARIABLE} for the run"
            )
        return f"{endpoint}?{urlencode({'api-version': version})}" if version else f"{endpoint}/openai/v1"

    async def close(self) -> None:
        self.app.close()
        for upstream in self._upstreams.values():
            await upstream.close()


def app_agent(suite: Suite, model: Model | None, agent: object, price: Price | None) -> AppAgent:
    assert isinstance(suite.environment, App)
    if agent is not None:
        raise InputError(f"the suite {suite.name} evaluates an App, which is its own agent: leave the agent out")
    if suite.policy:
        raise InputError(f"the suite {suite.name} evaluates an App, which has its own prompts: leave policy out")
    rules = [*suite.rules, *(rule for task in suite.tasks for rule in task.rules)]
    return AppAgent(suite.environment, model, price, (name for rule in rules for name, _ in rule.arguments_named()))
