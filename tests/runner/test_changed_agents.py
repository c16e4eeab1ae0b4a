"""A run is resumed or merged only with the agent that made it."""

import functools
import string
import sys
import time
import uuid
from pathlib import Path

import pytest
from shop import make_shop, refund_task

from tracegrade import CommandAgent, InputError, Suite, evaluate, merge
from tracegrade.agents.sources import sources_of_file

FILES = {
    "bot.py": '''\
"""The bot."""
import os, time, uuid
from pathlib import Path
from bot_text import greet

AMOUNT, STARTED = 25, time.time()
API_KEY = "first-key"
MODEL = os.environ.get("BOT_MODEL", "small")
HERE = Path(__file__).parent
CALLS = HERE / "calls.txt"
SEEN, STEPS = [], {}
UNUSED = 1


def step(function):
    STEPS[function.__name__] = function


@step
def sign():
    return "Yours"


def prompt(name):
    return (HERE / "prompts" / f"{name}.md").read_text()


class Bot:
    tone = "warm"

    def __init__(self, limit):
        self.limit, self.id = limit, uuid.uuid4()

    def __call__(self, conversation, tools):
        from bot_parts import late  # lazily

        with open(CALLS, "a") as file:
            print(STARTED, len(API_KEY), file=file)
        SEEN.append(conversation.task)
        tools.issue_refund(order_id="A1", amount=min(AMOUNT, self.limit))
        return greet() + late.WORD + prompt("system") + open("style.txt").read() + STEPS["sign"]() + MODEL


agent = Bot(limit=100)

if __name__ == "__main__":
    print(greet(), prompt("system"))
''',
    "bot_text.py": "WORD = 'Hello'\ndef greet(): return WORD\ndef other(): return 'spare'\n",
    "bot_parts/late.py": "WORD = 'later'\n",
    "prompts/system.md": "Be brief.\n",
    "prompts/other.md": "Another agent's.\n",
    "style.txt": "plain\n",
    "README.md": "About it.\n",
    "run.sh": 'echo started >> starts.txt\nexec "$1" bot.py\n',
    "bot.js": "import { x } from './lib/words';\n",
    "lib/words.ts": "export const x = 'one';\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    suite = Suite("shop", make_shop(), [refund_task()])
    yield lambda agent, **more: evaluate(suite, agent=agent, **{"trials": 1, "out": "run.db", "resume": True, **more})
    sys.modules.pop("bot_parts", None)
    sys.modules.pop("bot_parts.late", None)


def edit(name, old, new):
    assert old in FILES[name]
    Path(name).write_text(FILES[name].replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("bot.py", "= 25", "= 26"),
        ("bot.py", "limit=100", "limit=10"),
        ("bot.py", '"warm"', '"cold"'),
        ("bot.py", '"Yours"', '"Bye"'),
        ("bot_text.py", "Hello", "Howdy"),
        ("bot_parts/late.py", "later", "never"),
        ("prompts/system.md", "brief", "rude"),
        ("style.txt", "plain", "fancy"),
    ],
)
def test_an_edit_that_the_agent_depends_on_refuses_a_resume(run, name, old, new):
    assert run("bot.py").attempt("refund").status == "passed"
    edit(name, old, new)
    with pytest.raises(InputError, match=f"the agent changed: {name}"):
        run("bot.py")


def test_edits_that_the_agent_does_not_depend_on_refuse_nothing(run):
    run("bot.py")
    text = FILES["bot.py"].replace("UNUSED = 1", "UNUSED = 2  # now").replace("first-key", "other-key")
    Path("bot.py").write_text(text.replace("The bot.", "Ours.").replace("# lazily", "") + "    print('done')\n")
    edit("bot_text.py", "spare", "extra")
    edit("prompts/other.md", "Another", "A third")
    edit("README.md", "it", "us")
    run("bot.py")
    run("bot.py", out="second.db")  # now that calls.txt exists
    run("bot.py", out="third.db")
    run("bot.py", out="second.db")


def test_only_the_agents_own_files_are_read(run):
    Path("loose.py").write_text(
        "import tracegrade\n"
        "def agent(conversation, tools):\n"
        "    a = tracegrade.__name__\n"
        "    return str([f'{a}', f'{a}/{a}', f'{a}/{a}/{a}.md', f'{a}.md', '/tmp', '/', '..', '**', 'lib'])\n"
    )
    assert [name for name, _ in sources_of_file(Path("loose.py"), "agent")] == ["loose.py"]


def test_another_model_in_the_environment_refuses_a_resume(run, monkeypatch):
    run("bot.py")
    monkeypatch.setenv("BOT_MODEL", "large")
    with pytest.raises(InputError, match="BOT_MODEL"):
        run("bot.py")


def test_shards_of_two_prompts_are_not_merged(run):
    run("bot.py", trials=2, shard="1/2", out="a.db")
    edit("prompts/system.md", "brief", "rude")
    run("bot.py", trials=2, shard="2/2", out="b.db")
    with pytest.raises(InputError, match=r"prompts/system\.md"):
        merge("a.db", "b.db", out="all.db")


def closure(prompt):
    calls, started, config = [], time.time(), {"prompts": [prompt]}

    def agent(conversation, tools):
        calls.append(started)
        return config["prompts"][0]

    return agent


def reply(conversation, tools, config):
    return config["prompt"]


class Replier:
    def __init__(self, prompt):
        self._prompt, self.calls = prompt, 0
        self.id = str(uuid.uuid4())

    def __call__(self, conversation, tools):
        self.calls += 1
        return self._prompt


def around_a_librarys_object(prompt):
    template = string.Template(prompt)
    return lambda conversation, tools: template.substitute()


def from_a_file(prompt):
    (path := Path("given.txt").resolve()).write_text(prompt)
    return lambda conversation, tools: path.read_text()


@pytest.mark.parametrize(
    "make",
    [
        closure,
        Replier,
        around_a_librarys_object,
        from_a_file,
        lambda prompt: Replier(prompt).__call__,
        lambda prompt: functools.partial(reply, config={"prompt": prompt}),
    ],
)
def test_an_agent_object_is_known_by_its_settings_and_not_by_its_state(run, make):
    agent = make("Be brief.")
    for each in (agent, agent, make("Be brief.")):
        run(each)
    with pytest.raises(InputError, match="the agent changed"):
        run(make("Be rude."))


@pytest.mark.parametrize(
    ("command", "name", "old", "new"),
    [
        (f"{sys.executable} bot.py", "bot_text.py", "Hello", "Howdy"),
        (f"{sys.executable} -m bot", "prompts/system.md", "brief", "rude"),
        (f"sh run.sh {sys.executable}", "bot.py", "= 25", "= 26"),
        ("echo --prompt=style.txt", "style.txt", "plain", "fancy"),
        ("echo bot.js", "lib/words.ts", "one", "two"),
    ],
)
def test_a_command_is_known_by_the_files_behind_it(run, command, name, old, new):
    for out in ("first.db", "run.db", "third.db", "run.db"):
        run(CommandAgent(command), out=out)
    edit(name, old, new)
    with pytest.raises(InputError, match=f"the agent changed: .*{Path(name).name}"):
        run(CommandAgent(command))
