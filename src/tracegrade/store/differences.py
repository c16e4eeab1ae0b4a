"""What differs between the configurations or the tasks of two runs, in words."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._util.json_text import encode
from .._util.secrets import anonymous
from .._util.values import MISSING, brief, same
from ..errors import InputError
from .run import Run, read_info
from .schema import RunInfo, TaskRecord

_MOST_NAMED = 8
_SOURCES = {"agent.sources": "the agent", "tool_sources": "the tools' code", "check_sources": "the checks' code"}


def config_differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    """Each setting that differs, in words. `name` is the dotted path to these values."""
    if name == "texts":
        yield from _text_differences(*map(replaced_texts, (old, new)))
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from config_differences(old.get(key, MISSING), new.get(key, MISSING), f"{name}.{key}".lstrip("."))
    elif whose := _SOURCES.get(name):
        # A file that only one side has was not there to be read, or the code that names it differs too.
        before, after = (dict(each) if isinstance(each, list) else {} for each in (old, new))
        yield from (f"{whose} changed: {key} differs" for key in before if after.get(key, before[key]) != before[key])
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


def replaced_texts(stored: Any) -> dict[str, dict[str, str]]:
    """Of a run's `texts` setting, the entries that change a text, by key."""
    entries = {
        f"{section}.{name}": entry if isinstance(entry, dict) else {"new": entry}
        for section, named in (stored.items() if isinstance(stored, dict) else ())
        for name, entry in named.items()
    }
    return {key: entry for key, entry in entries.items() if entry["new"] != entry.get("old")}


def _text_differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            how = "replaces" if key not in old else "no longer replaces" if key not in new else "has another text for"
            yield f"--texts {how} {key}"


def task_differences(old: Iterable[TaskRecord], new: Iterable[TaskRecord], parts: Sequence[str] = ()) -> Iterator[str]:
    """Each task that was added, removed or changed. With `parts`, only those count, and added tasks do not."""
    before, after = ({record.id: (record.parts, record.masked) for record in records} for records in (old, new))
    for task in before if parts else {**before, **after}:
        if task not in before or task not in after:
            yield f"task {task!r} was {'removed' if task in before else 'added'}"
            continue
        (was, was_masked), (now, now_masked) = before[task], after[task]
        changed = [part for part in parts or now if was.get(part) != now.get(part)]
        if changed := [part for part in changed if part not in was_masked or was_masked[part] != now_masked.get(part)]:
            yield f"task {task!r} changed its {' and '.join(changed)}"


def join_differences(differences: Sequence[str]) -> str:
    """The first few differences, and how many more there are."""
    more = len(differences) - _MOST_NAMED
    return "; ".join(differences[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def whole_run_info(run: Run) -> RunInfo:
    """The run's info. A fork is refused."""
    info = read_info(run)
    if "fork" in info.config:
        raise InputError(f"{run.path} is a fork of one attempt, not a whole run, so it cannot be compared or gated")
    return info


def shared_tasks(old: Iterable[TaskRecord], new: Iterable[TaskRecord]) -> set[str]:
    """The ids of the tasks that are the same in content, never by position or by id alone."""
    digests = {task.id: task.digest for task in old}
    return {task.id for task in new if digests.get(task.id) == task.digest}


def same_tasks(
    first: Path, old: Sequence[TaskRecord], second: Path, new: Sequence[TaskRecord], allow_others: bool
) -> set[str]:
    """`shared_tasks`, but runs that have any others are refused, unless those are allowed."""
    shared = shared_tasks(old, new)
    differences = list(task_differences(old, new))
    if differences and not (allow_others and shared):
        advice = f"--common-tasks compares the {len(shared)} that are the same" if shared else "no task is the same"
        found = join_differences(differences)
        raise InputError(f"{first} and {second} are not comparable: {found}. {advice[0].upper()}{advice[1:]}.")
    return shared
