import base64
import json
import subprocess
import sys

import pytest
from models.talk import ask, client_of, error, talk

from tracegrade.cli._options import AgentOptions, JudgeOptions, ModelOptions, agent_arguments, judge_arguments
from tracegrade.errors import InfrastructureError, InputError
from tracegrade.models.base import Model, Price
from tracegrade.models.chat import OPENAI
from tracegrade.models.connect import connect
from tracegrade.models.endpoint import Endpoint
from tracegrade.testing import MockServer, completion, in_order

DONE = completion("Done.")
LOCAL = "http://localhost:8000/v1"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"name": "gpt-4.1"}, "openai/gpt-4.1"),
        ({"name": "other/model"}, "prefix"),
        ({"name": "openai/"}, "no name"),
        *(
            ({"base_url": url}, "URL")
            for url in ("localhost:8000", "ftp://a", "http://", "http://a:b", "http://a..b", "")
        ),
        ({"base_url": None}, "set OPENAI_API_KEY"),
        ({"api_key_env": "MY_KEY"}, "MY_KEY"),
        ({"base_url": "http://a:b@localhost", "headers": {"Authorization": "c"}}, "only one"),
        ({"headers": {"X-A": "one\ntwo"}}, "X-A"),
        ({"headers": {"X-A": 1}}, "X-A"),
        ({"headers": {"X A": "b"}}, "header name"),
        ({"headers": {"Content-Length": "1"}}, "Content-Length"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 1.5}, "whole"),
        ({"max_retries": -1}, "max_retries"),
        ({"request_timeout": 0}, "request_timeout"),
        ({"max_tokens_field": "cap"}, "max_completion_tokens"),
        ({"price": Price(1, -1)}, "output price"),
        *(({"extra_body": {name: 2}}, name) for name in ("model", "messages", "tools", "stream", "n")),
        ({"extra_body": {"a": {1}}}, "JSON"),
        ({"extra_body": [1]}, "JSON object"),
        ({"extra_body": {"temperature": 1}, "temperature": 0}, "both"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(InputError, match=words):
        connect(Model(**{"name": "openai/mock", "base_url": LOCAL, **settings}))


def test_a_key_given_in_place_of_its_variable_is_not_shown():
    with pytest.raises(InputError, match="not the key") as raised:
        client_of(LOCAL, api_key_env="sk-abc123")
    assert "abc123" not in str(raised.value)


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions", "/chat/completions/"])
def test_forms_of_the_base_url(ending):
    with MockServer(in_order(DONE)) as server:
        run = ask(client_of(f"{server.url}{ending}?api-version=2024-10-21"))
    assert server.paths == ["/v1/chat/completions?api-version=2024-10-21"]
    assert run.client.config["base_url"] == f"{server.url}?api-version=2024-10-21"
    assert "Authorization" not in server.headers[0]


def test_the_server_and_key_come_from_the_environment(monkeypatch):
    with MockServer(in_order(DONE)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "first\n")
        monkeypatch.setenv("OTHER", "second")
        ask(connect(Model("openai/org/name", headers={"X-Team": "blue"})))
        ask(connect(Model("openai/mock", api_key_env="OTHER")))
        ask(connect(Model("openai/mock", headers={"authorization": "Token third"})))
        ask(client_of(server.url.replace("//", "//ada:p%40ss@")))
    login = "Basic " + base64.b64encode(b"ada:p@ss").decode()
    sent = [headers.get_all("Authorization") for headers in server.headers]
    assert sent == [["Bearer first"], ["Bearer second"], ["Token third"], [login]]
    assert (server.requests[0]["model"], server.headers[0]["X-Team"]) == ("org/name", "blue")


@pytest.mark.parametrize("key", ["q", "abc", "sk-0123456789abcdefghij"])
@pytest.mark.parametrize("status", [400, 401])
def test_credentials_are_scrubbed_from_messages(monkeypatch, key, status):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises((InputError, InfrastructureError)) as raised:
        talk(error(status, f"Bad request from '{key}' of team blue"), headers={"X-Team": "blue"})
    assert "Bad request from '[redacted]' of team [redacted]" in str(raised.value)


def test_config_holds_no_secrets_and_only_what_can_change_a_result():
    client = client_of(
        "http://ada:hush1@localhost/v1?key=hush2&v=1",
        headers={"X-Auth": "hush3"},
        extra_body={"top_k": 5, "auth": [{"api_key": "hush4"}], "add_bos_token": True},
        temperature=0,
        max_retries=1,
        request_timeout=5,
        price=Price(1, 2),
    )
    assert json.loads(json.dumps(client.config)) == {
        "model": "openai/mock",
        "base_url": "http://localhost/v1?key=[redacted]&v=1",
        "temperature": 0,
        "extra_body": {"top_k": 5, "auth": [{"api_key": "[redacted]"}], "add_bos_token": True},
        "headers": ["x-auth"],
        "price": {"input": 1, "output": 2},
    }
    assert {"hush1", "hush2", "hush3", "hush4"} <= set(client.secrets)


def test_a_proxy_is_used_but_never_for_loopback(monkeypatch):
    with MockServer(in_order(DONE)) as proxy, MockServer(in_order(DONE)) as local:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1").replace("//", "//ada:hush@"))
        ask(client_of(local.url))
        run = ask(client_of("http://models.invalid/v1"))
    assert (proxy.paths, len(local.requests)) == (["http://models.invalid/v1/chat/completions"], 1)
    assert proxy.headers[0]["Proxy-Authorization"] == "Basic " + base64.b64encode(b"ada:hush").decode()
    assert "hush" in run.client.secrets
    monkeypatch.setenv("NO_PROXY", "models.invalid")
    assert Endpoint(Model("openai/mock", base_url="http://models.invalid/v1"), OPENAI).proxy is None


def test_slow_imports_wait_until_they_are_needed():
    script = f"""
import sys
from tracegrade.models.base import Model, Price
from tracegrade.models.connect import connect
import tracegrade.models.prices
assert "aiohttp" not in sys.modules
connect(Model("openai/gpt-4.1", base_url="{LOCAL}", price=Price(1, 2)))
assert "genai_prices" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("key", "settings", "own_server", "is_sent"),
    [
        ("sk-proj-dummy", {}, None, True),
        ("sk-proj-dummy", {"base_url": "https://eu.api.openai.com/v1"}, None, True),
        ("sk-proj-dummy", {"base_url": LOCAL}, None, False),
        ("sk-proj-dummy", {"base_url": "https://api.openai.com.example.test/v1"}, None, False),
        ("sk-proj-dummy", {"base_url": "https://mine.openai.azure.com"}, None, False),
        ("sk-proj-dummy", {"base_url": LOCAL}, "http://localhost:9000/v1", False),
        ("sk-proj-dummy", {"base_url": LOCAL}, LOCAL, True),
        ("sk-proj-dummy", {"base_url": LOCAL, "api_key_env": "OPENAI_API_KEY"}, None, True),
        ("sk-ant-dummy", {"base_url": LOCAL}, None, False),
        ("sk-or-dummy", {"base_url": "https://openrouter.ai/api/v1"}, None, True),
        ("local-dummy", {"base_url": LOCAL}, None, True),
    ],
)
def test_a_key_goes_to_its_issuer_or_where_it_is_named(monkeypatch, key, settings, own_server, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OPENAI_BASE_URL", own_server or "")
    assert (key in str(Endpoint(Model("openai/m", **settings), OPENAI).headers)) == is_sent


@pytest.mark.parametrize(("other", "shares"), [("openai-responses/m", True), ("anthropic/m", False)])
def test_a_judge_or_user_shares_the_agents_server_only_within_a_provider(other, shares):
    server = {"base_url": LOCAL, "api_key_env": "MINE", "header": ["X-Key: 1"]}
    agents, settings = AgentOptions(model="openai/m", user_model=other), ModelOptions(**server)
    judge = judge_arguments(JudgeOptions(other), agents, settings)["judge"]
    for model in (judge, agent_arguments(agents, settings)["user_model"]):
        assert list(map(bool, (model.base_url, model.api_key_env, model.headers))) == [shares] * 3
