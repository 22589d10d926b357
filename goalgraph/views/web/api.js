// The server's API. The token arrives in the address, and is moved out of it before it can be shared.

import { parse } from "./json.js";

const KEY = "goalgraph-token";

const address = new URL(location);
if (address.searchParams.has("token")) {
  setToken(address.searchParams.get("token"));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

export function setToken(token) {
  sessionStorage.setItem(KEY, token);
}

async function send(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(KEY) ?? ""}`, ...options.headers };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const { error = response.statusText, faults = [] } = await response.json().catch(() => ({}));
  throw Object.assign(new Error([error, ...faults].join("\n• ")), { status: response.status });
}

export async function get(path, signal) {
  return parse(await (await send(path, { signal })).text());
}

/** `body` is data, or the text of a goal file as it was typed. */
export async function post(path, body) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return (
    await send(path, { method: "POST", body: text, headers: { "Content-Type": "application/json" } })
  ).json();
}

/** Resolves when the run has more than `seen` events. EventSource can't send a token in a header. */
export async function nextEvent(runId, seen, signal) {
  const response = await send(`runs/${runId}/events`, { signal, headers: { "Last-Event-ID": seen } });
  const reader = response.body?.getReader();
  await reader?.read();
  await reader?.cancel();
}
