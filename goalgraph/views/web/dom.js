// Building elements. Strings only ever become text nodes, so nothing that a run holds is read as markup.

import { hasRightToLeft, isolated, readsRightToLeft } from "./direction.js";

/** `h("button.primary", { onclick }, "Run")`. Children that are null, undefined or false are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  return fill(assign(element, properties), children);
}

export function svg(tag, properties, ...children) {
  return fill(assign(document.createElementNS("http://www.w3.org/2000/svg", tag), properties), children);
}

export function assign(element, properties) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    // A handler's result is dropped, since `false` would cancel the event, such as the typing of a letter.
    if (name.startsWith("on")) element[name] = value && ((event) => void value(event));
    else if (name === "style") Object.assign(element.style, value);
    else if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) {
      element.removeAttribute(name);
    } else element.setAttribute(name, value);
  }
  return element;
}

export function fill(element, ...children) {
  const parts = children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => (typeof child === "string" ? spelledOut(child) : child));
  element.replaceChildren();
  for (const part of withDirection(element, parts)) element.append(part);
  return element;
}

/** Turns the element round if its text reads from right to left, and isolates what reads the other way. */
function withDirection(element, parts) {
  const isText = (part) => typeof part === "string";
  if (element.dir === "rtl") element.removeAttribute("dir");
  if (element.matches("textarea, option") || !parts.some((part) => isText(part) && hasRightToLeft(part))) {
    return parts;
  }
  const isCode = element.matches("code, pre, del, ins");
  const rightToLeft = !isCode && readsRightToLeft(parts.map((part) => part.textContent ?? part).join(" "));
  if (rightToLeft) element.dir = "rtl";
  return parts.flatMap((part) => (isText(part) ? isolated(part, { isCode, rightToLeft }) : part));
}

// Codes that reorder a line could make a call that waits for approval read as another.
const UNSEEN = /[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const spelledOut = (text) =>
  text.replace(UNSEEN, (code) => `\\u${code.charCodeAt(0).toString(16).padStart(4, "0")}`);

const drawnFrom = new WeakMap();

/** Fills the element anew only if `data` has changed, so that live updates spare focus, selection and typing. */
export function redraw(element, data, draw) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  fill(element, draw());
}

export function section(title, ...children) {
  return h("section.block", null, h("h3", null, title), children);
}

/** A `<details>` whose content is built when it is first opened. */
export function disclosure(summary, draw) {
  const content = h("div");
  const ontoggle = () => content.hasChildNodes() || fill(content, draw());
  return h("details", { ontoggle }, h("summary", null, summary), content);
}
