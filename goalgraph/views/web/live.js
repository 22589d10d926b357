// The live page: the list of runs beside what the address names, which is a new goal, a run, or all that waits.

import { connection, get } from "./api.js";
import { composer } from "./composer.js";
import { assign, fill, h } from "./dom.js";
import { Follower } from "./follow.js";
import { icon } from "./icons.js";
import { notices } from "./notices.js";
import { QuestionList } from "./question-list.js";
import { runActions } from "./run-actions.js";
import { RunList } from "./run-list.js";
import { runView } from "./run-view.js";
import { RunState } from "./state.js";
import { stepLink } from "./step-link.js";
import { themeButton } from "./theme.js";
import { forgetToken, tokenForm, watchToken } from "./token.js";
import { Waiting } from "./waiting.js";

const POLL = 3000;

const content = h(".content");
const outage = h("p.problem.alert", { role: "alert" });
const runs = new RunList();
const waiting = new Waiting();
let follower = null;
let locked = false;

function refresh() {
  return Promise.all([document.hidden || runs.refresh(), waiting.refresh()]);
}

async function poll() {
  if (!locked) await refresh();
  setTimeout(poll, POLL);
}

function showRun(runId) {
  const state = new RunState();
  const changed = () => follower.refresh();
  const asked = new QuestionList({ step: ({ step }) => stepLink(step, state) }, changed);
  const loadDetails = (step) =>
    get(`runs/${runId}/view/details${step === null ? "" : `?${new URLSearchParams({ step })}`}`);
  const view = runView(state, { loadDetails, asked: asked.element, extras: runActions(state, changed) });
  const fault = h("p.problem", { role: "alert" });
  view.element.prepend(fault);
  document.onkeydown = view.onkeydown;

  function onrun(run) {
    if (run.status !== state.run?.status || run.waiting.length !== state.run.waiting.length) refresh();
    asked.update(run.waiting.map((question) => ({ ...question, own: run.own })));
    state.setRun(run);
  }
  function onerror(error) {
    if (error?.status === 404) fill(content, h("main.composer", null, h("h1", null, "No such run"), fault));
    fill(fault, error?.message);
  }
  follower = new Follower(runId, onrun, onerror);
  return view.element;
}

function leave() {
  follower?.stop();
  waiting.close();
  showList(false);
  document.onkeydown = null;
  document.querySelector("dialog")?.close();
}

function route() {
  const [, after, name] = /^#(after\/)?(\w[\w-]*)$/.exec(location.hash) ?? [];
  leave();
  locked = false;
  if (!name || after)
    fill(
      content,
      composer(name, (id) => (location.hash = id)),
    );
  else fill(content, name === "waiting" ? waiting.open() : showRun(name));
  content.querySelector("[autofocus]")?.focus();
  runs.current = name;
  refresh();
}

function lock() {
  if (locked) return;
  leave();
  locked = true;
  fill(content, tokenForm(route)).querySelector("input").focus();
}

/** On a narrow screen the list of runs is folded away. */
function showList(shown) {
  assign(listButton, { "aria-expanded": shown });
}

function signOut() {
  forgetToken();
  location.reload();
}

const listButton = h(
  "button.plain.list-button",
  { type: "button", onclick: () => showList(listButton.getAttribute("aria-expanded") !== "true") },
  "Runs",
);
const navigation = h(
  "nav",
  { "aria-label": "Runs" },
  h(".brand", null, icon("logo"), h("b", null, "goalgraph"), themeButton()),
  h("a.primary", { href: "#", "aria-label": "New goal" }, icon("plus"), h("span", null, "New goal")),
  waiting.link,
  listButton,
  runs.element,
  h("button.quiet.sign-out", { type: "button", onclick: signOut }, "Forget the token"),
);
notices.append(outage);
document.body.append(h(".live", null, navigation, content, notices));
connection.addEventListener("up", () => fill(outage));
connection.addEventListener("down", () => fill(outage, "The server does not answer. Trying again…"));
connection.addEventListener("locked", lock);
watchToken(() => locked && route());
window.onhashchange = route;
route();
setTimeout(poll, POLL);
