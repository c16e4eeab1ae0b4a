import base64
import json
import re
from urllib.parse import quote, quote_plus

import pytest

from tracegrade._util.secrets import MARKER, anonymous, remember, remember_settings, restore_json, scrub, scrub_json

LONG = "d0c5f1e2a3b4" * 4
ODD = 'p@ss "wörd"/+9'


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("SECRET_KEY_BASE", LONG, LONG),
        ("GITHUB_PAT", "pat-0123456789", "pat-0123456789"),
        ("AWS_SECRET_ACCESS_KEY", "abc/DEF+123456", "abc/DEF+123456"),
        ("stripe_token_2", "tok_01234567", "tok_01234567"),
        ("DB_PASSWORD", "hunter2", "hunter2"),
        ("SMTP_PASS", "x7!q", "x7!q"),
        ("MYSQL_PWD", "swordfish", "swordfish"),
        ("DATABASE_URL", "postgres://app:s3cr%40t@db/shop", "s3cr@t"),
        ("CACHE", "redis://:k9k9k9@cache:6379", "k9k9k9"),
        ("ODBC", "Server=db;Uid=sa;Pwd=Wint3r;", "Wint3r"),
        ("FEED_URL", "https://feed.test/x?page=2&api_key=k1234567", "k1234567"),
        ("SLACK_WEBHOOK_URL", "https://hooks.test/T0/B0/abcdef", "https://hooks.test/T0/B0/abcdef"),
    ],
)
def test_a_variable_set_at_any_time_is_hidden_and_restored(monkeypatch, name, value, secret):
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "")  # it holds the parameters
    assert scrub(f"it is {secret}.") == f"it is {secret}."
    monkeypatch.setenv(name, value)
    assert anonymous(scrub(f"it is {secret}.")) == "it is [redacted]."
    record = json.dumps({f"a {secret}": [f"a\n{secret}", value]})
    stored = scrub_json(record)
    assert secret not in stored and scrub_json(stored) == stored
    restored = restore_json(stored, trusted=True)
    assert json.loads(restored.text) == json.loads(record) and not restored.changed
    assert secret not in restore_json(stored, trusted=False).text


@pytest.mark.parametrize(
    "encoded",
    [
        quote(ODD, safe=""),
        quote_plus(ODD),
        json.dumps(ODD)[1:-1],
        ODD.replace('"', r"\\\""),
        base64.b64encode(ODD.encode()).decode(),
        ODD,
    ],
)
def test_encoded_forms_are_hidden_and_restored(monkeypatch, encoded):
    monkeypatch.setenv("DB_PASSWORD", ODD)
    stored = scrub_json(json.dumps(f"<{encoded}>", ensure_ascii=False))
    assert anonymous(stored) == '"<[redacted]>"'
    assert json.loads(restore_json(stored, trusted=True).text) == f"<{encoded}>"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("amqp://guest:", "r4bb1t", "@mq/"),
        ("https://", LONG, "@git.test/shop.git"),
        ("key=", "ghp_" + "aB3" * 12, "&x"),
        ("line\n", "sk-ant-api03-" + "aB3" * 9, ""),
        ("", "AKIA" + "DUMMY234" * 2, " "),
        ("", "xoxb-1234567890-" + "aB3" * 4, ""),
        ("Authorization: Basic ", base64.b64encode(b"me:pw").decode(), ""),
        ("Authorization: Bearer ", LONG, "."),
        ("", "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 16 + "\n-----END PRIVATE KEY-----", "\n"),
    ],
)
def test_secrets_that_no_variable_holds_are_known_by_their_shape(before, secret, after):
    text = before + secret + after
    assert anonymous(scrub(text)) == anonymous(json.loads(scrub_json(json.dumps(text)))) == f"{before}[redacted]{after}"


def test_a_printed_dict_in_a_json_reply_is_hidden(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", password := "it's\\\"x9")
    assert anonymous(scrub(json.dumps(repr([password])))) == "\"['[redacted]']\""


def test_ordinary_data_is_kept(monkeypatch):
    settings = {"POSTGRES_PASSWORD": "postgres", "ORDER_KEY": "A1000-2026", "MAX_TOKENS": "4096", "X_API_KEY": "none"}
    settings |= {"PASSWORD_RESET_URL": "https://shop.test/reset/form", "TOKEN_FILE": "/run/secrets/the-token-1"}
    for name, value in {**settings, "PIN_PASSWORD": "123456", "DB_PASSWORD": "status"}.items():
        monkeypatch.setenv(name, value)
    texts = [*settings.values(), "task-0123456789abcdefABCD", "sk-learn-is-a-python-library", "Basic economy fare"]
    texts += ["https://shop.test:8443/a@b", "db://u:${PASSWORD}@h", "db://u:password@h", "/status", "91234567"]
    record = json.dumps({"status": texts, "kind": "status", "total": 123456})
    assert scrub_json(record) == record


def test_a_token_that_something_else_cut_is_hidden(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", token := "Qq" + LONG + "Zz")
    assert anonymous(scrub(f"{token[:20]}... or ...{token[-25:]}")) == "[redacted]... or ...[redacted]"


def test_different_secrets_get_different_markers_without_digits():
    remember(passwords := [f"pw-{number}" for number in range(3)], passwords=True)
    markers = [scrub(each) for each in passwords] + [scrub(f"x://u:p{n}w@h")[6:-2] for n in range(1500)]
    assert all(map(MARKER.fullmatch, markers)) and len(set(markers)) == len(markers)
    assert not re.search(r"\d", "".join(markers))


def test_another_programs_settings_follow_the_rules_for_variables():
    command = ["serve", "--db-password", "pw1!", "--token=tok12345", "db://u:pw2!@h", "--port", "80801234"]
    remember_settings({"SMTP_PASS": "pw3!", "REGION": "eu-west-1"}, command)
    assert anonymous(scrub("pw1! pw2! pw3! tok12345 80801234 eu-west-1")) == "[redacted] " * 4 + "80801234 eu-west-1"
