"""A scripted judge, and a suite whose outcomes rest on it."""

import json

from shop import make_shop, refund_task

from tracegrade import Model, Price, Suite
from tracegrade.testing import completion

RUBRIC = ["It says sorry.", "It says thanks."]


def question(body):
    return json.loads(body["messages"][-1]["content"])


def verdicts(*pairs, reason="as the transcript shows"):
    return json.dumps({"verdicts": [{"id": id, "reason": reason, "met": met} for id, met in pairs]})


def by_keyword(body):
    """A criterion is met if the agent said its last word, and a message is sound unless it says "rubbish"."""
    asked = question(body)
    said = {each["step"]: each["text"] for each in asked["transcript"] if each["role"] == "agent"}
    if "steps" in asked:
        return completion(verdicts(*((each["id"], "rubbish" not in said[each["id"]]) for each in asked["steps"])))
    words = " ".join(said.values())
    return completion(verdicts(*((each["id"], each["text"].split()[-1][:-1] in words) for each in asked["criteria"])))


def judge_at(server, name="openai/scripted"):
    return Model(name, base_url=server.url, price=Price(1, 10), max_retries=0)


def echo_suite(prompts, rubric=RUBRIC):
    return Suite("shop", make_shop(), [refund_task(id, prompt=text, rubric=rubric) for id, text in prompts.items()])


def echo(conversation, tools):
    """Refunds the order unless told to idle, and says the prompt back."""
    prompt = conversation.messages[-1]["content"]
    if "idle" not in prompt:
        tools.issue_refund(order_id="A1", amount=25)
    return prompt
