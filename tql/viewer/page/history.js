// The commits that lead to a version, and what each changed.

import { ask, wasAborted } from "./api.js";
import { count, html, icon, notice, replace } from "./dom.js";

export const shortId = (version) => version.replace(/^([0-9a-f]{8})[0-9a-f]{8,}/, "$1");

const timeText = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Options for a select: every branch and tag. */
export function namedVersions({ branches, tags }) {
  const group = (label, names) =>
    Object.keys(names).length > 0 &&
    html(
      "optgroup",
      { label },
      Object.keys(names).map((name) => html("option", { value: name }, name)),
    );
  return [group("Branches", branches), group("Tags", tags)];
}

function differences(diff, go) {
  const link = (tone, sign, text, { count: rows, runs, query }, version) => {
    const isPart = runs.reduce((sum, [start, stop]) => sum + stop - start, 0) < rows;
    const onclick = () => go({ q: query, version, view: null });
    const button = html(
      "button",
      { type: "button", class: "link", onclick, title: isPart ? "Show the first of them" : "Show them" },
      `${count(rows, "row")} ${text}`,
    );
    return rows > 0 && html("li", {}, html("span", { class: `sign ${tone}`, "aria-hidden": "true" }, sign), button);
  };
  const links = [
    link("added", "+", "added", diff.added, diff.b),
    link("deleted", "−", "deleted", diff.deleted, diff.a),
    Object.entries(diff.updated).map(([name, rows]) => link("updated", "~", `changed in ${name}`, rows, diff.b)),
  ];
  return diff.lines.length
    ? [html("ul", {}, links), html("pre", {}, diff.lines.join("\n"))]
    : html("small", {}, "Nothing differs.");
}

export class History {
  element = html("div", { class: "history" });
  #entries = new Map();
  #of;

  constructor(dataset, go) {
    Object.assign(this, { dataset, go });
  }

  /** The list stays while one of its commits is chosen by id, so that the later ones can still be reached. */
  async show(version, commit) {
    const head = version === null && this.dataset.has_changes ? null : commit;
    const isListed = this.#entries.has(head) && (this.#entries.has(version) || version === this.#of);
    if (!isListed) await this.#load(version);
    for (const [id, entry] of this.#entries) entry.firstChild.setAttribute("aria-current", id === head);
  }

  async #load(version) {
    const list = html("ol");
    const entries = new Map();
    [this.#of, this.#entries] = [version, entries];
    if (version === null && this.dataset.has_changes)
      entries.set(null, this.#entry({ id: null, message: "Uncommitted changes", parents: [] }));
    const more = html("button", { type: "button", hidden: true, onclick: () => extend() }, "Older commits");
    let start = 0;
    const extend = async () => {
      more.hidden = true;
      try {
        const { commits, has_more: hasMore } = await ask("log", { version, start });
        for (const commit of commits) entries.set(commit.id, this.#entry(commit));
        list.append(...entries.values());
        [start, more.hidden] = [start + commits.length, !hasMore];
      } catch (error) {
        list.after(notice("warning", "The history cannot be read", html("span", {}, error.message)));
      }
    };
    replace(this.element, list, more);
    await extend();
  }

  #entry({ id, message, time, rows, parents }) {
    const names = (symbol, all) =>
      Object.keys(all)
        .filter((name) => all[name] === id)
        .map((name) => html("span", { class: "chip" }, icon(symbol), name));
    const button = html(
      "button",
      {
        type: "button",
        class: "entry",
        title: id && `Show the dataset at ${id}`,
        onclick: () => this.go({ version: id, view: null }),
      },
      html("strong", { class: message ? null : "null" }, message || "No message"),
      id && html("small", {}, html("code", {}, shortId(id)), ` · ${count(rows, "row")}`),
      id && html("small", {}, timeText(time)),
      html("span", { class: "chips" }, names("branch", this.dataset.branches), names("tag", this.dataset.tags)),
    );
    return html("li", {}, button, (parents.length > 0 || id === null) && this.#changes(id));
  }

  #changes(id) {
    const body = html("div", { class: "diff" });
    const since = html("select", { "aria-label": "Compare with" });
    let controller;
    const compare = async () => {
      controller?.abort();
      controller = new AbortController();
      replace(body, html("small", {}, "Comparing…"));
      try {
        replace(body, differences(await ask("diff", { a: since.value || null, b: id }, controller.signal), this.go));
      } catch (error) {
        if (!wasAborted(error)) replace(body, html("p", { class: "failure" }, error.message));
      }
    };
    const ontoggle = ({ target }) => {
      if (!target.open) return controller?.abort();
      const others = Array.from(this.#entries).filter(([other]) => other && other !== id);
      const commits = others.map(([other, entry]) =>
        html("option", { value: other }, `${shortId(other)} ${entry.querySelector("strong").textContent}`),
      );
      replace(
        since,
        html("option", { value: "" }, "the commit before"),
        namedVersions(this.dataset),
        html("optgroup", { label: "Commits" }, commits),
      );
      compare();
    };
    since.addEventListener("change", compare);
    return html(
      "details",
      { ontoggle },
      html("summary", {}, "Changes"),
      html("label", {}, html("small", {}, "since"), since),
      body,
    );
  }
}
