"""Our reading of task folders and reward files beside that of the harbor package."""

import json
import os
import subprocess

import pytest
from harbor_tasks import EXAMPLES, REWARDS, SETTINGS, task_at
from outside_packages import python_with
from shared_data import SHARED
from workspaces import folder_with

from tracegrade.published.harbor.task_folder import TaskSettings, _unknown, read_task

pytestmark = pytest.mark.heavy

SHARED_KEYS = ("memory_mb", "workdir", "docker_image", "cpus")
INSTRUCTIONS = [
    "\n\nAfter blank lines.\n",
    "\n# canary after a blank line\nText",
    "  #CANARY\n<!-- a canary -->\n\n\n# canary again\nText\n",
    "<!-- canary\non two lines -->\nText\n",
    "# A title\n<!-- canary -->\nText\n",
]
READ_TASKS = """
import json, sys
from harbor.models.task.task import Task
for task in map(Task, sys.argv[1:]):
    assert Task.is_valid_dir(task.task_dir), task.task_dir
    print(json.dumps({"instruction": task.instruction, **task.config.model_dump(mode="json")}))
"""
READ_REWARDS = """
import json, pathlib, sys, types
from harbor.models.verifier.result import VerifierResult
from harbor.verifier.verifier import Verifier
for path in map(pathlib.Path, sys.argv[1:]):
    verifier = types.SimpleNamespace(trial_paths=types.SimpleNamespace(reward_text_path=path, reward_json_path=path))
    parse = Verifier._parse_reward_json if path.suffix == ".json" else Verifier._parse_reward_text
    try:
        print(json.dumps(VerifierResult(rewards=parse(verifier)).rewards))
    except Exception:
        print("null")
"""


def upstream(code, paths):
    python = python_with("harbor", "harbor==0.26.0", version="3.12")
    quiet = {"HARBOR_TELEMETRY": "0", "DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    done = subprocess.run([python, "-c", code, *paths], env=os.environ | quiet, stdout=subprocess.PIPE, check=True)
    return list(map(json.loads, done.stdout.splitlines()))


def test_upstream_loads_our_tasks_and_reads_them_as_we_do(tmp_path):
    variants = [{"task.toml": text} for text in SETTINGS.values()] + [{"instruction.md": text} for text in INSTRUCTIONS]
    if (real := SHARED / "suites" / "terminal-bench" / "regex-log").is_dir():
        variants.append({name: (real / name).read_text() for name in ("task.toml", "instruction.md")})
    folders = [*EXAMPLES.iterdir(), *(task_at(tmp_path / str(at), each) for at, each in enumerate(variants))]
    for folder, theirs in zip(folders, upstream(READ_TASKS, folders), strict=True):
        ours = read_task(folder)
        assert (ours.instruction, ours.unsupported) == (theirs.pop("instruction"), [])
        for name in ("agent.timeout_sec", "verifier.timeout_sec", *(f"environment.{key}" for key in SHARED_KEYS)):
            section, key = name.split(".")
            assert getattr(getattr(ours.settings, section), key) == theirs[section][key], (folder, name)
        modes = [
            theirs[each]["network_mode"] or theirs["environment"]["network_mode"] for each in ("agent", "verifier")
        ]
        assert ours.settings.allows_network == (set(modes) != {"no-network"})
        # Written out in full, with every default, a plain task still asks for nothing that we refuse.
        assert list(_unknown(theirs, TaskSettings())) == []


def test_upstream_takes_and_refuses_the_same_reward_files(tmp_path):
    paths = [folder_with(tmp_path / str(at), {name: text}) / name for at, (name, text, _) in enumerate(REWARDS)]
    assert upstream(READ_REWARDS, paths) == [rewards for _, _, rewards in REWARDS]
