"""The suites that run on an installed tau2 package: `tau2-telecom`, `tau2-telecom-full` and `tau2-banking`."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from ..._util.documents import read_json, shaped, within
from ..._util.values import brief, normalise_numbers, shorten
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
from ..collector import Row, TaskCollector, field_of, json_lines
from .data import (
    Assertion,
    TaskCriteria,
    Tau2Task,
    domain_folder,
    read_splits,
    read_tasks,
    required,
    task_rows,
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


def _bridged_suite(
    rows: Iterable[Row],
    folder: Path,
    collector: TaskCollector,
    environment: UpstreamEnvironment,
    options_for: Callable[[Tau2Task], Mapping[str, Any]] = lambda record: {},
) -> Suite:
    splits, theirs = read_splits(folder), user_tools(environment.tools)
    guidelines = {has_tools: user_guidelines(folder, with_tools=has_tools) for has_tools in (False, True)}

    def build(record: Tau2Task) -> Task:
        require_rewards(record, (*NATIVE_REWARDS, "ENV_ASSERTION", "ACTION"))
        id, criteria, initial = str(record.id), record.evaluation_criteria, record.initial_state or {}
        if initial.get("message_history"):
            raise InputError("it begins in the middle of a conversation, which this suite cannot set up")
        if unknown := [name for name in record.user_tools or () if name not in theirs]:
            raise InputError(f"user_tools names the unknown tool {unknown[0]!r}{suggestion(unknown[0], theirs)}")
        own = theirs if record.user_tools is None else {name: theirs[name] for name in record.user_tools}
        setup = environment.set_up(id, initial, options_for(record))
        reference = _rehearsed(environment, setup, reference_of(criteria.actions or [], environment.tools))
        checks = reward_checks(criteria, environment, setup)
        return task_of(
            record, reference, splits, guidelines[bool(own)], checks=checks, state={TASK: id}, user_tools=own
        )

    return suite_of(collector, environment, read_tasks(rows, splits, collector, build), environment.policy)


def load_telecom(data: Path | None, collector: TaskCollector) -> Suite:
    """Load `tau2-telecom`, the split that upstream runs and reports by default."""
    return _load_telecom(data, collector, "base")


def load_telecom_full(data: Path | None, collector: TaskCollector) -> Suite:
    """Load `tau2-telecom-full`, with every generated task."""
    return _load_telecom(data, collector, None)


def _load_telecom(data: Path | None, collector: TaskCollector, split: str | None) -> Suite:
    package, folder = open_package("telecom", data, ("tasks.json", *_TELECOM_FILES), _copy_telecom_data)
    rows = task_rows(required(folder, "tasks.json"))
    # Before there were splits, tasks.json held just the base tasks.
    if split and (ids := read_splits(folder).get(split)) is not None:
        rows = [(place, read) for place, read in rows if (id := field_of(read(), "id")) is None or str(id) in ids]
    return _bridged_suite(rows, folder, collector, UpstreamEnvironment(package, {}))


def _copy_telecom_data(folder: Path, target: Path) -> None:
    for name in _TELECOM_FILES:
        (target / name).write_text(text_of(folder / name), encoding="utf-8")


def load_banking(data: Path | None, collector: TaskCollector) -> Suite:
    """Load `tau2-banking`, which is upstream's domain banking_knowledge."""
    variant = os.environ.get(RETRIEVAL) or _OFFLINE_RETRIEVAL
    if variant == "golden_retrieval":
        raise InputError(f"{RETRIEVAL} cannot be golden_retrieval, which gives each task a policy of its own")
    package, folder = open_package("banking_knowledge", data, _BANKING_FILES, _copy_banking_data)
    note = f"The knowledge base is searched by upstream's variant {variant}. Compare only with scores of that variant."
    environment = UpstreamEnvironment(package, {"retrieval_variant": variant}, [note])
    return _bridged_suite(_records(folder, "tasks", "task_*.json"), folder, collector, environment, _logged_reads)


def _logged_reads(record: Tau2Task) -> dict[str, Any]:
    """A discoverable read leaves a row in the database only if the reference makes it. Others then cost nothing."""
    calls = [each for each in record.evaluation_criteria.actions or () if each.name == "call_discoverable_agent_tool"]
    return {"read_log_allowlist": sorted({str(each.arguments.get("agent_tool_name")) for each in calls})}


def _rehearsed(environment: UpstreamEnvironment, setup: Setup, reference: list[ReferenceCall]) -> list[ReferenceCall]:
    """Run the reference, and mark the calls that a tool refuses in its reply. One that raises is a fault."""
    if "retrieval_variant" in setup["options"]:  # the index is slow to build, and no reference searches it
        setup = setup | {"options": setup["options"] | {"retrieval_variant": "no_knowledge"}}
    calls = [request_for(environment.tools[call.tool], call.arguments) for call in reference]
    try:
        replies = environment.bridge.call("run_calls", setup=setup, calls=calls)
    except BridgeError as error:
        raise InputError(f"the installed tau2 package cannot set it up: {error}") from None
    marked = []
    for number, (call, reply) in enumerate(zip(reference, replies, strict=True), 1):
        if reply["error"]:
            raise InputError(f"reference call {number}, {call.tool}, meets an error: {shorten(reply['text'], 200)}")
        marked.append(call.expecting_error() if looks_like_error(reply["text"]) else call)
    return marked


def _records(folder: Path, name: str, pattern: str) -> Iterable[Row]:
    """From upstream's folder of one file each, or from one JSON Lines file of that name."""
    if (folder / name).is_dir():
        return [(str(path), partial(read_json, path)) for path in sorted((folder / name).glob(pattern))]
    return json_lines(required(folder, f"{name}.jsonl"))


def _copy_banking_data(folder: Path, target: Path) -> None:
    (target / "db.json").write_text(json.dumps(read_json(required(folder, "db.json"))))
    (target / "documents").mkdir()
    documents = [read() for _, read in _records(folder, "documents", "*.json")]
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
