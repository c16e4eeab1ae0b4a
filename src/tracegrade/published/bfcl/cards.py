"""The cards of BFCL's suites."""

from ..card import SuiteCard

SINGLE_TURN, MULTI_TURN = "bfcl", "bfcl-multi-turn"
INSTALL = "Install it with `pip install --no-deps bfcl-eval==2026.3.23 mpmath`"

_SOURCE = "https://github.com/ShishirPatil/gorilla"
_DATA = "the folder bfcl_eval/data, or a checkout or package folder above it"

CARDS = (
    SuiteCard(
        name=SINGLE_TURN,
        title="Berkeley Function Calling Leaderboard v4, Python single-turn categories (bfcl-eval 2026.3.23)",
        source=_SOURCE,
        measures="whether one reply calls a function when it should, which one, and with what arguments",
        tasks="3,491",
        verification="the calls are compared with lists of accepted values; nothing is run",
        data=_DATA,
        weaknesses=(
            "An agent that never calls passes every irrelevance task.",
            "A call that cannot be read counts as rightly not calling; the score broken_abstention counts these.",
            "A right value that is not on the accepted list fails, and in live_relevance any call passes.",
            "No call can pass four live tasks, whose answers contradict their functions; `audit` names them.",
            "The success rate weighs tasks alike, which the leaderboard's overall score does not: compare by tag.",
        ),
        idle_floor=(1124, 3491),
        loader="tracegrade.published.bfcl.single_turn:load",
        finds_data=True,
    ),
    SuiteCard(
        name=MULTI_TURN,
        title="Berkeley Function Calling Leaderboard v4, multi-turn categories (bfcl-eval 2026.3.23)",
        source=_SOURCE,
        measures="chains of calls over several turns, also where a function or a value is missing at first",
        tasks="800",
        verification="after each turn, the services' state and the calls' results are compared with the reference's",
        data=_DATA,
        needs=("bfcl-eval and mpmath, here or under the interpreter that TRACEGRADE_BFCL_PYTHON names",),
        weaknesses=(
            "A turn in which the agent should hold back is not checked by itself.",
            "The reference's look-ups must be made too, so another route to the same state can fail.",
        ),
        idle_floor=(0, 800),
        loader="tracegrade.published.bfcl.multi_turn:load",
        finds_data=True,
    ),
)
