"""How long the scheduler's loop is held up while many replies stream at once.

    python -m benchmarks.streams [--streams 200] [--chunks 200]

A server in another process sends each stream as fast as it can, which is the worst case for the reader. A
task on the loop asks to be woken every millisecond, and the longest gap between two wakings is the stall.
The last row calls litellm on the loop itself, for comparison.
"""

import argparse
import asyncio
import multiprocessing
import time

from goalgraph.models.litellm_client import load_litellm
from tests.support.model_runs import HELLO, model_run
from tests.support.model_server import KEY, ModelServer, Raw, delta, events


def serve(chunks, pipe):
    body = "".join(events([*[delta(content="word ")] * chunks, delta("stop"), "[DONE]"]).body)
    with ModelServer(Raw(body, content_type="text/event-stream")) as server:
        pipe.send(server.url)
        pipe.recv()


async def measure(label, ask, streams, chunks):
    gaps = []

    async def watch():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            gaps.append(time.perf_counter() - before)

    await ask("warm-up")
    watcher = asyncio.create_task(watch())
    await asyncio.sleep(0)
    wall, cpu = time.perf_counter(), time.process_time()
    texts = await asyncio.gather(*(ask(str(number)) for number in range(streams)))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    watcher.cancel()
    if set(texts) != {"word " * chunks}:
        raise SystemExit(f"{label}: a reply came back changed")
    print(f"{label:28}{max(gaps) * 1000:14.0f}{cpu / streams * 1000:17.1f}{wall:10.2f}", flush=True)


async def compare(url, streams, chunks):
    print(f"{'':28}{'worst stall ms':>14}{'CPU ms a stream':>17}{'wall s':>10}")
    for label, provider in [("light client", "openai"), ("litellm, on its own thread", "openrouter")]:
        async with model_run({"name": f"{provider}/loopback", "api_base": url, "api_key": KEY}) as run:

            async def ask(step):
                return (await run.ask(step=step, on_text=lambda *_: None)).text

            await measure(label, ask, streams, chunks)
    litellm = await load_litellm()

    async def ask_on_the_loop(_):
        stream = await litellm.acompletion(
            "openrouter/loopback", HELLO, stream=True, api_base=url, api_key=KEY
        )
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    await measure("litellm, on the loop", ask_on_the_loop, streams, chunks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--chunks", type=int, default=200, help="pieces in each reply")
    options = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(options.chunks, theirs), daemon=True).start()
    asyncio.run(compare(ours.recv(), options.streams, options.chunks))


if __name__ == "__main__":
    main()
