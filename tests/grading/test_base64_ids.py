"""A generated id is one word, whichever of Base64's signs it happens to hold."""

import base64
import os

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
