"""Reading the manifest, and one task's Markdown file."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..._util.documents import shaped, within
from ..._util.files import is_file, read_text
from ...environments.shell.sandbox import search_path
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

# A grader that names this variable gets the path of an answer key, which the agent never has.
PRIVATE_KEY_NAME = "_PINCHBENCH_PRIVATE_IMAGE_KEY_PATH"
_PRIVATE_KEY_FILE = "image_classification_answer_key.json"

_Name = Annotated[str, Meta(pattern=r"\A[^/\\\x00]+\Z")]  # of a file beside the manifest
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

    prompt: str = ""
    message: str = ""
    new_session: bool = False

    @property
    def text(self) -> str:
        """The prompt, under either of its names."""
        return (self.prompt or self.message).strip()


class _Manifest(Struct):
    run_first: list[_Name] = []
    categories: dict[str, list[_Name] | None] = {}
    tasks: list[_Name] = []


class FrontMatter(Struct):
    """A task's settings."""

    id: str
    category: str | None = None
    grading_type: Literal["automated", "llm_judge", "hybrid"] = "automated"
    timeout_seconds: Annotated[float, Meta(gt=0, le=1e6)] = 120
    workspace_files: list[_File] | None = None
    grading_weights: _Weights | None = None
    sessions: list[SessionPrompt | str] | None = None
    prerequisites: list[str] | None = None


@dataclass(frozen=True)
class TaskFile:
    """A task's Markdown file, parsed."""

    id: str
    seconds: float
    files: dict[str, str | bytes]
    sessions: list[SessionPrompt]
    prompt: str
    expected: str
    grader: str | None  # Python source, which runs only in the sandbox
    private_key: str | None
    rubric: str | None
    graders_share: float  # of the score; the rest is the judge's


def read_manifest(folder: Path) -> dict[str, str | None]:
    """The tasks that manifest.yaml lists, in order, each with its category. Empty without that file."""
    if not (path := folder / "manifest.yaml").exists():
        return {}
    document = _yaml(read_text(path, _MAX_BYTES), path, 0)
    with within(path):
        manifest = shaped(document, _Manifest)
    listed: dict[str, str | None] = dict.fromkeys([*manifest.run_first, *manifest.tasks])
    return listed | {name: category for category, names in manifest.categories.items() for name in names or ()}


def _yaml(text: str, path: Path, lines_before: int) -> object:
    try:
        return plain(parse_yaml(text))
    except LineError as error:
        raise InputError(f"{path}:{error.line + lines_before}: {error}") from None


def read_front_matter(path: Path) -> tuple[FrontMatter, str]:
    """A task's settings, and the text after them."""
    text = read_text(path, _MAX_BYTES)
    if not (head := _FRONT_MATTER.match(text)):
        raise InputError(f"{path}: it does not begin with YAML front matter between two lines of ---")
    document = _yaml(head[1], path, text.count("\n", 0, head.start(1)))
    with within(path):
        return shaped(document, FrontMatter), text[head.end() :]


def parse_task(front: FrontMatter, body: str, path: Path) -> TaskFile:
    """Parse a task's sections, and read its starting files."""
    with within(path):
        _require_prerequisites(front)
        checkout = path.resolve().parent.parent
        # As upstream at the version checked, a heading inside a code fence begins a section too.
        _, *parts = _HEADING.split(body)
        sections = {title.strip(): text.strip() for title, text in zip(parts[::2], parts[1::2], strict=True)}
        prompt, kind = sections.get("Prompt", ""), front.grading_type
        sessions = [SessionPrompt(each) if isinstance(each, str) else each for each in front.sessions or [prompt]]
        if not all(session.text for session in sessions):
            raise InputError("it has no prompt: that is the section `## Prompt`, or each session's `prompt`")
        grader = None if kind == "llm_judge" else _grader(sections)
        has_key = PRIVATE_KEY_NAME in (grader or "")
        return TaskFile(
            id=front.id,
            seconds=front.timeout_seconds,
            files=dict(_starting_file(each, checkout) for each in front.workspace_files or ()),
            sessions=sessions,
            prompt=prompt,
            expected=sections.get("Expected Behavior", ""),
            grader=grader,
            private_key=read_text(checkout / "assets" / _PRIVATE_KEY_FILE, _MAX_BYTES) if has_key else None,
            rubric=None if kind == "automated" else _rubric(sections),
            graders_share={"automated": 1.0, "llm_judge": 0.0}.get(kind, _share(front.grading_weights or _Weights())),
        )


def _require_prerequisites(front: FrontMatter) -> None:
    """Without them every agent would score 0."""
    needs = front.prerequisites or ()
    if front.category in ("gws", "github") or any("fws" in need for need in needs):
        raise InputError("it needs fws, upstream's mock of Google Workspace and GitHub, which the sandbox cannot reach")
    for kind, _, program in (need.partition(":") for need in needs):
        if kind == "cli" and not shutil.which(program, path=search_path()):
            raise InputError(f"it needs the program {program}, which is not installed")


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
