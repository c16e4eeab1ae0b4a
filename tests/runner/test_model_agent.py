import pytest
from shop import LOOK, make_shop, refund, refund_task

from tracegrade import InputError, Limits, Model, Price, Suite, evaluate, gate, show, summarize
from tracegrade.testing import MockServer, Response, completion, in_order

KEY = "sk-test-0123456789abcdef"


def refunding(body):
    answered = sum(message["role"] == "tool" for message in body["messages"])
    return completion(calls=[[LOOK, refund()][answered]]) if answered < 2 else completion("Refunded.")


def run_with(server, out, *tasks, settings=None, **options):
    model = Model("openai/mock", base_url=server.url, price=Price(1, 2), **{"max_retries": 0, **(settings or {})})
    suite = Suite("shop", make_shop(), tasks or [refund_task()], policy="Be kind.")
    return evaluate(suite, model=model, out=out, **{"trials": 1, **options})


def test_each_trial_asks_the_model_afresh_and_is_paid_for(out):
    with MockServer(refunding) as server:
        summary = summarize(run_with(server, out, trials=5))
    assert (len(server.requests), summary["attempts"]["passed"], summary["steps"]) == (15, 5, 15)
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be kind."}
    assert summary["cost_per_success"]["value"] == pytest.approx(3 * 120 / 1e6)


def test_parallel_calls_are_one_step(out):
    with MockServer(in_order(completion(calls=[LOOK, LOOK, LOOK, refund()]), completion("Done."))) as server:
        summary = summarize(run_with(server, out))
    assert (summary["steps"], summary["calls"], summary["attempts"]["passed"]) == (2, 4, 1)


def test_an_endpoint_that_is_down_errors_every_attempt_and_retries_end(out):
    with MockServer(lambda body: Response(503, {"error": {"message": "overloaded"}}, {"Retry-After": "0"})) as server:
        run = run_with(server, out, trials=4, settings={"max_retries": 2})
    summary = summarize(run)
    assert (summary["attempts"]["errored"], summary["attempts"]["failed"], len(server.requests)) == (4, 0, 12)
    assert summary["success_rate"]["value"] is None
    assert gate(run, min_success=0.5)["verdict"] == "inconclusive"


def test_the_providers_own_error_reaches_the_report_and_the_others_finish(out):
    def handler(body):
        is_bad = body["messages"][1]["content"] == "Bad."
        return Response(400, {"error": {"message": "flagged by the filter"}}) if is_bad else refunding(body)

    with MockServer(handler) as server:
        summary = summarize(run_with(server, out, refund_task("bad", prompt="Bad."), refund_task()))
    assert (summary["attempts"]["passed"], summary["attempts"]["errored"]) == (1, 1)
    assert "flagged by the filter" in summary["errors"][0]["message"]


def test_a_loop_stays_in_the_denominator(out):
    with MockServer(lambda body: completion(calls=[LOOK])) as server:
        summary = summarize(run_with(server, out, limits=Limits(max_steps=3)))
    assert (summary["success_rate"]["value"], summary["endings"], len(server.requests)) == (0, {"max_steps": 1}, 3)


def test_a_wait_for_a_rate_limit_is_outside_the_time_budget(out):
    limited = Response(429, {"error": {"message": "slow down"}}, {"Retry-After": "3"})
    with MockServer(in_order(limited, completion(calls=[refund()]), completion("Done."))) as server:
        summary = summarize(run_with(server, out, limits=Limits(max_seconds=2.5), settings={"max_retries": 1}))
    assert (summary["attempts"]["passed"], summary["retries"]) == (1, 1)


def test_a_reply_cut_at_the_cap_is_no_final_answer_but_is_paid_for(out):
    with MockServer(in_order(completion(calls=[refund()]), completion(None, finish_reason="length"))) as server:
        shown = show(run_with(server, out), "refund")
    assert (shown["status"], shown["ending"], shown["usage"]["tokens"]) == ("failed", "truncated", 220)


def test_a_call_cut_at_the_cap_is_not_run(out):
    with MockServer(in_order(completion(calls=[refund()], finish_reason="length"), completion("Done."))) as server:
        (cut,) = show(run_with(server, out), "refund")["steps"][0]["calls"]
    assert (cut["verdict"], cut["changes"]) == ("wrong_arguments", [])


@pytest.mark.parametrize("before", [[], [completion(calls=[LOOK])]])
def test_a_full_window_fails_the_attempt_at_any_step(out, before):
    full = Response(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})
    with MockServer(in_order(*before, full)) as server:
        assert show(run_with(server, out), "refund")["status"] == "failed"


def test_a_call_that_the_server_cannot_parse_is_the_models_failure(out):
    with MockServer(lambda body: Response(400, {"error": {"code": "tool_use_failed"}})) as server:
        assert show(run_with(server, out, settings={"max_retries": 3}), "refund")["status"] == "failed"
    assert len(server.requests) == 1


def test_a_confirmation_beside_a_stop_marker_is_acted_on(out):
    user = in_order(completion("Refund A1, please."), completion("<think>End it.</think>Yes, go ahead. ###STOP###"))
    agent = in_order(completion("Are you sure?"), completion(calls=[refund()]), completion("Done."))
    with MockServer(lambda body: (agent if body.get("tools") else user)(body)) as server:
        run = run_with(server, out, refund_task(prompt=None, user="You want order A1 refunded."))
    shown, spend = show(run, "refund"), summarize(run)["spend"]
    assert (shown["status"], shown["messages"][-1]["text"]) == ("passed", "Yes, go ahead.")
    assert (spend["agent"]["tokens"], spend["simulator"]["tokens"]) == (330, 220)
    asked = [request["messages"] for request in server.requests if not request.get("tools")][-1]
    assert [message["role"] for message in asked] == ["system", "user", "assistant", "user"]
    assert "You want order A1" not in str([request for request in server.requests if request.get("tools")])


def test_a_simulator_that_fails_errors_the_attempt(out):
    with MockServer(lambda body: completion("Hello?") if body.get("tools") else Response(500, "boom")) as server:
        shown = show(run_with(server, out, refund_task(user="Be difficult.")), "refund")
    assert (shown["status"], shown["ending"]) == ("errored", "user_error")


def test_a_wrong_key_stops_the_run_at_once_and_leaves_no_file(out, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    refused = Response(401, {"error": {"message": f"Incorrect key {KEY}"}})
    with MockServer(lambda body: refused) as server, pytest.raises(InputError, match="OPENAI_API_KEY") as refusal:
        run_with(server, out, trials=50, concurrency=2, settings={"max_retries": 5})
    assert len(server.requests) <= 2
    assert KEY not in str(refusal.value)
    assert list(out.parent.iterdir()) == []


def test_no_credential_reaches_the_run_file(out, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    header = "gateway-secret-42"
    echo = in_order(completion(f"Your key is {KEY}", calls=[LOOK]), Response(500, {"error": f"{KEY} {header}"}))
    with MockServer(echo) as server:
        run_with(server, out, settings={"headers": {"X-Gateway": header}})
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in out.read_bytes()
    assert header.encode() not in out.read_bytes()


def test_a_spent_quota_pauses_the_run(out):
    spent = Response(429, {"error": {"message": "You exceeded your quota", "code": "insufficient_quota"}})
    with MockServer(in_order(completion("No."), spent)) as server:
        summary = summarize(run_with(server, out, trials=9, concurrency=1))
    assert (summary["missing"], len(server.requests), "--resume" in summary["notes"][-1]) == (8, 2, True)


def test_a_money_budget_needs_a_price(out):
    suite = Suite("shop", make_shop(), [refund_task()])
    with MockServer(refunding) as server, pytest.raises(InputError, match="--price"):
        evaluate(suite, model=Model("openai/unheard-of", base_url=server.url), limits=Limits(max_cost=1), out=out)
