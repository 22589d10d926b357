// The calls with which a run has changed something outside itself, and whether they were taken back.

import { disclosure, h, section } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";

const MOST_LISTED = 100;
const MOST_OPEN = 8;
const STATES = {
  done: ["done", "took effect"],
  unknown: ["partial", "may have taken effect"],
  undone: ["skipped", "undone"],
  undo_failed: ["failed", "its undo failed"],
};

/** A long list is folded, except for the calls that someone has to look into. */
export function effectsSection(effects, link) {
  if (effects.length <= MOST_OPEN) return effects.length > 0 && section("Effects", effectList(effects, link));
  const troubled = effects.filter(({ state }) => state === "unknown" || state === "undo_failed");
  return section(
    "Effects",
    troubled.length > 0 && effectList(troubled, link),
    disclosure(`All ${count(effects.length, "call")}`, () => effectList(effects, link)),
  );
}

/** `link(id)` draws the name of a step. */
export function effectList(effects, link = (id) => id) {
  function item({ step, tool, args, state, error }) {
    const [status, words] = STATES[state];
    const given = Object.entries(args).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    return h(
      "li",
      { "data-status": status },
      icon(status),
      h("code.value-code", null, `${tool}(${given.join(", ")})`),
      h("span.quiet", null, step && [link(step), " · "], words, error && `: ${error}`),
    );
  }
  return h(
    "ul.effects",
    null,
    effects.slice(0, MOST_LISTED).map(item),
    effects.length > MOST_LISTED &&
      h("li.quiet", null, `and ${count(effects.length - MOST_LISTED, "more call")}`),
  );
}
