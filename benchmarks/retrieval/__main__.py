import argparse
import json
import sys
from pathlib import Path

from benchmarks import DATA
from benchmarks.retrieval import recall, speed
from benchmarks.retrieval.corpus import progress, read_lines
from goalgraph.memory.retrieval.embeddings import open_embedder

PARTS = {"recall": recall, "speed": speed}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retrieval")
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder that holds qa/")
    parser.add_argument("--embeddings", default="local", help="as the goal key")
    parser.add_argument("--passages", type=int, default=100_000, help="for speed: generated passages to add")
    parser.add_argument("--rounds", type=int, default=3, help="for speed: how often each question is asked")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args()
    corpus = options.data / "qa" / "corpus.jsonl"
    if not corpus.is_file():
        print(f"Skipped: {corpus} is absent. Name the folder with --data.", file=sys.stderr)
        return
    embedder = open_embedder(options.embeddings, Path.cwd(), progress, print)
    if embedder is None:
        sys.exit("This benchmark needs an embedding model.")
    part = PARTS[options.part]
    result = part.run(corpus, read_lines(corpus.with_name("questions.jsonl")), embedder, options)
    print(json.dumps(result) if options.json else "\n".join(part.lines(result)))


if __name__ == "__main__":
    main()
