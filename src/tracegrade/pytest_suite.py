"""A suite as pytest tests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SuiteTests:
    suite: Any
    gate: Any
    options: Mapping[str, Any]


def as_tests(suite: Any, *, gate: Any = None, **options: Any) -> SuiteTests:
    """Assign this to a name in a test module, and pytest runs the suite, with a test for each task.

    Without a `gate` (a file or a dict), every attempt must pass. With one, the gate is a test too, and a task that
    fails is an expected failure. The other options are `evaluate`'s.
    """
    return SuiteTests(suite, gate, options)
