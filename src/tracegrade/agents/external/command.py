"""An agent that is a command, started once per turn."""

import errno
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..._util.json_text import encode
from ..._util.secrets import REDACTED, is_secret_name, remember_settings
from ..._util.values import shorten
from ...errors import InputError
from ...models.base import Model, Price
from ..base import AgentSession
from ..recorder import Recorder
from ..sources import sources_of_command
from .agent import ExternalAgent, ExternalSession
from .contract import MAX_REPLY_BYTES, AgentFailed, AgentOutage, AgentReply, Request, last_said, read_answer
from .mcp_endpoint import SERVER_NAME
from .process import run_process

_OUTAGE_CODE = 75  # EX_TEMPFAIL
_PROXY_PLACEHOLDERS = ("model_url", "model")
_PLACEHOLDERS = ("mcp_url", "mcp_config", "prompt", "policy", "scratch", *_PROXY_PLACEHOLDERS)
_MAX_VARIABLE_BYTES = 100_000  # Linux takes 128 KiB in one variable
_DUMMY_KEY = "set-by-the-proxy"


class CommandAgent(ExternalAgent):
    """An agent in any language: a command that reads a request on standard input and prints its reply.

    Args:
        command: its words, or one text that is split as a shell would. No shell runs it.
        proxy_model: the model that the agent is to use, through a proxy that records steps and spend.
        price: your own prices for the agent's tokens.
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        proxy_model: Model | str | None = None,
        price: Price | None = None,
    ) -> None:
        self.words = _split(command)
        remember_settings({}, self.words)
        _check(self.words, is_proxied=proxy_model is not None)
        keys = _keys_among(self.words)
        shown = [word.replace(key, REDACTED) if key else word for word, key in zip(self.words, keys, strict=True)]
        label = shorten(" ".join(Path(word).name if os.path.isfile(word) else word for word in shown), 60)  # noqa: PTH113
        config = {"command": shlex.join(shown), "sources": sources_of_command(self.words)}
        super().__init__(label, config, proxy_model, price)
        self.secrets = [*self.secrets, *filter(None, keys)]

    def new_session(self, recorder: Recorder) -> AgentSession:
        return _CommandSession(self, recorder)


class _CommandSession(ExternalSession):
    def __init__(self, agent: CommandAgent, recorder: Recorder) -> None:
        super().__init__(agent, recorder)
        self._words = agent.words
        self._folder = tempfile.TemporaryDirectory(prefix="tracegrade-agent-", ignore_cleanup_errors=True)

    async def ask(self, request: Request) -> AgentReply:
        try:
            values = self._values(request)
            by_placeholder = {f"{{{name}}}": value for name, value in values.items()}
            words = [by_placeholder.get(word, word) for word in self._words]
            code, stdout, stderr = await run_process(
                words, self._variables(values), encode(request) + b"\n", MAX_REPLY_BYTES
            )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC):
                raise InputError(f"cannot start the agent {self._words[0]}: {error.strerror}") from None
            raise AgentOutage("the agent could not be started", str(error)) from None
        output_tail = (stderr.strip() or stdout[-16_000:]).decode(errors="replace")
        if code is None:
            raise AgentFailed(f"the agent printed more than {MAX_REPLY_BYTES:,} bytes")
        if code == _OUTAGE_CODE:
            raise AgentOutage(f"the agent reported an outage (exit code {code})", output_tail)
        if code:
            how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
            raise AgentFailed(f"the agent {how}", output_tail)
        try:
            return read_answer(stdout)
        except ValueError as error:
            self.reject(str(error))

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._folder.cleanup()

    def _values(self, request: Request) -> dict[str, str]:
        config, scratch = Path(self._folder.name, "mcp.json"), Path(self._folder.name, "scratch")
        scratch.mkdir(parents=True, exist_ok=True)
        config.write_text(json.dumps({"mcpServers": {SERVER_NAME: {"type": "http", "url": request["mcp_url"]}}}))
        return {
            **{name: request[name] for name in _PLACEHOLDERS if name in request},
            "prompt": last_said(request, "user"),
            "policy": last_said(request, "system"),
            "mcp_config": str(config),
            "scratch": str(scratch),
        }

    def _variables(self, values: dict[str, str]) -> dict[str, str]:
        own = {f"TRACEGRADE_{name.upper()}": values.get(name) for name in _PLACEHOLDERS}
        variables = {name: value for name, value in os.environ.items() if name not in own}
        variables |= {name: value for name, value in own.items() if value is not None and _fits_a_variable(value)}
        # Many clients would send even a request for loopback to HTTP_PROXY.
        direct = variables.get("no_proxy") or variables.get("NO_PROXY")
        if direct != "*":
            variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{direct},127.0.0.1" if direct else "127.0.0.1")
        if upstream := self._agent.upstream:
            variables |= dict.fromkeys((*upstream.key_variables, "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), _DUMMY_KEY)
            url = values["model_url"]
            variables |= {"OPENAI_BASE_URL": url, "ANTHROPIC_BASE_URL": url.removesuffix("/v1")}
        return variables


def _split(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (ValueError, TypeError) as error:
        raise InputError(f"the agent's command cannot be split into words: {error}") from None


def _check(words: Sequence[str], *, is_proxied: bool) -> None:
    if not hasattr(os, "killpg"):
        raise InputError("an agent command needs process groups, which this system lacks: use --agent-url")
    if not words:
        raise InputError("the agent's command is empty")
    if shutil.which(words[0]) is None:
        name, equals, _ = words[0].partition("=")
        if equals:
            raise InputError(f"no shell runs the agent's command: write 'env {name}=... PROGRAM'")
        raise InputError(f"the agent's program {name!r} was not found, or is not executable")
    for name in _PLACEHOLDERS:
        placeholder = f"{{{name}}}"
        # Inside a longer argument, such as a script for `sh -c`, a user's words could become code.
        if any(placeholder in word and word != placeholder for word in words):
            raise InputError(f"{placeholder} must be a whole argument; inside one, read TRACEGRADE_{name.upper()}")
        if placeholder in words and name in _PROXY_PLACEHOLDERS and not is_proxied:
            raise InputError(f"{placeholder} needs --proxy-model")


def _keys_among(words: Sequence[str]) -> list[str]:
    """For each word, the credential in it, if any: `--api-key X`, `--token=X`, `API_KEY=X`, a header or a URL's."""
    keys = []
    for before, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        follows_flag = before.startswith("-") and "=" not in before and is_secret_name(before)
        inside = re.search(r"://[^/@:]*:([^/@]+)@|(?:authorization|key|token): *(?:bearer |basic )?(\S+)", word, re.I)
        embedded = (inside[1] or inside[2]) if inside else ""
        keys.append(word if follows_flag else value if is_secret_name(name) else embedded)
    return keys


def _fits_a_variable(text: str) -> bool:
    try:
        return "\0" not in text and len(os.fsencode(text)) <= _MAX_VARIABLE_BYTES
    except UnicodeEncodeError:
        return False
