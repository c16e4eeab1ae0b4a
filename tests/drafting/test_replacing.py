"""What is replaced in a draft, and what is not."""

import pytest

from tracegrade.drafting.redaction import Redactor, digits_of, passes_luhn

KEY = "sk-" + "a1" * 12


def replaced(value):
    redactor = Redactor()
    redactor.finder.learn(value)
    result = redactor.replace(value)
    assert redactor.replace(result) == result
    return result


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("'A.b+c@corp.co.uk', or a.b+c@corp.co.uk.", "'person1@example.com', or person1@example.com."),
        (["x@corp.io", "person1@example.com"], ["person2@example.com", "person3@example.com"]),
        (["+1 (415) 867-5309.", "415.867.5309", "4158675309"], ["+1 (415) 555-0100.", "415.555.0100", "4155550100"]),
        (["+44 20 7946 0958", "020 7946 0958"], ["+44 20 7555 0100", "020 7555 0100"]),
        ("call me at 4158675309", "call me at 4155550100"),
        ({"phoneNumber": 4158675309}, {"phoneNumber": 4155550100}),
        ([f"use {KEY}.", {"auth": f"Bearer {KEY}"}], ["use redacted-key-1.", {"auth": "Bearer redacted-key-1"}]),
        (["it is hunter22!", {"password": "hunter22!"}], ["it is redacted-key-1", {"password": "redacted-key-1"}]),
    ],
)
def test_each_value_has_one_placeholder(value, expected):
    assert replaced(value) == expected


def test_a_card_keeps_its_layout_its_last_digits_and_a_valid_checksum():
    spaced, plain = replaced(["4242 4242 4242 4242", {"card": "4242424242424242"}])
    assert digits_of(spaced) == plain["card"] != "4242424242424242"
    assert spaced.endswith(" 4242")
    assert passes_luhn(plain["card"])


@pytest.mark.parametrize(
    "value",
    [
        "item 6817146515, order #W6390527, gift_card_4242424242424242, zip 02134-1234",
        "$1,234,567.89 or 1 234 567,89 or +1234567.50 or 0.4242424242424242",
        "call on 2024-01-02, 01-02-2024 or 01.02.2024 at 10:30, from 192.168.100.200",
        "4242 4242 4242 4241 fails the checksum",
        "order number 415-867-5309, tracking 4242424242424242",
        "550e8400-e29b-41d4-a716-446655440000 and 112-1234567-1234567",
        ["about 415-867-5309", {"order_id": "415-867-5309", "amount": 4242424242424242, "key": "PROJ-123"}],
    ],
)
def test_ids_amounts_and_dates_stay(value):
    assert replaced(value) == value


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ("Use this card for my order: 4111 1111 1111 1111", "4111 1111 1111 1111"),
        ({"card": {"number": 4111111111111111}}, "4111111111111111"),
        ({"phone": {"number": "4158675309"}}, "8675309"),
        ({"caller_id": "+14158675309"}, "8675309"),
        ("4111111111111111,12/26 or card#4012888888881881", "4012888888881881"),
        ("4111111111111111,12/26", "4111111111111111"),
        ("415-867-5309x12", "867"),
        ("415-555-2674/415-867-5309", "867"),
        ("415\u2013867\u20135309", "867"),
        ({"password": "sunshine"}, "sunshine"),
        ("password: CorrectHorseBattery", "Horse"),
        ("postgres://admin:hunterpass@localhost/db", "hunterpass"),
        ("?to=jane%40corp.com", "jane"),
    ],
)
def test_less_usual_spellings_are_found(value, secret):
    assert secret not in str(replaced(value))


@pytest.mark.parametrize(
    "value",
    [{"confirmation_code": "012-3456789"}, {"account_number": "123-456-7890"}, "PO 0450-12345678", "API call 12345678"],
)
def test_ids_that_look_like_phone_numbers_stay(value):
    assert replaced(value) == value
