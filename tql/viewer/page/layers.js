// Which columns can be drawn over a picture, which of them are known to belong to it, and what names their objects.

import { html, svg } from "./dom.js";

// Light enough for black text, and to stand out from a photo.
export const COLOURS = [
  "#35e0a1",
  "#ff7ac2",
  "#ffd23f",
  "#5cc8ff",
  "#ff9552",
  "#b99cff",
  "#b5e84a",
  "#ff8080",
  "#5ff2f0",
  "#e8c39e",
];
const DASHES = ["none", "6 4", "2 3", "9 3 2 3"];
const MASKS = ["binary_mask", "segment_mask"];
const DRAWN = [...MASKS, "polygons", "boxes", "keypoints"];
const KIND_WORD =
  /^(images?|imgs?|frames?|videos?|clips?|b?box(es)?|masks?|polygons?|keypoints?|labels?|class(es)?|category|categories|scores?|confidences?)$/;

export const isMask = (column) => MASKS.includes(column.kind);
export const isVisual = (column) => column.kind === "image" || column.kind === "video";
export const isMedia = (column) => isVisual(column) || isMask(column) || column.kind === "audio";

/** The columns that are shown for themselves. A mask is, only if there is nothing to lay it over. */
export const mediaOf = (columns) =>
  columns.filter((column) => isMedia(column) && !(isMask(column) && columns.some(isVisual)));

/** What is left of a name without the word for its kind: "model" of `model/boxes`, "pred" of `pred_labels`. */
const family = ({ name }) =>
  name
    .toLowerCase()
    .split(/[/_.\s]+/)
    .filter((word) => !KIND_WORD.test(word));

const group = ({ name }) => name.slice(0, name.lastIndexOf("/") + 1);

/** The one of the column's family, or else the only one in its group if nothing else there could claim it. */
function partner(column, candidates, columns) {
  const isKin = (one, other) => family(one).join() === family(other).join();
  const kin = candidates.filter((each) => isKin(each, column));
  if (kin.length) return kin.length === 1 ? kin[0] : (kin.find((each) => group(each) === group(column)) ?? null);
  const near = candidates.filter((each) => group(each) === group(column));
  const hasRival = columns.some(
    (each) => each !== column && each.kind === column.kind && group(each) === group(column),
  );
  return near.length === 1 && !hasRival && near[0].is_stored === column.is_stored ? near[0] : null;
}

const hasFrames = (picture) => picture.is_sequence || picture.kind === "video";

/** A sequence of polygons on a still image has those of each object. */
const canLieOn = (column, picture) => hasFrames(picture) || !column.is_sequence || column.kind === "polygons";

const sharedWords = (column, picture) => family(picture).filter((word) => family(column).includes(word)).length;

/** The picture that shares most of the column's name; then one that has frames just if it does; then the plainest. */
function owner(column, pictures) {
  const score = (each) =>
    100 * sharedWords(column, each) + 10 * (hasFrames(each) === column.is_sequence) - family(each).length;
  return pictures.reduce((best, each) => (score(each) > score(best) ? each : best));
}

/** Why the column may not fit the picture, or null. */
function doubt(column, picture, pictures) {
  if (!picture.is_stored) return `${picture.name} is computed by the query`;
  if (!column.is_stored && pictures.some((each) => !each.is_stored)) return "the query also computes an image";
  const other = owner(
    column,
    pictures.filter((each) => each.is_stored && canLieOn(column, each)),
  );
  if (other !== picture) return `${other.name} is the likelier picture`;
  return hasFrames(picture) && !column.is_sequence ? "only a sequence can follow the frames" : null;
}

/** All but those whose names tie them to another picture. */
function drawable(picture, columns) {
  const rivals = columns.filter((each) => isVisual(each) && each.is_stored);
  const isTaken = (column) =>
    picture.is_stored && rivals.some((each) => sharedWords(column, each) > sharedWords(column, picture));
  return columns.filter((column) => DRAWN.includes(column.kind) && canLieOn(column, picture) && !isTaken(column));
}

export class Layers extends EventTarget {
  /** `choices` is a map that keeps what the user has switched, from one result to the next. */
  constructor(picture, columns, choices) {
    super();
    this.choices = choices;
    const drawn = isVisual(picture) ? drawable(picture, columns) : [];
    this.all = drawn.map((column, rank) => {
      const isByFrame = hasFrames(picture) && column.is_sequence;
      const beside = columns.filter((each) => each.is_sequence === isByFrame && each.order === column.order);
      const isScore = (each) => each.dtype?.startsWith("float") && /scores?$|confidences?$/i.test(each.name);
      const reason = doubt(column, picture, columns.filter(isVisual));
      return {
        column,
        isByFrame,
        labels: partner(
          column,
          beside.filter((each) => each.kind === "label"),
          columns,
        ),
        scores: partner(column, beside.filter(isScore), columns),
        colour: COLOURS[rank % COLOURS.length],
        dash: DASHES[drawn.slice(0, rank).filter((each) => each.kind === column.kind).length % DASHES.length],
        doubt: reason,
        key: JSON.stringify([picture.name, column.name, reason]),
      };
    });
  }

  isOn(layer) {
    return this.choices.get(layer.key) ?? !layer.doubt;
  }

  get shown() {
    const depth = (layer) => DRAWN.indexOf(layer.column.kind);
    return this.all.filter((layer) => this.isOn(layer)).sort((one, other) => depth(one) - depth(other));
  }

  get hasNames() {
    return this.choices.get("names") ?? true;
  }

  /** By default, colours tell tensors apart if there are two of a kind to compare. */
  get isByClass() {
    return this.choices.get("by class") ?? this.all.every((layer) => layer.dash === DASHES[0]);
  }

  #switch(label, isOn, key, attributes = {}) {
    const onclick = () => {
      this.choices.set(key, !isOn());
      this.dispatchEvent(new Event("change"));
    };
    return { isOn, button: html("button", { type: "button", class: "switch", onclick, ...attributes }, label) };
  }

  #swatch({ column, dash }) {
    const shapes = {
      boxes: svg("rect", {
        x: 1,
        y: 2,
        width: 16,
        height: 12,
        "stroke-dasharray": dash.replaceAll(/\d/g, (n) => n / 1.6),
      }),
      polygons: svg("path", { d: "M2 13 4 3l11-1 1 9-7 4z" }),
      keypoints: svg("path", { d: "M3 13 9 3l6 10M3 13h.01M9 3h.01M15 13h.01", class: "joints" }),
    };
    const shape = shapes[column.kind] ?? svg("rect", { x: 1, y: 2, width: 16, height: 12, rx: 4, class: "area" });
    return svg("svg", { class: "swatch", viewBox: "-2 -1 22 18", "aria-hidden": "true" }, shape);
  }

  /** Switches that follow every change until `signal` aborts. */
  legend(signal) {
    if (!this.all.length) return null;
    const switches = this.all.map((layer) => {
      const title = layer.doubt ? `This may not fit: ${layer.doubt}` : layer.labels && `Named by ${layer.labels.name}`;
      const label = [this.#swatch(layer), html("span", { class: "clip" }, layer.column.name)];
      return { layer, ...this.#switch(label, () => this.isOn(layer), layer.key, { title }) };
    });
    const options = [
      this.#switch("Names", () => this.hasNames, "names", { class: "switch option" }),
      this.#switch("Colour by class", () => this.isByClass, "by class", { class: "switch option" }),
    ].filter(() => this.all.some((layer) => layer.labels));
    const note = html("small");
    const update = () => {
      for (const { button, isOn, layer } of [...switches, ...options]) {
        button.setAttribute("aria-pressed", isOn());
        const hasManyColours = (this.isByClass && layer?.labels) || layer?.column.kind === "segment_mask";
        if (layer) button.style.setProperty("--colour", hasManyColours ? "#fff" : layer.colour);
      }
      const doubted = this.all.filter((layer) => layer.doubt);
      const names = doubted.filter((layer) => layer.doubt === doubted[0].doubt).map((layer) => layer.column.name);
      note.textContent = doubted.length ? `${names.join(", ")} may not fit: ${doubted[0].doubt}.` : "";
    };
    this.addEventListener("change", update, { signal });
    update();
    const buttons = [...switches, ...options].map(({ button }) => button);
    return html("div", { class: "legend", role: "group", "aria-label": "Drawn over the images" }, buttons, note);
  }
}
