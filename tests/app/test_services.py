import asyncio

import pytest

from tracegrade import InfrastructureError, Service, ServiceRequest
from tracegrade.environments.state import State
from tracegrade.grading.row_names import row_name

PARCEL = {"properties": {"status": {"example": "lost"}, "next": {"$ref": "#/components/schemas/Parcel"}}}


def answers(status, **body):
    return {"responses": {status: {"content": {"application/json": body}}}}


DOCUMENT = {
    "openapi": "3.0.0",
    "servers": [{"url": "https://carrier.test/v2"}],
    "components": {"schemas": {"Parcel": PARCEL}},
    "paths": {
        "/parcels/{parcel-id}": {"get": answers("200", schema={"$ref": "#/components/schemas/Parcel"})},
        "/claims": {"post": answers("201", examples={"one": {"value": {"id": "c1"}}}), "get": answers("200")},
    },
}


def ask(service, route, body=b"", **headers):
    request = ServiceRequest(*route.split(), {}, headers, body)
    state, status, value = asyncio.run(service.answer(State.of({service.name: service.start}), request))
    return state.get((service.name, "requests")), status, value


def test_an_openapi_document_answers_with_its_examples():
    carrier = Service("carrier", openapi=DOCUMENT, replies={"GET /parcels/7": {"status": "here"}})
    assert ask(carrier, "GET /v2/parcels/1") == ([], 200, {"status": "lost"})
    assert ask(carrier, "GET /parcels/7") == ([], 200, {"status": "here"})
    recorded = {"method": "POST", "path": "/claims", "body": {"parcel": "1"}}
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert ask(carrier, "POST /claims", b"parcel=1", **form) == ([recorded], 201, {"id": "c1"})
    with pytest.raises(InfrastructureError, match="no route for GET /claims"):
        ask(carrier, "GET /claims")


def test_a_route_sets_a_status_and_its_crash_is_not_the_agents():
    bank = Service("bank")
    bank.route("GET /accounts/{name}")(lambda state, request, name: (404, {"missing": name}))
    bank.route("GET /accounts/all")(lambda state, request: 1 / 0)
    assert ask(bank, "GET /accounts/a%20b")[1:] == (404, {"missing": "a b"})
    with pytest.raises(InfrastructureError, match="bank crashed on GET /accounts/all: ZeroDivisionError"):
        ask(bank, "GET /accounts/all")


def test_a_row_is_named_by_a_readable_unique_column():
    first, second, new = (digit * 32 for digit in "abc")
    orders = {first: {"name": "Lamp", "number": "A1"}, second: {"name": "Lamp", "number": "A2"}}
    start, final = (State.of({"orders": orders, "refunds": rows}) for rows in ({}, {new: {"order_id": second}}))
    pointers = [f"/orders/{first}/total", f"/refunds/{new}", "/orders", f"/orders/{new}"]
    assert [row_name(each, start, final) for each in pointers] == ["orders A1", "refunds of orders A2", None, None]


PARTS = "".join(f'--x\r\nContent-Disposition: form-data; name="to"\r\n\r\n{to}\r\n' for to in ("é", "b")) + "--x--\r\n"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/x-www-form-urlencoded", "to=%C3%A9&to=b"),
        ("application/x-www-form-urlencoded", '{"to": ["é", "b"]}'),
        ("multipart/form-data; boundary=x", PARTS),
    ],
)
def test_every_field_of_a_body_is_recorded(kind, body):
    [recorded], *_ = ask(Service("mail"), "POST /send", body.encode(), **{"Content-Type": kind})
    assert recorded["body"] == {"to": ["é", "b"]}
