// Stepping through the revisions, with what failed and why the plan changed.

import { assign, h, redraw } from "./dom.js";
import { SIGNS, number } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { stepLink } from "./step-link.js";

const MOST_ERRORS = 2;
const MOST_NAMES = 12;

export function stepper(state) {
  const back = iconButton("left", "Previous revision", () => state.setRevision(state.revision - 1));
  const forward = iconButton("right", "Next revision", () => state.setRevision(state.revision + 1));
  const label = h("span.stepper-label", { "aria-live": "polite" });
  const element = h(".stepper", null, back, label, forward);
  state.watch(() => {
    const last = state.run.revisions.length;
    element.hidden = last < 2;
    assign(back, { "aria-disabled": state.revision === 1 });
    assign(forward, { "aria-disabled": state.revision === last });
    redraw(label, [state.revision, last], () => `Revision ${state.revision} of ${last}`);
  });
  return element;
}

export function revisionNote(state) {
  const element = h(".revision-note");
  state.watch((change) => {
    if (change !== "run" && change !== "revision") return;
    const chapter = state.run.chapters.find(({ revision }) => revision === state.revision);
    element.hidden = state.run.revisions.length < 2;
    if (!element.hidden) redraw(element, chapter, () => note(chapter, state));
  });
  return element;
}

function note(chapter, state) {
  const marks = [...state.steps.values()].map((step) => step.mark);
  const counts = Object.keys(SIGNS).map((mark) => [mark, marks.filter((other) => other === mark).length]);
  const isFirst = chapter.revision === 1; // nothing led to it, so it shows what led away from it
  const { failures } = isFirst ? state.run.chapters.find(({ revision }) => revision === 2) : chapter;
  const reason = isFirst ? "The first plan, as it stood just before it was changed." : chapter.reason;
  return [
    h(
      ".note-text",
      null,
      failureLines(failures, state),
      chapter.information.map((text) => h("p", { title: text }, icon("partial"), text)),
      h("p", { title: reason }, icon("replan"), reason || chapter.title),
    ),
    counts.map(
      ([mark, times]) =>
        times > 0 && h("span.mark", { "data-mark": mark }, `${SIGNS[mark]} ${times} ${mark}`),
    ),
  ];
}

/** The first failures with their errors, and the others by name. */
function failureLines(failures, state) {
  const line = (title, ...parts) => h("p", { "data-status": "failed", title }, icon("failed"), parts);
  const others = failures.slice(MOST_ERRORS).map(([step]) => step);
  return [
    failures
      .slice(0, MOST_ERRORS)
      .map(([step, error]) => line(error, stepLink(step, state), " failed: ", error)),
    others.length > 0 &&
      line(
        others.join(", "),
        `${number(others.length)} more failed: `,
        others.slice(0, MOST_NAMES).map((step, index) => [index > 0 && ", ", stepLink(step, state)]),
        others.length > MOST_NAMES && ", …",
      ),
  ];
}
