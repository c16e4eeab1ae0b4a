"""`tracegrade view`: serves the viewer for a folder of runs, on loopback and behind a token."""

import asyncio
import contextlib
import os
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from ..._util.json_text import encode
from ..._util.secrets import scrub, scrub_json
from ..._util.threads import run_blocking
from ...api import view as viewing
from ...api.view import LabelRequest
from ...errors import InputError
from ...runner.gate import Gate, GateSpec, load_gate
from ...store.run import Run, StrPath
from ..formatting import printable
from . import documents
from .page import render_page

_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_DEPTH = 3
_SKIPPED = ("node_modules", "__pycache__", "venv")

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, so that an SSH tunnel works
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class RunFolder:
    """The runs in a folder, and their documents, each cached until its run changes. The methods block."""

    def __init__(
        self, root: Path, gate: Gate | None, *, explain: bool, suite: StrPath | None = None, data: StrPath | None = None
    ) -> None:
        self._suite, self._data = suite, data
        self.root, self._gate, self._explain = root.resolve(), gate, explain
        self._calibration = gate.calibration if gate else None
        self._kept: dict[tuple[str, ...], tuple[str, Any]] = {}
        self._building: defaultdict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)
        self._labelling = threading.Lock()

    def document(self, key: list[str]) -> Any:
        """The document that the page asks for by this key, such as `["run", "a.db"]`."""
        match key:
            case ["versions"]:
                return {name: self._version(name) + self._gate_version() for name in self._names()}
            case ["runs"]:
                return {"runs": list(self._listings())}
            case ["run", name]:
                return self._cached(key, self._version(name) + self._gate_version(), lambda: self._overview(name))
            case ["tools", name]:
                return self._cached(key, self._version(name), lambda: viewing.attempts_by_tool(self._run(name)))
            case ["state", name]:
                return documents.state_document(self._run(name))
            case ["attempt", name, task, trial]:
                return viewing.show_in_context(self._run(name), task, _trial(trial))
            case ["explain", name]:
                return self._explained(key, self._run(name), None, None)
            case ["explain", name, task, trial]:
                return self._explained(key, self._run(name), task, _trial(trial))
            case ["compare" | "compare-common" as kind, *names]:
                runs = list(map(self._run, names))
                return documents.comparison_document(runs, names, kind == "compare-common", self._calibration)
        raise InputError("there is no such document")

    def label(self, name: str, request: viewing.LabelRequest) -> None:
        """Store a label in the named run."""
        with self._labelling:
            viewing.save_label(self._run(name), request)
            self._kept.pop(("run", name), None)

    def _overview(self, name: str) -> Any:
        return documents.run_document(self._run(name), self._gate, calibration=self._calibration)

    def _explained(self, key: list[str], run: Run, task: str | None, trial: int | None) -> Any:
        if not self._explain:
            return documents.NOT_EXPLAINED
        version = viewing.outcomes_digest(run)

        def build() -> Any:
            made_at, whole = self._kept.get(tuple(key[:2])) or (None, None)
            if made_at == version and whole and "attempts" in whole:
                return {"attempts": [e for e in whole["attempts"] if (e["task"], e["trial"]) == (task, trial)]}
            return documents.explanation_document(run, task, trial, self._suite, self._data)

        return self._cached(key, version, build)

    def _cached(self, key: list[str], version: str, build: Callable[[], Any]) -> Any:
        with self._building[tuple(key)]:
            kept = self._kept.get(tuple(key))
            if kept is None or kept[0] != version:
                kept = self._kept[tuple(key)] = version, build()
            return kept[1]

    def _listings(self) -> Iterator[dict[str, Any]]:
        for name in self._names():
            try:
                yield {"name": name, **documents.listing(self.document(["run", name]))}
            except InputError as error:
                yield {"name": name, "error": str(error)}

    def _names(self) -> Iterator[str]:
        for parent, folders, files in os.walk(self.root):
            place = Path(parent).relative_to(self.root)
            is_deepest = len(place.parts) >= _DEPTH
            folders[:] = sorted(each for each in folders if not (is_deepest or each[0] == "." or each in _SKIPPED))
            for name in ((place / file).as_posix() for file in sorted(files) if file.endswith(_SUFFIXES)):
                with contextlib.suppress(InputError):
                    self._path(name)
                    yield name

    def _path(self, name: str) -> Path:
        """Resolve a run's name to a file inside the folder. Every request goes through this check."""
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = (self.root / name).resolve()
            if name.endswith(_SUFFIXES) and path.is_relative_to(self.root) and path.is_file():
                return path
        raise InputError(f"this folder has no run {name[:200]!r}")

    def _run(self, name: str) -> Run:
        return Run(self._path(name))

    def _version(self, name: str) -> str:
        return self._stamp(self._path(name))

    def _gate_version(self) -> str:
        """A verdict also changes with the baseline and the calibration."""
        files = (self._gate.baseline if self._gate else None, self._calibration)
        return "".join(self._stamp(Path(file)) for file in files if file)

    def _stamp(self, path: Path) -> str:
        marks = []
        for file in (path, Path(f"{path}-wal")):  # a run in progress grows in its write-ahead log
            with contextlib.suppress(OSError):
                status = file.stat()
                marks.append(f"{status.st_mtime_ns}:{status.st_size}")
        return " ".join(marks)


def _trial(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"a trial is a whole number, not {text[:40]!r}")
    return int(text)


def view(
    folder: StrPath = ".",
    *,
    port: int = 7447,
    gate: GateSpec | None = None,
    explain: bool = True,
    suite: StrPath | None = None,
    data: StrPath | None = None,
) -> None:
    """Serve the viewer for a folder's runs on 127.0.0.1. It returns only when interrupted.

    It prints its address, with a new token without which nobody is served.

    Args:
        port: 0 takes any free one.
        gate: a gate file in TOML, or its contents as a dict, whose verdict heads each run's page.
        explain: whether to load a run's suite, which is code, to show where each failure broke.
        suite: explains every run, with `data` for a published one. By default your own runs load theirs.
    """
    root = Path(folder)
    if not root.is_dir():
        raise InputError(
            f"{root}: {'this is a file; give the folder that holds it' if root.exists() else 'no such folder'}"
        )
    if not (isinstance(port, int) and 0 <= port <= 65535):
        raise InputError(f"the port must be a whole number from 0 to 65535, not {port!r}")
    rules = None if gate is None else load_gate(gate)
    run_blocking(_serve(RunFolder(root, rules, explain=explain, suite=suite, data=data), port))


async def _serve(folder: RunFolder, port: int) -> None:
    token = secrets.token_hex(24)
    runner = web.AppRunner(_application(folder, token), access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _LOOPBACK, port).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise InputError(f"port {port} cannot be used ({reason}): choose another with --port") from None
        address = f"http://{_LOOPBACK}:{runner.addresses[0][1]}/?token={token}"
        print(f"The runs in {printable(str(folder.root))} are at {address} (Ctrl-C stops it)", flush=True)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _application(folder: RunFolder, token: str) -> web.Application:
    html = render_page()

    @web.middleware
    async def with_token_only(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Not in a cookie, which a browser also sends to other people's servers on other ports of this machine.
        given = request.query.get("token", "")
        if not (given.isascii() and secrets.compare_digest(given, token)):
            raise web.HTTPForbidden(text="Open the whole address that `tracegrade view` printed, with its token.")
        return await handler(request)

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def document(request: web.Request) -> web.Response:
        return await _answer(lambda: folder.document(request.query.getall("key", [])))

    async def label(request: web.Request) -> web.Response:
        body = await request.read()
        name = request.query.get("run", "")
        return await _answer(lambda: folder.label(name, msgspec.json.decode(body, type=LabelRequest)))

    application = web.Application(middlewares=[_own_page_only, with_token_only])
    application.add_routes([web.get("/", page), web.get("/document", document), web.post("/label", label)])
    return application


async def _answer(work: Callable[[], Any]) -> web.Response:
    try:
        body, status = await asyncio.to_thread(lambda: scrub_json(encode(work()).decode()).encode()), 200
    except (InputError, msgspec.DecodeError, UnicodeError) as error:
        body, status = encode({"error": scrub(str(error))}), 400
    return web.Response(body=body, status=status, content_type="application/json")


@web.middleware
async def _own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse cross-site requests and DNS rebinding: any site open in the same browser can send requests here."""
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    is_own_origin = origin == f"http://{host}" or (origin is None and request.method == "GET")
    is_own_site = request.path == "/" or request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    if not (_OWN_HOST.fullmatch(host) and is_own_origin and is_own_site):
        raise web.HTTPForbidden(text="The viewer answers only its own page, at 127.0.0.1 or localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response
