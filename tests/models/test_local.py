"""The model `local`, with real weights and the real llama.cpp."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import psutil
import pytest

from goalgraph.errors import InputError
from goalgraph.models.pool import ModelPool
from goalgraph.models.protocol import ContextOverflow, Traits
from goalgraph.plan.goal import Goal
from tests.support.model_runs import ModelRun, model_run
from tests.support.needs import need

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    need(find_spec("xllamacpp"), "the `local` extra is not installed")
    from goalgraph.models.local.weights import find_weights

    try:
        return find_weights(TINY, tmp_path_factory.mktemp("workspace"), lambda *_: None)
    except InputError as error:
        need(False, str(error))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("goalgraph.models.local.weights.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def servers(parent=None):
    running = [p for p in psutil.Process(parent).children() if p.status() != psutil.STATUS_ZOMBIE]
    return [process for process in running if any(word.endswith("server.py") for word in process.cmdline())]


def wait_for_end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            time.sleep(0.02)


@pytest.fixture
def completions(monkeypatch):
    """What llama.cpp has answered, with its own counts."""
    from goalgraph.models.clients.http_client import HttpClient

    seen, send = [], HttpClient.send

    async def watched(*args):
        seen.append(await send(*args))
        return seen[-1]

    monkeypatch.setattr(HttpClient, "send", watched)
    return seen


async def test_it_answers_within_a_schema_in_parallel_and_leaves_nothing_behind(weights, completions, capfd):
    schema = {"type": "object", "properties": {"city": {"enum": ["Rome", "Paris"]}}, "required": ["city"]}
    async with model_run({"name": f"local/{TINY}", "max_tokens": 24, "context_tokens": 512}) as run:
        assert "Paris" in (await run.ask(QUESTION)).text
        shaped = await asyncio.gather(*(run.ask(QUESTION, step=step, schema=schema) for step in "abc"))
        with pytest.raises(ContextOverflow):
            await run.ask([{"role": "user", "content": "word " * 600}], key="long")
        [server] = servers()
        [listening] = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
        with pytest.raises(urllib.error.HTTPError, match="401"):
            keyless = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            keyless.open(f"http://127.0.0.1:{listening.port}/v1/chat/completions", b"{}")
    assert all(json.loads(said.text)["city"] in ("Rome", "Paris") for said in shaped)
    assert max(c["timings"]["cache_n"] for c in completions[1:]) > 30  # the prompt was not read again
    assert listening.ip == "127.0.0.1" and not server.is_running()
    assert run.models.traits("planner") == Traits(False, 512, True, local=True)
    assert run.record.usage.cost == 0
    assert ["only fit for a demonstration" in note.text for note in run.record.notes] == [True]
    assert capfd.readouterr() == ("", "")


async def test_the_fallback_is_announced_on_every_run_and_survives_a_crash(weights, monkeypatch):
    monkeypatch.setattr("goalgraph.models.local.model._free_memory", lambda: 2e9)
    monkeypatch.setattr("goalgraph.models.local.model.FALLBACK", TINY)
    reports = []
    model = {"name": "local", "max_tokens": 1, "context_tokens": 512}
    async with ModelPool(model, progress=lambda *report: reports.append(report)) as pool:
        for _ in range(2):
            run = ModelRun(await pool.for_run(Goal(goal="g")))
            [server] = servers()
            server.kill()
            await asyncio.to_thread(wait_for_end, server)
            assert (await run.ask(QUESTION)).cut_off
            [note] = run.record.notes
            assert note.level == "warning" and "demonstration" in note.text and "2.0 GB is free" in note.text
    assert reports == [(f"Loading {TINY}", None), (f"Loading {TINY}", 1.0)]


async def test_a_cancelled_call_stops_the_work(weights):
    endless = {"name": f"local/{weights}", "max_tokens": 8000, "params": {"ignore_eos": True}}
    async with model_run(endless) as run:
        writing = asyncio.Event()
        asking = asyncio.create_task(run.ask(QUESTION, on_text=lambda *_: writing.set()))
        await writing.wait()
        asking.cancel()
        [server] = servers()
        at_cancel = used = sum(server.cpu_times()[:2])
        while await asyncio.sleep(0.3, True) and used != (used := sum(server.cpu_times()[:2])):
            assert used - at_cancel < 10  # 8,000 tokens would take minutes


def test_the_server_ends_when_its_parent_is_killed(weights):
    program = """
import asyncio, sys
from tests.support.model_runs import model_run
async def main():
    async with model_run({"name": sys.argv[1], "context_tokens": 256}):
        print("ready", flush=True)
        await asyncio.Future()
asyncio.run(main())
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, f"local/{weights}"], stdout=subprocess.PIPE
    ) as parent:
        try:
            assert parent.stdout.readline().strip() == b"ready"
            [server] = servers(parent.pid)
        finally:
            parent.kill()
    wait_for_end(server)


async def test_weights_are_converted_once_however_many_ask(weights, cache, tmp_path, monkeypatch):
    from goalgraph.models.local.weights import find_weights

    conversions = []

    def convert(folder, name, target, *_):
        conversions.append(name)
        if len(conversions) == 1:
            target.write_text("half")
            raise OSError("No space left on device")
        target.write_text("whole")

    monkeypatch.setattr("goalgraph.models.local.conversion.convert", convert)
    (tmp_path / "my model").mkdir()
    (tmp_path / "my model" / "model.safetensors").touch()
    with pytest.raises(InputError, match="No space left"):
        find_weights("my model", tmp_path, lambda *_: None)
    assert not [*cache.glob("*.gguf"), *cache.glob("*.part")]
    finding = [asyncio.to_thread(find_weights, "my model", tmp_path, lambda *_: None) for _ in range(4)]
    [path] = set(await asyncio.gather(*finding))
    assert len(conversions) == 2 and path.parent == cache and path.read_text() == "whole"


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({}, "holds no .gguf or .safetensors"),
        ({"model.gguf": "not weights"}, r"llama.cpp can't load .*model.gguf\n  - .*\w"),
        ({"model.safetensors": "", "config.json": '{"model_type": "qwen3"}'}, "Name a GGUF build"),
        ({"model.safetensors": ""}, "config.json: No such file"),
    ],
)
async def test_a_folder_without_usable_weights_is_refused(weights, cache, tmp_path, files, complaint):
    (tmp_path / "model").mkdir()
    for name, text in files.items():
        (tmp_path / "model" / name).write_text(text)
    with pytest.raises(InputError, match=complaint):
        async with model_run(f"local/{tmp_path / 'model'}"):
            pass
    assert not servers()


def test_a_smollm3_is_converted_under_its_own_name_and_at_the_bits_asked_for(weights, tmp_path):
    import gguf
    import numpy as np
    from safetensors.numpy import save_file

    from goalgraph.models.local import conversion

    sizes = dict.fromkeys(("hidden_size", "intermediate_size", "max_position_embeddings", "vocab_size"), 32)
    ones = ("num_attention_heads", "num_hidden_layers", "rms_norm_eps", "bos_token_id", "eos_token_id")
    config = {"model_type": "smollm3", "no_rope_layer_interval": 4, **sizes, **dict.fromkeys(ones, 1)}
    stages = [{"type": "Split", "pattern": {"Regex": conversion._SMAUG_SPLIT}}, {"type": "ByteLevel"}]
    tokenizer = {"pre_tokenizer": {"pretokenizers": stages}, "model": {"vocab": {"a": 0}, "merges": ["a a"]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "chat_template.jinja").write_text("{% generation %}\n{{ text }}{%- endgeneration %}")
    names = ("model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight")
    save_file({name: np.ones((32, 32), np.float32) for name in names}, tmp_path / "model.safetensors")
    conversion.convert(tmp_path, "mine", tmp_path / "mine.gguf", lambda _: None, "q4_0")
    made = gguf.GGUFReader(tmp_path / "mine.gguf")
    keys = ("general.architecture", "tokenizer.ggml.pre", "tokenizer.chat_template")
    assert [made.fields[key].contents() for key in keys] == ["smollm3", "smaug-bpe", "{{ text }}"]
    assert [tensor.tensor_type.name for tensor in made.tensors] == ["Q8_0", "Q4_0"]
    with pytest.raises(InputError, match="Q4_0 or Q8_0, not to Q2_K"):
        conversion.check_quantisation("Q2_K", "mine")


async def test_a_missing_file_is_not_looked_for_on_the_hub(weights):
    for source in ("./absent", "models/absent.gguf"):
        with pytest.raises(InputError, match="there is no"):
            async with model_run(f"local/{source}"):
                pass


async def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setattr("goalgraph.models.local.model.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install .*\[local\].*\n.*OPENAI_API_KEY"):
        async with model_run("local"):
            pass


def test_the_quantisation_is_chosen_among_a_repositorys_files():
    from goalgraph.models.local.weights import choose_gguf

    shards = ["F16/m-F16-00001-of-00002.gguf", "F16/m-F16-00002-of-00002.gguf"]
    files = ["README.md", "mmproj-Q4_K_M.gguf", "m-Q8_0.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", *shards]
    assert choose_gguf(files, None, "repo") == ["m-Q4_K_M.gguf"]
    assert choose_gguf(files, "q8_0", "repo") == ["m-Q8_0.gguf"]
    assert choose_gguf(files, "F16", "repo") == shards
    with pytest.raises(InputError, match=r"repo has no Q2 file.*m-Q8_0\.gguf"):
        choose_gguf(files, "Q2", "repo")


class Hub(BaseHTTPRequestHandler):
    """As much of the Hugging Face hub as a download needs."""

    files = ("README.md", "m-Q8_0.gguf", "m-Q4_K_M.gguf")

    def do_HEAD(self):
        listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.files]
        body = (json.dumps(listing) if self.path.startswith("/api/") else self.path).encode()
        self.send_response(200)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": "a" * 40, "ETag": "b" * 64}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def test_a_gguf_is_downloaded_with_progress_and_then_found_without_the_hub(
    weights, cache, tmp_path, monkeypatch, capfd
):
    from huggingface_hub import HfApi

    from goalgraph.models.local.weights import find_weights

    reports = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        address = f"http://127.0.0.1:{hub.server_port}"
        api = HfApi(endpoint=address, token=False)
        download = partial(api.hf_hub_download, cache_dir=tmp_path / "hub")
        monkeypatch.setattr("huggingface_hub.list_repo_files", api.list_repo_files)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        path = find_weights("owner/model-GGUF", tmp_path, lambda *report: reports.append(report))
        hub.shutdown()
    assert path.read_text() == "/owner/model-GGUF/resolve/main/m-Q4_K_M.gguf"
    assert reports[-1] == ("Downloading owner/model-GGUF (0 MB)", 1.0)
    assert find_weights("owner/model-GGUF", tmp_path, None) == path
    assert capfd.readouterr() == ("", "")
