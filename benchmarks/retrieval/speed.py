"""The time of a whole search over 100,000 passages, as a ratio to a bare numpy scan of as many vectors.

The real corpus is padded with generated passages. Their words follow Zipf's law, with the corpus's own words
in the top ranks, so that the questions meet common words as they would in real text. Their vectors are
random, which costs a scan the same. A search includes embedding the query with the real model.
"""

import json
import statistics
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.retrieval.corpus import TOP, build, progress, read_lines
from goalgraph.memory.documents.search import Searcher
from goalgraph.memory.retrieval.embeddings import Embedder
from goalgraph.memory.retrieval.words import words

VOCABULARY = 300_000
WORDS_A_PASSAGE = 70


def write_padding(path, corpus, count, random):
    counts = Counter(word for record in read_lines(corpus) for word in words(record["text"]))
    known = [word for word, _ in counts.most_common()]
    vocabulary = np.array(known + [f"w{rank}" for rank in range(len(known), VOCABULARY)], dtype=object)
    weights = 1 / np.arange(1, VOCABULARY + 1)
    drawn = vocabulary[random.choice(VOCABULARY, (count, WORDS_A_PASSAGE), p=weights / weights.sum())]
    with path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(drawn):
            print(json.dumps({"title": f"{row[0]} {row[1]} {number}", "text": " ".join(row)}), file=file)


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def measure(index, embedder, queries, rounds):
    started = time.perf_counter()
    searcher = Searcher(index, embedder, progress)
    opening = time.perf_counter() - started
    vectors = embedder.embed(queries)
    matrix = np.random.default_rng(1).standard_normal((len(searcher), vectors.shape[1]), dtype=np.float32)
    scans, searches = [], []
    # They take turns, so that both meet the same load on the machine.
    for _ in range(rounds):
        for query, vector in zip(queries, vectors, strict=True):
            scans.append(timed(lambda v=vector: np.argpartition(matrix @ v, -TOP)[-TOP:]))
            searches.append(timed(lambda q=query: searcher.search([q], TOP)))
    result = {"passages": len(searcher), "searches": len(searches), "open_seconds": round(opening, 2)}
    for column, clock in enumerate(("wall", "cpu")):
        scan, search = ([1000 * times[column] for times in samples] for samples in (scans, searches))
        result[clock] = {
            "scan_ms": round(statistics.median(scan), 2),
            "search_ms": round(statistics.median(search), 2),
            "search_p95_ms": round(statistics.quantiles(search, n=20)[-1], 2),
            "ratio": round(statistics.median(search) / statistics.median(scan), 2),
        }
    return result


def run(corpus, questions, embedder, options):
    random = np.random.default_rng(0)
    width = embedder.embed(["width"]).shape[1]
    stand_in = Embedder("random", lambda texts: random.standard_normal((len(texts), width), dtype=np.float32))
    with TemporaryDirectory() as folder:
        padding = Path(folder) / "padding.jsonl"
        write_padding(padding, corpus, options.passages, random)
        with closing(build(folder, [corpus, padding], stand_in)) as index:
            return measure(index, embedder, [question["question"] for question in questions], options.rounds)


def lines(result):
    yield "{passages} passages, opened in {open_seconds} s; medians of {searches} searches".format(**result)
    for clock in ("wall", "cpu"):
        line = "scan {scan_ms} ms, search {search_ms} ms (95% within {search_p95_ms}), ratio {ratio}"
        yield f"  {clock:<4}  {line.format(**result[clock])}"
