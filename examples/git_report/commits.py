"""The git server gives its log as text. This counts what is in it, so that no model has to."""

import re
from collections import Counter

from goalgraph import tool

COMMIT = re.compile(r"^Commit: (\w+)\nAuthor: (.*)\nDate: (\S+).*\nMessage: (.*)", re.MULTILINE)


@tool(idempotent=True)
def summarize_log(log: str) -> dict:
    """Count the commits in the output of git.git_log. Gives `count`, `period`, `authors` and `latest`."""
    commits = COMMIT.findall(log)
    days = sorted(day for _, _, day, _ in commits)
    authors = Counter(author for _, author, _, _ in commits)
    return {
        "count": len(commits),
        "period": f"{days[0]} to {days[-1]}" if days else "no time at all",
        "authors": "\n".join(f"- {author}: {count}" for author, count in authors.most_common()),
        "latest": "\n".join(f"- {commit[:7]} {subject}" for commit, _, _, subject in commits[:5]),
    }
