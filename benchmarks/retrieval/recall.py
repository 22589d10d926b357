"""Recall of the supporting titles in the top 5 passages, for each part of the search and for the whole."""

import json
from contextlib import closing
from tempfile import TemporaryDirectory

from common import TOP, build, load, parser, progress, recall

from goalgraph.memory.ranking import fused
from goalgraph.memory.search import CANDIDATES, Searcher


def measure(index, embedder, questions):
    searcher, plain = Searcher(index, embedder, progress), Searcher(index, None, progress)

    def by_keywords(query):
        return searcher.by_keywords(query, CANDIDATES)

    def by_meaning(query):
        return searcher.by_meaning(searcher.similarities([query])[0], CANDIDATES)

    def fusing(*rankers):
        return lambda query: searcher.passages(fused([rank(query) for rank in rankers]), TOP)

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


def main():
    options = parser(__doc__).parse_args()
    corpus, questions, embedder = load(options)
    with TemporaryDirectory() as folder, closing(build(folder, [corpus], embedder)) as index:
        result = measure(index, embedder, questions)
    if options.json:
        print(json.dumps(result))
        return
    print(f"Recall in the top {TOP}: {result['questions']} questions, {result['passages']} passages")
    for name, value in result["recall"].items():
        print(f"  {value:.3f}  {name}")


if __name__ == "__main__":
    main()
