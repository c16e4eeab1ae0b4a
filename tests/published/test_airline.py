"""The airline suite, its customer and its limits, on a small made-up airline in upstream's layout."""

import json
import lzma

import pytest
from tau_players import STOP, converse, play

from tracegrade.errors import InputError
from tracegrade.published.catalog import load_published
from tracegrade.published.tau2.customer import steps_taken
from tracegrade.testing import completion

DAY, NEXT_DAY = "2024-05-20", "2024-05-21"
OPEN = {
    "status": "available",
    "available_seats": {"economy": 3, "business": 0},
    "prices": {"economy": 100, "business": 400},
}
ANN = {"first_name": "Ann", "last_name": "Oak", "dob": "1990-01-02"}


def flight(number, origin, destination, leaves, arrives):
    times = {"scheduled_departure_time_est": leaves, "scheduled_arrival_time_est": arrives}
    dates = {DAY: OPEN, NEXT_DAY: OPEN, "2024-05-01": {"status": "cancelled"}}
    return {"origin": origin, "destination": destination, "flight_number": number, **times, "dates": dates}


USER = {
    **{"user_id": "ann", "name": ANN, "email": "ann@oak.test", "dob": ANN["dob"], "membership": "gold"},
    "address": {"address1": "1 Quay", "city": "Hull", "country": "USA", "state": "MA", "zip": "02045"},
    "payment_methods": {
        "visa": {"source": "credit_card", "id": "visa", "brand": "visa", "last_four": "0000"},
        "gift": {"source": "gift_card", "id": "gift", "amount": 60},
        "cert": {"source": "certificate", "id": "cert", "amount": 150},
    },
    **{"saved_passengers": [], "reservations": ["R1"]},
}
TRIP = {"user_id": "ann", "origin": "BOS", "destination": "ORD", "flight_type": "one_way", "cabin": "economy"}
EXTRAS = {"passengers": [ANN], "total_baggages": 1, "nonfree_baggages": 1, "insurance": "yes"}
RESERVATION = {
    **{"reservation_id": "R1", **TRIP, **EXTRAS, "created_at": "2024-05-02T10:00:00"},
    "flights": [{"origin": "BOS", "destination": "ORD", "flight_number": "F1", "date": DAY, "price": 70}],
    "payment_history": [{"payment_id": "visa", "amount": 70}],
}
FLIGHTS = [
    flight("F1", "BOS", "ORD", "08:00:00", "10:00:00"),
    flight("F2", "BOS", "ORD", "23:00:00", "01:00:00+1"),
    flight("F3", "ORD", "SEA", "09:00:00", "13:00:00"),
    flight("F4", "ORD", "SEA", "10:00:00", "14:00:00"),
]
DB = {
    "flights": {each["flight_number"]: each for each in FLIGHTS},
    "users": {"ann": USER},
    "reservations": {"R1": RESERVATION},
}
CANCEL = ("cancel_reservation", {"reservation_id": "R1"})
LOOK = ("get_user_details", {"user_id": "ann"})
MISS = ("get_user_details", {"user_id": "bob"})
TASK = {
    "id": "cancel",
    "user_scenario": {
        "instructions": {"domain": "airline", "reason_for_call": "Cancel R1.\nSoon.", "known_info": "Ann"}
    },
    "evaluation_criteria": {"actions": [{"name": CANCEL[0], "arguments": CANCEL[1]}], "communicate_info": ["70"]},
}


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "data/tau2/domains/airline"
    folder.mkdir(parents=True)
    (folder / "db.json.xz").write_bytes(lzma.compress(json.dumps(DB).encode()))
    (folder / "tasks.json").write_text(json.dumps([TASK]))
    (folder / "policy.md").write_text("Be fair.")
    (tmp_path / "data/tau2/user_simulator").mkdir()
    (tmp_path / "data/tau2/user_simulator/simulation_guidelines.md").write_text("Play a customer.")
    return tmp_path


@pytest.fixture
def suite(checkout):
    return load_published("tau2-airline", checkout)


def legs(*numbers, date=DAY):
    return [{"flight_number": number, "date": date} for number in numbers]


def book(*payments, **changes):
    paid = [{"payment_id": id, "amount": amount} for id, amount in payments]
    return "book_reservation", {**TRIP, **EXTRAS, "flights": legs("F1"), "payment_methods": paid, **changes}


def rebook(flights, payment_id, cabin="economy"):
    arguments = {"reservation_id": "R1", "cabin": cabin, "flights": flights, "payment_id": payment_id}
    return "update_reservation_flights", arguments


@pytest.mark.parametrize("level", ["", "data", "data/tau2", "data/tau2/domains", "data/tau2/domains/airline"])
def test_data_may_name_any_level_of_a_checkout(checkout, level):
    (task,) = load_published("tau2-airline", checkout / level).tasks
    assert (task.id, task.user.guidelines) == ("cancel", "Play a customer.")


def test_a_folder_of_another_domain(checkout):
    with pytest.raises(InputError, match=r"does not hold tau2-bench's retail domain: it has no db\.json, tasks\.json"):
        load_published("tau2-retail", checkout)


def test_booking_takes_seats_and_money_and_uses_a_certificate_up(suite):
    (call,), state = play(suite, [book(("gift", "50"), ("cert", 130), flights=[legs("F1")[0] | {"price": 1}])])
    assert json.loads(call.result) == state.get(("reservations", "HATHAT"))
    assert state.get(("flights", "F1", "dates", DAY, "available_seats", "economy")) == 2
    user = state.get(("users", "ann"))
    assert (list(user["payment_methods"]), user["reservations"]) == (["visa", "gift"], ["R1", "HATHAT"])
    assert repr(user["payment_methods"]["gift"]["amount"]) == "10.0"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (MISS, "User bob not found"),
        (book(("visa", 100)), "Payment amount does not add up, total price is 180, but paid 100"),
        (book(("gift", 180)), "Not enough balance in payment method gift"),
        (book(("amex", 180)), "Payment method amex not found"),
        (book(("cert", 90), ("cert", 90)), "A certificate can be used only once"),
        (book(cabin="business"), "Not enough seats on flight F1"),
        (book(flights=legs("F1", date="2024-05-01")), "Flight F1 not available on date 2024-05-01"),
        (book(flights=legs("F1", date="soon")), "Flight F1 not found on date soon"),
        (rebook(legs("F2"), "cert"), "Certificate cannot be used to update reservation"),
        (rebook(legs("F1", "F4"), "gift"), "Gift card balance is not enough"),
        (
            ("update_reservation_passengers", {"reservation_id": "R1", "passengers": [ANN, ANN]}),
            "Number of passengers does not match",
        ),
    ],
)
def test_refusals(suite, call, error):
    (made,), _ = play(suite, [call])
    assert (made.error, made.result, made.changes) == ("tool_error", f"Error: {error}", [])


def test_a_kept_leg_keeps_its_price_and_cancelling_negates_every_payment(suite):
    bags = {"reservation_id": "R1", "total_baggages": 3, "nonfree_baggages": 2, "payment_id": "gift"}
    _, state = play(suite, [rebook(legs("F1", "F4"), "visa"), ("update_reservation_baggages", bags), CANCEL])
    reservation = state.get(("reservations", "R1"))
    assert [leg["price"] for leg in reservation["flights"]] == [70, 100]
    assert [entry["amount"] for entry in reservation["payment_history"]] == [70, 100, 50, -70, -100, -50]


def test_a_fourth_certificate_is_refused(suite):
    calls, _ = play(suite, [("send_certificate", {"user_id": "ann", "amount": 50})] * 4)
    assert calls[2].result == "Certificate certificate_3221324 added to user ann with amount 50."
    assert calls[3].result == "Error: Too many certificates"


def test_connections_leave_after_the_arrival_and_may_be_on_the_next_day(suite):
    (call,), _ = play(suite, [("search_onestop_flight", {"origin": "BOS", "destination": "SEA", "date": DAY})])
    found = [(first["flight_number"], then["flight_number"], then["date"]) for first, then in json.loads(call.result)]
    assert found == [("F1", "F4", DAY), ("F2", "F3", NEXT_DAY), ("F2", "F4", NEXT_DAY)]


def test_the_customer_gets_upstreams_prompt_and_hears_no_words_beside_calls(suite, out):
    agent = [completion("Let me see.", [CANCEL]), "You get $70."]
    attempt, asked, _ = converse(suite, "cancel", out, user=["Cancel R1.", f"Thanks. {STOP}"], agent=agent)
    assert (attempt.status, steps_taken(attempt.trace)) == ("passed", 5)
    assert [message["content"] for message in asked[-1]["messages"]] == [
        "Play a customer.\n\n<scenario>\nInstructions:\n\tDomain: airline\n\tReason for call:\n\t\tCancel R1.\n"
        "\t\tSoon.\n\tKnown info:\n\t\tAnn\n</scenario>",
        "Hi! How can I help you today?",
        "Cancel R1.",
        "You get $70.",
    ]


def test_a_stop_marker_ends_the_attempt_at_once(suite, out):
    attempt, _, asked = converse(suite, "cancel", out, user=["Cancel.", f"Yes. {STOP}"], agent=["70, OK?", [CANCEL]])
    assert (attempt.status, len(asked), attempt.trace.events[-1].text) == ("failed", 1, f"Yes. {STOP}")


def test_a_customer_who_never_lets_the_agent_act_errors_the_attempt(suite, out):
    assert converse(suite, "cancel", out, user=[STOP], agent=["Hello?"])[0].trace.ending == "user_error"


@pytest.mark.parametrize(("errors", "ending"), [(9, "finished"), (10, "max_errors")])
def test_the_tenth_tool_error_ends_the_attempt(suite, out, errors, ending):
    attempt, *_ = converse(suite, "cancel", out, user=["Cancel.", STOP], agent=[[CANCEL] + [MISS] * errors, "70"])
    assert (attempt.trace.ending, attempt.status == "passed") == (ending, ending == "finished")


@pytest.mark.parametrize(("rounds", "ending"), [(98, "finished"), (99, "max_steps")])
def test_the_conversation_must_end_before_its_200th_step(suite, out, rounds, ending):
    agent = [[CANCEL], *[[LOOK]] * (rounds - 1), "70"]
    attempt, *_ = converse(suite, "cancel", out, user=["Cancel.", STOP], agent=agent)
    assert (attempt.trace.ending, steps_taken(attempt.trace)) == (ending, 199)
