"""`improve`, with a scripted model that obeys its tool's description, and scripted proposers."""

import json
import re
import tomllib

import msgspec
import pytest
from command import tracegrade as command

import tracegrade
from tracegrade import Environment, InputError, Model, Suite, Task, call
from tracegrade.diagnosis.answers import Answers
from tracegrade.testing import MockServer, Response, completion
from tracegrade.trace import ToolInfo

shop = Environment(state={"refunds": {}})


@shop.tool
def refund(state, order: str, amount: int) -> str:
    """Refund an order."""
    state["refunds"][order] = amount
    return "ok"


def task(n):
    reference = [call("refund", order=f"A{n}", amount=n - 5)]
    return Task(f"A{n}", f"Refund A{n}: total {n}, shipping 5.", reference=reference)


suite = Suite("shop", shop, map(task, range(100, 240, 10)), policy="Help the customer.")
RULE = "Refund an order, without its shipping."


def obey(body):
    if not body.get("tools"):
        return completion(f"Here it is:\n```\n{RULE}\n```")
    if body["messages"][-1]["role"] == "tool":
        return completion("Done.")
    order, total = re.search(r"(A\d+): total (\d+)", body["messages"][-1]["content"]).groups()
    less = 5 * ("without its shipping" in body["tools"][0]["function"]["description"])
    return completion(calls=[("refund", {"order": order, "amount": int(total) - less})])


@pytest.fixture
def server():
    with MockServer(obey) as running:
        yield running


def improve(server, folder, proposer, **options):
    given = {"budget": 60, "trials": 1, "model": Model("openai/m", base_url=server.url), **options}
    return tracegrade.improve(suite, proposer=proposer, out=folder / "best.toml", **given)


def attempts_at(server):
    return sum(len(body["messages"]) == 2 for body in server.requests)


def test_a_gain_is_shown_on_tasks_that_the_proposer_never_saw(server, tmp_path):
    words = ["--proposer", "openai/p", "--model", "openai/m", "--base-url", server.url, "--trials", 1]
    shown = command("improve", f"{__file__}:suite", *words, "--budget", 28, "--out", "best.toml", cwd=tmp_path).stdout
    assert "The new texts are better" in shown
    assert f"+ {RULE}" in shown
    assert "Made 28 of at most 28 attempts" in " ".join(shown.split())
    assert attempts_at(server) == 28
    [request] = [body["messages"][0]["content"] for body in server.requests if not body.get("tools")]
    assert "Repair: change arguments at step 1: refund" in request
    held_out = tracegrade.open_run(tmp_path / "best.after.db").task_ids
    assert len(held_out) == 7
    assert not any(each in request for each in held_out)
    assert tomllib.loads((tmp_path / "best.toml").read_text())["tools"]["refund"]["new"] == RULE


def test_noise_is_no_gain_and_the_budget_holds(server, tmp_path):
    noise = (f"Lorem {'ipsum ' * n}" for n in range(99))
    result = improve(server, tmp_path, lambda request: next(noise), budget=40)
    assert (result["verdict"], result["changes"], result["comparison"]) == ("no detectable gain", [], None)
    assert [each["name"] for each in result["proposals"]] == ["tools.refund", "prompts.policy", "tools.refund"]
    assert result["attempts"] == attempts_at(server) <= 40 - 14
    texts = tomllib.loads((tmp_path / "best.toml").read_text())
    assert all(each["new"] == each["old"] for section in texts.values() for each in section.values())


def test_a_gain_on_too_few_tasks_is_not_claimed_and_a_quoted_answer_is_never_tried(server, tmp_path):
    def propose(request):
        amount = re.search(r'Repair: .*"amount": (\d+)', request)[1]
        return replies.pop(0).format(amount)

    replies = [f"{RULE} For example, {{}}.", "", RULE]
    result = improve(server, tmp_path, propose, tasks=["A1[0-5]0"], texts={"tools": {"refund": "Pay an order back."}})
    assert msgspec.convert(json.loads(json.dumps(result)), tracegrade.ImproveResult) == result
    assert [each["outcome"] for each in result["proposals"]] == ["rejected", "rejected", "kept"]
    assert re.fullmatch(r"it quotes \d+, from the answer of task A1\d0", result["proposals"][0]["reason"])
    assert "For example" not in json.dumps(server.requests)
    assert (result["verdict"], result["comparison"]["difference"]["value"]) == ("no detectable gain", 1)


def test_what_cannot_work_is_refused(server, tmp_path):
    with pytest.raises(InputError, match="too small; the least is 28"):
        improve(server, tmp_path, str, budget=27)
    with pytest.raises(InputError, match="cannot be replaced"):
        improve(server, tmp_path, str, model=None, agent=lambda conversation, tools: "")
    with pytest.raises(InputError, match="4 tasks or more"):
        improve(server, tmp_path, str, tasks=["A100"])
    assert not server.requests
    with MockServer(lambda body: Response(401, {"error": {"message": "bad key"}})) as refusing:
        with pytest.raises(InputError, match=r"the proposer failed.*bad key"):
            improve(server, tmp_path, Model("openai/p", base_url=refusing.url), tasks=["A1[0-3]0"])
        assert len(refusing.requests) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "is_quoted"),
    [
        ("Refund $1,024.50.", True),
        ("Order a17 is special.", True),
        ("The capital is Paris.", True),
        ("The code is zebra-canary.", True),
        ("1. Send lost parcels to logistics. 2. Say why it broke.", False),
        ("Refund within 30 days, as for order A170 or {{17}}.", False),
    ],
)
def test_a_rule_is_not_an_answer(text, is_quoted):
    tasks = [
        Task("a", "x", reference=[call("refund", order="A17", amount=1024.5, queue="logistics", why="it broke")]),
        Task("b", "y", reference=[call("refund", order="A17", amount=2, queue="logistics")], says=["Paris", 30, 17]),
    ]
    own = type("Tasks", (), {"tasks": tasks, "canary": "zebra-canary", "answer_key": ()})
    answers = Answers(own, {"refund": ToolInfo(free_text=("why",))}, "Refunds are for 30 days.")
    assert bool(answers.quoted_in(text)) == is_quoted
