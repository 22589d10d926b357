// Keeping a run's view up to date. The server folds the events; the page only learns from them when to ask.

import { get, nextEvent, withQuery } from "./api.js";

const CLOCK_TICK = 1000;
const IDLE_POLL = 2500;

export class Follower {
  #stopped = new AbortController();
  #wake = () => {};

  /** `onrun` gets each new view, and `onerror` a refusal, or null once that is over. */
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
    let run = null; // one that has stopped may yet be resumed or undone, from anywhere
    while (!signal.aborted) {
      const woken = new Promise((resolve) => (this.#wake = resolve));
      const began = performance.now();
      try {
        const known = run && `${run.events}-${run.status}`;
        const changed = await get(withQuery(`runs/${runId}/view`, { known }), signal);
        if (changed) onrun((run = changed));
        onerror(null);
        const rest = pause(Math.max(150, 3 * (performance.now() - began))); // a large run is redrawn less often
        await Promise.race([woken, Promise.all([rest, change(run, signal)])]);
      } catch (error) {
        if (signal.aborted) return;
        if (error.status) onerror(error);
        else if (error.status !== 0) reportError(error);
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
