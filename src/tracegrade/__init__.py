"""Run an agent against a stateful environment, grade the final state and every step, and gate the release.

The names in `__all__` are the public interface. Everything in the sub-packages may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agents.conversation import Conversation as Conversation
    from .agents.external.command import CommandAgent as CommandAgent
    from .agents.external.http import HttpAgent as HttpAgent
    from .agents.frameworks import from_langgraph as from_langgraph
    from .agents.frameworks import from_openai_agents as from_openai_agents
    from .agents.frameworks import from_pydantic_ai as from_pydantic_ai
    from .agents.limits import Limits as Limits
    from .agents.toolbox import ErrorReply as ErrorReply
    from .agents.toolbox import Tools as Tools
    from .api.audit import audit as audit
    from .api.calibrate import calibrate as calibrate
    from .api.calibrate import sample_for_labels as sample_for_labels
    from .api.compare import compare as compare
    from .api.demo import run_demo as run_demo
    from .api.draft import draft as draft
    from .api.explain import explain as explain
    from .api.export import export as export
    from .api.fork import fork as fork
    from .api.fork import summarize_fork as summarize_fork
    from .api.gate import gate as gate
    from .api.grade import grade as grade
    from .api.import_ import import_traces as import_traces
    from .api.init import init_app as init_app
    from .api.init import init_suite as init_suite
    from .api.merge import merge as merge
    from .api.report import open_run as open_run
    from .api.report import summarize as summarize
    from .api.run import aevaluate as aevaluate
    from .api.run import evaluate as evaluate
    from .api.serve import serve as serve
    from .api.show import show as show
    from .api.suites import list_suites as list_suites
    from .app.app import App as App
    from .app.services import Service as Service
    from .app.services import ServiceRequest as ServiceRequest
    from .drafting.app_starter import todo as todo
    from .environments.memory import Environment as Environment
    from .environments.remote.mcp import MCPEnvironment as MCPEnvironment
    from .environments.remote.openapi import OpenAPIEnvironment as OpenAPIEnvironment
    from .environments.sql.postgres import PostgresEnvironment as PostgresEnvironment
    from .environments.sql.sqlite import SQLiteEnvironment as SQLiteEnvironment
    from .environments.tools import ToolContext as ToolContext
    from .errors import InfrastructureError as InfrastructureError
    from .errors import InputError as InputError
    from .errors import ToolError as ToolError
    from .models.base import Model as Model
    from .models.base import Price as Price
    from .pytest_suite import as_tests as as_tests
    from .report.viewer.server import view as view
    from .report.viewer.single_file import html_report as html_report
    from .runner.suites import load_suite as load_suite
    from .store.run import Run as Run
    from .suite.calls import call as call
    from .suite.checks import Scored as Scored
    from .suite.checks import check as check
    from .suite.faults import Fault as Fault
    from .suite.loading import load_tasks as load_tasks
    from .suite.matchers import absent as absent
    from .suite.matchers import added as added
    from .suite.matchers import any_of as any_of
    from .suite.matchers import approx as approx
    from .suite.matchers import regex as regex
    from .suite.matchers import returned as returned
    from .suite.matchers import unordered as unordered
    from .suite.rules import at_most as at_most
    from .suite.rules import never_call as never_call
    from .suite.rules import require_before as require_before
    from .suite.shell import ShellEnvironment as ShellEnvironment
    from .suite.sql_checks import sql_check as sql_check
    from .suite.suite import Suite as Suite
    from .suite.task import SimulatedUser as SimulatedUser
    from .suite.task import Task as Task
    from .testing import ScriptedModel as ScriptedModel

# Imported on first use, so that a command pays only for what it needs.
_NAMES_BY_MODULE = {
    "agents.conversation": ["Conversation"],
    "agents.external.command": ["CommandAgent"],
    "agents.external.http": ["HttpAgent"],
    "agents.frameworks": ["from_langgraph", "from_openai_agents", "from_pydantic_ai"],
    "agents.limits": ["Limits"],
    "agents.toolbox": ["ErrorReply", "Tools"],
    "api.audit": ["audit"],
    "api.calibrate": ["calibrate", "sample_for_labels"],
    "api.compare": ["compare"],
    "api.draft": ["draft"],
    "api.export": ["export"],
    "api.gate": ["gate"],
    "pytest_suite": ["as_tests"],
    "api.run": ["aevaluate", "evaluate"],
    "api.fork": ["fork", "summarize_fork"],
    "api.explain": ["explain"],
    "api.import_": ["import_traces"],
    "api.suites": ["list_suites"],
    "api.merge": ["merge"],
    "api.report": ["open_run", "summarize"],
    "api.show": ["show"],
    "api.grade": ["grade"],
    "api.serve": ["serve"],
    "api.demo": ["run_demo"],
    "api.init": ["init_app", "init_suite"],
    "drafting.app_starter": ["todo"],
    "runner.suites": ["load_suite"],
    "app.app": ["App"],
    "app.services": ["Service", "ServiceRequest"],
    "environments.tools": ["ToolContext"],
    "environments.memory": ["Environment"],
    "environments.sql.postgres": ["PostgresEnvironment"],
    "environments.sql.sqlite": ["SQLiteEnvironment"],
    "environments.remote.mcp": ["MCPEnvironment"],
    "environments.remote.openapi": ["OpenAPIEnvironment"],
    "errors": ["InfrastructureError", "InputError", "ToolError"],
    "models.base": ["Model", "Price"],
    "report.viewer.server": ["view"],
    "report.viewer.single_file": ["html_report"],
    "store.run": ["Run"],
    "suite.calls": ["call"],
    "suite.checks": ["Scored", "check"],
    "suite.faults": ["Fault"],
    "suite.loading": ["load_tasks"],
    "suite.matchers": ["absent", "added", "any_of", "approx", "regex", "returned", "unordered"],
    "suite.rules": ["at_most", "never_call", "require_before"],
    "suite.sql_checks": ["sql_check"],
    "suite.shell": ["ShellEnvironment"],
    "suite.suite": ["Suite"],
    "suite.task": ["SimulatedUser", "Task"],
    "testing": ["ScriptedModel"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
