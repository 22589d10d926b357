// Reading JSON without rounding it. A JavaScript number can't hold an id such as 1234567890123456789.

const LONG_INTEGER = /[:,[]\s*-?\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

const isRounded = (source) => /^-?\d+$/.test(source) && !Number.isSafeInteger(Number(source));

/** Such an integer keeps its digits, which `JSON.stringify` gives back. In an older browser it becomes text. */
export function parse(text) {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  if (!JSON.rawJSON) {
    return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isRounded(token) ? `"${token}"` : token)));
  }
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && isRounded(source) ? JSON.rawJSON(source) : value,
  );
}

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));
