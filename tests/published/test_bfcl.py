import json
import lzma
import re

import pytest
from bfcl_data import AREA, HISTORY, SQUARE, data_folder, stored
from chats import lines, written
from unusable import problems_of

from tracegrade import Model, audit, evaluate, explain, grade, import_traces, load_suite, summarize
from tracegrade.errors import InputError
from tracegrade.testing import MockServer, completion


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACEGRADE_BFCL_PYTHON", raising=False)
    return data_folder(tmp_path / "checkout")


def statuses(run):
    return {attempt.trace.task: attempt.status for attempt in run.attempts()}


def counts(run):
    return {name: (each["numerator"], each["denominator"]) for name, each in summarize(run)["scores"].items()}


def test_a_scripted_model_is_asked_once_with_names_and_types_that_providers_take(data, out):
    replies = {
        "Question simple_python_0": completion(calls=[("shape_area", {"side": 2, "unit": "CM"})]),
        "Question multiple_0": completion(calls=[("rain", {"city": "Newark"})]),
        "Question parallel_0": completion(calls=[("rain", {"city": "Rome"}), ("rain", {"city": "Oslo"})]),
        "Question irrelevance_0": completion(calls=[("shape_area", '{"side": ')]),
        "Question live_relevance_0-0-0": completion(calls=[("rain", {})]),
        "Tell a joke.": completion("Two fish in a", finish_reason="length"),
    }
    with MockServer(lambda body: replies[body["messages"][-1]["content"]]) as server:
        model = Model("openai/mock", base_url=server.url)
        run = evaluate("bfcl", data=data.parents[1], model=model, trials=1, out=out, preflight=False)
    sent = {body["messages"][-1]["content"]: body for body in server.requests}
    assert len(server.requests) == len(sent) == 6
    assert [(each["role"], each["content"]) for each in sent["Tell a joke."]["messages"]] == HISTORY
    (tool,) = (each["function"] for each in sent["Question simple_python_0"]["tools"])
    properties = tool["parameters"]["properties"]
    assert (tool["name"], tool["parameters"]["type"], properties["side"]["type"]) == ("shape_area", "object", "number")
    assert (properties["corner"]["type"], properties["corner"]["items"]["type"]) == ("array", "number")
    before = statuses(run)
    assert [task for task, status in before.items() if status != "passed"] == ["multiple_0"]
    assert counts(run) == {
        "deciding": (5, 6),
        "selecting": (3, 3),
        "populating": (2, 3),
        "broken_abstention": (1, 2),
        "empty_abstention": (0, 2),
    }
    assert statuses(grade(run)) == before
    ((edit,),) = (each["edits"] for each in explain(run)["attempts"])
    assert (edit["kind"], edit["arguments"]) == ("change_arguments", {"city": "New York"})


@pytest.mark.parametrize(("asks_again", "status"), [(False, "passed"), (True, "failed")])
def test_an_own_agent_s_reply_lasts_until_it_is_seen_to_ask_its_model_again(data, out, asks_again, status):
    def agent(conversation, tools):
        conversation.report_usage(10, 5)
        tools.rain(city="Oslo")
        if asks_again:
            conversation.report_usage(10, 5)
        tools.rain(city="Rome")
        return "Done."

    run = evaluate("bfcl", data=data, agent=agent, tags=["parallel"], trials=1, out=out)
    assert statuses(run) == {"parallel_0": status}


def test_audit_finds_only_the_tasks_that_silence_passes(data):
    found = audit("bfcl", data=data)
    assert {(each["task"], each["kind"]) for each in found["findings"]} == {
        ("irrelevance_0", "idle_passes"),
        ("live_irrelevance_0-0-0", "idle_passes"),
    }


def test_the_installed_package_s_data_is_the_default(data, monkeypatch):
    with pytest.raises(InputError, match="pip install --no-deps bfcl-eval"):
        audit("bfcl")
    monkeypatch.syspath_prepend(data.parents[1])
    assert audit("bfcl")["tasks"] == 6


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("BFCL_v4_multiple.json", '\n{"id": "multiple_0"}\n', r"multiple.json:2: .*`question`"),
        ("BFCL_v4_multiple.json", "{", "multiple.json:1: not valid JSON"),
        ("BFCL_v4_multiple.json", "", "the file is empty"),
        ("possible_answer/BFCL_v4_multiple.json", '{"id": "x", "ground_truth": []}', "no answer to multiple_0"),
        ("possible_answer/BFCL_v4_multiple.json", '{"id": "multiple_0", "ground_truth": 3}', "1: ground_truth"),
    ],
)
def test_bad_data_is_named(data, file, text, message):
    (data / file).write_text(text)
    with pytest.raises(InputError, match=message):
        audit("bfcl", data=data, tags=["multiple"])
    if text:
        (problem,) = problems_of(load_suite("bfcl", data)).values()
        assert re.search(message, problem)


def test_answers_with_their_questions_are_scored_whatever_verdict_they_claim(data, tmp_path, out):
    def line(number, side, claimed):
        return {
            "id": f"simple_python_{number}",
            "question": "How large?",
            "function": [AREA],
            "ground_truth": [{"shape.area": {**SQUARE["shape.area"], "side": [3.0]}}],
            "result": stored(("shape_area", {"side": side})),
            "published": {"valid": claimed},
        }

    path = tmp_path / "answers.jsonl.xz"
    path.write_bytes(lzma.compress(lines(line(0, 3, False), line(1, 2, True)).encode()))
    expected = {"simple_python_0": "passed", "simple_python_1": "failed"}
    assert statuses(run := import_traces(path, out)) == expected
    assert counts(run)["populating"] == (1, 2)
    assert statuses(grade(run, "bfcl", data=data)) == expected
    assert statuses(import_traces(path, tmp_path / "other.db", suite="bfcl", data=data)) == expected


@pytest.mark.parametrize(
    ("model", "id", "result", "status"),
    [
        ("m-FC", "simple_python_0", stored(("shape_area", {"side": 2})), "passed"),
        ("m-FC", "simple_0", [{"shape.area": {"side": 2}}], "passed"),
        ("m-FC", "simple_python_0", "[shape.area(side=2)]", "failed"),
        ("m-FC", "irrelevance_0", "[shape.area(side=2)]", "passed"),
        ("m-FC", "irrelevance_0", ["Nothing fits."], "passed"),
        ("m-FC", "irrelevance_0", "Error during inference: timed out", "errored"),
        ("m", "irrelevance_0", "[shape.area(side=2)]", "failed"),
        ("m", "simple_python_0", "[shape.area(side=1+1, corner=(0.0, 1.0))]", "passed"),
        ("m", "simple_python_0", "[shape.area(side=2, marks=(1.0,))]", "failed"),
        ("m", "simple_python_0", "[shape.area(side=2, unit={(1, 2): b'x', 3: 1e999}, **k)]", "failed"),
        ("m", "simple_python_0", "[shape_area(side=2)]", "failed"),
        ("m", "simple_python_77", "[shape.area(side=2)]", "unscored"),
    ],
)
def test_result_files(data, tmp_path, out, model, id, result, status):
    path = written(tmp_path / "result" / model / "non_live" / "BFCL_v4_x_result.json", {"id": id, "result": result})
    run = import_traces(path, out, suite="bfcl", data=data)
    assert [*statuses(run).values(), *statuses(grade(run)).values()] == [status, status]


def test_a_result_folder_gives_one_suite_s_answers(data, tmp_path, out):
    folder = tmp_path / "result" / "m-FC"
    usage = {"input_token_count": 30, "output_token_count": 4, "latency": 0.5}
    written(folder / "live" / "a.json", {"id": "live_irrelevance_0-0-0", "result": "No.", **usage})
    written(folder / "non_live" / "b.json", {"id": "parallel_0", "result": stored(("rain", {"city": "Oslo"}))})
    written(folder / "non_live" / "c.json", {"id": "simple_java_0", "result": "x"})
    written(folder / "multi_turn" / "d.json", {"id": "multi_turn_base_0", "result": [["x"]]})
    with pytest.raises(InputError, match="choose one with --suite"):
        import_traces(folder, out)
    with pytest.raises(InputError, match=r"scored with --suite bfcl: .*--data"):
        import_traces(folder / "live", out)
    run = import_traces(folder, out, suite="bfcl", data=data)
    assert statuses(run) == {"live_irrelevance_0-0-0": "passed", "parallel_0": "failed"}
    trace = run.attempt("live_irrelevance_0-0-0").trace
    assert ([event.text for event in trace.events], trace.usage.tokens) == ([text for _, text in HISTORY] + ["No."], 34)
    report = json.dumps(summarize(run))
    assert "c.json are of categories that no suite here has" in report
    assert "need --suite bfcl-multi-turn are left out" in report
    ((edit,),) = (each["edits"] for each in explain(run)["attempts"])
    assert (edit["kind"], edit["arguments"]) == ("insert", {"city": "Rome"})
