"""HotpotQA: questions that mostly need two of 599 paragraphs, which are searched as documents."""

from __future__ import annotations

import html
import re
from pathlib import Path

from benchmarks.accuracy.questions import Question, read_rows, with_final_line


def documents(data: Path, workspace: Path, embeddings: str) -> list[Question]:
    """Writes each paragraph to a file of its own in the workspace."""
    (folder := workspace / "articles").mkdir(exist_ok=True)
    for number, row in enumerate(read_rows(data / "qa/corpus.jsonl")):
        title = html.unescape(row["title"])
        name = "-".join([str(number), *re.findall("[a-z0-9]+", title.lower())[:6]])
        (folder / f"{name}.md").write_text(f"# {title}\n\n{row['text']}\n", "utf-8")
    keys = {"documents": ["articles"], "embeddings": embeddings}
    return [
        with_final_line(row["id"], f"Answer from the documents. {row['question']}", [], row["answer"], keys)
        for row in read_rows(data / "qa/questions.jsonl")
    ]
