// What a run asks of a person. A report only says how to reply; the live page adds the controls.

import { h, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { stepLink } from "./step-link.js";
import { showSource, showValue } from "./values.js";

const TITLES = {
  approval: "asks to call a tool",
  unknown_outcome: "made a call whose outcome is unknown",
  ask: "has a question",
  review: "is ready for review",
};

export function questions(state) {
  const element = h(".questions");
  state.watch((change) => {
    if (change !== "run") return;
    const { waiting, id } = state.run;
    const how = ({ kind }) => h("code", null, `goalgraph ${kind === "ask" ? "answer" : "approve"} ${id}`);
    const card = (question) =>
      questionCard(
        question,
        { step: ({ step }) => stepLink(step, state) },
        h("p.quiet", null, "To go on: ", how(question)),
      );
    redraw(element, waiting, () => waiting.map(card));
    element.hidden = !waiting.length;
  });
  return element;
}

/** `links.step(question)` names its step, and `links.run(question)` its run where there are several. */
export function questionCard(question, links, controls) {
  const subject =
    question.step === null
      ? "The plan"
      : [question.undoes ? "The undo of step " : "Step ", links.step(question)];
  return h(
    "section.question",
    { "data-status": "waiting" },
    h(
      ".asked",
      null,
      h("h2", null, icon("waiting"), subject, ` ${TITLES[question.kind]}`),
      links.run && h("p.quiet", null, "In ", links.run(question)),
      h(".value-text", { dir: "auto" }, question.text),
      untrustedPaths(question),
      question.tool && [h("code.value-code", null, question.tool), showArguments(question.args ?? {})],
      "proposal" in question && h(".returned", null, showValue(question.proposal)),
      question.code.map(([step, lines]) => [h("p.quiet", null, `The code of ${step}`), showSource(lines)]),
    ),
    controls,
  );
}

/** The ways by which a stranger's text has reached the call. */
export function untrustedPaths({ untrusted_paths: paths }) {
  const line = (path) => h("p", null, h("b", null, "Untrusted: "), path.join(" → "));
  return paths?.length > 0 && h(".remark.untrusted-paths", { "data-status": "failed" }, paths.map(line));
}

/** Each by its name, even if together they look like a table or an image. */
function showArguments(args) {
  const field = ([name, value]) => [h("dt", null, name), h("dd", null, showValue(value, 1))];
  return h("dl.fields", null, Object.entries(args).map(field));
}
