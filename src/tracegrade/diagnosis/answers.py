"""Whether a proposed prompt quotes a task's answer, with which it could pass that task and teach the agent nothing."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._util.values import brief, is_number, scalars
from ..grading.evidence import mentions
from ..suite.matchers import spec_of
from ..suite.suite import Suite
from ..suite.task import Task
from ..trace import ToolInfo

_SMALL = 10  # up to this, a whole number is more likely to number a list or to count


class Answers:
    """The values in a suite's references, `expect` and `says`, its answer key and its canary.

    `known` is what the agent is shown anyway: its texts, and its tools' schemas.
    """

    def __init__(self, suite: Suite, tools: Mapping[str, ToolInfo], known: str) -> None:
        tasks: dict[Any, list[str]] = {}
        for task in suite.tasks:
            for value in dict.fromkeys(_values(task, tools)):
                tasks.setdefault(value, []).append(task.id)
        self._whose = {value: f"task {ids[0]}" for value, ids in tasks.items() if _is_particular(value, len(ids))}
        self._whose |= dict.fromkeys(filter(None, [suite.canary, *suite.answer_key]), "the suite")
        self._known = known.casefold()

    def quoted_in(self, text: str) -> str | None:
        """Says which answer the text quotes, if any."""
        text = re.sub(r"\{\{\w+\}\}", " ", text).casefold()
        for value, whose in self._whose.items():
            if mentions(text, value) and not mentions(self._known, value):
                return f"it quotes {brief(value)}, from the answer of {whose}"
        return None


def _values(task: Task, tools: Mapping[str, ToolInfo]) -> Iterator[Any]:
    for call in task.reference or ():
        free = tools.get(call.tool, ToolInfo()).free_text
        yield from scalars([value for name, value in call.spec()["arguments"].items() if name not in free])
    yield from scalars([spec_of(task.expect), spec_of(task.says)])


def _is_particular(value: Any, tasks: int) -> bool:
    """Words that several tasks' answers share, such as the name of a queue, are a rule that a prompt may state."""
    if is_number(value):
        return bool(abs(value) > _SMALL or value != int(value))
    return tasks == 1 or bool(re.search(r"[\d@]", value))
