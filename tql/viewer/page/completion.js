// What could stand at the caret.

import { quoteName, quoteText, tokenize } from "./tokens.js";

const MOST = 50;

/** Those that start with what was typed, and then those that have a part that does. */
function matching(options, typed) {
  const wanted = typed.toLowerCase();
  const starts = (text) => text.startsWith(wanted);
  const first = options.filter(({ label }) => starts(label.toLowerCase()));
  const later = options.filter(({ label, kind }) => {
    const text = label.toLowerCase();
    return kind !== "keyword" && !starts(text) && text.split(/[\s/_]/).some(starts);
  });
  return [...first, ...later].slice(0, MOST);
}

/** Those of the nearest tensor before the caret that has any, or else those of all. */
function classOptions(tokens, { tensors, keywords }) {
  const labelled = tensors.filter((tensor) => tensor.class_names?.length);
  const named = ({ text }) => labelled.find(({ name }) => text === name || text === quoteName(name, keywords));
  const nearest = tokens.map(named).findLast(Boolean);
  const owners = new Map();
  for (const tensor of nearest ? [nearest] : labelled) for (const name of tensor.class_names) owners.set(name, tensor);
  return Array.from(owners, ([label, { name }]) => ({ label, text: quoteText(label), kind: "class", detail: name }));
}

/** The `options`, and the `start` and `stop` of the text that each would replace. */
export function complete(query, caret, vocabulary, isAsked) {
  const tokens = tokenize(query.slice(0, caret));
  const last = tokens.at(-1);
  const { tensors, functions, phrases, keywords } = vocabulary;
  const names = tensors.map(({ name, htype }) => ({
    label: name,
    text: quoteName(name, keywords),
    kind: "tensor",
    detail: htype,
  }));
  if (last?.kind === "string" || last?.kind === "quoted") {
    const quote = last.text[0];
    const isOpen = last.text.split(quote).length % 2 === 0;
    const options = last.kind === "string" ? classOptions(tokens, vocabulary) : names;
    const typed = last.text.slice(1).replaceAll(quote + quote, quote);
    const rest = query.slice(caret).match(new RegExp(`^[\\p{L}\\p{N}_/]*${quote}`, "u"))?.[0] ?? "";
    return { start: last.start, stop: caret + rest.length, options: isOpen ? matching(options, typed) : [] };
  }
  const typed = last?.kind === "word" ? last.text : "";
  const all = [
    ...names,
    ...phrases.map((label) => ({ label, text: `${label} `, kind: "keyword", detail: "keyword" })),
    ...functions.map(({ name, detail }) => ({ label: name, text: `${name}(`, kind: "function", detail })),
  ];
  const isWhole = all.some(({ label, kind }) => label === (kind === "tensor" ? typed : typed.toUpperCase()));
  const options = isAsked || (typed && !isWhole) ? matching(all, typed) : [];
  return { start: caret - typed.length, stop: caret, options };
}
