"""Bookings go through SQLAlchemy and asyncpg. The audit trail is older, and has a psycopg pool of its own."""

from psycopg_pool import ConnectionPool
from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import create_async_engine

from .settings import settings

engine = create_async_engine(make_url(settings.database_url).set(drivername="postgresql+asyncpg"), pool_size=5)
pool = ConnectionPool(settings.database_url, min_size=2, open=True)

with pool.connection() as connection:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS audit (id serial PRIMARY KEY, phone text, what text, at timestamptz DEFAULT now())"
    )


def audit(phone, action):
    with pool.connection() as connection:
        connection.execute("INSERT INTO audit (phone, what) VALUES (%s, %s)", [phone, action])


async def query(sql, **values):
    async with engine.begin() as connection:
        return [dict(row) for row in (await connection.execute(text(sql), values)).mappings()]
