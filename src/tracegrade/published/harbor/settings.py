"""A task's task.toml, and what in it cannot be honoured."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct, field

from ..._util.documents import shaped, within
from ..._util.files import read_toml
from ...errors import InputError
from .trees import MAX_PATH_DEPTH, names_in

_MAX_BYTES = 2**20
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
_FROM_THE_HOST = re.compile(r"\$\{(?P<name>[^}:]+)(:-(?P<default>.*))?\}")

Seconds = Annotated[float, msgspec.Meta(gt=0, le=10**7)]
Network = Literal["public", "no-network", "allowlist"]


class _Networked(Struct):
    network_mode: Network | None = None
    allowed_hosts: list[str] = []


class AgentSettings(_Networked):
    timeout_sec: Seconds | None = None
    user: str | int | None = None


class VerifierSettings(_Networked):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    user: str | int | None = None
    environment_mode: Literal["shared", "separate"] | None = None


class EnvironmentSettings(_Networked):
    docker_image: Annotated[str, msgspec.Meta(pattern=r"^(\w[!-~]*)?\Z")] | None = None
    workdir: Annotated[str, msgspec.Meta(pattern=r"^/[^\x00]*\Z")] | None = None
    env: dict[str, str] = {}
    os: str = "linux"
    memory_mb: Annotated[int, msgspec.Meta(ge=16)] | None = None
    memory: str | None = None
    allow_internet: bool | None = None
    build_timeout_sec: float | None = None  # nothing is built
    cpus: float | None = None  # these three are not enforced, which the report says
    storage_mb: int | None = None
    storage: str | None = None


class SolutionSettings(Struct):
    env: dict[str, str] = {}


class Settings(Struct):
    """The keys that are understood. Any other that has a value is refused by name."""

    schema_version: str | float | None = None
    version: str | float | None = None
    source: str | None = None
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    artifacts: list[str | dict[str, Any]] = []  # the run file keeps every changed file anyway
    agent: AgentSettings = field(default_factory=AgentSettings)
    verifier: VerifierSettings = field(default_factory=VerifierSettings)
    environment: EnvironmentSettings = field(default_factory=EnvironmentSettings)
    solution: SolutionSettings = field(default_factory=SolutionSettings)

    @property
    def allows_network(self) -> bool:
        environment = self.environment
        usual = environment.network_mode or ("no-network" if environment.allow_internet is False else "public")
        return any((phase.network_mode or usual) != "no-network" for phase in (self.agent, self.verifier))

    @property
    def tags(self) -> list[str]:
        listed = self.metadata.get("tags")
        given = [*map(self.metadata.get, ("difficulty", "category")), *(listed if isinstance(listed, list) else ())]
        return [tag for tag in given if isinstance(tag, str) and tag.strip()]


def read_settings(path: Path) -> tuple[Settings, list[str]]:
    """The settings, and the names of those that are not supported."""
    document = read_toml(path, _MAX_BYTES)
    with within(path):
        settings = shaped(document, Settings)
        if len(names_in(settings.environment.workdir or "")) > MAX_PATH_DEPTH:
            raise InputError(f"workdir is more than {MAX_PATH_DEPTH} folders deep")
        if settings.environment.memory is not None:
            settings.environment.memory_mb = _memory_mb(settings.environment.memory, settings.environment.memory_mb)
        return settings, [*_unknown(document, settings), *_unsupported(settings), *_settle_variables(settings)]


def _memory_mb(size: str, stated: int | None) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([KMG])", size.strip().upper())
    megabytes = math.floor(float(found[1]) * _MEGABYTES[found[2]]) if found else 0
    if megabytes < 16:
        raise InputError(f"memory must be a size of 16M or more, such as '2G' or '512M', not {size!r}")
    if stated not in (None, megabytes):
        raise InputError(f"memory is {size!r}, but memory_mb is {stated}; keep one")
    return megabytes


def _unknown(table: Mapping[str, Any], known: Struct, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if key not in known.__struct_fields__:
            if value or value == {}:  # `gpus = 0` asks for nothing, but a bare table asks for its defaults
                yield prefix + key
        elif isinstance(inner := getattr(known, key), Struct):
            yield from _unknown(value, inner, f"{key}.")


def _unsupported(settings: Settings) -> Iterator[str]:
    if settings.environment.os.lower() != "linux":
        yield f"environment.os = {settings.environment.os!r}"
    if settings.verifier.environment_mode == "separate":
        yield "verifier.environment_mode = 'separate'"
    for name, user in (("agent", settings.agent.user), ("verifier", settings.verifier.user)):
        if user not in (None, "root", "0", 0):
            yield f"{name}.user = {user!r}"
    if any(isinstance(each, dict) and each.get("service", "main") != "main" for each in settings.artifacts):
        yield "artifacts of another service"


def _settle_variables(settings: Settings) -> list[str]:
    """Fills in defaults. This machine's variables may be secrets, so a task that would get one is refused."""
    refused = []
    for section in ("environment", "verifier", "solution"):
        variables: dict[str, str] = getattr(settings, section).env
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise InputError(f"{section}.env: {name!r} is not a valid environment variable")
            if found := _FROM_THE_HOST.fullmatch(value):
                if found["default"] is None or found["name"] in os.environ:
                    refused.append(f"{section}.env.{name} taken from this machine's ${found['name']}")
                variables[name] = found["default"] or ""
    return refused
