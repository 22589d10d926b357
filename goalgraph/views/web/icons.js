// Line icons on a 16 by 16 grid. Each status has a shape of its own, so colour is never the only sign.

import { h, svg } from "./dom.js";
import { spaced } from "./format.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const PATHS = {
  pending: RING,
  running: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  waiting: `${RING}M6.4 5.8v4.4M9.6 5.8v4.4`,
  done: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  failed: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  skipped: `${RING}M3.7 12.3l8.6-8.6`,
  cancelled: `${RING}M6.2 6.2h3.6v3.6h-3.6z`,
  partial: `${RING}M8 4.8v3.8M8 11v.2`,
  timed_out: `${RING}M8 4.6V8l2.3 1.5`,
  logo: "M5 4.4l5 2.6M5 11.6l5-2.6M3.3 1.8a1.7 1.7 0 1 0 .01 0M3.3 10.8a1.7 1.7 0 1 0 .01 0M12.2 5.7a2.3 2.3 0 1 0 .01 0",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8L6 12.5",
  down: "M3.5 6L8 10.5L12.5 6",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  search: "M7 2.5a4.5 4.5 0 1 0 .01 0M10.4 10.4l3.1 3.1",
  theme: `${RING}v12.5M8 4.8h5M8 8h6M8 11.2h5`,
  replan: "M13 7A5.2 5.2 0 0 0 3.6 5M3 9a5.2 5.2 0 0 0 9.4 2M3.2 2.2v3h3M12.8 13.8v-3h-3",
  critical: "M9 2L4 9h3.6L7 14l5-7H8.4z",
};
const SAME_AS = { succeeded: "done", ok: "done", interrupted: "cancelled" };

export function icon(name) {
  const shape = SAME_AS[name] ?? name;
  const attributes = { class: `icon icon-${shape}`, viewBox: "0 0 16 16", "aria-hidden": true };
  return svg("svg", attributes, svg("path", { d: PATHS[shape] }));
}

export function iconButton(name, label, onclick) {
  return h("button.icon-button", { type: "button", title: label, "aria-label": label, onclick }, icon(name));
}

export function statusPill(status) {
  return h("span.pill", { "data-status": status }, icon(status), spaced(status));
}
