"""What the desks can do. The traveller comes from the run's configuration, never from the model."""

import os
import sqlite3

import httpx
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool


def query(config: RunnableConfig, sql: str, *values: object) -> list[dict]:
    with sqlite3.connect(os.environ["TRIPS_DB"]) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(sql, [*values, config["configurable"]["traveller"]])]


@tool
def list_tickets(config: RunnableConfig) -> list[dict]:
    """List the traveller's train tickets."""
    return query(config, "SELECT code, route, day FROM tickets WHERE traveller = ?")


@tool
def move_ticket(code: str, day: str, config: RunnableConfig) -> str:
    """Move a train ticket to another day, given as YYYY-MM-DD."""
    if not query(config, "UPDATE tickets SET day = ? WHERE code = ? AND traveller = ? RETURNING code", day, code):
        raise ValueError(f"there is no ticket {code}")
    return f"{code} is now for {day}."


@tool
def list_stays(config: RunnableConfig) -> list[dict]:
    """List the traveller's hotel bookings."""
    return query(config, "SELECT code, hotel, nights FROM stays WHERE traveller = ?")


@tool
def extend_stay(code: str, extra_nights: int, config: RunnableConfig) -> str:
    """Add nights to a hotel booking."""
    update = "UPDATE stays SET nights = nights + ? WHERE code = ? AND traveller = ? RETURNING nights"
    if not (rows := query(config, update, extra_nights, code)):
        raise ValueError(f"there is no booking {code}")
    httpx.patch(f"{os.environ['HOTELS_URL']}/bookings/{code}", json=rows[0]).raise_for_status()
    return f"{code} is now for {rows[0]['nights']} nights."
