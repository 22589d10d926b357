// Where the time went, what would save most, and what a failure took down.

import { h, redraw, section } from "./dom.js";
import { count, duration } from "./format.js";
import { icon } from "./icons.js";
import { stepLink } from "./step-link.js";

const MOST_LINES = 20;

export function whyPanel(state) {
  const element = h("div");
  state.watch(() => state.tab === "why" && redraw(element, state.run.why, () => draw(state.run.why, state)));
  return element;
}

function draw(why, state) {
  const path = why.critical_path;
  const failures =
    why.failures.length > 0 &&
    section(
      "What went wrong",
      why.failures.map((one) => failure(one, state)),
    );
  if (!path.seconds) return failures || h("p.quiet", null, "Nothing has run yet.");
  const longest = new Set(path.parts.toSorted((a, b) => b.seconds - a.seconds).slice(0, MOST_LINES));
  const waits = Object.entries(why.waits).filter(([kind]) => kind !== "input");
  const waiting = why.steps.filter((step) => heldUp(step).length).slice(0, MOST_LINES);
  return [
    failures,
    section(
      "Time",
      bars([
        ["Wall time", why.seconds, "step"],
        ["Critical path", path.seconds, "critical"],
        ["Total work", why.total_work, "tool"],
      ]),
      h(
        "p.quiet",
        null,
        `The run took ${(why.seconds / path.seconds).toFixed(2)} × the least that this plan allows.`,
      ),
    ),
    why.savings.length > 0 &&
      section(
        "What would save time",
        h(
          "dl.savings",
          null,
          why.savings.map((one) => saving(one, state)),
        ),
        h("p.quiet", null, "Simulated on the recorded times, one change at a time."),
      ),
    section(
      "Critical path",
      bars(path.parts.filter((part) => longest.has(part)).map((part) => partBar(part, state))),
      path.parts.length > longest.size &&
        h("p.quiet", null, `and ${count(path.parts.length - longest.size, "shorter part")}`),
    ),
    waits.length > 0 &&
      section(
        "All steps together waited for",
        bars(waits.map(([kind, seconds]) => [state.run.waitNames[kind], seconds, "wait"])),
      ),
    waiting.length > 0 &&
      section(
        "Longest waits",
        waiting.map((step) => stepWaits(step, state)),
      ),
  ];
}

function saving({ seconds, text, edge, remark }, state) {
  const change = edge
    ? ["dropping the edge ", stepLink(edge[0], state), " → ", stepLink(edge[1], state), `, ${remark}`]
    : text;
  return [h("dt", null, `− ${duration(seconds)}`), h("dd", null, change)];
}

function partBar({ kind, step, seconds }, state) {
  if (kind in state.run.waitNames)
    return [state.run.waitNames[kind], seconds, kind === "person" ? kind : "wait"];
  if (kind === "looking") return ["looking at the results", seconds, "planning"];
  return step === null ? [kind, seconds, "planning"] : [stepLink(step, state), seconds, "critical"];
}

function bars(lines) {
  const longest = Math.max(...lines.map(([, seconds]) => seconds)) || 1;
  const bar = ([name, seconds, look]) => [
    h("span.bar-name", null, name),
    h(".bar", null, h(`i.segment.${look}`, { style: { width: `${(100 * seconds) / longest}%` } })),
    h("span.numeric", null, duration(seconds)),
  ];
  return h(".bars", null, lines.map(bar));
}

/** Its waits once it had its inputs. To wait for those is what a plan asks for. */
const heldUp = (step) => Object.entries(step.waits).filter(([kind]) => kind !== "input");

function stepWaits(step, state) {
  const reasons = heldUp(step).map(
    ([kind, seconds]) => `${duration(seconds)} for ${state.run.waitNames[kind]}`,
  );
  return h("p.waited", null, stepLink(step.id, state), h("span.quiet", null, ` ${reasons.join("; ")}`));
}

function failure({ step, error, replan_abandoned: abandoned, skipped }, state) {
  const fallen = (one) =>
    h(
      "p.waited",
      null,
      stepLink(one.step, state),
      h("span.quiet", null, ` was skipped: it needs ${one.through}`),
    );
  return [
    h("p.problem", null, icon("failed"), stepLink(step, state), " failed: ", error),
    abandoned !== null && h("p.reason", null, "The replan came to nothing: ", abandoned),
    skipped.slice(0, MOST_LINES).map(fallen),
    skipped.length > MOST_LINES &&
      h("p.quiet", null, `and ${count(skipped.length - MOST_LINES, "more step")}`),
  ];
}
