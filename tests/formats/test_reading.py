"""Encodings, compression, limits and bad input."""

import bz2
import gzip
import json
import lzma

import msgspec
import pytest
from oddities import with_each_value_replaced

from tracegrade._util import documents
from tracegrade.errors import InputError
from tracegrade.formats.reading import read_file

CALL = {"id": "c", "function": {"name": "get_order_details", "arguments": '{"order_id": "#1"}'}}
TAU_BENCH = [
    {
        "task_id": 3,
        "trial": 0,
        "reward": 0.0,
        "info": {
            "task": {"actions": [{"name": "think", "kwargs": {}}], "outputs": ["5"]},
            "reward_info": {"info": {"r_actions": 0.0, "outputs": {"5": False}}},
        },
        "traj": [
            {"role": "user", "content": "Où est ma commande ?"},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "{}"},
        ],
    }
]
ACTION = {"name": "think", "arguments": {}, "requestor": "user", "compare_args": []}
TAU2 = {
    "info": {"num_trials": 1, "agent_info": {"llm": "m"}, "environment_info": {"domain_name": "retail"}},
    "tasks": [{"id": "3", "evaluation_criteria": {"actions": [ACTION], "reward_basis": ["ACTION"]}}],
    "simulations": [
        {
            "task_id": "3",
            "trial": 0,
            "duration": 2.5,
            "agent_cost": 0.5,
            "termination_reason": "infrastructure_error",
            "info": {"error": "down"},
            "reward_info": {"reward": 0.0, "action_checks": [{"action": ACTION, "action_match": False}], "info": {}},
            "messages": [
                {"role": "assistant", "content": "Hi", "usage": {"prompt_tokens": 1}, "cost": 0.5},
                {"role": "user", "tool_calls": [{"id": "c", "name": "think", "arguments": {"a": 1}}]},
                {"role": "tool", "tool_messages": [{"role": "tool", "id": "c", "content": "", "error": True}]},
            ],
        }
    ],
}
TEXT = json.dumps(TAU_BENCH, ensure_ascii=False, indent=1)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_compression_and_encoding_are_told_by_content(read, compress, encoding):
    imported = read(compress(TEXT.encode(encoding)))
    assert imported.traces[0].events[0].text == "Où est ma commande ?"
    assert imported == read(TAU_BENCH)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "results.json: the file is empty"),
        (b"[]", "holds no attempts"),
        (b'{"simulations": []}', "holds no attempts"),
        (b'{"rows": 1}', "not a known trace format; expected tau-bench"),
        (b'[\n{"traj": ]', "results.json:2: not valid JSON at column 10"),
        (b"{}\n{}\n", "results.json:2: .*more follows the first JSON document"),
        (b'\xef\xbb\xbf[\n"caf\xe9"]', "results.json"),
        (lzma.compress(TEXT.encode())[:-20], "cannot be read"),
        (gzip.compress(TEXT.encode())[:10] + b"\xff" * 50, "cannot be read"),
        (b"BZh9 is not bzip2", "cannot be read"),
        (b"[" * 100_000, "nested more than 100 levels"),
        (b"[" * 150 + b"]" * 150, "nested more than 100 levels"),
        (b"[" + b"9" * 5000 + b"]", "digits"),
        ([*TAU_BENCH, {"task_id": 4, "traj": []}], "results.json: record 2: .*`reward`"),
        ([{**TAU_BENCH[0], "reward": float("nan")}], "record 1: its reward is nan"),
        ([{**TAU_BENCH[0], "traj": [{"role": "robot"}]}], r"record 1: .*'robot'.*traj\[0\]"),
        ([{**TAU_BENCH[0], "traj": [{"role": "tool"}]}], "record 1: message 1 is a tool's reply, but no call"),
        (TAU_BENCH * 2, "records 1 and 2 are both task '3', trial 0"),
        ([*TAU_BENCH, {**TAU_BENCH[0], "trial": None}], "record 2 has no trial number"),
        ({**TAU2, "simulations": TAU2["simulations"] * 2}, "records 1 and 2 are both task '3', trial 0"),
        ({"simulation_index": [{"id": "a"}]}, "kept in separate files"),
        ({"simulations": [{"task_id": "1", "messages": None, "ticks": [{}]}]}, "record 1: .*voice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_file(tmp_path / "absent.json")
    with pytest.raises(InputError, match="cannot be read"):
        read_file(tmp_path)


def test_the_size_limit_is_on_the_decompressed_bytes(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="more than the limit of 1 MiB"):
        read(gzip.compress(b" " * 2**22))


def test_half_a_surrogate_pair_can_still_be_stored(read):
    trace = read([{**TAU_BENCH[0], "traj": [{"role": "user", "content": "cut \ud83d, whole \U0001f600"}]}]).traces[0]
    assert trace.events[0].text == "cut ?, whole \U0001f600"


@pytest.mark.parametrize("document", [TAU_BENCH, TAU2], ids=["tau-bench", "tau2"])
@pytest.mark.parametrize("odd", [None, True, -1, 10**400, float("inf"), "", "x", [], [None], {}, {"a": []}], ids=type)
def test_any_value_anywhere_is_read_or_refused(read, document, odd):
    for changed in with_each_value_replaced(document, odd):
        try:
            traces = read(changed).traces
        except InputError as error:
            assert "results.json: " in str(error)
        else:
            assert msgspec.json.decode(msgspec.json.encode(traces), type=list[type(traces[0])]) == traces
