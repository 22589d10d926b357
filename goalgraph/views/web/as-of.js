// A step's details as they stood at an earlier revision, to go with its card there.

const ENDED = ["done", "failed", "skipped", "cancelled"];

/** Gives the details as they are for the newest revision. Otherwise `later` is the status that the step has now. */
export function asOf(details, state) {
  const next = state.run.chapters.find(({ revision }) => revision === state.revision + 1);
  const then = state.steps.get(details.id);
  if (!next || !then) return details;
  const attempts = details.transcript.filter(({ started }) => started !== null && started < next.at);
  const transcript = attempts.map((attempt) => ({
    ...attempt,
    ...(attempt.finished === null || attempt.finished > next.at ? { status: then.status, error: null } : {}),
    entries: attempt.entries.filter((entry) => entry.at <= next.at),
  }));
  const earlier = details.earlier_definitions.find(({ until }) => until >= state.revision);
  const definition = earlier?.definition ?? details.definition;
  const common = { ...details, definition, transcript, in_plan: then.mark !== "removed" };
  const isFinal = then.status === details.status && attempts.length === details.transcript.length;
  if (isFinal && !earlier) return common;
  const attempt = then.status === "pending" ? null : transcript.at(-1);
  return {
    ...common,
    revision: state.revision,
    later: details.in_plan ? details.status : "removed",
    status: then.status,
    started: attempt?.started ?? null,
    finished: ENDED.includes(then.status) ? (attempt?.finished ?? null) : null,
    error: then.status === "failed" ? (attempt?.error ?? then.problem) : null,
    skip_reason: then.status === "failed" ? null : then.problem,
    stop_reason: null,
    untrusted_paths: then.untrusted && details.untrusted_paths,
    output: isFinal ? details.output : undefined,
    inputs: (earlier?.needs ?? details.inputs.map(({ step }) => step)).map((step) => {
      const status = state.steps.get(step)?.status ?? "pending";
      return { ...details.inputs.find((input) => input.step === step), step, status };
    }),
  };
}
