// The report: one run, whose data is in the file.

import { parse } from "./json.js";
import { runView } from "./run-view.js";
import { RunState } from "./state.js";
import { themeButton } from "./theme.js";

const embedded = (id) => parse(document.getElementById(id).textContent);

let details; // the larger part, so it is read only when a step is opened
const loadDetails = async (id) => (details ??= new Map(embedded("details"))).get(id);

const state = new RunState();
const view = runView(state, { loadDetails, extras: themeButton() });
document.body.append(view.element);
document.onkeydown = view.onkeydown;

const run = embedded("run");
state.setRun(run);
if (run.revision) state.setRevision(run.revision);
