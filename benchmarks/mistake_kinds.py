"""Into how many kinds the failures of the public retail runs fall, and how many explanations carry evidence.

python benchmarks/mistake_kinds.py
"""

import tempfile
from collections import Counter
from pathlib import Path

from public_data import RETAIL, RETAIL_RUNS, require_data

from tracegrade import explain, import_traces, load_suite


def failures(files=RETAIL_RUNS):
    suite = load_suite("tau2-retail", RETAIL)
    with tempfile.TemporaryDirectory() as folder:
        for number, file in enumerate(files):
            yield from explain(import_traces(file, Path(folder, f"{number}.db"), suite=suite), suite=suite)["attempts"]


def main():
    require_data()
    attempts = list(failures())
    kinds = Counter(each["cause"] for each in attempts)
    details = {each["mistakes"][0]["detail"] for each in attempts}
    print(f"{len(attempts)} failures fall into {len(kinds)} kinds, with {len(details)} details beneath")
    for kind, count in kinds.most_common():
        print(f"{count:5}  {kind}")
    choices = [one for each in attempts for one in each["mistakes"] if one["kind"] == "wrong record"]
    described = sum(any(record["fields"] for record in each["records"]) for each in choices)
    print(f"{described} of {len(choices)} wrong records are described by their fields")
    quotes = ([quote for one in each["mistakes"] for quote in one["quotes"]] for each in attempts)
    print(f"{sum(any(quote['speaker'] == 'user' for quote in each) for each in quotes)} explanations quote the user")


if __name__ == "__main__":
    main()
