"""What the domains that run on an installed tau2 package share."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._util.documents import within
from ...errors import InputError
from ...suite.calls import ReferenceCall
from ...suite.suite import suggestion
from ...suite.task import Task
from ...users.tools import user_tools
from .domain import NATIVE_REWARDS, reference_of, require_rewards, task_of
from .folders import domain_folder, user_guidelines
from .records import Placed, TaskRecord, read_splits
from .rewards import reward_checks
from .upstream import TASK, Package, Setup, UpstreamEnvironment


def open_package(
    domain: str, data: Path | None, needs: Sequence[str], stage: Callable[[Path, Path], None]
) -> tuple[Package, Path]:
    """The package, and the domain's folder. It reads only its own layout, into which `stage` copies the user's data."""
    if data is None:
        package = Package(domain, None)
        try:
            return package, domain_folder(package.data, domain, *needs)
        except InputError as error:
            raise InputError(f"{error}. {package.version} was installed without its data, so give --data DIR") from None
    folder, root = domain_folder(data, domain, *needs), Path(tempfile.mkdtemp(prefix="tracegrade-tau2-"))
    try:
        (staged := root / "tau2" / "domains" / domain).mkdir(parents=True)
        stage(folder, staged)
        package = Package(domain, root)
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        raise
    weakref.finalize(package.bridge, shutil.rmtree, root, ignore_errors=True)
    return package, folder


def bridged_tasks(
    records: Sequence[Placed],
    folder: Path,
    environment: UpstreamEnvironment,
    options_for: Callable[[TaskRecord], Mapping[str, Any]] = lambda record: {},
    mark_errors: Callable[[Setup, list[ReferenceCall]], list[ReferenceCall]] = lambda setup, calls: calls,
) -> list[Task]:
    splits, theirs = read_splits(folder), user_tools(environment.tools)
    guidelines = {has_tools: user_guidelines(folder, with_tools=has_tools) for has_tools in (False, True)}
    tasks = []
    for place, record in records:
        with within(place):
            require_rewards(record, (*NATIVE_REWARDS, "ENV_ASSERTION", "ACTION"))
            id, criteria, initial = str(record.id), record.evaluation_criteria, record.initial_state or {}
            if initial.get("message_history"):
                raise InputError("it begins in the middle of a conversation, which this suite cannot set up")
            if unknown := [name for name in record.user_tools or () if name not in theirs]:
                raise InputError(f"user_tools names the unknown tool {unknown[0]!r}{suggestion(unknown[0], theirs)}")
            own = theirs if record.user_tools is None else {name: theirs[name] for name in record.user_tools}
            setup = environment.set_up(id, initial, options_for(record))
            reference = mark_errors(setup, reference_of(criteria.actions or [], environment.tools))
            checks = reward_checks(criteria, environment, setup)
            tasks.append(
                task_of(
                    record, reference, splits, guidelines[bool(own)], checks=checks, state={TASK: id}, user_tools=own
                )
            )
    return tasks
