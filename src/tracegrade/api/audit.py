"""`tracegrade audit`: check a suite without a model."""

from collections.abc import Sequence

from .._util.secrets import remember, scrubbed
from .._util.threads import run_blocking
from ..agents.limits import DEFAULT_LIMITS
from ..diagnosis.audit.probes import AuditResult, audit_suite
from ..runner.suites import StrPath, load_suite
from ..suite.suite import Suite, select


def audit(
    suite: Suite | StrPath, *, data: StrPath | None = None, tasks: Sequence[str] = (), tags: Sequence[str] = ()
) -> AuditResult:
    """Look for faults in a suite, with no model call. Its "verdict" is "sound", "faulty" or "inconclusive".

    Args:
        data: a published suite's data folder.
        tasks: ids, or patterns with `*`, of the tasks to audit; by default all.
        tags: only tasks with any of these tags.
    """
    loaded = load_suite(suite, data)
    chosen = select(loaded, *([each] if isinstance(each, str) else each for each in (tasks, tags)))
    remember(loaded.environment.secrets)
    return scrubbed(run_blocking(audit_suite(loaded, chosen, DEFAULT_LIMITS.tool_timeout)))
