"""The questions, the corpus and an index over it, for both benchmarks."""

import argparse
import json
import sys
from pathlib import Path

from goalgraph.memory.embeddings import open_embedder
from goalgraph.memory.index import Index
from goalgraph.memory.search import Searcher
from goalgraph.plan.memory_settings import SearchSettings

DEFAULT_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
TOP = 5


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds qa/")
    options.add_argument("--embeddings", default="local", help="as the goal key")
    options.add_argument("--json", action="store_true", help="print one JSON document")
    return options


def load(options):
    """The corpus file, the questions and the embedder."""
    corpus = options.data / "qa" / "corpus.jsonl"
    if not corpus.is_file():
        print(f"Skipped: {corpus} is absent. Name the folder with --data.", file=sys.stderr)
        raise SystemExit(0)
    embedder = open_embedder(options.embeddings, Path.cwd(), progress, print)
    if embedder is None:
        raise SystemExit("This benchmark needs an embedding model.")
    return corpus, read_lines(corpus.with_name("questions.jsonl")), embedder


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


def recall(questions, search):
    """The mean share of a question's supporting titles that are among its top passages."""
    shares = []
    for question in questions:
        wanted = set(question["supporting_titles"])
        found = {passage["title"] for passage in search(question["question"])[:TOP]}
        shares.append(len(wanted & found) / len(wanted))
    return round(sum(shares) / len(shares), 3)
