"""`run --reuse`: answers model requests from the same task and trial of an earlier run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from .._util.json_text import decode as decode_json
from .._util.json_text import encode
from ..agents.model_calls import as_replied, request_key
from ..errors import InputError
from ..grading.answer_key import AnswerKey
from ..store.run import Run, decode, read_info, read_judgements, rows
from ..trace import Judgement, ModelCall, Trace
from .substitution import Substitution

_PINNED = re.compile(r"20\d\d-?[01]\d-?[0-3]\d|-(?:[01]\d[0-3]\d|2\d[01]\d|00\d)(?:-preview)?$|^ft:|@[\da-f]{7}")

_NOT_SAID = ("usage", "created", "created_at", "completed_at", "asked_at")  # fields about a reply


class ReusedRun:
    """The run that replies are taken from. An attempt of it is read when it is needed."""

    def __init__(self, run: Run) -> None:
        if reason := _why_not_reusable(run):
            raise InputError(f"{run.path} cannot be reused: {reason}")
        self.run = run
        self.models: dict[str, None] = {}  # those whose replies were reused
        self.judgements: dict[tuple[str, int], list[Judgement]] = defaultdict(list)
        for judgement in read_judgements(run):
            if not judgement.error:
                self.judgements[judgement.task, judgement.trial].append(judgement)

    @property
    def notes(self) -> list[str]:
        return [
            f"Replies of {model} were reused, and that name may be an alias which now means another model. "
            "Name a dated version, or run without --reuse from time to time."
            for model in self.models
            if not _PINNED.search(model)
        ]

    def attempt(self, trace: Trace, key: AnswerKey) -> "ReusedAttempt | None":
        """The earlier attempt at this trace's task and trial, if there is one."""
        found = list(rows(self.run, "SELECT trace FROM traces WHERE task = ? AND trial = ?", trace.task, trace.trial))
        return ReusedAttempt(self, decode(self.run, found[0][0], Trace), trace, key) if found else None


def _why_not_reusable(run: Run) -> str | None:
    info = read_info(run)
    if "fork" in info.config:
        return "it is a fork, whose trials all share their first steps"
    if info.imported:
        return "it was imported, so its model requests are not known"
    if not list(rows(run, "SELECT 1 FROM traces LIMIT 1")):
        return "it has no finished attempt"
    if not info.logs_model_calls:
        return "it was made by an earlier release, which kept no record of model requests. Any new run can be reused"
    return None


class ReusedAttempt:
    """An earlier attempt's replies and verdicts, as this attempt would have got them."""

    def __init__(self, source: ReusedRun, earlier: Trace, trace: Trace, key: AnswerKey) -> None:
        self._source, self._earlier = source, earlier
        self._substitution = Substitution(earlier, trace, key.start, key.solution.variation)
        self._steps = {step.index: step for step in earlier.steps}
        self._calls: dict[str, list[ModelCall]] = defaultdict(list)
        for call in earlier.model_calls:
            self._calls[call.key].append(call)

    def take(self, request: bytes, model: str) -> ModelCall | None:
        """The call that made the same request, with this attempt's ids in its reply. Each is given once."""
        text = request.decode()
        as_earlier = self._substitution.as_earlier(text)
        if as_earlier is None or not (calls := self._calls.get(request_key(as_earlier.encode()))):
            return None
        call = calls.pop(0)
        stored = call.reply
        if isinstance(stored, int):
            stored = as_replied(self._steps[stored]) if stored in self._steps else None
        if not isinstance(stored, dict) or (reply := self._as_now(stored, text)) is None:
            return None
        self._source.models[model] = None
        return msgspec.structs.replace(call, reply=reply, asked_at=call.asked_at or self._earlier.started_at)

    def judgement(self, question: str, key_of: Callable[[str], str], model: str, route: str | None) -> Judgement | None:
        """The judge's answer to the same question. `key_of` gives the key of a question."""
        as_earlier = self._substitution.as_earlier(question)
        key = as_earlier and key_of(as_earlier)
        stored = self._source.judgements.get((self._earlier.task, self._earlier.trial), [])
        if (found := next((each for each in reversed(stored) if (each.key, each.route) == (key, route)), None)) is None:
            return None
        if (answer := self._as_now(msgspec.to_builtins(found), question)) is None:
            return None
        self._source.models[model] = None
        changes = {"key": key_of(question), "asked_at": found.asked_at or self._earlier.started_at}
        return msgspec.convert(answer | changes, Judgement)

    def _as_now(self, stored: dict[str, Any], request: str) -> dict[str, Any] | None:
        holder = "body" if "body" in stored else None
        whole = stored[holder] if holder else stored
        said = {name: value for name, value in whole.items() if name not in _NOT_SAID}
        before = encode(said).decode()
        # A secret that the run file left out cannot be given back, unless the model was not shown it either.
        if any(marker not in request for marker in re.findall(r"\[redacted[\w:.]*\]", before)):
            return None
        if (after := self._substitution.as_now(before, request)) is None:
            return None
        renamed = decode_json(after.encode())
        if renamed is None or list(_signed(renamed)) != list(_signed(said)):
            return None
        return stored | ({holder: whole | renamed} if holder else renamed)


def _signed(value: Any) -> Iterator[dict[str, Any]]:
    """The thinking blocks that their provider takes back only unchanged."""
    if isinstance(value, dict) and value.get("signature") and "type" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _signed(item)
