// Copies the code for a result, and shows it too: a notebook's frame may not be allowed to use the clipboard.

import { byId, html, iconButton, replace } from "./dom.js";

export function copyPython(code) {
  const dialog = byId("python");
  const text = html("pre", { tabindex: 0 }, code);
  const status = html("small", { role: "status", class: "grow" });
  const title = html("h2", { id: "python-title" }, "Python");
  replace(
    dialog,
    html(
      "header",
      {},
      title,
      status,
      iconButton("close", "Close", () => dialog.close()),
    ),
    text,
  );
  dialog.onmousedown = ({ target }) => target === dialog && dialog.close();
  dialog.showModal();
  // The newer navigator.clipboard is missing over plain HTTP, and refused in a frame.
  getSelection().selectAllChildren(text);
  const isCopied = document.execCommand("copy");
  if (isCopied) getSelection().removeAllRanges();
  status.textContent = isCopied ? "Copied to the clipboard" : "Selected, for you to copy";
}
