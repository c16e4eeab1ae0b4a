"""`init --app`, and the run that follows it."""

import ast
import shutil
import sqlite3

import pytest
from app_model import APPS, in_order
from command import shell, tracegrade

from tracegrade import init_app

SETTINGS = """\
import os
from os import getenv
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHOP_")
    database_url: str = "sqlite+aiosqlite:///shop.db"
    region: str
    stripe_key: str = Field("sk_live_in_the_code", alias="STRIPE_KEY")
    max_tokens: int = 500

LLM = os.environ.get("LLM_BASE_URL", "https://gateway.internal/v1")
HOOK = getenv("SLACK_WEBHOOK_URL", "https://hooks.example.com/services/in_the_path")
CACHE, TIER = os.environ["REDIS_URL"], os.environ["TIER"]
"""


def written(folder, files):
    for name, text in files.items():
        (path := folder / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return init_app(folder / "app", folder / "evals")


def test_variables_are_found_and_no_secret_is_copied(tmp_path):
    example = (
        "\ufeffexport TIER='gold'\r\nSIGNING_PHRASE=in_the_example\nCRM_URL=https://u:in_the_url@crm.example.com/api/v2"
    )
    files = {"src/shop/settings.py": SETTINGS, ".env.example": example, ".env": "REAL=in_the_env", "old.py": "print 1"}
    files |= {".venv/pyvenv.cfg": "", ".venv/lib/x.py": "os.environ['OTHERS']", "tests/t.py": "os.environ['OTHERS']"}
    (tmp_path / "app").mkdir()
    for name in ("prod.db", "staging.db"):
        sqlite3.connect(tmp_path / "app" / name).execute("CREATE TABLE t (a)").connection.close()
    result = written(tmp_path, files)
    evals = (tmp_path / "evals/evals.py").read_text()
    env = next(node for node in ast.walk(ast.parse(evals)) if isinstance(node, ast.Dict))
    assert {key.value: getattr(value, "value", "todo") for key, value in zip(env.keys, env.values, strict=True)} == {
        "CRM_URL": "{crm}/api/v2",
        "LLM_BASE_URL": "{model_url}/v1",
        "REDIS_URL": "todo",
        "SHOP_DATABASE_URL": "sqlite+aiosqlite:///{database}",
        "SHOP_REGION": "todo",
        "SLACK_WEBHOOK_URL": "{slack_webhook}",
        "STRIPE_KEY": "not-a-real-secret",
        "TIER": "gold",
    }
    assert "in_the_" not in evals + str(result) and "REAL" not in evals
    assert 'database="../app/staging.db"' in evals and 'python="../app/.venv"' in evals
    error = " ".join(tracegrade("run", "evals/evals.py", cwd=tmp_path, code=2).stderr.split())
    assert len(result["missing"]) == 3 and all(each in error for each in result["missing"])


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "entry.py").write_text("mine")
    assert "never overwritten" in tracegrade("init", "--app", ".", cwd=tmp_path, code=2).stderr
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("entry.py", "mine")]
    assert "is not a folder" in tracegrade("init", "--app", "gone", cwd=tmp_path, code=2).stderr


LOOP = """\
import json, os, urllib.request
def complete(messages):
    body = json.dumps({"model": "gpt-4.1", "messages": messages}).encode()
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return json.load(reply)["choices"][0]["message"]["content"]
"""
SHAPES = {
    "src/bot/web.py": LOOP + "def respond(question, history=()):\n"
    "    return {'answer': complete([*history, {'role': 'user', 'content': question}])}\n",
    "my-bot/main.py": LOOP + "class Bot:\n    def __init__(self, session_id, verbose=False): ...\n"
    "    async def chat(self, text):\n        return complete([{'role': 'user', 'content': text}])\n",
    "graph.py": "from langchain.agents import create_agent\nagent = create_agent('openai:gpt-4.1', [])\n",
    "typed.py": "from pydantic_ai import Agent\nagent = Agent('openai-chat:gpt-4.1')\n",
    "sdk.py": "from agents import Agent\nhelper = Agent('helper')\nfront = Agent('front', handoffs=[helper])\n",
    "bot.mjs": "const { OPENAI_BASE_URL, MODEL = 'gpt-4.1' } = process.env;\n"
    "export async function handleChat(messages) {\n  const body = JSON.stringify({ model: MODEL, messages });\n"
    "  const reply = await fetch(`${OPENAI_BASE_URL}/chat/completions`, { method: 'POST', body });\n"
    "  return (await reply.json()).choices[0].message.content;\n}\n",
}


@pytest.mark.parametrize("file", SHAPES)
@pytest.mark.sampled
def test_what_init_writes_runs_as_it_is(tmp_path, model, file):
    if file.endswith(".mjs") and not shutil.which("node"):
        pytest.skip("Node is not installed")
    model.decide = in_order(say="Good day.")
    assert written(tmp_path, {file: SHAPES[file]})["missing"] == []
    tracegrade("run", "evals/evals.py", "--trials", 1, "--out", "run.db", cwd=tmp_path)
    assert "Good day." in tracegrade("show", "run.db", "greeting", cwd=tmp_path).stdout


@pytest.mark.heavy
def test_an_apps_suite_runs_under_pytest(tmp_path, model):
    (tmp_path / "test_app.py").write_text(
        f"import sys; sys.path.append({str(APPS.parents[1])!r})\n"
        "from app_model import Path, plan, shop\n"
        "from tracegrade import Suite, Task, as_tests, call\n"
        "route = [call('transfer_to_billing'), call('refund', number='A1', amount=5, reason='broken')]\n"
        "tasks = [Task('right', plan(*route), reference=route), Task('idle', plan(), reference=route)]\n"
        "test_shop = as_tests(Suite('shop', shop(Path(__file__).parent), tasks), trials=1)\n"
    )
    printed = shell("! pytest -q -p no:cacheprovider test_app.py", tmp_path)
    assert "1 failed, 1 passed" in printed and "/orders/A1/refunded" in printed


def test_a_service_is_not_named_like_a_table(tmp_path):
    written(tmp_path, {"a.py": 'import os\nos.environ["CARDS_URL"]', "schema.sql": "CREATE TABLE cards (id);"})
    assert 'Service("cards_api")' in (tmp_path / "evals" / "evals.py").read_text()
