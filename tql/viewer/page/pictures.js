// An image, or one frame, with what is drawn over it.

import { addressOf, reasonFor } from "./api.js";
import { html, notice } from "./dom.js";
import { overlays } from "./overlays.js";

// The server scales no further, and a larger picture is sent whole only on request.
export const LARGEST = 2048;

/** A subject is a `result`, a `row`, a `column` and its `layers`; and perhaps an `item`, a `frame` and a `size`. */
export const sourceOf = (route, { result, row, column, item }, more = {}) =>
  addressOf(route, { result: result.result, row: row.number, column: column.name, item, ...more });

/** As large as fits its stage, and of exactly the picture's shape, so that all in it is placed by fractions. */
export function figure({ width, height }, ...children) {
  const style = { "--width": width, "--height": height };
  return html("figure", { class: Math.max(width, height) < 128 ? "coarse" : null, style }, children);
}

/** What stands for a cell that has nothing to show, or null. */
export function absence(cell) {
  if (cell?.error) return notice("warning", "Cannot be read", html("span", {}, cell.error.message));
  if (!cell) return html("span", { class: "null" }, "NULL");
  const isEmpty = cell.length === 0 || cell.width === 0 || cell.height === 0 || cell.frames === 0;
  return isEmpty ? html("span", { class: "null" }, "empty") : null;
}

export function picture(subject, cell) {
  const { row, column, item, frame, size } = subject;
  if (absence(cell)) return absence(cell);
  const src = sourceOf("image", subject, { frame, size });
  const onerror = async () => {
    if (image.hasAttribute("src")) element.replaceChildren(absence({ error: { message: await reasonFor(src) } }));
  };
  const image = html("img", { src, alt: `${column.name} of row ${row.number}`, onerror });
  const element = figure(cell, image, subject.layers && overlays({ ...subject, frame: frame ?? item }, cell));
  return element;
}
