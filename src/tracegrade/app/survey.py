"""Scripted conversations that learn, before a run, what an app does of its own accord and which tools it has."""

import contextlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from .._util.values import Tokens, shorten
from ..environments.state import State
from ..errors import InfrastructureError, InputError
from ..grading.solutions import filled_in, runnable
from ..grading.tool_schemas import guessed_kind
from ..grading.variation import SCRIPTED_OPENING, SCRIPTED_TEXT
from ..suite.suite import Suite, suggestion
from ..suite.task import Task, located
from ..trace import Call, Change
from .logs import Logs, find_logs, is_read, place_of
from .scripted import AppSession, Routes
from .tracker import is_hand_off

if TYPE_CHECKING:
    from .app import App

_REFERENCES_PER_TOOL = 2
_MOST_VARIANTS = 8  # of the answers to an app's classifiers
_MADE_UP = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
_TIME = re.compile(r"\d{4}-\d\d-\d\d")


class _Probe(AppSession):
    """A scripted session in which a call keeps only the changes that were made while it ran."""

    async def begin(self, task: Task | None, variant: int | None = None) -> None:
        self.task = task
        self._routes = self.app.routes.setdefault(task.id if task else "", Routes())
        self.outside: list[Change] = []
        await self._restart((self._routes.variant or 0) if variant is None else variant)

    async def talk(self, timeout: float | None) -> int:
        """One turn in which the model calls nothing. Gives the number of ways to answer its side requests."""
        self._timeout = timeout
        self._begin_turn()
        await self._finish_turn()
        return self._choices.count

    @property
    def offered(self) -> set[str]:
        return self._offered

    def started_an_agent(self, call: Call) -> bool:
        return call.id in self._starters

    async def finish(self) -> int:
        """End the turn, and give the number of turns."""
        await self._finish_turn()
        return self._turns

    def take_blank_reply(self) -> str | None:
        assert self._running
        advice, self._running.blank_reply = self._running.blank_reply, None
        return advice

    def _keep_unowned(self, changes: list[Change], latest: Call | None = None, *, is_last: bool = False) -> None:
        self.outside += changes
        changes.clear()

    async def adopt_set_up(self) -> bool:
        self._turn, self._running = None, self.app.running(self.start, self._answer)
        try:
            return await self._running.adopt_set_up()
        finally:
            await self._running.stop()


async def adopt_set_up(app: "App", start: State) -> bool:
    """As `RunningApp.adopt_set_up`, with a scripted model for any request that the import makes."""
    return await _Probe(app, start).adopt_set_up()


class Survey:
    """Finds an app's tools and logs. It reads the whole suite, so that a filter on the tasks changes no verdict."""

    def __init__(self, app: "App", suite: Suite, timeout: float | None) -> None:
        self._app, self._suite, self._timeout = app, suite, timeout
        self._tasks = [task for task in suite.tasks if (task.options.environment or suite.environment) is app]
        self._calls: list[Call] = []  # with what each changed while it ran
        self._per_turn: Counter[Tokens] = Counter()  # the most changes to each place in a turn without a call
        # The places that gained more than that outside a reference's calls, with that reference's tools.
        self._written_later: dict[Tokens, set[str]] = {}
        self._delegates: set[str] = set()
        self._calls_to_reach: dict[str, tuple[Task, list[Call]]] = {}  # by tool, calls after which it is on offer

    async def run(self, free_text: Sequence[str]) -> Logs:
        """Raises InputError for a misspelt name."""
        always = await self._always_written()
        await self._play_references()
        reads = self._app.reads
        untried = [name for name in self._untried() if name in reads or guessed_kind(name) == "read"]
        missing = 2 - len({call.tool for call in self._calls if is_read(call.tool, reads)})
        for name in () if self._app.reaches_outside else untried[: max(0, missing)]:
            await self._try(name)
        if find_logs(always, self._calls, reads) != Logs(reads=reads) and not self._app.reaches_outside:
            for name in self._untried():  # a tool that no reference calls may write to a log as its job
                if not is_read(name, reads):
                    await self._try(name)
        tried = set[str]()
        while any(self._unknown_names(free_text)) and (
            left := set(filter(self._may_delegate, self._untried())) - tried
        ):
            tried.add(min(left))
            await self._try(min(left))
        if error := next(filter(None, (error for _, error in self._unknown_names(free_text))), None):
            raise error
        logs = find_logs(always, self._calls, reads, delegates=self._delegates, untried=self._untried())
        services = {service.name for service in self._app.services}
        known = self._delegates | {call.tool for call in self._calls if call.changes or is_read(call.tool, reads)}
        # A tool's background work cannot be told from the app's own entries. A table may just be a late transcript.
        for place, tools in self._written_later.items():
            if place in logs.ignored or place in logs.shared:
                logs.stubs |= {tool for tool in tools - known if not is_hand_off(tool)}
            if place in logs.shared or (place in logs.ignored and place[0] in services):
                logs.ignored.discard(place)
                logs.shared.setdefault(place, None)
                logs.later.add(place)
        return logs

    async def _always_written(self) -> set[Tokens]:
        """Where the app writes in every conversation without a call, whatever its classifiers answer."""
        tasks, always = self._tasks, None
        for task in (tasks[at] for at in sorted({0, len(tasks) // 2, len(tasks) - 1}) if tasks):
            variant, variants = 0, 1
            while variant < min(variants, _MOST_VARIANTS) and always != set():
                async with self._conversation(task, variant) as probe:
                    variants = max(variants, await probe.talk(self._timeout))
                    self._note_ways(probe, [])
                self._per_turn |= Counter(map(place_of, probe.outside))
                places = {place_of(each) for each in probe.outside if _is_bookkeeping(each, task)}
                always, variant = places if always is None else always & places, variant + 1
        return always or set()

    async def _play_references(self) -> None:
        uses: Counter[str] = Counter()
        for task in self._tasks:
            tools = {step.tool for step in task.reference or () if not step.error_expected}
            if all(uses[name] >= _REFERENCES_PER_TOOL for name in tools):
                continue
            uses.update(tools)
            calls: list[Call] = []
            async with self._conversation(task) as probe:
                for step in task.reference or ():
                    with contextlib.suppress(ValueError):  # which the reference's own run reports
                        await self._make(probe, calls, *runnable([filled_in(step, calls)]))
                    advice = probe.take_blank_reply()
                    if advice and calls[-1].error and not step.error_expected:
                        error = shorten(calls[-1].result or "", 200)
                        raise located(task, f"its reference's {step.tool} meets an error, {error}, after {advice}")
                if self._per_turn:
                    during = _places_of(self._calls[len(self._calls) - len(calls) :])
                    turns = await probe.finish()
                    outside = _places_of(calls) + Counter(map(place_of, probe.outside)) - during
                    for place in (place for place in outside if outside[place] > self._per_turn[place] * turns):
                        self._written_later.setdefault(place, set()).update(tools)

    async def _try(self, tool: str) -> None:
        """Call a tool with the arguments that references give to other tools, where their names match."""
        task, way = self._calls_to_reach[tool]
        known = {name: value for call in self._calls[::-1] for name, value in call.arguments.items()}
        parameters = self._app.tools[tool].parameters
        arguments = {
            name: known.get(name, _made_up(parameters["properties"].get(name), task))
            for name in parameters.get("required", ())
        }
        calls: list[Call] = []
        with contextlib.suppress(InputError):  # the guard may stop a tool that no attempt will call
            async with self._conversation(task) as probe:
                for call in [*way, Call(tool, arguments)]:
                    await self._make(probe, calls, Call(call.tool, call.arguments))

    async def _make(self, probe: _Probe, earlier: list[Call], call: Call) -> None:
        await probe.run_scripted(call, self._timeout)
        self._calls.append(msgspec.structs.replace(call, changes=list(call.changes or ())))
        if probe.started_an_agent(call):
            self._delegates.add(call.tool)
        earlier.append(call)
        self._note_ways(probe, earlier)

    def _note_ways(self, probe: _Probe, calls: list[Call]) -> None:
        assert probe.task
        for name in probe.offered & self._app.tools.keys():
            self._calls_to_reach.setdefault(name, (probe.task, list(calls)))

    def _may_delegate(self, tool: str) -> bool:
        """Whether it may start an agent with further tools, and is safe to call with made-up arguments."""
        takes_a_message = len(self._app.tools[tool].parameters["properties"]) <= 1 and guessed_kind(tool) != "write"
        return tool.startswith("transfer_to_") or (takes_a_message and not self._app.reaches_outside)

    def _untried(self) -> list[str]:
        return sorted(self._calls_to_reach.keys() - {call.tool for call in self._calls})

    @contextlib.asynccontextmanager
    async def _conversation(self, task: Task, variant: int | None = None) -> AsyncIterator[_Probe]:
        """A scripted conversation. One that cannot be run to its end shows less, and is no error here."""
        try:
            probe = _Probe(self._app, await self._app.start_state(task.state))
        except ValueError as error:
            raise located(task, f"state: {error}") from None
        try:
            await probe.begin(task, variant)
            with contextlib.suppress(InfrastructureError):
                yield probe
        except InfrastructureError as error:
            raise InputError(f"the app cannot be started: {error}") from None
        finally:
            await probe._stop()

    def _unknown_names(self, free_text: Sequence[str]) -> Iterator[tuple[str, InputError | None]]:
        """A name that is like none of the app's is no error, since some conversations may offer further tools."""
        fields = {name: list(tool.parameters["properties"]) for name, tool in self._app.tools.items()}
        named: list[tuple[str, Task | None, str, Iterable[str]]] = [
            ("a rule", task, tool, arguments)
            for task, rules in [(None, self._suite.rules), *((task, task.rules) for task in self._tasks)]
            for rule in rules
            for tool, arguments in rule.arguments_named()
        ]
        named += [("free_text", None, each.rpartition(".")[0], [each.rpartition(".")[2]]) for each in free_text]
        for who, task, tool, arguments in named:
            known = fields.get(tool, []) if tool else [name for each in fields.values() for name in each]
            if tool and tool not in fields:
                name, advice, what = tool, suggestion(tool, fields), "which the app does not offer"
            elif name := min(set(arguments) - set(known), default=""):
                advice, what = suggestion(name, dict.fromkeys(known)), f"which is no argument of {tool or 'any tool'}"
            else:
                continue
            problem = f"{who} names {name!r}, {what}{advice}"
            is_certain = tool in fields or "did you mean" in advice
            yield name, (located(task, problem) if task else InputError(problem)) if is_certain else None


def _places_of(calls: Iterable[Call]) -> Counter[Tokens]:
    return Counter(place_of(change) for call in calls for change in call.changes or ())


def _made_up(schema: Any, task: Task) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    return next(iter(schema.get("enum") or ()), _MADE_UP.get(str(schema.get("type")), task.prompt or "Hello."))


def _is_bookkeeping(change: Change, task: Task) -> bool:
    """A new entry, a count, a time or the conversation's text; not another value that is overwritten."""
    if change.op != "replace":
        return change.op == "add"
    after = change.after
    said = task.prompt or SCRIPTED_OPENING, SCRIPTED_TEXT
    is_text = isinstance(after, str) and (_TIME.match(after) or any(each in after for each in said))
    is_appended = isinstance(after, str) and isinstance(change.before, str) and after.startswith(change.before)
    return bool(is_text or is_appended or type(after) in (int, float))
