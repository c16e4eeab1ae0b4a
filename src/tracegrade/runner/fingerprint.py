"""What identifies a run's tasks and configuration, and what differs between two of them."""

import datetime
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from ..agents.recorder import limits_config
from ..environments.state import State
from ..grading.answer_key import AnswerKey
from ..secrets import anonymous, masked
from ..store.schema import RunInfo, TaskRecord, encode
from ..suite.options import TaskOptions
from ..suite.suite import Suite
from ..suite.task import SimulatedUser, checks_spec, conversation_spec
from ..trace import Change
from ..users.simulated import GUIDELINES
from ..values import MISSING, brief, digest, normalise_numbers, same, split_pointer, untag_enums
from .attempt import Cast

_MOST_NAMED = 8
_bases: "weakref.WeakKeyDictionary[State, tuple[State | None, str | None]]" = weakref.WeakKeyDictionary()


def new_info(suite: str, agent: str, trials: int, **rest: Any) -> RunInfo:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return RunInfo(suite, agent, trials, now, version("tracegrade"), **rest)


def configuration(cast: Cast, keys: Sequence[AnswerKey], trials: int) -> dict[str, Any]:
    suite = cast.suite
    config = {
        "suite": suite.name,
        "trials": trials,
        "agent": cast.agent.config,
        "limits": limits_config(cast.limits, {name for key in keys for name in key.task.options.limits}),
        "policy": suite.policy,
        "greeting": suite.greeting,
        "tools": {name: tool.digest for name, tool in suite.environment.tools.items()},
    }
    if cast.faults:
        config["faults"] = cast.faults.config()
    if settings := suite.environment.config:
        config["environment"] = settings
    if own := {key.task.id: _setting(key.task.options) for key in keys if key.task.options.environment}:
        config["task_environments"] = digest(own)
    if cast.user_client:
        personas = [key.task.user for key in keys if isinstance(key.task.user, SimulatedUser)]
        guidelines = sorted({persona.guidelines or GUIDELINES for persona in personas})
        config["user"] = {**cast.user_client.config, "guidelines": digest(guidelines)}
    if cast.judge:
        config["judge"] = cast.judge.config
    if cast.prefix:
        config["fork"] = cast.prefix.config
    return config


def _setting(options: TaskOptions) -> list[Any]:
    assert options.environment
    return [options.environment.config, {name: tool.digest for name, tool in options.environment.tools.items()}]


def task_record(suite: Suite, key: AnswerKey, base: State) -> TaskRecord:
    task = key.task
    start = base.diff(key.start)
    checks = checks_spec(task) | {
        "rules": [rule.spec() for rule in key.guide.rules],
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
    """Once for all tasks: the state as stored, if that differs, or else its digest without secrets, if it has any."""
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
    parts = {name: digest(part) for name, part in {**spec, "state": state}.items()}
    return TaskRecord(task, digest(parts), parts, spec=spec)


def _used(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in spec.items() if value or value == {}}


def config_differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from config_differences(old.get(key, MISSING), new.get(key, MISSING), f"{name}.{key}".lstrip("."))
    elif name == "agent.sources":
        # A file that only one side has was not there to be read, or the code that names it differs too.
        before, after = (dict(each) if isinstance(each, list) else {} for each in (old, new))
        yield from (f"the agent changed: {key} differs" for key in before if after.get(key, before[key]) != before[key])
    elif not same(*(None if value is MISSING else value for value in (old, new))):
        if MISSING not in (old, new) and len({anonymous(encode(value).decode()) for value in (old, new)}) == 1:
            return  # a key may be replaced
        if name.startswith("tools."):
            change = "was added" if old is MISSING else "was removed" if new is MISSING else "changed"
            yield f"tool {name.removeprefix('tools.')} {change}"
        elif name in ("policy", "agent.code", "user.guidelines"):
            yield f"the {name.replace('.', ' ')} changed"
        else:
            yield f"{name} was {brief(old, 60)}, and is now {brief(new, 60)}"


def task_differences(old: Iterable[TaskRecord], new: Iterable[TaskRecord], parts: Sequence[str] = ()) -> Iterator[str]:
    """`parts` narrows the comparison, and then added tasks do not count."""
    before, after = ({record.id: (record.parts, record.masked) for record in records} for records in (old, new))
    for task in before if parts else {**before, **after}:
        if task not in before or task not in after:
            yield f"task {task!r} was {'removed' if task in before else 'added'}"
            continue
        (was, was_masked), (now, now_masked) = before[task], after[task]
        changed = [part for part in parts or now if was.get(part) != now.get(part)]
        if changed := [part for part in changed if part not in was_masked or was_masked[part] != now_masked.get(part)]:
            yield f"task {task!r} changed its {' and '.join(changed)}"


def in_brief(differences: Sequence[str]) -> str:
    more = len(differences) - _MOST_NAMED
    return "; ".join(differences[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
