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

  /** The listener is told what changed: "run", "revision", "fold", "selection", "tab" or "query". */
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
    this.#tell("query");
  }

  matches(step) {
    return [step.id, step.action, step.status, step.problem, step.code, step.checks]
      .flat()
      .join(" ")
      .toLowerCase()
      .includes(this.query);
  }

  /** Also brings the step into the picture: it turns to a revision that has it and unfolds its parents. */
  select(id) {
    if (typeof id === "string" && !this.steps.has(id)) {
      const has = (groups) => groups.some((group) => group.steps.some((step) => step.id === id));
      const found = this.run.revisions.findLastIndex(has);
      if (found >= 0) this.setRevision(found + 1);
    }
    for (
      let parent = this.steps.get(id)?.parent;
      parent !== undefined;
      parent = this.steps.get(parent).parent
    ) {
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
  }

  #tell(change) {
    for (const listener of this.#listeners) listener(change);
  }
}
