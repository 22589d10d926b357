// A JSON value, shown as what it is: text, an image, a table, or fields.

import { disclosure, h } from "./dom.js";
import { number } from "./format.js";
import { isNumber } from "./json.js";

const IMAGE = /^data:image\/(png|jpeg|gif|webp|svg\+xml);base64,[A-Za-z0-9+/=]+$/;
const MOST_ROWS = 200;
const MOST_COLUMNS = 40;

const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isNumber(value);
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function showValue(value, depth = 0) {
  const source = imageSource(value);
  if (source) {
    const image = h("img.value-image", { src: source, alt: "An image from a tool" });
    return withOtherFields(image, value, ["type", "mimeType", "data"], depth);
  }
  const table = asTable(value);
  if (table) return withOtherFields(showTable(table), value, ["columns", "rows"], depth);
  if (typeof value === "string") return h(".value-text", null, value || '""');
  const entries = isObject(value) || Array.isArray(value) ? Object.entries(value) : [];
  const flat = JSON.stringify(value ?? null);
  if (!entries.length || (flat.length < 70 && (depth > 0 || Array.isArray(value))))
    return h("code.value-code", null, flat);
  const fields = () => showFields(entries, depth);
  return depth < 3 ? fields() : disclosure(`${number(entries.length)} items`, fields);
}

function showFields(entries, depth) {
  return h(
    "dl.fields",
    null,
    entries.map(([key, item]) => [h("dt", null, key), h("dd", null, showValue(item, depth + 1))]),
  );
}

/** What an object has besides its table or image, such as a warning, comes first, where it is seen. */
function withOtherFields(element, value, shownKeys, depth) {
  const others = isObject(value) ? Object.entries(value).filter(([key]) => !shownKeys.includes(key)) : [];
  return others.length ? h(".value-parts", null, showFields(others, depth), element) : element;
}

/** Python, with its line numbers, since an error names its line. */
export function showSource(source) {
  const lines = Array.isArray(source) ? source : source.trimEnd().split("\n");
  return h(
    "pre.source",
    { tabindex: 0 },
    lines.map((line) => h("code", null, `${line}\n`)),
  );
}

function imageSource(value) {
  const source = isObject(value) && value.mimeType ? `data:${value.mimeType};base64,${value.data}` : value;
  return typeof source === "string" && IMAGE.test(source) ? source : null;
}

/** A list of objects, or `{columns, rows}`. A list that was shortened ends in a note that says so. */
function asTable(value) {
  const given = isObject(value) && Array.isArray(value.columns) && Array.isArray(value.rows);
  const list = given ? value.rows : value;
  if (!Array.isArray(list)) return null;
  const note = typeof list.at(-1) === "string" && list.at(-1).startsWith("… ") ? list.at(-1) : null;
  const rows = note ? list.slice(0, -1) : list;
  if (given && rows.every(Array.isArray)) return { columns: value.columns.map(asText), rows, note };
  if (given || !rows.length || !rows.every(isObject) || rows.some(imageSource)) return null;
  const columns = [...new Set(rows.flatMap(Object.keys))];
  if (!columns.length || columns.length > MOST_COLUMNS) return null;
  return {
    columns,
    rows: rows.map((row) => columns.map((name) => (Object.hasOwn(row, name) ? row[name] : ""))),
    note,
  };
}

function showTable({ columns, rows, note }) {
  const numeric = columns.map((_, index) => rows.some((row) => isNumber(row[index])));
  const kind = (tag, index) => (numeric[index] ? `${tag}.numeric` : tag);
  const cell = (value, index) =>
    h(kind("td", index), null, imageSource(value) ? showValue(value) : asText(value));
  return h(
    ".value-table",
    { tabindex: 0 },
    h(
      "table",
      null,
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          columns.map((name, index) => h(kind("th", index), { scope: "col" }, name)),
        ),
      ),
      h(
        "tbody",
        null,
        rows.slice(0, MOST_ROWS).map((row) => h("tr", null, row.map(cell))),
      ),
    ),
    rows.length > MOST_ROWS && h("p.quiet", null, `The first ${MOST_ROWS} of ${number(rows.length)} rows`),
    note && h("p.quiet", null, note),
  );
}
