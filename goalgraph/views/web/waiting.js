// Everything that waits for a person, across runs: a count that is always in view, and the page that lists it.

import { get, withQuery } from "./api.js";
import { assign, fill, h } from "./dom.js";
import { count, number, shortName } from "./format.js";
import { icon } from "./icons.js";
import { QuestionList } from "./question-list.js";

const LINKS = {
  step: ({ step }) => h("span", { title: step }, shortName({ id: step }, 24)),
  run: ({ run, goal }) => h("a.run-link", { href: `#${run}`, title: `${goal}\nrun ${run}` }, goal),
};

export class Waiting {
  #badge = h("output.badge");
  #list = null;
  #summary = h("p.quiet");
  #requests = 0;
  #answered = 0;
  link = h("a.plain.waiting-link", { href: "#waiting" }, icon("waiting"), "Waiting", this.#badge);

  open() {
    this.#list = new QuestionList(LINKS, () => this.refresh());
    assign(this.link, { "aria-current": "page" });
    return h("main.waiting", null, h("h1", null, "Waiting for you"), fill(this.#summary), this.#list.element);
  }

  close() {
    this.#list = null;
    assign(this.link, { "aria-current": null });
  }

  async refresh() {
    const [list, request] = [this.#list, ++this.#requests];
    const reply = await get(withQuery("view/waiting", { only_count: !list })).catch(() => null);
    if (!reply || request < this.#answered) return;
    this.#answered = request;
    assign(fill(this.#badge, number(reply.count)), { "data-status": reply.count ? "waiting" : "pending" });
    document.title = reply.count ? `(${number(reply.count)}) goalgraph` : "goalgraph";
    if (!list || list !== this.#list) return;
    list.update(reply.questions);
    const runs = new Set(reply.questions.map(({ run }) => run)).size;
    const some =
      reply.count > reply.questions.length
        ? `The oldest ${number(reply.questions.length)} of ${number(reply.count)} questions.`
        : `${count(reply.count, "question")} in ${count(runs, "run")}, oldest first.`;
    fill(this.#summary, reply.count ? some : "Nothing waits for you.");
  }
}
