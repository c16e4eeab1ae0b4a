"""One run of an instance's tests on a patch, in a fresh checkout."""

import contextlib
import shlex
from pathlib import Path
from typing import NamedTuple

from ...errors import InfrastructureError
from . import scripts, witness
from .checkout import Checkout
from .git import GitRefused
from .logs import Statuses, with_failed_subtests
from .patches import sections
from .protection import split_patch
from .rules import is_void
from .runners import command_of, runner_of
from .stage import Stage

SECONDS = {"verified": 1800, "pro": 3600, "live": 9000}  # as upstream

_FOLDER = "$TMPDIR/testing"


class TestRun(NamedTuple):
    statuses: Statuses
    witnessed: frozenset[str] = frozenset()  # the row's tests that the framework itself saw pass
    left_out: tuple[str, ...] = ()  # paths of the patch
    problem: str | None = None  # why the statuses do not count
    tail: str = ""


def seconds_for(stage: Stage) -> float:
    return stage.site.timeout or SECONDS[stage.variant]


def run_tests(stage: Stage, patch: str, scripts_folder: Path) -> TestRun:
    """Raises InfrastructureError for what the patch cannot have caused."""
    row = stage.row
    with contextlib.closing(Checkout(stage, seconds_for(stage))) as copy:
        copy.fill()
        test_files = _put_tests_in(copy, stage)
        kept, left_out = split_patch(
            patch, reference=row.patch, test_files=test_files, installed=stage.installed_modules()
        )
        try:
            if kept:
                copy.store.apply(kept)
        except GitRefused as refusal:
            return TestRun({}, problem=f"the patch does not apply: {refusal}")
        return _run(copy, stage, scripts_folder)._replace(left_out=tuple(left_out))


def _put_tests_in(copy: Checkout, stage: Stage) -> list[str]:
    """Before the patch, which therefore cannot be why they do not apply. Gives their paths."""
    commit, paths, _ = scripts.pro_set_up(stage.row)
    try:
        if commit and copy.store.has(commit):
            copy.store.take_files(commit, paths)
            return paths
        if parts := sections(stage.row.test_patch):
            copy.store.apply("".join(part.text for part in parts))
        elif commit:
            raise InfrastructureError(f"the source lacks the tests' commit {commit}, and the row has no test_patch")
    except GitRefused as refusal:
        raise InfrastructureError(f"the row's tests do not apply to {stage.site.source}: {refusal}") from None
    return [path for part in parts for path in (part.path, part.old_path)]


def _run(copy: Checkout, stage: Stage, scripts_folder: Path) -> TestRun:
    row, is_ours = stage.row, stage.variant == "verified"
    (folder := copy.temporary / "testing").mkdir()
    witness.install(
        folder,
        runner_of(row).framework if is_ours else "pytest",
        by_itself=not is_ours or bool(stage.site.test_command),
    )
    pro = scripts.pro_scripts(scripts_folder, row) if stage.variant == "pro" else None
    if pro:
        (folder / "run_script.sh").write_bytes(pro.run.encode())
        chosen = shlex.quote(",".join(row.selected_test_files_to_run))
        script = (
            f'{scripts.pro_set_up(row)[2]}\nbash "{_FOLDER}/run_script.sh" {chosen} >"{_FOLDER}/out" 2>"{_FOLDER}/err"'
        )
    elif is_ours:
        script = f'exec >"{_FOLDER}/out" 2>&1\n{command_of(row, stage.site.test_command)}'
    else:
        script = scripts.live_script(row, f'"{_FOLDER}/out"')
    (folder / "script").write_bytes(script.encode())
    built = copy.build()  # as upstream, the tests run even if it fails
    finished = copy.run(
        f'TRACEGRADE_WITNESS=1 PYTHONPATH="{_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}" bash "{_FOLDER}/script"'
    )
    output, errors, record = (scripts.left_in(folder / name) for name in ("out", "err", witness.RECORD))
    shown = (built.output if built.status != 0 else "") + ((output[-2000:] + errors[-2000:]).strip() or finished.output)
    tail = "\n".join(shown.strip().splitlines()[-12:])[-1200:]
    if finished.status is None:
        return TestRun({}, problem=f"the tests were {finished.ending}", tail=tail)
    try:
        if pro:
            statuses = scripts.pro_statuses(stage, pro.parser, output, errors)
        else:
            statuses = runner_of(row).parse(output) if is_ours else scripts.live_statuses(stage, output)
    except scripts.ParserFailed as failure:
        return TestRun({}, problem=f"the row's parser failed: {failure}", tail=tail)
    if not is_ours:  # the row's own parser may know nothing of subtests
        statuses = with_failed_subtests(statuses, f"{output}\n{errors}")
    if is_ours and is_void(finished.status, statuses):
        return TestRun({}, problem=f"the tests ended with {finished.ending}, and their log names no failure", tail=tail)
    return TestRun(statuses, witness.seen_to_pass(record, [*row.fail_to_pass, *row.pass_to_pass]), tail=tail)
