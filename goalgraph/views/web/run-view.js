// One run on the screen. The report and the live page differ only in where the data comes from.

import { h, redraw } from "./dom.js";
import { Graph } from "./graph.js";
import { header } from "./header.js";
import { icon } from "./icons.js";
import { questions } from "./questions.js";
import { searchBox } from "./search.js";
import { side } from "./side.js";
import { revisionNote, stepper } from "./stepper.js";
import { Timeline } from "./timeline.js";

/** Returns the element and its handler for keys. `extras` go into the header; `asked` shows the questions. */
export function runView(state, { loadDetails, extras, asked = questions(state) }) {
  // The graph is made last and so drawn last, when the parts around it have left it its room.
  const [top, note] = [header(state, extras), revisionNote(state)];
  const timeline = new Timeline(state);
  const graph = new Graph(state);
  const search = searchBox(state, () => graph.stage.focus({ preventScroll: true }));
  const spoken = h("p.unseen", { "aria-live": "polite" });
  state.watch(() => {
    const step = state.steps.get(state.selected);
    const text = step ? `${step.id}, ${step.status}` : "";
    redraw(spoken, text, () => text);
  });

  const toolbar = h(
    ".toolbar",
    null,
    h("h2", null, "Task graph"),
    stepper(state),
    h(".legend", null, h("span", null, icon("critical"), "critical path")),
    search,
    graph.controls,
  );
  const element = h(
    "main.run",
    null,
    top,
    asked,
    h(
      ".panes",
      null,
      h("section.pane.graph-pane", null, toolbar, note, graph.element),
      timeline.element,
      side(state, loadDetails),
    ),
    spoken,
  );

  function onkeydown(event) {
    if (!state.run || event.metaKey || event.target.matches("input, textarea, select")) return;
    if (event.key === "/") search.querySelector("input").focus();
    else if (event.key === "[") state.setRevision(state.revision - 1);
    else if (event.key === "]") state.setRevision(state.revision + 1);
    else if (event.key === "p" && !event.ctrlKey) state.select(null);
    else if (event.key === "Escape") state.select(undefined);
    else return;
    event.preventDefault();
  }

  return { element, onkeydown };
}
