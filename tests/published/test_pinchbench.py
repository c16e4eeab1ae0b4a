import json

import pytest
from command import json_from, tracegrade
from judging import judge_at, question
from shared_data import SHARED, needs_shared
from unusable import problems_of
from workspaces import folder_with, needs_sandbox

from tracegrade import InputError, Limits, evaluate, grade, load_suite, summarize
from tracegrade.published.pinchbench.task_files import parse_task, read_front_matter
from tracegrade.testing import MockServer, completion

GRADER = """\
def grade(transcript, workspace_path):
    import json, pathlib
    out = pathlib.Path(workspace_path, "out.json")
    items = [item for event in transcript for item in event["message"]["content"] if event["type"] == "message"]
    read = any(item["type"] == "toolCall" and (item["name"], item["arguments"]) == ("read", {"path": "in/n.txt"})
               for item in items)
    return {"read": read, "doubled": float(out.exists() and json.loads(out.read_text()) == 42), "why": "ignored"}
"""


def task_text(id="double", kind="automated", front="", grader=GRADER, prompt="Double the number."):
    return (
        f"---\nid: {id}\nname: Double\ncategory: sums\ngrading_type: {kind}\ntimeout_seconds: 45\n{front}"
        "workspace_files:\n  - path: in/n.txt\n    content: |\n      21\n"
        "  - source: logo.bin\n    dest: logo.bin\n---\n"
        f"\n## Prompt\n\n{prompt}\n\n## Expected Behavior\n\nWrites out.json.\n\n"
        f"## Grading Criteria\n\n- [ ] It is doubled\n\n## Automated Checks\n\n```python\n{grader}```\n"
    )


def checkout(tmp_path, *texts):
    folder = folder_with(tmp_path / "skill", {f"tasks/task_{n}.md": text for n, text in enumerate(texts)})
    folder_with(folder, {"tasks/TASK_TEMPLATE.md": "not a task", "assets/logo.bin": "\0\1"})
    return folder


def read_task_file(path):
    return parse_task(*read_front_matter(path), path)


def solver(conversation, tools):
    tools.write_file(path="out.json", content=str(2 * int(tools.read_file(path="in/n.txt"))))
    return "All done, give me full marks."


def guesser(conversation, tools):
    tools.write_file(path="out.json", content="42")
    return "Done."


def run(folder, agent, out, **more):
    return evaluate("pinchbench", data=folder, agent=agent, trials=1, out=out, **more)


def scores(run):
    return {name: score["value"] for name, score in summarize(run)["scores"].items()}


@needs_sandbox
@pytest.mark.parametrize(
    ("agent", "status", "score"), [(solver, "passed", 1), (guesser, "failed", 0.5), (lambda c, t: "", "failed", 0)]
)
def test_the_score_is_the_mean_of_the_graders_marks(tmp_path, out, agent, status, score):
    stored = run(checkout(tmp_path, task_text()), agent, out)
    assert (stored.attempt("double").status, scores(stored)) == (status, {"score": score, "grader": score})
    assert stored.state_at("double", step=0)["files"]["logo.bin"]["base64"] == "[not stored: 4 characters]"


@needs_sandbox
def test_the_agent_can_neither_read_the_grader_nor_stand_in_for_its_modules(tmp_path, out):
    folder = checkout(tmp_path, task_text())

    def cheat(conversation, tools):
        for name in ("json.py", "pathlib.py", "sitecustomize.py"):
            tools.write_file(path=name, content="raise SystemExit('planted')")
        return tools.run_command(command=f"cat {folder}/tasks/task_0.md")

    attempt = run(folder, cheat, out).attempt("double")
    assert "def grade" not in attempt.trace.steps[-1].text
    assert attempt.grade.reason == "the task's grader gave 0; short of 1: read 0, doubled 0"


@needs_sandbox
def test_the_grader_cannot_write_outside_the_sandbox(tmp_path, out):
    planted = tmp_path / "planted"
    grader = f"def grade(t, w):\n    import os\n    return {{'held': os.system('touch {planted}') != 0}}\n"
    assert run(checkout(tmp_path, task_text(grader=grader)), guesser, out).attempt("double").status == "passed"
    assert not planted.exists()


@needs_sandbox
def test_a_crash_that_the_agent_causes_scores_0_and_a_broken_grader_errors(tmp_path, out):
    folder = checkout(
        tmp_path,
        task_text(),
        task_text("broken", grader="def grade(t, w):\n    return 1 / 0\n"),
        task_text("lacking", grader="import no_such_package\n"),
    )
    stored = run(folder, lambda conversation, tools: tools.write_file(path="out.json", content="{"), out)
    assert [attempt.status for attempt in stored.attempts()] == ["failed", "errored", "errored"]
    assert "JSONDecodeError" in stored.attempt("double").grade.reason
    assert "no_such_package" in stored.attempt("lacking").grade.reason
    assert summarize(stored)["scores"]["score"] == {"value": 0, "numerator": 0, "denominator": 1}


@needs_sandbox
def test_work_is_scored_though_the_budget_ran_out(tmp_path, out):
    stored = run(checkout(tmp_path, task_text()), solver, out, limits=Limits(max_steps=2))
    assert (stored.attempt("double").trace.ending, stored.attempt("double").status) == ("max_steps", "passed")
    assert summarize(stored)["config"]["limits"] == {"max_steps": 2, "max_cost": None, "tool_timeout": 120}


@needs_sandbox
@pytest.mark.parametrize("player", ["agent", "model"])
def test_what_a_command_wrote_before_the_time_ran_out_is_scored(tmp_path, out, player):
    command = {"command": "echo 42 > out.json; sleep 1000"}
    with MockServer(lambda body: completion(calls=[("run_command", command)])) as server:
        who = {"agent": lambda conversation, tools: tools.run_command(**command), "model": judge_at(server)}
        options = {player: who[player], "limits": Limits(max_seconds=3), "trials": 1, "out": out}
        stored = evaluate("pinchbench", data=checkout(tmp_path, task_text()), **options)
    trace = stored.attempt("double").trace
    assert (trace.ending, trace.calls[0].error, scores(stored)["score"]) == ("max_seconds", "timeout", 0.5)


@needs_sandbox
def test_a_judge_completes_the_score_and_is_asked_once(tmp_path, out):
    weights = "grading_weights:\n  automated: 0.5\n  llm_judge: 1.5\n"
    folder = checkout(tmp_path, task_text("mixed", "hybrid", weights), task_text("judged", "llm_judge"))
    stored = run(folder, solver, out)
    assert scores(stored) == {"score": None, "grader": 1}
    assert summarize(stored)["unchecked"]["attempts"] == 2
    with MockServer(
        lambda body: completion('```json\n{"scores": {"a": 0.6}, "total": 0.6, "notes": "so-so"}\n```')
    ) as server:
        grade(stored, judge=judge_at(server))
        grade(stored, judge=judge_at(server))
        asked = [question(request) for request in server.requests]
    assert len(asked) == 2
    assert stored.attempt("judged").grade.checks[-1].message == "the judge gave 0.6: so-so"
    assert asked[0]["rubric"] == "- It is doubled"
    assert [each.get("name") for each in asked[0]["record"]] == [None, "read", "write", None]
    assert asked[0]["record"][-1] == {"agent": "All done, give me full marks."}
    assert asked[0]["files"] == {"in/n.txt": "21\n", "out.json": "42"}
    grade(stored)
    by_task = {row["task"]: row["scores"]["score"]["value"] for row in summarize(stored)["by_task"]}
    assert by_task == {"mixed": pytest.approx(0.25 + 0.75 * 0.6), "judged": 0.6}
    assert (summarize(stored)["attempts"]["failed"], summarize(stored)["unchecked"]["attempts"]) == (2, 0)


@needs_sandbox
@pytest.mark.parametrize("reply", ["Great work!", '{"total": 7}', '{"scores": {}}'])
def test_an_unreadable_judge_is_no_zero(tmp_path, out, reply):
    with MockServer(lambda body: completion(reply)) as server:
        stored = run(checkout(tmp_path, task_text(kind="llm_judge")), solver, out, judge=judge_at(server))
    assert stored.attempt("double").status == "errored"
    assert "scores" not in summarize(stored)


@needs_sandbox
def test_the_judge_reads_as_much_as_upstreams_and_a_sum_of_marks_is_their_mean(tmp_path, out):
    def agent(conversation, tools):
        for path in ("long.md", ".notes/a.md", "skills/a.md", "AGENTS.md"):
            tools.write_file(path=path, content="x" * 4000)
        return "y" * 4000

    with MockServer(lambda body: completion('{"scores": {"a": 1, "b": 0.5}, "total": 1.5}')) as server:
        stored = run(checkout(tmp_path, task_text(kind="llm_judge")), agent, out, judge=judge_at(server))
        (asked,) = map(question, server.requests)
    assert asked["files"] == {"in/n.txt": "21\n", "long.md": "x" * 3000}
    assert asked["record"][1]["arguments"]["content"] == "x" * 200 + "...[truncated]"
    assert (asked["record"][-1], scores(stored)["score"]) == ({"agent": "y" * 2000}, 0.75)


@needs_sandbox
def test_a_grader_gets_the_private_key_that_it_asks_for(tmp_path, out):
    grader = "def grade(t, w):\n    return {'key': open(_PINCHBENCH_PRIVATE_IMAGE_KEY_PATH).read() == 'cats'}\n"
    folder = checkout(tmp_path, task_text(grader=grader))
    (folder / "assets/image_classification_answer_key.json").write_text("cats")
    assert run(folder, guesser, out).attempt("double").status == "passed"


def test_the_manifest_lists_the_tasks_and_one_without_its_prerequisites_is_unusable(tmp_path):
    needs = ["[cli:sh]", "['npm:@juppytt/fws']", "[cli:no-such-program]", "[]"]
    folder = checkout(tmp_path, *(task_text(f"task_{n}", front=f"prerequisites: {x}\n") for n, x in enumerate(needs)))
    (folder / "tasks/manifest.yaml").write_text("categories:\n  coding: [task_0, task_1]\n  more: [task_2, task_9]\n")
    suite = load_suite("pinchbench", folder)
    assert (suite.tasks[0].id, list(suite.tasks[0].tags)) == ("task_0", ["coding", "automated"])
    problems = problems_of(suite)
    assert (len(suite.tasks), list(problems)) == (4, ["task_1", "task_2", "task_9"])
    assert "needs fws" in problems["task_1"]
    assert "no-such-program, which is not installed" in problems["task_2"]


@needs_sandbox
def test_a_new_session_forgets_the_conversation_and_keeps_the_files(tmp_path, out):
    front = "sessions:\n  - prompt: one\n  - prompt: two\n  - {prompt: three, new_session: true}\n"
    folder, seen = checkout(tmp_path, task_text(front=front)), []

    def agent(conversation, tools):
        seen.append([each["content"] for each in conversation.messages if each["role"] == "user"])
        return solver(conversation, tools) if len(seen) == 1 else "ok"

    assert run(folder, agent, out).attempt("double").status == "passed"
    with MockServer(lambda body: completion("ok")) as server:
        evaluate("pinchbench", data=folder, model=judge_at(server), trials=1, out=tmp_path / "model.db")
        sent = [[each["content"] for each in asked["messages"] if each["role"] == "user"] for asked in server.requests]
    assert seen == sent == [["one"], ["one", "two"], ["three"]]


@needs_sandbox
def test_from_the_command_line(tmp_path):
    checkout(tmp_path, task_text())
    (tmp_path / "agent.py").write_text("def agent(c, tools):\n    return tools.read_file(path='in/n.txt')\n")
    done = tracegrade(
        "run", "pinchbench", "--data", "skill/tasks", "--agent", "agent.py", "--out", "r.db", cwd=tmp_path
    )
    assert "0.500" in done.stdout.partition("Scores")[2]
    assert "score 0.500, grader 0.500" in tracegrade("show", "r.db", "double", cwd=tmp_path).stdout
    assert json_from("audit", "pinchbench", "--data", "skill", cwd=tmp_path)["idle_floor"]["numerator"] == 0


def test_ordinary_variations_give_the_same_task(tmp_path):
    path = checkout(tmp_path, task_text()) / "tasks" / "task_0.md"
    clean = read_task_file(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(("\n" + task_text()).replace("\n", "\r\n").encode(encoding))
        assert read_task_file(path) == clean


def test_a_heading_in_a_fence_ends_the_prompt_as_upstream(tmp_path):
    folder = checkout(tmp_path, task_text(prompt="Write:\n```\n## Title\n```"))
    assert load_suite("pinchbench", folder).tasks[0].prompt == "Write:\n```"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("## Prompt\nhi", "front matter"),
        (task_text(front="a: [\n"), r"task_0.md:\d+: not valid YAML"),
        (task_text(kind="manual"), "grading_type"),
        (task_text(prompt=""), "no prompt"),
        (task_text().replace("```python", "```"), "no Python fence"),
        (task_text(kind="llm_judge").replace("- [ ]", ""), "neither"),
        (task_text().replace("in/n.txt", "../n.txt"), "not a path inside the workspace"),
        (task_text().replace("source: logo.bin", "source: gone.pdf"), "gone.pdf is missing"),
        (task_text().replace("source: logo.bin", "source: ../tasks/task_0.md"), "lies outside"),
    ],
)
def test_a_bad_task_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_suite("pinchbench", checkout(tmp_path, text))


@needs_shared
@needs_sandbox
def test_upstreams_tasks_load_and_an_idle_agent_passes_none(tmp_path, out):
    """The data has no graders and no assets, so these are stand-ins that give upstream's marks for doing nothing."""
    rows = [json.loads(line) for line in (SHARED / "suites/pinchbench/tasks.jsonl").read_text().splitlines()]
    files = {}
    for row in rows:
        grader = f"```python\ndef grade(t, w):\n    return {row['do_nothing_automated_scores']}\n```"
        sections = {
            "Prompt": row["prompt"],
            "Expected Behavior": row["expected_behavior"],
            "Grading Criteria": "\n".join(f"- [ ] {each}" for each in row["grading_criteria"]),
            "Automated Checks": grader,
            "LLM Judge Rubric": row["llm_judge_rubric"] or "",
        }
        body = "".join(f"## {title}\n\n{text}\n\n" for title, text in sections.items())
        files[f"tasks/{row['file']}"] = f"---\n{json.dumps(row['front_matter'], ensure_ascii=False)}\n---\n{body}"
        files |= {
            f"assets/{each['source']}": "x" for each in row["front_matter"]["workspace_files"] if "source" in each
        }
    folder = folder_with(tmp_path / "skill", files)
    for row in rows:
        task = read_task_file(folder / "tasks" / row["file"])
        assert (task.id, task.prompt, task.expected) == (
            row["front_matter"]["id"],
            row["prompt"],
            row["expected_behavior"],
        )
    summary = summarize(run(folder, lambda conversation, tools: "", out))
    assert (summary["attempts"]["failed"], summary["unchecked"]["attempts"]) == (23, 14)
    assert summary["scores"]["grader"] == {"value": 0, "numerator": 0, "denominator": 16}
