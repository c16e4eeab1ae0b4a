"""The "tracegrade" logger: attempts and model requests at DEBUG, retries at INFO. Secrets are removed first."""

import contextlib
import contextvars
import logging
import sys
from collections.abc import Iterator

from .secrets import scrub

logger = logging.getLogger("tracegrade")

# The task and trial that the running code works for, which start each of its messages.
current_attempt: contextvars.ContextVar[tuple[str, int] | None] = contextvars.ContextVar("attempt", default=None)


def _prepare(record: logging.LogRecord) -> bool:
    """As a filter of the logger, it runs before any handler, the user's own included."""
    attempt = getattr(record, "attempt", current_attempt.get())
    text = scrub((f"{attempt[0]}, trial {attempt[1]}: " if attempt else "") + record.getMessage())
    record.msg, record.args = "".join(each if each.isprintable() else " " for each in text), ()
    return True


logger.addFilter(_prepare)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            print(self.format(record), file=sys.stderr)  # looked up now, since a progress bar replaces it


@contextlib.contextmanager
def logging_to(handler: logging.Handler, level: int) -> Iterator[None]:
    """Send messages of this level or above to this handler, and not to those of the root logger."""
    old_level, propagated = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(old_level)
        logger.propagate = propagated


def logging_to_stderr() -> contextlib.AbstractContextManager[None]:
    """What `--verbose` turns on."""
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
    return logging_to(handler, logging.DEBUG)
