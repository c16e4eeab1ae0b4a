import pytest

from tracegrade.errors import InputError
from tracegrade.suite.loading import load_suite_file

HEAD = "from env import *\n"
FINE = "Task('t', 'Hi', reference=[])"


def suite_of(*tasks, more=""):
    return HEAD + "suite = Suite('s', shop, [\n" + "".join(f"    {task},\n" for task in tasks) + f"]{more})\n"


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ("x = 1\ndef broken(:\n", "s.py:2: SyntaxError"),
        ("\nimport no_such_module\n", "s.py:2: ModuleNotFoundError"),
        ("def f():\n    return 1 / 0\nf()\n", "s.py:2: ZeroDivisionError"),
        ("import sys\nsys.exit(3)\n", "s.py:2: SystemExit"),
        ("raise ValueError('one\\ntwo')\n", "s.py:1: ValueError: one two"),
        ("x = 1\0\n", "s.py"),
        (HEAD, "s.py defines no Suite"),
        (suite_of(), "s.py:2: suite 's' has no tasks"),
        (suite_of(FINE, "Task('u', 'Hi')"), "s.py:4: task 'u': it has no check"),
        (suite_of("Task('t', 'Hi', expects={})"), "s.py:3: TypeError"),
        (suite_of(FINE, FINE), "s.py:4: task 't': duplicate task id; the first is at s.py:3"),
        (
            suite_of("Task('t', 'Hi', reference=[call('get_ordr')])"),
            "s.py:3: task 't': reference call 1 names the unknown tool 'get_ordr'; did you mean 'get_order'?",
        ),
        (
            suite_of("Task('t', 'Hi', reference=[call('get_order')])"),
            "s.py:3: task 't': reference call 1, get_order: order_id is required",
        ),
        (suite_of(FINE, more=", rules=[never_call('x')]"), "s.py: suite 's': a rule names the unknown tool 'x'"),
        (suite_of(FINE, more=", rules=[never_call(call('get_order', id=1))]"), "s.py: suite 's': a rule names id"),
    ],
)
def test_a_broken_file_gets_one_line_with_its_place(refusal, source, start):
    assert refusal("s.py", source).startswith(start)


def test_one_of_several_suites_is_chosen_by_name(refusal):
    source = suite_of(FINE) + f"other = Suite('o', shop, [{FINE}])\n"
    assert "more than one Suite (suite, other); name one: s.py:suite" in refusal("s.py", source)
    assert load_suite_file("s.py:other").name == "o"
    with pytest.raises(InputError, match="did you mean 'other'"):
        load_suite_file("s.py:othr")
    with pytest.raises(InputError, match="shop is of type Environment, not Suite"):
        load_suite_file("s.py:shop")


def test_an_edit_is_seen_at_once(load):
    assert load("s.py", suite_of(FINE)).tasks[0].id == "t"
    assert load("s.py", suite_of(FINE.replace("'t'", "'u'"))).tasks[0].id == "u"


@pytest.mark.parametrize("name", ["gone.py", "gone.py:suite", "gone.yaml", "gone"])
def test_a_missing_file_is_named(write, name):
    with pytest.raises(InputError, match=r"^gone.*: no such file"):
        load_suite_file(name)


def test_load_tasks_looks_beside_the_calling_file_and_at_its_checks(write, load):
    write("sub/tasks.csv", "id,prompt,checks\nt,Hi,mine\n")
    write("tasks.csv", "id,prompt,says\nwrong,Hi,x\n")
    source = """
        from tracegrade.environments.memory import Environment
        from tracegrade.suite.loading import load_tasks
        from tracegrade.suite.suite import Suite
        def mine(state): ...
        suite = Suite("s", Environment(), load_tasks("tasks.csv"))
    """
    [task] = load("sub/s.py", source).tasks
    assert (task.id, task.checks[0].name) == ("t", "mine")
    assert task.defined_at.endswith("tasks.csv:2")


def test_load_tasks_never_drops_a_files_rules_in_silence(write, refusal):
    write("t.yaml", "tasks: [{id: t, prompt: Hi, says: x}]\nrules: [never_call: get_order]\n")
    message = refusal("s.py", HEAD + "load_tasks('t.yaml')\n")
    assert message == "s.py:2: t.yaml:2: load_tasks() reads only tasks; pass rules to Suite(...) instead"
