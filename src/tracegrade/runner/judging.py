"""The judge options that run, grade and import share."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from .._util.secrets import remember, scrub
from ..errors import InputError
from ..grading.judge.asking import Judge
from ..models.base import Model
from ..store.schema import RunInfo
from ..store.writer import RunWriter


def make_judge(model: Model | str | None, steps: bool) -> Judge | None:
    if model is None and steps:
        raise InputError("--judge-steps needs --judge")
    return None if model is None else Judge(model, steps=steps)


@contextlib.asynccontextmanager
async def writing_with(judge: Judge | None, path: Path) -> AsyncIterator[RunWriter]:
    """A writer that keeps the judge's key out of the file and out of errors. The judge is closed afterwards."""
    remember(judge.client.secrets if judge else ())
    try:
        with RunWriter(path) as writer:
            yield writer
    except InputError as error:
        raise InputError(scrub(str(error))) from None
    finally:
        if judge:
            await judge.client.close()


def name_judge(info: RunInfo, judge: Judge) -> None:
    info.config["judge"] = judge.config
    info.notes = list(dict.fromkeys([*info.notes, *judge.notes]))
