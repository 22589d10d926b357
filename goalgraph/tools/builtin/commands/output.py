"""Shortens a command's output for an error, without losing the lines that name the cause."""

from __future__ import annotations

import re

from goalgraph.wording import clipped

_MAX_SHOWN = 3200  # the whole error must stay below the toolbox's limit, which cuts off its end
_GLANCE = 200  # views and summaries show about this much of an error
_LONGEST_CAUSE = 300
_MOST_CAUSES = 5
# An exception or a compiler's error says more than a line that only reports a failure.
_CAUSES = (
    re.compile(r"^(?:E\s|[\w.]*(?:Error|Exception)\b)"),
    re.compile(r"(?i)\b(?:error|fatal|panic)(?:\[\w+\]| \w+\d)?:|\bERR!|\w(?:Error|Exception):"),
    re.compile(
        r"\b(?:ERROR|FATAL|FAIL(?:ED)?)\b|not found|No such file|denied|[Cc]annot |Segmentation fault"
    ),
)


def failure_text(status: int, stdout: str, stderr: str) -> str:
    """The error of a failed command. If the output is long, the first line repeats the likely cause."""
    headline, output = f"exit status {status}", shortened_output(stdout, stderr)
    if len(output) > _GLANCE and (causes := _causes(stderr) or _causes(stdout)):
        # Python prints the exception that ended it last. A compiler's first error brings on the others.
        headline += f": {causes[-1] if 'Traceback (most recent call last)' in stderr else causes[0]}"
    return f"{headline}\n{output}".rstrip()


def shortened_output(stdout: str, stderr: str, limit: int = _MAX_SHOWN) -> str:
    """Both streams within the limit. Each gets half, and what the other leaves."""
    out, err = stdout.rstrip(), stderr.rstrip()
    parts = (_shortened(one, max(limit // 2, limit - len(other))) for one, other in ((out, err), (err, out)))
    return "\n".join(filter(None, parts))


def _shortened(text: str, limit: int) -> str:
    """The start and the end, and between them the lines that look like a cause."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 8], text[-(limit // 2) :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    lost = [line for line in _causes(text) if line not in head and line not in tail]
    if len(lost) > _MOST_CAUSES:
        lost[_MOST_CAUSES - 1 : -1] = []
    room = limit - len(head) - len(tail) - 60
    kept = [clipped(line, max(room // len(lost) - 1, 1)) for line in lost]
    gap = f"[… {len(text) - len(head) - len(tail):,} characters left out{', except:' if kept else ' …]'}"
    return "\n".join([head, gap, *kept, *["…]"] * bool(kept), tail])


def _causes(text: str) -> list[str]:
    """The distinct lines of the most telling kind that the text has."""
    lines = [line[: 2 * _LONGEST_CAUSE] for line in text.splitlines()]
    for pattern in _CAUSES:
        if found := [clipped(line.strip(), _LONGEST_CAUSE) for line in lines if pattern.search(line)]:
            return list(dict.fromkeys(found))
    return []
