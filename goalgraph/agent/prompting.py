"""The pieces that all prompts are made of."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.protocol import Message, ToolSpec
from goalgraph.tools.define.tool import Tool
from goalgraph.wording import clipped

_MOST_FIELDS = 12
_CLOSING_TAG = re.compile(r"<\s*/\s*data", re.IGNORECASE)


@cache
def prompt(package: str, name: str) -> str:
    """The text file `prompts/<name>.txt` of one of our packages."""
    return (files(f"goalgraph.{package}") / "prompts" / f"{name}.txt").read_text("utf-8").strip()


def worked_examples(package: str, size: str = "small") -> list[Message]:
    """Chat turns from `examples_SIZE.txt`, in which each paragraph's last line is the reply."""
    examples = (example.rpartition("\n") for example in prompt(package, f"examples_{size}").split("\n\n"))
    return [message for asked, _, reply in examples for message in (user(asked), assistant(reply))]


def system(*parts: str) -> Message:
    return {"role": "system", "content": paragraphs(*parts)}


def user(*parts: str) -> Message:
    return {"role": "user", "content": paragraphs(*parts)}


def assistant(text: str) -> Message:
    return {"role": "assistant", "content": text}


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def section(title: str, lines: str | Iterable[str]) -> str:
    """A titled paragraph, or nothing if it has no lines."""
    body = lines if isinstance(lines, str) else "\n".join(lines)
    return f"{title}:\n{body}" if body else ""


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_data(source: str, text: str) -> str:
    """Text from a tool or a step, unchanged, between tags that it can't close itself."""
    label, tag = to_json(source), "data"
    if _CLOSING_TAG.search(label) or _CLOSING_TAG.search(text):
        tag += "-" + digest(label + text, 12)
    return f"<{tag} source={label}>\n{text}\n</{tag}>"


def tool_list(tools: Iterable[ToolSpec], *, brief: bool = False) -> str:
    """One entry a tool. The brief form, for small models, has only what a call needs."""
    if brief:
        return bullets(_signature(tool) for tool in tools)
    return bullets(
        f"{tool.name}: {' '.join(tool.description.split())}\n  args: {to_json(dict(tool.parameters))}"
        + (f"\n  returns: {returns}" if (returns := getattr(tool, "returns", "")) else "")
        for tool in tools
    )


def output_fields(tool: ToolSpec) -> list[str]:
    """The plainly named fields of the object that a tool says it returns."""
    returns = tool.arguments.returns if isinstance(tool, Tool) else {}
    names = [name for name in returns.get("properties", ()) if name.isascii() and name.isidentifier()]
    return names[:_MOST_FIELDS]


def _signature(tool: ToolSpec) -> str:
    summary = " ".join(tool.description.strip().split("\n\n")[0].split())
    fields = ", ".join(output_fields(tool))
    returns = f" -> {{{fields}}}" if fields else ""
    return (
        f"{tool.name}({', '.join(tool.parameters.get('properties', {}))}){returns}: {clipped(summary, 160)}"
    )
