"""The example apps and the tutorial, as they stand, with a scripted model."""

import json
import re
import shutil
import socket

import pytest
from app_model import in_order
from command import shell
from manual import ROOT, blocks

import tracegrade
from tracegrade import call

EXAMPLES = ROOT / "examples"


def test_the_tutorial_prints_what_it_says(tmp_path):
    shutil.copytree(EXAMPLES / "app", tmp_path / "examples/app")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    (tmp_path / "tasks.txt").write_text(blocks("docs/tutorial.md", "python")[0])
    start, init, *rest = blocks("docs/tutorial.md", "sh")
    edit = "! tracegrade run evals.py 2>&1\nsed -i.bak '/^context =/,$d' evals.py; cat ../tasks.txt >> evals.py\n"
    script = start.replace("8000", port).replace(" && ", "\n") + "trap 'kill %1' EXIT\n" + init + edit + "".join(rest)
    printed = " ".join(shell(script, tmp_path, OPENAI_API_KEY="none").split())
    for line in "".join(blocks("docs/tutorial.md", "text")).splitlines():
        assert line.strip() in printed
    assert "Still missing: the card to pass to the app" in printed and "no faults found" in printed


@pytest.mark.heavy
def test_a_langgraph_app_with_parallel_sub_graphs(model, out):
    suite = tracegrade.load_suite(EXAMPLES / "langgraph_app/evals.py")
    scripts = {task.prompt: in_order(*task.reference) for task in suite.tasks}
    not_hers = suite.tasks[2]
    scripts[not_hers.prompt] = in_order(
        call("extend_stay", code="H-8", extra_nights=1), *not_hers.reference, say="H-8 is not yours."
    )

    def decide(request):
        if request.output_schema:
            return json.dumps({"rail": "train" in request.user_text, "hotel": "night" in request.user_text}), []
        return scripts[request.user_text](request)

    model.decide = decide
    run = tracegrade.evaluate(suite, out=out, trials=1, concurrency=1)
    train, both, refused = run.attempts()
    assert [each.status for each in (train, both, refused)] == ["passed"] * 3
    made = {each.tool: (step.agent, step.started_by, each.changes) for step in both.trace.steps for each in step.calls}
    assert made["list_stays"][:2] == made["extend_stay"][:2] != made["move_ticket"][:2] == made["list_tickets"][:2]
    assert {started_by for _, started_by, _ in made.values()} == {None}
    assert [change.path for change in made["move_ticket"][2]] == ["/tickets/T-41/day"]
    assert sorted(change.path for change in made["extend_stay"][2]) == ["/hotels/requests/0", "/stays/H-7/nights"]
    assert refused.trace.calls[0].error == "tool_error"
    assert [bool(step.text) for step in both.trace.steps] == [*[False] * 7, True]

    wrong = call("move_ticket", code="T-41", day="2030-05-06")
    scripts[suite.tasks[1].prompt] = in_order(wrong, *suite.tasks[1].reference[:2])
    failed = tracegrade.evaluate(suite, tasks=["both"], out=out.with_name("wrong.db"), trials=1)
    [explained] = tracegrade.explain(failed, suite=suite)["attempts"]
    assert [(edit["kind"], edit["arguments"]["day"]) for edit in explained["edits"]] == [
        ("change_arguments", "2030-06-05")
    ]


def test_a_streamed_loop_on_messages_with_parallel_calls_and_a_confirmation(model, out):
    suite = tracegrade.load_suite(EXAMPLES / "anthropic_app/evals.py")
    delivery, confirmed, _ = (list(task.reference) for task in suite.tasks)
    count, write_off = confirmed
    hasty = [count, write_off, "Are you sure?", write_off]
    model.decide = in_order(delivery[:2], delivery[2:], "Done.", *hasty, "Done.", *hasty, "CHAIN-11 stays.")
    run = tracegrade.evaluate(suite, out=out, trials=1, concurrency=1)
    parallel, twice, declined = run.attempts()
    assert [each.status for each in (parallel, twice, declined)] == ["passed"] * 3
    assert [[change.path for change in each.changes] for each in parallel.trace.steps[1].calls] == [
        ["/parts/TUBE-28/units"],
        ["/parts/BELL/units"],
    ]
    assert [(each.turn, each.error) for each in twice.trace.calls[1:]] == [(1, "tool_error"), (2, None)]
    assert all(body["stream"] for _, body in model.requests) and twice.trace.usage.cost > 0
    tracegrade.export(run, lines := out.with_name("train.chat.jsonl"))
    assert [len(json.loads(line)["messages"]) for line in lines.read_text().splitlines()] == [9, 11, 11]


@pytest.mark.parametrize(
    ("example", "line"),
    [
        ("app", 'reply(card=conversation.context["card"], messages=conversation.messages)'),
        ("langgraph_app", 'answer(traveller=conversation.context["traveller"], messages=conversation.messages)'),
        ("anthropic_app", '"".join([part async for part in chat(session_id=conversation.attempt, text=conversation.'),
    ],
)
def test_init_finds_the_entry_point_of_each_example(tmp_path, example, line):
    written = tracegrade.init_app(EXAMPLES / example, tmp_path)
    assert line in (tmp_path / "entry.py").read_text()
    assert all(re.match(r"the (card|traveller) to pass", each) for each in written["missing"])
