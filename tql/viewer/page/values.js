// Cells as text: in a line for cards and tables, and in full for the open row.

import { count, html } from "./dom.js";

const MOST_CHIPS = 12;
const LONGEST_LINE = 400;

export const className = (column, id) => column.class_names?.[id] ?? String(id);

export const typeOf = ({ htype, dtype }) => (htype && htype !== "generic" ? htype : dtype);

function nested(value, separator = ", ") {
  if (!Array.isArray(value)) return String(value);
  return `[${value.map((each) => nested(each)).join(Array.isArray(value[0]) ? separator : ", ")}]`;
}

/** Each name once, with how often it occurs. */
function classCounts(column, value) {
  const counts = new Map();
  for (const id of [value].flat(Infinity)) counts.set(id, (counts.get(id) ?? 0) + 1);
  return Array.from(counts, ([id, times]) => [className(column, id), times]);
}

function chips(column, value) {
  const counts = classCounts(column, value);
  const shown = counts
    .slice(0, MOST_CHIPS)
    .map(([name, times]) => html("span", { class: "chip" }, name, times > 1 && html("small", {}, ` ×${times}`)));
  const more = counts.length > MOST_CHIPS && html("small", {}, `+${counts.length - MOST_CHIPS}`);
  return html("span", { class: "chips" }, counts.length ? [shown, more] : html("span", { class: "null" }, "none"));
}

/** A computed mask may have its objects first. */
export const objectsInMask = ({ shape = [], height, width }) =>
  shape[shape.length === 3 && (shape[0] !== height || shape[1] !== width) ? 0 : 2] ?? 1;

function sizeText(column, cell) {
  if (cell.length !== undefined) return count(cell.length, "item");
  if (cell.frames) return `${cell.width} × ${cell.height}, ${count(cell.frames, "frame")}`;
  if (column.kind === "binary_mask" && cell.shape?.length === 3) {
    return `${cell.width} × ${cell.height}, ${count(objectsInMask(cell), "object")}`;
  }
  if (cell.width !== undefined) return `${cell.width} × ${cell.height}`;
  return cell.shape ? `${column.dtype} (${cell.shape.join(", ")})` : "";
}

export function plainText(column, cell) {
  if (cell === null) return "NULL";
  if (cell.error) return cell.error.message;
  if (cell.value === undefined) {
    const head = cell.head?.length ? ` [${cell.head.join(", ")}, …]` : "";
    return sizeText(column, cell) + head;
  }
  if (column.kind === "label")
    return [cell.value]
      .flat(Infinity)
      .map((id) => className(column, id))
      .join(", ");
  const text = column.kind === "text" ? [cell.value].flat(Infinity).join(" · ") : nested(cell.value);
  return cell.is_cut ? `${text}…` : text;
}

/** A fraction to seven digits or two decimals, whichever is more. Cutting its text instead could hide an exponent. */
export function shortText(column, cell) {
  const value = cell?.value;
  if (typeof value !== "number" || Number.isSafeInteger(value)) return plainText(column, cell);
  if (Number.isInteger(value)) return Number(value.toPrecision(7)).toExponential();
  return String(Number(Math.abs(value) < 1e5 ? value.toPrecision(7) : value.toFixed(2)));
}

export function brief(column, cell) {
  if (column.kind === "label" && cell?.value !== undefined) return chips(column, cell.value);
  if (column.kind === "label" && cell?.items && cell.items.length === cell.length) {
    return chips(
      column,
      cell.items.map((item) => item?.value ?? []),
    );
  }
  const whole = shortText(column, cell);
  const text = whole.length > LONGEST_LINE ? `${whole.slice(0, LONGEST_LINE)}…` : whole;
  const tone = cell === null ? "null" : cell.error ? "failure" : cell.value === undefined ? "muted" : "";
  return html(
    "span",
    { class: `clip ${tone}`, title: column.kind === "number" ? plainText(column, cell) : text },
    text,
  );
}

function facts(info) {
  const isTelling = ([key, value]) =>
    value !== null && !["ids", "media_type"].includes(key) && !(key === "orientation" && value === 1);
  const entries = Object.entries(info ?? {}).filter(isTelling);
  const line = ([key, value]) => `${key}: ${typeof value === "object" ? JSON.stringify(value, null, 1) : value}`;
  return entries.length > 0 && html("pre", { class: "muted" }, entries.map(line).join("\n"));
}

export function full(column, cell) {
  if (cell === null || cell.error) return html("span", { class: cell ? "failure" : "null" }, plainText(column, cell));
  if (cell.items && cell.items.every((item) => item === null || item.value !== undefined)) {
    const lines = cell.items.map((item, index) => `${index}: ${plainText(column, item)}`);
    const rest = cell.length > lines.length ? ["…"] : [];
    return [html("small", {}, sizeText(column, cell)), html("pre", {}, [...lines, ...rest].join("\n"))];
  }
  if (cell.value === undefined) return [html("span", {}, plainText(column, cell)), facts(cell.info)];
  if (column.kind === "label") {
    const names = [cell.value]
      .flat(Infinity)
      .map((id) => html("span", { class: "chip", title: `id ${id}` }, className(column, id)));
    return html("span", { class: "chips" }, names.length ? names : html("span", { class: "null" }, "none"));
  }
  const cut = cell.is_cut && html("small", {}, "Only the start is shown.");
  if (column.kind === "text") return [[cell.value].flat(Infinity).map((text) => html("p", {}, text)), cut];
  return [html("pre", {}, nested(cell.value, ",\n ")), cut];
}
