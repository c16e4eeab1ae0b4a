"""Peak memory and CPU time of `tracegrade import` on a large JSON Lines file, and on one a quarter of its size.

    python benchmarks/import_memory.py [--format chat|spans] [--megabytes 1000] [--record-kilobytes 500]

The spans of each conversation are spread over the whole file. It needs five times the file's size in the temporary
folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CALLS = 5


def chats(count, page):
    for number in range(count):
        messages = [{"role": "user", "content": f"Summarise the pages of case {number}."}]
        for at in range(CALLS):
            function = {"name": "get_page", "arguments": json.dumps({"page": at})}
            messages.append({"role": "assistant", "tool_calls": [{"id": f"c{at}", "function": function}]})
            messages.append({"role": "tool", "tool_call_id": f"c{at}", "content": page})
        yield {"messages": [*messages, {"role": "assistant", "content": "Here is the summary."}], "reward": number % 2}


def spans(count, page):
    for at in range(CALLS):
        for number in range(count):
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.conversation.id": f"case-{number}",
                "gen_ai.tool.name": "get_page",
                "gen_ai.tool.call.arguments": json.dumps({"page": at}),
                "gen_ai.tool.call.result": page,
            }
            start = 1_770_000_000 + at * count + number
            ids = {"trace_id": f"{number + 1:032x}", "span_id": f"{at + 1:016x}"}
            yield {"name": "get_page", **ids, "start_time": start, "end_time": start + 0.5, "attributes": attributes}


def measure(records, megabytes, size):
    """The peak memory of one import, in MB."""
    count = megabytes * 10**6 // size
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.jsonl")
        with path.open("w") as file:
            file.writelines(json.dumps(each) + "\n" for each in records(count, "some text " * (size // CALLS // 10)))
        command = [sys.executable, "-m", "tracegrade", "import", path, "--out", Path(folder, "run.db")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            report = process.stdout.read()
            used = os.wait4(process.pid, 0)[2]
    assert f"{count * CALLS:,} calls" in " ".join(report.split())
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 10**6
    print(f"{megabytes} MB, {count:,} conversations: peak {peak:.0f} MB, {used.ru_utime + used.ru_stime:.0f} s of CPU")
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=["chat", "spans"], default="chat")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--record-kilobytes", type=int, default=500)
    options = parser.parse_args()
    records, size = chats if options.format == "chat" else spans, options.record_kilobytes * 1000
    small, large = (measure(records, each, size) for each in (options.megabytes // 4, options.megabytes))
    print(f"Four times the file takes {large / small:.2f} times the memory.")


if __name__ == "__main__":
    main()
