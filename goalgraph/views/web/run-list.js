// The runs in the store, whoever started them, newest first.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { duration, joined, moment, spaced } from "./format.js";
import { icon } from "./icons.js";

const PAGE = 50;

export class RunList {
  current = null;
  #limit = PAGE;
  #list = h("ul");
  #filter = h("input", {
    type: "search",
    placeholder: "Find a run",
    "aria-label": "Find a run",
    oninput: () => this.refresh(),
  });
  element = h(".run-list", null, h("label.search", null, icon("search"), this.#filter), this.#list);

  constructor(onerror) {
    this.onerror = onerror;
  }

  async refresh() {
    const search = this.#filter.value;
    try {
      const runs = await get(`runs?${new URLSearchParams({ limit: this.#limit, search })}`);
      if (search === this.#filter.value) redraw(this.#list, [runs, this.current], () => this.#items(runs));
    } catch (error) {
      this.onerror(error);
    }
  }

  #items(runs) {
    const more = () => {
      this.#limit += PAGE;
      this.refresh();
    };
    return [
      runs.map((run) => h("li", null, this.#link(run))),
      !runs.length && h("li.quiet", null, "No runs"),
      runs.length === this.#limit &&
        h("li", null, h("button.plain", { type: "button", onclick: more }, "Older runs")),
    ];
  }

  #link({ run_id: id, goal, status, seconds, created }) {
    return h(
      "a",
      {
        href: `#${id}`,
        title: `${goal}\n${moment(created)}`,
        "data-status": status,
        "aria-current": id === this.current,
      },
      icon(status),
      h("span.goal", null, goal),
      h("span.quiet", null, joined(spaced(status), status !== "running" && duration(seconds), id)),
    );
  }
}
