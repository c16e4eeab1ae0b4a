"""Put a wrong value into the words of real passing attempts, and see whether `root` finds its message and party.

python benchmarks/roots.py [--seed 0] [--misses]

A value of one of the attempt's writes is changed in the message that first gives it, in all later words and in the
write. If that message is the user's, the value is one that its instructions give.
"""

import argparse
import json
import lzma
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

from public_data import DATA, TRACES, require_data

from tracegrade import explain, import_traces

RUNS = {
    "gpt-4.1-retail": "retail",
    "gpt-4.1-sft-retail": "retail",
    "claude-sonnet-4-5-airline": "airline",
    "gpt-4.1-airline": "airline",
    "gpt-4.1-sft-airline": "airline",
}
WRITE = re.compile("book|cancel|exchange|modify|return|send|update")


def spoil(simulation, instructions, role, rng):
    """Make the mistake in place, and give the number of its message. None if no value fits."""
    messages, options = simulation["messages"], []
    writes = [
        (at, call)
        for at, each in enumerate(messages)
        for call in each.get("tool_calls") or ()
        if WRITE.match(call["name"])
    ]
    for at, call in writes:
        for value in sorted(set(re.findall(r"\b(?=[A-Z]*\d)[A-Z\d]{5,}\b", json.dumps(call["arguments"])))):
            spoken = (each for each in messages[:at] if each["role"] != "tool" and value in (each["content"] or ""))
            first = next(spoken, None)
            is_single = sum(value in json.dumps(other["arguments"]) for _, other in writes) == 1
            if first and first["role"] == role and is_single and (value in instructions) == (role == "user"):
                options.append((messages.index(first), call, value))
    if not options:
        return None
    first, call, value = rng.choice(options)
    place = rng.choice([at for at, character in enumerate(value) if character.isdigit()])
    other = value[:place] + rng.choice([digit for digit in "123456789" if digit != value[place]]) + value[place + 1 :]
    for each in messages[first:]:
        if each["role"] != "tool" and each["content"]:
            each["content"] = each["content"].replace(value, other)
    call["arguments"] = json.loads(json.dumps(call["arguments"]).replace(value, other))
    simulation["reward_info"] |= {"reward": 0, "db_check": {"db_match": False}}
    return first + 1


def measure(name, domain, party, rng, folder):
    """Each spoilt attempt's explanation, with the number of the message that was changed."""
    document = json.loads(lzma.decompress((TRACES / "tau2" / f"{name}.json.xz").read_bytes()))
    instructions = {task["id"]: json.dumps(task["user_scenario"]) for task in document["tasks"]}
    passing = [each for each in document["simulations"] if each["reward_info"]["reward"] == 1]
    role = "user" if party == "user" else "assistant"
    numbers = {each["task_id"]: spoil(each, instructions[each["task_id"]], role, rng) for each in passing}
    document["simulations"] = [each for each in passing if numbers[each["task_id"]]]
    if not document["simulations"]:
        return []
    file = Path(folder, f"{name}-{party}.json")
    file.write_text(json.dumps(document))
    run = import_traces(file, file.with_suffix(".db"), suite=f"tau2-{domain}", data=DATA / "suites" / "tau2" / domain)
    return [(each, numbers[each["task"]]) for each in explain(run)["attempts"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--misses", action="store_true", help="print each miss")
    options = parser.parse_args()
    require_data()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        for party in ("agent", "user"):
            found = Counter()
            for name, domain in RUNS.items():
                for attempt, number in measure(name, domain, party, rng, folder):
                    root = attempt["root"]
                    is_hit = (root["message"], root["party"]) == (number, party)
                    found.update(attempts=1, party=root["party"] == party, both=is_hit)
                    if options.misses and not is_hit:
                        print(f"  miss: {name} {attempt['task']}: put in at {number}, {root}. {attempt['root_reason']}")
            print(f"{party}: {found['both']}/{found['attempts']} at their message, {found['party']} with their party")


if __name__ == "__main__":
    main()
