"""`tracegrade view`: serves the viewer for a folder of runs, on loopback and behind a token."""

import asyncio
import os
import re
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from ..._util.json_text import encode
from ..._util.secrets import scrub, scrub_json
from ..._util.threads import run_blocking
from ...errors import InputError
from ...runner.gate import GateSpec, load_gate
from ...runner.labelling import LabelRequest
from ...store.run import StrPath
from ..formatting import printable
from .explanations import SuiteChoice
from .folder import RunFolder
from .page import render_page
from .reviewing import Decision, ServedReview

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, so that an SSH tunnel works
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def view(
    folder: StrPath = ".",
    *,
    port: int = 7447,
    gate: GateSpec | None = None,
    explain: bool = True,
    suite: StrPath | None = None,
    data: StrPath | None = None,
    review: StrPath | None = None,
) -> None:
    """Serve the viewer for a folder's runs on 127.0.0.1. It returns only when interrupted.

    It prints its address, with a new token without which nobody is served.

    Args:
        port: 0 takes any free one.
        gate: a gate file in TOML, or its contents as a dict, whose verdict heads each run's page.
        explain: whether to load a run's suite, which is code, to show where each failure broke.
        suite: explains every run, with `data` for a published one. By default your own runs load theirs.
        review: a YAML task file whose drafted tasks are accepted, rejected and edited in the page.
    """
    root = Path(folder)
    if not root.is_dir():
        raise InputError(
            f"{root}: {'this is a file; give the folder that holds it' if root.exists() else 'no such folder'}"
        )
    if not (isinstance(port, int) and 0 <= port <= 65535):
        raise InputError(f"the port must be a whole number from 0 to 65535, not {port!r}")
    if gate is not None:
        load_gate(gate)  # to refuse a bad one at once
    drafts = None if review is None else ServedReview(review, suite, data)
    run_blocking(_serve(RunFolder(root, gate, SuiteChoice(explain, suite, data)), drafts, port))


async def _serve(folder: RunFolder, drafts: ServedReview | None, port: int) -> None:
    token = secrets.token_hex(24)
    runner = web.AppRunner(_application(folder, drafts, token), access_log=None, shutdown_timeout=0.5)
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


def _application(folder: RunFolder, drafts: ServedReview | None, token: str) -> web.Application:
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
        match request.query.getall("key", []):
            case ["offers"]:
                return await _answer(lambda: {"review": drafts is not None})
            case ["review"] if drafts:
                return await _answer(drafts.document)
            case ["draft", task, _] if drafts:  # the last part is the review's version
                return await _answer(partial(drafts.text, task))
            case key:
                return await _answer(lambda: folder.document(key))

    async def decision(request: web.Request) -> web.Response:
        if drafts is None:
            raise web.HTTPNotFound(text="No task file is being reviewed: start `view` with --review.")
        body = await request.read()
        return await _answer(lambda: drafts.decide(msgspec.json.decode(body, type=Decision)))

    async def label(request: web.Request) -> web.Response:
        body = await request.read()
        name = request.query.get("run", "")
        return await _answer(lambda: folder.label(name, msgspec.json.decode(body, type=LabelRequest)))

    application = web.Application(middlewares=[_own_page_only, with_token_only])
    application.add_routes([web.get("/", page), web.get("/document", document), web.post("/label", label)])
    application.add_routes([web.post("/review", decision)])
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
