// Messages about what has just happened. They float, so that no control moves when one comes or goes.

import { h } from "./dom.js";
import { icon, iconButton } from "./icons.js";

const BRIEF = 5000;
const MOST_KEPT = 3;

export const notices = h(".notices");

/** What the reader did has worked. */
export function confirmation(text) {
  notices.querySelector("[data-status=done]")?.remove();
  const notice = show("done", "status", text);
  setTimeout(() => notice.remove(), BRIEF);
}

/** What the reader did is under way. The caller removes it. */
export function progress(text) {
  return show("running", "status", text);
}

/** Something is not as the reader may think. It stays until it is closed. */
export function warning(text) {
  show("partial", "alert", text);
  const all = notices.querySelectorAll(".notice[role=alert]");
  if (all.length > MOST_KEPT) all[0].remove();
}

function show(status, role, text) {
  const close = iconButton("plus", "Close", () => notice.remove());
  const notice = h(".notice", { role, "data-status": status }, icon(status), h("p", null, text), close);
  return notices.appendChild(notice);
}
