// Shows a result: picks its layout, and fills the toolbar above it.

import { cards } from "./cards.js";
import { chart, hasChart } from "./chart.js";
import { byId, html, icon, notice, replace } from "./dom.js";
import { Layers, mediaOf } from "./layers.js";
import { Listing } from "./listing.js";
import { OpenRow } from "./opened.js";
import { table } from "./table.js";

export class Results {
  #area = byId("results");
  #openRow = new OpenRow();
  #choices = new Map();
  #cardWidth = innerWidth < 640 ? 160 : 230;
  #controller = null;
  #listing = null;
  #result = null;
  #media = null;
  #column = null;
  #layout = null;

  /** Puts an element in place of any result. */
  say(element) {
    this.#clear();
    this.#openRow.dismiss();
    replace(byId("tools"));
    replace(this.#area, element);
  }

  show(result) {
    if (!result.rows)
      return this.say(notice("search", "No rows", html("span", {}, "Nothing here matches, or there is no data yet.")));
    this.say(null);
    this.#result = result;
    const media = mediaOf(result.columns);
    this.#media = new Map(media.map((column) => [column, new Layers(column, result.columns, this.#choices)]));
    this.#column = media.find((column) => column.kind !== "audio") ?? media[0];
    this.#layout = media.length && !hasChart(result) ? "cards" : "table";
    replace(
      byId("tools"),
      media.length > 0 && this.#cardTools(media),
      this.#goToRow(),
      media.length > 0 && this.#layouts(),
    );
    this.#lay(0);
  }

  open(number) {
    if (!this.#listing || !Number.isInteger(number) || number < 0 || number >= this.#result.rows) return;
    this.#openRow.open(this.#result, this.#media, number, (last) => this.#listing?.reveal(last));
  }

  #clear() {
    this.#controller?.abort();
    this.#listing?.close();
    this.#listing = null;
    replace(byId("legend"));
  }

  #lay(first = this.#listing?.first ?? 0) {
    this.#clear();
    const { signal } = (this.#controller = new AbortController());
    const [result, layers] = [this.#result, this.#media.get(this.#column)];
    const isCards = this.#layout === "cards";
    const layout = isCards ? cards(result, this.#column, layers, () => this.#cardWidth) : table(result);
    const failed = (error) => {
      const { first } = this.#listing;
      const again = html("button", { type: "button", onclick: () => this.#lay(first) }, "Try again");
      this.#clear();
      replace(
        this.#area,
        notice("warning", "The rows cannot be shown", html("span", {}, error.message), error.hint, again),
      );
    };
    this.#listing = new Listing(result, layout, { open: (number) => this.open(number), failed, first });
    replace(this.#area, this.#listing.element, !isCards && hasChart(result) && chart(result, signal));
    byId("tools").dataset.layout = this.#layout;
    for (const button of byId("tools").querySelectorAll(".segments button"))
      button.ariaPressed = button.value === this.#layout;
    if (!isCards) return;
    replace(byId("legend"), layers.legend(signal));
    for (const each of this.#media.values()) each.addEventListener("change", () => this.#listing.redraw(), { signal });
  }

  #layouts() {
    const button = (value, label) => {
      const onclick = () => {
        this.#layout = value;
        this.#lay();
      };
      return html("button", { type: "button", value, "aria-label": label, title: label, onclick }, icon(value));
    };
    return html(
      "div",
      { class: "segments", role: "group", "aria-label": "Layout" },
      button("cards", "Cards"),
      button("table", "Table"),
    );
  }

  #cardTools(media) {
    const onchange = ({ target }) => {
      this.#column = media[target.selectedIndex];
      this.#lay();
    };
    const options = media.map((column) => html("option", { selected: column === this.#column }, column.name));
    const oninput = ({ target }) => {
      this.#cardWidth = target.valueAsNumber;
      this.#listing?.measure();
    };
    const size = {
      type: "range",
      min: 110,
      max: 530,
      step: 10,
      value: this.#cardWidth,
      "aria-label": "Size of cards",
      title: "Size of cards",
    };
    return [
      media.length > 1 &&
        html("select", { class: "for-cards", "aria-label": "Column on the cards", onchange }, options),
      html("input", { ...size, class: "for-cards wide", oninput, onchange: () => this.#listing?.redraw() }),
    ];
  }

  #goToRow() {
    const last = this.#result.rows - 1;
    const oninput = () => input.setCustomValidity("");
    const input = html("input", {
      type: "text",
      inputmode: "numeric",
      placeholder: "Go to row",
      "aria-label": "Go to row",
      oninput,
    });
    const onsubmit = (event) => {
      event.preventDefault();
      const digits = input.value.replaceAll(/[,_\s]/g, "");
      if (/^\d+$/.test(digits) && Number(digits) <= last) return this.#listing?.goTo(Number(digits));
      input.setCustomValidity(`Rows are numbered from 0 to ${last}.`);
      input.reportValidity();
    };
    return html("form", { onsubmit }, input);
  }
}
