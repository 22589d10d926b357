// The server's token. It arrives in the address, and is moved out of it before it can be shared.

import { h } from "./dom.js";

const KEY = "goalgraph-token"; // in localStorage, so that a link also works in a new tab

const address = new URL(location);
if (address.searchParams.has("token")) {
  localStorage.setItem(KEY, address.searchParams.get("token"));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** Without what can't go into a header, which no true token has. */
export const token = () => (localStorage.getItem(KEY) ?? "").replace(/[^ -~]/g, "?");

export const forgetToken = () => localStorage.removeItem(KEY);

/** Calls back when another tab gets a token or forgets it. */
export function watchToken(onchange) {
  addEventListener("storage", ({ key }) => key === KEY && onchange());
}

export function tokenForm(ongiven) {
  const input = h("input", { type: "password", required: true, autofocus: true, "aria-label": "Token" });
  function onsubmit(event) {
    event.preventDefault();
    const inAddress = /[?&](token=[^\s&#]+)/.exec(input.value)?.[1];
    localStorage.setItem(KEY, inAddress ? new URLSearchParams(inAddress).get("token") : input.value.trim());
    ongiven();
  }
  return h(
    "main.composer",
    null,
    h("h1", null, "This server needs its token"),
    h(
      "p.quiet",
      null,
      ["Paste the address that ", h("code", null, "goalgraph serve"), " printed, "],
      ["or the value of ", h("code", null, "GOALGRAPH_TOKEN"), "."],
    ),
    h("form.button-row", { onsubmit }, input, h("button.primary", null, "Open")),
    token() &&
      h(
        "p.problem",
        { role: "alert" },
        "The server refused the last token. It makes a new one at each start.",
      ),
  );
}
