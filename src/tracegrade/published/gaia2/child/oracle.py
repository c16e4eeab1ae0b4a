"""The oracle's events as calls that an agent could make, with the waits between them and real ids for placeholders."""

import math
from typing import Any

from .package import MESSAGE_TOOL, WAIT_TOOL, arguments_of, checkers_of, types, utils
from .simulation import SECONDS_PER_CALL, Simulation

_SLACK = 5  # seconds by which a call may be early without a wait; the judge allows 10


def oracle_calls(simulation: Simulation) -> list[dict[str, Any]]:
    """Run the oracle in a simulation, and return the calls that it made."""
    return _Oracle(simulation).run()


class _Oracle:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._scenario = simulation, simulation.scenario
        self._log = simulation.scenario.oracle_run_event_log
        self._events = {event.event_id: event for event in simulation.scenario.events}
        self._calls: list[dict[str, Any]] = []
        self._made_at: dict[str, float] = {}
        self._results: dict[str, Any] = {}

    def run(self) -> list[dict[str, Any]]:
        for done in self._in_order():
            name = f"{done.app_name()}__{done.function_name()}"
            event = self._events[done.event_id]
            self._wait_for(self._awaited(event, name))
            self._wait_until_due(event)
            if tool := self._simulation.tool(name):
                checkers = checkers_of(tool)
                compare = None if checkers is None else list(checkers)
                self._results[done.event_id] = self._call(name, self._arguments(tool, done.action.args), compare)
            self._made_at[done.event_id] = self._simulation.now
        return self._calls

    def _in_order(self) -> list[Any]:
        """By turn and time, with the message that ends a turn last, and nothing before what it depends on."""
        turns = self._scenario.event_id_to_turn_idx
        depths: dict[str, int] = {}
        for event in self._scenario.events:  # the importer lists them after their dependencies
            depths[event.event_id] = 1 + max((depths.get(each.event_id, 0) for each in event.dependencies), default=0)

        def place(done: Any) -> tuple[int, bool, float, int]:
            is_message = done.function_name() == "send_message_to_user"
            return turns[done.event_id], is_message, done.event_time, depths[done.event_id]

        return sorted((done for done in self._log if done.event_type == types.EventType.AGENT), key=place)

    def _awaited(self, event: Any, tool: str) -> set[str]:
        """A call waits for the events that it depends on, and a message for all those of its turn."""
        turns = self._scenario.event_id_to_turn_idx
        others = {done.event_id for done in self._log if done.event_type != types.EventType.AGENT}
        if tool == MESSAGE_TOOL:
            return {id for id in others if turns[id] == turns[event.event_id]}
        return others & {each.event_id for each in event.dependencies}

    def _times(self) -> dict[str, float]:
        return {done.event_id: done.event_time for done in self._simulation.env.event_log.list_view()} | self._made_at

    def _wait_for(self, awaited: set[str]) -> None:
        while not self._simulation.ended and awaited - self._times().keys():
            due = [
                each.event_time for each in self._simulation.env.event_queue.list_view() if type(each) is types.Event
            ]
            self._wait(min(due, default=self._simulation.now + self._scenario.duration))

    def _wait_until_due(self, event: Any) -> None:
        if event.event_time_comparator == types.EventTimeComparator.LESS_THAN:
            return
        if event.event_relative_time is None:
            due = event.event_time
        else:
            times = self._times()
            before = [times[each.event_id] for each in event.dependencies if each.event_id in times]
            due = max(before, default=self._scenario.start_time) + event.event_relative_time
        while not self._simulation.ended and due - self._simulation.now - SECONDS_PER_CALL > _SLACK:
            self._wait(due - SECONDS_PER_CALL)

    def _wait(self, until: float) -> None:
        self._call(WAIT_TOOL, {"timeout": max(0, math.ceil(until - self._simulation.now - SECONDS_PER_CALL))}, [])

    def _arguments(self, tool: Any, given: dict[str, Any]) -> dict[str, Any]:
        return {
            name: utils.make_serializable(self._resolved(given[name]))
            for name, argument in arguments_of(tool).items()
            if name in given and not (argument.has_default and given[name] == argument.default)
        }

    def _resolved(self, value: Any) -> Any:
        """`{{id}}` stands for what that event returned, and `{{id.key}}` for a part of it."""
        text = value.strip() if isinstance(value, str) else ""
        if not (text.startswith("{{") and text.endswith("}}")):
            return value
        id, *keys = text[2:-2].split(".")
        results = {done.event_id: done.metadata.return_value for done in self._simulation.env.event_log.list_view()}
        found = (results | self._results).get(id, value)
        for key in keys:
            found = found.get(key, value) if isinstance(found, dict) else value
        return found

    def _call(self, tool: str, arguments: dict[str, Any], compare: list[str] | None) -> Any:
        answer = self._simulation.call(tool, arguments)
        self._calls.append(
            {"tool": tool, "arguments": arguments, "compare": compare, "failed": answer.failed, "text": answer.text}
        )
        return answer.value
