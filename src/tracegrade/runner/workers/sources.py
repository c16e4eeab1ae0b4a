"""What a worker is told, so that it can make a run's context for itself. Code is named, and never sent."""

import functools
import hashlib
import importlib
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ...agents.base import Agent
from ...agents.recorder import Limits
from ...errors import InputError, describe
from ...models.base import Model, Price
from ...suite.python_files import find_named, load_module, split_name
from ...suite.suite import Suite
from ..faults import FaultPlan
from ..suites import StrPath, load_suite


@dataclass(frozen=True)
class Place:
    """A file or folder, which another machine may hold at the same path, or at the same one from where it runs."""

    absolute: str
    relative: str

    @classmethod
    def of(cls, path: StrPath) -> "Place":
        whole = Path(path).resolve()
        return cls(str(whole), os.path.relpath(whole) if whole.anchor == Path.cwd().anchor else str(whole))

    def find(self) -> Path:
        for path in (self.absolute, self.relative):
            if Path(path).exists():
                return Path(path)
        raise InputError(f"it has no {self.absolute}, and no {self.relative} in {Path.cwd()}")


@dataclass(frozen=True)
class Source:
    """A suite or an agent: by a built-in `name`, by its file, as a module's global, or pickled."""

    name: str | None = None
    file: Place | None = None
    module: str | None = None
    pickled: bytes | None = None

    def load(self) -> Any:
        """The object, or the text by which a command would name it."""
        if self.pickled:
            return pickle.loads(self.pickled)
        if self.module and self.name:
            return find_named(self._import(self.module), self.name)
        return ":".join(filter(None, [str(self.file.find()) if self.file else None, self.name]))

    def digest(self) -> str | None:
        """Of the whole file, since the run's own digests leave out a function's helpers and constants."""
        if self.file is None:
            return None
        imported = getattr(sys.modules.get(self.module or ""), "__file__", None) if self.module != "__main__" else None
        path = Path(imported) if imported else self.file.find()
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() if path.is_file() else None

    def _import(self, module: str) -> ModuleType:
        assert self.file
        if module != "__main__":
            try:
                return importlib.import_module(module)
            except ImportError:  # it was loaded by its path
                pass
            except Exception as error:
                raise InputError(f"importing {module} failed: {describe(error)}") from None
        return load_module(self.file.find())


@dataclass(frozen=True)
class _Outside:
    """An agent in another language. It is made anew, since its proxy holds a key."""

    make: Callable[..., Agent]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    suite: Source
    data: Place | None
    tasks: Sequence[str]
    trials: int
    agent: Source | None
    model: Model | None
    proxy_model: Model | None  # of an agent in another language
    user_model: Model | None
    judge: Model | None
    judge_steps: bool
    limits: Limits
    price: Price | None
    faults: FaultPlan | None

    def load_suite(self) -> Suite:
        return load_suite(self.suite.load(), self.data.find() if self.data else None)

    def load_agent(self, proxy_model: Model | None) -> Any:
        agent = self.agent.load() if self.agent else None
        return agent.make(proxy_model=proxy_model) if isinstance(agent, _Outside) else agent

    @property
    def models(self) -> list[Model]:
        return [each for each in (self.model, self.proxy_model, self.user_model, self.judge) if each]

    def file_digests(self) -> dict[str, str]:
        sources = {"suite": self.suite, "agent": self.agent}
        return {role: digest for role, source in sources.items() if source and (digest := source.digest())}


def suite_source(suite: Suite, data: StrPath | None) -> tuple[Source, Place | None]:
    source = suite.source
    if "name" in source:
        return Source(source["name"]), Place.of(source["path"]) if "path" in source else None
    if "path" in source:
        return Source(source.get("object"), Place.of(source["path"])), None if data is None else Place.of(data)
    if found := _as_global(suite):
        return found, None
    raise InputError(
        f"workers load the suite for themselves, and cannot find {suite.name!r}: give its file, as in 'suite.py', or "
        "make it a global of a module that is a file"
    )


def agent_source(agent: object) -> tuple[Source | None, Model | None]:
    """With the model behind its proxy."""
    if not isinstance(agent, Agent):
        return None if agent is None else _function_source(agent), None

    from ...agents.external.command import CommandAgent
    from ...agents.external.http import HttpAgent

    if type(agent) is not CommandAgent and type(agent) is not HttpAgent:
        return _function_source(agent), None
    target: Any = agent.words if isinstance(agent, CommandAgent) else agent._url
    make = functools.partial(type(agent), target, price=agent.price)
    return Source(pickled=pickle.dumps(_Outside(make))), agent.upstream._model if agent.upstream else None


def _function_source(agent: object) -> Source:
    if isinstance(agent, str):
        path, name = split_name(agent)
        return Source(name or "agent", Place.of(path))
    if found := _as_global(agent):
        return found
    try:
        pickled = pickle.dumps(agent)
    except Exception:
        pickled = None
    if pickled is None or b"__main__" in pickled:
        raise InputError(
            "workers load the agent for themselves, and cannot find it: give it as 'agent.py:agent', or make it a "
            "global of a module that is a file"
        )
    return Source(pickled=pickled)


def _as_global(value: object) -> Source | None:
    """Looks first in the module that defined it, and last in the script, which a worker would have to run again."""
    home = getattr(value, "__module__", None)
    for name, module in sorted(sys.modules.copy().items(), key=lambda each: (each[0] != home, each[0] == "__main__")):
        members = dict(vars(module)) if type(module) is ModuleType and name != "__mp_main__" else {}
        file = members.get("__file__")
        key = next((key for key, each in members.items() if each is value), None)
        if key and isinstance(file, str) and Path(file).is_file():
            return Source(key, Place.of(file), name)
    return None
