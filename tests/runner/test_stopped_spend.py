"""The spend and the grades of a run that stopped early."""

import json

import pytest
from crews import refunding_model, write_suite
from shop import make_shop, refund_task

from tracegrade import InputError, Model, Price, Suite, evaluate, grade, merge, summarize
from tracegrade.testing import MockServer, Response, completion


def priced(server):
    """A reply costs $0.11."""
    return Model("openai/scripted", base_url=server.url, price=Price(1000, 1000), max_retries=0)


def costs(run):
    return {name: round(spend["cost"], 6) for name, spend in summarize(run)["spend"].items() if spend["cost"]}


def test_a_stored_trace_without_a_grade_is_in_the_spend_once(tmp_path, out):
    def handler(body):  # the fourth is the second attempt's second question
        if len(server.requests) == 4:
            return Response(401, {"error": {"message": "revoked"}})
        asked = json.loads(body["messages"][-1]["content"])
        verdicts = [{"id": each["id"], "reason": "so", "met": True} for each in asked.get("steps") or asked["criteria"]]
        return completion(json.dumps({"verdicts": verdicts}))

    agent = write_suite(tmp_path)["agent"]
    options = {"agent": agent, "judge_steps": True, "tasks": ["t1", "t2"], "trials": 1, "concurrency": 1, "out": out}
    with MockServer(handler) as server:
        with pytest.raises(InputError, match="401"):
            evaluate(f"{tmp_path}/suite.py:judged", judge=priced(server), **options)
        assert costs(out) == {"agent": 0.25, "judge": 0.22, "abandoned": 0.36, "total": 0.83}
        assert costs(merge(out, out=tmp_path / "merged.db")) == costs(out)
        assert summarize(out)["reruns"] == 0
        evaluate(f"{tmp_path}/suite.py:judged", judge=priced(server), resume=True, **options)
    assert costs(out) == {"agent": 0.5, "judge": 0.44, "total": 0.94}


def test_a_resume_judges_what_was_meanwhile_graded_without_the_judge(tmp_path, out):
    def handler(body):
        if len(server.requests) == 1:
            return Response(401, {"error": {"message": "revoked"}})
        return completion('{"verdicts": [{"id": 1, "reason": "it does not", "met": false}]}')

    options = {"agent": write_suite(tmp_path)["agent"], "tasks": ["t1"], "trials": 1, "out": out}
    with MockServer(handler) as server:
        with pytest.raises(InputError, match="401"):
            evaluate(f"{tmp_path}/suite.py:judged", judge=priced(server), **options)
        assert grade(out).attempt("t1").status == "unscored"
        run = evaluate(f"{tmp_path}/suite.py:judged", judge=priced(server), resume=True, **options)
    assert run.attempt("t1").status == "failed"
    assert costs(run) == {"agent": 0.25, "judge": 0.11, "total": 0.36}


def test_the_budgets_note_includes_the_attempts_that_were_in_flight(tmp_path, out):
    write_suite(tmp_path)
    with MockServer(refunding_model) as server:
        model = priced(server)
        run = evaluate(f"{tmp_path}/suite.py:judged", model=model, judge=model, max_run_cost=0.1, out=out)
    assert costs(run)["total"] == 2.64
    assert any("has spent $2.64 of its budget of $0.1" in note for note in summarize(run)["notes"])


def test_a_budget_says_that_it_leaves_out_an_unpriced_user(out):
    suite = Suite("shop", make_shop(), [refund_task(user="You want a refund.")])
    with MockServer(lambda body: completion("###STOP###")) as server:
        user = Model("openai/unheard-of", base_url=server.url)
        run = evaluate(suite, model=priced(server), user_model=user, trials=1, max_run_cost=5, out=out)
    assert any("--max-run-cost leaves it out" in note for note in summarize(run)["notes"])
