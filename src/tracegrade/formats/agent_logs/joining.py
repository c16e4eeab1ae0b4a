"""Sessions that span files: a sub-agent has a log of its own, and a resumed or forked session copies its history."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...trace import Step
from .session import Session


@dataclass(eq=False)
class StoredSession:
    """What is kept in memory of a session that is in the spool."""

    offset: int
    ids: list[str]  # its own first
    parent: str | None
    keys: list[int]
    times: tuple[float, float]
    is_fork: bool
    is_warm_up: bool

    @classmethod
    def of(cls, session: Session, offset: int) -> "StoredSession":
        keys = [hash(key) for key in session.keys.values()]
        times = session.first_time or 0, session.last_time or 0
        ids = [session.id, *session.former_ids]
        return cls(offset, ids, session.parent, keys, times, session.is_fork, session.is_warm_up)


def whole_sessions(
    stored: list[StoredSession], load: Callable[[int], Session]
) -> Iterator[tuple[StoredSession, Session | None]]:
    """Each session that is an attempt, and its new content if other files change it. Every reply counts once."""
    replaced = _continued(stored)
    kept = sorted(
        (each for each in stored if each not in replaced),
        key=lambda each: (bool(each.parent), each.is_fork, each.times),
    )
    seen: set[int] = set()
    copied: dict[StoredSession, int] = {}
    for each in kept:
        copied[each] = next((number for number, key in enumerate(each.keys) if key not in seen), len(each.keys))
        seen.update(each.keys)
    by_id = {id: each for each in reversed(kept) for id in each.ids[1:]}
    by_id |= {each.ids[0]: replaced.get(each, each) for each in stored}
    children: dict[StoredSession, list[StoredSession]] = {}
    for each in kept:
        root, above = each, {each}
        while (parent := by_id.get(root.parent or "")) and root.parent and parent not in above:
            above.add(root := parent)
        children.setdefault(each if parent and root.parent else root, []).append(each)  # a cycle joins nothing
    for root, members in children.items():
        if root.is_warm_up:
            continue
        if members == [root] and not copied[root]:
            yield root, None
            continue
        session = _without_history(load(root.offset), copied[root])
        session.children += [_without_history(load(each.offset), copied[each]) for each in members if each is not root]
        yield root, session


def _continued(stored: list[StoredSession]) -> dict[StoredSession, StoredSession]:
    """The sessions that another file holds whole, each with the longest such file."""
    holders: dict[int, list[StoredSession]] = {}
    found = {}
    for each in sorted(stored, key=lambda each: (-len(each.keys), each.times)):
        others = holders.get(each.keys[-1], ()) if each.keys else ()
        alike = (other for other in others if other.parent == each.parent)
        longer = (other for other in alike if not other.is_fork or other.ids[0] == each.ids[0])
        longer = (other for other in longer if set(each.keys) <= set(other.keys))
        if holder := next(longer, None):
            found[each] = holder
        else:
            for key in each.keys:
                holders.setdefault(key, []).append(each)
    return found


def _without_history(session: Session, replies: int) -> Session:
    """Drop the first replies, which were copied from another session, and all that came before them."""
    if replies:
        last = list(session.keys)[replies - 1]
        position = next(n for n, event in enumerate(session.events) if isinstance(event, Step) and event.index == last)
        session.events, session.steps = session.events[position + 1 :], session.steps[last:]
        session.overhead = [(steps, usage) for steps, usage in session.overhead if steps > last]
        session.launches = {
            id: call_id
            for id, call_id in session.launches.items()
            if any(call.id == call_id for step in session.steps for call in step.calls)
        }
        if session.steps:
            session.first_time = session.step_times[session.steps[0].index] or None
        if not session.parent:
            session.notes.append(f"Replies copied from another session ({replies:,}) count only there.")
    return session
