// Scrolls through any number of lines of one height, of which only those in sight exist as elements.
//
// Browsers limit an element's height, so a long list is shorter than it claims. A small move, as of a wheel or a
// finger, moves the lines by just as much. A large one, as of the scroll bar, goes to that fraction of the list.
// Once scrolling rests, the bar is put where the lines are.

import { clamp, html } from "./dom.js";

const GREATEST_HEIGHT = 4_000_000;
// Both ends are true to scale, so that the bar does not reach its end before the lines do.
const TRUE_TO_SCALE = 100_000;
const SMALL_MOVE = 1500;
const REST_MS = 150;

function rescale(position, from, to) {
  if (from === to || position <= TRUE_TO_SCALE) return position;
  if (position >= from - TRUE_TO_SCALE) return to - (from - position);
  return TRUE_TO_SCALE + ((position - TRUE_TO_SCALE) * (to - 2 * TRUE_TO_SCALE)) / (from - 2 * TRUE_TO_SCALE);
}

export class Scroller {
  #lines = 0;
  #lineHeight = 1;
  #top = 0;
  #scrolled = 0;
  #resting;

  /** `show(first, stop, hasJumped)` fills `body` with those lines. `header` stays above them. */
  constructor(show, header = null) {
    this.show = show;
    this.header = header;
    this.body = html("div", { class: "lines" });
    this.space = html("div", { class: "space" }, this.body);
    this.element = html("div", { class: "scroller", onscroll: () => this.#follow() }, header, this.space);
  }

  get #height() {
    return this.element.clientHeight - (this.header?.offsetHeight ?? 0);
  }

  get #range() {
    return Math.max(0, this.#lines * this.#lineHeight - this.#height);
  }

  get #barRange() {
    return Math.min(this.#range, GREATEST_HEIGHT - this.#height);
  }

  get firstLine() {
    return Math.round(this.#top / this.#lineHeight);
  }

  get linesInSight() {
    return Math.max(1, Math.floor(this.#height / this.#lineHeight));
  }

  resize(lines, lineHeight, firstLine) {
    const top = lineHeight === this.#lineHeight && firstLine === this.firstLine ? this.#top : firstLine * lineHeight;
    [this.#lines, this.#lineHeight] = [lines, lineHeight];
    this.space.style.height = `${Math.min(lines * lineHeight, GREATEST_HEIGHT)}px`;
    this.#moveTo(top);
  }

  goTo(line) {
    this.#moveTo(line * this.#lineHeight);
  }

  /** Scrolls as little as brings the line into sight. */
  reveal(line) {
    const start = line * this.#lineHeight;
    this.#moveTo(Math.min(start, Math.max(this.#top, start + this.#lineHeight - this.#height)));
  }

  #moveTo(top) {
    this.#top = clamp(top, 0, this.#range);
    this.element.scrollTop = rescale(this.#top, this.#range, this.#barRange);
    this.#scrolled = this.element.scrollTop;
    this.#draw(false);
  }

  #follow() {
    const scrolled = this.element.scrollTop;
    const move = scrolled - this.#scrolled;
    if (!move) return;
    const hasJumped = Math.abs(move) > SMALL_MOVE;
    const isAtEnd = scrolled <= 0 || scrolled >= this.#barRange - 1;
    const top = hasJumped || isAtEnd ? rescale(scrolled, this.#barRange, this.#range) : this.#top + move;
    [this.#top, this.#scrolled] = [clamp(top, 0, this.#range), scrolled];
    this.#draw(hasJumped);
    clearTimeout(this.#resting);
    if (this.#range > this.#barRange) this.#resting = setTimeout(() => this.#rest(), REST_MS);
  }

  #rest() {
    if (this.element.isConnected) this.#moveTo(this.#top);
  }

  #draw(hasJumped) {
    const first = Math.floor(this.#top / this.#lineHeight);
    const stop = Math.min(this.#lines, Math.ceil((this.#top + this.#height) / this.#lineHeight));
    this.body.style.top = `${Math.round(first * this.#lineHeight - this.#top + this.#scrolled)}px`;
    this.show(first, stop, hasJumped);
  }
}
