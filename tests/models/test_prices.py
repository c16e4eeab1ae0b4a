import time
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from models.talk import client_of, talk

from tracegrade.models.base import Price
from tracegrade.models.prices import Listing, cost_of, find_listing, is_priced
from tracegrade.testing import completion
from tracegrade.trace import Usage


def as_theirs(usage):
    return genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=usage.cache_read or 0,
        cache_write_tokens=(usage.cache_write or 0) + (usage.cache_write_1h or 0),
        cache_write_1h_tokens=usage.cache_write_1h or 0,
        output_reasoning_tokens=usage.reasoning or 0,
    )


@pytest.mark.parametrize(
    ("usage", "hour", "tier"),
    [
        (Usage(600, 50, 400, 200, 100, 30), 3, None),
        (Usage(600, 50, 400, 200, 100, 30), 20, "flex"),
        (Usage(200_000, 50), 12, None),
        (Usage(1, 50, 200_000), 12, None),
        (Usage(900_000, 50, 400, 200, 100, 30), 12, "priority"),
    ],
)
def test_every_listed_model_costs_what_genai_prices_says(monkeypatch, usage, hour, tier):
    now = datetime.now(UTC).replace(hour=hour)
    monkeypatch.setattr(time, "time", now.timestamp)
    theirs, context, compared = as_theirs(usage), {"service_tier": tier} if tier else None, 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            if (cost := Listing(provider, model, by_host=True).cost(usage, tier)) is not None:
                expected = model.calc_price(theirs, provider, genai_request_timestamp=now, price_context=context)
                assert cost == pytest.approx(float(expected.total_price), rel=1e-9), model.id
                compared += 1
    assert compared > 500


@pytest.mark.parametrize("name", ["gpt-4.1", "openai/gpt-4.1", "anthropic/claude-sonnet-4-5", "openai/gemini-2.5-pro"])
def test_a_name_is_priced_with_or_without_its_prefix(name):
    usage = Usage(600, 50, 400)
    expected = genai_prices.calc_price(as_theirs(usage), name.rpartition("/")[2]).total_price
    assert is_priced(name)
    assert cost_of(usage, name) == pytest.approx(float(expected))


@pytest.mark.parametrize("name", ["mock", "", "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B", "text-embedding-3-small"])
def test_an_unknown_price_is_none(name):
    assert (is_priced(name), cost_of(Usage(1, 1), name)) == (False, None)


@pytest.mark.parametrize("usage", [Usage(), Usage(input=5), Usage(output=5)])
def test_unknown_usage_has_no_cost(usage):
    assert cost_of(usage, "gpt-4.1") is cost_of(usage, "mock", Price(1, 1)) is None


def test_own_prices_win_and_fall_back_bucket_by_bucket():
    usage = Usage(1, 10, 100, 1000, 10_000, 100_000)
    assert cost_of(usage, "gpt-4.1", Price(2, 3)) == pytest.approx((11_101 * 2 + 100_010 * 3) / 1e6)
    assert cost_of(usage, "gpt-4.1", Price(2, 3, 0, 5)) == pytest.approx((2 + 11_000 * 5 + 100_010 * 3) / 1e6)
    assert cost_of(usage, "gpt-4.1", Price(0, 0)) == 0


def test_a_known_host_sets_the_price():
    client = client_of("https://api.groq.com/openai/v1", "openai/openai/gpt-oss-120b")
    assert (client.priced, client.notes) == (True, ())
    assert find_listing("openai/gpt-oss-120b", "https://api.groq.com/openai/v1").provider == "Groq"
    assert not client_of("https://api.groq.com/openai/v1", "openai/gpt-4.1").priced


def test_a_priced_name_on_an_unknown_host_is_noted():
    run = talk(completion("Hi"), name="openai/gpt-4.1")
    assert run.steps[0].usage.cost == cost_of(Usage(100, 10), "gpt-4.1") > 0
    [note] = run.client.notes
    assert "list price for gpt-4.1" in note


def test_the_replys_service_tier_is_priced():
    run = talk(completion("Hi"), {**completion("Hi"), "service_tier": "flex"}, name="openai/gpt-5")
    assert run.steps[1].usage.cost < run.steps[0].usage.cost


def test_a_reply_without_usage_is_unknown_and_noted():
    run = talk(completion("Hi", usage=None), price=Price(1, 1))
    assert (run.steps[0].usage, len(run.client.notes)) == (Usage(), 1)
