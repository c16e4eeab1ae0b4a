"""Finding providers, environments, agents, trace formats and suites by name.

A package adds one with an entry point in the group `tracegrade`, named KIND.NAME. Installed packages are searched only
for a name that is not built in, and only the entry point that is asked for is imported.
"""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..errors import InputError, describe

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

GROUP = "tracegrade"

T = TypeVar("T")


class Registry(Generic[T]):
    """The built-in and the installed things of one kind.

    Args:
        adapt: takes a plug-in's name and the object that its entry point names. It returns what a built-in of this
            kind would be, or raises TypeError.
    """

    def __init__(self, kind: str, built_in: Mapping[str, T], adapt: Callable[[str, Any], T]) -> None:
        self.kind, self.built_in, self._adapt = kind, built_in, adapt
        self._usable: dict[tuple[str, ...], dict[str, T]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self._entry_points()

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *self._entry_points()]))

    def load(self, name: str) -> T:
        """Raises InputError if the plug-in is broken, and KeyError if there is none."""
        if name in self.built_in:
            return self.built_in[name]
        first, *others = self._entry_points()[name]
        if others:
            packages = " and ".join(sorted(map(_package_of, (first, *others))))
            raise InputError(f"{packages} each add the {self.kind} {name!r}; uninstall one")
        with self.blamed(name):
            return self._adapt(name, first.load())

    def installed(self) -> Mapping[str, T]:
        """Every plug-in that loads. A broken one is left out, with one warning."""
        if (path := tuple(sys.path)) not in self._usable:
            self._usable[path] = usable = {}
            for name in self.names()[len(self.built_in) :]:
                try:
                    usable[name] = self.load(name)
                except InputError as error:
                    logging.getLogger("tracegrade").warning("%s. It is left out.", error)
        return self._usable[path]

    def package(self, name: str) -> str:
        """The name and version of the package that adds a plug-in."""
        return _package_of(self._entry_points()[name][0])

    @contextlib.contextmanager
    def blamed(self, name: str) -> Iterator[None]:
        """Turn a crash in a plug-in's code into an InputError that names it. A built-in's crash stays a crash."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if name in self.built_in or isinstance(error, InputError):
                raise
            whose = f"the {self.kind} {name!r} of the package {self.package(name)}"
            raise InputError(f"{whose} is broken: {describe(error)}") from error

    def _entry_points(self) -> Mapping[str, list["EntryPoint"]]:
        return _search(tuple(sys.path)).get(self.kind, {})


def function(name: str, found: Any) -> Callable[..., Any]:
    """An `adapt` for the kinds whose plug-ins are functions or classes."""
    if not callable(found):
        raise TypeError(f"its entry point must name a function or a class, not a {type(found).__name__}")
    return found  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1)
def _search(path: tuple[str, ...]) -> dict[str, dict[str, list["EntryPoint"]]]:
    from importlib.metadata import distributions  # slow to import

    by_package: dict[str, EntryPoints] = {}
    for package in distributions(path=list(path)):
        with contextlib.suppress(Exception):  # one package's damaged metadata must not hide the others
            if own := package.entry_points.select(group=GROUP):
                by_package.setdefault(package.name, own)
    found: dict[str, dict[str, list[EntryPoint]]] = {}
    for entry in sorted((entry for own in by_package.values() for entry in own), key=lambda entry: entry.name):
        kind, _, name = entry.name.partition(".")
        found.setdefault(kind, {}).setdefault(name, []).append(entry)
    return found


def _package_of(entry: "EntryPoint") -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
