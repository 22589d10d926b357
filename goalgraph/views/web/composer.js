// The form for a new goal: plain words, or a whole goal file.

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";

export function composer(onstarted) {
  const fault = h("p.problem", { role: "alert" });
  const offer = h(".offer");
  const submit = h("button.primary", null, "Run");
  const text = h("textarea", {
    rows: 6,
    required: true,
    autofocus: true,
    "aria-label": "Goal",
    placeholder: "Say what you want done, or paste a goal file as JSON.",
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
  });
  const review = h("input", { type: "checkbox" });

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      const isFile = text.value.trimStart().startsWith("{");
      const goal = isFile ? text.value : { goal: text.value, ...(review.checked && { review: true }) };
      onstarted((await post("runs", goal)).run_id);
    } catch (error) {
      fill(fault, error.message);
    }
    submit.disabled = false;
  }

  text.oninput = () => (review.disabled = text.value.trimStart().startsWith("{"));
  get("offer").then(
    ({ models, tools }) =>
      fill(
        offer,
        models.length > 0 &&
          h(
            "p",
            null,
            h("span.quiet", null, "Model"),
            models.map((name) => h("code", null, name)),
          ),
        h(
          "p",
          null,
          h("span.quiet", null, "Tools"),
          tools.map(({ name, description }) => h("code", { title: description }, name)),
        ),
      ),
    (error) => fill(fault, error.message),
  );

  const form = h(
    "form.pane",
    { onsubmit },
    text,
    h(
      ".form-foot",
      null,
      h("label", null, review, "Let me review the plan first"),
      h("span.quiet", null, "Ctrl+Enter"),
      submit,
    ),
  );
  return h("main.composer", null, h("h1", null, "What should be done?"), form, fault, offer);
}
