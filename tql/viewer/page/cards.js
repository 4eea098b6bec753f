// The layout for media: a card for each row, with a picture and the first of its other values.

import { count, html, icon } from "./dom.js";
import { isMedia } from "./layers.js";
import { absence, picture, sourceOf } from "./pictures.js";
import { brief } from "./values.js";

// These match results.css.
const GAP = 12;
const MARGIN = 16;
const TEXT_LINE = 24;
const PADDING = 12;

const MOST_LINES = 3;
const LONGEST_VECTOR = 8;
const THUMBNAILS = [128, 256, 384, 512, 768, 1024];
const KINDS_BY_INTEREST = ["label", "text", "number", "bool", "other", "json", "tensor"];

/** What a query computes comes first, as it was asked for. */
function captioned(columns, layers) {
  const isDrawn = (column) => layers.all.some((layer) => layer.column === column || layer.scores === column);
  const isShort = ({ shape }) => shape.length === 1 && shape[0] !== null && shape[0] <= LONGEST_VECTOR;
  const isPlain = (column) =>
    !column.is_stored || (column.kind === "tensor" ? isShort(column) : KINDS_BY_INTEREST.includes(column.kind));
  const rank = (column) => (column.is_stored ? KINDS_BY_INTEREST.indexOf(column.kind) : -1);
  const plain = columns.filter((column) => !isMedia(column) && !isDrawn(column) && isPlain(column));
  return plain.sort((one, other) => rank(one) - rank(other)).slice(0, MOST_LINES);
}

function preview(subject, cell) {
  const { column, row } = subject;
  if (absence(cell)) return absence(cell);
  const first = column.is_sequence ? { ...subject, item: 0 } : subject;
  const length = cell.length ?? cell.frames;
  const badge = length && html("span", { class: "badge" }, icon("play"), count(length, cell.length ? "item" : "frame"));
  if (column.kind !== "audio") return [picture(first, column.is_sequence ? cell.items[0] : cell), badge];
  const label = `${column.name} of row ${row.number}`;
  const player = html("audio", { controls: true, preload: "none", src: sourceOf("media", first), "aria-label": label });
  return [html("div", { class: "sound" }, icon("sound"), player), badge];
}

/** `wantedWidth()` is the least that a card should have. */
export function cards(result, column, layers, wantedWidth) {
  const lines = captioned(result.columns, layers);
  const cellOf = (row, each) => row.cells[result.columns.indexOf(each)];
  let size;
  return {
    name: "cards",
    header: null,
    attributes: { role: "listbox" },
    itemAttributes: (number) => ({ role: "option", "aria-posinset": number + 1, "aria-setsize": result.rows }),

    measure(width) {
      const room = width - 2 * MARGIN + GAP;
      const least = column.kind === "audio" ? Math.max(260, wantedWidth()) : wantedWidth();
      const perLine = Math.max(1, Math.floor(room / (least + GAP)));
      const cardWidth = room / perLine - GAP;
      size = THUMBNAILS.find((each) => each >= cardWidth * devicePixelRatio) ?? THUMBNAILS.at(-1);
      const stage = column.kind === "audio" ? 116 : Math.round(cardWidth * 0.75);
      return { perLine, lineHeight: stage + (lines.length && lines.length * TEXT_LINE + PADDING) + GAP };
    },

    content(row) {
      const number = html("span", { class: "badge number" }, String(row.number));
      const stage = html(
        "div",
        { class: "stage" },
        preview({ result, row, column, layers, size }, cellOf(row, column)),
        number,
      );
      const caption = (each) => [
        html("dt", { class: "clip" }, each.name),
        html("dd", {}, brief(each, cellOf(row, each))),
      ];
      return [stage, lines.length > 0 && html("dl", {}, lines.map(caption))];
    },
  };
}
