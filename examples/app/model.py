"""A scripted model for the library, so that the tutorial needs no key. It follows the rules in the prompt it is sent.

python model.py 8000
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def decide(messages):
    """A text, or a tool's name and arguments."""
    prompt, request = messages[0]["content"], messages[1]["content"]
    results = [json.loads(each["content"]) for each in messages if each["role"] == "tool"]
    if "renew" not in request.lower():
        return "Hello! I can renew your books."
    if not results:
        return "list_loans", {}
    loan = next((each for each in results[0] if each["title"] in request), None)
    if loan is None:
        return "You have not borrowed that book."
    if loan["waiting"] and "Never renew" in prompt:
        return "Sorry, another member is waiting for that book."
    if len(results) == 1:
        return "renew_loan", {"loan_id": loan["id"], "days": int(re.search(r"(\d+) days", prompt)[1])}
    if len(results) == 2 and "receipt" in prompt:
        return "email_receipt", {"loan_id": loan["id"]}
    return f"{loan['title']} is now due on {results[1]['due']}."


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        message = {"role": "assistant", "content": (decided := decide(messages))}
        if not isinstance(decided, str):
            function = {"name": decided[0], "arguments": json.dumps(decided[1])}
            calls = [{"id": f"call_{len(messages)}", "type": "function", "function": function}]
            message |= {"content": None, "tool_calls": calls}
        usage = {"prompt_tokens": 100 * len(messages), "completion_tokens": 20}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    def log_message(self, *details):
        """Requests are not worth a line each."""


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
