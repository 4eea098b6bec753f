// The query box: a transparent textarea over a coloured copy of its text, with completion and a marked error.

import { complete } from "./completion.js";
import { byId, clamp, html, icon, replace } from "./dom.js";
import { tokenize } from "./tokens.js";

export class Editor {
  vocabulary = { tensors: [], functions: [], phrases: [], keywords: new Set() };
  #input = byId("query");
  #copy = byId("query-copy");
  #list = byId("completions");
  #message = byId("query-error");
  #offer = null;
  #chosen = -1;
  #marked = null;

  constructor(run) {
    byId("query-form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#close();
      run(this.#input.value);
    });
    this.#input.addEventListener("input", () => {
      this.#marked = null;
      this.#paint();
      this.#suggest(false);
    });
    this.#input.addEventListener("keydown", (event) => this.#press(event));
    this.#input.addEventListener("blur", () => this.#close());
    this.#input.addEventListener("click", () => this.#close());
  }

  set text(text) {
    if (text !== this.#input.value) this.#input.value = text;
    this.showError(null);
  }

  /** Takes `tensors`, `functions`, `phrases` such as GROUP BY, or `keywords`, which are the words of those. */
  learn(words) {
    Object.assign(this.vocabulary, words);
    this.#paint();
  }

  insert(text, start = this.#input.selectionStart, stop = this.#input.selectionEnd) {
    this.#input.focus();
    this.#input.setSelectionRange(start, stop);
    // Unlike setRangeText, this can be undone.
    if (!document.execCommand("insertText", false, text)) this.#input.setRangeText(text, start, stop, "end");
    this.#paint();
    this.#close();
  }

  /** `error` has a `message`, and may have a `hint` and a `span`. */
  showError(error) {
    this.#marked = error?.span ?? null;
    this.#input.setAttribute("aria-invalid", Boolean(error));
    this.#message.hidden = !error;
    const hint = error?.hint && html("span", { class: "hint" }, error.hint);
    replace(this.#message, error && [icon("warning"), html("div", {}, html("span", {}, error.message), hint)]);
    this.#paint();
  }

  #paint() {
    // The space gives an empty last line its height, and an error at the very end something to mark.
    const text = `${this.#input.value} `;
    const tokens = tokenize(text);
    const kindOf = ({ kind, text }, index) => {
      if (kind !== "word") return kind;
      if (this.vocabulary.keywords.has(text.toUpperCase())) return "keyword";
      return tokens[index + 1]?.text === "(" ? "function" : kind;
    };
    const pieces = (from, to) =>
      tokens.map((token, index) => {
        const piece = text.slice(Math.max(from, token.start), Math.min(to, token.stop));
        return piece && html("span", { class: kindOf(token, index) }, piece);
      });
    if (!this.#marked) return replace(this.#copy, pieces(0, text.length));
    const [start, stop] = [this.#marked[0], Math.max(this.#marked[1], this.#marked[0] + 1)];
    replace(this.#copy, pieces(0, start), html("mark", {}, pieces(start, stop)), pieces(stop, text.length));
  }

  #press(event) {
    if (event.isComposing) return;
    const { key } = event;
    if (key === " " && event.ctrlKey) this.#suggest(true);
    else if (this.#offer && key === "ArrowDown") this.#choose(this.#chosen + 1);
    else if (this.#offer && key === "ArrowUp") this.#choose(Math.max(this.#chosen, 0) - 1);
    else if (this.#offer && key === "Escape") this.#close();
    else if (this.#offer && key === "Tab" && !event.shiftKey) this.#accept(Math.max(this.#chosen, 0));
    // Enter completes only after an arrow, or a query that ends in an alias could not be run.
    else if (this.#offer && key === "Enter" && this.#chosen >= 0) this.#accept(this.#chosen);
    else if (key === "Enter" && !event.shiftKey) this.#input.form.requestSubmit();
    else return ["ArrowLeft", "ArrowRight", "Home", "End"].includes(key) && this.#close();
    event.preventDefault();
  }

  #suggest(isAsked) {
    this.#close();
    const offer = complete(this.#input.value, this.#input.selectionEnd, this.vocabulary, isAsked);
    if (!offer.options.length) return;
    this.#offer = offer;
    const items = offer.options.map(({ label, kind, detail }, index) => {
      const onmousedown = (event) => {
        event.preventDefault();
        this.#accept(index);
      };
      const parts = [html("span", { class: kind }, label), html("small", {}, detail)];
      return html("li", { id: `completion-${index}`, role: "option", onmousedown }, parts);
    });
    replace(this.#list, items);
    this.#list.hidden = false;
    this.#list.scrollTop = 0;
    this.#input.setAttribute("aria-expanded", true);
    const [place, box] = [this.#placeOf(offer.start), this.#list.offsetParent.getBoundingClientRect()];
    this.#list.style.left = `${clamp(place.left - box.left - 12, 0, box.width - this.#list.offsetWidth)}px`;
    this.#list.style.top = `${place.bottom - box.top + 6}px`;
  }

  #placeOf(position) {
    const texts = document.createTreeWalker(this.#copy, NodeFilter.SHOW_TEXT);
    while (texts.nextNode() && position >= texts.currentNode.length) position -= texts.currentNode.length;
    const range = new Range();
    range.setStart(texts.currentNode, position);
    range.setEnd(texts.currentNode, position + 1);
    return range.getBoundingClientRect();
  }

  #choose(index) {
    const items = Array.from(this.#list.children);
    this.#chosen = (index + items.length) % items.length;
    items.forEach((item, each) => item.setAttribute("aria-selected", each === this.#chosen));
    items[this.#chosen].scrollIntoView({ block: "nearest" });
    this.#input.setAttribute("aria-activedescendant", items[this.#chosen].id);
  }

  #accept(index) {
    const { options, start, stop } = this.#offer;
    this.insert(options[index].text, start, stop);
  }

  #close() {
    [this.#offer, this.#chosen, this.#list.hidden] = [null, -1, true];
    this.#input.setAttribute("aria-expanded", false);
    this.#input.removeAttribute("aria-activedescendant");
  }
}
