// Pan and zoom by drag, wheel and pinch. A point of the picture appears at `point * scale + (x, y)`.

const MARGIN = 28;
const LARGEST = 2;
const DRAG_FROM = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  #following = true; // it keeps the whole picture in sight until the reader moves it
  #size = { width: 1, height: 1 };
  #pointers = new Map();
  #dragged = 0;

  constructor(element, onchange) {
    this.element = element;
    this.onchange = onchange;
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => this.#press(event));
    element.addEventListener("pointermove", (event) => this.#drag(event));
    for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
      element.addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
    element.addEventListener(
      "click",
      (event) => event.detail && this.#dragged > DRAG_FROM && event.stopPropagation(),
      true,
    );
    new ResizeObserver(() => this.setPicture(this.#size)).observe(element);
  }

  setPicture(size) {
    this.#size = size;
    if (this.#following) this.fit();
    else this.onchange();
  }

  fit() {
    const { clientWidth, clientHeight } = this.element;
    this.scale = Math.min(1.1, this.#fittingScale());
    this.x = (clientWidth - this.#size.width * this.scale) / 2;
    this.y = (clientHeight - this.#size.height * this.scale) / 2;
    this.#following = true;
    this.onchange();
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const smallest = Math.min(0.3, this.#fittingScale() / 2);
    const scale = Math.max(smallest, Math.min(LARGEST, this.scale * factor));
    this.#move(x - ((x - this.x) * scale) / this.scale, y - ((y - this.y) * scale) / this.scale, scale);
  }

  /** Brings a rectangle to the middle at a readable size, unless it can be read where it is. */
  reveal({ x, y, width, height }, readable) {
    const seen = this.visible();
    const inside = x >= seen.left && y >= seen.top && x + width <= seen.right && y + height <= seen.bottom;
    if (inside && this.scale >= readable) return;
    const scale = this.scale >= readable ? this.scale : 0.8;
    const { clientWidth, clientHeight } = this.element;
    this.#move(clientWidth / 2 - (x + width / 2) * scale, clientHeight / 2 - (y + height / 2) * scale, scale);
  }

  visible() {
    const [left, top] = [-this.x / this.scale, -this.y / this.scale];
    const { clientWidth, clientHeight } = this.element;
    return { left, top, right: left + clientWidth / this.scale, bottom: top + clientHeight / this.scale };
  }

  /** The point of the picture under a mouse event. */
  pointAt(event) {
    const [x, y] = this.#offset(event);
    return { x: (x - this.x) / this.scale, y: (y - this.y) / this.scale };
  }

  #fittingScale() {
    const room = (length) => Math.max(length - 2 * MARGIN, 1);
    const { width, height } = this.#size;
    return Math.min(
      room(this.element.clientWidth) / (width || 1),
      room(this.element.clientHeight) / (height || 1),
    );
  }

  #offset({ clientX, clientY }) {
    const frame = this.element.getBoundingClientRect();
    return [clientX - frame.left, clientY - frame.top];
  }

  #move(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.#following = false;
    this.onchange();
  }

  #wheel(event) {
    const pageScrolls = getComputedStyle(this.element).touchAction !== "none";
    if (pageScrolls && !event.ctrlKey && Math.abs(event.deltaY) >= Math.abs(event.deltaX)) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 20 : 1);
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#move(this.x - event.deltaX, this.y);
    else this.zoom(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), ...this.#offset(event));
  }

  #press(event) {
    if (event.button !== 0) return;
    this.#dragged = 0;
    this.#pointers.set(event.pointerId, this.#offset(event));
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = this.#offset(event);
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, now);
    this.#dragged += distance(now, before);
    if (this.#dragged <= DRAG_FROM) return;
    this.element.setPointerCapture(event.pointerId);
    if (other) this.zoom(distance(now, other) / (distance(before, other) || 1), ...other);
    else this.#move(this.x + now[0] - before[0], this.y + now[1] - before[1]);
  }
}

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
