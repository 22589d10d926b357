// What the reader is looking at: a run, one of its revisions, a step, and which steps are unfolded.

const FEW_CHILDREN = 6;
const FEW_STEPS = 24;

export class RunState {
  run = null;
  selected = undefined; // a step's id, or null for the planner's own work
  tab = "run";
  query = "";
  #revision = null; // null follows the newest
  #folds = new Map();
  #listeners = [];
  #statuses = new Set();
  #troubles = new Map();
  #holdingMatches = new Set();

  /** The listener is told what changed: "run", "revision", "fold", "selection", "open", "tab" or "query". */
  watch(listener) {
    this.#listeners.push(listener);
  }

  get revision() {
    return this.#revision ?? this.run.revisions.length;
  }

  setRun(run) {
    this.run = run;
    this.#index();
    this.#tell("run");
  }

  setRevision(revision) {
    const last = this.run.revisions.length;
    this.#revision = revision >= last ? null : Math.max(1, revision);
    this.#index();
    this.#tell("revision");
  }

  setTab(tab) {
    this.tab = tab;
    this.#tell("tab");
  }

  setQuery(query) {
    this.query = query.trim().toLowerCase();
    this.#search();
    this.#tell("query");
  }

  /** Whether the step has all the words of the query. A word that is a status asks for that status alone. */
  matches(step) {
    if (!this.query) return true;
    const about = [
      step.id,
      step.action,
      step.status,
      step.problem,
      step.code,
      step.checks,
      step.untrusted && "untrusted",
      step.undo,
    ];
    const text = about.flat().join(" ").toLowerCase();
    const has = (word) => (this.#statuses.has(word) ? step.status === word : text.includes(word));
    return this.query.split(/\s+/).every(has);
  }

  /** Whether the step or any step within it matches. */
  leadsToMatch(step) {
    return this.matches(step) || this.#holdingMatches.has(step.id);
  }

  /** The failed or waiting steps at any depth within a step, without the parents that only follow them. */
  within(id, status) {
    return this.#troubles.get(`${status} ${id}`) ?? [];
  }

  /** Selects a step in order to read about it, which may move the focus and the page to its panel. */
  open(id) {
    this.select(id);
    this.#tell("open");
  }

  /** Also brings the step into the picture: it turns to a revision that has it and unfolds its parents. */
  select(id) {
    if (typeof id === "string" && !this.steps.has(id)) {
      const has = (groups) => groups.some((group) => group.steps.some((step) => step.id === id));
      const found = this.run.revisions.findLastIndex(has);
      if (found >= 0) this.setRevision(found + 1);
    }
    for (const parent of this.#parents(id)) {
      if (!this.isUnfolded(parent)) this.toggleFold(parent);
    }
    this.selected = id;
    this.tab = id === undefined ? "run" : "step";
    this.#tell("selection");
  }

  childrenOf(id) {
    return this.groups.get(id)?.steps ?? [];
  }

  isUnfolded(id) {
    const children = this.childrenOf(id).length;
    const fewAtTheTop = children <= FEW_CHILDREN && this.steps.get(id)?.parent === undefined;
    return children > 0 && (this.#folds.get(id) ?? (fewAtTheTop || this.steps.size <= FEW_STEPS));
  }

  toggleFold(id) {
    this.#folds.set(id, !this.isUnfolded(id));
    this.#tell("fold");
  }

  #index() {
    const groups = this.run.revisions[this.revision - 1];
    this.groups = new Map(groups.map((group) => [group.parent, group]));
    this.steps = new Map(groups.flatMap((group) => group.steps).map((step) => [step.id, step]));
    const steps = [...this.steps.values()];
    this.#statuses = new Set(steps.map((step) => step.status));
    this.#troubles = new Map();
    for (const step of steps.reverse()) {
      const troubled = ["failed", "waiting"].includes(step.status) && step.mark !== "removed";
      if (!troubled || this.within(step.id, step.status).length) continue;
      for (const parent of this.#parents(step.id)) {
        const key = `${step.status} ${parent}`;
        if (!this.#troubles.has(key)) this.#troubles.set(key, []);
        this.#troubles.get(key).push(step);
      }
    }
    for (const found of this.#troubles.values()) found.reverse();
    this.#search();
  }

  #search() {
    const found = this.query ? [...this.steps.values()].filter((step) => this.matches(step)) : [];
    this.#holdingMatches = new Set(found.flatMap((step) => [...this.#parents(step.id)]));
  }

  *#parents(id) {
    while ((id = this.steps.get(id)?.parent) !== undefined) yield id;
  }

  #tell(change) {
    for (const listener of this.#listeners) listener(change);
  }
}
