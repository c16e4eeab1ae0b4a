"""What a plug-in implements. A package registers each part as an entry point KIND.NAME in the group `tracegrade`.

- `provider.NAME`: a `Provider` subclass, for `--model NAME/MODEL`.
- `environment.NAME`: a function from the data path (or None) to an environment, for `environment: NAME` in a task
  file. `BackendEnvironment` is the base for a new kind of state.
- `agent.NAME`: a function `(conversation, tools) -> reply`, for `--agent NAME`.
- `format.NAME`: a `Format`, for `import`.
- `suite.NAME`: a function from the data path (or None) to a `Suite`, or a `SuiteCard`, for `run NAME` and `suites`.
"""

from ..environments.base import BaseEnvironment
from ..formats.base import Format, Imported, Source
from ..models.base import ContextOverflow
from ..published.card import SuiteCard
from ..suite.options import TaskOptions
from ..trace import Call, ExpectedCall, Message, Recorded, Step, ToolInfo, Trace, Usage
from .environment import BackendEnvironment
from .provider import Completion, Provider

__all__ = [
    "BackendEnvironment",
    "BaseEnvironment",
    "Call",
    "Completion",
    "ContextOverflow",
    "ExpectedCall",
    "Format",
    "Imported",
    "Message",
    "Provider",
    "Recorded",
    "Source",
    "Step",
    "SuiteCard",
    "TaskOptions",
    "ToolInfo",
    "Trace",
    "Usage",
]
