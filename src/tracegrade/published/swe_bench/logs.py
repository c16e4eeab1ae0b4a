"""Parses test logs into each test's status, and applies each variant's rule for "resolved".

The rows name their tests as upstream's parsers did, cut at a space or rewritten, so each parser here must arrive at
those same names.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .instances import InstanceRow, Variant

Statuses = dict[str, str]
Parser = Callable[[str], Statuses]

_WORDS = ("PASSED", "FAILED", "SKIPPED", "ERROR", "XFAIL")
_COLOURS_AND_CONTROLS = re.compile(r"\[\d+m|[\x01-\x09\x0b-\x1f]")
_UNITTEST_ENDINGS = {"ok": "PASSED", "OK": "PASSED", " OK": "PASSED", "FAIL": "FAILED", "ERROR": "ERROR"}
_SYMPY_ENDINGS = {"ok": "PASSED", "F": "FAILED", "E": "ERROR"}

# As in `SUBFAILED[message] (i=1) file.py::test - why`. The message may hold anything, line breaks included.
_FAILED_SUBTEST = re.compile(
    rf"^(?:SUBFAIL|[\[(].*? SUBFAIL)(.*(?:\n(?!{'|'.join(_WORDS)}|SUB|XPASS|===|[\[(].* SUBFAIL).*){{0,50}})", re.M
)
_NODE_ID = re.compile(r"(?:(?<=[\])] )|(?<=^ ))[^\s'\"]+\.py::[^\s\[]+(?:\[.*?\](?= - |$))?", re.M)
_UNITTEST_SUBTEST = re.compile(r"^(?:FAIL|ERROR): (\S+ \(\S+\)) [\[(].*\n((?:.*\n){0,50}?)-{70}", re.M)

PASSING = ("PASSED", "XFAIL")
FAILING = ("FAILED", "ERROR")


def _failed_by_subtests(log: str) -> list[str]:
    """The tests with a failed subtest. Pytest 9 lists such a test as passed too, if it is a unittest one."""
    if "SUBFAIL" not in log:
        return []
    entries = _FAILED_SUBTEST.findall(re.sub(r"\x1b\[[\d;]*m", "", log))
    return [found[0] for entry in entries if (found := _NODE_ID.search(entry))]


def _pytest_lines(log: str) -> list[str]:
    """A test's last line decides its status."""
    return log.split("\n") + [f"FAILED {name}" for name in _failed_by_subtests(log)]


def with_failed_subtests(statuses: Statuses, log: str) -> Statuses:
    """A failed subtest fails its test, whatever a parser made of that test's own line."""
    names = [form for name in _failed_by_subtests(log) for form in (name, name.partition(" ")[0])]
    for name, more in _UNITTEST_SUBTEST.findall(log):
        names += [name, *more.splitlines()[-1:]]  # the docstring's first line, if there is one
    return statuses | {name: "FAILED" for name in names if name in statuses}


def _summary_line(line: str) -> tuple[str, list[str]] | None:
    """The status and the words after it. `SKIPPED [3] file: why` counts tests, and names none."""
    if not line.startswith(_WORDS):
        return None
    status, *words = line.split()
    is_count = status == "SKIPPED" and words and re.fullmatch(r"\[\d+\]", words[0])
    return (status, words) if words and not is_count else None


def _first_words(log: str) -> Iterator[tuple[str, str]]:
    for status, words in filter(None, map(_summary_line, _pytest_lines(log))):
        yield words[0], status


def pytest_cut_names(log: str) -> Statuses:
    """The summary of `pytest -rA`, with each name cut at its first space."""
    return dict(_first_words(log))


def pytest_short_paths(log: str) -> Statuses:
    """A parameter that is an absolute path keeps only its last part, which is the same on every machine."""
    statuses: Statuses = {}
    for name, status in _first_words(log):
        function, _, rest = name.partition("[")
        if "]" in rest:
            parameter = rest.rpartition("]")[0]
            if re.fullmatch(r"/(?!/)[^*]*", parameter):
                parameter = parameter[parameter.rindex("/") :]
            name = f"{function}[{parameter}]"
        statuses[name] = status
    return statuses


def pytest_numbered_buttons(log: str) -> Statuses:
    """As `pytest_cut_names`, with matplotlib's mouse buttons written as numbers."""
    return pytest_cut_names(re.sub(r"MouseButton\.(LEFT|RIGHT)", lambda at: "1" if at[1] == "LEFT" else "3", log))


def pytest_whole_names(log: str) -> Statuses:
    """Also reads the `name STATUS` lines of old versions of pytest."""
    statuses: Statuses = {}
    for line in _pytest_lines(_COLOURS_AND_CONTROLS.sub("", log)):
        if line.startswith(_WORDS):
            if found := _summary_line(line.partition(" - ")[0] if line.startswith("FAILED") else line):
                statuses[" ".join(found[1])] = found[0]
        elif line.endswith(_WORDS) and len(words := line.split()) > 1:
            statuses[" ".join(words[:-1])] = words[-1]
    return statuses


def pytest_passes_and_failures(log: str) -> Statuses:
    """From the summary or from verbose progress lines. No other status is read."""
    statuses: Statuses = {}
    for line in _pytest_lines(log):
        match line.split():
            case ["PASSED" | "FAILED" as status, name, *_] if line.startswith(status):
                statuses[name] = status
            case [name, "PASSED", *_] if " PASSED " in line:
                statuses[name] = "PASSED"
    return statuses


def unittest_verbose(log: str) -> Statuses:
    """`name ... result`, where the name may be a docstring's first line, and a test's output may precede `ok`."""
    statuses: Statuses = {}
    begun = None
    for line in map(str.strip, log.split("\n")):
        if " ... " in line:
            begun = line.partition(" ... ")[0]
            name, _, ending = line.rpartition(" ... ")
            if " ... skipped" in line:
                statuses[line.partition(" ... skipped")[0]] = "SKIPPED"
            elif ending in _UNITTEST_ENDINGS:
                statuses[name] = _UNITTEST_ENDINGS[ending]
        if heading := re.match(r"(FAIL|ERROR):\S*\s+(\S+)", line):
            statuses[heading[2]] = _UNITTEST_ENDINGS[heading[1]]
        elif begun is not None and line.startswith("ok"):
            statuses[begun] = "PASSED"
    return with_failed_subtests(statuses, log)


def sympy_verbose(log: str) -> Statuses:
    """The verbose output of SymPy's own test runner."""
    statuses: Statuses = {}
    for line in log.split("\n"):
        match line.split():
            case [name, *_, ending] if name.startswith("test_") and ending in _SYMPY_ENDINGS:
                statuses[name] = _SYMPY_ENDINGS[ending]
            case [left, name, right] if not (left + right).strip("_") and ".py:" in name:
                statuses[name] = "FAILED"
    return statuses


class Unmet(NamedTuple):
    """The tests that keep an instance from being resolved."""

    fail_to_pass: list[str]
    pass_to_pass: list[str]


def status_of(name: str, statuses: Statuses) -> str | None:
    """A name that is cut off inside its parameters stands for those that begin so, if they agree."""
    if name in statuses or name.count("[") <= name.count("]"):
        return statuses.get(name)
    found = [status for other, status in statuses.items() if other.startswith(name)]
    return found[0] if len({status in PASSING for status in found}) == 1 else None


def _verified(row: InstanceRow, statuses: Statuses) -> Unmet:
    return Unmet(
        [name for name in row.fail_to_pass if status_of(name, statuses) not in PASSING],
        [name for name in row.pass_to_pass if status_of(name, statuses) not in (*PASSING, "SKIPPED")],
    )


def _pro(row: InstanceRow, statuses: Statuses) -> Unmet:
    return Unmet(
        [name for name in row.fail_to_pass if statuses.get(name) != "PASSED"],
        [name for name in row.pass_to_pass if statuses.get(name) != "PASSED"],
    )


def _live(row: InstanceRow, statuses: Statuses) -> Unmet:
    return Unmet(
        [name for name in row.fail_to_pass if statuses.get(name) != "PASSED"],
        [name for name in row.pass_to_pass if statuses.get(name) == "FAILED"],
    )


RULES: dict[Variant, Callable[[InstanceRow, Statuses], Unmet]] = {"verified": _verified, "pro": _pro, "live": _live}


def is_void(exit_status: int, statuses: Statuses) -> bool:
    """Whether a Verified log is unreliable: the runner failed, yet the log shows no failure."""
    return exit_status != 0 and not any(status in FAILING for status in statuses.values())
