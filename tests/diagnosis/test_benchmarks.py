"""Shorter forms of the accuracy benchmarks of `explain`. None of this is timed."""

import labels
import localisation
import pytest
import repairs
from public_data import RETAIL_RUNS
from shared_data import needs_shared


@pytest.mark.heavy
def test_mistakes_put_into_the_demo_are_found_at_their_step():
    hits, failures, _ = localisation.on_the_demo(seed=0)
    assert failures.total() > 200
    assert hits.total() >= 0.95 * failures.total()


@needs_shared
@pytest.mark.heavy
def test_real_retail_failures_are_repaired():
    sizes = [len(explanation["edits"] or ()) for _, explanation, _ in repairs.repairs(RETAIL_RUNS)]
    assert (len(sizes), sum(size in (1, 2) for size in sizes), sizes.count(0)) == (53, 52, 0)


@needs_shared
def test_broke_at_finds_more_labelled_messages_than_the_first_wrong_write():
    found = labels.hits()["all"]
    assert (found["labels"], found["first wrong write"]) == (19, 4)
    assert found["broke_at"] > 4
    assert found["root"] >= 10
