"""The manual's pages as data: their code blocks, links, anchors and command lines."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    """(language, text) of each code block."""
    return [(token.info, token.content) for token in _tokens(page) if token.type in ("fence", "code_block")]


def captioned_blocks(page):
    """(the paragraph before it, language, text) of each code block."""
    caption = ""
    for token in _tokens(page):
        if token.type == "inline":
            caption = token.content
        elif token.type == "fence":
            yield caption, token.info, token.content
            caption = ""


def shows(quoted, printed):
    """Whether a page quotes an output rightly. `…` stands for anything; ids, times and spacing may differ."""

    def steady(text):
        text = re.sub(r"\b[0-9a-f]{12}(?:[0-9a-f]{4})?\b", "ID", text)
        text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "DATE", text)
        return " ".join(re.sub(r"\b\d[\d.]* (ms|s)\b", "TIME", text).split())

    pattern = ".*".join(re.escape(part.strip()) for part in steady(quoted).split("…"))
    return re.fullmatch(pattern, steady(printed)) is not None


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in _inline(page))
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them."""
    tokens, seen = _tokens(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


@dataclass
class Command:
    words: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # by redirection: <, > or 2>
    status: int = 0  # a line says what it expects with a comment: `# exits 3`


def commands(script):
    """The commands of a shell script that uses no more than variables, redirections and `&&`."""
    for line in script.replace("\\\n", "").splitlines():
        expected = re.search(r"#.*\bexits (\d+)", line)
        command, words = Command(), iter([*shlex.split(line.removeprefix("$ "), comments=True), "&&"])
        for word in words:
            if word == "&&":
                command.status = int(expected[1]) if expected else 0
                if command.words:
                    yield command
                command = Command()
            elif word in ("<", ">", "2>"):
                command.files[word] = next(words)
            elif not command.words and re.match(r"[A-Z_]+=", word):
                command.env.update([word.split("=", 1)])
            elif word != "&":
                command.words.append(word)
