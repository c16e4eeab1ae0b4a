"""Whether a patch resolves an instance."""

import threading

from ..._util.values import shorten
from ...environments.state import State
from ...errors import InfrastructureError
from ...suite.checks import Scored
from .environment import RepositoryEnvironment
from .patches import joined
from .rows import Row, Variant
from .rules import PASSING, RULES, status_of
from .testing import TestRun, run_tests


class Resolved:
    """An instance's check. An attempt fails only where the reference fix, tested in the same way, would pass."""

    def __init__(self, environment: RepositoryEnvironment, row: Row, variant: Variant) -> None:
        self._environment, self._row, self._rule = environment, row, RULES[variant]
        self._lock = threading.Lock()
        self._reference: TestRun | None = None

    def __call__(self, start: State, final: State) -> Scored:
        row, patch = self._row, joined(final.get(("patch",)))
        run = self._test(patch)
        faults = self._faults(run)
        if not (faults or patch):
            raise InfrastructureError(f"the tests of {row.instance_id} pass with no patch at all, so they show nothing")
        # Many names are never witnessed, as those of other test frameworks; the reference shows which.
        claimed = [name for name in (*row.fail_to_pass, *row.pass_to_pass) if status_of(name, run.statuses) in PASSING]
        if faults or not run.witnessed.issuperset(claimed):
            reference = self._reference_run()
            if faults and (own := self._faults(reference)):
                raise InfrastructureError(
                    f"even the reference fix does not resolve {row.instance_id} here, so its source, its environment "
                    f"or its tests are at fault: {'; '.join(own)}\n{reference.tail}".rstrip()
                )
            if forged := [name for name in claimed if name in reference.witnessed and name not in run.witnessed]:
                faults.append(f"the log shows a pass that the test framework never saw: {_named(forged)}")
        if not faults:
            counts = f"{len(row.fail_to_pass)} FAIL_TO_PASS and {len(row.pass_to_pass)} PASS_TO_PASS tests"
            return Scored(True, f"resolved, by {counts}")
        faults = ["the patch is empty"] * (not patch) + faults
        faults += [f"tested without the changes to {_named(list(run.left_out))}"] * bool(run.left_out)
        return Scored(False, f"not resolved: {'; '.join(faults)}\n{run.tail}".rstrip())

    def _test(self, patch: str) -> TestRun:
        return run_tests(self._environment.stage(self._row), patch, self._environment.scripts)

    def _reference_run(self) -> TestRun:
        with self._lock:
            if self._reference is None:
                self._reference = self._test(self._row.patch)
            return self._reference

    def _faults(self, run: TestRun) -> list[str]:
        if run.problem:
            return [run.problem]
        unmet = self._rule(self._row, run.statuses)
        lists = [
            ("FAIL_TO_PASS", unmet.fail_to_pass, self._row.fail_to_pass),
            ("PASS_TO_PASS", unmet.pass_to_pass, self._row.pass_to_pass),
        ]
        return [
            f"{len(bad)} of {len(every)} {kind} tests did not pass ({_named(bad)})" for kind, bad, every in lists if bad
        ]


def _named(names: list[str]) -> str:
    return ", ".join(shorten(name, 120) for name in names[:3]) + ", …" * (len(names) > 3)
