// Open questions, of one run or of all, to be decided. Each is a card, and many like calls share a table.

import { get, post } from "./api.js";
import { CallTable } from "./call-table.js";
import { Decisions, keyOf } from "./decisions.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { confirmation, progress, warning } from "./notices.js";
import { questionCard } from "./questions.js";
import { hold } from "./steady.js";

const FEWEST_IN_TABLE = 4;
const MOST_RUNS_ASKED = 5;
const STALE_REPLY = 2000;
const DONE = { approve: "Approved", reject: "Rejected", skip: "Skipped", answer: "Answered" };

export class QuestionList {
  element = h(".questions", { tabindex: -1, role: "region", "aria-label": "Waiting for you", hidden: true });
  #open = new Map();
  #cards = new Map(); // kept while the question is open, along with what has been typed into them
  #tables = new Map();
  #sent = new Set(); // the questions of a decision that is on its way
  #closed = new Map(); // when each question was decided here

  /** `links` are those of `questionCard`. `ondecided` is to fetch the questions anew. */
  constructor(links, ondecided) {
    this.links = links;
    this.ondecided = ondecided;
  }

  update(questions) {
    const open = new Map(questions.map((question) => [keyOf(question), question]));
    for (const key of open.keys()) if (this.#isClosed(key)) open.delete(key);
    const gone = [...this.#open].filter(([key]) => !open.has(key));
    tellOfOthers(gone.filter(([key]) => !this.#sent.has(key)).map(([, question]) => question));
    this.#show(open);
  }

  cardOf(question) {
    const key = keyOf(question);
    if (!this.#cards.has(key)) {
      const controls = new Decisions(question, (body) => this.decide([question], body));
      this.#cards.set(key, { controls, element: questionCard(question, this.links, controls.element) });
    }
    return this.#cards.get(key);
  }

  /** Throws if the server refuses the request as a whole. */
  async decide(questions, body) {
    const keys = questions.map(keyOf);
    if (keys.some((key) => this.#sent.has(key)))
      throw new Error("Your earlier decision is still on its way.");
    for (const key of keys) this.#sent.add(key);
    hold();
    const sending = progress(`Sending your decision on ${subject(questions)}…`);
    try {
      const named = questions.map(({ run, id }) => [run, id]);
      const { refused } = await post("view/decisions", { ...body, questions: named });
      this.#settle(questions, body, refused);
    } catch (error) {
      throw error.status ? error : new Error(`${error.message} Your decision may not have reached it.`);
    } finally {
      sending.remove();
      for (const key of keys) this.#sent.delete(key);
      this.ondecided();
    }
  }

  #settle(questions, body, refused) {
    const failed = new Set(refused.map(keyOf));
    const decided = questions.filter((question) => !failed.has(keyOf(question)));
    for (const question of decided) this.#cards.get(keyOf(question))?.controls.forget();
    if (decided.length) confirmation(doneText(decided, body));
    if (refused.length) {
      const causes = [...new Set(refused.map(({ error }) => error))].slice(0, 3).join("\n");
      const what = subject(questions.filter((question) => failed.has(keyOf(question))));
      warning(`Your decision on ${what} did not count: ${causes}`);
    }
    for (const question of [...decided, ...refused.filter(({ late }) => late)]) {
      this.#closed.set(keyOf(question), performance.now());
    }
    this.#show(new Map([...this.#open].filter(([key]) => !this.#isClosed(key))));
  }

  /** A reply that was already on its way may still list the question. Later, the run may truly ask it again. */
  #isClosed(key) {
    return performance.now() - (this.#closed.get(key) ?? -Infinity) < STALE_REPLY;
  }

  #show(open) {
    const hadFocus = this.element.contains(document.activeElement);
    if ([...this.#open.keys()].some((key) => !open.has(key))) hold();
    this.#open = open;
    for (const key of this.#cards.keys()) if (!open.has(key)) this.#cards.delete(key);

    const groups = new Map();
    for (const question of open.values()) {
      const kind = likeness(question);
      if (!groups.has(kind)) groups.set(kind, []);
      groups.get(kind).push(question);
    }
    for (const kind of this.#tables.keys()) if (!groups.has(kind)) this.#tables.delete(kind);
    const parts = new Set([...groups].flatMap(([kind, questions]) => this.#parts(kind, questions)));
    for (const child of [...this.element.children]) if (!parts.has(child)) child.remove();
    for (const part of parts) if (part.parentNode !== this.element) this.element.append(part);
    this.element.hidden = !open.size;

    // The focus goes to no other decision, which a second Enter would then make.
    if (hadFocus && !this.element.contains(document.activeElement)) {
      const heir = open.size ? this.element : this.element.parentNode;
      heir.tabIndex = -1;
      heir.focus({ preventScroll: true });
    }
  }

  #parts(kind, questions) {
    if (questions.length >= FEWEST_IN_TABLE && !this.#tables.has(kind)) {
      this.#tables.set(kind, new CallTable(questions[0], this));
    }
    const table = this.#tables.get(kind);
    table?.update(questions);
    return table ? [table.element] : questions.map((question) => this.cardOf(question).element);
  }
}

/** Calls are alike if they differ only in the values of their arguments. */
function likeness(question) {
  const { kind, tool, text, args, undoes, untrusted_from: sources } = question;
  return tool
    ? JSON.stringify([kind, tool, text, undoes, sources, Object.keys(args ?? {}).sort()])
    : keyOf(question);
}

function subject(questions) {
  const [{ step, tool }] = questions;
  if (questions.length > 1)
    return tool ? `${count(questions.length, "call")} of ${tool}` : count(questions.length, "question");
  return step === null && !tool
    ? "the plan"
    : tool
      ? `the call of ${tool}${step ? ` in ${step}` : ""}`
      : `step ${step}`;
}

function doneText(questions, { decision, edit }) {
  // The run has yet to check a change to a plan, and asks again if it can't use it.
  if (questions[0].kind === "review" && (edit || decision === "answer")) return "Your change was sent.";
  return `${DONE[decision]} ${subject(questions)}${edit ? ", as edited" : ""}.`;
}

/** A card that goes just as the reader aims at it would otherwise look like the reader's own decision. */
async function tellOfOthers(questions) {
  const runs = [...new Set(questions.map(({ run }) => run))];
  if (runs.length > MOST_RUNS_ASKED)
    return warning(`${count(questions.length, "question")} were settled elsewhere.`);
  for (const run of runs) {
    const outcomes = await get(`runs/${run}/view/outcomes`).catch(() => ({}));
    const own = questions.filter((question) => question.run === run && question.id in outcomes);
    for (const outcome of new Set(own.map(({ id }) => outcomes[id]))) {
      const alike = own.filter(({ id }) => outcomes[id] === outcome);
      const what =
        new Set(alike.map(({ tool }) => tool)).size > 1 ? count(alike.length, "question") : subject(alike);
      if (outcome === "withdrawn") confirmation(`Run ${run} no longer asks about ${what}.`);
      else warning(`Someone else ${outcome} ${what}, in run ${run}.`);
    }
  }
}
