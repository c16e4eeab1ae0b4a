"""A provider. A real one would call its SDK in `complete`; this one follows rules, so it needs no key."""

import re
from typing import Any

from tracegrade import InputError
from tracegrade.extend import Completion, Provider, Usage


class RulesProvider(Provider):
    """`rules/thorough` stores every parcel that the user names, and `rules/hasty` only the first."""

    async def complete(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> Completion:
        if self.name not in ("thorough", "hasty"):
            raise InputError(f"the models are rules/thorough and rules/hasty, not rules/{self.name}")
        usage = Usage(input=sum(len(str(message["content"]).split()) for message in messages), output=5)
        request = next(message["content"] for message in messages if message["role"] == "user")
        parcels = re.findall(r"P\d+", request)[: 1 if self.name == "hasty" else None]
        waiting = parcels[sum(message["role"] == "tool" for message in messages) :]
        if waiting:
            return Completion(calls=[("store", {"parcel": waiting[0]})], usage=usage)
        return Completion("Done.", usage=usage)
