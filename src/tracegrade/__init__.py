"""Run an agent against a stateful environment, grade the final state and every step, and gate the release.

The names in `__all__` are the public interface. So are `tracegrade.results`, `tracegrade.extend` and
`tracegrade.testing`. All other modules may change.
"""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# The only list of the public names: `_public_names` reads it, and each is imported when it is first used.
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
    from .api.calibrate import CalibrationResult as CalibrationResult
    from .api.calibrate import LabelSample as LabelSample
    from .api.calibrate import calibrate as calibrate
    from .api.calibrate import sample_for_labels as sample_for_labels
    from .api.compare import RunComparison as RunComparison
    from .api.compare import compare as compare
    from .api.demo import run_demo as run_demo
    from .api.draft import DraftResult as DraftResult
    from .api.draft import draft as draft
    from .api.explain import ExplainResult as ExplainResult
    from .api.explain import explain as explain
    from .api.export import ExportResult as ExportResult
    from .api.export import export as export
    from .api.fork import ForkSummary as ForkSummary
    from .api.fork import fork as fork
    from .api.fork import summarize_fork as summarize_fork
    from .api.gate import gate as gate
    from .api.grade import grade as grade
    from .api.history import History as History
    from .api.history import history as history
    from .api.import_ import import_traces as import_traces
    from .api.improve import ImproveResult as ImproveResult
    from .api.improve import improve as improve
    from .api.init import InitResult as InitResult
    from .api.init import init_app as init_app
    from .api.init import init_suite as init_suite
    from .api.merge import merge as merge
    from .api.report import Summary as Summary
    from .api.report import open_run as open_run
    from .api.report import summarize as summarize
    from .api.review import ReviewResult as ReviewResult
    from .api.review import review as review
    from .api.run import aevaluate as aevaluate
    from .api.run import evaluate as evaluate
    from .api.serve import serve as serve
    from .api.show import AttemptDetail as AttemptDetail
    from .api.show import show as show
    from .api.suites import SuiteList as SuiteList
    from .api.suites import list_suites as list_suites
    from .app.app import App as App
    from .app.services import Service as Service
    from .app.services import ServiceRequest as ServiceRequest
    from .diagnosis.audit.probes import AuditResult as AuditResult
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
    from .report.viewer.single_file import HtmlReport as HtmlReport
    from .report.viewer.single_file import html_report as html_report
    from .runner.gate import GateResult as GateResult
    from .runner.state import Progress as Progress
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
    from .suite.rules import rule as rule
    from .suite.shell import ShellEnvironment as ShellEnvironment
    from .suite.sql_checks import sql_check as sql_check
    from .suite.suite import Suite as Suite
    from .suite.task import SimulatedUser as SimulatedUser
    from .suite.task import Task as Task
    from .testing import ScriptedModel as ScriptedModel
    from .trace import Attempt as Attempt
    from .trace import Call as Call
    from .trace import CallGrade as CallGrade
    from .trace import Change as Change
    from .trace import CheckResult as CheckResult
    from .trace import Grade as Grade
    from .trace import Judgement as Judgement
    from .trace import Message as Message
    from .trace import Misstatement as Misstatement
    from .trace import Step as Step
    from .trace import StepGrade as StepGrade
    from .trace import Tally as Tally
    from .trace import Trace as Trace
    from .trace import Usage as Usage
    from .training.episodes import Episode as Episode
    from .training.episodes import Rewards as Rewards
    from .training.episodes import TrainingEnvironment as TrainingEnvironment
else:

    @cache
    def _public_names() -> dict[str, str]:
        """The module of each name that is imported above."""
        nodes = ast.walk(ast.parse(Path(__file__).read_bytes()))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level]
        return {alias.name: f".{node.module}" for node in imports for alias in node.names}

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name == "__all__":
            return __dir__()
        if name not in _public_names():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_public_names()[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(_public_names())
