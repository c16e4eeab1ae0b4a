"""`tracegrade run`: run a suite and grade every attempt."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from .._util.threads import run_blocking
from ..runner.config import RunConfig
from ..runner.resolve import resolve
from ..runner.run import execute_run
from ..runner.workers.config import refuse_run_in_worker
from ..store.run import Run

P = ParamSpec("P")
R = TypeVar("R")


def _options_of(make_config: Callable[P, RunConfig]) -> Callable[[Callable[[RunConfig], R]], Callable[P, R]]:
    """Makes a function of a `RunConfig` take the config's fields instead, for callers, type checkers and `help`."""

    def decorate(function: Callable[[RunConfig], Any]) -> Callable[P, R]:
        def blocking(*args: P.args, **kwargs: P.kwargs) -> Any:
            return function(make_config(*args, **kwargs))

        async def awaitable(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await function(make_config(*args, **kwargs))

        wrapper: Any = functools.wraps(function)(awaitable if inspect.iscoroutinefunction(function) else blocking)
        signature = wrapper.__signature__ = inspect.signature(make_config).replace(return_annotation=Run)
        wrapper.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        wrapper.__annotations__["return"] = Run
        _, _, options = (inspect.getdoc(make_config) or "").partition("\n\n")
        wrapper.__doc__ = f"{inspect.getdoc(function)}\n\n{options}"
        return cast(Callable[P, R], wrapper)

    return decorate


@_options_of(RunConfig)
def evaluate(config: RunConfig) -> Run:
    """Run a suite with a model in the built-in tool loop, or with your own agent, and grade every attempt."""
    refuse_run_in_worker()
    return run_blocking(execute_run(resolve(config)))


@_options_of(RunConfig)
async def aevaluate(config: RunConfig) -> Run:
    """`evaluate` on the caller's event loop, so that async agents and tools can use clients that were made on it.

    Cancelling it stops the attempts in flight and keeps the finished ones; `resume=True` finishes the run.
    """
    refuse_run_in_worker()
    return await execute_run(resolve(config))
