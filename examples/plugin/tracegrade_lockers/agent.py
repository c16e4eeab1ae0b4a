"""An agent: the same function that `--agent file.py:name` would take."""

import re

from tracegrade import Conversation, Tools


def porter(conversation: Conversation, tools: Tools) -> str:
    for parcel in re.findall(r"P\d+", conversation.messages[-1]["content"]):
        tools.store(parcel=parcel)
    return "Done."
