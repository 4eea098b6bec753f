// Starts the page, and keeps it showing what its address says.

import { amend, currentPlace, visit } from "./address.js";
import { ask, wasAborted } from "./api.js";
import { byId, count, html, icon, notice, replace } from "./dom.js";
import { Editor } from "./editor.js";
import { namedVersions, shortId } from "./history.js";
import { Panel } from "./panel.js";
import { copyPython } from "./python.js";
import { Results } from "./results.js";
import { quoteName } from "./tokens.js";

const editor = new Editor((text) => go({ q: text.trim() ? text : null }));
const results = new Results();
const [status, picker, pythonButton] = ["status", "version", "python-button"].map(byId);
let running = null;

const opened = ask("dataset").then((dataset) => {
  document.title = `${dataset.name} · TQL`;
  Object.assign(byId("name"), { textContent: dataset.name, title: dataset.url ?? "" });
  const insert = (name) => editor.insert(quoteName(name, editor.vocabulary.keywords));
  return { dataset, panel: new Panel(dataset, { go, insert }) };
});

function go(changes) {
  visit(changes);
  load();
}

function fillPicker(dataset, { version, view }) {
  const chosen = view ? null : (version ?? dataset.version);
  const isNamed = chosen !== null && (Object.hasOwn(dataset.branches, chosen) || Object.hasOwn(dataset.tags, chosen));
  const unnamed = (value) => html("option", { value }, value ? shortId(value) : "Uncommitted changes");
  const own = view ? html("option", { disabled: true }, `View: ${view}`) : !isNamed && chosen && unnamed(chosen);
  replace(picker, own, dataset.has_changes && unnamed(""), namedVersions(dataset));
  if (view) picker.selectedIndex = 0;
  else picker.value = chosen ?? "";
  picker.hidden = dataset.is_view;
}

function setRunning(controller) {
  running?.abort();
  running = controller;
  byId("results").setAttribute("aria-busy", Boolean(controller));
}

function stop() {
  setRunning(null);
  replace(status);
  results.say(notice("pause", "The query was stopped"));
}

function showFailure(error, { q, version, view }) {
  const reset = html(
    "button",
    { type: "button", onclick: () => go({ q: null, version: null, view: null }) },
    "Show the whole dataset",
  );
  replace(status);
  if (q) editor.showError(error);
  const reason = q ? html("span", {}, "Change it, and press Enter.") : [html("span", {}, error.message), error.hint];
  results.say(
    notice(
      "warning",
      q ? "The query did not run" : "There is nothing to show",
      reason,
      (q || version || view) && reset,
    ),
  );
}

async function load() {
  const place = currentPlace();
  const { row, ...asked } = place;
  setRunning(new AbortController());
  const { signal } = running;
  editor.text = place.q ?? "";
  pythonButton.disabled = true;
  replace(
    status,
    html("span", { class: "muted" }, "Running…"),
    html("button", { type: "button", class: "link", onclick: stop }, "Stop"),
  );
  try {
    const picked = opened.then(({ dataset }) => signal.aborted || fillPicker(dataset, place));
    const [result, { panel }] = await Promise.all([ask("query", asked, signal), opened, picked]);
    signal.throwIfAborted();
    amend({ run: result.run });
    editor.learn({ tensors: result.tensors });
    const time = result.seconds < 1 ? `${Math.ceil(result.seconds * 1000)} ms` : `${result.seconds.toFixed(1)} s`;
    replace(
      status,
      html("strong", {}, count(result.rows, "row")),
      place.q && html("span", { class: "muted" }, `in ${time}`),
    );
    pythonButton.disabled = !result.python;
    pythonButton.onclick = () => copyPython(result.python);
    panel.show(place, result);
    results.show(result);
    if (row !== null) results.open(Number(row));
  } catch (error) {
    if (wasAborted(error) || signal.aborted) return;
    showFailure(error, place);
    learnTensors(place, signal);
  }
  running = null;
  setRunning(null);
}

/** A failed query says nothing of the version's tensors, and correcting it needs them most. */
async function learnTensors({ q, version, view }, signal) {
  if (!q) return;
  const [result, parts] = await Promise.all([ask("query", { version, view }, signal), opened]).catch(() => []);
  if (!result || currentPlace().version !== version || currentPlace().view !== view) return;
  editor.learn({ tensors: result.tensors });
  parts.panel.show({ version, view }, result);
}

byId("run").prepend(icon("play"));
pythonButton.prepend(icon("code"));
picker.addEventListener("change", () => go({ version: picker.value || null, view: null }));
addEventListener("popstate", load);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select") || document.querySelector("dialog[open]"))
    return;
  event.preventDefault();
  byId("query").focus();
});

load();
// Without these the page works, and completes less. A server that does not answer is reported by `load`.
const words = await opened.then(() => ask("words")).catch(() => null);
if (words) {
  const functions = words.functions.map(({ name, usage }) => ({ name, detail: usage.replace(name, "") }));
  editor.learn({ functions, phrases: words.keywords, keywords: new Set(words.keywords.join(" ").split(" ")) });
}
