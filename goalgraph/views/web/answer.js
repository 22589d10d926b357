// A run's answer. The server has read its Markdown into elements, so no HTML is parsed here.

import { fill, h } from "./dom.js";
import { showValue } from "./values.js";

const build = (node) => (typeof node === "string" ? node : h(node[0], node[1], node.slice(2).map(build)));

export function showAnswer({ answer, formattedAnswer, status }) {
  const element = h(".answer", { "aria-busy": status === "running" });
  if (!formattedAnswer) return fill(element, showValue(answer));
  let plain = true;
  function onclick() {
    plain = !plain;
    fill(element, plain ? showValue(answer) : h(".markdown", null, formattedAnswer.map(build)));
    fill(toggle, plain ? "Show it formatted" : "Show it as written");
  }
  const toggle = h("button.quiet.step-link", { type: "button", onclick, hidden: status === "running" });
  onclick();
  return [element, toggle];
}
