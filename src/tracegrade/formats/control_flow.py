"""How frameworks record a pause, a hand-off or a call that was not allowed to run. None of these is a tool error."""

import re

# LangGraph and Pydantic AI pause by raising, so tracers record an exception: its type, its repr or only its arguments.
_PAUSE = re.compile(r"[\w.]*\b(GraphInterrupt|NodeInterrupt|ApprovalRequired|CallDeferred)\b|[(\[]+Interrupt\(")
_HAND_OFF = re.compile(r"[\w.]*\bParentCommand\b|Command\(graph=")
_PLACEHOLDER = re.compile(r"""\{["']error["']: ?["']This tool call requires confirmation""")  # Google's ADK
_NOT_RUN = re.compile(
    r"Tool execution was not approved\.|Multiple handoffs detected, ignoring this one\."  # OpenAI Agents SDK
    r"|User rejected the tool call for `"  # LangChain
    r"|The tool call was denied\.|Tool not executed - a final result was already processed\."  # Pydantic AI
    r"""|\{["']error["']: ?["']This tool call is rejected\."""  # Google's ADK
)


def is_pause(exception: str) -> bool:
    """Whether an exception stopped a tool to wait for a person or for an outside result."""
    return bool(_PAUSE.match(exception))


def is_hand_off(exception: str) -> bool:
    """Whether an exception only passed control to another agent."""
    return bool(_HAND_OFF.match(exception))


def awaits_approval(reply: str) -> bool:
    """Whether a reply only stands in for the real one until a person approves the call."""
    return bool(_PLACEHOLDER.match(reply))


def was_not_run(reply: str) -> bool:
    """Whether a reply is a framework's notice that the call was denied or skipped."""
    return bool(_NOT_RUN.match(reply))


def not_run_notice(tool: str, reply: str) -> str:
    """The system message that keeps such a reply. The call itself has no result, so that no replay runs it."""
    return f"The call of {tool} was not run: {reply or 'it was denied.'}"
