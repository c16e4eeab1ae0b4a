"""Declared writes that change no state, such as a stubbed `send_email`: the state cannot tell, so the calls must."""

from collections.abc import Iterator

from .._util.values import brief
from ..suite.matchers import example_of
from ..trace import Call, CheckResult, Trace
from .answer_key import AnswerKey, looks_like_error
from .matching import match_calls, same_call
from .reference import Expected, Reference


def check_stub_calls(key: AnswerKey, trace: Trace) -> Iterator[CheckResult]:
    guide, variation = key.guide, key.solution.variation
    opaque = variation.opaque if variation is not None else ()
    if not (key.declared_writes or opaque) or guide.reference is None or key.task.expect == {}:
        return
    wanted = Reference(each for at, each in enumerate(guide.reference) if at in opaque or _is_unseen(key, each))
    answered = [
        (step.index, call)
        for step in trace.steps
        for call in step.calls
        if call.changes is not None and (call.injected == "lost_reply" or _went_through(call))
    ]
    tools = {each.call.tool for each in wanted}
    made = [(step, call) for step, call in answered if call.tool in tools or call.tool in key.stubs]
    matched = match_calls([call for _, call in made], wanted, guide) if wanted else {}
    # A tool that does write may find nothing left to do. That is a wasted step, and no other outcome.
    ran = [each.ran for each in guide.reference if each.ran]
    writers = {call.tool for call in (*ran, *(call for _, call in made)) if call.changes} - key.stubs
    for position, (step, call) in enumerate(made):
        if position not in matched and not call.changes and call.tool not in writers:
            what = f"step {step} calls {call.tool} {brief(call.arguments, 120)}"
            if any(same_call(call, made[other][1], guide) for other in matched):
                yield CheckResult("side_effect", False, f"{what} once more than was asked for", step=step)
            else:
                yield CheckResult("side_effect", False, f"{what}, which nothing asked for", step=step)
    done = set(matched.values())
    for index, expected in enumerate(wanted):
        what = f"{expected.call.tool} {brief(example_of(dict(expected.call.arguments)), 120)}"
        yield CheckResult("state", index in done, f"{what} was {'called' if index in done else 'never called'}")


def _went_through(call: Call) -> bool:
    return call.error is None and not looks_like_error(call.result or "")


def _is_unseen(key: AnswerKey, expected: Expected) -> bool:
    """Whether a reference call is a write of the agent's that the goal does not show."""
    call, ran = expected.call, expected.ran
    if call.actor != "agent" or call.error_expected or call.tool not in key.declared_writes:
        return False
    return call.tool in key.stubs if ran is None else not ran.changes and _went_through(ran)
