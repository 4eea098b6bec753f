// A bar for each of the first rows of an aggregate.

import { ask, wasAborted } from "./api.js";
import { html, notice, replace } from "./dom.js";
import { plainText, shortText } from "./values.js";

const MOST_BARS = 100;

const measuresOf = ({ columns }) => columns.filter((column) => column.kind === "number" && !column.is_sequence);

const isWord = (column) => ["label", "text", "bool", "other"].includes(column.kind);

export const hasChart = (result) => result.is_aggregate && result.columns.length > 1 && measuresOf(result).length > 0;

/** Keys mostly come first. So it is the first number after the last word, or else the last number. */
function likeliestMeasure(result) {
  const lastWord = result.columns.findLastIndex(isWord);
  const later = lastWord < 0 ? [] : measuresOf({ columns: result.columns.slice(lastWord) });
  return later[0] ?? measuresOf(result).at(-1);
}

function bars(result, rows, measure) {
  const { columns } = result;
  const before = columns.slice(0, columns.indexOf(likeliestMeasure(result)));
  const keys = columns.filter((column) => column !== measure && (before.includes(column) || isWord(column)));
  const cellOf = (cells, column) => cells[columns.indexOf(column)];
  const values = rows
    .map((cells) => Number(cellOf(cells, measure)?.value))
    .map((value) => (Number.isFinite(value) ? value : 0));
  const least = Math.min(0, ...values);
  const span = Math.max(0, ...values) - least || 1;
  return rows.map((cells, index) => {
    const [value, exact] = [values[index], plainText(measure, cellOf(cells, measure))];
    const name = keys.map((key) => shortText(key, cellOf(cells, key))).join(", ") || `row ${index}`;
    const style = {
      left: `${(100 * (Math.min(value, 0) - least)) / span}%`,
      width: `${(100 * Math.abs(value)) / span}%`,
    };
    return html(
      "li",
      { title: `${name}: ${exact}` },
      html("span", { class: "clip" }, name),
      html("span", { class: "track" }, html("span", { class: "bar", style })),
      html("span", { class: "muted" }, shortText(measure, cellOf(cells, measure))),
    );
  });
}

export function chart(result, signal) {
  const measures = measuresOf(result);
  const choice = html(
    "select",
    { "aria-label": "Column to chart" },
    measures.map(({ name }) => html("option", {}, name)),
  );
  choice.selectedIndex = measures.indexOf(likeliestMeasure(result));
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
