// Numbers and names in words.

export const SIGNS = { added: "+", changed: "~", removed: "−" };

const ELLIPSIS = "…\u2060"; // with a word joiner, so that no line ends after it

export function duration(seconds) {
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds > 0 && seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60
    ? `${minutes} min ${whole % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const dollars = (cost) => `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
export const spaced = (name) => name.replaceAll("_", " ");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export function tokens(usage) {
  return joined(
    `${number(usage.input_tokens)} tokens in, ${number(usage.output_tokens)} out`,
    usage.cost && dollars(usage.cost),
  );
}

export function moment(unixTime) {
  return new Date(unixTime * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** A step's id, within `room` characters if it has leading parts to drop. Long ids differ at their end. */
export function shortName(step, room) {
  const inside = step.parent !== undefined && step.id.startsWith(`${step.parent}/`);
  const name = inside ? step.id.slice(step.parent.length + 1) : step.id;
  const parts = name.slice(-200).split(/(?<=[./])(?=\p{L}[^./]{3})/u);
  const whole = parts.length;
  while (parts.length > 1 && parts.join("").length > room) parts.shift();
  return (parts.length < whole || name.length > 200 ? ELLIPSIS : "") + parts.join("");
}

/** Such as "4 done, 1 failed". */
export function tally(steps) {
  const counts = new Map();
  for (const { status } of steps) counts.set(status, (counts.get(status) ?? 0) + 1);
  return [...counts].map(([status, times]) => `${number(times)} ${status}`).join(", ");
}
