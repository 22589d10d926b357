"""Converts safetensors weights to GGUF, the format that llama.cpp reads.

Only the plain Llama architecture, which covers the SmolLM2 family, and SmolLM3 are converted.
Other models are published as GGUF.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from goalgraph.errors import InputError

_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
# Llama 3's way to split text. llama.cpp's `llama-bpe` has it too, but `smaug-bpe` adds no first token.
_SMAUG_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_TRAINING_TAG = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}\n?")  # known only to transformers
_BLOCK = 32  # weights that share one scale
_QUANTISATIONS = ("Q4_0", "Q8_0")
_LARGE_BYTES = 4e9  # 2B parameters. Four bits a weight are quicker, but ruin a model smaller than this


class Metadata(NamedTuple):
    config: dict[str, Any]
    tokenizer: dict[str, Any]
    pre_tokenizer: str
    chat_template: str


def read_metadata(folder: Path, name: str) -> Metadata:
    """Reads a model's configuration and tokenizer. Raises InputError if the model can't be converted."""

    def read(file: str) -> Any:
        try:
            return json.loads((folder / file).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"can't convert {name}: {file}: {getattr(error, 'strerror', error)}") from None

    def refusal(reason: str) -> InputError:
        return InputError(f"can't convert {name}: {reason}. Name a GGUF build of it instead")

    config = read("config.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    # llama.cpp takes it for granted that every fourth layer of a SmolLM3 has no positions.
    kind = config.get("model_type")
    is_known = kind == "llama" or (kind == "smollm3" and config.get("no_rope_layer_interval") == 4)
    if not is_known or rope.get("rope_type", rope.get("type", "default")) != "default":
        raise refusal("only the plain Llama and SmolLM3 architectures are converted")
    tokenizer = read("tokenizer.json")
    pre_tokenizer = _pre_tokenizer(tokenizer.get("pre_tokenizer") or {})
    if pre_tokenizer is None:
        raise refusal("its tokenizer is not a plain byte-level one")
    file = folder / "chat_template.jinja"
    template = (
        file.read_text("utf-8") if file.is_file() else read("tokenizer_config.json").get("chat_template")
    )
    if not isinstance(template, str):
        raise InputError(f"{name} has no chat template. Name an instruction-tuned model")
    return Metadata({**config, **rope}, tokenizer, pre_tokenizer, _TRAINING_TAG.sub("", template))


def _pre_tokenizer(splitter: dict[str, Any]) -> str | None:
    """llama.cpp's name for the way in which a tokenizer splits text."""
    stages = splitter.get("pretokenizers", [splitter])
    kinds = tuple(stage.get("type") for stage in stages)
    if kinds == ("Split", "ByteLevel") and stages[0].get("pattern") == {"Regex": _SMAUG_SPLIT}:
        return "smaug-bpe"
    return _PRE_TOKENIZERS.get(kinds)


def check_quantisation(quantisation: str | None, name: str) -> None:
    if quantisation and quantisation.upper() not in _QUANTISATIONS:
        offered = " or ".join(_QUANTISATIONS)
        raise InputError(f"{name} has no GGUF file, and is converted to {offered}, not to {quantisation}")


def convert(
    folder: Path, name: str, target: Path, report: Callable[[float], None], quantisation: str | None = None
) -> None:
    """Writes the GGUF file. Unless a quantisation is given, the model's size decides."""
    metadata, files = read_metadata(folder, name), sorted(folder.glob("*.safetensors"))
    is_large = sum(file.stat().st_size for file in files) >= _LARGE_BYTES
    quantisation = (quantisation or ("Q4_0" if is_large else "Q8_0")).upper()
    writer = gguf.GGUFWriter(target, metadata.config["model_type"])
    try:
        writer.add_name(name)
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
        _add_shape(writer, metadata.config)
        _add_tokenizer(writer, metadata)
        _add_weights(writer, files, metadata.config, quantisation, report)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    except (KeyError, ValueError, SafetensorError) as error:
        raise InputError(f"can't convert {name}: {type(error).__name__}: {error}") from None
    finally:
        writer.close()


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: Any, metadata: Metadata) -> None:
    config, tokenizer = metadata.config, metadata.tokenizer
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added.get("special") else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    table = [tokens.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(config["vocab_size"])]
    end = config["eos_token_id"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(metadata.pre_tokenizer)
    writer.add_token_list([text for text, _ in table])
    writer.add_token_types([kind for _, kind in table])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(end[0] if isinstance(end, list) else end)
    writer.add_add_bos_token(False)
    writer.add_chat_template(metadata.chat_template)


def _add_weights(
    writer: Any, files: list[Path], config: dict[str, Any], quantisation: str, report: Callable[[float], None]
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for done, file in enumerate(files):
        with safe_open(file, framework="numpy") as weights:
            keys = [key for key in weights.keys() if not key.endswith("inv_freq")]  # noqa: SIM118
            for number, key in enumerate(keys):
                report((done + number / len(keys)) / len(files))
                name = names.get_name(key, try_suffixes=(".weight", ".bias"))
                if name is None:
                    raise ValueError(f"{key} is not a part of the Llama architecture")
                tensor = weights.get_tensor(key).astype(np.float32)
                if ".q_proj." in key or ".k_proj." in key:
                    # transformers rotates a head's two halves against each other, llama.cpp its neighbours.
                    halves = tensor.reshape(-1, 2, head_size // 2, *tensor.shape[1:])
                    tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
                if tensor.ndim == 2 and tensor.shape[1] % _BLOCK == 0:
                    # The tables of tokens lose most by rounding.
                    kind = gguf.GGMLQuantizationType[quantisation if name.startswith("blk.") else "Q8_0"]
                    writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
                else:
                    writer.add_tensor(name, tensor)
