"""Adds to explanations what has changed for the agent that erred, since a run in which the task passed."""

from collections.abc import Sequence

from ..._util.values import scalars
from ...store.differences import same_tasks, whole_run_info
from ...store.run import Run, read_statuses, read_tasks
from ..prompts import PromptEdit, PromptHistory
from .attempt import AttemptExplanation
from .quotes import is_mentioned, words_in
from .sentences import changed_since


class Baseline:
    """An earlier run. Only the tasks that are the same in both runs count, and it is refused if none is."""

    def __init__(self, earlier: Run, run: Run) -> None:
        whole_run_info(earlier)
        self._earlier, self._run = earlier, run
        self._tasks = same_tasks(earlier.path, read_tasks(earlier), run.path, read_tasks(run), allow_others=True)

    def add_changes(self, explanations: Sequence[AttemptExplanation]) -> None:
        tasks = self._tasks & {each["task"] for each in explanations}
        history = PromptHistory(self._earlier, self._run, self._tasks if tasks else ())
        for each in (each for each in explanations if each["task"] in tasks):
            statuses = list(read_statuses(self._earlier, each["task"]).values())
            if passed := statuses.count("passed"):
                root = each["root"]
                steps = [step for step in (each["broke_at"], root and root["step"]) if step]
                changes = history.edits(self._run.attempt(each["task"], each["trial"]).trace, steps)
                each["prompt_changes"] = changes = sorted(changes, key=lambda change: -_bearing(change, each))
                where = f"{passed} of {len(statuses)} trials of " * (len(statuses) > 1) + self._earlier.path.name
                each["explanation"] += " " + changed_since(where, changes)


def _bearing(change: PromptEdit, explanation: AttemptExplanation) -> int:
    """How closely a change bears on the mistakes: it is to their tool, or its lines name their words and values."""
    tools = {each["tool"] for each in explanation["mistakes"]} - {None}
    terms = {word for each in explanation["mistakes"] for word in words_in(each["detail"])}
    terms |= {value for edit in explanation["edits"] or () for value in scalars(edit["arguments"])}
    text = " ".join(change["removed"] + change["added"]).casefold()
    return 3 * (change["tool"] in tools) + sum(is_mentioned(text, term) for term in terms)
