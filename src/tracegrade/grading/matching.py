"""Pairing the agent's calls with the reference's, one to one."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from .._util.values import MISSING, assign, normalise_numbers, same
from ..suite.matchers import matches, matches_in_any_order
from ..trace import Call, ToolInfo
from .answer_key import GradingConfig
from .solutions import Expected, indexed

NO_INFO = ToolInfo()


def differing_arguments(call: Call, expected: Expected, grading: GradingConfig) -> list[str]:
    """The compared arguments in which a call departs from a reference call of the same tool."""
    info = grading.tools.get(call.tool, NO_INFO)
    defaults = grading.defaults.get(call.tool, {})
    wanted = expected.call.arguments
    names = {**wanted, **call.arguments} if expected.call.compare is None else expected.call.compare
    differing = []
    for name in names:
        default = defaults.get(name, MISSING)
        want, given = wanted.get(name, default), call.arguments.get(name, MISSING)
        if name in info.free_text or matches(want, given) or (given is MISSING and matches(want, default)):
            continue
        if not (name in info.unordered and matches_in_any_order(want, given)):
            differing.append(name)
    return differing


def same_call(first: Call, second: Call, grading: GradingConfig) -> bool:
    if first.tool != second.tool:
        return False
    if not (defaults := grading.defaults.get(first.tool)):
        return same(first.arguments, second.arguments)
    return same({**defaults, **first.arguments}, {**defaults, **second.arguments})


def call_key(call: Call, grading: GradingConfig) -> bytes:
    """A hashable key that is equal for calls with the same tool and arguments, defaults included."""
    arguments = {**grading.defaults.get(call.tool, {}), **call.arguments}
    with contextlib.suppress(ValueError):  # what is no JSON is taken as it is
        arguments = normalise_numbers(arguments)
    try:
        return msgspec.json.encode([call.tool, arguments], order="sorted", enc_hook=repr)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return ascii([call.tool, arguments]).encode()


def match_calls(calls: Sequence[Call], reference: Sequence[Expected], grading: GradingConfig) -> dict[int, int]:
    """A maximum one-to-one matching, from call position to reference index.

    Successful and earlier calls are preferred.
    """
    reference = indexed(reference)
    by_tool, tools = reference.by_tool, grading.tools
    options: dict[int, list[int]] = {}
    failed_unexpectedly: dict[int, list[int]] = {}
    has_choice = False
    for position, call in enumerate(calls):
        error, arguments, changes = call.error, call.arguments, call.changes
        if call.tool not in by_tool or (error and error in ("unknown_tool", "invalid_arguments")):
            continue
        group = by_tool[call.tool]
        likely = group.indexes
        name = group.name
        value: Any = arguments.get(name) if name else None
        if type(value) in (str, int) and name not in tools.get(call.tool, NO_INFO).free_text:
            likely = group.by_value.get(value) or []
            if changes and (alike := group.by_first_change.get(changes[0].path, likely)) != likely:
                likely = sorted({*likely, *alike})
        indexes = []
        for index in likely:
            expected = reference[index]
            # Other arguments to the very same effect, such as a list that the tool sorts, are the same call.
            if (
                arguments == expected.exactly
                or (changes and changes == expected.changes)
                or not differing_arguments(call, expected, grading)
            ):
                indexes.append(index)
        if not indexes:
            continue
        if len(indexes) > 1:
            has_choice = True
            indexes = _alike_first(indexes, reference, error is not None)
        is_unexpected = error and (call.injected or not reference[indexes[0]].meets_error)
        (failed_unexpectedly if is_unexpected else options)[position] = indexes
    options |= failed_unexpectedly
    if has_choice:
        return assign(list(options), options.__getitem__)
    holder: dict[int, int] = {}
    for position, (index,) in options.items():
        if index not in holder:
            holder[index] = position
    return dict(zip(holder.values(), holder, strict=True))


def _alike_first(indexes: list[int], reference: Sequence[Expected], failed: bool) -> list[int]:
    return sorted(indexes, key=lambda index: reference[index].meets_error != failed)


def pair_near_misses(
    calls: Sequence[Call],
    positions: Sequence[int],
    reference: Sequence[Expected],
    missing: Sequence[int],
    grading: GradingConfig,
) -> dict[int, int]:
    """For each of these calls, the missing reference call of the same tool that it was most likely meant as.

    A reference call takes one answered call at most, and any number of failed tries.
    """
    distances = sorted(
        (len(differing_arguments(calls[position], reference[index], grading)), position, index)
        for position in positions
        for index in missing
        if calls[position].tool == reference[index].call.tool
    )
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for _, position, index in distances:
        answered = calls[position].error is None
        if position not in pairs and not (answered and index in taken):
            pairs[position] = index
            if answered:
                taken.add(index)
    return pairs
