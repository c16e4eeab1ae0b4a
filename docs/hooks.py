"""What MkDocs needs to build the manual: the generated reference pages, and links to the rest of the repository."""

import html
import inspect
import logging
import re
from collections import defaultdict
from pathlib import Path

import griffe
import typer.main

import tracegrade
from tracegrade.cli.app import app

DOCS = Path(__file__).resolve().parent
log = logging.getLogger("mkdocs.hooks")

# The sections of the Python reference, each with the sub-packages whose public names it lists.
SECTIONS = {
    "Running and reading runs": ("api", "runner", "store", "report", "diagnosis", "drafting", "pytest_suite"),
    "Apps": ("app",),
    "Suites, tasks and checks": ("suite",),
    "Environments": ("environments",),
    "Agents and models": ("agents", "models", "testing"),
    "Traces and grades": ("trace",),
    "Errors": ("errors",),
}


def on_page_markdown(markdown, page, **_):
    for marker, generate in (("<!-- commands -->", commands), ("<!-- names -->", public_names)):
        if marker in markdown:
            markdown = markdown.replace(marker, generate())

    def unlink(link):
        """The site holds only docs/, so a link to another file of the repository becomes its path."""
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target.is_relative_to(DOCS):
            return link[0]
        if not target.exists():
            log.warning("%s links to %s, which does not exist", page.file.src_uri, link[2])
        path = str(target.relative_to(DOCS.parent))
        return f"`{path}`" if link[1] in path else f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)#]+)[^)]*\)", unlink, markdown)


def commands():
    lines = []
    for name, command in typer.main.get_command(app).commands.items():
        context = command.context_class(command, info_name=f"tracegrade {name}")
        usage = " ".join(command.collect_usage_pieces(context)).replace("{", "").replace("}", "")
        lines += [f"## {name}", "", html.escape(command.help), "", f"```text\ntracegrade {name} {usage}\n```", ""]
        rows = [row for parameter in command.params if (row := parameter.get_help_record(context))]
        if rows:
            lines += ["| Argument | Meaning |", "| --- | --- |"]
            lines += [f"| `{flag}` | {as_cell(meaning)} |" for flag, meaning in rows]
        lines.append("")
    return "\n".join(lines)


def as_cell(text):
    """Flags are set as code, and everything else stays text."""
    text = html.escape(" ".join(text.split()), quote=False).replace("|", "&#124;").replace("[", "\\[")
    return re.sub(r"`[^`]*`|(--[a-z-]+)", lambda found: f"`{found[1]}`" if found[1] else found[0], text)


def public_names():
    section_of = {package: title for title, packages in SECTIONS.items() for package in packages}
    names = defaultdict(list)
    for name in sorted(tracegrade.__all__, key=str.lower):
        value = getattr(tracegrade, name)
        if not (isinstance(value, type) and issubclass(value, dict)):  # those are on the page of result types
            names[section_of[value.__module__.split(".")[1]]].append(f"::: tracegrade.{name}")
    return "\n\n".join(f"## {title}\n\n" + "\n\n".join(names[title]) for title in SECTIONS)


class RuntimeSignatures(griffe.Extension):
    """`evaluate` and `aevaluate` get their parameters and docstrings at import, so their source does not show them."""

    def on_function_instance(self, *, func, agent, **_):
        if func.path not in ("tracegrade.api.run.evaluate", "tracegrade.api.run.aevaluate"):
            return
        function = getattr(tracegrade, func.name)
        func.docstring.value = inspect.getdoc(function)
        func.parameters = griffe.Parameters(*map(as_parameter, inspect.signature(function).parameters.values()))


def as_parameter(parameter):
    annotation = re.sub(r"\b(\w+\.)+(?=\w)", "", inspect.formatannotation(parameter.annotation))
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, annotation=annotation, kind=kind, default=default)
