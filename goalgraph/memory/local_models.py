"""Small ONNX text models, from the Hugging Face hub or a folder: one embeds, one reranks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from goalgraph.errors import InputError, missing_extra

if TYPE_CHECKING:
    from goalgraph.models.pool import Progress

Vectors = NDArray[np.float32]

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_BATCH = 16


def model_folder(name: str, default: str, workspace: Path, progress: Progress) -> Path:
    """The folder for `local` or `local/<hub repo or folder>`. The hub is asked only the first time."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise missing_extra("A local embedding or reranking model", "memory") from None

    from goalgraph.models.local.weights import cache_folder

    wanted = name.removeprefix("local").removeprefix("/") or default
    folder = workspace / Path(wanted).expanduser()
    if folder.is_dir():
        return folder
    cache, files = cache_folder(), ("tokenizer.json", _WEIGHTS[0])
    try:
        paths = [try_to_load_from_cache(wanted, file, cache) for file in files]
        if not all(isinstance(path, str) for path in paths):
            progress(f"Downloading {wanted}", None)
            try:
                paths = [hf_hub_download(wanted, file, cache_dir=cache) for file in files]
            finally:
                progress(f"Downloading {wanted}", 1.0)
    except Exception as error:  # the hub's client raises its own errors, its transport's and OSError
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{wanted!r} is no folder, and its tokenizer.json and {_WEIGHTS[0]} can't be downloaded: {cause}"
        ) from error
    return Path(str(paths[0])).parent


class TextModel:
    """A BERT-like model with its tokenizer. Threads may share it."""

    def __init__(self, folder: Path, weights: Path, most_tokens: int) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            raise missing_extra("A local embedding or reranking model", "memory") from None

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Idle threads that spin would take the cores from the scan that follows each query.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            pooling = folder / "1_Pooling" / "config.json"
            self._first_token = (
                pooling.exists() and json.loads(pooling.read_bytes())["pooling_mode_cls_token"]
            )
        except Exception as error:  # both libraries raise bare exceptions
            raise InputError(f"can't load the model in {folder}: {str(error)[:300]}") from error
        self._tokenizer.enable_truncation(most_tokens)
        self._tokenizer.no_padding()
        with weights.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def embed(self, texts: Sequence[str]) -> Vectors:
        rows: dict[int, Vectors] = {}
        for index, length, output in self._outputs(texts):
            if output.ndim == 2:
                output = output[0] if self._first_token else output[:length].mean(axis=0)
            rows[index] = output
        return np.stack([rows[index] for index in range(len(texts))])

    def relevance(self, query: str, texts: Sequence[str]) -> list[float]:
        """For a cross-encoder: how well each text answers the query, from 0 to 1."""
        scores = [0.0] * len(texts)
        for index, _, logits in self._outputs([(query, text) for text in texts]):
            if logits.ndim != 1:
                raise InputError("the reranking model is not a cross-encoder: it gives no score for a pair")
            scores[index] = float(0.5 + np.tanh(logits[-1] / 2) / 2)
        return scores

    def _outputs(self, inputs: Sequence[Any]) -> Iterator[tuple[int, int, Vectors]]:
        """Each input's index, length and output. Like lengths go together, to waste little on padding."""
        encoded = sorted(enumerate(map(self._tokenizer.encode, inputs)), key=lambda item: len(item[1]))
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        for start in range(0, len(encoded), _BATCH):
            batch = encoded[start : start + _BATCH]
            feed = {}
            for wanted in self._session.get_inputs():
                feed[wanted.name] = padded = np.zeros((len(batch), len(batch[-1][1])), np.int64)
                for row, (_, tokens) in zip(padded, batch, strict=True):
                    row[: len(tokens)] = getattr(tokens, fields[wanted.name])
            for (index, tokens), output in zip(batch, self._session.run(None, feed)[0], strict=True):
                yield index, len(tokens), output


def load_model(folder: Path, most_tokens: int) -> TextModel:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    if weights is None:
        raise InputError(f"{folder} holds neither {' nor '.join(_WEIGHTS)}")
    return _loaded(folder, weights, most_tokens, weights.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _loaded(folder: Path, weights: Path, most_tokens: int, modified: int) -> TextModel:
    return TextModel(folder, weights, most_tokens)
