"""Small ONNX models for embedding and reranking, loaded from the Hugging Face hub or a folder."""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from goalgraph.errors import GoalgraphError, InputError, missing_extra
from goalgraph.models.local.weights import ask_hub, cache_folder, progress_bar
from goalgraph.models.protocol import Progress

Vectors = NDArray[np.float32]

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_BATCH = 16
_FATAL_ONLY = 4


class DefaultModel(NamedTuple):
    """The model that the plain name `local` stands for."""

    repo: str
    weights: str
    max_tokens: int


EMBEDDING = DefaultModel("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", 256)
RERANKING = DefaultModel("cross-encoder/ms-marco-MiniLM-L6-v2", "onnx/model.onnx", 512)


def load_model(name: str, default: DefaultModel, workspace: Path, progress: Progress) -> TextModel:
    """The model for `local` or `local/<hub repo or folder>`. Raises InputError."""
    wanted = name.removeprefix("local").removeprefix("/") or default.repo
    folder = workspace / os.path.expanduser(wanted)
    if folder.is_dir():
        weights = next((folder / file for file in _WEIGHTS if (folder / file).is_file()), None)
        if weights is None:
            raise InputError(f"{folder} holds neither {' nor '.join(_WEIGHTS)}")
    else:
        files = ("tokenizer.json", default.weights if wanted == default.repo else _WEIGHTS[0])
        tokenizer, weights = _from_hub(wanted, files, progress)
        folder = tokenizer.parent
    return _loaded(folder, weights, default.max_tokens, weights.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _loaded(folder: Path, weights: Path, max_tokens: int, modified: int) -> TextModel:
    return TextModel(folder, weights, max_tokens)


def _from_hub(repo: str, files: Sequence[str], progress: Progress) -> list[Path]:
    """The paths of a repository's files. Only those that are not in the cache are downloaded."""
    try:
        import huggingface_hub  # noqa: F401
    except ImportError:
        raise missing_extra("A local embedding or reranking model", "memory") from None

    def fetch(hub: Any, file: str) -> Path:
        path = hub.try_to_load_from_cache(repo, file, cache_folder())
        if not isinstance(path, str):
            bar = progress_bar(f"Downloading {repo}" if file.endswith(".onnx") else None, progress)
            path = hub.hf_hub_download(repo, file, cache_dir=cache_folder(), tqdm_class=bar)
        return Path(path)

    return list(ask_hub(repo, lambda hub: [fetch(hub, file) for file in files]))


class _NativeCalls:
    """Ends running onnxruntime calls at exit. Python aborts if it exits while a daemon thread is in one."""

    def __init__(self) -> None:
        self._options: list[Any] = []
        self._exiting = False
        self._changed = threading.Condition()
        atexit.register(self._end_all)

    @contextmanager
    def call(self) -> Iterator[Any]:
        """Registers a call, and yields the run options that can terminate it."""
        import onnxruntime

        options = onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        with self._changed:
            if self._exiting:
                raise GoalgraphError("the process is exiting")
            self._options.append(options)
        try:
            yield options
        finally:
            with self._changed:
                self._options.remove(options)
                self._changed.notify_all()

    def _end_all(self) -> None:
        with self._changed:
            self._exiting = True
            for options in self._options:
                options.terminate = True
            self._changed.wait_for(lambda: not self._options, timeout=5)


_native = _NativeCalls()


class TextModel:
    """A BERT-like model with its tokenizer. Threads may share it."""

    def __init__(self, folder: Path, weights: Path, max_tokens: int) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            raise missing_extra("A local embedding or reranking model", "memory") from None

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # Idle threads that spin would take the cores from the scan that follows each query.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            with _native.call():
                self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            pooling = folder / "1_Pooling" / "config.json"
            self._first_token = (
                pooling.exists() and json.loads(pooling.read_bytes())["pooling_mode_cls_token"]
            )
        except Exception as error:  # both libraries raise bare exceptions
            raise InputError(f"can't load the model in {folder}: {str(error)[:300]}") from error
        self._tokenizer.enable_truncation(max_tokens)
        self._tokenizer.no_padding()
        with weights.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def embed(self, texts: Sequence[str]) -> Vectors:
        rows: dict[int, Vectors] = {}
        for index, length, output in self._outputs(map(self._tokenizer.encode, texts)):
            if output.ndim == 2:
                output = output[0] if self._first_token else output[:length].mean(axis=0)
            rows[index] = output
        return np.stack([rows[index] for index in range(len(texts))])

    def relevance(self, query: str, texts: Sequence[str]) -> list[float]:
        """For a cross-encoder: how well each text answers the query, from 0 to 1."""
        scores = [0.0] * len(texts)
        for index, _, logits in self._outputs(self._tokenizer.encode(query, text) for text in texts):
            if logits.ndim != 1:
                raise InputError("the reranking model is not a cross-encoder: it gives no score for a pair")
            scores[index] = float(0.5 + np.tanh(logits[-1] / 2) / 2)
        return scores

    def _outputs(self, inputs: Iterable[Any]) -> Iterator[tuple[int, int, Vectors]]:
        """Yields each input's index, length and output. Similar lengths are batched, to save padding."""
        encoded = sorted(enumerate(inputs), key=lambda item: len(item[1]))
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        for start in range(0, len(encoded), _BATCH):
            batch = encoded[start : start + _BATCH]
            feed = {}
            for wanted in self._session.get_inputs():
                feed[wanted.name] = padded = np.zeros((len(batch), len(batch[-1][1])), np.int64)
                for row, (_, tokens) in zip(padded, batch, strict=True):
                    row[: len(tokens)] = getattr(tokens, fields[wanted.name])
            with _native.call() as options:
                outputs = self._session.run(None, feed, options)[0]
            for (index, tokens), output in zip(batch, outputs, strict=True):
                yield index, len(tokens), output
