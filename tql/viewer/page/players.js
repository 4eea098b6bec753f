// One media column of the open row: a picture, or a player for a video, a sound or a sequence.

import { ask, reasonFor, wasAborted } from "./api.js";
import { html, icon, iconButton, replace } from "./dom.js";
import { overlays } from "./overlays.js";
import { absence, figure, LARGEST, picture, sourceOf } from "./pictures.js";

const DEFAULT_FPS = 8;

const stage = (...children) => html("div", { class: "stage" }, children);

/** Steps through `length` things. `make(index)` gives each one's element once that is ready, so that nothing flickers. */
function stepper({ length, fps, noun, make, redraws, signal }) {
  const screen = html("div", { class: "screen" }, stage());
  const slider = html("input", { type: "range", min: 0, max: length - 1, value: 0, "aria-label": noun, class: "grow" });
  const place = html("output", { "aria-live": "off" });
  let [isPlaying, isBusy, isStale] = [false, false, false];

  async function draw() {
    place.textContent = `${slider.value} / ${length - 1}`;
    isStale = true;
    if (isBusy) return;
    isBusy = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      const due = new Promise((resolve) => setTimeout(resolve, 1000 / (fps || DEFAULT_FPS)));
      const element = await make(slider.valueAsNumber).catch((error) =>
        stage(!wasAborted(error) && absence({ error })),
      );
      await Promise.allSettled(Array.from(element.querySelectorAll("img"), (image) => image.decode()));
      replace(screen, element);
      if (isPlaying) await due;
      if (isPlaying && !isStale) advance();
    }
    isBusy = false;
  }

  function advance() {
    if (slider.valueAsNumber === length - 1) return setPlaying(false);
    slider.stepUp();
    draw();
  }

  function setPlaying(wanted) {
    isPlaying = wanted;
    button.ariaLabel = button.title = wanted ? "Pause" : "Play";
    replace(button, icon(wanted ? "pause" : "play"));
  }

  const button = iconButton("play", "Play", () => {
    setPlaying(!isPlaying);
    if (isPlaying && slider.valueAsNumber === length - 1) slider.value = 0;
    draw();
  });
  slider.addEventListener("input", draw);
  redraws?.addEventListener("change", draw, { signal });
  draw();
  return html(
    "div",
    { class: "screen" },
    screen,
    html("div", { class: "controls" }, fps !== 0 && button, slider, place),
  );
}

function frames(subject, cell, signal) {
  const make = async (frame) => stage(picture({ ...subject, frame }, cell));
  return stepper({ length: cell.frames, fps: cell.info?.fps, noun: "Frame", make, redraws: subject.layers, signal });
}

/** The browser's own player. What that cannot play, the server decodes frame by frame. */
function video(subject, cell, signal) {
  const { layers, column } = subject;
  const { media_type: type, fps, rotation } = cell.info ?? {};
  // The browser would turn the frames, and what is drawn over them would not follow.
  if (!type || (rotation && layers?.all.length)) return frames(subject, cell, signal);
  const player = html("video", {
    controls: true,
    preload: "metadata",
    src: sourceOf("media", subject),
    "aria-label": column.name,
  });
  const drawn = html("div", { class: "drawn" });
  const element = stage(figure(cell, player, drawn));
  const giveUp = () => signal.aborted || element.replaceWith(frames(subject, cell, signal));
  player.addEventListener("error", giveUp);
  // Of a file whose sound alone it knows, a browser plays just that.
  player.addEventListener("loadedmetadata", () => player.videoWidth || giveUp());
  if (!layers?.all.length) return element;
  let frame = 0;
  const draw = () => replace(drawn, overlays({ ...subject, frame }, cell));
  const follow = (_, { mediaTime }) => {
    frame = Math.min(Math.round(mediaTime * fps), cell.frames - 1);
    draw();
    player.requestVideoFrameCallback(follow);
  };
  player.requestVideoFrameCallback(follow);
  layers.addEventListener("change", draw, { signal });
  draw();
  return element;
}

function audio(subject) {
  const src = sourceOf("media", subject);
  const onerror = async () => replace(element, absence({ error: { message: await reasonFor(src) } }));
  const player = html("audio", {
    controls: true,
    preload: "metadata",
    src,
    "aria-label": subject.column.name,
    onerror,
  });
  const element = stage(html("div", { class: "sound" }, icon("sound"), player));
  return element;
}

function still(subject, cell, signal) {
  const element = stage();
  let isWhole = false;
  const draw = () => replace(element, picture({ ...subject, size: isWhole ? null : LARGEST }, cell));
  const onclick = () => {
    isWhole = element.classList.toggle("whole");
    zoom.setAttribute("aria-pressed", isWhole);
    draw();
  };
  const zoom = html(
    "button",
    { type: "button", class: "switch option zoom", "aria-pressed": "false", onclick },
    "Actual size",
  );
  subject.layers?.addEventListener("change", draw, { signal });
  draw();
  return html("div", { class: "screen" }, element, zoom);
}

function single(subject, cell, signal) {
  if (absence(cell)) return stage(absence(cell));
  if (subject.column.kind === "audio") return audio(subject);
  if (subject.column.kind === "video") return video(subject, cell, signal);
  return cell.frames > 1 ? frames(subject, cell, signal) : still(subject, cell, signal);
}

export function player(given, cell, signal) {
  const subject = { ...given, size: LARGEST };
  const { result, row, column, layers } = subject;
  if (!column.is_sequence || absence(cell)) return single(subject, cell, signal);
  const isTimed = column.kind === "audio" || column.kind === "video";
  const make = async (item) => {
    const asked = { result: result.result, row: row.number, column: column.name, item };
    const own = item < cell.items.length && !isTimed ? cell.items[item] : (await ask("cell", asked, signal)).cell;
    return isTimed
      ? single({ ...subject, item, layers: null }, own, signal)
      : stage(picture({ ...subject, item }, own));
  };
  return stepper({ length: cell.length, fps: isTimed ? 0 : DEFAULT_FPS, noun: "Item", make, redraws: layers, signal });
}
