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
    "data-undo": step.undo,
    "data-critical": Boolean(step.critical),
    "data-unfolded": unfolded,
    "data-stacked": children.length > 0 && !unfolded,
    "data-selected": state.selected === step.id,
    "data-dimmed": !state.leadsToMatch(step),
    style: { transform: `translate(${x}px, ${y}px)`, width: `${width}px`, height: `${height}px` },
  });
  const summary = tally(children);
  const failed = state.within(step.id, "failed");
  const troubled = failed.length ? failed : state.within(step.id, "waiting");
  redraw(card, [step, summary, unfolded, troubled.length, troubled[0]], () => [
    face(step, summary, state),
    step.mark && h("span.mark", { "data-mark": step.mark }, `${SIGNS[step.mark]} ${step.mark}`),
    (step.checks || step.untrusted) && tags(step),
    troubled.length > 0 && troubleButton(troubled, state),
    children.length > 0 && foldButton(step, children.length, unfolded, state),
  ]);
}

function tags({ checks = [], untrusted }) {
  return h(
    "span.tags",
    null,
    untrusted && h("span", { "data-status": "waiting" }, "untrusted"),
    checks.length > 0 && h("span.checks", null, checks.map((line) => line.split(" ")[0]).join(" · ")),
  );
}

function face(step, summary, state) {
  const took = step.status === "done" || step.seconds ? duration(step.seconds ?? 0) : "";
  const isSource = step.code && !step.described;
  const about = [
    step.id,
    !isSource && step.action,
    step.code,
    step.checks,
    step.calls,
    step.problem,
    step.untrusted && `untrusted, from ${step.untrusted.join(", ")}`,
  ];
  const title = about.flat().filter(Boolean).join("\n");
  const action = step.problem || summary || step.action;
  return h(
    "button.face",
    { type: "button", tabindex: -1, title, onclick: () => state.open(step.id) },
    h("span.name", null, icon(step.status), h("span.tail", null, h("bdi", null, shortName(step, 20)))),
    h(isSource && action === step.action ? "code.action" : "span.action", null, action),
    h(
      "span.facts",
      null,
      joined(step.status, step.undo, took, step.call_count && count(step.call_count, "call")),
      step.critical && [icon("critical"), h("span.unseen", null, "on the critical path")],
    ),
  );
}

function troubleButton(troubled, state) {
  const [{ id, status }] = troubled;
  return h(
    "button.mark.trouble",
    {
      type: "button",
      tabindex: -1,
      "data-status": status,
      title: `Go to ${id}`,
      onclick: () => state.open(id),
    },
    `${number(troubled.length)} ${status} within`,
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
