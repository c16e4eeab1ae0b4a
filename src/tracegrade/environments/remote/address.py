"""Where a server is, and the credentials that go to it."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlsplit

from ..._util.secrets import remember
from ...errors import InputError

HEADER_VALUE = re.compile(r"[\t -~]*")

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_MEDIA_TYPE_HEADERS = ("accept", "content-type")


class Address:
    def __init__(self, url: str, headers: Mapping[str, str] | None) -> None:
        try:
            parts = urlsplit(url if isinstance(url, str) else "")
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or re.search(r"\s", url):
            raise InputError("the server's URL must look like http://127.0.0.1:8000/path")
        if "@" in parts.netloc:
            raise InputError("the server's URL must hold no user name or password; give them in headers=")
        self.url = url
        self.shown = parts._replace(query="", fragment="").geturl()
        self.headers = {name: value.strip() for name, value in text_mapping("headers", headers).items()}
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
                raise InputError(f"the header {name.partition(':')[0]!r} holds a character that cannot be sent")
        values = [value for name, value in self.headers.items() if name.lower() not in _MEDIA_TYPE_HEADERS]
        values += [value.partition(" ")[2] for value in values]  # the token of "Bearer TOKEN"
        self.secrets = [value for value in (*values, *(value for _, value in parse_qsl(parts.query))) if value]
        remember(self.secrets)


def text_mapping(option: str, given: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{option} must be a dict of names and values")
    for name, value in (given or {}).items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise InputError(f"{option}: {name!r} must have text as its value, not {type(value).__name__}")
    return dict(given or {})
