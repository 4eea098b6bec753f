// A result's rows as items in a scroller, some to a line, with the keyboard. Cards and the table are its layouts.

import { clamp, html, replace } from "./dom.js";
import { Rows } from "./rows.js";
import { Scroller } from "./scroller.js";

export class Listing {
  #items = new Map();
  #perLine = 1;
  #current = null;
  #observer = new ResizeObserver(() => this.measure());

  /**
   * `layout` has a `name`, a `header`, its element's `attributes`, `itemAttributes(number)`, `content(row)`, and
   * `measure(width)`, which gives `{perLine, lineHeight}`.
   */
  constructor(result, layout, { open, failed, first = 0 }) {
    Object.assign(this, { result, layout, open, first });
    this.rows = new Rows(result, () => this.#fill(), failed);
    this.scroller = new Scroller((...lines) => this.#show(...lines), layout.header);
    this.element = this.scroller.element;
    this.element.classList.add(layout.name);
    for (const each of Object.entries({ tabindex: 0, "aria-label": "Rows", ...layout.attributes })) {
      this.element.setAttribute(...each);
    }
    this.element.addEventListener("keydown", (event) => this.#press(event));
    this.#observer.observe(this.element);
  }

  close() {
    this.#observer.disconnect();
    this.#show(0, 0);
  }

  measure() {
    if (!this.element.clientWidth) return;
    const { perLine, lineHeight } = this.layout.measure(this.element.clientWidth);
    this.#perLine = perLine;
    this.element.style.setProperty("--per-line", perLine);
    this.element.style.setProperty("--line-height", `${lineHeight}px`);
    this.scroller.resize(Math.ceil(this.result.rows / perLine), lineHeight, Math.floor(this.first / perLine));
  }

  redraw() {
    for (const item of this.#items.values()) item.setAttribute("aria-busy", true);
    this.#fill();
  }

  goTo(number) {
    this.#current = number;
    this.scroller.goTo(Math.floor(number / this.#perLine));
    this.element.focus({ preventScroll: true });
  }

  reveal(number) {
    this.#current = clamp(number, 0, this.result.rows - 1);
    this.scroller.reveal(Math.floor(this.#current / this.#perLine));
  }

  #show(firstLine, stopLine, hasJumped) {
    const [start, stop] = [firstLine * this.#perLine, Math.min(stopLine * this.#perLine, this.result.rows)];
    // Kept while it is in the first line, or each change of width would move the rows a little further back.
    if (stop && Math.floor(this.first / this.#perLine) !== this.scroller.firstLine) {
      this.first = this.scroller.firstLine * this.#perLine;
    }
    for (const [number, item] of this.#items) {
      if (number >= start && number < stop) continue;
      // Removing an image does not cancel its request.
      for (const image of item.querySelectorAll("img")) image.removeAttribute("src");
      item.remove();
      this.#items.delete(number);
    }
    for (let number = stop - 1; number >= start; number--) {
      if (this.#items.has(number)) continue;
      const item = this.#shell(number);
      this.scroller.body.insertBefore(item, this.#items.get(number + 1) ?? null);
      this.#items.set(number, item);
    }
    for (const [number, item] of this.#items) item.classList.toggle("current", number === this.#current);
    if (this.#items.has(this.#current)) this.element.setAttribute("aria-activedescendant", `row-${this.#current}`);
    else this.element.removeAttribute("aria-activedescendant");
    this.rows.want(start, stop, hasJumped);
    this.#fill();
  }

  #shell(number) {
    const onclick = ({ target }) => {
      if (!target.closest("audio") && getSelection().isCollapsed) this.open(number);
    };
    const attributes = { id: `row-${number}`, class: "item", "aria-busy": "true", onclick };
    return html("div", { ...attributes, ...this.layout.itemAttributes(number) });
  }

  #fill() {
    for (const [number, item] of Array.from(this.#items).sort(([one], [other]) => one - other)) {
      const row = item.hasAttribute("aria-busy") && this.rows.get(number);
      if (!row) continue;
      replace(item, this.layout.content(row));
      item.removeAttribute("aria-busy");
    }
  }

  #press(event) {
    if (event.target !== this.element || event.altKey || event.metaKey) return;
    const isInSight = this.#items.has(this.#current);
    const from = isInSight ? this.#current : this.scroller.firstLine * this.#perLine;
    const [line, page] = [this.#perLine, this.#perLine * this.scroller.linesInSight];
    const sideways = this.layout.header ? {} : { ArrowLeft: -1, ArrowRight: 1 };
    const steps = { ...sideways, ArrowUp: -line, ArrowDown: line, PageUp: -page, PageDown: page };
    const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Enter") this.open(from);
    else if (step) this.reveal(isInSight || !event.key.startsWith("Arrow") ? from + step : from);
    else return;
    event.preventDefault();
  }
}
