// Finding steps by id, description, status or error. Enter goes from one to the next, and Esc leaves.

import { fill, h } from "./dom.js";
import { number } from "./format.js";
import { icon } from "./icons.js";

export function searchBox(state, leave) {
  const found = () => (state.query ? [...state.steps.values()].filter((step) => state.matches(step)) : []);
  const result = h("output");
  const input = h("input", {
    type: "search",
    placeholder: "Find a step  /",
    "aria-label": "Find a step",
    oninput: () => state.setQuery(input.value),
    onkeydown(event) {
      if (event.key === "Escape") {
        event.stopPropagation(); // the step that was found stays open
        state.setQuery((input.value = ""));
        return leave();
      }
      const steps = found();
      if (event.key !== "Enter" || !steps.length) return;
      const at = steps.findIndex((step) => step.id === state.selected);
      state.select(steps.at(event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % steps.length).id);
    },
  });
  state.watch(() => fill(result, state.query && `${number(found().length)} found`));
  return h("label.search", null, icon("search"), input, result);
}
