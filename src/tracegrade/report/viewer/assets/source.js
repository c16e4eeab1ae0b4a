// Loads documents, from this file itself or from the server. A key is a list, such as ["run", "a.db"].

import { json } from "./format.js";

const keyOf = (parts) => JSON.stringify(parts.map(String));
const embedded = new Map(
  [...document.querySelectorAll("script[data-key]")].map((each) => [keyOf(JSON.parse(each.dataset.key)), each]),
);
export const isServed = embedded.size === 0;
const loaded = new Map();

// A whole number past 2^53, such as an id, would otherwise be shown as another number.
export function parse(text) {
  if (!JSON.rawJSON || !/(?<![.\d])\d{16}/.test(text)) return JSON.parse(text);
  const isInexact = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (isInexact(value) ? JSON.rawJSON(context.source) : value));
}

async function request(path, query, options) {
  const token = new URLSearchParams(location.search).get("token");
  const response = await fetch(`${path}?${new URLSearchParams([...query, ["token", token]])}`, options).catch(() => {
    throw new Error("The viewer does not answer. Is `tracegrade view` still running?");
  });
  const text = await response.text();
  if (response.ok) return parse(text);
  throw new Error(response.status === 400 ? parse(text).error : text);
}

async function read(key) {
  if (isServed) return request("document", key.map((part) => ["key", part]));
  if (!embedded.has(keyOf(key))) throw new Error("This is not in the file. `tracegrade view` shows every trace.");
  return parse(embedded.get(keyOf(key)).textContent);
}

// Attempts are explained one at a time. Queueing them here keeps the browser's few connections free.
let replaying = Promise.resolve();

export function load(...key) {
  const name = keyOf(key);
  if (!loaded.has(name)) {
    const isReplay = key[0] === "explain" && key.length > 2;
    loaded.set(name, isReplay ? replaying.then(() => read(key)) : read(key));
    if (isReplay) replaying = loaded.get(name).catch(() => {});
    loaded.get(name).catch(() => loaded.delete(name));
  }
  return loaded.get(name);
}

// Like `load`, but a failure gives {error}.
export const loadOptional = (...key) => load(...key).catch((error) => ({ error: error.message }));

function forget(...kinds) {
  for (const name of loaded.keys()) if (kinds.includes(JSON.parse(name)[0])) loaded.delete(name);
}

export const isLeftOut = (run, task, trial) => !isServed && !embedded.has(keyOf(["attempt", run, task, trial]));

export async function explanationOf(run, task, trial) {
  const found = await (isServed ? loadOptional("explain", run, task, trial) : loadOptional("explain", run));
  return found.error ? found : found.attempts.find((each) => each.task === task && each.trial === trial) ?? {};
}

export async function saveLabel(run, label) {
  await request("label", [["run", run]], { method: "POST", body: JSON.stringify(label) });
  forget("attempt", "run", "runs", "compare", "compare-common");
}

export const POLL_MS = 1500;
const QUIET_POLLS = 3;

// Polls for changes to runs in progress. Costly documents are reloaded only once the runs stop changing.
export async function follow(onChange) {
  let known;
  let quiet = Infinity;
  for (;;) {
    const versions = document.hidden && known ? known : await read(["versions"]).then(json, () => known);
    quiet = known && versions !== known ? 0 : quiet + 1;
    known = versions;
    if (quiet === 0) forget("attempt", "run", "runs", "compare", "compare-common");
    if (quiet === QUIET_POLLS) forget("explain", "tools", "state");
    if (quiet === 0 || quiet === QUIET_POLLS) await onChange();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
