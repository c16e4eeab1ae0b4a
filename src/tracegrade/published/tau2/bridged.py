"""The suites that run on an installed tau2 package: `tau2-telecom`, `tau2-telecom-full` and `tau2-banking`."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from ..._util.documents import decode_json, read_bytes, read_json, shaped, within
from ..._util.values import brief, normalise_numbers
from ...environments.state import State
from ...errors import InputError
from ...grading.answer_key import looks_like_error
from ...suite.calls import ReferenceCall
from ...suite.checks import Check, Scored
from ...suite.suite import Suite, suggestion
from ...suite.task import Task
from ...trace import Call, Trace
from ...users import user_tools
from ..bridge import BridgeError
from .data import (
    Assertion,
    LocatedTask,
    TaskCriteria,
    Tau2Task,
    domain_folder,
    located_task,
    read_splits,
    read_tasks,
    required,
    text_of,
    user_guidelines,
)
from .domain import NATIVE_REWARDS, reference_of, require_rewards, suite_of, task_of
from .rules import ExpectedAction
from .upstream import TASK, Setup, Tau2Package, UpstreamEnvironment, request_for

_TELECOM_FILES = ("db.toml", "user_db.toml", "main_policy.md", "tech_support_manual.md")

RETRIEVAL = "TRACEGRADE_TAU2_RETRIEVAL"
_OFFLINE_RETRIEVAL = "bm25"
# Upstream's combined tasks.json is stale, and its own loader does not read it.
_BANKING_FILES = ("db.json", "tasks or tasks.jsonl", "documents or documents.jsonl", "prompts or prompts.json")


def reward_checks(criteria: TaskCriteria, environment: UpstreamEnvironment, setup: Setup) -> list[Check]:
    """The checks for ENV_ASSERTION and ACTION, the rewards that only the bridged domains use."""
    made = []
    if "ENV_ASSERTION" in criteria.basis and (assertions := criteria.env_assertions):
        made.append(
            ("ENV_ASSERTION", _Assertions(assertions, environment, setup).check, msgspec.to_builtins(assertions))
        )
    if "ACTION" in criteria.basis and (actions := criteria.actions):
        made.append(("ACTION", _Actions(actions).check, msgspec.to_builtins(actions)))
    # Unless the databases are compared as well, no other change is held against an attempt.
    alone = not criteria.compares_databases
    return [
        Check(name, function, ((),) if alone else (), ("trace",), identity=identity, decides=alone)
        for name, function, identity in made
    ]


def _all_calls(trace: Trace) -> list[Call]:
    return [call for event in trace.events for call in event.calls]


class _Assertions:
    """Replays the calls on a fresh environment and evaluates its assertions there, as upstream does."""

    def __init__(self, assertions: Sequence[Assertion], environment: UpstreamEnvironment, setup: Setup) -> None:
        self._assertions, self._environment, self._setup = assertions, environment, setup
        self._met_after = lru_cache(maxsize=64)(self._ask)

    def check(self, start: State, final: State, trace: Trace) -> Scored:
        tools = self._environment.tools
        history = [
            request_for(tools[call.tool], normalise_numbers(call.arguments))
            for call in _all_calls(trace)
            if call.changes or (call.tool in tools and tools[call.tool].info.kind == "generic" and not call.error)
        ]
        unmet = [
            f"{each.func_name} {brief(each.arguments, 200)}" + ("" if each.assert_value else ", which must be false")
            for each, met in zip(self._assertions, self._met_after(json.dumps(history)), strict=True)
            if not met
        ]
        if unmet:
            return Scored(False, f"the final state fails {'; '.join(unmet)}")
        return Scored(True, f"the final state meets {', '.join(each.func_name for each in self._assertions)}")

    def _ask(self, history: str) -> list[bool]:
        met: list[bool] = self._environment.bridge.call(
            "assertions_met",
            setup=self._setup,
            history=json.loads(history),
            assertions=msgspec.to_builtins(self._assertions),
        )
        return met


class _Actions:
    def __init__(self, actions: Sequence[ExpectedAction]) -> None:
        self._actions = actions

    def check(self, start: State, final: State, trace: Trace) -> Scored:
        calls = [call for call in _all_calls(trace) if call.raw_arguments is None]
        for action in self._actions:
            if not any(_is_match(action, call) for call in calls):
                return Scored(False, f"the expected call {action.name} {brief(action.arguments, 200)} was never made")
        return Scored(True, "every expected call was made")


def _is_match(action: ExpectedAction, call: Call) -> bool:
    """Upstream's rule, which ignores who called, whether the call worked, and any argument left out."""
    names = call.arguments if action.compare_args is None else action.compare_args
    given, wanted = (
        {name: each[name] for name in names if name in each} for each in (call.arguments, action.arguments)
    )
    return call.tool == action.name and given == wanted


def open_package(
    domain: str, data: Path | None, needs: Sequence[str], copy_data: Callable[[Path, Path], None]
) -> tuple[Tau2Package, Path]:
    """Start the package, and find the domain's folder. `copy_data` puts the user's data into the package's layout."""
    if data is None:
        package = Tau2Package(domain, None)
        try:
            return package, domain_folder(package.data, domain, *needs)
        except InputError as error:
            raise InputError(f"{error}. {package.version} was installed without its data, so give --data DIR") from None
    folder, root = domain_folder(data, domain, *needs), Path(tempfile.mkdtemp(prefix="tracegrade-tau2-"))
    try:
        (target := root / "tau2" / "domains" / domain).mkdir(parents=True)
        copy_data(folder, target)
        package = Tau2Package(domain, root)
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        raise
    weakref.finalize(package.bridge, shutil.rmtree, root, ignore_errors=True)
    return package, folder


def bridged_tasks(
    records: Sequence[LocatedTask],
    folder: Path,
    environment: UpstreamEnvironment,
    options_for: Callable[[Tau2Task], Mapping[str, Any]] = lambda record: {},
    mark_errors: Callable[[Setup, list[ReferenceCall]], list[ReferenceCall]] = lambda setup, calls: calls,
) -> list[Task]:
    """The tasks of a domain that runs on the installed package."""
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


def load_telecom(data: Path | None) -> Suite:
    """Load `tau2-telecom`, the split that upstream runs and reports by default."""
    return _load_telecom("tau2-telecom", data, "base")


def load_telecom_full(data: Path | None) -> Suite:
    """Load `tau2-telecom-full`, with every generated task."""
    return _load_telecom("tau2-telecom-full", data, None)


def _load_telecom(name: str, data: Path | None, split: str | None) -> Suite:
    package, folder = open_package("telecom", data, ("tasks.json", *_TELECOM_FILES), _copy_telecom_data)
    environment = UpstreamEnvironment(package, {})
    records = read_tasks(path := required(folder, "tasks.json"))
    # Before there were splits, tasks.json held just the base tasks.
    if split and (ids := read_splits(folder).get(split)) is not None:
        records = [(place, record) for place, record in records if str(record.id) in ids]
    tasks = bridged_tasks(records, folder, environment)
    with within(path):
        return suite_of(name, environment, tasks, environment.policy)


def _copy_telecom_data(folder: Path, target: Path) -> None:
    for name in _TELECOM_FILES:
        (target / name).write_text(text_of(folder / name), encoding="utf-8")


def load_banking(data: Path | None) -> Suite:
    """Load `tau2-banking`, which is upstream's domain banking_knowledge."""
    variant = os.environ.get(RETRIEVAL) or _OFFLINE_RETRIEVAL
    if variant == "golden_retrieval":
        raise InputError(f"{RETRIEVAL} cannot be golden_retrieval, which gives each task a policy of its own")
    package, folder = open_package("banking_knowledge", data, _BANKING_FILES, _copy_banking_data)
    notes = [
        f"The knowledge base is searched by upstream's variant {variant}. Compare only with scores of that variant.",
        "tracegrade's bridge to this domain has not been checked against upstream's own results.",
    ]
    environment = UpstreamEnvironment(package, {"retrieval_variant": variant}, notes)
    records = [located_task(*each) for each in _records(folder, "tasks", "task_*.json")]
    tasks = bridged_tasks(records, folder, environment, _logged_reads, partial(_with_errors_marked, environment))
    with within(folder):
        return suite_of("tau2-banking", environment, tasks, environment.policy)


def _logged_reads(record: Tau2Task) -> dict[str, Any]:
    """A discoverable read leaves a row in the database only if the reference makes it. Others then cost nothing."""
    calls = [each for each in record.evaluation_criteria.actions or () if each.name == "call_discoverable_agent_tool"]
    return {"read_log_allowlist": sorted({str(each.arguments.get("agent_tool_name")) for each in calls})}


def _with_errors_marked(
    environment: UpstreamEnvironment, setup: Setup, reference: list[ReferenceCall]
) -> list[ReferenceCall]:
    """Mark the reference calls that a tool refuses in its reply. One that raises stays an error in the data."""
    unindexed = setup | {"options": setup["options"] | {"retrieval_variant": "no_knowledge"}}
    calls = [request_for(environment.tools[call.tool], call.arguments) for call in reference]
    try:
        replies = environment.bridge.call("run_calls", setup=unindexed, calls=calls)
    except BridgeError as error:
        raise InputError(f"the installed tau2 package cannot set it up: {error}") from None
    return [
        call.expecting_error() if looks_like_error(reply["text"]) and not reply["error"] else call
        for call, reply in zip(reference, replies, strict=True)
    ]


def _records(folder: Path, name: str, pattern: str) -> Iterator[tuple[str, Any]]:
    """From upstream's folder of one file each, or from one JSON Lines file of that name."""
    if (folder / name).is_dir():
        yield from ((str(path), read_json(path)) for path in sorted((folder / name).glob(pattern)))
        return
    path = required(folder, f"{name}.jsonl")
    for number, line in enumerate(read_bytes(path).splitlines(), 1):
        if line.strip():
            yield f"{path}:{number}", decode_json(line, path, number)


def _copy_banking_data(folder: Path, target: Path) -> None:
    (target / "db.json").write_text(json.dumps(read_json(required(folder, "db.json"))))
    (target / "documents").mkdir()
    documents = [document for _, document in _records(folder, "documents", "*.json")]
    if not documents:
        raise InputError(f"{folder}: the knowledge base has no documents")
    for number, document in enumerate(documents):
        (target / "documents" / f"{number:06}.json").write_text(json.dumps(document))
    if (folder / "prompts").is_dir():
        shutil.copytree(folder / "prompts", target / "prompts")
        return
    prompts = read_json(packed := required(folder, "prompts.json"))
    with within(packed):
        for name, text in shaped(prompts, dict[str, str]).items():
            path = target / "prompts" / name
            if Path(name).is_absolute() or ".." in Path(name).parts or not name.endswith(".md"):
                raise InputError(f"{name!r} is not the name of a prompt file")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
