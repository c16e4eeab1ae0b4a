"""On a made-up service in the package's layout. The heavy tests use the real package."""

import pytest
from bfcl_data import function, stored
from chats import written

from tracegrade import Model, audit, evaluate, explain, from_openai_agents, grade, import_traces
from tracegrade.errors import InputError
from tracegrade.published.bfcl import multi_turn
from tracegrade.testing import MockServer, completion, in_order

SUITE = "bfcl-multi-turn"
FILES = {
    "mpmath.py": "",
    "bfcl_eval/__init__.py": "",
    "bfcl_eval/constants/default_prompts.py": (
        'MAXIMUM_STEP_LIMIT = 3\nDEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC = "Try again."'
    ),
    "bfcl_eval/constants/executable_backend_config.py": (
        'MULTI_TURN_FUNC_DOC_FILE_MAPPING = {"Jar": "jar.json"}\n'
        'CLASS_FILE_PATH_MAPPING = {"Jar": "bfcl_eval.jar"}\nSTATELESS_CLASSES = []'
    ),
    "bfcl_eval/jar.py": """
import os

class Jar:
    def _load_scenario(self, scenario, long_context):
        self.coins = scenario["coins"]

    def add(self, coins):
        if coins == "crash":
            os._exit(1)
        self.coins += coins

    def cd(self):
        self.coins = 0

    def count(self):
        return {"coins": self.coins}
""",
}
ADD, COUNT = ("add", {"coins": 2}), ("count", {})


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    root = tmp_path / "site"
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    data, id = root / "bfcl_eval" / "data", "multi_turn_miss_func_0"
    row = {
        "id": id,
        "question": [[{"role": "user", "content": "Add two."}], [{"role": "user", "content": "How many?"}], []],
        "initial_config": {"Jar": {"coins": 1}},
        "involved_classes": ["Jar"],
        "missed_function": {"2": ["count"]},
    }
    written(data / "BFCL_v4_multi_turn_miss_func.json", row)
    answer = {"id": id, "ground_truth": [["add(2)"], [], ["count()"]]}
    written(data / "possible_answer" / "BFCL_v4_multi_turn_miss_func.json", answer)
    written(data / "multi_turn_func_doc" / "jar.json", function("count"), function("add", coins="integer"))
    monkeypatch.setenv("PYTHONPATH", str(root))
    monkeypatch.delenv("TRACEGRADE_BFCL_PYTHON", raising=False)
    monkeypatch.syspath_prepend(root)
    return root


def played(out, *turns):
    offered = []

    def agent(conversation, tools):
        offered.append(list(tools))
        for name, arguments in turns[len(offered) - 1]:
            tools.call(name, arguments)
        return "Done."

    (attempt,) = evaluate(SUITE, agent=agent, trials=1, out=out).attempts()
    assert offered == [["add"], ["add"], ["add", "count"]][: len(offered)]
    return attempt


def test_a_scripted_model_is_offered_the_withheld_function_in_its_turn(out):
    said = completion("Done.")
    with MockServer(in_order(completion(calls=[ADD]), said, said, completion(calls=[COUNT]), said)) as server:
        run = evaluate(SUITE, model=Model("openai/mock", base_url=server.url), trials=1, out=out, preflight=False)
    assert [len(body["tools"]) for body in server.requests] == [1, 1, 1, 2, 2]
    assert [each["content"] for each in server.requests[-1]["messages"]] == [
        *("Add two.", None, "None", "Done.", "How many?", "Done."),
        *("Try again.", None, '{"coins": 3}'),
    ]
    assert [each.status for each in grade(run).attempts()] == ["passed"]
    assert run.state_at("multi_turn_miss_func_0") == {"Jar": {"coins": 3}}


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        ([[("add", {"coins": "x"}), ADD], [], [COUNT]], None),
        ([[("add", {"coins": "crash"}), ADD], [], [COUNT]], None),
        ([[ADD], [], [COUNT] * 9], None),
        ([[], [ADD], [COUNT]], "after turn 1, no call was made"),
        ([[ADD, ADD], [], [COUNT]], "after turn 1, /Jar/coins is 5, and the reference has 3"),
        ([[ADD], [], [("add", {"coins": 0})]], "after turn 3, no call has given the result of count"),
        ([[ADD], [("add", {"coins": 0})] * 4, [COUNT]], "the agent took more than 3 steps in turn 2"),
    ],
)
def test_each_turn_is_checked(out, turns, reason):
    attempt = played(out, *turns)
    assert attempt.status == ("failed" if reason else "passed")
    assert (attempt.grade.reason or "").startswith(reason or "")
    assert (multi_turn.GAVE_UP in attempt.trace.calls[0].result) == ("crash" in str(turns))


def test_a_framework_s_agent_is_equipped_anew_for_a_withheld_function(out):
    sdk = pytest.importorskip("agents")
    from openai import AsyncOpenAI

    said = completion("Done.")
    with MockServer(in_order(completion(calls=[ADD]), said, said, completion(calls=[COUNT]), said)) as server:
        model = sdk.OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=server.url, api_key="none"))
        run = evaluate(
            SUITE, agent=from_openai_agents(sdk.Agent("jar", model=model), add_tools=True), trials=1, out=out
        )
    assert [len(body["tools"]) for body in server.requests] == [1, 1, 1, 2, 2]
    assert len(server.requests[-1]["messages"]) == 9
    assert [each.status for each in run.attempts()] == ["passed"]


def test_a_right_call_that_comes_late_leaves_a_step_at_fault(out):
    assert played(out, [], [ADD], [COUNT]).grade.steps[0].verdict == "skipped_tool"


def test_audit():
    found = audit(SUITE)
    assert (found["findings"], found["idle_floor"]["numerator"], found["skipped"]) == ([], 0, [])


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ([[stored(ADD), "Done."], ["I cannot."], [stored(COUNT), "Three."]], "passed"),
        ([["[add(coins=2)]", "Done."], ["I cannot."], ["[count()]", "Three."]], "passed"),
        ([[stored(ADD, ("add", "{"))], ["I cannot."], [stored(COUNT)]], "failed"),
        ([[stored(ADD, COUNT)]], "failed"),
    ],
)
def test_result_files(tmp_path, out, result, status):
    path = written(tmp_path / "result.json", {"id": "multi_turn_miss_func_0", "result": result})
    (attempt,) = import_traces(path, out).attempts()
    assert (attempt.status, attempt.trace.divergences) == (status, [])


def test_an_import_replays_changes_of_directory(package, tmp_path, out):
    functions = function("count"), function("add", coins="integer"), function("cd")
    written(package / "bfcl_eval" / "data" / "multi_turn_func_doc" / "jar.json", *functions)
    result = [[stored(("cd", {}), ADD)], ["I cannot."], [stored(COUNT)]]
    run = import_traces(written(tmp_path / "result.json", {"id": "multi_turn_miss_func_0", "result": result}), out)
    for each in (lambda: run, lambda: grade(run)):
        assert [attempt.trace.divergences for attempt in each().attempts()] == [[]]
        assert run.state_at("multi_turn_miss_func_0") == {"Jar": {"coins": 2}}


def test_without_the_package(package, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    with pytest.raises(InputError, match="pip install --no-deps bfcl-eval"):
        audit(SUITE, data=package)


def test_failed_turns_are_repaired_in_their_own_turn(out):
    three, nothing = ("add", {"coins": 3}), ("add", {"coins": 0})
    cases = [
        ([[], [ADD], [COUNT]], [("move", "add", 1)]),
        ([[ADD], [], []], [("insert", "count", 3)]),
        ([[three], [], []], [("change_arguments", "add", None), ("insert", "count", 3)]),
        ([[ADD], [three], [COUNT]], [("drop", "add", None)]),  # the second turn has no goal of its own
        ([[ADD], [nothing] * 4, [COUNT]], [("insert", "count", 3)]),  # it was stopped before the third turn
    ]

    def agent(conversation, tools):
        turn = sum(each["role"] == "user" for each in conversation.messages)
        for name, arguments in cases[conversation.trial][0][turn - 1]:
            tools.call(name, arguments)
        return "Done."

    found = explain(evaluate(SUITE, agent=agent, trials=len(cases), out=out))["attempts"]
    edits = [[(edit["kind"], edit["tool"], edit.get("turn")) for edit in each["edits"]] for each in found]
    assert edits == [repair for _, repair in cases]
    assert "too late" in found[0]["explanation"] and "moved to turn 1" in found[0]["explanation"]
    assert [each["broke_at"] for each in found[:4]] == [1, 4, 1, 3]
