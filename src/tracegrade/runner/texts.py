"""A run's `--texts`: which agents take them, giving them to an attempt, and finding those that matched nothing."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping, Sequence

from ..agents.base import Agent
from ..agents.texts import POLICY, Texts, TextsSpec, load_texts, misfit, owner_of, texts_shown
from ..agents.tool_loop import ToolLoop
from ..diagnosis.fork import policy_of, with_policy
from ..environments.tools import Tool
from ..errors import InputError
from ..store.run import Run
from ..suite.suite import Suite, environments_of, suggestion
from ..suite.task import Task
from ..trace import Trace
from ..users import agent_tools

UNMATCHED = "--texts: "  # begins the note
_MISSPELT = 0.85  # how alike two names are if one is taken for a mistake
_UNSEEN = "The agent was handed the new texts. Without --proxy-model, nothing shows whether it passed them on."


def require_replaceable(agent: Agent) -> None:
    if not agent.takes_texts:
        raise InputError(
            f"the texts of {agent.label} cannot be replaced, since it writes its own model requests in this process. "
            "Evaluate it as an App, or with --agent-command or --agent-url; --model takes texts too"
        )


def resolve_texts(given: TextsSpec | None, suite: Suite, agent: Agent) -> Texts | None:
    """None if they change nothing. Names are checked now, except those that only a request to a proxy can show."""
    if given is None:
        return None
    texts = load_texts(given)
    require_replaceable(agent)
    own = list(_texts_of(suite))
    for key in texts.changed:
        if agent.has_proxy and (key != POLICY or suite.environment.is_app):
            continue
        if not (found := [text for owner, text in own if owner == owner_of(key)]):
            known = suggestion(key, dict(own))
            hint = ". An agent's own prompt is replaced only with --proxy-model" * (not isinstance(agent, ToolLoop))
            raise InputError(f"--texts: {key} matches nothing in the suite {suite.name}{known}{hint}")
        if all(texts.find(owner_of(key), text) != key for text in found):
            raise InputError(misfit(key, texts.entries[key].old or "", found[0]))
    if not (agent.has_proxy or isinstance(agent, ToolLoop)):
        texts.notes[_UNSEEN] = None
    return texts if texts.changed else None


def refuse_unknown_names(texts: Texts, suite: Suite, tasks: Sequence[Task]) -> None:
    """For an agent behind a proxy, once the references have run and before a model is asked.

    An entry with `old` was most likely exported, and may be for an agent that only a real model reaches.
    """
    environment = suite.environment
    agents = sorted(getattr(environment, "agent_names", ("policy", "main")))
    names = {"prompts": agents, "tools": list(agent_tools(environment.tools))}
    has_met_all = environment.is_app and bool(agents) and all(task.reference is not None for task in tasks)
    for key in texts.changed:
        section, _, name = owner_of(key).partition(".")
        if texts.entries[key].old is not None or name in names[section]:
            continue
        is_misspelt = difflib.get_close_matches(name, names[section], cutoff=_MISSPELT)
        if is_misspelt or has_met_all or (section == "prompts" and not environment.is_app):
            where = "that the tasks' references meet" if environment.is_app else f"in the suite {suite.name}"
            advice = "if the name is right, give the entry the `old` text that it replaces"
            raise InputError(f"--texts: {key} matches nothing {where} ({advice}){suggestion(name, names[section])}")


def takes_policy(suite: Suite) -> bool:
    """A benchmark that plays its own user may open each task with its own prompt, which a policy would displace."""
    return bool(suite.policy) or not any(task.options.user for task in suite.tasks)


def _texts_of(suite: Suite) -> Iterator[tuple[str, str]]:
    if takes_policy(suite):
        yield POLICY, suite.policy or ""
    for environment in environments_of(suite, suite.tasks):
        yield from ((f"tools.{name}", tool.description) for name, tool in agent_tools(environment.tools).items())


def give_policy(texts: Texts, suite: Suite, agent: Agent, trace: Trace) -> None:
    """Put the new policy in the trace. Behind a proxy, it counts as used only once a request holds it."""
    if POLICY in texts.changed and not suite.environment.is_app:
        policy = texts.replace(POLICY, policy_of(trace.events) or "", None if agent.has_proxy else trace)
        trace.events = with_policy(trace.events, policy)


def described(texts: Texts | None, tools: Mapping[str, Tool], trace: Trace | None = None) -> dict[str, Tool]:
    """The agent's tools, with their new descriptions."""
    if texts is None:
        return agent_tools(tools)
    return {
        name: dataclasses.replace(tool, description=texts.replace(f"tools.{name}", tool.description, trace))
        for name, tool in agent_tools(tools).items()
    }


def unmatched(texts: Texts, run: Run) -> str | None:
    """Names the texts that no attempt of the run was shown."""
    left, seen, has_run = dict.fromkeys(texts.changed), dict[str, None](), False
    for trace in (attempt.trace for attempt in run.attempts()):
        left = {key: None for key in left if key not in trace.texts}
        if not left:
            return None
        seen |= {owner: None for owner, _ in texts_shown(trace)}
        has_run |= any(step.turn for step in trace.steps)
    if not has_run:  # the attempts' own errors say why
        return None
    first = owner_of(next(iter(left)))
    why = (
        "; start from the `old` that `export --format texts` writes for it"
        if first in seen
        else suggestion(first, seen)
    )
    return f"{UNMATCHED}{', '.join(left)} matched nothing that the agent sent to its model{why}"
