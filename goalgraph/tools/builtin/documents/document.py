"""The text of a document, as its readers give it."""

from __future__ import annotations

from typing import NamedTuple

from goalgraph.tools.define.tool import ToolError

# The most that the parts of a document which hold its text may unpack to.
MAX_UNPACKED_BYTES = 64 * 2**20


class Unreadable(ToolError):
    """Nothing of a document can be read. The message gives the reason, and calls the file "it"."""


class Document(NamedTuple):
    pages: list[str]
    unit: str = ""  # "page" or "slide". Without one, the text is all in one page
    title: str = ""
    warnings: tuple[str, ...] = ()  # what is missing from the text, and could change an answer
    remarks: tuple[str, ...] = ()

    def lines(self) -> list[tuple[int | None, str]]:
        """Each line with its page. A line that only marks the start of a page has none."""
        lines: list[tuple[int | None, str]] = []
        for number, page in enumerate(self.pages, 1):
            if len(self.pages) > 1:
                lines.append((None, f"[{self.unit} {number}]"))
            lines += ((number, line) for line in page.split("\n"))
        return lines

    @property
    def text(self) -> str:
        return "\n".join(line for _, line in self.lines())
