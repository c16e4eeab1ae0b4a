// The state at any step, rebuilt from the recorded changes: as a whole, and as the records that one call touched.

import { card, folded, inPortions, note, searchBox, sentence, waiting } from "./components.js";
import { difference } from "./difference.js";
import { h, memoized } from "./dom.js";
import { childOf, count, isBranch, isMarker } from "./format.js";
import { holds, wordsOf } from "./search.js";
import { hasLines, isLongText, lines, NO_MARKS, tree } from "./values.js";

const OPEN_RECORDS = 2; // of each call

const pathOf = (change) => change.path.split("/").slice(1).map((token) => token.replaceAll("~1", "/").replaceAll("~0", "~"));
const valueAt = (state, path) => path.reduce(childOf, state);

// Copies only the nodes on the path, so a large state costs little.
function changed(node, [key, ...rest], change) {
  if (key === undefined) return change.after;
  const value = rest.length ? changed(childOf(node, key), rest, change) : change.after;
  const op = rest.length ? "replace" : change.op;
  if (Array.isArray(node)) return node.toSpliced(Number(key), op === "add" ? 0 : 1, ...(op === "remove" ? [] : [value]));
  const copy = { ...node, [key]: value };
  if (op === "remove") delete copy[key];
  return copy;
}

// Marks are a tree beside the state. Those of a list's items move with them, as others are put in or taken out.
function withMark(marks, node, [key, ...rest], change) {
  if (key === undefined) return NO_MARKS;
  const op = rest.length ? "replace" : change.op;
  const shift = Array.isArray(node) ? { add: 1, remove: -1, replace: 0 }[op] : 0;
  const children = new Map([...marks.children].filter(([each]) => each !== key || shift > 0)
    .map(([each, own]) => [shift && Number(each) >= Number(key) ? String(Number(each) + shift) : each, own]));
  if (op === "remove") return { children, removed: [...marks.removed, { key, value: change.before }] };
  return { ...marks, children: children.set(key, withMark(marks.children.get(key) ?? NO_MARKS, childOf(node, key), rest, change)) };
}

function applied(moment, changes) {
  return changes.reduce(({ state, marks, made }, change) =>
    ({ state: changed(state, pathOf(change), change), marks: withMark(marks, state, pathOf(change), change), made: made + 1 }), moment);
}

const unmarked = (state) => ({ state, marks: NO_MARKS, made: 0 });

// The state after each step, from the start at 0 to the end, and before each call. What the user changed after a step
// belongs to the next.
const historyOf = memoized((attempt, base) => {
  let moment = unmarked(applied(unmarked(base), attempt.start).state);
  const [byStep, before, paths] = [[], new Map(), []];
  function play(calls) {
    for (const call of calls) {
      before.set(call, moment.state);
      moment = applied(moment, call.changes ?? []);
      for (const change of call.changes ?? []) paths.push(pathOf(change));
    }
  }
  for (const step of [{ index: 0, calls: [] }, ...attempt.steps]) {
    play(step.calls);
    byStep.push(moment);
    play(attempt.messages.filter((message) => message.after_step === step.index).flatMap((message) => message.calls));
  }
  return { byStep: [...byStep, moment], before, paths };
});

export const hasState = ({ steps, messages }) => [...steps, ...messages].every((each) => each.calls.every((call) => call.changes !== null));

// `base` is the run's state document, as from `use`. The card follows the selected step until its slider is moved.
export function stateCard(attempt, base, selected) {
  if (!hasState(attempt)) return card("State", note(sentence("Not recorded. An import replays the calls of the traces that match a task of its `--suite`.")));
  return h("section.card", { id: "state" }, (own) => {
    if (own.selected !== selected) Object.assign(own, { selected, step: selected });
    const last = attempt.steps.length + 1;
    const step = Math.min(own.step ?? last, last);
    const title = h("h2", step === 0 ? "State at the start" : step === last ? "State at the end" : `State after step ${step}`);
    if (!base.value) return [title, base.error ? note("Not available: ", sentence(base.error)) : waiting("Loading…")];
    const { byStep, paths } = historyOf(attempt, base.value.state);
    const { state, marks, made } = byStep[step];
    const words = wordsOf(own.query);
    return [
      title,
      h("input", { type: "range", min: 0, max: last, value: step, "aria-label": "Step of the state", oninput: (event) => { own.step = Number(event.target.value); } }),
      searchBox({ placeholder: "Search the state", "aria-label": "Search the state" }, own.query, (query) => { own.query = query; }),
      note(words.length && !holds(state, words) ? "The state does not hold that." : made ? `${count(made, "change")} so far, marked ●` : "No change so far."),
      tree(state, { words, marks, pinned: paths }), // what any step touches is unfolded at every step, so the tree stands still
    ];
  });
}

// The record that a change lies in: the first node below the tables that has a plain field.
function recordOf(state, path) {
  const places = path.slice(2).map((_, at) => path.slice(0, at + 2));
  const isRecord = (node) => isBranch(node) && !Array.isArray(node) && Object.keys(node).some((key) => !isMarker(key) && !isBranch(node[key]));
  return places.find((place) => isRecord(valueAt(state, place)));
}

const startsWith = (path, start) => start.every((key, at) => path[at] === key);

// Whether putting in or taking out the list item at `path` leaves another record at `place`.
function displaces(path, place, state) {
  const list = path.slice(0, -1);
  return startsWith(place, list) && Array.isArray(valueAt(state, list)) && Number(path.at(-1)) <= Number(place[list.length]);
}

// For each record that a call touched: its path, and its value and marks before and after.
const recordsOf = memoized((call, before) => {
  const after = applied(unmarked(before), call.changes);
  const places = new Map(call.changes.map((change) => recordOf(before, pathOf(change))).filter(Boolean).map((place) => [place.join("/"), place]));
  return [...places].flatMap(([name, place]) => {
    const hasMoved = call.changes.some((change) => change.op !== "replace" && displaces(pathOf(change), place, before));
    const marks = place.reduce((each, key) => each?.children.get(key), after.marks);
    const pinned = call.changes.map(pathOf).filter((path) => startsWith(path, place)).map((path) => path.slice(place.length));
    return marks && !hasMoved ? [{ name, before: valueAt(before, place), after: valueAt(after.state, place), marks, pinned }] : [];
  });
});

function changeLine({ op, path, before, after }) {
  const whole = { add: after, remove: before }[op];
  const word = op === "add" ? "added" : "removed";
  const what = isLongText(whole) ? [word, lines(whole)]
    : isBranch(whole) && (hasLines(whole) || Object.keys(whole).length > 3) ? [word, tree(whole)]
    : difference(op === "add" ? undefined : before, op === "remove" ? undefined : after);
  return h("div.change", path, " ", what);
}

export function changesBox(call, attempt, base) {
  if (!call.changes?.length) return null;
  const records = base.value ? recordsOf(call, historyOf(attempt, base.value.state).before.get(call)) : [];
  const record = ({ name, before, after, marks, pinned }) => folded(`/${name}, before and after`, () =>
    h("div.before-after", h("div", h("div.facts", "Before"), tree(before, { marks: NO_MARKS, pinned })), h("div", h("div.facts", "After"), tree(after, { marks, pinned }))),
  { key: name, open: records.slice(0, OPEN_RECORDS).some((each) => each.name === name) });
  return h("div.changes", inPortions(call.changes.filter((change) => !isMarker(pathOf(change).at(-1))), 8, changeLine), inPortions(records, 6, record));
}
