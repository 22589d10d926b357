// A step's name that leads to the step.

import { h } from "./dom.js";
import { shortName } from "./format.js";

export function stepLink(id, state) {
  return h(
    "button.step-link",
    { type: "button", title: id, onclick: () => state.open(id) },
    shortName({ id }, 24),
  );
}
