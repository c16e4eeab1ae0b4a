"""Builds the viewer's HTML page from the files in assets/, with a security policy that lets nothing else load."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import Any

from ..._util.json_text import encode
from ..._util.secrets import scrub_json

_STYLES = ("theme", "layout", "charts", "trace")
# They share one scope. The last one starts the page.
_SCRIPTS = (
    *("dom", "words", "source", "parts", "charts", "runs", "queue", "overview", "grid"),
    *("state", "steps", "outcome", "labels", "trace", "comparison", "app"),
)

MARK = '<meta name="generator" content="tracegrade">'


def embedded(key: Sequence[str], document: Any) -> str:
    """A document as a JSON script element, parsed on first use. Every `<` is escaped, so it cannot end the element."""
    text = scrub_json(encode(document).decode()).replace("<", "\\u003c")
    return f'<script type="application/json" data-key="{html.escape(encode(key).decode())}">{text}</script>\n'


def render_page(documents: Iterable[str] | None = None) -> str:
    """The page with these embedded documents. Without any, the page requests them from its server."""
    style = "".join(_asset(f"{name}.css") for name in _STYLES)
    script = "".join(_asset(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    policy += "; connect-src 'self'" * (documents is None)
    parts = {"mark": MARK, "policy": policy, "style": style, "script": script, "documents": "".join(documents or ())}
    return Template(_asset("page.html")).substitute(parts)


def _asset(name: str) -> str:
    return (resources.files("tracegrade.report.viewer") / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
