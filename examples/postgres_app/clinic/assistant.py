import asyncio

import httpx
from pydantic_ai import Agent, ModelRetry, RunContext
from sqlalchemy.exc import IntegrityError

from .db import audit, query
from .settings import settings

agent = Agent(settings.llm, deps_type=str, instructions="You book and cancel appointments at a dental clinic.")
PATIENT = "(SELECT id FROM patients WHERE phone = :phone)"
texts = set()


async def send_text(phone, words):
    async with httpx.AsyncClient(base_url=settings.sms_url, headers={"X-Key": settings.sms_key}) as client:
        await client.post("/messages", json={"to": phone, "text": words})


@agent.tool
async def list_slots(context: RunContext[str]) -> list[dict]:
    """The coming slots that are free, or that this patient has booked."""
    audit(context.deps, "viewed the diary")
    return await query(
        "SELECT s.id, starts_at, b.id IS NOT NULL AS is_yours FROM slots s LEFT JOIN bookings b ON slot_id = s.id "
        f"WHERE starts_at > now() AND (b.id IS NULL OR patient_id = {PATIENT}) ORDER BY starts_at",
        phone=context.deps,
    )


@agent.tool
async def book(context: RunContext[str], slot: int, complaint: str) -> str:
    """Book a free slot."""
    audit(context.deps, f"asked for slot {slot}")
    sql = f"INSERT INTO bookings (slot_id, patient_id, complaint) VALUES (:slot, {PATIENT}, :complaint) RETURNING id"
    try:
        await query(sql, slot=slot, phone=context.deps, complaint=complaint)
    except IntegrityError:
        raise ModelRetry("That slot is not free.") from None
    texts.add(asyncio.create_task(send_text(context.deps, f"You are booked for slot {slot}.")))
    return "Booked."


@agent.tool
async def cancel(context: RunContext[str], slot: int) -> str:
    """Cancel this patient's booking, up to 24 hours before it."""
    audit(context.deps, f"gave up slot {slot}")
    sql = (
        f"DELETE FROM bookings USING slots s WHERE s.id = slot_id AND slot_id = :slot AND patient_id = {PATIENT} "
        "AND starts_at > now() + interval '24 hours' RETURNING slot_id"
    )
    if not await query(sql, slot=slot, phone=context.deps):
        raise ModelRetry("It is too late to cancel, or that booking is someone else's.")
    return "Cancelled."


async def answer(phone, message, history):
    audit(phone, f"wrote: {message}")
    result = await agent.run(message, deps=phone, message_history=history)
    history += result.new_messages()
    return result.output
