// A bar for each attempt. Only the rows in sight exist.

import { assign, fill, h } from "./dom.js";
import { duration, shortName } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { timeScale } from "./time-scale.js";
import { attemptsOf, listed, packed } from "./timeline-rows.js";

const ROW = 24;
const LANE = 17;
const PACKED_FROM = 30; // attempts
const NARROWEST = 3; // pixels; of the bars that would share them, one is drawn
const PHASES = {
  planning: "plan",
  replanning: "replan",
  looking: "look",
  answering: "answer",
  undoing: "undo",
};
const LEGEND = { planning: "planning", model: "model", tool: "tool", wait: "waiting", person: "person" };
const percent = (share) => `${share * 100}%`;

/** After a break, times count from its end: an hour in, milliseconds would all read alike. */
function tickLabel(time, from) {
  const short = (seconds) =>
    duration(seconds)
      .replace(/\d+\.\d+/, Number)
      .replace(/ 0 (s|min)$/, "");
  if (!time) return "0";
  return from && time > from ? `+${short(time - from)}` : short(time);
}

export class Timeline {
  #attempts = [];
  #rows = [];
  #packed = false;
  #wantsPacked = null; // the reader's choice
  #scale = timeScale([], 0);
  #zoom = 1;
  #axis = h(".axis");
  #grid = h(".grid");
  #list = h(".rows");
  #sheet = h(".sheet", null, this.#axis, this.#grid, this.#list);
  #modes = ["By step", "Packed"].map((name) =>
    h("button", { type: "button", onclick: () => this.#setPacked(name === "Packed") }, name),
  );

  constructor(state) {
    this.state = state;
    const properties = {
      tabindex: 0,
      role: "group",
      "aria-label": "Timeline",
      onscroll: () => this.#drawRows(),
    };
    this.scroller = h(".timeline", properties, this.#sheet);
    const legend = Object.entries(LEGEND).map(([look, name]) =>
      h("span", null, h(`i.segment.${look}`), name),
    );
    const zoom = [
      iconButton("minus", "Shrink the timeline", () => this.#setZoom(this.#zoom / 2)),
      iconButton("plus", "Stretch the timeline", () => this.#setZoom(this.#zoom * 2)),
    ];
    const toolbar = [
      h("h2", null, "Timeline"),
      h(".choice", null, this.#modes),
      h(".legend", null, legend),
      h(".button-row", null, zoom),
    ];
    this.element = h("section.pane.timeline-pane", null, h(".toolbar", null, toolbar), this.scroller);
    new ResizeObserver(() => state.run && this.#draw()).observe(this.#axis);
    state.watch((change) => this.#update(change));
  }

  get #height() {
    return this.#packed ? LANE : ROW;
  }

  #update(change) {
    const { run, selected } = this.state;
    if (change === "tab" || change === "open") return;
    if (change === "run")
      [this.#attempts, this.#scale] = [attemptsOf(run), timeScale(run.timeline, run.seconds)];
    if (change !== "selection") {
      this.#packed = this.#wantsPacked ?? this.#attempts.length >= PACKED_FROM;
      this.#rows = this.#packed ? packed(this.#attempts) : listed(this.#attempts, this.state);
    }
    this.element.hidden = !this.#attempts.length;
    this.#draw();
    const holds = (row) => [row].flat().some((attempt) => attempt.step === selected);
    const top = change === "selection" ? this.#rows.findIndex(holds) * this.#height : -1;
    const { scrollTop, clientHeight } = this.scroller;
    if (top >= 0 && (top < scrollTop || top + 2 * ROW > scrollTop + clientHeight))
      this.scroller.scrollTop = top - clientHeight / 2;
  }

  #setPacked(wanted) {
    this.#wantsPacked = wanted;
    this.#update("mode");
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
    this.#modes.forEach((button, index) =>
      assign(button, { "aria-pressed": this.#packed === (index === 1) }),
    );
    assign(this.scroller, { "data-packed": this.#packed });
    this.#sheet.style.width = percent(this.#zoom);
    this.#list.style.height = `${this.#rows.length * this.#height}px`;
    const marks = ticks(Math.max(2, this.#grid.clientWidth / 80));
    const at = (time) => ({ left: percent(share(time)) });
    fill(
      this.#axis,
      h(
        ".track",
        null,
        marks.map(([time, from]) => h("span", { style: at(time) }, tickLabel(time, from))),
      ),
    );
    fill(
      this.#grid,
      marks.map(([time]) => h("i", { style: at(time) })),
      breaks.map(([start, end]) =>
        h(".break", { style: this.#extent(start, end) }, `⋯ ${duration(end - start)} ⋯`),
      ),
    );
    this.#drawRows();
  }

  #extent(start, end) {
    const { share } = this.#scale;
    return { left: percent(share(start)), width: percent(share(end) - share(start)) };
  }

  #drawRows() {
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / this.#height) - 3);
    const shown = this.#rows.slice(first, first + Math.ceil(innerHeight / 2 / this.#height) + 6);
    const draw = (row) => (this.#packed ? this.#lane(row) : this.#row(row));
    fill(
      this.#list,
      shown.map((row, index) => assign(draw(row), { style: { top: `${(first + index) * this.#height}px` } })),
    );
  }

  #chooses({ step, status, about }) {
    const { state } = this;
    return {
      "data-step": step,
      "data-status": status,
      "data-critical": Boolean(about.critical),
      "data-selected": step === state.selected,
      "data-dimmed": !state.leadsToMatch(about),
      // Rows are redrawn while a run is live, so the one that was pressed may be gone before a click ends.
      onpointerdown: (event) => event.button === 0 && event.pointerType === "mouse" && state.select(step),
      onclick: () => state.open(step),
    };
  }

  #row(row) {
    const label = h(
      ".label",
      { title: row.about.id, style: { paddingLeft: `${14 + row.depth * 14}px` } },
      icon(row.status ?? "logo"),
      h("span.tail", null, h("bdi", null, shortName(row.about, 20))),
      row.tries > 1 && h("small", null, `try ${row.attempt}`),
      row.about.critical && icon("critical"),
    );
    return h(
      ".row",
      this.#chooses(row),
      label,
      h(
        ".track",
        null,
        row.segments.map((segment) => this.#segment(row, ...segment)),
      ),
    );
  }

  #lane(stints) {
    const width = this.#grid.clientWidth;
    const pixels = (time) => this.#scale.share(time) * width;
    let drawnUpTo = -Infinity;
    const worthDrawing = ({ end, status, step }) => {
      if (pixels(end) < drawnUpTo + NARROWEST && status !== "failed" && step !== this.state.selected)
        return false;
      drawnUpTo = pixels(end);
      return true;
    };
    const draw = (stint) =>
      h(
        ".stint",
        this.#chooses(stint),
        stint.segments.map((segment) => this.#segment(stint, ...segment)),
        stint.step !== null &&
          pixels(stint.end) - pixels(stint.start) > 50 &&
          h("span.caption", { style: this.#extent(stint.start, stint.end) }, shortName(stint.about, 20)),
      );
    return h(".lane", null, h(".track", null, stints.filter(worthDrawing).map(draw)));
  }

  #segment({ about }, kind, start, end) {
    const awaited = kind === "children" ? "its children" : this.state.run.waitNames[kind];
    const look =
      kind in PHASES ? "planning" : awaited && kind !== "person" && kind !== "children" ? "wait" : kind;
    const title = `${about.id}\n${awaited ? `waiting for ${awaited}` : kind}: ${duration(end - start)}, from ${duration(start)}`;
    return h(
      `.segment.${look}`,
      { title, style: this.#extent(start, end) },
      kind in PHASES && h("span", null, PHASES[kind]),
    );
  }
}
