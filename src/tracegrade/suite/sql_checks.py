"""Checks written as SQL queries."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from .._util.values import MISSING, brief, shorten
from ..environments.sql.backend import QUERY_SECONDS
from ..environments.sql.environment import SchemaChanged
from ..environments.state import State
from ..errors import InputError
from .checks import Check, pointers
from .matchers import Added, AnyOf, Unordered, checked, in_words, matches, matches_in_any_order, spec_of


@runtime_checkable
class Queryable(Protocol):
    """A SQL environment, or an app with a database."""

    def query(self, state: State, sql: str) -> tuple[list[str], list[list[Any]]]: ...


def sql_check(
    environment: Queryable, query: str, *, expect: Any, covers: Iterable[str] = (), name: str | None = None
) -> Check:
    """A check that a query, run on the final state, gives what is expected.

    Args:
        expect: a value for a query that gives one, or a list of rows. A row is a list, a dict by column name, or the
            value of its only column. Matchers may stand anywhere.
        covers: the paths whose changes the check accounts for.
    """
    if not (isinstance(environment, Queryable) and isinstance(query, str) and query.strip()):
        raise InputError(
            'a SQL check is written sql_check(environment, "SELECT ...", expect=...), on a SQL environment'
        )
    expected = checked(expect)
    if isinstance(expected, Added):
        raise InputError("added() is for a task's expect; in a SQL check, count the rows")

    def run(start: State, final: State) -> bool:
        try:
            columns, rows = environment.query(final, query)
        except SchemaChanged as error:
            raise AssertionError(f"the schema is no longer the template's ({error})") from None
        actual = _shaped_like(expected, columns, rows)
        if matches(expected, actual):
            return True
        got = brief(actual, 300) if rows else "no rows"
        hint = "; only the order differs: use ORDER BY or unordered()" * matches_in_any_order(expected, actual)
        raise AssertionError(f"expected {in_words(expected, 300)}, got {got}{hint}")

    identity = {"sql": query, "expect": spec_of(expected)}
    return Check(name or shorten(query), run, pointers(covers), (), identity, QUERY_SECONDS)


def _shaped_like(expected: Any, columns: list[str], rows: list[list[Any]]) -> Any:
    expected = _sample(expected)
    if isinstance(expected, list):
        return [_row_like(_sample(expected[0]) if expected else None, columns, row) for row in rows]
    shaped = [_row_like(expected, columns, row) for row in rows]
    return shaped[0] if len(shaped) == 1 else shaped or MISSING


def _row_like(expected: Any, columns: list[str], row: list[Any]) -> Any:
    if isinstance(expected, dict):
        return dict(zip(columns, row, strict=True))
    return row if isinstance(expected, list) or len(row) != 1 else row[0]


def _sample(expected: Any) -> Any:
    """A value that has the shape which a matcher looks for."""
    return _sample(expected.example()) if isinstance(expected, AnyOf | Unordered) else expected
