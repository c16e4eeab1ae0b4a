"""A lending library's assistant: a loop on Chat Completions, with three tools. It needs only the standard library."""

import json
import os
import sqlite3
import urllib.request
from pathlib import Path

PROMPT = (Path(__file__).parent / "prompt.txt").read_text()
MODEL_URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")


def post(url, body, key):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def list_loans(db, card):
    """List the member's loans, each with the number of other members who are waiting for the book."""
    return [dict(row) for row in db.execute("SELECT id, title, due, waiting FROM loans WHERE card = ?", [card])]


def renew_loan(db, card, loan_id: int, days: int):
    """Move a loan's due date later by some days."""
    update = "UPDATE loans SET due = date(due, ?) WHERE id = ? AND card = ? RETURNING due"
    rows = db.execute(update, [f"+{days} days", loan_id, card]).fetchall()
    return dict(rows[0]) if rows else {"error": f"This member has no loan {loan_id}."}


def email_receipt(db, card, loan_id: int):
    """Email the member a receipt for a loan."""
    [email] = db.execute("SELECT email FROM members WHERE card = ?", [card]).fetchone()
    post(os.environ["MAIL_URL"] + "/send", {"to": email, "loan": loan_id}, os.environ["MAIL_API_KEY"])
    return {"sent": True}


TOOLS = {tool.__name__: tool for tool in (list_loans, renew_loan, email_receipt)}


def schema(tool):
    fields = {name: {"type": "integer"} for name in tool.__annotations__}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


def reply(card, messages):
    """Answer the member who holds this card."""
    db = sqlite3.connect(os.environ.get("LIBRARY_DB", "library.db"), isolation_level=None)
    db.row_factory = sqlite3.Row
    messages = [{"role": "system", "content": PROMPT}, *messages]
    while True:
        body = {"model": "gpt-4.1-mini", "messages": messages, "tools": [schema(tool) for tool in TOOLS.values()]}
        message = post(f"{MODEL_URL}/chat/completions", body, os.environ["OPENAI_API_KEY"])["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            try:
                result = TOOLS[call["function"]["name"]](db, card, **json.loads(call["function"]["arguments"]))
            except (KeyError, TypeError, ValueError) as error:
                result = {"error": repr(error)}
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
