// The runs in the store, whoever started them, newest first. A batch is one row that opens.

import { get, withQuery } from "./api.js";
import { h, redraw } from "./dom.js";
import { count, duration, joined, moment, number, spaced } from "./format.js";
import { icon } from "./icons.js";

const PAGE = 50;
// A batch shows the icon of the first of these that any of its runs has.
const STATUSES = [
  "waiting",
  "running",
  "failed",
  "timed_out",
  "partial",
  "interrupted",
  "cancelled",
  "succeeded",
];

export class RunList {
  current = null;
  #limits = new Map([[null, PAGE]]); // how many rows to show of the list, and of each open batch
  #requests = 0;
  #answered = 0;
  #list = h("ul");
  #words = h("input", { type: "search", placeholder: "Words, id or status", "aria-label": "Find a run" });
  #status = h(
    "select",
    { "aria-label": "Status" },
    h("option", { value: "" }, "Any status"),
    STATUSES.map((status) => h("option", { value: status }, spaced(status))),
  );
  #day = h("input", { type: "date", "aria-label": "Day" });
  element = h(
    ".run-list",
    { oninput: () => this.refresh() },
    h("label.search", null, icon("search"), this.#words),
    h(".filters", null, this.#status, this.#day),
    this.#list,
  );

  async refresh() {
    const request = ++this.#requests;
    const day = this.#day.value;
    const filters = {
      words: this.#words.value,
      status: this.#status.value,
      since: day && new Date(`${day}T00:00`) / 1000,
      until: day && new Date(`${day}T24:00`) / 1000,
    };
    const load = async ([batch, limit]) => [
      batch,
      await get(withQuery("view/runs", { ...filters, batch, limit })),
    ];
    const lists = await Promise.all([...this.#limits].map(load)).catch(() => null);
    if (!lists || request < this.#answered) return;
    this.#answered = request;
    const focused = this.#list.contains(document.activeElement) && document.activeElement.dataset.key;
    redraw(this.#list, [lists, this.current], () => this.#items(new Map(lists), null));
    if (focused)
      this.#list.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }

  #items(lists, batch) {
    const [runs, limit] = [lists.get(batch), this.#limits.get(batch)];
    const more = () => this.#setLimit(batch, limit + PAGE);
    return [
      runs.map((run) => h("li", null, run.batch ? this.#batch(run, lists) : this.#link(run))),
      !runs.length && h("li.quiet", null, "No runs"),
      runs.length === limit &&
        h(
          "li",
          null,
          h("button.plain", { type: "button", "data-key": `more ${batch}`, onclick: more }, "Older runs"),
        ),
    ];
  }

  #setLimit(batch, limit) {
    if (limit) this.#limits.set(batch, limit);
    else this.#limits.delete(batch);
    this.refresh();
  }

  #batch({ batch, goal, counts, created }, lists) {
    const statuses = STATUSES.filter((status) => counts[status]);
    const tally = statuses.map((status) => `${number(counts[status])} ${spaced(status)}`).join(", ");
    const runs = Object.values(counts).reduce((sum, each) => sum + each);
    const open = lists.has(batch);
    return [
      h(
        "button.run-row",
        {
          type: "button",
          title: `${goal}\n${tally}\n${moment(created)}`,
          "data-key": batch,
          "data-status": statuses[0],
          "aria-expanded": open,
          onclick: () => this.#setLimit(batch, open ? 0 : PAGE),
        },
        icon(open ? "down" : "right"),
        h("span.goal", { dir: "auto" }, goal),
        h("span.quiet", null, joined(count(runs, "run"), tally)),
      ),
      open && h("ul", null, this.#items(lists, batch)),
    ];
  }

  #link({ run_id: id, goal, input, status, seconds, created }) {
    return h(
      "a.run-row",
      {
        href: `#${id}`,
        title: `${input || goal}\n${moment(created)}`,
        "data-key": id,
        "data-status": status,
        "aria-current": id === this.current,
      },
      icon(status),
      h("span.goal", { dir: "auto" }, input || goal),
      h("span.quiet", null, joined(spaced(status), status !== "running" && duration(seconds), id)),
    );
  }
}
