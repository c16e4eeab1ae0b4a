"""A generated id is one word, whichever of Base64's signs it happens to hold."""

import base64
import os
import uuid

import pytest
from shop import scripted

from tracegrade import Environment, Suite, Task, call, evaluate


@pytest.mark.parametrize(("size", "prefix"), [(8, ""), (16, ""), (32, "tok_")])
def test_an_exact_copy_of_the_reference_passes(size, prefix, out):
    desk = Environment({"codes": [], "mail": []})

    @desk.tool
    def invite(state):
        state["codes"].append(code := prefix + base64.b64encode(os.urandom(size)).decode())
        state["mail"].append(f"Your code is {code}, until Friday.")
        return f"Sent {code}."

    suite = Suite("desk", desk, [Task("t", "Invite her.", reference=[call("invite")])])
    run = evaluate(suite, agent=scripted(("invite", {})), trials=30, out=out)
    assert {each.status for each in run.attempts()} == {"passed"}


@pytest.mark.parametrize(("guest", "status"), [("Ann", "passed"), ("Bo", "failed")])
def test_an_id_without_padding_is_no_part_of_its_sentence(guest, status, out):
    desk = Environment({"codes": [], "mail": []})

    @desk.tool
    def invite(state, guest: str):
        state["codes"].append(code := base64.b64encode(uuid.uuid4().bytes).decode().rstrip("="))
        state["mail"].append(f"Your code is {code}, dear {guest}.")
        return f"Sent {code}."

    tasks = [Task(f"t{number}", "Invite Ann.", reference=[call("invite", guest="Ann")]) for number in range(12)]
    run = evaluate(Suite("desk", desk, tasks), agent=scripted(("invite", {"guest": guest})), trials=5, out=out)
    assert {each.status for each in run.attempts()} == {status}
