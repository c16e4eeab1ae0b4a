"""Wraps upstream's judge, so that its questions for a model are answered from a table or else recorded."""

import hashlib
import json
from functools import partial
from typing import Any

from .package import judgment, types


def no_model(*arguments: Any, **options: Any) -> None:
    """Keeps the package from setting up its default model, which is hosted."""
    raise SystemExit("the judge asked a model in a way that tracegrade does not know; use version 1.2.0")


class JudgeAdapter:
    """Takes over a scenario's judge, and records its first failure and its unanswered questions."""

    def __init__(self, scenario: Any, answers: dict[str, str]) -> None:
        self._scenario, self._judge, self._answers = scenario, scenario.judge, answers
        self.questions: dict[str, dict[str, Any]] = {}  # those without an answer, in the order of asking
        self.failure: str | None = None  # the first
        self._assumed = False
        self._judge_turn, self._judge.inner_call = self._judge.inner_call, self._turn
        for tool, judges in self._judge.event_judges[types.EventType.AGENT].tool_judges.items():
            judges.soft_judge.subtask_extractor.engine = partial(self._answer, tool, [])
            for checker in judges.soft_judge.llm_checkers.values():
                checker.judge.engine = partial(self._answer, tool, [checker.success_str, checker.failure_str])

    def conclude(self, env: Any) -> str | None:
        """Why the attempt fails, or None."""
        if self.failure is None and not self._scenario.validate(env).success and self.failure is None:
            turns = self._scenario.nb_turns
            return f"the attempt: it ended in turn {self._judge.state.turn_idx + 2} of the scenario's {turns}"
        return self.failure

    def _turn(self, env: Any) -> Any:
        self._assumed = False
        try:
            ruling = self._judge_turn(env)
        except Exception as error:  # as on a date in another format; upstream fails the attempt too
            ruling = judgment.Judgment(False, f"it could not compare the calls: {type(error).__name__}: {error}")
        if ruling.success:
            return ruling
        self.failure = self.failure or f"turn {self._judge.state.turn_idx + 1}: {_in_words(ruling.failure)}"
        # An assumed yes may have paired the wrong calls. The scenario goes on, and a real answer settles it later.
        return judgment.Judgment(True) if self._assumed else ruling

    def _answer(self, tool: str, markers: list[str], messages: list[dict[str, str]], **options: Any) -> Any:
        key = hashlib.sha256(json.dumps(messages).encode()).hexdigest()
        if key in self._answers:
            return self._answers[key], None
        system, *examples, question = messages
        shown = [f"Example {'input' if each['role'] == 'user' else 'reply'}:\n{each['content']}" for each in examples]
        self._assumed = True
        self.questions[key] = {
            "key": key,
            "subject": f"turn {self._judge.state.turn_idx + 1}: the free text of {tool} agrees with the oracle's",
            "instructions": "\n\n".join([system["content"], *shown]),
            "data": question["content"],
            "markers": markers,  # for yes and for no; none where the reply is text for a later question
        }
        return markers[0] if markers else "", None


def _in_words(failure: Any) -> str:
    if isinstance(failure, judgment.OracleEventMatchingFailure):
        tool = failure.oracle_tool_name
        kinds = {each.failure_type.name for each in failure.comparison_failures if each.agent_tool_name == tool}
        why = "is out of order" if "CAUSALITY" in kinds else "differs in its arguments or its time"
        wanted = ", ".join(f"{name}={value[:120]}" for name, value in failure.oracle_tool_args.items())
        return f"no call matches the oracle's {tool}({wanted}); the agent's call {why}"
    if isinstance(failure, judgment.EnvOracleMatchingFailure):
        return f"it ended before the scenario's event {failure.oracle_event_id}"
    if isinstance(failure, judgment.ToolCallCountsFailure):
        return _counts_in_words(failure)
    return " ".join(str(failure).removeprefix("Failure:").split())


def _counts_in_words(failure: Any) -> str:
    made, wanted = failure.agent_counter, failure.oracle_counter
    counts = [(f"successful {tool}", made[tool], wanted[tool]) for tool in sorted({*made, *wanted})]
    if not 0 <= failure.agent_aui_count - failure.oracle_aui_count <= failure.extra_send_message_to_user_allowed:
        counts.append(("sent to the user", failure.agent_aui_count, failure.oracle_aui_count))
    return "; ".join(f"{ours} {what}, the oracle has {theirs}" for what, ours, theirs in counts if ours != theirs)
