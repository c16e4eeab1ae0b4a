"""The shop's own code, which the test apps share."""

import json
import os
import sqlite3
import urllib.request
import uuid

DB = os.environ["DB"]
if DB.startswith("postgres"):
    import psycopg


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def sql(statement, *values):
    is_postgres = DB.startswith("postgres")
    connection = psycopg.connect(DB) if is_postgres else sqlite3.connect(DB)
    with connection:
        cursor = connection.execute(statement.replace("?", "%s") if is_postgres else statement, values)
        return cursor.fetchall() if cursor.description else None


def look_up(number: str) -> str:
    """Look an order up."""
    if not (rows := sql("SELECT refunded FROM orders WHERE number = ?", number)):
        raise LookupError(f"no order {number}")
    return json.dumps({"number": number, "refunded": rows[0][0]})


def refund(number: str, amount: int, reason: str) -> str:
    """Refund an order."""
    look_up(number)
    post(f"{os.environ['BANK']}/v1/payouts/{number}", {"cents": amount * 100})
    sql("UPDATE orders SET refunded = refunded + ? WHERE number = ?", amount, number)
    sql("INSERT INTO refunds VALUES (?, ?, ?, ?)", uuid.uuid4().hex, number, amount, reason)
    return "Refunded."
