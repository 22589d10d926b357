// Many like calls that wait for a decision, as a table in which some can be chosen and decided together.

import { keyOf } from "./decisions.js";
import { assign, fill, h } from "./dom.js";
import { count, number } from "./format.js";
import { icon } from "./icons.js";
import { isNumber } from "./json.js";
import { untrustedPaths } from "./questions.js";
import { hold, steady } from "./steady.js";
import { showValue } from "./values.js";

const MOST_ROWS = 200;

export class CallTable {
  #rows = new Map();
  #body = h("tbody");
  #title = h("span");
  #more = h("p.quiet");
  #fault = h("p.problem", { role: "alert" });
  #chosenCount = h("output.quiet");
  #all = steady(h("input", { type: "checkbox", "aria-label": "Choose all" }), () => {
    for (const row of this.#rows.values()) row.box.checked = this.#all.checked;
    this.#count();
  });

  /** `first` stands for all the calls. `list` has their `links`, `cardOf(question)` and `decide(questions, body)`. */
  constructor(first, list) {
    this.list = list;
    this.first = first;
    this.names = Object.keys(first.args ?? {});
    const unknown = first.kind === "unknown_outcome";
    const together = (kind, label, decision) =>
      steady(h(`button.${kind}`, { type: "button" }, label), () => this.#decide(this.#chosen(), decision));
    const heading = (name) => h("th", { scope: "col" }, name);
    const argument = (name) => h(isNumber(first.args[name]) ? "th.numeric" : "th", { scope: "col" }, name);
    this.head = h(
      "tr",
      null,
      h("td", null, h("label", null, this.#all, h("span", null, "All"))),
      list.links.run && heading("Run"),
      heading("Step"),
      this.names.map(argument),
      first.untrusted_from && heading("Reached by"),
      h("td"),
    );
    this.element = h(
      "section.question.calls",
      { "data-status": "waiting" },
      h(".asked", null, h("h2", null, icon("waiting"), this.#title), h(".value-text", null, first.text)),
      h(
        ".button-row",
        null,
        together("primary", unknown ? "Call the chosen again" : "Approve the chosen", "approve"),
        unknown && together("plain", "Skip the chosen", "skip"),
        together("plain", "Reject the chosen", "reject"),
        this.#chosenCount,
      ),
      h(".call-rows", null, h("table", null, h("thead", null, this.head), this.#body)),
      this.#more,
      this.#fault,
    );
  }

  update(questions) {
    const shown = new Map(questions.slice(0, MOST_ROWS).map((question) => [keyOf(question), question]));
    for (const [key, row] of this.#rows) {
      if (!shown.has(key) && this.#rows.delete(key)) for (const line of row.lines) line.remove();
    }
    for (const [key, question] of shown) {
      if (this.#rows.has(key)) continue;
      this.#rows.set(key, this.#row(question));
      hold(this.head); // "all" must not take in a row that has only just come
    }
    const { kind, tool } = this.first;
    const state = kind === "approval" ? " to approve" : " whose outcome is unknown";
    fill(this.#title, `${count(questions.length, "call")} of `, h("code", null, tool), state);
    const rest = questions.length - shown.size;
    fill(this.#more, `${number(rest)} more will show as these are decided.`).hidden = !rest;
    this.#count();
  }

  #row(question) {
    const { links } = this.list;
    const name = question.step ?? question.tool;
    const box = h("input", {
      type: "checkbox",
      "aria-label": `Choose ${name}`,
      onchange: () => this.#count(),
    });
    const place = h("td", { colspan: this.head.children.length });
    const opened = h("tr.opened", { hidden: true }, place);
    const toggle = () => {
      opened.hidden = !opened.hidden;
      assign(more, { "aria-expanded": !opened.hidden });
      fill(place, !opened.hidden && this.list.cardOf(question).element);
    };
    const more = h("button.plain", { type: "button", "aria-expanded": false, onclick: toggle }, "More");
    const approve = () =>
      steady(h("button.plain", { type: "button" }, "Approve"), () => this.#decide([question], "approve"));
    const cell = (label, content, kind = "td") => h(kind, { "data-label": label }, content);
    const argument = (key) =>
      cell(key, showValue(question.args[key], 1), isNumber(this.first.args[key]) ? "td.numeric" : "td");
    const line = h(
      "tr",
      null,
      h("td", null, h("label", null, box)),
      links.run && cell("Run", links.run(question)),
      cell("Step", question.step !== null && links.step(question)),
      this.names.map(argument),
      this.first.untrusted_from && cell("Reached by", untrustedPaths(question)),
      h("td", null, h(".button-row", null, question.kind === "approval" && approve(), more)),
    );
    this.#body.append(line, opened);
    if (this.list.cardOf(question).controls.isTouched) toggle();
    return { question, box, lines: [line, opened] };
  }

  #chosen() {
    return [...this.#rows.values()].filter((row) => row.box.checked).map((row) => row.question);
  }

  #count() {
    const chosen = this.#chosen().length;
    this.#all.checked = chosen === this.#rows.size;
    this.#all.indeterminate = chosen > 0 && !this.#all.checked;
    fill(this.#chosenCount, `${number(chosen)} of ${number(this.#rows.size)} chosen`);
  }

  async #decide(questions, decision) {
    fill(this.#fault);
    try {
      if (!questions.length) throw new Error("Choose some calls first.");
      const touched = questions.find((question) => this.list.cardOf(question).controls.isTouched);
      if (touched)
        throw new Error(`That would drop what you typed for ${touched.step}. Decide it under “More”.`);
      await this.list.decide(questions, { decision });
    } catch (error) {
      fill(this.#fault, error.message).scrollIntoView({ block: "nearest" });
    }
  }
}
