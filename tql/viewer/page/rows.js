// The rows of a result that are in sight. One request runs at a time, and is dropped once its rows are out of sight.

import { ask, wasAborted } from "./api.js";

const MOST_IN_A_REQUEST = 500;
const MOST_KEPT = 2000;
// While the scroll bar is dragged, each place is left before its rows could arrive.
const PAUSE_AFTER_JUMP_MS = 60;

export class Rows {
  #kept = new Map();
  #wanted = [0, 0];
  #request = null;
  #pause = null;

  /** `arrived()` is called when there are more rows, and `failed(error)` if there will be none. */
  constructor(result, arrived, failed) {
    Object.assign(this, { result, arrived, failed });
  }

  /** `{number, cells, source}`, if it has arrived. */
  get(number) {
    return this.#kept.get(number);
  }

  want(start, stop, hasJumped = false) {
    this.#wanted = [start, stop];
    if (this.#request && (this.#request.stop <= start || this.#request.start >= stop)) {
      this.#request.controller.abort();
      this.#request = null;
    }
    if (hasJumped) {
      clearTimeout(this.#pause);
      this.#pause = setTimeout(() => {
        this.#pause = null;
        this.#fetch();
      }, PAUSE_AFTER_JUMP_MS);
    }
    this.#fetch();
  }

  async #fetch() {
    let [start, stop] = this.#wanted;
    while (start < stop && this.#kept.has(start)) start++;
    while (start < stop && this.#kept.has(stop - 1)) stop--;
    if (start === stop || this.#request || this.#pause) return;
    stop = Math.min(stop, start + MOST_IN_A_REQUEST);
    const controller = new AbortController();
    this.#request = { start, stop, controller };
    try {
      const answer = await ask("rows", { result: this.result.result, start, stop }, controller.signal);
      answer.rows.forEach((cells, index) =>
        this.#kept.set(start + index, { number: start + index, cells, source: answer.source_rows?.[index] }),
      );
    } catch (error) {
      if (wasAborted(error)) return;
      this.#request = null;
      return this.failed(error);
    }
    this.#request = null;
    this.#forget();
    this.arrived();
    this.#fetch();
  }

  #forget() {
    const [start, stop] = this.#wanted;
    for (const number of this.#kept.keys()) {
      if (this.#kept.size <= MOST_KEPT) break;
      if (number < start || number >= stop) this.#kept.delete(number);
    }
  }
}
