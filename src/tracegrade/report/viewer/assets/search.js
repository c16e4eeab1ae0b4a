// Finding words in text, in a trace and across a run's traces.

import { h, memoized } from "./dom.js";
import { json } from "./format.js";
import { isLeftOut, isServed, use } from "./source.js";

const AROUND = 60;

// The words of a query, in lower case. Quotes make a phrase one word.
export const wordsOf = (query) =>
  [...(query ?? "").toLowerCase().matchAll(/"([^"]+)"?|[^\s"]+/g)].map(([word, phrase]) => phrase?.trim().replace(/\s+/g, " ") ?? word).filter(Boolean);

// On one line, and with JSON's escapes undone, as `search_traces` reads a trace on the server.
const readable = (text) => text.replace(/(?:\\(?:["\\/nrt]|u[0-9a-fA-F]{4}))+/g, (escapes) => JSON.parse(`"${escapes}"`)).replace(/\s+/g, " ");
const searchable = memoized((value) => readable(json(value)).toLowerCase());

// Whether a text or a JSON value holds one of the words.
export function holds(value, words) {
  if (!words.length) return false;
  const text = typeof value === "object" && value ? searchable(value) : String(value).toLowerCase();
  const mayBeWrittenOtherwise = (word) => typeof value === "string" && (word.includes(" ") || value.includes("\\"));
  return words.some((word) => text.includes(word) || (mayBeWrittenOtherwise(word) && readable(value).toLowerCase().includes(word)));
}

export function marked(text, words) {
  if (!words.length) return text;
  const patterns = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(" ", "\\s+"));
  return text.split(new RegExp(`(${patterns.join("|")})`, "i")).map((part, at) => (at % 2 ? h("mark.found", part) : part));
}

const textOf = memoized(({ reasoning, text, calls }) =>
  readable([reasoning, text, ...calls.flatMap((call) => [call.tool, call.raw_arguments ?? json(call.arguments), call.result])].filter(Boolean).join(" ")));
const lowered = memoized((event) => textOf(event).toLowerCase());

// Whether a step or a message holds one of the words, folded or not.
export const isFoundIn = (event, words) => words.some((word) => lowered(event).includes(word));

function searchFile({ tasks }, run, word) {
  return tasks.flatMap(({ task, statuses }) => statuses.flatMap((_, trial) => {
    if (isLeftOut(run, task, trial)) return [];
    const { messages, steps } = use("attempt", run, task, trial).value;
    const event = [...messages, ...steps].find((each) => each.role !== "system" && isFoundIn(each, [word]));
    const at = event && lowered(event).indexOf(word);
    return event ? [[task, trial, textOf(event).slice(Math.max(0, at - AROUND), at + word.length + AROUND)]] : [];
  }));
}

const foundInFile = new Map();

// As from `use`: the task, the trial and the text around the word, for each trace that holds it.
export function searchTraces(run, index, word) {
  if (isServed) return use("search", run, word);
  const key = json([run, word]);
  if (!foundInFile.has(key)) foundInFile.set(key, searchFile(index, run, word));
  return { value: foundInFile.get(key) };
}
