// One step in full, or the planner's own calls.

import { asOf } from "./as-of.js";
import { disclosure, h, redraw, section } from "./dom.js";
import { effectsSection } from "./effects.js";
import { count, duration, joined, tokens } from "./format.js";
import { statusPill } from "./icons.js";
import { stepLink } from "./step-link.js";
import { transcript } from "./transcript.js";
import { showSource, showValue } from "./values.js";

const MOST_INPUTS = 50;

/** `loadDetails(id)` gives a promise of a step's details, or of the planner's for null. */
export function stepPanel(state, loadDetails) {
  const element = h("div");
  let shown;
  state.watch(async (change) => {
    const id = state.selected;
    if (!["run", "revision", "selection"].includes(change)) return;
    if (id === undefined) {
      return redraw(element, null, () => h("p.quiet", null, "Choose a step in the graph or the timeline."));
    }
    const newest = await loadDetails(id).catch((error) => ({ unavailable: error.message }));
    if (id !== state.selected) return;
    const details = asOf(newest, state);
    const opened = id === shown ? [...element.querySelectorAll("details")].map((part) => part.open) : [];
    const effects = details.later ? [] : state.run.effects.filter(({ step }) => step === id);
    redraw(element, [details, effects], () => draw(details, effects, state));
    element.querySelectorAll("details").forEach((part, index) => (part.open ||= opened[index]));
    shown = id;
  });
  return element;
}

function draw(details, effects, state) {
  if (details.unavailable) return h("p.problem", null, details.unavailable);
  const { usage } = details;
  const spent =
    usage.model_calls > 0 &&
    h("p.quiet", null, joined(count(usage.model_calls, "model call"), tokens(usage)));
  if (details.id === undefined) {
    const { entries } = details.transcript[0];
    return [
      h("h2.step-title", null, "Planning and answering"),
      spent,
      section("Transcript", transcript(entries)),
    ];
  }
  const { description, code, expect, when } = details.definition;
  const timed = details.started !== null && details.finished !== null;
  const facts = joined(
    timed && `${duration(details.finished - details.started)}, from ${duration(details.started)}`,
    details.reused && "taken over from an earlier run",
    !details.in_plan && "no longer in the plan",
  );
  const attempts = details.transcript.map((attempt) =>
    attemptSection(attempt, details.transcript.length > 1, code ? "Calls" : "Transcript"),
  );
  const problem = details.error ?? details.skip_reason;
  return [
    h("h2.step-title", null, details.id),
    h(".step-facts", null, statusPill(details.status), h("span.quiet", null, facts)),
    details.later && laterNote(details, state),
    !details.later && spent,
    description && h("p.description", null, description),
    disclosure("As the plan has it", () => showValue(details.definition)),
    when?.code && section("Runs when", showSource(when.code)),
    code && section("Code", showSource(code)),
    expect && section("Expects", showSource(expect)),
    problem && section(details.error ? "Error" : "Why it did not finish", h("p.problem", null, problem)),
    effectsSection(effects),
    details.untrusted_paths && untrusted(details, state),
    details.stop_reason && section("Why it stopped", h("p.remark", null, details.stop_reason)),
    details.status === "done" &&
      details.output !== undefined &&
      section("Output", h(".output", null, showValue(details.output))),
    code ? [attempts, inputs(details, state)] : [inputs(details, state), attempts],
  ];
}

function laterNote({ revision, later }, state) {
  const onclick = () => state.setRevision(Infinity);
  return h(
    "p.remark.later",
    null,
    `As it stood in revision ${revision}. `,
    h("button.step-link", { type: "button", onclick }, `In the newest it is ${later}.`),
  );
}

/** Each way by which a stranger's text has reached the step's output. */
function untrusted({ untrusted_paths: paths }, state) {
  function stop(place, index) {
    const step = place.match(/^step (.*)/s)?.[1];
    return [index > 0 && " → ", state.steps.has(step) ? stepLink(step, state) : place];
  }
  return section(
    "Untrusted text behind it",
    paths.map((path) => h("p.remark", { "data-status": "waiting" }, path.map(stop))),
  );
}

function inputs(details, state) {
  if (!details.inputs.length && !details.bindings) return null;
  const input = ({ step, status, output }) =>
    h(
      ".input",
      null,
      stepLink(step, state),
      status === "done" && output !== undefined ? showValue(output, 1) : statusPill(status),
    );
  return section(
    "Inputs",
    details.bindings && showValue(details.bindings),
    details.inputs.slice(0, MOST_INPUTS).map(input),
    details.inputs.length > MOST_INPUTS &&
      h("p.quiet", null, `and ${count(details.inputs.length - MOST_INPUTS, "more input")}`),
  );
}

function attemptSection({ attempt, status, error, entries }, several, title) {
  if (!several) return entries.length > 0 && section(title, transcript(entries));
  return section(`Attempt ${attempt}: ${status}`, transcript(entries), error && h("p.problem", null, error));
}
