"""The run file's layout. docs/reference/run-file.md describes it for outside readers."""

from typing import Any

import msgspec
from msgspec import Struct

from ..trace import Change, ToolInfo

APPLICATION_ID = 0x54524752  # "TRGR"
FORMAT_VERSION = 1

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE tasks (id TEXT PRIMARY KEY, position INTEGER NOT NULL, digest TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE traces (task TEXT NOT NULL, trial INTEGER NOT NULL, trace TEXT NOT NULL, PRIMARY KEY (task, trial));
CREATE TABLE grades (
    task TEXT NOT NULL, trial INTEGER NOT NULL, status TEXT NOT NULL, tally TEXT NOT NULL, grade TEXT NOT NULL,
    PRIMARY KEY (task, trial)
);
CREATE INDEX tallies ON grades (task, trial, tally); -- a report reads this alone; a file is whole without it
CREATE TABLE in_flight (task TEXT NOT NULL, trial INTEGER NOT NULL, usage TEXT NOT NULL, PRIMARY KEY (task, trial));
CREATE TABLE abandoned (task TEXT NOT NULL, trial INTEGER NOT NULL, usage TEXT NOT NULL, trace TEXT);
CREATE TABLE judgements (task TEXT NOT NULL, trial INTEGER NOT NULL, record TEXT NOT NULL);
CREATE TABLE labels (
    task TEXT NOT NULL, trial INTEGER NOT NULL, subject TEXT NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (task, trial, subject)
);
"""

# Optional, and made on first use. Only a table with exactly this definition is read or written.
EXPLANATIONS = (
    "CREATE TABLE explanations (task TEXT NOT NULL, trial INTEGER NOT NULL, record TEXT NOT NULL, "
    "PRIMARY KEY (task, trial))"
)

STOPPED = "Stopped early: "  # begins the notes that a resume drops


class RunInfo(Struct, omit_defaults=True):
    """A run's settings and origin, as stored."""

    suite: str
    agent: str
    trials: int
    created_at: str
    tracegrade_version: str
    config: dict[str, Any] = {}  # everything that can change a result; a resume must match it
    tools: dict[str, ToolInfo] = {}
    tool_schemas: list[dict[str, Any]] = []
    source: dict[str, str] = {}  # where the suite can be found again
    players: dict[str, dict[str, str]] = {}  # the agent's file, and the names of the variables that hold keys
    imported: list[dict[str, str]] = []  # the files that the traces came from
    replayed: bool = False
    gpus: float | None = None
    order_seed: int | None = None  # of the random order in which a gated run's attempts start
    cut_short: bool = False  # stopped on purpose, once its gate was settled
    notes: list[str] = []
    shard: tuple[int, int] | None = None  # I of N, from 1; tasks, trials and config stay those of the whole run
    label: str | None = None
    commit: str | None = None  # of the agent's git repository, or else the suite's
    dirty: bool = False  # the code was not, for every attempt, exactly that of the commit
    filtered: bool = False  # --task or --tag left out some of the suite's tasks
    logs_model_calls: bool = False  # so that `run --reuse` can take its replies

    @property
    def is_app(self) -> bool:
        return "app" in (self.config.get("agent") or {})

    @property
    def has_texts(self) -> bool:
        """Whether the run was made with `--texts`."""
        return "texts" in self.config


class TaskRecord(Struct, omit_defaults=True):
    """A task as stored, with the digests by which runs are compared."""

    id: str
    digest: str
    parts: dict[str, str]  # a digest each of prompt, state, reference and checks
    tags: list[str] = []
    spec: dict[str, Any] = {}
    start: list[Change] = []  # from the environment's state to this task's
    tool_schemas: list[dict[str, Any]] | None = None  # where the task has tools of its own
    masked: dict[str, str] = {}  # for parts that hold secrets: a digest that is the same whatever the variables held
    former_secrets: list[str] = []  # as `VARIABLE:tag`, those that it held before it was edited; traces still do


class _ReferenceCall(Struct, gc=False):
    tool: str


class _SpecOutline(Struct, gc=False):
    reference: list[_ReferenceCall] | None = None
    checks: dict[str, Any] = {}


class TaskOutline(Struct, gc=False):
    """As much of a stored `TaskRecord` as a report needs. The rest is skipped, which is quicker than decoding it."""

    id: str
    digest: str
    tags: tuple[str, ...] = ()
    spec: _SpecOutline = msgspec.field(default_factory=_SpecOutline)
    tool_schemas: list[msgspec.Raw] | None = None
