// Making elements. A string always becomes a text node, so no value of a dataset is ever read as markup.

const ICONS = {
  branch:
    "M5 5.5v5M5 5.5a1.75 1.75 0 1 0 0-3.5 1.75 1.75 0 0 0 0 3.5zM5 14a1.75 1.75 0 1 0 0-3.5A1.75 1.75 0 0 0 5 14zM11.5 7a1.75 1.75 0 1 0 0-3.5 1.75 1.75 0 0 0 0 3.5zM11.5 7c0 2.5-6.5 1.5-6.5 3.5",
  tag: "M2.5 2.5h5l6 6-5 5-6-6zM5.5 5.5h.01",
  close: "M4 4l8 8M12 4l-8 8",
  previous: "M10 3.5 5.5 8l4.5 4.5",
  next: "M6 3.5 10.5 8 6 12.5",
  play: "M5 3.2v9.6L12.5 8z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  code: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  panel: "M2 3h12v10H2zM6 3v10",
  cards: "M2.5 2.5H7V7H2.5zM9 2.5h4.5V7H9zM2.5 9H7v4.5H2.5zM9 9h4.5v4.5H9z",
  table: "M2 3h12v10H2zM2 6.3h12M2 9.7h12M6.5 3v10",
  sound: "M2 7v2M5 4.5v7M8 2.5v11M11 5v6M14 7v2",
  search: "M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9zM10.3 10.3l3.2 3.2",
  warning: "M8 2.3 14.2 13H1.8zM8 6.5v3M8 11.2h.01",
};

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const each of Object.entries(value)) element.style.setProperty(...each);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const replace = (element, ...children) => element.replaceChildren(...present(children));

export const byId = (id) => document.getElementById(id);

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export const iconButton = (name, label, onclick) =>
  html("button", { type: "button", class: "quiet square", "aria-label": label, title: label, onclick }, icon(name));

/** What stands in place of content that is empty or has failed. */
export const notice = (symbol, title, ...more) =>
  html("div", { class: "notice" }, icon(symbol), html("strong", {}, title), more);

export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export const count = (number, noun) => `${number.toLocaleString("en-US")} ${noun}${Number(number) === 1 ? "" : "s"}`;
