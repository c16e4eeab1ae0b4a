"""What a Dockerfile sets up, as far as that can be done without building it."""

import posixpath
import re
import shlex
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._util.files import read_text
from ..._util.json_text import parse_json
from ..._util.values import shorten
from ...environments.shell.disk import Unrecordable
from ...environments.shell.sandbox import search_path
from ...environments.shell.tree import Tree, content_of, file_entry, is_folder, is_link, overlay, with_entry
from .files import MAX_PATH_DEPTH, entry_at, names_in, read_entry

_MAX_BYTES = 2**20
_MAX_FILLED = 2**20  # characters that variables may add, since each line can double them
_PLAIN_BASE = re.compile(
    r"((docker\.io/)?(library/)?(ubuntu|debian|python(?!:2))|ghcr\.io/laude-institute/t-bench/(ubuntu|python-3)[\d-]*)"
    r"(:[\w.-]+)?(@sha256:\w+)?"
)
# These end with `WORKDIR /app`. The plain images of Docker Hub set none.
_TERMINAL_BENCH_BASES = "ghcr.io/laude-institute/t-bench/"
USUAL_WORKDIR = "/app"
# Harbor starts a container with a command of its own, and publishes no port.
_WITHOUT_EFFECT = ("CMD", "EXPOSE", "LABEL", "MAINTAINER", "STOPSIGNAL")
_PLAIN_COMMAND = re.compile(r"((?P<mkdir>mkdir\s+-p)|chmod\s+a?\+x)(?P<paths>(\s+[\w./][\w./-]*)+)")
_VARIABLE = re.compile(r"\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>\w+)(?::-(?P<default>[^}$]*))?\})")
_WORD = re.compile(r"""(?:[^\s"'\\]|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+|\S""")
_NOT_EXPANDED = re.compile(r"""'[^']*'|\\.|"(?P<quoted>(?:[^"\\]|\\.)*)"|\$""")
_DOLLAR = "\0"  # stands for a dollar sign that begins no variable; the text holds no NUL of its own


@dataclass
class StartLayout:
    """The work directory, files and variables that the agent starts with."""

    workdir: str
    files: Tree = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    needs_image: list[str] = field(default_factory=list)  # what only an image could provide


class _NeedsBuilding(Exception):
    pass


def is_plain_base(image: str) -> bool:
    """Whether the image is a bare system or Python, which this machine's own programs can replace."""
    return _PLAIN_BASE.fullmatch(image) is not None


def read_dockerfile(path: Path) -> StartLayout:
    """Apply the instructions that need no build, and list the others in `needs_image`."""
    build = _Build(path.parent.resolve())
    for line in _instructions(read_text(path, _MAX_BYTES)):
        try:
            build.follow(line)
        except (_NeedsBuilding, ValueError, Unrecordable) as error:
            why = f" ({error})" if str(error) else ""
            build.layout.needs_image.append(f"its Dockerfile has `{shorten(line, 70)}`{why}")
    if not build.has_base:
        build.layout.needs_image.append("its Dockerfile has no FROM")
    return build.layout


def _instructions(text: str) -> Iterator[str]:
    lines = [line.rstrip() for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    yield from filter(None, map(str.strip, "\n".join(lines).replace("\\\n", "").split("\n")))


class _Build:
    def __init__(self, context: Path) -> None:
        self.layout, self.has_base = StartLayout("/"), False
        self._context = context
        self._arguments: dict[str, str] = {}
        self._known = ChainMap(self.layout.variables, self._arguments, {"PATH": search_path()})
        self._filled = 0

    def follow(self, line: str) -> None:
        keyword, rest, *_ = *line.split(None, 1), ""
        match keyword.upper():
            case "FROM":
                is_first, self.has_base = not self.has_base, True
                bases = [word for word in self._words(rest) if not word.startswith("--platform=")]
                if bases and bases[0].startswith(_TERMINAL_BENCH_BASES):
                    self.layout.workdir = USUAL_WORKDIR
                    self._put(USUAL_WORKDIR, {})
                if not (is_first and bases and is_plain_base(bases[0])):
                    raise _NeedsBuilding
            case "ARG":
                for name, has_value, value in (word.partition("=") for word in self._words(rest)):
                    self._arguments |= {name: value} if has_value else {}
            case "ENV":
                self._set(self._words(rest))
            case "WORKDIR":
                self.layout.workdir = self._absolute(" ".join(self._words(rest)))
                self._put(self.layout.workdir, {})
            case "COPY":
                self._copy(rest)
            case "RUN":
                self._run(rest)
            case "USER" if rest in ("root", "0", "root:root", "0:0"):
                pass
            case other if other not in _WITHOUT_EFFECT:
                raise _NeedsBuilding

    def _run(self, text: str) -> None:
        """Only `mkdir -p` and `chmod +x`, on paths that no shell would read otherwise."""
        for command in text.split("&&"):
            if not (found := _PLAIN_COMMAND.fullmatch(command.strip())):
                raise _NeedsBuilding
            for place in map(self._absolute, found["paths"].split()):
                entry = entry_at(self.layout.files, names_in(place))
                if found["mkdir"] and (entry is None or is_folder(entry)):
                    self._put(place, {})
                elif found["mkdir"] or entry is None or is_folder(entry) or is_link(entry):
                    raise _NeedsBuilding
                else:
                    data, mode = content_of(entry)
                    self._put(place, file_entry(data, mode | 0o111))

    def _words(self, text: str) -> list[str]:
        """Without quotes, and with variables filled in."""
        return [self._expanded("".join(shlex.split(_literal_dollars_hidden(word)))) for word in _WORD.findall(text)]

    def _expanded(self, word: str) -> str:
        if "${" in _VARIABLE.sub("", word):
            raise _NeedsBuilding
        return _VARIABLE.sub(self._value_of, word).replace(_DOLLAR, "$")

    def _value_of(self, variable: re.Match[str]) -> str:
        value = self._known.get(variable["bare"] or variable["name"]) or variable["default"] or ""
        self._filled += len(value)
        if self._filled > _MAX_FILLED:
            raise _NeedsBuilding(f"its variables expand to more than {_MAX_FILLED:,} characters")
        return value

    def _set(self, words: list[str]) -> None:
        if words and "=" not in words[0]:
            words = [f"{words[0]}={' '.join(words[1:])}"]
        for name, has_value, value in (word.partition("=") for word in words):
            if not (name and has_value):
                raise _NeedsBuilding
            self.layout.variables[name] = value

    def _absolute(self, path: str) -> str:
        return "/" + _from_the_top(posixpath.join(self.layout.workdir, path))

    def _copy(self, text: str) -> None:
        mode = None
        while found := re.match(r"--(\S+)\s+", text):
            text = text[found.end() :]
            if re.fullmatch(r"chmod=0?[0-7]{3}", found[1]):
                mode = int(found[1][-3:], 8)
            elif not re.fullmatch(r"link|chown=(root|0)(:(root|0))?", found[1]):
                raise _NeedsBuilding
        words = [self._expanded(str(each)) for each in parse_json(text)] if text[:1] == "[" else self._words(text)
        if len(words) < 2 or any(word.startswith("<<") for word in words):
            raise _NeedsBuilding
        if any((self._context / name).exists() for name in (".dockerignore", "Dockerfile.dockerignore")):
            raise _NeedsBuilding("with a .dockerignore")
        *patterns, destination = words
        sources = [source for pattern in patterns for source in self._sources(pattern)]
        place = self._absolute(destination)
        is_into = posixpath.basename(destination) in ("", ".") or len(sources) > 1
        is_into = is_into or is_folder(entry_at(self.layout.files, names_in(place)))
        is_into = is_into or place in ("/tmp", "/root", "/home", "/etc", "/opt", "/srv", "/mnt", "/var")
        for source in sources:
            entry = _with_mode(read_entry(source.resolve()), mode)
            self._put(f"{place}/{source.name}" if is_into and not is_folder(entry) else place, entry)

    def _sources(self, pattern: str) -> list[Path]:
        pattern = _from_the_top(f"/{pattern}")
        try:
            found = sorted(self._context.glob(pattern)) if pattern else [self._context]
        except OSError as error:
            raise _NeedsBuilding(error.strerror) from None
        if not found or not all(path.exists() and path.resolve().is_relative_to(self._context) for path in found):
            raise _NeedsBuilding(f"{pattern} is not in environment/")
        return found

    def _put(self, place: str, entry: Any) -> None:
        names = names_in(place)
        self.layout.files = overlay(self.layout.files, with_entry({}, names, entry) if names else entry)


def _from_the_top(path: str) -> str:
    """An absolute path in its plainest form, without the first slash."""
    path = posixpath.normpath(path).lstrip("/")
    if len(names_in(path)) > MAX_PATH_DEPTH:
        raise _NeedsBuilding(f"a path is more than {MAX_PATH_DEPTH} folders deep")
    return path


def _literal_dollars_hidden(word: str) -> str:
    def hide(found: re.Match[str]) -> str:
        if found["quoted"] is not None:
            return re.sub(r"\\.", lambda pair: _DOLLAR if pair[0] == r"\$" else pair[0], found[0])
        return found[0] if found[0] == "$" else found[0].replace("$", _DOLLAR)

    return _NOT_EXPANDED.sub(hide, word)


def _with_mode(entry: Any, mode: int | None) -> Any:
    if mode is None or is_link(entry):
        return entry
    if is_folder(entry):
        return {name: _with_mode(inner, mode) for name, inner in entry.items()}
    return file_entry(content_of(entry)[0], mode)
