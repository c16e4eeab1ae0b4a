"""The suite `tau2-banking`: upstream's domain banking_knowledge."""

import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..._util.documents import decode_json, read_bytes, read_json, shaped, within
from ...errors import InputError
from ...grading.answer_key import looks_like_error
from ...suite.calls import ReferenceCall
from ...suite.suite import Suite
from ..bridge import BridgeError
from .bridged import bridged_tasks, open_package
from .domain import suite_of
from .folders import required
from .records import TaskRecord, placed
from .upstream import Setup, UpstreamEnvironment, request_for

RETRIEVAL = "TRACEGRADE_TAU2_RETRIEVAL"
_OFFLINE_RETRIEVAL = "bm25"
# Upstream's combined tasks.json is stale, and its own loader does not read it.
_NEEDS = ("db.json", "tasks or tasks.jsonl", "documents or documents.jsonl", "prompts or prompts.json")


def load(data: Path | None) -> Suite:
    variant = os.environ.get(RETRIEVAL) or _OFFLINE_RETRIEVAL
    if variant == "golden_retrieval":
        raise InputError(f"{RETRIEVAL} cannot be golden_retrieval, which gives each task a policy of its own")
    package, folder = open_package("banking_knowledge", data, _NEEDS, _stage)
    notes = [
        f"The knowledge base is searched by upstream's variant {variant}. Compare only with scores of that variant.",
        "tracegrade's bridge to this domain has not been checked against upstream's own results.",
    ]
    environment = UpstreamEnvironment(package, {"retrieval_variant": variant}, notes)
    records = [placed(*each) for each in _records(folder, "tasks", "task_*.json")]
    tasks = bridged_tasks(records, folder, environment, _logged_reads, partial(_with_errors_marked, environment))
    with within(folder):
        return suite_of("tau2-banking", environment, tasks, environment.policy)


def _logged_reads(record: TaskRecord) -> dict[str, Any]:
    """A discoverable read leaves a row in the database only if the reference makes it. Others then cost nothing."""
    calls = [each for each in record.evaluation_criteria.actions or () if each.name == "call_discoverable_agent_tool"]
    return {"read_log_allowlist": sorted({str(each.arguments.get("agent_tool_name")) for each in calls})}


def _with_errors_marked(
    environment: UpstreamEnvironment, setup: Setup, reference: list[ReferenceCall]
) -> list[ReferenceCall]:
    """A few of upstream's references are refused in words. None raises, so one that does stays an error of the data."""
    unindexed = setup | {"options": setup["options"] | {"retrieval_variant": "no_knowledge"}}
    calls = [request_for(environment.tools[call.tool], call.arguments) for call in reference]
    try:
        replies = environment.bridge.call("rehearse", setup=unindexed, calls=calls)
    except BridgeError as error:
        raise InputError(f"the installed tau2 package cannot set it up: {error}") from None
    return [
        call.expecting_error() if looks_like_error(reply["text"]) and not reply["error"] else call
        for call, reply in zip(reference, replies, strict=True)
    ]


def _records(folder: Path, name: str, pattern: str) -> Iterator[tuple[str, Any]]:
    """From upstream's folder of one file each, or from one JSON Lines file of that name."""
    if (folder / name).is_dir():
        yield from ((str(path), read_json(path)) for path in sorted((folder / name).glob(pattern)))
        return
    path = required(folder, f"{name}.jsonl")
    for number, line in enumerate(read_bytes(path).splitlines(), 1):
        if line.strip():
            yield f"{path}:{number}", decode_json(line, path, number)


def _stage(folder: Path, staged: Path) -> None:
    (staged / "db.json").write_text(json.dumps(read_json(required(folder, "db.json"))))
    (staged / "documents").mkdir()
    documents = [document for _, document in _records(folder, "documents", "*.json")]
    if not documents:
        raise InputError(f"{folder}: the knowledge base has no documents")
    for number, document in enumerate(documents):
        (staged / "documents" / f"{number:06}.json").write_text(json.dumps(document))
    if (folder / "prompts").is_dir():
        shutil.copytree(folder / "prompts", staged / "prompts")
        return
    prompts = read_json(packed := required(folder, "prompts.json"))
    with within(packed):
        for name, text in shaped(prompts, dict[str, str]).items():
            path = staged / "prompts" / name
            if Path(name).is_absolute() or ".." in Path(name).parts or not name.endswith(".md"):
                raise InputError(f"{name!r} is not the name of a prompt file")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
