"""The corpus, and an index over it."""

import json
import sys
from pathlib import Path

from goalgraph.memory.documents.index import Index
from goalgraph.memory.documents.search import Searcher
from goalgraph.plan.memory_settings import SearchSettings

TOP = 5


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def progress(text, fraction):
    if sys.stderr.isatty():
        print(f"\r{text} {fraction or 0:.0%}", end="\n" if fraction == 1 else "", file=sys.stderr)


def build(folder, files, embedder):
    index = Index(Path(folder) / "index.db")
    index.update({path.name: path for path in files}, SearchSettings().chunk_size, progress)
    index.embed(embedder, progress)
    Searcher(index, None, progress)  # it scores the common words, which is part of building
    return index
