// A bar for each of the first rows of an aggregate.

import { ask, wasAborted } from "./api.js";
import { html, notice, replace } from "./dom.js";
import { plainText } from "./values.js";

const MOST_BARS = 100;

const measuresOf = ({ columns }) => columns.filter((column) => column.kind === "number" && !column.is_sequence);

export const hasChart = (result) => result.is_aggregate && result.columns.length > 1 && measuresOf(result).length > 0;

function bars({ columns }, rows, measure) {
  const others = columns.filter((column) => column !== measure);
  const words = others.filter((column) => ["label", "text", "bool", "other"].includes(column.kind));
  // Keys mostly come first, and a number among them is not to be told from a measure.
  const keys = columns[0] === measure && words.length ? words : [...new Set([others[0], ...words])];
  const cellOf = (cells, column) => cells[columns.indexOf(column)];
  const values = rows.map((cells) => Number(cellOf(cells, measure)?.value)).map((value) => (Number.isFinite(value) ? value : 0));
  const least = Math.min(0, ...values);
  const span = Math.max(0, ...values) - least || 1;
  return rows.map((cells, index) => {
    const [value, exact] = [values[index], plainText(measure, cellOf(cells, measure))];
    const name = keys.map((key) => plainText(key, cellOf(cells, key))).join(", ");
    const style = { left: `${(100 * (Math.min(value, 0) - least)) / span}%`, width: `${(100 * Math.abs(value)) / span}%` };
    const rounded = Number.isInteger(value) ? exact : String(Number(value.toPrecision(Math.abs(value) < 1000 ? 4 : 7)));
    return html(
      "li",
      { title: `${name}: ${exact}` },
      html("span", { class: "clip" }, name),
      html("span", { class: "track" }, html("span", { class: "bar", style })),
      html("span", { class: "muted" }, rounded),
    );
  });
}

export function chart(result, signal) {
  const measures = measuresOf(result);
  const choice = html("select", { "aria-label": "Column to chart" }, measures.map(({ name }) => html("option", {}, name)));
  choice.selectedIndex = measures.length - 1;
  const list = html("ol", { tabindex: 0, "aria-label": "Bars" });
  const note = result.rows > MOST_BARS && html("small", {}, `The first ${MOST_BARS} rows`);
  const heading = measures.length > 1 ? choice : html("strong", { class: "clip" }, measures[0].name);
  ask("rows", { result: result.result, start: 0, stop: MOST_BARS }, signal).then(
    ({ rows }) => {
      const draw = () => replace(list, bars(result, rows, measures[choice.selectedIndex]));
      choice.addEventListener("change", draw);
      draw();
    },
    (error) => wasAborted(error) || list.replaceWith(notice("warning", "No chart", html("span", {}, error.message))),
  );
  return html("section", { class: "chart", "aria-label": "Bar chart" }, html("header", {}, heading, note), list);
}
