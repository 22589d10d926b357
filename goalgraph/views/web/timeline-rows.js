// The timeline's two arrangements: a row for each attempt, or all work packed into as few lanes as it needs.

export const WORK = new Set(["step", "planning", "replanning", "looking", "answering", "undoing"]);

/** The attempts with what the graph knows of their steps. The planner comes first, unless it did next to nothing. */
export function attemptsOf(run) {
  const known = new Map(
    run.revisions
      .flat()
      .flatMap((group) => group.steps)
      .map((step) => [step.id, step]),
  );
  const last = new Map(run.timeline.map((row) => [row.step, row.attempt]));
  const steps = run.timeline
    .filter((row) => row.step !== null)
    .map((row) => ({ ...row, about: known.get(row.step) ?? { id: row.step }, tries: last.get(row.step) }));
  const own = run.timeline.find((row) => row.step === null);
  const has = (...kinds) => own?.segments.some(([kind]) => kinds.includes(kind));
  if (!has("model", "person", "undoing")) return steps;
  // Its time is nearly all in calls, whose bars would hide what the calls were for.
  const segments = own.segments.filter(([kind]) => kind !== "model" && kind !== "tool");
  return [
    { step: null, segments, about: { id: has("undoing") && !has("model") ? "Undoing" : "Planner" } },
    ...steps,
  ];
}

/** In order of start, with children under their parent. */
export function listed(attempts, state) {
  const families = Map.groupBy(attempts, (attempt) => attempt.about.parent);
  const under = (parent, depth) =>
    (families.get(parent) ?? []).flatMap((attempt) => {
      const unfolded = attempt.attempt === attempt.tries && (state.query || state.isUnfolded(attempt.step));
      const own = state.matches(attempt.about) ? [{ ...attempt, depth }] : [];
      return unfolded && attempt.step !== null ? own.concat(under(attempt.step, depth + 1)) : own;
    });
  return under(undefined, 0);
}

/** Lanes of stints: the times in which an attempt worked, each with the calls and waits inside it. */
export function packed(attempts) {
  const stints = attempts.flatMap((attempt) =>
    attempt.segments
      .filter(([kind]) => WORK.has(kind))
      .map(([, start, end]) => ({
        ...attempt,
        start,
        end,
        segments: attempt.segments.filter(([, from, to]) => from >= start && to <= end),
      })),
  );
  const lanes = [];
  for (const stint of stints.sort((a, b) => a.start - b.start)) {
    const free = lanes.find((lane) => lane.at(-1).end <= stint.start);
    if (free) free.push(stint);
    else lanes.push([stint]);
  }
  return lanes;
}
