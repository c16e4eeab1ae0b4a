"""Builds the viewer's HTML page from the files in assets/, with a security policy that lets nothing else load."""

import base64
import hashlib
import html
import json
import secrets
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import Any

from ..._util.json_text import encode
from ..._util.secrets import scrub_json

_ASSETS = resources.files("tracegrade.report.viewer") / "assets"
_STYLES = ("theme", "layout", "charts", "values", "trace", "review", "narrow")

MARK = '<meta name="generator" content="tracegrade">'


def embedded(key: Sequence[str], document: Any) -> str:
    """A document as a JSON script element, parsed on first use. Every `<` is escaped, so it cannot end the element."""
    text = scrub_json(encode(document).decode()).replace("<", "\\u003c")
    return f'<script type="application/json" data-key="{html.escape(encode(key).decode())}">{text}</script>\n'


def render_page(documents: Iterable[str] | None = None) -> str:
    """The page with these embedded documents. Without any, the page requests them from its server."""
    style = "".join(_asset(f"{name}.css") for name in _STYLES)
    data, import_map = "".join(documents or ()), _import_map()
    # Imported modules inherit the nonce. A file's comes from its contents, which therefore cannot contain it.
    nonce = secrets.token_hex() if documents is None else hashlib.sha256((data + import_map).encode()).hexdigest()
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src {_hash(style)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    policy += "; connect-src 'self'" * (documents is None)
    page = Template(_asset("page.html"))
    return page.substitute(mark=MARK, policy=policy, style=style, documents=data, import_map=import_map, nonce=nonce)


def _import_map() -> str:
    """Maps `viewer/NAME.js` to each module's source as a data: URL, since a file:// page cannot import other files."""
    imports = {}
    for name in sorted(file.name for file in _ASSETS.iterdir() if file.name.endswith(".js")):
        source = _asset(name).replace(' from "./', ' from "viewer/')  # a data: URL has no relative paths
        encoded = base64.b64encode(f"{source}//# sourceURL={name}\n".encode()).decode()
        imports[f"viewer/{name}"] = f"data:text/javascript;base64,{encoded}"
    return json.dumps({"imports": imports})


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
