"""The airline tools. Their source is hashed into stored runs, so editing one makes those runs incomparable.

The order of the checks and their messages are upstream's. As there, no tool enforces the policy, and only a new booking
moves seats.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from ...errors import ToolError

Record = dict[str, Any]
Cabin = Literal["business", "economy", "basic_economy"]

_INTEGER = TypeAdapter(int)

_AIRPORTS = {
    **{"SFO": "San Francisco", "JFK": "New York", "LAX": "Los Angeles", "ORD": "Chicago", "DFW": "Dallas"},
    **{"DEN": "Denver", "SEA": "Seattle", "ATL": "Atlanta", "MIA": "Miami", "BOS": "Boston", "PHX": "Phoenix"},
    **{"IAH": "Houston", "LAS": "Las Vegas", "MCO": "Orlando", "EWR": "Newark", "CLT": "Charlotte"},
    **{"MSP": "Minneapolis", "DTW": "Detroit", "PHL": "Philadelphia", "LGA": "LaGuardia"},
}
_LEAVES, _ARRIVES = "scheduled_departure_time_est", "scheduled_arrival_time_est"

_NOW = "2024-05-15T15:00:00"
_RESERVATION_IDS = ("HATHAT", "HATHAU", "HATHAV")
_CERTIFICATE_IDS = ("certificate_3221322", "certificate_3221323", "certificate_3221324")
_BAG_FEE = 50
_INSURANCE_FEE = 30  # for each passenger


def _from_text(value: Any) -> Any:
    try:
        return _INTEGER.validate_python(value) if isinstance(value, str) else value
    except ValidationError:
        return value


LaxInteger = Annotated[int, BeforeValidator(_from_text)]  # where upstream takes "250" for 250


# As upstream's do, these pass over further keys: agents often send a flight's price or route along.
class Leg(BaseModel):
    flight_number: str = Field(description="Shaped like 'HAT123'.")
    date: str = Field(description="The day of departure, as YYYY-MM-DD.")


class Passenger(BaseModel):
    first_name: str = Field(description="The given name.")
    last_name: str = Field(description="The family name.")
    dob: str = Field(description="The date of birth, as YYYY-MM-DD.")


class Payment(BaseModel):
    payment_id: str = Field(description="The id of a payment method in the customer's profile.")
    amount: LaxInteger = Field(description="Whole dollars to take from it.")


def find(db: Record, kind: Literal["User", "Reservation", "Flight"], id: str) -> Record:
    """A record by its id. Raises ToolError with upstream's message."""
    records = db[f"{kind.lower()}s"]
    if id not in records:
        raise ToolError(f"{kind} {id} not found")
    record: Record = records[id]
    return record


def departure(db: Record, flight_number: str, date: str) -> Record:
    """A flight's record for one date. Raises ToolError with upstream's message."""
    dates = find(db, "Flight", flight_number)["dates"]
    if date not in dates:
        raise ToolError(f"Flight {flight_number} not found on date {date}")
    record: Record = dates[date]
    return record


def priced_leg(db: Record, leg: Leg, cabin: str, party: int) -> Record:
    """The leg as a reservation holds it, provided that the party can board."""
    number, day = leg.flight_number, departure(db, leg.flight_number, leg.date)
    if day["status"] != "available":
        raise ToolError(f"Flight {number} not available on date {leg.date}")
    if day["available_seats"][cabin] < party:
        raise ToolError(f"Not enough seats on flight {number}")
    route = {key: db["flights"][number][key] for key in ("origin", "destination")}
    return {"flight_number": number, **route, "date": leg.date, "price": day["prices"][cabin]}


def get_user_details(db: Record, user_id: str) -> str:
    """Show a customer's profile: membership, payment methods, saved passengers and reservation ids.

    Args:
        user_id: The customer's id, shaped like 'ada_lane_1234'.
    """
    return json.dumps(find(db, "User", user_id))


def get_reservation_details(db: Record, reservation_id: str) -> str:
    """Show a reservation's flights, cabin, passengers, payments, bags, insurance and status.

    Args:
        reservation_id: The reservation's id, shaped like 'AB12CD'.
    """
    return json.dumps(find(db, "Reservation", reservation_id))


def get_flight_status(db: Record, flight_number: str, date: str) -> str:
    """Tell whether a flight is available, on time, delayed, flying, landed or cancelled on one date.

    Args:
        flight_number: Shaped like 'HAT123'.
        date: The day of departure, as YYYY-MM-DD.
    """
    return str(departure(db, flight_number, date)["status"])


def list_all_airports(db: Record) -> str:
    """List the code and city of every airport that the airline serves."""
    return json.dumps([{"iata": code, "city": city} for code, city in _AIRPORTS.items()])


class Timetable:
    """The flight search tools, with an index of routes so that a search need not read every flight."""

    def __init__(self, flights: Record) -> None:
        self._routes: dict[str, list[tuple[str, str]]] = {}
        for number, flight in flights.items():
            self._routes.setdefault(flight["origin"], []).append((number, flight["destination"]))

    def search_direct_flight(self, db: Record, origin: str, destination: str, date: str) -> str:
        """Find the non-stop flights between two airports that can be booked on a date, with seats and prices.

        Args:
            origin: The three-letter code of the airport of departure.
            destination: The three-letter code of the airport of arrival.
            date: The day of departure, as YYYY-MM-DD.
        """
        return json.dumps(list(self._offers(db, origin, date, destination)))

    def search_onestop_flight(self, db: Record, origin: str, destination: str, date: str) -> str:
        """Find pairs of connecting flights between two airports that can be booked on a date, with seats and prices.

        Args:
            origin: The three-letter code of the airport of departure.
            destination: The three-letter code of the final airport.
            date: The day on which the first flight leaves, as YYYY-MM-DD.
        """
        pairs = []
        for first in self._offers(db, origin, date):
            # Upstream's next day is always in May and has no leading zero, and it compares the times as text.
            onward = f"2024-05-{int(date[-2:]) + 1}" if "+1" in first[_ARRIVES] else date
            pairs += [
                [first | {"date": date}, second | {"date": onward}]
                for second in self._offers(db, first["destination"], onward, destination)
                if second[_LEAVES] >= first[_ARRIVES]
            ]
        return json.dumps(pairs)

    def _offers(self, db: Record, origin: str, date: str, destination: str | None = None) -> Iterator[Record]:
        for flight in (
            db["flights"][number] for number, to in self._routes.get(origin, ()) if destination in (None, to)
        ):
            day = flight["dates"].get(date)
            if day and day["status"] == "available":
                yield {
                    **{key: flight[key] for key in ("flight_number", "origin", "destination")},
                    "status": "available",
                    **{key: flight[key] for key in (_LEAVES, _ARRIVES)},
                    "date": None,
                    **{key: day[key] for key in ("available_seats", "prices")},
                }


def book_reservation(
    db: Record,
    user_id: str,
    origin: str,
    destination: str,
    flight_type: Literal["round_trip", "one_way"],
    cabin: Cabin,
    flights: list[Leg],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: LaxInteger,
    nonfree_baggages: int,
    insurance: Literal["yes", "no"],
) -> str:
    """Make a new reservation and take the payment for it.

    Args:
        user_id: The id of the customer who books, shaped like 'ada_lane_1234'.
        origin: The three-letter code of the airport where the trip starts.
        destination: The three-letter code of the airport that the trip goes to.
        flight_type: Whether the trip includes the way back.
        cabin: The cabin, for all flights and passengers.
        flights: Every flight of the trip.
        passengers: Everyone who travels.
        payment_methods: What to take from each payment method.
        total_baggages: The number of checked bags.
        nonfree_baggages: How many of those are paid for.
        insurance: Whether travel insurance is bought.
    """
    user, party = find(db, "User", user_id), len(passengers)
    id = _first_free(_RESERVATION_IDS, db["reservations"], "reservations")
    legs = [priced_leg(db, leg, cabin, party) for leg in flights]
    each = _fare(legs) + (_INSURANCE_FEE if insurance == "yes" else 0)
    _pay_for_booking(user["payment_methods"], payment_methods, each * party + _BAG_FEE * nonfree_baggages)
    for leg in flights:
        departure(db, leg.flight_number, leg.date)["available_seats"][cabin] -= party
    user["reservations"].append(id)
    db["reservations"][id] = reservation = {
        "reservation_id": id,
        "user_id": user_id,
        "origin": origin,
        "destination": destination,
        "flight_type": flight_type,
        "cabin": cabin,
        "flights": legs,
        "passengers": [passenger.model_dump() for passenger in passengers],
        "payment_history": [payment.model_dump() for payment in payment_methods],
        "created_at": _NOW,
        "total_baggages": total_baggages,
        "nonfree_baggages": nonfree_baggages,
        "insurance": insurance,
        "status": None,
    }
    return json.dumps(reservation)


def cancel_reservation(db: Record, reservation_id: str) -> str:
    """Cancel a whole reservation, and record a refund of its payments.

    Args:
        reservation_id: The reservation's id, shaped like 'AB12CD'.
    """
    reservation = find(db, "Reservation", reservation_id)
    history = reservation["payment_history"]
    history.extend([{"payment_id": entry["payment_id"], "amount": -entry["amount"]} for entry in history])
    reservation["status"] = "cancelled"
    return json.dumps(reservation)


def update_reservation_flights(
    db: Record, reservation_id: str, cabin: Cabin, flights: list[Leg], payment_id: str
) -> str:
    """Change a reservation's flights or cabin, and charge or refund the difference.

    Args:
        reservation_id: The reservation's id, shaped like 'AB12CD'.
        cabin: The cabin that the reservation is to have.
        flights: ALL the flights that the reservation is to have, those that stay the same included.
        payment_id: The id of a payment method in the customer's profile, shaped like 'credit_card_1234567'.
    """
    reservation = find(db, "Reservation", reservation_id)
    party = len(reservation["passengers"])
    kept = list(reservation["flights"]) if cabin == reservation["cabin"] else []
    at_old_price = {(leg["flight_number"], leg["date"]): leg for leg in reversed(kept)}
    legs = [
        dict(at_old_price.get((leg.flight_number, leg.date)) or priced_leg(db, leg, cabin, party)) for leg in flights
    ]
    _charge(db, reservation, payment_id, (_fare(legs) - _fare(reservation["flights"])) * party)
    reservation.update(flights=legs, cabin=cabin)
    return json.dumps(reservation)


def update_reservation_baggages(
    db: Record, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
) -> str:
    """Change a reservation's checked bags, and charge for each further one that is not free.

    Args:
        reservation_id: The reservation's id, shaped like 'AB12CD'.
        total_baggages: The number of checked bags after the change.
        nonfree_baggages: How many of those are paid for.
        payment_id: The id of a payment method in the customer's profile, shaped like 'credit_card_1234567'.
    """
    reservation = find(db, "Reservation", reservation_id)
    _charge(db, reservation, payment_id, _BAG_FEE * max(0, nonfree_baggages - reservation["nonfree_baggages"]))
    reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
    return json.dumps(reservation)


def update_reservation_passengers(db: Record, reservation_id: str, passengers: list[Passenger]) -> str:
    """Replace a reservation's list of passengers.

    Args:
        reservation_id: The reservation's id, shaped like 'AB12CD'.
        passengers: Everyone who travels.
    """
    reservation = find(db, "Reservation", reservation_id)
    if len(passengers) != len(reservation["passengers"]):
        raise ToolError("Number of passengers does not match")
    reservation["passengers"] = [passenger.model_dump() for passenger in passengers]
    return json.dumps(reservation)


def send_certificate(db: Record, user_id: str, amount: LaxInteger) -> str:
    """Give a customer a travel certificate. Use it with care.

    Args:
        user_id: The customer's id, shaped like 'ada_lane_1234'.
        amount: Its value in dollars.
    """
    methods = find(db, "User", user_id)["payment_methods"]
    id = _first_free(_CERTIFICATE_IDS, methods, "certificates")
    methods[id] = {"source": "certificate", "id": id, "amount": float(amount)}
    return f"Certificate {id} added to user {user_id} with amount {amount}."


def _first_free(ids: Sequence[str], taken: Record, what: str) -> str:
    for id in ids:
        if id not in taken:
            return id
    raise ToolError(f"Too many {what}")


def _fare(legs: Sequence[Record]) -> int:
    return sum(leg["price"] for leg in legs)


def _pay_for_booking(methods: Record, payments: Sequence[Payment], price: int) -> None:
    for payment in payments:
        if (method := methods.get(payment.payment_id)) is None:
            raise ToolError(f"Payment method {payment.payment_id} not found")
        if method["source"] != "credit_card" and method["amount"] < payment.amount:
            raise ToolError(f"Not enough balance in payment method {payment.payment_id}")
    if (paid := sum(payment.amount for payment in payments)) != price:
        raise ToolError(f"Payment amount does not add up, total price is {price}, but paid {paid}")
    certificates = [each.payment_id for each in payments if methods[each.payment_id]["source"] == "certificate"]
    if len(set(certificates)) < len(certificates):  # upstream crashes here, with the certificate already gone
        raise ToolError("A certificate can be used only once")
    for payment in payments:
        if methods[payment.payment_id]["source"] == "gift_card":
            methods[payment.payment_id]["amount"] -= payment.amount
    for id in certificates:
        del methods[id]


def _charge(db: Record, reservation: Record, payment_id: str, amount: int) -> None:
    """A negative amount is a refund."""
    method = find(db, "User", reservation["user_id"])["payment_methods"].get(payment_id)
    if method is None:
        raise ToolError("Payment method not found")
    if method["source"] == "certificate":
        raise ToolError("Certificate cannot be used to update reservation")
    if method["source"] == "gift_card":
        if method["amount"] < amount:
            raise ToolError("Gift card balance is not enough")
        method["amount"] -= amount
    if amount:
        reservation["payment_history"].append({"payment_id": payment_id, "amount": amount})
