// The state at any step, rebuilt from the recorded changes and shown as a tree.

import { inPortions, note } from "./components.js";
import { folded, h } from "./dom.js";
import { count, isMarker, json, untagged } from "./format.js";

const tokensOf = (pointer) => pointer.split("/").slice(1).map((token) => token.replaceAll("~1", "/").replaceAll("~0", "~"));
export const isBranch = (value) => typeof value === "object" && value !== null && untagged(value) === value && !JSON.isRawJSON?.(value);

// Copies only the nodes on the path, so a large state costs little.
function changed(node, [token, ...rest], change) {
  if (token === undefined) return change.after;
  const value = rest.length ? changed(node[token], rest, change) : change.after;
  const op = rest.length ? "replace" : change.op;
  if (Array.isArray(node)) return node.toSpliced(Number(token), op === "add" ? 0 : 1, ...(op === "remove" ? [] : [value]));
  const copy = { ...node, [token]: value };
  if (op === "remove") delete copy[token];
  return copy;
}

// Step 0 is the start. What the user changed after a step belongs to the next; Infinity is the end.
function changesUntil(attempt, step) {
  const byStep = [{ index: 0, calls: [] }, ...attempt.steps].filter((each) => each.index <= step);
  const calls = byStep.flatMap(({ index, calls: made }) => [
    ...made,
    ...attempt.messages.filter((message) => message.after_step === index && index < step).flatMap((message) => message.calls),
  ]);
  return calls.flatMap((call) => call.changes ?? []);
}

export function stateTree(base, attempt, step) {
  const changes = changesUntil(attempt, step);
  const state = [...attempt.start, ...changes].reduce((node, change) => changed(node, tokensOf(change.path), change), base);
  const summary = changes.length ? `${count(changes.length, "change")} so far, marked ●` : "No change so far.";
  return [note(summary), h("div.tree", isBranch(state) ? branches(state, changes.map((change) => tokensOf(change.path))) : json(state))];
}

function branches(node, paths) {
  const touched = Map.groupBy(paths.filter((path) => path.length), (path) => path[0]);
  const keys = Object.keys(node).filter((key) => !isMarker(key));
  const ordered = Array.isArray(node) ? keys : [...keys.filter((key) => touched.has(key)), ...keys.filter((key) => !touched.has(key))];
  return inPortions(ordered, touched.size + 6, (key) => {
    const value = node[key];
    const name = touched.has(key) ? h("mark", `● ${key}`) : h("span.muted", key);
    if (!isBranch(value) || !Object.keys(value).length) return h("div.leaf", name, ": ", json(value));
    const size = Array.isArray(value) ? ` [${value.length}]` : ` {${Object.keys(value).length}}`;
    const below = (touched.get(key) ?? []).map((path) => path.slice(1));
    return folded([name, h("span.muted", size)], () => branches(value, below), touched.has(key));
  }, 100);
}
