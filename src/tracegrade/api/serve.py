"""`tracegrade serve`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..agents.external.by_hand import ByHand
from ..agents.limits import Limits
from ..app.by_hand import AppByHand
from ..errors import InputError
from ..models.base import Model
from ..runner.suites import StrPath, load_selected
from ..store.writer import refuse_existing
from ..suite.suite import Selection, Suite, select
from ..trace import Call
from .run import evaluate
from .show import AttemptDetail, show


def serve(
    suite: Suite | StrPath,
    task: str,
    on_turn: Callable[[dict[str, Any]], Any],
    *,
    on_call: Callable[[dict[str, Any]], object] | None = None,
    port: int = 0,
    user_model: Model | str | None = None,
    out: StrPath | None = None,
    data: StrPath | None = None,
) -> AttemptDetail:
    """Offer one task's tools over MCP, with no budgets, and grade what is done. Returns what `show` does.

    Args:
        on_turn: sync or async. Gets each turn's request, with `messages` and `mcp_url`, and returns the reply to the
            user, or None to have the attempt graded as it stands.
        on_call: told the `tool`, `arguments`, `result` and `error` of each call once it is answered.
        port: on 127.0.0.1; by default a free one.
        user_model: plays a simulated user.
        out: a run file to keep the attempt in.
    """
    if not (isinstance(port, int) and 0 <= port < 2**16):
        raise InputError(f"the port must be a whole number from 0 to 65535, not {port!r}")
    if out is not None:
        refuse_existing(Path(out))
    loaded = load_selected(suite, data, Selection([task]))
    chosen = select(loaded, [task])
    if len(chosen) > 1:
        raise InputError(f"one task is served at a time, and {task!r} fits {len(chosen)}")

    def announce(call: Call) -> None:
        if on_call:
            on_call({name: getattr(call, name) for name in ("tool", "arguments", "result", "error")})

    with tempfile.TemporaryDirectory(prefix="tracegrade-serve-") as folder:
        run = evaluate(
            loaded,
            agent=(AppByHand if loaded.environment.is_app else ByHand)(on_turn, announce, port),
            user_model=user_model,
            tasks=[task],
            trials=1,
            limits=Limits(max_steps=None, max_seconds=None),
            out=Path(folder, "run.db") if out is None else out,
        )
        return show(run, chosen[0].id)
