// Labelling the outcome, and the selected step or criterion, by key or by button.

import { go, href, route } from "./address.js";
import { button, FAULTS, PASSING } from "./components.js";
import { h, toast } from "./dom.js";
import { number, spaced } from "./format.js";
import { attemptsWithin } from "./grid.js";
import { saveLabel, use } from "./source.js";

const PLAIN_KEYS = [["y", "pass", { met: true }], ["x", "fail", { met: false }], ["u", "no label", { met: null }]];
const VERDICT_KEYS = [...PASSING, ...FAULTS].map((verdict, at) => [String(at + 1), spaced(verdict), { met: PASSING.includes(verdict), verdict }]);

let saving = Promise.resolve(); // one at a time, so that the last key pressed is the label that stays
let isMovingOn = false;
const undoable = []; // for each outcome that was labelled on this page: its earlier label, and its address
const unlabelledHere = new Map(); // a large run's index takes a while to catch up
const keyOf = (run, { task, trial }) => JSON.stringify([run, task, trial]);

function save(run, label, what) {
  saving = saving.then(() => saveLabel(run, label)).then(() => true, (error) => toast(`Not saved: ${error.message}`));
  return saving.then((isSaved) => {
    if (isSaved) toast(what);
    return isSaved;
  });
}

// The attempts of the grid's filter that have no label yet, starting after this one. Null while the filter loads.
function waitingAfter(run, { task, trial }) {
  const { value: index, isStale } = use("run", run);
  const slots = attemptsWithin(run, route().values.within);
  if (!slots) return null;
  const places = new Map(index.tasks.map((each, at) => [each.task, at]));
  const isWaiting = (slot) => (isStale ? unlabelledHere.get(keyOf(run, slot)) : undefined) ?? slot.isUnlabelled;
  const distance = (slot) => places.get(slot.task) - places.get(task) || slot.trial - trial;
  const waiting = slots.filter(isWaiting).sort((a, b) => places.get(a.task) - places.get(b.task));
  return [...waiting.filter((slot) => distance(slot) > 0), ...waiting.filter((slot) => distance(slot) < 0)];
}

async function saveOutcome(run, { task, trial }, met, what) {
  const isSaved = await save(run, { task, trial, subject: null, met }, what);
  if (isSaved) unlabelledHere.set(keyOf(run, { task, trial }), met === null);
  return isSaved;
}

// The page moves on only once the label is in the file. A held key must not label attempts that nobody has seen.
async function labelOutcome(run, attempt, waiting, [, name, { met }], event) {
  if (isMovingOn || event?.repeat) return;
  if (!waiting) return toast("Not saved: the filter is still loading.");
  const { task, trial } = attempt;
  const { values } = route();
  const next = met !== null && waiting[0];
  const end = met !== null && !next ? `. That was the last attempt to label${values.within ? " in this filter" : ""}.` : "";
  isMovingOn = true;
  if (await saveOutcome(run, attempt, met, `Saved for ${task}, trial ${trial}: ${name}${end}`)) {
    undoable.push({ run, task, trial, met: attempt.labelling?.outcome ?? null, address: href("trace", values) });
    const now = route();
    const hasStayed = now.view === "trace" && ["run", "task", "trial"].every((key) => now.values[key] === values[key]);
    if (next && hasStayed) go(href("trace", { run, task: next.task, trial: next.trial, within: values.within, find: next.find }));
  }
  isMovingOn = false;
}

async function undo(event) {
  if (isMovingOn || event?.repeat) return;
  const last = undoable.at(-1);
  if (!last) return toast("There is no outcome label to undo.");
  isMovingOn = true;
  if (await saveOutcome(last.run, last, last.met, `Undone for ${last.task}, trial ${last.trial}`)) go(undoable.pop().address);
  isMovingOn = false;
}

// `own` is the page's attempt, and `active` the one that holds the selection: a step's number, a criterion's text, or
// nothing. The keys are added to `keys`. With no selection, they label the outcome.
export function labelBar(own, active, subject, keys) {
  const { task, trial } = active.attempt;
  const what = `${typeof subject === "number" ? `step ${subject}` : "the criterion"} of trial ${trial}`;
  const waiting = waitingAfter(own.run, own.attempt);
  const hasSelection = subject !== undefined;
  const selectionKeys = [...PLAIN_KEYS, ...VERDICT_KEYS];
  for (const [key, name, fields] of selectionKeys) {
    keys[key] = () => (hasSelection ? save(active.run, { task, trial, subject, ...fields }, `Saved for ${what}: ${name}`) : toast("Select a step first, with j or a click."));
  }
  const outcomeKeys = PLAIN_KEYS.map((each) => {
    const key = hasSelection ? each[0].toUpperCase() : each[0];
    keys[key] = keys[each[0].toUpperCase()] = (event) => labelOutcome(own.run, own.attempt, waiting, each, event);
    return [key, each[1]];
  });
  keys.z = undo;
  const buttons = (pairs) => pairs.map(([key, name]) => button([h("kbd", key), " ", name], keys[key]));
  const filter = [...new URLSearchParams(route().values.within)].map(([name, value]) => `${name} ${value}`).join(", ");
  return h("div.label-bar",
    hasSelection && h("div", { key: "selection", role: "toolbar", "aria-label": "Label the selection" }, h("b", `Label ${what}`), buttons(selectionKeys)),
    h("div", { key: "outcome", role: "toolbar", "aria-label": "Label the outcome" }, h("b", `Label the outcome of trial ${own.attempt.trial}`), buttons([...outcomeKeys, ["z", "undo"]]),
      waiting && h("span.muted", { id: "to-label" }, `${number(waiting.length)} more to label${filter && ` with ${filter}`}`)));
}
