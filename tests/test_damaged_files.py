"""A short run of the file fuzzer, and one input for each kind of fault that has been mended."""

import io
import re
import sys
import zipfile
from pathlib import Path

import pytest

from tracegrade import InputError
from tracegrade._util.files import read_text

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks" / "faults"))

import fuzz_files
from fuzz_files_mutations import zipped
from fuzz_files_seeds import Seed, all_seeds, parquet
from fuzz_files_suites import GAIA2

HUGE, LONG_NAME, DEEP_PATH = "9" * 400, "a" * 300, "a/" * 3000
TEXT_BOMB = f"[&t {'x' * 20_000}, &u [{'*t, ' * 100}], &v [{'*u, ' * 100}]]"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return {sample.name: sample for sample in all_seeds(tmp_path_factory.mktemp("samples"))}


@pytest.fixture
def use(samples, tmp_path):
    def with_change(name, change, only=""):
        files = {file: change(data) if only in file else data for file, data in samples[name].files.items()}
        assert files != samples[name].files
        fuzz_files.write(files, tmp_path / "input")
        return samples[name].use(tmp_path / "input", 0)

    return with_change


def replacing(pattern, new):
    return lambda data: re.sub(pattern, lambda _: new, data.decode()).encode()


def test_damaged_files_give_no_traceback_and_no_hang():
    assert "no traceback, no hang" in fuzz_files.check(0, "short")


def crash():
    raise KeyError


def spin():
    while True:
        pass


@pytest.mark.parametrize(("fault", "said"), [(crash, "KeyError"), (spin, "Hang")])
def test_the_fuzzer_saves_and_names_an_input_that_fails(fault, said, monkeypatch, tmp_path):
    def read(folder, choice):
        return (folder / "a.json").read_bytes() == b"[1]" or fault()

    monkeypatch.setattr(fuzz_files, "all_seeds", lambda _: [Seed("faulty", {"a.json": b"[1]"}, read)])
    monkeypatch.setattr(fuzz_files, "CPU_SECONDS", 0.05)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(AssertionError, match=said) as caught:
        fuzz_files.check(0, "short")
    assert Path(str(caught.value).rpartition("the input is ")[2]).read_bytes() != b"[1]"


REFUSED = [
    ("own_atif", r'"started_at": [\d.]+', '"started_at": 1e18', "its started_at is 1e\\+18"),
    ("own_atif", r'"seconds": [\d.e-]+', '"seconds": 1e308', "its seconds is"),
    ("own_atif", r'"turn": \d+', f'"turn": {HUGE}', "its turn is"),
    ("own_atif", r'"reference_calls": \d+', '"reference_calls": 0', "of 0 reference calls"),
    ("own_otlp", r'\\"input\\":\d+', r"\"input\":-5", "its input is -5"),
    ("tau2", '"amount": 25', '"amount": NaN', "nan is not a JSON number"),
    ("tau_bench", '"amount": 25', '"amount": Infinity', "inf is not a JSON number"),
    ("jaeger", '"duration": 5', f'"duration": {HUGE}', "span 1: startTime or duration"),
    ("tasks_json", '"version": 1', f'"version": {HUGE}', "upgrade it"),
    ("tasks_json", r"a\+", "a{99999999999}", "not a valid pattern"),
    ("tasks_json", r"a\+", "(" * 3000, "not a valid pattern"),
    ("tasks_yaml", "done", TEXT_BOMB, "aliases repeat more than"),
    ("tasks_yaml", "done", "[" * 20_000, "tasks.yaml:13: nested more than 100"),
    ("tasks_yaml", "env.py", f"{LONG_NAME}.py", "there is no file"),
    ("tasks_yaml", "env.py", f"harbor\ndata: {LONG_NAME}", "no such folder or file"),
    ("suite_tau2_airline", '"economy": 9', '"first": 9', "action 3, update_reservation_flights, cannot be run"),
    ("suite_harbor", "cpus = 1", f"cpus = {'9' * 5000}", "does not fit in 64 bits"),
    ("suite_harbor", "agent.timeout_sec = 60", f"agent.user = 0x{'f' * 5000}", "does not fit in 64 bits"),
    ("suite_harbor", "agent.timeout_sec", "a." * 20_000 + "a", "nested too deeply"),
    ("suite_harbor", '"/app"', f'"/{DEEP_PATH}"', "more than 50 folders deep"),
    ("suite_pinchbench", "source: a", f"source: {LONG_NAME}", "is missing"),
    ("suite_pinchbench", "```python[^`]*```", "```python\n" * 50_000, "holds no Python fence"),
    ("suite_swe_verified", "acme/bill", f"a/{'a' * 200_000}!", "repo must be owner/name"),
]


@pytest.mark.parametrize(("sample", "pattern", "new", "said"), REFUSED, ids=[f"{row[0]}: {row[3]}" for row in REFUSED])
def test_a_value_out_of_bounds_is_refused(use, sample, pattern, new, said):
    with pytest.raises(InputError, match=said):
        use(sample, replacing(pattern, new))


@pytest.mark.parametrize(
    ("sample", "time"), [("langfuse", "0001-01-01T00:00:00+23:59"), ("atif", "9999-12-31T23:59:59.999999Z")]
)
def test_a_time_at_the_calendars_end_is_unknown(use, sample, time):
    _, (shown,), exported = use(sample, replacing(r"2026-01-01T00:00:\d\dZ", time))
    assert (shown["seconds"], exported["written"]) == (None, 1)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (f"WORKDIR {DEEP_PATH}", "folders deep"),
        (f"COPY {'*/' * 3000} b", "folders deep"),
        ("ENV A $A$A$A$A\n" * 30, "variables expand to more than"),
        (f"COPY {'[' * 3000}", "nested more than"),
        (f"COPY {LONG_NAME} b", "too long"),
    ],
    ids=range(5),
)
def test_a_dockerfile_beyond_the_limits_needs_its_image(use, lines, said):
    _, needs = use("suite_harbor", lambda data: data + lines.encode(), "Dockerfile")
    assert said in needs[0]


def test_an_archive_of_endless_folders_is_refused(use):
    with pytest.raises(InputError, match="folders nest more than 100"):
        use("inspect_archive", lambda _: zipped({"a/" * 990 + "x.json": "{}"}))


def test_a_workbook_with_a_far_away_row_is_refused(use, monkeypatch):
    def moved(data):
        with zipfile.ZipFile(io.BytesIO(data)) as book:
            far = replacing('<row r="3"', '<row r="999999999999"')
            return zipped({name: far(book.read(name)) for name in book.namelist()})

    monkeypatch.setattr("tracegrade.drafting.tickets._MAX_ROWS", 1000)
    with pytest.raises(InputError, match="more than the limit of 1,000 rows"):
        use("tickets_xlsx", moved)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: data.replace(b"search", b"\xffearch"), "cannot be read as Parquet"),
        (lambda _: parquet([{"data": GAIA2 | {"apps": [{"name": b"Mail"}]}}]), "its data column is not JSON"),
    ],
)
def test_parquet_that_holds_no_text_is_refused(use, change, said):
    with pytest.raises(InputError, match=said):
        use("suite_gaia2", change, ".parquet")


def test_a_name_that_no_file_can_have_is_refused():
    with pytest.raises(InputError, match="cannot be read"):
        read_text(Path("a\0b"))
