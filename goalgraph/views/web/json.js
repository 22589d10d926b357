// Reading JSON without changing it. A JavaScript number can't hold an id such as 1234567890123456789, and an
// object puts keys such as "2024" first, in rising order.

const LONG_INTEGER = /[:,[]\s*-?\d{16}/;
const NUMERIC_KEY = /"(?:\\u0000)*\d+"\s*:/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"(?:\s*:)?|-?\d[\d.eE+-]*/g;
const MARKED = /^\0+\d+$/; // a numeric key, with a character before it that keeps it in its place

const isRounded = (source) => /^-?\d+$/.test(source) && !Number.isSafeInteger(Number(source));

/** A long integer keeps its digits, which `JSON.stringify` gives back. In an older browser it becomes text. */
export function parse(text) {
  if (!LONG_INTEGER.test(text) && !NUMERIC_KEY.test(text)) return JSON.parse(text);
  return JSON.parse(text.replace(STRING_OR_NUMBER, guarded), (_, value, context) =>
    typeof value === "number" && JSON.rawJSON && isRounded(context.source)
      ? JSON.rawJSON(context.source)
      : inOrder(value),
  );
}

function guarded(token) {
  if (token.match(NUMERIC_KEY)?.index === 0) return `"\\u0000${token.slice(1)}`;
  return !JSON.rawJSON && isRounded(token) ? `"${token}"` : token;
}

function inOrder(value) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
  if (!Object.keys(value).some((key) => MARKED.test(key))) return value;
  const entries = Object.entries(value).map(([key, item]) => [MARKED.test(key) ? key.slice(1) : key, item]);
  return new Proxy(Object.fromEntries(entries), { ownKeys: () => entries.map(([key]) => key) });
}

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));
