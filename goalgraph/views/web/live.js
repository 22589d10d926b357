// The live page: the list of runs beside a new goal, or beside the run that the address names.

import { get, post, setToken } from "./api.js";
import { composer } from "./composer.js";
import { fill, h, redraw } from "./dom.js";
import { Follower } from "./follow.js";
import { icon } from "./icons.js";
import { RunList } from "./run-list.js";
import { runView } from "./run-view.js";
import { RunState } from "./state.js";
import { themeButton } from "./theme.js";

const LIST_POLL = 3000;
const RESUMABLE = new Set(["interrupted", "timed_out"]);

const content = h(".content");
const alert = h("p.problem.alert", { role: "alert" });
const runs = new RunList(report);
let follower = null;

function report(error) {
  if (error?.status === 401) return redraw(content, "token", tokenForm);
  fill(alert, error && (error.status ? error.message : "The server does not answer. Trying again…"));
}

function tokenForm() {
  const input = h("input", { type: "password", required: true, "aria-label": "Token" });
  function onsubmit(event) {
    event.preventDefault();
    setToken(input.value.trim());
    route();
  }
  return h(
    "main.composer",
    null,
    h("h1", null, "This server needs its token"),
    h("p.quiet", null, "It is in the address that `goalgraph serve` printed, or in GOALGRAPH_TOKEN."),
    h("form.button-row", { onsubmit }, input, h("button.primary", null, "Open")),
  );
}

function showRun(runId) {
  const state = new RunState();
  const actions = h(".button-row");
  async function act(action, body = {}) {
    await post(`runs/${runId}/${action}`, body);
    follower.refresh();
  }
  const loadDetails = (step) =>
    get(`runs/${runId}/view/details${step === null ? "" : `?${new URLSearchParams({ step })}`}`);
  const button = (label, action) =>
    h("button.plain", { type: "button", onclick: () => act(action).catch(report) }, label);
  const view = runView(state, { loadDetails, act, extras: actions });
  document.onkeydown = view.onkeydown;

  function onrun(run) {
    if (run.status !== state.run?.status) runs.refresh();
    redraw(actions, run.status, () => [
      RESUMABLE.has(run.status) && button("Resume", "resume"),
      ["running", "waiting", "interrupted"].includes(run.status) && button("Cancel run", "cancel"),
    ]);
    state.setRun(run);
  }
  follower = new Follower(runId, onrun, report);
  return view.element;
}

let visits = 0;
function route() {
  const runId = /^#(\w[\w-]*)$/.exec(location.hash)?.[1] ?? null;
  follower?.stop();
  document.onkeydown = null;
  report(null);
  redraw(content, ++visits, () => (runId ? showRun(runId) : composer((id) => (location.hash = id))));
  runs.current = runId;
  runs.refresh();
}

const brand = h(".brand", null, icon("logo"), h("b", null, "goalgraph"), themeButton());
const navigation = h(
  "nav",
  { "aria-label": "Runs" },
  brand,
  h("a.primary", { href: "#" }, icon("plus"), "New goal"),
  runs.element,
);
document.body.append(h(".live", null, navigation, content, alert));
window.onhashchange = route;
setInterval(() => document.hidden || runs.refresh(), LIST_POLL);
route();
