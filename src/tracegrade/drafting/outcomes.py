"""Turns attempts into outcomes, as a task file spells them: the calls, the changes, and what must be said."""

import copy
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .._util.json_text import parse_json
from .._util.values import Tokens, digest, join_pointer, normalise_numbers, scalars, shorten, split_pointer
from ..agents.limits import DEFAULT_LIMITS
from ..environments.execution import execute
from ..environments.state import State
from ..grading.answer_key import fresh_session, looks_like_error
from ..grading.generated import words_in
from ..grading.tool_schemas import guessed_kind, words_of
from ..suite.calls import ReferenceCall
from ..suite.suite import Suite, comparison_for
from ..suite.task import Task
from ..trace import Call, Message, Trace
from .drafts import LeftOut
from .expectations import Expectations, escaped
from .free_text import free_arguments, uncompared_prose
from .redaction import Redactor
from .says import Answer, says_of

Json = dict[str, Any]

NEEDS_A_CHECK = "says, expect or a rubric, since an agent that does nothing would pass it"
_SOUNDS_LIKE_ERROR = re.compile(r"error|not found|no such|invalid|fail|cannot|denied", re.IGNORECASE)
_LABEL = re.compile(r"[^\W\d]+([ -][^\W\d]+)?")  # a model's choice, unlike an id or its own words
_PROSE = re.compile(r"([^\W\d]+\W+){5}")
_REPLY_KEPT = 500  # characters


async def outcomes_of(suite: Suite, attempts: Mapping[str, Sequence[Trace]]) -> dict[str, list[Json]]:
    """The distinct outcomes of the attempts at each task, by its id, the commonest first.

    An outcome that an idle agent would pass has the key `needs`. An attempt that did not finish, or cannot be
    replayed, gives none. Personal data that the task does not already hold is replaced.
    """
    tasks = [task for task in suite.tasks if task.id in attempts]
    redactor = Redactor()
    for task in tasks:
        redactor.keep([task.prompt, [*task.replies], dict(task.context), dict(task.state or {})])
    finder = OutcomeFinder(suite, redactor)
    calls = (call for task in tasks for call in task.reference or () if call.compare is not None)
    known = {each for call in calls for each in uncompared_prose(call.tool, call.arguments, call.compare or ())}
    await finder.learn(list(attempts.values()), known)
    found: dict[str, list[Json]] = {}
    for task in tasks:
        try:
            outcomes = await finder.outcomes(task, [each for each in attempts[task.id] if each.ending == "finished"])
        except LeftOut:
            outcomes = []
        for outcome in outcomes:
            if redactor.values_in(outcome.get("reference")):  # with a stand-in, the calls would no longer run
                outcome["reference"] = None if outcome.get("expect") else []
        found[task.id] = [redactor.replace({k: v for k, v in each.items() if v is not None}) for each in outcomes]
    return found


class _Diverged(LeftOut):
    """A call goes otherwise on replay."""


@dataclass
class Replay:
    """An attempt's calls, run again from the task's start."""

    recorded: list[Call]
    calls: list[Call]
    start: State
    was_run: bool = False  # if not, `calls` are the recorded ones
    returned: dict[Any, Json] = field(default_factory=dict)  # generated ids, each with its `$returned` matcher

    @property
    def final(self) -> State:
        return self.start.apply(change for call in self.calls for change in call.changes or ())


class OutcomeFinder:
    """Finds outcomes in one suite's environment. Without a suite, nothing is replayed and there is no `expect`."""

    def __init__(self, suite: Suite | None, redactor: Redactor) -> None:
        self._suite, self._redactor = suite, redactor
        self._tools = suite.environment.tools if suite else {}
        self._is_app = bool(suite and suite.environment.is_app)
        self.can_replay = bool(suite and suite.environment.replayable)
        self.free: set[tuple[str, str]] = set()
        self._logs: Sequence[str] = ()
        self._replays: tuple[Task | None, dict[str, Replay]] = None, {}  # of the latest task

    async def learn(self, trials: Sequence[Sequence[Trace]], known: set[tuple[str, str]]) -> None:
        """Find the app's tools and logs, and the free-text arguments beside the `known` ones. Call it first."""
        if self._suite:
            self._logs = await self._suite.environment.survey(self._suite, DEFAULT_LIMITS.tool_timeout)
            self._tools = self._suite.environment.tools
        self.free = known | free_arguments(trials, self._tools, (self._suite and self._suite.policy) or "")

    async def outcomes(self, task: Task, traces: Sequence[Trace]) -> list[Json]:
        """Raises LeftOut if none of the attempts gives an outcome."""
        alike: dict[str, list[Trace]] = {}
        for trace in sorted(traces, key=detours):
            alike.setdefault(self._signature(trace), []).append(trace)
        groups: dict[str, list[tuple[Json, Trace, Answer]]] = {}
        problem = None
        for same in alike.values():
            try:
                replay = await self.replay(task, same[0])
                goal, effect = await self._goal(task, same, replay)
            except LeftOut as reason:
                problem = problem or reason
                continue
            groups.setdefault(effect, []).extend((goal, each, self._answer(each, replay)) for each in same)
        if problem and not groups:
            raise problem
        found = []
        for effect, members in groups.items():
            for group in [members] if effect else _by_what_is_said(members):
                goal, trace, _ = group[0]
                says = [] if effect else says_of([answer for _, _, answer in group])
                outcome = goal | {"says": says, **_evidence(trace, [each for _, each, _ in group])}
                outcome["needs"] = goal.get("needs") if effect or says else NEEDS_A_CHECK
                found.append({key: value for key, value in outcome.items() if value or key == "reference"})
        return sorted(found, key=lambda each: -each["trials"])

    async def replay(self, task: Task, trace: Trace) -> Replay:
        """Raises LeftOut if the calls go otherwise than they did. Where none can be run, gives them as recorded."""
        if self._replays[0] is not task:
            self._replays = task, {}
        done, signature = self._replays[1], self._signature(trace)
        if signature not in done:
            calls = calls_of(trace, is_app=self._is_app)
            try:
                done[signature] = await self._run(task, calls)
            except _Diverged:
                # A scripted model cannot lead every app everywhere, and what a live attempt changed is known.
                if trace.recorded or not self._is_app:
                    raise
                assert self._suite
                done[signature] = Replay(calls, calls, await self._suite.environment.start_state(task.state or None))
        return done[signature]

    async def _run(self, task: Task, recorded: list[Call]) -> Replay:
        if self._suite is None:
            return Replay(recorded, recorded, State.of({}))
        try:
            start = await self._suite.environment.start_state(task.state or None)
        except ValueError:
            raise LeftOut("its start state does not fit the environment") from None
        if not self._is_app and (unknown := [call.tool for call in recorded if call.tool not in self._tools]):
            raise LeftOut(f"the environment has no tool {unknown[0]}")
        if not (self.can_replay and recorded):
            return Replay(recorded, recorded, start, was_run=self.can_replay)
        replay, renamed = Replay(recorded, [], start, was_run=True), dict[Any, Any]()
        task = copy.copy(task)  # an app's scripted model follows the reference
        task.reference, task.expect = tuple(map(reference_call, recorded)), None
        async with fresh_session(self._suite, task, start) as session:
            for number, old in enumerate(recorded, 1):
                new = Call(old.tool, _with_values(old.arguments, renamed), actor=old.actor)
                await execute(session, self._tools, new, DEFAULT_LIMITS.tool_timeout)
                new.error = new.error or ("tool_error" if looks_like_error(new.result or "") else None)
                _require_same_answer(old, new)
                replay.calls.append(new)
                for pointer, before, after in _generated(old, new):
                    if before not in renamed:
                        renamed[before] = after
                        replay.returned[after] = {"$returned": number} | ({"at": pointer} if pointer else {})
        return replay

    async def _goal(self, task: Task, traces: Sequence[Trace], replay: Replay) -> tuple[Json, str]:
        """The reference, expect and ignore, and a digest of the effect, which is empty if there is none."""
        goal: Json = {"reference": [self._call_spec(call, replay) for call in replay.calls]}
        unseen = [self._fixed(call) for call in replay.calls if self._is_unseen_write(call)]
        if self._suite is None:
            return goal, digest(unseen) if unseen else ""
        comparison = comparison_for(self._suite, task, (*task.ignore, *self._logs))
        start, recorded = replay.start, [_recorded_final(replay.start, each) for each in traces[:2]]
        live = recorded[0] if self._is_app or not self.can_replay else None

        def places(state: State) -> set[Tokens]:
            return {split_pointer(each.path)[:1] for each in start.diff(state, comparison)}

        by_app = (change.path for call in self._app_code(traces[0]) for change in call.changes or ())
        is_replayed = replay.was_run and all(comparison.ignores(split_pointer(path)) for path in by_app)
        if is_replayed and live:
            # What a model wrote outside any call, such as a summary, differs from the record too.
            final, again = replay.final, live
            is_replayed = places(final) == places(again)
        elif is_replayed:
            final = again = replay.final
            if places(final):
                again = (await self._run(task, replay.recorded)).final
        if not is_replayed:
            if live is None:
                raise LeftOut("it cannot be replayed, and no change was recorded that fits the state")
            final, again = live, recorded[-1] or live
            goal["reference"] = None if self.can_replay else goal["reference"]
        given = {str(value) for call in replay.calls for value in scalars(call.arguments)}
        given -= set(map(str, replay.returned))
        read = words_in([call.result or "" for call in itertools.takewhile(lambda c: not c.changes, replay.calls)])
        free = {str(call.arguments[name]) for call in replay.calls for name in self._free_in(call)} - {""}
        loose: list[str] = []

        def is_loose(pointer: str, text: str) -> bool:
            is_prose = self._is_app and not is_replayed and text not in given and bool(_PROSE.search(text))
            if is_prose or any(text == each or (" " in each and each in text) for each in free):
                loose.append(pointer)
                return True
            # A sensitive value left after the replay comes from the tool's own code, which no override can change.
            return bool(self._redactor.values_in(text, pointer.rpartition("/")[2]))

        found = Expectations(start, final, again, comparison, given, read, is_loose)
        if not (found.expect or found.ignore or found.dates or unseen):
            return goal, ""
        is_partial = found.dates or not found.expect
        writes = sorted(digest(normalise_numbers(self._fixed(call))) for call in replay.calls if call.changes)
        effect = digest(normalise_numbers([found.expect, unseen, writes if is_partial else None]))
        if is_partial and is_replayed and not loose:
            return goal, effect  # the state that the reference leaves is compared, and that follows the clock
        # With a reference, a date that `expect` leaves out is still compared with the one that it writes.
        goal |= {"expect": found.expect, "ignore": found.ignore + found.dates * (not is_replayed)}
        return goal | ({} if found.asks_for_a_change or unseen else {"needs": NEEDS_A_CHECK}), effect

    def _is_unseen_write(self, call: Call) -> bool:
        """Whether the call acts without changing the state, so that grading compares the call itself."""
        if call.error or call.changes or call.actor != "agent":
            return False
        if self._suite is None:
            return guessed_kind(call.tool) == "write"
        return call.tool in self._tools and self._tools[call.tool].info.kind == "write"

    def _free_in(self, call: Call) -> list[str]:
        return [name for name, value in call.arguments.items() if (call.tool, name) in self.free and value]

    def _fixed(self, call: Call) -> list[Any]:
        free = self._free_in(call)
        return [call.tool, {name: name in free or value for name, value in call.arguments.items()}, bool(call.error)]

    def _signature(self, trace: Trace) -> str:
        """Equal for attempts that made the same calls, free text aside, and changed as much."""
        calls = [[*self._fixed(call), len(call.changes or ())] for call in calls_of(trace, is_app=self._is_app)]
        written = [change.after for call in self._app_code(trace) for change in call.changes or ()]
        labels = [each for each in scalars(written) if isinstance(each, str) and _LABEL.fullmatch(each)]
        return digest(normalise_numbers([calls, len(written), labels]))

    def _app_code(self, trace: Trace) -> list[Call]:
        """What an app's own code changed, outside any call of the model's."""
        calls = (call for event in trace.events for call in event.calls)
        return [call for call in calls if " " in call.tool and call.changes] if self._is_app else []

    def _call_spec(self, call: Call, replay: Replay) -> Json:
        marks: Json = ({"error": True} if call.error else {}) | ({} if call.actor == "agent" else {"actor": call.actor})
        declared = self._tools[call.tool].info.free_text if call.tool in self._tools else ()
        if set(free := self._free_in(call)) - set(declared):
            marks["compare"] = [name for name in call.arguments if name not in free]
        arguments = _with_values(escaped(call.arguments), replay.returned)
        return {"tool": call.tool, "arguments": arguments, **marks} if marks else {call.tool: arguments}

    def _answer(self, trace: Trace, replay: Replay) -> Answer:
        def texts(role: str) -> list[str]:
            return [each.text for each in trace.events if isinstance(each, Message) and each.role == role]

        results = []
        for old, new in zip(calls_of(trace, is_app=self._is_app), replay.calls, strict=True):
            # In an app's replay no model writes a sub-agent's report, and retrieval has no real embeddings.
            is_prose = self._is_app and not (old.result or "").startswith(("{", "["))
            is_comparable = not (is_prose or (self._is_app and old.changes is not None))
            results.append((old.result or "", new.result if is_comparable else None))
        prompts = [
            (self._suite and self._suite.policy) or "",
            *texts("system"),
            *(each.prompt for each in trace.agents),
        ]
        topics = {word.removesuffix("s") for name in self._tools for word in words_of(name)}
        # A stand-in is no fact to ask for: the real value may come from the agent's prompt or a tool's code.
        replies = [re.sub(r"<(email|phone|card|key)>", "", each) for each in self._redactor.masked(replies_of(trace))]
        return Answer(replies, "\n".join(texts("user")), results, "\n".join(prompts), topics)


def calls_of(trace: Trace, *, is_app: bool) -> list[Call]:
    """The calls that a replay runs. A name with a space is no model's call, but a tracer's record of the app's code."""
    calls = [call for event in trace.events for call in event.calls if call.reached_the_tool]
    return [
        msgspec.structs.replace(
            call,
            error=None
            if call.injected
            else call.error or ("tool_error" if looks_like_error(call.result or "") else None),
        )
        for call in calls
        if not (is_app and " " in call.tool)
    ]


def reference_call(call: Call) -> ReferenceCall:
    return ReferenceCall(call.tool, call.arguments, bool(call.error), actor=call.actor)


def replies_of(trace: Trace) -> list[str]:
    """The last message of each turn. In a log, earlier ones may be a sub-agent's."""
    return list({step.turn: step.text for step in trace.steps if step.turn and step.text.strip()}.values())


def detours(trace: Trace) -> tuple[int, int]:
    """A sort key that puts first the attempt with the fewest errors and calls."""
    return sum(bool(call.error) for call in trace.calls), len(trace.calls)


def _by_what_is_said(members: list[tuple[Json, Trace, Answer]]) -> list[list[tuple[Json, Trace, Answer]]]:
    """Attempts that changed nothing agree if their replies have facts in common, or have none at all."""
    groups: list[list[tuple[Json, Trace, Answer]]] = []
    for member in members:
        for group in groups:
            answers = [answer for _, _, answer in group]
            if says_of([*answers, member[2]]) or not (says_of(answers) or says_of([member[2]])):
                group.append(member)
                break
        else:
            groups.append([member])
    return groups


def _evidence(first: Trace, traces: Sequence[Trace]) -> Json:
    failed = [call for trace in traces for call in calls_of(trace, is_app=False) if call.error]
    return {
        "reply": shorten("".join(replies_of(first)[-1:]), _REPLY_KEPT),
        "tool_errors": list(dict.fromkeys(f"{call.tool}: {shorten(call.result or '', 200)}" for call in failed)),
        "trials": len(traces),
    }


def _recorded_final(start: State, trace: Trace) -> State | None:
    """None if the state was not observed, or was another."""
    if trace.recorded or any(call.changes is None for call in trace.calls if call.reached_the_tool):
        return None
    try:
        return start.apply(trace.changes())
    except LookupError:
        return None


def _require_same_answer(old: Call, new: Call) -> None:
    if new.error == "unknown_tool":
        raise _Diverged(f"the app does not offer {old.tool} where it was called")
    # Many formats do not mark errors, so the reply's text is checked too.
    if new.error and not (old.error or _SOUNDS_LIKE_ERROR.search(old.result or "")):
        raise _Diverged(f"{old.tool} was answered, but meets an error on replay")
    if old.error and not new.error and new.changes and not old.changes:
        raise _Diverged(f"{old.tool} met an error, but changes the state on replay")


def _generated(old: Call, new: Call) -> Iterator[tuple[str, Any, Any]]:
    """The ids that a write returned and that differ in its replay: the pointer, the old value and the new."""
    if not new.changes or old.result == new.result:
        return
    try:
        before, after = (dict(_leaves(parse_json(each.result or ""), ())) for each in (old, new))
    except ValueError:
        words = [each.result.split() if each.result else [] for each in (old, new)]
        pairs = [(one, other) for one, other in zip(*words, strict=False) if one != other]
        before, after = ({"": pair.strip(".,:;#'\"()")} for pair in pairs[0]) if len(pairs) == 1 else ({}, {})
    for pointer, value in before.items():
        is_id = len(value) > 3 if isinstance(value, str) else type(value) is int and pointer.lower().endswith("id")
        if is_id and after.get(pointer, value) != value and type(after[pointer]) is type(value):
            yield pointer, value, after[pointer]


def _leaves(value: Any, path: Tokens) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, str(key)))
    else:
        yield join_pointer(path), value


def _with_values(value: Any, new: Mapping[Any, Any], name: str = "") -> Any:
    """With generated ids replaced. A number is taken for an id only under a name that says so."""
    if isinstance(value, dict):
        return {key: _with_values(item, new, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_values(item, new, name) for item in value]
    is_id = isinstance(value, str) or (type(value) is int and name.lower().endswith(("id", "ids")))
    return new.get(value, value) if is_id else value
