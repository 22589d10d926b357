// The files that the run wrote: pictures as pictures, new text as text, and changes as a diff.

import { disclosure, h, section } from "./dom.js";
import { count } from "./format.js";
import { stepLink } from "./step-link.js";

export function filesSection({ shown, more }, state) {
  return (
    shown.length > 0 &&
    section(
      "Files",
      shown.map((file) => oneFile(file, state)),
      more > 0 && h("p.quiet", null, `and ${count(more, "more file")}`),
    )
  );
}

function oneFile({ path, state: change, size, step, picture, text, diff }, state) {
  const facts = [diff === "" ? "as it was before" : change, size !== null && sizeText(size)].filter(Boolean);
  return h(
    ".file",
    null,
    h(
      ".change-head",
      null,
      h("b", null, path),
      h("span.quiet", null, facts.join(", ")),
      step && stepLink(step, state),
    ),
    picture && h("img.value-image", { src: picture, alt: path }),
    text && disclosure("Text", () => h("pre.file-text", { tabindex: 0 }, text)),
    diff && disclosure("Changes", () => h("pre.file-text", { tabindex: 0 }, diffLines(diff))),
  );
}

function diffLines(diff) {
  const lines = diff.replace(/^--- .*\n\+\+\+ .*\n/, "").split(/(?<=\n)/);
  return lines.map((line) => h({ "+": "ins", "-": "del", "@": "span.quiet" }[line[0]] ?? "span", null, line));
}

function sizeText(bytes) {
  if (bytes < 1024) return count(bytes, "byte");
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}
