"""The suites that have a name: the published ones, and those that plug-ins add."""

import inspect
import os
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from .._util import plugins
from ..errors import InputError
from ..suite.suite import Selection, Suite, suggestion, validate
from .card import SuiteCard, Unavailable
from .collector import TaskCollector

_FAMILIES = ("tau2", "bfcl", "harbor", "swe_bench", "pinchbench", "gaia2")

PUBLISHED: dict[str, SuiteCard] = {
    card.name: card for family in _FAMILIES for card in import_module(f".{family}.cards", __package__).CARDS
}


def _card(name: str, found: Any) -> SuiteCard:
    if isinstance(found, SuiteCard):
        return replace(found, name=name)
    loader, package = plugins.function(name, found), SUITES.package(name)
    title = (inspect.getdoc(loader) or name).partition("\n")[0]
    return SuiteCard(name=name, loader=loader, title=title, source=f"the package {package}", finds_data=True)


SUITES: plugins.Registry[SuiteCard] = plugins.Registry("suite", PUBLISHED, _card)


def card_named(name: str) -> SuiteCard:
    """The card of the suite with this name. Raises InputError."""
    if name not in SUITES:
        raise InputError(f"there is no published suite {name!r}{suggestion(name, SUITES.names())}")
    return SUITES.load(name)


def load_published(name: str, data: Path | None, selection: Selection | None = None) -> Suite:
    """A published suite, from the user's own copy of its data, or else from the cache or an installed package."""
    card = card_named(name)
    if data is not None and not os.path.exists(data):  # noqa: PTH110 (Path.exists raises for too long a name)
        raise InputError(f"{data}: no such folder or file; for {name}, --data is {card.data}")
    if data is None and card.download:
        try:
            data = card.download.fetch()
        except Unavailable as error:
            raise InputError(f"{error}. Without the download, {name} needs --data DIR: {card.data}") from None
    if data is None and not card.finds_data:
        raise InputError(f"{name} needs --data DIR: {card.data}")
    with SUITES.blamed(name):
        load: Callable[..., Any] = pkgutil.resolve_name(card.loader) if isinstance(card.loader, str) else card.loader
        suite = load(data, TaskCollector(name, selection)) if name in PUBLISHED else load(data)
        if not isinstance(suite, Suite):
            raise TypeError(f"it returned a {type(suite).__name__}, not a Suite")
    if name not in PUBLISHED:  # those are sound, and some build a task's tools only on use
        validate(suite)
    return suite
