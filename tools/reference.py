"""Writes docs/commands.md and docs/settings.md from the code. A setting's meaning is the comment on its line."""

import inspect
import json
import re
from dataclasses import fields
from pathlib import Path

import msgspec
import typer.main

from ltss_cli.app import app
from ltss_train.methods import METHODS
from ltss_train.models import MODELS
from ltss_train.settings import Settings

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOTICE = "<!-- `make reference` writes this page from the code. -->"
SHARED_PANEL = "Reading the data"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def flag_row(parameter):
    names = parameter.opts + parameter.secondary_opts if parameter.param_type_name == "option" else ()
    spelt = ", ".join(f"`{name}`" for name in names or [parameter.metavar or parameter.name.upper()])
    choices = parameter.type_descriptor.choices
    meaning = (parameter.help or "") + (f" It takes {', '.join(f'`{each}`' for each in choices)}." if choices else "")
    has_default = parameter.default is not None and parameter.default is not False and not parameter.required
    return [spelt, f"`{parameter.default}`" if has_default else "", meaning.strip()]


def commands_page():
    header, sections, shared = ["Argument or flag", "Default", "Meaning"], [], {}
    for name, command in typer.main.get_command(app).commands.items():
        reading = [parameter for parameter in command.params if parameter.rich_help_panel == SHARED_PANEL]
        shared |= {parameter.name: flag_row(parameter) for parameter in reading if parameter.name not in shared}
        rows = [flag_row(parameter) for parameter in command.params if parameter not in reading]
        sections += [f"## {name}", command.help, table(header, rows)]
        if reading:
            spelt = ", ".join(f"`{parameter.opts[0]}`" for parameter in reading)
            sections.append(f"It also takes these flags for [reading the data](#reading-the-data): {spelt}.")
    start = "`ltss COMMAND --help` shows the same in the terminal, and `ltss --install-completion` sets up the Tab key."
    return [NOTICE, "# Commands", start, *sections, f"## {SHARED_PANEL}", table(header, shared.values())]


def meaning_of(cls, name):
    """The first comment that a class or one of its bases has on that field, or on the line above it."""
    for base in cls.__mro__:
        if name in inspect.get_annotations(base):
            source = inspect.getsource(base)
            if found := re.search(rf"^    {name}:.*  # (.*)|^    # (.*)\n    {name}:", source, re.MULTILINE):
                text = found[1] or found[2]
                return f"{text[0].upper()}{text[1:].rstrip('.')}."
    return ""


def setting_row(cls, name, default, prefix=""):
    shown = "" if default in (None, "", ()) else f"`{json.dumps(default)}`"
    return [f"`{prefix}{name}`", shown, meaning_of(cls, name)]


def settings_page():
    start = (
        "`ltss train --set KEY=VALUE` sets any of these, as does a [config file](training.md#settings). Presets and "
        "models change many defaults, so run `ltss train --dry-run` to see the values that a run would have."
    )
    page, header = [NOTICE, "# Settings", start], ["Key", "Default", "Meaning"]
    for section in reversed(Settings.__bases__):
        rows = [setting_row(section, each.name, each.default) for each in fields(section) if each.name != "methods"]
        page += [f"## {section.__name__.removesuffix('Settings')}", table(header, rows)]
    owners = {}
    for model, spec in MODELS.items():
        for each in fields(spec):
            if each.name not in Settings.keys():  # noqa: SIM118
                owners.setdefault((each.name, meaning_of(spec, each.name)), []).append(f"`{model}`")
    rows = [[f"`{name}`", ", ".join(models), meaning] for (name, meaning), models in sorted(owners.items())]
    page += ["## Models", table(["Key", "Models", "Meaning"], rows)]
    rows = [
        setting_row(method, each.name, each.default, f"{name}.")
        for name, method in METHODS.items()
        for each in msgspec.structs.fields(method)
    ]
    return [*page, "## Methods", table(header, rows)]


def pages():
    parts = {"commands.md": commands_page(), "settings.md": settings_page()}
    return {DOCS / name: "\n\n".join(own) + "\n" for name, own in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
