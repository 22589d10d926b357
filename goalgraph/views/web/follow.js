// Keeping a run's view up to date. The server folds the events; the page only learns from them when to ask.

import { get, nextEvent } from "./api.js";

const ENDED = new Set(["succeeded", "cancelled"]); // any other run may yet be resumed, from anywhere
const CLOCK_TICK = 1000;
const IDLE_POLL = 2500;

export class Follower {
  #stopped = new AbortController();
  #wake = () => {};

  /** `onrun` gets each new view, and `onerror` each failure or null once it is over. */
  constructor(runId, onrun, onerror) {
    this.#follow(runId, onrun, onerror);
  }

  refresh() {
    this.#wake();
  }

  stop() {
    this.#stopped.abort();
  }

  async #follow(runId, onrun, onerror) {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      const woken = new Promise((resolve) => (this.#wake = resolve));
      const began = performance.now();
      try {
        const run = await get(`runs/${runId}/view`, signal);
        onrun(run);
        onerror(null);
        if (ENDED.has(run.status)) return;
        const rest = pause(Math.max(150, 3 * (performance.now() - began))); // a large run is redrawn less often
        await Promise.race([woken, Promise.all([rest, change(run, signal)])]);
      } catch (error) {
        if (signal.aborted) return;
        onerror(error);
        if (error.status === 401 || error.status === 404) return;
        await pause(IDLE_POLL);
      }
    }
  }
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function change(run, signal) {
  if (run.status !== "running") return pause(IDLE_POLL);
  const limited = AbortSignal.any([signal, AbortSignal.timeout(CLOCK_TICK)]);
  return nextEvent(run.id, run.events, limited).catch(() => {});
}
