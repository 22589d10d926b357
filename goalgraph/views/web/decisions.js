// The controls with which a person decides one question.

import { fill, h } from "./dom.js";
import { dropDrafts, keepDraft } from "./drafts.js";
import { steady } from "./steady.js";

export const keyOf = ({ run, id }) => `${run}/${id}`;

/** Its `decide(body)` sends a decision, and throws if that is refused. */
export class Decisions {
  #fault = h("p.problem", { role: "alert" });
  #text;
  #editor = null;
  element = h("fieldset.decisions");

  constructor(question, decide) {
    this.question = question;
    this.decide = decide;
    fill(this.element, question.kind === "ask" ? this.#forAnswer() : this.#forApproval(), this.#fault);
  }

  /** Whether something has been typed that a plain approval would drop. */
  get isTouched() {
    return this.#typed !== "" || this.#isEdited;
  }

  forget() {
    dropDrafts(`text:${keyOf(this.question)}`, `edit:${keyOf(this.question)}`);
  }

  get #typed() {
    return this.#text.value.trim();
  }

  get #isEdited() {
    return this.#editor !== null && this.#editor.value !== this.question.source;
  }

  #forAnswer() {
    this.#text = this.#field("Your answer", 2);
    const answer = () => {
      if (!this.#typed) throw new Error("Type your answer first.");
      return { decision: "answer", text: this.#text.value };
    };
    const decline = () => ({ decision: "reject", text: this.#typed });
    const buttons = [this.#button("primary", "Answer", answer), this.#button("plain", "Decline", decline)];
    return [this.#text, h(".button-row", null, buttons)];
  }

  #forApproval() {
    const { kind, own, step, refusedWish } = this.question;
    const mayChange = kind === "review" && (own || step !== null);
    const unknown = kind === "unknown_outcome";
    const label = mayChange ? "What to change, or why you reject it" : "Why, if you reject it";
    this.#text = this.#field(label, 1, refusedWish);

    const plainly = (decision) => () => {
      const button = mayChange ? "“Ask for changes” or “Reject”" : "“Reject”";
      if (this.#typed)
        throw new Error(`What you typed is sent only with ${button}. Clear it to go on without it.`);
      return { decision, ...(this.#isEdited && { edit: this.#editor.value }) };
    };
    const change = () => {
      if (!this.#typed) throw new Error("Say what to change first.");
      if (this.#isEdited)
        throw new Error("That would drop your edit. Approve the edit, or discard it first.");
      return { decision: "answer", text: this.#typed };
    };
    const approve = this.#button("primary", unknown ? "Call again" : "Approve", plainly("approve"));
    return [
      h(
        ".button-row",
        null,
        approve,
        unknown && this.#button("plain", "Skip it", plainly("skip")),
        this.#button("plain", "Reject", () => ({ decision: "reject", text: this.#typed })),
        mayChange && this.#button("plain", "Ask for changes", change),
      ),
      this.#text,
      !unknown && own && this.#editing(approve),
    ];
  }

  #editing(approve) {
    const { source, refusedEdit } = this.question;
    const editor = h("textarea.code", { rows: 8, spellcheck: "false", "aria-label": "Edit as JSON" });
    editor.value = refusedEdit ?? source;
    this.#editor = keepDraft(`edit:${keyOf(this.question)}`, editor);
    const restore = () => {
      editor.value = source;
      editor.dispatchEvent(new Event("input"));
      editor.focus();
    };
    const discard = h("button.plain", { type: "button", onclick: restore }, "Discard the edit");
    editor.oninput = () => {
      fill(approve, this.#isEdited ? "Approve as edited" : "Approve");
      discard.hidden = !this.#isEdited;
    };
    editor.oninput();
    const summary = h("summary", null, "Edit before approving");
    return h("details", { open: this.#isEdited }, summary, h("div", null, editor, discard));
  }

  #field(label, rows, value = "") {
    const field = h("textarea", { rows, dir: "auto", "aria-label": label, placeholder: label });
    field.value = value;
    return keepDraft(`text:${keyOf(this.question)}`, field);
  }

  /** `body` gives the decision, or throws with what is missing. */
  #button(kind, label, body) {
    return steady(h(`button.${kind}`, { type: "button" }, label), async () => {
      fill(this.#fault);
      try {
        await this.decide(body());
      } catch (error) {
        fill(this.#fault, error.message);
      }
    });
  }
}
