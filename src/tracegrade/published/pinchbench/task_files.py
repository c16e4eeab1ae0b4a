"""Reading one task's Markdown file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..._util.documents import shaped, within
from ..._util.files import is_file, read_text
from ...environments.shell.tree import MAX_FILE_BYTES
from ...errors import InputError
from ...suite.located import LineError, plain
from ...suite.yaml_files import parse_yaml

_MAX_BYTES = 8 * 2**20
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*(?:\n|$)", re.DOTALL)
_HEADING = re.compile(r"^##[ \t]+(\S.*)$", re.MULTILINE)
_CHECK_BOX = re.compile(r"^[ \t]*-[ \t]+\[[ x]\][ \t]+(\S.*)$", re.MULTILINE)
_FENCE_OPENS = re.compile(r"```python[ \t]*\n")
_FENCE_CLOSES = re.compile(r"^[ \t]*```[ \t]*$", re.MULTILINE)

_Weight = Annotated[float, Meta(ge=0, le=1e6)]


class _File(Struct):
    path: str | None = None
    content: str | None = None
    source: str | None = None
    dest: str | None = None


class _Weights(Struct):
    automated: _Weight = 0.5
    llm_judge: _Weight = 0.5


class SessionPrompt(Struct):
    """One of a task's prompts. With `new_session`, the agent forgets the earlier ones."""

    prompt: str
    new_session: bool = False


class _FrontMatter(Struct):
    id: str
    category: str | None = None
    grading_type: Literal["automated", "llm_judge", "hybrid"] = "automated"
    timeout_seconds: Annotated[float, Meta(gt=0, le=1e6)] = 120
    workspace_files: list[_File] | None = None
    grading_weights: _Weights | None = None
    sessions: list[SessionPrompt | str] | None = None


@dataclass(frozen=True)
class TaskFile:
    """A task's Markdown file, parsed."""

    id: str
    tags: list[str]
    seconds: float
    files: dict[str, str | bytes]
    sessions: list[SessionPrompt]
    prompt: str
    expected: str
    grader: str | None  # Python source, which runs only in the sandbox
    rubric: str | None
    graders_share: float  # of the score; the rest is the judge's


def read_task_file(path: Path) -> TaskFile:
    """Parse a task's front matter and sections."""
    text = read_text(path, _MAX_BYTES)
    if not (head := _FRONT_MATTER.match(text)):
        raise InputError(f"{path}: it does not begin with YAML front matter between two lines of ---")
    try:
        document = parse_yaml(head[1])
    except LineError as error:
        line = error.line + text.count("\n", 0, head.start(1))
        raise InputError(f"{path}:{line}: {error}") from None
    with within(path):
        front = shaped(plain(document), _FrontMatter)
        # As upstream at the version checked, a heading inside a code fence begins a section too.
        _, *parts = _HEADING.split(text[head.end() :])
        sections = {title.strip(): body.strip() for title, body in zip(parts[::2], parts[1::2], strict=True)}
        prompt, kind = sections.get("Prompt", ""), front.grading_type
        sessions = [SessionPrompt(each) if isinstance(each, str) else each for each in front.sessions or [prompt]]
        if not all(session.prompt.strip() for session in sessions):
            raise InputError("it has no prompt: that is the section `## Prompt`, or each session's `prompt`")
        return TaskFile(
            id=front.id,
            tags=[tag for tag in (front.category, kind) if tag and tag.strip()],
            seconds=front.timeout_seconds,
            files=dict(_starting_file(each, path.resolve().parent.parent) for each in front.workspace_files or ()),
            sessions=sessions,
            prompt=prompt,
            expected=sections.get("Expected Behavior", ""),
            grader=None if kind == "llm_judge" else _grader(sections),
            rubric=None if kind == "automated" else _rubric(sections),
            graders_share={"automated": 1.0, "llm_judge": 0.0}.get(kind, _share(front.grading_weights or _Weights())),
        )


def _share(weights: _Weights) -> float:
    total = weights.automated + weights.llm_judge
    return weights.automated / total if total else 0.5


def _grader(sections: dict[str, str]) -> str:
    text = sections.get("Automated Checks", "")
    opens = _FENCE_OPENS.search(text)
    closes = opens and _FENCE_CLOSES.search(text, opens.end())
    code = text[opens.end() : closes.start()] if opens and closes else ""
    if not code.strip():
        raise InputError("its grading_type needs a grader, and `## Automated Checks` holds no Python fence")
    return code


def _rubric(sections: dict[str, str]) -> str:
    criteria = _CHECK_BOX.findall(sections.get("Grading Criteria", ""))
    if rubric := sections.get("LLM Judge Rubric") or "\n".join(f"- {each.strip()}" for each in criteria):
        return rubric
    raise InputError("its grading_type needs a judge, and it has neither `## LLM Judge Rubric` nor grading criteria")


def _starting_file(file: _File, checkout: Path) -> tuple[str, str | bytes]:
    if file.path and file.content is not None:
        return file.path.removeprefix("./"), file.content
    if not (file.source and file.dest):
        raise InputError("each of workspace_files needs `path` and `content`, or `source` and `dest`")
    assets = (checkout / "assets").resolve()
    source = (assets / file.source.replace("\0", "")).resolve()
    if not source.is_relative_to(assets):
        raise InputError(f"the source {file.source!r} lies outside {assets}")
    if not is_file(source):
        raise InputError(f"its starting file {source} is missing")
    if source.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    return file.dest.removeprefix("./"), source.read_bytes()
