"""The suite `tau2-airline`.

Replies show the database's records as they are, so the order and types of fields matter.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._util.documents import read_json, shaped, within
from ...suite.suite import Suite
from ..collector import TaskCollector
from . import airline_tools, common_tools
from .domain import load_native


class _Departure(Struct, omit_defaults=True):
    """A flight on one date. Which fields it has depends on its status."""

    status: str
    available_seats: dict[str, int] | None = None
    prices: dict[str, int] | None = None
    actual_departure_time_est: str | None = None
    actual_arrival_time_est: str | None = None
    estimated_departure_time_est: str | None = None
    estimated_arrival_time_est: str | None = None

    def __post_init__(self) -> None:
        if self.status == "available" and not (self.available_seats and self.prices):
            raise ValueError("An available flight needs available_seats and prices")


class _Flight(Struct):
    flight_number: str
    origin: str
    destination: str
    scheduled_departure_time_est: str
    scheduled_arrival_time_est: str
    dates: dict[str, _Departure]


class _Name(Struct):
    first_name: str
    last_name: str


class _Person(_Name):
    dob: str


class _Address(Struct, kw_only=True):
    address1: str
    address2: str | None = None
    city: str
    country: str
    state: str
    zip: str


class _CreditCard(Struct, tag_field="source", tag="credit_card"):
    id: str
    brand: str
    last_four: str


class _GiftCard(Struct, tag_field="source", tag="gift_card"):
    id: str
    amount: float


class _Certificate(Struct, tag_field="source", tag="certificate"):
    id: str
    amount: float


class _User(Struct):
    user_id: str
    name: _Name
    address: _Address
    email: str
    dob: str
    payment_methods: dict[str, _CreditCard | _GiftCard | _Certificate]
    saved_passengers: list[_Person]
    membership: str
    reservations: list[str]


class _Leg(Struct):
    flight_number: str
    origin: str
    destination: str
    date: str
    price: int


class _Payment(Struct):
    payment_id: str
    amount: int


class _Reservation(Struct):
    reservation_id: str
    user_id: str
    origin: str
    destination: str
    flight_type: str
    cabin: str
    flights: list[_Leg]
    passengers: list[_Person]
    payment_history: list[_Payment]
    created_at: str
    total_baggages: int
    nonfree_baggages: int
    insurance: str
    status: str | None = None


class _Database(Struct):
    flights: dict[str, _Flight]
    users: dict[str, _User]
    reservations: dict[str, _Reservation]


def read_database(path: Path) -> Any:
    """Read db.json as plain data, in which balances are floats, prices are integers and reservations have a status."""
    document = read_json(path)
    with within(path):
        return msgspec.to_builtins(shaped(document, _Database))


def _tools(database: Any) -> tuple[Callable[..., str], ...]:
    timetable = airline_tools.Timetable(database["flights"])
    return (
        airline_tools.book_reservation,
        common_tools.calculate,
        airline_tools.cancel_reservation,
        airline_tools.get_reservation_details,
        airline_tools.get_user_details,
        airline_tools.list_all_airports,
        timetable.search_direct_flight,
        timetable.search_onestop_flight,
        airline_tools.send_certificate,
        common_tools.transfer_to_human_agents,
        airline_tools.update_reservation_baggages,
        airline_tools.update_reservation_flights,
        airline_tools.update_reservation_passengers,
        airline_tools.get_flight_status,
    )


def load(data: Path, collector: TaskCollector) -> Suite:
    """Load `tau2-airline`."""
    return load_native("airline", data, collector, read_database, _tools)
