"""The retail database. Replies show its records as they are, so the order and types of the fields matter."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._util.documents import read_json, shaped, within


class _Variant(Struct):
    item_id: str
    options: dict[str, str]
    available: bool
    price: float


class _Product(Struct):
    name: str
    product_id: str
    variants: dict[str, _Variant]


class _Name(Struct):
    first_name: str
    last_name: str


class _Address(Struct):
    address1: str
    address2: str
    city: str
    country: str
    state: str
    zip: str


class _Paypal(Struct, tag_field="source", tag="paypal"):
    id: str


class _CreditCard(Struct, tag_field="source", tag="credit_card"):
    id: str
    brand: str
    last_four: str


class _GiftCard(Struct, tag_field="source", tag="gift_card"):
    id: str
    balance: float


class _User(Struct):
    user_id: str
    name: _Name
    address: _Address
    email: str
    payment_methods: dict[str, _Paypal | _CreditCard | _GiftCard]
    orders: list[str]


class _Line(Struct):
    name: str
    product_id: str
    item_id: str
    price: float
    options: dict[str, str]


class _Fulfillment(Struct):
    tracking_id: list[str]
    item_ids: list[str]


class _Transaction(Struct):
    transaction_type: str
    amount: float
    payment_method_id: str


class _Order(Struct):
    order_id: str
    user_id: str
    address: _Address
    items: list[_Line]
    status: str
    fulfillments: list[_Fulfillment]
    payment_history: list[_Transaction]
    cancel_reason: str | None = None
    exchange_items: list[str] | None = None
    exchange_new_items: list[str] | None = None
    exchange_payment_method_id: str | None = None
    exchange_price_difference: float | None = None
    return_items: list[str] | None = None
    return_payment_method_id: str | None = None


class _Database(Struct):
    products: dict[str, _Product]
    users: dict[str, _User]
    orders: dict[str, _Order]


def read_database(path: Path) -> Any:
    """Plain data in which money is always a float and every order has all its fields."""
    document = read_json(path)
    with within(path):
        return msgspec.to_builtins(shaped(document, _Database))
