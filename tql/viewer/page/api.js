// Requests to the server, whose routes are described in routes.py.

export class Failure extends Error {
  constructor({ message, hint = null, start = null, end = null }) {
    super(message);
    this.hint = hint;
    this.span = start === null ? null : [start, end];
  }
}

/** Leaves out those that have no value. */
export const encode = (parameters) =>
  String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? null) !== null)));

export const addressOf = (route, parameters = {}) => `api/${route}?${encode(parameters)}`;

export const wasAborted = (error) => error.name === "AbortError";

async function request(address, signal) {
  const response = await fetch(address, { signal }).catch((error) => {
    if (wasAborted(error)) throw error;
    throw new Failure({ message: "the server does not answer", hint: "Is it still running?" });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  signal?.throwIfAborted();
  throw new Failure(body?.error ?? { message: `the server answered with status ${response.status}` });
}

export async function ask(route, parameters, signal) {
  const answer = await (await request(addressOf(route, parameters), signal)).json();
  signal?.throwIfAborted();
  return answer;
}

/** An element that fails to load does not learn why, so this asks again. */
export const reasonFor = (address) =>
  request(address).then(
    () => "the browser cannot show this file",
    (error) => error.message,
  );
