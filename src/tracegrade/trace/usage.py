"""Tokens and money."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Disjoint token buckets, and their cost in US dollars. None is unknown, never zero.

    Where a server does not break out cached or reasoning tokens, that bucket is None and its tokens stay in
    `input` or `output`. So the buckets always add up to `tokens`.

    Attributes:
        input: prompt tokens that were neither read from a cache nor written to one.
        output: completion tokens, without reasoning.
        cache_read: prompt tokens read from a cache.
        cache_write: prompt tokens written to a cache with the default lifetime.
        cache_write_1h: prompt tokens written to a cache for an hour.
        reasoning: reasoning tokens.
        cost: the price of all of them.
    """

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    reasoning: int | None = None
    cost: float | None = None

    @property
    def prompt_tokens(self) -> int | None:
        if self.input is None:
            return None
        return self.input + (self.cache_read or 0) + (self.cache_write or 0) + (self.cache_write_1h or 0)

    @property
    def completion_tokens(self) -> int | None:
        return None if self.output is None else self.output + (self.reasoning or 0)

    @property
    def tokens(self) -> int | None:
        prompt, completion = self.prompt_tokens, self.completion_tokens
        return None if prompt is None or completion is None else prompt + completion

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            None if self.input is None or other.input is None else self.input + other.input,
            None if self.output is None or other.output is None else self.output + other.output,
            _sum_reported(self.cache_read, other.cache_read),
            _sum_reported(self.cache_write, other.cache_write),
            _sum_reported(self.cache_write_1h, other.cache_write_1h),
            _sum_reported(self.reasoning, other.reasoning),
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    def __sub__(self, part: "Usage") -> "Usage":
        """What is left without a part of this usage. What is unknown stays so."""
        if part is NO_USAGE:
            return self
        left: list[Any] = [
            whole and max(0, round(whole - (less or 0), 12))
            for whole, less in zip(astuple(self), astuple(part), strict=True)
        ]
        return Usage(*left)


class ReusedUsage(Usage, frozen=True, gc=False):
    """The usage of a reply that was taken from an earlier run. It counts in the attempt's cost, and is not paid."""

    @classmethod
    def of(cls, usage: Usage) -> "ReusedUsage":
        return cls(*astuple(usage))


NO_USAGE = Usage(input=0, output=0, cost=0.0)
"""Known to be nothing, unlike `Usage()`, which is unknown."""


def total_usage(usages: Iterable[Usage]) -> Usage:
    return sum(usages, NO_USAGE)


def _sum_reported(first: int | None, second: int | None) -> int | None:
    return second if first is None else first + (second or 0)
