// The answer, and how the plan came to be what it is.

import { showAnswer } from "./answer.js";
import { disclosure, h, redraw, section } from "./dom.js";
import { effectsSection } from "./effects.js";
import { filesSection } from "./files.js";
import { SIGNS, count, duration } from "./format.js";
import { icon } from "./icons.js";
import { stepLink } from "./step-link.js";
import { showSource } from "./values.js";

export function runPanel(state) {
  const [result, files, history] = [h("div"), h("div"), h("div")];
  state.watch((change) => {
    if (change !== "run" && change !== "revision") return;
    const { answer, status, stopReason, warnings, effects, chapters } = state.run;
    redraw(result, [answer, status, stopReason, warnings, effects], () => [
      answer !== null && section("Answer", showAnswer(state.run)),
      status !== "succeeded" &&
        status !== "waiting" &&
        stopReason &&
        section("Why it stopped", h("p.remark", { "data-status": status }, stopReason)),
      warnings.length > 0 &&
        section(
          "Warnings",
          warnings.map((text) => h("p.remark", { "data-status": "waiting" }, text)),
        ),
      effectsSection(effects, (step) => stepLink(step, state)),
    ]);
    redraw(files, state.run.files, () => filesSection(state.run.files, state));
    redraw(
      history,
      chapters,
      () =>
        chapters.length > 0 &&
        section(
          "Plan history",
          h(
            "ol.chapters",
            null,
            chapters.map((one) => chapter(one, state)),
          ),
        ),
    );
    for (const item of history.querySelectorAll("[data-revision]")) {
      const current = Number(item.dataset.revision) === state.revision;
      item.setAttribute("aria-current", current);
      if (current && change === "revision" && innerWidth > 900) item.scrollIntoView({ block: "nearest" });
    }
  });
  return h("div", null, result, files, history);
}

function chapter(one, state) {
  const title = one.revision
    ? h(
        "button.chapter-title",
        { type: "button", onclick: () => state.setRevision(one.revision) },
        `Revision ${one.revision}`,
        h("span.quiet", null, one.title),
      )
    : h("span.chapter-title", null, one.title[0].toUpperCase() + one.title.slice(1));
  const changes = () => [
    one.changes.map((change) => stepChange(change, state)),
    one.moreChanges > 0 && h("p.quiet", null, `and ${count(one.moreChanges, "more step")}`),
    one.answer && h(".change", null, fieldChange(one.answer)),
  ];
  const folded = one.revision === 1 && (state.run.chapters.length > 1 || one.changes.length > 30);
  return h(
    "li",
    { "data-revision": one.revision },
    h(".entry-head", null, title, h("time", null, `at ${duration(one.at)}`)),
    one.failures.map(([step, error]) =>
      h("p.problem", null, icon("failed"), stepLink(step, state), " failed: ", error),
    ),
    one.information.map((text) => h("p.remark", null, "New information: ", text)),
    one.refusals.map((faults) =>
      h(
        ".remark",
        { "data-status": "waiting" },
        h("b", null, "A reply was refused"),
        faults.map((fault) => h("p", null, fault)),
      ),
    ),
    one.reason && h(one.revision === 1 ? "p.quiet" : "p.reason", null, one.reason),
    folded ? disclosure(count(one.changes.length + one.moreChanges, "step"), changes) : changes(),
    one.more && h("p.quiet", null, "The planner is to see the results."),
    one.unmet && h("p.remark", { "data-status": "partial" }, "Not reached: ", one.unmet),
    one.kept > 0 && h("p.quiet", null, `${count(one.kept, "step")} kept`),
  );
}

function stepChange({ step, mark, action, fields, code, checks }, state) {
  const plain = mark === "changed" ? "to be tried again as it was" : action;
  return h(
    ".change",
    null,
    h(
      ".change-head",
      null,
      h("span.mark", { "data-mark": mark, title: mark }, SIGNS[mark]),
      stepLink(step, state),
      !fields.length && h("span.quiet", null, plain),
    ),
    fields.map(fieldChange),
    code.length > 0 && showSource(code),
    checks.map((line) => h(".field-change", null, line)),
  );
}

function fieldChange([field, before, after]) {
  return h(
    ".field-change",
    null,
    h("span.quiet", null, `${field} `),
    before !== null && [h("del", null, before), " → "],
    h("ins", null, after ?? "(unset)"),
  );
}
