"""Reading task folders, with nothing run."""

import codecs

import pytest
from harbor_tasks import GREETING, GUID, REWARDS, SETTINGS, task_at
from unusable import problems_of

from tracegrade import InputError
from tracegrade.environments.shell.sandbox import search_path
from tracegrade.published.harbor.files import entry_at, names_in
from tracegrade.published.harbor.task_folder import find_tasks, layout_of, read_task, without_canary
from tracegrade.published.harbor.verifier import is_pass, parse_rewards
from tracegrade.runner.suites import load_suite


def layout(folder, dockerfile, **files):
    context = {f"environment/{name.replace('__', '/')}": text for name, text in files.items()}
    return layout_of(read_task(task_at(folder, {"environment/Dockerfile": dockerfile, **context})))


def test_a_task_has_its_instruction_limits_tags_and_canary(tmp_path):
    task_at(tmp_path / "old", {"task.toml": SETTINGS["old"]})
    task_at(tmp_path / "group" / "new", {"task.toml": SETTINGS["new"]})
    suite = load_suite("terminal-bench", tmp_path)
    new, old = suite.tasks
    assert (old.id, old.prompt, suite.canary) == ("old", "Put hello into /app/out.txt.\n", GUID)
    assert old.options.limits == {"max_seconds": 90.5, "max_steps": None, "tool_timeout": None}
    assert read_task(tmp_path / "old").settings.environment.memory_mb == 1536
    assert (new.id, new.tags) == ("new", ("easy", "text"))
    assert read_task(tmp_path / "group" / "new").settings.verifier.env == {"WANTED": "hello", "LEVEL": "3"}


def test_only_leading_canary_comments_are_removed():
    assert without_canary("# Canary\n  <!-- canary -->\n\n \nFeed it.\n# canary\n") == "Feed it.\n# canary\n"
    assert without_canary("The canary sings.\n") == "The canary sings.\n"


def test_ids_stay_apart_and_are_never_a_digest(tmp_path):
    for place in ("a/same", "b/same", f"cached/{'0f' * 32}"):
        task_at(tmp_path / place)
    assert list(find_tasks(tmp_path)) == ["a/same", "b/same", "cached"]
    assert list(find_tasks(tmp_path / "a/same/task.toml")) == ["same"]


@pytest.mark.parametrize(("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_files_saved_on_windows_give_the_same_task(tmp_path, mark, encoding):
    clean, saved = read_task(task_at(tmp_path / "clean")), task_at(tmp_path / "saved")
    for name, text in GREETING.items():
        (saved / name).write_bytes(mark + text.replace("\n", "\r\n").encode(encoding))
    task = read_task(saved)
    assert vars(task) | {"path": None} == vars(clean) | {"path": None}
    assert layout_of(task) == layout_of(clean)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.toml": "[agent"}, "task.toml: not valid TOML"),
        ({"task.toml": "[agent]\ntimeout_sec = -1"}, "agent.timeout_sec"),
        ({"task.toml": "[verifier]\ntimeout_sec = nan"}, "verifier.timeout_sec"),
        ({"task.toml": "[environment]\nmemory = 'lots'"}, "memory must be a size"),
        ({"task.toml": "[environment]\nmemory = '1G'\nmemory_mb = 512"}, "keep one"),
        ({"task.toml": "[environment]\nworkdir = 'app'"}, "environment.workdir"),
        ({"task.toml": "[environment]\ndocker_image = '--help'"}, "environment.docker_image"),
        ({"task.toml": "[environment.env]\n'A B' = 'c'"}, "not a valid environment variable"),
        ({"task.toml": None}, "has instruction.md but no task.toml"),
        ({"task.toml": None, "task.yaml": ""}, "Terminal-Bench 1"),
        ({"instruction.md": None}, "instruction.md: no such file"),
        ({"instruction.md": "# canary\n"}, "holds no instruction"),
        ({"tests/test.sh": None}, "has no tests/test.sh"),
        (dict.fromkeys(GREETING), "is no task folder"),
    ],
)
def test_a_broken_folder_is_bad_input(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_suite("harbor", task_at(tmp_path / "task", changes))


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"task.toml": "[[steps]]\nname = 'one'", "instruction.md": None, "tests/test.sh": None}, "steps"),
        ({"task.toml": "[environment]\ngpus = 1"}, "environment.gpus"),
        ({"task.toml": "[environment]\nos = 'Windows'"}, "environment.os = 'Windows'"),
        ({"task.toml": "[[environment.mcp_servers]]\nname = 'a'"}, "environment.mcp_servers"),
        ({"task.toml": "[environment.healthcheck]\ncommand = 'true'"}, "environment.healthcheck"),
        ({"task.toml": "[verifier.environment]"}, "verifier.environment"),
        ({"task.toml": "[verifier]\nenvironment_mode = 'separate'"}, "verifier.environment_mode = 'separate'"),
        ({"task.toml": "[agent]\nuser = 'ada'"}, "agent.user = 'ada'"),
        ({"task.toml": "[agent]\ntimeout_secs = 5"}, "agent.timeout_secs"),
        ({"task.toml": "[verifier.env]\nKEY = '${A_KEY}'"}, "verifier.env.KEY taken from this machine's $A_KEY"),
        ({"task.toml": "[environment.env]\nP = '${PATH:-x}'"}, "environment.env.P taken from this machine's $PATH"),
        ({"environment/docker-compose.yaml": ""}, "environment/docker-compose.yaml"),
        ({"tests/.harborignore": "*.md"}, "tests/.harborignore"),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, changes, name):
    assert read_task(task_at(tmp_path, changes)).unsupported == [name]


def test_a_plain_dockerfile_gives_files_variables_and_the_work_directory(tmp_path):
    dockerfile = """\
# a comment
ARG TAG=3.13-slim
from --platform=linux/amd64 python:${TAG} AS only
ENV ROOT=/srv GREETING="good day" \\
    # between lines
    PRICE='$5' OWN="\\$ROOT" PATH=/srv/bin:$PATH
ENV OLD two words
WORKDIR $ROOT
WORKDIR job
COPY a.txt renamed.txt
COPY *.txt all/
COPY data /data
COPY --chmod=755 ["b.txt", "/tmp"]
CMD ["bash"]
"""
    found = layout(tmp_path, dockerfile, **{"a.txt": "a", "b.txt": "b", "data__deep__c": "c"})
    assert (found.workdir, found.needs_image) == ("/srv/job", [])
    assert found.variables == {
        **{"ROOT": "/srv", "GREETING": "good day", "PRICE": "$5", "OWN": "$ROOT", "OLD": "two words"},
        "PATH": f"/srv/bin:{search_path()}",
    }
    assert found.files == {
        "srv": {"job": {"renamed.txt": "a", "all": {"a.txt": "a", "b.txt": "b"}}},
        "data": {"deep": {"c": "c"}},
        "tmp": {"b.txt": {"/": "file", "mode": "755", "text": "b"}},
    }


@pytest.mark.parametrize(
    "line",
    [
        "RUN apt-get install -y jq",
        "RUN mkdir -p /a && touch /a/b",
        "RUN mkdir -p /a/{b,c}",
        "RUN chmod +x /absent",
        "FROM debian",
        "USER ada",
        'ENTRYPOINT ["serve"]',
        "ADD a.tar /",
        "COPY --from=other /bin/tool /bin/",
        "COPY absent.txt .",
        "COPY ../solution/solve.sh .",
        "COPY <<END /app/a",
        "ENV A=${B#c}",
    ],
)
def test_anything_more_needs_an_image(tmp_path, line):
    (reason,) = layout(tmp_path, f"FROM ubuntu\n{line}\n").needs_image
    assert line in reason


@pytest.mark.parametrize(
    ("image", "is_plain"),
    [("ubuntu:24.04", True), ("python:3.12-slim", True), ("python:2.7", False), ("me/ubuntu", False), ("node", False)],
)
def test_only_a_bare_base_needs_no_image(tmp_path, image, is_plain):
    assert (not layout(tmp_path / "built", f"FROM {image}").needs_image) == is_plain
    changes = {"environment/Dockerfile": None, "task.toml": f"[environment]\ndocker_image = '{image}'"}
    assert (not layout_of(read_task(task_at(tmp_path / "named", changes))).needs_image) == is_plain


def test_making_folders_and_programs_needs_no_image(tmp_path):
    dockerfile = "FROM ubuntu\nWORKDIR /app\nCOPY a.sh .\nRUN mkdir -p /app out/x && \\\n  chmod +x a.sh\n"
    found = layout(tmp_path, dockerfile, **{"a.sh": "true"})
    assert found.needs_image == []
    assert found.files == {"app": {"a.sh": {"/": "file", "mode": "755", "text": "true"}, "out": {"x": {}}}}


def test_without_a_dockerfile_the_files_go_into_the_work_directory(tmp_path):
    found = layout(tmp_path, None, **{"a.txt": "a"})
    assert (found.workdir, found.files, found.needs_image) == ("/app", {"app": {"a.txt": "a"}}, [])


@pytest.mark.parametrize(("name", "text", "rewards"), REWARDS)
def test_a_reward_file(name, text, rewards):
    if rewards is None:
        with pytest.raises(ValueError, match=name):
            parse_rewards(name, text)
    else:
        assert parse_rewards(name, text) == rewards


def test_only_a_full_reward_passes():
    passing = [{"reward": 1}, {"reward": 1, "speed": 0.2}, {"score": 1}, {"a": 1, "b": 1}]
    failing = [{"reward": 0.99}, {"reward": 0, "speed": 1}, {"a": 1, "b": 0}]
    assert [is_pass(each) for each in passing + failing] == [True] * 4 + [False] * 3


@pytest.mark.parametrize(
    ("base", "more", "workdir"),
    [
        ("ghcr.io/laude-institute/t-bench/python-3-13:20250620", "", "/app"),
        ("--platform=linux/amd64 ghcr.io/laude-institute/t-bench/ubuntu-24-04:latest", "WORKDIR src", "/app/src"),
        ("ubuntu:24.04", "WORKDIR src", "/src"),
    ],
)
def test_a_task_starts_in_its_base_images_folder(tmp_path, base, more, workdir):
    files = {"environment/Dockerfile": f"FROM {base}\n{more}\nCOPY a.txt .\n", "environment/a.txt": "a"}
    layout = layout_of(read_task(task_at(tmp_path / "task", files)))
    assert (layout.workdir, layout.needs_image) == (workdir, [])
    assert entry_at(layout.files, names_in(f"{workdir}/a.txt")) == "a"


def test_a_broken_folder_leaves_the_others_usable(tmp_path):
    task_at(tmp_path / "good")
    task_at(tmp_path / "old", {"task.toml": None, "task.yaml": ""})
    task_at(tmp_path / "typo", {"task.toml": "[agent"})
    suite = load_suite("harbor", tmp_path)
    assert ([task.id for task in suite.tasks], list(problems_of(suite))) == (["good", "old", "typo"], ["old", "typo"])
