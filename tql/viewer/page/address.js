// The place that the page shows, kept in its address: the query, the version or saved view, its draws, the open row.

import { encode } from "./api.js";

const KEYS = ["q", "version", "view", "run", "row"];

export function currentPlace() {
  const parameters = new URLSearchParams(location.search);
  return Object.fromEntries(KEYS.map((key) => [key, parameters.get(key) || null]));
}

function addressWith(changes) {
  const address = new URL(location.href);
  address.search = encode({ ...currentPlace(), ...changes });
  return address.href;
}

/** A step that the back button undoes. */
export function visit(changes) {
  const address = addressWith({ run: null, row: null, ...changes });
  if (address !== location.href) history.pushState(null, "", address);
}

export const amend = (changes) => history.replaceState(null, "", addressWith(changes));
