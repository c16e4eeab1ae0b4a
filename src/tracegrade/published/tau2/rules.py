"""The rules that tau's live suites and its result files share: each tool's kind, and a task's criteria."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from ..._util.values import normalise_numbers
from ...suite.matchers import Matcher
from ...trace import ToolInfo, ToolKind

_READS = {
    "retail": """find_user_id_by_email find_user_id_by_name_zip get_item_details get_order_details
        get_product_details get_user_details list_all_product_types""",
    "airline": """get_flight_status get_reservation_details get_user_details list_all_airports search_direct_flight
        search_onestop_flight""",
    "telecom": """get_bills_for_customer get_customer_by_id get_customer_by_name get_customer_by_phone get_data_usage
        get_details_by_id can_send_mms check_apn_settings check_app_permissions check_app_status
        check_data_restriction_status check_installed_apps check_network_mode_preference check_network_status
        check_payment_request check_sim_status check_status_bar check_vpn_status check_wifi_calling_status
        check_wifi_status run_speed_test""",
    "banking_knowledge": """get_credit_card_accounts_by_user get_credit_card_transactions_by_user get_current_time
        get_referrals_by_user get_user_information_by_email get_user_information_by_id get_user_information_by_name
        list_discoverable_agent_tools list_discoverable_user_tools""",
}
_WRITES = {
    "retail": """cancel_pending_order exchange_delivered_order_items modify_pending_order_address
        modify_pending_order_items modify_pending_order_payment modify_user_address return_delivered_order_items""",
    "airline": """book_reservation cancel_reservation send_certificate update_reservation_baggages
        update_reservation_flights update_reservation_passengers""",
    "telecom": """disable_roaming enable_roaming refuel_data resume_line send_payment_request suspend_line connect_vpn
        disconnect_vpn grant_app_permission make_payment reboot_device reseat_sim_card reset_apn_settings
        set_apn_settings set_network_mode_preference toggle_airplane_mode toggle_data toggle_data_saver_mode
        toggle_roaming toggle_wifi toggle_wifi_calling""",
    "banking_knowledge": """call_discoverable_agent_tool change_user_email log_verification apply_for_credit_card
        call_discoverable_user_tool request_human_agent_transfer submit_referral submit_transaction""",
}

DEFAULT_BASIS = ("DB", "COMMUNICATE")


def _of_kind(kind: ToolKind, domains: dict[str, str]) -> dict[str, ToolInfo]:
    return {name: ToolInfo(kind) for names in domains.values() for name in names.split()}


TAU2_TOOLS: dict[str, ToolInfo] = {
    **_of_kind("read", _READS),
    **_of_kind("write", _WRITES),
    "calculate": ToolInfo("generic", free_text=("expression",)),
    "done": ToolInfo("generic"),
    "give_discoverable_user_tool": ToolInfo("generic"),
    "think": ToolInfo("generic", free_text=("thought",)),
    "transfer_to_human_agents": ToolInfo("generic", free_text=("summary",)),
    "unlock_discoverable_agent_tool": ToolInfo("generic"),
    "suspend_line": ToolInfo("write", free_text=("reason",)),
    # These two store their lists sorted. modify_pending_order_items is not here: its last pair sets every price.
    "exchange_delivered_order_items": ToolInfo("write", unordered=("item_ids", "new_item_ids")),
    "return_delivered_order_items": ToolInfo("write", unordered=("item_ids",)),
}

# The first tau-bench gives each changed line its own price, so there the order of the pairs does not matter.
TAU_BENCH_TOOLS = TAU2_TOOLS | {"modify_pending_order_items": ToolInfo("write", unordered=("item_ids", "new_item_ids"))}


def domain_of(tools: set[str]) -> str | None:
    """The one domain that has the most of these tools, if there is one."""
    counts = {domain: len(tools.intersection(f"{_READS[domain]} {_WRITES[domain]}".split())) for domain in _READS}
    best = [domain for domain, count in counts.items() if count == max(counts.values())]
    return best[0] if len(best) == 1 else None


class ExpectedAction(Struct):
    """A call that a task expects."""

    name: str
    arguments: dict[str, Any] = {}
    requestor: Literal["assistant", "user"] = "assistant"
    compare_args: list[str] | None = None

    def __post_init__(self) -> None:
        normalise_numbers(self.arguments)  # refuses NaN and infinity


class Criteria(Struct):
    """A task's `evaluation_criteria`."""

    actions: list[ExpectedAction] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[str] | None = None

    @property
    def basis(self) -> tuple[str, ...]:
        """The checks that count. The others do not, even where the task has data for them."""
        return DEFAULT_BASIS if self.reward_basis is None else tuple(self.reward_basis)


@dataclass(frozen=True)
class Communicated(Matcher):
    """An agent message that holds the text, ignoring case. Commas are taken out of the message only."""

    info: str

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and self.info.lower() in value.lower().replace(",", "")

    def spec(self) -> dict[str, Any]:
        return {"$communicated": self.info}
