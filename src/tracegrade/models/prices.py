"""What tokens cost, by the user's prices or by the list that ships with `genai-prices`. Nothing is downloaded."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .._util.threads import collector_off
from ..trace import Usage
from .base import Price

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_PREFIX = re.compile(r"^((openai|openai-responses|anthropic)/)+")


def cost_of(usage: Usage, model_name: str, price: Price | None = None, *, tier: str | None = None) -> float | None:
    """US dollars for one request, or None if the price or the usage is unknown.

    Some rates depend on the size of the prompt, so price each request and add up the costs.
    """
    if price is not None:
        return Rates.of(price).cost(usage)
    if usage.tokens is None:
        return None
    listing = find_listing(model_name)
    return None if listing is None else listing.cost(usage, tier)


def tier_of(message: Mapping[str, Any]) -> str | None:
    """The service tier that a request asks for or a reply reports. Anthropic's fast mode counts as one."""
    usage = message.get("usage")
    if (usage if isinstance(usage, dict) else message).get("speed") == "fast":
        return "fast"
    tier = message.get("service_tier")
    return tier if isinstance(tier, str) else None


def is_priced(model_name: str) -> bool:
    return find_listing(model_name) is not None


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars per million tokens of each bucket, and per request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    request: float = 0

    @classmethod
    def of(cls, price: Price, reasoning: float | None = None, request: float = 0) -> "Rates":
        write = price.input if price.cache_write is None else price.cache_write
        return cls(
            price.input,
            price.output,
            price.input if price.cache_read is None else price.cache_read,
            write,
            write if price.cache_write_1h is None else price.cache_write_1h,
            price.output if reasoning is None else reasoning,
            request,
        )

    def cost(self, usage: Usage, service_tier: str | None = None) -> float | None:
        if usage.input is None or usage.output is None:
            return None
        per_million = (
            usage.input * self.input
            + usage.output * self.output
            + (usage.cache_read or 0) * self.cache_read
            + (usage.cache_write or 0) * self.cache_write
            + (usage.cache_write_1h or 0) * self.cache_write_1h
            + (usage.reasoning or 0) * self.reasoning
        )
        return per_million / 1e6 + self.request


class Listing:
    """A model's list prices. The arithmetic is done here, since `calc_price` costs more CPU than the request."""

    def __init__(self, provider: "Provider", model: "ModelInfo", by_host: bool) -> None:
        self.provider, self.provider_id = provider.name, provider.id
        self.model = model.id
        self.by_host = by_host  # False if only the model's name points to this provider
        self._info = model
        self._has_service_tiers = any(model is own for own in provider.models)  # a reseller's are not listed
        self._resolved: dict[str | None, tuple[float, list[tuple[int, Rates]]]] = {}

    def rates(self, prompt_tokens: int = 0, service_tier: str | None = None) -> Rates | None:
        now = time.time()
        minute, tiers = self._resolved.get(service_tier, (None, []))
        if minute != now // 60:  # prices can depend on the date and the time of day
            tier = service_tier if self._has_service_tiers else None
            context = {"service_tier": tier, "speed": tier} if tier else None
            tiers = _tiers(self._info.get_prices(datetime.fromtimestamp(now, UTC), context))
            self._resolved[service_tier] = now // 60, tiers
        for above, rates in tiers:
            if prompt_tokens > above:
                return rates
        return None

    def cost(self, usage: Usage, service_tier: str | None = None) -> float | None:
        rates = self.rates(usage.prompt_tokens or 0, service_tier)
        return None if rates is None else rates.cost(usage)


@lru_cache(maxsize=256)
def find_listing(model_name: str, url: str | None = None, *, provider_id: str | None = None) -> Listing | None:
    """The model's prices at the provider that serves this URL or, on an unknown host, at the model's maker.

    With a `provider_id`, only that provider's prices count.
    """
    snapshot = _price_list()
    host = _provider(snapshot, None, url, provider_id) if url or provider_id else None
    if provider_id and host is None:
        return None
    # Other prefixes stay: without its publisher, a small distilled model would match its parent's price.
    name = model_name if host else _PREFIX.sub("", model_name)
    provider = host or _provider(snapshot, name.lower(), None)
    model = provider.find_model(name, all_providers=snapshot.providers) if provider else None
    if provider is None or model is None:
        return None
    listing = Listing(provider, model, by_host=host is not None)
    return listing if listing.rates() else None


def _price_list() -> "DataSnapshot":
    with collector_off():  # loading makes many objects and no garbage; collections would take half its time
        from genai_prices.data_snapshot import get_snapshot

        return get_snapshot()


def _provider(snapshot: "DataSnapshot", name: str | None, url: str | None, id: str | None = None) -> "Provider | None":
    try:
        return snapshot.find_provider(name, id, url)
    except LookupError:
        return None


def _tiers(prices: "ModelPrice") -> list[tuple[int, Rates]]:
    """The rates for prompts above each size, largest first. Empty unless both input and output are priced."""
    starts = {tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())}
    tiers = []
    for above in sorted({-1, *starts}, reverse=True):
        rate = {name: _rate(price, above) for name, price in vars(prices).items() if price is not None}
        if "input_mtok" not in rate or "output_mtok" not in rate:
            return []
        price = Price(
            rate["input_mtok"],
            rate["output_mtok"],
            rate.get("cache_read_mtok"),
            rate.get("cache_write_mtok"),
            rate.get("cache_write_1h_mtok"),
        )
        tiers.append((above, Rates.of(price, rate.get("output_reasoning_mtok"), rate.get("requests_kcount", 0) / 1000)))
    return tiers


def _rate(price: Any, above: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
    return float(reached[-1] if reached else getattr(price, "base", price))
