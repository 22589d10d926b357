// A question that must be answered before an action that can't be taken back.

import { fill, h } from "./dom.js";
import { steady } from "./steady.js";

/** `act` runs on the button that `yes` names. If it fails, the dialog stays and says why. */
export function confirmDialog({ title, content, yes, no = "Go back", act }) {
  const fault = h("p.problem", { role: "alert" });
  const confirm = steady(h("button.primary", { type: "button" }, yes), async () => {
    confirm.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      fill(fault, error.message);
    }
    confirm.disabled = false;
  });
  const back = h("button.plain", { type: "button", autofocus: true, onclick: () => dialog.close() }, no);
  const dialog = h(
    "dialog.pane",
    { "aria-label": title, onclose: () => dialog.remove(), onkeydown: (event) => event.stopPropagation() },
    h("h2", null, title),
    h(".dialog-content", null, content),
    fault,
    h(".button-row", null, back, confirm),
  );
  document.body.appendChild(dialog).showModal();
}
