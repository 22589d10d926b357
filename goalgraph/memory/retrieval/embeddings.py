"""Embeds texts as unit vectors, with a local model or a provider's."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from goalgraph.errors import InputError
from goalgraph.memory.retrieval.onnx_models import EMBEDDING, Vectors, load_model
from goalgraph.models.protocol import Progress

EMBEDDING_BATCH = 64
_MAX_CHARACTERS = 20_000
_PROVIDER_SECONDS = 60


class EmbeddingError(InputError):
    """The embedding model can't be reached, or its reply is of no use."""


@dataclass(frozen=True)
class Embedder:
    name: str  # vectors are compared only if this is the same
    _encode: Callable[[Sequence[str]], Vectors]

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = self._encode([text[:_MAX_CHARACTERS] for text in texts])
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise EmbeddingError(f"the embedding model {self.name} did not return a vector for each text")
        lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return np.asarray(vectors / lengths, dtype="<f4")


def open_embedder(
    choice: str | None, workspace: Path, progress: Progress, warn: Callable[[str], None]
) -> Embedder | None:
    """The chosen embedder. A named model must load. If the default can't, this warns and returns None."""
    choice = choice or os.environ.get("GOALGRAPH_EMBEDDINGS")
    if choice == "none":
        return None
    if choice and choice != "local" and not choice.startswith("local/"):
        return Embedder(choice, partial(_ask_provider, choice))
    try:
        model = load_model(choice or "local", EMBEDDING, workspace, progress)
    except InputError as error:
        if choice:
            raise
        warn(f"Searching by keywords alone. {error}")
        return None
    return Embedder(f"local/{model.digest}", model.embed)


def _ask_provider(name: str, texts: Sequence[str]) -> Vectors:
    from goalgraph.models.clients.litellm_client import import_litellm

    try:
        reply = import_litellm().embedding(name, input=list(texts), timeout=_PROVIDER_SECONDS, max_retries=2)
        rows = sorted(reply.data, key=lambda row: row["index"])
        return np.array([row["embedding"] for row in rows], dtype=np.float32)
    except Exception as error:  # litellm's errors share no base class
        raise EmbeddingError(f"the embedding model {name} failed: {str(error)[:300]}") from error


def stacked(blobs: Sequence[bytes]) -> Vectors:
    """Stored vectors as the rows of a matrix."""
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)
