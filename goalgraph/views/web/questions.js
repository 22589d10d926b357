// What the run waits for a person to decide. A report only says how; the live page can do it.

import { disclosure, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { stepLink } from "./step-link.js";
import { showSource, showValue } from "./values.js";

const TITLES = {
  approval: "asks to call a tool",
  unknown_outcome: "made a call whose outcome is unknown",
  ask: "has a question",
  review: "is ready for review",
};

/** `act(action, body)` posts a decision about this run. */
export function questions(state, act) {
  const element = h(".questions", { "aria-live": "polite" });
  const cards = new Map(); // kept while the question is open, along with what has been typed into them
  state.watch((change) => {
    if (change !== "run") return;
    const open = new Map(state.run.waiting.map((question) => [question.id, question]));
    for (const [id, card] of cards) if (!open.has(id) && cards.delete(id)) card.remove();
    for (const [id, question] of open)
      if (!cards.has(id)) cards.set(id, element.appendChild(questionCard(question, state, act)));
    element.hidden = !open.size;
  });
  return element;
}

function questionCard(question, state, act) {
  const subject = question.step === null ? "The plan" : ["Step ", stepLink(question.step, state)];
  const command = `goalgraph ${question.kind === "ask" ? "answer" : "approve"} ${state.run.id}`;
  return h(
    "section.question",
    { "data-status": "waiting" },
    h(
      ".asked",
      null,
      h("h2", null, icon("waiting"), subject, ` ${TITLES[question.kind]}`),
      h(".value-text", null, question.text),
      question.tool && [h("code.value-code", null, question.tool), showValue(question.args)],
      "proposal" in question && h(".returned", null, showValue(question.proposal)),
      question.code.map(([step, lines]) => [h("p.quiet", null, `The code of ${step}`), showSource(lines)]),
    ),
    act ? decisions(question, act) : h("p.quiet", null, "To go on: ", h("code", null, command)),
  );
}

function decisions(question, act) {
  const fault = h("p.problem", { role: "alert" });
  const controls = h("fieldset.decisions");
  const button = (kind, label, action, body) =>
    h(
      `button.${kind}`,
      {
        type: "button",
        async onclick() {
          controls.disabled = true;
          try {
            await act(action, body());
          } catch (error) {
            fill(fault, error.message);
            controls.disabled = false;
          }
        },
      },
      label,
    );
  const step = question.id;

  if (question.kind === "ask") {
    const reply = h("textarea", { rows: 2, "aria-label": "Your answer", placeholder: "Your answer" });
    const send = button("primary", "Answer", "answer", () => ({ step, text: reply.value }));
    return fill(
      controls,
      reply,
      h(
        ".button-row",
        null,
        send,
        button("plain", "Decline", "reject", () => ({ step })),
      ),
      fault,
    );
  }
  const original = JSON.stringify(question.proposal ?? question.args, null, 2);
  const editor = h("textarea.code", { rows: 6, spellcheck: "false", "aria-label": "Edit as JSON" });
  editor.value = original;
  const review = question.kind === "review";
  const placeholder = review ? "What to change, or why you reject it" : "Why, if you reject it";
  const reason = h("input", { type: "text", "aria-label": placeholder, placeholder });
  const edited = () => (editor.value === original ? { step } : { step, edit: JSON.parse(editor.value) });
  const unknown = question.kind === "unknown_outcome";
  return fill(
    controls,
    h(
      ".button-row",
      null,
      button("primary", unknown ? "Call again" : "Approve", "approve", edited),
      unknown && button("plain", "Skip it", "resume", () => ({ skip: [question.step] })),
      button("plain", "Reject", "reject", () => ({ step, reason: reason.value })),
      review && button("plain", "Ask for changes", "answer", () => ({ step, text: reason.value })),
    ),
    reason,
    !unknown && disclosure("Edit before approving", () => editor),
    fault,
  );
}
