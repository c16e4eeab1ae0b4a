"""An agent behind a URL, which is sent one POST per turn."""

from typing import NoReturn

import aiohttp

from ..._util.json_text import encode
from ...errors import InputError
from ...models.base import Model, Price
from ...models.endpoint import Endpoint, ProviderDefaults
from ..base import AgentSession
from ..recorder import Recorder
from .agent import ExternalAgent, ExternalSession
from .contract import MAX_REPLY_BYTES, AgentFailed, AgentOutage, AgentReply, Request, read_answer
from .upstream import open_session, read_capped

_WRONG_ADDRESS = (401, 403, 404, 405, 501)


class HttpAgent(ExternalAgent):
    """An agent in any language: a server on this machine that answers each turn's request with its reply.

    Args:
        url: where to post. A login in it is sent as basic authentication, and never stored.
        proxy_model: the model that the agent is to use, through a proxy that records steps and spend.
        price: your own prices for the agent's tokens.
    """

    def __init__(self, url: str, *, proxy_model: Model | str | None = None, price: Price | None = None) -> None:
        try:
            endpoint = Endpoint(Model("", base_url=str(url)), ProviderDefaults("", "", "", ""))
        except InputError:
            raise InputError("the agent's URL is not a valid one, such as http://127.0.0.1:8001/turn") from None
        self._url, self._shown = str(url).strip(), endpoint.public_url
        super().__init__(self._shown, {"url": self._shown}, proxy_model, price)
        self.secrets = [*self.secrets, *endpoint.secrets]
        self._session: aiohttp.ClientSession | None = None
        self._was_reached = False  # from then on, a failure is no mistake in the URL

    def new_session(self, recorder: Recorder) -> AgentSession:
        return _HttpSession(self, recorder)

    async def close(self) -> None:
        session, self._session, self._was_reached = self._session, None, False
        if session:
            await session.close()
        await super().close()

    async def _post(self, request: Request) -> tuple[aiohttp.ClientResponse, bytes | None]:
        # A kept connection that the server has just closed would look like its death, and a turn cannot be sent twice.
        self._session = self._session or open_session(None, keep_alive=False)
        headers = {"Content-Type": "application/json"}
        try:
            post = self._session.post(self._url, data=encode(request), headers=headers, allow_redirects=False)
            async with post as response:
                content = await read_capped(response, MAX_REPLY_BYTES)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL):
            self._unreachable("accepts no connection")
        except aiohttp.ClientResponseError:
            self._unreachable("answered with something that is not HTTP")
        except (aiohttp.ClientError, OSError) as error:
            self._was_reached = True
            raise AgentOutage(f"the connection to the agent at {self._shown} was lost", str(error)) from None
        if response.status in _WRONG_ADDRESS or 300 <= response.status < 400:
            self._unreachable(f"answered HTTP {response.status}")
        self._was_reached = True
        return response, content

    def _unreachable(self, what: str) -> NoReturn:
        message = f"the agent at {self._shown} {what}"
        if self._was_reached:
            raise AgentOutage(message) from None
        raise InputError(f"{message}: check that it runs, and its URL") from None


class _HttpSession(ExternalSession):
    def __init__(self, agent: HttpAgent, recorder: Recorder) -> None:
        super().__init__(agent, recorder)
        self._post = agent._post

    async def ask(self, request: Request) -> AgentReply:
        response, content = await self._post(request)
        if response.status >= 400:
            problem = AgentFailed if response.status == 500 else AgentOutage
            raise problem(f"the agent answered HTTP {response.status}", (content or b"").decode(errors="replace"))
        if content is None:
            self.reject(f"it is longer than {MAX_REPLY_BYTES:,} bytes")
        # Flask and Express label any text as HTML.
        if response.content_type == "text/html" and content.lstrip().startswith(b"<"):
            raise AgentOutage("the agent's answer is a web page")  # from a gateway on the way to it
        if response.content_type == "text/event-stream":
            self.reject("it is a stream of events")
        try:
            return read_answer(content, is_json=response.content_type == "application/json")
        except ValueError as error:
            self.reject(str(error))
