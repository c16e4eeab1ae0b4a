"""What identifies a run's configuration and tasks, as they are stored."""

import datetime
import inspect
import weakref
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, cast

import msgspec

from .._util.json_text import encode
from .._util.secrets import masked
from .._util.values import MISSING, digest, normalise_numbers, split_pointer, untag_enums
from ..agents.limits import limits_config
from ..agents.sources import sources_of_object
from ..environments.state import State
from ..errors import is_user_code
from ..grading.answer_key import AnswerKey
from ..store.schema import RunInfo, TaskRecord
from ..suite.options import TaskOptions
from ..suite.rules import rule_functions
from ..suite.suite import Suite
from ..suite.task import SimulatedUser, checks_spec, conversation_spec
from ..trace import Change
from ..users import GUIDELINES

if TYPE_CHECKING:  # reading a run needs none of what runs one
    from ..app.app import App
    from .context import RunContext

_bases: "weakref.WeakKeyDictionary[State, tuple[State | None, str | None]]" = weakref.WeakKeyDictionary()


def new_info(suite: str, agent: str, trials: int, **rest: Any) -> RunInfo:
    """The info of a run that starts now."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return RunInfo(suite, agent, trials, now, version("tracegrade"), **rest)


def configuration(context: "RunContext", keys: Sequence[AnswerKey]) -> dict[str, Any]:
    """The settings that can change a result. A resume, a merge and each worker must have the same."""
    suite = context.suite
    config = {
        "suite": suite.name,
        "trials": context.config.trials,
        "agent": context.agent.config,
        "limits": limits_config(context.limits, {name for key in keys for name in key.task.options.limits}),
        "policy": suite.policy,
        "greeting": suite.greeting,
        "tools": {name: tool.digest for name, tool in suite.environment.tools.items()},
    }
    tools = helper_sources(tool.function for tool in suite.environment.tools.values())
    config |= _used({"tool_sources": tools, "check_sources": check_sources(suite)})
    if context.texts:
        config["texts"] = context.texts.document
    if context.faults:
        config["faults"] = context.faults.config()
    if settings := suite.environment.config:
        config["environment"] = settings
    if own := {key.task.id: _setting(key.task.options) for key in keys if key.task.options.environment}:
        config["task_environments"] = digest(own)
    if context.user_client:
        personas = [key.task.user for key in keys if isinstance(key.task.user, SimulatedUser)]
        guidelines = sorted({persona.guidelines or GUIDELINES for persona in personas})
        config["user"] = {**context.user_client.config, "guidelines": digest(guidelines)}
    if context.judge:
        config["judge"] = context.judge.config
    if context.prefix:
        config["fork"] = context.prefix.config
    return config


def suite_digest(suite: Suite) -> str:
    """Of the suite's tools, settings and tasks as they are written. It runs nothing, and so leaves out the state."""
    environment = suite.environment
    tools = {} if environment.is_app else environment.tools  # an app's are known only once it has been started
    tasks = [
        [
            task.id,
            conversation_spec(task),
            checks_spec(task),
            None if task.reference is None else [call.spec() for call in task.reference],
            [repr(task.state), sorted(task.ignore), sorted(task.unordered), [rule.spec() for rule in task.rules]],
            task.options.environment and _setting(task.options),
        ]
        for task in suite.tasks
    ]
    code: list[Any] = [
        {name: tool.digest for name, tool in tools.items()},
        helper_sources(each.function for each in tools.values()),
    ]
    code.append(cast("App", environment).sources() if environment.is_app else [])
    settings = [
        suite.policy,
        sorted(suite.ignore),
        sorted(suite.unordered),
        suite.exact_numbers,
        [rule.spec() for rule in suite.rules],
    ]
    return digest([environment.config, code, check_sources(suite), settings, tasks])


def check_sources(suite: Suite) -> list[list[str]]:
    """Of every task's checks and rules, so that all the shards of a run agree."""
    rules = rule_functions([*suite.rules, *(rule for task in suite.tasks for rule in task.rules)])
    return helper_sources([*(check.function for task in suite.tasks for check in task.checks), *rules])


def helper_sources(functions: Iterable[Any]) -> list[list[str]]:
    """By Python file, a digest of the functions and constants that these use, which their own digests leave out."""
    by_code = {getattr(inspect.unwrap(getattr(each, "func", each)), "__code__", None): each for each in functions}
    own = [each for code, each in by_code.items() if code and is_user_code(code.co_filename)]
    return [each for each in sources_of_object(None, own) if each[0].endswith(".py")] if own else []


def _setting(options: TaskOptions) -> list[Any]:
    assert options.environment
    return [options.environment.config, {name: tool.digest for name, tool in options.environment.tools.items()}]


def task_record(suite: Suite, key: AnswerKey, base: State) -> TaskRecord:
    """A task as it is stored, with the digests by which runs are compared. `base` is the suite's start state."""
    task = key.task
    start = base.diff(key.start)
    checks = checks_spec(task) | {
        "rules": [rule.spec() for rule in key.grading.rules],
        "ignore": sorted({*suite.ignore, *task.ignore}),
        "unordered": sorted({*suite.unordered, *task.unordered}),
        "exact_numbers": suite.exact_numbers,
    }
    # What is not used is left out, so that a later release's new kinds of check leave old digests as they are.
    spec: dict[str, Any] = {
        "prompt": _used(conversation_spec(task) | {"faults": list(map(str, task.faults))}),
        "reference": None if task.reference is None else [call.spec() for call in task.reference],
        "checks": _used(checks),
    }
    if task.options.limits:
        spec["prompt"]["limits"] = dict(task.options.limits)
    overrides = sorted(normalise_numbers(untag_enums(msgspec.to_builtins(start))), key=lambda change: change["path"])
    record = record_of(task.id, spec, [base.digest, overrides])
    record.tags, record.start = list(task.tags), start
    stored_base, masked_base = _stored_and_masked(suite, base)
    if masked_base or masked(encode([spec, overrides]).decode()):
        texts = {name: masked(encode(part).decode()) for name, part in spec.items()}
        if (own_state := masked(encode(overrides).decode())) or masked_base:
            texts["state"] = digest([masked_base or base.digest, own_state or overrides])
        record.masked = {name: digest(text) for name, text in texts.items() if text}
    if start and (stored := (task.options.environment or suite.environment).stored_state(key.start)) is not key.start:
        record.start = [_as_stored(change, stored_base or base, stored) for change in start]
    if own := task.options.environment:
        record.tool_schemas = [tool.schema for tool in own.tools.values()]
    return record


def _stored_and_masked(suite: Suite, base: State) -> tuple[State | None, str | None]:
    """The base state as stored, if that differs, or else its digest without secrets, if it has any. Cached."""
    if base not in _bases:
        if (stored := suite.environment.stored_state(base)) is not base:
            _bases[base] = stored, None
        else:
            text = masked(encode(base.get()).decode())
            _bases[base] = None, text and digest(text)
    return _bases[base]


def _as_stored(change: Change, base: State, start: State) -> Change:
    before, after = (state.get(split_pointer(change.path)) for state in (base, start))
    return Change(change.op, change.path, *(None if value is MISSING else value for value in (before, after)))


def record_of(task: str, spec: dict[str, Any], state: Any) -> TaskRecord:
    """A task's record, with a digest of each part of `spec` and of its start state."""
    parts = {name: digest(part) for name, part in {**spec, "state": state}.items()}
    return TaskRecord(task, digest(parts), parts, spec=spec)


def _used(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in spec.items() if value or value == {}}
