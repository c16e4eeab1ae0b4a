// Loads documents, from this file itself or from the server, and keeps those on the page current.
// A key is a list, such as ["run", "a.db"].

import { redraw } from "./dom.js";
import { parse } from "./format.js";

const POLL_MS = 1500;
const PARTIAL_MS = 250; // until a document that is still being made is asked for again

const keyOf = (parts) => JSON.stringify(parts.map(String));
const embedded = new Map(
  [...document.querySelectorAll("script[data-key]")].map((each) => [keyOf(JSON.parse(each.dataset.key)), each]),
);
export const isServed = embedded.size === 0;
export const isLeftOut = (run, task, trial) => !isServed && !embedded.has(keyOf(["attempt", run, task, trial]));

export const server = { lostAt: null }; // when it stopped answering
let versions = {};
let labelsSaved = 0;
const documents = new Map();
const busy = new Set();

class Unanswered extends Error {}

async function request(path, query, options) {
  const token = new URLSearchParams(location.search).get("token");
  const [status, text] = await fetch(`${path}?${new URLSearchParams([...query, ["token", token]])}`, options)
    .then(async (response) => [response.status, await response.text()]).catch(() => []);
  if (status === 200) return parse(text);
  if (status && status !== 403) throw new Error(status === 400 ? parse(text).error : text);
  server.lostAt ??= new Date(); // 403 is from another server on the same port, with another token
  throw new Unanswered("the server does not answer");
}

const read = (key) => request("document", key.map((part) => ["key", part]));

function runsOf([kind, ...rest]) {
  if (kind === "runs" || kind === "history") return Object.keys(versions);
  if (kind === "state" || kind === "draft") return []; // which never change under one key
  return kind.startsWith("compare") ? rest : rest.slice(0, 1);
}

async function reload(entry, key, version) {
  // One at a time of the costly kinds, so that the browser's few connections stay free.
  const lane = ["explain", "search"].includes(key[0]) ? keyOf([key[0], key[1], key.length > 2]) : keyOf(key);
  if (busy.has(lane) || server.lostAt) return;
  busy.add(lane);
  if (!entry.isDue) entry.started = performance.now();
  entry.isDue = false;
  try {
    const value = await read(key);
    Object.assign(entry, { value: value.error ? undefined : value, error: value.error, version: value.is_stale ? null : version });
  } catch (error) {
    if (!(error instanceof Unanswered)) Object.assign(entry, { value: undefined, error: error.message, version });
  }
  entry.restUntil = entry.started + 3 * (performance.now() - entry.started); // to leave most of the machine to a run in progress
  busy.delete(lane);
  if (entry.value?.is_partial) {
    setTimeout(() => {
      entry.isDue = true;
      redraw();
    }, entry.value.explained && entry.value.pending ? POLL_MS : PARTIAL_MS); // each answer slows the replays
  }
  redraw();
}

function readEmbedded(name) {
  if (!embedded.has(name)) return { error: "This is not in the file. `tracegrade view` shows every trace." };
  const value = parse(embedded.get(name).textContent);
  return value.error ? { error: value.error } : { value };
}

// A document as it is now: its `value` or its `error`, or neither while it is first loaded. `isStale` says that its
// run has changed since. Asking for it loads it if need be, and the page is redrawn when it arrives.
export function use(...key) {
  const name = keyOf(key);
  if (!documents.has(name)) documents.set(name, isServed ? {} : readEmbedded(name));
  const entry = documents.get(name);
  if (!isServed) return entry;
  const runs = runsOf(key);
  const version = JSON.stringify(runs.map((run) => [run, versions[run], labelsSaved]));
  const isResting = performance.now() < entry.restUntil && key[0] !== "attempt" && runs.some((run) => versions[run]?.running);
  if (entry.value?.is_partial ? entry.isDue : entry.version !== version && !isResting) reload(entry, key, version);
  return { value: entry.value, error: entry.error, isStale: entry.version !== undefined && entry.version !== version };
}

export class Loading extends Error {}

// The values of documents without which a view cannot be drawn.
export function need(...keys) {
  return keys.map((key) => use(...key)).map(({ value, error }) => {
    if (value) return value;
    throw error ? new Error(error) : new Loading();
  });
}

// With a `baseline`, it has what has changed since in the prompts. A file's baseline is the one that it was made with.
export function explanationOf(run, task, trial, baseline) {
  const found = isServed ? use("explain", run, task, trial, ...(baseline ? [baseline] : [])) : use("explain", run);
  return { ...found, value: found.value && (found.value.attempts.find((each) => each.task === task && each.trial === trial) ?? {}) };
}

// Resolves to the label that undoes this one.
export async function saveLabel(run, label) {
  const undoing = await request("label", [["run", run]], { method: "POST", body: JSON.stringify(label) });
  labelsSaved += 1;
  await poll();
  redraw();
  return undoing;
}

export const runCount = () => Object.keys(versions).length;

// Saves a decision on drafted tasks. Whether or not it is refused, the review is then read again.
export async function saveDecision(decision) {
  try {
    await request("review", [], { method: "POST", body: JSON.stringify(decision) });
  } finally {
    await refresh("review");
  }
}

// For a document that depends on no run.
export async function refresh(...key) {
  const entry = documents.get(keyOf(key));
  if (entry) await reload(entry, key, entry.version);
}

async function poll() {
  const before = JSON.stringify([versions, server]);
  try {
    versions = await read(["versions"]);
    server.lostAt = null;
  } catch {
    server.lostAt ??= new Date();
  }
  if (JSON.stringify([versions, server]) !== before || Object.values(versions).some((each) => each.running)) redraw();
}

// Follows the folder for as long as the page is open. It resolves after the first answer.
export async function follow() {
  await poll();
  const again = () => setTimeout(() => (document.hidden ? again() : poll().then(again)), POLL_MS);
  again();
}
