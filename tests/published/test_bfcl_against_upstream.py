"""Against the installed bfcl-eval. Its checkers run in a process of their own, on answers that are made up here."""

import copy
import json
import lzma
import random
from collections import Counter
from pathlib import Path

import pytest
from bfcl_data import ask_upstream, stored, upstream_python
from chats import written
from shared_data import SHARED, needs_shared

from tracegrade import evaluate, import_traces
from tracegrade.published.bfcl.data import data_folder
from tracegrade.runner.suites import load_suite
from tracegrade.suite.matchers import example_of
from tracegrade.trace import PASSING

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

# The model handlers need every provider's SDK, and no verdict depends on them.
UPSTREAM = """
import copy, importlib, json, sys, types
from unittest.mock import MagicMock
for name in ("tenacity", "filelock", "tree_sitter", "tree_sitter_java", "tree_sitter_javascript",
             "bfcl_eval.constants.model_config"):
    sys.modules[name] = MagicMock()
from bfcl_eval.constants.enums import Language
from bfcl_eval.eval_checker.ast_eval import ast_checker as single
from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.model_handler.utils import convert_to_function_call, default_decode_ast_prompting
from bfcl_eval.utils import is_empty_output

single.MODEL_CONFIG_MAPPING = {name: types.SimpleNamespace(underscore_to_dot=name == "fc") for name in ("fc", "text")}
given = json.load(sys.stdin)

def read(folder):
    import glob
    paths = [path for path in glob.glob(folder + "/BFCL_v4_*.json") if "format" not in path]
    return {row["id"]: row for path in paths for row in map(json.loads, open(path))}

questions, answers = read(given["data"]), read(given["data"] + "/possible_answer")

def verdict(number, id, result):
    category = id.rsplit("_", 1)[0]
    if "multi_turn" in id:
        turns = [[convert_to_function_call(step) for step in turn if isinstance(step, list)] for turn in result]
        return multi_turn_checker(turns, answers[id]["ground_truth"], questions[id], category, f"m{number}")["valid"]
    try:
        if isinstance(result, str):
            calls = default_decode_ast_prompting(result)
        else:
            calls = [{name: json.loads(text)} for each in result for name, text in each.items()]
    except Exception:
        calls = []
    if "relevance" in id:
        return is_empty_output(calls) == ("irrelevance" in id)
    style = "text" if isinstance(result, str) else "fc"
    try:
        truth = answers[id]["ground_truth"]
        return single.ast_checker(questions[id]["function"], calls, truth, Language.PYTHON, category, style)["valid"]
    except (AttributeError, TypeError):  # it crashes on some odd values, which cannot be right
        return False

print(json.dumps([verdict(number, row["id"], row["result"]) for number, row in enumerate(given["rows"])]))
"""


@pytest.fixture(autouse=True)
def package(monkeypatch):
    monkeypatch.setenv("TRACEGRADE_BFCL_PYTHON", str(upstream_python()))


def own_verdicts(rows, suite, folder: Path):
    run = import_traces(written(folder / "results.json", *rows), folder / "run.db", suite=suite)
    attempts = {(each.trace.task, each.trace.trial): each for each in run.attempts()}
    seen = Counter()
    for row in rows:
        yield attempts[row["id"], seen[row["id"]]]
        seen[row["id"]] += 1


def disagreements(rows, attempts):
    theirs = ask_upstream(UPSTREAM, {"data": str(data_folder(None)), "rows": rows})
    print(f"{len(rows)} answers, of which upstream passes {sum(theirs)}")
    assert 0.1 < sum(theirs) / len(rows) < 0.9
    expected = ["passed" if valid else "failed" for valid in theirs]
    return [
        (row, each.grade.reason)
        for row, each, status in zip(rows, attempts, expected, strict=True)
        if each.status != status
    ]


def other_value(value, rng):
    if isinstance(value, dict) and value and rng.random() < 0.8:
        key = rng.choice(list(value))
        rest = {name: item for name, item in value.items() if name != key}
        return rng.choice([rest, {**value, "extra": 1}, *[{**value, key: other_value(value[key], rng)}] * 4])
    if isinstance(value, list) and value and rng.random() < 0.8:
        return rng.choice([value[::-1], value[1:], tuple(value), [other_value(value[0], rng), *value[1:]]])
    if isinstance(value, str):
        return rng.choice([value.upper(), f" {value}.", value.replace(" ", "_"), value + "s", "", [value], None])
    if isinstance(value, int | float):
        return rng.choice([float(value), int(value), bool(value), str(value), value + 1, -value])
    return rng.choice(["", [], {}, 0, None, [1], "x"])


def mutated(task, rng):
    calls = [[call.tool, example_of(dict(call.arguments))] for call in task.reference or ()]
    for call, (_, arguments) in zip(task.reference or (), calls, strict=True):
        for name, accepted in call.arguments.items():
            if accepted.options and rng.random() < 0.1:
                arguments[name] = copy.deepcopy(rng.choice(accepted.options))
    names = [each.wire_name for each in task.question.functions] + ["unknown"]
    match rng.randrange(10) if calls else rng.choice([0, 9]):
        case 0:
            calls.append(rng.choice([*calls, [rng.choice(names), {}]]))
        case 1:
            rng.choice(calls)[0] = rng.choice(names)
        case 2:
            calls.pop()
        case 9:
            pass
        case _:
            call = rng.choice(calls)
            call[1] = changed if isinstance(changed := other_value(call[1], rng), dict) else {}
    rng.shuffle(calls)
    return calls


def as_text(task, calls, rng):
    dotted = {each.wire_name: each.name for each in task.question.functions if rng.random() < 0.95}
    written = (
        f"{dotted.get(name, name)}({', '.join(f'{k}={v!r}' for k, v in given.items())})" for name, given in calls
    )
    shape = rng.choice(["[{}]"] * 6 + ["{}", "```\n[{}]\n```", "```python\n[{}]\n```", "Here: [{}]", "[{}", "[[{}]]"])
    return shape.format(", ".join(written)).replace("=5", rng.choice(["=5", "=0+5", "=+5", "=1*5"]))


@pytest.mark.parametrize("prompted", [False, True])
def test_mutated_single_turn_answers(tmp_path, prompted):
    suite, rng = load_suite("bfcl"), random.Random(prompted)
    rows = [
        {"id": task.id, "result": as_text(task, calls, rng) if prompted else stored(*calls)}
        for task in suite.tasks
        for calls in (mutated(task, rng) for _ in range(2 if task.reference else 1))
    ]
    attempts = list(own_verdicts(rows, suite, tmp_path))
    assert disagreements(rows, attempts) == []
    for each in attempts:
        if not (each.grade.scores.get("broken_abstention") or each.grade.scores.get("empty_abstention")):
            assert all(step.verdict in (None, *PASSING) for step in each.grade.steps) == (each.status == "passed")


@needs_shared
def test_the_recorded_answers_against_v4(tmp_path):
    path = SHARED / "suites" / "bfcl" / "recorded" / "gpt-4o-2024-08-06-FC.jsonl.xz"
    lines = list(map(json.loads, lzma.decompress(path.read_bytes()).splitlines()))
    attempts = own_verdicts([{"id": each["id"], "result": each["result"]} for each in lines], "bfcl", tmp_path)
    assert [each.status == "passed" for each in attempts] == [each["rechecked_on_v4"]["valid"] for each in lines]


def test_an_idle_agent_passes_the_irrelevance_tasks_alone(out):
    run = evaluate("bfcl", agent=lambda conversation, tools: "No.", trials=1, out=out)
    results = Counter((each.status, "irrelevance" in each.trace.task) for each in run.attempts())
    assert results == {("passed", True): 1124, ("failed", False): 2367}


def turns_of(task):
    return [[(call.tool, call.arguments) for call in calls] for calls in task.options.stop.__self__.reference]


@pytest.mark.parametrize(("is_idle", "status"), [(False, "passed"), (True, "failed")])
def test_multi_turn_references_and_an_idle_agent(out, is_idle, status):
    suite = load_suite("bfcl-multi-turn")
    turns = {task.id: turns_of(task) for task in suite.tasks}

    def agent(conversation, tools):
        turn = sum(message["role"] == "user" for message in conversation.messages) - 1
        for name, arguments in () if is_idle else turns[conversation.task][turn]:
            tools.call(name, arguments)
        return "Done."

    attempts = list(evaluate(suite, agent=agent, trials=1, out=out).attempts())
    assert Counter(each.status for each in attempts) == {status: 800}
    assert [
        each.trace.task
        for each in attempts
        if all(step.verdict in (None, *PASSING) for step in each.grade.steps) == is_idle
    ] == []


def test_mutated_multi_turn_answers(tmp_path):
    suite, rng, rows = load_suite("bfcl-multi-turn"), random.Random(0), []
    for task in suite.tasks:
        turns = turns_of(task)
        calls = rng.choice([each for each in turns if each])
        at = rng.randrange(len(calls))
        match rng.randrange(6):
            case 0:
                calls.pop(at)
            case 1:
                calls.insert(at, calls[at])
            case 2:
                rng.choice(turns).append(calls.pop(at))
            case 3 | 4:
                changed = other_value(calls[at][1], rng)
                calls[at] = calls[at][0], changed if isinstance(changed, dict) else {}
        rows.append({"id": task.id, "result": [[*map(stored, calls), "Done."] for calls in turns]})
    assert disagreements(rows, own_verdicts(rows, suite, tmp_path)) == []
