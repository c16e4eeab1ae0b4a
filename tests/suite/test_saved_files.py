"""Files as editors and spreadsheets save them."""

import csv
import io
import json
from pathlib import Path

import pytest

from tracegrade._util.documents import read_bytes
from tracegrade._util.files import read_text
from tracegrade.errors import InputError

PROMPT = "Refund José\u2019s order; it was €25,\nplease."
ROWS = [
    ["id", "prompt", "expect", "never_says", "tags", "notes"],
    ["007", PROMPT, '{"/orders/A1/refunded": 25.50}', "no, sorry", "money, easy", "anything"],
    ["1.10", "[urgent] Hi", "", '["a", 5]', "", ""],
]
TASKS = [
    {
        "id": "007",
        "prompt": PROMPT,
        "expect": {"/orders/A1/refunded": 25.5},
        "never_says": ("no, sorry",),
        "tags": ("money", "easy"),
    },
    {"id": "1.10", "prompt": "[urgent] Hi", "expect": None, "never_says": ("a", 5), "tags": ()},
]


def table(rows=ROWS, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def contents(suite):
    return [{key: getattr(task, key) for key in TASKS[0]} for task in suite.tasks]


FILES = {
    "t.CSV": table(),
    "t.tsv": table(delimiter="\t"),
    "t.json": json.dumps({"version": 1, "tasks": TASKS}, ensure_ascii=False, indent=2),
    "t.yaml": json.dumps(TASKS, ensure_ascii=False, indent=2),
    "t.jsonl": "\n\n".join(json.dumps(task, ensure_ascii=False) for task in TASKS),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_encodings_and_line_endings_change_nothing(load, name, encoding, newline):
    assert contents(load(name, FILES[name].replace("\n", newline).encode(encoding))) == TASKS


LAYOUTS = {
    "semicolons": table(delimiter=";"),
    "separator-line": "sep=;\n" + table(delimiter=";"),
    "title": table([["Refund tasks, May"], ["Notes", "draft"], [], *ROWS]),
    "blank-rows": table([ROWS[0], [], ROWS[1], [""] * 6, ROWS[2], []]),
    "header-spelling": table([[" ID", "Prompt ", "EXPECT", "Never says", "Tags", "Description"], *ROWS[1:]]),
    "empty-columns": table([["", *row, ""] for row in ROWS]),
    "short-row": table([*ROWS[:2], ROWS[2][:4]]),
    "repeated-header": table([*ROWS[:2], ROWS[0], ROWS[2]]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tables_layout_changes_nothing(load, layout):
    assert contents(load("t.csv", LAYOUTS[layout])) == TASKS


def test_a_very_long_cell_is_read(load):
    assert len(load("t.csv", f"id,prompt,says\nt,{'a' * 200_000},x\n").tasks[0].prompt) == 200_000


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [
        ("cp1252", "Zoë paid £5 for the “café” set"),
        ("cp1250", "Vraťte objednávku, pane Dvořáku"),
        ("cp1251", "Где моя посылка"),
        ("cp1253", "Επιστροφή χρημάτων"),
        ("cp932", "注文を返金してください"),
        ("gbk", "请给我的订单退款"),
        ("cp949", "주문을 환불해 주세요"),
        ("utf-16-le", "José"),
    ],
)
def test_a_code_page_is_read_as_it_was_typed(write, encoding, prompt):
    text = f"id,prompt,says\nt,Where is my order,shipped\nu,{prompt},done\n"
    path = Path(write("t.csv", text.encode(encoding)))
    assert read_text(path) == read_bytes(path).decode() == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(write, encoding):
    text = "Where is my order\n" * 40_000 + "Zoë paid €5\n"
    path = Path(write("t.txt", text.encode(encoding)))
    assert read_text(path)[-30:] == read_bytes(path).decode()[-30:] == text[-30:]


ODD_TEXTS = ["id\n\u200b", "naïve \u200b A1", "日本語 😀 Привет", "# coding: latin-1\né", "", "a" * 300_000 + "é"]
ODD_TEXTS += [
    "+ZeVnLIqe-",
    "~{ab~}",
    "\x1b[31mréd\x1b[0m",
    "\x1b$B",
    '<meta charset="cp500">',
    '<meta charset="utf-16">',
]


@pytest.mark.parametrize("text", ODD_TEXTS, ids=range(len(ODD_TEXTS)))
def test_valid_utf8_is_never_read_as_something_else(write, text):
    assert read_text(Path(write("t.txt", text.encode()))) == text


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("t.csv", b"\x89PNG\r\n\x1a\n\x00\x00", "save it as UTF-8"),
        ("t.csv", b"PK\x03\x04\x14\x00\x00", "binary"),
        ("t.xlsx", b"PK\x03\x04", "save a spreadsheet as .csv"),
    ],
)
def test_what_is_not_readable_text_is_refused(refusal, name, data, cause):
    assert cause in refusal(name, data)


def test_a_file_over_the_limit_is_refused(write):
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(Path(write("t.txt", "x" * 11)), max_bytes=10)
