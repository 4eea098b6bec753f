// Draws a row's boxes, polygons, keypoints and masks. Shapes are in the picture's own pixels, and scale with it.

import { addressOf } from "./api.js";
import { clamp, count, html, svg } from "./dom.js";
import { COLOURS, isMask } from "./layers.js";
import { className, objectsInMask } from "./values.js";

// Beyond these, names would hide the picture, and a colour for each object would not fit in an address.
const MOST_NAMES = 200;
const MOST_MASK_COLOURS = 1000;
// A model's boxes often reach a little past the edge.
const LARGEST_FRACTION = 1.5;

const TO_CORNER_AND_SIZE = {
  xywh: (box) => box,
  xyxy: ([left, top, right, bottom]) => [left, top, right - left, bottom - top],
  cxcywh: ([x, y, width, height]) => [x - width / 2, y - height / 2, width, height],
};

export const idColour = (id) => COLOURS[((id % COLOURS.length) + COLOURS.length) % COLOURS.length];

/** By name, so that a class has one colour in tensors that number it differently. */
function classColour(labels, id, layers) {
  const names = layers.all.find((layer) => layer.labels).labels.class_names ?? [];
  const known = names.indexOf(className(labels, id));
  return idColour(known < 0 ? Number(id) : known);
}

const depthOf = (value) => (Array.isArray(value) ? 1 + depthOf(value[0]) : 0);
const isPoint = ([x, y]) => Number.isFinite(x) && Number.isFinite(y);
const percent = (part, whole) => `${clamp((100 * part) / whole, 0, 100)}%`;

/** A list with an entry for each object, or null if the server left the numbers out. */
function objectsOf(column, cell) {
  if (cell.items) {
    const isWhole = cell.items.length === cell.length && cell.items.every((item) => item === null || item.value);
    return isWhole ? cell.items.map((item) => item?.value ?? []) : null;
  }
  if (!cell.value) return null;
  if (column.kind === "polygons") return cell.value.map((polygon) => [polygon]);
  const isSingle = cell.value.length && depthOf(cell.value) === (column.kind === "boxes" ? 1 : 2);
  return isSingle ? [cell.value] : cell.value;
}

/** Each gives an object's `shapes`, and the `corner` for its name, if it is to have one. */
const SHAPES = {
  boxes(box, column, [across, down], picture) {
    if (box.length !== 4 || !box.every(Number.isFinite)) return {};
    const [x, y, width, height] = TO_CORNER_AND_SIZE[column.box_format ?? "xywh"](box);
    const corner = [Math.min(x, x + width) * across, Math.min(y, y + height) * down];
    // A rectangle without width or height is not drawn at all.
    const size = { width: Math.abs(width) * across || 1e-3, height: Math.abs(height) * down || 1e-3 };
    const [left, top] = corner;
    const isInSight = left < picture.width && top < picture.height && left + size.width > 0 && top + size.height > 0;
    return { corner: isInSight && corner, shapes: svg("rect", { x: left, y: top, ...size }) };
  },

  polygons(polygons, column, [across, down]) {
    const outlines = polygons.map((points) => points.filter(isPoint).map(([x, y]) => [x * across, y * down]));
    const corner = outlines.flat().reduce((top, point) => (top && top[1] <= point[1] ? top : point), null);
    return { corner, shapes: outlines.map((points) => svg("polygon", { points: points.join(" ") })) };
  },

  keypoints(points, column, [across, down]) {
    // The last number may be a z. If it is a visibility, 0 marks a point that was not placed.
    const last = points.map((point) => (point.length > 2 ? point.at(-1) : null));
    const isVisibility = last.every((each) => [0, 1, 2].includes(each)) && last.some(Boolean);
    const isPlaced = (point, index) =>
      isPoint(point) && !(last[index] === 0 && (isVisibility || !(point[0] || point[1])));
    const places = points.map((point, index) => isPlaced(point, index) && [point[0] * across, point[1] * down]);
    const bones = (column.connections ?? []).filter(([from, to]) => places[from] && places[to]);
    const joint = (place, index) =>
      place &&
      svg(
        "path",
        { class: "joint", d: `M${place}h0` },
        svg("title", {}, column.keypoint_names?.[index] ?? String(index)),
      );
    const skeleton = svg("path", {
      class: "bones",
      d: bones.map(([from, to]) => `M${places[from]}L${places[to]}`).join(""),
    });
    return { corner: places.find(Boolean), shapes: [skeleton, places.map(joint)] };
  },
};

/** Floats that all lie about the first pixel are fractions of the picture's size. */
function scaleOf(column, objects, { width, height }) {
  if (column.is_normalized) return [width, height];
  const places =
    column.kind === "boxes"
      ? objects.flat()
      : objects.flat(column.kind === "polygons" ? 2 : 1).flatMap((point) => point.slice(0, 2));
  const areFractions = column.dtype.includes("float") && places.every((each) => !(Math.abs(each) > LARGEST_FRACTION));
  return areFractions ? [width, height] : [1, 1];
}

/** Names stay within the picture. One that would lie on an earlier one is hidden, while there is no room for both. */
function withoutCrowding(names) {
  const element = html("div", { class: "drawn" }, names);
  const overlap = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  new ResizeObserver(() => {
    const [taken, edge] = [[], element.getBoundingClientRect().right];
    for (const name of names) name.style.translate = "";
    const excess = names.map((name) => Math.max(0, name.getBoundingClientRect().right - edge));
    names.forEach((name, index) => (name.style.translate = `${-excess[index]}px`));
    names
      .map((name) => [name, name.getBoundingClientRect()])
      .forEach(([name, place]) => {
        const isCrowded = name.classList.toggle(
          "crowded",
          taken.some((other) => overlap(place, other)),
        );
        if (!isCrowded) taken.push(place);
      });
  }).observe(element);
  return element;
}

/**
 * The elements to lay over a picture, which has a `width` and a `height`. `size` limits the longer side of masks.
 * What cannot be drawn is named in a corner, since a picture without it would look as if it had none.
 */
export function overlays({ result, row, column: under, layers, frame = 0, size }, picture) {
  const whole = row.cells[result.columns.indexOf(under)];
  const frames = whole.length ?? whole.frames;
  const [masks, shapes, names, missing] = [[], [], [], []];
  const named = new Set();
  for (const layer of layers.shown) {
    const { column, labels, scores } = layer;
    const cellOf = (each) => {
      const cell = each && row.cells[result.columns.indexOf(each)];
      if (!cell || cell.error || !layer.isByFrame) return cell;
      if (cell.length !== frames) return { problem: `has ${count(cell.length, "item")} for ${count(frames, "frame")}` };
      return frame < cell.items.length ? cell.items[frame] : {};
    };
    const cell = cellOf(column);
    if (!cell) continue;
    const objects = isMask(column) ? null : objectsOf(column, cell);
    const length = objects?.length ?? objectsInMask(cell);
    // A list of another length is not about these objects.
    const listOf = (each) => {
      const list = [cellOf(each)?.value ?? []].flat();
      return list.length === length ? list : [];
    };
    const [ids, numbers] = [listOf(labels), listOf(scores)];
    const colourOf = (index) =>
      layers.isByClass && ids.length ? classColour(labels, ids[index], layers) : layer.colour;

    if (cell.error || cell.problem) missing.push(`${column.name} ${cell.problem ?? "cannot be read"}`);
    else if (isMask(column) && cell.width && (cell.width !== picture.width || cell.height !== picture.height)) {
      missing.push(`${column.name} has another size`);
    } else if (isMask(column)) {
      if (cell.shape?.includes(0)) continue;
      const own = Array.from({ length: length > MOST_MASK_COLOURS ? 1 : length }, (_, index) => colourOf(index));
      const colors = (column.kind === "segment_mask" ? COLOURS : own).map((colour) => colour.slice(1)).join();
      const item = layer.isByFrame ? frame : null;
      const src = addressOf("mask", {
        result: result.result,
        row: row.number,
        column: column.name,
        item,
        size,
        colors,
      });
      const onerror = ({ target }) =>
        target.replaceWith(html("span", { class: "missing" }, `${column.name} cannot be read`));
      masks.push(html("img", { class: "mask", src, alt: "", "data-tensor": column.name, onerror }));
    } else if (!objects) missing.push(`${column.name} is too large to draw here`);
    else {
      const scale = scaleOf(column, objects, picture);
      const hasBoxes = layers.shown.some((each) => each.column.kind === "boxes" && each.labels === labels);
      const isNamed =
        layers.hasNames && length <= MOST_NAMES && (column.kind === "boxes" || !(hasBoxes || named.has(labels)));
      const isSecond = layer.dash !== "none";
      named.add(labels);
      objects.forEach((object, index) => {
        const drawn = SHAPES[column.kind](object, column, scale, picture);
        const score = Number.isFinite(numbers[index]) ? numbers[index].toFixed(2) : "";
        const name = `${ids.length ? className(labels, ids[index]) : ""} ${score}`.trim();
        const style = { "--colour": colourOf(index) };
        const title = svg("title", {}, `${column.name}[${index}] ${name}`);
        shapes.push(
          svg("g", { "data-tensor": column.name, "stroke-dasharray": layer.dash, style }, title, drawn.shapes),
        );
        if (!isNamed || !name || !drawn.corner) return;
        // The names of a second tensor stand at the bottom, as its boxes often lie on those of the first.
        const down = isSecond && column.kind === "boxes" ? Number(drawn.shapes.getAttribute("height")) : 0;
        const place = {
          "--x": percent(drawn.corner[0], picture.width),
          "--y": percent(drawn.corner[1] + down, picture.height),
        };
        names.push(html("span", { class: down ? "name below" : "name", style: { ...style, ...place } }, name));
      });
    }
  }
  const viewBox = `0 0 ${picture.width} ${picture.height}`;
  return [
    masks,
    shapes.length > 0 && svg("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": "true" }, shapes),
    names.length > 0 && withoutCrowding(names),
    missing.length > 0 && html("span", { class: "missing" }, missing.join("; ")),
  ];
}
