// The layout for plain columns: a line for each row, with small pictures if there are any.

import { html } from "./dom.js";
import { isVisual } from "./layers.js";
import { picture } from "./pictures.js";
import { brief, typeOf } from "./values.js";

const THUMBNAIL = 128;
const CHARACTER = 7.5;

/** The least width in pixels, and the share of what is left. They depend on no row, so that scrolling shifts nothing. */
function widthOf(column) {
  const isList = column.is_sequence || column.shape?.length > 0;
  const narrow = { number: 110, bool: 80, label: 130 }[column.kind];
  const [least, share] = isVisual(column) ? [110, 0] : narrow && !isList ? [narrow, 1] : [200, 3];
  return [Math.max(least, Math.min(280, 24 + CHARACTER * column.name.length)), share];
}

export function table(result) {
  const { columns } = result;
  const widths = [[32 + CHARACTER * String(result.rows).length, 0], ...columns.map(widthOf)];
  const style = {
    "grid-template-columns": widths
      .map(([least, share]) => (share ? `minmax(${least}px, ${share}fr)` : `${least}px`))
      .join(" "),
    "min-width": `${widths.reduce((sum, [least]) => sum + least, 0)}px`,
  };
  const classOf = (column) => (column.kind === "number" && !column.is_sequence ? "numeric" : null);
  const title = (column) =>
    html(
      "div",
      { role: "columnheader", class: classOf(column), title: column.name },
      html("strong", { class: "clip" }, column.name),
      html("small", { class: "clip" }, typeOf(column)),
    );
  const corner = html("div", { role: "columnheader", class: "numeric muted", "aria-label": "Row" }, "#");

  function shown(row, column, cell) {
    if (!isVisual(column) || !cell || cell.error || cell.length === 0) return brief(column, cell);
    const subject = { result, row, column, size: THUMBNAIL, item: column.is_sequence ? 0 : null };
    return html("div", { class: "stage" }, picture(subject, column.is_sequence ? cell.items[0] : cell));
  }

  return {
    name: "table",
    header: html("div", { role: "row", class: "titles", "aria-rowindex": 1, style }, corner, columns.map(title)),
    attributes: { role: "grid", "aria-readonly": true, "aria-rowcount": result.rows + 1 },
    itemAttributes: (number) => ({ role: "row", "aria-rowindex": number + 2, style }),
    measure: () => ({ perLine: 1, lineHeight: columns.some(isVisual) ? 64 : 32 }),
    content: (row) => [
      html("div", { role: "rowheader", class: "numeric muted" }, String(row.number)),
      columns.map((column, index) =>
        html("div", { role: "gridcell", class: classOf(column) }, shown(row, column, row.cells[index])),
      ),
    ],
  };
}
