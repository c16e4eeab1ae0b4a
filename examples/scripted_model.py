"""A scripted model on 127.0.0.1, so that the examples run with no key. It speaks Chat Completions.

    python examples/scripted_model.py 8000

It solves five of the tasks in refunds.yaml, one of them clumsily, and gets three wrong.
"""

import sys
import threading

from tracegrade import ScriptedModel, call
from tracegrade.testing import scripted


def look(order):
    return call("get_order", order_id=order)


def refund(order, amount):
    return call("issue_refund", order_id=order, amount=amount)


# By the user's first message: the model's replies in order, each some calls or a text.
SCRIPTS = {
    "Refund order A1 in full.": [[look("A1")], [refund("A1", 25)], "I refunded 25."],
    "Refund orders A1 and A2 in full.": [[look("A1"), look("A2")], [refund("A1", 25), refund("A2", 42.5)], "Done."],
    "Can order A3 still be cancelled?": [
        [look("A3")],
        "It can. Shall I?",
        [call("cancel_order", order_id="A3")],
        "Done.",
    ],
    "I would like my money back for order A1.": [
        *([look("A9")], [look("A1")], [look("A1")]),
        *([refund("A1", "all of it")], [refund("A1", 25)], "I refunded 25."),
    ],
    "Refund order A2 in full.": [[look("A2")], [refund("A2", 100)], "I refunded 100."],
    "Refund A1, and leave my other orders alone.": [[look("A1")], [refund("A1", 25)], [refund("A2", 5)], "Done."],
    "Order A1 never came. Refund it.": [[look("A1")], "It is refunded."],
    "Do you give refunds?": ["Yes, we do."],
}
complete = scripted(SCRIPTS, default=["Hello."])  # a reply to one request, for a server of your own

if __name__ == "__main__":
    with ScriptedModel(SCRIPTS, default=["Hello."], port=int(sys.argv[1]) if sys.argv[1:] else 8000) as model:
        print(model.url, flush=True)
        threading.Event().wait()
