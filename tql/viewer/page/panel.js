// The panel at the side: the tensors, the history and the saved views.

import { byId, count, html, icon, notice, replace } from "./dom.js";
import { History, shortId } from "./history.js";
import { typeOf } from "./values.js";

// Below this it lies over the rows, as in frame.css.
const HAS_ROOM = matchMedia("(min-width: 900px)");

function tensorList(tensors, insert) {
  const entry = (tensor) => {
    const shape = tensor.shape?.length ? ` (${tensor.shape.map((length) => length ?? "?").join(", ")})` : "";
    const classes = tensor.class_names?.length ? ` · ${count(tensor.class_names.length, "class name")}` : "";
    return html(
      "button",
      { type: "button", class: "entry", title: "Insert into the query", onclick: () => insert(tensor.name) },
      html(
        "span",
        { class: "pair" },
        html("strong", { class: "clip" }, tensor.name),
        html("span", { class: "chip" }, typeOf(tensor)),
      ),
      html("small", {}, tensor.dtype + shape + classes + (tensor.is_hidden ? " · hidden" : "")),
    );
  };
  return tensors.length
    ? html(
        "ul",
        {},
        tensors.map((tensor) => html("li", {}, entry(tensor))),
      )
    : notice("table", "No tensors");
}

function viewList(views, current, go) {
  const entry = ({ name, commit, queries, rows }) =>
    html(
      "button",
      {
        type: "button",
        class: "entry",
        "aria-current": String(name === current),
        onclick: () => go({ view: name, version: null, q: null }),
      },
      html("strong", {}, name),
      html("small", {}, html("code", {}, shortId(commit)), ` · ${count(rows, "row")}`),
      queries.map((query) => html("code", { class: "saved" }, query)),
    );
  if (views.length)
    return html(
      "ul",
      {},
      views.map((view) => html("li", {}, entry(view))),
    );
  return notice(
    "search",
    "No saved views",
    html("span", {}, "Save one in Python, with ", html("code", {}, "view.save(name)"), "."),
  );
}

export class Panel {
  #element = byId("panel");
  #switch = byId("panel-switch");
  #tab = "Tensors";
  #shown = null;

  constructor(dataset, { go, insert }) {
    const thenClose = (action) => (argument) => {
      if (!HAS_ROOM.matches) this.#setOpen(false);
      action(argument);
    };
    Object.assign(this, { dataset, go: thenClose(go), insert: thenClose(insert) });
    this.history = new History(dataset, this.go);
    const tab = (name) => html("button", { type: "button", value: name, onclick: () => this.#choose(name) }, name);
    replace(byId("tabs"), ["Tensors", "History", "Views"].map(tab));
    byId("tabs").hidden = dataset.is_view;
    this.#switch.append(icon("panel"));
    this.#switch.addEventListener("click", () => this.#setOpen(this.#element.hidden));
    HAS_ROOM.addEventListener("change", () => this.#setOpen(HAS_ROOM.matches));
    document.querySelector("main").addEventListener("focusin", () => HAS_ROOM.matches || this.#setOpen(false));
    this.#setOpen(HAS_ROOM.matches && window === parent);
    this.#choose(this.#tab);
  }

  show(place, result) {
    this.#shown = { place, result };
    this.#choose(this.#tab);
  }

  #setOpen(isOpen) {
    this.#element.hidden = !isOpen;
    this.#switch.setAttribute("aria-expanded", isOpen);
  }

  #choose(tab) {
    this.#tab = tab;
    for (const button of byId("tabs").children) button.ariaPressed = button.value === tab;
    const { place, result } = this.#shown ?? { place: { version: null }, result: { tensors: null } };
    const body = byId("panel-body");
    if (tab === "Tensors") return replace(body, result.tensors && tensorList(result.tensors, this.insert));
    if (tab === "Views") return replace(body, viewList(this.dataset.views, place.view, this.go));
    if (body.firstChild !== this.history.element) replace(body, this.history.element);
    this.history.show(place.view ? result.commit : place.version, result.commit);
  }
}
