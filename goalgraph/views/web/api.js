// The server's API.

import { parse } from "./json.js";
import { token } from "./token.js";

const GATEWAY_ERRORS = [502, 503, 504];

/** Every request reports here, as the event "up", "down" or "locked". */
export const connection = new EventTarget();
const tell = (state) => connection.dispatchEvent(new Event(state));

/** An error with the `status` 0 means that no reply came, so the request may or may not have been taken. */
async function send(path, options) {
  const sent = token();
  const headers = { Authorization: `Bearer ${sent}`, ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => options.signal?.throwIfAborted());
  if (!response || GATEWAY_ERRORS.includes(response.status)) {
    tell("down");
    throw Object.assign(new Error("The server does not answer."), { status: 0 });
  }
  tell("up");
  if (response.ok) return response;
  if (response.status === 401 && sent === token()) tell("locked");
  const { error = response.statusText, faults = [] } = await response.json().catch(() => ({}));
  throw Object.assign(new Error([error, ...faults].join("\n• ")), { status: response.status });
}

/** The path with those of the parameters that have a value. */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** Gives null if the server has nothing new. */
export async function get(path, signal) {
  const response = await send(path, { signal });
  return response.status === 204 ? null : parse(await response.text());
}

/** `body` is data, or the text of a goal file as it was typed. */
export async function post(path, body, headers) {
  const response = await send(path, {
    method: "POST",
    body: typeof body === "string" ? body : JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...headers },
  });
  return parse(await response.text());
}

/** Resolves when the run has more than `seen` events. EventSource can't send a token in a header. */
export async function nextEvent(runId, seen, signal) {
  const response = await send(`runs/${runId}/events`, { signal, headers: { "Last-Event-ID": seen } });
  const reader = response.body?.getReader();
  await reader?.read();
  await reader?.cancel();
}
