// The goal, the run's status and its main figures.

import { assign, fill, h, redraw } from "./dom.js";
import { count, dollars, duration, joined, moment, number, tally } from "./format.js";
import { statusPill } from "./icons.js";

export function header(state, extras) {
  const [title, figures] = [h(".title"), h("dl.figures")];
  const heading = h("h1");
  const more = wholeGoalButton(heading);
  state.watch((change) => {
    if (change !== "run") return;
    const { id, goal, status, created, models, rerunOf, after, effects } = state.run;
    const undone = effects.filter((effect) => effect.state === "undone").length;
    redraw(title, [id, status, undone], () => [
      fill(heading, goal),
      more,
      h(
        ".subtitle",
        null,
        statusPill(status),
        undone > 0 &&
          h(
            "span.mark",
            { "data-status": "partial" },
            `${number(undone)} of ${count(effects.length, "effect")} undone`,
          ),
        h(
          "span.quiet",
          null,
          status === "pending"
            ? "a plan that has not run"
            : joined(`run ${id}`, moment(created), models.join(", ")),
          rerunOf && [" · repeats ", runLink(rerunOf)],
          after && [" · follows ", runLink(after)],
        ),
      ),
    ]);
    const facts = figuresOf(state.run).filter(Boolean);
    redraw(figures, facts, () =>
      facts.map(([name, value, note]) =>
        h("div", null, h("dt", null, name), h("dd", null, value), h("dd.quiet", null, note)),
      ),
    );
  });
  return h("header.run-header", null, title, figures, extras);
}

/** Opens a goal that is cut off, and is hidden while all of the goal can be read. */
function wholeGoalButton(heading) {
  const button = h("button.quiet.step-link", { type: "button", hidden: true });
  function show(whole) {
    heading.toggleAttribute("data-whole", whole);
    assign(button, { "aria-expanded": whole, onclick: () => show(!whole) });
    fill(button, whole ? "Show less" : "Show the whole goal");
  }
  new ResizeObserver(() => {
    button.hidden = !heading.hasAttribute("data-whole") && heading.scrollHeight <= heading.clientHeight + 1;
  }).observe(heading);
  show(false);
  return button;
}

const runLink = (id) => h("a.run-link", { href: `#${id}` }, id);

function figuresOf({ revisions, chapters, seconds, why, usage }) {
  const steps = revisions
    .at(-1)
    .flatMap((group) => group.steps)
    .filter((step) => step.mark !== "removed");
  const troubled = steps.filter((step) => ["failed", "waiting", "running"].includes(step.status));
  const rounds = chapters.filter((chapter) => chapter.cause === "round").length;
  const replans = revisions.length - 1 - rounds;
  const path = why.critical_path.seconds;
  const allTokens = count(usage.input_tokens + usage.output_tokens, "token");
  return [
    [
      "Steps",
      number(steps.length),
      revisions.length > 1
        ? joined(rounds > 0 && count(rounds + 1, "round"), replans > 0 && count(replans, "replan"))
        : tally(troubled.length ? troubled : steps),
    ],
    path > 0 && ["Wall time", duration(seconds), `critical path ${duration(path)}`],
    path > 0 && ["Parallelism", `${why.parallelism.toFixed(1)} ×`, `${duration(why.total_work)} of work`],
    usage.model_calls > 0 && [
      "Model calls",
      number(usage.model_calls),
      joined(allTokens, usage.cost && dollars(usage.cost)),
    ],
  ];
}
