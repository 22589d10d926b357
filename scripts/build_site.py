"""Build the manual into a site in build/site, with Zensical. A broken link fails the build.

The pages are written to be read in the checkout, where they link to source files and to folders of examples.
So they are first gathered in build/pages, each at its place in the checkout, with a page for each file and
folder that they link to.
"""

import posixpath
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
IMAGES = (".png", ".svg", ".jpg", ".gif")
LANGUAGES = {
    ".py": "python",
    ".json": "json",
    ".jsonl": "json",
    ".yaml": "yaml",
    ".toml": "toml",
    ".js": "js",
}
# Source files would crowd the manual out of the search results.
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"
CODE_OR_LINK = re.compile(r"(?P<ticks>`+).+?(?P=ticks)|\]\((?P<target>[^\s)]+)\)")


def manual(root=ROOT):
    return [root / "README.md", root / "examples" / "README.md", *sorted((root / "docs").rglob("*.md"))]


def page_name(path, root=ROOT):
    """Where a file or a folder of the checkout is in build/pages."""
    name = path.relative_to(root).as_posix()
    if path.is_dir():
        is_manual = path / "README.md" in manual(root)
        name = posixpath.normpath(f"{name}/{'index' if is_manual else 'files'}.md")
    elif path in manual(root):
        name = re.sub(r"README\.md$", "index.md", name)
    elif path.suffix not in IMAGES:
        name += ".txt.md" if path.suffix == ".md" else ".md"
    return re.sub(r"(^|/)\.", r"\1dot-", name)  # Zensical passes over hidden files


def navigation(root=ROOT):
    """The names of the pages in the site's navigation."""

    def names(entry):
        if isinstance(entry, str):
            return [entry]
        return [
            name for inner in (entry.values() if isinstance(entry, dict) else entry) for name in names(inner)
        ]

    return names(tomllib.loads((root / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"])


class Pages:
    """Writes the manual, and all that it links to, into build/pages."""

    def __init__(self, root):
        self.root, self.wanted, self.broken = root, manual(root), []

    def write(self):
        for path in self.wanted:  # it grows as links are found
            target = self.root / "build" / "pages" / page_name(path, self.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix in IMAGES:
                shutil.copy(path, target)
            else:
                target.write_text(self.text(path), encoding="utf-8")
        shutil.copy(self.root / "docs" / "site.css", self.root / "build" / "pages" / "docs")

    def text(self, path):
        if path in manual(self.root):
            return self.adapted(path)
        heading = f"{UNSEARCHED}# `{path.relative_to(self.root).as_posix()}`\n\n"
        if path.is_file():
            return heading + listing(path)
        inside = sorted(each for each in path.iterdir() if not re.match(r"\.|__pycache__", each.name))
        items = (f"- [`{each.name}{'/' * each.is_dir()}`]({self.link(path, each)})\n" for each in inside)
        return heading + "".join(items)

    def link(self, source, target):
        if target not in self.wanted:
            self.wanted.append(target)
        return posixpath.relpath(
            page_name(target, self.root), posixpath.dirname(page_name(source, self.root))
        )

    def adapted(self, page):
        """The page with its links led to the site's pages, and evened out where the two Markdowns differ."""

        def changed(match):
            if not match["target"]:  # in a table, GitHub needs a bar escaped in code too
                return match[0].replace("\\|", "|") if match.string.startswith("|") else match[0]
            name, mark, anchor = match["target"].partition("#")
            if not name or re.match(r"\w+:", name):
                return match[0]
            target = (page.parent / unquote(name)).resolve()
            if not (target.exists() and target.is_relative_to(self.root)):
                self.broken.append(f"{page.relative_to(self.root)}: the link to {name} is broken")
                return match[0]
            return f"]({self.link(page, target)}{mark}{anchor})"

        source = page.read_text(encoding="utf-8")
        tokens, lines, seen = MarkdownIt().enable("table").parse(source), source.split("\n"), Counter()
        code = {number for token in tokens if token.type == "fence" for number in range(*token.map)}
        lines = [
            line if number in code else CODE_OR_LINK.sub(changed, line) for number, line in enumerate(lines)
        ]
        for number, token in enumerate(tokens):
            if token.type == "heading_open":  # GitHub's anchor
                words = "".join(child.content for child in tokens[number + 1].children)
                slug = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
                lines[token.map[0]] += f" {{#{slug}-{seen[slug]}}}" if seen[slug] else f" {{#{slug}}}"
                seen[slug] += 1
        return "\n".join(lines)


def listing(path):
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        return "This file is not text.\n"
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{LANGUAGES.get(path.suffix, 'text')}\n{text.rstrip()}\n{fence}\n"


def build(root=ROOT):
    """Returns the exit status."""
    for old in ("pages", "site"):
        shutil.rmtree(root / "build" / old, ignore_errors=True)
    pages = Pages(root)
    pages.write()
    names = {page_name(page, root) for page in manual(root)}
    gone = [f"zensical.toml: there is no page {name}" for name in navigation(root) if name not in names]
    if faults := pages.broken + gone:
        print(*faults, sep="\n", file=sys.stderr)
        return 1
    return subprocess.run(
        [sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=root
    ).returncode


if __name__ == "__main__":
    sys.exit(build())
