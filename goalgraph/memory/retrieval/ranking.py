"""Sorts search results, and fuses several rankings into one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from goalgraph.memory.retrieval.onnx_models import Vectors

# Small enough that the first place in one ranking is not buried under the middle places of two.
_RANK_OFFSET = 10


def fuse_rankings(rankings: Sequence[Sequence[int]]) -> dict[int, float]:
    """Reciprocal rank fusion, scaled so that what is first in every ranking scores 1."""
    scores: dict[int, float] = {}
    used = sum(map(bool, rankings))
    for ranking in rankings:
        for rank, item in enumerate(ranking):
            scores[item] = scores.get(item, 0.0) + _RANK_OFFSET / (_RANK_OFFSET + rank) / used
    return scores


def best_first(scores: dict[int, float]) -> list[int]:
    return sorted(scores, key=scores.__getitem__, reverse=True)


def highest(scores: Vectors, most: int) -> NDArray[np.intp]:
    """The positions of the highest scores, best first."""
    top = np.argpartition(scores, -most)[-most:] if len(scores) > most else np.arange(len(scores))
    return top[np.lexsort((top, -scores[top]))]
