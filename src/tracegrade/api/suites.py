"""`tracegrade suites`."""

from typing import Any

from ..metrics.totals import ratio
from ..published.catalog import PUBLISHED, SUITES, entry_named
from ..published.entry import SuiteCard


def list_suites(name: str | None = None) -> dict[str, Any]:
    """The cards of the published suites, or of one: the document that `suites --json` prints. Reads no data."""
    return {
        "suites": [
            _card(entry)
            for entry in ([*PUBLISHED.values(), *SUITES.installed().values()] if name is None else [entry_named(name)])
        ]
    }


def _card(entry: SuiteCard) -> dict[str, Any]:
    return {
        **{
            key: getattr(entry, key) for key in ("name", "title", "source", "measures", "tasks", "verification", "data")
        },
        "without_data": "download" if entry.download else "installed package" if entry.finds_data else None,
        "needs": list(entry.needs),
        "idle_floor": entry.idle_floor and ratio(*entry.idle_floor),
        "weaknesses": list(entry.weaknesses),
    }
