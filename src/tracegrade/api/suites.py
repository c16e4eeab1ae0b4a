"""`tracegrade suites`."""

from typing import Literal, TypedDict

from ..metrics.totals import Ratio, ratio
from ..published.card import SuiteCard
from ..published.catalog import PUBLISHED, SUITES, card_named


class SuiteDescription(TypedDict):
    """A published suite's card. `idle_floor` is the share of its tasks that an idle agent passes, if measured."""

    name: str
    title: str
    source: str
    measures: str
    tasks: str
    verification: str
    data: str
    without_data: Literal["download", "installed package"] | None
    needs: list[str]
    idle_floor: Ratio | None
    weaknesses: list[str]


class SuiteList(TypedDict):
    """What `list_suites` returns, and `suites --json` prints."""

    suites: list[SuiteDescription]


def list_suites(name: str | None = None) -> SuiteList:
    """The cards of the published suites, or of one: the document that `suites --json` prints. Reads no data."""
    return {
        "suites": [
            _card(entry)
            for entry in ([*PUBLISHED.values(), *SUITES.installed().values()] if name is None else [card_named(name)])
        ]
    }


def _card(entry: SuiteCard) -> SuiteDescription:
    return {
        "name": entry.name,
        "title": entry.title,
        "source": entry.source,
        "measures": entry.measures,
        "tasks": entry.tasks,
        "verification": entry.verification,
        "data": entry.data,
        "without_data": "download" if entry.download else "installed package" if entry.finds_data else None,
        "needs": list(entry.needs),
        "idle_floor": ratio(*entry.idle_floor) if entry.idle_floor else None,
        "weaknesses": list(entry.weaknesses),
    }
