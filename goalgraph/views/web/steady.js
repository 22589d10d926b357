// Controls that decide something work only once they have stood still for a moment. Else the second half of a
// double click would decide whatever had slid under the pointer, before anyone had read it.

const READING_TIME = 700;

const watched = new Map(); // a control -> its place, and since when it has been there
let timer = null;

/** Gives the button or checkbox an `onclick` that is ignored while it is new, has just moved, or is held. */
export function steady(control, onclick) {
  control.setAttribute("aria-disabled", true);
  control.dataset.steady = "";
  control.onclick = (event) => {
    check(control);
    if (control.getAttribute("aria-disabled") === "true" || event.detail > 1) event.preventDefault();
    else onclick(event);
  };
  control.onkeydown = (event) => {
    if (event.repeat && event.key !== "Tab") event.preventDefault();
  };
  timer ??= setInterval(checkAll, 100);
  return control;
}

/** Starts the wait anew for the controls in this part of the page. */
export function hold(part = document) {
  for (const control of part.querySelectorAll("[data-steady]")) {
    watched.delete(control);
    control.setAttribute("aria-disabled", true);
  }
}

function checkAll() {
  for (const control of watched.keys()) if (!control.isConnected || document.hidden) watched.delete(control);
  document.querySelectorAll("[data-steady]").forEach(check);
}

function check(control) {
  const place = placeOf(control);
  const now = performance.now();
  if (!place || watched.get(control)?.place !== place) watched.set(control, { place, since: now });
  const waits = String(now - watched.get(control).since < READING_TIME);
  if (control.getAttribute("aria-disabled") !== waits) control.setAttribute("aria-disabled", waits);
}

/** Where it is, whatever the reader has scrolled. Null if it is not shown. */
function placeOf(control) {
  if (!control.offsetParent) return null;
  let [left, top] = [0, 0];
  for (let part = control; part; part = part.offsetParent) {
    left += part.offsetLeft;
    top += part.offsetTop;
  }
  return `${left},${top}`;
}

document.addEventListener("visibilitychange", () => hold());
