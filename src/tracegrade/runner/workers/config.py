"""What a worker is sent: the run's `RunConfig`, and where to load the suite and the agent. Code is never sent."""

import dataclasses
import functools
import hashlib
import importlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ...agents.base import Agent
from ...agents.function import is_plugin_name
from ...errors import InputError, describe
from ...models.base import Model
from ...suite.python_files import find_named, load_module, split_name
from ...suite.suite import Selection, Suite, environments_of
from ..config import RunConfig
from ..context import RunContext
from ..resolve import as_model
from ..suites import StrPath, load_selected

_MODELS = ("model", "user_model", "judge")
_ONLY_FOR_THE_WRITER = ("out", "gate", "calibration", "shard", "cluster", "on_progress")

loading = threading.Event()  # set while this process is a worker that is importing the suite's or the agent's file


@dataclass(frozen=True)
class Location:
    """A file or folder, which another machine may hold at the same path, or at the same one from where it runs."""

    absolute: str
    relative: str

    @classmethod
    def of(cls, path: StrPath) -> "Location":
        whole = Path(path).resolve()
        return cls(str(whole), os.path.relpath(whole) if whole.anchor == Path.cwd().anchor else str(whole))

    def find(self) -> Path:
        for path in (self.absolute, self.relative):
            if Path(path).exists():
                return Path(path)
        raise InputError(f"it has no {self.absolute}, and no {self.relative} in {Path.cwd()}")


@dataclass(frozen=True)
class ObjectRef:
    """A suite or an agent: by a built-in `name`, by its file, as a module's global, or pickled."""

    name: str | None = None
    file: Location | None = None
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
class _ExternalAgentFactory:
    """Makes a `CommandAgent` or an `HttpAgent` in the worker. It is not sent itself, as its proxy holds a key."""

    make: Callable[..., Agent]


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """A `RunConfig` in a form that can be pickled: its suite and its agent are replaced by their sources."""

    run: RunConfig
    suite: ObjectRef
    data: Location | None
    agent: ObjectRef | None
    proxy_model: Model | None  # of an agent in another language

    def load(self, workers: int) -> RunConfig:
        """The run's config in a worker, with its share of each rate cap."""
        selection = Selection(self.run.tasks, is_exact=True)
        suite = load_selected(self.suite.load(), self.data.find() if self.data else None, selection)
        agent = self.agent.load() if self.agent else None
        if isinstance(agent, _ExternalAgentFactory):
            agent = agent.make(proxy_model=_with_share_of_caps(self.proxy_model, workers))
        models: dict[str, Any] = {name: _with_share_of_caps(getattr(self.run, name), workers) for name in _MODELS}
        return dataclasses.replace(self.run, suite=suite, agent=agent, **models)

    @property
    def models(self) -> list[Model]:
        return [each for each in (self.proxy_model, *(getattr(self.run, name) for name in _MODELS)) if each]

    @property
    def has_rate_caps(self) -> bool:
        return any(model.requests_per_minute or model.tokens_per_minute for model in self.models)

    def file_digests(self) -> dict[str, str]:
        """Of the suite's and the agent's files, as this process finds them."""
        sources = {"suite": self.suite, "agent": self.agent}
        return {role: digest for role, source in sources.items() if source and (digest := source.digest())}


def worker_config_for(context: RunContext) -> WorkerConfig:
    """What to send this run's workers. Refuses a run that they could not load, or could not run side by side."""
    config = context.config
    suite, data = _suite_source(context.suite, config.data)
    agent, proxy_model = _agent_source(config.agent)
    if not all(environment.isolated for environment in environments_of(context.suite, context.tasks)):
        option = "--workers" if config.cluster is None else "--cluster"
        raise InputError(f"{option} needs an isolated environment: this suite's attempts share one backend")
    changes: dict[str, Any] = dict.fromkeys(("data", "agent", *_ONLY_FOR_THE_WRITER))
    changes |= {name: _picklable(getattr(config, name)) for name in _MODELS}
    changes["texts"] = context.texts and context.texts.document
    changes["reuse"] = context.reused and context.reused.run.path.resolve()  # not a folder, to be searched again
    run = dataclasses.replace(
        config, suite="", tasks=[task.id for task in context.tasks], tags=(), resume=False, **changes
    )
    sent = WorkerConfig(run=run, suite=suite, data=data, agent=agent, proxy_model=_picklable(proxy_model))
    if config.cluster is not None:
        _refuse_secrets(sent, context)
    return sent


def refuse_run_in_worker() -> None:
    """A file that starts a run when it is imported would have each worker start workers of its own."""
    if loading.is_set():
        raise InputError('a worker loads this file, which starts a run: put that under `if __name__ == "__main__":`')


def _picklable(given: Model | str | None) -> Model | None:
    model = as_model(given)
    return model and dataclasses.replace(model, headers=dict(model.headers), extra_body=dict(model.extra_body))


def _with_share_of_caps(model: Model | None, workers: int) -> Model | None:
    if model is None:
        return None
    requests, tokens = (cap and cap / workers for cap in (model.requests_per_minute, model.tokens_per_minute))
    return dataclasses.replace(model, requests_per_minute=requests, tokens_per_minute=tokens)


def _refuse_secrets(config: WorkerConfig, context: RunContext) -> None:
    """A worker reads keys from its own environment. One that is written into a setting would pass the scheduler."""
    pickled = pickle.dumps([config.models, config.agent and config.agent.pickled])
    # A placeholder such as "none" is also a part of ordinary settings.
    placeholders = {value.strip() for value in os.environ.values() if len(value.strip()) < 8}
    secrets = set(context.secrets) - set(context.suite.environment.secrets) - placeholders
    if any(secret.encode(errors="replace") in pickled for secret in secrets):
        raise InputError(
            "--cluster sends no credential to the scheduler, and there may be one in a header, a URL, --extra-body or "
            "the agent: set it in each worker's environment, and name the variable with --api-key-env"
        )


def _suite_source(suite: Suite, data: StrPath | None) -> tuple[ObjectRef, Location | None]:
    source = suite.source
    if "name" in source:
        return ObjectRef(source["name"]), Location.of(source["path"]) if "path" in source else None
    if "path" in source:
        return ObjectRef(source.get("object"), Location.of(source["path"])), None if data is None else Location.of(data)
    if found := _as_global(suite):
        return found, None
    raise InputError(
        f"workers load the suite for themselves, and cannot find {suite.name!r}: give its file, as in 'suite.py', or "
        "make it a global of a module that is a file"
    )


def _agent_source(agent: object) -> tuple[ObjectRef | None, Model | None]:
    """The agent's source, and the model behind its proxy."""
    if not isinstance(agent, Agent):
        return None if agent is None else _function_source(agent), None

    from ...agents.external.command import CommandAgent
    from ...agents.external.http import HttpAgent

    if type(agent) is not CommandAgent and type(agent) is not HttpAgent:
        return _function_source(agent), None
    target: Any = agent.words if isinstance(agent, CommandAgent) else agent._url
    make = functools.partial(type(agent), target, price=agent.price)
    return ObjectRef(
        pickled=pickle.dumps(_ExternalAgentFactory(make))
    ), agent.upstream._model if agent.upstream else None


def _function_source(agent: object) -> ObjectRef:
    if isinstance(agent, str):
        if is_plugin_name(agent):
            return ObjectRef(agent)
        path, name = split_name(agent)
        return ObjectRef(name or "agent", Location.of(path))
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
    return ObjectRef(pickled=pickled)


def _as_global(value: object) -> ObjectRef | None:
    """Looks first in the module that defined it, and last in the script, which a worker would have to run again."""
    home = getattr(value, "__module__", None)
    for name, module in sorted(sys.modules.copy().items(), key=lambda each: (each[0] != home, each[0] == "__main__")):
        members = dict(vars(module)) if type(module) is ModuleType and name != "__mp_main__" else {}
        file = members.get("__file__")
        key = next((key for key, each in members.items() if each is value), None)
        if key and isinstance(file, str) and Path(file).is_file():
            return ObjectRef(key, Location.of(file), name)
    return None
