"""Finds, downloads or converts the GGUF file for a model's name. Every function here blocks."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from goalgraph.errors import InputError
from goalgraph.hashing import digest
from goalgraph.models.protocol import Progress

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w./-]+))?")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_PREFERRED = ("q4_k_m", "q4_k", "q4_0", "q5_k", "q8_0")
_METADATA_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def cache_folder() -> Path:
    """The folder for weights. It is outside GOALGRAPH_HOME, because all stores can share them."""
    return user_cache_path("goalgraph") / "models"


def find_weights(source: str, workspace: Path, report: Progress) -> Path:
    """The GGUF file for a file, a folder or `owner/repository[:quantisation]`. Raises InputError."""
    try:
        path = workspace / Path(source).expanduser()
        if path.is_file():
            return path
        if path.is_dir():
            return _from_folder(path, report)
        named = _REPOSITORY.fullmatch(source)
        if named is None or named[1].endswith(".gguf"):
            raise InputError(f"local/{source}: there is no {path}, and that is not a hub's owner/repository")
        return _cached(source, lambda target: _from_hub(named[1], named[2], target, report))
    except OSError as error:
        raise InputError(f"can't prepare local/{source}: {error}") from None


def _cached(identity: str, make: Callable[[Path], Path]) -> Path:
    """The file that `make` returns, made only once across all processes. `make` gets a path to write to."""
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    label = re.sub(r"[^\w.-]+", "-", identity.partition("\n")[0], flags=re.ASCII)[-60:].strip("-.")
    stem = f"{label}-{digest(ascii(identity), 8)}"
    pointer = folder / f"{stem}.path"
    with FileLock(folder / f"{stem}.lock"):
        if pointer.is_file() and (path := Path(pointer.read_text(encoding="utf-8"))).is_file():
            return path
        path = make(folder / f"{stem}.gguf")
        pointer.write_text(str(path), encoding="utf-8")
        return path


def _from_folder(folder: Path, report: Progress) -> Path:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    if chosen := choose_gguf([path.name for path in files], None, str(folder)):
        return folder / chosen[0]
    if not any(path.suffix == ".safetensors" for path in files):
        raise InputError(f"{folder} holds no .gguf or .safetensors file")
    state = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return _cached(
        f"{folder.resolve()}\n{state}", lambda target: _convert(folder, folder.name, target, report)
    )


def _from_hub(repository: str, quantisation: str | None, target: Path, report: Progress) -> Path:
    files = ask_hub(repository, lambda hub: hub.list_repo_files(repository))

    def download(name: str) -> Path:
        bar = progress_bar(f"Downloading {repository}" if name not in _METADATA_FILES else None, report)
        return Path(ask_hub(repository, lambda hub: hub.hf_hub_download(repository, name, tqdm_class=bar)))

    if chosen := choose_gguf(files, quantisation, repository):
        return [download(name) for name in reversed(chosen)][-1]
    weights = [name for name in files if name.endswith(".safetensors") and "/" not in name]
    if not weights or "config.json" not in files:
        raise InputError(f"{repository} holds no GGUF file, and no safetensors weights to convert")
    from goalgraph.models.local.conversion import check_quantisation, read_metadata

    check_quantisation(quantisation, repository)
    folder = [download(name) for name in _METADATA_FILES if name in files][-1].parent
    read_metadata(folder, repository)  # refuse what can't be converted before gigabytes are fetched
    for name in weights:
        download(name)
    return _convert(folder, repository, target, report, quantisation)


def _convert(
    folder: Path, name: str, target: Path, report: Progress, quantisation: str | None = None
) -> Path:
    from goalgraph.models.local.conversion import convert

    unfinished = target.with_suffix(".part")
    try:
        convert(
            folder, name, unfinished, lambda fraction: report(f"Converting {name}", fraction), quantisation
        )
        return unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
        report(f"Converting {name}", 1.0)


def choose_gguf(files: Sequence[str], quantisation: str | None, place: str) -> list[str]:
    """The shards of the best matching GGUF model, in order. Empty if there is no GGUF file at all."""
    models = sorted(name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    if not models:
        return []
    for wanted in [quantisation.lower()] if quantisation else [*_PREFERRED, ""]:
        if matches := [name for name in models if wanted in name.lower()]:
            whole = _SHARD.sub("", min(matches, key=len))
            return [whole] if whole in models else [name for name in models if _SHARD.sub("", name) == whole]
    raise InputError(f"{place} has no {quantisation} file. It has: {', '.join(models)}")


def ask_hub(repository: str, question: Callable[[Any], Any]) -> Any:
    """Calls the Hugging Face hub, and turns any failure into an InputError."""
    import huggingface_hub

    try:
        return question(huggingface_hub)
    except Exception as error:  # its own errors, and those of whichever HTTP library it uses
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(f"can't download {repository} from the Hugging Face hub: {reason}") from None


def progress_bar(text: str | None, report: Progress) -> type:
    """A tqdm class that draws nothing and calls `report` instead."""
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Bar(tqdm):  # type: ignore[misc]
        furthest = 0.0  # the hub may keep two bars for one file: bytes received, and bytes written

        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **{**options, "disable": False, "file": io.StringIO()})

        def display(self, *_: Any, **__: Any) -> None:
            if text and self.total and Bar.furthest < 1:
                Bar.furthest = min(max(Bar.furthest, self.n / self.total), 1.0)
                report(f"{text} ({self.total / 1e6:,.0f} MB)", Bar.furthest)

    return Bar
