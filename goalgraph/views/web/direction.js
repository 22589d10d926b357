// The direction of text. A browser goes by the first letter, which misreads Arabic that starts with a Latin name.

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;
const WORD = /\p{L}[\p{L}\p{M}]*/gu;
const QUOTED = /("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')/;
const SAMPLE = 2000; // characters

export const hasRightToLeft = (text) => RIGHT_TO_LEFT.test(text);

/** Whether at least half of the words read from right to left. JSON and calls don't, whatever they quote. */
export function readsRightToLeft(text) {
  const sample = text.slice(0, SAMPLE);
  const words = sample.match(WORD) ?? [];
  return !onlyQuotes(sample) && 2 * words.filter(hasRightToLeft).length >= Math.max(words.length, 1);
}

const onlyQuotes = (text) => !text.split(QUOTED).some((part, index) => !(index % 2) && hasRightToLeft(part));

/** The text as strings and `<bdi>` elements, in which each line or quoted string keeps its own direction. */
export function isolated(text, { isCode, rightToLeft }) {
  const lines = text.split(/(\n)/);
  return lines.flatMap((line) => {
    if (!hasRightToLeft(line)) return rightToLeft && lines.length > 1 && line.trim() ? bdi(line) : line;
    if (!isCode && !onlyQuotes(line)) return readsRightToLeft(line) === rightToLeft ? line : bdi(line);
    const unquote = (part) => [part[0], bdi(part.slice(1, -1)), part.at(-1)];
    return line.split(QUOTED).flatMap((part, index) => (index % 2 ? unquote(part) : part));
  });
}

function bdi(text) {
  const dir = readsRightToLeft(text) ? "rtl" : "ltr";
  return Object.assign(document.createElement("bdi"), { dir, textContent: text });
}
