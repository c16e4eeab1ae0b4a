"""The search for better texts: GEPA (Agrawal et al., 2025), with replayed repairs as its feedback."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from .._util.values import shorten
from ..agents.texts import PLACEHOLDER, POLICY, Replacement, Texts
from ..trace import Attempt, Message, Trace
from .explain.attempt import AttemptExplanation
from .fork import policy_of

Candidate = dict[str, str]  # each text by its key

_MINIBATCH = 5
_WIDTH = 400
_MOST_LINES = 30
_REQUEST = """\
An AI agent failed some tasks. This is {what}:
```
<curr_param>
```

Each example shows a failed attempt, and what would have made it pass.

<side_info>
Rewrite the text so that the agent gets tasks like these right. Work out the general rule behind each failure, and \
state it briefly. Keep what the text already says, unless it is wrong. Do not quote any example's ids, names, amounts \
or answers: the text will be tested on other tasks.{placeholders}

Reply with the whole new text between two lines of ```."""


class Proposal(TypedDict):
    """A new `text` for the prompt or tool `name`. It `passed` that many of the search's `tasks` on which it was tried.

    A rejected one was not tried, and `reason` says why.
    """

    name: str
    text: str
    outcome: Literal["kept", "no better", "rejected"]
    reason: str | None
    passed: int
    tasks: int


@dataclass(frozen=True)
class Result:
    """An attempt at a task, and a function that explains its failure."""

    attempt: Attempt
    explain: Callable[[], AttemptExplanation]


class Search:
    """GEPA's adapter.

    Args:
        first: an attempt with the starting texts at each task of the search.
        run: makes one attempt at each of some tasks.
        propose: asks the proposer.
        quotes: says which answer a text quotes, if any.
    """

    def __init__(
        self,
        start: Texts,
        first: Mapping[str, Result],
        run: Callable[[Texts, Sequence[str]], Mapping[str, Result]],
        propose: Callable[[str], str],
        quotes: Callable[[str], str | None],
    ) -> None:
        self._start, self._run, self._propose, self._quotes = start, run, propose, quotes
        self._seed = {key: entry.new for key, entry in start.entries.items()}
        self._tasks = list(first)
        self._results = {_id(self._seed): dict(first)}  # no text is paid for twice on one task
        self._tries: Counter[str] = Counter()
        self._proposed: list[tuple[str, Candidate, str | None]] = []  # the key, the candidate, why it was rejected
        self._spent = 0
        self.error: Exception | None = None  # of the proposer

    @property
    def best(self) -> Texts | None:
        """The texts that have passed most tasks so far, or None if none beat the starting ones."""
        whole = [child for _, child, why in self._proposed if not why and self._tried(child) == len(self._tasks)]
        best = max([self._seed, *whole], key=self._passed)  # the earliest among equals, which has the fewest edits
        return None if best is self._seed else self._texts(best)

    def run(self, budget: int, most_proposals: int, seed: int) -> list[Proposal]:
        """Search, with at most `budget` attempts."""
        from gepa.api import optimize

        def is_over(gepa_state: Any) -> bool:
            # A round tries one new candidate, on each task at most once.
            is_spent = budget - self._spent < len(self._tasks) or len(self._proposed) >= most_proposals
            failing = [self._failures(each) for each in gepa_state.program_candidates]
            is_stuck = gepa_state.i > 10 * most_proposals * len(self._tasks)
            return is_spent or is_stuck or not all(failing) or self.error is not None

        adapter: Any = self
        found: Any = optimize(
            self._seed,
            self._tasks,
            adapter=adapter,
            module_selector=adapter._choose,
            reflection_minibatch_size=min(_MINIBATCH, len(self._tasks)),
            stop_callbacks=[is_over],
            logger=_Silent(),
            seed=seed,
        )
        return [self._outcome(*each, found.candidates) for each in self._proposed]

    def evaluate(self, batch: list[str], candidate: Candidate, capture_traces: bool = False) -> Any:
        from gepa.core.adapter import EvaluationBatch

        known = self._results.setdefault(_id(candidate), {})
        if missing := [task for task in dict.fromkeys(batch) if task not in known]:
            self._spent += len(missing)
            known |= self._run(self._texts(candidate), missing)
        results = [known[task] for task in batch]
        scores = [float(each.attempt.status == "passed") for each in results]
        return EvaluationBatch(batch, scores, [each for each in results if each.attempt.status == "failed"])

    def make_reflective_dataset(self, candidate: Candidate, batch: Any, keys: list[str]) -> dict[str, Any]:
        failed = {each.attempt.trace.task: each for each in batch.trajectories}.values()
        examples = [
            {"Attempt": _transcript(each.attempt.trace), "Feedback": _feedback(each.explain())} for each in failed
        ]
        return dict.fromkeys(keys, examples)

    def propose_new_texts(self, candidate: Candidate, examples: Mapping[str, Any], keys: list[str]) -> Candidate:
        from gepa.strategies.instruction_proposal import InstructionProposalSignature

        [key] = keys
        section, _, name = key.partition(".")
        what = f"the description of its tool {name}" if section == "tools" else "its system prompt"
        kept = set(PLACEHOLDER.findall(candidate[key]))
        rule = " Keep each placeholder in double braces: it is filled in for each request." * bool(kept)
        request = InstructionProposalSignature.prompt_renderer(
            {
                "current_instruction_doc": candidate[key],
                "dataset_with_feedback": examples[key],
                "prompt_template": _REQUEST.format(what=what, placeholders=rule),
            }
        )
        try:
            reply = self._propose(str(request))
        except Exception as error:  # GEPA would log it and ask again
            self.error = error
            return {}
        text = InstructionProposalSignature.output_extractor(reply)["new_instruction"]
        child = candidate | {key: text}
        if not text:
            why: str | None = "it is empty, or was cut off"
        elif set(PLACEHOLDER.findall(text)) != kept:
            why = "it does not keep the placeholders"
        elif _id(child) in self._results:
            why = "it was tried already"
        else:
            why = self._quotes(text)
        self._proposed.append((key, child, why))
        return {} if why else {key: text}

    def _choose(self, state: Any, failed: list[Result], scores: Any, index: int, candidate: Candidate) -> list[str]:
        """Of the texts that the model had before it where it went wrong, the one that was rewritten least often."""
        shown = Texts({key: Replacement(text, text) for key, text in candidate.items()})
        blamed = [shown.find(*text) for each in failed for text in _blamed(each.attempt.trace, each.explain(), shown)]
        key = min([key for key in blamed if key] or candidate, key=self._tries.__getitem__)
        self._tries[key] += 1
        return [key]

    def _texts(self, candidate: Candidate) -> Texts:
        return Texts({key: Replacement(text, self._start.entries[key].old) for key, text in candidate.items()})

    def _tried(self, candidate: Candidate) -> int:
        return len(self._results.get(_id(candidate), ()))

    def _passed(self, candidate: Candidate) -> int:
        return sum(each.attempt.status == "passed" for each in self._results.get(_id(candidate), {}).values())

    def _failures(self, candidate: Candidate) -> int:
        return sum(each.attempt.status == "failed" for each in self._results[_id(candidate)].values())

    def _outcome(self, key: str, candidate: Candidate, why: str | None, kept: list[Candidate]) -> Proposal:
        tried = 0 if why else self._tried(candidate)
        return {
            "name": key,
            "text": candidate[key],
            "outcome": "rejected" if why else "kept" if candidate in kept else "no better",
            "reason": why,
            "passed": self._passed(candidate) if tried else 0,
            "tasks": tried,
        }


class _Silent:
    def log(self, message: str) -> None:
        """GEPA prints every step otherwise."""


def _id(candidate: Candidate) -> tuple[str, ...]:
    return tuple(candidate.values())


def _blamed(trace: Trace, explanation: AttemptExplanation, shown: Texts) -> Iterator[tuple[str, str]]:
    """The tools whose arguments a repair changes, then the prompt, then the repair's other tools."""
    edits = explanation["edits"] or []
    step = next((each for each in trace.steps if each.index == explanation["broke_at"]), None)
    agent = trace.agents[step.exchange.agent] if step and step.exchange else next(iter(trace.agents), None)
    described = {f"tools.{each['function']['name']}": each["function"] for each in (agent.tools if agent else ())}

    def tools(has_wrong_arguments: bool) -> Iterator[tuple[str, str]]:
        for edit in edits:
            if (edit["kind"] == "change_arguments") == has_wrong_arguments:
                key = f"tools.{edit['tool']}"
                own = shown.entries[key].new if key in shown.entries else ""
                yield key, described.get(key, {}).get("description", own)

    yield from tools(True)
    yield (f"prompts.{agent.name}", agent.prompt) if agent else (POLICY, policy_of(trace.events) or "")
    yield from tools(False)


def _transcript(trace: Trace) -> str:
    lines = []
    for event in trace.events:
        if isinstance(event, Message):
            lines += [f"User: {shorten(event.text, _WIDTH)}"] * (event.role == "user")
            continue
        for call in event.calls:
            arguments = shorten(call.raw_arguments or json.dumps(call.arguments, ensure_ascii=False), _WIDTH)
            lines.append(f"Step {event.index}: {call.tool} {arguments} -> {shorten(call.result or '', _WIDTH)}")
        lines += [f"Step {event.index}, to the user: {shorten(event.text, _WIDTH)}"] * bool(event.text)
    half = _MOST_LINES // 2
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[:half], "…", *lines[-half:]])


def _feedback(explanation: AttemptExplanation) -> str:
    repair = [
        f"Repair: {edit['kind'].replace('_', ' ')} at step {edit['step']}: {edit['tool']} "
        + shorten(json.dumps(edit["arguments"], ensure_ascii=False), _WIDTH)
        for edit in explanation["edits"] or ()
    ]
    return "\n".join([explanation["explanation"], *repair])
