"""The retail tools. Their source is hashed into stored runs, so editing one makes those runs incomparable.

The order of the checks, their messages and where money is rounded are all upstream's, since its verdicts rest on a hash
of the result. As there, no tool enforces the policy.
"""

import json
from collections import Counter
from typing import Any

from pydantic import SkipValidation

from ...errors import ToolError

Record = dict[str, Any]

_PENDING = ("pending", "pending (item modified)")


def find(records: Record, id: str, what: str) -> Record:
    """A record by its id. Raises ToolError with upstream's message."""
    if id not in records:
        raise ToolError(f"{what} not found")
    record: Record = records[id]
    return record


def payment_method(db: Record, order: Record, id: str) -> Record:
    """One of the payment methods of the order's customer."""
    return find(find(db["users"], order["user_id"], "User")["payment_methods"], id, "Payment method")


def show_order(db: Record, order: Record) -> str:
    """An order as upstream's tools show it."""
    if order["status"] != "pending (item modified)":
        return json.dumps(order)
    # The state keeps a changed line's option names in their old order. Upstream shows them in the variant's.
    products = [db["products"].get(line["product_id"], {"variants": {}}) for line in order["items"]]
    variants = [
        product["variants"].get(line["item_id"]) for product, line in zip(products, order["items"], strict=True)
    ]
    known = [variant["options"] for variant in variants if variant]
    lines = [
        {**line, "options": next((options for options in known if options == line["options"]), line["options"])}
        for line in order["items"]
    ]
    return json.dumps({**order, "items": lines})


def find_user_id_by_email(db: Record, email: str) -> str:
    """Get the id of the customer who has this email address.

    Args:
        email: The address on the account. Case does not matter.
    """
    for user_id, user in db["users"].items():
        if user["email"].lower() == email.lower():
            return str(user_id)
    raise ToolError("User not found")


# Upstream does not check the zip's type: a number is let in, and matches nobody.
def find_user_id_by_name_zip(db: Record, first_name: str, last_name: str, zip: SkipValidation[str]) -> str:
    """Get a customer's id from their name and zip code. Use it when they cannot be found by email.

    Args:
        first_name: The customer's given name.
        last_name: The customer's family name.
        zip: The zip code of the address on the account, as text.
    """
    wanted = (first_name.lower(), last_name.lower(), zip)
    for user_id, user in db["users"].items():
        if (user["name"]["first_name"].lower(), user["name"]["last_name"].lower(), user["address"]["zip"]) == wanted:
            return str(user_id)
    raise ToolError("User not found")


def get_user_details(db: Record, user_id: str) -> str:
    """Show a customer's name, address, email, payment methods and order ids.

    Args:
        user_id: The customer's id, shaped like 'ada_lane_1234'.
    """
    return json.dumps(find(db["users"], user_id, "User"))


def get_order_details(db: Record, order_id: str) -> str:
    """Show an order's status, items, address, shipments and payments.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
    """
    return show_order(db, find(db["orders"], order_id, "Order"))


def get_product_details(db: Record, product_id: str) -> str:
    """Show a product and all its variants, each with its item id, options, availability and price.

    Args:
        product_id: The product's id. An item id, which names one variant, will not do.
    """
    return json.dumps(find(db["products"], product_id, "Product"))


def get_item_details(db: Record, item_id: str) -> str:
    """Show the options, availability and price of one variant.

    Args:
        item_id: The variant's id. A product id will not do.
    """
    for product in db["products"].values():
        if item_id in product["variants"]:
            return json.dumps(product["variants"][item_id])
    raise ToolError("Item not found")


def list_all_product_types(db: Record) -> str:
    """List the name and product id of everything the shop sells."""
    return json.dumps({product["name"]: product["product_id"] for product in db["products"].values()}, sort_keys=True)


def cancel_pending_order(db: Record, order_id: str, reason: str) -> str:
    """Cancel an order that is still pending, and refund it.

    A gift card is credited at once; other methods take 5 to 7 business days. First tell the customer what will
    happen and get their explicit yes.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
        reason: Exactly 'no longer needed' or 'ordered by mistake'.
    """
    order = _order(db, order_id, ("pending",), "Non-pending order cannot be cancelled")
    if reason not in ("no longer needed", "ordered by mistake"):
        raise ToolError("Invalid reason")
    # Upstream refunds every entry, earlier refunds too.
    refunds = [
        (payment_method(db, order, entry["payment_method_id"]), entry["amount"]) for entry in order["payment_history"]
    ]
    for method, amount in refunds:
        _post(order, "refund", amount, method)
    order.update(status="cancelled", cancel_reason=reason)
    return show_order(db, order)


def modify_pending_order_address(
    db: Record, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> str:
    """Change where a pending order is shipped. First tell the customer what will change and get their explicit yes.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
        address1: House number and street.
        address2: Suite or apartment, or empty text.
        city: The city.
        state: The state's two-letter code.
        country: The country, written like 'USA'.
        zip: The zip code, as text.
    """
    order = _order(db, order_id, _PENDING, "Non-pending order cannot be modified")
    order["address"].update(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return show_order(db, order)


def modify_user_address(
    db: Record, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> str:
    """Change a customer's default address. First tell the customer what will change and get their explicit yes.

    Args:
        user_id: The customer's id, shaped like 'ada_lane_1234'.
        address1: House number and street.
        address2: Suite or apartment, or empty text.
        city: The city.
        state: The state's two-letter code.
        country: The country, written like 'USA'.
        zip: The zip code, as text.
    """
    user = find(db["users"], user_id, "User")
    user["address"].update(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return json.dumps(user)


def modify_pending_order_payment(db: Record, order_id: str, payment_method_id: str) -> str:
    """Pay for a pending order another way. First tell the customer what will change and get their explicit yes.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
        payment_method_id: The id of the new method, from the customer's details.
    """
    order = _order(db, order_id, _PENDING, "Non-pending order cannot be modified")
    new = payment_method(db, order, payment_method_id)
    if [entry["transaction_type"] for entry in order["payment_history"]] != ["payment"]:
        raise ToolError("There should be exactly one payment for a pending order")
    paid = order["payment_history"][0]
    if paid["payment_method_id"] == payment_method_id:
        raise ToolError("The new payment method should be different from the current one")
    _require_balance(new, paid["amount"], "the order")
    old = payment_method(db, order, paid["payment_method_id"])
    _post(order, "payment", paid["amount"], new)
    _post(order, "refund", paid["amount"], old)
    return show_order(db, order)


def modify_pending_order_items(
    db: Record, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> str:
    """Swap items of a pending order for other variants of the same products.

    This works once per order, so include every item. First tell the customer what will change and get their
    explicit yes.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
        item_ids: The item ids to take out. Repeat an id to take out several of it.
        new_item_ids: The item id that replaces each of those, in the same order.
        payment_method_id: The id of the customer's method that pays or receives the difference in price.
    """
    order = _order(db, order_id, ("pending",), "Non-pending order cannot be modified")
    if (lacking := _first_lacking(order, item_ids)) is not None:
        raise ToolError(f"{lacking} not found")
    if len(item_ids) != len(new_item_ids):
        raise ToolError("The number of items to be exchanged should match")
    difference = 0.0
    for old_id, new_id in zip(item_ids, new_item_ids, strict=True):
        if old_id == new_id:
            raise ToolError("The new item id should be different from the old item id")
        line = _line(order, old_id)
        variant = _available_variant(db, line, new_id)
        difference += variant["price"] - line["price"]
    method = payment_method(db, order, payment_method_id)
    _require_balance(method, difference, "the new item")
    _post(order, "payment" if difference > 0 else "refund", abs(difference), method)
    for old_id, new_id in zip(item_ids, new_item_ids, strict=True):
        # Upstream's fault, kept for equal verdicts: every line gets the price and options of the last variant.
        _line(order, old_id).update(item_id=new_id, price=variant["price"], options=dict(variant["options"]))
    order["status"] = "pending (item modified)"
    return show_order(db, order)


def exchange_delivered_order_items(
    db: Record, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> str:
    """Request an exchange of delivered items for other variants of the same products.

    An order allows one exchange or return, so include every item. First tell the customer what will happen and get
    their explicit yes.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
        item_ids: The item ids to send back. Repeat an id to send back several of it.
        new_item_ids: The item id that replaces each of those, in the same order.
        payment_method_id: The id of the customer's method that pays or receives the difference in price.
    """
    order = _order(db, order_id, ("delivered",), "Non-delivered order cannot be exchanged")
    if (lacking := _first_lacking(order, item_ids)) is not None:
        raise ToolError(f"Number of {lacking} not found.")
    if len(item_ids) != len(new_item_ids):
        raise ToolError("The number of items to be exchanged should match.")
    difference = 0  # an integer, which is what empty lists record
    for old_id, new_id in zip(item_ids, new_item_ids, strict=True):
        line = _line(order, old_id)
        difference += _available_variant(db, line, new_id)["price"] - line["price"]
    difference = round(difference, 2)
    _require_balance(payment_method(db, order, payment_method_id), difference, "the price difference")
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=difference,
    )
    return show_order(db, order)


def return_delivered_order_items(db: Record, order_id: str, item_ids: list[str], payment_method_id: str) -> str:
    """Request a return of delivered items. The customer is then emailed how to send them back.

    An order allows one exchange or return, so include every item. First tell the customer what will happen and get
    their explicit yes.

    Args:
        order_id: The order's id with its leading '#', shaped like '#W1234567'.
        item_ids: The item ids to send back. Repeat an id to send back several of it.
        payment_method_id: The id of the method to refund: the one that paid, or a gift card of the customer's.
    """
    order = _order(db, order_id, ("delivered",), "Non-delivered order cannot be returned")
    method = payment_method(db, order, payment_method_id)
    original = [entry["payment_method_id"] for entry in order["payment_history"][:1]]
    if method["source"] != "gift_card" and payment_method_id not in original:
        raise ToolError("Payment method should be the original payment method")
    if _first_lacking(order, item_ids) is not None:
        raise ToolError("Some item not found")
    order.update(status="return requested", return_items=sorted(item_ids), return_payment_method_id=payment_method_id)
    return show_order(db, order)


def _order(db: Record, order_id: str, statuses: tuple[str, ...], refusal: str) -> Record:
    order = find(db["orders"], order_id, "Order")
    if order["status"] not in statuses:
        raise ToolError(refusal)
    return order


def _first_lacking(order: Record, item_ids: list[str]) -> str | None:
    """The first id that is asked for more often than the order holds it."""
    return next(iter(Counter(item_ids) - Counter(line["item_id"] for line in order["items"])), None)


def _line(order: Record, item_id: str) -> Record:
    lines: list[Record] = order["items"]
    return next(line for line in lines if line["item_id"] == item_id)


def _available_variant(db: Record, line: Record, item_id: str) -> Record:
    variant = find(find(db["products"], line["product_id"], "Product")["variants"], item_id, "Variant")
    if not variant["available"]:
        raise ToolError(f"New item {item_id} not found or available")
    return variant


def _require_balance(method: Record, amount: float, purpose: str) -> None:
    if method["source"] == "gift_card" and method["balance"] < amount:
        raise ToolError(f"Insufficient gift card balance to pay for {purpose}")


def _post(order: Record, kind: str, amount: float, method: Record) -> None:
    order["payment_history"].append({"transaction_type": kind, "amount": amount, "payment_method_id": method["id"]})
    if method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)
