// The form for a new goal: plain words, or a whole goal file.

import { get, post, withQuery } from "./api.js";
import { fill, h } from "./dom.js";
import { dropDrafts, keepDraft } from "./drafts.js";

/** `after` is the id of a run to follow up, if any. */
export function composer(after, onstarted) {
  const fault = h("p.problem", { role: "alert" });
  const submit = h("button.primary", null, "Run");
  const text = h("textarea", {
    rows: 6,
    required: true,
    autofocus: true,
    dir: "auto",
    "aria-label": "Goal",
    placeholder: "Say what you want done, or paste a goal file as JSON.",
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
  });
  const review = h("input", { type: "checkbox" });
  const drafts = [`goal:${after}`, `review:${after}`];
  text.value = history.state?.goal ?? "";
  review.checked = history.state?.review ?? false;
  keepDraft(drafts[0], text);
  keepDraft(drafts[1], review);
  let key = newKey(); // if a reply is lost, sending the same goal again starts no second run

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.disabled) return;
    submit.disabled = true;
    try {
      const goal = text.value.trimStart().startsWith("{") ? text.value : { goal: text.value };
      const run = await post(withQuery("runs", { after, review: review.checked }), goal, {
        "Idempotency-Key": key,
      });
      dropDrafts(...drafts);
      if (!form.isConnected) return;
      history.replaceState({ goal: text.value, review: review.checked }, ""); // for Back
      onstarted(run.run_id);
    } catch (error) {
      fill(fault, error.message);
    }
    submit.disabled = false;
  }

  const form = h(
    "form.pane",
    { onsubmit, oninput: () => (key = newKey()) },
    text,
    h(
      ".form-foot",
      null,
      h("label", null, review, "Let me review the plan first"),
      h("span.quiet.shortcut", null, "Ctrl+Enter"),
      submit,
    ),
  );
  const title = h("h1", null, after ? "What should be done next?" : "What should be done?");
  return h("main.composer", null, title, after && followed(after), form, fault, offer());
}

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function followed(runId) {
  const link = h("a", { href: `#${runId}` }, `run ${runId}`);
  return h("p.quiet", null, "This goal follows up ", link, ", and knows what that one found.");
}

function offer() {
  const element = h(".offer");
  const line = (label, items) => items.length > 0 && h("p", null, h("span.quiet", null, label), items);
  get("offer").then(
    ({ models, tools }) =>
      fill(
        element,
        line(
          "Model",
          models.map((name) => h("code", null, name)),
        ),
        line(
          "Tools",
          tools.map(({ name, description }) => h("code", { title: description }, name)),
        ),
      ),
    () => {}, // the page tells of an outage or a wrong token
  );
  return element;
}
