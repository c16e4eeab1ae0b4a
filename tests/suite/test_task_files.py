import inspect
import json
import re
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from tracegrade.suite.calls import ReferenceCall, call
from tracegrade.suite.matchers import absent, added, any_of, approx, regex, spec_of, unordered
from tracegrade.suite.rules import at_most, never_call, require_before
from tracegrade.suite.schema import SCHEMA, TASK_KEYS
from tracegrade.suite.task import SimulatedUser, Task

MANUAL = Path(__file__).parents[2] / "docs/reference/task-files.md"
TASKS = "[{id: t, prompt: Hi, says: x}]"
WITH_SUITE = """
    from env import *
    suite = Suite("s", shop, [Task("own", "Hi", says="x")], policy="Be kind.", ignore=["/log"],
                  rules=[never_call("issue_refund")], exact_numbers=True)
"""


def task_with(lines):
    return "- id: t\n  prompt: Hi\n" + "".join(f"  {line}\n" for line in lines.splitlines())


def test_every_argument_of_a_task_is_a_key():
    assert [*TASK_KEYS, "options"] == list(inspect.signature(Task).parameters)


def test_the_published_schema_is_current_and_accepts_the_example():
    published = json.loads((MANUAL.parents[1] / "task-file.schema.json").read_text())
    assert published == SCHEMA, "run: python -m tracegrade.suite.schema > docs/task-file.schema.json"
    example = YAML(typ="safe").load(MANUAL.parents[2] / "examples" / "refunds.yaml")
    assert jsonschema_rs.meta.is_valid(published)
    assert jsonschema_rs.is_valid(published, example)
    assert not jsonschema_rs.is_valid(published, example | {"polcy": "x"})


@pytest.mark.parametrize("name", ["t.json", "t.yaml"])
def test_specs_read_back_as_what_wrote_them(load, name):
    expect = {
        "/a": any_of(1, {"b": approx(2.5, 0.1)}),
        "/b": unordered([regex("x", example="xy"), None]),
        "/c": absent(),
        "/d": [added({"to": regex("@")}, count=2)],
    }
    reference = (
        call("get_order", order_id=any_of("😀", "A1")).expecting_error(),
        ReferenceCall("issue_refund", {"order_id": "A1", "amount": 1e-07}, compare=("amount",), actor="user"),
    )
    rules = (
        require_before("get_order", call("issue_refund", amount=5), same="order_id", gating=True),
        never_call("get_order"),
        at_most("issue_refund", 2),
    )
    written = {"id": "t", "prompt": "Hi", "expect": spec_of(expect)}
    written |= {"reference": [each.spec() for each in reference], "rules": [each.spec() for each in rules]}
    [task] = load(name, json.dumps([written])).tasks
    assert (task.expect, task.reference, task.rules) == (expect, reference, rules)


def test_short_forms(load):
    content = """
        - id: t
          notes: for the reader
          user: Be curt.
          reference:
            - get_order: {order_id: A1}
          rules:
            - never_call: {issue_refund: {amount: 5}}
            - require_before: [get_order, issue_refund]
          checks: [balanced, untouched]
          expect: {/link: {$$ref: a}}
          state: {/link: {$ref: 1.50}}
          says:
    """
    [task] = load("t.yml", content).tasks
    assert (task.user, task.says, task.defined_at) == (SimulatedUser("Be curt."), (), "t.yml:2")
    assert task.reference == (call("get_order", order_id="A1"),)
    assert task.rules == (never_call(call("issue_refund", amount=5)), require_before("get_order", "issue_refund"))
    assert [(each.name, each.covers) for each in task.checks] == [("balanced", (("orders",),)), ("untouched", ())]
    assert (task.expect, task.state) == ({"/link": {"$ref": "a"}}, {"/link": {"$ref": 1.5}})


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[(text, text) for text in ("no", "on", "2024-01-02", "12:30", "00123", "0x1F", "1_000", "+15550100")],
        *[("25", 25), ("-25.50", -25.5), ("1e3", 1000.0), ("true", True), ("~", None), ("!!str 25", "25")],
        ("x # 1 remark", "x"),
        ("{1: a, true: b}", {"1": "a", "true": "b"}),
    ],
)
def test_yaml_scalars(load, written, value):
    [task] = load("t.yaml", task_with(f"expect:\n  /x: {written}")).tasks
    assert repr(task.expect["/x"]) == repr(value)


@pytest.mark.parametrize("id", ["1.10", "7", "12e345"])
@pytest.mark.parametrize("name", ["t.yaml", "t.json"])
def test_ids_stay_as_written(load, name, id):
    assert load(name, f'[{{"id": {id}, "prompt": "Hi", "says": 1}}]').tasks[0].id == id


def test_anchors_and_merges(load):
    first, second = load("t.yaml", "- &base {id: a, prompt: Hi, says: x}\n- {id: b, <<: *base}\n---\n").tasks
    assert (first.id, second.id, second.says) == ("a", "b", ("x",))


def test_a_suite_beside_the_file_gives_the_defaults(write, load):
    write("t.py", WITH_SUITE)
    suite = load("t.yaml", f"greeting: Hello\nignore: []\ntasks: {TASKS}")
    assert (suite.name, suite.policy, suite.greeting, suite.ignore) == ("t", "Be kind.", "Hello", ())
    assert (suite.rules, suite.exact_numbers) == ((never_call("issue_refund"),), True)
    assert [task.id for task in suite.tasks] == ["t"]


@pytest.mark.parametrize(("name", "policy"), [("", "Be kind."), (":suite", "Be kind."), (":shop", None)])
def test_the_environment_key_is_relative_to_the_file(write, load, name, policy):
    write("other.py", WITH_SUITE)
    assert load("sub/t.yaml", f"environment: ../other.py{name}\ntasks: {TASKS}").policy == policy


BOMB = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(30))
TOWER = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(200))

FAULTS = [
    ("t.yaml", task_with("expects: {}"), 3, "task 't': unknown key 'expects'; did you mean 'expect'?"),
    ("t.yaml", task_with("says: x\nsays: y"), 4, "'says' is given twice"),
    ("t.yaml", task_with("says: x") * 2, 4, "duplicate task id; the first is at t.yaml:1"),
    ("t.yaml", task_with("tags: x"), 1, "it has no check"),
    ("t.yaml", task_with("replies: [true]"), 3, "replies: expected text, in quotes if need be, not true"),
    ("t.yaml", task_with("expect:\n  /a: 1\n  /b: {$anyof: [1]}"), 5, "did you mean '$any_of'?"),
    ("t.yaml", task_with("expect: {/a: {$approx: 1, tol: 2}}"), 3, "cannot have 'tol'"),
    ("t.yaml", task_with("expect: {/a: {$absent: false}}"), 3, "takes only true"),
    ("t.yaml", task_with("expect: {/a: {$any_of: ab}}"), 3, "takes a list"),
    ("t.yaml", task_with("reference:\n- get_order:\n  order_id: A1"), 4, "a call is written"),
    ("t.yaml", task_with("reference: [get_order: A1]"), 3, "must map names to values"),
    ("t.yaml", task_with("reference: [get_ordr]"), 1, "did you mean 'get_order'?"),
    ("t.yaml", task_with("reference: [{tool: get_order, compare: [id]}]"), 3, "compare names 'id'"),
    ("t.yaml", task_with("rules: [{never_call: get_order, gating: no}]"), 3, "gating is true or false"),
    ("t.yaml", task_with("rules: [never: get_order]"), 3, "did you mean 'never_call'?"),
    ("t.yaml", task_with("rules: [at_most: get_order]"), 3, "needs times"),
    ("t.yaml", task_with("rules: [require_before: get_order]"), 3, "two calls"),
    ("t.yaml", task_with("checks: balance"), 3, "env.py defines no 'balance'; did you mean 'balanced'?"),
    ("t.yaml", task_with("says: order #W123"), 3, "reads #W123 as a comment"),
    ("t.yaml", task_with("reference:\n- get_order:\n    order_id: #W123\n- get_order"), 5, "reads #W123 as a comment"),
    ("t.yaml", task_with("says: Note: this"), 3, "in quotes"),
    ("t.yaml", task_with("says: \x07"), 3, "control character U+0007"),
    ("t.yaml", task_with("says: !!python/object/apply:os.getcwd []"), 3, "tag !!python/object/apply:os.getcwd"),
    ("t.yaml", "tasks:\n\t- id: t\n", 2, "a tab"),
    ("t.yaml", "name:\xa0x\ntasks: []\n", 2, "line 1 has a no-break space"),
    ("t.yaml", "- prompt: Hi\n", 1, "needs an id"),
    ("t.yaml", "- just text\n", 1, "task 1 of the file: a task must have keys"),
    ("t.yaml", f"{TASKS}\n---\n{TASKS}\n", 2, "second YAML document"),
    ("t.yaml", "novelty: 1\nversion: 2\n", 2, "format version 2, and this tracegrade reads 1"),
    ("t.yaml", "version: draft\n", 1, "version is that of the file format"),
    ("t.yaml", f"tasks: {TASKS}\nignore: log\n", 2, "not a JSON Pointer"),
    ("t.yaml", f"tasks: {TASKS}\nrules: [never_call: nothing]\n", 2, "unknown tool 'nothing'"),
    ("t.yaml", f"tasks: {TASKS}\nenvironment: gone.py\n", 2, "there is no file gone.py"),
    ("sub/t.yaml", TASKS, 1, "t.py, environment.py, env.py, suite.py"),
    ("t.yaml", "# nothing\n", 1, "no tasks"),
    ("t.yaml", "&a [*a]", 1, "no finished anchor"),
    ("t.yaml", BOMB, 7, "aliases repeat more than"),
    ("t.yaml", TOWER, 100, "nested more than"),
    ("t.yaml", "- " * 5000, 1, "nested more than"),
    ("t.json", "[" * 5000, 1, "nested more than"),
    ("t.json", '[\n{"id": "t",\n "id": "u"}]', 3, "'id' is given twice"),
    ("t.json", '[\n{"id": "t"},\n]', None, "a comma follows the last item"),
    ("t.json", '[\n{"id": "t"}', 2, "ends before"),
    ("t.json", '{"id": "t"}\n{"id": "u"}', 2, ".jsonl"),
    ("t.json", '{"id": "t"}', 1, "put it in a list"),
    ("t.jsonl", '\n\n{"id": "t", "prompt": "Hi", "says": NaN}', 3, "NaN is not a finite number"),
    ("t.jsonl", '{"id": "t", "prompt": "\\ud83d"}', 1, "half of an escaped character"),
    ("t.jsonl", '{"id": "t"}\n[]', 2, "each line must be one task"),
    ("t.csv", "Title\nid,Promt,says\n", 2, "unknown column 'Promt'; did you mean 'prompt'?"),
    ("t.csv", "Task ID,prompt,says\n", 1, "did you mean 'id'?"),
    ("t.csv", "id,says,Says\n", 1, "given twice"),
    ("t.csv", "t,Hi,x\n", 1, "no header row"),
    ("t.csv", "id,prompt,says\nt,Hi, you,x\n", 2, "column 4 has no name"),
    ("t.csv", 'id,prompt,says\nt,"Hi,x\nu,Hi,x\n', 2, "quoted cell is not closed"),
    (
        "t.csv",
        'id,prompt,expect\nt,"a\nb",{}\nu,Hi,{\u201c/a\u201d: 1}\n',
        4,
        "column expect: not valid JSON: text needs",
    ),
]


@pytest.mark.parametrize(("name", "content", "line", "cause"), FAULTS, ids=[fault[3] for fault in FAULTS])
def test_a_fault_is_named_with_its_file_and_line(refusal, name, content, line, cause):
    message = refusal(name, content)
    assert message.startswith(f"{name}:{line}: " if line else f"{name}:"), message
    assert cause in message


@pytest.mark.parametrize("kind", ["yaml", "csv", "jsonl"])
def test_the_manuals_example_loads(load, kind):
    example = re.search(f"```{kind}\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]
    task = load(f"t.{kind}", example).tasks[0]
    assert (task.id, task.expect) == ("full-refund", {"/orders/A1/refunded": 25})
