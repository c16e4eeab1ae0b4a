"""The file fuzzer's sound inputs, each with the entry point that reads it."""

import io
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import bfcl_data
import fuzz_files_suites as suites
import fuzz_files_traces as traces
from fuzz_files_mutations import zipped
from judging import by_keyword, echo, echo_suite, judge_at
from shop import make_shop

import tracegrade
from tracegrade.published.collector import TaskCollector
from tracegrade.published.gaia2.scenarios import read_scenarios
from tracegrade.published.harbor.task_folder import layout_of, read_task
from tracegrade.testing import MockServer

SHOP = make_shop()  # made once: its tools' schemas cost more than reading a task file
SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
_SHARED_TRACES = (
    *("anthropic-messages/*.json", "atif/fixtures/m*.json", "atif/fixtures/v17*.json", "openai-chat/*.json"),
    *("atof/conversion-pairs/exmp0[24]_atof.jsonl", "atof/claude*", "otel/any-agent/*.json"),
    *("otel/flat-spans/[cp]*.json", "langfuse/claude*.json"),
)
_EXPORTS = ("atif", "otlp", "csv", "jsonl", "parquet", "chat")


class Seed(NamedTuple):
    name: str
    files: dict[str, bytes]  # one of them is damaged
    use: Callable  # takes their folder and a number that chooses among options; returns what --json would print


def encoded(name, content):
    if name.endswith(".jsonl") and isinstance(content, list):
        content = "".join(json.dumps(line) + "\n" for line in content)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def all_seeds(home):
    """`home` is an empty folder, for the runs and suites that the inputs refer to."""
    with MockServer(by_keyword) as server:
        suite = echo_suite({"refund": "sorry, thanks", "idle": "idle"})
        tracegrade.evaluate(suite, agent=echo, judge=judge_at(server), trials=1, out=home / "judged.db")
    for name, files, use in (*_traces(home, suite), *_tables(home), *_suites(home)):
        yield Seed(name, {file: encoded(file, content) for file, content in files.items()}, use)


def _imported(folder, choice, *, inputs=None, **options):
    out = folder.with_name("run.db")
    paths = list(folder.iterdir())
    inputs = inputs or (paths[0] if len(paths) == 1 else folder)
    run = tracegrade.import_traces(inputs, out, skip_bad=choice % 5 == 4, **options)
    shown = [tracegrade.show(run, task) for task in {each.trace.task for each in run.attempts()}]
    summary = tracegrade.summarize(run)
    format = _EXPORTS[choice % len(_EXPORTS)]
    table = ("attempts", "steps", "calls")[choice // 30 % 3] if format in ("csv", "jsonl", "parquet") else None
    return summary, shown, tracegrade.export(run, folder.with_name("export"), format=format, table=table)


def _traces(home, suite):
    for make in (traces.chats, traces.request_log, traces.responses, traces.atof, traces.flat_spans):
        yield make.__name__, {"traces.jsonl": make()}, _imported
    for name in ("anthropic", "tau_bench", "tau2", "inspect_log", "langfuse", "otlp", "jaeger", "swe_agent"):
        yield name, {"traces.json": getattr(traces, name)()}, _imported
    yield "atif", {"a.json": traces.atif(continued_trajectory_ref="b.json"), "b.json": traces.atif()}, _imported
    yield "harbor_job", traces.harbor_job(), _imported
    log = traces.inspect_log()
    members = {"header.json": json.dumps({"eval": log["eval"]}), "samples/1.json": json.dumps(log["samples"][0])}
    yield "inspect_archive", {"log.eval": zipped(members)}, _imported
    yield "chats_replayed", {"traces.jsonl": traces.chats()}, partial(_imported, suite=suite)
    yield "tau2_replayed", {"traces.json": traces.tau2()}, partial(_imported, suite=suite)
    tracegrade.export(home / "judged.db", home / "own.atif")
    tracegrade.export(home / "judged.db", home / "own.otlp.json")
    yield "own_atif", _files_in(home / "own.atif"), _imported
    yield "own_otlp", {"own.json": (home / "own.otlp.json").read_bytes()}, _imported
    results = (bfcl_data.stored(("shape_area", {"side": 2.0, "marks": [1.0]})), "[shape.area(side=2.0, marks=[1.0])]")
    rows = [{"id": "simple_python_0", "result": each, "input_token_count": 9, "latency": 0.5} for each in results]
    asked = bfcl_data.asked("simple_python_0", [bfcl_data.AREA]) | {"ground_truth": [bfcl_data.SQUARE]}
    yield "bfcl_answers", {"model.jsonl": [row | asked for row in rows]}, _imported
    bfcl = tracegrade.load_suite("bfcl", bfcl_data.data_folder(home))
    yield "bfcl_results", {"model.jsonl": rows}, partial(_imported, suite=bfcl)
    for path in (path for pattern in _SHARED_TRACES for path in sorted(SHARED.glob(f"traces/{pattern}"))):
        yield f"shared_{path.stem}", {path.name: path.read_bytes()}, _imported


def _files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _only(folder):
    return next(folder.iterdir())


def _tables(home):
    run, chats = home / "judged.db", home / "chats.jsonl"
    chats.write_bytes(encoded(chats.name, traces.chats()))

    def outcomes(folder, choice):
        return _imported(folder, choice, inputs=chats, outcomes=_only(folder))

    def labels(folder, choice):
        return tracegrade.calibrate(shutil.copy(run, folder.with_name("run.db")), _only(folder))

    def calibration(folder, choice):
        file = _only(folder)
        return tracegrade.summarize(run, calibration=file), tracegrade.gate(run, min_success=0.5, calibration=file)

    def gate(folder, choice):
        shutil.copy(run, folder.with_name("main.db"))
        return tracegrade.gate(run, _only(folder))

    def tickets(folder, choice):
        return tracegrade.draft(_only(folder), folder.with_name("tasks.yaml"), skip_bad=choice % 2 == 1)

    yield "outcomes_csv", {"results.csv": "task,trial,result\nrefund,0,pass\nrefund,1,50%\n"}, outcomes
    yield "outcomes_json", {"results.jsonl": [{"task": "refund", "trial": n, "reward": n} for n in (0, 1)]}, outcomes
    yield "labels", {"labels.csv": suites.LABELS}, labels
    (home / "labels.csv").write_text(suites.LABELS)
    tracegrade.calibrate(shutil.copy(run, home / "labelled.db"), home / "labels.csv", out=home / "judge.json")
    yield "calibration", {"judge.json": (home / "judge.json").read_bytes()}, calibration
    yield "gate", {"gate.toml": suites.GATE}, gate
    rows = [list(suites.TICKETS[0]), *(list(ticket.values()) for ticket in suites.TICKETS)]
    yield "tickets_csv", {"tickets.csv": "".join(",".join(map(str, row)) + "\n" for row in rows)}, tickets
    yield "tickets_json", {"tickets.jsonl": [{"fields": ticket} for ticket in suites.TICKETS]}, tickets
    yield "tickets_xlsx", {"tickets.xlsx": _workbook(rows)}, tickets


def _workbook(rows):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def parquet(rows):
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def _suites(home):
    def task_file(folder, choice):
        file = _only(folder)
        (folder / "env.py").write_text("from fuzz_files_seeds import SHOP as shop\n")
        return [task.id for task in tracegrade.load_suite(file).tasks]

    def published(name, folder, choice):
        return [task.id for task in tracegrade.load_suite(name, folder).tasks]

    def harbor(folder, choice):
        return published("harbor", folder, choice), layout_of(read_task(folder)).needs_image

    def gaia2(folder, choice):  # the rest of its loader is the upstream package's
        return [scenario.id for scenario in read_scenarios(folder, TaskCollector("gaia2"))]

    yield "tasks_yaml", {"tasks.yaml": suites.TASKS_YAML}, task_file
    yield "tasks_json", {"tasks.json": suites.TASK_FILE}, task_file
    yield "tasks_jsonl", {"tasks.jsonl": suites.TASK_FILE["tasks"]}, task_file
    yield "tasks_csv", {"tasks.csv": suites.tasks_csv()}, task_file
    for domain in ("retail", "airline"):
        yield f"suite_tau2_{domain}", suites.tau2(domain), partial(published, f"tau2-{domain}")
    yield "suite_bfcl", _files_in(home / "bfcl_eval" / "data"), partial(published, "bfcl")
    yield "suite_harbor", suites.HARBOR, harbor
    for variant, row in suites.SWE_BENCH.items():
        yield f"suite_swe_{variant}", {"rows.jsonl": [row]}, partial(published, f"swe-bench-{variant}")
    rows = parquet([suites.SWE_BENCH["verified"]])
    yield "suite_swe_parquet", {"rows.parquet": rows}, partial(published, "swe-bench-verified")
    yield "suite_pinchbench", {"tasks/task_1.md": suites.PINCHBENCH, "assets/a": "1"}, partial(published, "pinchbench")
    row = {"category": "search", "data": json.dumps(suites.GAIA2)}
    yield "suite_gaia2", {"one.json": suites.GAIA2, "rows.jsonl": [row], "rows.parquet": parquet([row])}, gaia2
