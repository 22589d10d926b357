// The tabs beside the graph.

import { assign, h } from "./dom.js";
import { runPanel } from "./run-panel.js";
import { stepPanel } from "./step-panel.js";
import { whyPanel } from "./why-panel.js";

const IN_SIGHT = 0.7; // of the window's height

export function side(state, loadDetails) {
  const pages = [
    ["run", "Run", runPanel(state)],
    ["why", "Why", whyPanel(state)],
    ["step", "Step", stepPanel(state, loadDetails)],
  ];
  const tabs = pages.map(([name, label]) =>
    h("button", { type: "button", role: "tab", id: `tab-${name}`, onclick: () => state.setTab(name) }, label),
  );
  const panels = pages.map(([name, , content]) =>
    h(".panel", { role: "tabpanel", tabindex: 0, "aria-labelledby": `tab-${name}` }, content),
  );

  function onkeydown(event) {
    const move = { ArrowLeft: tabs.length - 1, ArrowRight: 1 }[event.key];
    const next = move && tabs[(tabs.indexOf(event.target) + move) % tabs.length];
    next?.click();
    next?.focus();
  }

  const element = h("aside.pane.side", null, h(".tabs", { role: "tablist", onkeydown }, tabs), panels);
  state.watch((change) => {
    // A link that was followed is hidden or drawn anew, and would take the focus with it.
    const focused = document.activeElement;
    const losesFocus = (panel) =>
      panel.contains(focused) && (panel.hidden || ["selection", "revision"].includes(change));
    pages.forEach(([name], index) => {
      const chosen = name === state.tab;
      assign(tabs[index], { "aria-selected": chosen, tabindex: chosen ? 0 : -1 });
      panels[index].hidden = !chosen;
    });
    const shown = panels.find((panel) => !panel.hidden);
    if (panels.some(losesFocus) || (change === "open" && focused.matches("body, .step-link"))) {
      shown.focus({ preventScroll: true });
    }
    if (change !== "open") return;
    shown.scrollTop = 0;
    const { top } = element.getBoundingClientRect();
    if (top < 0 || top > innerHeight * IN_SIGHT) element.scrollIntoView(); // on a phone it is below the graph
  });
  return element;
}
