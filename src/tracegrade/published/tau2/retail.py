"""The suite `tau2-retail`. Replies show the database's records as they are, so the order and types of fields matter."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..._util.documents import read_json, shaped, within
from ...suite.suite import Suite
from ..collector import TaskCollector
from . import common_tools, retail_tools
from .domain import load_native

_TOOLS: tuple[Callable[..., str], ...] = (
    common_tools.calculate,
    retail_tools.cancel_pending_order,
    retail_tools.exchange_delivered_order_items,
    retail_tools.find_user_id_by_name_zip,
    retail_tools.find_user_id_by_email,
    retail_tools.get_order_details,
    retail_tools.get_product_details,
    retail_tools.get_item_details,
    retail_tools.get_user_details,
    retail_tools.list_all_product_types,
    retail_tools.modify_pending_order_address,
    retail_tools.modify_pending_order_items,
    retail_tools.modify_pending_order_payment,
    retail_tools.modify_user_address,
    retail_tools.return_delivered_order_items,
    common_tools.transfer_to_human_agents,
)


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
    """Read db.json as plain data, in which money is always a float and every order has all its fields."""
    document = read_json(path)
    with within(path):
        return msgspec.to_builtins(shaped(document, _Database))


def load(data: Path, collector: TaskCollector) -> Suite:
    """Load `tau2-retail`."""
    return load_native("retail", data, collector, read_database, lambda database: _TOOLS)
