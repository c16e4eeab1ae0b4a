"""`tracegrade audit`: check a suite without a model."""

from collections.abc import Sequence

from .._util.secrets import remember, scrubbed
from .._util.threads import run_blocking
from ..agents.limits import DEFAULT_LIMITS
from ..diagnosis.audit.probes import AuditResult, audit_suite
from ..runner.suites import StrPath, load_selected
from ..store.run import Run
from ..suite.suite import Selection, Suite, select


def audit(
    suite: Suite | StrPath,
    *,
    data: StrPath | None = None,
    tasks: Sequence[str] = (),
    tags: Sequence[str] = (),
    traffic: Run | StrPath | None = None,
) -> AuditResult:
    """Look for faults in a suite, and for what no task reaches, with no model call.

    The "verdict" is "sound", "faulty" or "inconclusive".

    Args:
        data: a published suite's data folder.
        tasks: ids, or patterns with `*`, of the tasks to audit; by default all.
        tags: only tasks with any of these tags.
        traffic: a run of production traces, whose sequences of calls are compared with the tasks'.
    """
    run = None if traffic is None else Run(traffic)
    selection = Selection([tasks] if isinstance(tasks, str) else tasks, [tags] if isinstance(tags, str) else tags)
    loaded = load_selected(suite, data, selection)
    chosen = select(loaded, selection.patterns, selection.tags)
    remember(loaded.environment.secrets)
    return scrubbed(run_blocking(audit_suite(loaded, chosen, DEFAULT_LIMITS.tool_timeout, run)))
