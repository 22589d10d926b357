// One step in the graph.

import { assign, h, redraw } from "./dom.js";
import { SIGNS, count, duration, joined, number, shortName, tally } from "./format.js";
import { icon } from "./icons.js";

export function drawCard(card, { step, x, y, width, height, unfolded }, state) {
  const children = state.childrenOf(step.id);
  assign(card, {
    "data-step": step.id,
    "data-status": step.status,
    "data-mark": step.mark,
    "data-critical": Boolean(step.critical),
    "data-unfolded": unfolded,
    "data-stacked": children.length > 0 && !unfolded,
    "data-selected": state.selected === step.id,
    "data-dimmed": !state.matches(step) && !children.some((child) => state.matches(child)),
    style: { transform: `translate(${x}px, ${y}px)`, width: `${width}px`, height: `${height}px` },
  });
  const summary = tally(children);
  redraw(card, [step, summary, unfolded], () => [
    face(step, summary, state),
    step.mark && h("span.mark", { "data-mark": step.mark }, `${SIGNS[step.mark]} ${step.mark}`),
    step.checks && h("span.checks", null, step.checks.map((line) => line.split(" ")[0]).join(" · ")),
    children.length > 0 && foldButton(step, children.length, unfolded, state),
  ]);
}

function face(step, summary, state) {
  const took = step.status === "done" || step.seconds ? duration(step.seconds ?? 0) : "";
  const isSource = step.code && !step.described;
  const about = [step.id, !isSource && step.action, step.code, step.checks, step.calls, step.problem];
  const title = about.flat().filter(Boolean).join("\n");
  const action = step.problem || summary || step.action;
  return h(
    "button.face",
    { type: "button", tabindex: -1, title, onclick: () => state.select(step.id) },
    h("span.name", null, icon(step.status), h("span.tail", null, h("bdi", null, shortName(step, 20)))),
    h(isSource && action === step.action ? "code.action" : "span.action", null, action),
    h(
      "span.facts",
      null,
      joined(step.status, took, step.call_count && count(step.call_count, "call")),
      step.critical && [icon("critical"), h("span.unseen", null, "on the critical path")],
    ),
  );
}

function foldButton(step, children, unfolded, state) {
  const label = `${unfolded ? "Fold" : "Unfold"} ${count(children, "step")} of ${step.id}`;
  return h(
    "button.fold",
    {
      type: "button",
      tabindex: -1,
      title: label,
      "aria-label": label,
      onclick: () => state.toggleFold(step.id),
    },
    number(children),
    icon(unfolded ? "down" : "right"),
  );
}
