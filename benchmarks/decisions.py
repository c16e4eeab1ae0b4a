"""Do the intervals, the comparison, early stopping and reuse keep their stated levels? A seeded simulation.

    python benchmarks/decisions.py [--runs 2000] [--only-reuse]

Each simulated run draws its tasks' pass chances from a mix of difficulties, so the truth is known.
"""

import argparse
import math
import random
import statistics
from collections import Counter
from fractions import Fraction

from tracegrade.metrics.estimators import rate_interval
from tracegrade.metrics.gate.decision import decide
from tracegrade.metrics.gate.results import RunResults
from tracegrade.metrics.gate.rules import rules_from
from tracegrade.metrics.gate.sequential import LEVEL, settles_above
from tracegrade.metrics.paired import ALPHA, estimate
from tracegrade.trace import Tally

# Beta distributions: tasks that are mostly solved or not, an even mix, a strong agent, and coin flips.
MIXES = {"all or nothing": (0.2, 0.2), "mixed": (1, 0.7), "strong": (2, 0.2), "noisy": (8, 8)}
SIZES = [(tasks, trials) for tasks in (20, 50, 200) for trials in (1, 3, 5)]

REQUESTS, MARGIN = 4, 0.05  # in an attempt; of the gate's max_regression
# The share of tasks that a change touches, the first request that it alters, and the share of those that it breaks.
CHANGES = {
    "none": (0, 0, 0),
    "harmless, late, in 30% of tasks": (0.3, 2, 0),
    "harmless, in every prompt": (1, 0, 0),
    "breaks half of those 30%": (0.3, 2, 0.5),
}


def passes(rng, chance, trials):
    return sum(rng.random() < chance for _ in range(trials))


def simulate(rng, mix, tasks, trials, runs):
    """How often the rate's and the difference's intervals cover the truth, and how often equals are told apart."""
    truth = mix[0] / sum(mix)
    rate_covered = difference_covered = false_alarms = 0
    for _ in range(runs):
        chances = [rng.betavariate(*mix) for _ in range(tasks)]
        first, second = ([passes(rng, chance, trials) for chance in chances] for _ in range(2))
        worse = [passes(rng, chance * (rng.random() > 0.15), trials) for chance in chances]  # 15% of tasks break
        low, high = rate_interval([(count, trials) for count in first])
        rate_covered += low <= truth <= high
        false_alarms += estimate([Fraction(b - a, trials) for a, b in zip(first, second, strict=True)])[1] < ALPHA
        interval, _ = estimate([Fraction(b - a, trials) for a, b in zip(first, worse, strict=True)])
        difference_covered += interval["low"] <= -0.15 * truth <= interval["high"]
    return rate_covered / runs, difference_covered / runs, false_alarms / runs


def stop_early(rng, rate, floor, runs, tasks=200, trials=5):
    """The share of early verdicts that the whole run contradicts, and the attempts that each run took."""
    planned, needed = tasks * trials, round(floor * tasks * trials)
    wrong, taken = 0, []
    for _ in range(runs):
        chances = [rng.betavariate(rate, 1 - rate) for _ in range(tasks)]
        results = [rng.random() < chance for chance in chances for _ in range(trials)]
        rng.shuffle(results)
        after_pass = settles_above(results, planned, needed - 1, LEVEL) or planned + 1
        after_fail = settles_above((not each for each in results), planned, planned - needed, LEVEL) or planned + 1
        wrong += (after_pass < after_fail) != (sum(results) >= needed)
        taken.append(min(after_pass, after_fail) / planned)
    return wrong / runs, taken


def gate_with_reuse(rng, change, runs, tasks=50, trials=3, mix=MIXES["mixed"]):
    """How often each rule is wrong on a fresh run, and on one that reuses its baseline, and the calls that it makes.

    An attempt passes if each of its replies is sound. With reuse, those before the first altered request are kept.
    """
    touched, first, breaks = change
    before = mix[0] / sum(mix)
    after = before * (1 - touched * breaks)
    floor = round(after + (0.05 if breaks else -0.05), 2)
    gates = {
        "margin": rules_from({"max_regression": MARGIN}, has_baseline=True),
        "confident": rules_from({"max_regression": MARGIN, "confident": True}, has_baseline=True),
        "floor": rules_from({"min_success": floor}, has_baseline=False),
    }
    tags, wrong = {str(task): [] for task in range(tasks)}, "pass" if breaks else "fail"
    slots = [(task, trial) for task in tags for trial in range(trials)]

    def results(replies):
        tallies = [Tally(*slot, "passed" if all(replies[slot]) else "failed") for slot in slots]
        return RunResults(tags, trials, tallies, False, False, None, None)

    counts = {"fresh": Counter(), "reuse": Counter()}
    for _ in range(runs):
        chance = {task: rng.betavariate(*mix) ** (1 / REQUESTS) for task in tags}
        kept = {task: first if rng.random() < touched else REQUESTS for task in tags}
        broken = {task for task in tags if kept[task] < REQUESTS and rng.random() < breaks}
        old, fresh = ({slot: [rng.random() < chance[slot[0]] for _ in range(REQUESTS)] for slot in slots} for _ in "ab")
        fresh |= {slot: [*fresh[slot][:-1], False] for slot in slots if slot[0] in broken}
        reused = {slot: old[slot][: kept[slot[0]]] + fresh[slot][kept[slot[0]] :] for slot in slots}
        baseline, order = results(old), rng.sample(slots, len(slots))
        needed = math.ceil(sum(map(all, old.values())) - MARGIN * len(slots))
        for way, replies in (("fresh", fresh), ("reuse", reused)):
            run, count = results(replies), counts[way]
            for name, rules in gates.items():
                count[name] += decide(rules, run, None if name == "floor" else baseline)["verdict"] == wrong
            passed, never = [all(replies[slot]) for slot in order], len(slots) + 1
            after_pass = settles_above(passed, len(slots), needed - 1, LEVEL) or never
            after_fail = settles_above((not each for each in passed), len(slots), len(slots) - needed, LEVEL) or never
            count["early"] += (after_pass < after_fail) != (sum(passed) >= needed)
            gains = [sum(all(replies[task, n]) - all(old[task, n]) for n in range(trials)) for task in tags]
            interval, _ = estimate([Fraction(gain, trials) for gain in gains])
            count["interval"] += not interval["low"] <= after - before <= interval["high"]
            count["calls"] += 1 if way == "fresh" else 1 - statistics.mean(kept.values()) / REQUESTS
    return {way: {name: total / runs for name, total in count.items()} for way, count in counts.items()}


def print_reuse(rng, runs):
    columns = ("margin", "confident", "floor", "early", "interval", "calls")
    print(f"\nWrong verdicts, and model calls, fresh / with reuse. 50 tasks by 3 trials, a margin of {MARGIN:.0%}:")
    print(f"{'change':32}" + "".join(f"{name:>17}" for name in columns))
    for name, change in CHANGES.items():
        rates = gate_with_reuse(rng, change, runs)
        cells = (f"{rates['fresh'][each]:.1%} / {rates['reuse'][each]:.1%}" for each in columns)
        print(f"{name:32}" + "".join(f"{cell:>17}" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--only-reuse", action="store_true")
    options = parser.parse_args()
    runs, rng = options.runs, random.Random(0)
    if options.only_reuse:
        return print_reuse(random.Random(0), runs)
    print("The worst of the four mixes:\ntasks trials  rate covered  difference covered  false alarms")
    for tasks, trials in SIZES:
        rates, differences, alarms = zip(
            *(simulate(rng, mix, tasks, trials, runs) for mix in MIXES.values()), strict=True
        )
        print(f"{tasks:5} {trials:6} {min(rates):13.1%} {min(differences):19.1%} {max(alarms):13.1%}")
    print(f"\nEarly stopping, 200 tasks by 5 trials, a floor of 70%, level {LEVEL:.0%}:")
    print("true rate  wrong verdicts  attempts taken (mean, most)")
    for rate in (0.5, 0.65, 0.7, 0.75, 0.9):
        wrong, taken = stop_early(rng, rate, 0.7, runs)
        print(f"{rate:9.0%} {wrong:15.2%} {statistics.mean(taken):15.1%} {max(taken):6.1%}")
    return print_reuse(random.Random(0), runs)


if __name__ == "__main__":
    main()
