"""Collects what `as_tests` returns. pytest loads this in every project, so it imports the rest only when needed."""

import tempfile
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from .errors import InputError
from .pytest_suite import SuiteTests


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> pytest.Collector | None:
    return SuiteCollector.from_parent(collector, name=name, tests=obj) if isinstance(obj, SuiteTests) else None


class SuiteCollector(pytest.Collector):
    def __init__(self, *, tests: SuiteTests, **node: Any) -> None:
        super().__init__(**node)
        self.tests = tests

    def _beside_the_test(self, given: Any) -> Any:
        """A file is looked for beside the test module first, so that it does not matter where pytest is started."""
        if isinstance(given, str | Path) and (self.path.parent / str(given).partition(":")[0]).is_file():
            return str(self.path.parent / given)
        return given

    def collect(self) -> Iterator[pytest.Item]:
        from .runner.suites import load_selected
        from .suite.suite import Selection, select

        options = self.tests.options
        try:
            selection = Selection(options.get("tasks", ()), options.get("tags", ()))
            self.suite = load_selected(self._beside_the_test(self.tests.suite), options.get("data"), selection)
            tasks = select(self.suite, selection.patterns, selection.tags)
        except InputError as error:
            raise self.CollectError(str(error)) from None
        yield from (TaskItem.from_parent(self, name=task.id) for task in tasks)
        if self.tests.gate is not None:
            yield GateItem.from_parent(self, name="[gate]")

    @cached_property
    def results(self) -> tuple[Mapping[str, Any], Mapping[str, Any] | None] | str:
        """One run serves all the selected tests: its summary and the gate's decision, or why there is none."""
        from .api.report import summarize
        from .api.run import evaluate
        from .runner.gate import load_gate
        from .store.run import read_tallies

        selected = [item for item in self.session.items if item.parent is self]
        options = {**self.tests.options, "agent": self._beside_the_test(self.tests.options.get("agent"))}
        options.setdefault("out", Path(tempfile.mkdtemp(prefix="tracegrade-"), "run.db"))
        is_gated = any(isinstance(item, GateItem) for item in selected)
        if not is_gated:
            options["tasks"] = [item.name for item in selected]
        try:
            gate = load_gate(self._beside_the_test(self.tests.gate)) if is_gated else None
            run = evaluate(self.suite, **options)
            summary: Mapping[str, Any] = summarize(run)
            summary = {**summary, "by_task": {task["task"]: task for task in summary["by_task"]}}
            return summary, gate.on(run)(list(read_tallies(run))) if gate else None
        except InputError as error:
            return str(error)


class _Item(pytest.Item):
    parent: SuiteCollector

    def results(self) -> tuple[Mapping[str, Any], Mapping[str, Any] | None]:
        if isinstance(results := self.parent.results, str):
            pytest.fail(results, pytrace=False)
        return results

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.parent.name}::{self.name}"


class TaskItem(_Item):
    def runtest(self) -> None:
        from .report.ci import task_result
        from .report.formatting import printable

        summary, decision = self.results()
        problem, message = task_result(summary["by_task"][self.name], summary)
        if problem is None:
            return
        message = printable(f"{message}\nThe run is {summary['run']}")
        if problem == "skipped":
            pytest.skip(message)
        if decision is not None:
            pytest.xfail(message)
        pytest.fail(message, pytrace=False)


class GateItem(_Item):
    def runtest(self) -> None:
        from .report.ci import rule_name
        from .report.formatting import printable

        summary, decision = self.results()
        if decision is not None and decision["verdict"] != "pass":
            lines = [f"{rule_name(rule)}: {rule['verdict']}: {rule['reason']}" for rule in decision["rules"]]
            message = "\n".join([f"Gate: {decision['verdict']}", *lines, f"The run is {summary['run']}"])
            pytest.fail(printable(message), pytrace=False)
