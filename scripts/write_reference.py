"""Write the reference pages in docs/: of the commands, the goal file, the Python API and the events.

The text above the marker in each page is not generated, and is kept.
"""

import inspect
import json
import re
import sys
from collections import Counter
from pathlib import Path

import click

from goalgraph.cli.main import COMMANDS, cli
from goalgraph.plan.editor_schema import goal_schema

if not __package__:  # run as a file, Python would look for `scripts` inside this folder
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.api_reference import api_reference, event_reference, table

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARKER = "<!-- The rest is generated: python scripts/write_reference.py -->"
RANGE = re.compile(r"\s+\[[\d<=]*x[<>=\d.]+\]")
SHARED_FROM = 3  # a flag that this many commands share is described only once
FIRST_KEYS = ("goal", "context", "tools", "mcpServers", "model", "limits", "schedule", "replan", "plan")
TITLES = {"Step": "step", "RoleModels": "model by role"}
TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list"}


def commands(name, command, parent):
    context = click.Context(command, parent, info_name=name, max_content_width=200, terminal_width=200)
    yield context
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(child, command.get_command(context, child), context)


def flags(context):
    records = (
        param.get_help_record(context) for param in context.command.params if isinstance(param, click.Option)
    )
    return [(name, RANGE.sub("", text)) for name, text in filter(None, records)]


def command_section(context, shared):
    command, own = context.command, flags(context)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    examples = [line.strip() for line in (command.epilog or "").splitlines()[2:]]
    about = inspect.cleandoc(command.help or "").replace("\b\n", "")
    parts = [f"### {context.command_path.removeprefix('goalgraph ')}", f"`{usage}`", about]
    if rows := [(f"`{name}`", text) for name, text in own if (name, text) not in shared]:
        parts.append(table(("flag", "meaning"), rows))
    if names := [name.split(", ")[-1].split()[0] for name, text in own if (name, text) in shared]:
        parts.append("[Shared flags](#shared-flags): " + ", ".join(f"`{name}`" for name in names) + ".")
    return [*parts, "\n".join(["```text", *examples, "```"])]


def cli_reference():
    root = click.Context(cli, info_name="goalgraph")
    sections = {
        heading: [found for name in names for found in commands(name, cli.get_command(root, name), root)]
        for heading, names in COMMANDS.items()
    }
    uses = Counter(flag for contexts in sections.values() for context in contexts for flag in flags(context))
    shared = [flag for flag, count in uses.items() if count >= SHARED_FROM]
    summaries = [
        (f"[`{name}`](#{name})", about) for names in COMMANDS.values() for name, (_, about) in names.items()
    ]
    parts = ["## Commands", table(("command", "does"), summaries)]
    parts += ["## Shared flags", table(("flag", "meaning"), [(f"`{name}`", text) for name, text in shared])]
    for heading, contexts in sections.items():
        parts += [
            f"## {heading}",
            *(part for context in contexts for part in command_section(context, shared)),
        ]
    return parts


class KeyReference:
    """Writes a table for each object in the schema, titled by the first path that leads to it."""

    def __init__(self):
        self.schema = goal_schema()
        self.paths = {}

    def parts(self):
        keys = self.schema["properties"]
        ordered = {**dict.fromkeys(FIRST_KEYS), **keys}
        parts = ["## Keys", self.keys_table({**self.schema, "properties": ordered}, "")]
        done = 0
        while done < len(self.paths):  # writing a table may add objects to `paths`
            name, path = list(self.paths.items())[done]
            form, done = self.schema["$defs"][name], done + 1
            parts += [f"### {path}", form.get("description", ""), self.keys_table(form, f"{path}.")]
        return [part for part in parts if part]

    def keys_table(self, form, prefix):
        rows = []
        for key, field in form["properties"].items():
            default = field.get("default")
            shown = "" if default in (None, "") else f"`{json.dumps(default)}`"
            shown = "required" if key in form.get("required", ()) else shown
            rows.append((f"`{key}`", self.kind(field, prefix + key), shown, field.get("description", "")))
        return table(("key", "value", "default", "meaning"), rows)

    def kind(self, field, path):
        if "$ref" in field:
            name = field["$ref"].rpartition("/")[2]
            self.paths.setdefault(name, TITLES.get(name, path))
            anchor = "".join(
                c for c in self.paths[name].replace(" ", "-").lower() if c.isalnum() or c in "_-"
            )
            return f"[{self.paths[name]}](#{anchor})"
        if "enum" in field:
            return ", ".join(f"`{value}`" for value in field["enum"])
        if options := field.get("anyOf") or field.get("oneOf"):
            if any("30s" in option.get("examples", ()) for option in options):
                return "duration"
            if "enum" in options[0]:  # the rest are other spellings
                options = options[:1]
            kinds = (self.kind(option, path) for option in options if option.get("type") != "null")
            return " or ".join(dict.fromkeys(kind for kind in kinds if kind))
        return self.plain_kind(field, path)

    def plain_kind(self, field, path):
        kind = field.get("type", "any JSON")
        if isinstance(kind, list):  # a short form, which the page describes once
            return ""
        inner = field.get("items") or field.get("additionalProperties")
        if isinstance(inner, dict) and inner and kind == "array":
            return f"list of {self.kind(inner, f'{path}[]') or 'text'}"
        if isinstance(inner, dict) and inner:
            return f"by name: {self.kind(inner, f'{path}.NAME')}"
        return TYPE_NAMES.get(kind, kind)


def pages():
    """Each page's path, and the text that it should have."""
    generated = {
        "cli.md": cli_reference(),
        "goal-file.md": KeyReference().parts(),
        "api.md": api_reference(),
        "events.md": event_reference(),
    }
    for name, parts in generated.items():
        by_hand = (DOCS / name).read_text(encoding="utf-8").partition(MARKER)[0]
        yield DOCS / name, by_hand + "\n\n".join([MARKER, *parts]) + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8", newline="\n")
