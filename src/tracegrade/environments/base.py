"""What every kind of environment provides."""

import copy
import datetime
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from ..errors import InputError
from ..trace import Call, Change, ToolKind
from .state import State
from .tools import DEFAULT_NOW, Tool, ToolContext, tool_from_function

F = TypeVar("F", bound=Callable[..., Any])

NOT_STORED = "[not stored: "  # begins what stands for a value in `stored_state`


class Reply(NamedTuple):
    text: str
    changes: list[Change]
    is_json: bool = False  # the text encodes a value that the tool returned


class TaskInput(Protocol):
    """What a session may know of its task: nothing about the checks."""

    @property
    def id(self) -> str: ...

    @property
    def prompt(self) -> str | None: ...

    @property
    def replies(self) -> Sequence[str]: ...

    @property
    def context(self) -> Mapping[str, Any]: ...


class Session(ABC):
    """One attempt's private copy of an environment. Its calls never overlap."""

    silence_is_outage = False  # for a remote backend: a call that times out errors the attempt
    scripts_model = False  # an app, whose tools only its model can call: calls go to `run_scripted`, not `invoke`
    task: TaskInput | None = None  # set once the session is open
    unrecorded: tuple[str, ...] = ()  # the tables outside the state that the latest call wrote to

    def __init__(self, environment: "BaseEnvironment") -> None:
        self.environment = environment
        self.answered: Counter[str] = Counter()  # by tool

    def task_context(self) -> dict[str, Any]:
        """A copy of the task's `context`, for the agent."""
        return copy.deepcopy(dict(self.task.context)) if self.task and self.task.context else {}

    def context_for(self, tool: Tool) -> ToolContext:
        seed = f"{self.environment.seed}/{tool.name}/{self.answered[tool.name]}"
        return ToolContext(random.Random(seed), self.environment.now)

    def branch(self) -> "Session | None":
        """A copy that goes its own way from here, where that costs nothing and needs no closing."""
        return None

    @abstractmethod
    async def invoke(self, tool: Tool, arguments: dict[str, Any]) -> Reply:
        """Run a tool with checked arguments. If this raises or is cancelled, the state should stay as it was."""

    async def run_scripted(self, call: Call, timeout: float | None) -> Reply:
        """Where `scripts_model`: make the call and fill it in. Its result and changes may grow until `close`."""
        raise NotImplementedError

    async def changes_despite_error(self) -> list[Change]:
        """What the call that just failed changed all the same, in a backend that cannot take a call back."""
        return []

    def has_lost_writes(self, tool: Tool, call: Call) -> bool:
        """Whether the call that just crashed or timed out had writes rolled back, or may have had more to make."""
        return False

    def may_hold(self, text: str) -> bool:
        """Whether a tool that returned this text could have read it from the state, as from a stored log."""
        return True

    async def close(self) -> None:  # noqa: B027
        """Release whatever the attempt held."""


class BaseEnvironment(ABC):
    """The tools that an agent is given and the state that they act on. `open` gives each attempt its own session."""

    is_app = False  # True where it is the agent too, and its tools are only learnt as calls are made
    isolated = True  # False where all attempts share one backend, and so run one at a time
    unavailable: str | None = None  # what this machine lacks for it; known once a start state has been asked for
    start_needs_reset = False  # True where `start_state` learns the state by resetting a real backend

    def __init__(self, *, replayable: bool, seed: int = 0, now: datetime.datetime | None = None) -> None:
        if not (now is None or isinstance(now, datetime.datetime)):
            raise InputError(f"now must be a datetime, not {now!r}")
        self.replayable, self.seed, self.now = replayable, seed, now or DEFAULT_NOW
        self.tools: dict[str, Tool] = {}

    @abstractmethod
    async def start_state(self, overrides: Mapping[str, Any] | None) -> State:
        """The state in which a task starts."""

    @abstractmethod
    async def open(self, start: State) -> Session:
        """A fresh session in a state that `start_state` gave."""

    @property
    def is_only_for_runs(self) -> bool:
        """Whether even asking for a start state is unsafe, unless an agent is about to run."""
        return self.start_needs_reset and not self.replayable

    @property
    def can_be_forked(self) -> bool:
        """Whether several forked processes may replay in it at once: its tools reach nothing outside the state."""
        return False

    @property
    def config(self) -> dict[str, Any]:
        """Settings that can change a result and are not in the state or the tools, as JSON without secrets."""
        uses_context = any(tool.context for tool in self.tools.values())
        return {"seed": self.seed, "now": self.now.isoformat()} if uses_context else {}

    @property
    def secrets(self) -> Sequence[str]:
        """Credentials, which must never be stored or shown."""
        return ()

    @property
    def notes(self) -> Sequence[str]:
        """What a reader of the run's report should know."""
        return ()

    def stored_state(self, start: State) -> State:
        """What a run file keeps of a start state. Only a replayable environment may leave anything out."""
        return start

    def fault_problem(self, target: str | None) -> str | None:
        """Where faults fall on something other than tools: why one cannot name this target."""
        return None

    async def survey(self, suite: Any, timeout: float | None) -> Sequence[str]:
        """Before the references are run: the paths that it writes of its own accord, which no goal includes."""
        return ()

    def keep_from_agent(self, files: Iterable[str]) -> None:  # noqa: B027
        """Learn which files hold the tasks, for an environment whose tools can read files."""

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        kind: ToolKind | None = None,
        free_text: Iterable[str] = (),
        unordered: Iterable[str] = (),
    ) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Register a function, sync or async, as a tool. Its first parameter receives the state.

        Args:
            kind: "read", "write" or "generic". Without it, a tool seen to change the state is a write.
            free_text: arguments that are never compared with the reference's, such as a note.
            unordered: list arguments whose order does not matter.
        """

        def register(function: F) -> F:
            tool = tool_from_function(function, **options)
            if tool.name in self.tools:
                raise InputError(f"two tools are named {tool.name}")
            self.tools[tool.name] = tool
            return function

        return register if function is None else register(function)
