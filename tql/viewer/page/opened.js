// The open row: its media at full size, beside all its values.

import { amend } from "./address.js";
import { ask, wasAborted } from "./api.js";
import { byId, html, iconButton, notice, replace } from "./dom.js";
import { idColour } from "./overlays.js";
import { player } from "./players.js";
import { className, full, typeOf } from "./values.js";

function classesInMask(column, cell) {
  const ids = cell?.info?.ids?.filter((id) => !column.clear_ids?.includes(id));
  const chip = (id) =>
    html("span", { class: "chip keyed", style: { "--colour": idColour(id) } }, className(column, id));
  return ids && html("span", { class: "chips" }, ids.map(chip));
}

function values(columns, cells) {
  const entry = (column, index) => {
    const type = [typeOf(column), column.box_format].filter(Boolean).join(", ");
    const name = html("dt", {}, html("strong", {}, column.name), html("small", {}, type));
    return html("div", {}, name, html("dd", {}, full(column, cells[index]), classesInMask(column, cells[index])));
  };
  return html("dl", { class: "values", tabindex: 0, "aria-label": "Values" }, columns.map(entry));
}

export class OpenRow {
  #dialog = byId("opened");
  #title = html("h2", { id: "opened-title" });
  #source = html("small", { class: "grow clip" });
  #body = html("div", { class: "body" });
  #previous = iconButton("previous", "Previous row", () => this.#step(-1));
  #next = iconButton("next", "Next row", () => this.#step(1));
  #close = iconButton("close", "Close", () => this.#dialog.close());
  #controller = null;
  #shown = null;

  constructor() {
    replace(
      this.#dialog,
      html("header", {}, this.#title, this.#source, this.#previous, this.#next, this.#close),
      this.#body,
    );
    this.#dialog.addEventListener("close", () => this.#closed());
    this.#dialog.addEventListener("mousedown", ({ target }) => target === this.#dialog && this.#dialog.close());
    // Not on the dialog: a button that gets disabled at the last row gives up the focus.
    document.addEventListener("keydown", ({ key, target, altKey }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (this.#dialog.open && step && !altKey && !target.matches("input, video, audio")) this.#step(step);
    });
  }

  /** `media` maps the columns to play to their layers. `left(number)` is told the row at which it is closed. */
  async open(result, media, number, left) {
    this.#controller?.abort();
    const { signal } = (this.#controller = new AbortController());
    this.#shown = { result, media, number, left };
    amend({ row: number });
    this.#title.textContent = `Row ${number}`;
    this.#source.textContent = "";
    [this.#previous.disabled, this.#next.disabled] = [number === 0, number === result.rows - 1];
    this.#dialog.classList.toggle("plain", !media.size);
    this.#body.setAttribute("aria-busy", true);
    if (!this.#dialog.open) {
      this.#dialog.showModal();
      this.#close.focus();
    }
    try {
      const { cells, source_row: source } = await ask("row", { result: result.result, row: number }, signal);
      if (source !== null && source !== number) this.#source.textContent = `row ${source} of the dataset`;
      const panes = Array.from(media, ([column, layers]) => {
        const heading = html("header", {}, html("strong", { class: "clip" }, column.name), layers.legend(signal));
        const subject = { result, row: { number, cells }, column, layers };
        return html(
          "section",
          { class: column.kind },
          heading,
          player(subject, cells[result.columns.indexOf(column)], signal),
        );
      });
      replace(this.#body, panes.length > 0 && html("div", { class: "panes" }, panes), values(result.columns, cells));
    } catch (error) {
      if (wasAborted(error)) return;
      replace(this.#body, notice("warning", "This row cannot be shown", html("span", {}, error.message)));
    }
    this.#body.removeAttribute("aria-busy");
  }

  /** Closes it and leaves the address alone, which has moved on. */
  dismiss() {
    this.#shown = null;
    this.#dialog.close();
  }

  #step(step) {
    const { result, media, number, left } = this.#shown;
    if (number + step >= 0 && number + step < result.rows) this.open(result, media, number + step, left);
  }

  #closed() {
    if (this.#dialog.open) return;
    this.#controller.abort();
    replace(this.#body);
    if (!this.#shown) return;
    amend({ row: null });
    this.#shown.left(this.#shown.number);
  }
}
