import datetime
import json
import shutil
import socket

import postgres
import pytest
from app_model import APPS, SCHEMA, plan, shop

import tracegrade
from tracegrade import App, InputError, Limits, Service, Suite, Task, added, call, never_call, sql_check
from tracegrade.app.conversations import conversations_of
from tracegrade.app.exchanges import messages_of

HAND_OFF = call("transfer_to_billing")


def refund(number="A1", amount=5, reason="broken"):
    return call("refund", number=number, amount=amount, reason=reason)


def misbehave(how):
    return call("misbehave", how=how)


def attempts(app, out, *tasks, **options):
    run = tracegrade.evaluate(Suite("shop", app, tasks), out=out, **{"trials": 1, "concurrency": 1, **options})
    return sorted(run.attempts(), key=lambda attempt: (attempt.trace.task, attempt.trace.trial))


def anything(id, *steps, **options):
    return Task(id, plan(*steps), says="done", **options)


def paths(made):
    return sorted("/refunds" if each.path.startswith("/refunds") else each.path for each in made.changes)


def test_a_hand_off_is_recorded_graded_and_priced(tmp_path, model, out):
    reference = [HAND_OFF, refund()]
    right, wrong = attempts(
        shop(tmp_path),
        out,
        Task("right", plan(HAND_OFF, refund(reason="it came in pieces")), reference=reference),
        Task("wrong", plan(HAND_OFF, refund(amount=6)), reference=reference),
    )
    assert (right.status, wrong.status) == ("passed", "failed")
    assert [grade.verdict for grade in wrong.grade.steps[:2]] == ["useful", "wrong_arguments"]
    first, second, last = right.trace.steps
    assert [(step.agent, step.started_by) for step in (first, second, last)] == [
        ("main", None),
        *[("billing", first.calls[0].id)] * 2,
    ]
    assert (first.calls[0].changes, second.calls[0].result, last.text) == ([], "Refunded.", "All done.")
    assert paths(second.calls[0]) == ["/bank/paid/0", "/orders/A1/refunded", "/refunds"]
    assert right.trace.usage.cost == pytest.approx(3 * (100 * 2 + 10 * 8) / 1e6)
    billing = right.trace.agents[1]
    assert (billing.prompt, billing.tools[1]["function"]["description"]) == (
        "You are the billing desk.",
        "Refund an order.",
    )
    assert {headers["authorization"] for headers, _ in model.requests} == {"Bearer sk-the-real-key"}


def test_whole_conversations_are_stored_once(tmp_path, model, out):
    [attempt] = attempts(shop(tmp_path), out, anything("long", *[call("look_up", number="A1")] * 6))
    steps = attempt.trace.steps
    assert [messages_of(attempt.trace, step) for step in steps] == [body["messages"][1:] for _, body in model.requests]
    assert [len(step.exchange.messages) for step in steps] == [1, 2, 2, 2, 2, 2, 2]


def test_parallel_calls_are_one_step_and_each_owns_its_changes(tmp_path, model, out):
    both = [refund("A2", 7), call("look_up", number="B1"), refund("A1", 5)]
    task = Task("two", plan(HAND_OFF, both), reference=[HAND_OFF, refund("A1", 5), refund("A2", 7)])
    for attempt in attempts(shop(tmp_path), out, task, trials=4):
        second, look, first = attempt.trace.steps[1].calls
        assert look.changes == []
        for made, number in ((second, "A2"), (first, "A1")):
            assert len(made.changes) == 3
            assert all(number in f"{each.path}{each.after}" for each in made.changes)
        assert attempt.status == "passed"


def test_concurrent_sub_agents_name_their_callers_and_say_nothing(tmp_path, model, out):
    asks = [call("ask_clerk", request=plan(refund(number), say="Internal note.")) for number in ("A1", "A2")]
    reference = [call("ask_clerk", request="both"), refund("A1"), refund("A2")]
    [attempt] = attempts(shop(tmp_path), out, Task("two", plan(asks), reference=reference, never_says="Internal"))
    first, *inner, last = attempt.trace.steps
    assert attempt.status == "passed"
    for asked, number in zip(first.calls, ("A1", "A2"), strict=True):
        work, answer = [step for step in inner if step.started_by == asked.id]
        assert (work.agent, work.calls[0].arguments["number"], answer.text) == ("ask_clerk", number, "")
        assert (asked.result, asked.changes, len(work.calls[0].changes)) == ("Internal note.", [], 3)
    assert (last.agent, attempt.trace.usage.tokens) == ("main", 6 * 110)


def test_mistakes_are_told_apart(tmp_path, model, out):
    steps = [call("look_up", number="Z9"), call("look_up"), call("teleport")]
    [attempt] = attempts(shop(tmp_path), out, anything("mistakes", *steps))
    assert [made.error for made in attempt.trace.calls] == ["tool_error", "invalid_arguments", "unknown_tool"]


def test_a_reference_gets_past_a_guardrail(tmp_path, model, out):
    task = Task("t", plan(HAND_OFF, refund()), reference=[HAND_OFF, refund()], context={"screened": True})
    [attempt] = attempts(shop(tmp_path), out, task)
    assert attempt.status == "passed"
    assert [step.agent for step in attempt.trace.steps] == ["side request", "main", "billing", "billing"]
    assert attempt.trace.usage.cost == pytest.approx((3 * 280 + 100 * 0.4 + 10 * 1.6) / 1e6)


def test_a_supervisor_is_played_from_given_answers(tmp_path, model, out):
    app = shop(tmp_path, "plain.py:supervise", answers={"Who acts next?": ["nobody", "front", "clerk"]})
    tasks = [Task(f"amount {n}", plan(refund(amount=n)), reference=[refund()], ignore=["/chats"]) for n in (5, 6)]
    right, wrong = attempts(app, out, *tasks)
    assert (right.status, wrong.status, right.trace.steps[2].text) == ("passed", "failed", "All done.")
    [explained] = tracegrade.explain(out, suite=Suite("shop", app, tasks))["attempts"]
    assert [edit["kind"] for edit in explained["edits"]] == ["change_arguments"]
    assert (explained["root"]["party"], explained["root"]["step"]) == ("agent", explained["broke_at"])


def test_a_reference_includes_what_the_app_writes_outside_its_tools(tmp_path, model, out):
    options = {"reference": [HAND_OFF, refund()], "context": {"takes_over": "eve"}}
    app, tasks = shop(tmp_path), [Task(str(n), plan(HAND_OFF, refund(amount=n)), **options) for n in (5, 6)]
    assert [each.status for each in attempts(app, out, *tasks)] == ["passed", "failed"]
    [explained] = tracegrade.explain(out, suite=Suite("shop", app, tasks))["attempts"]
    assert [edit["kind"] for edit in explained["edits"]] == ["change_arguments"]


def test_a_write_outside_any_tool_is_not_lost(tmp_path, model, out):
    [attempt] = attempts(shop(tmp_path), out, Task("t", plan(), reference=[], context={"takes_over": "eve"}))
    assert attempt.status == "failed"
    assert "/orders/B1/owner" in attempt.grade.reason


@pytest.mark.parametrize("env", [{}, {"THREAD": "1"}], ids=["forked", "imported again"])
def test_an_attempt_inherits_no_memory_rows_or_credentials(tmp_path, model, out, env, monkeypatch):
    monkeypatch.setenv("STRIPE_KEY", "sk-live-123456")
    app = shop(tmp_path, env=env, now=datetime.datetime(2020, 5, 17, 12))
    task = anything("t", misbehave("remember"), call("look_up", number="A1"), HAND_OFF, refund())
    for attempt in attempts(app, out, task, trials=3):
        seen, order = (json.loads(made.result) for made in attempt.trace.calls[:2])
        assert (seen["seen"], seen["today"], order["refunded"]) == (1, "2020-05-17", 0)
        assert "STRIPE_KEY" not in seen["env"] and seen["env"]["OPENAI_API_KEY"] == "set-by-the-proxy"
    assert any("exporter" in note for note in app.notes) == bool(env)


def test_a_crash_a_hang_and_a_missing_route_cost_one_attempt_each(tmp_path, model, out):
    tasks = [anything(how, misbehave(how)) for how in ("crash", "hang", "stray", "well")]
    tasks += [anything("zero", context={"canned": True})]
    crash, hang, stray, well, zero = attempts(shop(tmp_path), out, *tasks, limits=Limits(tool_timeout=2))
    assert [each.status for each in (crash, hang, stray, well, zero)] == [
        "failed",
        "failed",
        "errored",
        "passed",
        "errored",
    ]
    assert "exited with code 3" in crash.trace.error and hang.trace.calls[0].error == "timeout"
    assert '@bank.route("POST /v1/loans")' in stray.trace.error
    assert "no request to the model proxy" in zero.trace.error


def test_budgets_turns_and_outages(tmp_path, model, out):
    looping = anything("looping", *[call("look_up", number="A1")] * 9)
    talking = Task("talking", plan(), replies=[plan(say="Bye.")], says="Bye. (turn 2)")
    first, second = attempts(shop(tmp_path), out, looping, talking, limits=Limits(max_steps=3))
    assert (first.trace.ending, len(first.trace.steps), second.status) == ("max_steps", 3, "passed")
    model.status = 503
    [down] = attempts(shop(tmp_path), tmp_path / "down.db", talking)
    assert down.trace.ending == "infrastructure_error"
    model.status = 200
    assert attempts(shop(tmp_path), tmp_path / "down.db", talking, resume=True)[0].status == "passed"


def test_the_model_is_swapped_at_the_proxy(tmp_path, model, out):
    [attempt] = attempts(shop(tmp_path), out, anything("t"), model="openai/gpt-4.1-mini")
    assert (model.requests[0][1]["model"], attempt.trace.usage.cost) == ("gpt-4.1-mini", pytest.approx(56e-6))
    with pytest.raises(InputError, match="must start with openai/"):
        attempts(shop(tmp_path), tmp_path / "other.db", anything("t"), model="anthropic/claude-sonnet-4-5")


def test_the_guard_stops_the_run_before_the_app_gets_out(tmp_path, model, out):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        port, file = outside.getsockname()[1], tmp_path / "production.db"
        for how, target in ((f"connect {port}", f"127.0.0.1:{port}"), (f"sqlite {file}", str(file))):
            with pytest.raises(InputError, match=rf'allow=\["{target}"\]'):
                attempts(shop(tmp_path), tmp_path / f"{how[:3]}.db", anything("t", misbehave(how)))
        outside.setblocking(False)
        with pytest.raises(BlockingIOError):
            outside.accept()
        assert not file.exists()
        app = shop(tmp_path, allow=[f"127.0.0.1:{port}"])
        assert attempts(app, out, anything("t", misbehave(f"connect {port}")))[0].status == "passed"


def test_an_attempt_leaves_no_file_in_the_apps_folder_but_logs(tmp_path, model, out):
    folder = shutil.copytree(APPS, tmp_path / "app")
    task = anything("t", misbehave(f"write {folder}/app.log"), misbehave(f"write {folder}/memory.json"))
    with pytest.raises(InputError, match=r"tried to write the file .*memory\.json"):
        attempts(shop(tmp_path, f"{folder}/plain.py:turn"), out, task)
    assert (folder / "app.log").exists() and not (folder / "memory.json").exists()


def test_explain_audit_grade_and_fork_play_the_model(tmp_path, model, out):
    tasks = [
        Task("amount", plan(HAND_OFF, refund(amount=6)), reference=[HAND_OFF, refund()]),
        Task("gave up", plan(), reference=[HAND_OFF, refund()]),
    ]
    suite = Suite("shop", shop(tmp_path), tasks)
    tracegrade.evaluate(suite, out=out, trials=1)
    asked = len(model.requests)
    explained = {each["task"]: each for each in tracegrade.explain(out, suite=suite)["attempts"]}
    assert [edit["kind"] for task in tasks for edit in explained[task.id]["edits"]] == ["change_arguments", "insert"]
    assert not [each for each in tracegrade.audit(suite)["findings"] if each["severity"] == "error"]
    assert [each.status for each in tracegrade.grade(out, suite).attempts()] == ["failed", "failed"]
    assert len(model.requests) == asked

    forked = tracegrade.fork(out, "amount", at=3, trials=1, suite=suite, out=tmp_path / "late.db")
    assert ([each.status for each in forked.attempts()], len(model.requests)) == (["failed"], asked + 1)
    edited = tracegrade.fork(out, "amount", at=2, call=refund(), trials=1, suite=suite, out=tmp_path / "edited.db")
    [attempt] = edited.attempts()
    assert (attempt.status, [made.tool for made in attempt.trace.calls]) == (
        "passed",
        ["transfer_to_billing", "refund"],
    )


def test_a_folder_and_a_connection_held_since_the_import_are_reset(tmp_path, model, out):
    (tmp_path / "notes/todo").mkdir(parents=True)
    (tmp_path / "notes/todo/list.txt").write_text("milk")
    app = shop(tmp_path, files=tmp_path / "notes", env={"NOTES": "{files}", "HOLD": "1"})
    prompt, path = plan(misbehave("note , eggs"), misbehave("held")), "/files/todo/list.txt"
    tasks = [
        Task("own", prompt, state={path: "tea"}, expect={path: "tea, eggs", "/orders/B1/refunded": 1}),
        Task("usual", prompt, expect={path: "milk, eggs", "/orders/B1/refunded": 1}),
    ]
    assert [each.status for each in attempts(app, out, *tasks, trials=2)] == ["passed"] * 4
    assert (tmp_path / "notes/todo/list.txt").read_text() == "milk"


@pytest.mark.parametrize(("fault", "status"), [("error:bank", "passed"), ("lost_reply:bank", "failed")])
def test_a_retry_after_a_fault_at_a_service(tmp_path, model, out, fault, status):
    task = Task("t", plan(HAND_OFF, refund(), refund()), reference=[HAND_OFF, refund()], faults=[fault])
    [attempt] = attempts(shop(tmp_path), out, task)
    assert (attempt.status, attempt.trace.calls[1].injected) == (status, fault.partition(":")[0])


def test_a_rule_on_a_tool_that_the_app_lacks_is_noted(tmp_path, model, out):
    attempts(shop(tmp_path), out, anything("t", rules=[never_call("wipe_disk"), never_call("look_up")]))
    assert "A rule names wipe_disk, which" in " ".join(tracegrade.summarize(out)["notes"])


def test_workers_run_the_app_of_a_suite_file(tmp_path, model, out):
    (tmp_path / "evals.py").write_text(
        f"import sys; sys.path.append({str(APPS.parents[1])!r})\n"
        "from app_model import Path, plan, shop\n"
        "from tracegrade import Suite, Task, call\n"
        "route = [call('transfer_to_billing'), call('refund', number='A1', amount=5, reason='broken')]\n"
        "suite = Suite('shop', shop(Path(__file__).parent), [Task('t', plan(*route), reference=route)])\n"
    )
    run = tracegrade.evaluate(tmp_path / "evals.py", out=out, trials=4, workers=2, concurrency=4)
    assert [each.status for each in run.attempts()] == ["passed"] * 4


def test_a_reference_that_the_app_cannot_follow_is_refused(tmp_path, out):
    with pytest.raises(InputError, match=r"did not offer look_upp.*did you mean 'look_up'"):
        attempts(shop(tmp_path), out, Task("t", "Hello.", reference=[call("look_upp", number="A1")]))


def test_postgresql_is_reset_for_each_attempt(tmp_path, model, out):
    with postgres.running() as server:
        app = shop(tmp_path, database=server.database(SCHEMA))
        total = sql_check(app, "SELECT sum(refunded) FROM orders", expect=7)
        task = Task(
            "t",
            plan(HAND_OFF, refund()),
            reference=[HAND_OFF, refund()],
            state={"/orders/A1/refunded": 2},
            checks=[total],
        )
        assert [each.status for each in attempts(app, out, task, trials=2)] == ["passed"] * 2
        app.database.close()
        assert not server.copies()


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_command_in_another_language_with_a_service_that_needs_no_code(model, out):
    app = App(command=["node", APPS / "desk.mjs"], services=[Service("bank")], env={"BANK": "{bank}"})
    task = Task("t", plan(call("pay", cents=5)), reference=[call("pay", cents=5)], context={"order": "A7"})
    expected = Task(
        "u", task.prompt, expect={"/bank/requests": added({"path": "/v1/payouts/A7"})}, context=task.context
    )
    assert [each.status for each in attempts(app, out, task, expected)] == ["passed"] * 2


@pytest.mark.heavy
def test_real_frameworks_in_every_protocol(tmp_path, model, out):
    contexts = [
        {"kind": "agents_sdk", "protocol": each, "stream": on} for each in ("chat", "responses") for on in (0, 1)
    ]
    contexts += [{"kind": "agents_sdk", "protocol": "responses", "stream": on, "on_server": True} for on in (0, 1)]
    contexts += [{"kind": "anthropic", "stream": 0}, {"kind": "anthropic", "stream": 1}]
    contexts += [{"kind": "pydantic_ai"}, {"kind": "langgraph"}]
    tasks = []
    for context in contexts:
        route = [*[HAND_OFF] * (context["kind"] == "agents_sdk"), refund()]
        prompt = plan(call("look_up", number="Z9"), *route)
        tasks.append(Task(str(context), prompt, reference=route, context=context, says="All done"))
    for attempt in attempts(shop(tmp_path, "frameworks.py:turn"), out, *tasks):
        trace = attempt.trace
        assert attempt.status == "passed", (trace.task, attempt.grade.reason)
        assert (trace.calls[0].error, trace.calls[-1].tool, len(trace.calls[-1].changes)) == ("tool_error", "refund", 3)
        assert trace.usage.tokens == 110 * len(trace.steps) and trace.usage.cost > 0, trace.task
        assert trace.steps[-1].agent == ("billing" if "agents_sdk" in trace.task else "main"), trace.task
        assert "Z9" in json.dumps(messages_of(trace, trace.steps[-1])[0])
        whole = conversations_of(trace)
        assert len(whole) == 1 + ("agents_sdk" in trace.task), trace.task
        assert "All done." in json.dumps(whole[-1].messages[-1]), trace.task


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry": "plain.py"}, "entry.py:turn"),
        ({"entry": "gone.py:turn"}, "no such file"),
        ({"python": "no-such-python"}, "was not found"),
        ({"env": {"DB": "production.db"}}, "would not find its database"),
        ({"env": {"BANK": "{bnak}"}}, "did you mean 'bank'"),
        ({"database": "mysql://host/db"}, "not a mysql URL"),
    ],
)
def test_mistakes_in_the_set_up_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        shop(tmp_path, **options)


def test_a_changed_app_is_not_resumed(tmp_path, model, out):
    folder = shutil.copytree(APPS, tmp_path / "app")
    attempts(shop(tmp_path, f"{folder}/plain.py:turn"), out, anything("t"))
    (folder / "store.py").write_text((folder / "store.py").read_text().replace("Refunded.", "Paid."))
    with pytest.raises(InputError, match=r"cannot be resumed.*store\.py"):
        attempts(shop(tmp_path, f"{folder}/plain.py:turn"), out, anything("t"), resume=True)


def test_a_failed_import_says_what_is_missing(out):
    with pytest.raises(InputError, match=r"KeyError: 'DB' \(store.py:\d+\).*App\(env="):
        attempts(App(f"{APPS}/plain.py:turn"), out, anything("t"))
