// Values as people read them: text as lines, and JSON as a tree. `words` are those being searched for.

import { button, folded, inPortions } from "./components.js";
import { h, memoized } from "./dom.js";
import { childOf, count, isBranch, json, keysOf, number, parsed, shorten } from "./format.js";
import { holds, marked } from "./search.js";

export const SHORT = 150; // characters that read well on one line
const FIRST_LINES = 8;
const CONTEXT_LINES = 2;
const MOST_MATCHES = 10; // lines that a search unfolds in one text
const LONG_LINE = 400;
const SMALL_BRANCH = 20;
const DIFF = /^(@@ -\d|diff --git |\*\*\* Begin Patch)/m;

// The rows for which `isShown` holds, and a button in place of each run of others.
export function excerpt(rows, isShown, render) {
  return h("div.lines", (state) => {
    const drawn = [];
    const toggle = () => { state.isWhole = !state.isWhole; };
    let hidden = [];
    const flush = () => drawn.push(hidden.length > 2 ? button(`⋯ ${count(hidden.length, "more line")}`, toggle, "button.inline") : hidden.map((at) => render(rows[at], at)));
    for (const [at, row] of rows.entries()) {
      if (state.isWhole || isShown(at)) {
        flush();
        hidden = [];
        drawn.push(render(row, at));
      } else hidden.push(at);
    }
    flush();
    return [h("div.rows", drawn), state.isWhole && button("Show less", toggle, "button.inline")];
  });
}

export const isNear = (flags, at) => flags.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).includes(true);

function longLine(line, { words, isRaw }) {
  const [, before, ending] = (!isRaw && line.match(/^([^{]{0,40})(\{.*\})\s*$/)) || [];
  const value = ending && parsed(ending);
  if (isBranch(value)) return folded((isOpen) => marked(isOpen ? before || "{…}" : preview(value, before), words), () => tree(value, { words }), { open: holds(value, words) });
  if (line.length <= LONG_LINE || holds(line, words)) return marked(line, words);
  return h("span", (state) => (state.isWhole ? [line] : [shorten(line, LONG_LINE), " ", button("Show all", () => { state.isWhole = true; }, "button.inline")]));
}

// Shows the first lines, the last too with `withEnd`, and those around the words.
export function lines(text, { words = [], withEnd = false, isRaw = false, first = FIRST_LINES } = {}) {
  const rows = text.replace(/^\n+|\r?\n$/g, "").split(/\r?\n/);
  const isFound = holds(text, words);
  let matches = 0;
  const found = isFound ? rows.map((row) => matches < MOST_MATCHES && holds(row, words) && ++matches > 0) : [];
  const isDiff = DIFF.test(text);
  const isWhole = isFound && !matches; // a phrase that runs over a line's end
  const isShown = (at) => isWhole || at < first * (isDiff ? 3 : 1) || (withEnd && at >= rows.length - first) || isNear(found, at);
  const toneOf = (row) => (isDiff && { "+": ".added", "-": ".removed", "@": ".muted" }[row[0]]) || "";
  return excerpt(rows, isShown, (row, key) => h(`div.row${toneOf(row)}`, { key }, row.length > SHORT ? longLine(row, { words, isRaw }) : marked(row, words)));
}

export const isLongText = (value) => typeof value === "string" && (value.length > SHORT || value.trim().includes("\n"));
const branchHasLines = memoized((branch) => Object.values(branch).some(hasLines));
export const hasLines = (value) => (isBranch(value) ? branchHasLines(value) : typeof value === "string" && value.trim().includes("\n"));

const wholeJson = memoized((branch) => shorten(json(branch).replace(/(?<!\\)((?:\\\\)*)(?:\\r)?\\n/g, "$1 ⏎ "), SHORT));
const preview = (branch, before = "") => `${before}${wholeJson(branch)}`;

// A tool's reply, or any other text that may be JSON.
export function reply(text, options = {}) {
  const { words = [], isRaw } = options;
  const value = isRaw ? undefined : parsed(text);
  if (!isBranch(value)) {
    const shown = isLongText(value) ? value : text;
    return isLongText(shown) ? lines(shown, options) : h("code", marked(shown, words));
  }
  if (hasLines(value)) return tree(value, options);
  if (text.length <= SHORT && !/\\u|\n/.test(text)) return h("code", marked(text, words));
  return folded((isOpen) => h("code", isOpen ? sizeOf(value) : preview(value)), () => tree(value, options), { open: holds(text, words) });
}

const sizeOf = (branch) => (Array.isArray(branch) ? `[${branch.length}]` : `{${orderedKeys(branch).length}}`);
const isTable = (branch) => orderedKeys(branch).length > SMALL_BRANCH || (!Array.isArray(branch) && Object.values(branch).every(isBranch));
const byName = new Intl.Collator("en", { numeric: true }).compare;

// A record's fields keep their order. The many keys of a table are sorted.
const orderedKeys = memoized((branch) => {
  const keys = keysOf(branch);
  return keys.length > SMALL_BRANCH && !Array.isArray(branch) && isBranch(branch[keys[0]]) ? keys.sort(byName) : keys;
});

const keysFound = memoized((branch, query) => {
  const words = query.split("\n");
  const isFound = (key) => words.every((word) => (!Array.isArray(branch) && holds(key, [word])) || holds(branch[key], [word]));
  const all = orderedKeys(branch).filter(isFound);
  const found = all.length ? all : orderedKeys(branch).filter((key) => holds(key, words) || holds(branch[key], words));
  return [...new Set([...found.filter((key) => holds(key, words)), ...found])];
});

// Options, besides those of `lines`:
//   marks: what to mark as changed, a tree of {children, removed} beside the value.
//   pinned: lists of keys, to put first and unfold.
export const tree = (value, options = {}) => h("div.tree", isBranch(value) ? branches(value, { words: [], pinned: [], ...options }) : json(value));

function branches(branch, options) {
  const { words, marks, pinned } = options;
  const below = Map.groupBy(pinned.filter((path) => path.length), (path) => path[0]);
  const found = words.length ? keysFound(branch, words.join("\n")) : [];
  const all = orderedKeys(branch);
  const isLarge = all.length > SMALL_BRANCH;
  const first = isLarge ? [...new Set([...below.keys(), ...(marks?.children.keys() ?? [])])].filter((key) => childOf(branch, key) !== undefined) : [];
  const keys = isLarge && found.length ? found : first.length ? [...first, ...all.filter((key) => !first.includes(key))] : all;
  const entry = (key) => {
    const [value, own] = [branch[key], marks?.children.get(key)];
    const name = own ? h("mark", "● ", key) : h("span.muted", marked(key, words));
    if (isLongText(value)) return h("div.leaf", { key }, name, ":", lines(value, options));
    if (!isBranch(value) || !(orderedKeys(value).length || own?.removed.length)) return h("div.leaf", { key }, name, ": ", marked(json(value), words));
    const open = words.length && found.length ? found.slice(0, isLarge ? 3 : SMALL_BRANCH).includes(key) : below.has(key) || Boolean(own) || (!marks && !isLarge && hasLines(value));
    const inner = { ...options, marks: marks && (own ?? NO_MARKS), pinned: (below.get(key) ?? []).map((path) => path.slice(1)) };
    const summary = (isOpen) => [name, h("span.muted.preview", " ", isOpen || isTable(value) ? sizeOf(value) : preview(value))];
    return folded(summary, () => branches(value, inner), { key, open });
  };
  return [
    isLarge && found.length > 0 && h("div.facts", `Found in ${number(found.length)} of ${number(all.length)}`),
    marks?.removed.map(({ key, value }) => h("div.gone", h("mark", "● removed"), " ", h("del", `${key}: ${shorten(json(value), SHORT)}`))),
    inPortions(keys, isLarge ? Math.min(first.length, SMALL_BRANCH) + 6 : SMALL_BRANCH, entry, { further: 100 }),
  ];
}

export const NO_MARKS = { children: new Map(), removed: [] };
