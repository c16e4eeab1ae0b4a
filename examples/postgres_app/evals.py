"""A Pydantic AI app on PostgreSQL, unchanged. Load staging.sql into a database, and name it in STAGING_URL:

STAGING_URL=postgresql://localhost/clinic tracegrade run examples/postgres_app/evals.py
"""

import os
from datetime import UTC, datetime

from tracegrade import App, Service, Suite, Task, call

app = App(
    "entry.py:turn",
    database=os.environ["STAGING_URL"],
    services=[Service("sms")],
    env={"DATABASE_URL": "{database}", "SMS_URL": "{sms}"},
    free_text=["complaint"],
    now=datetime(2025, 3, 3, 8, tzinfo=UTC),  # the day of the staging data, so that the 24-hour rule holds
)

mara, tom, look = {"phone": "555-0101"}, {"phone": "555-0102"}, call("list_slots")
book = call("book", slot=3, complaint="toothache")
tasks = [
    Task("book", "I have toothache. Book me in on Friday.", context=mara, reference=[look, book]),
    Task("cancel", "Cancel my appointment on Thursday.", context=tom, reference=[look, call("cancel", slot=2)]),
    Task("too-late", "Cancel this afternoon's appointment.", context=tom, reference=[look]),
    Task("hello", "Are you a dentist?", context=mara, reference=[]),
]
suite = Suite("clinic", app, tasks)
