"""The manual's own examples, run as they stand."""

import pkgutil
import re
import subprocess
import sys

from manual import PAGES, ROOT, blocks

PAGES_OF_SNIPPETS = ("guides/suites", "reference/tasks", "reference/environments", "reference/faults")


def examples(page):
    return blocks(page, "python")


def without_code(page):
    return re.sub(r"`[^`]*`", "", page.read_text())


def test_the_guides_suite_runs_with_the_guides_agent(tmp_path):
    agent, script = examples("docs/guides/running.md")
    (tmp_path / "suite.py").write_text(examples("docs/guides/suites.md")[0])
    (tmp_path / "agent.py").write_text(agent)
    code = "\n".join(
        [
            *(code for page in PAGES_OF_SNIPPETS for code in examples(f"docs/{page}.md")),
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


def test_every_name_on_the_architecture_page_exists():
    text = (ROOT / "docs/concepts/architecture.md").read_text()
    names = re.findall(r"`(\w+(?:\.\w+)+)`", text)
    assert len(names) > 30
    for name in names:
        pkgutil.resolve_name(f"tracegrade.{name}")


def test_every_file_that_a_page_names_exists():
    pattern = r"`((?:src|tests|benchmarks|examples|docs)/[\w/.-]+)`"
    pages = [page for page in PAGES if "published" not in page.parts]  # those name a benchmark's own files
    named = {path for page in pages for path in re.findall(pattern, page.read_text())}
    assert [path for path in named - {"src/a.py"} if not (ROOT / path).exists()] == []
