"""Generated tools, states and calls give the same replies, final state and verdict as they do in plain Python.

Each example is a task in a real run, and some runs are graded again from their files. TRACEGRADE_EXAMPLES sets how
many examples there are.
"""

import copy
import dataclasses
import datetime
import enum
import linecache
import os
import random
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from unittest import mock
from zoneinfo import ZoneInfo

import pytest

import tracegrade
from tracegrade import Environment, Suite, Task, ToolError, call
from tracegrade.environments import nodes

EXAMPLES = int(os.environ.get("TRACEGRADE_EXAMPLES", "300"))
EXAMPLES_PER_RUN = 100
TOOLS_PER_RUN = 10


class Status(enum.Enum):
    OPEN = 1
    DONE = 2


class Tier(enum.StrEnum):
    FREE = "free"
    PAID = "paid"


@dataclasses.dataclass
class Account:
    balance: Decimal
    history: list


PREAMBLE = """
import bisect, copy, datetime, heapq, json, pickle, random, uuid
from decimal import Decimal
import msgspec, pydantic_core

def find(table, key):
    return table[key]

def queue_of(state):
    return state['queue']
"""

PARAMETERS = "state, key: str, n: int, amount: Decimal, day: datetime.date"

# Lines of a tool, which replies with the text of `out`.
BY_KEY = [
    "state['orders'][key]['total'] += amount",
    "state['orders'][key]['due'] = day + datetime.timedelta(days=n)",
    "state['orders'][key]['items'].append(n)",
    "state['orders'][key] = {'total': amount, 'due': day, 'items': [n]}",
    "state['orders'].setdefault(key + 'x', {'total': amount, 'due': day, 'items': []})['items'].append(n)",
    "del state['orders'][key]",
    "find(state['orders'], key)['total'] -= amount",
    "heapq.heappush(queue_of(state), n)",
    "state['orders'][key] = state['orders'].pop(key)",
    "out.append((state['orders'].get(key), key in state['orders'], len(state['orders']), n in state['queue']))",
    "out.append([name for name in state['orders']][-3:])",
    "out.append(sum(order['total'] for order in state['orders'].values()))",
    "for name in state['orders']: state['orders'].pop(name)",
    "rows = state['log']; rows.append({'n': n, 'on': day}); out.append(rows[-1])",
    "state['log'][n]['n'] += 1",
    "state['queue'][-n] = n; out.append(state['queue'][n * 100])",
    "out.append((state['queue'].pop(), state['queue'][:n]))",
    "del state['log'][1 : n + 1]",
    "state['misc']['wait'] = datetime.timedelta(hours=n, microseconds=n) - datetime.timedelta(days=n % 2)",
    "state['misc']['ref'] = uuid.UUID(int=n); state['misc']['opens'] = datetime.time(n, 30)",
    "state['misc']['when'] += datetime.timedelta(days=40 * n); out.append(state['misc']['when'].utcoffset())",
    "state['misc']['note'] = f'{amount} on {day}'",
    "state['misc']['flag'] = [1, True, 1.0, '1', None][n]",
    "out.append(sorted(state['misc'].items()))",
]
IN_PLACE = [
    "heapq.heapify(state['queue']); out.append(state['queue'][0])",
    "heapq.heappush(state['queue'], -n); out.append(heapq.heapreplace(state['queue'], n))",
    "state['queue'].sort(); bisect.insort(state['queue'], n)",
    "random.Random(n).shuffle(state['queue'])",
    "state['queue'] = state['queue'][n:] + [n]",
    "state['queue'] += [n] * 600 * (n == 4)",
    "state['log'].reverse()",
    "state['log'][:] = [row for row in state['log'] if row['n'] % (n + 2)]",
    "state['orders'].clear()",
    "state['orders'] |= {f'k{i}': {'total': amount, 'due': day, 'items': []} for i in range(n)}",
    "state['orders'] = dict(reversed(state['orders'].items()))",
    "out.append((type(state), type(state['orders']), type(state['log']), dict.get(state['orders'], key)))",
    "out.append((len(json.dumps(state['log'], default=str)), len(msgspec.json.encode(state['orders']))))",
    "out.append(len(pydantic_core.to_json(state['orders'])))",
    "out.append(pickle.loads(pickle.dumps(state['log'])) == copy.deepcopy(state['log']) == state['log'])",
]
ALIASING = [
    "state['current'] = state['orders'][key]",
    "state['current']['items'].append(n)",
    "state['log'].append(state['log'][n])",
    "state['spare'] = state['queue']",
    "state['spare'].append(n)",
    "state['orders'][key]['items'] = state['current']['items'] = [n]",
    "kept(state).append(state['orders'][key]['items'])",
    "for items in kept(state): items.append(n)",
]
OTHER_TYPES = [
    "state['pair'] = (n, [key]); out.append(state['pair'])",
    "state['pair'][1].append(n); out.append(state['pair'])",
    "state['tags'].add(n); out.append(sorted(state['tags']))",
    "state['tags'] = {n, n + 1}",
    "state['by_id'][n] = key; out.append(state['by_id'].get(1))",
    "state['by_id'].pop(n, None)",
    "state['by_day'] = {day: amount, (n, key): 1, 'text': 2}",
    "state['counts'][key] += n; out.append(type(state['counts']))",
    "state['status'] = list(Status)[n % 2]; state['tier'] = list(Tier)[n % 2]",
    "out.append((state['status'] is Status.DONE, state['tier'].value))",
    "state['account'] = Account(amount, [day])",
    "state['account'].balance += amount; state['account'].history.append(n)",
    "state['recent'].append(n); out.append(state['recent'])",
]
FAILING = ["if n > 2: raise RuntimeError('late')", "out.append(amount / n)", "if n == 1: raise ToolError('No.')"]
GENERATED = ["state['tickets'][str(uuid.uuid4())] = {'n': n, 'at': datetime.datetime.now(datetime.UTC)}"]


def make_tools(rng, seed, kept):
    lines = BY_KEY * 2 + FAILING * 2 + GENERATED * 3
    for group in (IN_PLACE, ALIASING, OTHER_TYPES):
        lines += group * rng.choice([0, 1, 2])
    source = PREAMBLE
    for number in range(TOOLS_PER_RUN):
        chosen = rng.choices(lines, k=rng.randint(1, 3))
        if any("kept(state).append" in line for line in chosen):  # a refusal undoes nothing outside the state
            chosen = [line for line in chosen if "ToolError" not in line]
        head = f"{rng.choice(['def', 'async def'])} t{number}({PARAMETERS}):"
        source += "\n    ".join([f"\n{head}", "out = []", *chosen, "return repr(out)\n"])
    name = f"<tools {seed}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"Status": Status, "Tier": Tier, "Account": Account, "ToolError": ToolError, "kept": kept}
    exec(compile(source, name, "exec"), scope)
    return {f"t{number}": scope[f"t{number}"] for number in range(TOOLS_PER_RUN)}, source


def make_state(rng, large):
    def size(values_per_entry):
        return rng.choice([3, 3, max(3, large // values_per_entry + rng.randint(-1, 2))])

    day = datetime.date(2026, 1, 5)
    zone = rng.choice([None, datetime.UTC, ZoneInfo("Europe/Paris")])
    state = {
        "orders": {f"k{n}": {"total": Decimal(n) / 4, "due": day, "items": [n]} for n in range(size(7))},
        "queue": list(range(size(1), 0, -1)),
        "log": [{"n": n} for n in range(size(2))],
        "misc": {"when": datetime.datetime(2026, 3, 1, 9, tzinfo=zone), "flag": 1},
        "tickets": {},
    }
    unusual = {
        "current": state["orders"]["k1"],
        "spare": state["queue"],
        "pair": (0, []),
        "tags": {1, 7},
        "by_id": rng.choice([{}, {1: "a", 2: "b"}, OrderedDict({3: "c"})]),
        "counts": rng.choice([Counter(k1=1), defaultdict(lambda: 10)]),
        "status": Status.OPEN,
        "tier": Tier.FREE,
        "account": Account(Decimal("1.10"), []),
        "recent": deque([1], maxlen=2),
    }
    share = rng.choice([0, 0, 0.7])
    return state | {key: value for key, value in unusual.items() if rng.random() < share}


def make_calls(rng, count):
    return [
        (
            f"t{rng.randrange(TOOLS_PER_RUN)}",
            {
                "key": f"k{rng.randrange(4)}",
                "n": rng.randrange(5),
                "amount": Decimal(rng.choice(["0.1", "24.70", "3", "0.10000000000000000001"])),
                "day": datetime.date(2026, 2, rng.randint(1, 2)),
            },
        )
        for _ in range(count)
    ]


def varied(rng, calls):
    at, other = rng.randrange(len(calls)), make_calls(rng, 1)
    before, after = calls[:at], calls[at + 1 :]
    changed = [(calls[at][0], other[0][1])]
    return rng.choice([calls, calls, calls[::-1], before + after, before + changed + after, calls + other])


def in_plain_python(tools, start, calls):
    """Each call's reply, or the kind of its error, and the final state. A call that raises ToolError is left out."""
    state, replies = copy.deepcopy(start), []
    for at, (name, arguments) in enumerate(calls):
        try:
            reply = tools[name](state, **arguments)
            replies.append(reply if isinstance(reply, str) else reply.send(None))
        except StopIteration as finished:
            replies.append(finished.value)
        except ToolError:
            replies, state = in_plain_python(tools, start, calls[:at] + calls[at + 1 :])
            return [*replies[:at], "No.", *replies[at:]], state
        except Exception as error:
            replies.append(type(error).__name__)
    return replies, state


def outline(value, leaf, order=list):
    """A state without what a record leaves out: the order of keys, the class of a sequence, generated ids and times."""
    if isinstance(value, Account):
        return ["Account", outline(vars(value), leaf, order)]
    if isinstance(value, dict):
        entries = {repr(key): outline(item, leaf, order) for key, item in value.items() if key != "tickets"}
        return [sorted(entries.items()), sorted(ticket["n"] for ticket in value.get("tickets", {}).values())]
    if isinstance(value, set):
        return ["set", sorted(value)]
    if isinstance(value, list | tuple | deque):
        return order(repr(outline(item, leaf, order)) for item in value)
    return leaf(value)


def by_value(value):
    return repr(Decimal(value).normalize() if type(value) in (int, float, Decimal) else value)


def verdicts_allowed(goal, final):
    """Where only the order of a list differs, the verdict depends on whether its rows are new."""
    if goal is final or outline(goal, by_value) == outline(final, by_value):
        return {"passed"}
    return {"passed", "failed"} if outline(goal, by_value, sorted) == outline(final, by_value, sorted) else {"failed"}


def observed(state, trace):
    replies = [each.result.split(": ")[1].split(" ")[0] if each.error else each.result for each in trace.calls]
    return replies, outline(state, repr)


def statuses(run):
    return {
        each.trace.task: (
            each.status,
            each.grade.error,
            [check.message for check in each.grade.checks if not check.passed],
        )
        for each in run.attempts()
    }


@pytest.mark.parametrize("seed", range(-(-EXAMPLES // EXAMPLES_PER_RUN)))
def test_a_run_agrees_with_plain_python(seed, tmp_path):
    rng, holders = random.Random(seed), {}
    large = nodes.LARGE if seed % 20 == 2 else rng.choice([4, 12, 24])  # a lower threshold is crossed at less cost

    def kept(state):
        """What a tool keeps between the calls of one attempt, outside the state."""
        return holders.setdefault(id(state), (state, []))[1]

    tools, source = make_tools(rng, seed, kept)
    base, tasks, plans, wanted, seen = make_state(rng, large), [], {}, {}, {}

    def note(state, trace):
        return seen.update({trace.task: observed(state, trace)}) is None

    for id_ in map(str, range(EXAMPLES_PER_RUN)):
        own = make_state(rng, large) if rng.random() < 0.5 else {}
        overrides = {key: own[key] for key in own if rng.random() < 0.6}
        start = base | overrides
        reference = make_calls(rng, rng.randint(1, 4))
        plans[id_] = varied(rng, reference)
        replies, final = in_plain_python(tools, start, plans[id_])
        goal = final if plans[id_] == reference else in_plain_python(tools, start, reference)[1]
        wanted[id_] = (replies, outline(final, repr)), verdicts_allowed(goal, final)
        steps = [call(name, **arguments).expecting_error() for name, arguments in reference]
        state = {f"/{key}": value for key, value in overrides.items()}
        tasks.append(Task(id_, "Go.", reference=steps, state=state, checks=[note]))

    async def agent(conversation, tools):
        for name, arguments in plans[conversation.task]:
            await tools.call(name, arguments)
        return "Done."

    with mock.patch.object(nodes, "LARGE", large):
        environment = Environment(base)
        for tool in tools.values():
            environment.tool(tool)
        suite = Suite("differential", environment, tasks)
        run = tracegrade.evaluate(suite, agent=agent, trials=1, out=tmp_path / "run.db")
        first = statuses(run)
        second = statuses(tracegrade.grade(run, suite)) if seed % 10 == 0 else first
    for id_, (outcome, verdicts) in wanted.items():
        story = f"task {id_}: {plans[id_]}\nreference: {tasks[int(id_)].reference}\n{first[id_]}\n{source}"
        assert seen.get(id_) == outcome, story
        assert first[id_][0] == second[id_][0] in verdicts, story
