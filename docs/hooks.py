"""What MkDocs needs to build the manual: the generated reference pages, and links to the rest of the repository."""

import html
import inspect
import logging
import re
import typing
from collections import defaultdict
from pathlib import Path

import griffe
import typer.main

import tracegrade
from tracegrade import results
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
# These classes also have members that only the package itself uses, so those for users are listed.
MEMBERS = {
    "App": ["close"],
    "Environment": ["tool"],
    "Grade": ["reason"],
    "Run": ["task_ids", "attempts", "attempt", "state_at"],
    "Service": ["route"],
    "Task": [],
}


def on_page_markdown(markdown, page, **_):
    generators = {"<!-- commands -->": commands, "<!-- names -->": public_names, "<!-- results -->": result_types}
    for marker, generate in generators.items():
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
        if typing.is_typeddict(value):  # on the page of result types
            continue
        entry = f"::: tracegrade.{name}"
        if name in MEMBERS:
            entry += f"\n    options: {{members: {MEMBERS[name]}, inherited_members: {MEMBERS[name]}, "
            entry += "show_if_no_docstring: true}"
        names[section_of.get(value.__module__.split(".")[1], next(iter(SECTIONS)))].append(entry)
    return "\n\n".join(f"## {title}\n\n" + "\n\n".join(names[title]) for title in SECTIONS)


def result_types():
    """Whole documents first, and then their parts. Inherited keys are included."""
    types = {name: value for name, value in vars(results).items() if typing.is_typeddict(value)}

    def linked(word):
        return f'<a href="#{word[0].lower()}">{word[0]}</a>' if word[0] in types else word[0]

    lines = []
    for name in sorted(types, key=lambda name: (name not in tracegrade.__all__, name)):
        lines += [f"## {name}", ""]
        docstring = griffe.Docstring(inspect.cleandoc(types[name].__doc__ or ""))
        meanings = {}
        for section in docstring.parse("google", warnings=False):
            if isinstance(section.value, str):
                lines += [section.value, ""]
            else:
                meanings |= {each.name: as_cell(each.description) for each in section.value}
        lines += ["| Key | Type | Notes |", "| --- | --- | --- |"]
        for key, kind in typing.get_type_hints(types[name]).items():
            note = "May be absent. " * (key in types[name].__optional_keys__) + meanings.get(key, "")
            shown = re.sub(r"\w+", linked, type_name(kind)).replace("|", "&#124;").replace("[", "&#91;")
            lines.append(f"| `{key}` | <code>{shown}</code> | {note} |")
        lines.append("")
    return "\n".join(lines)


def type_name(annotation):
    return re.sub(r"\b(\w+\.)+(?=\w)", "", inspect.formatannotation(annotation))


class RuntimeSignatures(griffe.Extension):
    """`evaluate` and `aevaluate` get their parameters and docstrings at import, so their source does not show them."""

    def on_function_instance(self, *, func, agent, **_):
        if func.path not in ("tracegrade.api.run.evaluate", "tracegrade.api.run.aevaluate"):
            return
        function = getattr(tracegrade, func.name)
        func.docstring.value = inspect.getdoc(function)
        func.parameters = griffe.Parameters(*map(as_parameter, inspect.signature(function).parameters.values()))


def as_parameter(parameter):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, annotation=type_name(parameter.annotation), kind=kind, default=default)
