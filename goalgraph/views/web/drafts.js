// What has been typed and not yet sent. The tab keeps it, across Back and a reload.

const key = (name) => `goalgraph-draft:${name}`;

/** Puts the draft of this name into the field, if there is one, and saves each change. */
export function keepDraft(name, field) {
  const property = field.type === "checkbox" ? "checked" : "value";
  const saved = sessionStorage.getItem(key(name));
  if (saved !== null) field[property] = JSON.parse(saved);
  field.addEventListener("input", () => {
    try {
      sessionStorage.setItem(key(name), JSON.stringify(field[property]));
    } catch {
      dropDrafts(name); // it is too large to keep, and an older version must not come back in its place
    }
  });
  return field;
}

export function dropDrafts(...names) {
  for (const name of names) sessionStorage.removeItem(key(name));
}
