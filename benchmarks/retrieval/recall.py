"""Recall of the supporting titles in the top 5 passages, for each part of the search and for the whole."""

from contextlib import closing
from tempfile import TemporaryDirectory

from benchmarks.retrieval.corpus import TOP, build, progress
from goalgraph.memory.documents.search import CANDIDATES, Searcher
from goalgraph.memory.retrieval.ranking import fuse_rankings


def recall(questions, search):
    """The mean share of a question's supporting titles that are among its top passages."""
    shares = []
    for question in questions:
        wanted = set(question["supporting_titles"])
        found = {passage["title"] for passage in search(question["question"])[:TOP]}
        shares.append(len(wanted & found) / len(wanted))
    return round(sum(shares) / len(shares), 3)


def measure(index, embedder, questions):
    searcher, plain = Searcher(index, embedder, progress), Searcher(index, None, progress)

    def by_keywords(query):
        return searcher.by_keywords(query, CANDIDATES)

    def by_meaning(query):
        return searcher.by_meaning(searcher.similarities([query])[0], CANDIDATES)

    def fusing(*rankers):
        return lambda query: searcher.passages(fuse_rankings([rank(query) for rank in rankers]), TOP)

    searches = {
        "keywords": fusing(by_keywords),
        "embeddings": fusing(by_meaning),
        "both, fused": fusing(by_keywords, by_meaning),
        "keywords and titles (no embedding model)": lambda query: plain.search([query], TOP),
        "full search": lambda query: searcher.search([query], TOP),
    }
    return {
        "questions": len(questions),
        "passages": len(searcher),
        "recall": {name: recall(questions, search) for name, search in searches.items()},
    }


def run(corpus, questions, embedder, options):
    with TemporaryDirectory() as folder, closing(build(folder, [corpus], embedder)) as index:
        return measure(index, embedder, questions)


def lines(result):
    yield f"Recall in the top {TOP}: {result['questions']} questions, {result['passages']} passages"
    for name, value in result["recall"].items():
        yield f"  {value:.3f}  {name}"
