// What happened in one attempt, in order: model calls, tool calls, waits, questions and notes.

import { disclosure, h } from "./dom.js";
import { duration, joined, spaced, tokens } from "./format.js";
import { showValue } from "./values.js";

const ENTRIES = { model, tool, wait, question, refusal, note };

export function transcript(entries) {
  return h(
    "ol.transcript",
    null,
    entries.map((entry) => h(`li.entry-${entry.kind}`, null, ENTRIES[entry.kind](entry))),
  );
}

function heading(entry, title, ...facts) {
  const took = typeof entry.seconds === "number" && duration(entry.seconds);
  return [
    h(".entry-head", null, h("b", null, title), h("time", null, `at ${duration(entry.at)}`)),
    h(".quiet", null, joined(took, ...facts)),
  ];
}

const problem = (text) => text && h("p.problem", null, text);

function message({ text, calls }) {
  return [text && h(".value-text", null, text), calls.map((call) => h("code.value-code", null, call))];
}

function model(entry) {
  const sent = () => entry.sent.map((one) => h(".message", null, h("small", null, one.role), message(one)));
  return [
    heading(
      entry,
      `Model, as ${entry.role}`,
      entry.model,
      entry.reply ? tokens(entry) : !entry.error && "no reply yet",
    ),
    entry.sent.length > 0 && disclosure("What it was sent", sent),
    entry.reply && message(entry.reply),
    problem(entry.error),
  ];
}

function tool(entry) {
  const fraction = entry.progress.findLast((report) => report.fraction !== null)?.fraction;
  const reports = entry.progress.filter((report) => report.text);
  const log = () => reports.map((report) => h(".quiet", null, `${duration(report.at)}  ${report.text}`));
  return [
    heading(entry, entry.tool, entry.outcome ?? "no result yet", ...entry.remarks),
    Object.keys(entry.args).length > 0 && showValue(entry.args),
    fraction !== undefined &&
      h("progress", { value: entry.outcome === "ok" ? 1 : fraction, "aria-label": "Progress" }),
    reports.length > 0 && disclosure(reports.at(-1).text, log),
    entry.outcome === "ok" && h(".returned", null, showValue(entry.value)),
    problem(entry.error),
  ];
}

function wait(entry) {
  return heading(entry, `Waited: ${spaced(entry.reason)}`, entry.text);
}

function question(entry) {
  return [
    heading(
      entry,
      entry.question.kind === "message" ? "Waited for a message" : "Asked a person",
      entry.decision ?? "not answered",
      entry.reason,
    ),
    h(".value-text", null, entry.question.text),
    entry.value !== null && h(".returned", null, showValue(entry.value)),
  ];
}

function refusal(entry) {
  return [heading(entry, "The reply was refused"), entry.faults.map(problem)];
}

function note(entry) {
  return [heading(entry, entry.level === "warning" ? "Warning" : "Note"), h(".value-text", null, entry.text)];
}
