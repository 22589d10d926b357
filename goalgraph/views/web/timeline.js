// A bar for each attempt. Only the rows in sight exist.

import { fill, h } from "./dom.js";
import { duration, shortName } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { timeScale } from "./time-scale.js";

const ROW = 26;
const PHASES = { planning: "plan", replanning: "replan", answering: "answer" };
const LEGEND = { planning: "planning", model: "model", tool: "tool", wait: "waiting", person: "person" };
const percent = (share) => `${share * 100}%`;

export class Timeline {
  #rows = [];
  #scale = timeScale([], 0);
  #zoom = 1;
  #axis = h(".axis");
  #grid = h(".grid");
  #list = h(".rows");
  #sheet = h(".sheet", null, this.#axis, this.#grid, this.#list);

  constructor(state) {
    this.state = state;
    const properties = { tabindex: 0, role: "group", "aria-label": "Timeline", onscroll: () => this.#drawRows() };
    this.scroller = h(".timeline", properties, this.#sheet);
    this.element = h(
      "section.pane.timeline-pane",
      null,
      h(
        ".toolbar",
        null,
        h("h2", null, "Timeline"),
        h(".legend", null, Object.entries(LEGEND).map(([look, name]) => h("span", null, h(`i.segment.${look}`), name))),
        h(
          ".button-row",
          null,
          iconButton("minus", "Shrink the timeline", () => this.#setZoom(this.#zoom / 2)),
          iconButton("plus", "Stretch the timeline", () => this.#setZoom(this.#zoom * 2)),
        ),
      ),
      this.scroller,
    );
    new ResizeObserver(() => state.run && this.#draw()).observe(this.scroller);
    state.watch((change) => this.#update(change));
  }

  #update(change) {
    const { run } = this.state;
    if (change === "tab") return;
    if (change === "run") this.#scale = timeScale(run.timeline, run.seconds);
    if (change !== "selection") this.#rows = this.#orderedRows();
    this.element.hidden = !run.timeline.length;
    this.#draw();
    const index = change === "selection" ? this.#rows.findIndex((row) => row.step === this.state.selected) : -1;
    const { scrollTop, clientHeight } = this.scroller;
    if (index >= 0 && (index * ROW < scrollTop || (index + 2) * ROW > scrollTop + clientHeight)) {
      this.scroller.scrollTop = index * ROW - clientHeight / 2;
    }
  }

  /** In order of start, with children under their parent. */
  #orderedRows() {
    const { state } = this;
    const known = new Map(state.run.revisions.flat().flatMap((group) => group.steps).map((step) => [step.id, step]));
    const families = Map.groupBy(state.run.timeline, (row) => known.get(row.step)?.parent);
    const lastAttempt = new Map(state.run.timeline.map((row) => [row.step, row.attempt]));
    const listed = (parent, depth) =>
      (families.get(parent) ?? []).flatMap((row) => {
        const about = known.get(row.step) ?? { id: row.step ?? "Planner", status: "" };
        const unfolded = lastAttempt.get(row.step) === row.attempt && (state.query || state.isUnfolded(row.step));
        const own = { ...row, about, depth, retried: row.step !== null && lastAttempt.get(row.step) > 1 };
        return [...(state.matches(about) ? [own] : []), ...(unfolded ? listed(row.step, depth + 1) : [])];
      });
    return listed(undefined, 0);
  }

  #setZoom(zoom) {
    const before = this.#zoom;
    this.#zoom = Math.max(1, Math.min(64, zoom));
    const left = (this.scroller.scrollLeft * this.#zoom) / before;
    this.#draw();
    this.scroller.scrollLeft = left;
  }

  #draw() {
    const { share, breaks, ticks } = this.#scale;
    this.#sheet.style.width = percent(this.#zoom);
    this.#list.style.height = `${this.#rows.length * ROW}px`;
    const times = ticks(Math.max(2, this.#grid.clientWidth / 80));
    const at = (time) => ({ left: percent(share(time)) });
    const label = (time) => (time ? duration(time).replace(/\.0+ | 0 (s|min)$/, " ") : "0");
    fill(this.#axis, h(".track", null, times.map((time) => h("span", { style: at(time) }, label(time)))));
    fill(
      this.#grid,
      times.map((time) => h("i", { style: at(time) })),
      breaks.map(([start, end]) => h(".break", { style: this.#extent(start, end) }, `${duration(end - start)}, drawn short`)),
    );
    this.#drawRows();
  }

  #extent(start, end) {
    const { share } = this.#scale;
    return { left: percent(share(start)), width: percent(share(end) - share(start)) };
  }

  #drawRows() {
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / ROW) - 5);
    const shown = this.#rows.slice(first, first + Math.ceil(this.scroller.clientHeight / ROW) + 10);
    fill(this.#list, shown.map((row, index) => this.#row(row, first + index)));
  }

  #row(row, index) {
    const { state } = this;
    const own = row.step === null;
    // The planner's time is nearly all model time, which would hide what the calls were for.
    const segments = row.segments.filter(([kind]) => !(own && kind === "model"));
    return h(
      ".row",
      {
        "data-step": row.step,
        "data-status": own ? null : row.status,
        "data-selected": row.step === state.selected,
        style: { top: `${index * ROW}px` },
        // Rows are redrawn while a run is live, so the one that was pressed may be gone before a click ends.
        onpointerdown: (event) => event.button === 0 && event.pointerType === "mouse" && state.select(row.step),
        onclick: () => state.select(row.step),
      },
      h(
        ".label",
        { title: row.about.id, style: { paddingLeft: `${14 + row.depth * 14}px` } },
        icon(own ? "logo" : row.status),
        h("bdi", null, shortName(row.about, 21 - row.depth * 2)),
        row.retried && h("small", null, `try ${row.attempt}`),
        row.about.critical && icon("critical"),
      ),
      h(".track", null, segments.map((segment) => this.#segment(...segment))),
    );
  }

  #segment(kind, start, end) {
    const awaited = kind === "children" ? "its children" : this.state.run.waitNames[kind];
    const look = kind in PHASES ? "planning" : awaited && kind !== "person" && kind !== "children" ? "wait" : kind;
    const title = `${awaited ? `waiting for ${awaited}` : kind}: ${duration(end - start)}, from ${duration(start)}`;
    return h(`.segment.${look}`, { title, style: this.#extent(start, end) }, kind in PHASES && h("span", null, PHASES[kind]));
  }
}
