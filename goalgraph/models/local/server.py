"""The script that runs llama.cpp's server in a child process, which can be killed or crash on its own.

It reads its settings from the first line of stdin, and answers with one line. It exits when stdin closes,
which happens however the parent ends. It imports nothing from goalgraph.
"""

import json
import os
import sys
import threading
import time
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever llama.cpp prints belongs in the log
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        server = _start(settings)
    except RuntimeError:
        time.sleep(0.2)  # for the thread that logs the cause
        raise

    def get(path: str) -> Any:
        request = Request(
            server.listening_address + path, headers={"Authorization": f"Bearer {settings['key']}"}
        )
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)

    model = get("/v1/models")["data"][0]["meta"]
    facts = {
        "base": server.listening_address + "/v1",
        "parameters": model["n_params"],
        "context_tokens": min(settings["context_tokens"], model["n_ctx_train"]),
        "native_tools": bool(get("/props").get("chat_template_caps", {}).get("supports_tool_calls")),
    }
    print(json.dumps(facts), file=answer, flush=True)
    threading.Event().wait()


def _exit_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os._exit(0)


def _start(settings: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [settings["key"]]
    params.ui = params.endpoint_slots = False
    # The slots share one cache, so a lone request can use all of it.
    params.n_parallel, params.kv_unified, params.n_ctx = settings["slots"], True, settings["context_tokens"]
    # Prompts that leave a slot are kept here, and taken up again by a request that begins the same way.
    params.cache_ram_mib = 1024
    # A cancelled request is noticed between batches.
    params.n_batch = params.n_ubatch = 256
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.warmup, params.verbosity = False, 2
    return xllamacpp.Server(params)


if __name__ == "__main__":
    main()
