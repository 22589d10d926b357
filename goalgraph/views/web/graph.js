// The task graph. Only the cards in sight exist; from afar, all steps of a status are one path of blocks, and
// all edges of a kind are always one path. So drawing costs about the same for ten steps or ten thousand.

import { arrange } from "./arrange.js";
import { drawCard } from "./card.js";
import { assign, fill, h, svg } from "./dom.js";
import { iconButton } from "./icons.js";
import { Viewport } from "./viewport.js";

const DETAILED_FROM = 0.55;
const CARDS_FROM = 0.3;
const MOST_CARDS = 500;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HELP = "Task graph. Arrow keys choose a step, Enter folds it, plus and minus zoom, 0 shows all.";

export class Graph {
  #picture = { boxes: new Map(), edges: [] };
  #aspect; // measured once, so that steps stay where they are when the frame changes
  #cards = new Map();
  #edgeLayer = svg("g");
  #blockLayer = svg("g", { class: "blocks" });
  #drawing = svg("g", null, this.#edgeLayer, this.#blockLayer);
  #cardLayer = h(".cards");
  #empty = h("p.empty");

  constructor(state) {
    this.state = state;
    this.stage = h(
      ".stage",
      {
        tabindex: 0,
        role: "group",
        "aria-label": HELP,
        onkeydown: (event) => this.#key(event),
        onclick: (event) => this.#click(event),
        onmousemove: (event) =>
          this.stage.dataset.detail === "blocks" && (this.stage.title = this.#boxAt(event)?.step.id ?? ""),
      },
      svg("svg", { "aria-hidden": true }, this.#drawing),
      this.#cardLayer,
      this.#empty,
      h("p.hint", null, "Zoom in for names, or click a step"),
    );
    this.viewport = new Viewport(this.stage, () => this.#drawVisible());
    this.element = h(".graph", null, this.stage);
    this.controls = h(
      ".button-row",
      null,
      iconButton("minus", "Zoom out", () => this.viewport.zoom(1 / 1.4)),
      iconButton("plus", "Zoom in", () => this.viewport.zoom(1.4)),
      iconButton("fit", "Show the whole graph", () => this.viewport.fit()),
    );
    state.watch((change) => this.#update(change));
  }

  #update(change) {
    if (change === "tab" || change === "open") return;
    const moved = ["run", "revision", "fold"].includes(change);
    if (moved) this.#picture = arrange(this.state, (this.#aspect ??= this.#frameAspect()));
    const planning = this.state.run.status === "running";
    fill(this.#empty, !this.#picture.boxes.size && (planning ? "Planning…" : "There is no plan."));
    this.#drawEdges();
    this.#drawBlocks();
    if (moved) this.viewport.setPicture(this.#picture);
    else this.#drawVisible();
    const box = change === "selection" && this.#picture.boxes.get(this.state.selected);
    if (box) this.viewport.reveal({ ...box, ...this.state.run.box }, CARDS_FROM);
  }

  #frameAspect() {
    return this.stage.clientWidth / (this.stage.clientHeight || 1);
  }

  #drawEdges() {
    const { selected } = this.state;
    const kinds = { plain: [], removed: [], critical: [], chosen: [] };
    for (const edge of this.#picture.edges) {
      const chosen = edge.kind !== "removed" && (edge.source === selected || edge.target === selected);
      kinds[chosen ? "chosen" : edge.kind || "plain"].push(edge);
    }
    fill(
      this.#edgeLayer,
      Object.entries(kinds).map(([kind, edges]) => [
        svg("path", { class: `edge ${kind}`, d: edges.map((edge) => edge.line).join("") }),
        svg("path", { class: `arrow ${kind}`, d: edges.map((edge) => edge.head).join("") }),
      ]),
    );
  }

  #drawBlocks() {
    const shapes = new Map();
    const add = (key, shape) => shapes.set(key, (shapes.get(key) ?? "") + shape);
    for (const { step, x, y, width, height, unfolded } of this.#picture.boxes.values()) {
      const look = unfolded
        ? "frame"
        : !this.state.leadsToMatch(step)
          ? "dimmed"
          : step.critical
            ? "critical"
            : "plain";
      add(`${step.status} ${look}`, `M${x} ${y}h${width}v${height}h${-width}z`);
      if (step.status === "failed" || (!unfolded && this.state.within(step.id, "failed").length))
        add("failed cross", `M${x} ${y}l${width} ${height}m0 ${-height}l${-width} ${height}`);
    }
    fill(
      this.#blockLayer,
      [...shapes].map(([key, d]) =>
        svg("path", { "data-status": key.split(" ")[0], class: key.split(" ")[1], d }),
      ),
    );
  }

  #drawVisible() {
    const { x, y, scale } = this.viewport;
    const { left, top, right, bottom } = this.viewport.visible();
    const inSight = (box) =>
      box.x < right && box.y < bottom && box.x + box.width > left && box.y + box.height > top;
    let boxes = scale < CARDS_FROM ? [] : [...this.#picture.boxes.values()].filter(inSight);
    const asBlocks = scale < CARDS_FROM || boxes.length > MOST_CARDS;
    if (asBlocks) boxes = [];
    assign(this.stage, {
      "data-detail": asBlocks ? "blocks" : scale < DETAILED_FROM ? "names" : "full",
      title: null,
    });
    assign(this.#drawing, { transform: `translate(${x} ${y}) scale(${scale})` });
    this.#cardLayer.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;

    const stale = new Set(this.#cards.keys());
    for (const box of boxes) {
      const { id } = box.step;
      if (!stale.delete(id)) this.#cards.set(id, this.#cardLayer.appendChild(h(".card")));
      drawCard(this.#cards.get(id), box, this.state);
    }
    for (const id of stale) {
      this.#cards.get(id).remove();
      this.#cards.delete(id);
    }
  }

  #boxAt(event) {
    const { x, y } = this.viewport.pointAt(event);
    const holds = (box) => x >= box.x && y >= box.y && x <= box.x + box.width && y <= box.y + box.height;
    return [...this.#picture.boxes.values()].findLast(holds);
  }

  #click(event) {
    this.stage.focus({ preventScroll: true }); // cards come and go, and would take the focus with them
    const onBlocks =
      this.stage.dataset.detail === "blocks" && !event.composedPath().includes(this.#cardLayer);
    const box = onBlocks && this.#boxAt(event);
    if (box) this.state.open(box.step.id);
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { selected } = this.state;
    if (event.key in ARROWS) this.#selectTowards(...ARROWS[event.key]);
    else if (event.key === "+" || event.key === "=") this.viewport.zoom(1.4);
    else if (event.key === "-") this.viewport.zoom(1 / 1.4);
    else if (event.key === "0") this.viewport.fit();
    else if (event.key === "Enter" && this.#picture.boxes.has(selected)) this.state.toggleFold(selected);
    else return;
    event.preventDefault();
  }

  #selectTowards(dx, dy) {
    const boxes = [...this.#picture.boxes.values()];
    const from = this.#picture.boxes.get(this.state.selected);
    let nearest = from ? null : boxes[0];
    let least = Infinity;
    for (const box of from ? boxes : []) {
      const ahead = (box.x - from.x) * dx + (box.y - from.y) * dy;
      const aside = Math.abs((box.x - from.x) * dy + (box.y - from.y) * dx);
      const cost = ahead + aside * (dx ? 0.5 : 3);
      if (ahead > 0 && cost < least) [nearest, least] = [box, cost];
    }
    if (nearest) this.state.select(nearest.step.id);
  }
}
