// What can be done with a run from its page: cancel, resume, run again, undo, and follow up.

import { post } from "./api.js";
import { confirmDialog } from "./dialog.js";
import { fill, h, redraw } from "./dom.js";
import { effectList } from "./effects.js";
import { count } from "./format.js";
import { warning } from "./notices.js";
import { hold, steady } from "./steady.js";

const CANCELLABLE = ["running", "waiting", "interrupted"];
const ELSEWHERE = "Its tools may not be on offer here. Rerun it or follow it up on the command line.";
const MOST_LISTED = 12;

/** `onchanged` is to fetch the run anew. */
export function runActions(state, onchanged) {
  const element = h(".button-row.run-actions");
  async function act(action, body = {}) {
    await post(`runs/${state.run.id}/${action}`, body);
    onchanged();
  }
  const button = (label, onclick) => h("button.plain", { type: "button", onclick }, label);
  const resume = () => act("resume").catch((error) => warning(error.message));

  state.watch((change) => {
    if (change !== "run") return;
    const { id, status, own, undoable, resumable } = state.run;
    const stopped = status !== "running";
    const ended = stopped && status !== "waiting"; // a rerun beside a waiting run could make its calls twice
    redraw(element, [status, undoable, resumable], () => [
      resumable && steady(button("Resume"), resume),
      own && ended && button("Run again", () => rerunDialog(state)),
      own && ended && h("a.plain", { href: `#after/${id}` }, "Follow up"),
      !own && ended && h("span.quiet", { title: ELSEWHERE }, "Started elsewhere"),
      undoable && stopped && button("Undo", () => undoDialog(state.run, act)),
      CANCELLABLE.includes(status) && button("Cancel run", () => cancelDialog(state.run, act)),
    ]);
  });
  return element;
}

function cancelDialog({ effects, status, atomic }, act) {
  const standing = effects.filter(({ state }) => state !== "undone");
  confirmDialog({
    title: "Cancel this run?",
    content: [
      h("p", null, "It stops for good, and can't be resumed."),
      status !== "waiting" && h("p", null, "A call that is under way may still take effect."),
      standing.length > 0 && [
        h(
          "p.remark",
          { "data-status": "waiting" },
          "These calls have taken effect, or may have. ",
          atomic ? "Those that have an undo will be undone." : "Cancelling does not take them back.",
        ),
        effectList(standing),
      ],
    ],
    yes: "Yes, cancel it",
    no: "Keep it",
    act: () => act("cancel"),
  });
}

function undoDialog({ effects }, act) {
  const standing = effects.filter(({ state }) => state !== "undone").reverse();
  const lasting = standing.filter(({ undo }) => !undo);
  confirmDialog({
    title: "Undo what this run did?",
    content: [
      h("p", null, "These calls will be reversed, the last one first. The run can't go on after that."),
      effectList(standing.filter(({ undo }) => undo)),
      lasting.length > 0 && [
        h("p.remark", { "data-status": "waiting" }, "These have no undo, and stay as they are."),
        effectList(lasting),
      ],
    ],
    yes: "Yes, undo them",
    act: () => act("undo"),
  });
}

function rerunDialog(state) {
  const { id, status, revisions, resumable } = state.run;
  const steps = revisions.at(-1).flatMap((group) => group.steps);
  const ids = (list) => list.filter((step) => step.mark !== "removed").map((step) => step.id);
  const top = ids(steps.filter((step) => step.parent === undefined));
  const chosen = ids(steps).find((step) => step === state.selected);
  const choices = [
    ["What did not finish", []],
    ["Every step", top],
    ...[...new Set([...top, chosen ?? top[0]])].filter(Boolean).map((step) => [`From ${step}`, [step]]),
  ];
  const select = h(
    "select",
    { onchange },
    choices.map(([label]) => h("option", null, label)),
  );
  select.value = chosen ? `From ${chosen}` : choices[status === "succeeded" ? 1 : 0][0];
  const preview = h(".dialog-content", { "aria-live": "polite" });
  const from = () => choices[select.selectedIndex][1];

  async function onchange() {
    const asked = from();
    fill(preview, h("p.quiet", null, "Working out what would run…"));
    const content = await post(`runs/${id}/rerun`, { from: asked, dry_run: true }).then(
      rerunPreview,
      (error) => h("p.problem", null, error.message),
    );
    if (asked === from()) fill(preview, content);
    hold();
  }
  onchange();
  confirmDialog({
    title: "Run again, as a new run",
    content: [
      resumable &&
        h("p.remark", null, "This run can also be resumed. Doing both would do its remaining steps twice."),
      h("label.button-row", null, "What to run", select),
      preview,
    ],
    yes: "Start",
    act: async () => (location.hash = (await post(`runs/${id}/rerun`, { from: from() })).run_id),
  });
}

function rerunPreview({ run, reuse, side_effects: effects }) {
  const step = ({ id, why }) => h("li", null, h("b", null, id), h("span.quiet", null, ` ${why}`));
  const asEffect = (effect) => ({ ...effect, state: effect.unknown ? "unknown" : "done" });
  return [
    h("p", null, `${count(run.length, "step")} to run, and ${count(reuse.length, "result")} to reuse.`),
    h("ul", null, run.slice(0, MOST_LISTED).map(step)),
    run.length > MOST_LISTED && h("p.quiet", null, `and ${count(run.length - MOST_LISTED, "more step")}`),
    effects.length > 0 && [
      h(
        "p.remark",
        { "data-status": "waiting" },
        "These calls were made before. You will be asked before each is repeated.",
      ),
      effectList(effects.map(asEffect)),
    ],
  ];
}
