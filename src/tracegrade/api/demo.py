"""`tracegrade demo`: run the built-in suite with two scripted agents."""

import datetime
import itertools
from pathlib import Path

from ..runner.suites import DEMO, StrPath
from ..store.run import Run
from ..store.writer import refuse_existing
from .run import evaluate


def run_demo(out: StrPath | None = None, *, trials: int = 5, seed: int = 0) -> dict[str, Run]:
    """Run the demo suite with two scripted agents, which need no key. Returns the runs "steady" and "erratic".

    Args:
        out: the folder for steady.db and erratic.db; by default a new one under runs/.
        seed: the seed for the agents' mistakes.
    """
    from ..demo.agents import erratic, steady

    folder = _new_demo_folder() if out is None else Path(out)
    agents = {"steady": steady(seed), "erratic": erratic(seed)}
    paths = {name: folder / f"{name}.db" for name in agents}
    for path in paths.values():
        refuse_existing(path)
    return {name: evaluate(DEMO, agent=agent, trials=trials, out=paths[name]) for name, agent in agents.items()}


def _new_demo_folder() -> Path:
    stem = datetime.datetime.now().strftime("demo-%Y%m%d-%H%M%S")
    folders = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
