"""The manual's own examples, run as they stand."""

import re
import subprocess
import sys

from manual import PAGES, blocks


def examples(page):
    return blocks(page, "python")


def without_code(page):
    return re.sub(r"`[^`]*`", "", page.read_text())


def test_the_readmes_suite_runs_with_the_manuals_agent(tmp_path):
    agent, script = examples("docs/guides/running.md")
    (tmp_path / "suite.py").write_text(examples("README.md")[0])
    (tmp_path / "agent.py").write_text(agent)
    code = "\n".join(
        [
            *(
                code
                for page in ("guides/suites", "guides/explain", "reference/faults")
                for code in examples(f"docs/{page}.md")
            ),
            script,
        ]
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "'value': 1.0" in done.stdout


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code(page)):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if path.suffix == ".md" else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
